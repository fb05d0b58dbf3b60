"""A user's tables, with the patient, the time and the stay of each row as the plan gives them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.folders import read_folder
from subpheno.cohort.reading.formats import no_column, read_table
from subpheno.cohort.reading.identifiers import id_keys, identifiers, match_ids
from subpheno.cohort.reading.sheets import Sheet, read_sheet
from subpheno.cohort.sources.definitions import LabNames
from subpheno.cohort.tables.plan import CODES, EVENTS, STAYS, Entry, Plan, Role, read_plan
from subpheno.cohort.tables.results import Results, parse_results
from subpheno.errors import InputError
from subpheno.settings.sources import HOURS, Reading
from subpheno.words import DAY

DATE = "date"  # the unit of a column of dates
DURATION = "duration"  # the unit of a column whose times state their own
SPREADSHEET_DATES = (25_000, 60_000)  # 1968 to 2064, as a spreadsheet counts days
MAX_BLANK_ID_SHARE = 0.05
FEW = 3  # rows, whose loss is counted and never stops the step


@dataclass(frozen=True)
class Request:
    """What a step asks of the tables, besides the options of the reader.

    Attributes
    ----------
    window_hours : float or None
        The hours to read from the start of each stay, or None to read whole histories.
    features, leave_out, baseline_features : tuple of str
        The values of the flags of these names.
    """

    window_hours: float | None
    features: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()
    baseline_features: tuple[str, ...] = ()


@dataclass
class Export:
    """The tables and their plan. Use `open_export` to get one.

    The table of events has R rows, and there are S stays. Each property is computed when it is
    first used, which is after the roles that it rests on have been decided.

    Attributes
    ----------
    sheets : dict of str to Sheet
        The events, and the stays if they have a table of their own.
    reading : Reading
    request : Request
    edited : Plan
        The plan that the user passed, which may be empty.
    plan : Plan
    counts : Counter
        The numbers of rows and cells that were dropped or changed, by reason.
    """

    sheets: dict[str, Sheet]
    reading: Reading
    request: Request
    edited: Plan
    plan: Plan
    counts: Counter[str] = field(default_factory=Counter)
    _parsed_columns: dict[str, Results] = field(default_factory=dict)
    _parsed_dates: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    @property
    def events(self) -> Sheet:
        """The table of events."""
        return self.sheets[EVENTS]

    @property
    def windowed(self) -> bool:
        """Whether stays are cut to a window, rather than read as whole histories."""
        return self.request.window_hours is not None

    @cached_property
    def lab_names(self) -> LabNames:
        """The definitions of labs that apply to these tables."""
        return LabNames.load("table", self.reading)

    def sheet(self, entry: Entry) -> Sheet:
        """Return the table that holds an entry's cells."""
        return self.sheets.get(entry.table, self.events)

    def column(self, entry: Entry) -> pd.Series:
        """Return an entry's cells."""
        return self.sheet(entry)[entry.column]

    def error(self, entry: Entry, message: str) -> InputError:
        """Return an error that begins with the file and the column."""
        kind = "code" if entry.table == CODES else "column"
        return InputError(f"{self.sheet(entry).path}, {kind} {entry.column!r}: {message}")

    def missing_column(self, role: Role, table: str = EVENTS) -> InputError:
        """Return the error for a role that no column has."""
        sheet = self.sheets[table]
        flag = f"--{role.replace(' ', '_')}_column"
        return no_column(sheet.path, role.value, list(sheet.columns), f"{flag} NAME")

    # Times

    def hours(self, entry: Entry) -> np.ndarray:
        """Read a column of times, with its clock if it has one. Dates count from 1970."""
        sheet = self.sheet(entry)
        column = self.column(entry)
        codes = pd.Series(entry.missing_codes or [], dtype="str")
        if entry.unit == DATE:
            hours = self._dates(entry)
            with sheet.about(entry.column):
                is_code = np.isin(hours // DAY, times.dates(codes) // DAY)
            hours = np.where(is_code, np.nan, hours)
        elif entry.unit == DURATION:
            with sheet.about(entry.column):
                hours = times.durations(column)
        elif entry.unit in HOURS:
            numbers = sheet.numbers(entry.column)
            is_code = np.isin(numbers, cells.numbers(codes, "point").values)
            numbers = np.where(is_code, np.nan, numbers)
            self._check_not_dates(entry, numbers)
            hours = numbers * HOURS[entry.unit]
        else:
            units = ", ".join([*HOURS, DATE, DURATION])
            raise self.error(
                entry, f"its unit is {entry.unit!r} in the plan. Write one of {units}."
            )
        clock = self.plan.companion(Role.CLOCK, entry)
        if clock is None:
            return hours
        with sheet.about(clock.column):
            return hours // DAY * DAY + times.clock(self.column(clock))

    def _dates(self, entry: Entry) -> np.ndarray:
        key = (entry.table, entry.column)
        if key not in self._parsed_dates:
            self._parsed_dates[key] = self.sheet(entry).dates(entry.column)
        return self._parsed_dates[key]

    def _check_not_dates(self, entry: Entry, numbers: np.ndarray) -> None:
        known = pd.Series(numbers).dropna()
        is_serial = entry.unit == "hours" and known.between(*SPREADSHEET_DATES).all()
        is_timestamp = entry.unit != "seconds" and known.abs().max() > 1e8
        if len(known) and (is_serial or is_timestamp):
            raise self.error(
                entry,
                f"{known.max():.10g} looks like a date stored as a number. Save it as a date, or "
                "pass --time_unit days for a spreadsheet's day numbers, or --time_unit seconds.",
            )

    @cached_property
    def time(self) -> np.ndarray:
        """[R] the time of each row in hours, which is 0 in a table with no time."""
        entry = self.plan.get(Role.TIME)
        return self.hours(entry) if entry else np.zeros(len(self.events))

    @property
    def dated(self) -> bool:
        """Whether the events' times are dates."""
        entry = self.plan.get(Role.TIME)
        return entry is not None and entry.unit == DATE

    @cached_property
    def _time_order(self) -> np.ndarray:
        """[R] the rows in order of time, after those that have none."""
        return np.argsort(np.nan_to_num(self.time, nan=-np.inf), kind="stable")

    # Patients and stays

    def link(self, table: str) -> Entry | None:
        """Return the identifier that links a table's rows to each other and to the other table."""
        return self.plan.get(Role.STAY, table) or self.plan.get(Role.PATIENT, table)

    @cached_property
    def _owners(self) -> tuple[np.ndarray, pd.Series]:
        entry = self.link(EVENTS)
        if entry is None:  # Each row is a patient.
            numbers = np.arange(len(self.events))
            return numbers, pd.Series(numbers + 1).astype("str")
        texts, spelling = cells.spellings(self._filled_ids(entry))
        key = pd.factorize(id_keys(texts).mask(texts == ""))[0][spelling]
        has_id = key >= 0
        owner = np.full(len(key), -1)
        owner[has_id] = pd.factorize(key[has_id])[0]  # numbered in order of appearance
        is_first = has_id & ~pd.Series(owner).duplicated().to_numpy()
        return owner, texts.iloc[spelling[is_first]].reset_index(drop=True)

    @property
    def owner(self) -> np.ndarray:
        """[R] a number for each row's linking identifier, or -1 where that is blank."""
        return self._owners[0]

    @property
    def owner_ids(self) -> pd.Series:
        """The identifier that each number in `owner` stands for."""
        return self._owners[1]

    def _filled_ids(self, entry: Entry) -> pd.Series:
        ids = self.column(entry)
        texts, spelling = cells.spellings(ids)
        is_blank = (texts == "").to_numpy()[spelling]
        if self.reading.tables.fill_ids:
            return ids.mask(is_blank).ffill()
        n_blank = int(is_blank.sum())
        is_written_once = n_blank > 0 and pd.Series(spelling[~is_blank]).is_unique
        if is_written_once or n_blank > max(MAX_BLANK_ID_SHARE * len(ids), FEW):
            raise self.error(
                entry,
                f"{n_blank:,} of {len(ids):,} rows are blank there. If each belongs to the row "
                "above, pass --fill_ids. Otherwise fill them in or delete them.",
            )
        return ids

    @property
    def starts_at_first_row(self) -> bool:
        """Whether the column of times is also the start, so that a stay starts at its first row."""
        start = self.plan.get(Role.START, EVENTS)
        time = self.plan.get(Role.TIME)
        return start is not None and time is not None and start.column == time.column

    @cached_property
    def group(self) -> np.ndarray:
        """[R] the rows that describe one stay share a number. It is -1 where `owner` is.

        They are the rows of one owner, divided by their start if the events alone list the stays.
        """
        start = self.plan.get(Role.START, EVENTS)
        if start is None or STAYS in self.sheets or self.starts_at_first_row:
            return self.owner
        return self.owner_by(start)

    def owner_by(self, entry: Entry) -> np.ndarray:
        """[R] divide each owner's rows by the value of a column, whose blanks are filled in."""
        has_owner = self.owner >= 0
        owner = self.owner[has_owner]
        value = pd.Series(cells.value_codes(self.column(entry))[has_owner])
        value = value.groupby(owner).ffill().groupby(owner).bfill().fillna(-1)
        group = np.full(len(has_owner), -1)
        group[has_owner] = value.groupby([owner, value], sort=False).ngroup()
        return group

    @cached_property
    def group_of_stay(self) -> np.ndarray:
        """[S] the `group` of each stay's rows, or -1 if it has none."""
        entry = self.link(STAYS)
        if entry is None:
            return np.arange(self.group.max() + 1)
        return match_ids(self.owner_ids, identifiers(self.sheet(entry), entry.column))[1]

    @cached_property
    def owner_of_stay(self) -> np.ndarray:
        """[S] the `owner` of each stay's rows, or -1 if it has none."""
        if STAYS in self.sheets:
            return self.group_of_stay
        return self.owner[self.first_rows(self.owner >= 0)]

    def first_rows(self, mask: np.ndarray, last: bool = False) -> np.ndarray:
        """[S] the earliest, or the latest, row of each stay among those in a mask, or else -1."""
        rows = self._time_order[mask[self._time_order]]
        rows = pd.Series(rows, self.group[rows])
        rows = rows[~rows.index.duplicated("last" if last else "first") & (rows.index >= 0)]
        return rows.reindex(self.group_of_stay, fill_value=-1).to_numpy()

    def of_stays(self, entry: Entry, values: np.ndarray, last: bool = False) -> np.ndarray:
        """[S] each stay's first, or last, known value among numbers from an entry's table."""
        if entry.table == STAYS:
            return values
        return take_or_nan(values, self.first_rows(~np.isnan(values), last))

    # Results

    @cached_property
    def code(self) -> pd.Categorical | None:
        """[R] the code of each row in a long table. A wide table has none."""
        entry = self.plan.get(Role.CODE)
        return cells.labels(self.column(entry)) if entry else None

    @cached_property
    def _rows_by_code(self) -> dict[str, np.ndarray]:
        codes = pd.Series(self.code)
        return codes.groupby(codes, observed=True).indices

    def rows(self, entry: Entry) -> np.ndarray:
        """Return the rows of the events that hold a code, or all of them for a column."""
        if entry.table == CODES:
            return self._rows_by_code[entry.column]
        return np.arange(len(self.events))

    def results(self, entry: Entry) -> Results | None:
        """Parse the results in an entry's `rows`. A table of codes alone has none."""
        if entry.table == CODES:
            results = self._results_of_codes
            return None if results is None else results.take(self.rows(entry))
        if entry.column not in self._parsed_columns:
            self._parsed_columns[entry.column] = self._parse_results(entry)
        return self._parsed_columns[entry.column]

    @cached_property
    def _results_of_codes(self) -> Results | None:
        """The column of values in a long table, which all its codes share."""
        value = self.plan.get(Role.VALUE)
        if value is None or self.code is None:
            return None
        return self._parse_results(value, self.code.codes)

    def _parse_results(self, entry: Entry, code: np.ndarray | int = 0) -> Results:
        unit = self.plan.companion(Role.UNIT, entry)
        return parse_results(self.events, entry.column, unit.column if unit else None, code)


def take_or_nan(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Select rows, with NaN where a row is -1."""
    return np.where(rows >= 0, values[rows], np.nan)


def open_export(path: Path, reading: Reading, request: Request) -> Export:
    """Read the events, any stays and any edited plan. No column has a role yet."""
    flags = reading.tables
    edited = read_plan(Path(flags.columns), reading.dialect) if flags.columns else Plan()
    link = edited.get(Role.STAY, EVENTS) or edited.get(Role.PATIENT, EVENTS)
    ids = flags.stay_column or flags.patient_column or (link.column if link else "patient")
    # These names tell the header from a title above it. A folder's files are named by the first.
    expected = [ids, *ids.split(","), *(entry.column for entry in edited if entry.table != CODES)]
    for role in ("time", "code", "outcome", "start"):
        expected += (getattr(flags, f"{role}_column") or role).split("+")

    reader = partial(read_folder, skip=flags.stays) if path.is_dir() else read_table
    sheets = {EVENTS: read_sheet(path, (), reading.dialect, expected, reader)}
    if flags.stays:
        sheets[STAYS] = read_sheet(Path(flags.stays), (), reading.dialect, expected)
    plan = Plan([Entry(table, name) for table, sheet in sheets.items() for name in sheet.columns])
    export = Export(sheets, reading, request, edited, plan)
    export.counts["files with a header and no rows"] = export.events.n_empty_files
    return export
