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
from subpheno.words import format_count, is_finite, listing

HIGHLY_STABLE_JACCARD = 0.85


class Stability(Enum):
    """How stable one group is between halves. The values are saved in the results."""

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


GRADE_PHRASES = {
    Stability.HIGHLY_STABLE: "highly reproducible",
    Stability.STABLE: "reproducible",
    Stability.DOUBTFUL: "of doubtful reproducibility",
    Stability.DISSOLVED: "not reproduced",
    Stability.UNTESTED: "absent from the test patients",
}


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
    repeats = format_count(len(stability["reruns"]), "random split")
    grades = [
        f"{listing(names)} {'was' if len(names) == 1 else 'were'} {GRADE_PHRASES[grade]}"
        for grade, names in groups_by_stability(findings).items()
    ]
    return (
        f"The method was fitted separately to two halves of the development set ({repeats}). In "
        f"test patients, the two fits agreed with an adjusted Rand index of {stability['ari']:.2f} "
        f"and a normalised mutual information of {stability['nmi']:.2f}, where 1 is perfect "
        f"agreement. {'; '.join(grades)}."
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
        "When each site was left out of the fit in turn, its patients' groups agreed with those "
        f"of the main analysis with an ARI of {ari_range}."
    )


def refits_part(findings: dict[str, Any]) -> Part:
    """Build the part of the report on the refits, from the findings of step 03."""
    caption = (
        "The left panel shows the Jaccard index, which is the share of the patients in either "
        f"version of a group who are in both. An index of {REPRODUCED_JACCARD:g} or more counts as "
        f"reproduced, and one of {DISSOLVED_JACCARD:g} or less as not reproduced. The right panel "
        "shows how one fit assigns the patients of each group of the other."
    )
    blocks: Part = [
        stability_sentence(findings),
        Picture(
            "stability", "Reproducibility of each group between halves of the patients", caption
        ),
    ]
    if sites := findings["sites"]:
        columns = {"site": ("Site", ""), "patients": ("Patients", ","), "ari": ("ARI", ".2f")}
        title = "Reproducibility when a site is held out"
        blocks.append(
            numbers_table(
                pd.DataFrame(sites),
                columns,
                title,
                f"{sites_sentence(findings)} ARI, adjusted Rand index.",
            )
        )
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
    left.set(
        xlim=(0, 1.03), xticks=[0, 0.25, 0.5, 0.75, 1], xlabel="Jaccard index (mean and range)"
    )

    percentages = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, percentages, "Blues", 0, 100, "{:.0f}")
    right.set(title="Percentage of each group", xlabel="Group in the fit to the other half")
    return figure
