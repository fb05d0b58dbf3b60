"""Random draws of patients: the subsamples of large cohorts, the splits and the bootstrap."""

import numpy as np
import pandas as pd

from subpheno.data import SPLITS

# Every patient is encoded and assigned. Beyond these sizes, all else uses a seeded sample.
MAX_TRAINING = 100_000  # training patients of the networks
MAX_VALIDATION = 2_000  # validation patients of the networks
MAX_FITTED = 20_000  # development patients to whom K-means is fitted
MAX_SEARCHED = 5_000  # of those, patients in the search for clusters and classes, and for k
MAX_CALIBRATED = 5_000  # of those, patients on whom the confidence in a group is calibrated
MAX_REFERENCE = 20_000  # patients against whom a new cohort's units are checked
MAX_PROFILED = 100_000  # patients in the frozen model's feature medians
MAX_EVALUATED = 20_000  # development patients in step 03, and likewise test patients
MAX_DESCRIBED = 50_000  # patients in the descriptive tables, and in step 05's medians and AUROC
MAX_FOREST = 10_000  # patients on whom the random forest is fitted and scored
MAX_EXPLAINED = 200  # patients whose SHAP values are computed
MAX_SCATTER = 3_000  # patients in one scatter plot
MAX_PANEL = 600  # patients in one panel of a figure
MAX_PICTURED = 300  # patients in the picture of the consensus matrix

SPLIT_SHARES = (0.7, 0.1, 0.2)  # in the order of SPLITS
RESAMPLES = 500  # bootstrap samples


def derive_seed(*parts: int) -> int:
    """Derive a task's own seed, which does not depend on what else runs or in which order."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def sample(rows: np.ndarray, limit: int, seed: int = 0) -> np.ndarray:
    """Return `rows`, or a sorted random sample of `limit` of them if there are more."""
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(seed).choice(rows, limit, replace=False))


def draw_split(strata: np.ndarray, unit: np.ndarray, seed: int) -> np.ndarray:
    """Draw a stratified split into training, validation and test rows.

    Parameters
    ----------
    strata : int ndarray of shape (N,)
        Each stratum is divided in the proportions `SPLIT_SHARES`.
    unit : ndarray of shape (N,)
        The sampling unit of each row. The rows of one unit stay together.
    seed : int

    Returns
    -------
    ndarray of shape (N,)
        "train", "valid" or "test".

    Examples
    --------
    >>> split = draw_split(np.arange(100) % 2, np.arange(100), seed=0)
    >>> [int((split == name).sum()) for name in SPLITS]
    [70, 10, 20]
    """
    cut_points = np.cumsum(SPLIT_SHARES)[:-1]
    parts = _stratified_parts(strata, unit, cut_points, seed)
    return np.array(SPLITS)[parts]


def draw_folds(strata: np.ndarray, unit: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Draw the [N] fold of each row, from 0 to `folds` - 1, in the same way as `draw_split`."""
    cut_points = np.arange(1, folds) / folds
    return _stratified_parts(strata, unit, cut_points, seed)


def _stratified_parts(
    strata: np.ndarray, unit: np.ndarray, cut_points: np.ndarray, seed: int
) -> np.ndarray:
    """Shuffle the units of each stratum, cut them at these shares, and return each row's part.

    A unit belongs to the highest stratum of its rows.
    """
    unit_of_row, units = pd.factorize(unit)
    stratum_of_unit = np.zeros(len(units), int)
    np.maximum.at(stratum_of_unit, unit_of_row, np.asarray(strata, int))
    rng = np.random.default_rng(seed)
    part_of_unit = np.empty(len(units), int)
    for stratum in np.unique(stratum_of_unit):
        shuffled = rng.permutation(np.flatnonzero(stratum_of_unit == stratum))
        positions = (np.arange(len(shuffled)) + 0.5) / len(shuffled)
        part_of_unit[shuffled] = np.searchsorted(cut_points, positions)
    return part_of_unit[unit_of_row]


def bootstrap_weights(unit: np.ndarray, seed: int) -> np.ndarray:
    """Draw cluster bootstrap samples, as the number of times that each row is drawn.

    Parameters
    ----------
    unit : ndarray of shape (N,)
        The sampling unit of each row, such as a patient or a matched set, which is drawn whole.
    seed : int

    Returns
    -------
    ndarray of shape (1 + RESAMPLES, N)
        The first row is all ones, and stands for the original data.
    """
    units, unit_of_row = np.unique(unit, return_inverse=True)
    n_units = len(units)
    rng = np.random.default_rng(seed)
    weights = np.ones((1 + RESAMPLES, len(unit)), np.uint8)
    for resample in range(1, 1 + RESAMPLES):
        drawn = rng.integers(n_units, size=n_units)
        weights[resample] = np.bincount(drawn, minlength=n_units)[unit_of_row]
    return weights


def bootstrap_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return an estimate and its 95% percentile bootstrap limits, or three NaNs.

    `values` holds the statistic under each row of `bootstrap_weights`.
    """
    estimate = values[0]
    resampled = values[1:]
    resampled = resampled[np.isfinite(resampled)]
    if not np.isfinite(estimate) or not len(resampled):
        return np.nan, np.nan, np.nan
    low, high = np.quantile(resampled, [0.025, 0.975])
    return float(estimate), float(low), float(high)
