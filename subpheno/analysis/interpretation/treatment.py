"""The effect of a treatment within each group, and a test of treatment-by-group interaction."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.forest_plot import forest_plot, format_effect
from subpheno.analysis.interpretation.regression import (
    adjustment_columns,
    estimate_columns,
    fit_crude_and_adjusted,
    interval_columns,
)
from subpheno.analysis.interpretation.risk import format_covariates
from subpheno.data import group_name
from subpheno.errors import InputError
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Comparison, Fit
from subpheno.outcomes.binary import Binary
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import shorten
from subpheno.settings.analysis import Trial
from subpheno.store.clustering import read_refit_labels
from subpheno.words import format_count, format_p_value, is_finite, listing, sentence_case

CONTROL_ARM_PATTERN = re.compile(
    r"0|n|no|none|false|untreated|not treated|.*(placebo|control|sham|usual|standard).*", re.I
)
MAX_ARMS = 6
INTERACTION = "interaction"  # The `group` of the last row of `treatment_effects`.
CRUDE_COLUMNS = ["estimate", "low", "high"]


def treatment_arms(treatment: pd.Series, control: str | None) -> pd.Categorical:
    """Convert a column of treatments to categories, of which the first is the control arm.

    If `control` is None, the control arm is the first whose name suggests one, such as "placebo".
    Failing that, it is the first in sorted order.
    """
    names = sorted(treatment.dropna().unique())
    if control is None:
        candidates = [name for name in names if CONTROL_ARM_PATTERN.fullmatch(name)]
    else:
        candidates = [name for name in names if name.casefold() == control.strip().casefold()]
        if not candidates:
            raise InputError(f"--control is {control!r}. Choose from {', '.join(names)}.")
    control_arm = candidates[0] if candidates else names[0]
    active_arms = [name for name in names if name != control_arm]
    return pd.Categorical(treatment, [control_arm, *active_arms])


def _active_arm_indicators(arms: pd.Categorical) -> np.ndarray:
    """Return an indicator of each arm but the control, of shape (n_rows, n_arms - 1)."""
    return arms.codes[:, None] == np.arange(1, len(arms.categories))


def interaction_test(group_fits: Iterable[Fit | None]) -> Comparison:
    """Apply Wald's test that the groups share one effect. Each group has its own baseline."""
    fits = [fit for fit in group_fits if fit is not None]
    if len(fits) < 2:
        return Comparison(INTERACTION, np.nan, 0)
    precisions = np.linalg.inv([fit.cov for fit in fits])
    weighted_sum = sum(
        precision @ fit.params for precision, fit in zip(precisions, fits, strict=True)
    )
    pooled_effect = np.linalg.solve(precisions.sum(axis=0), weighted_sum)
    chi2 = sum(Fit(fit.params - pooled_effect, fit.cov).wald for fit in fits)
    degrees_of_freedom = (len(fits) - 1) * len(pooled_effect)
    return Comparison(INTERACTION, chi2, degrees_of_freedom)


def treatment_effects(
    arms: pd.Categorical, outcomes: Outcomes, covariates: pd.DataFrame
) -> pd.DataFrame:
    """Estimate the effect of each arm against the control within each group.

    Parameters
    ----------
    arms : Categorical of shape (n_rows,)
        The arm of each row. The first category is the control.
    outcomes : Outcomes
        The outcome and the group of each row.
    covariates : DataFrame of shape (n_rows, n_covariates)
        The variables to adjust for.

    Returns
    -------
    DataFrame
        One row for each `group` and active `arm`, with the crude `estimate`, `low`, `high` and `p`,
        the `control` arm, the numbers `treated` and of `controls`, and the adjusted estimates. A
        last row holds the crude `p` and the `adjusted_p` of the test of interaction.
    """
    outcome = outcomes.outcome
    control_arm, *active_arms = arms.categories
    in_active_arm = _active_arm_indicators(arms)
    crude_fits = []
    adjusted_fits = []
    records = []
    for label in range(outcomes.k):
        rows = (outcomes.labels == label) & (arms.codes >= 0)
        crude, adjusted = fit_crude_and_adjusted(
            outcome[rows], in_active_arm[rows], covariates[rows], outcomes.patient[rows]
        )
        crude_fits.append(crude)
        adjusted_fits.append(adjusted)
        for i, arm in enumerate(active_arms):
            record: dict[str, Any] = {"group": group_name(label)}
            record.update(zip([*CRUDE_COLUMNS, "p"], outcome.estimates(crude, i), strict=True))
            record["arm"] = arm
            record["control"] = control_arm
            record["treated"] = in_active_arm[rows, i].sum()
            record["controls"] = (arms.codes[rows] == 0).sum()
            adjusted_estimates = outcome.estimates(adjusted, i)
            record.update(zip(estimate_columns("adjusted"), adjusted_estimates, strict=True))
            records.append(record)

    table = pd.DataFrame(records)
    crude_p = interaction_test(crude_fits).p
    adjusted_p = interaction_test(adjusted_fits).p
    table.loc[len(table), ["group", "p", "adjusted_p"]] = [INTERACTION, crude_p, adjusted_p]
    return table


