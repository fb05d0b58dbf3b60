"""Which rows belong to the same patient, and what repeated stays do to a statistic."""

import math

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

BLOCK = 20_000  # patients processed at a time, which bounds the memory
CELLS_PER_BLOCK = 200_000  # processed at a time, so that they stay in the processor's cache
SMALL_CELL = 10  # Fewer patients could be identified, so no shared result describes so few.
MIN_DISTINCT_VALUES = 6  # With this many values, two identical rows are no coincidence.


def patients_per_block(X: np.ndarray) -> int:
    """Return the number of rows of X that hold about `CELLS_PER_BLOCK` cells."""
    cells_per_patient = max(1, math.prod(X.shape[1:]))
    return max(1, CELLS_PER_BLOCK // cells_per_patient)


def linked_groups(*keys: np.ndarray) -> np.ndarray:
    """Group the rows that share a value of any of the [N] `keys`, directly or through other rows.

    Returns
    -------
    int ndarray of shape (N,)
        The group of each row. Groups are numbered in order of appearance.
    """
    n_rows = len(keys[0])
    first_rows = []  # for each key, the first row that has the same value as each row
    for key in keys:
        codes = pd.factorize(key, use_na_sentinel=False)[0]
        first_row_of_code = np.unique(codes, return_index=True)[1]
        first_rows.append(first_row_of_code[codes])
    sources = np.tile(np.arange(n_rows), len(keys))
    targets = np.concatenate(first_rows)
    edges = np.ones(len(sources), bool)
    graph = sparse.coo_array((edges, (sources, targets)), shape=(n_rows, n_rows))
    _, components = connected_components(graph, directed=False)
    return components.astype(np.int64)


def duplicate_row_groups(X: np.ndarray) -> np.ndarray:
    """Return, for each row of an [N, T, F] array, the index of the first identical row.

    A row with so few distinct values that many patients could share them keeps its own index.

    >>> duplicate_row_groups(np.float32([[range(9)], [[1] * 9], [range(9)], [[1] * 9]])).tolist()
    [0, 1, 0, 3]
    """
    rows = X.reshape(len(X), -1)
    _, first_row, hash_index, counts = np.unique(
        _row_hashes(rows), return_index=True, return_inverse=True, return_counts=True
    )
    repeated = counts > 1
    is_duplicate = np.zeros(len(counts), bool)
    is_duplicate[repeated] = has_distinctive_values(X[first_row[repeated]])
    return np.where(is_duplicate[hash_index], first_row[hash_index], np.arange(len(X)))


def has_distinctive_values(X: np.ndarray) -> np.ndarray:
    """Mark the rows of an [N, T, F] array that two patients would not share by coincidence."""
    ordered = np.sort(X.reshape(len(X), X.shape[1] * X.shape[2]), axis=1)  # NaN comes last.
    n_distinct = 1 + (np.diff(ordered, axis=1) > 0).sum(axis=1)
    return n_distinct >= MIN_DISTINCT_VALUES


def fingerprints(X: np.ndarray) -> np.ndarray:
    """Hash each row of an [N, T, F] array, to recognise its patient in another file.

    The last time step is left out, because a longer window puts its final instant in the next.
    """
    early = X[:, : max(1, X.shape[1] - 1)]
    return _row_hashes(early.reshape(len(X), -1))


def _row_hashes(rows: np.ndarray) -> np.ndarray:
    """Hash each row as a random linear combination of its values' bits. All NaNs hash alike."""
    weights = np.random.default_rng(0).integers(2**63, size=rows.shape[1], dtype=np.uint64)
    hashes = []
    block_size = patients_per_block(rows)
    for start in range(0, len(rows), block_size):
        block = np.fmin(rows[start : start + block_size], np.inf, dtype=np.float32)
        hashes.append(block.view(np.uint32).astype(np.uint64) @ weights)
    return np.concatenate(hashes)


def first_row_per_patient(patient: np.ndarray) -> np.ndarray:
    """Return the index of each patient's first row, in ascending order."""
    return np.sort(np.unique(patient, return_index=True)[1])


def has_repeated_stays(patient: np.ndarray) -> bool:
    """Whether any patient has more than one row."""
    return len(pd.unique(patient)) < len(patient)


def has_enough_patients(patient: np.ndarray) -> bool:
    """Whether these rows belong to enough different patients to be reported."""
    return len(patient) >= SMALL_CELL and len(pd.unique(patient)) >= SMALL_CELL


def has_enough_patients_by_column(mask: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """Apply `has_enough_patients` to the rows that each column of an [N, c] `mask` selects."""
    return np.array([has_enough_patients(patient[rows]) for rows in mask.T], bool)


def design_effect(influence: np.ndarray, patient: np.ndarray) -> float:
    """Estimate the factor by which repeated stays multiply the variance of a statistic.

    Parameters
    ----------
    influence : ndarray of shape (N,)
        Each row's influence on the statistic. If all are 0, as with a rate of 0, a patient's stays
        are taken to be perfectly correlated.
    patient : ndarray of shape (N,)
        The patient of each row.

    Returns
    -------
    float
        The design effect, which is at least 1.

    Examples
    --------
    >>> design_effect(np.array([1, 1, -1, -1]), np.array([7, 7, 9, 9]))
    2.0
    """
    if not len(influence):
        return 1.0
    if not np.any(influence):
        influence = np.ones(len(influence))
    patient_totals = np.bincount(pd.factorize(patient)[0], weights=influence)
    clustered_variance = patient_totals @ patient_totals
    independent_variance = influence @ influence
    return max(1.0, float(clustered_variance / independent_variance))
