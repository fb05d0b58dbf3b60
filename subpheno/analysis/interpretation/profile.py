"""Descriptive statistics of patients' characteristics by group, and their display names."""

from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.reading.covariates import NUMERIC
from subpheno.data import Cohort, Description, group_names, names_later_outcome
from subpheno.descriptive import MAX_ORDINAL_LEVELS
from subpheno.disclosure import POOLED, SUPPRESSED, pooled_levels, suppressed_cells
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.sampling import MAX_DESCRIBED, sample
from subpheno.words import format_number, is_finite, readable, sentence_case

BOOKKEEPING_COLUMNS = ("id", "patient", "split", "set_id")
SEX_NAMES = {"F": "female", "M": "male"}
FOLLOW_UP_NAMES = {
    "hospital_days": "days in hospital",
    "followup_days": "days of follow-up",
    "outcome_days": "days to the outcome or the end of follow-up",
    "followup_death": "death during follow-up",
}

WHOLE_COHORT = "All"  # the `group` of the rows that describe all patients together
CONTINUOUS_LEVEL = ""  # the `level` of a continuous variable
BINARY_LEVEL = "yes"  # the `level` of a variable of 0 and 1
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
        The number of groups, or 0 to describe only the whole cohort.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    DataFrame
        One row for each `variable`, `level` and `group`, with "All" as the first group. `known` and
        `missing` count the rows with and without a value. Continuous variables have a `median`,
        `q1` and `q3`. The levels of a category have a `count` and a `share` of the known values.
        `smd` is the standardised mean difference between the group and all other patients.
        Suppressed numbers are NaN, and a variable with nothing to show has no rows.
    """
    masks = {WHOLE_COHORT: np.ones(len(labels), bool)}
    masks |= {name: labels == label for label, name in enumerate(group_names(k))}
    rows = []
    for name, column in variables.items():
        observed = column.notna().to_numpy()
        if not has_enough_patients(patient[observed]):
            continue
        counts = _completeness(observed, masks, labels, patient)
        if is_categorical(column):
            summaries = _category_summaries(column, masks, labels, patient)
        else:
            summaries = _continuous_summaries(column.to_numpy(float), masks, patient)
        rows += [{"variable": name, **row, **counts[row["group"]]} for row in summaries]
    return pd.DataFrame(rows, columns=PROFILE_COLUMNS)


def is_categorical(column: pd.Series) -> bool:
    """Whether a variable is summarised by shares: it is text, ordinal or nearly constant."""
    if not pd.api.types.is_numeric_dtype(column):
        return True
    if column.nunique() <= MAX_ORDINAL_LEVELS:
        return True
    return bool(column.quantile(0.25) == column.quantile(0.75))


def _hidden_by_group(
    codes: np.ndarray,
    n_levels: int,
    masks: dict[str, np.ndarray],
    labels: np.ndarray,
    patient: np.ndarray,
) -> pd.DataFrame:
    """Mark the suppressed cells of a variable, with a row for each level and a column a group."""
    k = len(masks) - 1
    in_cohort = suppressed_cells(codes, np.zeros_like(labels), patient, n_levels, 1)
    in_groups = np.zeros((n_levels, 0), bool)
    if k > 0:
        in_groups = suppressed_cells(codes, labels, patient, n_levels, k)
    return pd.DataFrame(np.hstack([in_cohort, in_groups]), columns=list(masks))


def _completeness(
    observed: np.ndarray, masks: dict[str, np.ndarray], labels: np.ndarray, patient: np.ndarray
) -> dict[str, dict[str, float]]:
    """Count the `known` and the `missing` values of each group."""
    hidden = _hidden_by_group(observed.astype(int), 2, masks, labels, patient).any()
    counts: dict[str, dict[str, float]] = {}
    for group, in_group in masks.items():
        counts[group] = {
            "known": (in_group & observed).sum(),
            "missing": (in_group & ~observed).sum(),
        }
        if hidden[group]:
            counts[group] = dict.fromkeys(counts[group], np.nan)
    return counts


def _continuous_summaries(
    values: np.ndarray, masks: dict[str, np.ndarray], patient: np.ndarray
) -> list[dict[str, Any]]:
    observed = ~np.isnan(values)
    rows = []
    for group, in_group in masks.items():
        row: dict[str, Any] = {"level": CONTINUOUS_LEVEL, "group": group}
        own = in_group & observed
        others = ~in_group & observed
        if has_enough_patients(patient[own]):
            row["q1"], row["median"], row["q3"] = np.quantile(values[own], [0.25, 0.5, 0.75])
            if has_enough_patients(patient[others]):
                row["smd"] = smd(values[own], values[others])
        rows.append(row)
    return rows


def _category_summaries(
    column: pd.Series, masks: dict[str, np.ndarray], labels: np.ndarray, patient: np.ndarray
) -> list[dict[str, Any]]:
    """Count each level in each group. A variable of 0 and 1 shows only its 1."""
    levels = pooled_levels(column, patient)
    if list(levels.categories) == [POOLED]:
        return []
    shown = dict(enumerate(levels.categories))
    is_binary = pd.api.types.is_numeric_dtype(column) and column.dropna().isin((0, 1)).all()
    if is_binary and not str(column.name).startswith("kdigo_"):
        shown = {code: BINARY_LEVEL for code, level in shown.items() if level == "1"}
    hidden = _hidden_by_group(levels.codes, len(levels.categories), masks, labels, patient)
    observed = levels.codes >= 0
    rows = []
    for code, level in shown.items():
        has_level = (levels.codes == code).astype(float)
        for group, in_group in masks.items():
            row: dict[str, Any] = {"level": level, "group": group}
            own = in_group & observed
            if has_enough_patients(patient[own]) and not hidden.loc[code, group]:
                row["count"] = has_level[own].sum()
                row["share"] = has_level[own].mean()
                row["smd"] = smd(has_level[own], has_level[~in_group & observed], binary=True)
            rows.append(row)
    return rows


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


def baseline_covariates(table: pd.DataFrame, patient: np.ndarray) -> pd.DataFrame:
    """Select the covariates that neither identify patients nor are named like later outcomes."""
    names = [name for name in covariate_columns(table) if not names_later_outcome(name)]
    return table[[name for name in names if not is_identifier(table[name], patient)]]


def cohort_profile(cohort: Cohort) -> pd.DataFrame:
    """Return the `profile` of the baseline covariates in the whole cohort, without groups."""
    rows = sample(np.flatnonzero(cohort.measured), MAX_DESCRIBED)
    patient = cohort.patient[rows]
    covariates = baseline_covariates(cohort.table.iloc[rows], patient)
    table = profile(covariates, labels=np.zeros_like(rows), k=0, patient=patient)
    return table.drop(columns="smd")


def covariate_name(column: str, description: Description) -> str:
    """Return the display name of a column of data.csv."""
    if column in description.display_names:
        return description.display_names[column]
    if column == "severity" and description.severity:
        return description.severity
    return FOLLOW_UP_NAMES.get(column) or readable(column)


def level_name(column: str, level: str, description: Description) -> str:
    """Return the display name of one level of a column of data.csv.

    >>> level_name("kdigo_stage", "2", Description()), level_name("sex", "F", Description())
    ('KDIGO stage 2', 'Sex: female')
    """
    name = sentence_case(covariate_name(column, description))
    if level in (CONTINUOUS_LEVEL, BINARY_LEVEL) and column != "treatment":
        return name
    if column == "kdigo_stage" and level != POOLED:
        return f"{name} {level}"
    if column == "sex":
        level = SEX_NAMES.get(level, level)
    return f"{name}: {level}"


def format_summary(row: Any) -> str:
    """Format a row of `profile` as a count and a share, or as a median above its quartiles."""
    statistic = row.share if row.level else row.median
    if not is_finite(statistic):
        return "not recorded" if row.known == 0 else SUPPRESSED
    if row.level:
        return f"{row.count:,.0f} ({row.share:.0%})"
    return f"{format_number(row.median)}\n{format_number(row.q1)} to {format_number(row.q3)}"
