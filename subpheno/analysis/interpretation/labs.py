"""The text and figures that show which features set each group apart, and their trajectories."""

import math
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.feature_statistics import (
    ASPECTS,
    MIN_CONTRAST,
    Shape,
    contrasts,
    most_distinctive_features,
    trajectories,
)
from subpheno.data import COUNT_UNIT, Description
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import (
    MAX_PLOTTED_FEATURES,
    group_legend,
    group_styles,
    heat_map,
    new_figure,
    panels,
    shorten,
    wrap,
)
from subpheno.words import format_amount, is_finite, listing, sentence_case, time_axis_unit

MAX_TRAITS = 4  # A group's description names at most this many traits.
MAX_TRAJECTORY_PANELS = 20  # The figure of trajectories shows at most this many features.


class Trait(NamedTuple):
    """One way in which a group differs from the cohort, such as "rising" and "creatinine"."""

    strength: float  # In standard deviations from the cohort.
    phrase: str
    subject: str


def describe_group(
    group_contrasts: pd.DataFrame, units: dict[str, str], indicators: Collection[str] = ()
) -> str:
    """Describe a group in one line, by the few traits that most set it apart.

    Parameters
    ----------
    group_contrasts : DataFrame
        The group's rows of `contrasts`.
    units : dict of str to str
        The unit of each feature.
    indicators : collection of str
        The features that are 0 or 1. They are described by their frequency alone.
    """
    rows = group_contrasts.dropna(subset="contrast")
    if rows.empty:
        return "Too few patients to describe"

    traits = []
    trajectory_scores = rows[["slope", "bend", "spread"]].abs().max(axis=1)
    for row, trajectory_score in zip(rows.itertuples(), trajectory_scores, strict=True):
        if row.feature in indicators:
            traits.append(_frequency_trait(row))
        else:
            traits.append(_level_trait(row, units[row.feature]))
            traits.append(_trajectory_trait(row, trajectory_score))
    notable = [trait for trait in traits if trait.strength >= MIN_CONTRAST]
    if not notable:
        return "Close to the cohort average in every variable"

    subjects_by_phrase = defaultdict(list)
    for trait in sorted(notable, reverse=True)[:MAX_TRAITS]:
        subjects_by_phrase[trait.phrase].append(trait.subject)
    clauses = [f"{phrase} {listing(subjects)}" for phrase, subjects in subjects_by_phrase.items()]
    return sentence_case("; ".join(clauses))


def _frequency_trait(row: Any) -> Trait:
    """Describe how often an indicator is 1, from its row of `contrasts`."""
    phrase = "higher prevalence of" if row.contrast > 0 else "lower prevalence of"
    return Trait(abs(row.contrast), phrase, row.feature.replace(": ", " "))


def _level_trait(row: Any, unit: str) -> Trait:
    """Describe a feature's level, with the group's median if it may be shown."""
    phrase = "higher" if row.contrast > 0 else "lower"
    subject = row.feature
    if is_finite(row.median):
        subject += f" ({format_amount(row.median, unit)})"
    return Trait(abs(row.contrast), phrase, subject)


def _trajectory_trait(row: Any, score: float) -> Trait:
    """Describe a feature's trajectory, given the largest of its absolute trajectory scores."""
    shape = Shape(row.shape)
    strength = score
    if shape in (Shape.STEADY, Shape.NO_TREND):
        # The absence of change is mentioned last, so its strength stays close to the threshold.
        strength = min(score, MIN_CONTRAST + score / 100)
    return Trait(strength, _trajectory_phrase(shape, row.slope), row.feature)


