"""What the random forest goes by."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from subpheno.figures.marks import panels
from subpheno.figures.style import GREY, shorten


def shap(table: pd.DataFrame) -> Figure:
    figure, grid = panels(table["group"].nunique(), 1.6, most_columns=2)
    colours, rng = colormaps["viridis"].with_extremes(bad="#cccccc"), np.random.default_rng(0)
    for axes, (name, rows) in zip(grid, table.groupby("group", sort=False), strict=True):
        row, summaries = pd.factorize(rows["summary"])
        height = row + rng.uniform(-0.28, 0.28, len(row))
        axes.scatter(
            rows["shap"], height, 4, colours(rows["rank"].to_numpy(float)), lw=0, rasterized=True
        )
        axes.axvline(0, c=GREY, lw=0.6, zorder=0)
        names = [
            f"{shorten(lab, 20)}, {kind}" for lab, kind in (s.rsplit(", ", 1) for s in summaries)
        ]
        axes.set(
            yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5), title=name
        )
        axes.locator_params("x", nbins=4)
    bar = figure.colorbar(
        ScalarMappable(cmap=colours),
        ax=grid,
        shrink=0.6,
        aspect=30,
        label="The patient's value (grey: unmeasured)",
    )
    bar.set_ticks([0, 1], labels=["low", "high"])
    figure.supxlabel("SHAP value: change in the forest's probability of the group")
    figure.suptitle("What the forest recognises each group by, test patients")
    return figure
