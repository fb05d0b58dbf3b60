"""Whether the groups' association with the outcome holds in a new cohort."""

import itertools

import numpy as np
import pandas as pd

from subpheno.analysis.external.comparison import NewCohort
from subpheno.analysis.interpretation.answers import Answer, Conclusion
from subpheno.analysis.interpretation.forest_plot import format_effect
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Z


def pairwise_z(groups: pd.DataFrame, column: str) -> np.ndarray:
    """[k, k] the z statistic of each group's estimate less each other's, from their intervals."""
    estimate = groups[column].to_numpy(float)
    variance = np.square((groups["high"] - groups["low"]).to_numpy(float) / (2 * Z))
    with np.errstate(divide="ignore", invalid="ignore"):
        return (estimate[:, None] - estimate) / np.sqrt(variance[:, None] + variance)


def association_answer(new: NewCohort) -> Answer | None:
    """Compare the differences in outcome between groups in the two cohorts, if both have one.

    The pair that is reported is one whose order is clearly reversed, or else the pair that differed
    most clearly in the original cohort.
    """
    original = new.model.estimator
    outcome = new.outcome
    if not (outcome.present and outcome.absolute and outcome.kind == original.outcome_.kind):
        return None
    before = np.nan_to_num(pairwise_z(original.groups_, outcome.column))
    after = pairwise_z(new.groups, outcome.column)
    pairs = [
        pair for pair in itertools.permutations(range(new.model.k), 2) if np.isfinite(after[pair])
    ]
    if not pairs:
        return Answer(Conclusion.UNDECIDED, "Too few patients have an outcome to compare groups.")
    reversed_pairs = [pair for pair in pairs if before[pair] > Z and after[pair] < -Z]
    higher, lower = max(reversed_pairs or pairs, key=lambda pair: before[pair])
    evidence = _evidence(new, higher, lower)

    if reversed_pairs:
        caveat = f"The association with the outcome is reversed in {new.name}. {evidence}"
        return Answer(Conclusion.NO, f"It is reversed. {evidence}", caveat)
    if before[higher, lower] <= Z:
        opening = "The groups did not clearly differ in outcome in the original cohort."
        return Answer(Conclusion.NO_OUTCOME, f"{opening} {evidence}")
    if after[higher, lower] > Z:
        return Answer(Conclusion.YES, evidence)
    caveat = f"The association with the outcome is not confirmed in {new.name}. {evidence}"
    return Answer(Conclusion.NO, f"The difference is no longer clear. {evidence}", caveat)


def _evidence(new: NewCohort, higher: int, lower: int) -> str:
    """Give two groups' outcomes in both cohorts, and the effect between them in the new one."""
    original = new.model.estimator
    first = list(original.groups_.itertuples())
    second = list(new.groups.itertuples())
    wording = wording_of(new.outcome)
    original_wording = wording_of(original.outcome_)
    names = first[higher].group, first[lower].group
    text = (
        f"{original_wording.subject} was {wording.brief(first[higher])} in {names[0]} and "
        f"{wording.brief(first[lower])} in {names[1]} in the original cohort. "
        f"{wording.subject} in these groups is {wording.brief(second[higher])} and "
        f"{wording.brief(second[lower])} in {new.name}"
    )
    rows = new.outcome_rows[np.isin(new.labels[new.outcome_rows], (higher, lower))]
    outcome = new.outcome[rows]
    fit = outcome.regress(new.labels[rows, None] == higher, None, new.cohort.patient[rows])
    if fit is None:
        return f"{text}."
    effect = format_effect(outcome, *outcome.estimates(fit)[:3])
    return f"{text}, where the {wording.effect} (95% confidence interval) is {effect}."
