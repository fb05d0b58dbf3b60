"""The patient is the unit: whose rows are whose, and what repeated stays do to a statistic."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

BLOCK = 20_000  # patients worked on at a time, which bounds the memory
SMALL_CELL = 10  # patients: fewer could be told apart, so nothing that is shared describes them
TELLING = 6  # different values, from which two identical rows are no coincidence


def linked_groups(*keys: np.ndarray) -> np.ndarray:
    """[N] a number that rows share if any of `keys` links them, in order of appearance."""
    codes = [pd.factorize(key, use_na_sentinel=False)[0] for key in keys]
    n, rows = len(codes[0]), np.tile(np.arange(len(codes[0])), len(codes))
    firsts = np.concatenate([np.unique(code, return_index=True)[1][code] for code in codes])
    links = sparse.coo_array((np.ones(len(rows), bool), (rows, firsts)), shape=(n, n))
    return connected_components(links, directed=False)[1].astype(np.int64)


def duplicate_row_groups(X: np.ndarray) -> np.ndarray:
    """[N] a number that identical rows share, unless they hold so little that many patients could.

    >>> duplicate_row_groups(np.float32([[range(9)], [[1] * 9], [range(9)], [[1] * 9]])).tolist()
    [0, 1, 0, 3]
    """
    flat, own = X.reshape(len(X), -1), np.arange(len(X))
    weights = np.random.default_rng(0).integers(2**63, size=flat.shape[1], dtype=np.uint64)
    blocks = (
        np.nan_to_num(flat[i : i + BLOCK].astype(np.float32), nan=np.inf) for i in own[::BLOCK]
    )
    hashes = np.concatenate([block.view(np.uint32).astype(np.uint64) @ weights for block in blocks])
    _, first, which, n = np.unique(hashes, True, True, True)
    telling = n > 1
    telling[telling] = pd.DataFrame(flat[first[telling]].T).nunique() >= TELLING
    return np.where(telling[which], first[which], own)


def first_row_per_patient(patient: np.ndarray) -> np.ndarray:
    return np.sort(np.unique(patient, return_index=True)[1])


def has_repeated_stays(patient: np.ndarray) -> bool:
    """Whether any patient has more than one row."""
    return len(pd.unique(patient)) < len(patient)


def has_enough_patients(patient: np.ndarray) -> bool:
    """Whether these rows are those of enough different patients to be described."""
    return len(patient) >= SMALL_CELL and len(pd.unique(patient)) >= SMALL_CELL


def has_enough_patients_by_column(known: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """[columns] `has_enough_patients`, of the rows that are `known` in each."""
    return np.array([has_enough_patients(patient[column]) for column in known.T], bool)


def design_effect(influence: np.ndarray, patient: np.ndarray) -> float:
    """By how much repeated stays multiply the variance of a statistic, from each row's influence.

    Where no row has any, as with a rate of 0, a patient's stays are taken to be all alike.

    >>> design_effect(np.array([1, 1, -1, -1]), np.array([7, 7, 9, 9]))
    2.0
    """
    influence = influence if np.any(influence) else np.ones(len(influence))
    sums = np.bincount(pd.factorize(patient)[0], influence)
    return max(1.0, float(sums @ sums / (influence @ influence))) if len(sums) else 1.0
