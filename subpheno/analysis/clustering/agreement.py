"""Consensus statistics: how well the members of the ensemble agree at each number of groups.

The similarity of two patients is the share of votes that put them in the same group. Step 02 draws
these statistics with the functions in `agreement_plots.py`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from subpheno.analysis.clustering.agreement_plots import (
    plot_cdf,
    plot_cluster_consensus,
    plot_consensus_matrix,
    plot_delta_area,
    plot_k_flow,
    plot_k_stability,
)
from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.alternative import mixture_fit_part
from subpheno.analysis.validation.verdict import reconciliation
from subpheno.assignment.table import labels_of
from subpheno.data import group_name, group_names
from subpheno.estimator import Subphenotyper
from subpheno.method.consensus import one_hot, similarity_matrix
from subpheno.parallel import run_tasks
from subpheno.parameters import Workers
from subpheno.patients import BLOCK
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.sampling import MAX_PICTURED, sample
from subpheno.study import Study
from subpheno.words import sentence_case

# Every pair of patients is counted if there are at most this many distinct rows of votes.
MAX_EXACT_PATTERNS = 5000
# Otherwise this many pairs are sampled, which gives the CDF to within 0.002 with 99.9% confidence.
SAMPLED_PAIRS = 1_000_000
# The exact count takes this many distinct rows of votes at a time, to limit its memory.
PATTERNS_PER_BLOCK = 256


def cluster_consensus(votes: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Compute the mean similarity of two patients from the same group.

    Parameters
    ----------
    votes : ndarray of shape (n_patients, n_votes)
        The group in which each vote puts each patient.
    labels : ndarray of shape (n_patients,)
        The consensus group of each patient.
    k : int
        The number of groups.

    Returns
    -------
    ndarray of shape (k,)
        The mean for each group, or NaN for a group with fewer than two patients.
    """
    n_votes = votes.shape[1]
    sizes = np.bincount(labels, minlength=k).astype(float)
    indicators = one_hot(votes, int(votes.max()) + 1)
    counts = indicators.T @ np.eye(k)[labels]  # [votes * groups of a vote, k]
    # Subtracting the sizes removes each patient's similarity of 1 with themselves.
    total_similarity = np.square(counts).sum(axis=0) / n_votes - sizes
    n_ordered_pairs = np.where(sizes > 1, sizes * (sizes - 1), np.nan)
    return total_similarity / n_ordered_pairs


