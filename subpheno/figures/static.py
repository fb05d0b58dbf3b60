"""Who is in each group."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Wedge
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from subpheno.figures.marks import group_legend, group_styles, heat_map, intervals
from subpheno.figures.style import GREY, INK, group_palette, new_figure, shorten, wrap
from subpheno.report.words import with_interval


def embedding(table: pd.DataFrame, k: int) -> Figure:
    figure = new_figure(4.4, 6)
    axes = figure.subplots()
    for name, colour, marker in group_styles(k):
        points = table[table["group"] == name]
        axes.scatter(
            points["x"], points["y"], 7, colour, marker=marker, lw=0, alpha=0.7, rasterized=True
        )
    axes.set(
        xticks=[],
        yticks=[],
        xlabel="First principal component",
        ylabel="Second principal component",
    )
    axes.set_title(f"All representations together, {len(table):,} patients")
    group_legend(figure, k)
    return figure


def contrasts(table: pd.DataFrame) -> Figure:
    grid = table.pivot(index="feature", columns="group", values="contrast")
    grid = grid.reindex(index=table["feature"].unique(), columns=table["group"].unique())
    figure = new_figure(max(2.4, 0.9 + 0.2 * len(grid)), min(7.2, 3.6 + 0.45 * grid.shape[1]))
    axes = figure.subplots()
    image = heat_map(axes, grid.round(1) + 0, "PuOr_r", -2, 2, "{:+.1f}")
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    figure.colorbar(image, label="Standard deviations from the cohort", shrink=0.8, aspect=30)
    figure.suptitle("What sets each group apart, all patients")
    return figure


def comorbidities(table: pd.DataFrame, k: int) -> Figure:
    names, colours = list(table["comorbidity"].unique()), group_palette(k)
    figure = new_figure(0.9 + 0.3 * len(names), min(7.2, 3.2 + 0.6 * k))
    axes = figure.subplots()
    x, y = table["group"].map(list(colours).index), table["comorbidity"].map(names.index)
    area = 260 * table["share"].fillna(0) / max(table["share"].max(), 0.01)
    axes.scatter(x - 0.17, y, area, list(table["group"].map(colours)), lw=0)
    for column, row, share in zip(x, y, table["share"], strict=True):
        axes.text(
            column + 0.08, row, "n/e" if np.isnan(share) else f"{share:.0%}", va="center", size=7
        )
    axes.set_xticks(range(k), list(colours))
    axes.set_yticks(range(len(names)), list(map(shorten, names)))
    axes.set(xlim=(-0.55, k - 0.45), ylim=(len(names) - 0.4, -0.6))
    figure.suptitle("Comorbidities: share of each group, all patients")
    return figure


def chord(table: pd.DataFrame, k: int) -> Figure:
    """Groups on the left, KDIGO stages on the right, and ribbons for the patients they share."""
    figure = new_figure(4.8, 5.6)
    axes = figure.subplots()
    colours, total = group_palette(k), table["patients"].sum()
    groups = _arcs(table.groupby("group", sort=False)["patients"].sum() / total, 266, -1)
    stages = _arcs(table.groupby("level")["patients"].sum() / total, -86, 1)
    for name, (start, end) in groups.items():
        _arc(axes, start, end, colours[name], name)
    for stage, (start, end) in stages.items():
        _arc(axes, start, end, str(0.8 - 0.2 * stage), f"Stage {stage:g}" if stage else "No AKI")
    left, right = ({name: start for name, (start, _) in arcs.items()} for arcs in (groups, stages))
    for group, stage, patients in table[["group", "level", "patients"]].to_numpy():
        a, b = (
            np.ptp(arcs[name]) * patients / table.loc[table[key] == name, "patients"].sum()
            for arcs, name, key in ((groups, group, "group"), (stages, stage, "level"))
        )
        _ribbon(
            axes, (left[group], left[group] - a), (right[stage] + b, right[stage]), colours[group]
        )
        left[group] -= a
        right[stage] += b
    axes.set(xlim=(-1.45, 1.5), ylim=(-1.22, 1.22), aspect="equal")
    axes.axis("off")
    figure.suptitle(f"Groups against KDIGO stage, all {total:,} staged patients")
    return figure


def _arcs(shares: pd.Series, first: float, direction: int) -> dict:
    """Start and end angles along 172 degrees, with gaps that keep small arcs' labels apart."""
    gap = min(6, 60 / len(shares))
    spans = shares * (172 - gap * (len(shares) - 1))
    ends = (spans + gap).cumsum() - gap
    return {
        name: (first + direction * (ends[name] - spans[name]), first + direction * ends[name])
        for name in shares.index
    }


