"""Whole histories, with the date on which each first meets the target."""

import difflib
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.features.kdigo import stages
from subpheno.schema.cohort_settings import Matching
from subpheno.schema.data import YEAR, Events, Records
from subpheno.schema.errors import InputError


@dataclass(frozen=True)
class Histories:
    """Times are hours on each history's own clock. `time - zero` is comparable between patients."""

    stays: pd.DataFrame
    events: Events  # without the target's codes, which are never features
    targets: list[str]
    onset: np.ndarray  # [S] the first target event; infinite where there is none
    first: np.ndarray  # [S] when observation starts; NaN without any event
    last: np.ndarray  # [S] when it ends
    zero: np.ndarray  # [S] 0 on a shared calendar, else `first`
    calendar: bool

    def ages(self, stay: np.ndarray, at: np.ndarray) -> np.ndarray | None:
        """Age at the times `at` where birth dates are known, else the age as it was recorded."""
        if "born_hours" in self.stays and self.stays["born_hours"].notna().any():
            return (at - self.stays["born_hours"].to_numpy(float)[stay]) / YEAR
        return self.stays["age"].to_numpy(float)[stay] if "age" in self.stays else None


def histories(records: Records, matching: Matching) -> Histories:
    stays, events = records.stays, _with_stages(records.events) if records.aki else records.events
    targets = target_codes(events.codes, matching.target or ())
    is_target = events.has(*targets)
    onset = np.full(len(stays), np.inf)
    met = is_target & (events.value != 0)  # a 0 records that the patient does not have it
    np.minimum.at(onset, events.stay[met], events.time[met])
    bounds = np.searchsorted(events.stay, np.arange(len(stays) + 1, dtype=events.stay.dtype))
    seen = np.diff(bounds) > 0
    first = np.where(seen, events.time[bounds[:-1].clip(max=len(events) - 1)], np.nan)
    last = np.where(seen, events.time[bounds[1:] - 1], np.nan)
    if "start_hours" in stays:
        first = np.where(seen, stays["start_hours"].to_numpy(float), np.nan)
        last = np.where(seen, stays["end_hours"].to_numpy(float), np.nan)
    in_future = np.nanmedian(last) > time.time() / 3600 + YEAR  # as de-identified dates often are
    calendar = records.calendar and not matching.shifted_dates and not in_future
    zero = np.zeros(len(stays)) if calendar else first
    return Histories(stays, events.take(~is_target), targets, onset, first, last, zero, calendar)


def target_codes(codes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A code stands for itself and its subcodes. With a star, or if it is no code, it is a prefix.

    >>> codes = ["I50", "I50.9", "I501", "E119"]
    >>> target_codes(codes, ["i50"]), target_codes(codes, ["I50*", "E11"])
    (['I50', 'I50.9'], ['E119', 'I50', 'I50.9', 'I501'])
    """
    folded = {code: code.casefold() for code in codes}
    found: set[str] = set()
    for name in wanted:
        key = name.casefold()
        prefixes = (f"{key}.", f"{key}/") if key in folded.values() else (key.removesuffix("*"),)
        found |= {code for code, own in folded.items() if own == key or own.startswith(prefixes)}
    if not found:
        key = wanted[0].casefold().removesuffix("*")
        near = [code for code, own in folded.items() if key in own][:5]
        near = near or difflib.get_close_matches(wanted[0], codes, 5, 0.3) or list(codes[:5])
        raise InputError(
            f"no event has the code {' or '.join(wanted)}. Codes look like {', '.join(near)}."
        )
    return sorted(found)


def _with_stages(events: Events) -> Events:
    """Add `kdigo1`, `kdigo2` and `kdigo3` wherever a record is at that stage or higher."""
    staged = stages(events)
    added = pd.concat(staged[staged["stage"] >= s].assign(code=s - 1) for s in (1, 2, 3))
    codes = [*events.codes, "kdigo1", "kdigo2", "kdigo3"]
    return Events.build(
        np.r_[events.stay, added["stay"]],
        np.r_[events.time, added["time"]],
        pd.Categorical.from_codes(np.r_[events.code, added["code"] + len(events.codes)], codes),
        np.r_[events.value, np.full(len(added), np.nan)],
    )