def _trajectory_phrase(shape: Shape, slope_score: float) -> str:
    """Return the words that precede a feature's name. "Slowly" is relative to the other groups."""
    match shape:
        case Shape.RISING:
            return "slowly rising" if slope_score < 0 else "rising"
        case Shape.FALLING:
            return "falling" if slope_score < 0 else "slowly falling"
        case Shape.RISE_AND_FALL:
            return "a rise and fall in"
        case Shape.FALL_AND_RISE:
            return "a fall and rise in"
        case Shape.PEAK:
            return f"{_timing_phrase(slope_score)} peak in"
        case Shape.DIP:
            return f"{_timing_phrase(-slope_score)} dip in"
        case Shape.FLUCTUATING:
            return "fluctuating"
        case Shape.CHANGING:
            return "large changes in either direction in"
        case Shape.STEADY:
            return "stable"
        case Shape.NO_TREND:
            return "no trend in"


def _timing_phrase(lateness: float) -> str:
    """Say when a peak or a dip occurs. A late peak raises the slope, and a late dip lowers it."""
    if lateness >= MIN_CONTRAST:
        return "a late"
    if lateness <= -MIN_CONTRAST:
        return "an early"
    return "a transient"


def study_contrasts(context: Context) -> pd.DataFrame:
    """Return the `contrasts` of the patients whom the report describes."""
    table = contrasts(
        context.means,
        context.summaries,
        context.labels,
        context.k,
        context.cohort.features,
        context.patient,
    )
    return table.assign(
        **{name: context.blurred(table[name], table["feature"]) for name in ASPECTS}
    )


def contrasts_part(contrast_table: pd.DataFrame) -> Part:
    """Return the heat maps of the features in which the groups differ most."""
    features = most_distinctive_features(contrast_table, MAX_PLOTTED_FEATURES)
    table = contrast_table.set_index("feature").loc[features].reset_index()
    caption = (
        "Each cell is the group's mean normal score, in standard deviations above (orange) or "
        "below (purple) the cohort average. Level is a patient's mean value, and slope their "
        "linear trend. Curvature is positive for a fall followed by a rise, and variability is "
        "the within-patient standard deviation. Variables with the largest differences come "
        "first. n/e, not estimable."
    )
    drawing = Drawing("contrasts", plot_contrasts, table)
    return [Picture.of(drawing, "Differences between the groups in level and trajectory", caption)]


def trajectories_part(context: Context, contrast_table: pd.DataFrame) -> Part:
    """Return the figure of each group's trajectory in the features that differ most."""
    cohort = context.cohort
    is_measured = ~contrast_table["feature"].isin(context.baseline_features)
    features = most_distinctive_features(contrast_table[is_measured], MAX_TRAJECTORY_PANELS)
    if not features:
        return []
    columns = [cohort.features.index(name) for name in features]
    names = [context.names_with_units[name] for name in features]
    use_mean = [
        cohort.units[column] == COUNT_UNIT or context.is_ordinal[column] for column in columns
    ]
    X = cohort.X[context.rows][:, :, columns]
    table = trajectories(X, context.labels, context.k, names, use_mean, context.patient)

    times, xlabel, placement = _step_times(cohort.description, X.shape[1])
    table["time"] = times[table["step"]]
    caption = (
        "Lines show each group's median and bands its 95% confidence interval, at the times when "
        f"{SMALL_CELL} or more patients were measured. Missing values are not imputed. {placement}"
    )
    if any(use_mean):
        caption += " Counts and binary or ordinal variables are shown as means."
    if len(cohort.features) > MAX_TRAJECTORY_PANELS:
        caption += (
            f" The {MAX_TRAJECTORY_PANELS} variables in which the groups differ most are shown."
        )
    drawing = Drawing("trajectories", plot_trajectories, table, {"k": context.k, "xlabel": xlabel})
    title = "Trajectories of the variables over the observation window, by group"
    return [Picture.of(drawing, title, caption.strip())]


