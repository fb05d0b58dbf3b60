"""The consensus for one k, with every statistic that step 02 shows of it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.consensus import matrix
from subpheno.consensus.choice import best_jaccard
from subpheno.consensus.groups import Consensus, final_kmeans
from subpheno.schema.data import group_name, sample
from subpheno.schema.members import derive_seed

SHOWN = 300  # patients in the picture of the matrix


@dataclass(frozen=True)
class Solution:
    k: int
    consensus: Consensus
    pairs: matrix.PairCounts
    groups: pd.DataFrame  # a row a group: `patients`, `consensus` and `jaccard`
    picture: pd.DataFrame  # a sample's sorted similarities, after a `group` column


@dataclass(frozen=True)
class Ballot:
    """Development patients' votes for one k."""

    k: int
    votes: np.ndarray
    y: np.ndarray  # only to number the groups
    fitted: np.ndarray  # the rows that K-means sees
    start: np.ndarray  # their groups to begin from


def fit_consensus(ballot: Ballot, seed: int) -> Consensus:
    k, votes = ballot.k, ballot.votes[ballot.fitted]
    labels = final_kmeans(votes, ballot.start, k, derive_seed(seed, k))
    return Consensus.of(votes, labels, k).by_risk(ballot.votes, ballot.y)


def solve(ballot: Ballot, regrouped: list[np.ndarray], seed: int) -> Solution:
    """`regrouped` is the fitted rows' labels under each resample."""
    consensus, k, votes = fit_consensus(ballot, seed), ballot.k, ballot.votes[ballot.fitted]
    labels, confidence = consensus.assign(votes)
    groups = {
        "k": k,
        "group": [group_name(label) for label in range(k)],
        "patients": np.bincount(labels, minlength=k),
        "consensus": matrix.cluster_consensus(votes, labels, k),
        "jaccard": np.nan_to_num(
            np.mean([best_jaccard(labels, again, k) for again in regrouped], axis=0)
        ),
    }
    shown = sample(np.arange(len(votes)), SHOWN)
    shown = shown[np.lexsort((-confidence[shown], labels[shown]))]
    picture = pd.DataFrame(matrix.similarity(votes[shown]).astype(float).round(3))
    picture.insert(0, "group", [group_name(label) for label in labels[shown]])
    return Solution(k, consensus, matrix.pair_counts(votes, seed), pd.DataFrame(groups), picture)


def selection_table(solutions: list[Solution]) -> pd.DataFrame:
    """A row a k. The change in area needs the row before, except at k = 2."""
    table = pd.DataFrame(
        {
            "k": s.k,
            "area": s.pairs.area,
            "delta_area": np.nan,
            "pac": s.pairs.pac,
            "mean_consensus": s.groups["consensus"].mean(),
            "min_jaccard": s.groups["jaccard"].min(),
            "smallest_share": s.groups["patients"].min() / s.groups["patients"].sum(),
            "all_pairs": s.pairs.exact,
        }
        for s in solutions
    )
    change = matrix.relative_change(table["area"].to_numpy())
    table["delta_area"] = np.where(np.diff(table["k"], prepend=1) == 1, change, np.nan)
    return table


def cdf_table(solutions: list[Solution]) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {"k": s.k, "similarity": np.linspace(0, 1, len(s.pairs.cdf)), "cdf": s.pairs.cdf}
        )
        for s in solutions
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
