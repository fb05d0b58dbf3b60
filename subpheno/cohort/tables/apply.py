"""Applying a plan: the records that the tables hold. No role is decided here."""

from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.cohort.binning import cut_into_stays
from subpheno.cohort.reading import cells, times
from subpheno.cohort.tables.export import FEW, Export
from subpheno.cohort.tables.features import FeatureEvents, read_features
from subpheno.cohort.tables.follow_up import follow_up_columns, start_on_event_clock
from subpheno.cohort.tables.outcome import competing_event_name, describe_outcomes
from subpheno.cohort.tables.plan import EVENTS, STAYS, Role
from subpheno.cohort.tables.stays import read_stays
from subpheno.data import UNNAMED, Description, Events, Records
from subpheno.errors import InputError
from subpheno.words import DAY

MAX_DROPPED_SHARE = 0.25  # of the rows, for want of a time or a code


def apply_plan(export: Export) -> Records:
    """Build the stays with the events of their windows, or else each patient's whole history."""
    plan = export.plan
    if question := plan.get(Role.QUESTION):
        raise export.error(question, question.reason)
    stays = read_stays(export)
    _check_tables_match(export)
    found = read_features(export, _usable_rows(export))
    records = Records(
        stays,
        _build_events(export, found),
        Description(source=export.events.path.name),
        {name: found.labs[name] for name in sorted(found.labs, key=str.casefold)},
        aki=export.reading.tables.aki,
        calendar=export.dated,
        unread=found.unread,
        codes_removed=True,
        unused=tuple(name for e in plan.having(Role.IGNORED) for name in (e.column, e.name)),
    )
    if export.request.window_hours is None:
        records = _as_histories(export, records)
    else:
        records = _as_stays(export, records, export.request.window_hours)
    return replace(records, description=replace(records.description, counts=dict(export.counts)))


def _check_tables_match(export: Export) -> None:
    """Refuse a table of stays whose identifiers are mostly absent from the events."""
    link = export.link(STAYS)
    has_events = export.owner_of_stay >= 0
    is_listed = np.isin(export.owner_ids.index, export.owner_of_stay)
    if link and has_events.mean() < 0.5 and not is_listed.all():
        stray = export.owner_ids[~is_listed].iloc[0]
        unmatched = export.sheet(link).text(link.column)[~has_events][0]
        raise InputError(
            f"{export.events.path}: no {link.column} matches most stays of "
            f"{export.sheet(link).path}: {stray!r} against {unmatched!r}. Use the same identifiers "
            "in both."
        )


def _usable_rows(export: Export) -> np.ndarray:
    """Mark the rows of results that have a listed patient, a time and a code. Count the others."""
    has_result = np.zeros(len(export.events), bool)
    if export.code is None:
        for entry in export.plan.having(Role.FEATURE, Role.STAGING, table=EVENTS):
            has_result |= cells.is_filled(export.column(entry))
        absent = {"time": np.isnan(export.time)}
    else:
        value = export.plan.get(Role.VALUE)
        has_result |= export.code.notna()
        if value is None:
            export.counts["rows read as codes alone, as there is no column 'value'"] = int(
                has_result.sum()
            )
        else:
            has_result |= cells.is_filled(export.column(value))
        absent = {"time": np.isnan(export.time), "code": export.code.isna()}

    is_listed = np.isin(export.owner, export.owner_of_stay[export.owner_of_stay >= 0])
    export.counts["rows whose patient is blank or not listed, dropped"] = int((~is_listed).sum())
    usable = has_result & is_listed
    for part, is_absent in absent.items():
        n_lost = int((usable & is_absent).sum())
        export.counts[f"rows with no {part}, dropped"] = n_lost
        if n_lost > max(MAX_DROPPED_SHARE * usable.sum(), FEW):
            raise InputError(
                f"{export.events.path}: {n_lost:,} of {usable.sum():,} rows have no {part}. Fill "
                f"them in or delete them, or name another column with --{part}_column."
            )
        usable &= ~is_absent
    return usable


