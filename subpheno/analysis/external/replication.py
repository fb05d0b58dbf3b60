"""Replication: whether fitting the method to a new cohort gives the frozen model's groups."""

import logging
import textwrap
import warnings
from enum import Enum

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from subpheno import __version__
from subpheno.analysis.external.comparison import NewCohort
from subpheno.analysis.interpretation.answers import ARI_SCALE, NOT_REPRODUCED_ARI, Conclusion
from subpheno.analysis.validation.refits import same_kind
from subpheno.data import group_names
from subpheno.errors import errors_about
from subpheno.outcomes import no_outcome
from subpheno.partitions import (
    DISSOLVED_JACCARD,
    REPRODUCED_JACCARD,
    contingency_table,
    jaccard_indices,
    match_labels,
)
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture
from subpheno.report.style import GREY, group_palette, heat_map, new_figure
from subpheno.sampling import MAX_TRAINING, sample
from subpheno.summaries import normal_scores, patient_means, trajectory_summaries
from subpheno.words import is_finite, listing

log = logging.getLogger(__name__)


class Replication(Enum):
    """How well one group replicates. The values are the words that users read."""

    FULL = "reproduced"
    PARTIAL = "partly reproduced"
    NONE = "not reproduced"

    @classmethod
    def from_jaccard(cls, jaccard: float) -> "Replication":
        """Grade a group by the Jaccard index between its frozen and its refitted version.

        >>> [Replication.from_jaccard(jaccard).name for jaccard in (0.6, 0.55, 0.5)]
        ['FULL', 'PARTIAL', 'NONE']
        """
        if jaccard >= REPRODUCED_JACCARD:
            return cls.FULL
        if jaccard > DISSOLVED_JACCARD:
            return cls.PARTIAL
        return cls.NONE


def compare_groups(
    frozen: np.ndarray, refitted: np.ndarray, summaries: np.ndarray, k: int
) -> pd.DataFrame:
    """Compare each group of the frozen model with its counterpart in a refit.

    Parameters
    ----------
    frozen : ndarray of shape (n_patients,)
        The groups that the frozen model gives.
    refitted : ndarray of shape (n_patients,)
        The groups that the refit gives, numbered to match `frozen`.
    summaries : ndarray of shape (n_patients, n_summaries)
        Summaries of the measurements. A group's profile is its mean normal score in each of them.
    k : int
        The number of groups.

    Returns
    -------
    DataFrame
        One row for each `group`. It has the sizes of the two versions, their Jaccard index as
        `overlap`, their `profile_correlation`, and the `Replication` as `reading`. A column for
        each group follows, with the share of this group's patients whom the refit puts there.
    """
    counts = contingency_table(frozen, refitted, k)
    frozen_sizes = counts.sum(axis=1)
    refitted_sizes = counts.sum(axis=0)
    jaccards = jaccard_indices(frozen, refitted, k)

    scores = pd.DataFrame(normal_scores(summaries))
    frozen_profiles = scores.groupby(frozen).mean().reindex(range(k))
    refitted_profiles = scores.groupby(refitted).mean().reindex(range(k))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        correlation = frozen_profiles.corrwith(refitted_profiles, axis=1)
    is_large_enough = np.minimum(frozen_sizes, refitted_sizes) >= SMALL_CELL

    table = pd.DataFrame(
        {
            "group": group_names(k),
            "frozen_patients": frozen_sizes,
            "fresh_patients": refitted_sizes,
            "overlap": jaccards,
            "profile_correlation": correlation.where(is_large_enough),
            "reading": [Replication.from_jaccard(jaccard).value for jaccard in jaccards],
        }
    )
    shares = counts / frozen_sizes[:, None].clip(1)
    return table.join(pd.DataFrame(shares, columns=group_names(k)))


def replication_answer(ari: float, table: pd.DataFrame) -> tuple[Conclusion, str]:
    """Answer whether the groups replicate, from the ARI and the result of `compare_groups`."""
    groups: dict[Replication, list[str]] = {grade: [] for grade in Replication}
    for row in table.itertuples():
        groups[Replication.from_jaccard(row.overlap)].append(row.group)

    n_replicated = len(groups[Replication.FULL])
    if ari < NOT_REPRODUCED_ARI or n_replicated == 0:
        conclusion = Conclusion.NO
    elif n_replicated < len(table):
        conclusion = Conclusion.PARTLY
    else:
        conclusion = Conclusion.YES
    clauses = [
        f"{listing(names)} {'was' if len(names) == 1 else 'were'} {grade.value}"
        for grade, names in groups.items()
        if names
    ]
    evidence = (
        "When the method was fitted afresh to these patients, its groups agreed with those of the "
        f"original model with an adjusted Rand index of {ari:.2f}, {ARI_SCALE}. "
        f"{'; '.join(clauses)}."
    )
    return conclusion, evidence


