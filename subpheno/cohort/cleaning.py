"""Remove missing-value codes and implausible values from a source's events."""

from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.arrays import MISSING_CODES, missing_codes
from subpheno.data import DIALYSIS, KDIGO_LABS, Lab, Records
from subpheno.errors import InputError

# A measurement is taken to be in another unit if its implausible values reach both limits.
MAX_IMPLAUSIBLE_SHARE = 0.25
MIN_IMPLAUSIBLE_COUNT = 5


def drop_implausible(records: Records) -> Records:
    """Drop missing-value codes and values outside their measurement's plausible range.

    Parameters
    ----------
    records : Records
        The stays and events of a source.

    Returns
    -------
    Records
        The records without those events, which are counted in the description.

    Raises
    ------
    InputError
        If so many values of one measurement are out of range that its unit must be wrong.
    """
    if not records.codes_removed:
        records = _drop_missing_codes(records)
    events = records.events
    definitions = dict(records.labs)
    if records.aki:
        definitions |= KDIGO_LABS
    labs = [definitions.get(code, Lab()) for code in events.codes]
    lower_limits = np.array([lab.low for lab in labs])
    upper_limits = np.array([lab.high for lab in labs])
    implausible = events.value < lower_limits[events.code]
    implausible |= events.value > upper_limits[events.code]

    n_implausible = np.bincount(events.code[implausible], minlength=len(labs))
    n_values = np.bincount(events.code[~np.isnan(events.value)], minlength=len(labs))
    wrong_unit = n_implausible > MAX_IMPLAUSIBLE_SHARE * n_values
    wrong_unit &= n_implausible >= MIN_IMPLAUSIBLE_COUNT
    if wrong_unit.any():
        code = wrong_unit.argmax()
        lab = labs[code]
        example = np.nanmedian(events.value[implausible & (events.code == code)])
        raise InputError(
            f"{records.description.source}: {n_implausible[code]:,} of {n_values[code]:,} "
            f"{events.codes[code]} values, such as {example:g}, are outside {lab.low:g} to "
            f"{lab.high:g} {lab.unit}. Convert them, or give a factor or another range in a "
            "--labs file."
        )

    breakdown = ", ".join(
        f"{events.codes[code]} {n_implausible[code]:,}" for code in np.flatnonzero(n_implausible)
    )
    counts = {f"implausible values, dropped ({breakdown})": int(n_implausible.sum())}
    return _drop_events(records, implausible, counts)


def _drop_missing_codes(records: Records) -> Records:
    """Drop values such as -999, which stand for a missing result."""
    events = records.events
    suspect_codes = np.unique(events.code[np.isin(events.value, MISSING_CODES)])
    suspect_rows = np.flatnonzero(np.isin(events.code, suspect_codes))
    is_missing = np.zeros(len(events), bool)
    counts = {}
    for code, rows in pd.Series(suspect_rows).groupby(events.code[suspect_rows]):
        name = events.codes[code]
        if name == DIALYSIS:
            continue
        values = events.value[rows]
        if placeholders := missing_codes(values):
            is_placeholder = np.isin(values, placeholders)
            is_missing[rows] = is_placeholder
            listed = " or ".join(f"{placeholder:g}" for placeholder in placeholders)
            reason = f"results of {name} that are {listed}, read as unmeasured"
            counts[reason] = int(is_placeholder.sum())
    return _drop_events(records, is_missing, counts)


def _drop_events(records: Records, dropped: np.ndarray, counts: dict[str, int]) -> Records:
    """Remove the events in the mask `dropped`, and add `counts` to the description."""
    events = records.events
    if dropped.any():  # this avoids a needless copy of every event
        events = events.take(~dropped)
    description = replace(records.description, counts=records.description.counts | counts)
    return replace(records, events=events, description=description)
