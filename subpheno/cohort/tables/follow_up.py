"""When each stay starts, what its outcome is, and when the outcome happens or follow-up ends."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.tables import outcome as coding
from subpheno.cohort.tables.export import DATE, Export, take_or_nan
from subpheno.cohort.tables.plan import BLANK, EVENTS, STAY_TIME_ROLES, STAYS, Entry, Role
from subpheno.cohort.tables.structure import describe_time, plan_standard_name
from subpheno.data import names_death
from subpheno.outcomes.survival import CENSORED, EVENT
from subpheno.words import DAY, format_duration


def _time_of(words: str) -> str:
    """Return a pattern for the names of a column that dates one of `words`."""
    moment = "(?:date|time|datetime|dt)"
    return (
        rf"(?:{words})_?(?:{moment}|days?)|(?:{moment}|day)_(?:of_)?(?:{words})|days_to_(?:{words})"
    )


END_NAME = _time_of("discharge|disch|end|exit|out|los") + "|discharged?"
DEATH_NAME = _time_of("death|died|dth") + "|dod"
EVENT_NAME = _time_of("outcome|event|survival")
TOLERANCE = 1.5 * DAY  # Two records of one moment may differ by this, as when one lacks a clock.


class Outcomes(NamedTuple):
    """The outcome of each of the S stays."""

    value: np.ndarray  # a status, or a measurement; NaN if it is unknown
    event_row: np.ndarray | None  # the first row with an event, if the rows date the outcome


def start_hours(export: Export) -> np.ndarray:
    """[S] when each stay starts, on the calendar if its start is a date."""
    entry = export.plan.get(Role.START)
    if entry is None:
        return np.zeros(len(export.group_of_stay))
    return export.of_stays(entry, export.hours(entry))


def start_on_event_clock(export: Export) -> np.ndarray:
    """[S] when each stay starts, as the events count time. Beside a date, numbers count from it."""
    entry = export.plan.get(Role.START)
    if entry is not None and (entry.unit == DATE) != export.dated:
        if export.dated:
            raise export.error(entry, "it holds numbers, but the times are dates. Give it dates.")
        return np.zeros(len(export.group_of_stay))
    return start_hours(export)


def stay_outcomes(export: Export) -> Outcomes:
    """Read each stay's outcome. If it changes down the rows, the first event counts."""
    entry = export.plan.get(Role.OUTCOME)
    if entry is None:
        return Outcomes(np.full(len(export.group_of_stay), np.nan), None)
    values = coding.read_outcome(export, entry)
    if coding.STATUS.get(entry.coding.get(BLANK, "")) == CENSORED:
        is_blank = ~cells.is_filled(export.column(entry))
        if entry.table == EVENTS:
            first_filled = export.first_rows(~is_blank)
            first = export.first_rows(np.ones(len(is_blank), bool))
            # An event that stands only on a patient's first row describes the whole stay.
            if ((first_filled == first) | (first_filled < 0)).all():
                return Outcomes(np.where(first_filled < 0, CENSORED, values[first_filled]), None)
        values[is_blank] = CENSORED
    if entry.table == STAYS:
        return Outcomes(values, None)

    by_group = pd.Series(values).groupby(export.group).agg(["min", "max", "count"])
    by_stay = by_group.drop(-1, errors="ignore").reindex(export.group_of_stay)
    changes = (by_stay["min"] < by_stay["max"]).to_numpy()
    if not changes.any():
        return Outcomes(by_stay["max"].to_numpy(), None)
    throughout = (by_stay["min"] > 0) & ~changes & (by_stay["count"] > 1)
    if coding.is_continuous(export) or throughout.sum() > changes.sum():
        patient = export.owner_ids[export.owner_of_stay[changes.argmax()]]
        raise export.error(
            entry,
            f"it changes down the rows of {patient!r}, but should hold each patient's one final "
            "value. Correct that, or keep the rows of one endpoint with --where.",
        )
    event_row = export.first_rows(values > 0)
    return Outcomes(np.where(event_row >= 0, values[event_row], by_stay["max"]), event_row)


