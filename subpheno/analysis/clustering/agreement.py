"""How well do the members agree, and on what? The figures of step 02."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.data import group_name, group_names
from subpheno.estimator import Subphenotyper
from subpheno.method.consensus import Partition, labels_of, one_hot, similarity
from subpheno.parallel import run_tasks
from subpheno.partitions import REPRODUCED_JACCARD
from subpheno.patients import BLOCK
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.report.style import BLUE, GREY, INK, alluvial, group_palette, new_figure
from subpheno.sampling import MAX_FITTED, MAX_PICTURED, sample
from subpheno.settings import Workers
from subpheno.study import Study

EXACT_PATTERNS = 5000  # distinct rows of votes up to which every pair is counted
SAMPLED_PAIRS = 1_000_000  # beyond that: the CDF is then within 0.002, with 99.9% confidence


def cluster_consensus(votes: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[k] mean similarity of two patients of a group. NaN for a group with no pair."""
    sizes = np.bincount(labels, minlength=k).astype(float)
    counts = one_hot(votes, int(votes.max()) + 1).T @ np.eye(k)[labels]
    total = np.square(counts).sum(axis=0) / votes.shape[1] - sizes
    return total / np.where(sizes > 1, sizes * (sizes - 1), np.nan)


@dataclass(frozen=True)
class PairCounts:
    """`counts[c]` pairs of patients were put together by exactly c of the R votes."""

    counts: np.ndarray
    exact: bool

    @property
    def cdf(self) -> np.ndarray:
        """At similarities 0, 1/R, ..., 1."""
        return self.counts.cumsum() / self.counts.sum()

    @property
    def area(self) -> float:
        return float(self.cdf[:-1].mean())

    @property
    def pac(self) -> float:
        """Share of ambiguous pairs, CDF(0.9) - CDF(0.1), in whole votes."""
        r = len(self.counts) - 1
        return float(self.cdf[9 * r // 10] - self.cdf[r // 10])


def pair_counts(votes: np.ndarray, seed: int) -> PairCounts:
    n, r = votes.shape
    patterns, weight = np.unique(votes, axis=0, return_counts=True)
    counts = np.zeros(r + 1)
    if len(patterns) > EXACT_PATTERNS:
        rng = np.random.default_rng(seed)
        for _ in range(SAMPLED_PAIRS // BLOCK):
            first = rng.integers(n, size=BLOCK)
            second = (first + rng.integers(1, n, BLOCK)) % n
            counts += np.bincount((votes[first] == votes[second]).sum(axis=1), minlength=r + 1)
        return PairCounts(counts, exact=False)
    hot = one_hot(patterns, int(votes.max()) + 1, np.float32).toarray()
    # Ordered pairs: a block with itself, and twice with later rows.
    for i in range(0, len(patterns), 256):
        together = (hot[i : i + 256] @ hot[i:].T).astype(int)
        pairs = np.outer(weight[i : i + 256], weight[i:].astype(float))
        pairs[:, 256:] *= 2
        counts += np.bincount(together.ravel(), pairs.ravel(), r + 1)
    counts[r] -= n
    return PairCounts(counts / 2, exact=True)


def relative_change(areas: np.ndarray) -> np.ndarray:
    """Of the areas for k = 2, 3, ... (Monti 2003).

    >>> relative_change(np.array([0.5, 0.75])).tolist()
    [0.5, 0.5]
    """
    return np.r_[areas[0], np.diff(areas) / np.where(areas[:-1] > 0, areas[:-1], np.nan)]


def agreement(
    model: Subphenotyper, study: Study, workers: Workers
) -> tuple[pd.DataFrame, list[Drawing]]:
    """A row a k, and the figures that hold for any k, from the patients whom K-means saw."""
    rows, partitions = sample(study.development, MAX_FITTED), model.consensus_.partitions
    labels = {size: labels_of(model.assignments_[f"k{size}"]) for size in partitions}
    tasks = [
        partial(pair_counts, votes[rows], model.random_state) for votes in model.votes_.values()
    ]
    pairs = dict(zip(partitions, run_tasks(tasks, len(tasks), workers, "Counting"), strict=True))
    groups = pd.concat(
        _groups(model.votes_[size][rows], labels[size][rows], size) for size in pairs
    )
    selection = selection_table(pairs, groups).join(model.choice_.stability, on="k")
    selection["chosen"] = selection["k"] == model.choice_.k
    drawings = [
        Drawing("consensus_cdf", plot_cdf, cdf_table(pairs)),
        Drawing("delta_area", plot_delta_area, selection[["k", "area", "delta_area"]]),
        Drawing("k_stability", plot_k_stability, selection),
        Drawing("cluster_consensus", plot_cluster_consensus, groups),
    ]
    if len(partitions) > 1:
        drawings.insert(0, Drawing("k_flow", plot_k_flow, moves_table(labels)))
    for size, partition in partitions.items():
        picture = matrix_table(model.votes_[size][sample(rows, MAX_PICTURED)], partition)
        options = {"k": size, "patients": len(rows)}
        drawings.append(
            Drawing(f"consensus_matrix_{size}", plot_matrix, picture, options, _blocks(picture))
        )
    return selection, drawings


def _groups(votes: np.ndarray, labels: np.ndarray, k: int) -> pd.DataFrame:
    table = pd.DataFrame({"k": k, "group": group_names(k)})
    sizes = np.bincount(labels, minlength=k)
    return table.assign(patients=sizes, consensus=cluster_consensus(votes, labels, k))


def selection_table(pairs: dict[int, PairCounts], groups: pd.DataFrame) -> pd.DataFrame:
    """The change in area needs the row before, except at k = 2."""
    table = pd.DataFrame(
        {"k": k, "area": p.area, "pac": p.pac, "all_pairs": p.exact} for k, p in pairs.items()
    )
    change = relative_change(table["area"].to_numpy())
    table["delta_area"] = np.where(np.diff(table["k"], prepend=1) == 1, change, np.nan)
    return table.join(groups.groupby("k")["consensus"].mean().rename("mean_consensus"), on="k")


def choice_part(context: Context) -> Part:
    k, sizes = context.k, context.clustering.record.get("sizes", {})
    cells = [(n, "; ".join(f"{size:,}" for size in groups)) for n, groups in sizes.items()]
    table = Table(
        pd.DataFrame(cells, columns=["k", "Patients in each group, from S1"]),
        "Every solution that was fitted",
        "",
        2,
        "sizes",
    )
    return [
        f"k = {k}: {context.clustering.record['reason']}.",
        *[table] * bool(cells),
        Picture(
            "k_stability",
            "Ambiguity and stability by k",
            "Separate networks were clustered on separate halves of the development patients. "
            "Where there are no natural clusters, k is the largest whose groups all come back.",
        ),
        Picture(
            f"consensus_matrix_{k}",
            f"The consensus matrix at k = {k}",
            "Dark blocks on the diagonal are groups that the networks agree on.",
        ),
        Picture(
            "consensus_cdf",
            "The consensus CDF",
            "A flat curve means that pairs of patients are either always or never together.",
        ),
        Picture(
            "delta_area",
            "Relative change in the area under the consensus CDF",
            "Shown as in the paper. It depends on group sizes alone, so it is not used to choose "
            "k.",
        ),
        Picture(
            "cluster_consensus",
            "Each group's average consensus",
            "How often two patients of one group are put together.",
        ),
        Picture(
            "k_flow",
            "How patients move as k grows",
            "Groups that pass through unchanged do not depend on the exact k.",
        ),
    ]


def _blocks(picture: pd.DataFrame) -> pd.DataFrame:
    """The mean similarity between each pair of groups."""
    names = picture["group"].to_numpy()
    means = (
        picture.iloc[:, 1:].groupby(names, sort=False).mean().T.groupby(names, sort=False).mean()
    )
    return means.round(3).reset_index(names="group")


def matrix_table(votes: np.ndarray, partition: Partition) -> pd.DataFrame:
    """Similarities sorted by group, after a `group` column."""
    labels, near = partition.assign(votes)
    order = np.lexsort((-near.max(axis=1), labels))
    table = pd.DataFrame(similarity(votes[order]).astype(float).round(3))
    table.insert(0, "group", [group_name(label) for label in labels[order]])
    return table


def cdf_table(pairs: dict[int, PairCounts]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"k": k, "similarity": np.linspace(0, 1, len(p.cdf)), "cdf": p.cdf})
        for k, p in pairs.items()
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


def plot_cdf(table: pd.DataFrame) -> Figure:
    figure = new_figure(3.6, 5.4)
    axes = figure.subplots()
    colours = colormaps["viridis"](np.linspace(0, 0.9, table["k"].nunique()))
    for colour, (k, rows) in zip(colours, table.groupby("k"), strict=True):
        axes.step(rows["similarity"], rows["cdf"], where="post", c=colour, lw=1.2, label=f"k = {k}")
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
        "pac": ("Ambiguous pairs (PAC)", {}),
        "min_jaccard": (
            "Least Jaccard between halves",
            {f"comes back from {REPRODUCED_JACCARD:g}": REPRODUCED_JACCARD},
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
            label="the default k",
            clip_on=False,
        )
        for meaning, limit in limits.items():
            axes.axhline(limit, c=GREY, ls="--", lw=1, label=meaning)
        axes.set(xticks=table["k"], xlabel="Number of groups, k", title=title)
        axes.set_ylim(-0.05, 1.05)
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
    axes.set_xlabel("Groups from S1 (blue) to the last (red)")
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
