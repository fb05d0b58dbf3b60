"""Who is drawn for what: the caps on large cohorts, the splits and the bootstrap."""

import numpy as np
import pandas as pd

from subpheno.data import SPLITS

# Every patient is encoded and assigned. All else is done on a seeded sample beyond these sizes.
MAX_TRAINING, MAX_VALIDATION = 100_000, 2_000  # for the networks
MAX_FITTED = 20_000  # development patients whom K-means sees
MAX_SEARCHED = 3_000  # of those, in the search for natural clusters and the choice of k
MAX_CALIBRATED = 5_000  # of those, behind the confidence in a group
MAX_REFERENCE = 20_000  # behind the check of a new cohort's units
MAX_PROFILED = 100_000  # behind the frozen model's lab medians
MAX_EVALUATED = 20_000  # development patients, and test patients, in step 03
MAX_DESCRIBED = 50_000  # behind the descriptive tables, and step 05's medians and AUROC
MAX_FOREST, MAX_EXPLAINED = 10_000, 200  # to fit and score the forest, and for its SHAP values
MAX_SCATTER, MAX_PANEL, MAX_PICTURED = 3_000, 600, 300  # in one plot, a panel, and the matrix


SHARES = (0.7, 0.1, 0.2)
RESAMPLES = 500


def derive_seed(*parts: int) -> int:
    """A seed of its own for each task, whatever else runs and in whatever order."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def sample(rows: np.ndarray, limit: int, seed: int = 0) -> np.ndarray:
    """`rows`, or a seeded sample of them in the same order if there are more than `limit`."""
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))


def draw_split(strata: np.ndarray, unit: np.ndarray, seed: int) -> np.ndarray:
    """[N] "train", "valid" or "test", balanced within `strata`. Rows of one `unit` stay together.

    >>> split = draw_split(np.arange(100) % 2, np.arange(100), seed=0)
    >>> [int((split == name).sum()) for name in SPLITS]
    [70, 10, 20]
    """
    return np.array(SPLITS)[_deal(strata, unit, np.cumsum(SHARES)[:-1], seed)]


def draw_folds(strata: np.ndarray, unit: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """[N] 0 to folds - 1, drawn in the same way."""
    return _deal(strata, unit, np.arange(1, folds) / folds, seed)


def _deal(strata: np.ndarray, unit: np.ndarray, edges: np.ndarray, seed: int) -> np.ndarray:
    which, units = pd.factorize(unit)
    stratum = np.zeros(len(units), int)
    np.maximum.at(stratum, which, np.asarray(strata, int))
    rng = np.random.default_rng(seed)
    part = np.empty(len(units), int)
    for level in np.unique(stratum):
        members = rng.permutation(np.flatnonzero(stratum == level))
        place = (np.arange(len(members)) + 0.5) / max(len(members), 1)
        part[members] = np.searchsorted(edges, place)
    return part[which]


def resampling_weights(unit: np.ndarray, seed: int) -> np.ndarray:
    """[1 + RESAMPLES, N] how often each row is drawn: first the data as they are, then bootstrap
    samples in which the rows of one `unit` (a patient, a matched set) go together."""
    units, which = np.unique(unit, return_inverse=True)
    rng = np.random.default_rng(seed)
    weights = np.ones((1 + RESAMPLES, len(unit)), np.uint8)
    for row in weights[1:]:
        row[:] = np.bincount(rng.integers(len(units), size=len(units)), minlength=len(units))[which]
    return weights


def interval(values: np.ndarray) -> tuple[float, float, float]:
    """Estimate and 95% interval, from a statistic under each row of `resampling_weights`."""
    resampled = values[1:][np.isfinite(values[1:])]
    if not np.isfinite(values[0]) or not len(resampled):
        return np.nan, np.nan, np.nan
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(values[0]), float(low), float(high)
