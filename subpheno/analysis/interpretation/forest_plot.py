"""Forest plots of ratios or differences with their 95% intervals."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from subpheno.analysis.interpretation.regression import REFERENCE
from subpheno.data import group_names
from subpheno.outcomes.base import Outcome
from subpheno.report.style import (
    GREY,
    INK,
    draw_intervals,
    group_palette,
    new_figure,
    shorten,
    wrap,
)
from subpheno.words import format_interval


def format_effect(outcome: Outcome, estimate: float, low: float, high: float) -> str:
    """Format an effect and its interval: a ratio to two decimals, a difference to fit its scale."""
    number_format = ".2f" if outcome.effect_is_ratio else ""
    return format_interval(estimate, low, high, number_format)


def format_effects(
    outcome: Outcome, estimates: pd.DataFrame, is_reference: Iterable[bool]
) -> list[str]:
    """Format each row of estimate, low and high, with a word in place of a reference's numbers."""
    return [
        REFERENCE if row_is_reference else format_effect(outcome, *row)
        for row, row_is_reference in zip(estimates.to_numpy(float), is_reference, strict=True)
    ]


def forest_plot(
    table: pd.DataFrame,
    names: Sequence[str],
    groups: pd.Series,
    is_reference: Sequence[bool],
    k: int,
    panels: dict[str, list[str]],
    outcome: Outcome,
    axis: str,
) -> Figure:
    """Draw estimates with their intervals, and print the numbers beside them.

    Parameters
    ----------
    table : DataFrame
        One row for each line of the plot.
    names : sequence of str
        The label of each row.
    groups : Series
        The group of each row, which gives it its colour. Rows of anything other than a group must
        follow those of the `k` groups, and are set apart by a dotted line.
    is_reference : sequence of bool
        Whether each row is the reference, which has no estimate.
    k : int
        The number of groups.
    panels : dict of str to list of str
        The title of each panel, with the columns of its estimate, lower limit and upper limit.
    outcome : Outcome
        Its type decides whether the scale is logarithmic. It need not hold any patients.
    axis : str
        The label of the x axis.
    """
    figure = new_figure(1.1 + 0.26 * len(table))
    grid = figure.subplots(1, 2 * len(panels), width_ratios=[1.15, 1] * len(panels))
    axes_pairs = grid.reshape(-1, 2)  # Each panel has a plot and a column of numbers.
    palette = group_palette(k)
    colours = [palette.get(group, INK) for group in groups]
    is_ratio = outcome.effect_is_ratio
    all_values = np.concatenate([table[columns].to_numpy(float) for columns in panels.values()])
    limits = _axis_limits(all_values, is_ratio)

    for i, (title, columns) in enumerate(panels.items()):
        axes, text_axes = axes_pairs[i]
        is_first = i == 0
        axes.set(xscale="log" if is_ratio else "linear", xlim=limits)
        title_artist = axes.set_title(shorten(title, 48), loc="left", size=8.5)
        title_artist.set_in_layout(is_first)
        row_labels = names if is_first else [""] * len(names)
        draw_intervals(axes, row_labels, table[columns], colours, note="")
        axes.axvline(outcome.null_effect, c=GREY, lw=0.8, zorder=0)
        if is_ratio:
            _set_log_ticks(axes, *limits)
        axes.tick_params("y", length=0)
        if not groups.isin(group_names(k)).all():
            axes.axhline(k - 0.5, c=GREY, lw=0.5, ls=":")

        for row, text in enumerate(format_effects(outcome, table[columns], is_reference)):
            text_axes.text(0, row, text, va="center", size=7.5)
        text_axes.set(ylim=axes.get_ylim())
        text_axes.axis("off")
    figure.supxlabel(wrap(axis))
    return figure


def _axis_limits(values: np.ndarray, is_ratio: bool) -> tuple[float, float]:
    """Return limits that include every value, and 0.5 to 2 for ratios or 0 for differences."""
    if is_ratio:
        lowest = np.nanmin(np.append(values, 0.5))
        highest = np.nanmax(np.append(values, 2))
        return lowest / 1.3, highest * 1.3
    lowest = np.nanmin(np.append(values, 0))
    highest = np.nanmax(np.append(values, 0))
    margin = 0.1 * (highest - lowest) if highest > lowest else 1
    return lowest - margin, highest + margin


def _set_log_ticks(axes: Axes, low: float, high: float) -> None:
    """Label a logarithmic x axis with plain numbers, more sparsely as its range widens."""
    multiples: tuple[int, ...]
    if high / low < 25:
        multiples = (1, 2, 5)
    elif high / low < 500:
        multiples = (1, 3)
    else:
        multiples = (1,)
    axes.xaxis.set(
        major_locator=LogLocator(subs=multiples),
        minor_locator=NullLocator(),
        major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
    )
