"""Patients' whole histories, with their periods of observation and their onset of a target."""

import difflib
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.cohort.binning import sort_keys
from subpheno.cohort.kdigo import stage_records
from subpheno.data import Events, Records
from subpheno.errors import InputError
from subpheno.settings.sources import Matching
from subpheno.words import YEAR

KDIGO_CODES = ("kdigo1", "kdigo2", "kdigo3")
N_SUGGESTED_CODES = 5


@dataclass(frozen=True)
class Histories:
    """Whole histories, prepared for one target. Times are hours on each history's own clock.

    Attributes
    ----------
    stays : DataFrame
        One row for each history.
    events : Events
        All events except those of the target, which are never features.
    targets : list of str
        The codes that count as the target.
    onset : ndarray of shape (n_histories,)
        The time of the first target event, which is infinite where there is none.
    first, last : ndarray of shape (n_histories,)
        When observation starts and ends. Both are NaN for a history without events.
    origin : ndarray of shape (n_histories,)
        The time to subtract to make times comparable between patients. It is 0 on a shared
        calendar, and otherwise `first`.
    calendar : bool
        Whether all histories share one calendar.
    """

    stays: pd.DataFrame
    events: Events
    targets: list[str]
    onset: np.ndarray
    first: np.ndarray
    last: np.ndarray
    origin: np.ndarray
    calendar: bool

    def ages(self, stay: np.ndarray, at: np.ndarray) -> np.ndarray | None:
        """Return ages at the times `at` if births are dated, or else the recorded ages, if any."""
        if "born_hours" in self.stays and self.stays["born_hours"].notna().any():
            birth = self.stays["born_hours"].to_numpy(float)[stay]
            return (at - birth) / YEAR
        if "age" in self.stays:
            return self.stays["age"].to_numpy(float)[stay]
        return None


def build_histories(records: Records, matching: Matching) -> Histories:
    """Find when each patient is observed, and when the target first occurs.

    Parameters
    ----------
    records : Records
        Whole histories. If they can be staged, the codes `kdigo1` to `kdigo3` are added.
    matching : Matching
        The target, and whether each patient's dates are shifted.

    Returns
    -------
    Histories
    """
    stays = records.stays
    events = records.events
    if records.aki:
        events = _add_kdigo_events(events)
    targets = target_codes(events.codes, matching.target or ())
    is_target = events.has(*targets)
    onset = _onset_times(events, is_target, len(stays), records.billed)
    first, last = _observation_periods(events, stays)

    # Dates in the future are a sign that de-identification has shifted them.
    now = time.time() / 3600
    in_future = np.nanmedian(last) > now + YEAR
    calendar = records.calendar and not matching.shifted_dates and not in_future
    origin = np.zeros(len(stays)) if calendar else first
    return Histories(stays, events.take(~is_target), targets, onset, first, last, origin, calendar)


def target_codes(codes: Sequence[str], requested: Sequence[str]) -> list[str]:
    """Find the codes that the user's names for the target stand for, ignoring case.

    A name that is a code stands for itself and its subcodes. A name that ends in a star, or that
    is not a code, is a prefix.

    >>> codes = ["I50", "I50.9", "I501", "E119"]
    >>> target_codes(codes, ["i50"]), target_codes(codes, ["I50*", "E11"])
    (['I50', 'I50.9'], ['E119', 'I50', 'I50.9', 'I501'])
    """
    folded_codes = {code: code.casefold() for code in codes}
    matches = set()
    for name in map(str.casefold, requested):
        is_code = name in folded_codes.values()
        prefixes = (f"{name}.", f"{name}/") if is_code else (name.removesuffix("*"),)
        for code, folded in folded_codes.items():
            if folded == name or folded.startswith(prefixes):
                matches.add(code)
    if not matches:
        examples = ", ".join(_suggest_codes(codes, requested[0]))
        raise InputError(
            f"no event has the code {' or '.join(requested)}. Codes look like {examples}."
        )
    return sorted(matches)


def _suggest_codes(codes: Sequence[str], name: str) -> Sequence[str]:
    """Return a few codes that contain `name`, or else that resemble it, or else the first few."""
    fragment = name.casefold().removesuffix("*")
    if containing := [code for code in codes if fragment in code.casefold()]:
        return containing[:N_SUGGESTED_CODES]
    if similar := difflib.get_close_matches(name, codes, n=N_SUGGESTED_CODES, cutoff=0.3):
        return similar
    return codes[:N_SUGGESTED_CODES]


def _add_kdigo_events(events: Events) -> Events:
    """Add `kdigo1`, `kdigo2` and `kdigo3` wherever a record is at that stage or higher."""
    staged = stage_records(events)
    added = pd.concat(
        staged[staged["stage"] >= stage].assign(code=code)
        for code, stage in enumerate([1, 2, 3], start=len(events.codes))
    )
    code = np.concatenate([events.code, added["code"]])
    categories = pd.Categorical.from_codes(code, [*events.codes, *KDIGO_CODES])
    del code  # the categories hold the same in a smaller type
    return Events.build(
        stay=np.concatenate([events.stay, added["stay"]]),
        time=np.concatenate([events.time, added["time"]]),
        code=categories,
        value=np.concatenate([events.value, np.full(len(added), np.nan)]),
    )


def _onset_times(events: Events, is_target: np.ndarray, n_stays: int, billed: bool) -> np.ndarray:
    """Return the time of each history's first target event, or infinity if it has none."""
    # A value of 0 records that the patient does not have the condition.
    occurrences = events.take(is_target & (events.value != 0))
    times = _date_at_admission(occurrences, events) if billed else occurrences.time
    onset = np.full(n_stays, np.inf)
    np.minimum.at(onset, occurrences.stay, times)
    return onset


def _date_at_admission(occurrences: Events, events: Events) -> np.ndarray:
    """Return the times of `occurrences`, with each ICD code moved back to its admission.

    Billing codes are dated at discharge, and the admission that made a diagnosis must not be used
    to predict it.
    """
    admissions = events.take(events.has("admission"))
    if len(admissions) == 0:
        return occurrences.time
    admission_keys = sort_keys(admissions.stay, admissions.time)
    previous = np.searchsorted(admission_keys, sort_keys(occurrences.stay, occurrences.time)) - 1
    same_patient = admissions.stay[previous] == occurrences.stay
    is_icd = np.array([code.startswith("icd") for code in events.codes])[occurrences.code]
    return np.where(is_icd & same_patient, admissions.time[previous], occurrences.time)


def _observation_periods(events: Events, stays: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return when each history starts and ends: as the source says, or else by its events."""
    boundaries = np.searchsorted(events.stay, np.arange(len(stays) + 1, dtype=events.stay.dtype))
    has_events = np.diff(boundaries) > 0
    if "start_hours" in stays:
        start = stays["start_hours"].to_numpy(float)
        end = stays["end_hours"].to_numpy(float)
    else:
        first_row = boundaries[:-1].clip(max=len(events) - 1)
        last_row = boundaries[1:] - 1
        start = events.time[first_row]
        end = events.time[last_row]
    return np.where(has_events, start, np.nan), np.where(has_events, end, np.nan)
