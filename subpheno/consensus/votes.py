"""K-means on each representation, on a scale that all representations share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subpheno.consensus.kmeans import kmeans
from subpheno.consensus.start import refine
from subpheno.schema.members import derive_seed

RIDGE = 1e-3  # of a representation's mean variance
AXES = 24  # of the common scale; later ones are too short to move a patient
BLOCK = 10_000


@dataclass(frozen=True)
class Voter:
    """One representation's K-means results, which can place any patient."""

    scale: np.ndarray  # [d, m] maps the representation to where the centres are
    centres: dict[int, np.ndarray]  # by k: [votes, k, m]

    def cast(self, representation: np.ndarray) -> dict[int, np.ndarray]:
        """By k: [N, votes] the nearest centre of each vote."""
        votes = {
            k: np.empty((len(representation), len(c)), np.uint8) for k, c in self.centres.items()
        }
        for first in range(0, len(representation), BLOCK):
            points = representation[first : first + BLOCK].astype(float) @ self.scale
            for k, centres in self.centres.items():
                flat = centres.reshape(-1, centres.shape[2])
                distance = np.square(flat).sum(axis=1) - 2 * points @ flat.T  # less a constant
                nearest = distance.reshape(len(points), -1, k).argmin(axis=2)
                votes[k][first : first + BLOCK] = nearest
        return votes


def fit_voter(
    representation: np.ndarray,
    scale: np.ndarray,
    starts: dict[int, np.ndarray],
    votes: int,
    seed: int,
) -> Voter:
    """For each k, the second vote refines the groups in `starts`; the others begin at random."""
    points = representation @ scale
    middle = points.mean(axis=0)
    points = (points - middle).astype(np.float32)
    centres = {}
    for k, start in starts.items():
        fits = [
            refine(points, start, k)
            if vote == 1
            else kmeans(points, k, derive_seed(seed, k, vote), n_init=1)
            for vote in range(votes)
        ]
        centres[k] = middle + np.stack([fit.cluster_centers_ for fit in fits])
    return Voter(scale, centres)


def common_scale(
    representation: np.ndarray, inputs: np.ndarray, log_odds: np.ndarray, risk_weight: float
) -> np.ndarray:
    """[d, m] a linear map after which distance means the same in every representation.

    It is the root-mean-square difference in the inputs that the representation predicts, with
    `risk_weight` times the difference in predicted `log_odds` as one more coordinate.
    """
    z = representation - representation.mean(axis=0, dtype=float)
    flat = inputs.reshape(len(inputs), -1)
    gram = z.T @ z
    ridge = gram + (RIDGE * gram.trace() / len(gram) + 1e-12) * np.eye(len(gram))
    targets = np.column_stack([z.T @ flat / np.sqrt(flat.shape[1]), risk_weight * z.T @ log_odds])
    basis, lengths, _ = np.linalg.svd(np.linalg.solve(ridge, targets), full_matrices=False)
    scale = basis * lengths  # the same distances as the predictions, in at most d coordinates
    _, axes = np.linalg.eigh(scale.T @ gram @ scale)
    return scale @ axes[:, ::-1][:, :AXES]


def gather(cast: Sequence[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """By k: [N, R] every member's votes side by side. It empties `cast`, to free the memory."""
    return {k: np.concatenate([votes.pop(k) for votes in cast], axis=1) for k in list(cast[0])}
