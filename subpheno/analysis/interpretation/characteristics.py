"""The report's tables of patient characteristics by group, and its figure of comorbidities."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.profile import (
    FOLLOW_UP_COLUMNS,
    WHOLE_COHORT,
    covariate_columns,
    format_summary,
    level_name,
    profile,
    reportable_covariates,
)
from subpheno.data import Description, group_name, group_names
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import MAX_PLOTTED_FEATURES, group_palette, new_figure, shorten
from subpheno.words import is_finite, readable


def characteristics_part(context: Context) -> Part:
    """Save the profile of each group, and return its table and the figure of comorbidities."""
    table = context.cohort.table.iloc[context.rows]
    reportable = reportable_covariates(table, context.patient)
    identifiers = [name for name in covariate_columns(table) if name not in reportable]
    covariates = _baseline_covariates(context, reportable)
    if covariates.shape[1] == 0:
        context.record_skipped("Who the patients are", "age, sex or any other column")

    covariate_profile = profile(covariates, context.labels, context.k, context.patient)
    feature_profile = profile(_feature_means(context), context.labels, context.k, context.patient)
    profiles = [
        covariate_profile.assign(patients="all patients"),
        feature_profile.assign(patients="all patients"),
        _follow_up_profile(context.outcomes).assign(patients=context.outcome_population),
    ]
    context.outputs.table("tables/profile.csv", pd.concat(rows for rows in profiles if len(rows)))

    blocks: Part = [_characteristics_table(context, covariate_profile, feature_profile)]
    if identifiers:
        names = ", ".join(identifiers)
        blocks.append(Note(f"Not shown, as they could identify patients: {names}."))
    return [*blocks, *_comorbidities_part(context, covariates)]


def _baseline_covariates(context: Context, covariates: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns that are known only in follow-up, and any copy of the outcome."""
    outcome = context.clustering.study.outcome[context.rows]
    dropped = list(FOLLOW_UP_COLUMNS)
    if outcome.varies:
        dropped += [name for name in covariates if (covariates[name] == outcome.strata).all()]
    return covariates.drop(columns=dropped, errors="ignore")


def _feature_means(context: Context) -> pd.DataFrame:
    """Return each patient's mean of each feature, or for an indicator whether it was ever 1."""
    names = [
        f"{name}, at any time" if is_indicator else name
        for name, is_indicator in zip(
            context.names_with_units.values(), context.is_indicator, strict=True
        )
    ]
    values = np.where(context.is_indicator, np.ceil(context.means), context.means)
    return pd.DataFrame(values, columns=names)


def _characteristics_table(
    context: Context, covariate_profile: pd.DataFrame, feature_profile: pd.DataFrame
) -> Table:
    """Lay out the group sizes, the covariates and the features, with a column for each group."""
    sizes = np.bincount(context.labels, minlength=context.k)
    total = sizes.sum()
    size_row = {"": "Patients", WHOLE_COHORT: f"{total:,}", "SMD": ""}
    for label, size in enumerate(sizes):
        size_row[group_name(label)] = f"{size:,} ({size / total:.0%})"
    rows = [
        size_row,
        *_format_profile(covariate_profile, context.cohort.description),
        *_format_profile(feature_profile),
    ]
    cells = pd.DataFrame(rows, columns=["", WHOLE_COHORT, *group_names(context.k), "SMD"])
    caption = (
        "Median and interquartile range, or number and share of those known. A measurement is each "
        "patient's mean in the observation window. SMD is the largest standardised mean difference "
        "between a group and the rest, with far outliers drawn in; complete is no overlap, and n/e "
        "is not estimable. There are no p-values, because the measurements made the groups. What "
        f"fewer than {SMALL_CELL} patients stand behind is withheld, and rare categories are "
        "pooled."
    )
    return Table(cells, "Characteristics of the patients, by group", caption, name="profile")


