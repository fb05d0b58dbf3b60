"""Step 03's figures."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.figures.marks import heat_map, intervals
from subpheno.figures.style import BLUE, GREY, group_palette, new_figure, shorten

MAX_PANELS = 12


def gaps(table: pd.DataFrame, k: int) -> Figure:
    """The pairs with the least dip, which are the ones that join groups into islands."""
    pairs = sorted(
        table.groupby(["first", "second"], sort=False),
        key=lambda pair: -np.nan_to_num(pair[1]["p"].iloc[0], nan=-1),
    )
    shown, colours = pairs[:MAX_PANELS], group_palette(k)
    columns = len(shown) if len(shown) <= 4 else 3 if len(shown) <= 6 else 4
    rows = -(-len(shown) // columns)
    figure = new_figure(0.9 + 1.5 * rows)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, ((first, second), bins) in zip(grid, shown, strict=False):
        width, p = bins["position"].diff().iloc[1], bins["p"].iloc[0]
        axes.bar(bins["position"], bins["of_first"], width, color=colours[first])
        axes.bar(
            bins["position"], bins["of_second"], width, bins["of_first"], color=colours[second]
        )
        result = (
            "too few patients"
            if np.isnan(p)
            else ("gap" if p < 0.05 else "no gap")
            + (", p < 0.01" if p < 0.01 else f", p = {p:.2f}")
        )
        axes.set_title(result, size=8)
        axes.set_ylim(0, 1.1 * max(1, (bins["of_first"] + bins["of_second"]).max()))
        axes.set_xticks([0, 1], [first, second])
        axes.locator_params("y", nbins=3, integer=True)
    for axes in grid[len(shown) :]:
        axes.axis("off")
    some = (
        f" The {len(shown)} of {len(pairs)} pairs with the least dip"
        if len(shown) < len(pairs)
        else ""
    )
    figure.suptitle(f"Is there a gap between two groups?{some}")
    figure.supxlabel("Position on the line through the two groups' centres")
    figure.supylabel("Test patients")
    return figure


def stability(table: pd.DataFrame) -> Figure:
    k = len(table)
    figure = new_figure(1.5 + 0.27 * k)
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
    intervals(
        left,
        table["group"],
        table[["jaccard", "lowest", "highest"]],
        list(group_palette(k).values()),
    )
    for limit, style in ((0.5, ":"), (0.75, "--")):
        left.axvline(limit, c=GREY, lw=0.8, ls=style, zorder=0)
    left.set(xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], title="Best Jaccard: mean and range")
    left.set_xlabel("Dissolved up to 0.5, stable from 0.75")
    shares = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, shares, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where each group's patients go, %", xlabel="Group after retraining")
    figure.suptitle("Stability under retraining, test patients")
    return figure


def baselines(table: pd.DataFrame) -> Figure:
    figure = new_figure(1.2 + 0.3 * len(table))
    left, right = figure.subplots(1, 2)
    names, colours = (
        table["method"].map(lambda name: shorten(name, 40)),
        [BLUE] + [GREY] * (len(table) - 1),
    )
    intervals(left, names, table[["auroc", "auroc_low", "auroc_high"]], colours)
    intervals(right, names, table[["lab_r2", "lab_r2_low", "lab_r2_high"]], colours)
    left.axvline(0.5, c=GREY, lw=0.8, ls=":")
    left.set_xlabel("Group AUROC: prognosis")
    right.set(xlabel="Lab R²: contrast in the labs", yticklabels=[], xlim=(0, None))
    figure.suptitle("The groups beside other splits of the same test patients, with 95% intervals")
    return figure


def audit(table: pd.DataFrame) -> Figure:
    figure = new_figure(1 + 0.3 * len(table), 5.4)
    axes = figure.subplots()
    bars = axes.barh(
        table["factor"], table["adjusted"].clip(0), 0.6, color=[BLUE] * (len(table) - 1) + [GREY]
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="Adjusted mutual information: 0 is none, 1 is the same split")
    axes.set_title("What else the groups follow, all patients")
    axes.invert_yaxis()
    return figure
