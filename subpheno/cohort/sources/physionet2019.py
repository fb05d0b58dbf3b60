"""The PhysioNet/Computing in Cardiology Challenge 2019, packed or unpacked, to stays and events.

A row is an hour, which ends at its `ICULOS`. Sepsis is dated by its first label, six hours before
its onset, so that no window holds those hours. A record that ends without it is a competing event.
"""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.sources.archives import PACKED, damaged, files_in
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.data import Description, Events, Records
from subpheno.errors import InputError
from subpheno.outcomes.survival import COMPETING, EVENT
from subpheno.settings import Reading
from subpheno.words import listing

SET = re.compile(f"training(?:_?set_?([ab]))?{PACKED}", re.IGNORECASE)
FACTS = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime", "ICULOS", "SepsisLabel"]


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """`path` is one set, or a folder of them. With whole histories, `sepsis` is a code."""
    sets, (labs, items) = _find_sets(path), lab_definitions("physionet2019", reading)
    rows = pd.concat(
        [_rows(place).assign(site=site) for site, place in sets.items()], ignore_index=True
    )
    stay, ids = pd.factorize(rows["id"], sort=True)
    by_stay, hour = rows.groupby(stay), rows["ICULOS"].to_numpy()
    if (twice := by_stay["site"].nunique() > 1).any():
        raise InputError(f"{path}: {ids[twice.argmax()]} is in two sets. Keep one copy of each.")
    facts, end = by_stay[[*FACTS, "site"]].first(), by_stay["ICULOS"].max()
    onset = rows["ICULOS"].where(rows["SepsisLabel"] == 1).groupby(stay).min()
    unit = np.select([facts["Unit1"] == 1, facts["Unit2"] == 1], ["medical", "surgical"], "unknown")
    stays = {
        "id": ids,
        "patient": ids,
        "site": facts["site"] if len(sets) > 1 else np.nan,
        "age": facts["Age"],
        "sex": facts["Gender"].map({0: "F", 1: "M"}),
        "ICU": unit,
        "outcome": np.where(onset.notna(), EVENT, COMPETING),
        "outcome_hours": onset.fillna(end),
        "start_hours": 0.0,
        "end_hours": end,
    }
    items = items[items["item"].isin(rows.columns)]
    values = rows[items["item"]].to_numpy() * items["factor"].to_numpy()
    codes = items["lab"].tolist()
    if window_hours is None:
        values, codes = np.c_[values, np.where(hour == onset[stay], 1, np.nan)], [*codes, "sepsis"]
    row, column = np.nonzero(~np.isnan(values))
    code = pd.Categorical(codes).take(column)
    events = Events.build(stay[row], hour[row] - 0.5, code, values[row, column])
    description = Description(source=f"PhysioNet 2019 ({listing(list(sets))})", outcome="sepsis")
    return Records(pd.DataFrame(stays), events, description, labs, censored=True, uncut=True)


def _find_sets(path: Path) -> dict[str, Path]:
    """By hospital. The publisher's set A unpacks to a folder that is called `training`."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    inside = sorted(path.iterdir(), reverse=True) if path.is_dir() else []
    sets = {f"hospital {(m[1] or 'A').upper()}": p for p in inside if (m := SET.fullmatch(p.name))}
    if [place.name for place in sets.values()] == ["training"]:  # it may hold both sets
        return _find_sets(path / "training")
    named = SET.fullmatch(path.name)
    return dict(sorted(sets.items())) or {
        f"hospital {(named[1] or 'A').upper()}" if named else path.name: path
    }


def _rows(place: Path) -> pd.DataFrame:
    """All of a set's files as one table: parsing them together is far quicker than one by one."""
    files = {name.stem: content.strip().splitlines() for name, content in files_in(place, "p*.psv")}
    if not (files := {name: lines for name, lines in files.items() if len(lines) > 1}):
        raise InputError(
            f"{place}: holds no p<number>.psv files. Give a training set, or their folder."
        )
    header = next(iter(files.values()))[0]
    if odd := [name for name, lines in files.items() if lines[0] != header]:
        raise damaged(place, f"{odd[0]}.psv has other columns than the rest")
    text = b"\n".join([header, *(line for lines in files.values() for line in lines[1:])])
    try:
        rows = pd.read_csv(
            io.BytesIO(text), sep="|", dtype=float, skip_blank_lines=False, index_col=False
        )
        rows["id"] = np.repeat(list(files), [len(lines) - 1 for lines in files.values()])
        rows = rows.dropna(subset=rows.columns[:-1], how="all")
        if (short := rows[FACTS][["ICULOS", "SepsisLabel"]].isna().any(axis=1)).any():
            raise ValueError(f"a row of {rows['id'][short].iloc[0]}.psv is cut short")
    except (ValueError, KeyError) as error:
        raise damaged(place, error) from None
    return rows
