"""A table's cells, from CSV (plain or compressed), Excel, Parquet, Stata, SAS or SPSS."""

import csv
import itertools
import lzma
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO
from zipfile import BadZipFile

import fsspec
import pandas as pd
from charset_normalizer import from_fp

from subpheno.data import MAX_EVENTS
from subpheno.errors import InputError

HEADER_SEARCH = 50  # rows in which to look for the header, below any title
STATISTICAL = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
SEPARATORS = ",;\t|"
DAMAGED = (EOFError, BadZipFile, zlib.error, lzma.LZMAError, csv.Error, pd.errors.ParserError)


def column_key(name: object) -> str:
    """
    >>> column_key(" Hospital days ")
    'hospital_days'
    """
    return re.sub(r"[\s_-]+", "_", str(name).strip(" \t\ufeff\xa0")).casefold()


def read_frame(path: Path, names: Sequence[str], encoding: str) -> tuple[pd.DataFrame, str]:
    """The cells under the row that has most of `names`, and the separator if there is one."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".rds", ".rdata"):
        raise InputError(f"{path}: {suffix} files are not read. Save it as .xlsx or as CSV.")
    if suffix in (".parquet", ".pq"):
        return read_parquet([path]), ""
    if suffix in (".xlsx", ".xlsm"):
        return _read_excel(path, names), ""
    if suffix in STATISTICAL:
        return _read_statistical(path, STATISTICAL[suffix]), ""
    return _read_csv(path, names, encoding)


def read_parquet(paths: Sequence[Path], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Those of `columns` that are there. Text is held as categories, to save memory."""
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
    return _categorised(frame.drop(columns=frame.filter(regex="^__index_level")))


def _read_statistical(path: Path, kind: str) -> pd.DataFrame:
    """Value labels stand for their codes, except that 1 and 0 say yes and no better than labels."""
    import pyreadstat

    try:
        frame, meta = getattr(pyreadstat, f"read_{kind}")(str(path), dates_as_pandas_datetime=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Save it again, or as CSV.") from None
    check_rows(path, len(frame))
    for name, labels in meta.variable_value_labels.items():
        used = set(frame[name].dropna())
        if used <= set(labels) and (not used <= {0, 1} or column_key(name) in ("sex", "gender")):
            frame[name] = frame[name].map(labels)
    return _categorised(frame)


def _categorised(frame: pd.DataFrame) -> pd.DataFrame:
    text = frame.select_dtypes(["object", "str"]).columns
    return frame.astype(dict.fromkeys(text, "str")).astype(dict.fromkeys(text, "category"))


class Header(NamedTuple):
    above: int  # lines
    separator: str
    names: list[str]


def _read_csv(path: Path, names: Sequence[str], encoding: str) -> tuple[pd.DataFrame, str]:
    with open_text(path, encoding) as file:
        header = find_header(path, file, names)
        return read_cells(path, file, header), header.separator


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    opened = partial(fsspec.open, str(path.resolve()), compression="infer", expand=False)
    try:
        with opened("rb") as file:
            allowed = ["utf_8", "utf_16", encoding]
            found = from_fp(
                file, cp_isolation=allowed, threshold=10, preemptive_behaviour=False
            ).best()
        encoding, found = found.encoding if found else encoding, None  # it holds the whole file
        with opened("rt", encoding=encoding) as file:
            yield file
    except UnicodeError as error:
        raise InputError(
            f"{path}: not {encoding} text ({error}). Save it as CSV UTF-8, or pass --encoding, "
            "such as cp1250 or gbk."
        ) from None
    except (*DAMAGED, OSError, LookupError) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path}: cannot be read as a table ({str(error).strip()}). Check that the file is whole, "
        "and that cells which hold the separator are in quotes."
    )


def find_header(path: Path, file: TextIO, names: Sequence[str]) -> Header:
    lines = [file.readline(1_000_000).lstrip("\ufeff") for _ in range(HEADER_SEARCH)]
    tried = [
        Header(
            row, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        )
        for (row, line), separator in itertools.product(enumerate(lines), SEPARATORS)
    ]
    return tried[_likeliest_header(path, [header.names for header in tried], names)]


def read_cells(path: Path, file: TextIO, header: Header) -> pd.DataFrame:
    file.seek(0)
    for _ in range(header.above):
        file.readline()
    frame = pd.read_csv(
        file,
        sep=header.separator,
        names=range(len(header.names) + 1),  # one spare, to catch rows with too many cells
        dtype="category",
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        nrows=MAX_EVENTS + 2,
    ).iloc[1:]
    check_rows(path, len(frame))
    return frame.set_axis([*header.names, ""], axis=1).set_axis(frame.index + header.above + 1)


def _read_excel(path: Path, names: Sequence[str]) -> pd.DataFrame:
    try:
        with pd.ExcelFile(path, "openpyxl", engine_kwargs={"read_only": False}) as file:
            book = pd.read_excel(file, None, header=None, dtype=str, na_filter=False)
            merged = {name: file.book[name].merged_cells.ranges for name in book}
    except Exception as error:  # openpyxl lets its zip and XML parsers' many errors through
        raise InputError(f"{path}: not a readable workbook ({error}). Save it again.") from None
    places = [(name, row) for name in book for row in book[name].index[:HEADER_SEARCH]]
    rows = [list(book[name].loc[row]) for name, row in places]
    first = _likeliest_header(path, rows, names)
    name, row = places[first]
    for (other, _), candidate in zip(places, rows, strict=True):
        if other != name and candidate == rows[first]:
            raise InputError(
                f"{path}: sheets {name!r} and {other!r} both hold the table. Put it on one sheet."
            )
    cells = book[name].to_numpy(object, copy=True)
    for span in merged[name]:  # a cell that is merged down its column holds for every row
        if row + 1 < span.min_row <= len(cells) and span.min_col <= cells.shape[1]:
            column = cells[:, span.min_col - 1]
            column[span.min_row : span.max_row] = column[span.min_row - 1]
    frame = pd.DataFrame(cells).iloc[row + 1 :].astype("category")
    return frame.set_axis(rows[first], axis=1).set_axis(frame.index + 1)


def _likeliest_header(path: Path, rows: list[list[str]], names: Sequence[str]) -> int:
    keys = [{column_key(cell) for cell in row} - {""} for row in rows]
    if not any(keys):
        raise InputError(f"{path}: the file is empty. Export the table again.")
    found = [sum(column_key(name) in row for name in names) for row in keys]
    return max(range(len(rows)), key=lambda i: (found[i], len(keys[i]) > 1, -i))


def check_rows(path: Path, rows: int) -> None:
    if rows > MAX_EVENTS:
        raise InputError(f"{path}: over the limit of {MAX_EVENTS:,} rows. Export fewer codes.")


def no_column(path: Path, name: str, header: Sequence[str]) -> InputError:
    shown = ", ".join(repr(cell[:30]) for cell in header[:15] if cell)
    return InputError(
        f"{path}: no column {name!r}; it has {shown}. Rename the column, or pass its name with its "
        "flag (see --help)."
    )
