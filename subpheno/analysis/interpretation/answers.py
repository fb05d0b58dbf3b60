"""The four questions that open the report, each with an answer in a word and its number."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from subpheno.analysis.context import Context
from subpheno.analysis.validation.baselines import LINEAR, PLAIN, measure_names
from subpheno.analysis.validation.gaps import verdict
from subpheno.analysis.validation.refits import sites_sentence, stability_sentence
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.words import counted, known, listing, p_value, sentence_case, with_interval

RETURNS, LOST = 0.6, 0.3  # refit ARI from which groups come back, and under which they do not
SURE, WEAK = 0.01, 0.6  # the p-value of a firm difference in outcome, and the AUROC of a weak one
MATERIAL = 0.02  # the least gain over a baseline that counts
FOR_COURSE = 0.05  # and in course R², at which no baseline aims
YES, NO, PARTLY, UNTESTED = "Yes", "No", "Partly", "Not tested"
UNVALIDATED = "Run 03_validate.py, then this step again."


class Answer(NamedTuple):
    word: str
    why: str
    doubt: str = ""  # what the headline says if it is weak


def clusters_answer(findings: dict[str, Any]) -> Answer:
    word = {"clusters": YES, "continuum": NO, "undecided": "Undecided"}[findings["verdict"]]
    why = verdict(findings).partition(": ")[2]
    if pairs := findings.get("pairs"):
        why += (
            f" Pairs of groups with a dip between them: {sum(pairs)} of {len(pairs)}, in "
            f"{counted(findings['test_patients'], 'test patient')}."
        )
        why += " Other groups bridge that." * (word == NO and any(pairs))
    return Answer(word, sentence_case(why))


def refit_answer(findings: dict[str, Any]) -> Answer:
    if (ari := findings.get("refit_ari")) is None:
        return Answer(UNTESTED, stability_sentence(findings))
    groups = findings["stability"]["groups"]
    lost = [group["group"] for group in groups if group["reading"] == "dissolved"]
    word = (
        NO
        if ari < LOST or len(lost) == len(groups)
        else YES
        if ari >= RETURNS and not lost
        else PARTLY
    )
    why = (
        f"Fits on two separate halves of the patients agree with an ARI of {ari:.2f}, where 1 is "
        "identical and 0 is chance."
    )
    doubt = f"the groups come back only in part when refitted (ARI {ari:.2f})" * (word == PARTLY)
    if word == NO:
        doubt = f"the groups do not come back when refitted (ARI {ari:.2f})"
    elif lost:
        doubt = f"{listing(lost)} did not survive refitting"
    why += f" {listing(lost)} dissolved." if lost else ""
    return Answer(word, f"{why} {sites_sentence(findings)}".strip(), doubt)


def outcome_answer(context: Context, groups: pd.DataFrame) -> Answer:
    if not (outcome := context.outcomes.outcome).present:
        return Answer("Not asked", "The study has no outcome.")
    test, scores = context.outcomes.comparisons[0], context.discrimination
    score = with_interval(*scores.iloc[0, 1:])
    numbers = (
        f"{test.test}, {p_value(test.p)}; {wording_of(outcome).measure} {score} in test patients"
    )
    why = f"{sentence_case(numbers)}."
    if len(shown := groups.dropna(subset=outcome.column).sort_values(outcome.column)) > 1:
        low, *_, high = (
            f"{wording_of(outcome).brief(row)} in {row.group}" for row in shown.itertuples()
        )
        why = f"{wording_of(outcome).heading.removesuffix(' (95% CI)')} runs from {low} to {high} ({numbers})."
    if not known(test.p):
        return Answer("Undecided", why, "there are too few outcomes to compare")
    if test.p >= 0.05:
        return Answer(NO, why, f"the groups do not differ in outcome ({p_value(test.p)})")
    if test.p >= SURE:
        return Answer(
            "Possibly", why, f"the difference in outcome may be chance ({p_value(test.p)})"
        )
    if (least := scores[outcome.key].min()) < WEAK:
        return Answer(
            "Weakly",
            why,
            f"the groups hardly differ in outcome ({wording_of(outcome).measure} {least:.2f})",
        )
    return Answer(YES, why)


def baselines_answer(findings: dict[str, Any], outcome: Outcome) -> Answer:
    """Ahead or behind is a gain whose 95% interval leaves out 0."""
    ours, *others = findings["baselines"]
    names = measure_names(findings, outcome)
    rivals = [row for row in others if row["method"] in (PLAIN, LINEAR) and "lab_r2_gain" in row]
    if not rivals or not names:
        return Answer(UNTESTED, "Run 03_validate.py again, with enough test patients.")
    lines, wins, losses = [], [], []
    for row in rivals:
        clear = [
            key
            for key in names
            if known(gain := row[f"{key}_gain"])
            and abs(gain) >= (FOR_COURSE if key == "course_r2" else MATERIAL)
        ]
        ahead = [key for key in clear if row[f"{key}_gain_low"] > 0]
        behind = [key for key in clear if row[f"{key}_gain_high"] < 0]
        level = [key for key in list(names)[:1] if key not in ahead + behind and known(row[key])]
        sides = {"ahead": ahead, "no clear difference": level, "behind": behind}
        found = (
            f"{side} in "
            f"{listing([f'{names[key]} ({ours[key]:.2f} against {row[key]:.2f})' for key in keys])}"
            for side, keys in sides.items()
            if keys
        )
        lines.append(f"Beside {row['method'].replace('Plain', 'plain')}: {'; '.join(found)}.")
        wins.append(bool(ahead))
        losses.append(bool(behind))
    word = YES if all(wins) and not any(losses) else PARTLY if wins[0] else NO
    return Answer(
        word, " ".join(lines), "the groups do no better than K-means with no network" * (word == NO)
    )


def opening(context: Context, groups: pd.DataFrame) -> dict[str, Any]:
    """The page's `title`, `headline` and `answers`."""
    findings, outcome = context.findings, context.clustering.study.outcome
    clusters = refit = baselines = Answer(UNTESTED, UNVALIDATED)
    if findings:
        clusters, refit = clusters_answer(findings), refit_answer(findings)
        baselines = baselines_answer(findings, outcome)
    differ = outcome_answer(context, groups)
    answers = {
        "Are there natural clusters?": clusters,
        "Do the groups come back in a refit?": refit,
        "Do they differ in outcome?": differ,
        "Do they beat the simple baselines?": baselines,
    }
    cohort = context.cohort
    who = counted(
        len(np.unique(context.clustering.study.cohort.patient[cohort.measured])), "patient"
    )
    title = f"{context.k} subphenotypes in {who}"
    doubts = [a.doubt for a in (differ, refit, baselines) if a.doubt]
    headline = f"A weak result: {'; '.join(doubts)}." if doubts else ""
    if {differ.word, refit.word} <= {YES, PARTLY, "Not asked"} and doubts:
        headline = f"Read with care: {'; '.join(doubts)}."
    if clusters.word == NO:
        title += ": strata, not natural clusters"
    if clusters.word != YES and refit.word == NO and differ.word not in (YES, "Weakly"):
        title = f"No subphenotypes were found in {who}"
        if baselines.word in (YES, PARTLY):
            answers[list(answers)[-1]] = baselines._replace(word="Not in a way that counts")
        headline = (
            f"Nothing was found: there is no sign of natural clusters; {'; '.join(doubts)}. "
            f"K-means always returns groups, so the {context.k} below are arbitrary. Do not "
            "interpret them."
        )
    if not findings:
        headline = (
            f"Not validated: 03_validate.py has not been run on these groups. {headline}".strip()
        )
    listed = [[question, a.word, a.why] for question, a in answers.items()]
    return {"title": title, "headline": headline, "answers": listed}
