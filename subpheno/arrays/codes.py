"""Missing-value codes, such as -999 or 9999, and their replacement with NaN."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from subpheno.data import Cohort
from subpheno.summaries import feature_ranges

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


def values_without_codes(values: np.ndarray, codes: list[float] | None = None) -> np.ndarray:
    """Replace the stated `codes` of one variable, or else its `missing_codes`, with NaN."""
    if codes is None:
        codes = missing_codes(values)
    return np.where(np.isin(values, codes), np.nan, values)


def find_codes(X: np.ndarray, stated: Sequence[list[float] | None]) -> list[list[float]]:
    """Return the missing-value codes of each feature of X: those `stated`, or else those found."""
    lowest, highest = feature_ranges(X)
    may_hold_codes = (lowest <= -1) | (highest >= 99)
    found = []
    for feature, codes in enumerate(stated):
        if codes is None:
            codes = missing_codes(X[:, :, feature].ravel()) if may_hold_codes[feature] else []
        found.append(list(codes))
    return found


def codes_beyond(limits: np.ndarray) -> list[list[float]]:
    """Select the `MISSING_CODES` that cannot be values of features with these [2, F] limits.

    Unlike `find_codes`, the result does not depend on which patients are being assigned.
    """
    selected = []
    for low, high in limits.T:
        too_low = low > MISSING_CODES
        if low < 0:  # -1 and -9 may be genuine in a feature that can be negative.
            too_low &= ~np.isin(MISSING_CODES, SMALL_CODES)
        too_high = 1.2 * high < MISSING_CODES
        codes = MISSING_CODES[too_low | too_high]
        selected.append(codes[(codes < 0) | (codes > 100)].tolist())  # A single 99 may be genuine.
    return selected


def codes_of_model(cohort: Cohort, limits: np.ndarray) -> list[list[float]]:
    """Return the codes that a model of this cleaned cohort applies to new patients.

    They are the cohort's own, and any others beyond its limits that it does not hold as values.
    """
    lowest, highest = feature_ranges(cohort.X)
    codes = []
    for feature, beyond in enumerate(codes_beyond(limits)):
        own = cohort.description.missing_codes.get(cohort.features[feature], [])
        extremes = (lowest[feature], highest[feature])
        others = [code for code in beyond if np.float32(code) not in extremes]
        codes.append(sorted({*own, *others}))
    return codes


def without_codes(X: np.ndarray, codes: Sequence[list[float]]) -> tuple[np.ndarray, Counter[float]]:
    """Replace each feature's `codes` with NaN in a copy of X, and count the cells of each code."""
    counts = Counter[float]()
    cleaned = X  # It is copied only once a code is found.
    lowest, highest = feature_ranges(X)
    for feature, own_codes in enumerate(codes):
        candidates = np.array(own_codes, X.dtype)
        candidates = candidates[(candidates >= lowest[feature]) & (candidates <= highest[feature])]
        if not len(candidates):
            continue
        values = X[:, :, feature]
        is_code = np.isin(values, candidates)
        if not is_code.any():
            continue
        if cleaned is X:
            cleaned = X.copy()
        cleaned[:, :, feature][is_code] = np.nan
        present, n_cells = np.unique(values[is_code], return_counts=True)
        for code, n in zip(present, n_cells, strict=True):
            counts[code] += n
    return cleaned, counts


def cohort_without_codes(cohort: Cohort, defaults: Sequence[list[float]] | None = None) -> Cohort:
    """Replace a cohort's missing-value codes with NaN, and record them in its description.

    A feature's codes are those that the description states, or else its `defaults`, or else those
    that its values show.
    """
    description = cohort.description
    stated = [description.missing_codes.get(name) for name in cohort.features]
    if defaults is not None:
        stated = [d if own is None else own for own, d in zip(stated, defaults, strict=True)]
    codes = find_codes(cohort.X, stated)
    X, counts = without_codes(cohort.X, codes)
    for code, n in counts.items():
        log.info(f"{n:,} cells hold {code:g}, which is read as a code for a missing value.")
    recorded = description.missing_codes | dict(zip(cohort.features, codes, strict=True))
    return replace(cohort, X=X, description=replace(description, missing_codes=recorded))
