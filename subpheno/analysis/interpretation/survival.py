"""Kaplan-Meier curves and cumulative incidence by group, after the observation window."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.risk import format_outcome_tests
from subpheno.data import group_name
from subpheno.disclosure import format_patient_count
from subpheno.outcome_wording import time_origin
from subpheno.outcomes.survival import COMPETING, Survival
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Block, Drawing, Note, Part, Picture
from subpheno.report.style import (
    group_legend,
    group_styles,
    new_figure,
    percent,
    shorten,
)
from subpheno.words import DAY, time_axis_unit

# The round distances between the ticks of a time axis, in each unit.
TICK_INTERVALS = {
    "hours": (1, 2, 3, 6, 12, 24),
    "days": (1, 2, 3, 5, 7, 14, 30, 60),
    "months": (1, 2, 3, 6, 12),
    "years": (1, 2, 5, 10, 20),
}
MAX_INTERVALS = 7  # The ticks divide a time axis into at most this many intervals.
POINTS_PER_INTERVAL = 42  # A curve is evaluated this many times from one tick to the next.
DEATH = "death"  # The name of the event for which "survival" needs no qualification.


def survival_curves(
    outcome: Survival,
    labels: np.ndarray,
    k: int,
    patient: np.ndarray,
    span_days: float | None = None,
    incidence: bool = False,
) -> pd.DataFrame:
    """Estimate each group's curve, on a grid that covers 95% of the observed times.

    The curve is the cumulative incidence if there are competing events. Otherwise it is the
    probability of remaining free of the event.

    Parameters
    ----------
    outcome : Survival
        The event and the time of each row.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    k : int
        The number of groups.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.
    span_days : float, optional
        The time that the grid covers instead.
    incidence : bool, default=False
        Whether to give the cumulative incidence even if these rows have no competing event.

    Returns
    -------
    DataFrame
        One row for each `group` and `day`, with the `estimate`, its 95% interval from `low` to
        `high`, and the number `at_risk`. `time` is the day in the `unit` of the figure's axis, and
        `tick` marks the times that the axis labels.
    """
    span_hours = DAY * (np.quantile(outcome.days, 0.95) if span_days is None else span_days)
    unit, hours_per_unit = time_axis_unit(span_hours)
    tick_interval = _tick_interval(span_hours, unit, hours_per_unit)
    n_intervals = max(1, math.ceil(span_hours / hours_per_unit / tick_interval))
    points = np.arange(POINTS_PER_INTERVAL * n_intervals + 1)
    time = points * tick_interval / POINTS_PER_INTERVAL
    days = (time * hours_per_unit / DAY).round(6)

    tables = []
    for label in range(k):
        group_outcome = outcome[labels == label]
        group_patient = patient[labels == label]
        if has_enough_patients(group_patient):
            risk, risk_low, risk_high = group_outcome.risk(days, group_patient)
        else:
            risk = risk_low = risk_high = np.full(len(days), np.nan)
        if incidence or outcome.competing:
            curve = {"estimate": risk, "low": risk_low, "high": risk_high}
        else:
            curve = {"estimate": 1 - risk, "low": 1 - risk_high, "high": 1 - risk_low}
        n_ended = np.searchsorted(np.sort(group_outcome.days), days)
        columns = {
            "group": group_name(label),
            "day": days,
            **curve,
            "at_risk": len(group_outcome) - n_ended,
            "time": time.round(6),
            "unit": unit,
            "tick": points % POINTS_PER_INTERVAL == 0,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _tick_interval(span_hours: float, unit: str, hours_per_unit: float) -> float:
    """Return the shortest round interval that covers the span, or else an even division of it."""
    for interval in TICK_INTERVALS[unit]:
        if MAX_INTERVALS * interval * hours_per_unit >= span_hours:
            return interval
    return span_hours / hours_per_unit / MAX_INTERVALS


def survival_part(context: Context) -> Part:
    """Return the curves of the outcome and of death in follow-up, as far as the data allow."""
    outcomes = context.outcomes
    outcome = outcomes.outcome
    table = outcomes.table
    if not outcome.absolute:
        return []

    is_hospital_death = context.cohort.description.is_hospital_death
    window_days = (context.cohort.window_hours or 0) / DAY
    figures: dict[str, Block] = {}  # They are keyed by file name.

    def add_figure(survival: Survival, remark: str, suffix_if_taken: str = "") -> None:
        name = "cumulative_incidence" if survival.competing else "kaplan_meier"
        if name in figures:
            name += suffix_if_taken
        figures[name] = _curves_figure(context, name, survival, remark)

    if outcome.survival is not None:
        remark = format_outcome_tests(outcomes)
        estimator = "Kaplan-Meier"
        if outcome.survival.competing:
            remark = (
                "Competing events are not censored, because that would overstate the risk. "
                f"{remark}"
            )
            estimator = "Aalen-Johansen"
        add_figure(outcome.survival, remark)
        context.methods.append(f"Risks over time were estimated by the {estimator} method.")
    elif is_hospital_death and outcome.present and "hospital_days" in table:
        # An outcome of 1 stays the event of interest, and 0 becomes the competing event.
        status = COMPETING - outcome.strata
        y = np.column_stack([status, table["hospital_days"] - window_days])
        remark = "Discharge alive is treated as a competing event."
        context.methods.append(
            "The cumulative incidence of death in hospital was estimated by the Aalen-Johansen "
            "method, with discharge alive as a competing event."
        )
        add_figure(Survival(y, outcome.name), remark)
    elif is_hospital_death:
        context.record_skipped("The cumulative incidence of death in hospital", "hospital_days")

    if "followup_days" in table and "followup_death" in table:
        y = np.column_stack([table["followup_death"], table["followup_days"] - window_days])
        deaths = Survival(y.astype(float), DEATH)
        add_figure(deaths, "Deaths from any cause are counted.", suffix_if_taken="_followup")
        context.methods.append(
            "Survival during follow-up was estimated by the Kaplan-Meier method."
        )
    elif outcome.present and outcome.survival is None:
        context.record_skipped("Survival during follow-up", "followup_days and followup_death")
    return list(figures.values())


def _curves_figure(context: Context, name: str, survival: Survival, remark: str) -> Block:
    """Return the figure of each group's curve, or a note if no one is followed long enough."""
    outcomes = context.outcomes
    title = curves_title(survival)
    followed = survival.known & (survival.days >= 0)
    if not followed.any():
        return Note(f"{title}: not estimable, because no patient is followed for long enough.")
    table = survival_curves(
        survival[followed], outcomes.labels[followed], outcomes.k, outcomes.patient[followed]
    )
    table.loc[table["at_risk"] < SMALL_CELL, ["estimate", "low", "high"]] = np.nan

    caption = (
        f"Bands are 95% confidence intervals. A curve ends where fewer than {SMALL_CELL} patients "
        f"remain at risk. {remark}"
    )
    if not followed.all():
        caption += " Patients whose time is unknown or falls within the window are left out."
    options = {"k": outcomes.k, **curve_axis_labels(context, survival, table)}
    drawing = Drawing(name, plot_survival, table, options)
    return Picture.of(drawing, f"{title}, {context.outcome_population}", caption)


