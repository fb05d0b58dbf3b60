"""The figures of accuracy against window length, and of the best features."""

import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.windows.statistics import MIN_CASES_TO_CONCLUDE, Advice, WindowPair
from subpheno.report import Drawing
from subpheno.report.style import BLUE, GREY, RED, new_figure, shorten, wrap

MAX_FEATURES_PLOTTED = 20


def window_drawings(
    curves: pd.DataFrame,
    ranking: pd.DataFrame,
    pair: WindowPair,
    advice: Advice | None,
    target: str,
    n_cases: int,
) -> list[Drawing]:
    """Specify the figures of step 06.

    Parameters
    ----------
    curves : DataFrame
        The output of `curve_table`.
    ranking : DataFrame
        The codes, with the best first.
    pair : WindowPair
        Each curve varies one window, and holds the other at its length in this pair.
    advice : Advice or None
        The windows to mark on the curves, if any.
    target : str
        The name of the target.
    n_cases : int
        The number of matched cases.

    Returns
    -------
    list of Drawing
    """
    heading = f"{target[:60]}, {n_cases:,} cases"
    if n_cases < MIN_CASES_TO_CONCLUDE:
        heading += " (too few to conclude)"
    observation_curve = Drawing(
        "observation_window",
        plot_curve,
        curves[curves["prediction_days"] == pair.prediction_days],
        {
            "column": "observation_days",
            "xlabel": "Observation window, days",
            "title": f"{heading}: predicted {pair.prediction_days:g} days ahead",
            "marked_days": advice.observation_days if advice else None,
            "mark_label": "recommended",
        },
    )
    prediction_curve = Drawing(
        "prediction_window",
        plot_curve,
        curves[curves["observation_days"] == pair.observation_days],
        {
            "column": "prediction_days",
            "xlabel": "Prediction window, days",
            "title": f"{heading}: from {pair.observation_days:g} days of record",
            "marked_days": advice.useful_days if advice else None,
            "mark_label": "useful up to here",
        },
    )
    drawings = [observation_curve, prediction_curve]
    if len(ranking):
        best = ranking.head(MAX_FEATURES_PLOTTED)
        options = {"title": f"{heading}: the best features"}
        drawings.append(Drawing("best_features", plot_ranking, best, options))
    return drawings


def plot_curve(
    table: pd.DataFrame,
    column: str,
    xlabel: str,
    title: str,
    marked_days: float | None,
    mark_label: str,
) -> Figure:
    """Plot the AUROC and its interval against the window lengths in `column`, evenly spaced."""
    figure = new_figure(3.4, 5.6)
    axes = figure.subplots()
    lengths = list(table[column])
    positions = range(len(lengths))
    below = (table["auroc"] - table["low"]).clip(lower=0)
    above = (table["high"] - table["auroc"]).clip(lower=0)
    axes.fill_between(positions, table["low"], table["high"], color=BLUE, alpha=0.15, lw=0)
    axes.errorbar(
        positions, table["auroc"], yerr=[below, above], fmt="o-", c=BLUE, ms=4, elinewidth=0.8
    )
    axes.axhline(0.5, c=GREY, ls=":", lw=0.9, label="chance")
    if marked_days is not None:
        axes.axvline(lengths.index(marked_days), c=RED, ls="--", lw=0.9, label=mark_label)
    axes.set_xticks(positions, [f"{days:g}" for days in lengths])
    axes.set(xlabel=xlabel, ylabel="Cross-validated AUROC, 95% interval")
    axes.set_title(wrap(title, 66))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_ranking(table: pd.DataFrame, title: str) -> Figure:
    """Plot each code's absolute z, with its direction and the share of folds that chose it."""
    colours = []
    bar_labels = []
    tick_labels = []
    for row in table.itertuples():
        higher_in_cases = row.z > 0
        direction = "higher" if higher_in_cases else "lower"
        colours.append(RED if higher_in_cases else BLUE)
        bar_labels.append(f"{direction} in cases, {row.chosen:.0%}")
        tick_labels.append(f"{shorten(row.code, 34)}, {row.statistic}")

    figure = new_figure(1.3 + 0.2 * len(table), 6.2)
    axes = figure.subplots()
    positions = range(len(table))
    bars = axes.barh(positions, table["z"].abs(), color=colours)
    axes.bar_label(bars, bar_labels, padding=3, size=7)
    axes.set_yticks(positions, tick_labels)
    axes.set(
        ylim=(len(table) - 0.4, -0.6), xlabel="Strength, |z|, and share of folds that chose it"
    )
    axes.margins(x=0.5)
    figure.suptitle(wrap(title, 70))
    return figure
