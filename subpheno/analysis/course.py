"""How do the groups fare after the window? Survival, and KDIGO stage by day."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from scipy.special import expit, logit
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from subpheno.analysis import Captioned, Context, Part
from subpheno.data import group_name
from subpheno.method.outcome import Z
from subpheno.patients import SMALL_CELL, design_effect, enough
from subpheno.report import Note
from subpheno.report.style import (
    Drawing,
    alluvial,
    group_legend,
    group_palette,
    group_styles,
    new_figure,
    panels,
    wrap,
)

TICKS = (0.5, 1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650)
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


def incidence(
    days: np.ndarray, died: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cumulative incidence of hospital death, with discharge competing, and its standard error."""
    if not died.any():
        return np.zeros(len(grid)), np.zeros(len(grid))
    with warnings.catch_warnings(action="ignore"):
        fit = CumIncidenceRight(days, np.where(died == 1, 1, 2))
    estimate = _step(fit.times, fit.cinc[0], grid, start=0)
    # Every stay is followed to its end, so the estimate is a proportion and its error binomial.
    return estimate, np.sqrt((estimate * (1 - estimate)).clip(0) / len(days))


def kaplan_meier(
    days: np.ndarray, died: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Survival and Greenwood's standard error. Unknown after the last patient is censored."""
    with warnings.catch_warnings(action="ignore"):
        fit = SurvfuncRight(days, died)
    estimate = _step(fit.surv_times, fit.surv_prob, grid, start=1)
    estimate[(grid > days.max()) & (estimate > 0)] = np.nan
    return estimate, _step(fit.surv_times, fit.surv_prob_se, grid, start=0)


def curves(
    days: np.ndarray,
    died: np.ndarray,
    labels: np.ndarray,
    k: int,
    competing: bool,
    patient: np.ndarray,
) -> pd.DataFrame:
    """A row a group and day: `estimate`, a 95% interval on the logit scale, and who is `at_risk`.

    `days` count from the landmark. Those gone before it, or with no time, are left out.
    """
    usable = (days >= 0) & ~np.isnan(died)
    if not usable.any():
        return pd.DataFrame()
    horizon = np.quantile(days[usable], 0.9)
    tick = next((tick for tick in TICKS if 6 * tick >= horizon), horizon / 6)
    ticks = max(1, int(np.ceil(horizon / tick)))
    grid = (np.arange(42 * ticks + 1) * tick / 42).round(6)
    parts = []
    for label in range(k):
        rows = usable & (labels == label)
        estimate = error = np.full(len(grid), np.nan)
        if enough(patient[rows]):
            estimate, error = (incidence if competing else kaplan_meier)(
                days[rows], died[rows], grid
            )
            if len(pd.unique(patient[rows])) < rows.sum():
                influences = _influences(days[rows], died[rows], grid, competing)
                error = error * np.sqrt([design_effect(i, patient[rows]) for i in influences])
        inner = np.where((estimate > 1e-9) & (estimate < 1 - 1e-9), estimate, np.nan)
        margin = Z * error / (inner * (1 - inner))
        part = {
            "group": group_name(label),
            "day": grid,
            "estimate": estimate,
            "low": expit(logit(inner) - margin),
            "high": expit(logit(inner) + margin),
            "at_risk": rows.sum() - np.searchsorted(np.sort(days[rows]), grid),
            "tick": np.arange(len(grid)) % 42 == 0,
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)


def _influences(
    days: np.ndarray, died: np.ndarray, grid: np.ndarray, competing: bool
) -> Iterator[np.ndarray]:
    """For each day of the grid: each row's influence on the curve, up to a factor."""
    times, at = np.unique(days, return_inverse=True)
    at_risk = np.bincount(at)[::-1].cumsum()[::-1]
    expected = (np.bincount(at, died) / at_risk**2).cumsum()
    for day, last in zip(grid, np.searchsorted(times, grid + 1e-9) - 1, strict=True):
        seen = died * (days <= day + 1e-9)
        yield (
            seen - seen.mean()
            if competing
            else seen / at_risk[at] - expected[at.clip(max=last)] * (last >= 0)
        )


def _step(times: np.ndarray, values: np.ndarray, grid: np.ndarray, start: float) -> np.ndarray:
    return np.r_[float(start), values][np.searchsorted(times, grid + 1e-9)]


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


def course_part(context: Context) -> Part:
    if context.cohort.description.matched:
        return [Note("Survival: not shown, because a matched sample gives no absolute risks.")]
    return [*_hospital(context), *_followup(context), *_course(context)]


def _hospital(context: Context) -> Part:
    if not context.cohort.description.ends_the_stay:
        return [
            Note(
                "The outcome over time: not shown, because nothing dates it. If it is death in "
                'hospital, call it "hospital death" in data.json, and hospital_days will.'
            )
        ]
    if "hospital_days" not in context.cohort.table:
        return [context.needs("The outcome over time in hospital", "hospital_days")]
    title = f"Cumulative incidence of {context.cohort.description.outcome[:80]}"
    caption = "Discharge is a competing event, not censoring, which would overstate the risk."
    return _survival(context, "hospital_days", context.clustering.study.y, title, caption)


def _followup(context: Context) -> Part:
    table = context.cohort.table
    if not {"followup_days", "followup_death"} <= set(table):
        return [context.needs("Survival after discharge", "followup_days and followup_death")]
    caption = "Kaplan-Meier estimates, with deaths after discharge."
    return _survival(
        context, "followup_days", table["followup_death"].to_numpy(float), "Survival", caption
    )


def _survival(context: Context, column: str, died: np.ndarray, title: str, caption: str) -> Part:
    rows, window, competing = context.judged, context.cohort.window_hours, column == "hospital_days"
    days = context.cohort.table[column].to_numpy(float)[rows] - (window or 0) / 24
    table = curves(
        days,
        died[rows].astype(float),
        context.clustering.labels[rows],
        context.k,
        competing,
        context.cohort.patient[rows],
    )
    if table.empty:
        return [Note(f"{title}: not estimable, because no one has {column} beyond the window.")]
    table.loc[table["at_risk"] < SMALL_CELL, ["estimate", "low", "high"]] = np.nan
    caption += f" Bands are 95% intervals. A curve ends where under {SMALL_CELL} are at risk."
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
    return [Captioned(Drawing(name, plot_survival, table, options), caption)]


def _course(context: Context) -> Part:
    rows = context.judged
    table = context.cohort.table.iloc[rows]
    if not context.cohort.description.ends_the_stay:  # then nothing tells death from discharge
        table = table.drop(columns="hospital_days", errors="ignore")
    moves = daily_moves(table, context.clustering.study.y[rows], context.clustering.labels[rows])
    if moves.empty:
        return [context.needs("KDIGO stage by day", "kdigo_day1 to kdigo_day7")]
    caption = (
        "The worst stage on each day, as far as the source records it: day "
        f"{moves['day'].max() + 1}. Ribbons follow patients from one day to the next."
    )
    caption += " Add hospital_days to data.csv to show death and discharge." * (
        "hospital_days" not in context.cohort.table
    )
    options = {"title": f"KDIGO stage by day, {context.whose}"}
    return [Captioned(Drawing("kdigo_course", plot_kdigo_course, moves, options), caption)]


def plot_survival(table: pd.DataFrame, k: int, title: str, quantity: str, clock: str) -> Figure:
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


def plot_kdigo_course(table: pd.DataFrame, title: str) -> Figure:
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