def curve_axis_labels(context: Context, survival: Survival, curves: pd.DataFrame) -> dict[str, str]:
    """Return the `xlabel` and the `ylabel` for a table of `survival_curves`."""
    origin = time_origin(context.cohort)
    if not context.cohort.window_hours and survival is not context.outcomes.outcome:
        origin = "the start"
    ylabel = "Survival" if survival.name == DEATH else "Event-free survival"
    if survival.competing:
        ylabel = shorten(f"Cumulative incidence of {survival.name}", 45)
    return {"xlabel": f"{curves['unit'].iloc[0].capitalize()} from {origin}", "ylabel": ylabel}


def curves_title(survival: Survival) -> str:
    """Name the kind of curve and its event."""
    if survival.competing:
        return f"Cumulative incidence of {survival.name}"
    if survival.name == DEATH:
        return "Kaplan-Meier curves of survival"
    return f"Kaplan-Meier curves of survival free of {survival.name}"


def plot_survival(table: pd.DataFrame, k: int, ylabel: str, xlabel: str) -> Figure:
    """Draw a table of `survival_curves` with 95% bands, above the numbers at risk."""
    figure = new_figure(3.9 + 0.16 * k, 6.4)
    axes, at_risk_axes = figure.subplots(2, sharex=True, height_ratios=(2.9, 0.16 * k + 0.1))
    curves = {}
    for group, colour, marker in group_styles(k):
        curves[group] = curve = table[table["group"] == group]
        draw_curve(axes, curve, colour)
        ticks = curve[curve["tick"]]
        axes.plot(ticks["time"][1:], ticks["estimate"][1:], marker, c=colour, ms=4.5)
    axes.yaxis.set_major_formatter(percent)
    axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, None))
    axes.tick_params(labelbottom=True)
    draw_at_risk(at_risk_axes, curves)
    at_risk_axes.set_title("Number at risk", loc="left", size=8)
    group_legend(figure, k, "-")
    return figure


def draw_curve(axes: Axes, curve: pd.DataFrame, colour: str, style: str = "-") -> Line2D:
    """Draw one group's rows of `survival_curves` with their 95% band, and return the line."""
    axes.fill_between(
        curve["time"], curve["low"], curve["high"], step="post", color=colour, alpha=0.11, lw=0
    )
    [line] = axes.step(curve["time"], curve["estimate"], where="post", c=colour, lw=1.3, ls=style)
    axes.set_xticks(curve["time"][curve["tick"]])
    return line


def draw_at_risk(axes: Axes, curves: dict[str, pd.DataFrame], size: float = 7.5) -> None:
    """Write each named curve's numbers at risk in a row, on axes that share the curves' time."""
    for row, curve in enumerate(curves.values()):
        for tick in curve[curve["tick"]].itertuples():
            text = format_patient_count(tick.at_risk)
            axes.text(tick.time, row, text, ha="center", va="center", size=size)
    axes.set_yticks(range(len(curves)), list(curves), size=size)
    axes.set_ylim(len(curves) - 0.5, -0.5)
    axes.tick_params(length=0, labelbottom=False, pad=9)
    axes.spines[:].set_visible(False)
