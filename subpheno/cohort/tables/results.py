"""A column of results as laboratories write them: with flags, units, words and pairs."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells
from subpheno.cohort.reading.sheets import Sheet
from subpheno.cohort.tables.plan import Entry
from subpheno.data import DIALYSIS
from subpheno.errors import InputError

FLAG = r"(?:hh?|ll?|a|n|c|hi|lo|high|low|abn|abnormal|crit|critical|[*!↑↓]+)"
FLAGGED = rf"(?i)^{FLAG}\s+(?=[-+<>≤≥]?[\d.,])|(?:\s*[(\[]{FLAG}[)\]]|\s+{FLAG}|(?<=\d){FLAG})+$"
UNIT = (
    r"(?:x?\s?10(?:[\^*e]\d+|[³⁶⁹]|¹²)|\[?[^\W\d]*\]?)(?:/[\w.{}]+)+|"
    r"mm\[?hg\]?|kpa|kg|lbs?|cm|ml|fl|pg|bpm|s|sec|°?[cf]"
)
WITH_UNIT = rf"(?i)^([-+<>≤≥=\s]*[\d.,]+)\s*(?<![\d.,](?=[\d/]))({UNIT})$"
BLOOD_PRESSURE = r"^(\d{2,3})\s*/\s*(\d{2,3})(?:\s*(?i:mmhg))?$"
PRESSURE_SUFFIXES = (" systolic", " diastolic")


@dataclass(frozen=True)
class Results:
    """The parsed cells of a column, or of some of its rows. Each array has an element a row."""

    values: np.ndarray  # NaN for a blank or for text
    is_bound: np.ndarray  # like "<0.02"
    is_flagged: np.ndarray  # like "6.2 H"
    is_text: np.ndarray
    text: pd.Categorical | None  # None in a column of numbers
    unit: pd.Categorical | None  # None if no cell states one

    def take(self, rows: np.ndarray) -> "Results":
        """Select rows by their positions."""
        parts = {name: part[rows] for name, part in vars(self).items() if part is not None}
        return replace(self, **parts)

    def unit_counts(self) -> pd.Series:
        """Count the numeric results in each stated unit, with the commonest unit first."""
        if self.unit is None:
            return pd.Series(dtype=int)
        counts = pd.Series(self.unit[~np.isnan(self.values)]).value_counts()
        return counts[counts > 0]


class Measurement(NamedTuple):
    """The results of one feature as numbers."""

    values: dict[str, np.ndarray]  # by the suffix of the name, which only blood pressure has
    unread: pd.Series  # the texts that gave no number
    n_missing_codes: int

    @property
    def n_read(self) -> int:
        """The number of cells that gave a number."""
        return int(np.isfinite(next(iter(self.values.values()))).sum())


def parse_results(
    sheet: Sheet, column: str, unit_column: str | None, code: np.ndarray | int = 0
) -> Results:
    """Parse a column of results. `code` numbers the feature of each row in a long table."""
    unit = None
    if unit_column:
        unit = _categorical(*cells.spellings(sheet[unit_column]))
    if pd.api.types.is_numeric_dtype(sheet[column]):
        parsed = sheet.results(column)
        nowhere = np.zeros(len(sheet), bool)
        return Results(parsed.values, nowhere, nowhere, nowhere, None, unit)

    texts, spelling = cells.spellings(sheet[column])
    unflagged = texts.str.replace(FLAGGED, "", regex=True)
    with_unit = unflagged.str.extract(WITH_UNIT)
    bare = pd.Series(pd.Categorical(with_unit[0].fillna(unflagged))[spelling])
    with sheet.about(column):
        parsed = cells.numbers(bare, sheet.dialect.decimal, sheet.semicolons, code)
    if with_unit[1].notna().any():
        in_cell = _categorical(with_unit[1].fillna(""), spelling)
        if unit is not None:
            in_cell = pd.Categorical(np.where(in_cell.isna(), unit, in_cell))
        unit = in_cell
    is_flagged = (unflagged != texts).to_numpy()[spelling] & ~np.isnan(parsed.values)
    text = pd.Categorical(unflagged)[spelling]
    return Results(parsed.values, parsed.is_bound, is_flagged, parsed.is_text, text, unit)


def _categorical(texts: pd.Series, rows: np.ndarray) -> pd.Categorical:
    return pd.Categorical(texts.mask(cells.is_blank(texts)))[rows]


def measure(results: Results, entry: Entry) -> Measurement:
    """Turn one feature's results into numbers, with the coding and the missing codes of its plan.

    A limit such as ">9999" is never a code for a missing value.
    """
    values = results.values.copy()
    codes = entry.missing_codes or []
    is_code = np.zeros(len(values), bool)
    if codes:
        numeric_codes = cells.numbers(pd.Series(codes, dtype="str"), "point").values
        is_code = np.isin(values, numeric_codes) & ~results.is_bound
        values[is_code] = np.nan
    coding = _numeric_coding(entry)
    if coding:
        recoded = cells.comparable(pd.Series(values).astype("str")).map(coding).to_numpy(float)
        values = np.where(np.isnan(recoded), values, recoded)

    text_rows = np.flatnonzero(results.is_text)
    if results.text is None or not len(text_rows):
        if entry.name == DIALYSIS and np.isnan(values).all():  # A bare code records a session.
            values[:] = 1
        return Measurement({"": values}, pd.Series(dtype="str"), int(is_code.sum()))

    texts = pd.Series(results.text[text_rows]).cat.remove_unused_categories()
    distinct, spelling = cells.spellings(texts)
    words = cells.comparable(distinct)
    is_missing = words.isin(cells.comparable(pd.Series(codes, dtype="str"))).to_numpy()[spelling]
    n_missing_codes = int(is_code.sum() + is_missing.sum())
    meanings = words.map(coding).fillna(_answers(words, values, entry)).to_numpy(float)
    values[text_rows] = np.where(is_missing, np.nan, meanings[spelling])
    is_unread = np.isnan(values[text_rows]) & ~is_missing

    pairs = distinct.str.extract(BLOOD_PRESSURE).to_numpy(float)[spelling]
    is_pressure = pairs[:, 0] > pairs[:, 1]
    if is_pressure.sum() <= np.isfinite(values).sum():
        return Measurement({"": values}, texts[is_unread].astype("str"), n_missing_codes)
    pressures = np.full((2, len(values)), np.nan)
    pressures[:, text_rows[is_pressure]] = pairs[is_pressure].T
    unread = texts[is_unread & ~is_pressure].astype("str")
    return Measurement(
        dict(zip(PRESSURE_SUFFIXES, pressures, strict=True)), unread, n_missing_codes
    )


def _answers(words: pd.Series, numbers: np.ndarray, entry: Entry) -> pd.Series:
    """Read yes and no as 1 and 0, in a feature that has no other numbers."""
    if entry.name == DIALYSIS:  # Any word but a denial, such as "CRRT", records a session.
        return (~words.isin(cells.NO)).astype(float)
    answers = pd.Series(np.nan, words.index)
    if np.isin(numbers[~np.isnan(numbers)], (0, 1)).all():
        answers[words.isin(cells.YES)] = 1
        answers[words.isin(cells.NO)] = 0
    return answers


def _numeric_coding(entry: Entry) -> dict[str, float]:
    """Return the number that the plan gives each value of a feature."""
    if not entry.coding:
        return {}
    values = cells.comparable(pd.Series(list(entry.coding), dtype="str"))
    numbers = cells.numbers(pd.Series(list(entry.coding.values()), dtype="str")).values
    if np.isnan(numbers).any():
        raise InputError(
            f"the plan's coding of {entry.column!r} must give a number for each value, as in "
            "none=0 | mild=1 | severe=2."
        )
    return dict(zip(values, numbers, strict=True))
