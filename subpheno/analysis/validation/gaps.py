"""A test of whether the groups are natural clusters, by looking for gaps between them.

The test patients of each pair of groups are projected on the pair's linear discriminant. A gap is a
significant result of Hartigan's dip test along that line, and groups with no gap between them
belong to the same cluster.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import mutual_info_score

from subpheno.data import group_name, group_names
from subpheno.method.gaps import (
    MIN_GROUP_SIZE,
    Separation,
    discriminant_positions,
    gap_summaries,
    separation,
)
from subpheno.method.items import find_items
from subpheno.method.preprocess import Scaler
from subpheno.patients import first_row_per_patient
from subpheno.report.style import group_palette, new_figure
from subpheno.summaries import patient_means

SIGNIFICANCE = 0.05
# If a pair of groups has fewer test patients than this, finding no dip is not informative.
MIN_PAIR_PATIENTS = 40
# A verdict of a continuum needs this share of test patients to be in groups large enough to test.
MIN_TESTED_SHARE = 0.8
HISTOGRAM_BINS = 24
MAX_PANELS = 12


class Verdict(StrEnum):
    """The structure that the test patients show. The values are saved in the results."""

    CLUSTERS = "clusters"
    CLASSES = "classes"
    CONTINUUM = "continuum"
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Gaps:
    """The result of `find_gaps`.

    Attributes
    ----------
    verdict : Verdict
        Whether the groups form separate clusters.
    clusters : list of list of str
        The names of the groups in each cluster.
    pairs : DataFrame
        One row for each pair of groups, `first` and `second`. It has their number of test
        `patients`, the `dip` statistic, its `p` value, whether that shows a `gap`, and whether
        there are `enough` patients for the absence of a gap to be informative.
    histograms : DataFrame
        The histogram of each pair's test patients along its discriminant.
    separating_items : list of int
        The yes-or-no and ordinal items that make further gaps when they are included.
    """

    verdict: Verdict
    clusters: list[list[str]]
    pairs: pd.DataFrame
    histograms: pd.DataFrame
    separating_items: list[int]


def find_gaps(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    patient: np.ndarray | None = None,
) -> Gaps:
    """Look for gaps among test patients, along discriminants fitted to development patients.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_steps, n_features)
        The measurements, with NaN for those that are missing.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    is_test : ndarray of bool, of shape (n_rows,)
        The rows of test patients.
    k : int
        The number of groups.
    patient : ndarray of shape (n_rows,), optional
        The patient to whom each row belongs. Only the first row of each patient is used.

    Returns
    -------
    Gaps
    """
    if patient is not None:
        first_rows = first_row_per_patient(patient)
        X = X[first_rows]
        labels = labels[first_rows]
        is_test = is_test[first_rows]
    scaler = Scaler.fit(X[~is_test])
    test_labels = labels[is_test]
    sizes = np.bincount(test_labels, minlength=k)

    def find_clusters(with_items: bool) -> tuple[np.ndarray, Separation]:
        summaries = gap_summaries(X, scaler, with_items)
        projections = discriminant_positions(
            summaries[~is_test], labels[~is_test], summaries[is_test], k
        )
        return projections, separation(projections, test_labels, SIGNIFICANCE)

    projections, clusters = find_clusters(with_items=False)

    separating_features = []
    is_item = find_items(X)
    if is_item.any():
        _, clusters_with_items = find_clusters(with_items=True)
        if clusters_with_items.n_clusters > clusters.n_clusters:
            cluster_labels = clusters_with_items.cluster_of_group[labels]
            separating_features = _separating_features(X, is_item, cluster_labels)

    pairs, histograms, is_continuous = _test_pairs(clusters, projections, test_labels, sizes)
    if clusters.n_clusters > 1:
        structure = Verdict.CLUSTERS
    elif _is_continuum(is_continuous, sizes):
        structure = Verdict.CONTINUUM
    else:
        structure = Verdict.UNDECIDED

    names = np.array(group_names(k))
    members = [
        names[clusters.cluster_of_group == cluster].tolist()
        for cluster in range(clusters.n_clusters)
    ]
    return Gaps(structure, members, pairs, histograms, separating_features)


def _separating_features(
    X: np.ndarray, is_item: np.ndarray, cluster_labels: np.ndarray
) -> list[int]:
    """Select the items that say the most about the clusters.

    A feature is selected if its mutual information with them is at least half of the largest.
    """
    means = np.nan_to_num(patient_means(X))
    information = {}
    for feature in np.flatnonzero(is_item):
        is_above_average = means[:, feature] > np.nanmean(X[:, :, feature])
        information[int(feature)] = mutual_info_score(cluster_labels, is_above_average)
    threshold = max(information.values()) / 2
    return [feature for feature, value in information.items() if value >= threshold]


def _test_pairs(
    clusters: Separation, projections: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    """Tabulate the dip test and the histogram of each pair of groups.

    The third result is a [k, k] mask of the pairs that have enough patients and show no gap.
    """
    k = len(sizes)
    is_continuous = np.zeros((k, k), bool)
    tests = []
    histograms = []
    for (first, second), (dip, p) in clusters.dips.items():
        names = {"first": group_name(first), "second": group_name(second)}
        in_pair = np.isin(labels, (first, second))
        n_patients = in_pair.sum()
        has_gap = p < SIGNIFICANCE
        enough = (
            min(sizes[first], sizes[second]) >= MIN_GROUP_SIZE and n_patients >= MIN_PAIR_PATIENTS
        )
        is_continuous[first, second] = enough and not has_gap
        tests.append(
            {**names, "patients": n_patients, "dip": dip, "p": p, "gap": has_gap, "enough": enough}
        )
        histogram = _histogram(projections[in_pair, first, second], labels[in_pair] == second)
        histograms.append(histogram.assign(**names, p=p))
    return pd.DataFrame(tests), pd.concat(histograms), is_continuous


def _is_continuum(is_continuous: np.ndarray, sizes: np.ndarray) -> bool:
    """Say whether the large groups hold most patients and are all linked by pairs with no gap."""
    is_large = sizes >= MIN_GROUP_SIZE
    if is_large.sum() < 2 or sizes[is_large].sum() < MIN_TESTED_SHARE * sizes.sum():
        return False
    _, components = connected_components(is_continuous, directed=False)
    return len(set(components[is_large])) == 1


def _histogram(projections: np.ndarray, is_second: np.ndarray) -> pd.DataFrame:
    """Count two groups' patients in bins along a discriminant that has their centres at 0 and 1."""
    edges = np.linspace(-1, 2, HISTOGRAM_BINS + 1)
    first_counts, _ = np.histogram(projections[~is_second], edges)
    second_counts, _ = np.histogram(projections[is_second], edges)
    centres = (edges[:-1] + edges[1:]) / 2
    return pd.DataFrame({"position": centres, "of_first": first_counts, "of_second": second_counts})


