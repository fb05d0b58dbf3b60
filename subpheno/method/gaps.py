"""The test for a gap in the density between two groups. Groups with none form one cluster.

Gaps are sought in summaries of the measured values, and never in a representation, because an LSTM
creates modes of its own.
"""

import itertools
import warnings
from dataclasses import dataclass

import diptest
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from subpheno.learners import group_means, linear_discriminants
from subpheno.method.items import find_items
from subpheno.method.preprocess import CLIP, MIN_SD, Scaler
from subpheno.summaries import (
    centre_within_patients,
    fill_missing,
    patient_means,
    trajectory_summaries,
)

TRAJECTORY_SHRINKAGE = 1.5  # of slopes and curvatures: about the weight of two or three values
N_JOINT_AXES = 4  # principal axes of the features' joint movement
MAX_SUMMARIES = 200  # in one discriminant: those in which the groups differ most
N_FOLDS = 4
MIN_GROUP_SIZE = 10  # a smaller group is merged with its nearest neighbour
MIN_GROUP_SHARE = 0.015  # and so is one with a smaller share of the patients


@dataclass(frozen=True)
class Separation:
    """What lies between each pair of k groups.

    Attributes
    ----------
    dips : dict
        By pair of groups, Hartigan's dip statistic and its p-value.
    cluster_of_group : ndarray of shape (k,)
        The cluster, from 0, to which each group belongs.
    """

    dips: dict[tuple[int, int], tuple[float, float]]
    cluster_of_group: np.ndarray

    @property
    def n_clusters(self) -> int:
        return int(self.cluster_of_group.max()) + 1


def gap_summaries(X: np.ndarray, scaler: Scaler, with_items: bool = False) -> np.ndarray:
    """[N, summaries] each feature's level and trajectory, and how the features move together.

    The summaries are standardised, and the mean stands in for an unknown one. None is a logarithm
    or a ratio, since those give a unimodal cohort a second mode. Yes-or-no and ordinal items have
    gaps by definition, so they count only `with_items`.
    """
    values = scaler.standardise(X)
    if not with_items:
        values[:, :, find_items(X)] = np.nan
    mean_trajectory = patient_means(values.transpose(1, 0, 2))  # [T, F]
    deviations = values - mean_trajectory
    summaries = trajectory_summaries(deviations, TRAJECTORY_SHRINKAGE)
    n_values = (~np.isnan(X)).sum(axis=1)
    for name in ("sd", "asymmetry", "rmssd"):
        summaries[name] = _adjust_for_count(summaries[name], n_values)
    columns = [patient_means(values), *summaries.values(), _joint_movement(deviations)]
    table = pd.DataFrame(np.column_stack(columns))
    table = table.loc[:, table.std() > MIN_SD].assign(constant=0.0)  # so that it is never empty
    return ((table - table.mean()) / table.std()).fillna(0).clip(-CLIP, CLIP).to_numpy()


def _adjust_for_count(summary: np.ndarray, n_values: np.ndarray) -> np.ndarray:
    """Subtract the mean of the patients who have as many values. Six or more count alike."""
    adjusted = summary.copy()
    for count in range(2, 7):
        alike = n_values.clip(max=6) == count
        mean = patient_means(np.where(alike, summary, np.nan)[None])
        adjusted -= np.where(alike, mean, 0)
    return adjusted


def _joint_movement(values: np.ndarray) -> np.ndarray:
    """[N, pairs] each patient's covariances over time, on the main axes of all movement."""
    _, n_steps, n_features = values.shape
    movement = fill_missing(centre_within_patients(values))
    all_steps = movement.reshape(-1, n_features)
    _, axes = np.linalg.eigh(all_steps.T @ all_steps)
    scores = movement @ axes[:, -N_JOINT_AXES:]
    first, second = np.triu_indices(scores.shape[2])
    return (scores.mT @ scores)[:, first, second] / n_steps


