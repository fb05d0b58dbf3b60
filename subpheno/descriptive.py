"""Descriptive statistics by group, which are withheld where too few patients contribute."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from subpheno.data import group_name
from subpheno.outcomes.base import Z
from subpheno.patients import design_effect, has_enough_patients, has_enough_patients_by_column


def feature_medians(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str], patient: np.ndarray
) -> pd.DataFrame:
    """A row a group and lab: the `median` of patients' `means`, from `low` to `high`."""
    rows = []
    for label in range(k):
        own, who = means[labels == label].astype(float), patient[labels == label]
        for name, values, seen in zip(features, own.T, ~np.isnan(own.T), strict=True):
            rows.append((group_name(label), name, *location_with_interval(values[seen], who[seen])))
    return pd.DataFrame(rows, columns=["group", "feature", "median", "low", "high"]).round(5)


def location_with_interval(
    values: np.ndarray, patient: np.ndarray, mean: bool = False
) -> tuple[float, ...]:
    """The median or the mean, with its 95% interval. NaN where too few stand behind it."""
    if not has_enough_patients(patient) or (
        mean and values.any() and not has_enough_patients(patient[values != 0])
    ):
        return np.nan, np.nan, np.nan
    n, centre = len(values), float(values.mean() if mean else np.median(values))
    effect = design_effect(values - centre if mean else np.sign(values - centre), patient)
    if mean:
        margin = Z * values.std(ddof=1) * np.sqrt(effect / n)
        return centre, max(centre - margin, 0), centre + margin
    ordered = np.sort(values)
    rank = round(binom.ppf(0.025, round(n / effect), 0.5) * effect)  # exact, from order statistics
    if rank <= np.bincount(pd.factorize(patient)[0]).max():  # the end could be one outlier's value
        return centre, np.nan, np.nan
    return centre, ordered[rank - 1], ordered[n - rank]


def reportable_cells(
    values: np.ndarray, labels: np.ndarray, k: int, patient: np.ndarray
) -> np.ndarray:
    """[k, columns] where enough of a group's patients have a value for it to be described."""
    return np.array(
        [
            has_enough_patients_by_column(~np.isnan(values[labels == g]), patient[labels == g])
            for g in range(k)
        ]
    )
