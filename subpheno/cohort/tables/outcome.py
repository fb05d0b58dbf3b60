"""The coding of the outcome: which values are events. Nothing here is guessed.

A value gets a meaning from a flag, from the edited plan, or from a word that can mean only one
thing. Any other value is marked as undecided, and applying the plan then stops.
"""

import re

import numpy as np
import pandas as pd

from subpheno.arrays import MISSING_CODES, missing_codes
from subpheno.cohort.reading import cells
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.tables.export import Export
from subpheno.cohort.tables.named import has_value
from subpheno.cohort.tables.plan import BLANK, OTHERS, UNDECIDED, Entry
from subpheno.data import UNNAMED
from subpheno.outcomes import survival

EVENT = "event"
NO_EVENT = "no event"
COMPETING = "competing event"
UNKNOWN = "unknown"
VALUE = "value"  # a true value of a continuous outcome, although it looks like a code
STATUS = {
    EVENT: survival.EVENT,
    NO_EVENT: survival.CENSORED,
    COMPETING: survival.COMPETING,
    UNKNOWN: np.nan,
}
MAX_VALUES = 30  # in the column of an outcome that is not continuous
NO_EVENT_WORDS = cells.NO | {"censored", "none", "no event", "event-free", "event free"}
# With these names, 1 or "yes" may mean that the event did not happen.
INVERTED_NAME = r"ce?nsr|cens|alive|living|surviv|free|^(?:no|not|non)_"
GENERIC_NAME = r"outcome|status|event|cens\w*|cnsr|vital_?status"
DEATH_NAME = r"died|dead|mortality|dthfl"


def is_continuous(export: Export) -> bool:
    """Whether the user said that the outcome is a measurement."""
    return export.reading.tables.outcome_type == "continuous"


def plan_outcome(export: Export, entry: Entry) -> None:
    """Fill in the coding and the name of the outcome."""
    if is_continuous(export):
        _plan_continuous_coding(export, entry)
    else:
        _plan_event_coding(export, entry)
    entry.name = entry.name or _outcome_name(export, entry)


def _distinct_values(export: Export, entry: Entry) -> list[str]:
    """List the values of the outcome, under their labels, with "blank" for an empty cell."""
    texts = pd.Series(cells.labels(export.sheet(entry).labelled(entry.column))).astype("str")
    texts = texts.drop_duplicates().str.replace(r"(?<=\d)[.,]0+$", "", regex=True)
    is_blank = texts.isna() | (cells.is_blank(texts) & (texts.str.lower() != "none"))
    return sorted(set(texts.mask(is_blank, BLANK)))


def _given_meanings(export: Export, entry: Entry, values: list[str]) -> dict[str, str]:
    """Return the meanings that the flags and the edited plan give, by the file's spelling."""
    flags = export.reading.tables
    sheet = export.sheet(entry)
    edited = dict.fromkeys(entry.missing_codes or (), UNKNOWN) | entry.coding
    claims = [(value, meaning, "") for value, meaning in edited.items() if meaning != UNDECIDED]
    for meaning, flag in (
        (EVENT, "event_value"),
        (NO_EVENT, "no_event_value"),
        (COMPETING, "competing_value"),
        (UNKNOWN, "unknown_value"),
    ):
        claims += [(value or BLANK, meaning, f"--{flag}") for value in getattr(flags, flag)]
    if flags.event_value:  # The flags then describe the whole coding.
        claims = [claim for claim in claims if claim[2] or claim[1] == UNKNOWN]

    rows_of = {value: has_value(sheet, entry.column, value) for value in values}
    meanings = {}
    flag_of: dict[str, str] = {}
    for claimed, meaning, flag in claims:
        rows = has_value(sheet, entry.column, claimed)
        matches = [value for value in values if (rows & rows_of[value]).any()]
        if claimed.lower() in (OTHERS, BLANK):
            matches = [claimed.lower()]
        if not matches and meaning != UNKNOWN and flag:
            listed = ", ".join(values[:8])
            raise export.error(entry, f"no cell is {claimed!r}; it has {listed}. Correct {flag}.")
        for value in matches:
            if flag_of.get(value) and flag_of[value] != flag:
                raise export.error(entry, f"{value!r} is both {flag_of[value]} and {flag}.")
            meanings[value] = meaning
            flag_of[value] = flag
    return meanings


def _plan_event_coding(export: Export, entry: Entry) -> None:
    values = _distinct_values(export, entry)
    if len(values) > MAX_VALUES:
        raise export.error(
            entry,
            f"it has {len(values):,} different values, such as {values[1]!r}. If it is a "
            "measurement, pass --outcome_type continuous.",
        )
    given = _given_meanings(export, entry, values)
    words = dict(zip(values, cells.comparable(pd.Series(values)), strict=True))
    coding = {}
    for value, word in words.items():
        if value in given:
            coding[value] = given[value]
        elif value == BLANK or re.fullmatch(cells.UNKNOWN, word):
            coding[value] = UNKNOWN
        else:
            coding[value] = given.get(OTHERS, UNDECIDED)

    undecided = [value for value, meaning in coding.items() if meaning == UNDECIDED]
    event_is_given = EVENT in given.values()
    may_be_inverted = re.search(INVERTED_NAME, column_key(entry.column)) is not None
    for value in undecided:
        word = words[value]
        if event_is_given:
            is_only_other = len(undecided) == 1 and NO_EVENT not in coding.values()
            looks_like_code = word in {f"{code:g}" for code in MISSING_CODES}
            if word in NO_EVENT_WORDS or (is_only_other and not looks_like_code):
                coding[value] = NO_EVENT
        elif not may_be_inverted or word in cells.DEAD | cells.ALIVE:
            if word in cells.YES:
                coding[value] = EVENT
            elif word in NO_EVENT_WORDS:
                coding[value] = NO_EVENT
    if BLANK in coding and BLANK not in given and set(coding.values()) == {EVENT, UNKNOWN}:
        coding[BLANK] = UNDECIDED  # Otherwise only the patients with the event would remain.
    entry.coding = coding
    entry.missing_codes = []


