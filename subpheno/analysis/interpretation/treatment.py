"""The report's section on the effect of a treatment within each group."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import SIGNIFICANT_P, Context, Outcomes
from subpheno.analysis.interpretation.arm_curves import arm_curves_part
from subpheno.analysis.interpretation.arms import (
    CRUDE_COLUMNS,
    DIFFERENCE_COLUMNS,
    OVERALL,
    overall_effects,
    treatment_arms,
    treatment_effects,
)
from subpheno.analysis.interpretation.forest_plot import forest_plot, format_effect
from subpheno.analysis.interpretation.profile import covariate_name
from subpheno.analysis.interpretation.regression import adjustment_table, interval_columns
from subpheno.disclosure import RULE, SUPPRESSED, common_levels, format_patient_count
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.outcomes.binary import Binary
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import group_label, shorten
from subpheno.store.clustering import read_refit_labels
from subpheno.words import (
    NOT_ESTIMABLE,
    format_interval,
    format_number,
    format_p_value,
    is_finite,
    listing,
    sentence_case,
)

MAX_ARMS = 6


def study_arms(context: Context) -> pd.Categorical | None:
    """Return the arms of the patients whose outcomes are reported, if they can be compared."""
    outcomes = context.outcomes
    if "treatment" not in outcomes.table or not outcomes.outcome.present:
        return None
    treatment = outcomes.table["treatment"]
    if not 2 <= len(common_levels(treatment, outcomes.patient)) <= MAX_ARMS:
        return None
    return treatment_arms(treatment, context.settings.trial.control, outcomes.patient)


def treatment_part(context: Context) -> Part:
    """Return the analysis of treatment by group, if the study has a treatment and an outcome."""
    outcomes = context.outcomes
    arms = study_arms(context)
    if arms is None:
        if "treatment" not in outcomes.table or not outcomes.outcome.present:
            return []
        return [
            Note(
                f"Treatment is not analysed, because that needs 2 to {MAX_ARMS} arms with at "
                f"least {SMALL_CELL} patients each."
            )
        ]
    requested = context.settings.comparing.adjust_for
    covariates = adjustment_table(context.clustering.study.cohort, context.outcome_rows, requested)
    treatment_name = covariate_name("treatment", context.cohort.description)
    covariates = covariates.drop(columns=treatment_name, errors="ignore")
    table = treatment_effects(arms, outcomes, covariates)
    overall = overall_effects(arms, outcomes, covariates)
    context.outputs.table("tables/treatment_overall.csv", overall)
    context.methods.append(_methods_text(context, arms, table))
    summary = [
        _overall_effect_sentence(outcomes.outcome, overall),
        _interaction_sentence(context, table),
        _left_out_sentence(arms, outcomes),
    ]
    return [
        " ".join(summary).strip(),
        *_caveats(context, arms),
        _trial_table(context, table, overall, list(covariates)),
        _treatment_figure(context, arms, table, list(covariates)),
        *arm_curves_part(context, arms),
        *_refits_part(context, arms),
    ]


def _split_off_interaction(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Split a table of `treatment_effects` into the groups' rows and the test of interaction."""
    return table.iloc[:-1], table.iloc[-1]


def _arms_phrase(arms: pd.Categorical) -> str:
    """Name the comparison, as in "drug versus placebo"."""
    control, *active = (_arm_name(arm) for arm in arms.categories)
    return f"{listing(active)} versus {control}"


def _arm_name(arm: str) -> str:
    """Name an arm within a sentence, where a bare number would confuse."""
    return f"arm {arm}" if arm.replace(".", "").isdigit() else arm


