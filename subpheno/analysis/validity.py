"""Are the groups real? Gaps between them, their return in a refit, and what else they follow."""

import itertools
import warnings
from dataclasses import dataclass
from typing import Any

import diptest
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
    normalized_mutual_info_score,
)

from subpheno.analysis import Context, Part, saved_pictures
from subpheno.analysis.baselines import baseline_sentences, baselines_part, quantile_groups
from subpheno.data import Study, group_name
from subpheno.method.choice import best_jaccard
from subpheno.method.estimator import Subphenotyper
from subpheno.method.votes import centres_of
from subpheno.report import Note
from subpheno.report.style import BLUE, GREY, group_palette, heat_map, intervals, new_figure
from subpheno.sampling import MAX_TRAINING, sample
from subpheno.store.results import RESULTS

LEVEL = 0.05
MIN_GROUP, MIN_PAIR = 10, 40  # test patients, below which finding no dip says nothing
MIN_COVERED = 0.8  # share of test patients in groups large enough to tell
BINS = 24
KEPT = 0.8  # share of development patients in each refit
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


def find_gaps(
    development: np.ndarray, groups: np.ndarray, test: np.ndarray, test_groups: np.ndarray, k: int
) -> Gaps:
    """Project each pair's test patients on the line through its development centres, and look
    for a dip. Rows are patients' standardised inputs: an LSTM makes modes of its own."""
    centres = centres_of(development, groups, k)
    sizes = np.bincount(test_groups, minlength=k)
    joined, enough = np.zeros((k, k), bool), np.zeros((k, k), bool)
    pairs, histograms = [], []
    for a, b in itertools.combinations(range(k), 2):
        line, rows = centres[b] - centres[a], np.isin(test_groups, (a, b))
        along = (test[rows] - centres[a]) @ line / max(line @ line, 1e-12)  # the centres: 0 and 1
        dip, p = _dip(along)
        joined[a, b] = not p < LEVEL
        enough[a, b] = min(sizes[a], sizes[b]) >= MIN_GROUP and len(along) >= MIN_PAIR
        names = {"first": group_name(a), "second": group_name(b)}
        pairs.append(
            names
            | {"patients": len(along), "dip": dip, "p": p, "gap": p < LEVEL, "enough": enough[a, b]}
        )
        histograms.append(_histogram(along, test_groups[rows] == b).assign(**names, p=p))

    n_islands, island = connected_components(joined, directed=False)
    large = sizes >= MIN_GROUP
    surely = connected_components(joined & enough, directed=False)[1][large]
    if n_islands > 1:
        verdict = "clusters"
    elif (
        large.sum() > 1
        and len(set(surely)) == 1
        and sizes[large].sum() >= MIN_COVERED * sizes.sum()
    ):
        verdict = "continuum"
    else:
        verdict = "undecided"
    islands = [[group_name(int(g)) for g in np.flatnonzero(island == i)] for i in range(n_islands)]
    return Gaps(verdict, islands, pd.DataFrame(pairs), pd.concat(histograms))


def _dip(values: np.ndarray) -> tuple[float, float]:
    """Hartigan's test. Tied values, as from rounded labs, are spread evenly over the median step
    between distinct values, or the rounding itself would show as gaps."""
    if len(values) < 4:
        return np.nan, np.nan
    levels, counts = np.unique(values, return_counts=True)
    step = np.median(np.diff(levels)) if len(levels) > 3 else 0.0
    spread = np.concatenate([(np.arange(n) + 0.5) / n - 0.5 for n in counts])
    with warnings.catch_warnings(action="ignore"):  # about sizes at the ends of its table
        return diptest.diptest(levels.repeat(counts) + step * spread)


def _histogram(along: np.ndarray, is_second: np.ndarray) -> pd.DataFrame:
    edges = np.linspace(-1, 2, BINS + 1)
    return pd.DataFrame(
        {
            "position": (edges[:-1] + edges[1:]) / 2,
            "of_first": np.histogram(along[~is_second], edges)[0],
            "of_second": np.histogram(along[is_second], edges)[0],
        }
    )