def _on_circle(degrees: np.ndarray | float) -> np.ndarray:
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


def _arc(axes: Axes, start: float, end: float, colour: str, name: str) -> None:
    axes.add_patch(Wedge((0, 0), 1.08, min(start, end), max(start, end), width=0.07, fc=colour))
    x, y = 1.14 * _on_circle((start + end) / 2)
    axes.text(x, y, name, ha="left" if x > 0 else "right", va="center")


def _ribbon(
    axes: Axes, source: tuple[float, float], target: tuple[float, float], colour: str
) -> None:
    one, other = (_on_circle(np.linspace(*arc, 12)) for arc in (source, target))
    points = [*one, (0, 0), *other, (0, 0), one[0]]
    edge = [Path.LINETO] * 11 + [Path.CURVE3] * 2
    axes.add_patch(
        PathPatch(
            Path(points, [Path.MOVETO, *edge, *edge]), fc=colour, ec="white", lw=0.3, alpha=0.65
        )
    )


def forest(table: pd.DataFrame, k: int, title: str, ratio: str, adjusted_for: str) -> Figure:
    kinds = {"crude": "Crude"} | (
        {"adjusted": f"Adjusted for {adjusted_for}"} if adjusted_for else {}
    )
    figure = new_figure(1.3 + 0.24 * len(table))
    grid = figure.subplots(1, 2 * len(kinds), width_ratios=[1.15, 1] * len(kinds)).reshape(-1, 2)
    colours = [group_palette(k).get(name, INK) for name in table["level"]]
    names = [f"{row.level}  ({row.events:,} of {row.patients:,})" for row in table.itertuples()]
    ends = table.filter(regex="_low|_high").to_numpy(float)
    limits = np.nanmin(np.r_[ends.ravel(), 0.5]) / 1.3, np.nanmax(np.r_[ends.ravel(), 2]) * 1.3
    for (axes, numbers), (kind, heading) in zip(grid, kinds.items(), strict=True):
        values = table[[kind, f"{kind}_low", f"{kind}_high"]]
        axes.set(xscale="log", xlim=limits)
        axes.set_title(heading, loc="left", size=8.5).set_in_layout(kind == "crude")
        intervals(axes, names if kind == "crude" else [""] * len(names), values, colours, note="")
        axes.axvline(1, c=GREY, lw=0.8, zorder=0)
        axes.xaxis.set(
            major_locator=LogLocator(subs=(1, 3) if limits[1] / limits[0] < 500 else (1,)),
            minor_locator=NullLocator(),
            major_formatter=FuncFormatter(lambda v, _: f"{v:g}"),
        )
        for row, estimate in enumerate(values.to_numpy()):
            numbers.text(0, row, with_interval(*estimate), va="center", size=7.5)
        numbers.set(ylim=axes.get_ylim())
        numbers.axis("off")
        axes.tick_params("y", length=0)
        if len(table) > k:
            axes.axhline(k - 0.5, c=GREY, lw=0.5, ls=":")
    figure.supxlabel(f"{ratio} against all other patients, with 95% interval")
    figure.suptitle(wrap(title))
    return figure
