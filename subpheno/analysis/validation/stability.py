"""The stability of the groups across the refits that `refits.py` makes, and its report."""

from enum import Enum
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

from subpheno.data import group_names
from subpheno.partitions import (
    DISSOLVED_JACCARD,
    REPRODUCED_JACCARD,
    contingency_table,
    jaccard_indices,
    match_labels,
)
from subpheno.report import Part, Picture, numbers_table
from subpheno.report.style import GREY, draw_intervals, group_palette, heat_map, new_figure
from subpheno.words import format_count, is_finite

HIGHLY_STABLE_JACCARD = 0.85


class Stability(Enum):
    """How stable one group is between halves. The values are the words that users read."""

    HIGHLY_STABLE = "highly stable"
    STABLE = "stable"
    DOUBTFUL = "doubtful"
    DISSOLVED = "dissolved"
    UNTESTED = "no test patients"

    @classmethod
    def from_jaccard(cls, jaccard: float | None) -> "Stability":
        """Grade a group by its mean Jaccard index, which is unknown if it has no test patients.

        >>> [Stability.from_jaccard(jaccard).name for jaccard in (0.85, 0.6, 0.55, 0.5, None)]
        ['HIGHLY_STABLE', 'STABLE', 'DOUBTFUL', 'DISSOLVED', 'UNTESTED']
        """
        if not is_finite(jaccard):
            return cls.UNTESTED
        if jaccard >= HIGHLY_STABLE_JACCARD:
            return cls.HIGHLY_STABLE
        if jaccard >= REPRODUCED_JACCARD:
            return cls.STABLE
        if jaccard > DISSOLVED_JACCARD:
            return cls.DOUBTFUL
        return cls.DISSOLVED


def group_stability(
    reference: np.ndarray, refits: list[tuple[np.ndarray, np.ndarray]], k: int
) -> pd.DataFrame:
    """Compare each group between refits to two halves, after matching both to the study's groups.

    Parameters
    ----------
    reference : ndarray of shape (n_patients,)
        The study's group for each patient.
    refits : list of pairs of ndarray of shape (n_patients,)
        For each split into halves, the labels that the two refits give the same patients.
    k : int
        The number of groups.

    Returns
    -------
    DataFrame
        One row for each `group`. It has the mean `jaccard` index between the two versions of the
        group, the `lowest` and `highest` index, and the `Stability` as `reading`. A column for each
        group follows, with the share of this group's patients whom the other refit puts there.
    """
    confusion = np.zeros((k, k))
    jaccards = []
    for first_labels, second_labels in refits:
        first = match_labels(first_labels, reference, k)
        second = match_labels(second_labels, reference, k)
        jaccards.append(jaccard_indices(first, second, k))
        counts = contingency_table(first, second, k)
        confusion += counts + counts.T

    has_patients = np.bincount(reference, minlength=k) > 0
    mean_jaccard = np.where(has_patients, np.mean(jaccards, axis=0), np.nan)
    table = pd.DataFrame(
        {
            "group": group_names(k),
            "jaccard": mean_jaccard,
            "lowest": np.min(jaccards, axis=0),
            "highest": np.max(jaccards, axis=0),
            "reading": [Stability.from_jaccard(jaccard).value for jaccard in mean_jaccard],
        }
    )
    shares = confusion / confusion.sum(axis=1, keepdims=True).clip(1)
    return table.join(pd.DataFrame(shares, columns=group_names(k)))


