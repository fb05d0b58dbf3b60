"""Dynamic analyses: labs, survival and KDIGO stage over time."""

import numpy as np

from subpheno.figures import dynamic as plots
from subpheno.report.page import Lacking
from subpheno.schema.data import COUNT_UNIT
from subpheno.statistics.course import daily_moves
from subpheno.statistics.labs import most_telling, trajectories
from subpheno.statistics.survival import curves
from subpheno.steps.drawing import Drawing
from subpheno.steps.interpret.context import Captioned, Context, Part

LABS = 20  # in the figure of trajectories


def dynamic(context: Context) -> Part:
    if context.cohort.description.matched:
        note = Lacking("Survival: not shown, because a matched sample gives no absolute risks.")
        return [_trajectories(context), note]
    return [_trajectories(context), *_hospital(context), *_followup(context), *_course(context)]


def _trajectories(context: Context) -> Captioned:
    cohort, width = context.cohort, context.cohort.description.bin_hours
    shown = [cohort.features.index(name) for name in most_telling(context.contrasts, LABS)]
    names = [context.with_units[cohort.features[f]] for f in shown]
    counted = [cohort.units[f] == COUNT_UNIT for f in shown]
    table = trajectories(
        cohort.X[context.rows][:, :, shown], context.labels, context.k, names, counted
    )
    clock, table["time"] = "the time step", table["step"] + 1
    if width:
        unit, hours = ("days", 24) if width >= 24 else ("hours", 1)
        clock, table["time"] = (
            f"{unit} into the observation window",
            (table["step"] + 0.5) * width / hours,
        )
    caption = (
        "Each group's median, with its 95% interval, where 6 or more patients were measured. "
        "Nothing is imputed."
    )
    caption += " Counts of events are shown as means." * any(counted)
    caption += f" These are the {LABS} labs in which groups differ most." * (
        len(cohort.features) > LABS
    )
    return Captioned(
        Drawing("trajectories", plots.trajectories, table, {"k": context.k, "clock": clock}),
        caption,
    )


def _hospital(context: Context) -> Part:
    if not context.cohort.description.about_death:
        return [Lacking("The outcome over time: not shown, because only a death has a known date.")]
    if "hospital_days" not in context.cohort.table:
        return [context.lacking("The outcome over time in hospital", "hospital_days")]
    title = f"Cumulative incidence of {context.cohort.description.outcome[:80]}"
    caption = "Discharge is a competing event, not censoring, which would overstate the risk."
    return _survival(context, "hospital_days", context.clustering.study.y, title, caption)


def _followup(context: Context) -> Part:
    table = context.cohort.table
    if not {"followup_days", "followup_death"} <= set(table):
        return [context.lacking("Survival after discharge", "followup_days and followup_death")]
    caption = "Kaplan-Meier estimates, with deaths after discharge."
    return _survival(
        context, "followup_days", table["followup_death"].to_numpy(float), "Survival", caption
    )


def _survival(context: Context, column: str, died: np.ndarray, title: str, caption: str) -> Part:
    rows, window, competing = context.judged, context.cohort.window_hours, column == "hospital_days"
    days = context.cohort.table[column].to_numpy(float)[rows] - (window or 0) / 24
    table = curves(
        days, died[rows].astype(float), context.clustering.labels[rows], context.k, competing
    )
    if table.empty:
        return [Lacking(f"{title}: not estimable, because no one has {column} beyond the window.")]
    caption += " Bands are 95% intervals."
    if left_out := len(rows) - table.loc[table["day"] == 0, "at_risk"].sum():
        caption += f" Left out: {left_out:,} patients whose time is unknown or inside the window."
    if not window:
        caption += " Add bin_hours to data.json to count from the end of the observation window."
    options = {
        "k": context.k,
        "title": f"{title}, {context.whose}",
        "quantity": "Share of the group" if competing else "Share alive",
        "clock": f"Days after the {window:g} h observation window"
        if window
        else "Days from admission",
    }
    name = "cumulative_incidence" if competing else "kaplan_meier"
    return [Captioned(Drawing(name, plots.survival, table, options), caption)]


def _course(context: Context) -> Part:
    rows = context.judged
    table = context.cohort.table.iloc[rows]
    if not context.cohort.description.about_death:  # then nothing tells death from discharge
        table = table.drop(columns="hospital_days", errors="ignore")
    moves = daily_moves(table, context.clustering.study.y[rows], context.clustering.labels[rows])
    if moves.empty:
        return [context.lacking("KDIGO stage by day", "kdigo_day1 to kdigo_day7")]
    caption = (
        "The worst stage on each day, as far as the source records it: day "
        f"{moves['day'].max() + 1}. Ribbons follow patients from one day to the next."
    )
    caption += " Add hospital_days to data.csv to show death and discharge." * (
        "hospital_days" not in context.cohort.table
    )
    options = {"title": f"KDIGO stage by day, {context.whose}"}
    return [Captioned(Drawing("kdigo_course", plots.kdigo_course, moves, options), caption)]
