"""Scatter plots of the first two principal components of the representations, by group."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.utils.extmath import randomized_svd

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.estimator import Subphenotyper
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import group_legend, group_styles, new_figure
from subpheno.sampling import MAX_PANEL, MAX_SCATTER, sample
from subpheno.study import Study


def representations_drawing(
    model: Subphenotyper, study: Study, fitted: Mapping[int, np.ndarray]
) -> Drawing:
    """Prepare the figure of step 02 that has one panel for each member's representation.

    Parameters
    ----------
    model : Subphenotyper
        The fitted model, whose groups colour the points.
    study : Study
        The study to which it was fitted.
    fitted : mapping of int to ndarray
        Each representation of the study's `fitted` rows, of which a sample is shown.

    Returns
    -------
    Drawing
    """
    shown = sample(np.arange(len(study.fitted)), MAX_PANEL)
    rows = study.fitted[shown]
    points = _project_each({n: z[shown] for n, z in fitted.items()}, model.labels_[rows])
    summary = _summarise_groups(points, ["hidden_dim", "group"], study.cohort.patient[rows])
    options = {"k": model.n_clusters_}
    return Drawing("representations", plot_representations, points, options, summary)


def embedding_part(context: Context) -> Part:
    """Build the part of the report that shows the voting members' representations together."""
    clustering = context.clustering
    rows = sample(context.rows, MAX_SCATTER)
    scaled = []
    for member in clustering.voting_members:
        representation = member.representation(clustering.study)[rows]
        total_sd = np.sqrt(representation.var(axis=0).sum())
        scaled.append(representation / max(total_sd, 1e-30))
    points = _project(np.hstack(scaled), clustering.labels[rows])
    summary = _summarise_groups(points, ["group"], clustering.study.cohort.patient[rows])
    drawing = Drawing("embedding", plot_embedding, points, {"k": context.k}, summary)
    title = f"Principal components of the representations of {len(points):,} patients"
    caption = (
        "Each point is a patient. Groups that overlap in these two dimensions may differ in others."
    )
    return [Picture.of(drawing, title, caption)]


def _summarise_groups(points: pd.DataFrame, keys: list[str], patient: np.ndarray) -> pd.DataFrame:
    """Compute the mean and SD of each group's points, leaving out small groups.

    If `points` holds several panels, each of them lists the same patients in the same order.
    """
    repeated_patient = np.resize(patient, len(points))
    groups = points.assign(patient=repeated_patient).groupby(keys, sort=False)
    table = groups.agg(
        patients=("patient", "nunique"),
        x=("x", "mean"),
        y=("y", "mean"),
        x_sd=("x", "std"),
        y_sd=("y", "std"),
    )
    return table[table["patients"] >= SMALL_CELL].round(4).reset_index()


def _project(
    representation: np.ndarray, labels: np.ndarray, reference: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Project patients on the first two principal components, as columns `x`, `y` and `group`.

    The sign of a component is arbitrary. It is chosen to agree with the `reference` projection, or
    if there is none, so that groups with higher labels lie to the right and above.
    """
    centred = representation - representation.mean(axis=0)
    components = randomized_svd(centred, 2, random_state=0)[2].T
    n_missing_components = 2 - components.shape[1]
    scores = np.pad(centred @ components, ((0, 0), (0, n_missing_components)))

    target = labels[:, None] if reference is None else reference[["x", "y"]].to_numpy()
    is_reversed = (target * scores).sum(axis=0) < 0
    scores *= np.where(is_reversed, -1, 1)

    table = pd.DataFrame(scores.round(4), columns=["x", "y"])
    return table.assign(group=[group_name(label) for label in labels])


def _project_each(representations: dict[int, np.ndarray], labels: np.ndarray) -> pd.DataFrame:
    """Project each representation, oriented like the one with the largest `hidden_dim`."""
    reference = _project(representations[max(representations)], labels)
    tables = [
        _project(representation, labels, reference).assign(hidden_dim=hidden_dim)
        for hidden_dim, representation in representations.items()
    ]
    return pd.concat(tables, ignore_index=True)


def plot_representations(table: pd.DataFrame, k: int) -> Figure:
    """Draw a grid of scatter plots, one for each `hidden_dim`.

    The panels are unit squares within a single Axes, because a PDF allocates a whole canvas for
    each Axes that it rasterises.
    """
    panels = table.groupby("hidden_dim")[["x", "y"]]
    max_columns = 4 if panels.ngroups <= 16 else 8
    n_columns = min(panels.ngroups, max_columns)
    n_rows = math.ceil(panels.ngroups / n_columns)
    figure = new_figure(0.7 + n_rows * min(8.4 / n_columns, 3))
    axes = figure.subplots()

    low = panels.transform("min")
    high = panels.transform("max")
    scaled = ((table[["x", "y"]] - low) / (high - low)).fillna(0.5)
    panel_row, panel_column = divmod(panels.ngroup(), n_columns)
    x = panel_column + 0.06 + 0.88 * scaled["x"]
    y = 0.04 + 0.78 * scaled["y"] - panel_row
    for name, colour, marker in group_styles(k):
        in_group = table["group"] == name
        axes.plot(x[in_group], y[in_group], marker, c=colour, ms=1.5, mew=0)

    for index, hidden_dim in enumerate(panels.groups):
        row, column = divmod(index, n_columns)
        axes.text(column + 0.5, 0.84 - row, f"dim. {hidden_dim}", size=8, ha="center")
    axes.set(xlim=(0, n_columns), ylim=(1 - n_rows, 1))
    axes.axis("off")
    group_legend(figure, k)
    figure.suptitle("Representations by hidden dimension: first two principal components")
    return figure


def plot_embedding(table: pd.DataFrame, k: int) -> Figure:
    """Draw one scatter plot of the columns `x` and `y`, coloured by `group`."""
    figure = new_figure(4.4, 6)
    axes = figure.subplots()
    for name, colour, marker in group_styles(k):
        points = table[table["group"] == name]
        axes.scatter(
            points["x"], points["y"], s=7, c=colour, marker=marker, lw=0, alpha=0.7, rasterized=True
        )
    axes.set(
        xticks=[],
        yticks=[],
        xlabel="First principal component",
        ylabel="Second principal component",
    )
    group_legend(figure, k)
    return figure
