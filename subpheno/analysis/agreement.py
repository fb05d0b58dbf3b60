"""How well do the members agree, and on what? The figures of step 02."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from subpheno.analysis import Captioned, Context, Part, saved_pictures
from subpheno.data import Study, group_name
from subpheno.method.choice import CRISP, EXACT, STABLE, Agreement, selection_table
from subpheno.method.consensus import Centres, labels_of, similarity
from subpheno.method.estimator import Subphenotyper
from subpheno.method.votes import pooled
from subpheno.report.style import (
    BLUE,
    GREY,
    INK,
    Drawing,
    alluvial,
    group_legend,
    group_palette,
    group_styles,
    new_figure,
)
from subpheno.sampling import MAX_FITTED, MAX_PANEL, MAX_PICTURED, MAX_SCATTER, sample
from subpheno.store.results import RESULTS


def agreement_drawings(
    model: Subphenotyper, study: Study, representations: Mapping[int, np.ndarray]
) -> list[Drawing]:
    agreement, k, rows = model.agreement_, model.n_clusters_, sample(study.development, MAX_FITTED)
    selection = selection_table(agreement).assign(chosen=lambda table: table["k"] == k)
    labels = {size: labels_of(model.assignments_[f"k{size}"]) for size in agreement}
    shown, voters = sample(rows, MAX_PANEL), model.consensus_.voters
    scaled = {n: representations[n][shown] @ voter.scale for n, voter in voters.items()}
    groups = pd.concat(agreed.groups for agreed in agreement.values())
    drawings = [
        Drawing(
            "representations", plot_representations, planes(scaled, labels[k][shown]), {"k": k}
        ),
        Drawing("consensus_cdf", plot_cdf, cdf_table(agreement), {"chosen": k}),
        Drawing("delta_area", plot_delta_area, selection[["k", "area", "delta_area"]]),
        Drawing("k_stability", plot_k_stability, selection),
        Drawing("cluster_consensus", plot_cluster_consensus, groups),
    ]
    if len(agreement) > 1:
        drawings.insert(1, Drawing("k_flow", plot_k_flow, moves_table(labels)))
    for size, centres in model.consensus_.centres.items():
        picture = matrix_table(model.votes_[size][sample(rows, MAX_PICTURED)], centres)
        options = {"k": size, "patients": len(rows)}
        drawings.append(Drawing(f"consensus_matrix_{size}", plot_matrix, picture, options))
    return drawings


def choice_part(context: Context) -> Part:
    captions = {
        "k_stability": "The two measures behind the choice, on development patients.",
        f"consensus_matrix_{context.k}": (
            "Dark blocks on the diagonal are groups that the members agree on."
        ),
        "consensus_cdf": (
            "A flat curve means that pairs of patients are either always or never together."
        ),
        "delta_area": (
            "Shown as in the paper. It depends on group sizes alone, so it is not used to choose k."
        ),
        "cluster_consensus": "How often two patients of one group are put together.",
        "k_flow": "Groups that pass through unchanged do not depend on the exact k.",
    }
    reason = context.clustering.record["reason"]
    return [f"k = {context.k}: {reason}.", *saved_pictures(RESULTS, captions)]


def embedding_part(context: Context) -> Part:
    rows, study = sample(context.rows, MAX_SCATTER), context.clustering.study
    parts = [files.representation(study)[rows] for files in context.clustering.members]
    table = plane(pooled(parts).sum(axis=0), context.clustering.labels[rows])
    caption = (
        "The representations in two dimensions. Groups that overlap here can differ in other "
        "directions."
    )
    return [Captioned(Drawing("embedding", plot_embedding, table, {"k": context.k}), caption)]


def matrix_table(votes: np.ndarray, centres: Centres) -> pd.DataFrame:
    """Similarities sorted by group, after a `group` column."""
    labels, confidence = centres.assign(votes)
    order = np.lexsort((-confidence, labels))
    table = pd.DataFrame(similarity(votes[order]).astype(float).round(3))
    table.insert(0, "group", [group_name(label) for label in labels[order]])
    return table


def cdf_table(agreement: dict[int, Agreement]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {"k": k, "similarity": np.linspace(0, 1, len(s.pairs.cdf)), "cdf": s.pairs.cdf}
        )
        for k, s in agreement.items()
    )


def moves_table(labels: dict[int, np.ndarray]) -> pd.DataFrame:
    """How many patients go `from` each group at k `to` each group at k + 1."""
    rows = [
        (k, group_name(cell // (k + 1)), group_name(cell % (k + 1)), n)
        for k in labels
        if k + 1 in labels
        for cell, n in enumerate(np.bincount((labels[k] * (k + 1) + labels[k + 1])[labels[k] >= 0]))
    ]
    return pd.DataFrame(rows, columns=["k", "from", "to", "patients"])


def plane(points: np.ndarray, labels: np.ndarray, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """The first two principal components, turned `like` another plane or else so that higher
    groups lie right and up."""
    centred = points - points.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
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


def plot_cdf(table: pd.DataFrame, chosen: int) -> Figure:
    figure = new_figure(3.6, 5.4)
    axes = figure.subplots()
    colours = colormaps["viridis"](np.linspace(0, 0.9, table["k"].nunique()))
    for colour, (k, rows) in zip(colours, table.groupby("k"), strict=True):
        label, width = (f"k = {k} (chosen)", 2.4) if k == chosen else (f"k = {k}", 1.1)
        axes.step(rows["similarity"], rows["cdf"], where="post", c=colour, lw=width, label=label)
    axes.set(xlim=(0, 1.005), ylim=(0, 1.01), title="Consensus CDF, development patients")
    axes.set(xlabel="Similarity: share of votes that put a pair together", ylabel="Share of pairs")
    figure.legend(loc="outside right center", reverse=True)
    return figure


def plot_delta_area(table: pd.DataFrame) -> Figure:
    figure = new_figure(3, 4.6)
    axes = figure.subplots()
    axes.plot(table["k"], table["delta_area"], "o-", c=INK, ms=4)
    axes.axhline(0, c=GREY, lw=0.6)
    axes.set(xticks=table["k"], xlabel="Number of groups, k", ylabel="Relative change in area")
    axes.set_title("Relative change in area under the CDF")
    return figure


def plot_k_stability(table: pd.DataFrame) -> Figure:
    figure = new_figure(2.8)
    panels = {
        "pac": ("Ambiguous pairs (PAC)", {f"crisp below {CRISP:g}": CRISP}),
        "min_jaccard": (
            "Jaccard of the least stable group",
            {f"stable from {STABLE:g}": STABLE, f"crisp from {EXACT:g}": EXACT},
        ),
    }
    for axes, (column, (title, limits)) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.plot(table["k"], table[column], "o-", c=INK, ms=4)
        chosen = table[table["chosen"]]
        axes.plot(
            chosen["k"],
            chosen[column],
            "o",
            mfc="none",
            c=BLUE,
            ms=11,
            label="chosen",
            clip_on=False,
        )
        for meaning, limit in limits.items():
            axes.axhline(limit, c=GREY, ls=":" if "crisp" in meaning else "--", lw=1, label=meaning)
        axes.set(xticks=table["k"], xlabel="Number of groups, k", title=title)
        axes.margins(y=0.1)
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, -0.22),
            ncols=3,
            fontsize=7,
            columnspacing=0.8,
            handletextpad=0.4,
        )
    return figure


def plot_cluster_consensus(table: pd.DataFrame) -> Figure:
    figure = new_figure(3)
    axes, left, centres = figure.subplots(), 0, {}
    for k, rows in table.groupby("k"):
        axes.bar(
            left + np.arange(k), rows["consensus"], 0.88, color=list(group_palette(k).values())
        )
        centres[f"k = {k}"] = left + (k - 1) / 2
        left += k + 1.5
    axes.set_xticks(list(centres.values()), list(centres))
    axes.set(ylim=(0, 1), ylabel="Mean similarity within the group")
    axes.set_xlabel("Groups from S1 (blue, lowest risk) to the highest risk (red)")
    axes.set_title("Average consensus of each group, development patients")
    return figure


def plot_matrix(table: pd.DataFrame, k: int, patients: int) -> Figure:
    """`table` has `group`, then a column for each of its own rows."""
    figure = new_figure(4.2, 4.9)
    axes = figure.subplots()
    image = axes.imshow(table.iloc[:, 1:], cmap="Greys", vmin=0, vmax=1, interpolation="none")
    sizes = table["group"].value_counts(sort=False)
    ends = sizes.cumsum().to_numpy() - 0.5
    for end in ends[:-1]:
        axes.axhline(end, c="#1f6fff", lw=1)
        axes.axvline(end, c="#1f6fff", lw=1)
    axes.set_yticks(ends - sizes / 2, sizes.index)
    axes.set_xticks([])
    axes.spines[:].set_visible(True)
    axes.set(title=f"Consensus matrix, k = {k}")
    axes.set_xlabel(f"{len(table)} of {patients:,} development patients, sorted by group")
    figure.colorbar(image, label="Similarity", shrink=0.7)
    return figure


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
        axes.plot(x[own], y[own], marker, c=colour, ms=1.5, mew=0, rasterized=True)
    for i, n in enumerate(panels.groups):
        axes.text(i % columns + 0.5, 0.84 - i // columns, f"n = {n}", size=8, ha="center")
    axes.set(xlim=(0, columns), ylim=(1 - rows, 1))
    axes.axis("off")
    group_legend(figure, k)
    figure.suptitle("Representations by hidden dimension n: first two principal components")
    return figure


def plot_k_flow(table: pd.DataFrame) -> Figure:
    """`table` has `k`, `from`, `to` and `patients`: moves from k groups to k + 1."""
    ks = list(range(table["k"].min(), table["k"].max() + 2))
    colours = [group_palette(k) for k in ks]
    figure = new_figure(4.4)
    axes = figure.subplots()
    alluvial(axes, [rows for _, rows in table.groupby("k")], colours, named=True)
    axes.set_xticks(range(len(ks)), [f"k = {k}" for k in ks])
    axes.set_title("How patients move between groups as k grows")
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
    axes.set_title(f"All representations together, {len(table):,} patients")
    group_legend(figure, k)
    return figure
