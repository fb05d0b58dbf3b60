"""Step 03's verdict on the kind of group, from the tests for gaps and for classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.validation.classes import class_tests_part, confirm_classes
from subpheno.analysis.validation.gaps import Gaps, Verdict, find_gaps
from subpheno.method.solution import CLASSES
from subpheno.report import Part, Picture
from subpheno.words import listing, readable_names

HEADINGS = {
    Verdict.CLUSTERS: "Natural clusters",
    Verdict.CLASSES: "Overlapping classes",
    Verdict.CONTINUUM: "A continuum",
    Verdict.UNDECIDED: "Undecided",
}


@dataclass(frozen=True)
class Structure:
    """The result of `find_structure`.

    Attributes
    ----------
    verdict : Verdict
    distinct : list of list of str
        The groups, in sets that the test patients tell apart.
    gaps : Gaps
    class_tests : DataFrame
        The `pairs` of `ClassTests`. It is empty unless the groups are classes.
    """

    verdict: Verdict
    distinct: list[list[str]]
    gaps: Gaps
    class_tests: pd.DataFrame


def find_structure(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    patient: np.ndarray,
    kind: str | None,
    shape_only: bool = False,
) -> Structure:
    """Test the groups in the way that suits their `kind`: classes need no gap between them.

    The other parameters are those of `confirm_classes`.
    """
    gaps = find_gaps(X, labels, is_test, k, patient)
    if kind != CLASSES:
        return Structure(gaps.verdict, gaps.clusters, gaps, pd.DataFrame())
    tests = confirm_classes(X, labels, is_test, k, patient, shape_only)
    distinct = max(tests.distinct, gaps.clusters, key=len)
    if len(distinct) > 1:
        verdict = Verdict.CLASSES
    elif tests.is_one_class:
        verdict = Verdict.CONTINUUM
    else:
        verdict = Verdict.UNDECIDED
    return Structure(verdict, distinct, gaps, tests.pairs)


def verdict_part(findings: dict[str, Any]) -> Part:
    """Build the part of the report on the verdict, from the findings of step 03."""
    caption = "Two humps with a valley between them are a gap. One hump cut in two is not."
    if findings["class_tests"]:
        caption += " Classes that overlap need not show a gap."
    return [
        verdict_sentence(findings),
        *class_tests_part(findings),
        Picture("gaps", "Gaps between pairs of groups, test patients", caption),
    ]


def verdict_sentence(findings: dict[str, Any]) -> str:
    """State the verdict in the findings of step 03, and explain it."""
    return f"{HEADINGS[Verdict(findings['verdict'])]}: {explain_verdict(findings)}"


def explain_verdict(findings: dict[str, Any]) -> str:
    """Give the reason for the verdict in the findings of step 03, starting in lower case."""
    verdict = Verdict(findings["verdict"])
    sets = findings["islands"]
    members = "; ".join(" + ".join(groups) for groups in sets)
    items = findings["gaps_by_flags"]
    if verdict is Verdict.CLUSTERS:
        text = f"gaps in the test patients' data separate {len(sets)} clusters ({members})."
    elif verdict is Verdict.CLASSES:
        text = (
            f"in the test patients, {len(sets)} classes ({members}) fit better than a single "
            "skewed or heavy-tailed distribution."
        )
        if len(sets) < findings["k"]:
            text += " These patients do not tell apart the classes that are joined by a plus sign."
    elif findings["class_tests"] and verdict is Verdict.CONTINUUM:
        text = "in the test patients, a single distribution fits better than separate classes."
    elif findings["class_tests"]:
        text = "the test patients neither confirm nor contradict the classes."
    elif verdict is Verdict.CONTINUUM:
        no_gap = "no gap in the measured values" if items else "no gap"
        text = f"{no_gap} separates the groups, so they are cuts through one cloud of patients."
    else:
        text = "there are too few test patients to tell clusters from a continuum."
    if items:
        text += (
            f" They are also parted by {listing(readable_names(items))}, but a yes-or-no "
            "or ordinal feature makes a gap by definition."
        )
    return text
