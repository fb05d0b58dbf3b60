"""Which labs set each group apart, and how do they run? From measured values alone."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom, norm

from subpheno.analysis import Captioned, Context, Part
from subpheno.data import COUNT_UNIT, group_name
from subpheno.method.outcome import Z
from subpheno.method.reference import lab_medians, large_cells
from subpheno.patients import SMALL_CELL, design_effect, enough
from subpheno.report.style import (
    MAX_LABS,
    Drawing,
    group_legend,
    group_styles,
    heat_map,
    new_figure,
    panels,
    shorten,
    wrap,
)
from subpheno.report.words import amount, known, listing, sentence_case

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
    """`lab_medians`, with a group's mean normal score, where the cohort's is 0: in the level
    (`contrast`), and in the `slope`, `bend` and `spread`. `shape` is its typical course in a
    word."""

    def scored(values: np.ndarray) -> np.ndarray:
        ranks = pd.DataFrame(values).rank()
        scores = pd.DataFrame(norm.ppf(ranks / (ranks.count() + 1))).groupby(labels)
        shown = large_cells(values, labels, k, patient)
        return np.where(shown, scores.mean().reindex(range(k)), np.nan).ravel()

    def typical(name: str) -> np.ndarray:
        """The group's median, as a multiple of each patient's own spread."""
        shares = summaries[name] / np.where(summaries["spread"] > 0, summaries["spread"], np.inf)
        return pd.DataFrame(shares).groupby(labels).median().reindex(range(k)).to_numpy().ravel()

    # A straight line has a change of 3.3 spreads, and a parabola a bend of 12.
    line, arch, peak = typical("change") / 3.3, typical("bend") / 12, typical("peak")
    slope, spread = scored(summaries["change"]), scored(summaries["spread"])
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
    return lab_medians(means, labels, k, features, patient).assign(
        contrast=scored(means),
        slope=slope,
        bend=scored(summaries["bend"]),
        spread=spread,
        shape=np.select(list(shapes.values()), list(shapes), "no trend"),
    )


def most_telling(table: pd.DataFrame, n: int) -> list[str]:
    """The n labs of `contrasts` in which groups differ most, in their own order."""
    spread = table.groupby("feature", sort=False)[list(ASPECTS)].std().max(axis=1).fillna(-1)
    return list(spread.index[spread.rank(ascending=False, method="first") <= n])


def trajectories(
    X: np.ndarray,
    labels: np.ndarray,
    k: int,
    features: Sequence[str],
    counted: Sequence[bool],
    patient: np.ndarray,
) -> pd.DataFrame:
    """A row a lab, group and step: the median of measured values with its 95% interval.

    Features that are `counted` events are mostly 0, so they get the mean instead.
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
                    *_centre(values, counted[f], who[seen]),
                )
            )
    return pd.DataFrame(
        rows, columns=["feature", "group", "step", "measured", "value", "low", "high"]
    )


def _centre(values: np.ndarray, mean: bool, patient: np.ndarray) -> tuple[float, float, float]:
    if not enough(patient) or (mean and values.any() and not enough(patient[values != 0])):
        return np.nan, np.nan, np.nan
    n, centre = len(values), float(values.mean() if mean else np.median(values))
    effect = design_effect(values - centre if mean else np.sign(values - centre), patient)
    if mean:
        margin = Z * values.std(ddof=1) * np.sqrt(effect / n)
        return centre, max(centre - margin, 0), centre + margin
    ordered = np.sort(values)
    rank = round(binom.ppf(0.025, round(n / effect), 0.5) * effect)  # exact, from order statistics
    if rank <= np.bincount(pd.factorize(patient)[0]).max():  # the end could be one outlier's value
        return centre, np.nan, np.nan
    return centre, ordered[rank - 1], ordered[n - rank]


def describe(contrasts: pd.DataFrame, units: dict[str, str]) -> str:
    """One group's rows of the contrasts table, in a line: the few things that most set it apart."""
    rows = contrasts.dropna(subset="contrast")
    if rows.empty:
        return "Too few patients to describe"
    traits, moves = [], rows[["slope", "bend", "spread"]].abs().max(axis=1)
    for row, move in zip(rows.itertuples(), moves, strict=True):
        value = f" ({amount(row.median, units[row.feature])})" if known(row.median) else ""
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
    return sentence_case(line or "close to the cohort's average in every lab")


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
    shown = contrasted[contrasted["feature"].isin(most_telling(contrasted, MAX_LABS))]
    caption = (
        "A group's mean normal score in each lab. Level is a patient's mean, slope their trend, "
        "bend a fall and rise (or, below 0, a rise and fall), and spread how much their values "
        "vary. Orange is above the cohort and purple below; n/e is not estimable."
    )
    return [Captioned(Drawing("contrasts", plot_contrasts, shown), caption)]


def trajectories_part(context: Context, contrasted: pd.DataFrame) -> Part:
    cohort, width = context.cohort, context.cohort.description.bin_hours
    shown = [cohort.features.index(name) for name in most_telling(contrasted, LABS)]
    names = [context.with_units[cohort.features[f]] for f in shown]
    counted = [cohort.units[f] == COUNT_UNIT for f in shown]
    table = trajectories(
        cohort.X[context.rows][:, :, shown],
        context.labels,
        context.k,
        names,
        counted,
        context.patient,
    )
    clock, table["time"] = "the time step", table["step"] + 1
    if width:
        unit, hours = ("days", 24) if width >= 24 else ("hours", 1)
        clock, table["time"] = (
            f"{unit} into the observation window",
            (table["step"] + 0.5) * width / hours,
        )
    caption = (
        f"Each group's median, with its 95% interval, where {SMALL_CELL} or more patients were "
        "measured. Nothing is imputed."
    )
    caption += " Counts of events are shown as means." * any(counted)
    caption += f" These are the {LABS} labs in which groups differ most." * (
        len(cohort.features) > LABS
    )
    options = {"k": context.k, "clock": clock}
    return [Captioned(Drawing("trajectories", plot_trajectories, table, options), caption)]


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
    figure.suptitle("What sets each group apart, all patients")
    return figure


def plot_trajectories(table: pd.DataFrame, k: int, clock: str) -> Figure:
    figure, grid = panels(table["feature"].nunique(), 1.45)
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
        axes.locator_params("x", nbins=4, steps=[1, 1.2, 2, 2.4, 5, 6, 10])
        if rows["value"].isna().all():
            axes.text(0.5, 0.5, "not estimable", ha="center", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
    figure.suptitle(f"Measured values against {clock}, all patients")
    group_legend(figure, k, "-")
    return figure
