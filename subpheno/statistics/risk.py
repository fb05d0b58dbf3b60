"""Outcome rates and relative risks. What cannot be estimated is NaN, never infinite."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest, contingency

from subpheno.schema.data import group_name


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


def relative_risk(
    events: int, n: int, other_events: int, other_n: int
) -> tuple[float, float, float]:
    """With its 95% interval (Katz). It needs events on both sides, and patients without on both.

    >>> [round(value, 4) for value in relative_risk(20, 100, 10, 100)]
    [2.0, 0.9866, 4.0545]
    """
    if not (0 < events < n and 0 < other_events < other_n):
        return np.nan, np.nan, np.nan
    result = contingency.relative_risk(events, n, other_events, other_n)
    low, high = result.confidence_interval()
    return float(result.relative_risk), float(low), float(high)
