"""Writing that never leaves half a file, and the records that say where a file came from."""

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

FORMAT = 2  # of members and frozen models
LIBRARIES = ("numpy", "pandas", "scipy", "scikit-learn", "torch", "duckdb", "statsmodels", "shap")
FORMULA = re.compile(r"\s*(?![-+]?[\d.]+(?:[eE][-+]?\d+)?$)[=+\-@]|[\t\r]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written whole."""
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
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    """Strict JSON: NumPy values become plain ones, and NaN becomes null."""
    text = json.dumps(content, default=lambda value: value.tolist())
    plain = json.loads(text, parse_constant=lambda _: None)
    write_bytes(path, (json.dumps(plain, indent=2, ensure_ascii=False) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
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
    if content.get("format") not in range(1, FORMAT + 1):
        raise InputError(
            f"{path}: format {content.get('format')!r}, but this version reads up to format "
            f"{FORMAT}. Upgrade subpheno."
        )


def write_npz(path: Path, content: dict[Any, Any]) -> None:
    """Arrays from nested dicts, named like "weights/encoder.lstm.bias"."""

    def flatten(node: Any, name: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(node, dict):
            yield name[1:], node
            return
        for key, child in node.items():
            yield from flatten(child, f"{name}/{key}")

    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, **dict(flatten(content, "")))


def write_sparse(path: Path, matrix: sparse.sparray) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        sparse.save_npz(file, matrix.tocsr())


def read_npz(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: damaged ({error}). Copy it or make it again.") from None


def section(arrays: dict[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    """The arrays under `name`, without that prefix."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.rename(columns=_as_text)
    for position, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, safe.iloc[:, position].map(_as_text))
    with replacing(path) as partial:
        safe.to_csv(partial, index=False)


def _as_text(cell: Any) -> Any:
    """
    >>> _as_text("=1+1"), _as_text("-0.5"), _as_text("sodium")
    ("'=1+1", '-0.5', 'sodium')
    """
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def digest(*parts: Any) -> str:
    """A short hash of arrays, tables, files and plain values."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            with part.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        elif isinstance(part, pd.DataFrame):
            rows = [pd.util.hash_array(column.to_numpy()) for _, column in part.items()]
            total.update(digest(list(part), *rows).encode())
        elif isinstance(part, np.ndarray):
            total.update(f"{part.dtype}{part.shape}".encode())
            total.update(np.ascontiguousarray(part).data)
        else:
            total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()[:16]


@cache
def versions() -> dict[str, str]:
    return {"subpheno": __version__} | {name: version(name) for name in LIBRARIES}


def lock(folder: Path) -> FileLock:
    """Held while files in `folder` are swapped, so that parallel calls do not collide."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")
