"""The outcome, with a class for each kind. This is the one place that asks which kind it is.

A kind owns the supervisor's loss, the strata of a split, the order of the groups, the measure of a
score, the table of groups and the regression that compares them. `base.py` lists them.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import Cohort, Description
from subpheno.errors import InputError
from subpheno.outcomes.base import Outcome
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival
from subpheno.patients import SMALL_CELL
from subpheno.summaries import level_summaries

GIVEAWAY = 0.975  # an AUROC, or C-index, that no single lab has
KINDS = {kind.kind: kind for kind in (Outcome, Binary, Matched, Survival, Continuous)}


def no_outcome(n: int) -> Outcome:
    return Outcome(np.zeros(n))


def outcome_of(cohort: Cohort) -> Outcome:
    """The kind that y's shape and the description say. NaN is an unknown outcome."""
    y, about = cohort.y, cohort.description
    if y is None and about.outcome_type in (None, "none"):
        return no_outcome(len(cohort.X))
    if y is None or about.outcome_type in (
        ("binary", "continuous") if y.ndim == 2 else ["survival"]
    ):
        raise InputError(
            f"the outcome type is {about.outcome_type}, but y is "
            f"{'absent' if y is None else list(y.shape)}. A survival outcome is [patients, 2], the "
            "event and then its days. Any other is one value a patient."
        )
    if y.ndim == 2:
        _check_survival(y)
        return Survival.of(y, about.outcome)
    if about.outcome_type == "continuous":
        return Continuous(y, about.outcome)
    if (odd := ~np.isin(y, (0, 1)) & ~np.isnan(y)).any():
        raise InputError(
            f"y[{odd.argmax()}] is {y[odd][0]:g}: an outcome must be 1 or 0. Recode it, with 1 for "
            "the event. If it is a measurement, set outcome_type to continuous, with the flag of "
            "step 01 or in the .json file."
        )
    y = y if np.isnan(y).any() else y.astype(np.int8)
    if not about.matched:
        return Binary(y, about.outcome)
    sets = cohort.table.get("set_id")
    return Matched(y, about.outcome, None if sets is None or sets.isna().any() else sets.to_numpy())


def new_outcome(cohort: Cohort, fitted: Outcome) -> Outcome:
    """Another cohort's outcome. Plain numbers are continuous if the `fitted` model's were."""
    about, y = cohort.description, cohort.y
    if y is None or np.isnan(np.c_[y]).any(axis=1).all():
        return no_outcome(len(cohort.X))
    if (
        isinstance(fitted, Continuous)
        and y.ndim == 1
        and not np.isin(y[~np.isnan(y)], (0, 1)).all()
    ):
        cohort = replace(cohort, description=replace(about, outcome_type="continuous"))
    return outcome_of(cohort).with_horizon_of(fitted)


def _check_survival(y: np.ndarray) -> None:
    layout = (
        "A survival outcome has the event first (1; 0 if censored; 2 for a competing event), and "
        "then the days from the window's end."
    )
    wrong = np.column_stack([~np.isin(y[:, 0], (0, 1, 2)) & ~np.isnan(y[:, 0]), y[:, 1] < 0])
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise InputError(f"y[{row}, {column}] is {y[row, column]:g}. {layout}")
    if len(y) >= SMALL_CELL and np.isin(y[:, 1], (0, 1)).all():
        raise InputError(f"y has two columns of 0 and 1. For a binary outcome give one. {layout}")


def complete(outcome: Outcome) -> Outcome:
    """Refuse an outcome that a study cannot be made of."""
    if outcome.present and (missing := ~outcome.known).any():
        raise InputError(
            f"y is missing for {missing.sum():,} patients, first y[{missing.argmax()}]. "
            "Leave them out; 05_assign.py can give them groups later."
        )
    if outcome.present and not outcome.varies:
        raise InputError(
            f"y is {outcome.y.flat[0]:g} for all {len(outcome):,} patients. Training needs "
            "patients with the outcome and patients without. With no outcome, give X alone."
        )
    return outcome


def pack_outcome(outcome: Outcome) -> dict[str, Any]:
    """All that its words need, with no patient in it."""
    return {"kind": outcome.kind} | (
        {"horizon": outcome.survival.horizon} if outcome.survival is not None else {}
    )


def unpack_outcome(saved: dict[str, Any], about: Description) -> Outcome:
    given = {"kind": "matched" if about.matched else "binary"} | saved
    return KINDS[given.pop("kind")](np.empty((0, 2)), about.outcome, **given)


def group_table(
    labels: np.ndarray, outcome: Outcome, judged: np.ndarray, k: int, patient: np.ndarray
) -> pd.DataFrame:
    """Each group's `size` and `share` among all rows, and its outcomes among the rows `judged`."""
    groups = outcome[judged].table(labels[judged], k, patient[judged])
    size = np.bincount(labels[labels >= 0], minlength=k)
    groups.insert(1, "size", size)
    groups.insert(2, "share", size / max(size.sum(), 1))
    return groups


def leaking_features(X: np.ndarray, outcome: Outcome) -> dict[int, float]:
    """The features that all but tell the outcome, by a value or by being measured, and how well."""
    found: dict[int, float] = {}
    summaries = level_summaries(X)
    for f in range(X.shape[2] * outcome.present):
        scores = [summary[:, f] for summary in summaries.values()]
        for score in (*scores, np.isnan(scores[0]) * 1.0):
            if (seen := ~np.isnan(score)).mean() >= 0.5:
                strength = outcome[seen].leakage_score(score[seen])
                found |= {f: max(strength, found.get(f, 0))} if strength >= GIVEAWAY else {}
    return found
