"""The report's comparison of outcomes between groups, as crude and adjusted effects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import CONVINCING_P, SIGNIFICANT_P, Context, Outcomes
from subpheno.analysis.interpretation.forest_plot import (
    forest_plot,
    format_effects,
)
from subpheno.analysis.interpretation.regression import (
    REFERENCE,
    adjustment_table,
    estimate_effects,
    interval_columns,
    reference_group,
)
from subpheno.data import group_names
from subpheno.disclosure import (
    POOLED,
    SUPPRESSED,
    format_patient_count,
    is_small,
    pooled_levels,
    suppressed_cells,
)
from subpheno.outcome_wording import wording_of
from subpheno.patients import SMALL_CELL, has_repeated_stays
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.report.style import group_label
from subpheno.words import (
    format_count,
    format_interval,
    format_p_value,
    is_finite,
    listing,
    readable,
    sentence_case,
)


def outcomes_part(context: Context) -> Part:
    """Save the tests of the outcome, and return the table and forest plot of outcomes by group."""
    outcomes = context.outcomes
    if not outcomes.outcome.present:
        return []
    wording = wording_of(outcomes.outcome)
    options = context.settings.comparing
    population = context.outcome_population
    adjusters = adjustment_table(
        context.clustering.study.cohort, context.outcome_rows, options.adjust_for
    )
    cells, picture = compare_outcomes(outcomes, adjusters, options.reference, population)
    tests = [comparison._asdict() | {"p": comparison.p} for comparison in outcomes.comparisons]
    context.outputs.table("tables/outcome_tests.csv", pd.DataFrame(tests))
    context.outputs.table("tables/discrimination.csv", context.discrimination)

    covariates = list(adjusters)
    if not covariates and not options.adjust_for:
        context.record_skipped(f"An adjusted {wording.effect}", "age, sex or severity")
    context.methods.append(_methods_text(context, covariates))

    sentences = [format_outcome_tests(outcomes), _discrimination_sentence(context)]
    if covariates:
        sentences.append(f"Adjusted estimates allow for {listing(covariates)}.")
    if outcomes.outcome.survival is not None:
        sentences.insert(
            0,
            f"Times count from {context.time_origin}. Risks and their numbers of events are those "
            f"up to {wording.horizon}, and hazard ratios cover all follow-up.",
        )
    sentences += [wording.requirement, "CI, confidence interval."]
    sentences.append(wording_of(context.clustering.study.outcome).caveat(context.cohort))
    caption = " ".join(sentences).strip()
    return [Table(cells, f"Outcomes by group, {population}", caption, name="outcomes"), picture]


def _methods_text(context: Context, covariates: list[str]) -> str:
    """Describe the tests and the regressions for the methods section."""
    outcomes = context.outcomes
    wording = wording_of(outcomes.outcome)
    test, *model_checks = outcomes.comparisons_in_all_rows
    reference = reference_group(context.settings.comparing.reference, context.k)
    sentences = [
        f"We compared outcomes between the groups in {context.outcome_population} with a "
        f"{test.test}.",
    ]
    if outcomes.is_test is not None:
        sentences.append(
            "Because this test is slightly liberal when the networks have learnt from other "
            f"patients' outcomes, a p value between {CONVINCING_P} and {SIGNIFICANT_P} was "
            "replaced by that of the test patients alone."
        )
    sentences.append(
        f"We estimated each group's {wording.effect} {_against_phrase(reference)} by "
        f"{wording.model}."
    )
    if covariates:
        sentences.append(f"Adjusted models included {listing(covariates)} and used complete cases.")
    if outcomes.outcome.survival is not None and outcomes.outcome.survival.competing:
        sentences.append("Hazard ratios are cause-specific.")
    if model_checks:
        sentences.append("Proportional hazards were assessed with scaled Schoenfeld residuals.")
    if has_repeated_stays(outcomes.patient):
        sentences.append(
            "Because some patients had several records, regressions used standard errors clustered "
            "by patient, and other intervals and tests were corrected by the design effect."
        )
    sentences.append("Confidence intervals are 95% and are not adjusted for multiple comparisons.")
    return " ".join(sentences)


def _discrimination_sentence(context: Context) -> str:
    """Report the concordance between group and outcome in each population."""
    scores = [
        f"{format_interval(estimate, low, high)} in {population}"
        for population, estimate, low, high in context.discrimination.itertuples(index=False)
    ]
    return f"The {wording_of(context.outcomes.outcome).measure} of the groups is {listing(scores)}."


def format_outcome_tests(outcomes: Outcomes) -> str:
    """Report the test that the groups differ in outcome, and any checks of its model."""
    sentences = []
    for i, comparison in enumerate(outcomes.comparisons):
        if not is_finite(comparison.p):
            sentences.append(f"The {comparison.test} could not be performed.")
            continue
        degrees = f"{format_count(comparison.df, 'degree')} of freedom"
        statistic = f"χ² = {comparison.chi2:.1f} on {degrees}"
        if is_finite(comparison.df_residual):
            statistic = (
                f"F = {comparison.chi2 / comparison.df:.1f} on {comparison.df} and "
                f"{comparison.df_residual:,.0f} degrees of freedom"
            )
        sentences.append(
            f"The {comparison.test} gives {statistic} ({format_p_value(comparison.p)})."
        )
        is_model_check = i > 0
        if is_model_check and comparison.p < SIGNIFICANT_P:
            sentences.append(
                "The hazard ratios are therefore averages of effects that change over time."
            )
    return " ".join(sentences)


def compare_outcomes(
    outcomes: Outcomes, adjusters: pd.DataFrame, requested_reference: str | None, population: str
) -> tuple[pd.DataFrame, Picture]:
    """Estimate the effect of each group on the outcome, and present it as text and as a figure.

    Parameters
    ----------
    outcomes : Outcomes
        The patients to compare.
    adjusters : DataFrame
        The result of `adjustment_table` for them.
    requested_reference : str or None
        The value of --reference.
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
    covariates = list(adjusters)
    reference = reference_group(requested_reference, outcomes.k)
    groups = pd.Categorical.from_codes(outcomes.labels, group_names(outcomes.k))
    estimates = estimate_effects(groups, outcome, adjusters, outcomes.patient, reference)
    is_complete = adjusters.notna().all(axis=1).to_numpy()
    hidden = suppressed_cells(
        is_complete.astype(int), outcomes.labels, outcomes.patient, 2, outcomes.k
    )
    estimates["adjusted_patients"] = estimates["adjusted_patients"].mask(hidden.any(axis=0))
    cells = _outcome_cells(outcomes, estimates, reference, adjusted=bool(covariates))

    against = _against_phrase(reference)
    panels = {"Crude": interval_columns("crude")}
    caption = (
        f"The figure shows each group's {wording.effect} {against} with its 95% confidence "
        f"interval, from {wording.model}."
    )
    if outcome.effect_is_ratio:
        caption += " The numbers of events and of patients follow each name."
    if covariates:
        panels[f"Adjusted for {listing(covariates)}"] = interval_columns("adjusted")
        caption += (
            f" Adjusted estimates allow for {listing(covariates)}, in the "
            f"{_complete_cases(is_complete)} with complete data."
        )
    if "kdigo_stage" in table and table["kdigo_stage"].nunique() > 1:
        estimates = pd.concat([estimates, _kdigo_effects(outcomes, adjusters)])
        caption += " Below the dotted line, each KDIGO stage is compared with all other patients."

    effect_name = sentence_case(wording.effect)
    plot_options = {
        "k": outcomes.k,
        "panels": panels,
        "outcome": outcome[:0],  # The plot needs only the type of the outcome.
        "axis": f"{effect_name} {against} (95% CI)",
    }
    file_name = wording.effect.replace(" ", "_")
    drawing = Drawing(file_name, plot_effects, estimates, plot_options)
    preposition = "of" if outcome.effect_is_ratio else "in"
    title = f"{effect_name} {preposition} {outcome.name} by group, {population}"
    return cells, Picture.of(drawing, title, caption)


