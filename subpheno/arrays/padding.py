"""Padding: the time steps that only fill a short record up to the length of the others."""

import logging
from dataclasses import replace

import numpy as np

from subpheno.data import Cohort
from subpheno.patients import BLOCK

log = logging.getLogger(__name__)


def pad_steps(X: np.ndarray, steps: int) -> np.ndarray:
    """Append time steps of NaN to an [N, T, F] array until it has `steps` of them."""
    n_added = steps - X.shape[1]
    if n_added == 0:
        return X
    return np.pad(X, [(0, 0), (0, n_added), (0, 0)], constant_values=np.nan)


def zeros_are_values(X: np.ndarray) -> bool:
    """Whether time steps of all zeros are genuine, rather than padding.

    They are genuine if they also occur within records, or if every feature is a flag or a count
    that is often 0.
    """
    if X.shape[1] == 1:
        return True
    all_zero = _zero_steps(X)
    if not all_zero.any():
        return False
    within_record = _within_record(X)
    if (all_zero & within_record).sum() > 0.01 * within_record.sum():
        return True
    recorded_steps = X[:BLOCK][within_record[:BLOCK]]  # [steps, F]
    if not len(recorded_steps):
        return False
    often_zero = (recorded_steps == 0).mean(axis=0).min() > 0.05
    return bool(often_zero) and not np.nan_to_num(recorded_steps % 1).any()


def without_padding(X: np.ndarray) -> tuple[np.ndarray, int]:
    """Replace the steps of all zeros before and after each record with NaN.

    Returns
    -------
    X : ndarray of shape (N, T, F)
    n_padded : int
        The number of patients who had such steps.
    """
    is_padding = _zero_steps(X)
    rows = is_padding.any(axis=1)
    is_padding[rows] &= ~_within_record(X[rows])
    if is_padding.any():
        X = np.where(is_padding[:, :, None], np.float32("nan"), X)
    return X, int(is_padding.any(axis=1).sum())


def cohort_without_padding(cohort: Cohort, zeros: str | None = None) -> Cohort:
    """Replace a cohort's zero padding with NaN, and record in its description how zeros were read.

    Whether steps of all zeros are "values" or "padding" is decided by the cohort's description, or
    else by `zeros`, or else by `zeros_are_values`.
    """
    zeros = cohort.description.zeros or zeros
    if not zeros:
        zeros = "values" if zeros_are_values(cohort.X) else "padding"
    X = cohort.X
    if zeros == "padding":
        X, n_padded = without_padding(X)
        if n_padded:
            log.info(f"{n_padded:,} records begin or end with steps of all zeros, read as padding.")
    return replace(cohort, X=X, description=replace(cohort.description, zeros=zeros))


def _zero_steps(X: np.ndarray) -> np.ndarray:
    """[N, T] the steps in which every feature is 0."""
    all_zero = X[:, :, 0] == 0
    all_zero[all_zero] = (X[all_zero] == 0).all(axis=1)  # Most steps were ruled out already.
    return all_zero


def _within_record(X: np.ndarray) -> np.ndarray:
    """[N, T] the steps from each record's first non-zero value to its last."""
    has_nonzero = np.asarray(((X > 0) | (X < 0)).any(axis=2))  # NaN is neither.
    from_first = has_nonzero.cumsum(axis=1) > 0
    up_to_last = has_nonzero[:, ::-1].cumsum(axis=1)[:, ::-1] > 0
    return from_first & up_to_last