def replication_part(new: NewCohort) -> Part:
    """Refit the method to the new cohort, record the result, and build its part of the report."""
    k = new.model.k
    learnt_from_outcome = new.model.supervised and not new.model.from_mixtures
    supervised = learnt_from_outcome and new.outcome[new.outcome_rows].varies
    eligible_rows = new.outcome_rows if supervised else np.flatnonzero(new.cohort.measured)
    rows = sample(eligible_rows, MAX_TRAINING)
    table, ari = _refit_and_compare(new, rows, supervised)

    conclusion, evidence = replication_answer(ari, table)
    if learnt_from_outcome and not supervised:
        evidence += (
            " The original model used an outcome and the new fit had none, which lowers agreement."
        )
    log.info(f"\n{textwrap.fill(evidence, 100)}")
    new.outputs.record |= {
        "replication_ari": ari,
        "replication": table.drop(columns=group_names(k)).to_dict("records"),
        "replication_conclusion": conclusion.name.lower(),
        "replication_summary": evidence,
    }
    new.answers.append([f"Are the same groups found in {new.name}?", conclusion.value, evidence])
    if conclusion is Conclusion.NO:
        new.headline.append(f"The groups were not reproduced in {new.name}.")
    settings = "the settings stored with the model"
    if not new.model.stores_settings:
        settings = "its default settings, because the model does not store its own"
    use_of_outcome = "" if supervised else " The outcome was not used in this fit."
    new.methods.append(
        f"We then derived {k} groups afresh from {len(rows):,} of these patients, using subpheno "
        f"{__version__} with {settings}, and paired them one to one with the original groups."
        f"{use_of_outcome}"
    )
    title = f"Replication of the groups in {new.name}"
    caption = (
        "The Jaccard index is the share of the patients in either version of a group who are in "
        f"both. An index of {REPRODUCED_JACCARD:g} or more counts as reproduced, and one of "
        f"{DISSOLVED_JACCARD:g} or less as not reproduced. A group's profile is its mean normal "
        "score in the level, slope and variability of each variable."
    )
    return [evidence, Picture.of(Drawing("replication", plot_replication, table), title, caption)]


def _refit_and_compare(
    new: NewCohort, rows: np.ndarray, supervised: bool
) -> tuple[pd.DataFrame, float]:
    """Fit the method to `rows`, and return the result of `compare_groups` and the overall ARI."""
    k = new.model.k
    X = new.cohort.X[rows]
    outcome = new.outcome[rows] if supervised else no_outcome(len(rows))
    refit = clone(new.model.estimator).set_params(n_clusters=k, k_min=k, k_max=k, zeros="values")
    refit.set_params(kind=same_kind(new.model.estimator.kind_, new.model.from_mixtures))
    with errors_about(f"{new.name}, --replicate"):
        refit.fit(X, outcome, new.cohort.patient[rows], labels_only=True)

    frozen = new.labels[rows]
    refitted = match_labels(refit.labels_, frozen, k)
    trajectory = trajectory_summaries(X)
    summaries = np.hstack([patient_means(X), trajectory["slope"], trajectory["sd"]])
    return compare_groups(frozen, refitted, summaries, k), adjusted_rand_score(frozen, refitted)


def plot_replication(table: pd.DataFrame) -> Figure:
    """Draw the Jaccard indices, correlations and confusion matrix from `compare_groups`."""
    figure = new_figure(1.1 + 0.3 * len(table))
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))
    _plot_bars(left, table, "overlap", "Jaccard index")
    left.axvline(REPRODUCED_JACCARD, c=GREY, lw=0.8, ls="--", zorder=0)
    left.set_ylabel("Original group")
    _plot_bars(middle, table, "profile_correlation", "Correlation of profiles")
    percentages = table.set_index("group")[list(table["group"])] * 100
    heat_map(right, percentages, "Blues", 0, 100, "{:.0f}")
    right.set(title="Percentage of each group", xlabel="Group in the new fit")
    return figure


def _plot_bars(axes: Axes, table: pd.DataFrame, column: str, title: str) -> None:
    """Draw a labelled bar for each group's value, which lies between -1 and 1."""
    k = len(table)
    values = table[column].to_numpy(float)
    colours = list(group_palette(k).values())
    bars = axes.barh(table["group"], np.nan_to_num(values), height=0.55, color=colours)
    labels = [f"{value:.2f}" if is_finite(value) else "n/e" for value in values]
    axes.bar_label(bars, labels, padding=2, size=7.5)
    axes.set(title=title, ylim=(k - 0.5, -0.5))
    if (values < 0).any():
        axes.set_xlim(-1.4, 1.25)
        axes.set_xticks([-1, 0, 1])
    else:
        axes.set_xlim(0, 1.25)
        axes.set_xticks([0, 0.5, 1])
