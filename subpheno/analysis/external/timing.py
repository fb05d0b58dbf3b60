"""How early a patient's group is known, and whether it persists in later windows."""

import itertools
import logging
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.external.comparison import NewCohort
from subpheno.assignment.classifier import update_steps
from subpheno.assignment.table import labels_of
from subpheno.data import Cohort, group_name, group_names, has_values
from subpheno.disclosure import SUPPRESSED
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Drawing, Note, Part, Picture, Table
from subpheno.report.style import BLUE, INK, alluvial, group_palette, new_figure, percent
from subpheno.words import format_count, format_duration, is_finite, listing, time_axis_unit

log = logging.getLogger(__name__)

MAX_FLOW_TIMES = 9  # The flow between groups is shown at no more than this many times.
MAX_LATER_WINDOWS = 4  # No more than this many windows are assigned after the first.
NO_GROUP_COLOUR = "#cfcfcf"


def agreement_by_time(
    labels: np.ndarray, confidence: np.ndarray, hours: np.ndarray
) -> pd.DataFrame:
    """Compare the group that is predicted after each time step with the final group.

    Parameters
    ----------
    labels : ndarray of shape (n_patients, n_steps)
        The predicted group, which is negative until the patient has a measurement.
    confidence : ndarray of shape (n_patients, n_steps)
        The confidence in each prediction.
    hours : ndarray of shape (n_steps,)
        The time of each step.

    Returns
    -------
    DataFrame
        One row for each step. It has the `hours`, the number of `patients` who have a group by
        then, the share of them in their final group as `agreement`, and their mean `confidence`.
        The last two are NaN if the patients are too few to report.
    """
    rows = []
    for step, time in enumerate(hours):
        has_group = labels[:, step] >= 0
        n_patients = has_group.sum()
        agreement = np.nan
        mean_confidence = np.nan
        if n_patients >= SMALL_CELL:
            agreement = (labels[has_group, step] == labels[has_group, -1]).mean()
            mean_confidence = confidence[has_group, step].mean()
        rows.append((time, n_patients, agreement, mean_confidence))
    return pd.DataFrame(rows, columns=["hours", "patients", "agreement", "confidence"])


def transitions_by_time(labels: np.ndarray, hours: np.ndarray, k: int) -> pd.DataFrame:
    """Count the patients who move between predicted groups, at evenly spaced time steps.

    Parameters
    ----------
    labels, hours
        As in `agreement_by_time`.
    k : int
        The number of groups.

    Returns
    -------
    DataFrame
        How many `patients` go `from` each group at the time `hours` `to` each group at the time
        `until`.
    """
    steps = np.unique(np.linspace(0, len(hours) - 1, MAX_FLOW_TIMES).round().astype(int))
    names = np.array([*group_names(k), "no values yet"])  # A label of -1 selects the last name.
    transitions = pd.concat(
        pd.DataFrame(
            {
                "hours": hours[step],
                "until": hours[next_step],
                "from": names[labels[:, step]],
                "to": names[labels[:, next_step]],
            }
        )
        for step, next_step in itertools.pairwise(steps)
    )
    counts = transitions.groupby(["hours", "until", "from", "to"]).size()
    return counts.rename("patients").reset_index()