def _step_times(description: Description, n_steps: int) -> tuple[np.ndarray, str, str]:
    """Return where to draw each time step, the label of the axis, and a sentence that says so."""
    if not description.bin_hours:
        return np.arange(1, n_steps + 1), "Time step", ""
    unit, hours_per_unit = time_axis_unit(description.bin_hours * n_steps)
    if len(description.step_hours) == n_steps:
        hours = np.array(description.step_hours)
        placement = "Each time step is drawn at the mean time of its measurements."
    else:
        hours = (np.arange(n_steps) + 0.5) * description.bin_hours
        placement = "Each time step is drawn at its midpoint."
    return hours / hours_per_unit, unit.capitalize(), placement


def plot_contrasts(table: pd.DataFrame) -> Figure:
    """Draw a heat map of each aspect: side by side for few groups, and otherwise two to a row."""
    features = table["feature"].unique()
    groups = table["group"].unique()
    aspects = [name for name in ASPECTS if name == "contrast" or table[name].notna().any()]
    max_columns = 4 if len(groups) <= 4 else 2
    n_columns = min(len(aspects), max_columns)
    n_rows = math.ceil(len(aspects) / n_columns)
    width = min(7.2, 3.6 + 0.45 * len(groups) * n_columns)
    height = max(2.4, 0.7 + n_rows * (0.45 + 0.17 * len(features)))
    figure = new_figure(height, width)
    grid = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(len(aspects))]

    for i, (axes, aspect) in enumerate(zip(grid, aspects, strict=True)):
        scores = table.pivot(index="feature", columns="group", values=aspect).loc[features, groups]
        rounded = scores.round(1) + 0  # Adding 0 turns -0.0 into 0.0.
        image = heat_map(axes, rounded, "PuOr_r", -2, 2, "{:+.1f}", len(groups) * n_columns)
        axes.xaxis.tick_top()
        axes.tick_params(length=0, labelleft=i % n_columns == 0)
        axes.set_title(ASPECTS[aspect])
    label = "Standard deviations from the cohort average"
    figure.colorbar(image, ax=grid, label=label, location="bottom", shrink=0.5, aspect=35, pad=0.02)
    return figure


def plot_trajectories(table: pd.DataFrame, k: int, xlabel: str) -> Figure:
    """Draw a panel for each feature, with a line and a 95% band for each group."""
    figure, grid = panels(table["feature"].nunique(), 1.45)
    time = table["time"]
    time_span = np.ptp(time)
    margin = 0.05 * time_span if time_span else 0.5
    for axes in grid[-4:]:
        axes.set_xlabel(xlabel, size=7.5)

    for axes, (feature, rows) in zip(grid, table.groupby("feature", sort=False), strict=True):
        for group, colour, marker in group_styles(k):
            _draw_trajectory(axes, rows[rows["group"] == group], colour, marker)
        title_lines = wrap(sentence_case(str(feature)), 24).split("\n", maxsplit=1)
        axes.set_title("\n".join(shorten(line, 24) for line in title_lines), size=8)
        axes.set_xlim(time.min() - margin, time.max() + margin)
        axes.locator_params("x", nbins=4, steps=[1, 1.2, 2, 2.4, 5, 6, 10])
        if rows["value"].isna().all():
            axes.text(0.5, 0.5, "not estimable", ha="center", transform=axes.transAxes)
            axes.set(xticks=[], yticks=[])
    group_legend(figure, k, "-")
    return figure


def _draw_trajectory(axes: Axes, rows: pd.DataFrame, colour: str, marker: str) -> None:
    """Draw one group's trajectory in one feature, with its 95% interval."""
    rows = rows[rows["measured"] != 0]  # The line passes over a step that has no visit.
    time = rows["time"]
    axes.fill_between(time, rows["low"], rows["high"], color=colour, alpha=0.16, lw=0)
    marker_step = max(1, len(rows) // 8)
    axes.plot(time, rows["value"], c=colour, marker=marker, ms=2.6, lw=0.9, markevery=marker_step)
    if len(rows) == 1:  # A band over a single time step would have no width.
        axes.vlines(time, rows["low"], rows["high"], colour, lw=0.9)
