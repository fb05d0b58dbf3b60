"""The four questions that open the report, each with a short answer and the evidence for it."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.context import Context
from subpheno.analysis.validation.baselines import Method, measure_names
from subpheno.analysis.validation.gaps import Verdict
from subpheno.analysis.validation.scoring import TRAJECTORY_R2
from subpheno.analysis.validation.stability import (
    Stability,
    groups_by_stability,
    sites_sentence,
    stability_sentence,
)
from subpheno.analysis.validation.verdict import explain_verdict
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.words import (
    format_count,
    format_interval,
    format_p_value,
    is_finite,
    listing,
    sentence_case,
)

REPRODUCED_ARI = 0.6  # The groups are reproducible if two fits agree at least this well.
NOT_REPRODUCED_ARI = 0.3  # They are not reproducible if two fits agree less well than this.
SIGNIFICANT_P = 0.05  # A difference in outcome is possible if its p value is below this.
CONVINCING_P = 0.01  # It is firm if its p value is below this.
WEAK_CONCORDANCE = 0.6  # It is weak if the AUROC or other concordance is below this.
MIN_GAIN = 0.02  # A smaller difference from a baseline does not count.
MIN_TRAJECTORY_GAIN = 0.05  # Trajectory R² needs a larger one, because no baseline aims at it.

# These are the baselines that the groups have to beat, with their names within a sentence.
COMPARATORS = {
    Method.PLAIN_KMEANS: "plain K-means",
    Method.RISK_KMEANS: "K-means with a linear risk",
}


class Conclusion(Enum):
    """The short answer to a question. The values are the words that users read."""

    YES = "Yes"
    NO = "No"
    OVERLAPPING = "Overlapping classes"
    PARTLY = "Partly"
    POSSIBLY = "Possibly"
    WEAKLY = "Weakly"
    UNDECIDED = "Undecided"
    NOT_TESTED = "Not tested"
    NO_OUTCOME = "Not asked"
    IRRELEVANT = "Not in a way that counts"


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
        The clause that the headline gives if the result is weak.
    """

    conclusion: Conclusion
    evidence: str
    caveat: str = ""


def clusters_answer(findings: dict[str, Any]) -> Answer:
    """Answer whether there are natural clusters."""
    conclusions = {
        Verdict.CLUSTERS: Conclusion.YES,
        Verdict.CLASSES: Conclusion.OVERLAPPING,
        Verdict.CONTINUUM: Conclusion.NO,
        Verdict.UNDECIDED: Conclusion.UNDECIDED,
    }
    verdict = Verdict(findings["verdict"])
    evidence = sentence_case(explain_verdict(findings))
    pair_has_gap = findings["pairs"]
    if pair_has_gap and not findings["class_tests"]:
        evidence += (
            f" Pairs of groups with a dip between them: {sum(pair_has_gap)} of "
            f"{len(pair_has_gap)}, in {format_count(findings['test_patients'], 'test patient')}."
        )
        if verdict is Verdict.CONTINUUM and any(pair_has_gap):
            evidence += " Other groups bridge that."
    return Answer(conclusions[verdict], evidence)


def refit_answer(findings: dict[str, Any]) -> Answer:
    """Answer whether the groups are reproducible between halves of the patients."""
    ari = findings["refit_ari"]
    if ari is None:
        return Answer(Conclusion.NOT_TESTED, stability_sentence(findings))
    dissolved = groups_by_stability(findings).get(Stability.DISSOLVED, [])
    all_dissolved = len(dissolved) == len(findings["stability"]["groups"])

    evidence = (
        f"Fits on two separate halves of the patients agree with an ARI of {ari:.2f}, where 1 is "
        "identical and 0 is chance."
    )
    if dissolved:
        evidence += f" {listing(dissolved)} dissolved."
    if sites := sites_sentence(findings):
        evidence += f" {sites}"

    if ari < NOT_REPRODUCED_ARI or all_dissolved:
        caveat = f"the groups do not come back when refitted (ARI {ari:.2f})"
        return Answer(Conclusion.NO, evidence, caveat)
    if dissolved:
        caveat = f"{listing(dissolved)} did not survive refitting"
        return Answer(Conclusion.PARTLY, evidence, caveat)
    if ari < REPRODUCED_ARI:
        caveat = f"the groups come back only in part when refitted (ARI {ari:.2f})"
        return Answer(Conclusion.PARTLY, evidence, caveat)
    return Answer(Conclusion.YES, evidence)


