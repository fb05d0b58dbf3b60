"""Summaries of each patient's time series, computed from measured values alone.

Throughout, X is [N, T, F]: patients by time steps by features, with NaN where unmeasured.
"""

import itertools

import numpy as np
import pandas as pd
from scipy.special import ndtri

from subpheno.patients import has_enough_patients_by_column, patients_per_block


def fill_missing(X: np.ndarray) -> np.ndarray:
    """Carry values forward, and then backward.

    A feature that a patient never had is set to 0, which is the mean of a standardised feature.

    >>> fill_missing(np.array([[[np.nan], [1], [np.nan], [3]]])).ravel()
    array([1., 1., 1., 3.])
    """
    steps = X.transpose(1, 0, 2).copy()  # [T, N, F]
    for ordered_steps in (steps, steps[::-1]):
        for previous, current in itertools.pairwise(ordered_steps):
            current[:] = np.where(np.isnan(current), previous, current)
    return np.where(np.isnan(steps), 0, steps).transpose(1, 0, 2)


def patient_means(X: np.ndarray) -> np.ndarray:
    """Return the [N, F] means of each patient's measured values, with NaN where there are none."""
    means = np.empty((len(X), X.shape[2]), np.result_type(X, np.float32))
    block_size = patients_per_block(X)
    for start in range(0, len(X), block_size):
        rows = slice(start, start + block_size)
        observed = ~np.isnan(X[rows])
        with np.errstate(invalid="ignore"):
            means[rows] = np.where(observed, X[rows], 0).sum(axis=1) / observed.sum(axis=1)
    return means


