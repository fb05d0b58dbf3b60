"""The leading figure of a baseline study: each variable's standardised mean in each group."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.data import group_names
from subpheno.descriptive import reportable_cells
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import (
    GREY,
    MAX_PLOTTED_FEATURES,
    group_legend,
    group_styles,
    new_figure,
    shorten,
)
from subpheno.words import sentence_case


def standardised_means(
    values: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str], patient: np.ndarray
) -> pd.DataFrame:
    """Compute each group's mean z score of each column of [N, F] values.

    Returns
    -------
    DataFrame
        A row for each `feature` and `group`, with the `standardised_mean`. `variance_explained` is
        the share of the feature's variance that lies between groups, by which rows are sorted.
    """
    columns = pd.DataFrame(values.astype(float), columns=list(features))
    z = (columns - columns.mean()) / columns.std()
    by_group = z.groupby(labels)
    explained = by_group.transform("mean").where(z.notna()).var()
    means = by_group.mean().reindex(range(k)).where(reportable_cells(values, labels, k, patient))
    table = means.set_axis(group_names(k)).rename_axis("group").reset_index()
    table = table.melt("group", var_name="feature", value_name="standardised_mean")
    table["variance_explained"] = table["feature"].map(explained).round(3)
    table = table.sort_values("variance_explained", ascending=False, kind="stable")
    return table[["feature", "group", "standardised_mean", "variance_explained"]]


def standardised_means_part(context: Context) -> Part:
    """Return the figure of standardised means."""
    features = context.cohort.features
    table = standardised_means(context.means, context.labels, context.k, features, context.patient)
    table["standardised_mean"] = context.blurred(table["standardised_mean"], table["feature"])
    table = table.head(MAX_PLOTTED_FEATURES * context.k)
    caption = (
        "Each variable is scaled to a mean of 0 and a standard deviation of 1 in the whole cohort. "
        "Variables are ordered by the share of their variance that lies between the groups, with "
        "the best separating variable at the top. Missing values are not imputed."
    )
    if len(features) > MAX_PLOTTED_FEATURES:
        caption += f" The first {MAX_PLOTTED_FEATURES} variables are shown."
    drawing = Drawing("standardised_means", plot_standardised_means, table, {"k": context.k})
    return [Picture.of(drawing, "Standardised means of the variables by group", caption)]


def plot_standardised_means(table: pd.DataFrame, k: int) -> Figure:
    """Draw a line for each group through its standardised means, with a row for each variable."""
    features = table["feature"].unique()
    means = table.pivot(index="feature", columns="group", values="standardised_mean").loc[features]
    figure = new_figure(1.2 + 0.22 * len(features), 5.6)
    axes = figure.subplots()
    axes.axvline(0, c=GREY, lw=0.8)
    positions = np.arange(len(features))
    for group, colour, marker in group_styles(k):
        axes.plot(means[group], positions, c=colour, marker=marker, ms=4.5, lw=1.1)
    axes.set_yticks(positions, [shorten(sentence_case(name), 36) for name in features])
    axes.set(ylim=(len(features) - 0.5, -0.5), xlabel="Standardised mean (standard deviations)")
    axes.grid(axis="y", color="#eeeeee", lw=0.6)
    group_legend(figure, k, "-")
    return figure
