"""Outcome rates and relative risks. What cannot be estimated is NaN, never infinite."""

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from subpheno.schema.data import group_name


def outcome_rates(labels: np.ndarray, y: np.ndarray, k: int) -> pd.DataFrame:
    """A row a group: `patients`, `events`, and their `rate` with Wilson's 95% interval."""
    rows = []
    for label in range(k):
        n, events = int((labels == label).sum()), int(y[labels == label].sum())
        low, high = binomtest(events, n).proportion_ci(method="wilson") if n else (np.nan, np.nan)
        rows.append((group_name(label), n, events, events / n if n else np.nan, low, high))
    return pd.DataFrame(rows, columns=["group", "patients", "events", "rate", "low", "high"])
