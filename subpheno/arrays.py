"""Whatever a user passes as a dataset, checked once and turned into X and y."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import Cohort, check_size
from subpheno.errors import InputError
from subpheno.patients import BLOCK

log = logging.getLogger(__name__)
NINES = (99, 999, 9999, 99_999, 999_999, 9_999_999, 99.9, 999.9, 999.99, 9999.9, 888, 8888)
MISSING_CODES = np.array(
    [-1, -9, *NINES, *(-code for code in NINES)]
)  # for a value that is missing
LAYOUT = "[patients, time steps, features]"


def as_dataset(content: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """X as [N, T, F] float32, and y as [N] or [N, 2] floats, or None."""
    if isinstance(content, Mapping) and {str(key).lower() for key in content} in (
        {"x"},
        {"x", "y"},
    ):
        named = {str(key).lower(): value for key, value in content.items()}
        content = named["x"], named.get("y")
    elif getattr(content, "ndim", 0) == 3:
        content = content, None
    elif isinstance(content, tuple) and len(content) == 1:
        content = content[0], None
    if not isinstance(content, tuple | list) or len(content) != 2:
        size = f" of {len(content)} items" if isinstance(content, tuple | list | dict) else ""
        raise InputError(
            f"it holds a {type(content).__name__}{size}, not the pair (X, y). Save that pair, or "
            "return it from load_dataset in utils.py."
        )
    X = as_series(content[0])
    y = None if content[1] is None else _as_outcomes(content[1], len(X))
    if y is not None and len(y) != len(X):
        hint = (
            "which looks transposed: it must be"
            if len(y) in X.shape
            else "and needs an outcome for each row of"
        )
        raise InputError(
            f"X has {len(X)} patients but y has {len(y)}. X is {X.shape}, {hint} {LAYOUT}."
        )
    return X, y


def as_series(X: Any) -> np.ndarray:
    """Series of unequal length are padded with NaN. A flat [N, F] table is one time step."""
    X = _plain(X)
    if isinstance(X, list | tuple) or (
        isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    ):
        X = _stack(X)
    check_size(getattr(X, "shape", ()))
    X = _floats(X, "X")
    X = X[:, None] if X.ndim == 2 else X
    if X.ndim != 3 or not X.size:
        raise InputError(f"X has shape {X.shape}: it must be {LAYOUT}, with at least one of each.")
    if np.isinf(X).any():
        patient, step, feature = np.argwhere(np.isinf(X))[0]
        raise InputError(
            f"X[{patient}, {step}, {feature}] is infinite, or beyond 3e38. Put NaN where there is "
            "no true value."
        )
    return np.ascontiguousarray(X)


def zeros_are_values(X: np.ndarray) -> bool:
    """Whether time steps of all zeros are to be expected: if they occur inside records, or if every
    feature is a flag or a count that is often 0."""
    zero, inside = _zero_steps(X)
    if X.shape[1] == 1 or (zero & inside).sum() > 0.01 * inside.sum():
        return True
    live = X[:BLOCK][inside[:BLOCK]]
    return bool(
        zero.any()
        and len(live)
        and (live == 0).mean(axis=0).min() > 0.05
        and not np.nan_to_num(live % 1).any()
    )


def missing_codes(values: np.ndarray) -> list[float]:
    """The codes like -999 or 9999 among one lab's values. They lie far from all its other values.

    >>> missing_codes(np.array([1.2, -999, 0.8, 9999])), missing_codes(np.array([420, 999, 1100]))
    ([-999.0, 9999.0], [])
    """
    codes = MISSING_CODES.astype(values.dtype) if values.dtype.kind == "f" else MISSING_CODES
    if (
        not len(values)
        or not np.isin([np.fmin.reduce(values), np.fmax.reduce(values)], codes).any()
    ):
        return []
    is_code = np.isin(values, codes)
    others = values[~is_code & ~np.isnan(values)]
    found = []
    for code, n in zip(*np.unique(values[is_code], return_counts=True), strict=True):
        if not len(others):
            far = abs(code) >= 999
        elif code in (-1, -9):  # unless the lab is a score, in which these are grades
            graded = len(np.unique(others)) <= 15 and not (others % 1).any()
            far = others.min() > 9 if graded else others.min() >= 0
        else:
            edge = max(0, others.max() if code > 0 else -others.min())
            far = abs(code) > (1.5 if n >= 3 or abs(code) > 1000 else 5) * edge
        found += [float(code)] * bool(far)
    return found


def values_without_codes(values: np.ndarray) -> np.ndarray:
    """One lab's or covariate's values, with NaN for its `missing_codes`."""
    return np.where(np.isin(values, missing_codes(values)), np.nan, values)


def without_codes(
    X: np.ndarray, limits: np.ndarray | None = None
) -> tuple[np.ndarray, Counter[float]]:
    """Codes for missing become NaN. Also: how many cells had each.

    With a study's [2, F] `limits`, a code is one beyond them, so that the batch does not matter.
    """
    counts, cleaned = Counter[float](), X
    ends = np.fmin.reduce(X, axis=(0, 1)), np.fmax.reduce(X, axis=(0, 1))
    for f in np.flatnonzero((ends[0] <= -1) | (ends[1] >= 99)):  # else it holds none
        series = X[:, :, f]
        if limits is None:
            codes = np.array(missing_codes(series.ravel()), X.dtype)
        else:
            codes = MISSING_CODES[
                ((limits[0, f] > MISSING_CODES) & ((MISSING_CODES < -9) | (limits[0, f] >= 0)))
                | (1.2 * limits[1, f] < MISSING_CODES)
            ]
            codes = codes[(codes < 0) | (codes > 100)].astype(X.dtype)  # a lone 99 may be true
        if len(codes) and (hit := np.isin(series, codes)).any():
            cleaned = X.copy() if cleaned is X else cleaned
            cleaned[:, :, f][hit] = np.nan
            counts.update(dict(zip(*np.unique(series[hit], return_counts=True), strict=True)))
    return cleaned, counts


def cohort_without_codes(cohort: Cohort, limits: np.ndarray | None = None) -> Cohort:
    X, counts = without_codes(cohort.X, limits)
    for code, n in counts.items():
        log.info(f"{n:,} cells hold {code:g}, read as a code for unmeasured.")
    return replace(cohort, X=X)


def pad_steps(X: np.ndarray, steps: int) -> np.ndarray:
    """With unmeasured time steps added, up to so many."""
    short = steps - X.shape[1]
    return np.pad(X, [(0, 0), (0, short), (0, 0)], constant_values=np.nan) if short else X


def without_padding(X: np.ndarray) -> tuple[np.ndarray, int]:
    """Steps of all zeros before or after a record become NaN. Also: how many patients had any."""
    zero, inside = _zero_steps(X)
    padding = zero & ~inside
    if padding.any():
        X = np.where(padding[:, :, None], np.float32("nan"), X)
    return X, int(padding.any(axis=1).sum())


def _zero_steps(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, T] which steps hold zeros alone, and which lie between a record's other values."""
    live = np.asarray(((X > 0) | (X < 0)).any(axis=2))
    inside = (live.cumsum(axis=1) > 0) & (live[:, ::-1].cumsum(axis=1)[:, ::-1] > 0)
    return ~live & (X == 0).all(axis=2), inside


