"""Is there a gap in the data between two groups? Groups with none between them form an island.

Gaps are sought in summaries of the measured labs, never in a representation: an LSTM makes modes of
its own.
"""

import itertools
import warnings
from dataclasses import dataclass
from functools import cached_property

import diptest
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from subpheno.method.kmeans import centres_of
from subpheno.method.preprocess import CLIP, STILL, Scaler
from subpheno.summaries import (
    binary_features,
    centre_within_patients,
    fill_missing,
    patient_means,
    trajectory_summaries,
)

SHRINK = 1.5  # of the terms of a course: about as much as two or three values say
SHARED_AXES = 4  # of the labs' joint movement
MOST_SUMMARIES = 200  # in one discriminant: those in which the groups differ most
FOLDS_OF_A_GAP = 4
MIN_GROUP, MIN_SHARE = 10, 0.015  # of patients: a smaller group goes with its nearest neighbour


@dataclass(frozen=True)
class Islands:
    dips: dict[tuple[int, int], tuple[float, float]]  # by pair of groups: Hartigan's dip and its p
    misplaced: np.ndarray  # [k, k] share of all patients who lie nearer the pair's other group
    valleys: np.ndarray  # [k, k] as a share of the lower peak; infinite between joined groups
    floor: float = 1.0  # a higher valley is no gap

    @cached_property
    def of_group(self) -> np.ndarray:
        """[k] each group's island, from 0."""
        return connected_components(self.valleys > self.floor, directed=False)[1]

    @property
    def count(self) -> int:
        return int(self.of_group.max()) + 1


def gap_summaries(X: np.ndarray, scaler: Scaler, flags: bool = False) -> np.ndarray:
    """[N, summaries] standardised: each lab's level and course, and how labs move together.

    None is a log or a ratio, since those give a smooth cloud a second mode. The mean stands in for
    an unknown one, and what the number of values alone does to a spread is taken out. Yes-or-no
    features count only with `flags`.
    """
    values = np.where(binary_features(X) & (not flags), np.float32("nan"), scaler.standardise(X))
    typical = patient_means(values.transpose(1, 0, 2))  # [T, F] the cohort's own course
    summaries = trajectory_summaries(values - typical, SHRINK)
    counts = (~np.isnan(X)).sum(axis=1).clip(max=6)
    for name, n in itertools.product(("sd", "asymmetry", "rmssd"), range(2, 7)):
        usual = patient_means(np.where(counts == n, summaries[name], np.nan)[None])
        summaries[name] -= np.where(counts == n, usual, 0)
    course = fill_missing(centre_within_patients(values - typical))
    flat = course.reshape(-1, X.shape[2])
    shared = course @ np.linalg.eigh(flat.T @ flat)[1][:, -SHARED_AXES:]
    together = (shared.mT @ shared)[:, *np.triu_indices(shared.shape[2])] / X.shape[1]
    table = pd.DataFrame(np.column_stack([patient_means(values), *summaries.values(), together]))
    table = table.loc[:, table.std() > STILL].assign(nothing=0.0)  # so that it is never empty
    return ((table - table.mean()) / table.std()).fillna(0).clip(-CLIP, CLIP).to_numpy()


def positions(fitted: np.ndarray, labels: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """[others, k, k] where each of `others` lies on the shrunken linear discriminant of each pair
    of groups a and b in `fitted`, with a's centre at 0 and b's at 1."""
    centres = centres_of(fitted, labels, k)
    kept = np.argsort(-centres[labels].var(axis=0), kind="stable")[:MOST_SUMMARIES]
    centres, within = centres[:, kept], fitted[:, kept] - centres[labels][:, kept]
    covariance, shrink = within.T @ within / len(within), len(kept) / (len(kept) + len(within))
    covariance = (1 - shrink) * covariance + shrink * np.diag(covariance.diagonal() + 0.01)
    directions = np.linalg.solve(covariance, centres.T)
    scores, own = others[:, kept] @ directions, centres @ directions
    zero = own - own.diagonal()[:, None]
    return (scores[:, None] - scores[:, :, None] - zero) / (-zero - zero.T).clip(1e-12)


def cross_fitted_positions(summaries: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """As `positions`, with no patient on a discriminant that they helped to fit."""
    along, fold = np.empty((len(labels), k, k)), np.arange(len(labels)) % FOLDS_OF_A_GAP
    for held in (fold == i for i in range(FOLDS_OF_A_GAP)):
        along[held] = positions(summaries[~held], labels[~held], summaries[held], k)
    return along


def find_islands(along: np.ndarray, labels: np.ndarray, level: float) -> Islands:
    """Join each pair of groups whose `positions` show no dip at this `level` of significance."""
    k = along.shape[1]
    sizes = np.bincount(labels, minlength=k)
    large = sizes >= max(MIN_GROUP, MIN_SHARE * len(labels))
    valleys, misplaced, dips = np.zeros((k, k)), np.zeros((k, k)), {}
    for a, b in itertools.combinations(range(k), 2):
        first, second = along[labels == a, a, b], along[labels == b, a, b]
        misplaced[a, b] = ((first > 0.5).sum() + (second < 0.5).sum()) / len(labels)
        # A large group would drown a small one's mode, so only its near side counts. Any interval
        # of a distribution with one mode still has one mode.
        reach = 2 * min(sizes[a], sizes[b])
        dips[a, b] = _dip(
            np.sort(np.r_[first, second])[max(0, sizes[a] - reach) : sizes[a] + reach]
        )
        if large[a] and large[b]:
            valleys[a, b] = _valley(np.r_[first, second]) if dips[a, b][1] < level else np.inf
    for small in np.flatnonzero(~large):
        # The neighbour is the group on whose discriminants its patients stray furthest.
        strays = along[labels == small, small].std(axis=0) if sizes[small] else sizes
        valleys[small, np.where(large, strays, -1).argmax()] = np.inf
    return Islands(dips, misplaced, valleys)


def _dip(values: np.ndarray) -> tuple[float, float]:
    """Hartigan's test. Tied values, as from rounded labs, are spread evenly over the median step
    between distinct values, or the rounding itself would show as gaps."""
    if len(values) < 4:
        return np.nan, np.nan
    levels, counts = np.unique(values, return_counts=True)
    step = np.median(np.diff(levels)) if len(levels) > 3 else 0.0
    place = np.arange(len(values)) - (counts.cumsum() - counts).repeat(counts)
    spread = (place + 0.5) / counts.repeat(counts) - 0.5
    with warnings.catch_warnings(action="ignore"):  # about sizes at the ends of its table
        return diptest.diptest(levels.repeat(counts) + step * spread)


def _valley(along: np.ndarray) -> float:
    """The lowest density between two centres, as a share of the lower peak on either side of it."""
    grid, ordered = np.linspace(-0.3, 1.3, 33), np.sort(along)
    density = np.searchsorted(ordered, grid + 0.1) - np.searchsorted(ordered, grid - 0.1)
    peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    return float((density / peaks.clip(1))[8:25].min())
