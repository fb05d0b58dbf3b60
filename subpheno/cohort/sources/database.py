"""A folder of large CSV files as DuckDB views, which filter while they read."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import joblib
import numpy as np
import pandas as pd

from subpheno.cohort.sources.definitions import diagnosis_definitions
from subpheno.data import MAX_EVENTS, Events
from subpheno.errors import InputError

MOST_THREADS, MEGABYTES_A_THREAD = 8, 250  # and 1 GB at least: beyond that DuckDB spills to disk
SETUP = r"""
SET preserve_insertion_order = false;
-- DuckDB cannot tell a gzipped file's size. Joins run as written: the large table comes first.
SET disabled_optimizers = 'join_order,build_side_probe_side';
CREATE TABLE events (stay INTEGER, time DOUBLE, code VARCHAR, value DOUBLE, bound BOOLEAN);
CREATE MACRO hours(since, moment) AS date_diff('second', since, moment) / 3600;
CREATE MACRO bound(text) AS
    TRY_CAST(regexp_extract(text, '^\s*[<>]=?\s*(\d*\.?\d+)[\s.*]*$', 1) AS DOUBLE);
"""


class Database:
    """Sources declare the columns that they use, and insert what they find into `events`."""

    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection) -> None:
        self.folder, self.connection = folder, connection
        self.files = {
            path.name.lower().removesuffix(".gz").removesuffix(".csv"): path
            for pattern in ("*/*/*", "*/*", "*")
            for path in sorted(folder.glob(pattern), reverse=True)
            if path.name.lower().endswith((".csv", ".csv.gz")) and path.is_file()
        }

    def declare(self, tables: dict[str, dict[str, str]]) -> None:
        """Make a view of each table's columns. Only headers are read, so a fault shows at once."""
        for name, types in tables.items():
            if name.lower() not in self.files:
                raise InputError(
                    f"{self.folder}: no table {name}.csv.gz or {name}.csv. Give the folder as "
                    "PhysioNet ships it."
                )
            path = self.files[name.lower()]
            try:
                header = [column.lower() for column in pd.read_csv(path, nrows=0).columns]
            except (ValueError, EOFError, OSError) as error:
                raise InputError(f"{path}: cannot be read ({error}). Download it again.") from None
            if missing := [column for column in types if column not in header]:
                raise InputError(
                    f"{path}: no column {missing[0]!r}. Give the table as PhysioNet ships it."
                )
            self.connection.read_csv(
                glob.escape(str(path)),
                header=True,
                auto_detect=False,
                quotechar='"',
                escapechar='"',
                columns={column: types.get(column, "VARCHAR") for column in header},
            ).project(*types).create_view(name)

    def run(self, sql: str, **parameters: Any) -> None:
        self.connection.execute(sql, parameters)

    def frame(self, sql: str) -> pd.DataFrame:
        return self.connection.sql(sql).df()

    def add(self, name: str, frame: pd.DataFrame) -> None:
        self.connection.from_df(frame).create(name)

    def diagnoses(self, found: str, n_stays: int) -> pd.DataFrame:
        """A 0-or-1 column a diagnosis, from a query of `stay`, `version` and `code`.

        The version is a column of `diagnoses.csv`.
        """
        definitions = diagnosis_definitions()
        patterns = definitions.reset_index().melt("name", var_name="version", value_name="pattern")
        self.add("patterns", patterns.dropna())
        hits = self.frame(f"""
            WITH found AS MATERIALIZED ({found}), meaning AS MATERIALIZED (
                SELECT version, code, name FROM (SELECT DISTINCT version, code FROM found)
                JOIN patterns USING (version) WHERE regexp_matches(code, pattern))
            SELECT DISTINCT stay, name FROM found JOIN meaning USING (version, code)""")
        flags = np.zeros((n_stays, len(definitions)), int)
        flags[hits["stay"], definitions.index.get_indexer(hits["name"])] = 1
        return pd.DataFrame(flags, columns=definitions.index.rename(None))

    def events(self) -> tuple[Events, dict[str, int]]:
        """Everything inserted, and a count of the results that were bounds."""
        total, bounds = self.frame("SELECT count(*), count(*) FILTER (bound) FROM events").iloc[0]
        if total > MAX_EVENTS:
            raise InputError(
                f"{self.folder}: {total:,} events are over the limit of {MAX_EVENTS:,}. Use a "
                "shorter window or fewer patients."
            )
        self.run("""CREATE TABLE codes AS
            SELECT code, (row_number() OVER (ORDER BY code) - 1)::INT n
            FROM (SELECT DISTINCT code FROM events WHERE code IS NOT NULL)""")
        codes = tuple(self.frame("SELECT code FROM codes ORDER BY n")["code"])
        columns = self.connection.sql("""
            SELECT stay, time, n AS code, coalesce(value, 'NaN') AS value
            FROM events JOIN codes USING (code) WHERE time IS NOT NULL ORDER BY ALL""").fetchnumpy()
        events = Events(**{name: np.asarray(cells) for name, cells in columns.items()}, codes=codes)
        return events, {
            "results such as <0.02, read as that limit": int(bounds),
            "rows with no time or no code, dropped": int(total - len(events)),
        }


@contextmanager
def open_database(folder: Path) -> Iterator[Database]:
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the folder that holds the tables.")
    threads = min(joblib.cpu_count(), MOST_THREADS)
    limits = {"threads": threads, "memory_limit": f"{max(1000, threads * MEGABYTES_A_THREAD)}MB"}
    with (
        TemporaryDirectory(prefix="subpheno-") as spill,
        duckdb.connect(config=limits | {"temp_directory": spill}) as connection,
    ):
        connection.execute(SETUP)
        try:
            yield Database(folder, connection)
        except (
            duckdb.ConversionException,
            duckdb.InvalidInputException,
            duckdb.IOException,
        ) as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            cause = " ".join([*lines[:3], *(line for line in lines if line.startswith("file ="))])
            raise InputError(f"{folder}: a table is damaged. Download it again. {cause}") from None
