"""Which labs set each group apart, and how do they run? From measured values alone."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.data import COUNT_UNIT, group_name
from subpheno.descriptive import feature_medians, location_with_interval, reportable_cells
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import (
    MAX_LABS,
    group_legend,
    group_styles,
    heat_map,
    new_figure,
    panels,
    shorten,
    wrap,
)
from subpheno.summaries import normal_scores
from subpheno.words import amount, clock, known, listing, sentence_case

NOTABLE = 0.4  # standard deviations from the cohort, for a lab to enter a group's description
CLEAR = 0.45  # share of a patient's spread that a line or a parabola must make, to name the course
LOPSIDED = 0.7  # spreads by which the highest value lies further out than the lowest, in a peak
ASPECTS = {"contrast": "Level", "slope": "Slope", "bend": "Bend", "spread": "Spread"}
TRAITS = 4  # in a group's description
LABS = 20  # in the figure of trajectories


def contrasts(
    means: np.ndarray,
    summaries: dict[str, np.ndarray],
    labels: np.ndarray,
    k: int,
    features: Sequence[str],
    patient: np.ndarray,
) -> pd.DataFrame:
    """`feature_medians`, with a group's mean normal score, where the cohort's is 0: in the level
    (`contrast`), and in the `slope`, `bend` and `spread`. `shape` is its typical course in a
    word."""

    def scored(values: np.ndarray) -> np.ndarray:
        scores = pd.DataFrame(normal_scores(values)).groupby(labels)
        shown = reportable_cells(values, labels, k, patient)
        return np.where(shown, scores.mean().reindex(range(k)), np.nan).ravel()

    def usual(name: str) -> np.ndarray:
        """The group's median, as a multiple of each patient's own spread."""
        shares = summaries[name] / np.where(summaries["sd"] > 0, summaries["sd"], np.inf)
        return pd.DataFrame(shares).groupby(labels).median().reindex(range(k)).to_numpy().ravel()

    # A straight line has a change of 3.3 spreads, and a parabola a bend of 12.
    line, arch, peak = usual("slope") / 3.3, usual("curvature") / 12, usual("asymmetry")
    slope, spread = scored(summaries["slope"]), scored(summaries["sd"])
    shapes = {
        "rising": (line > CLEAR) & (line >= abs(arch)),
        "falling": (-line > CLEAR) & (-line >= abs(arch)),
        "rise and fall": -arch > CLEAR,
        "fall and rise": arch > CLEAR,
        "peak": (peak > LOPSIDED) & ((spread > 0) | (abs(slope) >= NOTABLE)),
        "dip": (-peak > LOPSIDED) & ((spread > 0) | (abs(slope) >= NOTABLE)),
        "swinging": spread >= NOTABLE,
        "steady": spread < 0,
    }
    return feature_medians(means, labels, k, features, patient).assign(
        contrast=scored(means),
        slope=slope,
        bend=scored(summaries["curvature"]),
        spread=spread,
        shape=np.select(list(shapes.values()), list(shapes), "no trend"),
    )


def most_telling(table: pd.DataFrame, n: int) -> list[str]:
    """The n labs of `contrasts` in which groups differ most, from the most."""
    spread = table.groupby("feature", sort=False)[list(ASPECTS)].std().max(axis=1).fillna(-1)
    return list(spread.sort_values(ascending=False, kind="stable").index[:n])


def trajectories(
    X: np.ndarray,
    labels: np.ndarray,
    k: int,
    features: Sequence[str],
    counts: Sequence[bool],
    patient: np.ndarray,
) -> pd.DataFrame:
    """A row a lab, group and step: the median of measured values with its 95% interval.

    Features that are `counts` of events are mostly 0, so they get the mean instead.
    """
    rows = []
    for label in range(k):
        own, who = X[labels == label], patient[labels == label]
        for f, step in itertools.product(range(X.shape[2]), range(X.shape[1])):
            seen = ~np.isnan(own[:, step, f])
            values = own[seen, step, f].astype(float)
            rows.append(
                (
                    features[f],
                    group_name(label),
                    step,
                    len(values),
                    *location_with_interval(values, who[seen], counts[f]),
                )
            )
    return pd.DataFrame(
        rows, columns=["feature", "group", "step", "measured", "value", "low", "high"]
    )


def describe(contrasts: pd.DataFrame, units: dict[str, str], flags: Collection[str] = ()) -> str:
    """One group's rows of the contrasts table, in a line: the few things that most set it apart."""
    rows = contrasts.dropna(subset="contrast")
    if rows.empty:
        return "Too few patients to describe"
    traits, moves = [], rows[["slope", "bend", "spread"]].abs().max(axis=1)
    for row, move in zip(rows.itertuples(), moves, strict=True):
        value = f" ({amount(row.median, units[row.feature])})" if known(row.median) else ""
        if row.feature in flags:
            traits.append(
                (abs(row.contrast), "more often" if row.contrast > 0 else "less often", row.feature)
            )
            continue
        traits.append(
            (abs(row.contrast), "higher" if row.contrast > 0 else "lower", row.feature + value)
        )
        still = row.shape in ("steady", "no trend")  # that nothing happens is said last
        traits.append(
            (min(move, NOTABLE + move / 100) if still else move, _course_in_words(row), row.feature)
        )
    labs = defaultdict(list)
    for _, words, lab in sorted((t for t in traits if t[0] >= NOTABLE), reverse=True)[:TRAITS]:
        labs[words].append(lab)
    line = "; ".join(f"{words} {listing(names)}" for words, names in labs.items())
    return sentence_case(line or "close to the cohort's average in every measurement")


