"""In a study of AKI: how do the groups relate to KDIGO stage, and how does it change by day?"""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch, Wedge
from matplotlib.path import Path as Outline

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import alluvial, group_palette, new_figure, panels

STATES = ("Discharged", "No AKI", "Stage 1", "Stage 2", "Stage 3", "Not staged", "Died")


STATE_COLOURS = {
    "Discharged": "#1b7f79",
    "No AKI": "#a6dbd0",
    "Stage 1": "#d9c2e0",
    "Stage 2": "#a370b5",
    "Stage 3": "#5e2079",
    "Not staged": "#cfcfcf",
    "Died": "#111111",
}


def daily_moves(table: pd.DataFrame, y: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """How many of a group's `patients` go `from` one state on a `day` `to` another on the next.

    A patient has died or been discharged from the first day that starts after they did. Days run as
    far as any stage is recorded.
    """
    recorded = [
        d for d in range(1, 8) if f"kdigo_day{d}" in table and table[f"kdigo_day{d}"].notna().any()
    ]
    if len(recorded) < 2:
        return pd.DataFrame()
    days = range(recorded[0], recorded[-1] + 1)
    known = table.reindex(columns=["hospital_days", *(f"kdigo_day{day}" for day in days)])
    states = {}
    for day in days:
        state = (known[f"kdigo_day{day}"] + 1).fillna(STATES.index("Not staged")).to_numpy(int)
        gone = (known["hospital_days"] <= day - 1).to_numpy()
        states[day] = np.array(STATES)[
            np.where(gone, np.where(y == 1, STATES.index("Died"), 0), state)
        ]
    moves = pd.concat(
        pd.DataFrame({"group": labels, "day": day, "from": states[day], "to": states[following]})
        for day, following in itertools.pairwise(days)
    )
    counts = moves.groupby(list(moves)).size().rename("patients").reset_index()
    return counts.assign(group=counts["group"].map(group_name))


def plot_kdigo_course(table: pd.DataFrame) -> Figure:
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
    return figure


def counts_by_group(levels: pd.Series, labels: np.ndarray) -> pd.DataFrame:
    """A row a `group` and `level` that some `patients` have."""
    pairs = pd.DataFrame({"label": labels, "level": levels.to_numpy()}).dropna()
    table = pairs.groupby(["label", "level"]).size().rename("patients").reset_index()
    return table.assign(group=table["label"].map(group_name))[["group", "level", "patients"]]


def plot_chord(table: pd.DataFrame, k: int) -> Figure:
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
    edge = [Outline.LINETO] * 11 + [Outline.CURVE3] * 2
    axes.add_patch(
        PathPatch(
            Outline(points, [Outline.MOVETO, *edge, *edge]),
            fc=colour,
            ec="white",
            lw=0.3,
            alpha=0.65,
        )
    )


def kdigo_part(context: Context) -> Part:
    if context.cohort.table.filter(regex="^kdigo_").isna().all(axis=None):
        return []
    return [*_stages(context), *_days(context)]


def _stages(context: Context) -> Part:
    stages = context.cohort.table.reindex(columns=["kdigo_stage"])["kdigo_stage"].iloc[context.rows]
    if stages.isna().all():
        return context.needs("Groups against KDIGO stage", "kdigo_stage")
    counts = counts_by_group(stages, context.labels)
    drawing = Drawing("kdigo_chord", plot_chord, counts, {"k": context.k})
    title = f"Groups against KDIGO stage, all {stages.count():,} staged patients"
    caption = "A ribbon's width is the number of patients who are in that group and at that stage."
    return [Picture.of(drawing, title, caption)]


def _days(context: Context) -> Part:
    judged, table = context.outcomes, context.outcomes.table
    if not (context.cohort.description.ends_the_stay and judged.outcome.present):
        table = table.drop(columns="hospital_days", errors="ignore")  # death or discharge?
    if (moves := daily_moves(table, judged.outcome.strata, judged.labels)).empty:
        return context.needs("KDIGO stage by day", "kdigo_day1 to kdigo_day7")
    caption = (
        "The worst stage on each day, as far as the source records it: day "
        f"{moves['day'].max() + 1}. Ribbons follow patients from one day to the next."
    )
    caption += " Death and discharge need hospital_days in data.csv." * (
        "hospital_days" not in table
    )
    drawing = Drawing("kdigo_course", plot_kdigo_course, moves)
    return [Picture.of(drawing, f"KDIGO stage by day, {context.whose}", caption)]
