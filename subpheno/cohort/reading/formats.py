"""A table's cells, from CSV (plain or compressed), Excel, Parquet, Stata, SAS or SPSS."""

import codecs
import csv
import itertools
import lzma
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO
from zipfile import BadZipFile

import fsspec
import pandas as pd
from bs4 import UnicodeDammit

from subpheno.cohort.reading import statistical
from subpheno.data import MAX_EVENTS
from subpheno.errors import InputError

HEADER_SEARCH = 50  # the rows in which to look for the header, below any title
SEPARATORS = ",;\t|"
PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx", ".xlsm")
UNSUPPORTED = (".xls", ".ods", ".numbers", ".rds", ".rdata")
DAMAGED = (EOFError, BadZipFile, zlib.error, lzma.LZMAError, csv.Error, pd.errors.ParserError)


@dataclass(frozen=True)
class RawTable:
    """The cells under a file's header, and what the file declares about its columns."""

    frame: pd.DataFrame  # indexed by the row numbers that a spreadsheet shows
    separator: str = ""
    value_labels: dict[str, dict[float, str]] = field(default_factory=dict)  # by column
    variable_labels: dict[str, str] = field(default_factory=dict)  # by column
    n_empty_files: int = 0  # in a folder: the files with a header and no rows


class Header(NamedTuple):
    """A line of a text file, split as a header."""

    n_lines_above: int
    separator: str
    names: list[str]


def column_key(name: object) -> str:
    """Spell a column's name so that its letter case and spacing do not matter.

    >>> column_key(" Hospital days ")
    'hospital_days'
    """
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\ufeff\xa0")).casefold()


def read_table(path: Path, names: Sequence[str], encoding: str) -> RawTable:
    """Read any supported file. Its header is the first row that has the most of `names`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED:
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx or as CSV.")
    if suffix in PARQUET:
        return RawTable(read_parquet([path]))
    if suffix in EXCEL:
        return RawTable(_read_excel(path, names))
    if suffix in statistical.KINDS:
        frame, metadata = statistical.read_statistical(path, encoding)
        check_rows(path, len(frame))
        return RawTable(
            _text_as_categories(frame),
            value_labels=metadata.variable_value_labels,
            variable_labels={
                name: label for name, label in metadata.column_names_to_labels.items() if label
            },
        )
    with open_text(path, encoding) as file:
        header = find_header(path, file, names)
        return RawTable(read_cells(path, file, header), header.separator)


def read_parquet(paths: Sequence[Path], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Read Parquet files as one table: all their columns, or those of `columns` that they have."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        check_rows(paths[0], sum(parquet.read_metadata(path).num_rows for path in paths))
        tables = []
        for path in paths:
            schema = parquet.read_schema(path)
            kept = [name for name in schema.names if columns is None or name in columns]
            text = [name for name in kept if "string" in str(schema.field(name).type)]
            tables.append(parquet.ParquetFile(path, read_dictionary=text).read(kept))
        table = pa.concat_tables(tables, promote_options="permissive")
        frame = table.to_pandas(ignore_metadata=True, date_as_object=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{paths[0]}: not a readable Parquet file ({error}). Export it again."
        ) from None
    return _text_as_categories(frame.drop(columns=frame.filter(regex="^__index_level")))


def _text_as_categories(frame: pd.DataFrame) -> pd.DataFrame:
    text = frame.select_dtypes(["object", "str"]).columns
    return frame.astype(dict.fromkeys(text, "str")).astype(dict.fromkeys(text, "category"))


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a file, which may be compressed, as UTF-8, as UTF-16, or else in `encoding`."""
    open_file = partial(fsspec.open, str(path.resolve()), compression="infer", expand=False)
    try:
        with open_file("rb") as file:
            found = UnicodeDammit(file.read(), user_encodings=["utf-8", encoding]).original_encoding
        if found and codecs.lookup(found).name.startswith("utf"):
            encoding = found
        with open_file("rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path}: not {encoding} text ({error}). Save it as CSV UTF-8.",
            flags="--encoding, such as cp1250 or gbk",
        ) from None
    except (*DAMAGED, OSError, LookupError) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    """Return the error for a text file that cannot be parsed."""
    return InputError(
        f"{path}: cannot be read as a table ({str(error).strip()}). Check that the file is whole, "
        "and that cells which hold the separator are in quotes."
    )


