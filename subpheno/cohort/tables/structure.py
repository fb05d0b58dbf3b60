"""The columns that give a table its structure, where the user has not named them.

These are the patient, the time, the code and value of a long table, and the start of a stay.
"""

import re

import numpy as np
import pandas as pd

from subpheno.arrays import missing_codes
from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.reading.identifiers import id_keys
from subpheno.cohort.tables.export import DATE, DURATION, Export
from subpheno.cohort.tables.plan import EVENTS, STAYS, UNDECIDED, Entry, Role
from subpheno.cohort.tables.results import UNIT
from subpheno.data import MIN_TRAINING
from subpheno.errors import InputError
from subpheno.words import DAY

STANDARD_NAME = "has the standard name for this role"
ID_NAME = r"(?:.*_)?(?:mrn|no|nr|num|number)|.*(?:patient|subject).*|.*id"
PATIENT_ID_NAME = r"(?:patient|pat|pt|subject|u?subj|participant|person|record|case|study|p)?_?"
PATIENT_ID_NAME += r"(?:id(?:num)?|no|nr|number)|mrn|subject|participant"
UNIT_NAMES = ("unit", "units", "valueuom", "uom")
TIME_UNIT_WORDS = {
    "seconds": "seconds?|secs",
    "minutes": "minutes?|mins",
    "hours": "hours?|hrs",
    "days": "days?",
    "weeks": "weeks?|wks?",
    "months": "months?|mos",
    "years": "years?|yrs?",
}
# Databases write these where a date is absent: the zeros of common programs, and the far future.
PLACEHOLDER_YEARS = (1901, 2900)  # up to the first, and from the second
PLACEHOLDER_DATES = ("1904-01-01", "1960-01-01", "1970-01-01", "2099-12-31")
N_SAMPLED_OWNERS = 2000


def plan_structure(export: Export) -> None:
    """Decide the layout of the events, and which columns identify and date their rows."""
    for table in export.sheets:
        if not export.plan.get(Role.PATIENT, table):
            plan_standard_name(export, Role.PATIENT, [table])
    _plan_twin_identifier(export)
    has_visit_columns = any(entry.time for entry in export.plan.having(Role.FEATURE))
    if not has_visit_columns:
        plan_standard_name(export, Role.CODE, [EVENTS])
    if export.plan.get(Role.CODE):
        plan_standard_name(export, Role.VALUE, [EVENTS])
        _plan_unit_column(export)
    elif export.plan.get(Role.VALUE) or _unplanned(export, "value", [EVENTS]):
        raise export.missing_column(Role.CODE)
    if not has_visit_columns:
        _plan_standard_time(export)

    time = export.plan.get(Role.TIME)
    if time is None:
        _plan_one_row_per_patient(export)
        return
    for table in export.sheets:
        if export.link(table) is None:
            raise export.missing_column(Role.PATIENT, table)
    describe_time(export, time)


def plan_standard_name(export: Export, role: Role, tables: list[str]) -> Entry | None:
    """Give a role that no column has to the column that is named after it, if there is one."""
    if role is not Role.PATIENT and export.plan.get(role):
        return None
    entry = _unplanned(export, role.value, tables)
    if entry:
        entry.decide(role, STANDARD_NAME)
    return entry


def _unplanned(export: Export, name: str, tables: list[str]) -> Entry | None:
    """Find a column with no role by its exact name, or else by another spelling."""
    for table in tables:
        entries = export.plan.having(Role.UNPLANNED, table=table)
        similar = [entry for entry in entries if column_key(entry.column) == column_key(name)]
        exact = [entry for entry in similar if entry.column == name]
        if similar:
            return [*exact, *similar][0]
    return None


