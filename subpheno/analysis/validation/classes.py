"""A test of latent classes in the test patients, whom no choice has touched."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from subpheno.data import group_name, group_names
from subpheno.learners import linear_discriminants
from subpheno.method.overlap import HeldOutScores, pair_evidence
from subpheno.method.preprocess import Scaler
from subpheno.method.terms import TermModel
from subpheno.patients import first_row_per_patient
from subpheno.report import Part, numbers_table
from subpheno.sampling import MAX_SEARCHED, sample

# Of twice the log-likelihood ratio. The pairs were specified beforehand, and two classes must lie
# at least two standard deviations apart, so in one smooth cloud the statistic is usually negative.
DISTINCT = 2.0
NOT_DISTINCT = -2.0


@dataclass(frozen=True)
class ClassTests:
    """The result of `confirm_classes`.

    Attributes
    ----------
    pairs : DataFrame
        A row for each pair of neighbouring classes, `first` and `second`, with their number of test
        `patients`, the `statistic`, and whether it shows them to be `distinct`.
    distinct : list of list of str
        The classes, in sets between which every pair is distinct.
    is_one_class : bool
        Whether there is evidence against enough pairs to join all the classes.
    """

    pairs: pd.DataFrame
    distinct: list[list[str]]
    is_one_class: bool


def confirm_classes(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    patient: np.ndarray,
    shape_only: bool = False,
    seed: int = 0,
) -> ClassTests:
    """Compare two classes with one for each pair, along discriminants from development patients.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_steps, n_features)
    labels, is_test, patient : ndarray of shape (n_rows,)
        Each row's class, whether it is a test row, and its patient. Only first rows are used.
    k : int
    shape_only : bool, default=False
        Whether the classes were made without the levels.
    seed : int, default=0

    Returns
    -------
    ClassTests
    """
    rows = first_row_per_patient(patient)
    train = sample(rows[~is_test[rows]], MAX_SEARCHED, seed)
    test = sample(rows[is_test[rows]], MAX_SEARCHED, seed)
    terms = TermModel.fit(X[train], Scaler.fit(X[train]), shape_only, seed)
    [expected] = terms.impute_for_fit(X[np.concatenate([train, test])], 0, seed)
    shrinkage = expected.shape[1] / (expected.shape[1] + len(train))
    slopes, intercepts = linear_discriminants(expected[: len(train)], labels[train], k, shrinkage)
    scores = HeldOutScores(*np.split(expected @ slopes + intercepts, [len(train)]))

    statistics = np.full((k, k), np.inf)  # classes that are not neighbours are never joined
    records = []
    for (a, b), (statistic, n_patients) in pair_evidence([scores]).items():
        statistics[a, b] = statistic
        records.append((group_name(a), group_name(b), n_patients, statistic, statistic >= DISTINCT))
    n_sets, set_of_class = connected_components(~(statistics >= DISTINCT), directed=False)
    n_after_joining, _ = connected_components(statistics <= NOT_DISTINCT, directed=False)
    names = np.array(group_names(k))
    return ClassTests(
        pairs=pd.DataFrame(
            records, columns=["first", "second", "patients", "statistic", "distinct"]
        ),
        distinct=[names[set_of_class == i].tolist() for i in range(n_sets)],
        is_one_class=n_after_joining == 1,
    )


def class_tests_part(findings: dict[str, Any]) -> Part:
    """Build the part of the report on those tests, from the findings of step 03."""
    if not findings["class_tests"]:
        return []
    table = pd.DataFrame(findings["class_tests"])
    table["pair"] = table["first"] + " and " + table["second"]
    columns = {
        "pair": ("Classes", ""),
        "patients": ("Test patients", ","),
        "statistic": ("Twice the log-likelihood ratio", ".1f"),
    }
    caption = (
        "Each pair of neighbouring classes was tested along the discriminant between them. The "
        "ratio compares two normal distributions with a single skewed or heavy-tailed one, and a "
        f"value of {DISTINCT:g} or more counts as evidence of two classes."
    )
    return [numbers_table(table, columns, "Tests of the classes in test patients", caption)]
