"""Step 05's figures: the original cohort in open marks, and the new one in filled marks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from subpheno.figures.marks import panels
from subpheno.figures.style import INK, group_palette, new_figure, shorten, wrap
from subpheno.report.words import lab_names


def groups(table: pd.DataFrame, name: str, heading: str) -> Figure:
    with_outcomes = table.loc[table["cohort"] == "new", "rate"].notna().any()
    figure = new_figure(3.1, 7.2 if with_outcomes else 4.5)
    grid = figure.subplots(1, 1 + with_outcomes, squeeze=False)[0]
    for axes, column in zip(grid, ("share", "rate"), strict=False):
        _paired(axes, table, column)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_ylim(0)
    grid[0].set_title("Share of all patients")
    if with_outcomes:
        grid[1].set_title(wrap(shorten(heading, 80), 44))
    _legend(figure, name, " (outcomes: its test patients)" if with_outcomes else "")
    return figure


def labs(table: pd.DataFrame, name: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.2)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=False):
        _paired(axes, rows, "median", size=11)
        axes.set_title(shorten(lab_names([feature])[0], 24), size=8)
        axes.tick_params("x", labelsize=min(7, 50 / rows["group"].nunique()))
    figure.suptitle("Each group's median labs, where 10 or more patients have them")
    _legend(figure, name, "")
    return figure


def _paired(axes: Axes, table: pd.DataFrame, column: str, size: float = 26) -> None:
    for cohort, rows in table.groupby("cohort"):
        colours, new = list(group_palette(len(rows)).values()), cohort == "new"
        x = np.arange(len(rows)) + (0.16 if new else -0.16)
        if column == "rate":
            axes.vlines(x, rows["low"], rows["high"], colours, lw=1)
        axes.scatter(
            x,
            rows[column],
            size,
            facecolors=colours if new else "white",
            edgecolors=colours,
            zorder=3,
        )
        axes.set(xticks=range(len(rows)), xticklabels=rows["group"], xlim=(-0.6, len(rows) - 0.4))


def _legend(figure: Figure, name: str, remark: str) -> None:
    handles = [Line2D([], [], marker="o", ls="", c=INK, mfc=fill) for fill in ("white", INK)]
    figure.legend(
        handles,
        [f"original cohort{remark}", f"new cohort: {shorten(name)}"],
        loc="outside lower center",
        ncols=2,
    )
