"""What do the representations look like? Their first two principal components, by group."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.estimator import Subphenotyper
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import group_legend, group_styles, new_figure
from subpheno.sampling import MAX_FITTED, MAX_PANEL, MAX_SCATTER, sample
from subpheno.study import Study


def representations_drawing(
    model: Subphenotyper, study: Study, representations: Mapping[int, np.ndarray]
) -> Drawing:
    shown = sample(sample(study.development, MAX_FITTED), MAX_PANEL)
    panels = planes({n: z[shown] for n, z in representations.items()}, model.labels_[shown])
    centres = by_group(panels, ["hidden_dim", "group"], study.cohort.patient[shown])
    return Drawing(
        "representations", plot_representations, panels, {"k": model.n_clusters_}, centres
    )


def embedding_part(context: Context) -> Part:
    rows, study = sample(context.rows, MAX_SCATTER), context.clustering.study
    voting = context.clustering.voting_members
    parts = [files.representation(study)[rows] for files in voting]
    joined = np.hstack([z / max(np.sqrt(z.var(axis=0).sum()), 1e-30) for z in parts])
    table = plane(joined, context.clustering.labels[rows])
    caption = (
        "The representations that voted, in two dimensions. Groups that overlap here can differ in "
        "other directions."
    )
    centres = by_group(table, ["group"], context.cohort.patient[rows])
    drawing = Drawing("embedding", plot_embedding, table, {"k": context.k}, centres)
    return [Picture.of(drawing, f"The representations together, {len(table):,} patients", caption)]


def by_group(points: pd.DataFrame, keys: list[str], patient: np.ndarray) -> pd.DataFrame:
    """The mean and spread of each large group's points. `patient` recurs down the panels."""
    groups = points.assign(patient=np.resize(patient, len(points))).groupby(keys, sort=False)
    table = groups.agg(
        patients=("patient", "nunique"),
        x=("x", "mean"),
        y=("y", "mean"),
        x_sd=("x", "std"),
        y_sd=("y", "std"),
    )
    return table[table["patients"] >= SMALL_CELL].round(4).reset_index()


def plane(points: np.ndarray, labels: np.ndarray, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """The first two principal components, turned `like` another plane or else so that higher
    groups lie right and up."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1].T
    flat = np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))
    guide = labels[:, None] if like is None else like[["x", "y"]].to_numpy()
    flat *= np.where((guide * flat).sum(axis=0) < 0, -1, 1)
    table = pd.DataFrame(flat.round(4), columns=["x", "y"])
    return table.assign(group=list(map(group_name, labels)))


def planes(representations: dict[int, np.ndarray], labels: np.ndarray) -> pd.DataFrame:
    """By `hidden_dim`, all turned like the widest."""
    widest = plane(representations[max(representations)], labels)
    tables = (plane(z, labels, widest).assign(hidden_dim=n) for n, z in representations.items())
    return pd.concat(tables, ignore_index=True)


def plot_representations(table: pd.DataFrame, k: int) -> Figure:
    """The panels are cells of one plot: a PDF takes a whole canvas for each plot it rasterises."""
    panels = table.groupby("hidden_dim")[["x", "y"]]
    columns = min(panels.ngroups, 4 if panels.ngroups <= 16 else 8)
    rows = -(-panels.ngroups // columns)
    figure = new_figure(0.7 + rows * min(8.4 / columns, 3))
    axes = figure.subplots()
    low, high = panels.transform("min"), panels.transform("max")
    within = ((table[["x", "y"]] - low) / (high - low)).fillna(0.5)
    row, column = divmod(panels.ngroup(), columns)
    x, y = column + 0.06 + 0.88 * within["x"], 0.04 + 0.78 * within["y"] - row
    for name, colour, marker in group_styles(k):
        own = table["group"] == name
        axes.plot(x[own], y[own], marker, c=colour, ms=1.5, mew=0)
    for i, n in enumerate(panels.groups):
        axes.text(i % columns + 0.5, 0.84 - i // columns, f"dim. {n}", size=8, ha="center")
    axes.set(xlim=(0, columns), ylim=(1 - rows, 1))
    axes.axis("off")
    group_legend(figure, k)
    figure.suptitle("Representations by hidden dimension: first two principal components")
    return figure


def plot_embedding(table: pd.DataFrame, k: int) -> Figure:
    figure = new_figure(4.4, 6)
    axes = figure.subplots()
    for name, colour, marker in group_styles(k):
        points = table[table["group"] == name]
        axes.scatter(
            points["x"], points["y"], 7, colour, marker=marker, lw=0, alpha=0.7, rasterized=True
        )
    axes.set(
        xticks=[],
        yticks=[],
        xlabel="First principal component",
        ylabel="Second principal component",
    )
    group_legend(figure, k)
    return figure