def _methods_text(context: Context, arms: pd.Categorical, table: pd.DataFrame) -> str:
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    _, test = _split_off_interaction(table)
    sentences = [
        f"We estimated the {wording.effect} for {_arms_phrase(arms)} in the same way, overall and "
        "within each group."
    ]
    if DIFFERENCE_COLUMNS[0] in table:
        sentences.append(
            "Intervals for risk differences were derived from those of the two risks by "
            "Newcombe's method."
        )
    if is_finite(test["p"]):
        sentences.append(
            f"Interaction between treatment and group was assessed with a {test['test']} on the "
            f"scale of the {wording.effect}."
        )
    if context.settings.trial.randomised:
        sentences.append("Treatment had been allocated at random.")
    else:
        sentences.append("Treatment was not assumed to have been allocated at random.")
    return " ".join(sentences)


def _interaction_sentence(context: Context, table: pd.DataFrame) -> str:
    """Report the test of interaction in a table of `treatment_effects`."""
    _, test = _split_off_interaction(table)
    if not is_finite(test["p"]):
        return "There are too few patients or events to test for interaction with the groups."
    relation = "effect of" if context.settings.trial.randomised else "association with"
    evidence = "evidence" if test["p"] < SIGNIFICANT_P else "no evidence"
    p_values = f"{format_p_value(test['p'])} for interaction"
    if is_finite(test["adjusted_p"]):
        p_values += f"; {format_p_value(test['adjusted_p'])} after adjustment"
    return f"There is {evidence} that the {relation} treatment differs between groups ({p_values})."


def _overall_effect_sentence(outcome: Outcome, overall: pd.DataFrame) -> str:
    """Report the crude effect of each active arm in all groups together."""
    results = [
        f"{format_effect(outcome, row.estimate, row.low, row.high)} for {_arm_name(row.arm)}"
        for row in overall.itertuples()
    ]
    control = _arm_name(overall["control"].iloc[0])
    return (
        f"In all groups together, the {wording_of(outcome).effect} (95% CI) compared with "
        f"{control} is {listing(results)}."
    )


def _left_out_sentence(arms: pd.Categorical, outcomes: Outcomes) -> str:
    n_left_out = int((arms.codes < 0).sum())
    if n_left_out == 0:
        return ""
    number = f"{n_left_out:,}" if n_left_out >= SMALL_CELL else f"fewer than {SMALL_CELL}"
    reason = "whose arm is not recorded"
    if outcomes.table["treatment"].notna().sum() > (arms.codes >= 0).sum():
        reason = "whose arm is too small to analyse or is not recorded"
    return f"This analysis leaves out {number} patients {reason}."


def _caveats(context: Context, arms: pd.Categorical) -> list[Note]:
    """Say if treatment was not randomised, or if it could have influenced the groups."""
    trial = context.settings.trial
    outcomes = context.outcomes
    caveats = []
    if not trial.randomised:
        caveats.append(
            "These are associations and not treatment effects, because who was treated may depend "
            "on how ill they were. If treatment was randomised, pass --randomised to step 04."
        )
    if context.has_window and not trial.treated_after_window:
        has_arm = arms.codes >= 0
        treated = Binary((arms.codes[has_arm] > 0).astype(int))
        [test] = treated.comparisons(outcomes.labels[has_arm], outcomes.patient[has_arm])
        caveats.append(
            "The observation window is taken to begin at the start of treatment. Treatment may "
            "therefore have changed the measurements that define the groups, and who was still "
            "followed when the window ended. Even in a trial, a comparison within a group is then "
            "not protected by randomisation. The test of association between treatment and group "
            f"gives {format_p_value(test.p)}. If treatment began after the window, pass "
            "--treated_after_window to step 04."
        )
    return [Note(caveat) for caveat in caveats]


