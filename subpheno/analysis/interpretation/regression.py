"""Crude and adjusted regressions of the outcome on group, and the choice of their covariates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.interpretation.profile import BOOKKEEPING_COLUMNS
from subpheno.cohort.reading.formats import column_key
from subpheno.data import group_name, group_names
from subpheno.errors import InputError
from subpheno.outcomes.base import Fit, Outcome
from subpheno.patients import has_enough_patients

DEFAULT_COVARIATES = ("age", "sex", "severity")
MAX_CATEGORIES = 20  # A categorical covariate may have at most this many levels.
REFERENCE = (
    "reference"  # It marks the reference group in the column `against` of `estimate_effects`.
)


def adjustment_columns(table: pd.DataFrame, requested: Sequence[str] | None) -> list[str]:
    """Choose the columns of data.csv to adjust for.

    Parameters
    ----------
    table : DataFrame
        Rows of data.csv. Only columns that vary can be chosen.
    requested : sequence of str or None
        The value of --adjust_for, where ["none"] asks for no adjustment. The default is those of
        age, sex and severity that are known for most patients.

    Returns
    -------
    list of str
        The names of the columns, as `table` spells them.
    """
    varying = [name for name in table if table[name].nunique() > 1]
    if requested is None:
        return [
            name
            for name in DEFAULT_COVARIATES
            if name in varying and table[name].notna().mean() > 0.5
        ]
    if [name.lower() for name in requested] == ["none"]:
        return []

    available = {column_key(name): name for name in varying if name not in BOOKKEEPING_COLUMNS}
    chosen = []
    for name in requested:
        column_name = available.get(column_key(name))
        if column_name is None:
            raise InputError(
                f"--adjust_for is {name!r}, but no column of that name varies in data.csv. Choose "
                f"from {', '.join([*available.values(), 'none'])}."
            )
        column = table[column_name]
        if not pd.api.types.is_numeric_dtype(column) and column.nunique() > MAX_CATEGORIES:
            raise InputError(
                f"--adjust_for {name} has {column.nunique():,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Pool them in data.csv."
            )
        if column_name not in chosen:
            chosen.append(column_name)
    return chosen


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
    design = pd.get_dummies(covariates[complete], drop_first=True).to_numpy(float)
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
    estimable = [level for level, mask in masks.items() if outcome[mask].estimable(patient[mask])]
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
