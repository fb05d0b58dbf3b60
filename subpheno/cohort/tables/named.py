"""The roles that the user chose. A flag comes first, and then the plan passed as --columns."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells
from subpheno.cohort.reading.formats import column_key, no_column
from subpheno.cohort.reading.sheets import Sheet
from subpheno.cohort.tables.export import Export
from subpheno.cohort.tables.plan import (
    BLANK,
    CODES,
    EVENT_ROLES,
    EVENTS,
    OTHERS,
    SINGLE_ROLES,
    STAYS,
    Entry,
    Role,
)
from subpheno.errors import InputError

KEEP = "keep"
DROP = "drop"
STAY_ROLES = (
    Role.START,
    Role.END,
    Role.OUTCOME,
    Role.OUTCOME_TIME,
    Role.EVENT_TIME,
    Role.TREATMENT,
)
VISIT_TIME = r"(?P<time>-?\d+(?:\.\d+)?|bl|base|baseline)"


def plan_named_columns(export: Export) -> None:
    """Record every role that a flag or the edited plan gives to a column."""
    flags = export.reading.tables
    _plan_identifiers(export, Role.PATIENT, flags.patient_column)
    _plan_identifiers(export, Role.STAY, flags.stay_column)
    for role in (*EVENT_ROLES, *(STAY_ROLES if export.windowed else ())):
        flag = f"{role.replace(' ', '_')}_column"
        if name := getattr(flags, flag):
            _plan_flag(export, role, name, f"--{flag}")
    if flags.unit_column:
        column = export.events.find(flags.unit_column)
        export.plan.assign(EVENTS, column, Role.UNIT, "--unit_column")
    for name in flags.measurements:
        column = export.events.find(name)
        export.plan.assign(EVENTS, column, Role.FEATURE, "--measurements")
    _plan_filters(export, flags.where)
    for table in export.sheets:
        plan_listed(export, table)
    for pattern in flags.visit_columns:
        _plan_visit_columns(export, pattern)


def _plan_identifiers(export: Export, role: Role, given: str | None) -> None:
    """Find an identifier in each table that has it. It may be given as NAME,NAME."""
    if given is None:
        return
    for table, sheet in export.sheets.items():
        names = [name for name in (given, *given.split(",")) if name in sheet]
        if names:
            export.plan.assign(table, sheet.find(names[0]), role, f"--{role}_column")
    if not export.plan.get(role):
        raise no_column(export.events.path, given, list(export.events.columns))


def _plan_flag(export: Export, role: Role, name: str, flag: str) -> None:
    """Give a role to the column that a flag names, or to the two that it names as DATE+CLOCK."""
    tables = [EVENTS] if role in EVENT_ROLES else list(reversed(export.sheets))
    if not any(name in export.sheets[table] for table in tables):
        name, _, clock = name.partition("+")
    else:
        clock = ""
    exact = [table for table in tables if name in export.sheets[table].columns]
    similar = [table for table in tables if name in export.sheets[table]]
    table = [*exact, *similar, *tables][0]
    sheet = export.sheets[table]
    entry = export.plan.assign(table, sheet.find(name), role, flag)
    if clock and not export.plan.companion(Role.CLOCK, entry):
        export.plan.assign(table, sheet.find(clock), Role.CLOCK, flag).name = entry.column


def plan_listed(export: Export, table: str) -> None:
    """Apply --leave_out, the edited plan, --features and --baseline_features to one table."""
    request = export.request
    for entry in _named_in(export, table, request.leave_out):
        entry.choose(Role.IGNORED, "--leave_out")
    _adopt_edited_plan(export, table)
    is_long = export.plan.get(Role.CODE) or "code" in export.events
    if table == CODES or (table == EVENTS and not is_long):
        for entry in _named_in(export, table, request.features, Role.COVARIATE, Role.IGNORED):
            if entry.flag != "--leave_out":
                entry.choose(Role.FEATURE, "--features")
    for entry in _named_in(export, table, request.baseline_features, Role.COVARIATE):
        entry.choose(Role.BASELINE_FEATURE, "--baseline_features")


def _named_in(export: Export, table: str, names: tuple[str, ...], *roles: Role) -> list[Entry]:
    """Find the entries with no role yet, or one of `roles`, that have any of these names."""
    entries = [entry for entry in export.plan if entry.table == table]
    found = []
    for name in names:
        exact = [entry for entry in entries if entry.column == name]
        found += exact or [e for e in entries if column_key(e.column) == column_key(name)]
    return [entry for entry in found if entry.role in (Role.UNPLANNED, *roles)]


def _adopt_edited_plan(export: Export, table: str) -> None:
    """Copy the user's entries for one table, except where a flag says otherwise."""
    plan = export.plan
    own: dict[str, list[Entry]] = defaultdict(list)
    for entry in plan:
        if entry.table == table:
            own[entry.column].append(entry)
    by_key = {column_key(column): column for column in own}
    flagged = [entry for entry in plan if entry.role is not Role.UNPLANNED]
    flagged_columns = {(e.table, e.column) for e in flagged if e.role is not Role.FILTER}
    flagged_roles = {e.role for e in flagged if e.flag not in ("", "--columns")}

    for edited in export.edited:
        if edited.table not in (table, ""):
            continue
        column = edited.column if edited.column in own else by_key.get(column_key(edited.column))
        if column is None:
            _check_may_be_absent(export, table, edited)
            continue
        same_role = [entry for entry in own[column] if entry.role is edited.role]
        is_overruled = (table, column) in flagged_columns and edited.role is not Role.FILTER
        is_overruled |= edited.role in flagged_roles and edited.role in (
            *SINGLE_ROLES,
            Role.PATIENT,
        )
        if edited.role in (Role.UNPLANNED, Role.QUESTION) or (is_overruled and not same_role):
            own[column][0].display_name = edited.display_name
            continue
        if same_role:
            entry = same_role[0]
            entry.coding = entry.coding or dict(edited.coding)
        else:
            entry = _entry_for(export, own[column], edited.role)
            entry.choose(edited.role, "--columns")
            entry.coding = dict(edited.coding)
        entry.name = entry.name or edited.name
        entry.display_name = edited.display_name
        entry.unit = edited.unit
        entry.time = edited.time
        entry.missing_codes = edited.missing_codes


