"""The four questions that open the report, each with a short answer and the evidence for it."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.context import CONVINCING_P, SIGNIFICANT_P, Context
from subpheno.analysis.interpretation.forest_plot import format_effect
from subpheno.analysis.validation.baselines import Method, measure_names
from subpheno.analysis.validation.gaps import Verdict
from subpheno.analysis.validation.scoring import TRAJECTORY_R2
from subpheno.analysis.validation.stability import (
    Stability,
    groups_by_stability,
    sites_sentence,
    stability_sentence,
)
from subpheno.analysis.validation.verdict import explain_verdict, is_unconfirmed, reconciliation
from subpheno.data import group_names
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.words import format_count, format_interval, format_p_value, is_finite, listing

REPRODUCED_ARI = 0.6  # The groups are reproducible if two fits agree at least this well.
NOT_REPRODUCED_ARI = 0.3  # They are not reproducible if two fits agree less well than this.
MIN_GAIN = 0.02  # A smaller difference from a baseline does not count.
MIN_TRAJECTORY_GAIN = 0.05  # Trajectory R² needs a larger one, because no baseline aims at it.
ARI_SCALE = "where 1 is perfect agreement and 0 is that expected by chance"

# These are the baselines that the groups have to beat, with their names within a sentence.
COMPARATORS = {
    Method.PLAIN_KMEANS: "K-means on the measurements",
    Method.RISK_KMEANS: "K-means with an added linear risk score",
}


class Conclusion(Enum):
    """The short answer to a question. The values are the words that users read."""

    YES = "Yes"
    NO = "No"
    OVERLAPPING = "Yes, but they overlap"
    PARTLY = "Partly"
    POSSIBLY = "Possibly"
    UNDECIDED = "Undecided"
    NOT_TESTED = "Not tested"
    NO_OUTCOME = "Not applicable"
    IRRELEVANT = "Not in a meaningful way"


@dataclass(frozen=True)
class Answer:
    """The answer to one question.

    Attributes
    ----------
    conclusion : Conclusion
        The short answer.
    evidence : str
        The sentences that support it.
    caveat : str, default=""
        The sentence that the headline gives if the result is weak.
    """

    conclusion: Conclusion
    evidence: str
    caveat: str = ""


def clusters_answer(findings: dict[str, Any], kind: str) -> Answer:
    """Answer whether the groups are distinct. `kind` is what step 02 took them for."""
    conclusions = {
        Verdict.CLUSTERS: Conclusion.YES,
        Verdict.CLASSES: Conclusion.OVERLAPPING,
        Verdict.CONTINUUM: Conclusion.NO,
        Verdict.UNDECIDED: Conclusion.UNDECIDED,
    }
    conclusion = conclusions[Verdict(findings["verdict"])]
    is_firm = conclusion in (Conclusion.YES, Conclusion.OVERLAPPING)
    if is_firm and len(findings["islands"]) < findings["k"]:
        conclusion = Conclusion.PARTLY
    caveat = reconciliation(findings, kind) if is_unconfirmed(findings, kind) else ""
    return Answer(conclusion, explain_verdict(findings), caveat)


def refit_answer(findings: dict[str, Any]) -> Answer:
    """Answer whether the groups are reproducible between halves of the patients."""
    ari = findings["refit_ari"]
    if ari is None:
        return Answer(Conclusion.NOT_TESTED, stability_sentence(findings))
    unstable = groups_by_stability(findings).get(Stability.DISSOLVED, [])
    none_is_stable = len(unstable) == len(findings["stability"]["groups"])
    evidence = (
        "When the method was fitted to two separate halves of the patients, the two results agreed "
        f"with an adjusted Rand index (ARI) of {ari:.2f}, {ARI_SCALE}."
    )
    not_reproduced = ""
    if unstable:
        verb = "was" if len(unstable) == 1 else "were"
        not_reproduced = (
            f"{listing(unstable)} {verb} not reproduced between halves of the patients."
        )
    evidence = " ".join(filter(None, [evidence, not_reproduced, sites_sentence(findings)]))

    if ari < NOT_REPRODUCED_ARI or none_is_stable:
        caveat = f"The groups are not reproducible (adjusted Rand index {ari:.2f})."
        return Answer(Conclusion.NO, evidence, caveat)
    if unstable:
        return Answer(Conclusion.PARTLY, evidence, not_reproduced)
    if ari < REPRODUCED_ARI:
        caveat = f"The groups are only partly reproducible (adjusted Rand index {ari:.2f})."
        return Answer(Conclusion.PARTLY, evidence, caveat)
    return Answer(Conclusion.YES, evidence)


def outcome_answer(context: Context, groups: pd.DataFrame) -> Answer:
    """Answer whether the groups differ in outcome. Discrimination is reported, and not judged."""
    outcome = context.outcomes.outcome
    if not outcome.present:
        return Answer(Conclusion.NO_OUTCOME, "The study has no outcome.")
    evidence = f"{_difference_sentences(context, groups)} {_discrimination_sentence(context)}"
    p = context.outcomes.comparisons[0].p
    if not is_finite(p):
        return Answer(Conclusion.UNDECIDED, evidence, "There are too few outcomes to compare.")
    if p >= SIGNIFICANT_P:
        caveat = f"There is no evidence that the groups differ in outcome ({format_p_value(p)})."
        return Answer(Conclusion.NO, evidence, caveat)
    if p >= CONVINCING_P:
        caveat = f"The evidence of a difference in outcome is weak ({format_p_value(p)})."
        return Answer(Conclusion.POSSIBLY, evidence, caveat)
    return Answer(Conclusion.YES, evidence)


def _difference_sentences(context: Context, groups: pd.DataFrame) -> str:
    """Give the range of the outcome over the groups, its test, and the effect between its ends."""
    outcomes = context.outcomes
    outcome = outcomes.outcome
    wording = wording_of(outcome)
    comparison = outcomes.comparisons[0]
    test = f"{comparison.test}, {format_p_value(comparison.p)}"
    ranked = groups.dropna(subset=outcome.column).sort_values(outcome.column)
    if len(ranked) < 2:
        return f"The groups were compared with a {test}."
    lowest, *_, highest = ranked.itertuples()
    text = (
        f"{wording.subject} ranges from {wording.brief(lowest)} in {context.named(lowest.group)} "
        f"to {wording.brief(highest)} in {context.named(highest.group)} ({test})."
    )
    if context.k > 2 and not comparison.p < SIGNIFICANT_P:
        return text  # The two most extreme of several groups often differ by chance.
    low, high = (group_names(context.k).index(row.group) for row in (lowest, highest))
    rows = np.isin(outcomes.labels, (low, high))
    fit = outcome[rows].regress(outcomes.labels[rows, None] == high, None, outcomes.patient[rows])
    if fit is not None:
        estimate, lower, upper, _ = outcome.estimates(fit)
        text += (
            f" The {wording.effect} (95% confidence interval) for {highest.group} versus "
            f"{lowest.group} is {format_effect(outcome, estimate, lower, upper)}."
        )
    return text


def _discrimination_sentence(context: Context) -> str:
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    in_test_patients = context.discrimination.iloc[0][[outcome.key, "low", "high"]]
    if not is_finite(in_test_patients.iloc[0]):
        return "There are too few test patients to measure discrimination."
    return (
        f"As a predictor for individual test patients, the group has {wording.measure_in_full} of "
        f"{format_interval(*in_test_patients)}, where 0.5 is chance."
    )


def baselines_answer(findings: dict[str, Any], outcome: Outcome) -> Answer:
    """Answer whether the groups do better than K-means without a network."""
    subphenotypes, *baselines = findings["baselines"]
    names = measure_names(findings, outcome)
    comparators = [row for row in baselines if row["method"] in COMPARATORS]
    if not any(is_finite(subphenotypes.get(f"{key}_gain")) for key in names):
        return Answer(Conclusion.NOT_TESTED, "Run 03_validate.py again, with enough test patients.")

    differences = [_compare_with_baseline(row, list(names)) for row in comparators]
    sentences = [
        _describe_differences(difference, subphenotypes, row, names)
        for difference, row in zip(differences, comparators, strict=True)
    ]
    if any("R²" in sentence for sentence in sentences):
        sentences.append("R² is the share of the variance that the groups explain.")
    evidence = " ".join(sentences)
    if all(difference.better and not difference.worse for difference in differences):
        return Answer(Conclusion.YES, evidence)
    if differences[0].better:  # The first comparator is plain K-means.
        return Answer(Conclusion.PARTLY, evidence)
    return Answer(Conclusion.NO, evidence, "The groups perform no better than those of K-means.")


@dataclass(frozen=True)
class _Differences:
    """The keys of the measures in which the groups are better, similar or worse than a baseline."""

    better: list[str]
    similar: list[str]
    worse: list[str]


def _compare_with_baseline(baseline: dict[str, Any], keys: list[str]) -> _Differences:
    """Find the measures whose gain is large enough to count, with a 95% interval that excludes 0.

    The absence of a clear difference is reported only for the first measure.
    """
    better = []
    worse = []
    for key in keys:
        gain = baseline.get(f"{key}_gain")
        min_gain = MIN_TRAJECTORY_GAIN if key == TRAJECTORY_R2 else MIN_GAIN
        if not is_finite(gain) or abs(gain) < min_gain:
            continue
        if baseline[f"{key}_gain_low"] > 0:
            better.append(key)
        elif baseline[f"{key}_gain_high"] < 0:
            worse.append(key)
    similar = []
    primary = keys[0]
    if primary not in better + worse and is_finite(baseline[primary]):
        similar.append(primary)
    return _Differences(better, similar, worse)


def _describe_differences(
    differences: _Differences,
    subphenotypes: dict[str, Any],
    baseline: dict[str, Any],
    names: dict[str, str],
) -> str:
    """Describe the comparison with one baseline in a sentence."""
    clauses = []
    for standing, keys in (
        ("higher", differences.better),
        ("not clearly different", differences.similar),
        ("lower", differences.worse),
    ):
        for key in keys:
            scores = f"{subphenotypes[key]:.2f} versus {baseline[key]:.2f}"
            clauses.append(f"the {names[key]} is {standing} ({scores})")
    comparator = COMPARATORS[baseline["method"]]
    return f"Compared with {comparator}, {listing(clauses) or 'nothing could be estimated'}."


def report_opening(context: Context, groups: pd.DataFrame) -> dict[str, Any]:
    """Write the opening of the report.

    Parameters
    ----------
    context : Context
        The study, with the findings of step 03 if it has been run.
    groups : DataFrame
        One row for each group, with its outcome.

    Returns
    -------
    dict
        The `title`, `headline` and `answers` of the `Page`.
    """
    findings = context.findings
    study = context.clustering.study
    kind = context.clustering.record["kind"]
    if findings:
        clusters = clusters_answer(findings, kind)
        refit = refit_answer(findings)
        baselines = baselines_answer(findings, study.outcome)
    else:
        not_tested = Answer(Conclusion.NOT_TESTED, "Run 03_validate.py, and then this step again.")
        clusters = refit = baselines = not_tested
    outcome = outcome_answer(context, groups)

    n_patients = len(np.unique(study.cohort.patient[study.cohort.measured]))
    patients = format_count(n_patients, "patient")
    caveats = [answer.caveat for answer in (clusters, refit, outcome, baselines) if answer.caveat]
    if _is_null_result(clusters, refit, outcome):
        title = f"No subphenotypes were found in {patients}"
        caveats = [
            "There is no evidence of distinct groups.",
            *(answer.caveat for answer in (refit, outcome) if answer.caveat),
            f"Clustering always returns groups, so the {context.k} groups below are arbitrary and "
            "should not be interpreted.",
        ]
        if baselines.conclusion in (Conclusion.YES, Conclusion.PARTLY):
            baselines = replace(baselines, conclusion=Conclusion.IRRELEVANT)
    else:
        title = f"{context.k} subphenotypes in {patients}{_title_ending(findings, kind)}"
    if not findings:
        caveats.insert(
            0, "These groups are not validated, because 03_validate.py has not been run."
        )

    answers = {
        "Are the groups distinct from each other?": clusters,
        "Are the groups reproducible?": refit,
        "Do the groups differ in outcome?": outcome,
        "Do the groups improve on simpler methods?": baselines,
    }
    rows = [
        [question, answer.conclusion.value, answer.evidence] for question, answer in answers.items()
    ]
    return {"title": title, "headline": " ".join(caveats), "answers": rows}


def _title_ending(findings: dict[str, Any] | None, kind: str) -> str:
    if not findings:
        return ""
    if is_unconfirmed(findings, kind):
        return f": {kind} that the test patients did not confirm"
    endings = {
        Verdict.CLASSES: ": overlapping classes",
        Verdict.CONTINUUM: ": strata of a continuum",
    }
    return endings.get(Verdict(findings["verdict"]), "")


def _is_null_result(clusters: Answer, refit: Answer, outcome: Answer) -> bool:
    """Say whether the groups are neither distinct, nor reproducible, nor different in outcome."""
    return (
        clusters.conclusion in (Conclusion.NO, Conclusion.UNDECIDED)
        and refit.conclusion is Conclusion.NO
        and outcome.conclusion is not Conclusion.YES
    )
