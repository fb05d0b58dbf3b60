"""Tables and marks that set the original cohort and a new one side by side."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from subpheno.report.style import INK, group_palette, shorten

# These are the two values of the `cohort` column.
ORIGINAL = "original"
NEW = "new"

MARK_OFFSET = 0.16  # The two cohorts' marks lie this far to either side of their group's tick.


def side_by_side(original: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Stack the same table for two cohorts, with a `cohort` column that tells them apart."""
    tables = [original.assign(cohort=ORIGINAL), new.assign(cohort=NEW)]
    return pd.concat(tables, ignore_index=True)


def paired_marks(
    axes: Axes, table: pd.DataFrame, column: str, size: float = 26, with_intervals: bool = True
) -> None:
    """Mark each group's value, with open marks for the original cohort and filled ones for the new.

    Parameters
    ----------
    axes : Axes
        Where to draw.
    table : DataFrame
        One row for each `cohort` and `group`, as from `side_by_side`.
    column : str
        The column of values.
    size : float, default=26
        The area of a mark, in points squared.
    with_intervals : bool, default=True
        Whether to draw a line from the column `low` to the column `high`.
    """
    for cohort, rows in table.groupby("cohort"):
        colours = list(group_palette(len(rows)).values())
        is_new = cohort == NEW
        offset = MARK_OFFSET if is_new else -MARK_OFFSET
        fill = colours if is_new else "white"
        x = np.arange(len(rows)) + offset
        if with_intervals:
            axes.vlines(x, rows["low"], rows["high"], colours, lw=1)
        axes.scatter(x, rows[column], size, facecolors=fill, edgecolors=colours, zorder=3)
    axes.set(xticks=range(len(rows)), xticklabels=rows["group"], xlim=(-0.6, len(rows) - 0.4))


def cohort_legend(figure: Figure, name: str) -> None:
    """Add the legend for `paired_marks`, given the name of the new cohort."""
    handles = [Line2D([], [], marker="o", ls="", c=INK, mfc=fill) for fill in ("white", INK)]
    labels = ["original cohort", f"new cohort: {shorten(name)}"]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
