"""Atomic writing and checked reading of files, and the hashes that record their provenance."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from filelock import FileLock
from scipy import sparse

from subpheno import __version__
from subpheno.errors import InputError

FORMAT = 3  # the version of the file format of ensemble members and frozen models
LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "torch", "duckdb", "statsmodels", "shap")
# Text that a spreadsheet would run as a formula. A signed number is not one.
SPREADSHEET_FORMULA = re.compile(r"\s*(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)[=+\-@]|[\t\r]")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it has been written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically."""
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON, in which NumPy values become plain ones and NaN becomes null."""
    text_with_nan = json.dumps(content, default=lambda value: value.tolist())
    plain_content = json.loads(text_with_nan, parse_constant=lambda _: None)
    text = json.dumps(plain_content, indent=2, ensure_ascii=False) + "\n"
    write_bytes(path, text.encode())


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object. Any other content raises an `InputError`."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid JSON ({error}). Correct it or make it again."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, not an object in {{ }}.")
    return content


def check_format(path: Path, content: dict[str, Any]) -> None:
    """Refuse the content of a file whose `format` this version cannot read."""
    if content.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: format {content.get('format')!r}, but this version reads up to format "
            f"{FORMAT}. Upgrade subpheno."
        )


def write_npz(path: Path, content: dict[Any, Any]) -> None:
    """Write the arrays in nested dicts, under names like "weights/encoder.lstm.bias"."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **_flatten(content))


def _flatten(nested: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested dicts, joining their keys with slashes."""
    flat = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat.update(_flatten(value, f"{prefix}{key}/"))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def write_sparse(path: Path, matrix: sparse.sparray) -> None:
    """Write a matrix in CSR form, as `scipy.sparse.load_npz` reads it."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        sparse.save_npz(file, matrix.tocsr())


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Read all the arrays of an `.npz` file, without unpickling anything."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: damaged ({error}). Copy it or make it again.") from None


def section(arrays: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """Select the arrays that `write_npz` saved under `name`, and drop that prefix."""
    prefix = f"{name}/"
    return {
        key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
    }


def write_csv(path: Path, table: pd.DataFrame, encoding: str = "utf-8") -> None:
    """Write a table, with an apostrophe before any text that a spreadsheet would run."""
    escaped = table.rename(columns=_escape_formula)
    for position, dtype in enumerate(escaped.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped.isetitem(position, escaped.iloc[:, position].map(_escape_formula))
    with atomic_path(path) as partial:
        escaped.to_csv(partial, index=False, encoding=encoding)


def _escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> _escape_formula("=1+1"), _escape_formula("-0.5"), _escape_formula("sodium")
    ("'=1+1", '-0.5', 'sodium')
    """
    if isinstance(cell, str) and SPREADSHEET_FORMULA.match(cell):
        return f"'{cell}"
    return cell


def digest(*parts: Any) -> str:
    """Return a short hash of arrays, tables, the contents of files, and values that JSON holds."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(part, pd.DataFrame):
            column_hashes = [pd.util.hash_array(column.to_numpy()) for _, column in part.items()]
            hasher.update(digest(list(part), *column_hashes).encode())
        elif isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype}{part.shape}".encode())
            hasher.update(np.ascontiguousarray(part).data)
        else:
            hasher.update(json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


@cache
def versions() -> dict[str, str]:
    """Return the versions of this package and of the libraries that affect its results."""
    return {"subpheno": __version__} | {name: version(name) for name in LIBRARIES}


def lock(folder: Path) -> FileLock:
    """Return the lock to hold while replacing files in `folder`, so that runs do not collide."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")
