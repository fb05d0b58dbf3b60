"""Read the PhysioNet/Computing in Cardiology Challenge 2019, packed or unpacked.

Each row covers the hour that ends at its `ICULOS`. Sepsis is dated by its first label, which comes
six hours before its onset, so that no window holds those hours. A record that ends without sepsis
counts as a competing event. Almost no record without sepsis goes past hour 60, because of how the
set was built, so follow-up ends there.
"""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.sources.archives import OPTIONAL_ARCHIVE_SUFFIX, damaged_error, read_files
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.data import Description, Events, Records
from subpheno.errors import InputError
from subpheno.outcomes.survival import CENSORED, COMPETING, EVENT
from subpheno.settings.sources import Reading
from subpheno.words import listing

SET_NAME = re.compile(
    f"training(?:_?set_?(?P<letter>[ab]))?{OPTIONAL_ARCHIVE_SUFFIX}", re.IGNORECASE
)
FOLLOW_UP_HOURS = 60
REQUIRED_COLUMNS = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", "SepsisLabel"]


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read the hourly records of ICU stays, with the time to sepsis as the outcome.

    Parameters
    ----------
    path : Path
        One training set, or a folder of them.
    reading : Reading
        The options of the reader.
    window_hours : float or None
        With None, which asks for whole histories, `sepsis` is also an event code.

    Returns
    -------
    Records
        One stay for each record.
    """
    sets = _find_sets(path)
    labs, items = lab_definitions("physionet2019", reading)
    rows = pd.concat(
        [_read_set(set_path).assign(site=site) for site, set_path in sets.items()],
        ignore_index=True,
    )
    stay, ids = pd.factorize(rows["id"], sort=True)
    by_stay = rows.groupby(stay)
    in_two_sets = by_stay["site"].nunique() > 1
    if in_two_sets.any():
        duplicate = ids[in_two_sets.argmax()]
        raise InputError(f"{path}: {duplicate} is in two sets. Keep one copy of each.")

    static = by_stay[[*REQUIRED_COLUMNS, "site"]].first()
    end_hours = by_stay["ICULOS"].max()
    sepsis_hours = rows["ICULOS"].where(rows["SepsisLabel"] == 1).groupby(stay).min()
    icu_type = np.select(
        [static["Unit1"] == 1, static["Unit2"] == 1], ["medical", "surgical"], default="unknown"
    )
    outcome_hours = sepsis_hours.fillna(end_hours)
    status = np.where(sepsis_hours.notna(), EVENT, COMPETING)
    stays = pd.DataFrame(
        {
            "id": ids,
            "patient": ids,
            "site": static["site"] if len(sets) > 1 else np.nan,
            "age": static["Age"],
            "sex": static["Gender"].map({0: "F", 1: "M"}),
            "ICU": icu_type,
            "outcome": np.where(outcome_hours > FOLLOW_UP_HOURS, CENSORED, status),
            "outcome_hours": outcome_hours.clip(upper=FOLLOW_UP_HOURS),
            "start_hours": 0.0,
            "end_hours": end_hours,
        }
    )
    events = _build_events(rows, stay, items, sepsis_hours if window_hours is None else None)
    description = Description(
        source=f"PhysioNet 2019 ({listing(list(sets))})",
        outcome="sepsis",
        competing_event="leaving the ICU",
    )
    return Records(stays, events, description, labs, censored=True, uncut=True)


def _build_events(
    rows: pd.DataFrame, stay: np.ndarray, items: pd.DataFrame, sepsis_hours: pd.Series | None
) -> Events:
    """Make an event of each value, at the middle of its hour, and of sepsis if times are given."""
    hour = rows["ICULOS"].to_numpy()
    items = items[items["item"].isin(rows.columns)]
    values = rows[items["item"]].to_numpy() * items["factor"].to_numpy()
    codes = items["lab"].tolist()
    if sepsis_hours is not None:
        sepsis = np.where(hour == sepsis_hours[stay], 1, np.nan)
        values = np.column_stack([values, sepsis])
        codes.append("sepsis")
    row, column = np.nonzero(~np.isnan(values))
    code = pd.Categorical(codes).take(column)
    return Events.build(stay[row], hour[row] - 0.5, code, values[row, column])


def _find_sets(path: Path) -> dict[str, Path]:
    """Return the folder or archive of each set, by the name of its hospital."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    sets = {}
    if path.is_dir():
        for candidate in sorted(path.iterdir(), reverse=True):
            if hospital := _hospital_of(candidate):
                sets[hospital] = candidate
    if not sets:
        return {_hospital_of(path) or path.name: path}
    # A lone folder called `training` may be set A itself, or may hold both sets.
    if [set_path.name for set_path in sets.values()] == ["training"]:
        return _find_sets(path / "training")
    return dict(sorted(sets.items()))


def _hospital_of(path: Path) -> str | None:
    """Name the hospital of a set, or return None if the name of `path` is not that of a set."""
    match = SET_NAME.fullmatch(path.name)
    if match is None:
        return None
    letter = match["letter"] or "A"  # the publisher's set A unpacks to a folder called `training`
    return f"hospital {letter.upper()}"


def _read_set(path: Path) -> pd.DataFrame:
    """Parse all of a set's files as one table, which is far quicker than one by one."""
    files = {
        name.stem: content.strip().splitlines() for name, content in read_files(path, "p*.psv")
    }
    files = {record: lines for record, lines in files.items() if len(lines) > 1}
    if not files:
        raise InputError(
            f"{path}: holds no p<number>.psv files. Give a training set, or their folder."
        )
    header = next(iter(files.values()))[0]
    all_lines = [header]
    for record, lines in files.items():
        if lines[0] != header:
            raise damaged_error(path, f"{record}.psv has other columns than the rest")
        all_lines += lines[1:]
    text = b"\n".join(all_lines)
    del all_lines

    try:
        rows = pd.read_csv(
            io.BytesIO(text), sep="|", dtype=float, skip_blank_lines=False, index_col=False
        )
        # Blank lines are dropped only after each row has been given its record by position.
        rows["id"] = np.repeat(list(files), [len(lines) - 1 for lines in files.values()])
        rows = rows.dropna(subset=rows.columns[:-1], how="all")
        required = rows[REQUIRED_COLUMNS]  # a missing column raises KeyError
        is_truncated = required["ICULOS"].isna() | required["SepsisLabel"].isna()
        if is_truncated.any():
            raise ValueError(f"a row of {rows['id'][is_truncated].iloc[0]}.psv is cut short")
    except (ValueError, KeyError) as error:
        raise damaged_error(path, error) from None
    return rows
