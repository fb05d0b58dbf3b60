"""The one windowing routine: which events fall in a window, and their values by time bin.

A window includes both of its ends. A bin includes its start and not its end, except that the last
bin also takes the window's last instant.
"""

import math
from collections.abc import Sequence

import numpy as np

from subpheno.schema.data import Events


def in_windows(events: Events, stay: np.ndarray, start: np.ndarray, end: np.ndarray) -> Events:
    """The events of `stay[i]` from `start[i]` to `end[i]`, as stay i with time 0 at `start[i]`.

    >>> events = Events(np.zeros(3, int), np.array([1.0, 5, 9]), np.zeros(3, int), np.ones(3), ("a",))
    >>> in_windows(events, np.array([0]), np.array([4.0]), np.array([9.0])).time
    array([1., 5.])
    """
    keys = events.stay + 1j * events.time  # complex numbers sort by stay, then by time
    first = np.searchsorted(keys, stay + 1j * start, side="left")
    sizes = np.searchsorted(keys, stay + 1j * end, side="right") - first
    del keys
    window = np.repeat(np.arange(len(stay), dtype=np.int32), sizes)
    rows = np.arange(len(window)) + (first - (np.cumsum(sizes) - sizes))[window]
    time = events.time[rows] - start[window]
    return Events(window, time, events.code[rows], events.value[rows], events.codes)


def n_bins(hours: float, bin_hours: float) -> int:
    return max(1, math.ceil(round(hours / bin_hours, 9)))


def bin_means(
    windowed: Events, n_windows: int, codes: Sequence[str], hours: float, bin_hours: float
) -> np.ndarray:
    """[windows, bins, codes] mean values of the output of `in_windows`, NaN where there is none."""
    shape = (n_windows, n_bins(hours, bin_hours), len(codes))
    position = {code: i for i, code in enumerate(codes)}
    column = np.array([position.get(code, -1) for code in windowed.codes], int)[windowed.code]
    used = (column >= 0) & ~np.isnan(windowed.value)
    step = np.minimum(windowed.time[used] // bin_hours, shape[1] - 1).astype(int)
    cell = np.ravel_multi_index((windowed.stay[used], step, column[used]), shape)
    cells, which, counts = np.unique(cell, return_inverse=True, return_counts=True)
    X = np.full(shape, np.nan, np.float32)
    X.flat[cells] = np.bincount(which, windowed.value[used]) / counts
    return X
