"""Choose k by stability on development patients."""

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from subpheno.consensus.groups import AXES_A_GROUP
from subpheno.consensus.matrix import one_hot
from subpheno.consensus.votes import kmeans

CRISP = 0.05  # PAC below which the votes are near unanimous
STABLE = 0.85  # Hennig's "highly stable"
SMALLEST = 0.02  # share of patients under which a group is too small to hold up
RESAMPLES = 12


def best_jaccard(reference: np.ndarray, other: np.ndarray, k: int) -> np.ndarray:
    """[k] each reference group's overlap with the group of `other` that is most like it.

    >>> best_jaccard(np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0]), 2).round(2)
    array([0.67, 0.5 ])
    """
    both = np.bincount(reference * k + other, minlength=k * k).reshape(k, k)
    either = both.sum(axis=1)[:, None] + both.sum(axis=0) - both
    return np.where(both.any(axis=1), (both / either.clip(1)).max(axis=1), np.nan)


def member_stability(
    votes: np.ndarray, labels: np.ndarray, k: int, n_members: int, seed: int
) -> np.ndarray:
    """[k] mean best Jaccard when the members, which were trained apart, are drawn afresh.

    Each bootstrap ensemble's rows of S are clustered on the whole ensemble's longest axes.
    """
    rng = np.random.default_rng(seed)
    hot = one_hot(votes, k, np.float32).toarray()
    axes = randomized_svd(hot, min(AXES_A_GROUP * k, *hot.shape), random_state=seed)
    loadings = axes[2].T * axes[1]
    overlaps = []
    for _ in range(RESAMPLES):
        drawn = np.bincount(rng.integers(n_members, size=n_members), minlength=n_members)
        weight = drawn.repeat(hot.shape[1] // n_members).astype(np.float32)
        again = kmeans(hot @ (weight[:, None] * loadings), k, int(rng.integers(2**31)), n_init=4)
        overlaps.append(best_jaccard(labels, again.labels_, k))
    return np.nan_to_num(np.mean(overlaps, axis=0))


def choose_k(table: pd.DataFrame) -> tuple[int, str]:
    """From a row a k, with `pac`, `min_jaccard` and `smallest_share`. Also returns the reason."""
    holds = table[(table["min_jaccard"] >= STABLE) & (table["smallest_share"] >= SMALLEST)]
    if len(crisp := holds[holds["pac"] < CRISP]):
        return int(crisp["k"].max()), "the largest k on which the members are near unanimous"
    if len(holds):
        return int(
            holds["k"].max()
        ), "the largest k whose groups all survive resampling the members"
    best = table.loc[table["min_jaccard"].idxmax(), "k"]
    return int(best), "no k holds up, and this one comes closest"
