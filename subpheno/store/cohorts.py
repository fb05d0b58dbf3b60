"""A dataset: `<name>.pkl`, `<name>.csv` and `<name>.json`."""

import logging
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from subpheno.schema.cohort_settings import Dialect
from subpheno.schema.data import Cohort, Description
from subpheno.schema.errors import InputError, about
from subpheno.sources.covariates import covariates
from subpheno.sources.sheets import read_sheet
from subpheno.store.arrays import LAYOUT, as_dataset, without_padding, zeros_are_values
from subpheno.store.files import digest, read_json, write_csv, write_json
from subpheno.store.outputs import lock
from subpheno.store.pickles import read_pickle, write_pickle

log = logging.getLogger(__name__)
Loader = Callable[[Path], Any]  # a `load_dataset`

DATASET = Path("dataset")
SUFFIXES = (".csv", ".json", ".pkl")  # in the order of writing: no pickle, no dataset


def check_free(path: Path) -> None:
    """Refuse to overwrite a dataset. Call it before the work, so that the refusal is quick."""
    for taken in (path.with_suffix(suffix) for suffix in reversed(SUFFIXES)):
        if taken.exists():
            raise InputError(
                f"{taken} exists. Choose another --name, or pass --overwrite to replace it."
            )


def write_cohort(path: Path, cohort: Cohort) -> None:
    """Write `path`, a `.pkl`, and its two companions. A failure leaves the old dataset whole."""
    provenance = cohort.description.provenance | {"ids": _id_hashes(cohort.table)}
    description = replace(cohort.description, provenance=provenance)
    with lock(path.parent), TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        write_csv(staged.with_suffix(".csv"), cohort.table)
        write_json(staged.with_suffix(".json"), asdict(description))
        write_pickle(staged, (cohort.X, cohort.y))
        path.unlink(missing_ok=True)
        for suffix in SUFFIXES:
            staged.with_suffix(suffix).replace(path.with_suffix(suffix))


def read_arrays(path: Path, loader: Loader | None) -> tuple[np.ndarray, np.ndarray | None]:
    if not path.exists():
        raise InputError(
            f"{path}: no such file. Save your (X, y) there, or build it with 00_build_cohort.py."
        )
    content = (loader or read_pickle)(path)
    with about(path):
        return as_dataset(content)


def read_cohort(path: Path, loader: Loader | None) -> Cohort:
    """The arrays as they were saved, with what the two optional files add."""
    X, y = read_arrays(path, loader)
    description = _read_description(path.with_suffix(".json"), X.shape)
    return Cohort(X, y, _read_table(path.with_suffix(".csv"), len(X), description), description)


def unpadded(cohort: Cohort, zeros: str | None = None) -> Cohort:
    """Blank out zero padding. `zeros` settles it where the dataset's description does not."""
    zeros = cohort.description.zeros or zeros
    zeros = zeros or ("values" if zeros_are_values(cohort.X) else "padding")
    X, padded = without_padding(cohort.X) if zeros == "padding" else (cohort.X, 0)
    if padded:
        log.info(f"{padded:,} records begin or end with steps of all zeros, read as padding.")
    return replace(cohort, X=X, description=replace(cohort.description, zeros=zeros))


def _read_table(path: Path, n: int, description: Description) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame({"id": np.arange(n)})
    table = covariates(read_sheet(path, ["id"], Dialect()))
    if len(table) != n:
        raise InputError(
            f"{path}: {len(table):,} rows, but X has {n:,} patients. It needs a row a patient, in "
            "X's order. Correct it, or move it away if it belongs to another dataset."
        )
    written, found = description.provenance.get("ids"), _id_hashes(table)
    if written and written != found and written[1:] == found[1:]:
        raise InputError(f"{path}: its rows were sorted and no longer follow X. Undo the sorting.")
    return table


def _id_hashes(table: pd.DataFrame) -> list[str]:
    """Of the ids in order and as a set: they show a table that was sorted in a spreadsheet."""
    ids = table["id"].astype(str).tolist()
    return [digest(ids), digest(sorted(ids))]


def _read_description(path: Path, shape: tuple[int, ...]) -> Description:
    if not path.exists():
        return Description()
    given = {
        key.strip().lower(): value for key, value in read_json(path).items() if value is not None
    }
    given = {"features": given.get("feature_names", [])} | given
    with about(path):
        description = Description(
            **{f.name: given[f.name] for f in fields(Description) if f.name in given}
        )
        for key in ("features", "units"):
            if (n := len(getattr(description, key))) not in (0, shape[2]):
                swapped = ", which looks transposed" if n == shape[1] else ""
                raise InputError(
                    f"it lists {n} {key}, but X is {shape}{swapped}: X must be {LAYOUT}. Correct "
                    "one of them, or move this file away if it belongs to another dataset."
                )
    return description
