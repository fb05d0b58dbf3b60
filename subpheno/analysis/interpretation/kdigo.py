"""KDIGO stage by group and by day, for studies of acute kidney injury (AKI)."""

import itertools
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch, Wedge
from matplotlib.path import Path

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.disclosure import rounded_counts
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import alluvial, group_label, group_palette, new_figure, panels


class State(IntEnum):
    """A patient's state on one day. KDIGO stage s is the state `NO_AKI + s`."""

    DISCHARGED = 0
    NO_AKI = 1
    STAGE_1 = 2
    STAGE_2 = 3
    STAGE_3 = 4
    NOT_STAGED = 5
    DIED = 6


# The display name and colour of each `State`, in the same order.
STATE_COLOURS = {
    "Discharged": "#1b7f79",
    "No AKI": "#a6dbd0",
    "Stage 1": "#d9c2e0",
    "Stage 2": "#a370b5",
    "Stage 3": "#5e2079",
    "Not staged": "#cfcfcf",
    "Died": "#111111",
}
STATE_NAMES = np.array(list(STATE_COLOURS))
LAST_STAGED_DAY = 7
ROUNDED = "Numbers are rounded to the nearest 10, so that small counts are not disclosed."
POINTS_PER_ARC = 12  # Each end of a ribbon is drawn through this many points.

Arc = tuple[float, float]  # The start and end angles, in degrees.


def kdigo_part(context: Context) -> Part:
    """Return the figures of KDIGO stage, or nothing if the cohort has no stages."""
    if context.cohort.table.filter(regex="^kdigo_").isna().all(axis=None):
        return []
    return [*_stage_by_group_part(context), *_stage_by_day_part(context)]


def _stage_by_group_part(context: Context) -> Part:
    """Return the chord diagram of groups against KDIGO stage."""
    table = context.cohort.table.reindex(columns=["kdigo_stage"])
    stages = table["kdigo_stage"].iloc[context.rows]
    if stages.isna().all():
        context.record_skipped("A comparison with KDIGO stages", "kdigo_stage")
        return []
    counts = _rounded(counts_by_group(stages, context.labels))
    if counts.empty:
        return []
    drawing = Drawing("kdigo_chord", plot_chord, counts, {"k": context.k})
    title = "Groups and KDIGO stages of acute kidney injury"
    caption = (
        "The width of a ribbon is the number of patients in that group and at that stage of the "
        f"Kidney Disease: Improving Global Outcomes (KDIGO) criteria. {ROUNDED}"
    )
    return [Picture.of(drawing, title, caption)]


def _stage_by_day_part(context: Context) -> Part:
    """Return the alluvial diagram of each group's transitions between daily states."""
    outcomes = context.outcomes
    table = outcomes.table
    if not (context.cohort.description.is_hospital_death and outcomes.outcome.present):
        # The outcome does not say whether a stay ended in death or in discharge.
        table = table.drop(columns="hospital_days", errors="ignore")
    transitions = daily_transitions(table, outcomes.outcome.strata, outcomes.labels)
    if transitions.empty:
        context.record_skipped("KDIGO stage by day", "kdigo_day1 to kdigo_day7")
        return []

    transitions = _rounded(transitions)
    if transitions.empty:
        return []
    last_day = transitions["day"].max() + 1
    caption = (
        f"Bars show the highest stage on each day up to day {last_day}, and ribbons follow "
        f"patients from one day to the next. {ROUNDED}"
    )
    if "hospital_days" not in table:
        caption += " Death and discharge need hospital_days in data.csv."
    drawing = Drawing("kdigo_course", plot_transitions, transitions)
    return [Picture.of(drawing, f"KDIGO stage by day, {context.outcome_population}", caption)]


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Round the numbers of patients, and drop the rows that are left with none."""
    table = table.assign(patients=rounded_counts(table["patients"]))
    return table[table["patients"] > 0]


def counts_by_group(levels: pd.Series, labels: np.ndarray) -> pd.DataFrame:
    """Count the `patients` in each combination of `group` and `level` that occurs."""
    pairs = pd.DataFrame({"label": labels, "level": levels.to_numpy()}).dropna()
    counts = pairs.groupby(["label", "level"]).size().rename("patients").reset_index()
    counts["group"] = counts["label"].map(group_name)
    return counts[["group", "level", "patients"]]


def daily_transitions(table: pd.DataFrame, y: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """Count each group's transitions between states from one day to the next.

    A patient counts as dead or discharged from the first day that starts after the stay ended.
    The days run as far as any stage is recorded.

    Parameters
    ----------
    table : DataFrame
        Rows of data.csv, with any of kdigo_day1 to kdigo_day7 and hospital_days.
    y : ndarray of shape (n_rows,)
        It is 1 where the stay ended in death.
    labels : ndarray of shape (n_rows,)
        The group of each row.

    Returns
    -------
    DataFrame
        The number of `patients` in a `group` who go `from` one state on a `day` `to` another on
        the next day. It is empty if stages are recorded on fewer than two days.
    """
    recorded_days = [
        day
        for day in range(1, LAST_STAGED_DAY + 1)
        if f"kdigo_day{day}" in table and table[f"kdigo_day{day}"].notna().any()
    ]
    if len(recorded_days) < 2:
        return pd.DataFrame()
    days = range(recorded_days[0], recorded_days[-1] + 1)
    states = {day: STATE_NAMES[_states_on_day(table, y, day)] for day in days}
    transitions = pd.concat(
        pd.DataFrame({"group": labels, "day": day, "from": states[day], "to": states[next_day]})
        for day, next_day in itertools.pairwise(days)
    )
    counts = transitions.groupby(["group", "day", "from", "to"]).size()
    counts = counts.rename("patients").reset_index()
    return counts.assign(group=counts["group"].map(group_name))


def _states_on_day(table: pd.DataFrame, y: np.ndarray, day: int) -> np.ndarray:
    """Return each patient's `State` on one day, as integers."""
    columns = table.reindex(columns=["hospital_days", f"kdigo_day{day}"])
    stages = columns[f"kdigo_day{day}"]
    state_in_hospital = (stages + State.NO_AKI).fillna(State.NOT_STAGED).to_numpy(int)
    state_after_stay = np.where(y == 1, State.DIED, State.DISCHARGED)
    stay_has_ended = (columns["hospital_days"] <= day - 1).to_numpy()
    return np.where(stay_has_ended, state_after_stay, state_in_hospital)


