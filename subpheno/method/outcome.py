"""The outcome: how well a score ranks it, and its rate in each group."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from subpheno.data import group_name
from subpheno.method.preprocess import lab_summaries

GIVEAWAY, MIN_EACH_SIDE = 0.975, 10  # an AUROC that no single lab has, and the patients it takes


def auroc(y: np.ndarray, score: np.ndarray) -> float:
    """The chance that a case outscores a non-case, a tie counting half. NaN with one class.

    >>> auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return float(weighted_aurocs(y, score, np.ones((1, len(y))))[0])


def weighted_aurocs(y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One AUROC for each row of [R, N] weights. The scores are sorted once for all."""
    levels, level = np.unique(score, return_inverse=True)
    results = np.full(len(weights), np.nan)
    for i, weight in enumerate(weights):
        cases = np.bincount(level, weight * y, len(levels))
        others = np.bincount(level, weight * (1 - y), len(levels))
        if pairs := cases.sum() * others.sum():
            results[i] = cases @ (others.cumsum() - others / 2) / pairs
    return results


def risk_ranks(labels: np.ndarray, y: np.ndarray, k: int) -> np.ndarray:
    """[k] each group's place by rising rate of the outcome, and then by falling size."""
    sizes = np.bincount(labels, minlength=k)
    rate = np.where(sizes, np.bincount(labels, y, k) / sizes.clip(1), np.inf)
    return np.lexsort((-sizes, rate)).argsort()


def outcome_rates(labels: np.ndarray, y: np.ndarray, k: int) -> pd.DataFrame:
    """A row a group: `patients`, `events`, and their `rate` with Wilson's 95% interval."""
    rows = []
    for label in range(k):
        n, events = int((labels == label).sum()), int(y[labels == label].sum())
        low, high = binomtest(events, n).proportion_ci(method="wilson") if n else (np.nan, np.nan)
        rows.append((group_name(label), n, events, events / n if n else np.nan, low, high))
    return pd.DataFrame(rows, columns=["group", "patients", "events", "rate", "low", "high"])


def group_table(
    labels: np.ndarray, y: np.ndarray, judged: np.ndarray, k: int, matched: bool
) -> pd.DataFrame:
    """Each group's `size` and `share` among all rows, and its outcomes among the rows `judged`."""
    groups = outcome_rates(labels[judged], y[judged], k)
    if matched:  # its share of cases follows the matching ratio, and is no risk
        groups[["rate", "low", "high"]] = np.nan
    size = np.bincount(labels[labels >= 0], minlength=k)
    groups.insert(1, "size", size)
    groups.insert(2, "share", size / max(size.sum(), 1))
    return groups


def giveaways(X: np.ndarray, y: np.ndarray) -> dict[int, float]:
    """The features that all but tell the outcome, by a value or by being measured, with the
    AUROC."""
    found: dict[int, float] = {}
    summaries = lab_summaries(X)
    for f in range(X.shape[2]):
        scores = [summary[:, f] for summary in summaries.values()]
        for score in (*scores, np.isnan(scores[0]) * 1.0):
            known = ~np.isnan(score)
            if known.mean() >= 0.5 and np.bincount(y[known], minlength=2).min() >= MIN_EACH_SIDE:
                strength = 0.5 + abs(auroc(y[known], score[known]) - 0.5)
                found |= {f: max(strength, found.get(f, 0))} if strength >= GIVEAWAY else {}
    return found
