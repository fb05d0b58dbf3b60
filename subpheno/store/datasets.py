"""A dataset, `<name>.pkl`, `<name>.csv` and `<name>.json`, and its split."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import LAYOUT, as_dataset, cohort_without_codes, cohort_without_padding
from subpheno.cohort.sources.sheets import covariates, read_sheet
from subpheno.data import MIN_TRAINING, SPLITS, Cohort, Description
from subpheno.errors import InputError, errors_about
from subpheno.sampling import draw_split
from subpheno.settings import DataFiles, Dialect
from subpheno.store.files import digest, lock, read_json, write_csv, write_json
from subpheno.store.pickles import read_pickle, write_pickle
from subpheno.study import Study, outcomes_of

log = logging.getLogger(__name__)
Loader = Callable[[Path], Any]  # a `load_dataset`
DATASET = Path("dataset")
SUFFIXES = (".csv", ".json", ".pkl")  # in the order of writing: no pickle, no dataset
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "valid",
    "validation": "valid",
    "tuning": "valid",
    "testing": "test",
    "held_out": "test",
}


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
    with errors_about(path):
        return as_dataset(content)


def read_cohort(path: Path, loader: Loader | None) -> Cohort:
    """The arrays as they were saved, with what the two optional files add."""
    X, y = read_arrays(path, loader)
    description = _read_description(path.with_suffix(".json"), X.shape)
    return Cohort(X, y, _read_table(path.with_suffix(".csv"), len(X), description), description)


def _read_table(path: Path, n: int, description: Description) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame({"id": np.arange(n)})
    try:
        table = covariates(read_sheet(path, ["id"], Dialect()))
    except InputError as error:  # the flags of step 00 are of no use here
        raise InputError(re.sub(r", or pass .*", ".", str(error))) from None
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
    with errors_about(path):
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


def read_study(files: DataFiles, loader: Loader | None) -> Study:
    path = Path(files.input_path, files.filename_data)
    cohort = read_cohort(path, loader)
    with errors_about(path):
        outcome, supervision = outcomes_of(cohort, files.outcome_type)
    strata = supervision.strata
    from_files, from_column = _split_files(cohort, files, loader), _split_column(cohort, path)
    if from_files is not None and from_column is not None and (from_files != from_column).any():
        raise InputError(
            f"{path.with_suffix('.csv')}: its split column and the split files disagree, first in "
            f"data row {(from_files != from_column).argmax() + 1}. Keep one of the two."
        )
    cohort = cohort_without_padding(cohort)
    split = from_column if from_files is None else from_files
    if split is None:
        split = draw_split(strata, cohort.unit, files.split_seed)
    elif "valid" not in split:
        train = np.flatnonzero(split == "train")
        drawn = draw_split(strata[train], cohort.patient[train], files.split_seed)
        split[train[drawn == "valid"]] = "valid"
    unsupervised = ["none"] * (supervision is not outcome)
    identity = digest(cohort.X, outcome.y, split, *unsupervised)
    study = Study(cohort_without_codes(cohort), outcome, supervision, split, identity)
    _check_split(study, path)
    return study


def _split_column(cohort: Cohort, path: Path) -> np.ndarray | None:
    if "split" not in cohort.table:
        return None
    written = cohort.table["split"]
    split = written.str.lower().map(SPLIT_NAMES)
    if split.isna().any():
        row = split.isna().argmax()
        raise InputError(
            f"{path.with_suffix('.csv')}: split is {written[row]!r} in data row {row + 1}. Write "
            "train, valid or test."
        )
    return split.to_numpy("U5")


def _split_files(cohort: Cohort, files: DataFiles, loader: Loader | None) -> np.ndarray | None:
    """Find the rows of ready-made splits by content. Identical rows are handed out in order."""
    paths = {}
    for name in SPLITS:
        given, default = (getattr(f, f"filename_{name}") for f in (files, DataFiles()))
        spellings = [given, f"data_{name}.pkl"] if given == default else [given]
        found = [path for one in spellings if (path := Path(files.input_path, one)).exists()]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} are both there. Keep one of the two.")
        if found or given != default:
            paths[name] = found[0] if found else Path(files.input_path, given)
    if not paths:
        return None
    free = defaultdict(list)
    y = np.zeros(len(cohort.X)) if cohort.y is None else cohort.y
    for row in reversed(range(len(y))):
        free[_content(cohort.X[row], y[row])].append(row)
    split = np.full(len(y), "", "U5")
    for name, path in paths.items():
        X, outcomes = read_arrays(path, loader)
        if outcomes is None and cohort.y is not None:
            raise InputError(f"{path}: it has no y. A ready-made split is the pair (X, y).")
        for i, key in enumerate(
            map(_content, X, np.zeros(len(X)) if outcomes is None else outcomes)
        ):
            if key not in free:
                raise InputError(
                    f"{path}: its row {i} is not in {files.filename_data}. Save the splits from "
                    "the same arrays, or move them away to have a split drawn."
                )
            if not free[key]:
                raise InputError(
                    f"{path}: its row {i} is a patient who is already in a split. A patient in "
                    "two splits leaks outcomes: put each in one."
                )
            split[free[key].pop()] = name
    if (rest := split == "").any():
        name = next((name for name in ("train", "test", "valid") if name not in paths), "test")
        log.info(f"{rest.sum():,} patients are in no split file: they count as {name} patients.")
        split[rest] = name
    return split


def _content(series: np.ndarray, outcome: Any) -> str:
    """The same for equal rows, whatever their padding and whichever NaN they hold."""
    used = np.flatnonzero(np.nan_to_num(series).any(axis=1))
    values = series[: used[-1] + 1 if len(used) else 0] + np.float32(0)  # -0 becomes 0
    return digest(np.where(np.isnan(values), np.float32("inf"), values), outcome.tolist())


def _check_split(study: Study, path: Path) -> None:
    places = pd.DataFrame({"patient": study.cohort.patient, "split": study.split}).drop_duplicates()
    if len(twice := places.index[places["patient"].duplicated()]):
        name = study.cohort.table.iloc[twice[0]]
        raise InputError(
            f"{path.with_suffix('.csv')}: patient {name.get('patient', name['id'])!r} is in two "
            "splits, by name or as identical rows, which leaks outcomes. Put all their rows in one."
        )
    train, valid, test = (study.rows(name) for name in SPLITS)
    if len(train) < MIN_TRAINING or not len(valid) or not len(test):
        raise InputError(
            f"{path}: too few patients for the split: {len(train)} train, {len(valid)} valid and "
            f"{len(test)} test patients have a measurement. It takes {MIN_TRAINING}, 1 and 1, and "
            "hundreds for groups worth reporting."
        )
    if study.supervision.present and not study.supervision[train].varies:
        raise InputError(
            f"{path}: y is {study.outcome.y[train].flat[0]:g} for every training patient. Add "
            "patients with the other outcome, or change the split."
        )
