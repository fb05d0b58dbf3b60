"""Query a folder of large tables through DuckDB views, which filter rows as they read."""

import glob
from collections import defaultdict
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
from subpheno.cohort.sources.text_tables import MALFORMED, open_text_table
from subpheno.data import MAX_EVENTS, Events
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect

MAX_THREADS = 8
MEGABYTES_PER_THREAD = 250  # DuckDB spills to disk beyond its memory limit
MIN_MEGABYTES = 1000
SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")
PHYSIONET_REMEDY = "Download the tables again, and give them as PhysioNet ships them."

# The macro `bound` reads the number in a result such as "<0.02", and is NULL for other text.
SETUP = r"""
SET preserve_insertion_order = false;
SET TimeZone = 'UTC';
-- DuckDB cannot tell a gzipped file's size. Joins run as written: the large table comes first.
SET disabled_optimizers = 'join_order,build_side_probe_side';
CREATE TABLE events (stay INTEGER, time DOUBLE, code VARCHAR, value DOUBLE, bound BOOLEAN);
CREATE MACRO hours(since, moment) AS date_diff('second', since, moment) / 3600;
CREATE MACRO bound(text) AS
    TRY_CAST(regexp_extract(text, '^\s*[<>]=?\s*(\d*\.?\d+)[\s.*]*$', 1) AS DOUBLE);
"""


class Database:
    """A folder of tables that is queried with SQL. Use `open_database` to get one.

    A reader declares the columns that it uses, inserts rows into the table `events`, and then
    calls `fetch_events`.

    Attributes
    ----------
    folder : Path
        The folder that holds the files.
    connection : DuckDBPyConnection
        The connection to a temporary database.
    files : dict of str to list of Path
        The files of each table, by the table's name in lower case.
    dialect : Dialect
        What the user has said about ambiguous dates and numbers.
    remedy : str
        What to tell the user if a table is missing or malformed.
    """

    def __init__(
        self, folder: Path, connection: duckdb.DuckDBPyConnection, dialect: Dialect, remedy: str
    ) -> None:
        self.folder = folder
        self.connection = connection
        self.files = _find_tables(folder)
        self.dialect = dialect
        self.remedy = remedy

    def declare(self, tables: dict[str, dict[str, str]]) -> None:
        """Create a view of each table, given the SQL types of the columns to use.

        Of a large table only the header is read here, so a missing table or column is reported
        quickly. A column whose name ends in "?" is optional, and is NULL if the table lacks it.
        """
        for name, column_types in tables.items():
            if name.lower() not in self.files:
                raise InputError(
                    f"{self.folder}: no table {name}.csv.gz, {name}.csv or {name}.parquet. "
                    f"{self.remedy}"
                )
            paths = self.files[name.lower()]
            table = self._open_table(paths, column_types)
            present = {column.lower() for column in table.columns}
            expressions = []
            for declared, sql_type in column_types.items():
                column = declared.removesuffix("?")
                if column == declared and column not in present:
                    raise InputError(f"{paths[0]}: no column {column!r}. {self.remedy}")
                source = f'"{column}"' if column in present else "NULL"
                expressions.append(f'{source}::{sql_type} AS "{column}"')
            table.project(", ".join(expressions)).create_view(name)

    def declare_optional(self, tables: dict[str, dict[str, str]]) -> None:
        """Create views as `declare` does, but an empty one for a table that the folder lacks."""
        for name, column_types in tables.items():
            if name.lower() in self.files:
                self.declare({name: column_types})
                continue
            columns = [
                f'"{column.removesuffix("?")}" {sql_type}'
                for column, sql_type in column_types.items()
            ]
            self.execute(f"CREATE TABLE {name} ({', '.join(columns)})")

    def _open_table(
        self, paths: list[Path], column_types: dict[str, str]
    ) -> duckdb.DuckDBPyRelation:
        if paths[0].suffix.lower() == ".parquet":
            patterns: Any = [glob.escape(str(path)) for path in paths]
            return self.connection.read_parquet(patterns, union_by_name=True)
        types = {column.removesuffix("?"): sql_type for column, sql_type in column_types.items()}
        required = [column for column in column_types if not column.endswith("?")]
        return open_text_table(self.connection, paths, types, required, self.dialect)

    def execute(self, sql: str, **parameters: Any) -> None:
        """Run SQL statements, in which `$name` stands for the parameter of that name."""
        self.connection.execute(sql, parameters)

    def count(self, rows: str) -> int:
        """Count the rows of a table, whose name may be followed by a condition."""
        return int(self.frame(f"SELECT count(*) FROM {rows}").iloc[0, 0])

    def frame(self, sql: str, **parameters: Any) -> pd.DataFrame:
        """Return the result of a query, whose parameters are as in `execute`."""
        return self.connection.execute(sql, parameters).df()

    def create_table(self, name: str, frame: pd.DataFrame) -> None:
        """Copy a data frame into a new table."""
        self.connection.from_df(frame).create(name)

    def diagnosis_flags(self, codes_query: str, n_stays: int) -> pd.DataFrame:
        """Flag the diagnoses that `diagnoses.csv` defines.

        Parameters
        ----------
        codes_query : str
            A query that gives `stay`, `version` and `code`. The version names the coding system,
            and is a column of `diagnoses.csv`.
        n_stays : int
            The number of stays.

        Returns
        -------
        DataFrame of shape (n_stays, n_diagnoses)
            1 where the stay has a code of the diagnosis, and otherwise 0.
        """
        definitions = diagnosis_definitions()
        patterns = definitions.reset_index().melt("name", var_name="version", value_name="pattern")
        self.create_table("patterns", patterns.dropna())
        matches = self.frame(f"""
            WITH stay_codes AS MATERIALIZED ({codes_query}),
            code_names AS MATERIALIZED (
                SELECT version, code, name FROM (SELECT DISTINCT version, code FROM stay_codes)
                JOIN patterns USING (version) WHERE regexp_matches(code, pattern))
            SELECT DISTINCT stay, name FROM stay_codes JOIN code_names USING (version, code)""")
        flags = np.zeros((n_stays, len(definitions)), int)
        flags[matches["stay"], definitions.index.get_indexer(matches["name"])] = 1
        return pd.DataFrame(flags, columns=definitions.index.rename(None))

    def fetch_events(self) -> tuple[Events, dict[str, int]]:
        """Load the table `events` into memory.

        Returns
        -------
        events : Events
            The inserted rows that have a time and a code.
        counts : dict of str to int
            The numbers of results that were given as bounds and of dropped rows, by their labels.
        """
        totals = self.frame("SELECT count(*), count(*) FILTER (bound) FROM events")
        n_rows, n_bounds = totals.iloc[0]
        if n_rows > MAX_EVENTS:
            raise InputError(
                f"{self.folder}: {n_rows:,} events are over the limit of {MAX_EVENTS:,}. Use a "
                "shorter window or fewer patients."
            )
        self.execute("""CREATE TABLE codes AS
            SELECT code, (row_number() OVER (ORDER BY code) - 1)::INT n
            FROM (SELECT DISTINCT code FROM events WHERE code IS NOT NULL)""")
        codes = tuple(self.frame("SELECT code FROM codes ORDER BY n")["code"])
        columns = self.connection.sql("""
            SELECT stay, time, n AS code, coalesce(value, 'NaN') AS value
            FROM events JOIN codes USING (code) WHERE time IS NOT NULL ORDER BY ALL""").fetchnumpy()
        arrays = {name: np.asarray(column) for name, column in columns.items()}
        events = Events(**arrays, codes=codes)
        counts = {
            "results such as <0.02, read as that limit": int(n_bounds),
            "rows with no time or no code, dropped": int(n_rows - len(events)),
        }
        return events, counts


