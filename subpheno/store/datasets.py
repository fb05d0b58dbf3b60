"""Reading and writing a dataset, which is `<name>.pkl`, `<name>.csv` and `<name>.json`."""

from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import (
    LAYOUT,
    as_dataset,
    cohort_without_codes,
    cohort_without_padding,
    values_without_codes,
)
from subpheno.cohort.reading.covariates import covariate_name, read_covariate
from subpheno.cohort.reading.sheets import read_sheet
from subpheno.data import Cohort, Description
from subpheno.errors import InputError, errors_about
from subpheno.settings.files import DataFiles
from subpheno.settings.sources import Dialect
from subpheno.store.columns import read_display_names
from subpheno.store.files import digest, lock, read_json, write_csv, write_json
from subpheno.store.pickles import read_pickle, write_pickle
from subpheno.store.splits import check_split, complete_split, read_given_split
from subpheno.study import Study, outcomes_of

Loader = Callable[[Path], Any]  # the user's `load_dataset`
DATASET = Path("dataset")
# In the order of writing. The pickle comes last, because a dataset only exists once it does.
SUFFIXES = (".csv", ".json", ".pkl")
EXCLUDED_SUFFIX = ".excluded.csv"


def check_not_exists(path: Path) -> None:
    """Refuse to overwrite a dataset. Call it before the work, so that the refusal is quick."""
    for suffix in reversed(SUFFIXES):
        file = path.with_suffix(suffix)
        if file.exists():
            raise InputError(
                f"{file} exists. Choose another --name, or pass --overwrite to replace it."
            )


def write_cohort(path: Path, cohort: Cohort) -> None:
    """Write the `.pkl` file `path` and its two companions. A failure leaves the old ones whole."""
    provenance = cohort.description.provenance | {"ids": _id_hashes(cohort.table)}
    description = replace(cohort.description, provenance=provenance)
    with lock(path.parent), TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        write_csv(staged.with_suffix(".csv"), cohort.table)
        write_json(staged.with_suffix(".json"), asdict(description))
        write_pickle(staged, (cohort.X, cohort.y))
        path.unlink(missing_ok=True)
        path.with_suffix(EXCLUDED_SUFFIX).unlink(missing_ok=True)
        if cohort.excluded is not None and len(cohort.excluded):
            write_csv(path.with_suffix(EXCLUDED_SUFFIX), cohort.excluded)
        for suffix in SUFFIXES:
            staged.with_suffix(suffix).replace(path.with_suffix(suffix))


