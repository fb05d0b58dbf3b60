"""The report's tables of patient characteristics, and its figure of comorbidities."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno import disclosure
from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.profile import (
    BINARY_LEVEL,
    CONTINUOUS_LEVEL,
    WHOLE_COHORT,
    baseline_covariates,
    covariate_columns,
    covariate_name,
    format_summary,
    is_identifier,
    level_name,
    profile,
)
from subpheno.cohort.reading.formats import column_key
from subpheno.data import group_names, names_later_outcome
from subpheno.errors import InputError
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import (
    MAX_PLOTTED_FEATURES,
    group_label,
    group_palette,
    new_figure,
    shorten,
)
from subpheno.sampling import MAX_DESCRIBED, sample
from subpheno.store.datasets import read_excluded
from subpheno.words import format_count, is_finite, sentence_case

VALUES = "Values are median (interquartile range), or number (percentage of those with data)."
SMD = (
    "The standardised mean difference (SMD) is calculated after winsorising extreme values, and "
    '"complete" means that the values do not overlap.'
)


def characteristics_part(context: Context) -> Part:
    """Save the profile of each group, and return Table 1 and the figure of comorbidities."""
    covariates, features = _table_variables(context)
    if covariates.shape[1] == 0 and not context.settings.table_rows:
        context.record_skipped("Patient characteristics", "age, sex or any other column")
    summarise = partial(profile, labels=context.labels, k=context.k, patient=context.patient)
    covariate_profile = summarise(covariates)
    feature_profile = summarise(features)
    profiles = [
        covariate_profile.assign(patients="all patients"),
        feature_profile.assign(patients="all patients"),
        _follow_up_profile(context).assign(patients=context.outcome_population),
    ]
    with_rows = [rows for rows in profiles if len(rows)]
    context.outputs.table("tables/profile.csv", pd.concat(with_rows or profiles))

    blocks: Part = [_characteristics_table(context, covariate_profile, feature_profile)]
    n_shown = covariate_profile["variable"].nunique() + feature_profile["variable"].nunique()
    n_rare = covariates.shape[1] + features.shape[1] - n_shown
    if note := _omission_note(context, n_rare):
        blocks.append(Note(note))
    return [*blocks, *_comorbidities_part(context, covariate_profile)]


def _omission_note(context: Context, n_rare: int) -> str:
    """Say which variables are absent from Table 1, without naming any rare condition."""
    table = context.cohort.table.iloc[context.rows]
    names = [name for name in covariate_columns(table) if not names_later_outcome(name)]
    identifiers = [name for name in names if is_identifier(table[name], context.patient)]
    sentences = []
    if identifiers:
        sentences.append(
            "These columns are not shown, because they could identify patients: "
            f"{', '.join(identifiers)}."
        )
    if n_rare:
        sentences.append(
            f"The table omits {format_count(n_rare, 'variable')} for which fewer than "
            f"{SMALL_CELL} patients differ from the rest."
        )
    return " ".join(sentences)


def chosen_rows(context: Context) -> list[str]:
    """Return the covariates and the displayed features that --table_rows names, in its order."""
    table = context.cohort.table
    description = context.cohort.description
    original = context.clustering.study.cohort
    known: dict[str, str] = {}
    for name, shown in zip(original.features, original.display_features, strict=True):
        known |= {column_key(name): shown, column_key(shown): shown}
    for name in covariate_columns(table):
        known |= {column_key(name): name, column_key(covariate_name(name, description)): name}
    for name in context.settings.table_rows:
        if column_key(name) not in known:
            choices = ", ".join([*covariate_columns(table), *original.features])
            raise InputError(f"--table_rows {name!r} is not in the dataset. Choose from {choices}.")
    return list(dict.fromkeys(known[column_key(name)] for name in context.settings.table_rows))


def _table_variables(context: Context) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the covariates and the features of Table 1, the latter under their row names."""
    table = context.cohort.table.iloc[context.rows]
    features = [name for name in context.cohort.features if name not in context.baseline_features]
    if chosen := chosen_rows(context):
        names = [name for name in chosen if name in table]
        names = [name for name in names if not is_identifier(table[name], context.patient)]
        features = [name for name in chosen if name in features and name not in table]
        return table[names], _feature_values(context, features)
    covariates = baseline_covariates(table, context.patient)
    outcome = context.clustering.study.outcome[context.rows]
    if outcome.varies:
        is_outcome = covariates.eq(outcome.strata, axis="index").all()
        covariates = covariates.loc[:, ~is_outcome]
    return covariates, _feature_values(context, features)


