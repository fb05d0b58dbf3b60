"""Step 06's figures."""

import pandas as pd
from matplotlib.figure import Figure

from subpheno.figures.style import BLUE, GREY, RED, new_figure, shorten, wrap


def curve(table: pd.DataFrame, window: str, title: str, marked: float | None, mark: str) -> Figure:
    """`window` is "observation" or "prediction"."""
    figure = new_figure(3.4, 5.6)
    axes, days = figure.subplots(), table[f"{window}_days"]
    x = range(len(days))
    axes.fill_between(x, table["low"], table["high"], color=BLUE, alpha=0.15, lw=0)
    axes.errorbar(
        x,
        table["auroc"],
        [(table["auroc"] - table["low"]).clip(0), (table["high"] - table["auroc"]).clip(0)],
        fmt="o-",
        c=BLUE,
        ms=4,
        elinewidth=0.8,
    )
    axes.axhline(0.5, c=GREY, ls=":", lw=0.9, label="chance")
    if marked is not None:
        axes.axvline(list(days).index(marked), c=RED, ls="--", lw=0.9, label=mark)
    axes.set_xticks(x, [f"{day:g}" for day in days])
    axes.set(
        xlabel=f"{window.capitalize()} window, days", ylabel="Cross-validated AUROC, 95% interval"
    )
    axes.set_title(wrap(title, 66))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def ranking(table: pd.DataFrame, title: str) -> Figure:
    figure = new_figure(1.3 + 0.2 * len(table), 6.2)
    axes = figure.subplots()
    bars = axes.barh(
        range(len(table)), table["z"].abs(), color=[RED if z > 0 else BLUE for z in table["z"]]
    )
    axes.bar_label(
        bars,
        [
            f"{'higher' if z > 0 else 'lower'} in cases, {share:.0%}"
            for z, share in table[["z", "chosen"]].to_numpy()
        ],
        padding=3,
        size=7,
    )
    axes.set_yticks(
        range(len(table)),
        [
            f"{shorten(code, 34)}, {statistic}"
            for code, statistic in table[["code", "statistic"]].to_numpy()
        ],
    )
    axes.set(
        ylim=(len(table) - 0.4, -0.6), xlabel="Strength, |z|, and share of folds that chose it"
    )
    axes.margins(x=0.5)
    figure.suptitle(wrap(title, 70))
    return figure
