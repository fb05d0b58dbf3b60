"""Which labs set each group apart, and how do they run? From measured values alone."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom, norm

from subpheno.analysis import Captioned, Context, Part
from subpheno.data import COUNT_UNIT, group_name
from subpheno.method.reference import lab_medians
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
from subpheno.report.words import amount, known, sentence_case

MIN_MEASURED = 6  # the fewest values whose median has a 95% interval
NOTABLE = 0.4  # standard deviations from the cohort, for a lab to enter a group's description
LABS = 20  # in the figure of trajectories


def contrasts(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str]
) -> pd.DataFrame:
    """`lab_medians`, with the `contrast`: a group's mean normal score. The cohort's is 0."""
    ranks = pd.DataFrame(means).rank()
    scores = pd.DataFrame(norm.ppf(ranks / (ranks.count() + 1))).groupby(labels)
    contrast = scores.mean().where(scores.count() >= MIN_MEASURED).reindex(range(k))
    return lab_medians(means, labels, k, features).assign(contrast=contrast.to_numpy(float).ravel())


def most_telling(table: pd.DataFrame, n: int) -> list[str]:
    """The n labs of `contrasts` in which groups differ most, in their own order."""
    spread = table.groupby("feature", sort=False)["contrast"].std().fillna(-1)
    return list(spread.index[spread.rank(ascending=False, method="first") <= n])


def trajectories(
    X: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str], counted: Sequence[bool]
) -> pd.DataFrame:
    """A row a lab, group and step: the median of measured values with its 95% interval.

    Features that are `counted` events are mostly 0, so they get the mean instead.
    """
    rows = []
    for label in range(k):
        own = X[labels == label]
        for f, step in itertools.product(range(X.shape[2]), range(X.shape[1])):
            values = own[:, step, f][~np.isnan(own[:, step, f])].astype(float)
            rows.append(
                (features[f], group_name(label), step, len(values), *_centre(values, counted[f]))
            )
    return pd.DataFrame(
        rows, columns=["feature", "group", "step", "measured", "value", "low", "high"]
    )


def _centre(values: np.ndarray, mean: bool) -> tuple[float, float, float]:
    n = len(values)
    if n < MIN_MEASURED:
        return np.nan, np.nan, np.nan
    if mean:
        margin = 1.96 * values.std(ddof=1) / np.sqrt(n)
        return values.mean(), max(values.mean() - margin, 0), values.mean() + margin
    ordered, rank = np.sort(values), int(binom.ppf(0.025, n, 0.5))  # exact, from order statistics
    return float(np.median(ordered)), ordered[rank - 1], ordered[n - rank]


def describe(contrasts: pd.DataFrame, units: dict[str, str]) -> str:
    """One group's rows of the contrasts table, in a line."""
    rows = contrasts.dropna(subset="contrast")
    if rows.empty:
        return "Too few patients to describe"
    rows = rows[rows["contrast"].abs() >= NOTABLE].sort_values("contrast", key=abs, ascending=False)
    parts = []
    for row in rows.head(3).itertuples():
        value = f" ({amount(row.median, units[row.feature])})" if known(row.median) else ""
        parts.append(f"{'higher' if row.contrast > 0 else 'lower'} {row.feature}{value}")
    line = ", ".join(parts) or "close to the cohort's average in every lab"
    return sentence_case(line)


def contrasts_part(contrasted: pd.DataFrame) -> Part:
    shown = contrasted[contrasted["feature"].isin(most_telling(contrasted, MAX_LABS))]
    caption = (
        "A group's mean in each lab, as normal scores of patients' mean values. Orange is above "
        "the cohort and purple below; n/e is not estimable."
    )
    return [Captioned(Drawing("contrasts", plot_contrasts, shown), caption)]


def trajectories_part(context: Context, contrasted: pd.DataFrame) -> Part:
    cohort, width = context.cohort, context.cohort.description.bin_hours
    shown = [cohort.features.index(name) for name in most_telling(contrasted, LABS)]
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
    options = {"k": context.k, "clock": clock}
    return [Captioned(Drawing("trajectories", plot_trajectories, table, options), caption)]


def plot_contrasts(table: pd.DataFrame) -> Figure:
    grid = table.pivot(index="feature", columns="group", values="contrast")
    grid = grid.reindex(index=table["feature"].unique(), columns=table["group"].unique())
    figure = new_figure(max(2.4, 0.9 + 0.2 * len(grid)), min(7.2, 3.6 + 0.45 * grid.shape[1]))
    axes = figure.subplots()
    image = heat_map(axes, grid.round(1) + 0, "PuOr_r", -2, 2, "{:+.1f}")
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    figure.colorbar(image, label="Standard deviations from the cohort", shrink=0.8, aspect=30)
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
