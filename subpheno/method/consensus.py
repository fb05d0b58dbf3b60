"""The co-clustering similarity matrix S, and the last K-means on its rows, without ever building S.

`votes` is [N, R]: each patient's cluster, 0 to c-1, in each of R clusterings. With B their one-hot
matrix, [N, R*c], the similarity is S = B Bᵀ / R.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from subpheno.data import NO_GROUP, group_names
from subpheno.method.kmeans import centres_of, kmeans
from subpheno.method.votes import Voter
from subpheno.patients import BLOCK
from subpheno.sampling import derive_seed

STARTS = 10
AXES_A_GROUP = 4  # random starts are compared on the longest axes, and the best is run on all


def similarity(votes: np.ndarray) -> np.ndarray:
    """S itself, for few patients: the share of votes that put each pair together.

    >>> round(float(similarity(np.array([[0, 1, 0, 2, 0], [0, 1, 0, 2, 1]]))[0, 1]), 6)
    0.8
    """
    hot = one_hot(votes, int(votes.max()) + 1, np.float32).toarray()
    return hot @ hot.T / votes.shape[1]


def one_hot(votes: np.ndarray, c: int, dtype: type = float) -> sparse.csr_array:
    n, r = votes.shape
    columns = (votes + c * np.arange(r, dtype=np.int32)).ravel()
    starts = np.arange(0, n * r + 1, r, dtype=np.int32)
    return sparse.csr_array((np.ones(n * r, dtype), columns, starts), shape=(n, r * c))


def gram(votes: np.ndarray, c: int) -> np.ndarray:
    """BᵀB. Its entries are counts, which 32-bit floats hold exactly."""
    hot = one_hot(votes, c, np.float32).toarray()
    return (hot.T @ hot).astype(float)


def embedding(votes: np.ndarray, c: int) -> np.ndarray:
    """Rows that lie at the same distances from each other as the rows of S, longest axes first.

    With BᵀB = V L Vᵀ they are B V sqrt(L) / R.
    """
    lengths, axes = np.linalg.eigh(gram(votes, c))
    kept = np.flatnonzero(lengths > 1e-12 * lengths[-1])[::-1]  # rounding leaves some just below 0
    return one_hot(votes, c) @ (axes[:, kept] * np.sqrt(lengths[kept]) / votes.shape[1])


def final_kmeans(votes: np.ndarray, k: int, seed: int) -> np.ndarray:
    """[N] labels of K-means on the rows of S."""
    points = embedding(votes, k)
    rough = kmeans(points[:, : AXES_A_GROUP * k], k, seed, n_init=STARTS).labels_
    return kmeans(points, k, seed, init=centres_of(points, rough, k), n_init=1, tol=0).labels_


@dataclass(frozen=True)
class Partition:
    """One division of patients into groups. It holds tables over votes, and so no patients.

    Each centre of the last K-means is a group, but centres with no gap between them merge.
    """

    voters: dict[int, Voter]  # by hidden dimension
    share: np.ndarray  # [R*c, centres] the share of a centre's patients in each vote's each cluster
    pull: np.ndarray  # [R*c, centres] BᵀB times `share`
    group: np.ndarray  # [centres] the label of each

    @classmethod
    def fit(
        cls,
        representations: dict[int, np.ndarray],
        scales: dict[int, np.ndarray],
        k: int,
        votes: int,
        starts: int,
        seed: int,
    ) -> "Partition":
        """K-means on each representation that has a scale, then K-means on the similarities."""
        voters = {
            n: Voter.fit(representations[n], scale, k, votes, starts, derive_seed(seed, k, n))
            for n, scale in scales.items()
        }
        cast = _cast(voters, representations)
        return cls.of(voters, cast, final_kmeans(cast, k, derive_seed(seed, k)), k)

    @classmethod
    def of(
        cls, voters: dict[int, Voter], votes: np.ndarray, labels: np.ndarray, k: int
    ) -> "Partition":
        c = max((voter.offsets.shape[1] for voter in voters.values()), default=k)
        sizes = np.bincount(labels, minlength=k)
        share = one_hot(votes, c).T @ np.eye(k)[labels] / sizes.clip(1)
        return cls(voters, share, gram(votes, c) @ share, np.arange(k))

    @property
    def k(self) -> int:
        return int(self.group.max()) + 1

    def votes(self, representations: Mapping[int, np.ndarray]) -> np.ndarray:
        return _cast(self.voters, representations)

    def assign(
        self, votes: np.ndarray, unseen: Mapping[int, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each patient's group, and [N, k] their mean similarity to each group's patients.

        With `unseen`, a patient's votes count only from the members that did not see them.
        """
        length = np.where(self.share.any(axis=0), (self.share * self.pull).sum(axis=0), np.inf)
        nearest, near = np.empty(len(votes), int), np.zeros((len(votes), self.k))
        for first in range(0, len(votes), BLOCK):
            rows = slice(first, first + BLOCK)
            hot = one_hot(votes[rows], len(self.share) // votes.shape[1])
            if unseen:
                masks = [unseen[n][rows] for n, v in self.voters.items() for _ in v.offsets]
                counted = np.column_stack(masks)
                hot.data = (counted / counted.mean(axis=1, keepdims=True)).ravel()
            pulled, shared = np.hsplit(hot @ np.hstack([self.pull, self.share]), 2)
            nearest[rows] = (length - 2 * pulled).argmin(axis=1)
            for group, similar in zip(self.group, shared.T / votes.shape[1], strict=True):
                near[rows, group] = np.maximum(near[rows, group], similar)
        return self.group[nearest], near

    def membership(self, votes: np.ndarray) -> np.ndarray:
        """[N, k] shares that sum to 1, in inverse proportion to the squared distance of a patient's
        row of S from a group's nearest centre, in the space that the centres span (Bezdek 1981)."""
        along = one_hot(votes, len(self.share) // votes.shape[1]) @ self.pull
        among = self.share.T @ self.pull
        length = (along @ np.linalg.pinv(among, hermitian=True) * along).sum(axis=1, keepdims=True)
        distance = (length - 2 * along + among.diagonal()).clip(1e-9 * among.max())
        near = self.share.any(axis=0) / distance
        near = np.column_stack([near[:, self.group == g].max(axis=1) for g in range(self.k)])
        return near / near.sum(axis=1, keepdims=True)

    def relabelled(self, labels: np.ndarray) -> "Partition":
        """With `labels[g]` in place of each label g."""
        return replace(self, group=labels[self.group])


@dataclass(frozen=True)
class Consensus:
    """The second half of the method, fitted: it places any patient from their representations."""

    k: int  # the chosen one
    partitions: dict[int, Partition]  # by k

    @property
    def voting(self) -> list[int]:
        """The members that have a say at some k."""
        return sorted({n for partition in self.partitions.values() for n in partition.voters})

    def votes(self, representations: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """By k. Each representation is asked for once, since it may come from the disk."""
        cast: dict[int, dict[int, np.ndarray]] = {k: {} for k in self.partitions}
        for n in self.voting:
            z = representations[n]
            for k, partition in self.partitions.items():
                if n in partition.voters:
                    cast[k][n] = partition.voters[n].cast(z)
        return {
            k: np.hstack([cast[k].pop(n) for n in p.voters]) for k, p in self.partitions.items()
        }

    def place(
        self, representations: Mapping[int, np.ndarray]
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By k: what `Partition.assign` gives."""
        return {k: self.partitions[k].assign(v) for k, v in self.votes(representations).items()}


def assignments(
    labels: dict[int, np.ndarray], k: int, measured: np.ndarray, confidence: Any = np.nan
) -> pd.DataFrame:
    """`subphenotype` and `confidence`, then `k2`, `k3`, ...: missing without a measurement."""
    columns = {f"k{n}": named(np.where(measured, own, NO_GROUP), n) for n, own in labels.items()}
    return pd.DataFrame({"subphenotype": columns[f"k{k}"], "confidence": confidence} | columns)


def named(labels: np.ndarray, k: int) -> pd.Categorical:
    return pd.Categorical.from_codes(labels, dtype=_names(k))


@cache
def _names(k: int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(group_names(k))


def labels_of(groups: pd.Series) -> np.ndarray:
    """A column of `assignments` as integers."""
    return groups.cat.codes.to_numpy(np.int64)


def _cast(voters: dict[int, Voter], representations: Mapping[int, np.ndarray]) -> np.ndarray:
    return np.hstack([voter.cast(representations[n]) for n, voter in voters.items()])