def plot_gaps(table: pd.DataFrame, k: int) -> Figure:
    """Draw `Gaps.histograms` for the pairs of groups with the largest p values.

    Those are the pairs that join groups into clusters. Pairs that could not be tested come last.
    """
    histograms = [rows for _, rows in table.groupby(["first", "second"], sort=False)]
    histograms.sort(key=lambda rows: np.nan_to_num(rows["p"].iloc[0], nan=-1), reverse=True)
    n_panels = min(len(histograms), MAX_PANELS)
    n_columns = 3 if n_panels in (5, 6) else min(n_panels, 4)
    n_rows = math.ceil(n_panels / n_columns)

    figure = new_figure(0.9 + 1.5 * n_rows)
    panels = figure.subplots(n_rows, n_columns, squeeze=False).ravel()
    colours = group_palette(k)
    for axes, histogram in zip(panels, histograms[:n_panels], strict=False):
        _plot_pair(axes, histogram, colours)
    for axes in panels[n_panels:]:
        axes.axis("off")

    if n_panels < len(histograms):
        figure.suptitle(f"The {n_panels} least separated of {len(histograms)} pairs")
    figure.supxlabel("Position on the linear discriminant between the two groups")
    figure.supylabel("Test patients")
    return figure


def _plot_pair(axes: Axes, histogram: pd.DataFrame, colours: dict[str, str]) -> None:
    """Draw the stacked histogram of one pair of groups."""
    first = histogram["first"].iloc[0]
    second = histogram["second"].iloc[0]
    centres = histogram["position"]
    width = centres.diff().iloc[1]
    first_counts = histogram["of_first"]
    second_counts = histogram["of_second"]
    axes.bar(centres, first_counts, width, color=colours[first])
    axes.bar(centres, second_counts, width, bottom=first_counts, color=colours[second])
    axes.set_title(_describe_dip_test(histogram["p"].iloc[0]), size=8)
    tallest_bar = (first_counts + second_counts).max()
    axes.set_ylim(0, 1.1 * max(1, tallest_bar))
    axes.set_xticks([0, 1], [first, second])
    axes.locator_params("y", nbins=3, integer=True)


def _describe_dip_test(p: float) -> str:
    """Give the result of one dip test as the title of its panel."""
    if np.isnan(p):
        return "too few patients"
    result = "gap" if p < SIGNIFICANCE else "no gap"
    p_text = "p < 0.01" if p < 0.01 else f"p = {p:.2f}"
    return f"{result}, {p_text}"
