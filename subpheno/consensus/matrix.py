"""The co-clustering similarity matrix S and its statistics, without ever building S.

`votes` is [N, R]: each patient's cluster, 0 to k-1, in each of R clusterings. With B their one-hot
matrix, [N, R*k], the similarity is S = B Bᵀ / R.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

EXACT_PATTERNS = 5000  # distinct rows of votes up to which every pair is counted
SAMPLED_PAIRS = 1_000_000  # beyond that: the CDF is then within 0.002, with 99.9% confidence
BLOCK = 20_000


def one_hot(votes: np.ndarray, k: int, dtype: type = float) -> sparse.csr_array:
    n, r = votes.shape
    columns = (votes + k * np.arange(r, dtype=np.int32)).ravel()
    starts = np.arange(0, n * r + 1, r, dtype=np.int32)
    return sparse.csr_array((np.ones(n * r, dtype), columns, starts), shape=(n, r * k))


def similarity(votes: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Share of clusterings that put each pair of patients together: rows of S, for few patients.

    >>> round(float(similarity(np.array([[0, 1, 0, 2, 0], [0, 1, 0, 2, 1]]))[0, 1]), 6)
    0.8
    """
    return _together(votes, votes if others is None else others) / votes.shape[1]


def _together(votes: np.ndarray, others: np.ndarray) -> np.ndarray:
    k = int(max(votes.max(), others.max())) + 1
    return one_hot(votes, k, np.float32).toarray() @ one_hot(others, k, np.float32).toarray().T


def gram(votes: np.ndarray, k: int) -> np.ndarray:
    """BᵀB. Its entries are counts, which 32-bit floats hold exactly."""
    blocks = (
        one_hot(votes[i : i + BLOCK], k, np.float32).toarray() for i in range(0, len(votes), BLOCK)
    )
    return np.asarray(sum((block.T @ block).astype(float) for block in blocks))


def embedding(votes: np.ndarray, k: int) -> np.ndarray:
    """Rows that lie at the same distances from each other as the rows of S, longest axes first.

    With BᵀB = V L Vᵀ they are B V sqrt(L) / R.
    """
    lengths, axes = np.linalg.eigh(gram(votes, k))
    kept = np.flatnonzero(lengths > 1e-12 * lengths[-1])[::-1]  # rounding leaves some just below 0
    return one_hot(votes, k) @ (axes[:, kept] * np.sqrt(lengths[kept]) / votes.shape[1])


def vote_counts(votes: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[R*k, k] how many of each group's patients are in each vote's each cluster."""
    return one_hot(votes, k).T @ np.eye(k)[labels]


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
