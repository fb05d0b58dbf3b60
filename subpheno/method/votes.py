"""K-means on each representation, on a scale that all representations share."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from subpheno.data import BLOCK
from subpheno.method.ensemble import Member
from subpheno.sampling import derive_seed

RIDGE = 1e-3  # of a representation's mean variance
AXES = 24  # of the common scale; later ones are too short to move a patient
STEPS = 1  # of K-means from the start: more gain nothing, and let reruns drift apart
START_RISK = 1.5  # the start's weight on risk, as a multiple of the votes'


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


def kmeans(points: np.ndarray, k: int, seed: int, **options: object) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated points
        return KMeans(k, random_state=seed, **options).fit(points)


def centres_of(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    return np.eye(k)[labels].T @ points / np.bincount(labels, minlength=k).clip(1)[:, None]


def pooled(representations: Sequence[np.ndarray]) -> np.ndarray:
    """[members, N, axes] each member's share of the principal components of all of them together.

    Every member weighs the same. The sum over members is the components.
    """
    centred = [rows - rows.mean(axis=0) for rows in representations]
    parts = [
        (rows / max(np.sqrt(rows.var(axis=0).sum()), 1e-30)).astype(np.float32) for rows in centred
    ]
    joined = np.concatenate(parts, axis=1)
    axes = randomized_svd(joined, min(AXES, *joined.shape), random_state=0)[2].T
    blocks = np.split(axes, np.cumsum([part.shape[1] for part in parts])[:-1])
    return np.stack([part @ block for part, block in zip(parts, blocks, strict=True)])


def input_space(
    inputs: np.ndarray, y: np.ndarray, is_train: np.ndarray, risk_weight: float
) -> np.ndarray:
    """[N, axes] the common scale with no network: the inputs and a logistic model's log-odds."""
    flat = inputs.reshape(len(inputs), -1)
    risk = START_RISK * risk_weight * two_sided_risk(flat, y, is_train)
    return pooled([np.column_stack([flat / flat.shape[1] ** 0.5, risk])])[0]


def two_sided_risk(flat: np.ndarray, y: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Logistic log-odds with a slope on each side of the mean: a lab can be too high or too low."""
    if len(set(y[is_train])) < 2:
        return np.zeros(len(flat), flat.dtype)
    sides = np.column_stack([flat.clip(min=0), flat.clip(max=0)])
    model = LogisticRegression(C=0.01, max_iter=1000).fit(sides[is_train], y[is_train])
    return model.decision_function(sides)


def refine(points: np.ndarray, start: np.ndarray, k: int) -> KMeans:
    return kmeans(points, k, 0, init=centres_of(points, start, k), n_init=1, max_iter=STEPS)


def divide(points: np.ndarray, k_max: int) -> dict[int, np.ndarray]:
    """K-means labels for k = 2 to `k_max`. Each starts from the one before, with its widest
    group cut across its principal axis."""
    labels, found = np.zeros(len(points), int), {}
    for k in range(2, k_max + 1):
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        centred = [points[rows] - points[rows].mean(axis=0) for rows in groups]
        spectra = [np.linalg.eigh(group.T @ group) for group in centred]
        widest = int(np.argmax([lengths[-1] for lengths, _ in spectra]))
        labels[groups[widest][centred[widest] @ spectra[widest][1][:, -1] > 0]] = k - 1
        found[k] = kmeans(points, k, 0, init=centres_of(points, labels, k), n_init=1).labels_
        labels = found[k].copy()
    return found


def common_scales(
    representations: dict[int, np.ndarray],
    members: Sequence[Member],
    inputs: np.ndarray,
    risk_weight: float,
) -> dict[int, np.ndarray]:
    """Each member's `common_scale`, from training patients' rows."""
    log_odds = np.mean([representations[m.hidden_dim] @ m.risk for m in members], axis=0)
    return {
        m.hidden_dim: common_scale(representations[m.hidden_dim], inputs, log_odds, risk_weight)
        for m in members
    }


def gather(cast: Sequence[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """By k: [N, R] every member's votes side by side. It empties `cast`, to free the memory."""
    return {k: np.concatenate([votes.pop(k) for votes in cast], axis=1) for k in list(cast[0])}
