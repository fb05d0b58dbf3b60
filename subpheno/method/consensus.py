"""Step 4 of the method, cluster: K-means on the rows of the co-clustering similarity matrix S.

`votes` is [N, R]: each patient's cluster, from 0 to c - 1, in each of R votes. With B their one-hot
matrix, of shape [N, R * c], the similarity is S = B Bᵀ / R. S itself is never built, so memory
grows only linearly with the number of patients.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from subpheno.learners import fit_kmeans, group_means
from subpheno.method.spaces import Space, VoterKey, joined
from subpheno.method.vote import Voter, cast_votes, space_votes
from subpheno.patients import BLOCK
from subpheno.sampling import derive_seed

N_INIT = 10
AXES_PER_GROUP = 4  # the random starts are compared on the longest axes, and the best is run on all


class Placement(NamedTuple):
    """Where some patients are put."""

    labels: np.ndarray  # [N] each patient's group
    scores: np.ndarray  # [N, k] their mean similarity to each group, or their probability of it

    def take(self, rows: np.ndarray | slice) -> "Placement":
        return Placement(self.labels[rows], self.scores[rows])


def similarity_matrix(votes: np.ndarray) -> np.ndarray:
    """S itself, for a few patients: the share of the votes that put each pair together.

    >>> round(float(similarity_matrix(np.array([[0, 1, 0, 2, 0], [0, 1, 0, 2, 1]]))[0, 1]), 6)
    0.8
    """
    indicators = one_hot(votes, int(votes.max()) + 1, np.float32).toarray()
    return indicators @ indicators.T / votes.shape[1]


def one_hot(votes: np.ndarray, n_clusters: int, dtype: type = float) -> sparse.csr_array:
    """B, with a column for each cluster of each vote."""
    n_patients, n_votes = votes.shape
    columns = (votes + n_clusters * np.arange(n_votes, dtype=np.int32)).ravel()
    row_starts = np.arange(0, votes.size + 1, n_votes, dtype=np.int32)
    shape = (n_patients, n_votes * n_clusters)
    return sparse.csr_array((np.ones(votes.size, dtype), columns, row_starts), shape=shape)


def embedding(votes: np.ndarray, n_clusters: int) -> np.ndarray:
    """Points that lie at the same distances from each other as the rows of S, longest axes first.

    With BᵀB = V L Vᵀ, they are the rows of B V sqrt(L) / R.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(_gram(votes, n_clusters))
    kept = np.flatnonzero(eigenvalues > 1e-12 * eigenvalues[-1])[::-1]  # the others are rounding
    axes = eigenvectors[:, kept] * np.sqrt(eigenvalues[kept]) / votes.shape[1]
    return one_hot(votes, n_clusters) @ axes


def consensus_kmeans(votes: np.ndarray, k: int, seed: int) -> np.ndarray:
    """[N] the labels of K-means on the rows of S."""
    points = embedding(votes, k)
    rough = fit_kmeans(points[:, : AXES_PER_GROUP * k], k, seed, n_init=N_INIT).labels_
    return fit_kmeans(points, k, seed, init=group_means(points, rough, k), n_init=1, tol=0).labels_


def cluster(voters: dict[VoterKey, Voter], space: Space, k: int, seed: int) -> "Partition":
    """The consensus of `voters` on the patients of `space`."""
    votes = space_votes(voters, space)
    labels = consensus_kmeans(votes, k, derive_seed(seed, k))
    return Partition.from_labels(voters, votes, labels, k)