def _plan_twin_identifier(export: Export) -> None:
    """Where one table lacks the link, find the one column that holds the other's identifiers."""
    if STAYS not in export.sheets:
        return
    role = Role.STAY if export.plan.get(Role.STAY) else Role.PATIENT
    linked = export.plan.having(role)
    if len(linked) != 1:
        return
    table = STAYS if linked[0].table == EVENTS else EVENTS
    known = _distinct_ids(export.column(linked[0]))
    twins = []
    for entry in export.plan.having(Role.UNPLANNED, table=table):
        if re.fullmatch(ID_NAME, column_key(entry.column)):
            own = _distinct_ids(export.column(entry))
            if len(own & known) > min(len(own), len(known)) / 2:
                twins.append(entry)
    if len(twins) != 1:
        raise export.missing_column(role, table)
    twins[0].decide(role, f"holds the same identifiers as {linked[0].column}")


def _distinct_ids(column: pd.Series) -> set[str]:
    return set(id_keys(cells.spellings(column)[0]).str.lstrip("0")) - {""}


def _plan_unit_column(export: Export) -> None:
    """Find the units of a long table's values, by the column's name or by what it holds."""
    value = export.plan.get(Role.VALUE)
    if value is None:
        return
    if not export.plan.get(Role.UNIT):
        unplanned = export.plan.having(Role.UNPLANNED, table=EVENTS)
        by_name = [entry for entry in unplanned if column_key(entry.column) in UNIT_NAMES]
        by_content = [entry for entry in unplanned if _holds_units(export.column(entry))]
        # CDISC gives each result twice, as in LBORRES with LBORRESU and LBSTRESN with LBSTRESU.
        by_prefix = [entry for entry in by_content if entry.column[:4] == value.column[:4]]
        if by_name:
            by_name[0].decide(Role.UNIT, STANDARD_NAME)
        elif len(by_prefix) == 1 or len(by_content) == 1:
            [*by_prefix, *by_content][0].decide(Role.UNIT, "holds units of measurement")
        elif by_content:
            by_content[0].decide(
                Role.QUESTION,
                f"this column and {by_content[1].column!r} both hold units. Name the one that "
                f"belongs to {value.column!r} with --unit_column.",
            )
    for entry in export.plan.having(Role.UNIT):
        entry.name = entry.name or value.column


def _holds_units(column: pd.Series) -> bool:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    texts, _ = cells.spellings(column)
    texts = texts[~cells.is_blank(texts)]
    is_ratio = texts.str.fullmatch(rf"(?i)(?:{UNIT})") & texts.str.contains(r"(?i)/.*[lg]|hg")
    return bool(is_ratio.mean() >= 1 / 3)


def _plan_standard_time(export: Export) -> None:
    """Take `time` as the time of a row, unless a patient's only row may hold follow-up there."""
    entry = plan_standard_name(export, Role.TIME, [EVENTS])
    if entry is None or export.plan.get(Role.CODE) or len(export.events) < MIN_TRAINING:
        return
    link = export.link(EVENTS)
    has_one_row_each = link is None or export.column(link).is_unique
    if has_one_row_each and export.column(entry).nunique() > 1:
        entry.decide(Role.UNPLANNED, "")
        if link is None and not _has_unique_identifier(export):
            raise export.missing_column(Role.PATIENT)
        entry.decide(
            Role.QUESTION,
            "each patient has one row, so this may be the length of follow-up or the time of the "
            "measurements. Name it with --outcome_time_column, --time_column or --leave_out.",
        )


def _identifier_candidates(export: Export) -> list[Entry]:
    unplanned = export.plan.having(Role.UNPLANNED, table=EVENTS)
    return [entry for entry in unplanned if re.fullmatch(PATIENT_ID_NAME, column_key(entry.column))]


def _has_unique_identifier(export: Export) -> bool:
    return any(export.column(entry).is_unique for entry in _identifier_candidates(export))