def _trial_table(
    context: Context, table: pd.DataFrame, overall: pd.DataFrame, covariates: list[str]
) -> Table:
    """Lay out the events, risks and effects by arm, overall and within each group."""
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    by_group, test = _split_off_interaction(table)
    rows = pd.concat([overall, by_group], ignore_index=True)
    control = shorten(rows["control"].iloc[0], 24)
    has_one_active_arm = len(overall) == 1
    active = shorten(rows["arm"].iloc[0], 24) if has_one_active_arm else "Active arm"
    headings = {
        "treated": sentence_case(_arm_name(active)),
        "control": sentence_case(_arm_name(control)),
    }

    cells = {"Group": list(rows["group"].replace(OVERALL, "All patients"))}
    if not has_one_active_arm:
        cells["Arm"] = list(rows["arm"])
    text_columns = len(cells)
    for side, sizes in (("treated", rows["treated"]), ("control", rows["controls"])):
        heading, texts = _arm_cells(outcome, rows, side, sizes)
        cells[f"{headings[side]}\n{heading}"] = texts
    if outcome.survival is not None:
        for side, name in headings.items():
            risks = [_percent(rate) for rate in rows[f"{side}_rate"]]
            cells[f"{name}\nrisk at {wording.horizon}"] = risks
    if DIFFERENCE_COLUMNS[0] in rows:
        points = 100 * rows[DIFFERENCE_COLUMNS].to_numpy(float)
        cells["Risk difference\npercentage points (95% CI)"] = [
            format_interval(value, low, high, ".1f") for value, low, high in points
        ]
    effect = sentence_case(wording.effect)
    cells[f"{effect}\n95% CI"] = _effect_cells(outcome, rows[CRUDE_COLUMNS])
    p_values = {f"{effect}\n95% CI": test["p"]}
    if covariates:
        heading = f"Adjusted {wording.effect}\n95% CI"
        cells[heading] = _effect_cells(outcome, rows[interval_columns("adjusted")])
        p_values[heading] = test["adjusted_p"]
    last_row = dict.fromkeys(cells, "") | {"Group": "Test of interaction"}
    last_row |= {heading: format_p_value(p) for heading, p in p_values.items()}

    sentences = [f"Each estimate compares the active arm with {_arm_name(control)}."]
    if outcome.survival is not None:
        sentences.append(
            f"Times count from {context.time_origin}. Events and hazard ratios cover all "
            f"follow-up, and the risk difference is that at {wording.horizon}."
        )
    if covariates:
        n_complete = overall["adjusted_patients"].iloc[0]
        sentences.append(f"Adjusted estimates allow for {listing(covariates)}.")
        if has_one_active_arm:
            sentences.append(f"They include {format_patient_count(n_complete)} complete cases.")
    sentences += [wording.requirement, RULE, "CI, confidence interval."]
    title = f"{sentence_case(outcome.name)} by treatment and group, {context.outcome_population}"
    frame = pd.concat([pd.DataFrame(cells), pd.DataFrame([last_row])], ignore_index=True)
    return Table(frame, title, " ".join(sentences), text_columns, name="treatment")


def _arm_cells(
    outcome: Outcome, rows: pd.DataFrame, side: str, sizes: pd.Series
) -> tuple[str, list[str]]:
    """Return the heading and the cells that describe the outcomes of one side."""
    texts = []
    for (_, row), size in zip(rows.iterrows(), sizes, strict=True):
        if not is_finite(size):
            texts.append(SUPPRESSED)
        elif size == 0:
            texts.append("no patients")
        elif not outcome.effect_is_ratio:
            mean = format_number(row[f"{side}_mean"])
            texts.append(f"{mean} ({format_number(row[f'{side}_sd'])}), {size:,.0f}")
        elif outcome.survival is None and outcome.absolute:
            texts.append(f"{row[f'{side}_events']:,.0f}/{size:,.0f} ({row[f'{side}_rate']:.1%})")
        else:
            texts.append(f"{row[f'{side}_events']:,.0f}/{size:,.0f}")
    return "events/patients" if outcome.effect_is_ratio else "mean (SD), patients", texts


def _percent(share: float) -> str:
    return f"{share:.1%}" if is_finite(share) else NOT_ESTIMABLE


def _effect_cells(outcome: Outcome, estimates: pd.DataFrame) -> list[str]:
    return [format_effect(outcome, *row) for row in estimates.to_numpy(float)]


