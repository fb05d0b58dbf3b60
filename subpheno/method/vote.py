"""Step 3 of the method, vote: K-means on each representation.

A vote is one run of K-means. Each starts at random, independently of the others.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from subpheno.learners import fit_kmeans
from subpheno.method.spaces import Space, VoterKey, joined
from subpheno.patients import BLOCK
from subpheno.sampling import derive_seed

MIN_TRIAL_VOTES = 12  # in a partition that is made only to be compared with others


@dataclass(frozen=True)
class Voter:
    """The K-means results of one representation, which can place any patient.

    The nearest centre is the one with the highest linear score, `z @ weights + offsets`.

    Attributes
    ----------
    weights : ndarray of shape (n_dimensions, n_votes, n_clusters)
    offsets : ndarray of shape (n_votes, n_clusters)
    """

    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(
        cls, z: np.ndarray, axes: np.ndarray, k: int, n_votes: int, n_init: int, seed: int
    ) -> "Voter":
        """Each vote is the best of `n_init` runs of K-means on `z @ axes`."""
        points = z @ axes
        mean = points.mean(axis=0)
        centred = (points - mean).astype(np.float32)
        centres = []
        for i in range(n_votes):
            kmeans = fit_kmeans(centred, k, derive_seed(seed, i), n_init=n_init, tol=1e-3)
            centres.append(mean + kmeans.cluster_centers_)
        return cls.from_centres(axes, np.stack(centres))

    @classmethod
    def from_centres(cls, axes: np.ndarray, centres: np.ndarray) -> "Voter":
        """From a [d, m] map and the [votes, clusters, m] centres on it."""
        weights = np.einsum("dm,vcm->dvc", axes, centres)
        return cls(weights, -np.square(centres).sum(axis=2) / 2)

    @property
    def n_votes(self) -> int:
        return len(self.offsets)

    def predict(self, z: np.ndarray) -> np.ndarray:
        """[N, votes] each patient's cluster in each vote."""
        votes = np.empty((len(z), self.n_votes), np.uint8)
        weights = self.weights.reshape(z.shape[1], -1)
        for start in range(0, len(z), BLOCK):
            block = slice(start, start + BLOCK)
            scores = (z[block] @ weights).reshape(-1, *self.offsets.shape) + self.offsets
            votes[block] = scores.argmax(axis=2)
        return votes


def vote(space: Space, k: int, n_votes: int, n_init: int, seed: int) -> dict[VoterKey, Voter]:
    """`n_votes` K-means results on each voter's representation of `space`."""
    return {
        key: Voter.fit(z, space.axes(key, k), k, n_votes, n_init, derive_seed(seed, k, *key))
        for key, z in space.representations.items()
    }


def trial_vote(space: Space, k: int, seed: int) -> dict[VoterKey, Voter]:
    """A quicker `vote`, for a partition that is to be compared with others."""
    n_votes = math.ceil(MIN_TRIAL_VOTES / len(space.representations))
    return vote(space, k, n_votes, n_init=1, seed=seed)


def cast_votes(
    voters: Mapping[VoterKey, Voter], representations: Mapping[int, np.ndarray]
) -> np.ndarray:
    """[N, R] each patient's cluster in each of the R votes of all `voters`."""
    return np.hstack([voter.predict(joined(representations, key)) for key, voter in voters.items()])


def space_votes(voters: Mapping[VoterKey, Voter], space: Space) -> np.ndarray:
    """`cast_votes` for the patients of `space`."""
    return np.hstack([voter.predict(space.representations[key]) for key, voter in voters.items()])
