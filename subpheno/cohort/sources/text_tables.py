"""A database's CSV files as DuckDB relations.

DuckDB reads what database servers export, at any size. A file that it cannot read, such as one that
was saved from a spreadsheet, is read like a user's own table if it is small enough for that.
"""

import glob
import itertools
import uuid
from pathlib import Path
from typing import Any

import duckdb
import fsspec
import numpy as np
import pandas as pd

from subpheno.cohort.reading.cells import is_filled
from subpheno.cohort.reading.formats import DAMAGED, column_key, find_header, no_column, unreadable
from subpheno.cohort.reading.sheets import Sheet, read_sheet
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect

# The SQL types of the columns that are read.
INTEGER = "BIGINT"
TIME = "TIMESTAMP"
NUMBER = "DOUBLE"
TEXT = "VARCHAR"

MAX_SMALL_BYTES = 100_000_000  # of a table's files together
NULL_TEXTS = ["", "NULL", "Null", "null", "NA", "na", "N/A", "n/a", "\\N"]
MALFORMED = (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.IOException)

# DuckDB takes 3/1/20 for a date in the year 3. Some systems write 0001-01-01 for an unknown date.
CHECKED_TIME = """
    CASE WHEN "{column}" > '0001-01-01' AND "{column}" < '0100-01-01'
    THEN error('{column} has a date whose year has only two digits.')
    ELSE "{column}" END AS "{column}"
"""


def open_text_table(
    connection: duckdb.DuckDBPyConnection,
    paths: list[Path],
    types: dict[str, str],
    required: list[str],
    dialect: Dialect,
) -> duckdb.DuckDBPyRelation:
    """Open the files of one table. A large table is read only when it is queried.

    Parameters
    ----------
    connection : DuckDBPyConnection
    paths : list of Path
    types : dict of str to str
        The SQL type of each column that is wanted. The result has those that the table has.
    required : list of str
        The columns that it must have.
    dialect : Dialect
        What the user has said about ambiguous dates and numbers.
    """
    if sum(path.stat().st_size for path in paths) > MAX_SMALL_BYTES:
        return _scan(connection, paths, types, required)
    name = f"text_{uuid.uuid4().hex}"
    try:
        _scan(connection, paths, types, required).create(name)
    except (InputError, *MALFORMED):
        sheets = [read_sheet(path, required, dialect, list(types)) for path in paths]
        frames = [_typed_columns(sheet, types) for sheet in sheets]
        connection.from_df(pd.concat(frames)).create(name)
    return connection.table(name)


def _scan(
    connection: duckdb.DuckDBPyConnection,
    paths: list[Path],
    types: dict[str, str],
    required: list[str],
) -> duckdb.DuckDBPyRelation:
    """The wanted columns of UTF-8 files that have decimal points and ISO dates."""
    path = paths[0]
    try:
        with fsspec.open(
            str(path.resolve()), "rt", "infer", "utf-8-sig", "replace", expand=False
        ) as file:
            header = find_header(path, file, list(types))
            file.seek(0)
            header_line = next(itertools.islice(file, header.n_lines_above, None))
    except (*DAMAGED, OSError) as error:
        raise unreadable(path, error) from None
    names = [column_key(name) for name in header.names]
    for name in required:
        if name not in names:
            raise no_column(path, name, header.names)

    # OMOP's vocabularies are separated by tabs, and their quotation marks are part of the text.
    is_unquoted = header.separator == "\t" and not header_line.startswith('"')
    quote = "" if is_unquoted else '"'
    # Columns that are not used may have blank or repeated names.
    columns = [name if name in types else f"unused_{i}" for i, name in enumerate(names)]
    patterns: Any = [glob.escape(str(path)) for path in paths]
    table = connection.read_csv(
        patterns,
        header=True,
        skiprows=header.n_lines_above,
        auto_detect=False,
        sep=header.separator,
        quotechar=quote,
        escapechar=quote,
        na_values=NULL_TEXTS,
        columns={column: types.get(column, TEXT) for column in columns},
    )
    expressions = [
        CHECKED_TIME.format(column=column) if sql_type == TIME else f'"{column}"'
        for column, sql_type in types.items()
        if column in columns
    ]
    return table.project(", ".join(expressions))


def _typed_columns(sheet: Sheet, types: dict[str, str]) -> pd.DataFrame:
    """Read dates and numbers. Integers stay text, since a float cannot hold every 64-bit id."""
    columns = {}
    for name, sql_type in types.items():
        if name not in sheet:
            continue
        if sql_type == TIME:
            columns[name] = (3600 * sheet.dates(name)).round().astype("datetime64[s]")
        elif sql_type == NUMBER:
            columns[name] = sheet.numbers(name)
        else:
            if sql_type == INTEGER:
                sheet.numbers(name)  # to refuse other text by the name of its file
            columns[name] = np.where(is_filled(sheet[name]), sheet.text(name), np.array(None))
    return pd.DataFrame(columns)
