"""How do the groups fare after the window? Kaplan-Meier curves and cumulative incidence."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context, Outcomes
from subpheno.analysis.interpretation.risk import comparisons_sentence
from subpheno.data import Cohort, group_name
from subpheno.outcomes.survival import COMPETING, Survival
from subpheno.patients import SMALL_CELL, has_enough_patients
from subpheno.report import Block, Drawing, Note, Part, Picture
from subpheno.report.style import group_legend, group_palette, group_styles, new_figure, percent
from subpheno.words import DAY, clock, counted, duration

TICKS = {  # the steps of an axis, in each unit
    "hours": (1, 2, 3, 6, 12, 24),
    "days": (1, 2, 3, 5, 7, 14, 30, 60),
    "months": (1, 2, 3, 6, 12),
    "years": (1, 2, 5, 10, 20),
}
POINTS = 42  # from one tick to the next


def curves(outcome: Survival, labels: np.ndarray, k: int, patient: np.ndarray) -> pd.DataFrame:
    """A row a group and `day`: the `estimate` with its 95% interval, and who is `at_risk`.

    It is the share who have had the event where events compete, and otherwise who have not.
    """
    unit, hours = clock(span := DAY * np.quantile(outcome.days, 0.95))
    tick = next((tick for tick in TICKS[unit] if 7 * tick * hours >= span), span / hours / 7)
    time = np.arange(POINTS * max(1, int(np.ceil(span / hours / tick))) + 1) * tick / POINTS
    grid, parts = (time * hours / DAY).round(6), []
    for label in range(k):
        own, who = outcome[labels == label], patient[labels == label]
        risk = own.risk(grid, who) if has_enough_patients(who) else np.full((3, len(grid)), np.nan)
        estimate, low, high = risk if outcome.competing else 1 - risk[[0, 2, 1]]
        part = {
            "group": group_name(label),
            "day": grid,
            "estimate": estimate,
            "low": low,
            "high": high,
            "at_risk": len(own) - np.searchsorted(np.sort(own.days), grid),
            "time": time.round(6),
            "unit": unit,
            "tick": np.arange(len(grid)) % POINTS == 0,
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)


def course_part(context: Context) -> Part:
    judged, about = context.outcomes, context.cohort.description
    outcome, table, shown = judged.outcome, judged.table, dict[str, Block]()
    window = (context.cohort.window_hours or 0) / DAY

    def add(timed: Survival, remark: str, second: str = "") -> None:
        name = "cumulative_incidence" if timed.competing else "kaplan_meier"
        name += second * (name in shown)
        shown[name] = curves_picture(name, timed, judged, context.cohort, context.whose, remark)

    if not outcome.absolute:
        return []
    if outcome.survival is not None:
        remark = "Competing events are counted as such: censoring them would overstate the risk. "
        add(
            outcome.survival,
            remark * bool(outcome.survival.competing) + comparisons_sentence(judged),
        )
        estimator = "Aalen-Johansen" if outcome.survival.competing else "Kaplan-Meier"
        context.methods.append(f"Risk over time was estimated by the {estimator} method.")
    elif about.ends_the_stay and outcome.present and "hospital_days" in table:
        y = np.column_stack([COMPETING - outcome.strata, table["hospital_days"] - window])
        remark = "Discharge is a competing event, not censoring, which would overstate the risk."
        add(Survival(y, outcome.name), remark)
    elif about.ends_the_stay:
        context.needs("The outcome over time in hospital", "hospital_days")
    if {"followup_days", "followup_death"} <= set(table):
        y = np.column_stack([table["followup_death"], table["followup_days"] - window])
        add(Survival(y.astype(float), "death"), "All deaths in follow-up count.", "_followup")
    elif outcome.present and outcome.survival is None:
        context.needs("Survival in follow-up", "followup_days and followup_death")
    return list(shown.values())


def curves_picture(
    name: str, outcome: Survival, judged: Outcomes, cohort: Cohort, whose: str, remark: str
) -> Block:
    rows, window = outcome.known & (outcome.days >= 0), cohort.window_hours
    title = f"Cumulative incidence of {outcome.name}"
    if not outcome.competing:
        free = "" if outcome.name == "death" else f" without {outcome.name}"
        title = f"Kaplan-Meier curves of survival{free}"
    if not rows.any():
        return Note(f"{title}: not estimable, because no one is followed beyond the window.")
    table = curves(outcome[rows], judged.labels[rows], judged.k, judged.patient[rows])
    table.loc[table["at_risk"] < SMALL_CELL, ["estimate", "low", "high"]] = np.nan
    caption = (
        f"Bands are 95% intervals. A curve ends where under {SMALL_CELL} are at risk. {remark}"
    )
    if not rows.all():
        lost = counted(int((~rows).sum()), "patient")
        caption += f" Left out, with a time that is unknown or inside the window: {lost}."
    origin = f"after the observation window of {duration(window)}" if window else "from the start"
    if not window and outcome is judged.outcome:
        origin = "after the observation window"
    options = {
        "k": judged.k,
        "quantity": "Share who have had it" if outcome.competing else "Share free of the event",
        "axis": f"{table['unit'][0].capitalize()} {origin}",
    }
    return Picture.of(Drawing(name, plot_survival, table, options), f"{title}, {whose}", caption)


def plot_survival(table: pd.DataFrame, k: int, quantity: str, axis: str) -> Figure:
    figure = new_figure(3.9 + 0.16 * k, 6.4)
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(2.9, 0.16 * k + 0.1))
    for row, (name, colour, marker) in enumerate(group_styles(k)):
        own = table[table["group"] == name]
        ticks = own[own["tick"]]
        axes.fill_between(
            own["time"], own["low"], own["high"], step="post", color=colour, alpha=0.11, lw=0
        )
        axes.step(own["time"], own["estimate"], where="post", c=colour, lw=1.3)
        axes.plot(ticks["time"][1:], ticks["estimate"][1:], marker, c=colour, ms=4.5)
        for day, n in zip(ticks["time"], ticks["at_risk"], strict=True):
            counts.text(day, row, f"{n:,}", ha="center", va="center", size=7.5)
    axes.yaxis.set_major_formatter(percent)
    axes.set(xticks=ticks["time"], xlabel=axis, ylabel=quantity, ylim=(0, None))
    axes.tick_params(labelbottom=True)
    counts.set(yticks=range(k), yticklabels=list(group_palette(k)), ylim=(k - 0.5, -0.5))
    counts.set_title("Number at risk", loc="left", size=8)
    counts.tick_params(length=0, labelbottom=False)
    counts.spines[:].set_visible(False)
    group_legend(figure, k, "-")
    return figure