def later_windows(new: NewCohort, X: np.ndarray) -> pd.DataFrame:
    """Assign patients again in later windows, and count those who stay in their group.

    Parameters
    ----------
    new : NewCohort
        The cohort, with its groups in the first window.
    X : ndarray of shape (n_patients, n_steps, n_features)
        Its measurements, over more time steps than the model uses.

    Returns
    -------
    DataFrame
        For each window, a row for all patients and a row for each `group`. It has the number of
        `patients` with values late in that window, and the share of them who `kept` their group.
    """
    window_steps = new.model.estimator.n_steps_
    step_hours = new.model.description.bin_hours or 1
    first_labels = new.labels[new.described_rows]
    patient = new.cohort.patient[new.described_rows]
    rows = []
    for start in _later_window_starts(X.shape[1], window_steps):
        stop = start + window_steps
        window = X[new.described_rows, start:stop]
        same_group = new.model.estimator.predict(window) == first_labels
        # The late steps are those in the second half of this window and after the first window.
        n_late_steps = min(start, math.ceil(window_steps / 2))
        has_late_values = has_values(window[:, -n_late_steps:])

        subsets = {"All": has_late_values}
        for group in range(new.model.k):
            subsets[group_name(group)] = has_late_values & (first_labels == group)
        for name, in_subset in subsets.items():
            share_unchanged = np.nan
            if has_enough_patients(patient[in_subset]):
                share_unchanged = same_group[in_subset].mean()
            rows.append(
                (start * step_hours, stop * step_hours, name, in_subset.sum(), share_unchanged)
            )
    return pd.DataFrame(rows, columns=["from_hours", "to_hours", "group", "patients", "kept"])


def _later_window_starts(n_steps: int, window_steps: int) -> Sequence[int]:
    """Place the later windows end to end, or if none fits, place one that overlaps the first.

    >>> list(_later_window_starts(13, 4)), list(_later_window_starts(6, 4))
    ([4, 8], [2])
    """
    last_start = n_steps - window_steps
    if last_start < window_steps:
        return [last_start]
    return range(window_steps, last_start + 1, window_steps)[:MAX_LATER_WINDOWS]


def timing_part(new: NewCohort, over_time: pd.DataFrame, full_cohort: Cohort) -> Part:
    """Build the part of the report on the groups over time, and save its table.

    Parameters
    ----------
    new : NewCohort
        The cohort, within the model's window.
    over_time : DataFrame
        The result of the model's `over_time`, with one row for each patient and time step.
    full_cohort : Cohort
        The cohort as it was given, with all its time steps.

    Returns
    -------
    Part
    """
    blocks: Part = []
    if over_time["hours"].nunique() > 1:
        blocks += _early_prediction_blocks(new, over_time)

    n_steps = full_cohort.X.shape[1]
    if n_steps > new.model.estimator.n_steps_:
        X = new.model.lay_out(full_cohort, n_steps)[0].X
        persistence = later_windows(new, X)
        new.outputs.table("tables/later_windows.csv", persistence)
        blocks.append(_later_windows_table(new, persistence))
    else:
        blocks.append(
            Note("To see whether patients stay in their group later, give step 05 a longer window.")
        )
    return blocks


def _early_prediction_blocks(new: NewCohort, over_time: pd.DataFrame) -> Part:
    """Report how the predicted groups approach the final ones within the window."""
    k = new.model.k
    n_steps = new.model.estimator.n_steps_
    hours = over_time["hours"].unique()
    shape = (-1, len(hours))  # [patients, steps]
    labels = labels_of(over_time["subphenotype"]).reshape(shape)[new.described_rows]
    confidence = over_time["confidence"].to_numpy().reshape(shape)[new.described_rows]
    agreement = agreement_by_time(labels, confidence, hours)
    transitions = transitions_by_time(labels, hours, k)

    blocks: Part = []
    if sentence := _early_agreement_sentence(new, agreement):
        blocks.append(sentence)
        log.info(sentence)

    has_times = bool(new.model.description.bin_hours)
    unit, hours_per_unit = time_axis_unit(hours[-1]) if has_times else ("time steps", 1.0)
    options = {"unit": unit, "hours_per_unit": hours_per_unit}
    blocks += [
        Picture.of(
            Drawing("agreement", plot_agreement, agreement, options),
            f"Agreement with the final group over time, {new.name}",
            "Each prediction uses only the values known by that time. Patients with no value yet "
            "are left out. The two lines coincide if the predicted probabilities are calibrated.",
        ),
        Picture.of(
            Drawing("moves", plot_transitions, transitions, options | {"k": k}),
            f"Movement between predicted groups over time, {new.name}",
            "Bars show each patient's most probable final group. Grey marks those with no value "
            "yet.",
        ),
    ]
    times = "after every time step"
    if (n_updates := len(update_steps(n_steps))) < n_steps:
        times = f"at {n_updates} times during the observation window"
    new.methods.append(
        f"We also predicted each patient's final group {times}, using only the values known by "
        "then."
    )
    return blocks