def find_header(path: Path, file: TextIO, names: Sequence[str]) -> Header:
    """Find the line and the separator that give the most of `names`."""
    lines = [file.readline(1_000_000).lstrip("\ufeff") for _ in range(HEADER_SEARCH)]
    candidates = []
    for (position, line), separator in itertools.product(enumerate(lines), SEPARATORS):
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        candidates.append(Header(position, separator, row))
    return candidates[_likeliest_header(path, [header.names for header in candidates], names)]


def read_cells(path: Path, file: TextIO, header: Header) -> pd.DataFrame:
    """Read the rows under a header as text."""
    file.seek(0)
    for _ in range(header.n_lines_above):
        file.readline()
    frame = pd.read_csv(
        file,
        sep=header.separator,
        names=range(len(header.names) + 1),  # The spare column catches rows with too many cells.
        dtype="category",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        nrows=MAX_EVENTS + 2,
    )
    frame = frame.iloc[1:]
    check_rows(path, len(frame))
    frame = frame.set_axis([*header.names, ""], axis="columns")
    return frame.set_axis(frame.index + header.n_lines_above + 1)


def _read_excel(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """Read the worksheet that holds the table."""
    try:
        with pd.ExcelFile(path, "openpyxl", engine_kwargs={"read_only": False}) as file:
            book = pd.read_excel(file, None, header=None, dtype=str, na_filter=False)
            merged = {name: file.book[name].merged_cells.ranges for name in book}
    except Exception as error:  # openpyxl lets the many errors of its zip and XML parsers through.
        raise InputError(f"{path}: not a readable workbook ({error}). Save it again.") from None
    places = [(name, row) for name in book for row in book[name].index[:HEADER_SEARCH]]
    candidates = [list(book[name].loc[row]) for name, row in places]
    chosen = _likeliest_header(path, candidates, names)
    header = candidates[chosen]
    name, header_row = places[chosen]
    for (other, _), candidate in zip(places, candidates, strict=True):
        if other != name and candidate == header:
            raise InputError(
                f"{path}: sheets {name!r} and {other!r} both hold the table. Put it on one sheet."
            )
    cells = book[name].to_numpy(object, copy=True)
    for span in merged[name]:  # A cell that is merged down its column holds for every row.
        if header_row + 1 < span.min_row <= len(cells) and span.min_col <= cells.shape[1]:
            column = cells[:, span.min_col - 1]
            column[span.min_row : span.max_row] = column[span.min_row - 1]
    frame = pd.DataFrame(cells).iloc[header_row + 1 :].astype("category")
    return frame.set_axis(header, axis="columns").set_axis(frame.index + 1)


def _likeliest_header(path: Path, rows: list[list[str]], names: Sequence[str]) -> int:
    """Choose the first row with the most of `names`, or else the first that is wide enough."""
    keys = [{column_key(cell) for cell in row} - {""} for row in rows]
    if not any(keys):
        raise InputError(f"{path}: the file is empty. Export the table again.")
    wanted = {column_key(name) for name in names}
    widest = max(len(row) for row in keys)

    def merit(position: int) -> tuple[int, bool, int]:
        return len(keys[position] & wanted), len(keys[position]) > widest / 2, -position

    return max(range(len(rows)), key=merit)


def check_rows(path: Path, n_rows: int) -> None:
    """Refuse a table that is too long to hold in memory."""
    if n_rows > MAX_EVENTS:
        raise InputError(f"{path}: over the limit of {MAX_EVENTS:,} rows. Export fewer codes.")


def no_column(path: Path, name: str, header: Sequence[str], flags: str = "") -> InputError:
    """Return the error for a column that a table lacks."""
    shown = ", ".join(repr(cell[:30]) for cell in header[:15] if cell)
    return InputError(f"{path}: no column {name!r}; it has {shown}. Correct the name.", flags)