def plot_transitions(table: pd.DataFrame) -> Figure:
    """Draw the daily transitions as an alluvial diagram for each group."""
    figure, grid = panels(table["group"].nunique(), 1.7, max_columns=3)
    for axes, (group, rows) in zip(grid, table.groupby("group", sort=False), strict=True):
        transitions_by_day = [transitions for _, transitions in rows.groupby("day")]
        n_days = len(transitions_by_day) + 1
        alluvial(axes, transitions_by_day, [STATE_COLOURS] * n_days)

        first_day = rows["day"].min()
        later_days = [str(first_day + offset) for offset in range(1, n_days)]
        axes.set_xticks(range(n_days), [f"Day {first_day}", *later_days])
        axes.set_title(group_label(group), size=8.5)

    states_drawn = {*table["from"], *table["to"]}
    handles = [
        Patch(color=colour, label=state)
        for state, colour in STATE_COLOURS.items()
        if state in states_drawn
    ]
    figure.legend(
        handles=handles, loc="outside lower center", ncols=7, columnspacing=1, handlelength=1.2
    )
    return figure


def plot_chord(table: pd.DataFrame, k: int) -> Figure:
    """Draw groups on the left, KDIGO stages on the right, and ribbons for their common patients."""
    figure = new_figure(4.8, 5.6)
    axes = figure.subplots()
    palette = group_palette(k)
    total = table["patients"].sum()
    group_sizes = table.groupby("group", sort=False)["patients"].sum()
    stage_sizes = table.groupby("level")["patients"].sum()
    group_arcs = _lay_out_arcs(group_sizes / total, first_angle=266, direction=-1)
    stage_arcs = _lay_out_arcs(stage_sizes / total, first_angle=-86, direction=1)

    for group, arc in group_arcs.items():
        _draw_arc(axes, arc, palette[group], group)
    for stage, arc in stage_arcs.items():
        grey_level = str(0.8 - 0.2 * stage)
        name = f"Stage {stage:g}" if stage else "No AKI"
        _draw_arc(axes, arc, grey_level, name)

    # On each arc, a ribbon starts at the angle where the previous one ended.
    group_angles = {group: start for group, (start, _) in group_arcs.items()}
    stage_angles = {stage: start for stage, (start, _) in stage_arcs.items()}
    for group, stage, n_patients in table[["group", "level", "patients"]].to_numpy():
        group_span = np.ptp(group_arcs[group]) * n_patients / group_sizes.loc[group]
        stage_span = np.ptp(stage_arcs[stage]) * n_patients / stage_sizes.loc[stage]
        source = (group_angles[group], group_angles[group] - group_span)
        target = (stage_angles[stage] + stage_span, stage_angles[stage])
        _draw_ribbon(axes, source, target, palette[group])
        group_angles[group] -= group_span
        stage_angles[stage] += stage_span

    axes.set(xlim=(-1.45, 1.5), ylim=(-1.22, 1.22), aspect="equal")
    axes.axis("off")
    return figure


def _lay_out_arcs(shares: pd.Series, first_angle: float, direction: int) -> dict[Any, Arc]:
    """Divide 172 degrees by `shares`, leaving gaps that keep the labels of small arcs apart."""
    gap = min(6, 60 / len(shares))
    spans = shares * (172 - gap * (len(shares) - 1))
    ends = (spans + gap).cumsum() - gap
    starts = ends - spans
    return {
        name: (first_angle + direction * starts[name], first_angle + direction * ends[name])
        for name in shares.index
    }


def _on_unit_circle(degrees: np.ndarray | float) -> np.ndarray:
    """Convert angles to x and y coordinates, which lie along the last axis."""
    radians = np.radians(degrees)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1)


def _draw_arc(axes: Axes, arc: Arc, colour: str, name: str) -> None:
    """Draw one segment of the outer ring, with its name beside it."""
    start, end = arc
    axes.add_patch(Wedge((0, 0), 1.08, min(start, end), max(start, end), width=0.07, fc=colour))
    x, y = 1.14 * _on_unit_circle((start + end) / 2)
    axes.text(x, y, name, ha="left" if x > 0 else "right", va="center")


def _draw_ribbon(axes: Axes, source: Arc, target: Arc, colour: str) -> None:
    """Join two arcs with quadratic curves that bend towards the centre."""
    source_points = _on_unit_circle(np.linspace(*source, POINTS_PER_ARC))
    target_points = _on_unit_circle(np.linspace(*target, POINTS_PER_ARC))
    centre = (0, 0)
    vertices = [*source_points, centre, *target_points, centre, source_points[0]]
    arc_then_curve = [Path.LINETO] * (POINTS_PER_ARC - 1) + [Path.CURVE3] * 2
    outline = Path(vertices, [Path.MOVETO, *arc_then_curve, *arc_then_curve])
    axes.add_patch(PathPatch(outline, fc=colour, ec="white", lw=0.3, alpha=0.65))