def _early_agreement_sentence(new: NewCohort, agreement: pd.DataFrame) -> str:
    """Quote the agreement at the first and the middle of the reportable steps before the last."""
    early_steps = list(agreement[:-1].dropna().itertuples())
    if not early_steps:
        return ""
    quoted = [early_steps[0]]
    if len(early_steps) > 1:
        quoted.append(early_steps[len(early_steps) // 2])
    shares = [f"{row.agreement:.0%} after {_format_time(new, row.hours)}" for row in quoted]
    return f"The share of patients whose final group is predicted correctly is {listing(shares)}."


def _later_windows_table(new: NewCohort, persistence: pd.DataFrame) -> Table:
    """Lay out the result of `later_windows`, with a column for each window."""
    cells = {"": ["All", *group_names(new.model.k)]}
    for (start, end), rows in persistence.groupby(["from_hours", "to_hours"]):
        heading = f"{_format_time(new, start)} to {_format_time(new, end)}"
        cells[heading] = [
            f"{row.kept:.0%}\nof {row.patients:,}" if is_finite(row.kept) else SUPPRESSED
            for row in rows.itertuples()
        ]
    title = f"Patients who stay in their group in later windows, {new.name}"
    caption = (
        "Each later window is assigned as if it were the first. Only patients who are still being "
        "measured late in that window are included, and they may differ from those who have left."
    )
    return Table(pd.DataFrame(cells), title, caption)


def _format_time(new: NewCohort, hours: float) -> str:
    """Write a time as a duration, or as a number of steps if their length is unknown."""
    if new.model.description.bin_hours:
        return format_duration(hours)
    return format_count(hours, "time step")


def plot_agreement(table: pd.DataFrame, unit: str, hours_per_unit: float) -> Figure:
    """Draw the result of `agreement_by_time`, with time in the given unit."""
    figure = new_figure(2.9, 5)
    axes = figure.subplots()
    time = table["hours"] / hours_per_unit
    axes.plot(
        time, table["agreement"], "o-", c=BLUE, ms=3.5, label="predicted correctly", clip_on=False
    )
    axes.plot(time, table["confidence"], "--", c=INK, lw=1, label="mean predicted probability")
    axes.yaxis.set_major_formatter(percent)
    axes.set(xlim=(0, None), ylim=(0, 1), xlabel=f"{unit.capitalize()} into the observation window")
    axes.locator_params("x", steps=[1, 2, 3, 6, 10])
    axes.legend(loc="lower right")
    return figure


def plot_transitions(table: pd.DataFrame, unit: str, hours_per_unit: float, k: int) -> Figure:
    """Draw the result of `transitions_by_time` as an alluvial diagram."""
    # Patients who have no group yet are drawn in grey, with an empty label.
    table = table.copy()
    for column in ("from", "to"):
        has_group = table[column].isin(group_names(k))
        table[column] = table[column].where(has_group, "")
    palette = group_palette(k) | {"": NO_GROUP_COLOUR}
    transitions = [rows for _, rows in table.groupby("hours")]
    times = np.append(table["hours"].unique(), table["until"].max()) / hours_per_unit

    figure = new_figure(3.8)
    axes = figure.subplots()
    alluvial(axes, transitions, [palette] * len(times), named=True)
    axes.set_xticks(range(len(times)), [f"{time:.3g}" for time in times])
    axes.set_xlabel(f"{unit.capitalize()} into the observation window")
    return figure
