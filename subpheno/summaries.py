"""Summaries of each patient's series, from measured values alone."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import ndtri

from subpheno.patients import has_enough_patients_by_column

CELLS = 200_000  # worked on at a time, so that they stay in the processor's cache


def fill_missing(X: np.ndarray) -> np.ndarray:
    """Carry values forward, then back. A lab that a patient never had takes the mean, 0.

    >>> fill_missing(np.array([[[np.nan], [1], [np.nan], [3]]])).ravel()
    array([1., 1., 1., 3.])
    """
    steps = X.transpose(1, 0, 2).copy()
    for series in (steps, steps[::-1]):
        for before, now in itertools.pairwise(series):
            now[:] = np.where(np.isnan(now), before, now)
    return np.where(np.isnan(steps), 0, steps).transpose(1, 0, 2)


def patient_means(X: np.ndarray) -> np.ndarray:
    """[N, F] mean of each patient's measured values, NaN where there are none."""
    means, rows = (
        np.empty((len(X), X.shape[2]), np.result_type(X, np.float32)),
        patients_per_block(X),
    )
    for first in range(0, len(X), rows):
        seen = ~np.isnan(block := X[first : first + rows])
        with np.errstate(invalid="ignore"):
            means[first : first + rows] = np.where(seen, block, 0).sum(axis=1) / seen.sum(axis=1)
    return means


def patients_per_block(X: np.ndarray) -> int:
    """How many patients to work on at a time."""
    return max(1, CELLS // max(1, X.shape[1] * X.shape[2]))


def level_summaries(X: np.ndarray) -> dict[str, np.ndarray]:
    """[N, F] each, from measured values alone."""
    seen = ~np.isnan(X)
    first = np.take_along_axis(X, seen.argmax(axis=1)[:, None], axis=1)[:, 0]
    last = np.take_along_axis(X[:, ::-1], seen[:, ::-1].argmax(axis=1)[:, None], axis=1)[:, 0]
    lowest, highest = np.fmin.reduce(X, axis=1), np.fmax.reduce(X, axis=1)
    return {
        "mean": patient_means(X),
        "first": first,
        "last": last,
        "lowest": lowest,
        "highest": highest,
    }


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Each column's ranks as quantiles of the standard normal distribution."""
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks / (ranks.count() + 1)).to_numpy())


def most_correlated(values: np.ndarray, targets: np.ndarray, n: int) -> np.ndarray:
    """The n columns of `values` that correlate most with the [N, c] `targets`, in their order."""
    if values.shape[1] <= n:
        return np.arange(values.shape[1])
    z = np.nan_to_num(values - patient_means(values[None]))
    strength = np.square(z.T @ targets).sum(axis=1) / np.square(z).sum(axis=0).clip(1e-12)
    return np.sort(np.argsort(-strength, kind="stable")[:n])


def varying_features(X: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """[F] whether enough patients differ from a lab's usual value to give it a scale."""
    usual = pd.DataFrame(patient_means(X)).median().to_numpy()
    differs = (np.fmax.reduce(X, axis=1) > usual) | (np.fmin.reduce(X, axis=1) < usual)
    return has_enough_patients_by_column(differs, patient)


def centre_within_patients(X: np.ndarray) -> np.ndarray:
    return X - patient_means(X)[:, None]


def trajectory_summaries(X: np.ndarray, shrink: float = 0.0) -> dict[str, np.ndarray]:
    """[N, F] each, in X's units, from measured values alone. NaN where there are too few.

    `slope`, `curvature` and `cubic` are least-squares terms of degree 1, 2 and 3, each fitted to what
    the lower ones leave. `slope` is that of a straight line from the first step to the last.
    `shrink` pulls them to 0 where few values stand behind them. `sd` is the standard deviation,
    `asymmetry` is how much further the highest value lies from the mean than the lowest, and `rmssd` is
    the typical move from one value to the next.

    >>> summaries = trajectory_summaries(np.array([[[1.0], [2], [np.nan], [4]]]))
    >>> [round(summaries[name].item(), 6) + 0 for name in ("slope", "curvature", "cubic")]
    [3.0, 0.0, nan]
    """
    rows = patients_per_block(X)
    blocks = [_summarise(X[i : i + rows].astype(float), shrink) for i in range(0, len(X), rows)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _summarise(X: np.ndarray, shrink: float) -> dict[str, np.ndarray]:
    seen, course = ~np.isnan(X), centre_within_patients(X)
    n, values = seen.sum(axis=1), np.nan_to_num(course)
    time, terms, found = np.linspace(-0.5, 0.5, X.shape[1])[:, None], [seen * 1.0], {}

    def along(series: np.ndarray, term: np.ndarray, prior: float = 0.0) -> np.ndarray:
        return (series * term).sum(axis=1) / (np.square(term).sum(axis=1) + prior + 1e-30)

    for degree, name in enumerate(("slope", "curvature", "cubic"), start=1):
        term = seen * time**degree
        for lower in terms:
            term = term - along(term, lower)[:, None] * lower
        terms.append(term)
        found[name] = np.where(n > degree, along(values, term, shrink / 16**degree), np.nan)
    moves = np.where(n > 1, n - 1, np.nan)
    ends = np.fmax.reduce(course, axis=1) + np.fmin.reduce(course, axis=1)
    return found | {
        "sd": np.sqrt(np.square(values).sum(axis=1) / moves),
        "asymmetry": np.where(n > 2, ends, np.nan),
        "rmssd": np.sqrt(np.square(np.diff(fill_missing(X), axis=1)).sum(axis=1) / moves),
    }


def binary_features(X: np.ndarray) -> np.ndarray:
    """[F] the features that all but always take one of two values. Each is a gap by definition."""
    low, high = np.fmin.reduce(X, axis=(0, 1)), np.fmax.reduce(X, axis=(0, 1))
    at_ends = ((low == X) | (high == X)).sum(axis=(0, 1))
    return (low < high) & (at_ends >= 0.95 * (~np.isnan(X)).sum(axis=(0, 1)))
