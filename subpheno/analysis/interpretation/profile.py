"""Descriptive statistics of patients' characteristics by group, and their display names."""

from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.reading.covariates import NUMERIC
from subpheno.data import Cohort, Description, group_name
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.sampling import MAX_DESCRIBED, sample
from subpheno.words import format_number, is_finite, readable, sentence_case

MAX_LEVELS = 12  # The most common levels of a category are listed, and the rest are pooled.
BOOKKEEPING_COLUMNS = ("id", "patient", "split", "set_id")
SEX_NAMES = {"F": "female", "M": "male"}

# The columns of data.csv that are known only after the observation window, with their names.
FOLLOW_UP_COLUMNS = {
    "hospital_days": "days in hospital",
    "followup_days": "days of follow-up",
    "outcome_days": "days to the outcome or the end of follow-up",
    "followup_death": "death in follow-up",
}

WHOLE_COHORT = "All"  # The `group` of the rows that describe all patients together.
CONTINUOUS_LEVEL = ""  # The `level` of a continuous variable.
BINARY_LEVEL = "yes"  # The `level` of a 0-or-1 variable.
PROFILE_COLUMNS = [
    "variable",
    "level",
    "group",
    "known",
    "missing",
    "median",
    "q1",
    "q3",
    "count",
    "share",
    "smd",
]


def profile(
    variables: pd.DataFrame, labels: np.ndarray, k: int, patient: np.ndarray
) -> pd.DataFrame:
    """Summarise each variable in the whole cohort and in each group.

    Parameters
    ----------
    variables : DataFrame of shape (n_rows, n_variables)
        Continuous or categorical variables, which may have missing values.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    k : int
        The number of groups.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    DataFrame
        One row for each `variable`, `level` and `group`, with "All" as the first group. `known` and
        `missing` count the rows with and without a value. Continuous variables have a `median`,
        `q1` and `q3`. The levels of a category have a `count` and a `share` of the known values.
        `smd` is the standardised mean difference between the group and all other patients.
        Statistics based on fewer than `SMALL_CELL` distinct patients are NaN.
    """
    group_masks = {WHOLE_COHORT: np.ones(len(labels), bool)}
    for label in range(k):
        group_masks[group_name(label)] = labels == label

    rows = []
    for name, column in variables.items():
        for level, values in _encode_levels(column, patient).items():
            binary = level != CONTINUOUS_LEVEL
            for group, in_group in group_masks.items():
                statistics = _group_statistics(values, in_group, patient, binary)
                rows.append({"variable": name, "level": level, "group": group, **statistics})
    return pd.DataFrame(rows, columns=PROFILE_COLUMNS)


def _group_statistics(
    values: np.ndarray, in_group: np.ndarray, patient: np.ndarray, binary: bool
) -> dict[str, float]:
    """Compute the numbers in one row of `profile`."""
    observed = ~np.isnan(values)
    group_values = values[in_group & observed]
    statistics = {"known": len(group_values), "missing": in_group.sum() - len(group_values)}
    if not has_enough_patients(patient[in_group & observed]):
        return statistics

    if binary:
        statistics |= {"count": group_values.sum(), "share": group_values.mean()}
    else:
        q1, median, q3 = np.quantile(group_values, [0.25, 0.5, 0.75])
        statistics |= {"q1": q1, "median": median, "q3": q3}
    other_values = values[~in_group & observed]
    statistics["smd"] = smd(group_values, other_values, binary=binary)
    return statistics


