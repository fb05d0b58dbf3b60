"""The last K-means, on the rows of the similarity matrix, and the map that places new patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.consensus.kmeans import centres_of, kmeans
from subpheno.consensus.matrix import BLOCK, embedding, gram, one_hot, vote_counts
from subpheno.schema.data import NO_GROUP, group_name

STARTS = 10
NEAR_TIE = 0.1  # of the within-group sum of squares
AXES_A_GROUP = 4  # random starts are compared on the longest axes, and the best is run on all


@dataclass(frozen=True)
class Consensus:
    """K-means centres among the rows of S, held as tables over votes and so free of patients."""

    share: np.ndarray  # [R*k, k] the share of each group that is in each vote's each cluster
    pull: np.ndarray  # [R*k, k] BᵀB times `share`

    @classmethod
    def of(cls, votes: np.ndarray, labels: np.ndarray, k: int) -> "Consensus":
        share = vote_counts(votes, labels, k) / np.bincount(labels, minlength=k).clip(1)
        return cls(share, gram(votes, k) @ share)

    def assign(self, votes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patient's nearest centre, and their mean similarity to that group's patients."""
        k = self.share.shape[1]
        length = np.where(self.share.any(axis=0), (self.share * self.pull).sum(axis=0), np.inf)
        labels, confidence = np.empty(len(votes), int), np.empty(len(votes))
        for first in range(0, len(votes), BLOCK):
            rows = slice(first, first + BLOCK)
            hot = one_hot(votes[rows], k)
            labels[rows] = (length - 2 * (hot @ self.pull)).argmin(axis=1)
            similar = np.take_along_axis(hot @ self.share, labels[rows, None], axis=1)
            confidence[rows] = similar[:, 0] / votes.shape[1]
        return labels, confidence.clip(0, 1)

    def by_risk(self, votes: np.ndarray, y: np.ndarray) -> "Consensus":
        """Renumbered so that the outcome's rate among these patients rises with the label."""
        k, (labels, _) = self.share.shape[1], self.assign(votes)
        sizes = np.bincount(labels, minlength=k)
        rate = np.where(sizes, np.bincount(labels, y, k) / sizes.clip(1), np.inf)
        order = np.lexsort((-sizes, rate))
        return Consensus(self.share[:, order], self.pull[:, order])


def final_kmeans(votes: np.ndarray, start: np.ndarray, k: int, seed: int) -> np.ndarray:
    """[N] labels of K-means on the rows of S.

    It begins from the groups `start`, unless a random start does clearly better: a near tie that
    was left to chance would fall differently in every rerun.
    """
    points = embedding(votes, k)
    chance = kmeans(points[:, : AXES_A_GROUP * k], k, seed, n_init=STARTS).labels_
    steady, random = (
        kmeans(points, k, seed, init=centres_of(points, labels, k), n_init=1, tol=0)
        for labels in (start, chance)
    )
    return (random if random.inertia_ < (1 - NEAR_TIE) * steady.inertia_ else steady).labels_


def assign_all(
    consensus: dict[int, Consensus], votes: dict[int, np.ndarray], measured: np.ndarray, k: int
) -> pd.DataFrame:
    """`subphenotype` and `confidence` at k, then `k2`, `k3`, ...: missing without a measurement.

    Groups are categories, whose codes are the labels.
    """
    columns = {}
    for size in consensus:
        labels, confidence = consensus[size].assign(votes[size])
        names = [group_name(label) for label in range(size)]
        columns[f"k{size}"] = pd.Categorical.from_codes(np.where(measured, labels, NO_GROUP), names)
        if size == k:
            sure = np.where(measured, confidence.round(4), np.nan)
    return pd.DataFrame({"subphenotype": columns[f"k{k}"], "confidence": sure} | columns)


def labels_of(groups: pd.Series) -> np.ndarray:
    """A column of `assign_all` as integers."""
    return groups.cat.codes.to_numpy(np.int64)
