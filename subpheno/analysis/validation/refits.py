"""Do the groups come back? The method afresh, on halves of the patients and without a site."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from subpheno.data import NO_GROUP, group_names
from subpheno.errors import TooFewPatientsError
from subpheno.estimator import Subphenotyper
from subpheno.method.ensemble import TEAM
from subpheno.method.preprocess import LEVEL
from subpheno.outcomes.base import Outcome
from subpheno.partitions import (
    DISSOLVED_JACCARD,
    REPRODUCED_JACCARD,
    contingency_table,
    jaccard_indices,
    match_labels,
)
from subpheno.report import Part, Picture, numbers_table
from subpheno.report.style import GREY, group_palette, heat_map, intervals, new_figure
from subpheno.sampling import derive_seed, draw_folds
from subpheno.study import Study
from subpheno.words import counted

MIN_SITE = 100  # patients: at a site that is held out, and at the others
SITE_FITS = 4  # more sites than this are held out several at a time
# Findings, and [fits on halves, N] labels that are numbered like the study's own.
Refitted = tuple[dict[str, Any], np.ndarray | None]


@dataclass(frozen=True)
class Refit:
    """One more fit of `model`, to the rows of X that are `fitted`."""

    model: Subphenotyper
    X: np.ndarray
    outcome: Outcome  # of the rows `fitted`, like `patient`
    patient: np.ndarray
    fitted: np.ndarray

    def __call__(self) -> np.ndarray | None:
        """Labels, which are out of bag for the rows `fitted`. None if those are too few."""
        try:
            self.model.fit(self.X[self.fitted], self.outcome, self.patient, labels_only=True)
        except TooFewPatientsError:
            return None
        labels = self.model.predict(self.X)
        labels[self.fitted] = self.model.labels_
        return labels


def smaller(model: Subphenotyper, view: str, natural: bool) -> Subphenotyper:
    """A large ensemble cut down to what made the study's groups, with four voters of middling size.

    On a continuum refits differ by their patients, and more members steady them little. The course
    is seen only if that `view` voted, and `natural` clusters are sought only if there were any.
    """
    dims, level = sorted(model.hidden_dims or ()), view == LEVEL
    if len(dims) <= 3 * TEAM:
        return model
    first = (len(dims) // 2 // TEAM - 1) * TEAM
    return clone(model).set_params(
        hidden_dims=dims[first:][: TEAM if level else 2 * TEAM],
        training=(model.training or {}) | ({"views": LEVEL} if level else {}),
        voting=(model.voting or {}) | {"search": int(natural)},
    )


def halves(study: Study, rows: np.ndarray, seed: int) -> list[np.ndarray]:
    """Two masks over `rows`: disjoint halves of the development patients among them."""
    side, development = np.full(len(rows), -1), study.split[rows] != "test"
    own = rows[development]
    side[development] = draw_folds(
        study.supervision[own].strata, study.cohort.patient[own], 2, seed
    )
    return [side == 0, side == 1]


def held_out_sites(site: pd.Series, patient: np.ndarray) -> list[tuple[list[str], np.ndarray]]:
    """For each fit: the sites that it leaves out, and a mask of the patients who are left."""
    sizes = site.value_counts()
    large = sizes.index[sizes >= MIN_SITE].tolist()
    folds = [large[i::SITE_FITS] for i in range(min(len(large), SITE_FITS))]
    found = [(names, ~np.isin(patient, patient[site.isin(names)])) for names in folds]
    return [(names, rest) for names, rest in found if rest.sum() >= MIN_SITE]


@dataclass(frozen=True)
class Refits:
    """Step 03's fits: two for each halving, and then one for each set of sites that is held out."""

    study: Study
    rows: np.ndarray
    tasks: list[Refit]
    sites: list[list[str]]

    @classmethod
    def plan(
        cls, model: Subphenotyper, study: Study, rows: np.ndarray, halvings: int, seed: int
    ) -> "Refits":
        masks = [m for i in range(halvings) for m in halves(study, rows, derive_seed(seed, i, 1))]
        site = study.cohort.table.reindex(columns=["site"])["site"].iloc[rows]
        held = held_out_sites(site, study.cohort.patient[rows])
        masks += [rest & (study.split[rows] != "test") for _, rest in held]
        X, patient, tasks = study.cohort.X[rows], study.cohort.patient, []
        for i, mask in enumerate(masks):
            again = clone(model).set_params(random_state=derive_seed(seed, i, 4), n_jobs=1)
            tasks.append(Refit(again, X, study.supervision[rows[mask]], patient[rows[mask]], mask))
        return cls(study, rows, tasks, [names for names, _ in held])

    def findings(self, results: Iterable[Any], labels: np.ndarray) -> Refitted:
        """From the tasks' `results`, and the study's own `labels`."""
        found, first = list(results), len(self.tasks) - len(self.sites)
        if any(result is None for result in found[:first]):
            return skipped("half of the development patients are too few for a refit")
        model, reference = self.tasks[0].model, labels[self.rows]
        k, is_test = model.n_clusters or 0, self.study.split[self.rows] == "test"
        everyone = np.full((first, len(labels)), NO_GROUP, np.int8)
        everyone[:, self.rows] = [match_labels(own, reference, k) for own in found[:first]]
        tested = [own[is_test] for own in found[:first]]
        sites = []
        for names, own in zip(self.sites, found[first:], strict=True):
            for name in names if own is not None else ():
                there = (self.study.cohort.table["site"] == name).to_numpy()[self.rows]
                ari = adjusted_rand_score(reference[there], own[there])
                sites.append({"site": name, "patients": int(there.sum()), "ari": ari})
        stable = stability(reference[is_test], list(zip(tested[::2], tested[1::2], strict=True)), k)
        return {
            "stability": stable,
            "refit_members": len(model.hidden_dims or ()),
            "sites": sites,
        }, everyone