def _feature_values(context: Context, features: list[str]) -> pd.DataFrame:
    """Return each patient's mean of each feature, or their highest value of an ordinal one."""
    columns = {}
    for feature in features:
        position = context.cohort.features.index(feature)
        name = sentence_case(context.names_with_units[feature])
        values = context.means[:, position]
        if context.is_ordinal[position] and not context.is_baseline:
            name += ", at any time" if context.is_indicator[position] else ", highest value"
            values = np.fmax.reduce(context.cohort.X[context.rows, :, position], axis=1)
        columns[name] = values
    return pd.DataFrame(columns, index=range(len(context.rows)))


def _characteristics_table(
    context: Context, covariate_profile: pd.DataFrame, feature_profile: pd.DataFrame
) -> Table:
    """Lay out the group sizes, the covariates and the features, with a column for each group."""
    sizes = np.bincount(context.labels, minlength=context.k)
    size_row = {"": "Patients", WHOLE_COHORT: f"{sizes.sum():,}", "SMD": ""}
    for name, size in zip(group_names(context.k), sizes, strict=True):
        size_row[name] = f"{size:,} ({size / sizes.sum():.0%})"
    by_variable = _format_profile(covariate_profile, _covariate_namer(context))
    by_variable |= _format_profile(feature_profile, _feature_row_name)
    if chosen := chosen_rows(context):
        by_variable = {name: by_variable[name] for name in _in_order(context, by_variable, chosen)}
    rows = [size_row, *(row for rows in by_variable.values() for row in rows)]
    cells = pd.DataFrame(rows, columns=["", WHOLE_COHORT, *group_names(context.k), "SMD"])

    sentences = [VALUES]
    if not context.is_baseline and len(feature_profile):
        sentences.append("A continuous measurement is each patient's mean in the window.")
    sentences += [
        SMD,
        "The largest difference between one group and all other patients is shown.",
        "No p values are given, because the groups were derived from the measurements.",
        disclosure.RULE,
    ]
    return Table(cells, "Patient characteristics by group", " ".join(sentences), name="profile")


def _in_order(context: Context, variables: dict[str, list], chosen: list[str]) -> list[str]:
    """Sort the variables of Table 1 as --table_rows lists them."""
    order = []
    for name in chosen:
        if name in context.cohort.table:
            order.append(name)
        elif name in context.cohort.features:
            order += list(_feature_values(context, [name]))
    return [name for name in order if name in variables]


def follow_up_part(context: Context) -> Part:
    """Return the table of the variables that are known only later."""
    table = _follow_up_profile(context)
    if table.empty:
        return []
    by_variable = _format_profile(table, _covariate_namer(context))
    cells = pd.DataFrame([row for rows in by_variable.values() for row in rows])
    caption = f"{VALUES} Times are as observed, with no allowance for censoring. {SMD}"
    return [Table(cells, f"Follow-up by group, {context.outcome_population}", caption)]


def _follow_up_profile(context: Context) -> pd.DataFrame:
    """Summarise the later outcomes among the patients whose outcomes are reported."""
    outcomes = context.outcomes
    names = [name for name in covariate_columns(outcomes.table) if names_later_outcome(name)]
    table = outcomes.table[names]
    is_date = [
        not pd.api.types.is_numeric_dtype(table[n]) and table[n].nunique() > 12 for n in names
    ]
    variables = table.loc[:, ~np.array(is_date, bool)]
    return profile(variables, outcomes.labels, outcomes.k, outcomes.patient)


def exclusions_part(context: Context) -> Part:
    """Return the comparison of the included patients with those whom step 00 excluded."""
    description = context.cohort.description
    excluded = read_excluded(context.clustering.dataset, description)
    if excluded is None or not has_enough_patients(excluded["id"].to_numpy()):
        return []
    included = context.cohort.table
    sizes = {"Included": len(included), "Excluded": len(excluded)}
    both = pd.concat([included, excluded], ignore_index=True, join="inner")
    is_excluded = np.repeat([0, 1], list(sizes.values()))
    rows = sample(np.arange(len(both)), MAX_DESCRIBED, context.settings.seed)
    patient = pd.factorize(both.get("patient", both["id"]))[0][rows]
    covariates = baseline_covariates(both.iloc[rows], patient)
    if chosen := chosen_rows(context):
        covariates = covariates.filter(chosen)
    table = profile(covariates, is_excluded[rows], 2, patient)
    table = table[table["group"] != WHOLE_COHORT]
    has_number = table[["count", "median"]].notna().any(axis=1)
    table = table[table["variable"].isin(table["variable"][has_number])]
    if table.empty:
        return []
    table = table.assign(group=table["group"].map(dict(zip(group_names(2), sizes, strict=True))))
    context.outputs.table("tables/excluded.csv", table)

    size_row = {"": "Patients"} | {name: f"{n:,}" for name, n in sizes.items()} | {"SMD": ""}
    by_variable = _format_profile(table, _covariate_namer(context), with_missing=False)
    cells = pd.DataFrame([size_row, *(row for rows in by_variable.values() for row in rows)])
    caption = f"{VALUES} {SMD} {disclosure.RULE}"
    if table["variable"].nunique() < covariates.shape[1]:
        caption += " Variables whose counts are all suppressed are omitted."
    if len(rows) < len(both):
        caption += f" The characteristics are those of a random sample of {len(rows):,}."
    return [Table(cells, "Included and excluded patients", caption, name="excluded")]


