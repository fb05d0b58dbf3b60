"""Marks that several figures draw."""

from collections.abc import Iterable, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from subpheno.figures.style import GREY, MARKERS, group_palette, label_colour, new_figure, shorten
from subpheno.report.words import NOT_ESTIMABLE


def intervals(
    axes: Axes,
    names: Iterable[str],
    values: pd.DataFrame,
    colours: Sequence[str],
    note: str = NOT_ESTIMABLE,
) -> None:
    """A dot and a bar for each row of estimate, low and high, from the top down."""
    for row, ((value, low, high), colour) in enumerate(
        zip(values.to_numpy(float), colours, strict=True)
    ):
        if np.isfinite([value, low, high]).all():
            axes.plot([low, high], [row, row], c=colour, lw=1.6)
            axes.plot(value, row, "o", c=colour, ms=5)
        else:
            axes.text(
                0.02,
                row,
                note,
                c=GREY,
                size=7.5,
                va="center",
                transform=axes.get_yaxis_transform(),
            )
    axes.set_yticks(range(len(values)), list(names))
    axes.set_ylim(len(values) - 0.5, -0.5)


def heat_map(
    axes: Axes, table: pd.DataFrame, colours: str, low: float, high: float, form: str
) -> AxesImage:
    """Every cell shows its number too, for print and for colour-blind readers."""
    values, scale = table.to_numpy(float), colormaps[colours]
    image = axes.imshow(
        values, cmap=scale, vmin=low, vmax=high, aspect="auto", interpolation="none"
    )
    size = 7.5 if table.shape[1] <= 12 else 5
    for (row, column), value in np.ndenumerate(values):
        known = np.isfinite(value)
        colour = label_colour(scale((value - low) / (high - low))) if known else GREY
        axes.text(
            column,
            row,
            form.format(value) if known else "n/e",
            ha="center",
            va="center",
            c=colour,
            size=size,
        )
    axes.set_xticks(range(table.shape[1]), [shorten(name) for name in table.columns], size=size + 1)
    axes.set_yticks(range(len(table)), [shorten(name) for name in table.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def panels(n: int, row_height: float, most_columns: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure with n small plots, and room for a title and a legend."""
    rows = -(-n // most_columns)
    columns = -(-n // rows)
    figure = new_figure(0.9 + rows * (row_height if rows > 1 else 1.5 * row_height))
    grid = [figure.add_subplot(rows, columns, i + 1) for i in range(n)]
    for axes in grid:
        axes.tick_params(labelsize=7)
        axes.locator_params("y", nbins=4)
    return figure, grid


def group_legend(figure: Figure, k: int, line: str = "") -> None:
    """Groups differ by marker as well as by colour."""
    handles = [
        Line2D([], [], marker=marker, ms=5, ls=line, c=colour, label=name)
        for name, colour, marker in group_styles(k)
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(k, 10),
        handletextpad=0.3,
        columnspacing=1,
    )


def group_styles(k: int) -> list[tuple[str, str, str]]:
    """Each group's name, colour and marker."""
    return [(*group, marker) for group, marker in zip(group_palette(k).items(), cycle(MARKERS))]
