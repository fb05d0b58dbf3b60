"""K-means and linear discriminants, set up for small and degenerate groups."""

import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.covariance import shrunk_covariance
from sklearn.exceptions import ConvergenceWarning

MIN_VARIANCE = 1e-9  # within groups, which may be constant


def fit_kmeans(points: np.ndarray, k: int, seed: int, **options: Any) -> KMeans:
    """K-means, without the warning that it gives when there are fewer than k distinct points."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(k, random_state=seed, **options).fit(points)


def group_means(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[k, d] the mean of each group's points, or 0 for an empty group."""
    sizes = np.bincount(labels, minlength=k)
    return np.eye(k)[labels].T @ points / np.maximum(sizes, 1)[:, None]


def linear_discriminants(
    points: np.ndarray, labels: np.ndarray, k: int, shrinkage: float
) -> tuple[np.ndarray, np.ndarray]:
    """Linear discriminant analysis, with a score for each of the k groups.

    Returns
    -------
    coefficients : ndarray of shape (n_dimensions, k)
    intercepts : ndarray of shape (k,)
        A group that has no points gets a score that is far below the others'.
    """
    means = group_means(points, labels, k)
    residuals = points - means[labels]
    covariance = shrunk_covariance(residuals.T @ residuals / len(points), shrinkage)
    ridge = MIN_VARIANCE * np.eye(len(covariance))
    coefficients = np.linalg.solve(covariance + ridge, means.T)
    shares = np.bincount(labels, minlength=k) / len(labels)
    intercepts = np.log(shares.clip(1e-40)) - (means.T * coefficients).sum(axis=0) / 2
    return coefficients, intercepts
