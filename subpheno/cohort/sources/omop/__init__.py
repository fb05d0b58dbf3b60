"""Read a database in the OMOP Common Data Model (CDM), version 5.3 or 5.4.

`stays` chooses the stays and their outcome, `measurements` reads the results and converts their
units, and `histories` reads whole records for a study of cases and controls.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile, is_zipfile

from subpheno.cohort.sources.database import Database, open_database
from subpheno.cohort.sources.omop.histories import load_histories
from subpheno.cohort.sources.omop.measurements import load_measurements, short_names
from subpheno.cohort.sources.omop.stays import load_cohort_entries, load_visits
from subpheno.cohort.sources.omop.tables import MACROS, OPTIONAL_TABLES, REQUIRED_TABLES
from subpheno.data import Description, Records
from subpheno.settings.sources import Dialect, Reading

REMEDY = (
    "Export the tables of CDM 5.3 or 5.4 as Parquet, or as CSV in UTF-8 with a header, decimal "
    "points and dates such as 2024-03-14."
)


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read the first hours of each stay, or each person's whole history.

    Parameters
    ----------
    path : Path
        The folder or zip file that holds the tables.
    reading : Reading
        The options of the reader, including `cohort_id` and `visit_concepts`.
    window_hours : float or None
        The hours to read from the start of each stay, or None to read whole histories.

    Returns
    -------
    Records
        One stay for each inpatient visit or cohort entry, or with whole histories for each person.
    """
    counts: Counter[str] = Counter()
    follows_cohort = reading.cohort_id is not None and window_hours is not None
    with _open_cdm(path, reading.dialect) as database:
        if window_hours is None:
            stays = load_histories(database, reading.cohort_id, counts)
        elif reading.cohort_id is None:
            stays = load_visits(database, reading, counts)
        else:
            stays = load_cohort_entries(database, reading, counts)
        features = load_measurements(database, reading, window_hours, counts)
        events, event_counts = database.fetch_events()
    counts.update(event_counts)
    source = f"the OMOP database {path.resolve().name}"
    if reading.cohort_id is not None:
        source = f"cohort {reading.cohort_id} of {source}"
    description = Description(
        source=source,
        outcome="death" if follows_cohort else "hospital death",
        counts=dict(counts),
        display_names=short_names(list(features.labs)),
    )
    return Records(
        stays,
        events,
        description,
        features.labs,
        aki=reading.tables.aki and window_hours is not None,
        calendar=True,
        censored=follows_cohort,
        unread=features.errors,
        date_only_error=features.date_only_error,
    )


@contextmanager
def _open_cdm(path: Path, dialect: Dialect) -> Iterator[Database]:
    with TemporaryDirectory(prefix="subpheno-") as temporary:
        folder = path
        if is_zipfile(path):
            folder = Path(temporary, path.name)
            with ZipFile(path) as archive:
                archive.extractall(folder)
        with open_database(folder, dialect, REMEDY) as database:
            database.execute(MACROS)
            database.declare(REQUIRED_TABLES)
            database.declare_optional(OPTIONAL_TABLES)
            yield database
