"""Crude and adjusted regressions of the outcome on group, and the choice of their covariates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.interpretation.profile import BOOKKEEPING_COLUMNS, covariate_name
from subpheno.cohort.reading.formats import column_key
from subpheno.data import Cohort, group_name, group_names
from subpheno.errors import InputError
from subpheno.outcomes.base import Fit, Outcome
from subpheno.patients import has_enough_patients
from subpheno.summaries import level_summaries

DEFAULT_COVARIATES = ("age", "sex", "severity")
MAX_CATEGORIES = 20  # A categorical covariate may have at most this many levels.
REFERENCE = "reference"  # in the column `against` of `estimate_effects`, for the reference group


def adjustment_table(
    cohort: Cohort, rows: np.ndarray, requested: Sequence[str] | None
) -> pd.DataFrame:
    """Return the variables to adjust for, under their display names.

    Parameters
    ----------
    cohort : Cohort
    rows : ndarray of int
        The rows to return. Only a variable that varies among them can be chosen.
    requested : sequence of str or None
        The value of --adjust_for: columns of data.csv, or features, whose first value is used.
        ["none"] asks for no adjustment. The default is those of age, sex and severity that are
        known for most patients.
    """
    table = cohort.table.iloc[rows].drop(columns=list(BOOKKEEPING_COLUMNS), errors="ignore")
    if requested is None:
        defaults = table.filter(DEFAULT_COVARIATES)
        is_usable = (defaults.nunique() > 1) & (defaults.notna().mean() > 0.5)
        requested = list(defaults.columns[is_usable.to_numpy(bool)])
    elif [name.lower() for name in requested] == ["none"]:
        requested = []
    columns = {}
    for name in requested:
        display_name, values = _adjustment_variable(cohort, table, rows, name)
        if values.nunique() < 2:
            raise InputError(f"--adjust_for {name} does not vary between patients. Leave it out.")
        if not pd.api.types.is_numeric_dtype(values) and values.nunique() > MAX_CATEGORIES:
            raise InputError(
                f"--adjust_for {name} has {values.nunique():,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Pool them in data.csv."
            )
        columns[display_name] = values
    return pd.DataFrame(columns, index=table.index)


def _adjustment_variable(
    cohort: Cohort, table: pd.DataFrame, rows: np.ndarray, name: str
) -> tuple[str, pd.Series]:
    """Find a covariate, or else a feature, by its own name or its display name."""
    key = column_key(name)
    for column in table:
        display_name = covariate_name(column, cohort.description)
        if key in (column_key(column), column_key(display_name)):
            return display_name, table[column]
    for position, display_name in enumerate(cohort.display_features):
        if key in (column_key(cohort.features[position]), column_key(display_name)):
            series = cohort.X[rows, :, position : position + 1]
            first_values = pd.Series(level_summaries(series)["first"][:, 0], table.index, float)
            if cohort.X.shape[1] > 1:
                display_name = f"the first value of {display_name}"
            return display_name, first_values
    choices = ", ".join([*table.columns, *cohort.features, "none"])
    raise InputError(
        f"--adjust_for {name!r} is not a covariate or a feature. Choose from {choices}."
    )


def reference_group(requested: str | None, k: int) -> str | None:
    """Return the reference group's name, or None to compare each group with all other patients."""
    if requested is None:
        return group_name(0) if k == 2 else None
    group_number = requested.strip().upper().removeprefix("S")
    name = f"S{group_number}"
    if name not in group_names(k):
        raise InputError(f"--reference is {requested!r}. Choose from {', '.join(group_names(k))}.")
    return name


def interval_columns(model: str) -> list[str]:
    """Name the columns of the "crude" or "adjusted" estimate and its 95% limits."""
    return [model, f"{model}_low", f"{model}_high"]


def estimate_columns(model: str) -> list[str]:
    """Name the columns of the "crude" or "adjusted" estimate, its 95% limits and its p-value."""
    return [*interval_columns(model), f"{model}_p"]


