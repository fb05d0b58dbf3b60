"""Read a dataset in the Medical Event Data Standard (MEDS), with its labels."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.binning import cut_into_stays
from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.covariates import SEXES
from subpheno.cohort.reading.formats import no_column, read_parquet
from subpheno.cohort.reading.identifiers import identifiers, number_stays
from subpheno.cohort.reading.sheets import Sheet, read_sheet
from subpheno.cohort.sources.definitions import LabNames
from subpheno.data import UNNAMED, Description, Events, Records
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect, Reading
from subpheno.words import YEAR

SUBJECT_ID = "subject_id"
OLD_SUBJECT_ID = "patient_id"  # before version 0.3.1 of the standard
LABEL_COLUMNS = ["prediction_time", "boolean_value"]
SPLIT_FILES = ("subject_splits.parquet", "patient_splits.parquet")  # the new name and the old
SPLIT_NAMES = {"train": "train", "tuning": "valid", "held_out": "test"}
SEX_CODE = r"(?i)^(?:gender|sex)/+(\w+)$"


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read the window before each label's prediction time, or each subject's whole history.

    Parameters
    ----------
    path : Path
        The dataset's folder, or its `data` folder.
    reading : Reading
        The options of the reader, of which `labels` is the file or folder of labels.
    window_hours : float or None
        The length of the window that ends at a prediction time, or None for whole histories.

    Returns
    -------
    Records
        One stay for each label, or with whole histories one for each subject.
    """
    data_folder = path / "data" if (path / "data").is_dir() else path
    shards = sorted(data_folder.rglob("*.parquet"))
    if not shards:
        raise InputError(f"{path}: no data/**/*.parquet files. Give the MEDS dataset's folder.")
    if window_hours is not None and reading.labels is None:
        raise InputError(
            f"{path}: MEDS events have no outcomes. Pass --labels FILE, with the columns "
            f"{', '.join([SUBJECT_ID, *LABEL_COLUMNS])}, or pass --target."
        )
    counts: Counter[str] = Counter()
    subjects, events = _read_shards(shards, counts)
    subjects = subjects.join(_read_splits(path), on="id")
    if "split" in subjects:
        subjects["split"] = subjects["split"].fillna("train")

    if window_hours is None:
        stays = subjects
    else:
        labels = _read_labels(Path(str(reading.labels)), reading)
        stays, events = _labelled_stays(labels, subjects, events, window_hours, counts)
    events, labs = LabNames.load("meds", reading).apply(events)
    description = Description(
        source=f"MEDS ({path.resolve().name})", outcome=UNNAMED, counts=dict(counts)
    )
    return Records(stays, events, description, labs, aki=reading.tables.aki, calendar=True)


def _read_shards(shards: list[Path], counts: Counter[str]) -> tuple[pd.DataFrame, Events]:
    """Return the subjects, with their birth and sex, and all their other events."""
    rows = read_parquet(shards, [SUBJECT_ID, OLD_SUBJECT_ID, "time", "code", "numeric_value"])
    rows = rows.rename(columns={OLD_SUBJECT_ID: SUBJECT_ID})
    for column in (SUBJECT_ID, "time", "code"):
        if column not in rows:
            raise no_column(shards[0], column, list(rows))
    subject, ids = pd.factorize(rows[SUBJECT_ID], sort=True)
    time = times.dates(rows["time"])
    code = rows["code"].astype("category")
    is_birth = code.isin(_with_subcodes("MEDS_BIRTH", code.cat.categories)).to_numpy()
    is_static = np.isnan(time)

    subjects = pd.DataFrame({"id": ids.astype(str), "patient": ids.astype(str)})
    subjects["born_hours"] = pd.Series(time[is_birth]).groupby(subject[is_birth]).first()
    sex = code[is_static].astype(str).str.extract(SEX_CODE)[0].str.lower()
    subjects["sex"] = sex.map(SEXES).groupby(subject[is_static]).first()

    is_event = ~(is_birth | is_static) & code.notna().to_numpy() & (subject >= 0)
    counts["rows with no time and births, used for age and sex only"] = int((~is_event).sum())
    value = cells.numbers(rows.get("numeric_value", pd.Series(np.nan, rows.index))).values
    events = Events.build(subject[is_event], time[is_event], code[is_event], value[is_event])
    return subjects, events


def _labelled_stays(
    labels: pd.DataFrame,
    subjects: pd.DataFrame,
    events: Events,
    window_hours: float,
    counts: Counter[str],
) -> tuple[pd.DataFrame, Events]:
    """Make a stay of each label, which starts `window_hours` before its prediction time."""
    subject = pd.Index(subjects["id"]).get_indexer(labels["patient"])
    start = labels["time"].to_numpy() - window_hours
    covariates = subjects.reindex(subject).reset_index(drop=True)
    stays = labels.drop(columns="time")
    stays["age"] = (start - covariates["born_hours"]) // YEAR
    stays["sex"] = covariates["sex"]
    stays = stays.join(covariates.filter(["split"]))

    deaths = events.take(events.has(*_with_subcodes("MEDS_DEATH", events.codes)))
    death_hours = pd.Series(deaths.time).groupby(deaths.stay).first()
    stays["exit_hours"] = death_hours.reindex(subject).to_numpy() - start
    return stays, cut_into_stays(events, subject, start, window_hours, counts)


def _with_subcodes(name: str, codes: Iterable[str]) -> list[str]:
    """Return the codes that are `name` itself, or `name` followed by "//" and a suffix."""
    return [code for code in codes if code.split("//")[0] == name]


def _subject_ids(sheet: Sheet) -> pd.Series:
    """Return a file's subject identifiers, under the old or the new name of their column."""
    column = OLD_SUBJECT_ID if OLD_SUBJECT_ID in sheet else SUBJECT_ID
    return identifiers(sheet, column)


def _read_splits(path: Path) -> pd.DataFrame:
    """Return the dataset's own split by subject, if any. Non-standard names count as test."""
    for name in SPLIT_FILES:
        file = path / "metadata" / name
        if file.exists():
            sheet = read_sheet(file, ["split"], Dialect())
            split = pd.Series(sheet.text("split"), index=_subject_ids(sheet))
            split = split[~split.index.duplicated()]
            return split.map(SPLIT_NAMES).fillna("test").to_frame("split")
    return pd.DataFrame(index=pd.Index([], dtype="str"))


def _read_labels(path: Path, reading: Reading) -> pd.DataFrame:
    """Read a file or a folder of labels as `id`, `patient`, prediction `time` and `outcome`."""
    tables = []
    for file in sorted(path.rglob("*.parquet")) or [path]:
        if path.is_dir() and read_parquet([file]).empty:  # a shard may have no labels
            continue
        sheet = read_sheet(file, LABEL_COLUMNS, reading.dialect, (SUBJECT_ID, OLD_SUBJECT_ID))
        time = sheet.dates("prediction_time")
        if np.isnan(time).any():
            raise InputError(f"{file}: a prediction_time is blank. Fill it in or delete the row.")
        patient = _subject_ids(sheet)
        outcome = sheet.answers("boolean_value")
        tables.append(
            pd.DataFrame({"id": patient, "patient": patient, "time": time, "outcome": outcome})
        )
    if not tables:
        raise InputError(f"{path}: every file of labels is empty. Give the task's folder.")
    labels = pd.concat(tables, ignore_index=True)
    return number_stays(labels, labels["patient"], labels["time"])
