"""Figures of the consensus statistics. Each draws a table that `agreement.py` computes."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from subpheno.method.solution import MIN_JACCARD
from subpheno.report.style import BLUE, GREY, INK, alluvial, group_palette, new_figure

BOUNDARY_COLOUR = "#1f6fff"  # This colours the lines between groups in the consensus matrix.


def plot_cdf(table: pd.DataFrame) -> Figure:
    """Draw the consensus CDF of each k, from the columns `k`, `similarity` and `cdf`."""
    figure = new_figure(3.6, 5.4)
    axes = figure.subplots()
    colours = colormaps["viridis"](np.linspace(0, 0.9, table["k"].nunique()))
    for colour, (k, rows) in zip(colours, table.groupby("k"), strict=True):
        axes.step(rows["similarity"], rows["cdf"], where="post", c=colour, lw=1.2, label=f"k = {k}")
    axes.set(xlim=(0, 1.005), ylim=(0, 1.01), title="Consensus CDF, development patients")
    axes.set(
        xlabel="Share of partitions that place a pair together", ylabel="Cumulative share of pairs"
    )
    figure.legend(loc="outside right center", reverse=True)
    return figure


def plot_delta_area(table: pd.DataFrame) -> Figure:
    """Draw the relative change in area under the CDF, from the columns `k` and `delta_area`."""
    figure = new_figure(3, 4.6)
    axes = figure.subplots()
    axes.plot(table["k"], table["delta_area"], "o-", c=INK, ms=4)
    axes.axhline(0, c=GREY, lw=0.6)
    axes.set(xticks=table["k"], xlabel="Number of groups, k", ylabel="Relative change in area")
    axes.set_title("Relative change in area under the CDF")
    return figure


def plot_k_stability(table: pd.DataFrame) -> Figure:
    """Draw the columns `pac` and `min_jaccard` against `k`, and circle the `chosen` k."""
    figure = new_figure(2.8)
    pac_axes, jaccard_axes = figure.subplots(1, 2)
    _plot_against_k(pac_axes, table, "pac", "Ambiguous pairs (PAC)")
    _plot_against_k(
        jaccard_axes, table, "min_jaccard", "Jaccard index of the least reproducible group"
    )
    threshold_label = f"reproducible from {MIN_JACCARD:g}"
    jaccard_axes.axhline(MIN_JACCARD, c=GREY, ls="--", lw=1, label=threshold_label)
    for axes in (pac_axes, jaccard_axes):
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.22),
            ncols=3,
            fontsize=7,
            columnspacing=0.8,
            handletextpad=0.4,
        )
    return figure


def _plot_against_k(axes: Axes, table: pd.DataFrame, column: str, title: str) -> None:
    """Draw one panel of `plot_k_stability`."""
    axes.plot(table["k"], table[column], "o-", c=INK, ms=4)
    chosen = table[table["chosen"]]
    axes.plot(
        chosen["k"],
        chosen[column],
        "o",
        mfc="none",
        c=BLUE,
        ms=11,
        label="suggested k",
        clip_on=False,
    )
    axes.set(xticks=table["k"], xlabel="Number of groups, k", title=title)
    axes.set_ylim(-0.05, 1.05)


def plot_cluster_consensus(table: pd.DataFrame) -> Figure:
    """Draw a bar for the `consensus` of each group, with one set of bars for each `k`."""
    figure = new_figure(3)
    axes = figure.subplots()
    tick_positions = []
    tick_labels = []
    first_bar = 0
    for k, rows in table.groupby("k"):
        colours = list(group_palette(k).values())
        axes.bar(first_bar + np.arange(k), rows["consensus"], width=0.88, color=colours)
        tick_positions.append(first_bar + (k - 1) / 2)
        tick_labels.append(f"k = {k}")
        first_bar += k + 1.5
    axes.set_xticks(tick_positions, tick_labels)
    axes.set(ylim=(0, 1), ylabel="Mean similarity within the group")
    axes.set_xlabel("Groups, from S1 on the left")
    axes.set_title("Average consensus of each group, development patients")
    return figure


def plot_consensus_matrix(table: pd.DataFrame, k: int, patients: int) -> Figure:
    """Draw the consensus matrix as a heat map, with lines between the groups.

    Parameters
    ----------
    table : DataFrame of shape (n_shown, 1 + n_shown)
        The `group` of each patient who is shown, followed by their similarities with each other.
    k : int
        The number of groups.
    patients : int
        The number of patients from whom those shown were sampled.
    """
    figure = new_figure(4.2, 4.9)
    axes = figure.subplots()
    image = axes.imshow(table.iloc[:, 1:], cmap="Greys", vmin=0, vmax=1, interpolation="none")
    sizes = table["group"].value_counts(sort=False)
    group_ends = sizes.cumsum().to_numpy() - 0.5
    for boundary in group_ends[:-1]:
        axes.axhline(boundary, c=BOUNDARY_COLOUR, lw=1)
        axes.axvline(boundary, c=BOUNDARY_COLOUR, lw=1)
    axes.set_yticks(group_ends - sizes / 2, sizes.index)
    axes.set_xticks([])
    axes.spines[:].set_visible(True)
    axes.set(title=f"Consensus matrix, k = {k}")
    axes.set_xlabel(f"{len(table)} of {patients:,} development patients, sorted by group")
    figure.colorbar(image, label="Similarity", shrink=0.7)
    return figure


def plot_k_flow(table: pd.DataFrame) -> Figure:
    """Draw how many `patients` go `from` each group at `k` `to` each group at k + 1."""
    k_values = range(table["k"].min(), table["k"].max() + 2)
    palettes = [group_palette(k) for k in k_values]
    transitions = [rows for _, rows in table.groupby("k")]
    figure = new_figure(4.4)
    axes = figure.subplots()
    alluvial(axes, transitions, palettes, named=True)
    axes.set_xticks(range(len(k_values)), [f"k = {k}" for k in k_values])
    return figure
