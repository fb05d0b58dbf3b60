"""A start for K-means that the data decide, and not a seed.

A smooth cloud of patients has many cuts that are nearly as good. Random starts pick among them by
chance, and so does the networks' own noise if K-means is left to drift. So the first cut is made in
the inputs, and a representation then moves its borders.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from subpheno.consensus.kmeans import centres_of, kmeans

AXES = 24
STEPS = 1  # of K-means from the start: more gain nothing, and let reruns drift apart
START_RISK = 1.5  # the start's weight on risk, as a multiple of the votes'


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