def skipped(why: str) -> Refitted:
    return {"stability": {"skipped": why}}, None


def group_stability(
    reference: np.ndarray, refits: list[tuple[np.ndarray, np.ndarray]], k: int
) -> pd.DataFrame:
    """A row a group. Each half's groups are first paired with the study's. Then: the Jaccard
    overlap of the two halves' versions, with its reading, and where one's patients go in the
    other."""
    confusion, jaccard = np.zeros((k, k)), []
    for pair in refits:
        first, second = (match_labels(labels, reference, k) for labels in pair)
        counts = contingency_table(first, second, k)
        jaccard.append(jaccard_indices(first, second, k))
        confusion += counts + counts.T
    mean = np.where(np.bincount(reference, minlength=k), np.mean(jaccard, axis=0), np.nan)
    bands = [
        mean >= 0.85,
        mean >= REPRODUCED_JACCARD,
        mean > DISSOLVED_JACCARD,
        mean <= DISSOLVED_JACCARD,
    ]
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
    times = f" ({counted(len(stability['reruns']), 'halving')})"
    return (
        f"Fitted afresh on two disjoint halves of the development patients{times}, the groups "
        f"agree with a refit ARI of {stability['ari']:.2f} and NMI of {stability['nmi']:.2f}, "
        f"where 1 is identical. {readings}"
    )


def sites_sentence(findings: dict[str, Any]) -> str:
    if not (sites := findings.get("sites")):
        return ""
    worst, best = (end(sites, key=lambda row: row["ari"]) for end in (min, max))
    span = f" to {best['ari']:.2f} ({best['site']})" * (len(sites) > 1)
    return (
        "Fitted without a site, the method gives that site's patients the study's groups with an "
        f"ARI of {worst['ari']:.2f} ({worst['site']}){span}."
    )


def refits_part(findings: dict[str, Any]) -> Part:
    caption = "Each refit starts again from the raw values."
    blocks: Part = [
        stability_sentence(findings),
        Picture("stability", "The groups in refits on two halves of the patients", caption),
    ]
    if sites := findings.get("sites"):
        columns = {"site": ("Site", ""), "patients": ("Patients", ","), "ari": ("ARI", ".2f")}
        title = "The groups when a site is held out"
        blocks.append(numbers_table(pd.DataFrame(sites), columns, title, sites_sentence(findings)))
    return blocks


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
    for limit, style in ((DISSOLVED_JACCARD, ":"), (REPRODUCED_JACCARD, "--")):
        left.axvline(limit, c=GREY, lw=0.8, ls=style, zorder=0)
    left.set(xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], title="Jaccard: mean and range")
    left.set_xlabel(f"Dissolved up to {DISSOLVED_JACCARD:g}, stable from {REPRODUCED_JACCARD:g}")
    shares = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, shares, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where each group's patients go, %", xlabel="Group in the other half's fit")
    figure.suptitle("Fits on two halves of the patients, compared on test patients")
    return figure