def outcome_answer(context: Context, groups: pd.DataFrame) -> Answer:
    """Answer whether the groups differ in outcome."""
    outcome = context.outcomes.outcome
    if not outcome.present:
        return Answer(Conclusion.NO_OUTCOME, "The study has no outcome.")
    evidence = _outcome_evidence(context, groups)
    p = context.outcomes.comparisons[0].p
    if not is_finite(p):
        return Answer(Conclusion.UNDECIDED, evidence, "there are too few outcomes to compare")
    if p >= SIGNIFICANT_P:
        caveat = f"the groups do not differ in outcome ({format_p_value(p)})"
        return Answer(Conclusion.NO, evidence, caveat)
    if p >= CONVINCING_P:
        caveat = f"the difference in outcome may be chance ({format_p_value(p)})"
        return Answer(Conclusion.POSSIBLY, evidence, caveat)
    lowest_concordance = context.discrimination[outcome.key].min()
    if lowest_concordance < WEAK_CONCORDANCE:
        measure = wording_of(outcome).measure
        caveat = f"the groups hardly differ in outcome ({measure} {lowest_concordance:.2f})"
        return Answer(Conclusion.WEAKLY, evidence, caveat)
    return Answer(Conclusion.YES, evidence)


def _outcome_evidence(context: Context, groups: pd.DataFrame) -> str:
    """Give the range of the outcome over the groups, the test of it, and the concordance."""
    outcome = context.outcomes.outcome
    wording = wording_of(outcome)
    comparison = context.outcomes.comparisons[0]
    in_test_patients = context.discrimination.iloc[0]
    concordance = format_interval(*in_test_patients[[outcome.key, "low", "high"]])
    statistics = (
        f"{comparison.test}, {format_p_value(comparison.p)}; "
        f"{wording.measure} {concordance} in test patients"
    )
    ranked = groups.dropna(subset=outcome.column).sort_values(outcome.column)
    if len(ranked) < 2:
        return f"{sentence_case(statistics)}."
    lowest, *_, highest = ranked.itertuples()
    return (
        f"{wording.quantity} runs from {wording.brief(lowest)} in {lowest.group} to "
        f"{wording.brief(highest)} in {highest.group} ({statistics})."
    )


def baselines_answer(findings: dict[str, Any], outcome: Outcome) -> Answer:
    """Answer whether the groups do better than K-means without a network."""
    subphenotypes, *baselines = findings["baselines"]
    names = measure_names(findings, outcome)
    comparators = [row for row in baselines if row["method"] in COMPARATORS]
    if not any(is_finite(subphenotypes[f"{key}_gain"]) for key in names):
        return Answer(Conclusion.NOT_TESTED, "Run 03_validate.py again, with enough test patients.")

    differences = [_compare_with_baseline(row, list(names)) for row in comparators]
    evidence = " ".join(
        _describe_differences(difference, subphenotypes, row, names)
        for difference, row in zip(differences, comparators, strict=True)
    )
    if all(difference.ahead and not difference.behind for difference in differences):
        return Answer(Conclusion.YES, evidence)
    if differences[0].ahead:  # The first comparator is plain K-means.
        return Answer(Conclusion.PARTLY, evidence)
    return Answer(Conclusion.NO, evidence, "the groups do no better than K-means with no network")


@dataclass(frozen=True)
class _Differences:
    """The measures, by key, in which the groups are ahead of, level with or behind a baseline."""

    ahead: list[str]
    level: list[str]
    behind: list[str]


