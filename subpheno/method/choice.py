"""How well the votes agree at each k, and the choice of k by stability."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.data import BLOCK, group_names
from subpheno.method.consensus import one_hot, vote_counts
from subpheno.method.votes import divide, refine

EXACT_PATTERNS = 5000  # distinct rows of votes up to which every pair is counted
SAMPLED_PAIRS = 1_000_000  # beyond that: the CDF is then within 0.002, with 99.9% confidence
CRISP, EXACT = 0.1, 0.95  # PAC below and Jaccard above which groups come back almost exactly
STABLE = 0.75  # mean best Jaccard from which a group is stable (Hennig 2007)
SMALLEST = 0.02  # share of patients under which a group is too small to hold up
REGROUPINGS = 16


def cluster_consensus(votes: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[k] mean similarity of two patients of a group. NaN for a group with no pair."""
    sizes = np.bincount(labels, minlength=k).astype(float)
    total = np.square(vote_counts(votes, labels, k)).sum(axis=0) / votes.shape[1] - sizes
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


def best_jaccard(reference: np.ndarray, other: np.ndarray, k: int) -> np.ndarray:
    """[k] each reference group's overlap with the group of `other` that is most like it.

    >>> best_jaccard(np.array([0, 0, 1, 1]), np.array([1, 1, 1, 0]), 2).round(2)
    array([0.67, 0.5 ])
    """
    both = np.bincount(reference * k + other, minlength=k * k).reshape(k, k)
    either = both.sum(axis=1)[:, None] + both.sum(axis=0) - both
    return np.where(both.any(axis=1), (both / either.clip(1)).max(axis=1), np.nan)


def regroup(
    space: np.ndarray, shares: np.ndarray, ks: Sequence[int], seed: int
) -> dict[int, np.ndarray]:
    """By k: everyone's group after K-means on a bootstrap sample of both patients and members.

    The start is found again in `space`, and `shares` is from `pooled`. The members were trained
    apart, so drawing them stands in for retraining, and drawing patients for another cohort.
    """
    rng = np.random.default_rng(seed)
    n_members, n, _ = shares.shape
    points = shares[rng.integers(n_members, size=n_members)].sum(axis=0)
    rows = rng.integers(n, size=n)
    starts = divide(space[rows], max(ks))
    return {k: refine(points[rows], starts[k], k).predict(points) for k in ks}


def choose_k(table: pd.DataFrame) -> tuple[int, str]:
    """From a row a k, with `pac`, `min_jaccard` and `smallest_share`. Also returns the reason."""
    holds = table[(table["min_jaccard"] >= STABLE) & (table["smallest_share"] >= SMALLEST)]
    if len(crisp := holds[(holds["pac"] < CRISP) & (holds["min_jaccard"] >= EXACT)]):
        reason = "the largest k whose groups come back almost exactly under resampling"
        return int(crisp["k"].max()), reason
    if len(holds):
        return int(holds["k"].max()), "the largest k whose groups all survive resampling"
    best = table.loc[table["min_jaccard"].idxmax(), "k"]
    return int(best), "no k holds up, and this one comes closest"


@dataclass(frozen=True)
class Agreement:
    """How well the votes for one k agree, among the patients whom K-means saw."""

    pairs: PairCounts
    groups: pd.DataFrame  # a row a group: `k`, `group`, `patients`, `consensus` and `jaccard`

    @classmethod
    def of(
        cls, votes: np.ndarray, labels: np.ndarray, k: int, again: list[np.ndarray], seed: int
    ) -> "Agreement":
        """`again` is the same patients' labels under each resample."""
        jaccard = np.mean([best_jaccard(labels, other, k) for other in again], axis=0)
        groups = {
            "k": k,
            "group": group_names(k),
            "patients": np.bincount(labels, minlength=k),
            "consensus": cluster_consensus(votes, labels, k),
            "jaccard": np.nan_to_num(jaccard),
        }
        return cls(pair_counts(votes, seed), pd.DataFrame(groups))


def selection_table(agreement: dict[int, Agreement]) -> pd.DataFrame:
    """A row a k. The change in area needs the row before, except at k = 2."""
    table = pd.DataFrame(
        {
            "k": k,
            "area": s.pairs.area,
            "delta_area": np.nan,
            "pac": s.pairs.pac,
            "mean_consensus": s.groups["consensus"].mean(),
            "min_jaccard": s.groups["jaccard"].min(),
            "smallest_share": s.groups["patients"].min() / s.groups["patients"].sum(),
            "all_pairs": s.pairs.exact,
        }
        for k, s in agreement.items()
    )
    change = relative_change(table["area"].to_numpy())
    table["delta_area"] = np.where(np.diff(table["k"], prepend=1) == 1, change, np.nan)
    return table