def hours_from_start(export: Export, entry: Entry, outcomes: Outcomes) -> np.ndarray:
    """[S] a stay's time in one column, in hours from its start.

    If the time rises down a stay's rows, they are intervals. The one with the event then counts,
    or else the last.
    """
    start = export.plan.get(Role.START)
    start_is_date = start is not None and start.unit == DATE
    if entry.unit == DATE and not start_is_date:
        raise export.error(
            entry,
            "it holds dates, but no date starts the stay. Name one with --start_column, or name "
            "this column with --leave_out.",
        )
    row_hours = export.hours(entry)
    first = export.of_stays(entry, row_hours)
    hours = export.of_stays(entry, row_hours, last=True)
    if (hours < first).sum() > (hours > first).sum():
        raise export.error(
            entry,
            "it falls down a patient's rows. It must count from the start of the stay, and not "
            "from each visit.",
        )
    has_intervals = bool((hours > first).any())
    if has_intervals and outcomes.event_row is not None and entry.role is not Role.END:
        hours = np.fmin(hours, take_or_nan(row_hours, outcomes.event_row))
    is_on_event_clock = not start_is_date and (has_intervals or entry.role is Role.END)
    if entry.unit == DATE or is_on_event_clock:
        return hours - start_hours(export)
    return hours


def plan_follow_up(export: Export) -> None:
    """Plan the outcome, the treatment, and the columns that date the end of a stay."""
    tables = list(reversed(export.sheets))
    for role in (Role.OUTCOME, Role.TREATMENT, Role.OUTCOME_TIME, Role.END):
        entry = plan_standard_name(export, role, tables)
        if entry and role is Role.END and _changes_within_stays(export, entry):
            entry.decide(Role.IGNORED, "changes within patients, like the end of an interval")
    for entry in export.plan.having(*STAY_TIME_ROLES):
        describe_time(export, entry)
    if outcome := export.plan.get(Role.OUTCOME):
        coding.plan_outcome(export, outcome)
    for entry in export.plan.having(Role.UNPLANNED):
        key = column_key(entry.column)
        is_in_days = re.search("days?(?:_|$)", key) is not None
        if not re.fullmatch(f"{END_NAME}|{DEATH_NAME}|{EVENT_NAME}", key):
            continue
        if not (is_in_days or times.looks_like_dates(export.column(entry))):
            continue
        if _changes_within_stays(export, entry):
            entry.decide(Role.IGNORED, "is a time that changes within patients")
        elif not re.fullmatch(END_NAME, key):
            _plan_event_time(export, entry)
        elif not export.plan.get(Role.END):
            entry.decide(Role.END, "is named like the end of a stay")
            describe_time(export, entry)


def _changes_within_stays(export: Export, entry: Entry) -> bool:
    codes = cells.value_codes(export.column(entry))
    first = export.of_stays(entry, codes)
    last = export.of_stays(entry, codes, last=True)
    return bool(np.mean(np.abs(last - first) > 0) > 0.05)


def _plan_event_time(export: Export, entry: Entry) -> None:
    """Plan a column that dates a death or an event but was not named, or ask if it conflicts."""
    plan = export.plan
    is_death = re.fullmatch(DEATH_NAME, column_key(entry.column)) is not None
    outcome = plan.get(Role.OUTCOME)
    outcome_time = plan.get(Role.OUTCOME_TIME)
    describe_time(export, entry)
    if outcome is None or coding.UNDECIDED in outcome.coding.values():
        outcomes = Outcomes(np.full(len(export.group_of_stay), np.nan), None)
    else:
        outcomes = stay_outcomes(export)
    hours = hours_from_start(export, entry, outcomes)
    is_dated = ~np.isnan(hours)
    has_event = outcomes.value == EVENT
    dates_only_events = has_event.any() and np.mean(is_dated == has_event) >= 0.95
    outcome_is_death = outcome is not None and names_death(outcome.name)
    dates_the_outcome = dates_only_events or (is_death and outcome_is_death)

    if outcome_time is not None:
        follow_up = hours_from_start(export, outcome_time, outcomes)
        conflicts = np.zeros(len(hours), bool)
        if dates_the_outcome:
            conflicts |= has_event & (np.abs(hours - follow_up) > TOLERANCE)
        if is_death:
            conflicts |= hours < follow_up - TOLERANCE
        if conflicts.any() and not plan.get(Role.EVENT_TIME):
            stay = conflicts.argmax()
            entry.decide(
                Role.QUESTION,
                f"it contradicts {outcome_time.column!r} for {conflicts.sum():,} patients, one of "
                f"whom has {format_duration(hours[stay])} here and "
                f"{format_duration(follow_up[stay])} there. To date the events by this column, "
                f'pass --event_time_column "{entry.column}". Otherwise name it with --leave_out.',
            )
            return
    is_only_time = outcome_time is None and not is_death
    if (dates_the_outcome or is_only_time) and not plan.get(Role.EVENT_TIME):
        entry.decide(Role.EVENT_TIME, "is named like the time of the event")
    elif is_death and not plan.get(Role.DEATH_TIME):
        entry.decide(Role.DEATH_TIME, "is named like the time of death")
    else:
        entry.decide(Role.IGNORED, "dates an event, but another column dates the outcome")