def _compare_with_baseline(baseline: dict[str, Any], keys: list[str]) -> _Differences:
    """Find the measures whose gain is large enough to count, with a 95% interval that excludes 0.

    The absence of a clear difference is reported only for the first measure.
    """
    ahead = []
    behind = []
    for key in keys:
        gain = baseline[f"{key}_gain"]
        min_gain = MIN_TRAJECTORY_GAIN if key == TRAJECTORY_R2 else MIN_GAIN
        if not is_finite(gain) or abs(gain) < min_gain:
            continue
        if baseline[f"{key}_gain_low"] > 0:
            ahead.append(key)
        elif baseline[f"{key}_gain_high"] < 0:
            behind.append(key)
    level = []
    primary = keys[0]
    if primary not in ahead + behind and is_finite(baseline[primary]):
        level.append(primary)
    return _Differences(ahead, level, behind)


def _describe_differences(
    differences: _Differences,
    subphenotypes: dict[str, Any],
    baseline: dict[str, Any],
    names: dict[str, str],
) -> str:
    """Describe the comparison with one baseline in a sentence."""
    clauses = []
    for standing, keys in (
        ("ahead", differences.ahead),
        ("no clear difference", differences.level),
        ("behind", differences.behind),
    ):
        scores = [
            f"{names[key]} ({subphenotypes[key]:.2f} against {baseline[key]:.2f})" for key in keys
        ]
        if scores:
            clauses.append(f"{standing} in {listing(scores)}")
    return f"Beside {COMPARATORS[baseline['method']]}: {'; '.join(clauses)}."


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
    if findings:
        clusters = clusters_answer(findings)
        refit = refit_answer(findings)
        baselines = baselines_answer(findings, study.outcome)
    else:
        not_tested = Answer(Conclusion.NOT_TESTED, "Run 03_validate.py, then this step again.")
        clusters = refit = baselines = not_tested
    outcome = outcome_answer(context, groups)

    n_patients = len(np.unique(study.cohort.patient[context.cohort.measured]))
    patients = format_count(n_patients, "patient")
    caveats = "; ".join(answer.caveat for answer in (outcome, refit, baselines) if answer.caveat)
    if _is_null_result(clusters, refit, outcome):
        title = f"No subphenotypes were found in {patients}"
        headline = (
            f"Nothing was found: there is no sign of natural clusters; {caveats}. "
            f"Clustering always returns groups, so the {context.k} below are arbitrary. Do not "
            "interpret them."
        )
        if baselines.conclusion in (Conclusion.YES, Conclusion.PARTLY):
            baselines = replace(baselines, conclusion=Conclusion.IRRELEVANT)
    else:
        title = f"{context.k} subphenotypes in {patients}"
        if clusters.conclusion is Conclusion.OVERLAPPING:
            title += ": overlapping classes"
        elif findings and findings["class_tests"]:
            title += ": classes that the test patients did not confirm"
        elif clusters.conclusion is Conclusion.NO:
            title += ": strata, not natural clusters"
        headline = _cautionary_headline(caveats, refit, outcome)
    if not findings:
        warning = "Not validated: 03_validate.py has not been run on these groups."
        headline = f"{warning} {headline}".strip()

    answers = {
        "Are there natural clusters?": clusters,
        "Do the groups come back in a refit?": refit,
        "Do they differ in outcome?": outcome,
        "Do they beat the simple baselines?": baselines,
    }
    rows = [
        [question, answer.conclusion.value, answer.evidence] for question, answer in answers.items()
    ]
    return {"title": title, "headline": headline, "answers": rows}


def _is_null_result(clusters: Answer, refit: Answer, outcome: Answer) -> bool:
    """Say whether the groups are neither clusters, nor reproducible, nor different in outcome."""
    return (
        clusters.conclusion not in (Conclusion.YES, Conclusion.OVERLAPPING)
        and refit.conclusion is Conclusion.NO
        and outcome.conclusion not in (Conclusion.YES, Conclusion.WEAKLY)
    )


def _cautionary_headline(caveats: str, refit: Answer, outcome: Answer) -> str:
    """Introduce the caveats, more mildly if the groups are reproducible and differ in outcome."""
    if not caveats:
        return ""
    acceptable = (Conclusion.YES, Conclusion.PARTLY, Conclusion.NO_OUTCOME)
    if refit.conclusion in acceptable and outcome.conclusion in acceptable:
        return f"Read with care: {caveats}."
    return f"A weak result: {caveats}."