def _build_events(export: Export, found: FeatureEvents) -> Events:
    """Join the features' events, with the number of each one's owner in place of a stay."""
    if not found.names:
        raise InputError(
            f"{export.events.path}: no column or code is a feature. Name the column of results "
            "with --value_column, or the columns of a wide table with --measurements."
        )
    batch_code, names = pd.factorize(pd.Series(found.names), sort=True)
    code = np.repeat(batch_code.astype(np.int32), [len(rows) for rows in found.rows])
    return Events.build(
        export.owner[np.concatenate(found.rows)],
        np.concatenate(found.times),
        pd.Categorical.from_codes(code, names),
        np.concatenate(found.values),
    )


def _as_histories(export: Export, records: Records) -> Records:
    """Keep one row for each patient, in order of their identifiers if the events list them."""
    stays = records.stays
    if STAYS in export.sheets:
        stays = stays[~stays["patient" if not export.plan.get(Role.STAY) else "id"].duplicated()]
    else:
        stays = stays.sort_values("id")
    owner = export.owner_of_stay[stays.index]
    stay_of_owner = np.full(len(export.owner_ids), -1, np.int32)
    stay_of_owner[owner[owner >= 0]] = np.flatnonzero(owner >= 0)
    events = replace(records.events, stay=stay_of_owner[records.events.stay])
    # A stable sort keeps each patient's events in order of time.
    events = events.take(np.argsort(events.stay, kind="stable"))
    return replace(records, stays=stays.reset_index(drop=True), events=events)


def _as_stays(export: Export, records: Records, window_hours: float) -> Records:
    """Attach the outcomes to the stays, and put the events on each stay's own clock."""
    plan = export.plan
    follow_up, censored = follow_up_columns(export)
    stays = records.stays.drop(columns=follow_up.columns, errors="ignore").join(follow_up)
    if "end_hours" in stays and "hospital_days" not in stays:
        stays["hospital_days"] = (stays["end_hours"] / DAY).round(4)

    start = np.nan_to_num(start_on_event_clock(export))
    date_only_error = ""
    if export.dated:
        _check_time_zones(export)
        date_only_error = _date_only_error(export, start)
        if date_only_error:
            start = start // DAY * DAY
    has_times = plan.get(Role.TIME) or any(entry.time for entry in plan.having(Role.FEATURE))
    if not has_times:
        start = np.zeros(len(start))
    events = cut_into_stays(
        records.events, export.owner_of_stay, start, window_hours, export.counts
    )

    outcome = plan.get(Role.OUTCOME)
    name = (outcome.display_name or outcome.name) if outcome else UNNAMED
    competing = competing_event_name(outcome) if outcome else ""
    return replace(
        records,
        stays=stays,
        events=events,
        description=replace(records.description, outcome=name, competing_event=competing),
        censored=censored,
        date_only_error=date_only_error,
        baseline=not has_times,
        baseline_features=tuple(entry.name for entry in plan.having(Role.BASELINE_FEATURE)),
        outcome_coding=describe_outcomes(outcome, stays["outcome"].to_numpy()) if outcome else "",
    )


def _check_time_zones(export: Export) -> None:
    """Refuse to set times with an offset from UTC against local times that have none."""
    entries = export.plan.having(Role.TIME, Role.START)
    offsets = pd.concat([times.utc_offsets(export.column(entry)) for entry in entries])
    if offsets.isna().any() and offsets.str.contains("[1-9]").any():
        paths = dict.fromkeys(str(export.sheet(entry).path) for entry in entries)
        raise InputError(
            f"{' and '.join(paths)}: some times have an offset, such as {offsets.dropna().max()}, "
            "and others have none. Give it to all or to none."
        )


def _date_only_error(export: Export, start: np.ndarray) -> str:
    """Word the stop for steps under a day, if a time of day is lost. Otherwise return ""."""
    for role, hours in ((Role.TIME, export.time), (Role.START, start)):
        entry = export.plan.get(role)
        if entry is None or np.nan_to_num(hours % DAY).any():
            continue
        columns = export.sheet(entry).columns
        clock = next((name for name in columns if times.looks_like_clock(columns[name])), None)
        if clock or (role is Role.TIME and (start % DAY).any()):
            message = (
                "it has dates with no time of day, so all would count from midnight. Name the "
                f'clock too, as --{role}_column "{entry.column}+{clock or "CLOCK"}", or pass '
                "--bin_hours 24."
            )
            return str(export.error(entry, message))
    return ""
