"""The outcome, with a class for each kind. This module decides which kind a cohort has.

Each kind defines the supervisor's loss, the strata of a split, the order of the groups, the
concordance of a score, the table of groups and the regression that compares them. `base.py`
defines that interface, and `subpheno.outcome_wording` has the words for each kind.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import missing_codes
from subpheno.data import Cohort, Description
from subpheno.errors import InputError
from subpheno.outcomes.base import Outcome, is_missing
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import CENSORED, COMPETING, EVENT, Survival
from subpheno.patients import SMALL_CELL
from subpheno.summaries import level_summaries

LEAKAGE_THRESHOLD = 0.975  # an AUROC or C-index that no single genuine predictor reaches
CLASS_BY_KIND = {cls.kind: cls for cls in (Outcome, Binary, Matched, Survival, Continuous)}


def no_outcome(n: int) -> Outcome:
    """Return the placeholder for `n` patients who have no outcome."""
    return Outcome(np.zeros(n))


def outcome_of(cohort: Cohort) -> Outcome:
    """Return a cohort's outcome, as the kind that the shape of y and the description imply.

    NaN in y is an unknown outcome. Raises `InputError` if y does not fit the kind.
    """
    y = cohort.y
    description = cohort.description
    _check_outcome_type(y, description.outcome_type)
    if y is None:
        return no_outcome(len(cohort.X))
    if y.ndim == 2:
        _check_survival(y)
        return Survival.of(y, description.outcome)
    if description.outcome_type == "continuous":
        return Continuous(y, description.outcome)
    _check_binary(y)
    if not np.isnan(y).any():
        y = y.astype(np.int8)
    if not description.matched:
        return Binary(y, description.outcome)
    set_ids = cohort.table.get("set_id")
    if set_ids is None or set_ids.isna().any():
        return Matched(y, description.outcome)
    return Matched(y, description.outcome, set_ids.to_numpy())


def new_outcome(cohort: Cohort, fitted: Outcome) -> Outcome:
    """Return the outcome of a new cohort, made comparable with that of a fitted model.

    Parameters
    ----------
    cohort : Cohort
        The new cohort. If all its outcomes are unknown, it has no outcome.
    fitted : Outcome
        The model's outcome. If it is continuous, so is a new y with values other than 0 and 1.
        If it is a time to an event, its horizon is used where follow-up is long enough.
    """
    y = cohort.y
    if y is None or is_missing(y).all():
        return no_outcome(len(cohort.X))
    if isinstance(fitted, Continuous) and y.ndim == 1 and _is_not_binary(y).any():
        description = replace(cohort.description, outcome_type="continuous")
        cohort = replace(cohort, description=description)
    return outcome_of(cohort).with_horizon_of(fitted)


def _check_outcome_type(y: np.ndarray | None, outcome_type: str | None) -> None:
    """Refuse a y whose shape contradicts the declared type of outcome."""
    if y is None:
        consistent = outcome_type in (None, "none")
    elif y.ndim == 2:
        consistent = outcome_type not in ("binary", "continuous")
    else:
        consistent = outcome_type != "survival"
    if not consistent:
        shape = "absent" if y is None else list(y.shape)
        raise InputError(
            f"the outcome type is {outcome_type}, but y is {shape}. A survival outcome is "
            "[patients, 2], the event and then its days. Any other is one value for each patient."
        )


def _is_not_binary(y: np.ndarray) -> np.ndarray:
    """Mark the values that are not 0, 1 or unknown."""
    return ~np.isin(y, (0, 1)) & ~np.isnan(y)


def _check_binary(y: np.ndarray) -> None:
    """Refuse known values other than 0 and 1."""
    invalid = _is_not_binary(y)
    if invalid.any():
        row = invalid.argmax()
        raise InputError(
            f"y[{row}] is {y[row]:g}: an outcome must be 1 or 0. Recode it, with 1 for "
            "the event. If it is a measurement, set outcome_type to continuous, with the flag of "
            "step 01 or in the .json file."
        )


def _check_survival(y: np.ndarray) -> None:
    """Refuse an [N, 2] y that is not a column of event codes and a column of times."""
    layout = (
        "A survival outcome has the event first (1; 0 if censored; 2 for a competing event), and "
        "then the days from the window's end."
    )
    status, days = y.T
    invalid_status = ~np.isin(status, (CENSORED, EVENT, COMPETING)) & ~np.isnan(status)
    invalid = np.column_stack([invalid_status, days < 0])
    if invalid.any():
        row, column = np.argwhere(invalid)[0]
        raise InputError(f"y[{row}, {column}] is {y[row, column]:g}. {layout}")
    if len(y) >= SMALL_CELL and np.isin(days, (0, 1)).all():
        raise InputError(f"y has two columns of 0 and 1. For a binary outcome give one. {layout}")


def doubtful_coding(outcome: Outcome) -> str:
    """Say why an outcome looks miscoded although it is valid, or return "" if it does not."""
    if isinstance(outcome, Survival) and set(outcome.status[outcome.known]) == {EVENT, COMPETING}:
        return (
            "y's first column holds only 1 and 2, which R uses for censored and for the event. "
            "Here 1 is the event and 2 is a competing event, so subtract 1 from R's codes."
        )
    if isinstance(outcome, Continuous) and (codes := missing_codes(outcome.y)):
        return (
            f"y is {codes[0]:g} for {(outcome.y == codes[0]).sum():,} patients, which looks like a "
            "code for a missing value. Leave those patients out."
        )
    return ""


def check_trainable(outcome: Outcome) -> None:
    """Refuse an outcome that is unknown for some patients, or is the same for all of them."""
    if not outcome.present:
        return
    missing = ~outcome.known
    if missing.any():
        raise InputError(
            f"y is missing for {missing.sum():,} patients, first y[{missing.argmax()}]. "
            "Leave them out; 05_assign.py can give them groups later."
        )
    if not outcome.varies:
        raise InputError(
            f"y is {outcome.y.flat[0]:g} for all {len(outcome):,} patients. Training needs "
            "patients with the outcome and patients without. With no outcome, give X alone."
        )


def pack_outcome(outcome: Outcome) -> dict[str, Any]:
    """Return what a saved model needs to describe its outcome. It includes no patient's data."""
    saved: dict[str, Any] = {"kind": outcome.kind}
    if outcome.survival is not None:
        saved["horizon"] = outcome.survival.horizon
    return saved