def follow_up_columns(export: Export) -> tuple[pd.DataFrame, bool]:
    """Apply the plan for the outcome and its times.

    Returns
    -------
    columns : DataFrame
        `outcome`, and those times of `data.INTERNAL_COLUMNS` that the tables give.
    censored : bool
        Whether most of the patients without the event have an outcome time.
    """
    outcomes = stay_outcomes(export)
    hours: dict[Role, np.ndarray] = {
        entry.role: hours_from_start(export, entry, outcomes)
        for entry in export.plan.having(*STAY_TIME_ROLES)
        if entry.role is not Role.START
    }
    columns = pd.DataFrame({"outcome": outcomes.value})
    event_free = outcomes.value == CENSORED
    if coding.is_continuous(export):
        event_free = np.ones(len(columns), bool)
    start = start_on_event_clock(export)
    last_row = export.first_rows(~np.isnan(export.time), last=True)
    last_row_hours = take_or_nan(export.time, last_row) - start
    columns["last_row_hours"] = last_row_hours

    outcome_hours = hours.get(Role.OUTCOME_TIME, np.full(len(columns), np.nan))
    censored = bool(event_free.any() and np.isfinite(outcome_hours[event_free]).mean() > 0.5)
    _count_dated_without_event(export, hours, event_free)
    if Role.EVENT_TIME in hours:
        event_hours = hours[Role.EVENT_TIME]
        applies = (outcomes.value == EVENT) & ~np.isnan(event_hours)
        if np.isfinite(event_hours[event_free]).sum() > event_free.sum() / 2:
            applies |= np.isnan(outcome_hours)  # It also ends the follow-up of the others.
        outcome_hours = np.where(applies, event_hours, outcome_hours)
    if outcomes.event_row is not None:
        row_hours = take_or_nan(export.time, outcomes.event_row) - start
        # An event on the last row may lie anywhere in the interval that starts there.
        has_later_rows = row_hours < last_row_hours
        time = export.plan.get(Role.OUTCOME_TIME)
        if time is not None and _changes_within_stays(export, time):
            has_later_rows[:] = False
        dated_by_row = has_later_rows | np.isnan(outcome_hours)
        outcome_hours = np.where(dated_by_row, np.fmin(outcome_hours, row_hours), outcome_hours)
        last_known = np.where(np.isnan(outcome_hours), last_row_hours, outcome_hours)
        columns["outcome_days"] = (last_known / DAY).round(6)
    if np.isfinite(outcome_hours).any():
        columns["outcome_hours"] = outcome_hours
    if Role.END in hours:
        columns["end_hours"] = hours[Role.END]
    exits = [hours[role] for role in (Role.END, Role.DEATH_TIME, Role.EVENT_TIME) if role in hours]
    if exits:
        columns["left_hours"] = np.fmin.reduce(exits)
    return columns, censored


def _count_dated_without_event(
    export: Export, hours: dict[Role, np.ndarray], event_free: np.ndarray
) -> None:
    """Count the patients who have no event, but a time in a column that dates only events."""
    for entry in export.plan.having(Role.OUTCOME_TIME, Role.EVENT_TIME, Role.DEATH_TIME):
        n_dated = int(np.isfinite(hours[entry.role][event_free]).sum())
        if n_dated <= event_free.sum() / 2:
            label = f"patients with a time in {entry.column} but no event, counted as event-free"
            export.counts[label] = n_dated
