"""Load the definitions of labs and diagnoses from the CSV files beside this module."""

import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.reading.sheets import Sheet, read_sheet
from subpheno.data import DIALYSIS, KDIGO_LABS, Events, Lab
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect, Reading

DEFINITIONS_FOLDER = Path(__file__).parent
NUMERIC_COLUMNS = ("low", "high", "molar_mass", "charge")
GENERIC_SOURCES = ("table", "meds", "omop", "demo")  # where a lab's own name is its default item
SCALED_ITEM = re.compile(r"(?P<item>.+)\*\s*(?P<factor>-?\d*\.?\d+(?:[eE]-?\d+)?)\s*")
# These labs are on different scales in MIMIC-IV and eICU, so a model would not transfer.
SITE_SPECIFIC_LABS = ("anion_gap",)


def lab_definitions(
    source: str, reading: Reading, built_in: bool = True
) -> tuple[dict[str, Lab], pd.DataFrame]:
    """Load the labs that a source has, and the source's own names (items) for them.

    In a file of definitions, a cell of the source's column holds items separated by "|", and
    "item*2" multiplies that item's values by 2. A row of the user's file adds a lab, or
    overrides the cells that it fills in a built-in one.

    Parameters
    ----------
    source : str
        The name of the source, and of its column in the files.
    reading : Reading
        The options of the reader, of which `labs` is the user's file.
    built_in : bool, default=True
        Whether to start from the package's own definitions.

    Returns
    -------
    labs : dict of str to Lab
        The unit and plausible range of each lab, by its name.
    items : DataFrame
        One row for each `item`, with its `lab` and the `factor` that converts its values.
    """
    sheets = []
    if built_in:
        for name in (f"{source}.csv", "labs.csv"):  # the source's own labs, then the shared ones
            file = DEFINITIONS_FOLDER / name
            if file.exists():
                sheets.append(read_sheet(file, ["name"], Dialect()))
    if reading.labs:
        sheets.append(read_sheet(Path(reading.labs), ["name"], reading.dialect))

    labs = {}
    item_rows = []
    for definition in _merge_definitions(sheets, source):
        name = definition["name"]
        default_items = name if source in GENERIC_SOURCES else ""
        entries = [entry for entry in definition.get("items", default_items).split("|") if entry]
        if not entries:
            continue
        fields = {key: definition[key] for key in ("unit", *NUMERIC_COLUMNS) if key in definition}
        labs[name] = Lab(**fields)
        for entry in entries:
            item, factor = _parse_item(entry)
            item_rows.append((item, name, factor))

    items = pd.DataFrame(item_rows, columns=["item", "lab", "factor"]).astype({"item": "str"})
    duplicates = items["item"][items["item"].str.casefold().duplicated()]
    if len(duplicates):
        raise InputError(
            f"{reading.labs}: item {duplicates.iloc[0]!r} is in two labs. Keep it in one."
        )
    return labs, items


@cache
def built_in_labs() -> dict[str, Lab]:
    """Return the labs that `labs.csv` defines, by name."""
    labs, _ = lab_definitions("table", Reading())
    return labs