@dataclass(frozen=True)
class Partition:
    """One division of patients into groups. It holds tables over the votes, and no patient.

    Each centre of the final K-means is a group, unless centres with no gap between them have been
    merged.

    Attributes
    ----------
    voters : dict of Voter
        By the hidden dimensions of their members.
    centres : ndarray of shape (R * c, n_centres)
        The share of each centre's patients in each cluster of each vote: their mean row of B.
    projections : ndarray of shape (R * c, n_centres)
        BᵀB times `centres`. A patient's row of B times this is, up to a factor, the inner product
        of their row of S with each centre.
    group : ndarray of shape (n_centres,)
        The label of each centre.
    """

    voters: dict[VoterKey, Voter]
    centres: np.ndarray
    projections: np.ndarray
    group: np.ndarray

    @classmethod
    def from_labels(
        cls, voters: dict[VoterKey, Voter], votes: np.ndarray, labels: np.ndarray, k: int
    ) -> "Partition":
        """The partition whose centres are those of the k groups in `labels`."""
        n_clusters = max((voter.offsets.shape[1] for voter in voters.values()), default=k)
        sizes = np.bincount(labels, minlength=k)
        centres = one_hot(votes, n_clusters).T @ np.eye(k)[labels] / np.maximum(sizes, 1)
        return cls(voters, centres, _gram(votes, n_clusters) @ centres, np.arange(k))

    @property
    def k(self) -> int:
        return int(self.group.max()) + 1

    @property
    def members(self) -> set[int]:
        """The hidden dimensions of the members that vote."""
        return {n for key in self.voters for n in key}

    def votes(self, representations: Mapping[int, np.ndarray]) -> np.ndarray:
        """[N, R] the patients' votes."""
        return cast_votes(self.voters, representations)

    def assign(
        self, votes: np.ndarray, out_of_bag: Mapping[int, np.ndarray] | None = None
    ) -> Placement:
        """Give each patient the group of the centre that is nearest to their row of S.

        With `out_of_bag`, a patient's votes count only from the members that did not see them.
        """
        n_patients, n_votes = votes.shape
        squared_norms = (self.centres * self.projections).sum(axis=0)
        squared_norms[~self.centres.any(axis=0)] = np.inf  # a centre without patients
        labels = np.empty(n_patients, int)
        similarity = np.zeros((n_patients, self.k))
        for start in range(0, n_patients, BLOCK):
            block = slice(start, start + BLOCK)
            indicators = one_hot(votes[block], len(self.centres) // n_votes)
            if out_of_bag:
                indicators.data = self._vote_weights(out_of_bag, block).ravel()
            nearest = (squared_norms - 2 * (indicators @ self.projections)).argmin(axis=1)
            labels[block] = self.group[nearest]
            to_centres = indicators @ self.centres / n_votes
            for group, to_centre in zip(self.group, to_centres.T, strict=True):
                similarity[block, group] = np.maximum(similarity[block, group], to_centre)
        return Placement(labels, similarity)

    def relabelled(self, labels: np.ndarray) -> "Partition":
        """The same partition, with `labels[g]` in place of each label g."""
        return replace(self, group=labels[self.group])

    def _vote_weights(self, out_of_bag: Mapping[int, np.ndarray], block: slice) -> np.ndarray:
        """[patients, R] 0 for the votes that do not count, and a mean of 1 for each patient."""
        by_member = np.column_stack([out_of_bag[key[0]][block] for key in self.voters])
        counted = by_member.repeat([voter.n_votes for voter in self.voters.values()], axis=1)
        return counted / counted.mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Consensus:
    """A partition for each k. It places any patient from their representations."""

    k: int  # the chosen one
    partitions: dict[int, Partition]

    @property
    def ks(self) -> list[int]:
        return list(self.partitions)

    @property
    def voting_members(self) -> list[int]:
        """The hidden dimensions of the members that vote at some k."""
        return sorted(set().union(*(partition.members for partition in self.partitions.values())))

    def votes(
        self, representations: Mapping[int, np.ndarray], rows: np.ndarray | slice = slice(None)
    ) -> dict[int, np.ndarray]:
        """By k, the votes of `rows`. Each representation is read once, since it may be on disk."""
        by_voter: dict[int, dict[VoterKey, np.ndarray]] = {k: {} for k in self.partitions}
        for key in {key for partition in self.partitions.values() for key in partition.voters}:
            z = joined(representations, key)[rows]
            for k, partition in self.partitions.items():
                if key in partition.voters:
                    by_voter[k][key] = partition.voters[key].predict(z)
        votes = {}
        for k, partition in self.partitions.items():
            votes[k] = np.hstack([by_voter[k].pop(key) for key in partition.voters])
        return votes

    def relabelled(self, labels: dict[int, np.ndarray]) -> "Consensus":
        """The same groups, with `labels[k][g]` in place of each label g at each k."""
        partitions = {k: self.partitions[k].relabelled(labels[k]) for k in self.partitions}
        return replace(self, partitions=partitions)

    def place(self, representations: Mapping[int, np.ndarray]) -> dict[int, Placement]:
        """By k, the patients' groups."""
        votes = self.votes(representations)
        return {k: partition.assign(votes[k]) for k, partition in self.partitions.items()}


def _gram(votes: np.ndarray, n_clusters: int) -> np.ndarray:
    """BᵀB. Its entries are counts, which 32-bit floats hold exactly."""
    indicators = one_hot(votes, n_clusters, np.float32).toarray()
    return (indicators.T @ indicators).astype(float)
