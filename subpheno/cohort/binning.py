"""Select the events that fall in time windows, and aggregate their values by time bin.

All windowing in the package goes through this module. A window includes both of its ends. A bin
includes its start and not its end, except that the last bin also takes the window's last instant.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.data import Events, check_size

WEEK = 168.0  # hours
TIME_TOLERANCE = 1e-7  # hours: far below a second, and far above the rounding error of a date


def in_windows(events: Events, stay: np.ndarray, start: np.ndarray, end: np.ndarray) -> Events:
    """Select the events in each window. Windows may overlap, and several may share a stay.

    Parameters
    ----------
    events : Events
        The events of all stays.
    stay : ndarray of int, shape (n_windows,)
        The stay that each window lies in.
    start, end : ndarray of shape (n_windows,)
        The limits of each window, in hours on its stay's clock.

    Returns
    -------
    Events
        The events of window i, numbered as stay i and with time 0 at `start[i]`.

    Examples
    --------
    >>> events = Events.build([0, 0, 0], [1, 5, 9], ["a", "a", "a"], [1, 1, 1])
    >>> in_windows(events, np.array([0]), np.array([4.0]), np.array([9.0])).time
    array([1., 5.])
    """
    if len(stay):
        events = events.of_stays(stay.min(), stay.max())
    keys = sort_keys(events.stay, events.time)
    first_row = np.searchsorted(keys, sort_keys(stay, start - TIME_TOLERANCE), side="left")
    stop_row = np.searchsorted(keys, sort_keys(stay, end + TIME_TOLERANCE), side="right")
    del keys  # they take 16 bytes an event

    # Each window is a run of input rows, and the output lays these runs end to end.
    sizes = stop_row - first_row
    first_output_row = np.cumsum(sizes) - sizes
    row_offset = first_row - first_output_row
    window = np.repeat(np.arange(len(stay), dtype=np.int32), sizes)
    rows = np.arange(len(window)) + row_offset[window]
    time = np.maximum(events.time[rows] - start[window], 0)
    return Events(window, time, events.code[rows], events.value[rows], events.codes)


def sort_keys(stay: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Pack stay and time into complex numbers, which NumPy orders by stay and then by time."""
    return stay + 1j * time


def n_bins(window_hours: float, bin_hours: float) -> int:
    """Return the number of bins that cover a window, of which the last may be shorter."""
    return max(1, math.ceil(round(window_hours / bin_hours, 9)))


def bin_of(time: np.ndarray, window_hours: float, bin_hours: float) -> np.ndarray:
    """Return the bin of each time within a window."""
    position = (time + TIME_TOLERANCE) // bin_hours
    return np.minimum(position, n_bins(window_hours, bin_hours) - 1).astype(int)


def bin_events(
    windowed: Events,
    n_windows: int,
    codes: Sequence[str],
    window_hours: float,
    bin_hours: float,
    count: bool = False,
) -> np.ndarray:
    """Aggregate events by window, time bin and code.

    Parameters
    ----------
    windowed : Events
        The output of `in_windows`.
    n_windows : int
        The number of windows, including those without events.
    codes : sequence of str
        The codes to aggregate. Other events are ignored.
    window_hours, bin_hours : float
        The lengths of a window and of a bin.
    count : bool, default=False
        Whether to count the events instead of averaging their values.

    Returns
    -------
    ndarray of float32, shape (n_windows, n_bins, n_codes)
        The mean value, which is NaN where there is none, or the number of events.
    """
    shape = (n_windows, n_bins(window_hours, bin_hours), len(codes))
    check_size(shape)
    positions = {code: position for position, code in enumerate(codes)}
    column_of_code = np.array([positions.get(code, -1) for code in windowed.codes], int)
    column = column_of_code[windowed.code]
    used = column >= 0
    if not count:
        used &= ~np.isnan(windowed.value)

    time_bin = bin_of(windowed.time[used], window_hours, bin_hours)
    cell = np.ravel_multi_index((windowed.stay[used], time_bin, column[used]), shape)
    counts = np.bincount(cell, minlength=math.prod(shape))
    if count:
        return counts.astype(np.float32).reshape(shape)
    sums = np.bincount(cell, weights=windowed.value[used], minlength=len(counts))
    means = sums / np.where(counts, counts, np.nan)
    return means.astype(np.float32).reshape(shape)


def cut_into_stays(
    events: Events, owner: np.ndarray, start: np.ndarray, hours: float, counts: Counter[str]
) -> Events:
    """Cut patients' histories into stays, keeping a week on either side for KDIGO staging.

    Parameters
    ----------
    events : Events
        The events of whole histories, with one history for each patient.
    owner : ndarray of int, shape (n_stays,)
        The history that each stay belongs to.
    start : ndarray of shape (n_stays,)
        When each stay starts, in hours on its history's clock.
    hours : float
        The length of the window that opens at `start`.
    counts : Counter
        Updated in place. Each event that is in no stay's window is counted once.

    Returns
    -------
    Events
        The events of each stay, with time 0 at its start.
    """
    # With row numbers in place of values, each selected event can be traced to its source.
    numbered = replace(events, value=np.arange(len(events)))
    selected = in_windows(numbered, owner, start - WEEK, start + max(hours, WEEK))
    source_row = selected.value
    time = selected.time - WEEK

    outside = np.ones(len(events), bool)
    outside[source_row[(time >= -TIME_TOLERANCE) & (time <= hours + TIME_TOLERANCE)]] = False
    first_start_by_patient = pd.Series(start).groupby(owner).min()
    first_start = first_start_by_patient.reindex(events.stay[outside]).to_numpy()
    n_before = (events.time[outside] < first_start).sum()
    n_after = (events.time[outside] >= first_start).sum()
    n_unlisted = np.isnan(first_start).sum()
    counts["results before the window, not in X"] += int(n_before)
    counts["results after the window, not in X"] += int(n_after)
    counts["results of patients who are not listed, not in X"] += int(n_unlisted)
    return replace(selected, time=time, value=events.value[source_row])