def _entry_for(export: Export, own: list[Entry], role: Role) -> Entry:
    """Return the entry of a column that is to take a role, and add one if it has none to spare."""
    unplanned = [entry for entry in own if entry.role is Role.UNPLANNED]
    if unplanned and role is not Role.FILTER:
        return unplanned[0]
    entry = Entry(own[0].table, own[0].column)
    export.plan.entries.append(entry)
    return entry


def _check_may_be_absent(export: Export, table: str, edited: Entry) -> None:
    """Refuse an edited entry that uses a column which its table lacks."""
    is_unused = edited.role in (Role.IGNORED, Role.UNPLANNED, Role.QUESTION)
    if edited.table in (EVENTS, STAYS) and not is_unused:
        raise InputError(
            f"{export.reading.tables.columns}: it lists the column {edited.column!r}, which "
            f"{export.sheets[table].path} lacks. Correct or delete that row."
        )


def _plan_filters(export: Export, conditions: tuple[str, ...]) -> None:
    """Record each COLUMN=VALUE or COLUMN!=VALUE in the tables that have that value."""
    filters: dict[tuple[str, str], Entry] = {}
    for condition in conditions:
        name, equals, value = condition.partition("=")
        if not equals:
            raise InputError(f"--where is {condition!r}. Write it as COLUMN=VALUE.")
        meaning, otherwise = (DROP, KEEP) if name.endswith("!") else (KEEP, DROP)
        name = name.removesuffix("!")
        value = value.strip() or BLANK
        with_column = {table: sheet for table, sheet in export.sheets.items() if name in sheet}
        if not with_column:
            raise no_column(export.events.path, name, list(export.events.columns))
        tables = [t for t, sheet in with_column.items() if has_value(sheet, name, value).any()]
        if not tables:
            sheet = next(iter(with_column.values()))
            found = ", ".join(repr(text) for text in pd.unique(sheet.text(name))[:8])
            with sheet.about(name):
                raise InputError(f"no cell is {value!r}; it has {found}. Correct --where.")
        for table in tables:
            column = export.sheets[table].find(name)
            entry = filters.setdefault((table, column), Entry(table, column))
            entry.choose(Role.FILTER, "--where")
            entry.coding[value] = meaning
            if entry.coding.get(OTHERS) != DROP:
                entry.coding[OTHERS] = otherwise
    export.plan.entries += filters.values()


