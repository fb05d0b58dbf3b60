"""A user's table, from CSV (plain or compressed), Excel or Parquet, as named columns of cells."""

import csv
import glob
import itertools
import lzma
import re
import zlib
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import fsspec
import numpy as np
import pandas as pd

from subpheno.cohort.sources import cells
from subpheno.data import MAX_EVENTS
from subpheno.errors import InputError, about
from subpheno.settings import Dialect

HEADER_SEARCH = 50  # rows in which to look for the header, below any title
SEPARATORS = ",;\t|"
DAMAGED = (EOFError, BadZipFile, zlib.error, lzma.LZMAError, csv.Error, pd.errors.ParserError)
IDENTIFIERS = ("id", "patient")
NUMERIC = re.compile(r"age|severity|hospital_days|followup_days")
STAGES = re.compile(r"kdigo_(stage|day[1-7])")
YES_OR_NO = re.compile(r"followup_death|esrd|comorbidity_.+")
APOSTROPHE = re.compile(r"^'(?=[=+\-@])")  # it keeps a spreadsheet from running the text
SEXES = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


def column_key(name: object) -> str:
    """
    >>> column_key(" Hospital days ")
    'hospital_days'
    """
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\ufeff\xa0")).casefold()


@dataclass(frozen=True)
class Sheet:
    """Columns are found by name, whatever its letter case and spacing."""

    path: Path
    columns: dict[str, pd.Series]  # by `column_key`; each keeps its own spelling as its name
    dialect: Dialect
    semicolons: bool = False  # a sign of a country where 1.234 may be a thousand and more

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self:
            raise _missing(self.path, name, [str(column.name) for column in self.columns.values()])
        return self.columns[column_key(name)]

    def about(self, name: str) -> AbstractContextManager[None]:
        return about(f"{self.path}, column {name!r}")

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

    def answers(self, name: str) -> np.ndarray:
        column = self[name]
        with self.about(name):
            return cells.answers(column)


def read_sheet(path: Path, required: Sequence[str], dialect: Dialect) -> Sheet:
    """The header is the first row that has every `required` column. Blank rows are skipped."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    suffix, separator = path.suffix.lower(), ""
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx or as CSV.")
    if suffix in (".parquet", ".pq"):
        frame = read_parquet([path])
    elif suffix in (".xlsx", ".xlsm"):
        frame = _read_excel(path, required)
    else:
        frame, separator = _read_csv(path, required, dialect.encoding)
    sheet = Sheet(path, _named_columns(path, frame), dialect, separator == ";")
    if not len(sheet[required[0]]):
        raise InputError(f"{path}: there are no rows under the header. Export the table again.")
    for name in required:
        sheet[name]
    return sheet


def read_parquet(paths: Sequence[Path], columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read in pieces, holding text as categories, so that memory stays near the size of numbers."""
    import duckdb

    try:
        with duckdb.connect() as database:
            database.execute("SET TimeZone = 'UTC'; SET memory_limit = '1GB'")
            table = database.read_parquet([glob.escape(str(p)) for p in paths], union_by_name=True)
            for name in columns:
                if name not in table.columns:
                    raise _missing(paths[0], name, table.columns)
            table = table.project(*columns) if columns else table
            _check_rows(paths[0], len(table))
            pieces = [table.limit(0).df()]
            result = database.execute(table.sql_query())
            while len(piece := result.fetch_df_chunk(256)):
                text = piece.select_dtypes(["object", "str"]).columns
                pieces.append(
                    piece.astype(dict.fromkeys(text, "str")).astype(dict.fromkeys(text, "category"))
                )
    except duckdb.Error as error:
        raise InputError(
            f"{paths[0]}: not a readable Parquet file ({str(error).splitlines()[0]}). "
            "Export it again."
        ) from None
    pieces = pieces[1:] or pieces
    return pd.DataFrame({name: _joined([p.pop(name) for p in pieces]) for name in list(pieces[0])})