@contextmanager
def open_database(
    folder: Path, dialect: Dialect, remedy: str = PHYSIONET_REMEDY
) -> Iterator[Database]:
    """Open a folder of tables, and turn DuckDB's errors about them into an `InputError`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give the folder that holds the tables.")
    threads = min(joblib.cpu_count(), MAX_THREADS)
    megabytes = max(MIN_MEGABYTES, threads * MEGABYTES_PER_THREAD)
    limits = {"threads": threads, "memory_limit": f"{megabytes}MB"}
    with (
        TemporaryDirectory(prefix="subpheno-") as spill_folder,
        duckdb.connect(config=limits | {"temp_directory": spill_folder}) as connection,
    ):
        connection.execute(SETUP)
        try:
            yield Database(folder, connection, dialect, remedy)
        except MALFORMED as error:
            cause = _abridge_error(error)
            raise InputError(
                f"{folder}: a table is damaged or malformed. {cause} {remedy}"
            ) from None


def _find_tables(folder: Path) -> dict[str, list[Path]]:
    """Find tables down to two subfolders. The shallowest file of a name wins, then the first.

    A table may also be split into the files of a subfolder that has the table's name.
    """
    files = {}
    parts = defaultdict(list)
    for pattern in ("*/*/*", "*/*", "*"):
        for path in sorted(folder.glob(pattern), reverse=True):
            name = path.name.lower()
            if name.endswith(SUFFIXES) and not name.startswith(".") and path.is_file():
                files[Path(name.removesuffix(".gz")).stem] = [path]
                parts[path.parent].append(path)
    for parent, paths in parts.items():
        name = parent.name.lower().partition(".")[0]
        is_whole_file = name in files and files[name][0].parent != parent
        if parent != folder and not is_whole_file:
            files[name] = paths
    return files


def _abridge_error(error: Exception) -> str:
    """Keep the first lines of DuckDB's long message, and the line that names the file."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    file_lines = [line for line in lines if line.startswith("file =")]
    return " ".join(lines[:3] + file_lines)