def _course_in_words(row: Any) -> str:
    """What stands before the lab's name."""
    if row.shape in ("peak", "dip"):
        late = row.slope if row.shape == "peak" else -row.slope
        when = "a late" if late >= NOTABLE else "an early" if late <= -NOTABLE else "a short"
        return f"{when} {row.shape} in"
    if row.shape in ("rising", "falling"):
        slower = (row.slope < 0) == (row.shape == "rising")  # than in the other groups
        return f"{'slowly ' * slower}{row.shape}"
    forms = {"swinging": "swinging", "steady": "steady", "no trend": "no trend in"}
    return forms.get(row.shape, f"a {row.shape} in")


def contrasts_part(contrasted: pd.DataFrame) -> Part:
    shown = contrasted.set_index("feature").loc[most_telling(contrasted, MAX_LABS)].reset_index()
    caption = (
        "A group's mean normal score in each measurement, from the largest difference down. Level "
        "is a patient's mean, slope their trend, bend a fall and rise (or, below 0, a rise and "
        "fall), and spread how much their values vary. Orange is above the cohort and purple "
        "below; n/e is not estimable."
    )
    return [
        Picture.of(
            Drawing("contrasts", plot_contrasts, shown),
            "What sets each group apart, all patients",
            caption,
        )
    ]


def trajectories_part(context: Context, contrasted: pd.DataFrame) -> Part:
    cohort, width = context.cohort, context.cohort.description.bin_hours
    shown = [cohort.features.index(name) for name in most_telling(contrasted, LABS)]
    names = [context.with_units[cohort.features[f]] for f in shown]
    counts = [cohort.units[f] == COUNT_UNIT or context.flags[f] for f in shown]
    table = trajectories(
        cohort.X[context.rows][:, :, shown],
        context.labels,
        context.k,
        names,
        counts,
        context.patient,
    )
    axis, table["time"] = "Time step", table["step"] + 1
    if width:
        unit, hours = clock(width * cohort.X.shape[1])
        axis, table["time"] = unit.capitalize(), (table["step"] + 0.5) * width / hours
    caption = (
        f"Each group's median, with its 95% interval, where {SMALL_CELL} or more patients were "
        "measured. Nothing is imputed."
    )
    caption += " Counts, and features that are 1 or 0, are shown as means." * any(counts)
    caption += f" These are the {LABS} measurements in which groups differ most." * (
        len(cohort.features) > LABS
    )
    options = {"k": context.k, "axis": axis}
    return [
        Picture.of(
            Drawing("trajectories", plot_trajectories, table, options),
            "Each group's course over the observation window, all patients",
            caption,
        )
    ]


def plot_contrasts(table: pd.DataFrame) -> Figure:
    """A panel an aspect, side by side for few groups and otherwise two to a row."""
    labs, groups = table["feature"].unique(), table["group"].unique()
    aspects = [name for name in ASPECTS if name == "contrast" or table[name].notna().any()]
    columns = min(len(aspects), 4 if len(groups) <= 4 else 2)
    rows = -(-len(aspects) // columns)
    width = min(7.2, 3.6 + 0.45 * len(groups) * columns)
    figure = new_figure(max(2.4, 0.7 + rows * (0.45 + 0.17 * len(labs))), width)
    grid = [figure.add_subplot(rows, columns, i + 1) for i in range(len(aspects))]
    for i, (axes, aspect) in enumerate(zip(grid, aspects, strict=True)):
        cells = table.pivot(index="feature", columns="group", values=aspect).loc[labs, groups]
        image = heat_map(
            axes, cells.round(1) + 0, "PuOr_r", -2, 2, "{:+.1f}", len(groups) * columns
        )
        axes.xaxis.tick_top()
        axes.tick_params(length=0, labelleft=i % columns == 0)
        axes.set_title(ASPECTS[aspect])
    label = "Standard deviations from the cohort"
    figure.colorbar(image, ax=grid, label=label, location="bottom", shrink=0.5, aspect=35, pad=0.02)
    return figure


def plot_trajectories(table: pd.DataFrame, k: int, axis: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.45)
    margin = 0.05 * np.ptp(table["time"]) or 0.5
    for axes in grid[-4:]:
        axes.set_xlabel(axis, size=7.5)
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
        axes.set_xlim(table["time"].min() - margin, table["time"].max() + margin)
        axes.locator_params("x", nbins=4, steps=[1, 1.2, 2, 2.4, 5, 6, 10])
        if rows["value"].isna().all():
            axes.text(0.5, 0.5, "not estimable", ha="center", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
    group_legend(figure, k, "-")
    return figure