def _joined(parts: list[pd.Series]) -> pd.Series:
    if isinstance(parts[0].dtype, pd.CategoricalDtype):
        return pd.Series(pd.api.types.union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _read_csv(path: Path, required: Sequence[str], encoding: str) -> tuple[pd.DataFrame, str]:
    try:
        with fsspec.open(
            str(path.resolve()), "rt", compression="infer", encoding=encoding, expand=False
        ) as file:
            lines = [file.readline(1_000_000).lstrip("\ufeff") for _ in range(HEADER_SEARCH)]
            tried = [
                (
                    row,
                    separator,
                    next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
                )
                for (row, line), separator in itertools.product(enumerate(lines), SEPARATORS)
            ]
            row, separator, header = tried[_find_header(path, [t[2] for t in tried], required)]
            file.seek(0)
            for _ in range(row):
                file.readline()
            frame = pd.read_csv(
                file,
                sep=separator,
                names=range(len(header) + 1),  # one spare, to catch rows with too many cells
                dtype="category",
                na_filter=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                nrows=MAX_EVENTS + 2,
            ).iloc[1:]
    except UnicodeError as error:
        raise InputError(
            f"{path}: not {encoding} text ({error}). Save it as CSV UTF-8, or pass --encoding, "
            "such as cp1252 or utf-16."
        ) from None
    except (*DAMAGED, OSError, LookupError) as error:
        raise InputError(
            f"{path}: cannot be read as a table ({str(error).strip()}). Check that the file is "
            "whole, and that cells which hold the separator are in quotes."
        ) from None
    _check_rows(path, len(frame))
    return frame.set_axis([*header, ""], axis=1).set_axis(frame.index + row + 1), separator


def _read_excel(path: Path, required: Sequence[str]) -> pd.DataFrame:
    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except Exception as error:  # openpyxl lets its zip and XML parsers' many errors through
        raise InputError(f"{path}: not a readable workbook ({error}). Save it again.") from None
    places = [(name, row) for name in book for row in book[name].index[:HEADER_SEARCH]]
    rows = [list(book[name].loc[row]) for name, row in places]
    first = _find_header(path, rows, required)
    name, row = places[first]
    for (other, _), candidate in zip(places, rows, strict=True):
        if other != name and candidate == rows[first]:
            raise InputError(
                f"{path}: sheets {name!r} and {other!r} both hold the table. Put it on one sheet."
            )
    frame = book[name].iloc[row + 1 :].astype("category")
    return frame.set_axis(rows[first], axis=1).set_axis(frame.index + 1)


def _find_header(path: Path, rows: list[list[str]], required: Sequence[str]) -> int:
    keys = [{column_key(cell) for cell in row} - {""} for row in rows]
    if not any(keys):
        raise InputError(f"{path}: the file is empty. Export the table again.")
    found = [sum(column_key(name) in row for name in required) for row in keys]
    best = max(range(len(rows)), key=lambda i: (found[i], len(keys[i]) > 1, -i))
    for name in required:
        if column_key(name) not in keys[best]:
            raise _missing(path, name, rows[best])
    return best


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


def _check_rows(path: Path, rows: int) -> None:
    if rows > MAX_EVENTS:
        raise InputError(f"{path}: over the limit of {MAX_EVENTS:,} rows. Export fewer codes.")


def _missing(path: Path, name: str, header: Sequence[str]) -> InputError:
    shown = ", ".join(repr(cell[:30]) for cell in header[:15] if cell)
    return InputError(
        f"{path}: no column {name!r}; it has {shown}. Rename the column, or name it with its flag "
        "(see --help)."
    )


def covariates(sheet: Sheet, skip: Collection[str] = ()) -> pd.DataFrame:
    """Columns that an analysis relies on must fit their type. Others are numbers if they can be."""
    columns = {}
    for key, column in sheet.columns.items():
        if key in skip:
            continue
        if key in IDENTIFIERS:
            columns[key] = identifiers(sheet, key)
        elif key in ("site", "sex", "split"):
            names = _categories(column)
            known = names.str.lower().map(SEXES) if key == "sex" else names
            columns[key] = known.fillna(names)
        elif NUMERIC.fullmatch(key):
            columns[key] = sheet.numbers(key)
        elif STAGES.fullmatch(key):
            columns[key] = _stages(sheet, key)
        elif YES_OR_NO.fullmatch(key):
            columns[key] = sheet.answers(key)
        else:
            parsed = sheet.results(key)
            name = APOSTROPHE.sub("", str(column.name))
            columns[name] = _categories(column) if parsed.text.any() else parsed.values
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