def split_half_stability(
    reference: np.ndarray, refits: list[tuple[np.ndarray, np.ndarray]], k: int
) -> dict[str, Any]:
    """Measure the agreement between refits to two halves, overall and for each group.

    Parameters
    ----------
    reference, refits, k
        As in `group_stability`.

    Returns
    -------
    dict
        The mean adjusted Rand index `ari` and normalised mutual information `nmi`, their values in
        each of the `reruns`, and the rows of `group_stability` as `groups`.
    """
    scores = pd.DataFrame(
        {
            "rerun": repeat,
            "ari": adjusted_rand_score(first, second),
            "nmi": normalized_mutual_info_score(first, second),
        }
        for repeat, (first, second) in enumerate(refits, start=1)
    )
    return {
        "ari": scores["ari"].mean(),
        "nmi": scores["nmi"].mean(),
        "reruns": scores.to_dict("records"),
        "groups": group_stability(reference, refits, k).to_dict("records"),
    }


def groups_by_stability(findings: dict[str, Any]) -> dict[Stability, list[str]]:
    """List the names of the groups under each grade that occurs in the findings of step 03."""
    names: dict[Stability, list[str]] = {}
    for row in findings["stability"]["groups"]:
        grade = Stability.from_jaccard(row["jaccard"])
        names.setdefault(grade, []).append(row["group"])
    return names


def stability_sentence(findings: dict[str, Any]) -> str:
    """Describe the agreement between halves in the findings of step 03."""
    stability = findings["stability"]
    if "skipped" in stability:
        return f"Stability was not tested: {stability['skipped']}."
    repeats = format_count(len(stability["reruns"]), "halving")
    grades = " ".join(
        f"{grade.value.capitalize()}: {', '.join(names)}."
        for grade, names in groups_by_stability(findings).items()
    )
    return (
        f"Fitted afresh on two disjoint halves of the development patients ({repeats}), the groups "
        f"agree with a refit ARI of {stability['ari']:.2f} and NMI of {stability['nmi']:.2f}, "
        f"where 1 is identical. {grades}"
    )


def sites_sentence(findings: dict[str, Any]) -> str:
    """Describe the agreement at held-out sites, or return "" if no site was held out."""
    sites = findings["sites"]
    if not sites:
        return ""
    worst = min(sites, key=lambda row: row["ari"])
    ari_range = f"{worst['ari']:.2f} ({worst['site']})"
    if len(sites) > 1:
        best = max(sites, key=lambda row: row["ari"])
        ari_range += f" to {best['ari']:.2f} ({best['site']})"
    return (
        "Fitted without a site, the method gives that site's patients the study's groups with an "
        f"ARI of {ari_range}."
    )


def refits_part(findings: dict[str, Any]) -> Part:
    """Build the part of the report on the refits, from the findings of step 03."""
    caption = "Each refit starts again from the raw values."
    blocks: Part = [
        stability_sentence(findings),
        Picture("stability", "The groups in refits on two halves of the patients", caption),
    ]
    if sites := findings["sites"]:
        columns = {"site": ("Site", ""), "patients": ("Patients", ","), "ari": ("ARI", ".2f")}
        title = "The groups when a site is held out"
        blocks.append(numbers_table(pd.DataFrame(sites), columns, title, sites_sentence(findings)))
    return blocks


def plot_stability(table: pd.DataFrame) -> Figure:
    """Draw the result of `group_stability`: the Jaccard indices and the confusion matrix."""
    k = len(table)
    figure = new_figure(1.5 + 0.27 * k)
    left, right = figure.subplots(1, 2, width_ratios=(1, 1.3))

    colours = list(group_palette(k).values())
    draw_intervals(left, table["group"], table[["jaccard", "lowest", "highest"]], colours)
    left.axvline(DISSOLVED_JACCARD, c=GREY, lw=0.8, ls=":", zorder=0)
    left.axvline(REPRODUCED_JACCARD, c=GREY, lw=0.8, ls="--", zorder=0)
    left.set(xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], title="Jaccard: mean and range")
    left.set_xlabel(f"Dissolved up to {DISSOLVED_JACCARD:g}, stable from {REPRODUCED_JACCARD:g}")

    percentages = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, percentages, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where each group's patients go, %", xlabel="Group in the other half's fit")
    figure.suptitle("Fits on two halves of the patients, compared on test patients")
    return figure
