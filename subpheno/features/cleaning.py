"""Drop values that cannot be true, and count them."""

from dataclasses import replace

import numpy as np

from subpheno.schema.data import URINE, WEIGHT, Lab, Records
from subpheno.schema.errors import InputError

STAGING = {WEIGHT: Lab("kg", 20, 300), URINE: Lab("mL", -20_000, 20_000)}  # irrigant is negative


def drop_implausible(records: Records) -> Records:
    """Most of a lab being out of range means other units, which is an error and not a count."""
    events, labs = records.events, records.labs | (STAGING if records.aki else {})
    limits = [labs.get(code, Lab()) for code in events.codes]
    wrong = events.value < np.array([lab.low for lab in limits])[events.code]
    wrong |= events.value > np.array([lab.high for lab in limits])[events.code]
    n_wrong = np.bincount(events.code[wrong], minlength=len(limits))
    n_values = np.bincount(events.code[~np.isnan(events.value)], minlength=len(limits))
    for i in np.flatnonzero((n_wrong > n_values / 4) & (n_wrong >= 5)):
        typical, lab = np.nanmedian(events.value[wrong & (events.code == i)]), limits[i]
        raise InputError(
            f"{records.description.source}: {n_wrong[i]:,} of {n_values[i]:,} {events.codes[i]} "
            f"values, such as {typical:g}, are outside {lab.low:g} to {lab.high:g} {lab.unit}. "
            "Convert them, or give a factor or another range in a --labs file."
        )
    named = ", ".join(f"{events.codes[i]} {n_wrong[i]:,}" for i in np.flatnonzero(n_wrong))
    counts = {f"implausible values, dropped ({named})": int(n_wrong.sum())}
    description = replace(records.description, counts=records.description.counts | counts)
    return replace(
        records, events=events.take(~wrong) if wrong.any() else events, description=description
    )
