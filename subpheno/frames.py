"""Data frames as X: one with a row a patient, or a sequence with a frame for each patient.

A frame's columns are identified by their names, and never by their order.
"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from subpheno.errors import InputError


def column_names(X: Any) -> list[str]:
    """The names of X's features, from its first named frame. There are none for arrays."""
    for frame in [X] if isinstance(X, pd.DataFrame) else _patients(X):
        if _is_named(frame):
            return list(frame.columns)
    return []


def in_column_order(X: Any, names: Sequence[str]) -> Any:
    """X with the columns of every named frame in the order of `names`. Arrays pass unchanged.

    >>> in_column_order(pd.DataFrame({"b": [2], "a": [1]}), ["a", "b"]).to_numpy().tolist()
    [[1, 2]]
    """
    if not len(names) or not column_names(X):
        return X
    if isinstance(X, pd.DataFrame):
        return _reordered(X, list(names), "X")
    return [_reordered(frame, list(names), f"X[{i}]") for i, frame in enumerate(_patients(X))]


def _patients(X: Any) -> Any:
    """X's items, if they can be data frames."""
    holds_objects = getattr(X, "ndim", 0) == 1 and getattr(X, "dtype", None) == "object"
    return X if isinstance(X, list | tuple) or holds_objects else []


def _is_named(frame: Any) -> bool:
    if not isinstance(frame, pd.DataFrame) or frame.shape[1] == 0:
        return False
    return all(isinstance(name, str) for name in frame.columns)


def _reordered(frame: Any, names: list[str], subject: str) -> Any:
    if not _is_named(frame) or list(frame.columns) == names:
        return frame
    if sorted(frame.columns) != sorted(set(names)):
        raise InputError(
            f"{subject} has the columns {', '.join(frame.columns)}, but {', '.join(names)} are "
            "expected. Give each of these once, with NaN where it was not measured."
        )
    return frame[names]