def _plan_continuous_coding(export: Export, entry: Entry) -> None:
    """Ask about each value that could be either a code for unknown or a true value."""
    flagged = export.reading.tables.unknown_value
    values = export.sheet(entry).results(entry.column).values
    suspects = missing_codes(values)
    if -1 in values and np.nanmin(values[values != -1], initial=0) >= 0:
        suspects.append(-1.0)
    for code in suspects:
        if flagged:
            entry.coding[f"{code:g}"] = VALUE
        elif entry.coding.get(f"{code:g}", UNDECIDED) == UNDECIDED:
            entry.coding[f"{code:g}"] = UNKNOWN if abs(code) >= 999 else UNDECIDED
    for value in (*flagged, *(entry.missing_codes or ())):
        if has_value(export.sheet(entry), entry.column, value).any():
            entry.coding[value] = UNKNOWN


def _outcome_name(export: Export, entry: Entry) -> str:
    """Name the outcome after its column, or after the event's value if that says more."""
    key = column_key(entry.column)
    is_generic = re.fullmatch(GENERIC_NAME, key) is not None
    events = [value for value, meaning in entry.coding.items() if meaning == EVENT]
    if events and (is_generic or export.reading.tables.event_value):
        if all(value.lower() in cells.DEAD for value in events):
            return "death"
        if all(
            value[0].isalpha() and value.lower() not in cells.YES | cells.NO for value in events
        ):
            return " or ".join("death" if v.lower() in cells.DEAD else v for v in events)
    if re.fullmatch(DEATH_NAME, key):
        return "death"
    typed = export.reading.tables.outcome_column or entry.column
    return UNNAMED if is_generic else typed


def competing_event_name(entry: Entry) -> str:
    """Name the competing event after its values, if they are words."""
    values = [value for value, meaning in entry.coding.items() if meaning == COMPETING]
    if not all(value[0].isalpha() for value in values):
        return ""
    return " or ".join("death" if value.lower() in cells.DEAD else value for value in values)


def read_outcome(export: Export, entry: Entry) -> np.ndarray:
    """Read the outcome's cells as their status or their value. An empty cell is NaN."""
    sheet = export.sheet(entry)
    if is_continuous(export):
        return _read_continuous(export, entry)
    undecided = [value for value, meaning in entry.coding.items() if meaning not in STATUS]
    if undecided:
        raise export.error(entry, _coding_question(export, entry, undecided))
    status = np.full(len(sheet), np.nan)
    for value, meaning in entry.coding.items():
        if value != BLANK:
            status[has_value(sheet, entry.column, value)] = STATUS[meaning]
    return status


def _read_continuous(export: Export, entry: Entry) -> np.ndarray:
    sheet = export.sheet(entry)
    is_unknown = np.zeros(len(sheet), bool)
    for value, meaning in entry.coding.items():
        rows = has_value(sheet, entry.column, value)
        if meaning == UNKNOWN:
            is_unknown |= rows
        elif meaning != VALUE:
            raise export.error(
                entry,
                f"{rows.sum():,} rows have {value}, which may be a true value or a code for "
                f"unknown. Pass --unknown_value {value}, or --unknown_value none to keep it.",
            )
    values = np.full(len(sheet), np.nan)
    values[~is_unknown] = sheet.take(~is_unknown).numbers(entry.column)
    return values


def _coding_question(export: Export, entry: Entry, undecided: list[str]) -> str:
    """Word the stop for values that have no meaning yet."""
    sheet = export.sheet(entry)
    counted = ", ".join(
        f"{value} ({has_value(sheet, entry.column, value).sum():,} rows)" for value in undecided
    )
    if EVENT not in entry.coding.values():
        return (
            f"it is not clear which value means that the event happened: {counted}. Name it with "
            "--event_value or, if the column is a measurement, pass --outcome_type continuous."
        )
    if undecided == [BLANK]:
        return (
            f"it holds only events and empty cells: {counted}. Pass --no_event_value blank if an "
            "empty cell means that the event did not happen, or else --unknown_value blank."
        )
    return (
        f"these values have no meaning yet: {counted}. Name each with --event_value, "
        "--no_event_value, --competing_value or --unknown_value."
    )


def describe_outcomes(entry: Entry, outcomes: np.ndarray) -> str:
    """Say what was counted as an event, as no event and as unknown among the stays."""
    parts = []
    for meaning, status in STATUS.items():
        values = [value for value in entry.coding if entry.coding[value] == meaning]
        if meaning == UNKNOWN:
            count = np.isnan(outcomes).sum()
        elif values:
            count = (outcomes == status).sum()
        else:
            continue
        parts.append(f"{count:,} {meaning}" + (f" ({', '.join(values)})" if values else ""))
    if len(parts) == 1:
        parts.insert(0, f"{np.isfinite(outcomes).sum():,} measured")
    return f"Outcome from the column {entry.column}, before exclusions: {'; '.join(parts)}."
