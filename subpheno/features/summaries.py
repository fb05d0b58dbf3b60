"""A window's events as a sparse table of named features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from subpheno.features.histories import Histories
from subpheno.features.matching import Sample
from subpheno.schema.data import Events

STATISTICS = ("count", "mean", "last", "lowest", "highest")


@dataclass(frozen=True)
class Features:
    """An absent count is 0. An absent value is unknown, and a measured 0 is stored."""

    matrix: sparse.coo_array  # [rows, features]
    names: pd.DataFrame  # a row a feature: `code` and `statistic`


def summarise(windowed: Events, n_rows: int, demographics: pd.DataFrame) -> Features:
    """Counts of codes, four summaries of their values, and `demographics` as they are."""
    n_codes = len(windowed.codes)
    cell = windowed.stay.astype(np.int64) * n_codes + windowed.code
    order = np.argsort(cell, kind="stable")  # each cell's events stay in time order
    cell, value = cell[order], windowed.value[order]
    cells, counts = np.unique(cell, return_counts=True)
    parts: list[tuple[np.ndarray, np.ndarray]] = [(cells, counts)]
    cell, value = cell[~np.isnan(value)], value[~np.isnan(value)]
    cells, first, n = np.unique(cell, return_index=True, return_counts=True)
    summaries = (
        np.add.reduceat(value, first) / n,
        value[first + n - 1],
        np.minimum.reduceat(value, first),
        np.maximum.reduceat(value, first),
    )
    parts += [(cells, summary) for summary in summaries]

    row = [cells // n_codes for cells, _ in parts]
    slot = [cells % n_codes * len(STATISTICS) + i for i, (cells, _) in enumerate(parts)]
    data = [numbers for _, numbers in parts]
    for i, (_, column) in enumerate(demographics.items()):
        row.append(np.flatnonzero(column.notna()))
        slot.append(np.full(len(row[-1]), (n_codes + i) * len(STATISTICS)))
        data.append(column.dropna().to_numpy())
    used, position = np.unique(np.concatenate(slot), return_inverse=True)
    code, statistic = np.divmod(used, len(STATISTICS))
    names = {
        "code": np.array([*windowed.codes, *demographics], object)[code],
        "statistic": np.where(code < n_codes, np.array(STATISTICS)[statistic], "demographic"),
    }
    matrix = sparse.coo_array(
        (np.concatenate(data, dtype=float), (np.concatenate(row), position)), (n_rows, len(used))
    )
    return Features(matrix, pd.DataFrame(names))


def demographics(histories: Histories, sample: Sample, prediction_days: float) -> pd.DataFrame:
    """Age on the index date and sex. Other covariates may describe what came after it."""
    stay, columns = sample.rows["stay"].to_numpy(), {}
    if (
        age := histories.ages(stay, sample.rows["date"].to_numpy() - prediction_days * 24)
    ) is not None:
        columns["age"] = age
    if "sex" in histories.stays:
        columns["female"] = histories.stays["sex"].map({"F": 1, "M": 0}).to_numpy(float)[stay]
    return pd.DataFrame(columns, index=range(len(stay)))