def _covariate_namer(context: Context) -> Callable[[str, str], str]:
    return partial(level_name, description=context.cohort.description)


def _feature_row_name(variable: str, level: str) -> str:
    return variable if level in (CONTINUOUS_LEVEL, BINARY_LEVEL) else f"{variable}: {level}"


def _format_profile(
    table: pd.DataFrame, row_name: Callable[[str, str], str], with_missing: bool = True
) -> dict[str, list[dict[str, str]]]:
    """Format a `profile` as rows of text with a column for each group, by variable."""
    by_variable: dict[str, list[dict[str, str]]] = {}
    for (variable, level), by_group in table.groupby(["variable", "level"], sort=False):
        name = row_name(variable, level)
        n_missing = by_group["missing"].iloc[0]  # The first row is the whole cohort's.
        if with_missing and n_missing != 0 and variable not in by_variable:
            name += f"\n{disclosure.format_patient_count(n_missing)} missing"
        cells = {row.group: format_summary(row) for row in by_group.itertuples()}
        largest_smd = by_group["smd"].abs().max()
        if disclosure.SUPPRESSED in cells.values():  # The largest may be among those suppressed.
            largest_smd = np.nan
        row = {"": name, **cells, "SMD": _format_smd(largest_smd)}
        by_variable.setdefault(variable, []).append(row)
    return by_variable


def _format_smd(value: float) -> str:
    """Format a standardised mean difference, which may be infinite or undefined."""
    if np.isinf(value):
        return "complete"
    return f"{value:.2f}" if is_finite(value) else ""


def _comorbidities_part(context: Context, covariate_profile: pd.DataFrame) -> Part:
    """Return the figure of the prevalence of the most common comorbidities in each group."""
    if context.cohort.table.filter(regex="^comorbidity_").columns.empty:
        context.record_skipped("Comorbidities", "columns of 0 and 1 named comorbidity_*")
    table = covariate_profile[covariate_profile["variable"].astype(str).str.match("comorbidity_")]
    if table.empty:
        return []
    overall = table[table["group"] == WHOLE_COHORT].set_index("variable")["share"]
    most_common = overall.sort_values(ascending=False, kind="stable").index[:MAX_PLOTTED_FEATURES]
    table = table[table["group"] != WHOLE_COHORT].set_index("variable").loc[most_common]
    names = [covariate_name(name, context.cohort.description) for name in table.index]
    table = table.assign(comorbidity=names)[["comorbidity", "group", "known", "count", "share"]]
    drawing = Drawing("comorbidities", plot_comorbidities, table, {"k": context.k})
    caption = (
        "The area of a circle is proportional to the prevalence of the comorbidity in the group. "
        "A dash marks a suppressed value."
    )
    return [Picture.of(drawing, "Comorbidities by group", caption)]


def plot_comorbidities(table: pd.DataFrame, k: int) -> Figure:
    """Draw a bubble for each comorbidity and group, with an area proportional to prevalence."""
    comorbidities = list(table["comorbidity"].unique())
    palette = group_palette(k)
    groups = list(palette)
    figure = new_figure(0.8 + 0.3 * len(comorbidities), min(7.2, 3.2 + 0.6 * k))
    axes = figure.subplots()
    xs = table["group"].map(groups.index)
    ys = table["comorbidity"].map(comorbidities.index)
    shares = table["share"].fillna(0)
    areas = 260 * shares / max(shares.max(), 0.01)
    axes.scatter(xs - 0.17, ys, s=areas, c=list(table["group"].map(palette)), lw=0)
    for x, y, share in zip(xs, ys, table["share"], strict=True):
        axes.text(x + 0.08, y, "-" if np.isnan(share) else f"{share:.0%}", va="center", size=7)
    axes.set_xticks(range(k), [group_label(group, stacked=True) for group in groups])
    axes.set_yticks(range(len(comorbidities)), [shorten(name) for name in comorbidities])
    axes.set(xlim=(-0.55, k - 0.45), ylim=(len(comorbidities) - 0.4, -0.6))
    return figure
