"""K-means on each representation. Every vote starts at random, independently of the others.

K-means feels the scale of what it is given, and a network's axes are arbitrary. So it runs on one
of three scales, each a linear map of the representation with its longest axes first.
"""

from dataclasses import dataclass

import numpy as np

from subpheno.method.kmeans import best_of
from subpheno.outcomes.base import Outcome
from subpheno.patients import BLOCK
from subpheno.sampling import derive_seed

OWN, WHITENED, COMMON = "own", "whitened", "common"
WHITENED_AXES = 8
RIDGE = 1e-3  # of a representation's mean variance
CHANCE = 9.0  # a chi-square up to which the networks' risk is taken for luck


@dataclass(frozen=True)
class Voter:
    """One representation's K-means results, which can place any patient."""

    weights: np.ndarray  # [d, votes, clusters]
    offsets: np.ndarray  # [votes, clusters]: the nearest centre has the highest linear score

    @classmethod
    def fit(
        cls, z: np.ndarray, scale: np.ndarray, k: int, votes: int, starts: int, seed: int
    ) -> "Voter":
        """Each vote is the best of `starts` runs of K-means on `z @ scale`."""
        points = z @ scale
        middle = points.mean(axis=0)
        points = (points - middle).astype(np.float32)
        centres = [best_of(points, k, starts, derive_seed(seed, vote)) for vote in range(votes)]
        return cls.of(scale, middle + np.stack(centres))

    @classmethod
    def of(cls, scale: np.ndarray, centres: np.ndarray) -> "Voter":
        """From a [d, m] scale and [votes, clusters, m] centres on it."""
        return cls(np.einsum("dm,vcm->dvc", scale, centres), -np.square(centres).sum(axis=2) / 2)

    def cast(self, z: np.ndarray) -> np.ndarray:
        """[N, votes] each patient's cluster in each vote."""
        votes, flat = (
            np.empty((len(z), len(self.offsets)), np.uint8),
            self.weights.reshape(z.shape[1], -1),
        )
        for first in range(0, len(z), BLOCK):
            scores = (z[first : first + BLOCK] @ flat).reshape(-1, *self.offsets.shape)
            votes[first : first + BLOCK] = (scores + self.offsets).argmax(axis=2)
        return votes


def own_scale(z: np.ndarray, whitened: bool = False) -> np.ndarray:
    """[d, m] the principal axes: all as they are, or the first few at equal length."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z, rowvar=False)))
    variances, axes = variances[::-1].clip(1e-6 * variances[-1] + 1e-30), axes[:, ::-1]
    return (axes / np.sqrt(variances))[:, :WHITENED_AXES] if whitened else axes


def common_scale(z: np.ndarray, inputs: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """[d, m] a map after which distance means the same in every representation.

    It is the root-mean-square difference in the inputs that the representation predicts, with the
    `risk` that it predicts as one more coordinate.
    """
    z = z - z.mean(axis=0, dtype=float)
    flat, gram = inputs.reshape(len(inputs), -1), z.T @ z
    ridge = gram + (RIDGE * gram.trace() / len(gram) + 1e-12) * np.eye(len(gram))
    targets = np.column_stack([z.T @ flat / np.sqrt(flat.shape[1]), z.T @ risk])
    basis, lengths, _ = np.linalg.svd(np.linalg.solve(ridge, targets), full_matrices=False)
    scale = basis * lengths  # the same distances as the predictions, in at most d coordinates
    return scale @ np.linalg.eigh(scale.T @ gram @ scale)[1][:, ::-1]


def out_of_bag_risk(
    log_odds: np.ndarray, unseen: np.ndarray, views: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """[N] calibrated log-odds, from those of the [N, members] `log_odds` that are `unseen`.

    It fades to 0 where the networks predict no better than chance.
    """
    sums = np.column_stack(
        [(log_odds * unseen)[:, views == v].sum(axis=1) for v in np.unique(views)]
    )
    counts = np.column_stack([unseen[:, views == v].sum(axis=1) for v in np.unique(views)])
    scores = sums / counts.clip(1)
    scores = (scores - scores.mean(axis=0)) / scores.std(axis=0).clip(1e-9)
    if not outcome.varies or not (slopes := outcome.linear_coefficients(scores).clip(0)).any():
        return np.zeros(len(scores))
    risk = scores @ slopes
    evidence = len(risk) * np.corrcoef(risk, outcome.residuals)[0, 1] ** 2
    return risk * max(0.0, 1 - CHANCE / evidence)
