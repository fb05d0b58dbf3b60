"""The PhysioNet/Computing in Cardiology Challenge 2012, packed or unpacked, to stays and events."""

import io
import re
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
from tqdm import tqdm

from subpheno.cohort.sources.archives import PACKED, damaged, files_in
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.cohort.sources.sheets import read_sheet
from subpheno.data import URINE, WEIGHT, Description, Events, Records
from subpheno.errors import InputError
from subpheno.settings import Reading

URL = "https://physionet.org/files/challenge-2012/1.0.0/"
FILES = [name for part in "abc" for name in (f"Outcomes-{part}.txt", f"set-{part}.tar.gz")]
SET = re.compile(f"set-([abc]){PACKED}", re.IGNORECASE)
DESCRIPTORS = ["RecordID", "Age", "Gender", "Height", "ICUType"]
UNITS = {1: "coronary care", 2: "cardiac surgery", 3: "medical", 4: "surgical"}


def download(folder: Path, url: str = URL) -> Path:
    """Fetch the files that `folder` lacks. One that breaks off is not kept."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in (name for name in FILES if not (folder / name).exists()):
        partial = folder / f".{name}.partial"
        try:
            with urlopen(url + name, timeout=60) as response, partial.open("wb") as file:
                with tqdm.wrapattr(response, "read", response.length, desc=name) as counted:
                    shutil.copyfileobj(counted, file)
                if response.length:
                    raise OSError(f"the last {response.length:,} bytes did not arrive")
            partial.replace(folder / name)
        except (OSError, HTTPException) as error:
            raise InputError(
                f"cannot download {url + name} ({error}). Try again, or download the files "
                "yourself and give their folder as PATH."
            ) from None
        finally:
            partial.unlink(missing_ok=True)
    return folder


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """`path` is one set, or a folder of them. The outcome files lie beside the sets."""
    if window_hours is not None and window_hours > 48:
        raise InputError(f"--window_hours is {window_hours:g}, but these records end at 48 h.")
    labs, items = lab_definitions("physionet2012", reading)
    sets = _find_sets(path)
    outcomes = pd.concat([_outcomes(place, part, reading) for part, place in sets.items()])
    rows = pd.concat([_rows(place) for place in sets.values()], ignore_index=True)
    ids = pd.Index(np.sort(rows["id"].unique()))
    usable = rows["Parameter"].notna() & (rows["Value"] != -1) & rows["Value"].notna()
    rows, missing = rows[usable], int((~usable).sum())
    described = rows["Parameter"].isin(DESCRIPTORS)
    facts = rows[described].groupby(["id", "Parameter"])["Value"].first().unstack()
    stays = _stays(facts.reindex(index=ids, columns=DESCRIPTORS), outcomes.reindex(ids))

    series, known = rows[~described], items.set_index("item")
    names = known["lab"].to_dict() | {"Urine": URINE, "Weight": WEIGHT}
    events = Events.build(
        ids.get_indexer(series["id"]),
        series["Time"],
        series["Parameter"].map(names).fillna(series["Parameter"]),
        series["Value"] * series["Parameter"].map(known["factor"]).fillna(1),
    )
    description = Description(
        source=f"PhysioNet 2012 (set {', '.join(sets).upper()})",
        outcome="hospital death",
        severity="SAPS-I",
        counts={"rows marked as missing, dropped": missing},
    )
    return Records(stays, events, description, labs, aki=True, uncut=True)


def _stays(facts: pd.DataFrame, outcomes: pd.DataFrame) -> pd.DataFrame:
    died, survival = outcomes["In-hospital_death"], outcomes["Survival"]
    # Every stay lasted 48 h, so a time under 2 days is an entry error.
    days = survival.where((died == 1) & (survival >= 2), outcomes["Length_of_stay"])
    stays = {
        "id": facts.index.astype(str),
        "patient": facts.index.astype(str),
        "site": facts["ICUType"].map(UNITS),
        "age": facts["Age"],
        "sex": facts["Gender"].map({0: "F", 1: "M"}),
        "severity": outcomes["SAPS-I"],
        "sofa": outcomes["SOFA"],
        "hospital_days": days.where(days >= 2),
        "outcome": died,
        "start_hours": 0.0,
        "end_hours": 48.0,
    }
    return pd.DataFrame(stays).reset_index(drop=True)


def _find_sets(path: Path) -> dict[str, Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Leave PATH out to download the data.")
    inside = sorted(path.iterdir()) if path.is_dir() and not SET.fullmatch(path.name) else [path]
    sets = {match[1].lower(): place for place in inside if (match := SET.fullmatch(place.name))}
    if not sets:
        raise InputError(
            f"{path}: holds no set-a, set-b or set-c, packed or unpacked. Give their folder."
        )
    return sets


def _outcomes(place: Path, part: str, reading: Reading) -> pd.DataFrame:
    columns = ["RecordID", "SAPS-I", "SOFA", "Length_of_stay", "Survival", "In-hospital_death"]
    sheet = read_sheet(place.parent / f"Outcomes-{part}.txt", columns, reading.dialect)
    table = pd.DataFrame({name: sheet.numbers(name) for name in columns}).set_index("RecordID")
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()][0]
        raise InputError(f"{sheet.path}: RecordID {twice:.0f} is there twice. Delete one row.")
    return table.where(table >= 0)


def _rows(place: Path) -> pd.DataFrame:
    """All of a set's files as one table: parsing them together is far quicker than one by one."""
    try:
        lines = [
            b"%s,%s" % (record, line)
            for name, content in files_in(place, "[0-9]*.txt")
            for record in [name.stem.encode()]
            for line in content.splitlines()[1:]
            if line.strip()
        ]
        rows = pd.read_csv(
            io.BytesIO(b"\n".join([b"id,Time,Parameter,Value", *lines])),
            dtype={"id": int, "Time": "category", "Parameter": str, "Value": float},
        )
        clock = {
            time: pd.Timedelta(f"{time}:00").total_seconds() / 3600
            for time in rows["Time"].cat.categories
        }
    except ValueError as error:
        raise damaged(place, error) from None
    if rows.empty:
        raise InputError(f"{place}: holds no <RecordID>.txt files. Download it again.")
    return rows.assign(Time=rows["Time"].map(clock).astype(float))
