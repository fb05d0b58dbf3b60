"""Step 03's verdict on the kind of group, from the tests for gaps and for classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.validation.classes import class_tests_part, confirm_classes
from subpheno.analysis.validation.gaps import Gaps, Verdict, find_gaps
from subpheno.method.solution import CLASSES, CLUSTERS
from subpheno.report import Part, Picture
from subpheno.words import listing, readable_names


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


def verdict_part(findings: dict[str, Any], kind: str) -> Part:
    """Build the part of the report on the verdict. `kind` is what step 02 took the groups for."""
    caption = (
        "Each histogram shows the test patients of two groups along the linear discriminant that "
        "separates them. Two modes with a trough between them indicate a gap, which is assessed "
        "with Hartigan's dip test. A single mode indicates a continuum that has been divided."
    )
    if findings["class_tests"]:
        caption += " Overlapping classes need not show a gap."
    return [
        f"{explain_verdict(findings)} {reconciliation(findings, kind)}".strip(),
        *class_tests_part(findings),
        Picture("gaps", "Separation of each pair of groups in test patients", caption),
    ]


def is_unconfirmed(findings: dict[str, Any], kind: str) -> bool:
    """Whether step 02 found distinct groups that the test patients do not show."""
    is_confirmed = Verdict(findings["verdict"]) in (Verdict.CLUSTERS, Verdict.CLASSES)
    return kind in (CLUSTERS, CLASSES) and not is_confirmed


def reconciliation(findings: dict[str, Any], kind: str) -> str:
    """Say how the test patients differ from the development set, or return "" if they agree."""
    n_distinct = len(findings["islands"])
    if is_unconfirmed(findings, kind):
        consequence = "their distinctness is uncertain"
        if Verdict(findings["verdict"]) is Verdict.CONTINUUM:
            consequence = "they should be regarded as strata of a continuum"
        return f"The test patients did not confirm that the groups are distinct, so {consequence}."
    if kind not in (CLUSTERS, CLASSES) and n_distinct > 1:
        return (
            "Although the search in the development set found no distinct clusters, the test "
            "patients showed a gap between some of the groups."
        )
    if 1 < n_distinct < findings["k"]:
        return f"The test patients distinguished only {n_distinct} sets among the groups."
    return ""


def explain_verdict(findings: dict[str, Any]) -> str:
    """Give the evidence for the verdict in the findings of step 03."""
    verdict = Verdict(findings["verdict"])
    sets = findings["islands"]
    test_patients = f"the {findings['test_patients']:,} test patients"
    items = findings["gaps_by_flags"]
    if verdict is Verdict.CLUSTERS:
        text = f"In {test_patients}, gaps in the data separate {len(sets)} clusters."
    elif verdict is Verdict.CLASSES:
        text = (
            f"In {test_patients}, {len(sets)} classes fit the data better than a single skewed or "
            "heavy-tailed distribution."
        )
    elif findings["class_tests"] and verdict is Verdict.CONTINUUM:
        text = f"In {test_patients}, a single distribution fits better than separate classes."
    elif findings["class_tests"]:
        text = f"The data of {test_patients} neither confirm nor contradict the classes."
    elif verdict is Verdict.CONTINUUM:
        values = "continuous variables" if items else "data"
        text = (
            f"In {test_patients}, no gap in the {values} divides the groups into separate "
            "clusters. They are strata of a continuum, with no natural boundaries."
        )
    else:
        text = (
            f"With {findings['test_patients']:,} test patients, there are too few to distinguish "
            "clusters from a continuum."
        )
    if len(sets) > 1:
        for groups in sets:
            if len(groups) > 1:
                text += f" {listing(groups)} could not be distinguished from each other."
    if items:
        text += (
            f" The groups are separated by {listing(readable_names(items))}, but a binary or "
            "ordinal variable has gaps by definition."
        )
    return text
