"""The report's comparison of outcomes between groups, as crude and adjusted effects."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.forest_plot import (
    effect_is_ratio,
    forest_plot,
    format_effects,
)
from subpheno.analysis.interpretation.profile import covariate_name
from subpheno.analysis.interpretation.regression import (
    REFERENCE,
    adjustment_columns,
    estimate_effects,
    interval_columns,
    reference_group,
)
from subpheno.data import Description, group_names
from subpheno.outcome_wording import wording_of
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.settings.analysis import Comparing
from subpheno.words import (
    format_count,
    format_interval,
    format_p_value,
    is_finite,
    listing,
    sentence_case,
)


def outcomes_part(context: Context) -> Part:
    """Save the tests of the outcome, and return the table and forest plot of outcomes by group."""
    outcomes = context.outcomes
    if not outcomes.outcome.present:
        return []
    wording = wording_of(outcomes.outcome)
    description = context.cohort.description
    options = context.settings.comparing
    population = context.outcome_population

    cells, picture = compare_outcomes(outcomes, options, description, population)
    tests = [comparison._asdict() | {"p": comparison.p} for comparison in outcomes.comparisons]
    context.outputs.table("tables/outcome_tests.csv", pd.DataFrame(tests))
    context.outputs.table("tables/discrimination.csv", context.discrimination)

    covariates = adjustment_columns(outcomes.table, options.adjust_for)
    if not covariates and not options.adjust_for:
        context.record_skipped(f"An adjusted {wording.effect}", "age, sex or severity")
    context.methods.append(_methods_text(context, covariates))

    sentences = [format_outcome_tests(outcomes), _discrimination_sentence(context)]
    if covariates:
        sentences.append(f"Adjusted for {format_covariates(covariates, description)}.")
    sentences.append(wording_of(context.clustering.study.outcome).caveat(context.cohort))
    caption = " ".join(sentences).strip()
    return [Table(cells, f"Outcomes by group, {population}", caption, name="outcomes"), picture]


def _methods_text(context: Context, covariates: list[str]) -> str:
    """Describe the tests and the regressions for the methods section."""
    wording = wording_of(context.outcomes.outcome)
    tests = " and a ".join(comparison.test for comparison in context.outcomes.comparisons)
    model = wording.model
    if covariates:
        names = format_covariates(covariates, context.cohort.description)
        model += f", crude and adjusted for {names}"
    return (
        f"Outcomes were compared among {context.outcome_population}, with a {tests}. Each group's "
        f"{wording.effect} was estimated by {model}. Intervals are 95%, allow for repeated records "
        "of a patient, and are not corrected for multiple comparisons."
    )


def _discrimination_sentence(context: Context) -> str:
    """Report the concordance between group and outcome in each population."""
    scores = [
        f"{format_interval(estimate, low, high)} in {population}"
        for population, estimate, low, high in context.discrimination.itertuples(index=False)
    ]
    return f"{wording_of(context.outcomes.outcome).measure} of the groups: {'; '.join(scores)}."


def format_outcome_tests(outcomes: Outcomes) -> str:
    """Report the test that the groups differ in outcome, and any checks of its model."""
    sentences = []
    for i, comparison in enumerate(outcomes.comparisons):
        result = format_p_value(comparison.p)
        if is_finite(comparison.p):
            degrees = format_count(comparison.df, "degree")
            result = f"χ² = {comparison.chi2:.1f} on {degrees} of freedom, {result}"
        sentences.append(f"{sentence_case(comparison.test)}: {result}.")
        is_model_check = i > 0
        if is_model_check and comparison.p < 0.05:
            sentences.append(
                "So a ratio changes over time, and its estimate is an average: read the curves."
            )
    return " ".join(sentences)


def format_covariates(columns: Sequence[str], description: Description) -> str:
    """List the display names of some columns of data.csv, as in "age, sex and SOFA"."""
    return listing([covariate_name(column, description) for column in columns])


def compare_outcomes(
    outcomes: Outcomes, options: Comparing, description: Description, population: str
) -> tuple[pd.DataFrame, Picture]:
    """Estimate the effect of each group on the outcome, and present it as text and as a figure.

    Parameters
    ----------
    outcomes : Outcomes
        The patients to compare.
    options : Comparing
        The covariates to adjust for, and the reference group.
    description : Description
        The cohort's description, which names its severity score.
    population : str
        The words for these patients in the figure's title.

    Returns
    -------
    cells : DataFrame
        Text for a table, with a column of row headings and then a column for each group.
    picture : Picture
        The forest plot.
    """
    outcome = outcomes.outcome
    table = outcomes.table
    wording = wording_of(outcome)
    covariates = adjustment_columns(table, options.adjust_for)
    reference = reference_group(options.reference, outcomes.k)
    groups = pd.Categorical.from_codes(outcomes.labels, group_names(outcomes.k))
    estimates = estimate_effects(groups, outcome, table[covariates], outcomes.patient, reference)
    cells = _outcome_cells(outcomes, estimates, reference, adjusted=bool(covariates))

    against = _against_phrase(reference)
    panels = {"Crude": interval_columns("crude")}
    caption = (
        f"Each group {against}, with 95% intervals, by {wording.model}. An estimate needs "
        f"{SMALL_CELL} patients a side, whose outcomes are not all alike."
    )
    if covariates:
        adjusted_for = f"Adjusted for {format_covariates(covariates, description)}"
        panels[adjusted_for] = interval_columns("adjusted")
        n_complete = table[covariates].notna().all(axis=1).sum()
        caption += f" {adjusted_for}, among the {n_complete:,} patients for whom all are known."
    if "kdigo_stage" in table and table["kdigo_stage"].nunique() > 1:
        estimates = pd.concat([estimates, _kdigo_effects(outcomes, covariates)])
        caption += " Below the line, each KDIGO stage is set against all other patients."

    effect_name = sentence_case(wording.effect)
    plot_options = {
        "k": outcomes.k,
        "panels": panels,
        "outcome": outcome[:0],  # The plot needs only the type of the outcome.
        "axis": f"{effect_name} {against}, with 95% interval",
    }
    file_name = wording.effect.replace(" ", "_")
    drawing = Drawing(file_name, plot_effects, estimates, plot_options)
    preposition = "of" if effect_is_ratio(outcome) else "in"
    title = f"{effect_name} {preposition} {outcome.name} by group, {population}"
    return cells, Picture.of(drawing, title, caption)


def _against_phrase(reference: str | None) -> str:
    """Say what each group is compared with."""
    return f"against {reference or 'all other patients'}"


def _outcome_cells(
    outcomes: Outcomes, estimates: pd.DataFrame, reference: str | None, adjusted: bool
) -> pd.DataFrame:
    """Format each group's observed outcome and its estimated effects, one column per group."""
    outcome = outcomes.outcome
    wording = wording_of(outcome)
    groups = group_names(outcomes.k)
    observed = outcome.table(outcomes.labels, outcomes.k, outcomes.patient)
    rows = {wording.heading: ["\n".join(wording.cell(row)) for row in observed.itertuples()]}

    is_reference = [group == reference for group in groups]
    models = ["crude", "adjusted"] if adjusted else ["crude"]
    for model in models:
        heading = f"{model.capitalize()} {wording.effect} {_against_phrase(reference)} (95% CI)"
        rows[heading] = format_effects(outcome, estimates[interval_columns(model)], is_reference)
    return pd.DataFrame(rows, index=groups).T.reset_index(names="")


def _kdigo_effects(outcomes: Outcomes, covariates: list[str]) -> pd.DataFrame:
    """Estimate the effect of each KDIGO stage against all other patients."""
    stages = pd.Categorical(outcomes.table["kdigo_stage"]).rename_categories("KDIGO {:g}".format)
    other_covariates = [name for name in covariates if name != "kdigo_stage"]
    return estimate_effects(
        stages, outcomes.outcome, outcomes.table[other_covariates], outcomes.patient
    )


def plot_effects(table: pd.DataFrame, **options: Any) -> Figure:
    """Draw the result of `estimate_effects`, with the options of `forest_plot`."""
    names = []
    for row in table.itertuples():
        name = row.level
        if is_finite(row.events):
            name += f"  ({row.events:,.0f} of {row.patients:,})"
        names.append(name)
    is_reference = list(table["against"] == REFERENCE)
    return forest_plot(table, names, table["level"], is_reference, **options)