def refit(model: Subphenotyper, study: Study, test: np.ndarray, seed: int) -> np.ndarray:
    """The labels that the whole method gives the rows `test`, after a fit on resampled patients."""
    rng, rows, patient = np.random.default_rng(seed), study.development, study.cohort.patient
    drawn = []
    for split, outcome in itertools.product(("train", "valid"), (0, 1)):  # so that none runs empty
        stratum = np.unique(
            patient[rows[(study.split[rows] == split) & (study.y[rows] == outcome)]]
        )
        drawn.append(rng.permutation(stratum)[: int(np.ceil(KEPT * len(stratum)))])
    rows = sample(rows[np.isin(patient[rows], np.concatenate(drawn))], MAX_TRAINING, seed)
    again, X = clone(model).set_params(random_state=seed), study.cohort.X
    again.fit(X[rows], study.y[rows], patient[rows], valid=study.split[rows] == "valid")
    return again.predict(X[test])


def stability(labels: np.ndarray, reruns: list[np.ndarray], k: int) -> dict[str, Any]:
    scores = agreement(labels, reruns)
    return {
        "ari": scores["ari"].mean(),
        "nmi": scores["nmi"].mean(),
        "reruns": scores.to_dict("records"),
        "groups": group_stability(labels, reruns, k).to_dict("records"),
    }


def agreement(reference: np.ndarray, reruns: list[np.ndarray]) -> pd.DataFrame:
    """A row a rerun."""
    return pd.DataFrame(
        {
            "rerun": i + 1,
            "ari": adjusted_rand_score(reference, labels),
            "nmi": normalized_mutual_info_score(reference, labels),
        }
        for i, labels in enumerate(reruns)
    )


def group_stability(reference: np.ndarray, reruns: list[np.ndarray], k: int) -> pd.DataFrame:
    """A row a group: its mean best Jaccard with Hennig's (2007) reading, then the share of its
    patients that reruns put in each group, once their groups are paired with the study's."""
    jaccard = np.array([best_jaccard(reference, labels, k) for labels in reruns])
    mean, names = jaccard.mean(axis=0), [group_name(label) for label in range(k)]
    confusion = np.zeros((k, k))
    for labels in reruns:
        counts = confusion_matrix(reference, labels, labels=range(k))
        confusion += counts[:, linear_sum_assignment(counts, maximize=True)[1]]
    bands = [mean >= 0.85, mean >= 0.75, mean > 0.5, mean <= 0.5]
    table = {
        "group": names,
        "jaccard": mean,
        "lowest": jaccard.min(axis=0),
        "highest": jaccard.max(axis=0),
        "reading": np.select(
            bands, ["highly stable", "stable", "doubtful", "dissolved"], "no test patients"
        ),
    }
    shares = pd.DataFrame(confusion / confusion.sum(axis=1, keepdims=True).clip(1), columns=names)
    return pd.DataFrame(table).join(shares)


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
        stability_sentence(findings["stability"]),
        *saved_pictures(RESULTS, {"stability": "Each refit starts again from the raw values."}),
        *baselines_part(findings),
        audit_sentence(findings["audit"]),
        *saved_pictures(RESULTS, {"audit": "Groups should follow illness, not record keeping."}),
    ]


def sentences(findings: dict[str, Any]) -> list[str]:
    """Step 03's findings, for the terminal."""
    return [
        verdict(findings),
        stability_sentence(findings["stability"]),
        *baseline_sentences(findings),
        audit_sentence(findings["audit"]),
    ]


def verdict(findings: dict[str, Any]) -> str:
    islands = findings["islands"]
    listed = "; ".join(" + ".join(island) for island in islands)
    return VERDICTS[findings["verdict"]].format(islands=len(islands), list=listed)


def stability_sentence(stability: dict[str, Any]) -> str:
    if "skipped" in stability:
        return f"Stability was not tested: {stability['skipped']}."
    by_reading: dict[str, list[str]] = {}
    for group in stability["groups"]:
        by_reading.setdefault(group["reading"], []).append(group["group"])
    readings = " ".join(
        f"{reading.capitalize()}: {', '.join(names)}." for reading, names in by_reading.items()
    )
    return (
        f"Retrained {len(stability['reruns'])} times on resampled patients with new seeds, the "
        f"groups came back with ARI {stability['ari']:.2f} and NMI {stability['nmi']:.2f}, where "
        f"1 is identical. {readings}"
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
            else ("gap" if p < 0.05 else "no gap")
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
    figure.supxlabel("Position on the line through the two groups' centres")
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
    for limit, style in ((0.5, ":"), (0.75, "--")):
        left.axvline(limit, c=GREY, lw=0.8, ls=style, zorder=0)
    left.set(xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], title="Best Jaccard: mean and range")
    left.set_xlabel("Dissolved up to 0.5, stable from 0.75")
    shares = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, shares, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where each group's patients go, %", xlabel="Group after retraining")
    figure.suptitle("Stability under retraining, test patients")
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
