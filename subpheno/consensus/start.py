"""A start for K-means that the data decide, and not a seed.

A smooth cloud of patients has many cuts that are nearly as good, and random starts pick among them
by chance. Cutting the widest group in two, again and again, picks the same one each time.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from subpheno.consensus.kmeans import centres_of, kmeans

AXES = 24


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


def divide(points: np.ndarray, k_max: int) -> dict[int, KMeans]:
    """K-means for k = 2 to `k_max`. Each starts from the one before, with its widest group cut
    across its principal axis."""
    labels, fits = np.zeros(len(points), int), {}
    for k in range(2, k_max + 1):
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        centred = [points[rows] - points[rows].mean(axis=0) for rows in groups]
        spectra = [np.linalg.eigh(group.T @ group) for group in centred]
        widest = int(np.argmax([lengths[-1] for lengths, _ in spectra]))
        labels[groups[widest][centred[widest] @ spectra[widest][1][:, -1] > 0]] = k - 1
        fits[k] = kmeans(points, k, 0, init=centres_of(points, labels, k), n_init=1)
        labels = fits[k].labels_.copy()
    return fits
