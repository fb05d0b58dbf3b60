"""Labs and diagnoses, which are defined in the CSV files beside this module."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.sources.sheets import Sheet, read_sheet
from subpheno.data import Lab
from subpheno.errors import InputError
from subpheno.settings import Dialect, Reading

NUMBERS = ("low", "high", "molar_mass", "charge")
SITE_BOUND = ("anion_gap",)  # not on one scale in MIMIC-IV and eICU, so a model would not travel
HERE = Path(__file__).parent


def lab_definitions(
    source: str, reading: Reading, built_in: bool = True
) -> tuple[dict[str, Lab], pd.DataFrame]:
    """The labs that `source` has, and a table of its own name for each: `item`, `lab`, `factor`.

    A cell of the source's column holds items separated by "|". "item*2" multiplies its values.
    A row of the user's file adds a lab, or changes the cells that it fills in a built-in one.
    """
    files = [HERE / f"{source}.csv", HERE / "labs.csv"] if built_in else []  # its own, then all's
    sheets = [read_sheet(file, ["name"], Dialect()) for file in files if file.exists()]
    if reading.labs:
        sheets.append(read_sheet(Path(reading.labs), ["name"], reading.dialect))
    rows: dict[str, dict] = {}
    for sheet in sheets:
        for row in _definitions(sheet, source).to_dict("records"):
            filled = {key: cell for key, cell in row.items() if cell != "" and pd.notna(cell)}
            known = rows.get(row["name"].casefold(), {"name": row["name"]})
            rows[row["name"].casefold()] = known | filled | {"name": known["name"]}
    labs, items = {}, []
    for row in rows.values():
        spelled = row.get("items", row["name"] if source in ("table", "meds", "demo") else "")
        for entry in filter(None, spelled.split("|")):
            scaled = re.fullmatch(r"(.+)\*\s*(-?\d*\.?\d+(?:[eE]-?\d+)?)\s*", entry)
            item, factor = scaled.groups() if scaled else (entry, 1)
            items.append((item.strip(), row["name"], float(factor)))
            labs[row["name"]] = Lab(**{k: row[k] for k in ("unit", *NUMBERS) if k in row})
    table = pd.DataFrame(items, columns=["item", "lab", "factor"]).astype({"item": "str"})
    if len(twice := table["item"][table["item"].str.casefold().duplicated()]):
        raise InputError(f"{reading.labs}: item {twice.iloc[0]!r} is in two labs. Keep it in one.")
    return labs, table


@cache
def built_in_labs() -> dict[str, Lab]:
    return lab_definitions("table", Reading())[0]


def _definitions(sheet: Sheet, source: str) -> pd.DataFrame:
    texts = {"name": "name", "unit": "unit", "items": source}
    table = pd.DataFrame({key: sheet.text(name) for key, name in texts.items() if name in sheet})
    for key in NUMBERS:
        table[key] = sheet.numbers(key) if key in sheet else np.nan
    if len(wrong := table[(table["low"] > table["high"]) | (table["name"] == "")]):
        raise InputError(
            f"{sheet.path}: data row {wrong.index[0] + 1} needs a name, and low no more than high."
        )
    return table


def diagnosis_definitions() -> pd.DataFrame:
    """By name: regular expressions for undotted `icd9` and `icd10` codes and `eicu_history`."""
    table = pd.read_csv(HERE / "diagnoses.csv", index_col="name", dtype=str)
    return table.assign(icd9=table["icd9"].map(_pattern), icd10=table["icd10"].map(_pattern))


def _pattern(prefixes: str) -> str:
    """
    >>> _pattern("042-044 V56")
    '^(042|043|044|V56)'
    """
    expanded = []
    for entry in prefixes.split():
        first, _, last = entry.partition("-")
        letter = first.rstrip("0123456789")
        digits = len(first) - len(letter)
        span = range(int(first[-digits:]), int((last or first)[-digits:]) + 1)
        expanded += [f"{letter}{number:0{digits}}" for number in span]
    return f"^({'|'.join(expanded)})"