def _treatment_figure(
    context: Context, arms: pd.Categorical, table: pd.DataFrame, covariates: list[str]
) -> Picture:
    """Return the forest plot of a table of `treatment_effects`."""
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    comparison = _arms_phrase(arms)
    panels = {"Crude": CRUDE_COLUMNS}
    if covariates:
        panels[f"Adjusted for {listing(covariates)}"] = interval_columns("adjusted")
    options = {
        "k": context.k,
        "panels": panels,
        "outcome": outcome[:0],  # The plot needs only the type of the outcome.
        "axis": f"{sentence_case(wording.effect)} for {shorten(comparison, 70)} (95% CI)",
    }
    title = f"Treatment and {outcome.name} within each group, {context.outcome_population}"
    caption = (
        f"The figure shows the {wording.effect} for {comparison} with its 95% confidence interval, "
        f"from {wording.model}. Whether the groups respond differently is judged by the test of "
        "interaction, and not by which intervals exclude no effect."
    )
    return Picture.of(Drawing("treatment_effect", plot_treatment, table, options), title, caption)


def _refits_part(context: Context, arms: pd.Categorical) -> Part:
    """Repeat the crude analysis with the groups from each refit of step 03."""
    refit_labels: list[np.ndarray] = list(read_refit_labels()) if context.findings else []
    if not refit_labels:
        return [Note("To see how this varies when the groups are refitted, run 03_validate.py.")]
    outcomes = context.outcomes
    no_covariates = outcomes.table[[]]
    tables = []
    for refit, labels in enumerate(refit_labels, start=1):
        regrouped = replace(outcomes, labels=labels[context.outcome_rows])
        tables.append(treatment_effects(arms, regrouped, no_covariates).assign(refit=refit))
    columns = ["refit", "group", "arm", *CRUDE_COLUMNS, "p"]
    context.outputs.table("tables/treatment_refits.csv", pd.concat(tables)[columns])
    return [_refits_table(outcomes.outcome, tables)]


def _refits_table(outcome: Outcome, tables: list[pd.DataFrame]) -> Table:
    """Lay out the `treatment_effects` of the refits, with a column for each refit."""
    first_rows, _ = _split_off_interaction(tables[0])
    cells = {"": [*_row_names(first_rows, first_rows["group"]), "Test of interaction"]}
    n_significant = 0
    for refit, table in enumerate(tables, start=1):
        rows, test = _split_off_interaction(table)
        estimates = _effect_cells(outcome, rows[CRUDE_COLUMNS])
        cells[f"Refit {refit}"] = [*estimates, format_p_value(test["p"])]
        if test["p"] < SIGNIFICANT_P:
            n_significant += 1
    caption = (
        "The groups were derived again from random halves of the development patients, and the "
        f"crude {wording_of(outcome).effect} (95% CI) was estimated again in the same patients. "
        f"The interaction has p < {SIGNIFICANT_P} in {n_significant} of {len(tables)} refits."
    )
    title = "Sensitivity of the treatment analysis to refitting the groups"
    return Table(pd.DataFrame(cells), title, caption)


def _row_names(rows: pd.DataFrame, groups: pd.Series) -> list[str]:
    """Name each row by its group, and also by its arm if there are several active arms."""
    if rows["arm"].nunique() == 1:
        return list(groups)
    pairs = zip(groups, rows["arm"], strict=True)
    return [f"{group}, {shorten(_arm_name(arm), 18)}" for group, arm in pairs]


def plot_treatment(table: pd.DataFrame, **options: Any) -> Figure:
    """Draw a table of `treatment_effects`. The options are those of `forest_plot`."""
    rows, test = _split_off_interaction(table)
    names = _row_names(rows, rows["group"].map(group_label))
    figure = forest_plot(rows, names, rows["group"], is_reference=[False] * len(rows), **options)
    figure.suptitle(f"Test of interaction: {format_p_value(test['p'])}", size=8.5)
    return figure
