"""A user's table as named columns, whose errors name the file and the column."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.formats import RawTable, column_key, no_column, read_table
from subpheno.errors import InputError, errors_about
from subpheno.settings.sources import Dialect

Reader = Callable[[Path, Sequence[str], str], RawTable]


@dataclass(frozen=True)
class Sheet:
    """A table with no blank rows. A name finds the column of exactly that name, or else the one
    that differs from it only in letter case and spacing.

    Attributes
    ----------
    path : Path
    columns : dict of str to Series
        By their names in the file. Text is held as categories.
    dialect : Dialect
    semicolons : bool
        Whether semicolons separate the cells.
    value_labels : dict
        For each column of a statistical package's file, the label of each of its codes.
    variable_labels : dict
        For each such column, its description.
    n_empty_files : int
        In a folder, the number of files with a header and no rows.
    """

    path: Path
    columns: dict[str, pd.Series]
    dialect: Dialect
    semicolons: bool = False
    value_labels: dict[str, dict[float, str]] = field(default_factory=dict)
    variable_labels: dict[str, str] = field(default_factory=dict)
    n_empty_files: int = 0

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __contains__(self, name: str) -> bool:
        return bool(self.matches(name))

    def __getitem__(self, name: str) -> pd.Series:
        return self.columns[self.find(name)]

    def matches(self, name: str) -> list[str]:
        """Return the columns that a name could stand for."""
        if name in self.columns:
            return [name]
        return [column for column in self.columns if column_key(column) == column_key(name)]

    def find(self, name: str) -> str:
        """Return the file's spelling of the one column that a name stands for."""
        matches = self.matches(name)
        if not matches:
            raise no_column(self.path, name, list(self.columns))
        if len(matches) > 1:
            raise InputError(
                f"{self.path}: {name!r} could be the column {matches[0]!r} or {matches[1]!r}. "
                "Write the name exactly, or rename one of them."
            )
        return matches[0]

    def take(self, rows: np.ndarray) -> "Sheet":
        """Select rows by a mask."""
        return replace(self, columns={name: _take(self[name], rows) for name in self.columns})

    def about(self, name: str) -> AbstractContextManager[None]:
        """Begin any error that is raised within with the file and this column."""
        return errors_about(f"{self.path}, column {name!r}")

    def text(self, name: str) -> np.ndarray:
        """Read a column as trimmed text, in which an empty cell is ""."""
        texts, rows = cells.spellings(self[name])
        return texts.to_numpy(object)[rows]

    def labelled(self, name: str) -> pd.Series:
        """Return a column with the file's value labels in place of their codes."""
        column = self[name]
        labels = self.value_labels.get(self.find(name))
        if not labels:
            return column
        return column.astype(object).replace(labels).astype("str").astype("category")

    def results(self, name: str) -> cells.Numbers:
        """Read a column of numbers in which some cells may be text."""
        column = self[name]
        with self.about(name):
            return cells.numbers(column, self.dialect.decimal, self.semicolons)

    def numbers(self, name: str) -> np.ndarray:
        """Read a column in which every filled cell must be a number."""
        parsed = self.results(name)
        if parsed.is_text.any():
            cell = str(self[name].iloc[parsed.is_text.argmax()])
            with self.about(name):
                raise InputError(f"{cell!r} is not a number. Correct it or leave it blank.")
        return parsed.values

    def dates(self, name: str) -> np.ndarray:
        """Read a column of dates as hours since 1970."""
        column = self[name]
        with self.about(name):
            return times.dates(column, self.dialect.date_order)

    def answers(self, name: str) -> np.ndarray:
        """Read a column of yes and no as 1 and 0."""
        column = self[name]
        with self.about(name):
            return cells.answers(column)


def read_sheet(
    path: Path,
    required: Sequence[str],
    dialect: Dialect,
    expected: Sequence[str] = (),
    read: Reader = read_table,
) -> Sheet:
    """Read a table whose header is the first row with the most `required` and `expected` names."""
    table = read(path, [*required, *expected], dialect.encoding)
    header = [str(name) for name in table.frame]
    for name in required:
        if column_key(name) not in map(column_key, header):
            raise no_column(path, name, header)
    sheet = Sheet(
        path,
        _named_columns(path, table.frame),
        dialect,
        semicolons=table.separator == ";",
        value_labels=table.value_labels,
        variable_labels=table.variable_labels,
        n_empty_files=table.n_empty_files,
    )
    if not sheet.columns or not len(sheet):
        raise InputError(f"{path}: there are no rows under the header. Export the table again.")
    return sheet


def _named_columns(path: Path, frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Drop blank rows, repeats of the header, and columns with no name."""
    is_blank = np.ones(len(frame), bool)
    is_header = np.ones(len(frame), bool)
    named = {}
    for position, (heading, column) in enumerate(frame.items()):
        name = str(heading).strip(f"{cells.PADDING}\ufeff")
        if isinstance(column.dtype, pd.CategoricalDtype):
            texts, rows = cells.spellings(column)
            filled = (texts != "").to_numpy()[rows]
            is_header &= (texts == name).to_numpy()[rows]
        else:
            filled = column.notna().to_numpy()
            is_header[:] = False
        is_blank &= ~filled
        if name in named:
            raise InputError(f"{path}: two columns are named {name!r}. Rename or delete one.")
        if name:
            named[name] = column.rename(name)
        elif position > 0 and filled.any():  # An unnamed first column holds row numbers.
            raise InputError(
                f"{path}: row {frame.index[filled.argmax()]} has a cell under no heading, "
                f"{column[filled].iloc[0]!r}. Name its column, or put quotes round the cell that "
                "holds a separator or a decimal comma."
            )
    kept = ~(is_blank | is_header)
    return {name: _take(column, kept) for name, column in named.items()}


def _take(column: pd.Series, rows: np.ndarray) -> pd.Series:
    kept = column[rows].reset_index(drop=True)
    if isinstance(kept.dtype, pd.CategoricalDtype):
        return kept.cat.remove_unused_categories()
    return kept
