"""Checking whatever a user passes as a dataset, and converting it to X and y."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import check_size
from subpheno.errors import InputError
from subpheno.frames import column_names, in_column_order

LAYOUT = "[patients, time steps, features]"
MAX_NESTING = 4  # levels of lists within lists


def as_dataset(content: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Check and convert the content of a dataset's file.

    Parameters
    ----------
    content : object
        The pair (X, y), a mapping with the keys "X" and optionally "y" in either case, or X alone.

    Returns
    -------
    X : float32 ndarray of shape (N, T, F)
    y : float64 ndarray of shape (N,) or (N, 2), or None
    """
    raw_X, raw_y = _as_pair(content)
    X = as_series(raw_X)
    if raw_y is None:
        return X, None
    y = _as_outcomes(raw_y, len(X))
    if len(y) != len(X):
        if len(y) in X.shape:
            hint = "which looks transposed: it must be"
        else:
            hint = "and needs an outcome for each row of"
        raise InputError(
            f"X has {len(X)} patients but y has {len(y)}. X is {X.shape}, {hint} {LAYOUT}."
        )
    return X, y


def as_series(X: Any) -> np.ndarray:
    """Check and convert the patients' time series.

    Parameters
    ----------
    X : array-like
        An [N, T, F] array or tensor, or a sequence of [T, F] series, of which the shorter ones are
        padded with NaN. An [N, F] table is taken as a single time step. The columns of data frames
        are matched by name with those of the first.

    Returns
    -------
    float32 ndarray of shape (N, T, F)
    """
    X = _to_numpy(in_column_order(X, column_names(X)))
    is_ragged_array = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    if isinstance(X, list | tuple) or is_ragged_array:
        X = _stack_series(X)
    check_size(getattr(X, "shape", ()))
    X = _as_floats(X, "X")
    if X.ndim == 2:
        X = X[:, None]
    if X.ndim != 3 or not X.size:
        raise InputError(f"X has shape {X.shape}: it must be {LAYOUT}, with at least one of each.")
    if np.isinf(X).any():
        patient, step, feature = np.argwhere(np.isinf(X))[0]
        raise InputError(
            f"X[{patient}, {step}, {feature}] is infinite, or beyond 3e38. Put NaN where there is "
            "no true value."
        )
    return np.ascontiguousarray(X)


def _as_pair(content: Any) -> tuple[Any, Any]:
    """Take X and y out of their container. y is None if it is absent."""
    if isinstance(content, Mapping):
        keys = {str(key).lower(): key for key in content}
        if set(keys) == {"x"}:
            return content[keys["x"]], None
        if set(keys) == {"x", "y"}:
            return content[keys["x"]], content[keys["y"]]
    if getattr(content, "ndim", 0) == 3:
        return content, None
    if isinstance(content, tuple) and len(content) == 1:
        return content[0], None
    if isinstance(content, tuple | list) and len(content) == 2:
        return content[0], content[1]
    size = f" of {len(content)} items" if isinstance(content, tuple | list | dict) else ""
    raise InputError(
        f"it holds a {type(content).__name__}{size}, not the pair (X, y). Save that pair, or "
        "return it from load_dataset in utils.py."
    )


def _to_numpy(item: Any) -> Any:
    """Convert a tensor, a pandas object or a masked array. Anything else is returned as it is."""
    if hasattr(item, "detach"):  # a tensor
        return item.detach().cpu().float().numpy()
    if isinstance(item, pd.DataFrame | pd.Series):
        return item.to_numpy()
    if np.ma.isMaskedArray(item):
        return np.where(item.mask, np.nan, item.data)
    return item


def _as_floats(item: Any, name: str, dtype: type = np.float32) -> np.ndarray:
    """Convert an array-like to floats. Error messages call it `name`."""
    item = _to_numpy(item)

    # Estimate the size from the first element at each level, before anything is copied.
    shape: list[int] = []
    innermost = item
    while _is_nonempty_sequence(innermost) and len(shape) < MAX_NESTING:
        shape.append(len(innermost))
        innermost = innermost[0]
    shape.extend(getattr(innermost, "shape", ()))
    check_size(tuple(shape))

    try:
        if _is_nonempty_sequence(innermost):
            raise ValueError("its lists are nested too deeply")
        array = np.asarray(item)
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        if array.dtype.kind in "cmMV":  # complex numbers, durations, dates and records
            raise ValueError(f"it holds {array.dtype} values")
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(dtype, copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} is not an array of numbers ({str(error)[:120]}). Use numbers alone, with NaN "
            "where there is none."
        ) from None


def _is_nonempty_sequence(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) > 0


def _stack_series(patients: Any) -> np.ndarray:
    """Stack each patient's [T, F] series into one array, padding the shorter ones with NaN."""
    all_series = []
    n_steps = 0
    n_features = 0
    for i, patient in enumerate(patients):
        series = _as_floats(patient, f"X[{i}]")
        if series.ndim not in (1, 2):
            raise InputError(f"X[{i}] has shape {series.shape}: X must be {LAYOUT}.")
        if series.size:
            series = np.atleast_2d(series)
            if n_features == 0:
                n_features = series.shape[1]
            if series.shape[1] != n_features:
                raise InputError(
                    f"X[{i}] has {series.shape[1]} features but earlier patients have "
                    f"{n_features}. Each patient must be [time steps, features], with NaN for an "
                    "absent lab."
                )
            n_steps = max(n_steps, len(series))
            check_size((len(patients), n_steps, n_features))
        all_series.append(series)
    X = np.full((len(all_series), n_steps, n_features), np.nan, np.float32)
    for i, series in enumerate(all_series):
        if series.size:
            X[i, : len(series)] = series
    return X


def _as_outcomes(y: Any, n_patients: int) -> np.ndarray:
    """Convert y to [N] floats, or to [N, 2] floats for survival."""
    field_names = getattr(getattr(y, "dtype", None), "names", None)
    if field_names and len(field_names) == 2:
        # This is a structured array, as in scikit-survival. Its boolean field is the event.
        event_first = sorted(field_names, key=lambda name: y.dtype[name].kind != "b")
        y = np.column_stack([y[name] for name in event_first])
    y = _as_floats(y, "y", np.float64)
    if np.isinf(y).any():
        row = np.argwhere(np.isinf(y))[0, 0]
        raise InputError(f"y[{row}] is infinite. Give a true value.")
    has_two_columns = y.ndim == 2 and y.shape[1] == 2
    if has_two_columns and (len(y) > 1 or n_patients == 1):  # [1, 2] may be two patients' outcomes
        return y
    is_vector = y.ndim > 0 and y.size == max(y.shape)
    if not is_vector:
        raise InputError(
            f"y has shape {y.shape}: it must be one outcome for each patient or, for survival, "
            "[patients, 2]."
        )
    return y.ravel()
