"""Summarise the events in each observation window as a sparse matrix of features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from subpheno.data import Events
from subpheno.windows.histories import Histories
from subpheno.windows.matching import MatchedSample

COUNT = "count"
STATISTICS = (COUNT, "mean", "last", "lowest", "highest")


@dataclass(frozen=True)
class Features:
    """The features of a matched sample.

    Attributes
    ----------
    matrix : coo_array of shape (n_rows, n_features)
        A count that is not stored is 0. Any other value that is not stored is unknown, so a
        measured 0 is stored explicitly.
    names : DataFrame
        The `code` and the `statistic` of each feature.
    """

    matrix: sparse.coo_array
    names: pd.DataFrame


class _Statistic(NamedTuple):
    """One statistic, for the cells in which it exists. A cell is `row * n_codes + code`."""

    cells: np.ndarray
    values: np.ndarray


def summarise(windowed: Events, n_rows: int, demographics: pd.DataFrame) -> Features:
    """Compute each code's count and its mean, last, lowest and highest value in each window.

    Parameters
    ----------
    windowed : Events
        The output of `MatchedSample.window`.
    n_rows : int
        The number of windows, including those without events.
    demographics : DataFrame
        Further features with one row for each window, which are added unchanged.

    Returns
    -------
    Features
        Only the features that occur in at least one window.
    """
    # Every possible feature has an id, `code * len(STATISTICS) + statistic`. Demographics are
    # numbered as further codes.
    n_codes = len(windowed.codes)
    rows = []
    feature_ids = []
    values = []
    for number, summary in enumerate(_cell_statistics(windowed)):
        rows.append(summary.cells // n_codes)
        feature_ids.append(summary.cells % n_codes * len(STATISTICS) + number)
        values.append(summary.values)
    for number, (_, column) in enumerate(demographics.items(), start=n_codes):
        known_rows = np.flatnonzero(column.notna())
        rows.append(known_rows)
        feature_ids.append(np.full(len(known_rows), number * len(STATISTICS)))
        values.append(column.dropna().to_numpy())

    used_ids, columns = np.unique(np.concatenate(feature_ids), return_inverse=True)
    code, statistic = np.divmod(used_ids, len(STATISTICS))
    names = pd.DataFrame(
        {
            "code": np.array([*windowed.codes, *demographics], object)[code],
            "statistic": np.where(code < n_codes, np.array(STATISTICS)[statistic], "demographic"),
        }
    )
    data = np.concatenate(values, dtype=float)
    coordinates = (np.concatenate(rows), columns)
    return Features(sparse.coo_array((data, coordinates), shape=(n_rows, len(used_ids))), names)


def _cell_statistics(windowed: Events) -> list[_Statistic]:
    """Compute the statistics of each window and code, in the order of `STATISTICS`."""
    cell = windowed.stay.astype(np.int64) * len(windowed.codes) + windowed.code
    order = np.argsort(cell, kind="stable")  # each cell's events stay in time order
    cell = cell[order]
    value = windowed.value[order]
    cells_with_events, n_events = np.unique(cell, return_counts=True)

    has_value = ~np.isnan(value)
    cell = cell[has_value]
    value = value[has_value]
    cells_with_values, first, n_values = np.unique(cell, return_index=True, return_counts=True)
    last = first + n_values - 1
    return [
        _Statistic(cells_with_events, n_events),
        _Statistic(cells_with_values, np.add.reduceat(value, first) / n_values),
        _Statistic(cells_with_values, value[last]),
        _Statistic(cells_with_values, np.minimum.reduceat(value, first)),
        _Statistic(cells_with_values, np.maximum.reduceat(value, first)),
    ]


def demographic_features(
    histories: Histories, sample: MatchedSample, prediction_days: float
) -> pd.DataFrame:
    """Return each row's `age` on the index date and whether it is `female`, where known.

    Other covariates are not used, because they may describe what came after the index date.
    """
    stay = sample.rows["stay"].to_numpy()
    index_date = sample.rows["date"].to_numpy() - prediction_days * 24
    columns = {}
    age = histories.ages(stay, index_date)
    if age is not None:
        columns["age"] = age
    if "sex" in histories.stays:
        columns["female"] = histories.stays["sex"].map({"F": 1, "M": 0}).to_numpy(float)[stay]
    return pd.DataFrame(columns, index=range(len(stay)))


def row_table(histories: Histories, sample: MatchedSample, prediction_days: float) -> pd.DataFrame:
    """Return the identifiers, demographics, `set_id`, `case` and `block` of each row.

    A patient who is a control and later a case has two rows, and "-control" is added to one id.
    """
    rows = sample.rows
    table = histories.stays.iloc[rows["stay"]].filter(["id", "patient", "site", "sex"])
    table = table.reset_index(drop=True)
    is_repeated_control = table["id"].duplicated(keep=False) & (rows["case"] == 0)
    table["id"] = table["id"].mask(is_repeated_control, table["id"] + "-control")
    demographics = demographic_features(histories, sample, prediction_days)
    table = table.join(demographics.filter(["age"]).round(1))
    return table.assign(set_id=rows["set"], case=rows["case"], block=rows["block"])
