"""The one windowing routine: which events fall in a window, and their values by time bin.

A window includes both of its ends. A bin includes its start and not its end, except that the last
bin also takes the window's last instant.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.data import Events, check_size

WEEK = 168.0
SLACK = 1e-7  # hours: far below a second, and far above the rounding of a date held in hours


def in_windows(events: Events, stay: np.ndarray, start: np.ndarray, end: np.ndarray) -> Events:
    """The events of `stay[i]` from `start[i]` to `end[i]`, as stay i with time 0 at `start[i]`.

    >>> events = Events.build([0, 0, 0], [1, 5, 9], ["a", "a", "a"], [1, 1, 1])
    >>> in_windows(events, np.array([0]), np.array([4.0]), np.array([9.0])).time
    array([1., 5.])
    """
    if len(stay):
        events = events.of_stays(stay.min(), stay.max())
    keys = events.stay + 1j * events.time  # complex numbers sort by stay, then by time
    first = np.searchsorted(keys, stay + 1j * (start - SLACK), side="left")
    sizes = np.searchsorted(keys, stay + 1j * (end + SLACK), side="right") - first
    del keys
    window = np.repeat(np.arange(len(stay), dtype=np.int32), sizes)
    rows = np.arange(len(window)) + (first - (np.cumsum(sizes) - sizes))[window]
    time = np.maximum(events.time[rows] - start[window], 0)
    return Events(window, time, events.code[rows], events.value[rows], events.codes)


def n_bins(hours: float, bin_hours: float) -> int:
    return max(1, math.ceil(round(hours / bin_hours, 9)))


def bin_events(
    windowed: Events,
    n_windows: int,
    codes: Sequence[str],
    hours: float,
    bin_hours: float,
    count: bool = False,
) -> np.ndarray:
    """[windows, bins, codes] from the output of `in_windows`.

    A cell is the mean value, NaN where there is none, or with `count` the number of events.
    """
    shape = (n_windows, n_bins(hours, bin_hours), len(codes))
    check_size(shape)
    position = {code: i for i, code in enumerate(codes)}
    column = np.array([position.get(code, -1) for code in windowed.codes], int)[windowed.code]
    used = (column >= 0) & (count | ~np.isnan(windowed.value))
    step = np.minimum((windowed.time[used] + SLACK) // bin_hours, shape[1] - 1).astype(int)
    cell = np.ravel_multi_index((windowed.stay[used], step, column[used]), shape)
    counts = np.bincount(cell, minlength=math.prod(shape))
    if count:
        return counts.astype(np.float32).reshape(shape)
    sums = np.bincount(cell, windowed.value[used], len(counts))
    return (sums / np.where(counts, counts, np.nan)).astype(np.float32).reshape(shape)


def around(
    events: Events, owner: np.ndarray, start: np.ndarray, hours: float, counts: Counter[str]
) -> Events:
    """Cut histories into stays, with time 0 at `start` and a week either side for KDIGO.

    Each event that is in no stay's window is counted once.
    """
    numbered = replace(events, value=np.arange(len(events)))
    cut = in_windows(numbered, owner, start - WEEK, start + max(hours, WEEK))
    time, outside = cut.time - WEEK, np.ones(len(events), bool)
    outside[cut.value[(time >= -SLACK) & (time <= hours + SLACK)]] = False
    first = pd.Series(start).groupby(owner).min().reindex(events.stay[outside]).to_numpy()
    counts["results before the window, not in X"] += int((events.time[outside] < first).sum())
    counts["results after the window, not in X"] += int((events.time[outside] >= first).sum())
    counts["results of patients who are not listed, not in X"] += int(np.isnan(first).sum())
    return replace(cut, time=time, value=events.value[cut.value])
