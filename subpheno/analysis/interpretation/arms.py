"""The arms of a treatment, its effect within each group, and the test of interaction."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.regression import (
    covariate_design,
    estimate_columns,
    fit_crude_and_adjusted,
)
from subpheno.data import group_name
from subpheno.disclosure import common_levels, suppressed_cells
from subpheno.errors import InputError
from subpheno.outcomes.base import MIN_EVENTS, Comparison, Fit, Outcome
from subpheno.outcomes.binary import newcombe_difference
from subpheno.patients import has_enough_patients, has_repeated_stays

CONTROL_WORD = r"placebo|control|sham|usual|standard|conventional|\bsoc\b"
NO_TREATMENT = r"0|n|no|none|false|untreated|not treated|no treatment"
COMBINATION = r"[+&/]|\b(?:plus|and|with)\b"
INTERACTION = "interaction"  # the `group` of the last row of `treatment_effects`
OVERALL = "All"  # the `group` of the rows of `overall_effects`
CRUDE_COLUMNS = ["estimate", "low", "high"]
DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]
MIN_CLUSTERS = 15  # patients in each arm of each group; with 12, the test rejected too often
SIDES = ("treated", "control")


def treatment_arms(
    treatment: pd.Series, control: str | None, patient: np.ndarray
) -> pd.Categorical:
    """Convert a column of treatments to categories, of which the first is the control arm.

    The rows of an arm that is too small to report have no category. If `control` is None, the
    control is the arm whose name says so, or else the first in sorted order.
    """
    names = common_levels(treatment, patient)
    if control is None:
        candidates = _control_candidates(names) or names[:1]
    else:
        candidates = [name for name in names if name.casefold() == control.strip().casefold()]
        if not candidates:
            raise InputError(f"--control is {control!r}. Choose from {', '.join(names)}.")
    if len(candidates) > 1:
        raise InputError(
            f"both {candidates[0]!r} and {candidates[1]!r} could be the control arm. Name it with "
            "--control."
        )
    active_arms = [name for name in names if name not in candidates]
    return pd.Categorical(treatment.where(treatment.isin(names)), [*candidates, *active_arms])


def _control_candidates(names: list[str]) -> list[str]:
    """Select the arms that are named like a control, and not as something added to one.

    >>> _control_candidates(["Dexamethasone + usual care", "Usual care"])
    ['Usual care']
    """
    candidates = [
        name
        for name in names
        if re.fullmatch(NO_TREATMENT, name.lower()) or re.search(CONTROL_WORD, name.lower())
    ]
    for pattern in (rf"^(?!.*(?:{COMBINATION}))", "placebo|sham"):
        if narrower := [name for name in candidates if re.search(pattern, name.lower())]:
            candidates = narrower
    return candidates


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
        One row for each `group` and active `arm`. It has the crude `estimate`, `low`, `high` and
        `p`, the `control` arm, the numbers `treated` and of `controls`, the events and the risk or
        the mean of each side, the risk `difference`, and the adjusted estimates. A last row holds
        the crude `p` and the `adjusted_p` of the test of interaction, and the name of that `test`.
    """
    tables = []
    crude_fits = []
    adjusted_fits = []
    for label in range(outcomes.k):
        table, crude, adjusted = _effects_in(outcomes.labels == label, arms, outcomes, covariates)
        tables.append(table.assign(group=group_name(label)))
        crude_fits.append(crude)
        adjusted_fits.append(adjusted)
    table = _without_small_arms(pd.concat(tables, ignore_index=True), arms, outcomes)

    crude_test = interaction_test(crude_fits, arms, outcomes, covariates[[]])
    test = {"group": INTERACTION, "p": crude_test.p, "test": crude_test.test}
    if covariates.shape[1] > 0:
        test["adjusted_p"] = interaction_test(adjusted_fits, arms, outcomes, covariates).p
    table = pd.concat([table, pd.DataFrame([test])], ignore_index=True)
    return table[["group", *table.columns.drop("group")]]


def overall_effects(
    arms: pd.Categorical, outcomes: Outcomes, covariates: pd.DataFrame
) -> pd.DataFrame:
    """Return the columns of `treatment_effects` for all the groups together."""
    table, _, _ = _effects_in(outcomes.labels >= 0, arms, outcomes, covariates)
    table.insert(0, "group", OVERALL)
    return table


