"""Are the groups real? Gaps between them, their return in a refit, and what else they follow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.metrics import (
    adjusted_mutual_info_score,
    adjusted_rand_score,
    confusion_matrix,
    mutual_info_score,
    normalized_mutual_info_score,
)

from subpheno.analysis import Context, Part, saved_pictures
from subpheno.analysis.baselines import baseline_sentences, baselines_part, quantile_groups
from subpheno.data import Study, group_name, group_names
from subpheno.method.choice import STABLE
from subpheno.method.estimator import Subphenotyper
from subpheno.method.gaps import (
    MIN_GROUP,
    Islands,
    find_islands,
    gap_summaries,
    positions,
    yes_or_no,
)
from subpheno.method.preprocess import Scaler, patient_means
from subpheno.patients import one_row_each
from subpheno.report import Note
from subpheno.report.style import BLUE, GREY, group_palette, heat_map, intervals, new_figure
from subpheno.report.words import listing
from subpheno.sampling import MAX_TRAINING, derive_seed, draw_folds, sample
from subpheno.store.results import RESULTS

SIGNIFICANCE = 0.05
MIN_PAIR = 40  # test patients, below which finding no dip says nothing
MIN_COVERED = 0.8  # share of test patients in groups large enough to tell
BINS = 24
DISSOLVED = 0.5  # Jaccard: a group then has no more in common with its twin than not (Hennig 2007)
# The adjusted mutual information from which a link is pointed out. It is a small number: groups
# whose mortality differs tenfold share under 0.1 with the outcome.
LINKED = 0.05
OUTCOME = "the outcome, for comparison"
VERDICTS = {
    "clusters": (
        "Natural clusters: gaps in the test patients' data separate {islands} islands ({list})."
    ),
    "continuum": (
        "A continuum: no gap separates the groups. They can be useful strata, but they are not "
        "natural clusters."
    ),
    "undecided": "Undecided: there are too few test patients to tell clusters from a continuum.",
}
MAX_PANELS = 12


@dataclass(frozen=True)
class Gaps:
    verdict: str  # "clusters", "continuum" or "undecided"
    islands: list[list[str]]
    pairs: pd.DataFrame  # `first`, `second`, `patients`, `dip`, `p`, `gap`, `enough`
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
    first = slice(None) if patient is None else one_row_each(patient)
    X, labels, is_test = X[first], labels[first], is_test[first]
    scaler, groups = Scaler.fit(X[~is_test]), labels[is_test]

    def search(flags: bool) -> tuple[np.ndarray, Islands]:
        summaries = gap_summaries(X, scaler, flags)
        along = positions(summaries[~is_test], labels[~is_test], summaries[is_test], k)
        return along, find_islands(along, groups, SIGNIFICANCE)

    (along, found), sizes, by_flags = search(flags=False), np.bincount(groups, minlength=k), []
    if (flags := yes_or_no(X)).any() and (split := search(flags=True)[1]).count > found.count:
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


def refit_halves(
    model: Subphenotyper, study: Study, judged: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The labels that the rows `judged` get from the whole method, fitted afresh on each of two
    disjoint halves of the development patients."""
    rows, X, patient = study.development, study.cohort.X, study.cohort.patient
    side, labels = draw_folds(study.y[rows], patient[rows], 2, seed), []
    for i in (0, 1):
        half = sample(rows[side == i], MAX_TRAINING, seed)
        again = clone(model).set_params(random_state=derive_seed(seed, i))
        labels.append(again.fit(X[half], study.y[half], patient[half]).predict(X[judged]))
    return labels[0], labels[1]


def stability(
    reference: np.ndarray, refits: list[tuple[np.ndarray, np.ndarray]], k: int
) -> dict[str, Any]:
    scores = pd.DataFrame(
        {
            "rerun": i + 1,
            "ari": adjusted_rand_score(*pair),
            "nmi": normalized_mutual_info_score(*pair),
        }
        for i, pair in enumerate(refits)
    )
    return {
        "ari": scores["ari"].mean(),
        "nmi": scores["nmi"].mean(),
        "reruns": scores.to_dict("records"),
        "groups": group_stability(reference, refits, k).to_dict("records"),
    }


def group_stability(
    reference: np.ndarray, refits: list[tuple[np.ndarray, np.ndarray]], k: int
) -> pd.DataFrame:
    """A row a group. Each half's groups are first paired with the study's. Then: the Jaccard
    overlap of the two halves' versions, with its reading, and where one's patients go in the
    other."""
    confusion, jaccard = np.zeros((k, k)), []
    for pair in refits:
        first, second = (
            linear_sum_assignment(confusion_matrix(labels, reference, labels=range(k)), True)[1][
                labels
            ]
            for labels in pair
        )
        counts = confusion_matrix(first, second, labels=range(k))
        either = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
        jaccard.append(counts.diagonal() / either.clip(1))
        confusion += counts + counts.T
    mean = np.where(np.bincount(reference, minlength=k), np.mean(jaccard, axis=0), np.nan)
    bands = [mean >= 0.85, mean >= STABLE, mean > DISSOLVED, mean <= DISSOLVED]
    table = {
        "group": group_names(k),
        "jaccard": mean,
        "lowest": np.min(jaccard, axis=0),
        "highest": np.max(jaccard, axis=0),
        "reading": np.select(
            bands, ["highly stable", "stable", "doubtful", "dissolved"], "no test patients"
        ),
    }
    shares = confusion / confusion.sum(axis=1, keepdims=True).clip(1)
    return pd.DataFrame(table).join(pd.DataFrame(shares, columns=group_names(k)))