def has_value(sheet: Sheet, column: str, value: str) -> np.ndarray:
    """Mark the rows whose cell, or whose value label, is `value`."""
    wanted = cells.comparable(pd.Series([value]))[0]
    found = np.zeros(len(sheet), bool)
    for version in (sheet[column], sheet.labelled(column)):
        texts, rows = cells.spellings(version)
        matches = cells.comparable(texts) == wanted
        if wanted == BLANK:
            matches |= cells.is_blank(texts)
        found |= matches.to_numpy()[rows]
    return found


def apply_filters(export: Export) -> None:
    """Drop the rows that the plan's filters do not keep, before anything else is read."""
    for entry in export.plan.having(Role.FILTER):
        if not entry.coding or not set(entry.coding.values()) <= {KEEP, DROP}:
            raise export.error(entry, "write the coding of this filter like A=keep | *=drop.")
        sheet = export.sheet(entry)
        kept = np.full(len(sheet), entry.coding.get(OTHERS, DROP) == KEEP)
        for value, meaning in entry.coding.items():
            kept[has_value(sheet, entry.column, value)] = meaning == KEEP
        if not kept.any():
            raise export.error(entry, "its filter leaves no row. Correct --where.")
        label = f"rows of {sheet.path.name} dropped by the filter on {entry.column}"
        export.counts[label] = int((~kept).sum())
        export.sheets[entry.table] = sheet.take(kept)


def _plan_visit_columns(export: Export, pattern: str) -> None:
    """Make a feature of each column whose name fits a pattern such as "{feature}_d{time}"."""
    if pattern.count("{time}") != 1 or pattern.count("{feature}") > 1:
        raise InputError(
            f"--visit_columns is {pattern!r}. It needs one {{time}}, as in "
            '"{feature}_d{time}" or "cd4{time}".'
        )
    expression = re.escape(pattern).replace(r"\{time\}", VISIT_TIME)
    expression = expression.replace(r"\{feature\}", "(?P<feature>.+?)")
    literal_name = pattern.replace("{time}", "").strip(" _-.")
    unit = export.reading.tables.time_unit or "hours"
    visits = []
    for entry in export.plan.having(Role.UNPLANNED, Role.FEATURE, Role.IGNORED, table=EVENTS):
        if match := re.fullmatch(expression, entry.column, re.IGNORECASE):
            number = "0" if match["time"].isalpha() else match["time"]
            name = match.groupdict().get("feature", literal_name)
            visits.append((entry, replace(entry, name=name, time=f"{number} {unit}")))
    if not visits:
        shown = ", ".join(list(export.events.columns)[:15])
        raise InputError(
            f"{export.events.path}: no column fits --visit_columns {pattern!r}; it has {shown}."
        )
    if "{feature}{time}" in pattern:
        _check_names_end_clearly(export, [visit for _, visit in visits])
    if not export.reading.tables.time_unit and re.search(r"[^a-z}][dwmy][a-z]*_?\{time", pattern):
        raise InputError(
            f"--visit_columns {pattern!r} needs the unit of its times. Pass --time_unit."
        )
    left_out = set(map(column_key, export.request.leave_out))
    for entry, visit in visits:
        if column_key(visit.name) in left_out:
            entry.choose(Role.IGNORED, "--leave_out")
        if entry.role is not Role.IGNORED:
            entry.choose(Role.FEATURE, "--visit_columns")
            entry.name = entry.name or visit.name
            entry.time = visit.time


def _check_names_end_clearly(export: Export, visits: list[Entry]) -> None:
    """Refuse names such as cd40 and cd420, whose first digit may belong to the feature."""
    by_longer_name = defaultdict(list)
    for visit in visits:
        number = visit.time.split()[0]
        if len(number) > 1:
            by_longer_name[visit.name + number[0]].append(visit)
    for longer_name, alike in by_longer_name.items():
        has_one_digit_visit = any(v.name == alike[0].name and v.time[1] == " " for v in visits)
        if len(alike) > 1 and not has_one_digit_visit:
            raise export.error(
                alike[0],
                f"this could be a visit of {alike[0].name!r} or of {longer_name!r}. Give a "
                f'pattern for each feature, as in --visit_columns "{longer_name}{{time}}".',
            )
