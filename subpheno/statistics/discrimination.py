"""AUROC, quick enough to bootstrap."""

import numpy as np

RESAMPLES = 500


def auroc(y: np.ndarray, score: np.ndarray) -> float:
    """The chance that a case outscores a non-case, a tie counting half. NaN with one class.

    >>> auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return float(weighted_aurocs(y, score, np.ones((1, len(y))))[0])


def weighted_aurocs(y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One AUROC for each row of [R, N] weights. The scores are sorted once for all."""
    levels, level = np.unique(score, return_inverse=True)
    results = np.full(len(weights), np.nan)
    for i, weight in enumerate(weights):
        cases = np.bincount(level, weight * y, len(levels))
        others = np.bincount(level, weight * (1 - y), len(levels))
        if pairs := cases.sum() * others.sum():
            results[i] = cases @ (others.cumsum() - others / 2) / pairs
    return results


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