def feature_ranges(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the [F] lowest and highest values of each feature, with NaN where there are none."""
    # Reducing over patients first is several times quicker than over both axes at once.
    lowest = np.fmin.reduce(np.fmin.reduce(X, axis=0), axis=0)
    highest = np.fmax.reduce(np.fmax.reduce(X, axis=0), axis=0)
    return lowest, highest


def level_summaries(X: np.ndarray) -> dict[str, np.ndarray]:
    """Return each patient's `mean`, `first`, `last`, `lowest` and `highest` values, each [N, F]."""
    observed = ~np.isnan(X)
    return {
        "mean": patient_means(X),
        "first": _first_observed(X, observed),
        "last": _first_observed(X[:, ::-1], observed[:, ::-1]),
        "lowest": np.fmin.reduce(X, axis=1),
        "highest": np.fmax.reduce(X, axis=1),
    }


def _first_observed(X: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return the [N, F] values at the first time step that is observed."""
    first_step = observed.argmax(axis=1, keepdims=True)
    return np.take_along_axis(X, first_step, axis=1)[:, 0]


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Transform each column's ranks to quantiles of the standard normal distribution."""
    ranks = pd.DataFrame(values).rank()
    quantile_ranks = ranks / (ranks.count() + 1)
    return ndtri(quantile_ranks.to_numpy())


def most_correlated(values: np.ndarray, targets: np.ndarray, n: int) -> np.ndarray:
    """Select the `n` columns that correlate most strongly with the targets.

    Parameters
    ----------
    values : ndarray of shape (N, n_columns)
        It may hold NaN.
    targets : ndarray of shape (N, n_targets)
    n : int

    Returns
    -------
    int ndarray
        The indices of at most `n` columns, in ascending order.
    """
    if values.shape[1] <= n:
        return np.arange(values.shape[1])
    column_means = patient_means(values[None])  # The rows take the place of time steps.
    centred = np.nan_to_num(values - column_means)
    squared_covariances = np.square(centred.T @ targets).sum(axis=1)
    sums_of_squares = np.square(centred).sum(axis=0).clip(min=1e-12)
    strongest_first = np.argsort(-squared_covariances / sums_of_squares, kind="stable")
    return np.sort(strongest_first[:n])


def varying_features(X: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """Mark the features in which enough patients differ from the median to estimate a scale."""
    median = pd.DataFrame(patient_means(X)).median().to_numpy()
    differs = (np.fmax.reduce(X, axis=1) > median) | (np.fmin.reduce(X, axis=1) < median)
    return has_enough_patients_by_column(differs, patient)


def centre_within_patients(X: np.ndarray) -> np.ndarray:
    """Subtract each patient's own mean from each feature."""
    return X - patient_means(X)[:, None]


def trajectory_summaries(X: np.ndarray, shrink: float = 0.0) -> dict[str, np.ndarray]:
    """Summarise how each patient's values change over time.

    Parameters
    ----------
    X : ndarray of shape (N, T, F)
    shrink : float, default 0
        A ridge penalty, which pulls the polynomial terms to 0 where they rest on few values.

    Returns
    -------
    dict of ndarray of shape (N, F)
        The summaries are in the units of X, and are NaN where there are too few values.

        - `slope`, `curvature` and `cubic` are the least-squares terms of degree 1, 2 and 3, each
          fitted to the residuals of the lower ones. `slope` is the change along the fitted line
          from the first time step to the last.
        - `sd` is the within-patient standard deviation.
        - `asymmetry` is how much further the highest value lies from the mean than the lowest.
        - `rmssd` is the root mean square of the differences between successive values.

    Examples
    --------
    >>> summaries = trajectory_summaries(np.array([[[1.0], [2], [np.nan], [4]]]))
    >>> [round(summaries[name].item(), 6) + 0 for name in ("slope", "curvature", "cubic")]
    [3.0, 0.0, nan]
    """
    block_size = patients_per_block(X)
    blocks = []
    for start in range(0, len(X), block_size):
        blocks.append(_summarise_block(X[start : start + block_size].astype(float), shrink))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _summarise_block(X: np.ndarray, shrink: float) -> dict[str, np.ndarray]:
    """Compute the `trajectory_summaries` of one block of patients."""
    observed = ~np.isnan(X)
    n_observed = observed.sum(axis=1)  # [N, F]
    centred = centre_within_patients(X)
    deviations = np.nan_to_num(centred)
    summaries = {}

    # Gram-Schmidt makes each power of time orthogonal to the lower ones, at the observed steps.
    time = np.linspace(-0.5, 0.5, X.shape[1])[:, None]  # [T, 1]
    lower_terms = [observed.astype(float)]
    for degree, name in enumerate(("slope", "curvature", "cubic"), start=1):
        term = observed * time**degree  # [N, T, F]
        for lower_term in lower_terms:
            term = term - _regression_coefficient(term, lower_term)[:, None] * lower_term
        lower_terms.append(term)
        coefficient = _regression_coefficient(deviations, term, penalty=shrink / 16**degree)
        summaries[name] = np.where(n_observed > degree, coefficient, np.nan)

    degrees_of_freedom = np.where(n_observed > 1, n_observed - 1, np.nan)
    summaries["sd"] = np.sqrt(np.square(deviations).sum(axis=1) / degrees_of_freedom)
    asymmetry = np.fmax.reduce(centred, axis=1) + np.fmin.reduce(centred, axis=1)
    summaries["asymmetry"] = np.where(n_observed > 2, asymmetry, np.nan)
    differences = np.diff(fill_missing(X), axis=1)
    summaries["rmssd"] = np.sqrt(np.square(differences).sum(axis=1) / degrees_of_freedom)
    return summaries


def _regression_coefficient(
    response: np.ndarray, predictor: np.ndarray, penalty: float = 0.0
) -> np.ndarray:
    """Regress one [N, T, F] array on another over time, with a ridge penalty and no intercept."""
    sum_of_squares = np.square(predictor).sum(axis=1)
    return (response * predictor).sum(axis=1) / (sum_of_squares + penalty + 1e-30)


def binary_features(X: np.ndarray) -> np.ndarray:
    """Mark the features that nearly always take one of two values.

    Such a feature has a gap in its distribution by definition.
    """
    lowest, highest = feature_ranges(X)
    n_at_extremes = ((lowest == X) | (highest == X)).sum(axis=(0, 1))
    n_observed = (~np.isnan(X)).sum(axis=(0, 1))
    return (lowest < highest) & (n_at_extremes >= 0.95 * n_observed)
