"""The observation window and its time steps, fitted to the times at which results were taken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from subpheno.cohort.binning import TIME_TOLERANCE, bin_of, n_bins
from subpheno.cohort.checks import Finding
from subpheno.data import MIN_TRAINING, Records
from subpheno.settings.sources import DEFAULT_N_STEPS, CohortSettings
from subpheno.words import DAY, format_number, time_axis_unit

MIN_FILLED_DEFAULT_STEPS = 3


class Grid(NamedTuple):
    """The length of the window and of a time step in hours. A baseline study may have no window."""

    window: float
    step: float

    @property
    def n_steps(self) -> int:
        """The number of time steps."""
        return n_bins(self.window, self.step)

    def step_sizes(self, times: np.ndarray) -> np.ndarray:
        """Count the times that fall in each step."""
        return np.bincount(bin_of(times, self.window, self.step), minlength=self.n_steps)

    def mean_times(self, times: np.ndarray) -> list[float]:
        """Return the mean of the times in each step, or the step's middle if it has none."""
        sums = np.bincount(bin_of(times, self.window, self.step), times, self.n_steps)
        sizes = self.step_sizes(times)
        middles = np.minimum((np.arange(self.n_steps) + 0.5) * self.step, self.window)
        return np.where(sizes > 0, sums / np.maximum(sizes, 1), middles).round(3).tolist()


def result_times(records: Records, features: list[str], window: float) -> np.ndarray:
    """Return the times of the features' values within a window."""
    events = records.events
    in_window = (events.time >= -TIME_TOLERANCE) & (events.time <= window + TIME_TOLERANCE)
    return events.time[in_window & events.has(*features) & ~np.isnan(events.value)].clip(0)


def choose_grid(records: Records, settings: CohortSettings, times: np.ndarray) -> Grid:
    """Use the user's window and step. If only the window is given, leave no step empty."""
    if records.baseline:
        window = settings.window if settings.has_window else 0.0
        return Grid(window, max(window, 1.0))
    grid = Grid(settings.window, settings.step)
    if settings.has_step or not settings.has_window or len(records.stays) < MIN_TRAINING:
        return grid
    if grid.step_sizes(times).all():
        return grid
    return _finest_full_grid(grid.window, min(grid.n_steps, DEFAULT_N_STEPS), times) or grid


def _finest_full_grid(window: float, max_steps: int, times: np.ndarray) -> Grid | None:
    """Find the most equal steps, two at the least, of which none is empty."""
    for n_steps in range(max_steps, 1, -1):
        grid = Grid(window, window / n_steps)
        if grid.step_sizes(times).all():
            return grid
    return None


def grid_findings(grid: Grid, settings: CohortSettings, times: np.ndarray) -> Iterator[Finding]:
    """Find time steps in which no patient has a value.

    The default steps of a hospital stay may have gaps, as daily labs leave them.
    """
    n_filled = int((grid.step_sizes(times) > 0).sum())
    is_default = not (settings.has_window or settings.has_step)
    if n_filled == grid.n_steps or (is_default and n_filled >= MIN_FILLED_DEFAULT_STEPS):
        return
    if n_filled == 1:
        problem = f"one of the {grid.n_steps} time steps holds all the values"
    else:
        problem = f"{grid.n_steps - n_filled} of the {grid.n_steps} time steps hold no value"
    unit, unit_hours = time_axis_unit(grid.window)
    distinct = np.unique((times / unit_hours).round(2))
    shown = ", ".join(format_number(time) for time in distinct)
    if len(distinct) > 8:
        shown = f"{format_number(distinct[0])} to {format_number(distinct[-1])}"
    remedy = "Check --time_unit and the length of the window."
    if fitting := _finest_full_grid(grid.window, grid.n_steps, times):
        flag, hours = ("--bin_days", DAY) if fitting.step >= DAY else ("--bin_hours", 1)
        remedy = f"Check --time_unit, or pass {flag} {fitting.step / hours:.10g}."
    yield Finding("steps", f"{problem}, because the results are at {shown} {unit}. {remedy}")
