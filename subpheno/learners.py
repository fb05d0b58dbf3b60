"""scikit-learn's K-means and linear discriminants, set up for small and degenerate groups."""

import warnings
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning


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
    coefficients = np.zeros((points.shape[1], k))
    intercepts = np.full(k, -100.0)
    present = np.unique(labels)
    intercepts[present] = 0
    if 1 < len(present) < len(points):
        model = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # a group of one
            model.fit(points, labels)
        scored = present[-len(model.coef_) :]  # of two groups, the first has a score of 0
        coefficients[:, scored] = model.coef_.T
        intercepts[scored] = model.intercept_
    return coefficients, intercepts
