"""The outcome: how well a score ranks it, and its rate in each group."""

import numpy as np
import pandas as pd

from subpheno.data import Cohort, group_name
from subpheno.method.preprocess import lab_summaries
from subpheno.patients import design_effect, enough

Z = 1.959964  # of a 95% interval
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


def outcome_rates(labels: np.ndarray, y: np.ndarray, k: int, patient: np.ndarray) -> pd.DataFrame:
    """A row a group: `patients`, `events`, and their `rate` with Wilson's 95% interval.

    Repeated stays count for as many independent ones as they are worth. A small group is withheld.
    """
    rows = []
    for label in range(k):
        own, who = y[labels == label].astype(float), patient[labels == label]
        found = [np.nan] * 4
        if enough(who):
            n = len(own) / design_effect(own - own.mean(), who)
            centre, z2 = own.mean() + Z**2 / (2 * n), Z**2 / n
            margin = np.sqrt(z2 * own.mean() * (1 - own.mean()) + z2**2 / 4)
            ends = np.clip([(centre + side * margin) / (1 + z2) for side in (-1, 1)], 0, 1)
            found = [int(own.sum()), own.mean(), *ends]
        rows.append((group_name(label), len(own), *found))
    return pd.DataFrame(rows, columns=["group", "patients", "events", "rate", "low", "high"])


def group_table(
    labels: np.ndarray, y: np.ndarray, judged: np.ndarray, k: int, cohort: Cohort
) -> pd.DataFrame:
    """Each group's `size` and `share` among all rows, and its outcomes among the rows `judged`."""
    groups = outcome_rates(labels[judged], y[judged], k, cohort.patient[judged])
    if cohort.description.matched:  # its share of cases follows the matching ratio, and is no risk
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
