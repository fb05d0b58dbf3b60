"""Missing-value codes, such as -999 or 9999, and their replacement with NaN."""

import logging
from collections import Counter
from dataclasses import replace

import numpy as np

from subpheno.data import Cohort

log = logging.getLogger(__name__)

SMALL_CODES = (-1, -9)
# These also occur with a minus sign.
LARGE_CODES = (99, 999, 9999, 99_999, 999_999, 9_999_999, 99.9, 999.9, 999.99, 9999.9, 888, 8888)
MISSING_CODES = np.array([*SMALL_CODES, *LARGE_CODES, *(-code for code in LARGE_CODES)])
MAX_SCORE_LEVELS = 15  # A feature with at most this many integer values is taken to be a score.


def missing_codes(values: np.ndarray) -> list[float]:
    """Find the `MISSING_CODES` among one feature's values that lie far from all its other values.

    >>> missing_codes(np.array([1.2, -999, 0.8, 9999])), missing_codes(np.array([420, 999, 1100]))
    ([-999.0, 9999.0], [])
    """
    if not len(values):
        return []
    candidates = MISSING_CODES
    if values.dtype.kind == "f":  # A code such as 99.9 must be rounded as the values were.
        candidates = candidates.astype(values.dtype)
    extremes = [np.fmin.reduce(values), np.fmax.reduce(values)]
    if not np.isin(extremes, candidates).any():
        return []
    is_candidate = np.isin(values, candidates)
    other_values = values[~is_candidate & ~np.isnan(values)]
    present, counts = np.unique(values[is_candidate], return_counts=True)
    return [
        float(code)
        for code, count in zip(present, counts, strict=True)
        if _is_implausible(code, count, other_values)
    ]


def _is_implausible(code: float, count: int, other_values: np.ndarray) -> bool:
    """Whether a code that occurs `count` times is too far from the other values to be genuine."""
    if not len(other_values):
        return abs(code) >= 999
    if code in SMALL_CODES:
        is_score = len(np.unique(other_values)) <= MAX_SCORE_LEVELS and not (other_values % 1).any()
        if is_score:  # -1 and -9 may be levels of a score.
            return other_values.min() > 9
        return other_values.min() >= 0
    furthest = other_values.max() if code > 0 else -other_values.min()
    factor = 1.5 if count >= 3 or abs(code) > 1000 else 5
    return abs(code) > factor * max(0, furthest)


def _codes_beyond(low: float, high: float) -> np.ndarray:
    """Select the `MISSING_CODES` that cannot be values of a feature with these limits."""
    too_low = low > MISSING_CODES
    if low < 0:  # -1 and -9 may be genuine in a feature that can be negative.
        too_low &= ~np.isin(MISSING_CODES, SMALL_CODES)
    too_high = 1.2 * high < MISSING_CODES
    codes = MISSING_CODES[too_low | too_high]
    return codes[(codes < 0) | (codes > 100)]  # A single 99 may be genuine.


def values_without_codes(values: np.ndarray) -> np.ndarray:
    """Replace the `missing_codes` in one feature's or covariate's values with NaN."""
    return np.where(np.isin(values, missing_codes(values)), np.nan, values)


def without_codes(
    X: np.ndarray, limits: np.ndarray | None = None
) -> tuple[np.ndarray, Counter[float]]:
    """Replace the missing-value codes of every feature with NaN.

    Parameters
    ----------
    X : ndarray of shape (N, T, F)
        It is not modified.
    limits : ndarray of shape (2, F), optional
        The lower and upper limits of each feature in a fitted study. If they are given, a code is
        recognised by lying beyond them, so the result does not depend on who else is in `X`.

    Returns
    -------
    cleaned : ndarray of shape (N, T, F)
    counts : Counter
        The number of cells that held each code.
    """
    counts = Counter[float]()
    cleaned = X  # It is copied only once a code is found.
    lowest = np.fmin.reduce(X, axis=(0, 1))
    highest = np.fmax.reduce(X, axis=(0, 1))
    may_hold_codes = (lowest <= -1) | (highest >= 99)
    for feature in np.flatnonzero(may_hold_codes):
        values = X[:, :, feature]
        if limits is None:
            codes = np.array(missing_codes(values.ravel()), X.dtype)
        else:
            low, high = limits[:, feature]
            codes = _codes_beyond(low, high).astype(X.dtype)
        if not len(codes):
            continue
        is_code = np.isin(values, codes)
        if not is_code.any():
            continue
        if cleaned is X:
            cleaned = X.copy()
        cleaned[:, :, feature][is_code] = np.nan
        present, n_cells = np.unique(values[is_code], return_counts=True)
        for code, n in zip(present, n_cells, strict=True):
            counts[code] += n
    return cleaned, counts


def cohort_without_codes(cohort: Cohort, limits: np.ndarray | None = None) -> Cohort:
    """Apply `without_codes` to a cohort, and log what was replaced."""
    X, counts = without_codes(cohort.X, limits)
    for code, n in counts.items():
        log.info(f"{n:,} cells hold {code:g}, read as a code for unmeasured.")
    return replace(cohort, X=X)
