"""A user's table as named columns of cells, and a table of covariates as typed ones."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.arrays import values_without_codes
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.formats import column_key, no_column, read_frame
from subpheno.errors import InputError, errors_about
from subpheno.settings.sources import Dialect

Reader = Callable[[Path, Sequence[str], str], tuple[pd.DataFrame, str]]
IDENTIFIERS = ("id", "patient")
NUMERIC = re.compile(r"age|severity|(?:hospital|followup|outcome)_days")
STAGES = re.compile(r"kdigo_(stage|day[1-7])")
YES_OR_NO = re.compile(r"followup_death|esrd|comorbidity_.+")
APOSTROPHE = re.compile(r"^'(?=[=+\-@])")  # it keeps a spreadsheet from running the text
SEXES = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


@dataclass(frozen=True)
class Sheet:
    """Columns are found by name, whatever its letter case and spacing."""

    path: Path
    columns: dict[str, pd.Series]  # by `column_key`; each keeps its own spelling as its name
    dialect: Dialect
    semicolons: bool = False  # a sign of a country where 1.234 may be a thousand and more

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self:
            raise no_column(self.path, name, [str(column.name) for column in self.columns.values()])
        return self.columns[column_key(name)]

    def about(self, name: str) -> AbstractContextManager[None]:
        return errors_about(f"{self.path}, column {name!r}")

    def text(self, name: str) -> np.ndarray:
        texts, rows = cells.spellings(self[name])
        return texts.to_numpy(object)[rows]

    def results(self, name: str) -> cells.Numbers:
        """A column in which some cells may be text."""
        column = self[name]
        with self.about(name):
            return cells.numbers(column, self.dialect.decimal, self.semicolons)

    def numbers(self, name: str) -> np.ndarray:
        """A column in which every filled cell must be a number."""
        parsed = self.results(name)
        if parsed.text.any():
            with self.about(name):
                cell = self[name].iloc[parsed.text.argmax()]
                raise InputError(f"{str(cell)!r} is not a number. Correct it or leave it blank.")
        return parsed.values

    def dates(self, name: str) -> np.ndarray:
        column = self[name]
        with self.about(name):
            return cells.dates(column, self.dialect.date_order)

    def answers(
        self, name: str, yes: str | None = None, competing: Sequence[str] = ()
    ) -> np.ndarray:
        column = self[name]
        with self.about(name):
            return cells.answers(column, yes, competing)


def read_sheet(
    path: Path,
    required: Sequence[str],
    dialect: Dialect,
    expected: Sequence[str] = (),
    read: Reader = read_frame,
) -> Sheet:
    """The header is the first row with most `required` and `expected` columns. Blank rows go."""
    frame, separator = read(path, [*required, *expected], dialect.encoding)
    header = [str(name) for name in frame]
    for name in required:
        if column_key(name) not in map(column_key, header):
            raise no_column(path, name, header)
    sheet = Sheet(path, _named_columns(path, frame), dialect, separator == ";")
    if not sheet.columns or not len(sheet):
        raise InputError(f"{path}: there are no rows under the header. Export the table again.")
    return sheet


def _named_columns(path: Path, frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Drop blank rows, repeats of the header, and columns with no name."""
    blank, header = np.ones(len(frame), bool), np.ones(len(frame), bool)
    filled = []
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            texts, rows = cells.spellings(column)
            filled.append((texts != "").to_numpy()[rows])
            header &= (texts == str(name).strip()).to_numpy()[rows]
        else:
            filled.append(column.notna().to_numpy())
            header[:] = False
        blank &= ~filled[-1]
    columns: dict[str, pd.Series] = {}
    for position, (name, column) in enumerate(frame.items()):
        key = column_key(name)
        if key in columns:
            raise InputError(f"{path}: two columns are named {name!r}. Rename or delete one.")
        if key:
            kept = column[~(blank | header)].reset_index(drop=True).rename(str(name).strip())
            columns[key] = kept.cat.remove_unused_categories() if kept.dtype == "category" else kept
        elif position and filled[position].any():  # an unnamed first column is a row number
            raise InputError(
                f"{path}: row {frame.index[filled[position].argmax()]} has a cell under no "
                f"heading, {column[filled[position]].iloc[0]!r}. Name its column, or put quotes "
                "round the cell that holds a separator or a decimal comma."
            )
    return columns


def covariates(sheet: Sheet, skip: Collection[str] = ()) -> pd.DataFrame:
    """Columns that an analysis relies on must fit their type. Others are numbers if they can be."""
    columns = {}
    for key, column in sheet.columns.items():
        if key in skip:
            continue
        if key == "gender" and "sex" not in sheet:
            key = "sex"
        if key in IDENTIFIERS:
            columns[key] = identifiers(sheet, key)
        elif key in ("site", "sex", "split", "treatment"):
            names = _categories(column).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
            known = names.str.lower().map(SEXES) if key == "sex" else names
            columns[key] = known.fillna(names)
        elif NUMERIC.fullmatch(key):
            columns[key] = values_without_codes(sheet.numbers(key))
        elif STAGES.fullmatch(key):
            columns[key] = _stages(sheet, key)
        elif YES_OR_NO.fullmatch(key):
            columns[key] = sheet.answers(key)
        else:
            parsed = sheet.results(key)
            name = APOSTROPHE.sub("", str(column.name))
            columns[name] = (
                _categories(column) if parsed.text.any() else values_without_codes(parsed.values)
            )
    return pd.DataFrame(columns)


def identifiers(sheet: Sheet, name: str) -> pd.Series:
    """Text, less a spreadsheet's ".0" and apostrophe."""
    names = pd.Series(sheet.text(name), dtype="str").str.replace(APOSTROPHE, "", regex=True)
    names = names.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if (names == "").any():
        with sheet.about(name):
            raise InputError(f"data row {(names == '').argmax() + 1} is blank. Fill it in.")
    return names


def _categories(column: pd.Series) -> pd.Series:
    names = pd.Series(cells.labels(column)).astype("str")
    names = names.where(~cells.is_blank(names) | (names.str.lower() == "none"))
    return names.str.replace(APOSTROPHE, "", regex=True)


def _stages(sheet: Sheet, key: str) -> np.ndarray:
    stages = sheet.numbers(key)
    odd = stages[~np.isin(stages, (0, 1, 2, 3)) & ~np.isnan(stages)]
    if len(odd):
        with sheet.about(key):
            raise InputError(f"{odd[0]:g} is not a KDIGO stage. Write 0, 1, 2 or 3, or nothing.")
    return stages
