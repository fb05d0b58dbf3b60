"""A dataset's split, which comes from a `split` column, from split files, or from a random draw."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.data import MIN_TRAINING, SPLITS, Cohort
from subpheno.errors import InputError
from subpheno.sampling import draw_split
from subpheno.settings.files import DataFiles
from subpheno.store.files import digest
from subpheno.study import Study

log = logging.getLogger(__name__)

ArrayReader = Callable[[Path], tuple[np.ndarray, np.ndarray | None]]  # reads a file's X and y
SPLIT_BY_SPELLING = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "tuning": "valid",
    "test": "test",
    "testing": "test",
    "held_out": "test",
}


def read_given_split(
    cohort: Cohort, files: DataFiles, read_arrays: ArrayReader
) -> np.ndarray | None:
    """Return the [N] split that the user gave in split files or in a column, or None."""
    table_path = Path(files.input_path, files.filename_data).with_suffix(".csv")
    from_files = _split_from_files(cohort, files, read_arrays)
    from_column = _split_from_column(cohort.table, table_path)
    if from_files is None:
        return from_column
    if from_column is not None:
        disagree = from_files != from_column
        if disagree.any():
            raise InputError(
                f"{table_path}: its split column and the split files disagree, first in "
                f"data row {disagree.argmax() + 1}. Keep one of the two."
            )
    return from_files


def complete_split(
    split: np.ndarray | None, cohort: Cohort, strata: np.ndarray, seed: int
) -> np.ndarray:
    """Draw whatever the user's split lacks.

    With no split, a whole one is drawn. If it has no validation patients, some of its training
    patients are relabelled in place.
    """
    if split is None:
        return draw_split(strata, cohort.unit, seed)
    if "valid" not in split:
        train = np.flatnonzero(split == "train")
        drawn = draw_split(strata[train], cohort.patient[train], seed)
        split[train[drawn == "valid"]] = "valid"
    return split


def check_split(study: Study, path: Path) -> None:
    """Refuse a split that shares a patient, is too small, or has only one outcome to train on."""
    memberships = pd.DataFrame({"patient": study.cohort.patient, "split": study.split})
    memberships = memberships.drop_duplicates()
    rows_in_second_split = memberships.index[memberships["patient"].duplicated()]
    if len(rows_in_second_split):
        row = study.cohort.table.iloc[rows_in_second_split[0]]
        patient_id = row.get("patient", row["id"])
        raise InputError(
            f"{path.with_suffix('.csv')}: patient {patient_id!r} is in two splits, by name or as "
            "identical rows, which leaks outcomes. Put all their rows in one."
        )
    train, valid, test = (study.rows(name) for name in SPLITS)
    if len(train) < MIN_TRAINING or not len(valid) or not len(test):
        raise InputError(
            f"{path}: too few patients for the split: {len(train)} train, {len(valid)} valid and "
            f"{len(test)} test patients have a measurement. The minimum is {MIN_TRAINING}, 1 and "
            "1, and hundreds for groups worth reporting."
        )
    if study.supervision.present and not study.supervision[train].varies:
        raise InputError(
            f"{path}: y is {study.outcome.y[train].flat[0]:g} for every training patient. Add "
            "patients with the other outcome, or change the split."
        )


def _split_from_column(table: pd.DataFrame, path: Path) -> np.ndarray | None:
    """Read the table's `split` column, if it has one."""
    if "split" not in table:
        return None
    spellings = table["split"]
    split = spellings.str.lower().map(SPLIT_BY_SPELLING)
    if split.isna().any():
        row = split.isna().argmax()
        raise InputError(
            f"{path}: split is {spellings[row]!r} in data row {row + 1}. Write "
            "train, valid or test."
        )
    return split.to_numpy("U5")


def _split_from_files(
    cohort: Cohort, files: DataFiles, read_arrays: ArrayReader
) -> np.ndarray | None:
    """Find the rows of any split files in the cohort by their content.

    Identical rows are matched in the order in which they occur.
    """
    paths = _split_paths(files)
    if not paths:
        return None
    unmatched_rows = defaultdict(list)  # by their hash
    for row, row_hash in enumerate(_row_hashes(cohort.X, cohort.y)):
        unmatched_rows[row_hash].append(row)
    for rows in unmatched_rows.values():
        rows.reverse()  # so that `pop` takes the first

    split = np.full(len(cohort.X), "", "U5")
    for name, path in paths.items():
        X, y = read_arrays(path)
        if y is None and cohort.y is not None:
            raise InputError(f"{path}: it has no y. A ready-made split is the pair (X, y).")
        for i, row_hash in enumerate(_row_hashes(X, y)):
            if row_hash not in unmatched_rows:
                raise InputError(
                    f"{path}: its row {i} is not in {files.filename_data}. Save the splits from "
                    "the same arrays, or move them away to have a split drawn."
                )
            if not unmatched_rows[row_hash]:
                raise InputError(
                    f"{path}: its row {i} is a patient who is already in a split. A patient in "
                    "two splits leaks outcomes: put each in one."
                )
            row = unmatched_rows[row_hash].pop()
            split[row] = name

    remaining = split == ""
    if remaining.any():
        without_file = [name for name in ("train", "test", "valid") if name not in paths]
        name = without_file[0] if without_file else "test"
        log.info(
            f"{remaining.sum():,} patients are in no split file: they count as {name} patients."
        )
        split[remaining] = name
    return split


def _split_paths(files: DataFiles) -> dict[str, Path]:
    """Map splits to their files. A file that the user named is listed even if it is absent."""
    paths = {}
    for name in SPLITS:
        filename = getattr(files, f"filename_{name}")
        default_filename = getattr(DataFiles(), f"filename_{name}")
        path = Path(files.input_path, filename)
        if filename != default_filename:
            paths[name] = path
            continue
        candidates = [path, Path(files.input_path, f"data_{name}.pkl")]
        existing = [candidate for candidate in candidates if candidate.exists()]
        if len(existing) > 1:
            raise InputError(
                f"{existing[0]} and {existing[1]} are both there. Keep one of the two."
            )
        if existing:
            paths[name] = existing[0]
    return paths


def _row_hashes(X: np.ndarray, y: np.ndarray | None) -> Iterator[str]:
    """Hash each row. Equal rows match whatever their padding and whichever NaN they hold."""
    if y is None:
        y = np.zeros(len(X))
    for series, outcome in zip(X, y, strict=True):
        nonzero_steps = np.flatnonzero(np.nan_to_num(series).any(axis=1))
        length = nonzero_steps[-1] + 1 if len(nonzero_steps) else 0
        values = series[:length] + np.float32(0)  # This turns -0 into 0.
        values = np.where(np.isnan(values), np.float32("inf"), values)
        yield digest(values, outcome.tolist())