def _effects_in(
    rows: np.ndarray, arms: pd.Categorical, outcomes: Outcomes, covariates: pd.DataFrame
) -> tuple[pd.DataFrame, Fit | None, Fit | None]:
    """Tabulate the effects in the rows of a mask. The fits are None unless they cover every arm."""
    outcome = outcomes.outcome
    patient = outcomes.patient
    in_arm = [rows & (arms.codes == code) for code in range(len(arms.categories))]
    summaries = [_summarise(outcome[mask], patient[mask]) for mask in in_arm]
    estimable = [
        code
        for code in range(1, len(in_arm))
        if outcome[rows].estimable(in_arm[code][rows], patient[rows])
    ]
    modelled = rows & np.isin(arms.codes, [0, *estimable])
    exposures = arms.codes[modelled, None] == np.array(estimable, int)
    crude, adjusted = fit_crude_and_adjusted(
        outcome[modelled], exposures, covariates[modelled], patient[modelled]
    )
    is_complete = covariates.notna().all(axis=1).to_numpy()

    records = []
    for code in range(1, len(in_arm)):
        is_modelled = code in estimable
        position = estimable.index(code) if is_modelled else 0
        crude_estimates = outcome.estimates(crude if is_modelled else None, position)
        adjusted_estimates = outcome.estimates(adjusted if is_modelled else None, position)
        record: dict[str, Any] = dict(zip([*CRUDE_COLUMNS, "p"], crude_estimates, strict=True))
        record["arm"] = arms.categories[code]
        record["control"] = arms.categories[0]
        record["treated"] = in_arm[code].sum()
        record["controls"] = in_arm[0].sum()
        record.update(zip(estimate_columns("adjusted"), adjusted_estimates, strict=True))
        record["adjusted_patients"] = ((in_arm[code] | in_arm[0]) & is_complete).sum()
        for side, summary in zip(SIDES, (summaries[code], summaries[0]), strict=True):
            for name in ("events", "rate", "mean", "sd"):
                if name in outcome.summary_columns:
                    record[f"{side}_{name}"] = summary.get(name, np.nan)
        if outcome.effect_is_ratio and outcome.absolute:
            difference: tuple[float, ...] = (np.nan, np.nan, np.nan)
            if summaries[code] and summaries[0]:
                difference = newcombe_difference(summaries[code], summaries[0])
            record.update(zip(DIFFERENCE_COLUMNS, difference, strict=True))
        records.append(record)
    if len(estimable) < len(in_arm) - 1:
        return pd.DataFrame(records), None, None
    return pd.DataFrame(records), crude, adjusted


def _summarise(outcome: Outcome, patient: np.ndarray) -> dict[str, Any]:
    return outcome.summary(patient) if has_enough_patients(patient) else {}


def _without_small_arms(
    table: pd.DataFrame, arms: pd.Categorical, outcomes: Outcomes
) -> pd.DataFrame:
    """Blank the sizes of the arms that must not be shown, with the risks that would reveal them."""
    hidden = suppressed_cells(
        arms.codes, outcomes.labels, outcomes.patient, len(arms.categories), outcomes.k
    )
    n_active = len(arms.categories) - 1
    hidden_by_side = {
        ("treated", "treated_rate"): hidden[1:].T.ravel(),
        ("controls", "control_rate"): hidden[0].repeat(n_active),
    }
    table = table.astype({"treated": float, "controls": float, "adjusted_patients": float})
    for names, rows in hidden_by_side.items():
        columns = table.columns.intersection([*names, "adjusted_patients", *DIFFERENCE_COLUMNS])
        table.loc[rows, columns] = np.nan
    return table


def interaction_test(
    group_fits: Sequence[Fit | None],
    arms: pd.Categorical,
    outcomes: Outcomes,
    covariates: pd.DataFrame,
) -> Comparison:
    """Test whether all the groups share one effect of each arm. Each has its own baseline.

    Wald's test compares the groups' own estimates. If some group has none, as when an arm has no
    events in it, a score test is used so that this group still counts.
    """
    if has_too_few_clusters(arms, outcomes):
        return Comparison("Wald test", np.nan, 0)
    fits = [fit for fit in group_fits if fit is not None]
    if len(fits) < len(group_fits):
        return _score_test(arms, outcomes, covariates)
    precisions = np.linalg.inv([fit.cov for fit in fits])
    weighted_sum = sum(
        precision @ fit.params for precision, fit in zip(precisions, fits, strict=True)
    )
    pooled_effect = np.linalg.solve(precisions.sum(axis=0), weighted_sum)
    chi2 = sum(Fit(fit.params - pooled_effect, fit.cov).wald for fit in fits)
    degrees_of_freedom = (len(fits) - 1) * len(pooled_effect)
    return Comparison("Wald test", chi2, degrees_of_freedom, sum(fit.df for fit in fits))


def has_too_few_clusters(arms: pd.Categorical, outcomes: Outcomes) -> bool:
    """Whether repeated stays come from too few patients for Cox models to test an interaction."""
    if outcomes.outcome.survival is None or not has_repeated_stays(outcomes.patient):
        return False
    cells = pd.Series(outcomes.patient).groupby([outcomes.labels, arms], observed=False)
    return bool(cells.nunique().min() < MIN_CLUSTERS)


def _score_test(arms: pd.Categorical, outcomes: Outcomes, covariates: pd.DataFrame) -> Comparison:
    rows = (arms.codes >= 0) & covariates.notna().all(axis=1).to_numpy()
    outcomes = replace(
        outcomes,
        outcome=outcomes.outcome[rows],
        labels=outcomes.labels[rows],
        patient=outcomes.patient[rows],
    )
    in_group = np.eye(outcomes.k)[outcomes.labels]
    in_active_arm = np.eye(len(arms.categories))[arms.codes[rows], 1:]
    products = np.column_stack([in_group[:, 1:] * arm[:, None] for arm in in_active_arm.T])
    design = np.column_stack([in_group, in_active_arm, covariate_design(covariates[rows])])
    n_events = outcomes.outcome.events
    if not rows.any() or n_events < MIN_EVENTS * outcomes.k:
        return Comparison("score test", np.nan, 0)
    return outcomes.outcome.score_test(design, products, outcomes.patient)
