"""How early is a patient's group known, and does it last?"""

import itertools
import logging

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.external.comparison import NewCohort
from subpheno.data import Cohort, group_name, group_names, has_values
from subpheno.method.consensus import labels_of
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import BLUE, INK, alluvial, group_palette, new_figure, percent
from subpheno.words import clock, counted, duration, known, listing

log = logging.getLogger(__name__)
COLUMNS, LATER_WINDOWS = 9, 4  # at most so many in the flow, and after the window
UNKNOWN = "no values yet"


def agreement_by_time(labels: np.ndarray, sure: np.ndarray, hours: np.ndarray) -> pd.DataFrame:
    """From [N, steps] labels and confidences: of the `patients` who have a group by then, the
    share in their final one, and their mean confidence."""
    rows = []
    for t, placed in enumerate(labels.T >= 0):
        same = (
            (labels[placed, t] == labels[placed, -1]).mean()
            if placed.sum() >= SMALL_CELL
            else np.nan
        )
        rows.append(
            (hours[t], placed.sum(), same, sure[placed, t].mean() if known(same) else np.nan)
        )
    return pd.DataFrame(rows, columns=["hours", "patients", "agreement", "confidence"])


def moves_by_time(labels: np.ndarray, hours: np.ndarray, k: int) -> pd.DataFrame:
    """How many `patients` go `from` each group at some `hours` `to` each group `until` the next."""
    steps = np.unique(np.linspace(0, len(hours) - 1, COLUMNS).round().astype(int))
    names = np.array([*group_names(k), UNKNOWN])
    moves = pd.concat(
        pd.DataFrame(
            {
                "hours": hours[a],
                "until": hours[b],
                "from": names[labels[:, a]],
                "to": names[labels[:, b]],
            }
        )
        for a, b in itertools.pairwise(steps)
    )
    return moves.groupby(list(moves)).size().rename("patients").reset_index()


def later_windows(new: NewCohort, X: np.ndarray) -> pd.DataFrame:
    """A row a later window of X and group: of its `patients` with values late in that window, the
    share who `kept` their group. Windows do not overlap, unless X is too short for that."""
    steps, width = new.model.estimator.steps_, new.model.description.bin_hours or 1
    starts = range(steps, X.shape[1] - steps + 1, steps)[:LATER_WINDOWS] or [X.shape[1] - steps]
    rows, first, patient = [], new.labels[new.rows], new.cohort.patient[new.rows]
    for start in starts:
        window = X[new.rows, start : start + steps]
        later = new.model.estimator.predict(window)
        there = has_values(window[:, -min(start, (steps + 1) // 2) :])
        groups = {"All": there} | {group_name(g): there & (first == g) for g in range(new.model.k)}
        for name, own in groups.items():
            kept = (
                (later[own] == first[own]).mean() if has_enough_patients(patient[own]) else np.nan
            )
            rows.append((start * width, (start + steps) * width, name, own.sum(), kept))
    return pd.DataFrame(rows, columns=["from_hours", "to_hours", "group", "patients", "kept"])


def timing_part(new: NewCohort, followed: pd.DataFrame, given: Cohort) -> Part:
    """`followed` is the model's `over_time`, and `given` the cohort with all its time steps."""
    hours, k, timed = followed["hours"].unique(), new.model.k, new.model.description.bin_hours
    labels = labels_of(followed["subphenotype"]).reshape(-1, len(hours))[new.rows]
    sure = followed["confidence"].to_numpy().reshape(-1, len(hours))[new.rows]
    unit, size = clock(hours[-1]) if timed else ("time steps", 1.0)

    def when(hours: float) -> str:
        return duration(hours) if timed else counted(hours, "time step")

    blocks: Part = []
    if len(hours) > 1:
        table, options = agreement_by_time(labels, sure, hours), {"unit": unit, "size": size}
        early = table[:-1].dropna().iloc[lambda rows: sorted({0, len(rows) // 2})[: len(rows)]]
        lines = [f"{row.agreement:.0%} after {when(row.hours)}" for row in early.itertuples()]
        if lines:
            blocks.append(f"Patients who are already in their final group: {listing(lines)}.")
            log.info(blocks[-1])
        blocks += [
            Picture.of(
                Drawing("agreement", plot_agreement, table, options),
                f"Agreement with the final group over time, {new.name}",
                "Each step uses what was known by then and nothing later. Patients with no value "
                "yet have no group, and are left out. The two lines meet if confidence is "
                "calibrated.",
            ),
            Picture.of(
                Drawing("moves", plot_moves, moves_by_time(labels, hours, k), options | {"k": k}),
                f"The flow between groups over time, {new.name}",
                "Each patient's likeliest final group. Grey is no value yet.",
            ),
        ]
        new.methods.append(
            "Each patient's final group was also forecast after every time step, from earlier "
            "values alone."
        )
    if given.X.shape[1] > new.model.estimator.steps_:
        table = later_windows(new, new.model.lay_out(given, given.X.shape[1])[0].X)
        new.outputs.table("tables/later_windows.csv", table)
        cells = {"": ["All", *group_names(k)]}
        for (start, end), rows in table.groupby(["from_hours", "to_hours"]):
            cells[f"{when(start)} to {when(end)}"] = [
                f"{row.kept:.0%}\nof {row.patients:,}" if known(row.kept) else "withheld"
                for row in rows.itertuples()
            ]
        caption = (
            "Each later window is assigned as if it were the first. Only patients with values late "
            "in that window count, and they are not like those who have left."
        )
        title = f"Patients who keep their group in later windows, {new.name}"
        blocks.append(Table(pd.DataFrame(cells), title, caption))
    else:
        blocks.append(
            Note("To see who keeps their group later on, give step 05 a longer window of X.")
        )
    return blocks


def plot_agreement(table: pd.DataFrame, unit: str, size: float) -> Figure:
    figure = new_figure(2.9, 5)
    axes, time = figure.subplots(), table["hours"] / size
    axes.plot(
        time, table["agreement"], "o-", c=BLUE, ms=3.5, label="in their final group", clip_on=False
    )
    axes.plot(time, table["confidence"], "--", c=INK, lw=1, label="mean confidence")
    axes.yaxis.set_major_formatter(percent)
    axes.set(xlim=(0, None), ylim=(0, 1), xlabel=f"{unit.capitalize()} into the observation window")
    axes.locator_params("x", steps=[1, 2, 3, 6, 10])
    axes.legend(loc="lower right")
    return figure


def plot_moves(table: pd.DataFrame, unit: str, size: float, k: int) -> Figure:
    figure, moves = new_figure(3.8), [rows for _, rows in table.groupby("hours")]
    axes, times = figure.subplots(), np.r_[table["hours"].unique(), table["until"].max()] / size
    renamed = [rows.replace(UNKNOWN, "") for rows in moves]
    alluvial(axes, renamed, [group_palette(k) | {"": "#cfcfcf"}] * len(times), named=True)
    axes.set_xticks(range(len(times)), [f"{time:.3g}" for time in times])
    axes.set_xlabel(f"{unit.capitalize()} into the observation window")
    return figure