def smd(first: np.ndarray, second: np.ndarray, binary: bool = False) -> float:
    """Return the standardised mean difference between two samples (Austin 2009).

    It is the difference in means, divided by the square root of the mean of the two variances.
    Unless they are `binary`, values are first winsorised: they are clipped where they lie beyond
    both samples' quartiles by more than three times the range of those quartiles. The result is
    infinite if each sample is constant and the two differ.

    >>> smd(np.array([1.0, 2, 3]), np.array([0.0, 1, 2]))
    1.0
    """
    if min(len(first), len(second)) < 2:
        return np.nan
    if not binary:
        quartiles = np.array([np.quantile(values, [0.25, 0.75]) for values in (first, second)])
        margin = 3 * np.ptp(quartiles)
        if margin != 0:
            lower = quartiles.min() - margin
            upper = quartiles.max() + margin
            first = first.clip(lower, upper)
            second = second.clip(lower, upper)
    ddof = 0 if binary else 1
    pooled_sd = np.sqrt((first.var(ddof=ddof) + second.var(ddof=ddof)) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float((first.mean() - second.mean()) / pooled_sd)


def _encode_levels(column: pd.Series, patient: np.ndarray) -> dict[str, np.ndarray]:
    """Map each level of a variable to its values, which are NaN where the variable is missing.

    A continuous or 0-or-1 variable has one level, which holds the variable itself. A category, or a
    KDIGO stage, has an indicator for each level.
    """
    observed = column.notna().to_numpy()
    if not pd.api.types.is_numeric_dtype(column):
        masks = _category_masks(column, patient)
    elif str(column.name).startswith("kdigo_"):
        masks = {str(stage): column == stage for stage in range(4) if (column == stage).any()}
    else:
        binary = observed.any() and column[observed].isin((0, 1)).all()
        level = BINARY_LEVEL if binary else CONTINUOUS_LEVEL
        return {level: column.to_numpy(float)}
    return {level: np.where(observed, mask, np.nan) for level, mask in masks.items()}


def _category_masks(column: pd.Series, patient: np.ndarray) -> dict[str, pd.Series]:
    """Return a mask for each common level of a category, and one that pools the other levels."""
    n_patients = pd.Series(patient).groupby(column.to_numpy()).nunique()
    n_patients = n_patients.sort_values(ascending=False)
    common_levels = sorted(n_patients[n_patients >= SMALL_CELL].index[:MAX_LEVELS])
    masks = {str(level): column == level for level in common_levels}
    if len(common_levels) < len(n_patients):
        masks["(others)"] = ~column.isin(common_levels)
    return masks


def is_identifier(column: pd.Series, patient: np.ndarray) -> bool:
    """Return whether a covariate could identify patients, as a name or a record number does."""
    pairs = pd.DataFrame({"value": column.to_numpy(), "patient": patient})
    values = pairs.dropna().drop_duplicates()["value"]
    n_distinct = values.nunique()
    distinct_share = n_distinct / max(len(values), 1)
    if not pd.api.types.is_numeric_dtype(column):
        return distinct_share > 0.5 and n_distinct > 2
    if NUMERIC.fullmatch(str(column.name)) or len(values) < SMALL_CELL:
        return False
    has_fractions = (values % 1).any()
    if has_fractions:
        return False
    return distinct_share > 0.9 or (distinct_share > 0.3 and values.abs().min() >= 10_000)


def covariate_columns(table: pd.DataFrame) -> list[str]:
    """List the columns of data.csv other than the bookkeeping ones and the daily KDIGO stages."""
    return [
        name
        for name in table
        if name not in BOOKKEEPING_COLUMNS and not name.startswith("kdigo_day")
    ]


def reportable_covariates(table: pd.DataFrame, patient: np.ndarray) -> pd.DataFrame:
    """Select the covariates that may be described, because they do not identify patients."""
    names = [name for name in covariate_columns(table) if not is_identifier(table[name], patient)]
    return table[names]


def cohort_profile(cohort: Cohort) -> pd.DataFrame:
    """Return the `profile` of the baseline covariates in the whole cohort, without groups."""
    rows = sample(np.flatnonzero(cohort.measured), MAX_DESCRIBED)
    patient = cohort.patient[rows]
    covariates = reportable_covariates(cohort.table.iloc[rows], patient)
    baseline = covariates.drop(columns=list(FOLLOW_UP_COLUMNS), errors="ignore")
    table = profile(baseline, labels=np.zeros_like(rows), k=0, patient=patient)
    return table.drop(columns="smd")


def covariate_name(column: str, description: Description) -> str:
    """Return the display name of a column of data.csv."""
    if column == "severity" and description.severity:
        return description.severity
    return FOLLOW_UP_COLUMNS.get(column) or readable(column)


def level_name(column: str, level: str, description: Description) -> str:
    """Return the display name of one level of a column of data.csv.

    >>> level_name("kdigo_stage", "2", Description()), level_name("sex", "F", Description())
    ('KDIGO stage 2', 'Sex: female')
    """
    name = sentence_case(covariate_name(column, description))
    if level in (CONTINUOUS_LEVEL, BINARY_LEVEL) and column != "treatment":
        return name
    if column == "kdigo_stage":
        return f"{name} {level}"
    if column == "sex":
        level = SEX_NAMES.get(level, level)
    return f"{name}: {level}"


def format_summary(row: Any) -> str:
    """Format a row of `profile` as a count and a share, or as a median above its quartiles."""
    statistic = row.share if row.level else row.median
    if not is_finite(statistic):
        return "withheld" if row.known else "n/e"
    if row.level:
        return f"{row.count:,.0f} ({row.share:.0%})"
    return f"{format_number(row.median)}\n{format_number(row.q1)} to {format_number(row.q3)}"
