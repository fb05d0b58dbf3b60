"""Ways to group patients without a neural network, which serve as baselines."""

import numpy as np

from subpheno.learners import fit_kmeans
from subpheno.outcomes.base import Outcome
from subpheno.summaries import level_summaries, most_correlated

MAX_BOOSTING_INPUTS = 250  # Gradient boosting uses at most this many summaries of the features.
RISK_WEIGHT = 0.3  # This is the weight of the risk score beside the inputs in `risk_kmeans`.


def plain_kmeans(points: np.ndarray, is_test: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Fit K-means to the development patients, and assign every patient.

    Parameters
    ----------
    points : ndarray of shape (n_patients, ...)
        The values to cluster. All axes after the first are flattened.
    is_test : ndarray of bool, of shape (n_patients,)
        The test patients, who are left out of the fit.
    k : int
        The number of groups.
    seed : int
        The seed of K-means.

    Returns
    -------
    ndarray of shape (n_patients,)
        The group of each patient.
    """
    flat = points.reshape(len(points), -1).astype(np.float32)
    return fit_kmeans(flat[~is_test], k, seed, n_init=10).predict(flat)


def risk_kmeans(
    inputs: np.ndarray, outcome: Outcome, is_test: np.ndarray, k: int, seed: int
) -> np.ndarray:
    """Cluster the inputs together with a linear risk score.

    This is the counterpart, with no network, of clustering the representations on a common scale.
    The linear model has a separate slope on each side of the mean, because a measurement can be
    too high or too low.

    Parameters
    ----------
    inputs : ndarray of shape (n_patients, n_steps, n_features)
        The standardised measurements, with no missing values.
    outcome : Outcome
        The patients' outcomes.
    is_test, k, seed
        As in `plain_kmeans`.

    Returns
    -------
    ndarray of shape (n_patients,)
        The group of each patient.
    """
    flat = inputs.reshape(len(inputs), -1)
    design = np.column_stack([flat.clip(min=0), flat.clip(max=0)])
    coefficients = outcome[~is_test].linear_coefficients(design[~is_test], C=0.01)
    risk = design @ coefficients
    points = np.column_stack([flat / flat.shape[1] ** 0.5, RISK_WEIGHT * risk])
    return plain_kmeans(points, is_test, k, seed)


def boosted_risk(X: np.ndarray, outcome: Outcome, is_test: np.ndarray, seed: int) -> np.ndarray:
    """Predict the outcome by gradient boosting on summaries of each feature.

    Parameters
    ----------
    X : ndarray of shape (n_patients, n_steps, n_features)
        The measurements, with NaN for those that are missing.
    outcome : Outcome
        The patients' outcomes.
    is_test : ndarray of bool, of shape (n_patients,)
        The test patients, who are left out of the fit.
    seed : int
        The seed of gradient boosting.

    Returns
    -------
    ndarray of shape (n_patients,)
        The risk score of each patient.
    """
    is_development = ~is_test
    development_outcome = outcome[is_development]
    summaries = np.concatenate(list(level_summaries(X).values()), axis=1)
    has_values = ~np.isnan(summaries[is_development]).all(axis=0)
    summaries = summaries[:, has_values]

    residuals = development_outcome.residuals[:, None]
    selected = most_correlated(summaries[is_development], residuals, MAX_BOOSTING_INPUTS)
    summaries = summaries[:, selected]

    predict = development_outcome.fit_boosting(
        summaries[is_development],
        learning_rate=0.03,
        max_iter=250,
        max_depth=4,
        min_samples_leaf=30,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    )
    return predict(summaries)


def quantile_groups(score: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    """Divide patients into k groups at the quantiles of a score.

    Parameters
    ----------
    score : ndarray of shape (n_patients,)
        The score, with NaN where it is unknown.
    among : ndarray of bool, of shape (n_patients,)
        The patients from whom the quantiles are taken, and among whom the groups are therefore of
        about equal size.
    k : int
        The number of groups.

    Returns
    -------
    ndarray of shape (n_patients,)
        The group of each patient, or -1 for a patient with no score.
    """
    has_score = ~np.isnan(score)
    reference_scores = score[has_score & among]
    if len(reference_scores) == 0:
        return np.full(len(score), -1)
    edges = np.quantile(reference_scores, np.arange(1, k) / k)
    return np.where(has_score, np.searchsorted(edges, score), -1)