def _against_phrase(reference: str | None) -> str:
    """Say what each group is compared with."""
    return f"versus {reference or 'all other patients'}"


def _complete_cases(is_complete: np.ndarray) -> str:
    """Count the complete cases, unless that would reveal a small number of incomplete ones."""
    if is_small((~is_complete).sum()):
        return f"more than {len(is_complete) - SMALL_CELL:,} patients"
    return f"{format_patient_count(is_complete.sum())} patients"


def _outcome_cells(
    outcomes: Outcomes, estimates: pd.DataFrame, reference: str | None, adjusted: bool
) -> pd.DataFrame:
    """Format each group's observed outcome and its estimated effects, one column per group."""
    outcome = outcomes.outcome
    wording = wording_of(outcome)
    groups = group_names(outcomes.k)
    observed = outcome.table(outcomes.labels, outcomes.k, outcomes.patient)
    rows = {wording.heading: ["\n".join(wording.cell(row)) for row in observed.itertuples()]}

    if outcome.survival is not None:
        rows["Events in all follow-up"] = [
            f"{row.events:,.0f} of {row.patients:,}" if is_finite(row.events) else SUPPRESSED
            for row in observed.itertuples()
        ]
    is_reference = [group == reference for group in groups]
    models = ["crude", "adjusted"] if adjusted else ["crude"]
    for model in models:
        heading = f"{model.capitalize()} {wording.effect} {_against_phrase(reference)} (95% CI)"
        rows[heading] = format_effects(outcome, estimates[interval_columns(model)], is_reference)
    n_adjusted = estimates["adjusted_patients"]
    if adjusted and (n_adjusted != estimates["patients"]).any():
        rows["Patients in the adjusted model"] = [
            f"{n:,.0f}" if is_finite(n) else SUPPRESSED for n in n_adjusted
        ]
    return pd.DataFrame(rows, index=groups).T.reset_index(names="")


def _kdigo_effects(outcomes: Outcomes, adjusters: pd.DataFrame) -> pd.DataFrame:
    """Estimate the effect of each KDIGO stage that is not rare against all other patients."""
    stages = pooled_levels(outcomes.table["kdigo_stage"], outcomes.patient)
    stages = stages.rename_categories(lambda stage: f"KDIGO {stage.replace(POOLED, 'other')}")
    others = adjusters.drop(columns=readable("kdigo_stage"), errors="ignore")
    table = estimate_effects(stages, outcomes.outcome, others, outcomes.patient)
    return table.assign(adjusted_patients=np.nan)


def plot_effects(table: pd.DataFrame, **options: Any) -> Figure:
    """Draw the result of `estimate_effects`, with the options of `forest_plot`."""
    names = []
    for row in table.itertuples():
        name = group_label(row.level)
        if is_finite(row.events):
            name += f"  ({row.events:,.0f} of {row.patients:,})"
        names.append(name)
    is_reference = list(table["against"] == REFERENCE)
    return forest_plot(table, names, table["level"], is_reference, **options)
