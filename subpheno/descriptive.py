"""Descriptive statistics by group, which are suppressed where too few patients contribute."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from subpheno.data import group_name
from subpheno.outcomes.base import Z
from subpheno.patients import design_effect, has_enough_patients, has_enough_patients_by_column

MAX_ORDINAL_LEVELS = 6  # A number with at most this many values is summarised by their shares.


def feature_medians(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str], patient: np.ndarray
) -> pd.DataFrame:
    """Tabulate each group's median of each feature.

    Parameters
    ----------
    means : ndarray of shape (N, F)
        Each row's mean of each feature, with NaN where it was not measured.
    labels : ndarray of shape (N,)
        The group of each row.
    k : int
        The number of groups.
    features : sequence of str
        The names of the F features.
    patient : ndarray of shape (N,)
        The patient of each row.

    Returns
    -------
    DataFrame
        A row for each `group` and `feature`, with the `median` and its 95% limits `low` and `high`.
    """
    rows = []
    for label in range(k):
        in_group = labels == label
        group_means = means[in_group].astype(float)
        group_patients = patient[in_group]
        for feature, values in zip(features, group_means.T, strict=True):
            observed = ~np.isnan(values)
            median, low, high = location_with_interval(values[observed], group_patients[observed])
            rows.append((group_name(label), feature, median, low, high))
    return pd.DataFrame(rows, columns=["group", "feature", "median", "low", "high"]).round(5)


def location_with_interval(
    values: np.ndarray, patient: np.ndarray, mean: bool = False
) -> tuple[float, ...]:
    """Estimate the median or the mean, with a 95% interval that allows for repeated stays.

    Parameters
    ----------
    values : ndarray of shape (N,)
        It must hold no NaN.
    patient : ndarray of shape (N,)
        The patient of each value.
    mean : bool, default False
        Whether to estimate the mean instead. Its lower limit is negative only if some value is.

    Returns
    -------
    estimate, low, high : float
        NaN where too few patients contribute.
    """
    if not has_enough_patients(patient):
        return np.nan, np.nan, np.nan
    if mean:
        return _mean_with_interval(values, patient)
    return _median_with_interval(values, patient)


def _mean_with_interval(values: np.ndarray, patient: np.ndarray) -> tuple[float, float, float]:
    """Use the normal approximation. The mean is suppressed if few patients differ from the rest."""
    for differs in (values != 0, values != values.max()):
        if differs.any() and not has_enough_patients(patient[differs]):
            return np.nan, np.nan, np.nan
    mean = float(values.mean())
    inflation = design_effect(values - mean, patient)
    margin = Z * values.std(ddof=1) * np.sqrt(inflation / len(values))
    lowest_possible = min(values.min(), 0)
    return mean, max(mean - margin, lowest_possible), mean + margin


def _median_with_interval(values: np.ndarray, patient: np.ndarray) -> tuple[float, float, float]:
    """Use the exact interval from order statistics, at the effective sample size."""
    n = len(values)
    median = float(np.median(values))
    inflation = design_effect(np.sign(values - median), patient)
    effective_n = round(n / inflation)
    rank = round(binom.ppf(0.025, effective_n, 0.5) * inflation)
    most_rows_per_patient = np.bincount(pd.factorize(patient)[0]).max()
    if rank <= most_rows_per_patient:  # A limit could be the value of one outlying patient.
        return median, np.nan, np.nan
    ordered = np.sort(values)
    return median, ordered[rank - 1], ordered[n - rank]


def reportable_cells(
    values: np.ndarray, labels: np.ndarray, k: int, patient: np.ndarray
) -> np.ndarray:
    """Return a [k, c] mask of where a group has enough patients with [N, c] `values` to report."""
    reportable = []
    for label in range(k):
        in_group = labels == label
        observed = ~np.isnan(values[in_group])
        reportable.append(has_enough_patients_by_column(observed, patient[in_group]))
    return np.array(reportable)