def _plan_one_row_per_patient(export: Export) -> None:
    """Check that a table with no time has one row for each patient, and find any identifier."""
    if export.plan.get(Role.CODE) or not export.windowed:
        raise export.missing_column(Role.TIME)
    if export.link(EVENTS) is None and (candidates := _identifier_candidates(export)):
        most_distinct = max(candidates, key=lambda entry: export.column(entry).nunique())
        most_distinct.decide(Role.PATIENT, "is named like a patient's identifier")
        _plan_twin_identifier(export)
    link = export.link(EVENTS)
    if link is None:
        if STAYS in export.sheets:
            raise export.missing_column(Role.PATIENT)
        _check_no_hidden_identifier(export)
    elif pd.Series(export.owner[export.owner >= 0]).duplicated().any():
        repeated = export.owner_ids[np.bincount(export.owner[export.owner >= 0]).argmax()]
        error = export.missing_column(Role.TIME)
        raise InputError(
            f"{error.message} {link.column} {repeated!r} has several rows, which need a time.",
            f"{error.flags}, or --where to keep one row for each patient",
        )


def _check_no_hidden_identifier(export: Export) -> None:
    """Refuse to count rows as patients if some column shows that they are visits."""
    outcome = export.plan.get(Role.OUTCOME) or _unplanned(export, "outcome", [EVENTS])
    for entry in export.plan.having(Role.UNPLANNED, table=EVENTS):
        value = pd.Series(cells.value_codes(export.column(entry)))
        n_values = value.nunique()
        if not MIN_TRAINING <= n_values <= value.count() / 1.5:
            continue
        if outcome is None:
            is_identifier = (value != value.shift()).sum() == n_values  # Equal values are adjacent.
        else:
            outcomes = pd.Series(cells.value_codes(export.column(outcome))).groupby(value).nunique()
            is_identifier = entry is not outcome and (outcomes <= 1).all()
        if is_identifier:
            raise export.error(
                entry,
                f"its {n_values:,} values look like patients with several rows each. Name the "
                "columns with --patient_column and --time_column. If each row is a patient, add a "
                "column `patient` that numbers the rows.",
            )


def plan_start(export: Export) -> None:
    """Decide when each stay starts, and so which of the events' rows belong to one stay."""
    start = plan_standard_name(export, Role.START, list(reversed(export.sheets)))
    if start and start.table == EVENTS and not _describes_stays(export, start):
        start.decide(Role.IGNORED, "changes within patients, like the start of an interval")
    start = export.plan.get(Role.START)
    if start:
        describe_time(export, start)
    elif export.dated:
        error = export.missing_column(Role.START, list(export.sheets)[-1])
        raise InputError(
            error.message, f"{error.flags}, which may be the time column to start at the first row"
        )


def _describes_stays(export: Export, entry: Entry) -> bool:
    """Whether each patient has one start, or a dated one for each run of several visits."""
    group = export.owner_by(entry)
    if group.max() == export.owner.max():
        return True
    n_times = pd.Series(export.time).groupby(group).nunique()
    return export.dated and STAYS not in export.sheets and n_times.median() > 1


def describe_time(export: Export, entry: Entry) -> None:
    """Fill in the unit and the missing codes of a column of times."""
    column = export.column(entry)
    if times.looks_like_dates(column):
        entry.unit = DATE
    elif times.looks_like_durations(column):
        entry.unit = DURATION
    elif export.plan.companion(Role.CLOCK, entry):
        entry.unit = "days"
    elif entry.unit in ("", UNDECIDED) or (
        entry.role is Role.TIME and export.reading.tables.time_unit
    ):
        entry.unit = _numeric_time_unit(export, entry)
    if entry.missing_codes is not None:
        return
    entry.missing_codes = []
    if entry.unit == DATE:
        entry.missing_codes = _placeholder_dates(export.hours(entry))
    elif entry.unit != DURATION and entry.role not in (Role.TIME, Role.START):
        codes = missing_codes(export.sheet(entry).numbers(entry.column))
        entry.missing_codes = [f"{code:g}" for code in codes]