def audit(X: np.ndarray, y: np.ndarray, table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """A row a factor, with its mutual information with the groups: 0 is none, 1 is the same split.

    `adjusted` takes out what chance gives, which matters when there are many sites.
    """
    seen, everyone = ~np.isnan(X), np.ones(len(X), bool)
    factors = {
        "length of record": X.shape[1] - seen.any(axis=2)[:, ::-1].argmax(axis=1),
        "amount of missing data": quantile_groups(1 - seen.mean(axis=(1, 2)), everyone, 5),
    }
    if "site" in table:
        factors["site"] = pd.factorize(table["site"])[0]
    rows = []
    for name, levels in (factors | {OUTCOME: y}).items():
        pair = labels[levels >= 0], levels[levels >= 0]
        varies = len(set(pair[1])) > 1
        nmi, adjusted = (
            (normalized_mutual_info_score(*pair), adjusted_mutual_info_score(*pair))
            if varies
            else (0.0, 0.0)
        )
        rows.append((name, nmi, adjusted, adjusted >= LINKED and name != OUTCOME))
    return pd.DataFrame(rows, columns=["factor", "nmi", "adjusted", "notable"])


def validation_part(context: Context) -> Part:
    if (findings := context.findings) is None:
        return [Note("Not validated. Run 03_validate.py, then this step again.")]
    gaps = "Two humps with a valley between them are a gap. One hump cut in two is not."
    return [
        verdict(findings),
        *saved_pictures(RESULTS, {"gaps": gaps}),
        stability_sentence(findings),
        *saved_pictures(RESULTS, {"stability": "Each refit starts again from the raw values."}),
        *baselines_part(findings),
        audit_sentence(findings["audit"]),
        *saved_pictures(RESULTS, {"audit": "Groups should follow illness, not record keeping."}),
    ]


def sentences(findings: dict[str, Any]) -> list[str]:
    """Step 03's findings, for the terminal."""
    return [
        verdict(findings),
        stability_sentence(findings),
        *baseline_sentences(findings),
        audit_sentence(findings["audit"]),
    ]


def verdict(findings: dict[str, Any]) -> str:
    islands = findings["islands"]
    listed = "; ".join(" + ".join(island) for island in islands)
    line = VERDICTS[findings["verdict"]].format(islands=len(islands), list=listed)
    if flags := findings.get("gaps_by_flags"):
        line = line.replace("no gap separates", "no gap in the measured values separates")
        line += (
            f" They are also parted by {listing(flags)}, but a yes-or-no feature makes a gap by "
            "definition."
        )
    return line


def stability_sentence(findings: dict[str, Any]) -> str:
    if "refit_ari" not in findings:
        return (
            "Stability was measured in another way by the version that ran step 03. Run it again."
        )
    stability = findings["stability"]
    if "skipped" in stability:
        return f"Stability was not tested: {stability['skipped']}."
    by_reading: dict[str, list[str]] = {}
    for group in stability["groups"]:
        by_reading.setdefault(group["reading"], []).append(group["group"])
    readings = " ".join(
        f"{reading.capitalize()}: {', '.join(names)}." for reading, names in by_reading.items()
    )
    times = f" ({n} halvings)" if (n := len(stability["reruns"])) > 1 else ""
    return (
        f"Fitted afresh on two disjoint halves of the development patients{times}, the groups "
        f"agree with a refit ARI of {stability['ari']:.2f} and NMI of {stability['nmi']:.2f}, "
        f"where 1 is identical. {readings}"
    )


def audit_sentence(rows: list[dict[str, Any]]) -> str:
    listed = "; ".join(f"{row['factor']} {max(row['adjusted'], 0):.2f}" for row in rows)
    notable = " and ".join(row["factor"] for row in rows if row["notable"])
    reading = (
        f"The groups partly follow {notable}"
        if notable
        else "The groups hardly follow how patients were recorded"
    )
    return f"{reading} (adjusted mutual information: {listed})."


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


def plot_stability(table: pd.DataFrame) -> Figure:
    k = len(table)
    figure = new_figure(1.5 + 0.27 * k)
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))
    intervals(
        left,
        table["group"],
        table[["jaccard", "lowest", "highest"]],
        list(group_palette(k).values()),
    )
    for limit, style in ((DISSOLVED, ":"), (STABLE, "--")):
        left.axvline(limit, c=GREY, lw=0.8, ls=style, zorder=0)
    left.set(xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], title="Jaccard: mean and range")
    left.set_xlabel(f"Dissolved up to {DISSOLVED:g}, stable from {STABLE:g}")
    shares = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, shares, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where each group's patients go, %", xlabel="Group in the other half's fit")
    figure.suptitle("Fits on two halves of the patients, compared on test patients")
    return figure


def plot_audit(table: pd.DataFrame) -> Figure:
    figure = new_figure(1 + 0.3 * len(table), 5.4)
    axes = figure.subplots()
    bars = axes.barh(
        table["factor"], table["adjusted"].clip(0), 0.6, color=[BLUE] * (len(table) - 1) + [GREY]
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set(xlim=(0, 1.08), xlabel="Adjusted mutual information: 0 is none, 1 is the same split")
    axes.set_title("What else the groups follow, all patients")
    axes.invert_yaxis()
    return figure
