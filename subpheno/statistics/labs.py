"""Each group's labs, from measured values alone."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom, norm

from subpheno.schema.data import group_name

MIN_MEASURED = 6  # the fewest values whose median has a 95% interval
SMALL_CELL = 10  # fewer patients than this could be told apart, so a shared summary leaves them out


def lab_medians(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str]
) -> pd.DataFrame:
    """A row a group and lab: the `median` of patients' `means`, NaN in a small cell."""
    groups = pd.DataFrame(means).groupby(labels)
    median = groups.median().where(groups.count() >= SMALL_CELL).reindex(range(k))
    return pd.DataFrame(
        {
            "group": np.repeat([group_name(label) for label in range(k)], len(features)),
            "feature": list(features) * k,
            "median": median.to_numpy(float).ravel().round(5),
        }
    )


def contrasts(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str]
) -> pd.DataFrame:
    """`lab_medians`, with the `contrast`: a group's mean normal score. The cohort's is 0."""
    ranks = pd.DataFrame(means).rank()
    scores = pd.DataFrame(norm.ppf(ranks / (ranks.count() + 1))).groupby(labels)
    contrast = scores.mean().where(scores.count() >= MIN_MEASURED).reindex(range(k))
    return lab_medians(means, labels, k, features).assign(contrast=contrast.to_numpy(float).ravel())


def most_telling(table: pd.DataFrame, n: int) -> list[str]:
    """The n labs of `contrasts` in which groups differ most, in their own order."""
    spread = table.groupby("feature", sort=False)["contrast"].std().fillna(-1)
    return list(spread.index[spread.rank(ascending=False, method="first") <= n])


def trajectories(
    X: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str], counted: Sequence[bool]
) -> pd.DataFrame:
    """A row a lab, group and step: the median of measured values with its 95% interval.

    Features that are `counted` events are mostly 0, so they get the mean instead.
    """
    rows = []
    for label in range(k):
        own = X[labels == label]
        for f, step in itertools.product(range(X.shape[2]), range(X.shape[1])):
            values = own[:, step, f][~np.isnan(own[:, step, f])].astype(float)
            rows.append(
                (features[f], group_name(label), step, len(values), *_centre(values, counted[f]))
            )
    return pd.DataFrame(
        rows, columns=["feature", "group", "step", "measured", "value", "low", "high"]
    )


def _centre(values: np.ndarray, mean: bool) -> tuple[float, float, float]:
    n = len(values)
    if n < MIN_MEASURED:
        return np.nan, np.nan, np.nan
    if mean:
        margin = 1.96 * values.std(ddof=1) / np.sqrt(n)
        return values.mean(), max(values.mean() - margin, 0), values.mean() + margin
    ordered, rank = np.sort(values), int(binom.ppf(0.025, n, 0.5))  # exact, from order statistics
    return float(np.median(ordered)), ordered[rank - 1], ordered[n - rank]
