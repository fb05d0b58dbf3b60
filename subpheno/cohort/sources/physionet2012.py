"""Download and read the PhysioNet/Computing in Cardiology Challenge 2012, packed or unpacked."""

import io
import re
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
from tqdm import tqdm

from subpheno.cohort.reading.sheets import read_sheet
from subpheno.cohort.sources.archives import OPTIONAL_ARCHIVE_SUFFIX, damaged_error, read_files
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.data import URINE, WEIGHT, Description, Events, Records
from subpheno.errors import InputError
from subpheno.settings.sources import Reading

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
SET_NAME = re.compile(f"set-(?P<letter>[abc]){OPTIONAL_ARCHIVE_SUFFIX}", re.IGNORECASE)
RECORD_HOURS = 48.0
MISSING_VALUE = -1
DESCRIPTORS = ["RecordID", "Age", "Gender", "Height", "ICUType"]  # the parameters that are static
OUTCOME_COLUMNS = ["RecordID", "SAPS-I", "SOFA", "Length_of_stay", "Survival", "In-hospital_death"]
ICU_TYPES = {1: "coronary care", 2: "cardiac surgery", 3: "medical", 4: "surgical"}


def download(folder: Path, url: str = URL) -> Path:
    """Download the files of sets A to C that `folder` lacks, and return `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    for letter in "abc":
        for name in (f"Outcomes-{letter}.txt", f"set-{letter}.tar.gz"):
            if not (folder / name).exists():
                _download_file(url + name, folder / name)
    return folder


def _download_file(url: str, path: Path) -> None:
    """Download one file. A download that breaks off leaves nothing behind."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with urlopen(url, timeout=60) as response, partial.open("wb") as file:
            with tqdm.wrapattr(response, "read", response.length, desc=path.name) as stream:
                shutil.copyfileobj(stream, file)
            if response.length:
                raise OSError(f"the last {response.length:,} bytes did not arrive")
        partial.replace(path)
    except (OSError, HTTPException) as error:
        raise InputError(
            f"cannot download {url} ({error}). Try again, or download the files "
            "yourself and give their folder as PATH."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read the first 48 h of each ICU stay, with death in hospital as the outcome.

    Parameters
    ----------
    path : Path
        One set, or a folder of sets. The files of outcomes lie beside the sets.
    reading : Reading
        The options of the reader.
    window_hours : float or None
        The window that will be used. It is only checked, as all events are read.

    Returns
    -------
    Records
        One stay for each record.
    """
    if window_hours is not None and window_hours > RECORD_HOURS:
        raise InputError(f"--window_hours is {window_hours:g}, but these records end at 48 h.")
    labs, items = lab_definitions("physionet2012", reading)
    sets = _find_sets(path)
    outcomes = pd.concat(
        [_read_outcomes(set_path.parent, letter, reading) for letter, set_path in sets.items()]
    )
    rows = pd.concat([_read_set(set_path) for set_path in sets.values()], ignore_index=True)
    ids = pd.Index(np.sort(rows["id"].unique()))
    is_missing = rows["Parameter"].isna() | rows["Value"].isna() | (rows["Value"] == MISSING_VALUE)
    rows = rows[~is_missing]

    is_descriptor = rows["Parameter"].isin(DESCRIPTORS)
    descriptors = rows[is_descriptor].groupby(["id", "Parameter"])["Value"].first().unstack()
    descriptors = descriptors.reindex(index=ids, columns=DESCRIPTORS)
    stays = _build_stays(descriptors, outcomes.reindex(ids))
    events = _build_events(rows[~is_descriptor], ids, items)
    description = Description(
        source=f"PhysioNet 2012 (set {', '.join(sets).upper()})",
        outcome="hospital death",
        severity="SAPS-I",
        counts={"rows marked as missing, dropped": int(is_missing.sum())},
    )
    return Records(stays, events, description, labs, aki=True, uncut=True)


def _build_stays(descriptors: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    """Combine each record's descriptors and outcomes, which share an index."""
    died = outcomes["In-hospital_death"]
    survival_days = outcomes["Survival"]
    # Every stay lasted at least 48 h, so a time under 2 days is an entry error.
    has_death_date = (died == 1) & (survival_days >= 2)
    hospital_days = survival_days.where(has_death_date, outcomes["Length_of_stay"])
    columns = {
        "id": descriptors.index.astype(str),
        "patient": descriptors.index.astype(str),
        "site": descriptors["ICUType"].map(ICU_TYPES),
        "age": descriptors["Age"],
        "sex": descriptors["Gender"].map({0: "F", 1: "M"}),
        "severity": outcomes["SAPS-I"],
        "sofa": outcomes["SOFA"],
        "hospital_days": hospital_days.where(hospital_days >= 2),
        "outcome": died,
        "start_hours": 0.0,
        "end_hours": RECORD_HOURS,
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def _build_events(rows: pd.DataFrame, ids: pd.Index, items: pd.DataFrame) -> Events:
    """Rename and convert the parameters that have a definition, and keep the others as they are."""
    items = items.set_index("item")
    code_of_parameter = items["lab"].to_dict() | {"Urine": URINE, "Weight": WEIGHT}
    parameter = rows["Parameter"]
    return Events.build(
        stay=ids.get_indexer(rows["id"]),
        time=rows["Time"],
        code=parameter.map(code_of_parameter).fillna(parameter),
        value=rows["Value"] * parameter.map(items["factor"]).fillna(1),
    )


def _find_sets(path: Path) -> dict[str, Path]:
    """Return the folder or archive of each set, by its letter."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Leave PATH out to download the data.")
    is_folder_of_sets = path.is_dir() and not SET_NAME.fullmatch(path.name)
    candidates = sorted(path.iterdir()) if is_folder_of_sets else [path]
    sets = {}
    for candidate in candidates:
        if match := SET_NAME.fullmatch(candidate.name):
            sets[match["letter"].lower()] = candidate
    if not sets:
        raise InputError(
            f"{path}: holds no set-a, set-b or set-c, packed or unpacked. Give their folder."
        )
    return sets


def _read_outcomes(folder: Path, letter: str, reading: Reading) -> pd.DataFrame:
    """Read one set's outcomes by record. Negative values mean unknown, and become NaN."""
    sheet = read_sheet(folder / f"Outcomes-{letter}.txt", OUTCOME_COLUMNS, reading.dialect)
    table = pd.DataFrame({column: sheet.numbers(column) for column in OUTCOME_COLUMNS})
    table = table.set_index("RecordID")
    if table.index.has_duplicates:
        duplicate = table.index[table.index.duplicated()][0]
        raise InputError(f"{sheet.path}: RecordID {duplicate:.0f} is there twice. Delete one row.")
    return table.where(table >= 0)


def _read_set(path: Path) -> pd.DataFrame:
    """Parse all of a set's files as one table, which is far quicker than one by one."""
    try:
        lines = [b"id,Time,Parameter,Value"]
        for name, content in read_files(path, "[0-9]*.txt"):
            id_cell = name.stem.encode() + b","
            lines += [id_cell + line for line in content.splitlines()[1:] if line.strip()]
        rows = pd.read_csv(
            io.BytesIO(b"\n".join(lines)),
            dtype={"id": int, "Time": "category", "Parameter": str, "Value": float},
        )
        hours_of_time = {
            time: pd.Timedelta(f"{time}:00").total_seconds() / 3600
            for time in rows["Time"].cat.categories
        }
    except ValueError as error:
        raise damaged_error(path, error) from None
    if rows.empty:
        raise InputError(f"{path}: holds no <RecordID>.txt files. Download it again.")
    return rows.assign(Time=rows["Time"].map(hours_of_time).astype(float))
