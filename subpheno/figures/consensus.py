"""Step 02's figures: how well the members agree, and on what."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from subpheno.figures.flows import alluvial
from subpheno.figures.marks import group_legend, group_styles
from subpheno.figures.style import BLUE, GREY, INK, group_palette, new_figure


def cdf(table: pd.DataFrame, chosen: int) -> Figure:
    figure = new_figure(3.6, 5.4)
    axes = figure.subplots()
    colours = colormaps["viridis"](np.linspace(0, 0.9, table["k"].nunique()))
    for colour, (k, rows) in zip(colours, table.groupby("k"), strict=True):
        label, width = (f"k = {k} (chosen)", 2.4) if k == chosen else (f"k = {k}", 1.1)
        axes.step(rows["similarity"], rows["cdf"], where="post", c=colour, lw=width, label=label)
    axes.set(xlim=(0, 1.005), ylim=(0, 1.01), title="Consensus CDF, development patients")
    axes.set(xlabel="Similarity: share of votes that put a pair together", ylabel="Share of pairs")
    figure.legend(loc="outside right center", reverse=True)
    return figure


def delta_area(table: pd.DataFrame) -> Figure:
    figure = new_figure(3, 4.6)
    axes = figure.subplots()
    axes.plot(table["k"], table["delta_area"], "o-", c=INK, ms=4)
    axes.axhline(0, c=GREY, lw=0.6)
    axes.set(xticks=table["k"], xlabel="Number of groups, k", ylabel="Relative change in area")
    axes.set_title("Relative change in area under the CDF")
    return figure


def k_stability(table: pd.DataFrame, stable: float, crisp: float, exact: float) -> Figure:
    figure = new_figure(2.8)
    panels = {
        "pac": ("Ambiguous pairs (PAC)", {f"crisp below {crisp:g}": crisp}),
        "min_jaccard": (
            "Jaccard of the least stable group",
            {f"stable from {stable:g}": stable, f"crisp from {exact:g}": exact},
        ),
    }
    for axes, (column, (title, limits)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot(table["k"], table[column], "o-", c=INK, ms=4)
        chosen = table[table["chosen"]]
        axes.plot(
            chosen["k"],
            chosen[column],
            "o",
            mfc="none",
            c=BLUE,
            ms=11,
            label="chosen",
            clip_on=False,
        )
        for meaning, limit in limits.items():
            axes.axhline(limit, c=GREY, ls=":" if "crisp" in meaning else "--", lw=1, label=meaning)
        axes.set(xticks=table["k"], xlabel="Number of groups, k", title=title)
        axes.margins(y=0.1)
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.22),
            ncols=3,
            fontsize=7,
            columnspacing=0.8,
            handletextpad=0.4,
        )
    return figure


def cluster_consensus(table: pd.DataFrame) -> Figure:
    figure = new_figure(3)
    axes, left, centres = figure.subplots(), 0, {}
    for k, rows in table.groupby("k"):
        axes.bar(
            left + np.arange(k), rows["consensus"], 0.88, color=list(group_palette(k).values())
        )
        centres[f"k = {k}"] = left + (k - 1) / 2
        left += k + 1.5
    axes.set_xticks(list(centres.values()), list(centres))
    axes.set(ylim=(0, 1), ylabel="Mean similarity within the group")
    axes.set_xlabel("Groups from S1 (blue, lowest risk) to the highest risk (red)")
    axes.set_title("Average consensus of each group, development patients")
    return figure


def matrix(table: pd.DataFrame, k: int, patients: int) -> Figure:
    """`table` has `group`, then a column for each of its own rows."""
    figure = new_figure(4.2, 4.9)
    axes = figure.subplots()
    image = axes.imshow(table.iloc[:, 1:], cmap="Greys", vmin=0, vmax=1, interpolation="none")
    sizes = table["group"].value_counts(sort=False)
    ends = sizes.cumsum().to_numpy() - 0.5
    for end in ends[:-1]:
        axes.axhline(end, c="#1f6fff", lw=1)
        axes.axvline(end, c="#1f6fff", lw=1)
    axes.set_yticks(ends - sizes / 2, sizes.index)
    axes.set_xticks([])
    axes.spines[:].set_visible(True)
    axes.set(title=f"Consensus matrix, k = {k}")
    axes.set_xlabel(f"{len(table)} of {patients:,} development patients, sorted by group")
    figure.colorbar(image, label="Similarity", shrink=0.7)
    return figure


def representations(table: pd.DataFrame, k: int) -> Figure:
    """The panels are cells of one plot: a PDF takes a whole canvas for each plot it rasterises."""
    panels = table.groupby("hidden_dim")[["x", "y"]]
    columns = min(panels.ngroups, 4 if panels.ngroups <= 16 else 8)
    rows = -(-panels.ngroups // columns)
    figure = new_figure(0.7 + rows * min(8.4 / columns, 3))
    axes = figure.subplots()
    low, high = panels.transform("min"), panels.transform("max")
    within = ((table[["x", "y"]] - low) / (high - low)).fillna(0.5)
    row, column = divmod(panels.ngroup(), columns)
    x, y = column + 0.06 + 0.88 * within["x"], 0.04 + 0.78 * within["y"] - row
    for name, colour, marker in group_styles(k):
        own = table["group"] == name
        axes.plot(x[own], y[own], marker, c=colour, ms=1.5, mew=0, rasterized=True)
    for i, n in enumerate(panels.groups):
        axes.text(i % columns + 0.5, 0.84 - i // columns, f"n = {n}", size=8, ha="center")
    axes.set(xlim=(0, columns), ylim=(1 - rows, 1))
    axes.axis("off")
    group_legend(figure, k)
    figure.suptitle("Representations by hidden dimension n: first two principal components")
    return figure


def k_flow(table: pd.DataFrame) -> Figure:
    """`table` has `k`, `from`, `to` and `patients`: moves from k groups to k + 1."""
    ks = list(range(table["k"].min(), table["k"].max() + 2))
    colours = [group_palette(k) for k in ks]
    figure = new_figure(4.4)
    axes = figure.subplots()
    alluvial(axes, [rows for _, rows in table.groupby("k")], colours, named=True)
    axes.set_xticks(range(len(ks)), [f"k = {k}" for k in ks])
    axes.set_title("How patients move between groups as k grows")
    return figure
