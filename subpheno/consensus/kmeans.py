"""scikit-learn's K-means, as every part of the consensus calls it."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning


def kmeans(points: np.ndarray, k: int, seed: int, **options: object) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated points
        return KMeans(k, random_state=seed, **options).fit(points)


def centres_of(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    return np.eye(k)[labels].T @ points / np.bincount(labels, minlength=k).clip(1)[:, None]
