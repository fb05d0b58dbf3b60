"""Survival curves by treatment arm within each group."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.survival import (
    curve_axis_labels,
    curves_title,
    draw_at_risk,
    draw_curve,
    survival_curves,
)
from subpheno.data import group_name, group_names
from subpheno.disclosure import suppressed_cells
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import INK, group_label, new_figure, percent, shorten

# Arms are drawn in other colours than groups, and each has a line style for print.
ARM_STYLES = [
    (INK, "--"),
    ("#b2182b", "-"),
    ("#2166ac", "-."),
    ("#1b7837", ":"),
    ("#762a83", "-"),
    ("#8c510a", "--"),
]


def arm_curves_part(context: Context, arms: pd.Categorical) -> Part:
    """Return the figure of curves by arm, if the outcome is a time to an event."""
    outcomes = context.outcomes
    survival = outcomes.outcome.survival
    if survival is None:
        return []
    n_arms = len(arms.categories)
    arm_names = dict(zip(group_names(n_arms), arms.categories, strict=True))
    hidden = suppressed_cells(arms.codes, outcomes.labels, outcomes.patient, n_arms, outcomes.k)
    span_days = float(np.quantile(survival.days, 0.95))
    tables = []
    for label in range(outcomes.k):
        rows = (outcomes.labels == label) & (arms.codes >= 0)
        curves = survival_curves(
            survival[rows],
            arms.codes[rows],
            n_arms,
            outcomes.patient[rows],
            span_days,
            survival.competing > 0,
        )
        curves.insert(1, "arm", curves["group"].map(arm_names))
        is_hidden = curves["arm"].isin(arms.categories[hidden[:, label]])
        tables.append(curves[~is_hidden].assign(group=group_name(label)))
    table = pd.concat(tables, ignore_index=True)
    if table.empty:
        return []
    table.loc[table["at_risk"] < SMALL_CELL, ["estimate", "low", "high"]] = np.nan
    options = {"arms": list(arms.categories), **curve_axis_labels(context, survival, table)}
    caption = (
        f"Times count from {context.time_origin}. Bands are 95% confidence intervals, and the "
        f"numbers at risk are below each panel. A curve ends where fewer than {SMALL_CELL} "
        "patients remain at risk, and is omitted if the size of its arm is suppressed."
    )
    title = f"{curves_title(survival)} by treatment within each group, {context.outcome_population}"
    return [
        Picture.of(Drawing("treatment_curves", plot_arm_curves, table, options), title, caption)
    ]


def plot_arm_curves(table: pd.DataFrame, arms: list[str], ylabel: str, xlabel: str) -> Figure:
    """Draw a panel for each group, with a curve for each arm above the numbers at risk."""
    groups = table["group"].unique()
    n_columns = min(len(groups), 2)
    n_rows = math.ceil(len(groups) / n_columns)
    table_height = 0.14 * len(arms)
    figure = new_figure(0.8 + n_rows * (2.4 + table_height))
    grid = figure.add_gridspec(2 * n_rows, n_columns, height_ratios=[1.8, table_height] * n_rows)
    top = min(1.02, 1.05 * np.nanmax([table["high"].max(), table["estimate"].max(), 0.01]))
    lines = {}
    for position, group in enumerate(groups):
        row, column = divmod(position, n_columns)
        axes = figure.add_subplot(grid[2 * row, column])
        curves = {}
        for arm, (colour, style) in zip(arms, ARM_STYLES, strict=False):
            curve = table[(table["group"] == group) & (table["arm"] == arm)]
            if len(curve):
                lines[arm] = draw_curve(axes, curve, colour, style)
                curves[shorten(arm, 12)] = curve
        axes.yaxis.set_major_formatter(percent)
        axes.set(title=group_label(group), ylim=(0, top))
        draw_at_risk(figure.add_subplot(grid[2 * row + 1, column], sharex=axes), curves, size=6.5)
    figure.supylabel(ylabel)
    figure.supxlabel(xlabel)
    labels = [shorten(arm) for arm in lines]
    figure.legend(lines.values(), labels, loc="outside upper center", ncols=min(len(lines), 4))
    return figure