def read_arrays(path: Path, loader: Loader | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Read X and y, as `as_dataset` returns them, with the user's loader or else `read_pickle`."""
    if not path.exists():
        raise InputError(
            f"{path}: no such file. Save your (X, y) there, or build it with 00_build_cohort.py."
        )
    load = loader or read_pickle
    content = load(path)
    with errors_about(path):
        return as_dataset(content)


def read_cohort(path: Path, loader: Loader | None) -> Cohort:
    """Read the arrays as they were saved, with the optional `.csv` and `.json` files."""
    X, y = read_arrays(path, loader)
    description = read_description(path)
    with errors_about(path.with_suffix(".json")):
        _check_one_per_feature("features", description.features, X.shape)
        _check_one_per_feature("units", description.units, X.shape)
    display_names = description.display_names | read_display_names(path)
    description = replace(description, display_names=display_names)
    table = _read_table(path.with_suffix(".csv"), len(X), description)
    return Cohort(X, y, table, description)


def read_study(files: DataFiles, loader: Loader | None) -> Study:
    """Read a dataset and prepare it for fitting.

    Parameters
    ----------
    files : DataFiles
        Where the dataset and any split files are, the type of outcome and the seed of the split.
    loader : callable or None
        The user's `load_dataset`.

    Returns
    -------
    Study
        Its cohort has NaN in place of padding and missing-value codes. Its split is the one that
        the user gave, or else a random one.
    """
    path = Path(files.input_path, files.filename_data)
    cohort = read_cohort(path, loader)
    with errors_about(path):
        outcome, supervision = outcomes_of(cohort, files.outcome_type)
    given_split = read_given_split(cohort, files, partial(read_arrays, loader=loader))
    cohort = cohort_without_padding(cohort)
    split = complete_split(given_split, cohort, supervision.strata, files.split_seed)

    hashed: list[Any] = [cohort.X, outcome.y, split]
    if supervision is not outcome:
        hashed.append("none")
    study_id = digest(*hashed)
    study = Study(cohort_without_codes(cohort), outcome, supervision, split, study_id)
    check_split(study, path)
    return study


def read_excluded(dataset: Path, description: Description) -> pd.DataFrame | None:
    """Read the covariates of the patients whom step 00 excluded, if they belong to this dataset."""
    path = dataset.with_suffix(EXCLUDED_SUFFIX)
    if not path.exists():
        return None
    table = _read_covariates(path, description)
    n_excluded = sum(step["excluded"] for step in description.attrition)
    return table if len(table) == n_excluded else None


def _read_table(path: Path, n_patients: int, description: Description) -> pd.DataFrame:
    """Read the ids and covariates. With no file, the ids are the row numbers."""
    if not path.exists():
        return pd.DataFrame({"id": np.arange(n_patients)})
    try:
        table = _read_covariates(path, description)
    except InputError as error:  # The flags that it may suggest are those of step 00.
        raise InputError(error.message) from None
    if len(table) != n_patients:
        raise InputError(
            f"{path}: {len(table):,} rows, but X has {n_patients:,} patients. It needs a row for "
            "each patient, in X's order. Correct it, or move it away if it belongs to another "
            "dataset."
        )
    saved_hashes = description.provenance.get("ids")
    if saved_hashes:
        hashes = _id_hashes(table)
        same_ids = saved_hashes[1:] == hashes[1:]
        if same_ids and saved_hashes != hashes:
            raise InputError(
                f"{path}: its rows were sorted and no longer follow X. Undo the sorting."
            )
    return table


def _read_covariates(path: Path, description: Description) -> pd.DataFrame:
    """Read each column with its type, and without missing-value codes."""
    sheet = read_sheet(path, ["id"], Dialect())
    columns = {}
    for column in sheet.columns:
        name = covariate_name(sheet, column)
        if name in columns:
            raise InputError(f"{path}: two columns are named {name!r}. Rename or delete one.")
        values = read_covariate(sheet, column, name)
        if pd.api.types.is_numeric_dtype(values):
            stated_codes = description.missing_codes.get(name)
            values = pd.Series(values_without_codes(values.to_numpy(), stated_codes))
        columns[name] = values
    return pd.DataFrame(columns)


def _id_hashes(table: pd.DataFrame) -> list[str]:
    """Hash the ids in their order and then sorted, to reveal a table that was reordered."""
    ids = table["id"].astype(str).tolist()
    return [digest(ids), digest(sorted(ids))]


def read_description(dataset: Path) -> Description:
    """Read the `.json` file beside a dataset. Unknown keys and null values are ignored."""
    path = dataset.with_suffix(".json")
    if not path.exists():
        return Description()
    content = {
        key.strip().lower(): value for key, value in read_json(path).items() if value is not None
    }
    content.setdefault("features", content.get("feature_names", []))
    field_names = {field.name for field in fields(Description)}
    arguments = {key: value for key, value in content.items() if key in field_names}
    with errors_about(path):
        return Description(**arguments)


def _check_one_per_feature(key: str, items: list[str], shape: tuple[int, ...]) -> None:
    """Refuse a list in the description that is neither empty nor as long as X has features."""
    _, n_steps, n_features = shape
    if items and len(items) != n_features:
        hint = ", which looks transposed" if len(items) == n_steps else ""
        raise InputError(
            f"it lists {len(items)} {key}, but X is {shape}{hint}: X must be {LAYOUT}. Correct "
            "one of them, or move this file away if it belongs to another dataset."
        )