def _numeric_time_unit(export: Export, entry: Entry) -> str:
    """Choose between --time_unit and the unit that a column's name states."""
    flag = export.reading.tables.time_unit
    stated = unit_in_name(entry.column)
    time = export.plan.get(Role.TIME)
    if time is not None and entry.column == time.column and entry is not time:
        return time.unit
    if entry is not time:
        flag_is_for_events = time is not None and time.unit not in (DATE, DURATION)
        flag_is_for_events |= any(feature.time for feature in export.plan.having(Role.FEATURE))
        if flag and not flag_is_for_events and entry.flag:
            return flag
        return stated or flag or (time.unit if time and flag_is_for_events else "hours")
    if flag or stated in (None, "hours"):
        return flag or "hours"
    entry.unit = UNDECIDED
    shown = ", ".join(cells.first_texts(export.column(entry)).unique()[:6])
    raise export.error(
        entry,
        f"times such as {shown} are read as hours by default, but the name suggests {stated}. "
        f"Pass --time_unit {stated}, or --time_unit hours.",
    )


def unit_in_name(name: str) -> str | None:
    """Return the unit of time that a column's name states, if it states one.

    >>> [unit_in_name(name) for name in ("followup_days", "osMonths", "time_to_day_28", "time")]
    ['days', 'months', None, None]
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = " ".join(re.findall(r"[a-z]+|\d+", spaced))
    for unit, spellings in TIME_UNIT_WORDS.items():
        if re.search(rf"(?<!\d )\b(?:{spellings})\b(?! \d)", words):
            return unit
    return None


def _placeholder_dates(hours: np.ndarray) -> list[str]:
    days = np.unique(hours[~np.isnan(hours)] // DAY)
    year = 1970 + days / 365.25
    is_placeholder = (year < PLACEHOLDER_YEARS[0]) | (year > PLACEHOLDER_YEARS[1])
    for day in times.dates(pd.Series(PLACEHOLDER_DATES)) // DAY:
        is_isolated = (np.abs(days - day) < 365).sum() == 1
        is_placeholder |= (days == day) & is_isolated
    return [times.format_date(day * DAY) for day in days[is_placeholder]]


def plan_derived_rows(export: Export) -> None:
    """Ask which rows to keep if a column tells apart several results of one code at one time."""
    filtered = {entry.column for entry in export.plan.having(Role.FILTER, table=EVENTS)}
    candidates = export.plan.having(Role.UNPLANNED, table=EVENTS)
    candidates = [entry for entry in candidates if entry.column not in filtered]
    if export.code is None or not export.plan.get(Role.VALUE) or not candidates:
        return
    rows = np.flatnonzero(export.owner < N_SAMPLED_OWNERS)
    keys = pd.DataFrame({"owner": export.owner, "time": export.time, "code": export.code})
    keys = keys.iloc[rows]
    repeats = keys[keys.duplicated(keep=False)]
    n_repeats = int(repeats.duplicated().sum())
    for entry in candidates:
        kind = export.sheet(entry).text(entry.column)
        if column_key(entry.column) in ("dtype", "paramtyp"):  # CDISC's marks of a derived row
            distinguishes = len(pd.unique(kind)) > 1
        elif n_repeats >= max(MIN_TRAINING, 0.02 * len(rows)) and len(pd.unique(kind[rows])) <= 10:
            n_left = repeats.assign(kind=kind[repeats.index]).duplicated().sum()
            distinguishes = n_left < 0.1 * n_repeats
        else:
            continue
        if distinguishes:
            values = pd.Series(kind).value_counts().index
            shown = ", ".join(repr(value) for value in values[:5])
            entry.decide(
                Role.QUESTION,
                f"it marks different kinds of row ({shown}), such as observed and derived ones. "
                f'Choose with --where "{entry.column}={values[0]}", or pass --leave_out '
                f'"{entry.column}" to average them all.',
            )
            return