def unpack_outcome(saved: dict[str, Any], description: Description) -> Outcome:
    """Rebuild an outcome, with no patients, from the result of `pack_outcome`.

    If `saved` names no kind, the outcome is binary, or matched if the description says so.
    """
    fields = dict(saved)
    default_kind = Matched.kind if description.matched else Binary.kind
    outcome_class = CLASS_BY_KIND[fields.pop("kind", default_kind)]
    return outcome_class(np.empty((0, 2)), description.outcome, **fields)


def group_table(
    labels: np.ndarray, outcome: Outcome, evaluated: np.ndarray, k: int, patient: np.ndarray
) -> pd.DataFrame:
    """Tabulate the size and the outcomes of each group.

    Parameters
    ----------
    labels : ndarray of shape (N,)
        The group of each row. Rows with a negative label belong to no group.
    outcome : Outcome
        The outcomes of all N rows.
    evaluated : ndarray
        An index or a mask of the rows whose outcomes are summarised.
    k : int
        The number of groups.
    patient : ndarray of shape (N,)
        The patient of each row.

    Returns
    -------
    DataFrame
        `Outcome.table` of the evaluated rows, with each group's `size` and `share` among all rows.
    """
    table = outcome[evaluated].table(labels[evaluated], k, patient[evaluated])
    sizes = np.bincount(labels[labels >= 0], minlength=k)
    table.insert(1, "size", sizes)
    table.insert(2, "share", sizes / max(sizes.sum(), 1))
    return table


def leaking_features(X: np.ndarray, outcome: Outcome) -> dict[int, float]:
    """Find target leakage: features that predict the outcome almost perfectly on their own.

    A feature can leak through a summary of its values, or through whether it was measured at all.
    A summary is only tried if at least half of the patients have it.

    Parameters
    ----------
    X : ndarray of shape (N, T, F)
    outcome : Outcome

    Returns
    -------
    dict
        The highest `Outcome.leakage_score` of each leaking feature, by the feature's index.
    """
    if not outcome.present:
        return {}
    leaks: dict[int, float] = {}
    summaries = level_summaries(X)
    for feature in range(X.shape[2]):
        predictors = [summary[:, feature] for summary in summaries.values()]
        never_measured = np.isnan(summaries["mean"][:, feature])
        predictors.append(never_measured.astype(float))
        for predictor in predictors:
            observed = ~np.isnan(predictor)
            if observed.mean() >= 0.5:
                score = outcome[observed].leakage_score(predictor[observed])
                if score >= LEAKAGE_THRESHOLD:
                    leaks[feature] = max(score, leaks.get(feature, 0))
    return leaks
