"""Are the groups natural clusters? Gaps between them, among test patients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components
from sklearn.metrics import mutual_info_score

from subpheno.data import group_name, group_names
from subpheno.method.gaps import MIN_GROUP, Islands, find_islands, gap_summaries, positions
from subpheno.method.preprocess import Scaler
from subpheno.patients import first_row_per_patient
from subpheno.report import Part, Picture
from subpheno.report.style import group_palette, new_figure
from subpheno.summaries import binary_features, patient_means
from subpheno.words import listing, readable_names

SIGNIFICANCE = 0.05
MIN_PAIR = 40  # test patients, below which finding no dip says nothing
MIN_COVERED = 0.8  # share of test patients in groups large enough to tell
BINS = 24
VERDICTS = {
    "clusters": (
        "Natural clusters: gaps in the test patients' data separate {islands} islands ({list})."
    ),
    "continuum": (
        "A continuum: no gap separates the groups, so they are cuts through one cloud of patients."
    ),
    "undecided": "Undecided: there are too few test patients to tell clusters from a continuum.",
}
MAX_PANELS = 12


@dataclass(frozen=True)
class Gaps:
    verdict: str  # "clusters", "continuum" or "undecided"
    islands: list[list[str]]
    pairs: pd.DataFrame  # `first`, `second`, `patients`, `dip`, `p`, `gap`, `has_enough_patients`
    histograms: pd.DataFrame  # of each pair's test patients along its line
    by_flags: list[int]  # the yes-or-no features that alone make further gaps


def find_gaps(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    patient: np.ndarray | None = None,
) -> Gaps:
    """Look for dips among test patients, on discriminants that development patients gave.

    Only each patient's first row counts.
    """
    first = slice(None) if patient is None else first_row_per_patient(patient)
    X, labels, is_test = X[first], labels[first], is_test[first]
    scaler, groups = Scaler.fit(X[~is_test]), labels[is_test]

    def search(flags: bool) -> tuple[np.ndarray, Islands]:
        summaries = gap_summaries(X, scaler, flags)
        along = positions(summaries[~is_test], labels[~is_test], summaries[is_test], k)
        return along, find_islands(along, groups, SIGNIFICANCE)

    (along, found), sizes, by_flags = search(flags=False), np.bincount(groups, minlength=k), []
    if (flags := binary_features(X)).any() and (split := search(flags=True)[1]).count > found.count:
        means = np.nan_to_num(patient_means(X))
        told = {
            int(f): mutual_info_score(split.of_group[labels], means[:, f] > np.nanmean(X[:, :, f]))
            for f in np.flatnonzero(flags)
        }
        by_flags = [f for f in told if told[f] >= max(told.values()) / 2]
    joined, pairs, histograms = np.zeros((k, k), bool), [], []
    for (a, b), (dip, p) in found.dips.items():
        rows, names = np.isin(groups, (a, b)), {"first": group_name(a), "second": group_name(b)}
        enough = min(sizes[a], sizes[b]) >= MIN_GROUP and rows.sum() >= MIN_PAIR
        joined[a, b] = enough and not p < SIGNIFICANCE
        test = {"patients": rows.sum(), "dip": dip, "p": p, "gap": p < SIGNIFICANCE}
        pairs.append(names | test | {"enough": enough})
        histograms.append(_histogram(along[rows, a, b], groups[rows] == b).assign(**names, p=p))

    large = sizes >= MIN_GROUP
    surely = connected_components(joined, directed=False)[1][large]
    covered = large.sum() > 1 and sizes[large].sum() >= MIN_COVERED * sizes.sum()
    one_cloud = "continuum" if covered and len(set(surely)) == 1 else "undecided"
    islands = [np.array(group_names(k))[found.of_group == i].tolist() for i in range(found.count)]
    verdict = "clusters" if found.count > 1 else one_cloud
    return Gaps(verdict, islands, pd.DataFrame(pairs), pd.concat(histograms), by_flags)


def _histogram(along: np.ndarray, is_second: np.ndarray) -> pd.DataFrame:
    edges = np.linspace(-1, 2, BINS + 1)
    return pd.DataFrame(
        {
            "position": (edges[:-1] + edges[1:]) / 2,
            "of_first": np.histogram(along[~is_second], edges)[0],
            "of_second": np.histogram(along[is_second], edges)[0],
        }
    )


def gaps_part(findings: dict[str, Any]) -> Part:
    caption = "Two humps with a valley between them are a gap. One hump cut in two is not."
    return [
        verdict(findings),
        Picture("gaps", "Gaps between pairs of groups, test patients", caption),
    ]


def verdict(findings: dict[str, Any]) -> str:
    islands = findings["islands"]
    listed = "; ".join(" + ".join(island) for island in islands)
    line = VERDICTS[findings["verdict"]].format(islands=len(islands), list=listed)
    if flags := findings.get("gaps_by_flags"):
        line = line.replace("no gap separates", "no gap in the measured values separates")
        line += (
            f" They are also parted by {listing(readable_names(flags))}, but a yes-or-no feature "
            "makes a gap by definition."
        )
    return line


def plot_gaps(table: pd.DataFrame, k: int) -> Figure:
    """The pairs with the least dip, which are the ones that join groups into islands."""
    pairs = sorted(
        table.groupby(["first", "second"], sort=False),
        key=lambda pair: -np.nan_to_num(pair[1]["p"].iloc[0], nan=-1),
    )
    shown, colours = pairs[:MAX_PANELS], group_palette(k)
    columns = len(shown) if len(shown) <= 4 else 3 if len(shown) <= 6 else 4
    rows = -(-len(shown) // columns)
    figure = new_figure(0.9 + 1.5 * rows)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for axes, ((first, second), bins) in zip(grid, shown, strict=False):
        width, p = bins["position"].diff().iloc[1], bins["p"].iloc[0]
        axes.bar(bins["position"], bins["of_first"], width, color=colours[first])
        axes.bar(
            bins["position"], bins["of_second"], width, bins["of_first"], color=colours[second]
        )
        result = (
            "too few patients"
            if np.isnan(p)
            else ("gap" if p < SIGNIFICANCE else "no gap")
            + (", p < 0.01" if p < 0.01 else f", p = {p:.2f}")
        )
        axes.set_title(result, size=8)
        axes.set_ylim(0, 1.1 * max(1, (bins["of_first"] + bins["of_second"]).max()))
        axes.set_xticks([0, 1], [first, second])
        axes.locator_params("y", nbins=3, integer=True)
    for axes in grid[len(shown) :]:
        axes.axis("off")
    some = (
        f" The {len(shown)} of {len(pairs)} pairs with the least dip"
        if len(shown) < len(pairs)
        else ""
    )
    figure.suptitle(f"Is there a gap between two groups?{some}")
    figure.supxlabel(
        "Position on the line that best tells the two groups apart, by level and course"
    )
    figure.supylabel("Test patients")
    return figure
