"""Choose k by stability on development patients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from subpheno.consensus.start import divide, refine

CRISP, EXACT = 0.1, 0.95  # PAC below and Jaccard above which groups come back almost exactly
STABLE = 0.75  # mean best Jaccard from which a group is stable (Hennig 2007)
SMALLEST = 0.02  # share of patients under which a group is too small to hold up
RESAMPLES = 16


def best_jaccard(reference: np.ndarray, other: np.ndarray, k: int) -> np.ndarray:
    """[k] each reference group's overlap with the group of `other` that is most like it.

    >>> best_jaccard(np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0]), 2).round(2)
    array([0.67, 0.5 ])
    """
    both = np.bincount(reference * k + other, minlength=k * k).reshape(k, k)
    either = both.sum(axis=1)[:, None] + both.sum(axis=0) - both
    return np.where(both.any(axis=1), (both / either.clip(1)).max(axis=1), np.nan)


def regroup(
    space: np.ndarray, shares: np.ndarray, ks: Sequence[int], seed: int
) -> dict[int, np.ndarray]:
    """By k: everyone's group after K-means on a bootstrap sample of both patients and members.

    The start is found again in `space`, and `shares` is from `pooled`. The members were trained
    apart, so drawing them stands in for retraining, and drawing patients for another cohort.
    """
    rng = np.random.default_rng(seed)
    n_members, n, _ = shares.shape
    points = shares[rng.integers(n_members, size=n_members)].sum(axis=0)
    rows = rng.integers(n, size=n)
    starts = divide(space[rows], max(ks))
    return {k: refine(points[rows], starts[k], k).predict(points) for k in ks}


def choose_k(table: pd.DataFrame) -> tuple[int, str]:
    """From a row a k, with `pac`, `min_jaccard` and `smallest_share`. Also returns the reason."""
    holds = table[(table["min_jaccard"] >= STABLE) & (table["smallest_share"] >= SMALLEST)]
    if len(crisp := holds[(holds["pac"] < CRISP) & (holds["min_jaccard"] >= EXACT)]):
        reason = "the largest k whose groups come back almost exactly under resampling"
        return int(crisp["k"].max()), reason
    if len(holds):
        return int(holds["k"].max()), "the largest k whose groups all survive resampling"
    best = table.loc[table["min_jaccard"].idxmax(), "k"]
    return int(best), "no k holds up, and this one comes closest"
