"""How the groups fare over time."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from subpheno.figures.flows import alluvial
from subpheno.figures.marks import group_legend, group_styles, panels
from subpheno.figures.style import group_palette, new_figure, shorten, wrap

STATE_COLOURS = {
    "Discharged": "#1b7f79",
    "No AKI": "#a6dbd0",
    "Stage 1": "#d9c2e0",
    "Stage 2": "#a370b5",
    "Stage 3": "#5e2079",
    "Not staged": "#cfcfcf",
    "Died": "#111111",
}


def trajectories(table: pd.DataFrame, k: int, clock: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.45)
    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=True):
        for name, colour, marker in group_styles(k):
            own = rows[rows["group"] == name]
            axes.fill_between(own["time"], own["low"], own["high"], color=colour, alpha=0.16, lw=0)
            axes.plot(
                own["time"],
                own["value"],
                c=colour,
                marker=marker,
                ms=2.6,
                lw=0.9,
                markevery=max(1, len(own) // 8),
            )
            if len(own) == 1:
                axes.vlines(own["time"], own["low"], own["high"], colour, lw=0.9)
        axes.set_title(
            "\n".join(shorten(part, 24) for part in wrap(str(feature), 24).split("\n", 1)), size=8
        )
        axes.locator_params("x", nbins=4, steps=[1, 1.2, 2, 2.4, 5, 6, 10])
        if rows["value"].isna().all():
            axes.text(0.5, 0.5, "not estimable", ha="center", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
    figure.suptitle(f"Measured values against {clock}, all patients")
    group_legend(figure, k, "-")
    return figure


def survival(table: pd.DataFrame, k: int, title: str, quantity: str, clock: str) -> Figure:
    figure = new_figure(3.9 + 0.16 * k, 6.4)
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(2.9, 0.16 * k + 0.1))
    for row, (name, colour, marker) in enumerate(group_styles(k)):
        own = table[table["group"] == name]
        ticks = own[own["tick"]]
        axes.fill_between(
            own["day"], own["low"], own["high"], step="post", color=colour, alpha=0.11, lw=0
        )
        axes.step(own["day"], own["estimate"], where="post", c=colour, lw=1.3)
        axes.plot(ticks["day"][1:], ticks["estimate"][1:], marker, c=colour, ms=4.5)
        for day, n in zip(ticks["day"], ticks["at_risk"], strict=True):
            counts.text(day, row, f"{n:,}", ha="center", va="center", size=7.5)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(
        xticks=ticks["day"], xlabel=clock, ylabel=quantity, title=wrap(title, 75), ylim=(0, None)
    )
    axes.tick_params(labelbottom=True)
    counts.set(yticks=range(k), yticklabels=list(group_palette(k)), ylim=(k - 0.5, -0.5))
    counts.set_title("Number at risk", loc="left", size=8)
    counts.tick_params(length=0, labelbottom=False)
    counts.spines[:].set_visible(False)
    group_legend(figure, k, "-")
    return figure


def kdigo_course(table: pd.DataFrame, title: str) -> Figure:
    figure, grid = panels(table["group"].nunique(), 1.7, most_columns=3)
    for axes, (name, rows) in zip(grid, table.groupby("group", sort=False), strict=True):
        moves, first = [day for _, day in rows.groupby("day")], rows["day"].min()
        alluvial(axes, moves, [STATE_COLOURS] * (len(moves) + 1))
        axes.set_xticks(
            range(len(moves) + 1),
            [f"{'Day ' * (i == 0)}{first + i}" for i in range(len(moves) + 1)],
        )
        axes.set_title(f"{name}: {moves[0]['patients'].sum():,} patients", size=8.5)
    seen = {*table["from"], *table["to"]}
    handles = [
        Patch(color=colour, label=state) for state, colour in STATE_COLOURS.items() if state in seen
    ]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=7, columnspacing=1, handlelength=1.2
    )
    figure.suptitle(title)
    return figure