def discriminant_positions(
    train: np.ndarray, labels: np.ndarray, test: np.ndarray, k: int
) -> np.ndarray:
    """[test patients, k, k] positions on the linear discriminant of each pair of groups a and b.

    The discriminants are fitted on `train`, and put a's mean at 0 and b's at 1.
    """
    means = group_means(train, labels, k)
    kept = np.argsort(-means[labels].var(axis=0), kind="stable")[:MAX_SUMMARIES]
    shrinkage = len(kept) / (len(kept) + len(train))
    directions, _ = linear_discriminants(train[:, kept], labels, k, shrinkage)
    scores = test[:, kept] @ directions
    mean_scores = means[:, kept] @ directions
    contrasts = scores[:, None, :] - scores[:, :, None]  # [i, a, b]: b's score less a's
    at_first_mean = mean_scores - mean_scores.diagonal()[:, None]
    distance_between_means = -at_first_mean.T - at_first_mean
    return (contrasts - at_first_mean) / distance_between_means.clip(1e-12)


def cross_fitted_positions(summaries: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """As `discriminant_positions`, with no patient on a discriminant that they helped to fit."""
    positions = np.empty((len(labels), k, k))
    fold = np.arange(len(labels)) % N_FOLDS
    for i in range(N_FOLDS):
        test = fold == i
        positions[test] = discriminant_positions(
            summaries[~test], labels[~test], summaries[test], k
        )
    return positions


def separation(
    positions: np.ndarray, labels: np.ndarray, alpha: float, max_valley: float = 1.0
) -> Separation:
    """Merge the pairs of groups that have no gap between their `positions`.

    A gap is a dip that is significant at the level `alpha`, and in which the density falls to
    `max_valley` of the lower peak.
    """
    k = positions.shape[1]
    sizes = np.bincount(labels, minlength=k)
    is_large = sizes >= max(MIN_GROUP_SIZE, MIN_GROUP_SHARE * len(labels))
    dips = {}
    is_merged = np.zeros((k, k), bool)
    for a, b in itertools.combinations(range(k), 2):
        first = positions[labels == a, a, b]
        second = positions[labels == b, a, b]
        both = np.sort(np.concatenate([first, second]))
        # A large group would swamp the mode of a small one, so only its near side counts. Any
        # interval of a unimodal distribution is still unimodal.
        reach = 2 * min(sizes[a], sizes[b])
        dip, p_value = _dip_test(both[max(0, sizes[a] - reach) : sizes[a] + reach])
        dips[a, b] = dip, p_value
        if is_large[a] and is_large[b]:
            is_merged[a, b] = not (p_value < alpha and _valley(both) <= max_valley)
    for small in np.flatnonzero(~is_large):
        # Its neighbour is the group on whose discriminant its patients vary most.
        closeness = positions[labels == small, small].std(axis=0) if sizes[small] else sizes
        neighbour = np.where(is_large, closeness, -1).argmax()
        is_merged[small, neighbour] = True
    _, cluster_of_group = connected_components(is_merged, directed=False)
    return Separation(dips, cluster_of_group)


def _dip_test(values: np.ndarray) -> tuple[float, float]:
    """Hartigan's dip statistic and its p-value.

    Tied values, as rounding creates them, are spread evenly over the median distance between
    distinct values. Otherwise the rounding itself would show as gaps.
    """
    if len(values) < 4:
        return np.nan, np.nan
    levels, counts = np.unique(values, return_counts=True)
    resolution = np.median(np.diff(levels)) if len(levels) > 3 else 0.0
    rank_among_ties = np.arange(len(values)) - (counts.cumsum() - counts).repeat(counts)
    offsets = (rank_among_ties + 0.5) / counts.repeat(counts) - 0.5
    with warnings.catch_warnings(action="ignore"):  # about sizes at the ends of its table
        return diptest.diptest(levels.repeat(counts) + resolution * offsets)


def _valley(positions: np.ndarray) -> float:
    """The lowest density of sorted `positions` between the groups' means, as a share of the lower
    of the peaks on its two sides."""
    grid = np.linspace(-0.3, 1.3, 33)
    density = np.searchsorted(positions, grid + 0.1) - np.searchsorted(positions, grid - 0.1)
    left_peak = np.maximum.accumulate(density)
    right_peak = np.maximum.accumulate(density[::-1])[::-1]
    relative = density / np.minimum(left_peak, right_peak).clip(1)
    return float(relative[abs(grid - 0.5) < 0.41].min())