def follow_up_part(context: Context) -> Part:
    """Return the table of the variables that are known only after the observation window."""
    table = _follow_up_profile(context.outcomes)
    if table.empty:
        return []
    cells = pd.DataFrame(_format_profile(table, context.cohort.description))
    caption = "Median and interquartile range, or number and share. Times are as observed."
    return [Table(cells, f"The later course, {context.outcome_population}", caption)]


def _follow_up_profile(outcomes: Outcomes) -> pd.DataFrame:
    """Summarise the follow-up columns among the patients whose outcomes are reported."""
    variables = outcomes.table.filter(FOLLOW_UP_COLUMNS)
    return profile(variables, outcomes.labels, outcomes.k, outcomes.patient)


def _format_profile(
    table: pd.DataFrame, description: Description | None = None
) -> list[dict[str, str]]:
    """Format a `profile` as rows of text, with a column for each group.

    Pass `description` if the variables are columns of data.csv, to give them their display names.
    """
    rows = []
    for (variable, level), by_group in table.groupby(["variable", "level"], sort=False):
        name = level_name(variable, level, description) if description else variable
        n_missing = by_group["missing"].iloc[0]  # The first row is the whole cohort's.
        if n_missing:
            name += f"\n{n_missing:,.0f} missing"
        cells = {row.group: format_summary(row) for row in by_group.itertuples()}
        largest_smd = by_group["smd"].abs().max()
        rows.append({"": name, **cells, "SMD": _format_smd(largest_smd)})
    return rows


def _format_smd(value: float) -> str:
    """Format a standardised mean difference, which may be infinite or undefined."""
    if np.isinf(value):
        return "complete"
    return f"{value:.2f}" if is_finite(value) else "n/e"


def _comorbidities_part(context: Context, covariates: pd.DataFrame) -> Part:
    """Return the figure of the prevalence of the most common comorbidities in each group."""
    comorbidities = covariates.filter(regex="^comorbidity_").dropna(axis=1, how="all")
    if comorbidities.shape[1] == 0:
        context.record_skipped("Comorbidities", "0-or-1 columns named comorbidity_*")
        return []
    prevalence = comorbidities.mean().sort_values(ascending=False, kind="stable")
    most_common = comorbidities[prevalence.index[:MAX_PLOTTED_FEATURES]]

    table = profile(most_common, context.labels, context.k, context.patient)
    table = table[table["group"] != WHOLE_COHORT]
    table = table.assign(comorbidity=table["variable"].map(readable))
    table = table[["comorbidity", "group", "known", "count", "share"]]
    drawing = Drawing("comorbidities", plot_comorbidities, table, {"k": context.k})
    caption = "A bubble's area is the share of the group with that comorbidity."
    return [Picture.of(drawing, "Comorbidities by group, all patients", caption)]


def plot_comorbidities(table: pd.DataFrame, k: int) -> Figure:
    """Draw a bubble for each comorbidity and group, with an area proportional to prevalence."""
    comorbidities = list(table["comorbidity"].unique())
    palette = group_palette(k)
    groups = list(palette)
    figure = new_figure(0.6 + 0.3 * len(comorbidities), min(7.2, 3.2 + 0.6 * k))
    axes = figure.subplots()

    xs = table["group"].map(groups.index)
    ys = table["comorbidity"].map(comorbidities.index)
    areas = 260 * table["share"].fillna(0) / max(table["share"].max(), 0.01)
    axes.scatter(xs - 0.17, ys, s=areas, c=list(table["group"].map(palette)), lw=0)
    for x, y, share in zip(xs, ys, table["share"], strict=True):
        text = "n/e" if np.isnan(share) else f"{share:.0%}"
        axes.text(x + 0.08, y, text, va="center", size=7)

    axes.set_xticks(range(k), groups)
    axes.set_yticks(range(len(comorbidities)), [shorten(name) for name in comorbidities])
    axes.set(xlim=(-0.55, k - 0.45), ylim=(len(comorbidities) - 0.4, -0.6))
    return figure
