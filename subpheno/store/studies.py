"""The dataset that steps 01 to 04 work on, with its split."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.schema.data import SPLITS, Cohort, Study
from subpheno.schema.errors import InputError
from subpheno.schema.settings import DataFiles
from subpheno.statistics.splits import draw_split
from subpheno.store.cohorts import Loader, read_arrays, read_cohort, unpadded
from subpheno.store.files import digest

log = logging.getLogger(__name__)
MIN_TRAINING = 20
SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "val": "valid",
    "validation": "valid",
    "tuning": "valid",
    "testing": "test",
    "held_out": "test",
}


def read_study(files: DataFiles, loader: Loader | None) -> Study:
    path = Path(files.input_path, files.filename_data)
    cohort = read_cohort(path, loader)
    y = _known_outcomes(cohort, path)
    from_files, from_column = _split_files(cohort, y, files, loader), _split_column(cohort, path)
    if from_files is not None and from_column is not None and (from_files != from_column).any():
        raise InputError(
            f"{path.with_suffix('.csv')}: its split column and the split files disagree, first in "
            f"data row {(from_files != from_column).argmax() + 1}. Keep one of the two."
        )
    split = from_column if from_files is None else from_files
    if split is None:
        split = draw_split(y, cohort.patient, files.split_seed)
    elif "valid" not in split:
        train = np.flatnonzero(split == "train")
        drawn = draw_split(y[train], cohort.patient[train], files.split_seed)
        split[train[drawn == "valid"]] = "valid"
    cohort = unpadded(cohort)
    study = Study(cohort, y, split, digest(cohort.X, y, split))
    _check_split(study, path)
    return study


def _known_outcomes(cohort: Cohort, path: Path) -> np.ndarray:
    if cohort.y is None:
        raise InputError(f"{path}: it has no y. Training needs the pair (X, y).")
    if (missing := np.isnan(cohort.y)).any():
        raise InputError(
            f"{path}: y is missing for {missing.sum():,} patients, first y[{missing.argmax()}]. "
            "Leave them out; 05_assign.py can give them groups later."
        )
    if cohort.y.min() == cohort.y.max():
        raise InputError(
            f"{path}: y is {cohort.y[0]:g} for all {len(cohort.y):,} patients. Training needs "
            "patients with the outcome and patients without."
        )
    return cohort.y.astype(np.int8)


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


def _split_files(
    cohort: Cohort, y: np.ndarray, files: DataFiles, loader: Loader | None
) -> np.ndarray | None:
    """Find the rows of ready-made splits by content. Identical rows are handed out in order."""
    paths = {}
    for name in SPLITS:
        given, default = (getattr(f, f"filename_{name}") for f in (files, DataFiles()))
        if Path(files.input_path, given).exists() or given != default:
            paths[name] = Path(files.input_path, given)
    if not paths:
        return None
    free = defaultdict(list)
    for row in reversed(range(len(y))):
        free[_content(cohort.X[row], y[row])].append(row)
    split = np.full(len(y), "", "U5")
    for name, path in paths.items():
        X, outcomes = read_arrays(path, loader)
        if outcomes is None:
            raise InputError(f"{path}: it has no y. A ready-made split is the pair (X, y).")
        for i, key in enumerate(map(_content, X, outcomes)):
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


def _content(series: np.ndarray, outcome: float) -> str:
    """The same for equal rows, whatever their padding and whichever NaN they hold."""
    used = np.flatnonzero(np.nan_to_num(series).any(axis=1))
    values = series[: used[-1] + 1 if len(used) else 0] + np.float32(0)  # -0 becomes 0
    return digest(np.where(np.isnan(values), np.float32("inf"), values), float(outcome))


def _check_split(study: Study, path: Path) -> None:
    places = pd.DataFrame({"patient": study.cohort.patient, "split": study.split}).drop_duplicates()
    if len(twice := places.index[places["patient"].duplicated()]):
        name = study.cohort.table.iloc[twice[0]]
        raise InputError(
            f"{path.with_suffix('.csv')}: patient {name.get('patient', name['id'])!r} is in two "
            "splits, which leaks outcomes. Put all of a patient's rows in one."
        )
    train, valid, test = (study.rows(name) for name in SPLITS)
    if len(train) < MIN_TRAINING or not len(valid) or not len(test):
        raise InputError(
            f"{path}: too few patients for the split: {len(train)} train, {len(valid)} valid and "
            f"{len(test)} test patients have a measurement. It takes {MIN_TRAINING}, 1 and 1, and "
            "hundreds for groups worth reporting."
        )
    if study.y[train].min() == study.y[train].max():
        raise InputError(
            f"{path}: y is {study.y[train[0]]} for every training patient. Add patients with the "
            "other outcome, or change the split."
        )
