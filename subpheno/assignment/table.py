"""The table of `assignments.csv`, in which groups have names."""

from functools import cache

import numpy as np
import pandas as pd

from subpheno.data import NO_GROUP, group_names


def assignment_table(
    labels: dict[int, np.ndarray],
    k: int,
    measured: np.ndarray,
    confidence: np.ndarray | float = np.nan,
) -> pd.DataFrame:
    """`subphenotype` and `confidence` at the chosen k, and then the group at each k of `labels`.

    A patient who is not `measured` gets no group.
    """
    columns = {
        f"k{n_groups}": named_groups(np.where(measured, values, NO_GROUP), n_groups)
        for n_groups, values in labels.items()
    }
    return pd.DataFrame({"subphenotype": columns[f"k{k}"], "confidence": confidence} | columns)


def probability_table(probabilities: np.ndarray, measured: np.ndarray) -> pd.DataFrame:
    """The [N, k] probabilities with a column for each group, and none if not `measured`."""
    rounded = np.where(measured[:, None], probabilities.round(4), np.nan)
    return pd.DataFrame(rounded, columns=group_names(probabilities.shape[1]))


def named_groups(labels: np.ndarray, k: int) -> pd.Categorical:
    """Labels from 0 as "S1", "S2" and so on."""
    return pd.Categorical.from_codes(labels, dtype=_group_dtype(k))


def labels_of(groups: pd.Series) -> np.ndarray:
    """A column of the table as integers from 0, with -1 for no group."""
    return groups.cat.codes.to_numpy(np.int64)


@cache
def _group_dtype(k: int) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(group_names(k))