@dataclass(frozen=True)
class LabNames:
    """What --labs and --aki say about the codes of a source that has no fixed list of labs.

    Attributes
    ----------
    items : dict
        For each item in lower case, its lab and the factor that converts its values.
    defined : dict of str to Lab
        The labs whose units and ranges apply.
    staging_codes : tuple of str
        The codes that are used only to stage acute kidney injury.
    """

    UNKNOWN: ClassVar[Lab] = Lab()

    items: dict[str, tuple[str, float]]
    defined: dict[str, Lab]
    staging_codes: tuple[str, ...]

    @classmethod
    def load(cls, source: str, reading: Reading) -> "LabNames":
        """Load the user's definitions, and with --aki the built-in ones."""
        aki = reading.tables.aki
        defined, table = lab_definitions(source, reading, built_in=aki)
        staging_codes = (*KDIGO_LABS, DIALYSIS) if aki else ()
        items = {code: (code, 1.0) for code in staging_codes}
        items |= {item.casefold(): (lab, factor) for item, lab, factor in table.to_numpy()}
        return cls(items, (KDIGO_LABS if aki else {}) | defined, staging_codes)

    def name(self, code: str) -> str:
        """Return the lab that a code is an item of, or else the code itself."""
        return self.items.get(code.casefold(), (code, 1.0))[0]

    def factor(self, code: str) -> float:
        """Return the factor that converts a code's values."""
        return self.items.get(code.casefold(), (code, 1.0))[1]

    def built_in(self, name: str) -> Lab:
        """Return the built-in lab of this name, or `UNKNOWN`."""
        return built_in_labs().get(column_key(name), self.UNKNOWN)

    def knows(self, code: str) -> bool:
        """Whether a code is a defined or a built-in lab."""
        return code.casefold() in (*self.items, DIALYSIS) or self.built_in(code) is not self.UNKNOWN

    def apply(self, events: Events) -> tuple[Events, dict[str, Lab]]:
        """Rename and convert the events. Also return, as labs, the codes that have a number."""
        if self.items and events.codes:
            code, names = pd.factorize(pd.Series([self.name(code) for code in events.codes]))
            factors = np.array([self.factor(code) for code in events.codes])
            events = replace(
                events,
                code=code.astype(np.int32)[events.code],
                value=events.value * factors[events.code],
                codes=tuple(names),
            )
        has_number = np.unique(events.code[~np.isnan(events.value)])
        labs = {events.codes[code] for code in has_number} - set(self.staging_codes)
        return events, {lab: self.defined.get(lab, Lab()) for lab in sorted(labs, key=str.casefold)}


def _merge_definitions(sheets: list[Sheet], source: str) -> list[dict[str, Any]]:
    """Merge the rows that share a name in any case. Later cells win, but the first name stays."""
    definitions: dict[str, dict[str, Any]] = {}
    for sheet in sheets:
        for row in _parse_sheet(sheet, source).to_dict("records"):
            name = row.pop("name")
            definition = definitions.setdefault(name.casefold(), {"name": name})
            for column, cell in row.items():
                if cell != "" and pd.notna(cell):
                    definition[column] = cell
    return list(definitions.values())


def _parse_sheet(sheet: Sheet, source: str) -> pd.DataFrame:
    """Parse and check one file of definitions. The source's column is renamed to `items`."""
    headings = {"name": "name", "unit": "unit", "items": source}
    table = pd.DataFrame(
        {column: sheet.text(heading) for column, heading in headings.items() if heading in sheet}
    )
    for column in NUMERIC_COLUMNS:
        table[column] = sheet.numbers(column) if column in sheet else np.nan
    invalid_rows = table.index[(table["low"] > table["high"]) | (table["name"] == "")]
    if len(invalid_rows):
        raise InputError(
            f"{sheet.path}: data row {invalid_rows[0] + 1} needs a name, and low no more than high."
        )
    return table


def _parse_item(entry: str) -> tuple[str, float]:
    """Split an entry such as "Base Deficit*-1" into the item and its factor."""
    if match := SCALED_ITEM.fullmatch(entry):
        return match["item"].strip(), float(match["factor"])
    return entry.strip(), 1.0


def diagnosis_definitions() -> pd.DataFrame:
    """Load the regular expressions that identify each diagnosis.

    Returns
    -------
    DataFrame
        Indexed by diagnosis. `icd9` and `icd10` match codes without their dots, and
        `eicu_history` matches eICU's past history.
    """
    table = pd.read_csv(DEFINITIONS_FOLDER / "diagnoses.csv", index_col="name", dtype=str)
    for version in ("icd9", "icd10"):
        table[version] = table[version].map(_prefix_pattern)
    return table


def _prefix_pattern(prefixes: str) -> str:
    """Turn a list of code prefixes and ranges of prefixes into a regular expression.

    >>> _prefix_pattern("042-044 V56")
    '^(042|043|044|V56)'
    """
    expanded = []
    for entry in prefixes.split():
        first, _, last = entry.partition("-")
        last = last or first
        letter = first.rstrip("0123456789")
        n_digits = len(first) - len(letter)
        numbers = range(int(first[-n_digits:]), int(last[-n_digits:]) + 1)
        expanded += [f"{letter}{number:0{n_digits}}" for number in numbers]
    return f"^({'|'.join(expanded)})"
