"""Would the other hospital have found the same groups by itself?"""

import logging
import textwrap
import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from subpheno.analysis.external.comparison import NewCohort
from subpheno.analysis.interpretation.answers import LOST, NO, PARTLY, YES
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
from subpheno.words import known, listing

log = logging.getLogger(__name__)
READINGS = ("came back", "came back in part", "did not come back")


def matched_groups(
    frozen: np.ndarray, fresh: np.ndarray, summaries: np.ndarray, k: int
) -> pd.DataFrame:
    """A row a frozen group, once the `fresh` ones are paired with them: the Jaccard `overlap` of
    their patients, and the correlation of their mean normal scores in the [N, c] `summaries`."""
    counts = contingency_table(frozen, fresh, k)
    overlap = jaccard_indices(frozen, fresh, k)
    scores = pd.DataFrame(normal_scores(summaries))
    first, second = (scores.groupby(labels).mean().reindex(range(k)) for labels in (frozen, fresh))
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        correlation = first.corrwith(second, axis=1)
    table = {
        "group": group_names(k),
        "frozen_patients": counts.sum(axis=1),
        "fresh_patients": counts.sum(axis=0),
        "overlap": overlap,
        "profile_correlation": correlation.where(
            np.minimum(counts.sum(axis=0), counts.sum(axis=1)) >= SMALL_CELL
        ),
        "reading": np.select(
            [overlap >= REPRODUCED_JACCARD, overlap > DISSOLVED_JACCARD], READINGS[:2], READINGS[2]
        ),
    }
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    return pd.DataFrame(table).join(pd.DataFrame(shares, columns=group_names(k)))


def replication_answer(ari: float, table: pd.DataFrame) -> tuple[str, str]:
    by_reading = table.groupby("reading")["group"].agg(list)
    readings = "; ".join(f"{listing(by_reading[r])} {r}" for r in READINGS if r in by_reading)
    word = YES if (table["reading"] == READINGS[0]).all() else PARTLY
    word = NO if ari < LOST or READINGS[0] not in by_reading else word
    overall = {YES: "replicate", PARTLY: "replicate in part", NO: "do not replicate"}[word]
    return word, (
        f"The groups {overall}: a fresh fit to these patients agrees with the frozen model with an "
        f"ARI of {ari:.2f}, where 1 is identical and 0 is chance. {readings}."
    )


def replication_part(new: NewCohort) -> Part:
    model, cohort, k = new.model, new.cohort, new.model.k
    supervised = model.supervised and new.outcome[new.judged].varies
    rows = sample(new.judged if supervised else np.flatnonzero(cohort.measured), MAX_TRAINING)
    again = clone(model.estimator).set_params(n_clusters=k, k_min=k, k_max=k, zeros="values")
    outcome = new.outcome[rows] if supervised else no_outcome(len(rows))
    with errors_about(f"{new.name}, --replicate"):
        again.fit(X := cohort.X[rows], outcome, cohort.patient[rows], labels_only=True)
    frozen, course = new.labels[rows], trajectory_summaries(X)
    fresh = match_labels(again.labels_, frozen, k)
    summaries = np.hstack([patient_means(X), course["slope"], course["sd"]])
    table, ari = matched_groups(frozen, fresh, summaries, k), adjusted_rand_score(frozen, fresh)
    word, sentence = replication_answer(ari, table)
    if model.supervised and not supervised:
        sentence += (
            " The model learnt from an outcome and the fresh fit had none, which lowers agreement."
        )
    log.info(f"\n{textwrap.fill(sentence, 100)}")
    new.outputs.record |= {
        "replication_ari": ari,
        "replication": table.iloc[:, :6].to_dict("records"),
        "replication_summary": sentence,
    }
    new.answers.append([f"Do the groups replicate in {new.name}?", word, sentence])
    new.methods.append(
        f"The whole method was then fitted afresh to {len(rows):,} of them, with the same settings "
        f"and k = {k}{'' if supervised else ' and no outcome'}, and its groups were paired one to "
        "one with the frozen model's."
    )
    caption = (
        "Overlap is the share of the patients in either version of a group who are in both: it "
        f"came back from {REPRODUCED_JACCARD:g}, and did not up to {DISSOLVED_JACCARD:g}. The profile is the group's "
        "mean normal score in each measurement's level, change and spread, in these patients."
    )
    drawing = Drawing("replication", plot_replication, table)
    return [
        sentence,
        Picture.of(
            drawing, f"Replication: the frozen groups and a fresh fit in {new.name}", caption
        ),
    ]


def plot_replication(table: pd.DataFrame) -> Figure:
    figure, colours = new_figure(1.1 + 0.3 * len(table)), list(group_palette(len(table)).values())
    *bars, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.3))
    titles = {"overlap": "Overlap", "profile_correlation": "Correlation of profiles"}
    for axes, (column, title) in zip(bars, titles.items(), strict=True):
        values = table[column].to_numpy(float)
        drawn = axes.barh(table["group"], np.nan_to_num(values), 0.55, color=colours)
        axes.bar_label(
            drawn, [f"{v:.2f}" if known(v) else "n/e" for v in values], padding=2, size=7.5
        )
        axes.set(title=title, xlim=(-1.4 * (values < 0).any(), 1.25), ylim=(len(table) - 0.5, -0.5))
        axes.set_xticks([-1, 0, 1] if (values < 0).any() else [0, 0.5, 1])
    bars[0].axvline(REPRODUCED_JACCARD, c=GREY, lw=0.8, ls="--", zorder=0)
    bars[0].set_ylabel("Frozen group")
    heat_map(right, table.set_index("group")[list(table["group"])] * 100, "Blues", 0, 100, "{:.0f}")
    right.set(title="Where its patients go, %", xlabel="Group in the fresh fit")
    return figure