def _plain(item: Any) -> Any:
    if hasattr(item, "detach"):  # a tensor
        return item.detach().cpu().float().numpy()
    if isinstance(item, pd.DataFrame | pd.Series):
        return item.to_numpy()
    return np.where(item.mask, np.nan, item.data) if np.ma.isMaskedArray(item) else item


def _floats(item: Any, name: str, dtype: type = np.float32) -> np.ndarray:
    inner = item = _plain(item)
    shape: list[int] = []
    while isinstance(inner, list | tuple) and inner and len(shape) < 4:  # before anything is copied
        shape.append(len(inner))
        inner = inner[0]
    check_size((*shape, *getattr(inner, "shape", ())))
    try:
        if isinstance(inner, list | tuple) and inner:
            raise ValueError("its lists are nested too deeply")
        array = np.asarray(item)
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array)
        if array.dtype.kind in "cmMV":
            raise ValueError(f"it holds {array.dtype} values")
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(dtype, copy=False)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} is not an array of numbers ({str(error)[:120]}). Use numbers alone, with NaN "
            "where there is none."
        ) from None


def _stack(patients: Any) -> np.ndarray:
    series, longest, width = [], 0, None
    for i, patient in enumerate(patients):
        values = _floats(patient, f"X[{i}]")
        if values.ndim not in (1, 2):
            raise InputError(f"X[{i}] has shape {values.shape}: X must be {LAYOUT}.")
        if values.size:
            values = np.atleast_2d(values)
            width, longest = width or values.shape[1], max(longest, len(values))
            if values.shape[1] != width:
                raise InputError(
                    f"X[{i}] has {values.shape[1]} features but earlier patients have {width}. "
                    "Each patient must be [time steps, features], with NaN for an absent lab."
                )
            check_size((len(patients), longest, width))
        series.append(values)
    X = np.full((len(series), longest, width or 0), np.nan, np.float32)
    for row, values in zip(X, series, strict=True):
        if values.size:
            row[: len(values)] = values
    return X


def _as_outcomes(y: Any, patients: int) -> np.ndarray:
    if len(names := getattr(getattr(y, "dtype", None), "names", None) or ()) == 2:
        y = np.column_stack(
            [y[name] for name in sorted(names, key=lambda n: y.dtype[n].kind != "b")]
        )
    y = _floats(y, "y", np.float64)
    if np.isinf(y).any():
        raise InputError(f"y[{np.argwhere(np.isinf(y))[0, 0]}] is infinite. Give a true value.")
    if y.ndim == 2 and y.shape[1] == 2 and (len(y) > 1 or patients == 1):
        return y
    if y.ndim == 0 or y.size != max(y.shape):
        raise InputError(
            f"y has shape {y.shape}: it must be one outcome a patient or, for survival, "
            "[patients, 2]."
        )
    return y.ravel()


def cohort_without_padding(cohort: Cohort, zeros: str | None = None) -> Cohort:
    """Blank out zero padding. `zeros` settles it where the dataset's description does not."""
    zeros = cohort.description.zeros or zeros
    zeros = zeros or ("values" if zeros_are_values(cohort.X) else "padding")
    X, padded = without_padding(cohort.X) if zeros == "padding" else (cohort.X, 0)
    if padded:
        log.info(f"{padded:,} records begin or end with steps of all zeros, read as padding.")
    return replace(cohort, X=X, description=replace(cohort.description, zeros=zeros))