def covariate_design(covariates: pd.DataFrame) -> np.ndarray:
    """Encode covariates as standardised numbers, with an indicator for each category but one."""
    if covariates.shape[1] == 0:
        return np.empty((len(covariates), 0))
    design = pd.get_dummies(covariates, drop_first=True).to_numpy(float)
    return (design - design.mean(axis=0)) / design.std(axis=0).clip(min=1e-9)


def fit_crude_and_adjusted(
    outcome: Outcome, exposures: np.ndarray, covariates: pd.DataFrame, patient: np.ndarray
) -> tuple[Fit | None, Fit | None]:
    """Regress the outcome on some exposures, first without and then with covariates.

    Parameters
    ----------
    outcome : Outcome
        The outcome of each row.
    exposures : ndarray of bool, of shape (n_rows, n_exposures)
        An indicator of each exposure. The rows that have none are the reference.
    covariates : DataFrame of shape (n_rows, n_covariates)
        The variables to adjust for.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    crude, adjusted : Fit or None
        The adjusted fit uses complete cases only. A fit is None if it is not estimable, and the
        adjusted one also if there are no covariates.
    """
    crude = outcome.regress(exposures, None, patient)
    complete = covariates.notna().all(axis=1).to_numpy()
    if covariates.shape[1] == 0 or not complete.any():
        return crude, None
    design = covariate_design(covariates[complete])
    adjusted = outcome[complete].regress(exposures[complete], design, patient[complete])
    return crude, adjusted


def estimate_effects(
    levels: pd.Categorical,
    outcome: Outcome,
    covariates: pd.DataFrame,
    patient: np.ndarray,
    reference: str | None = None,
) -> pd.DataFrame:
    """Estimate the crude and the adjusted effect of each level of a category on the outcome.

    Parameters
    ----------
    levels : Categorical of shape (n_rows,)
        The level of each row, such as its group.
    outcome : Outcome
        The outcome of each row. Its type decides whether an effect is a ratio or a difference.
    covariates : DataFrame of shape (n_rows, n_covariates)
        The variables to adjust for.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.
    reference : str, optional
        The level with which the others are compared, in a single model. By default each level is
        compared with all other patients, in a model of its own.

    Returns
    -------
    DataFrame
        One row for each `level`, with what it is compared `against`, its numbers of `patients`,
        `events` and complete cases (`adjusted_patients`), and the `estimate_columns` of the crude
        and the adjusted model.
    """
    masks = {level: np.asarray(levels == level) for level in levels.categories}
    estimable = [level for level, mask in masks.items() if outcome.estimable(mask, patient)]
    columns = [*estimate_columns("crude"), *estimate_columns("adjusted")]

    estimates = pd.DataFrame(np.nan, index=range(len(masks)), columns=columns)
    for compared_levels, rows in _models_to_fit(levels, estimable, reference):
        exposures = np.column_stack([masks[level][rows] for level in compared_levels])
        crude, adjusted = fit_crude_and_adjusted(
            outcome[rows], exposures, covariates[rows], patient[rows]
        )
        for i, level in enumerate(compared_levels):
            position = levels.categories.get_loc(level)
            estimates.loc[position] = [
                *outcome.estimates(crude, i),
                *outcome.estimates(adjusted, i),
            ]

    complete = covariates.notna().all(axis=1).to_numpy()
    comparator = reference or "all others"
    counts = pd.DataFrame(
        {
            "level": level,
            "against": REFERENCE if level == reference else comparator,
            "patients": mask.sum(),
            "events": outcome[mask].events if has_enough_patients(patient[mask]) else np.nan,
            "adjusted_patients": (mask & complete).sum(),
        }
        for level, mask in masks.items()
    )
    return counts.join(estimates)


def _models_to_fit(
    levels: pd.Categorical, estimable: list[Any], reference: str | None
) -> list[tuple[list[Any], np.ndarray]]:
    """List each regression's levels to estimate, with the mask of the rows that it uses."""
    if not reference:
        return [([level], ~levels.isna()) for level in estimable]
    compared_levels = [level for level in estimable if level != reference]
    if reference not in estimable or not compared_levels:
        return []
    return [(compared_levels, levels.isin(estimable))]