@dataclass(frozen=True)
class PairCounts:
    """The distribution of similarity over pairs of patients.

    Attributes
    ----------
    counts : ndarray of shape (n_votes + 1,)
        `counts[c]` is the number of pairs that exactly c votes put in the same group.
    exact : bool
        Whether every pair was counted, as opposed to a random sample of pairs.
    """

    counts: np.ndarray
    exact: bool

    @property
    def cdf(self) -> np.ndarray:
        """The cumulative distribution function at the similarities 0, 1 / n_votes, ..., 1."""
        return self.counts.cumsum() / self.counts.sum()

    @property
    def area(self) -> float:
        """The area under the CDF."""
        return float(self.cdf[:-1].mean())

    @property
    def pac(self) -> float:
        """The proportion of ambiguous clustering, CDF(0.9) - CDF(0.1), in whole votes."""
        n_votes = len(self.counts) - 1
        return float(self.cdf[9 * n_votes // 10] - self.cdf[n_votes // 10])


def pair_counts(votes: np.ndarray, seed: int) -> PairCounts:
    """Count pairs of patients by the number of votes that put them in the same group.

    Parameters
    ----------
    votes : ndarray of shape (n_patients, n_votes)
        The group in which each vote puts each patient.
    seed : int
        The seed for sampling pairs, which is needed only if there are too many to count.

    Returns
    -------
    PairCounts
    """
    patterns, frequencies = np.unique(votes, axis=0, return_counts=True)
    if len(patterns) > MAX_EXACT_PATTERNS:
        return PairCounts(_count_sampled_pairs(votes, seed), exact=False)
    return PairCounts(_count_all_pairs(patterns, frequencies), exact=True)


def _count_sampled_pairs(votes: np.ndarray, seed: int) -> np.ndarray:
    """Count agreeing votes in random pairs of different patients."""
    n_patients, n_votes = votes.shape
    rng = np.random.default_rng(seed)
    counts = np.zeros(n_votes + 1)
    for _ in range(SAMPLED_PAIRS // BLOCK):
        first = rng.integers(n_patients, size=BLOCK)
        offset = rng.integers(1, n_patients, BLOCK)
        second = (first + offset) % n_patients
        n_agreeing = (votes[first] == votes[second]).sum(axis=1)
        counts += np.bincount(n_agreeing, minlength=n_votes + 1)
    return counts


def _count_all_pairs(patterns: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Count agreeing votes in every pair, from the distinct rows of votes and their frequencies."""
    n_patterns, n_votes = patterns.shape
    indicators = one_hot(patterns, int(patterns.max()) + 1, np.float32).toarray()
    ordered_counts = np.zeros(n_votes + 1)
    for start in range(0, n_patterns, PATTERNS_PER_BLOCK):
        block = slice(start, start + PATTERNS_PER_BLOCK)
        n_agreeing = (indicators[block] @ indicators[start:].T).astype(int)
        n_pairs = np.outer(frequencies[block], frequencies[start:].astype(float))
        # Pairs within the block appear in both orders, but pairs with later rows in only one.
        n_pairs[:, PATTERNS_PER_BLOCK:] *= 2
        ordered_counts += np.bincount(n_agreeing.ravel(), n_pairs.ravel(), minlength=n_votes + 1)
    ordered_counts[n_votes] -= frequencies.sum()  # Each patient was also paired with themselves.
    return ordered_counts / 2


def relative_change(areas: np.ndarray) -> np.ndarray:
    """Compute the relative change in the area under the CDF for k = 2, 3, ... (Monti 2003).

    >>> relative_change(np.array([0.5, 0.75])).tolist()
    [0.5, 0.5]
    """
    previous = np.where(areas[:-1] > 0, areas[:-1], np.nan)
    return np.concatenate([areas[:1], np.diff(areas) / previous])


def consensus_statistics(
    model: Subphenotyper, study: Study, workers: Workers
) -> tuple[pd.DataFrame, list[Drawing]]:
    """Compute the consensus statistics for every k, in the patients to whom K-means was fitted.

    Parameters
    ----------
    model : Subphenotyper
        The fitted model.
    study : Study
        The study to which it was fitted.
    workers : Workers
        The processes that count pairs of patients.

    Returns
    -------
    selection : DataFrame
        One row for each k, with its consensus and stability, and whether it was `chosen`.
    drawings : list of Drawing
        The figures that apply whichever k is used.
    """
    rows = study.fitted
    ks = model.consensus_.ks
    labels = {k: labels_of(model.assignments_[f"k{k}"]) for k in ks}

    tasks = [partial(pair_counts, votes[rows], model.seed_) for votes in model.votes_.values()]
    results = run_tasks(tasks, workers, "Counting")
    pairs = dict(zip(ks, results, strict=True))
    group_consensus = pd.concat(
        _group_consensus_table(model.votes_[k][rows], labels[k][rows], k) for k in ks
    )
    selection = _selection_table(pairs, group_consensus)
    selection = selection.join(model.choice_.evidence.by_k["min_jaccard"], on="k")
    selection["chosen"] = selection["k"] == model.choice_.k

    drawings = []
    if len(ks) > 1:
        drawings.append(Drawing("k_flow", plot_k_flow, _transitions_table(labels)))
    drawings += [
        Drawing("consensus_cdf", plot_cdf, _cdf_table(pairs)),
        Drawing("delta_area", plot_delta_area, selection[["k", "area", "delta_area"]]),
        Drawing("k_stability", plot_k_stability, selection),
        Drawing("cluster_consensus", plot_cluster_consensus, group_consensus),
    ]
    return selection, drawings


def matrix_drawing(model: Subphenotyper, study: Study, k: int) -> Drawing:
    """Prepare the picture of the consensus matrix at k, for a sample of the fitted patients."""
    rows = sample(study.fitted, MAX_PICTURED)
    labels = labels_of(model.assignments_[f"k{k}"])
    matrix = _consensus_matrix(model.votes_[k][rows], labels[rows])
    options = {"k": k, "patients": len(study.fitted)}
    return Drawing(
        f"consensus_matrix_{k}", plot_consensus_matrix, matrix, options, _block_means(matrix)
    )


def _group_consensus_table(votes: np.ndarray, labels: np.ndarray, k: int) -> pd.DataFrame:
    """Tabulate the size and the mean consensus of each of the k groups."""
    return pd.DataFrame(
        {
            "k": k,
            "group": group_names(k),
            "patients": np.bincount(labels, minlength=k),
            "consensus": cluster_consensus(votes, labels, k),
        }
    )


def _selection_table(pairs: dict[int, PairCounts], group_consensus: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the consensus statistics, with one row for each k."""
    table = pd.DataFrame(
        {"k": k, "area": counts.area, "pac": counts.pac, "all_pairs": counts.exact}
        for k, counts in pairs.items()
    )
    # Except at k = 2, the change in area is defined only if k - 1 was fitted too.
    is_consecutive = np.diff(table["k"], prepend=1) == 1
    change = relative_change(table["area"].to_numpy())
    table["delta_area"] = np.where(is_consecutive, change, np.nan)
    mean_consensus = group_consensus.groupby("k")["consensus"].mean()
    return table.join(mean_consensus.rename("mean_consensus"), on="k")


def _consensus_matrix(votes: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """Tabulate the similarities between patients after a `group` column, most typical first."""
    similarity = similarity_matrix(votes).astype(float)
    similarity_to_own_group = (similarity * (labels[:, None] == labels)).sum(axis=1)
    order = np.lexsort((-similarity_to_own_group, labels))
    table = pd.DataFrame(similarity[np.ix_(order, order)].round(3))
    table.insert(0, "group", [group_name(label) for label in labels[order]])
    return table


def _block_means(matrix: pd.DataFrame) -> pd.DataFrame:
    """Reduce a consensus matrix to the mean similarity between each pair of groups."""
    groups = matrix["group"].to_numpy()
    similarities = matrix.iloc[:, 1:]
    row_means = similarities.groupby(groups, sort=False).mean()
    block_means = row_means.T.groupby(groups, sort=False).mean()
    return block_means.round(3).reset_index(names="group")


def _cdf_table(pairs: dict[int, PairCounts]) -> pd.DataFrame:
    """Tabulate the consensus CDF of every k."""
    tables = []
    for k, counts in pairs.items():
        similarities = np.linspace(0, 1, len(counts.cdf))
        tables.append(pd.DataFrame({"k": k, "similarity": similarities, "cdf": counts.cdf}))
    return pd.concat(tables)


def _transitions_table(labels: dict[int, np.ndarray]) -> pd.DataFrame:
    """Count the patients who go `from` each group at k `to` each group at k + 1."""
    rows = []
    for k in labels:
        if k + 1 not in labels:
            continue
        has_group = labels[k] >= 0
        transitions = labels[k] * (k + 1) + labels[k + 1]
        for transition, n_patients in enumerate(np.bincount(transitions[has_group])):
            source, target = divmod(transition, k + 1)
            rows.append((k, group_name(source), group_name(target), n_patients))
    return pd.DataFrame(rows, columns=["k", "from", "to", "patients"])


def choice_part(context: Context) -> Part:
    """Build the part of the report that explains the choice of k, with the figures of step 02."""
    k = context.k
    record = context.clustering.record
    blocks: Part = [f"{sentence_case(record['reason'])} (k = {k})."]
    if context.findings and (result := reconciliation(context.findings, record["kind"])):
        blocks = [f"{blocks[0]} {result}"]
    if sizes_by_k := record["sizes"]:
        blocks.append(_group_sizes_table(sizes_by_k))
    stability = (
        "The Jaccard index compares groups that different networks found in separate halves of the "
        "development set."
    )
    if context.clustering.from_mixtures:
        stability = (
            "The Jaccard index compares the consensus classes with those of each mixture, and is "
            "the median over the mixtures."
        )
    return [
        *blocks,
        *mixture_fit_part(context),
        Picture(
            "k_stability",
            "Ambiguity and reproducibility by number of groups",
            "The proportion of ambiguous clustering (PAC) is the share of pairs of patients whom "
            f"between 10% and 90% of the partitions place together. {stability}",
        ),
        Picture(
            f"consensus_matrix_{k}",
            f"The consensus matrix at k = {k}",
            "Each cell shows the share of the partitions that place two patients in the same "
            "group. Dark blocks on the diagonal are groups on which the partitions agree.",
        ),
        Picture(
            "consensus_cdf",
            "Cumulative distribution function (CDF) of the consensus matrix",
            "A flat curve means that most pairs of patients are either always or never together.",
        ),
        Picture(
            "delta_area",
            "Relative change in the area under the consensus CDF",
            "This statistic is shown for comparison with other studies. It depends only on the "
            "sizes of the groups, so it was not used to choose their number.",
        ),
        Picture(
            "cluster_consensus",
            "Mean consensus within each group",
            "Each bar shows how often two patients of one group are placed together.",
        ),
        Picture(
            "k_flow",
            "Movement of patients between groups as their number increases",
            "A group that passes through unchanged does not depend on the exact number of groups.",
        ),
    ]


def _group_sizes_table(sizes_by_k: dict[str, list[int]]) -> Table:
    """List the sizes of the groups at every k that was fitted."""
    rows = []
    for k, sizes in sizes_by_k.items():
        rows.append((k, "; ".join(f"{size:,}" for size in sizes)))
    cells = pd.DataFrame(rows, columns=["k", "Patients in each group, starting with S1"])
    return Table(cells, "Group sizes for each number of groups (k)", text_columns=2, name="sizes")
