"""The co-clustering similarity matrix S, and the last K-means on its rows, without ever building S.

`votes` is [N, R]: each patient's cluster, 0 to k-1, in each of R clusterings. With B their one-hot
matrix, [N, R*k], the similarity is S = B Bᵀ / R.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from subpheno.data import BLOCK, NO_GROUP, group_names
from subpheno.method.votes import Voter, centres_of, gather, kmeans

STARTS = 10
NEAR_TIE = 0.1  # of the within-group sum of squares
AXES_A_GROUP = 4  # random starts are compared on the longest axes, and the best is run on all


def one_hot(votes: np.ndarray, k: int, dtype: type = float) -> sparse.csr_array:
    n, r = votes.shape
    columns = (votes + k * np.arange(r, dtype=np.int32)).ravel()
    starts = np.arange(0, n * r + 1, r, dtype=np.int32)
    return sparse.csr_array((np.ones(n * r, dtype), columns, starts), shape=(n, r * k))


def similarity(votes: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Share of clusterings that put each pair of patients together: rows of S, for few patients.

    >>> round(float(similarity(np.array([[0, 1, 0, 2, 0], [0, 1, 0, 2, 1]]))[0, 1]), 6)
    0.8
    """
    return _together(votes, votes if others is None else others) / votes.shape[1]


def _together(votes: np.ndarray, others: np.ndarray) -> np.ndarray:
    k = int(max(votes.max(), others.max())) + 1
    return one_hot(votes, k, np.float32).toarray() @ one_hot(others, k, np.float32).toarray().T


def gram(votes: np.ndarray, k: int) -> np.ndarray:
    """BᵀB. Its entries are counts, which 32-bit floats hold exactly."""
    blocks = (
        one_hot(votes[i : i + BLOCK], k, np.float32).toarray() for i in range(0, len(votes), BLOCK)
    )
    return np.asarray(sum((block.T @ block).astype(float) for block in blocks))


def embedding(votes: np.ndarray, k: int) -> np.ndarray:
    """Rows that lie at the same distances from each other as the rows of S, longest axes first.

    With BᵀB = V L Vᵀ they are B V sqrt(L) / R.
    """
    lengths, axes = np.linalg.eigh(gram(votes, k))
    kept = np.flatnonzero(lengths > 1e-12 * lengths[-1])[::-1]  # rounding leaves some just below 0
    return one_hot(votes, k) @ (axes[:, kept] * np.sqrt(lengths[kept]) / votes.shape[1])


def vote_counts(votes: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[R*k, k] how many of each group's patients are in each vote's each cluster."""
    return one_hot(votes, k).T @ np.eye(k)[labels]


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


@dataclass(frozen=True)
class Centres:
    """K-means centres among the rows of S, held as tables over votes and so free of patients."""

    share: np.ndarray  # [R*k, k] the share of each group that is in each vote's each cluster
    pull: np.ndarray  # [R*k, k] BᵀB times `share`

    @classmethod
    def of(cls, votes: np.ndarray, labels: np.ndarray, k: int) -> "Centres":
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

    def membership(self, votes: np.ndarray) -> np.ndarray:
        """[N, k] shares that sum to 1, in inverse proportion to the squared distance of a patient's
        row of S from each centre, within the space that the centres span (Bezdek 1981)."""
        along, among = one_hot(votes, self.share.shape[1]) @ self.pull, self.share.T @ self.pull
        length = (along @ np.linalg.pinv(among, hermitian=True) * along).sum(axis=1, keepdims=True)
        distance = (length - 2 * along + among.diagonal()).clip(1e-9 * among.max())
        near = self.share.any(axis=0) / distance
        return near / near.sum(axis=1, keepdims=True)

    def by_risk(self, votes: np.ndarray, y: np.ndarray) -> "Centres":
        """Renumbered so that the outcome's rate among these patients rises with the label."""
        k, (labels, _) = self.share.shape[1], self.assign(votes)
        sizes = np.bincount(labels, minlength=k)
        rate = np.where(sizes, np.bincount(labels, y, k) / sizes.clip(1), np.inf)
        order = np.lexsort((-sizes, rate))
        return Centres(self.share[:, order], self.pull[:, order])


@dataclass(frozen=True)
class Consensus:
    """The second half of the method, fitted: it places any patient from their representations."""

    k: int  # the chosen one
    voters: dict[int, Voter]  # by hidden dimension
    centres: dict[int, Centres]  # by k

    def votes(self, representations: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        return gather([voter.cast(representations[n]) for n, voter in self.voters.items()])

    def assign(self, votes: dict[int, np.ndarray], measured: np.ndarray) -> pd.DataFrame:
        """`subphenotype` and `confidence`, then `k2`, `k3`, ...: missing without a measurement.

        Groups are categories, whose codes are the labels.
        """
        columns = {}
        for k, centres in self.centres.items():
            labels, confidence = centres.assign(votes[k])
            labels[~measured] = NO_GROUP
            columns[f"k{k}"] = pd.Categorical.from_codes(labels, group_names(k))
            if k == self.k:
                sure = np.where(measured, confidence.round(4), np.nan)
        return pd.DataFrame({"subphenotype": columns[f"k{self.k}"], "confidence": sure} | columns)


def labels_of(groups: pd.Series) -> np.ndarray:
    """A column of `Consensus.assign` as integers."""
    return groups.cat.codes.to_numpy(np.int64)