def _split_off_interaction(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Split a table of `treatment_effects` into the groups' rows and the test of interaction."""
    return table.iloc[:-1], table.iloc[-1]


def treatment_part(context: Context) -> Part:
    """Return the analysis of treatment by group, if the study has a treatment and an outcome."""
    outcomes = context.outcomes
    trial = context.settings.trial
    if "treatment" not in outcomes.table or not outcomes.outcome.present:
        return []
    n_arms = outcomes.table["treatment"].nunique()
    if not 2 <= n_arms <= MAX_ARMS:
        values = format_count(n_arms, "value")
        return [Note(f"Not shown: treatment has {values}, and needs 2 to {MAX_ARMS} arms.")]

    arms = treatment_arms(outcomes.table["treatment"], trial.control)
    covariates = adjustment_columns(outcomes.table, context.settings.comparing.adjust_for)
    covariates = [name for name in covariates if name != "treatment"]
    table = treatment_effects(arms, outcomes, outcomes.table[covariates])

    context.methods.append(
        f"Within each group, the {wording_of(outcomes.outcome).effect} of {_arms_phrase(arms)} was "
        "estimated in the same way, and Wald's test of interaction asked whether the groups share "
        "one value. Treatment was "
        f"{'randomised' if trial.randomised else 'not taken to be randomised'}."
    )
    interaction_sentence = _interaction_sentence(context, table, adjusted=bool(covariates))
    return [
        f"{interaction_sentence} {_overall_effect_sentence(arms, outcomes)}",
        *_caveats(arms, outcomes, trial),
        _treatment_figure(context, arms, table, covariates),
        *_refits_part(context, arms),
    ]


def _arms_phrase(arms: pd.Categorical) -> str:
    """Name the comparison, as in "drug against placebo"."""
    control_arm, *active_arms = arms.categories
    return f"{listing(active_arms)} against {control_arm}"


def _interaction_sentence(context: Context, table: pd.DataFrame, adjusted: bool) -> str:
    """Report the test of interaction in a table of `treatment_effects`."""
    _, test = _split_off_interaction(table)
    if not is_finite(test["p"]):
        return "Too few groups have patients and outcomes in every arm to test interaction."
    relation = "effect of" if context.settings.trial.randomised else "association with"
    conclusion = "differs" if test["p"] < 0.05 else "shows no clear difference"
    p_values = format_p_value(test["p"])
    if adjusted:
        p_values += f"; adjusted, {format_p_value(test['adjusted_p'])}"
    return (
        f"The {relation} treatment {conclusion} between the groups (test of interaction on the "
        f"{wording_of(context.outcomes.outcome).effect}: {p_values})."
    )


def _overall_effect_sentence(arms: pd.Categorical, outcomes: Outcomes) -> str:
    """Report the crude effect of each active arm in all groups together."""
    outcome = outcomes.outcome
    control_arm, *active_arms = arms.categories
    has_arm = arms.codes >= 0
    exposures = _active_arm_indicators(arms)[has_arm]
    fit = outcome[has_arm].regress(exposures, None, outcomes.patient[has_arm])
    results = []
    for i, arm in enumerate(active_arms):
        estimate, low, high, _ = outcome.estimates(fit, i)
        results.append(f"{format_effect(outcome, estimate, low, high)} for {arm}")
    return (
        f"In all groups together, the {wording_of(outcome).effect} against {control_arm} is "
        f"{listing(results)}."
    )


def _caveats(arms: pd.Categorical, outcomes: Outcomes, trial: Trial) -> list[Note]:
    """Warn if treatment was not randomised, or if it could have influenced the groups."""
    caveats = []
    if not trial.randomised:
        caveats.append(
            "These are associations, not effects: who got the treatment may depend on how ill they "
            "were. If it was randomised, pass --randomised to step 04."
        )
    if not trial.treated_after_window:
        has_arm = arms.codes >= 0
        treated = Binary((arms.codes[has_arm] > 0).astype(int))
        [test] = treated.comparisons(outcomes.labels[has_arm], outcomes.patient[has_arm])
        caveats.append(
            "The observation window follows the start of treatment, which is taken to be time "
            "zero. Treatment may then have changed a patient's measurements, and so their group, "
            "and who reached the window's end: even in a trial, a comparison within a group is "
            "then not a randomised one. Test of a link between arm and group: "
            f"{format_p_value(test.p)}. If treatment began after the window, pass "
            "--treated_after_window."
        )
    return [Note(caveat) for caveat in caveats]


def _treatment_figure(
    context: Context, arms: pd.Categorical, table: pd.DataFrame, covariates: list[str]
) -> Picture:
    """Return the forest plot of a table of `treatment_effects`."""
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    comparison = _arms_phrase(arms)
    panels = {"Crude": CRUDE_COLUMNS}
    if covariates:
        names = format_covariates(covariates, context.cohort.description)
        panels[f"Adjusted for {names}"] = interval_columns("adjusted")
    options = {
        "k": context.k,
        "panels": panels,
        "outcome": outcome[:0],  # The plot needs only the type of the outcome.
        "axis": f"{sentence_case(wording.effect)} of {shorten(comparison, 70)}, with 95% interval",
    }
    title = f"Treatment by group: {wording.effect} for {outcome.name}, {context.outcome_population}"
    caption = (
        f"{sentence_case(comparison)}, by {wording.model}. In brackets: treated patients and "
        "controls. Judge by the test of interaction, and not by which intervals leave out no "
        "effect."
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
    return [_refits_table(outcomes, tables)]


def _refits_table(outcomes: Outcomes, tables: list[pd.DataFrame]) -> Table:
    """Lay out the `treatment_effects` of the refits, with a column for each refit."""
    outcome = outcomes.outcome
    first_rows, _ = _split_off_interaction(tables[0])
    cells = {"": [*_row_names(first_rows), "Test of interaction"]}
    n_significant = 0
    for refit, table in enumerate(tables, start=1):
        rows, test = _split_off_interaction(table)
        estimates = [format_effect(outcome, *row) for row in rows[CRUDE_COLUMNS].to_numpy(float)]
        cells[f"Refit {refit}"] = [*estimates, format_p_value(test["p"])]
        if test["p"] < 0.05:
            n_significant += 1
    caption = (
        f"The crude {wording_of(outcome).effect} in the same patients, grouped by each fit on half "
        "of the development patients. The interaction has p < 0.05 in "
        f"{n_significant} of {len(tables)}."
    )
    return Table(pd.DataFrame(cells), "Treatment by group, when the groups are refitted", caption)


def _row_names(rows: pd.DataFrame) -> list[str]:
    """Name each row by its group, and also by its arm if there are several active arms."""
    if rows["arm"].nunique() > 1:
        return [f"{row.group}, {shorten(row.arm, 18)}" for row in rows.itertuples()]
    return list(rows["group"])


def plot_treatment(table: pd.DataFrame, **options: Any) -> Figure:
    """Draw a table of `treatment_effects`. The options are those of `forest_plot`."""
    rows, test = _split_off_interaction(table)
    names = [
        f"{name}  ({row.treated:,.0f} and {row.controls:,.0f})"
        for name, row in zip(_row_names(rows), rows.itertuples(), strict=True)
    ]
    figure = forest_plot(rows, names, rows["group"], is_reference=[False] * len(rows), **options)
    figure.suptitle(f"Test of interaction: {format_p_value(test['p'])}", size=8.5)
    return figure
