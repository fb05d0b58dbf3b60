"""How does a new cohort compare with the one that a model was fitted on, group by group?"""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.risk import compare_outcomes, comparisons_sentence
from subpheno.data import SYNTHETIC, Cohort
from subpheno.descriptive import feature_medians
from subpheno.method.consensus import labels_of
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import group_table
from subpheno.outcomes.base import Outcome
from subpheno.report import Drawing, Note, Part, Picture, Table, groups_table
from subpheno.report.style import INK, group_palette, new_figure, percent, shorten, wrap
from subpheno.report.terminal import log_groups
from subpheno.sampling import MAX_DESCRIBED, interval, resampling_weights, sample
from subpheno.settings import AssignSettings
from subpheno.store.files import digest
from subpheno.store.models import FrozenModel
from subpheno.store.results import Outputs
from subpheno.summaries import patient_means
from subpheno.words import counted, with_interval, with_readable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewCohort:
    """What step 05's analyses work on. They add to its `answers` and `methods`."""

    name: str
    model: FrozenModel
    cohort: Cohort  # laid out as the model's
    outcome: Outcome
    assigned: pd.DataFrame
    settings: AssignSettings
    outputs: Outputs
    answers: list[list[str]] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    @cached_property
    def labels(self) -> np.ndarray:
        return labels_of(self.assigned["subphenotype"])

    @cached_property
    def rows(self) -> np.ndarray:
        """The patients who are described."""
        return sample(np.flatnonzero(self.cohort.measured), MAX_DESCRIBED)

    @cached_property
    def judged(self) -> np.ndarray:
        """The patients with a known outcome."""
        return np.flatnonzero(self.cohort.measured & self.outcome.known)

    @cached_property
    def means(self) -> np.ndarray:
        return patient_means(self.cohort.X[self.rows])

    @cached_property
    def groups(self) -> pd.DataFrame:
        return group_table(
            self.labels, self.outcome, self.judged, self.model.k, self.cohort.patient
        )

    @cached_property
    def profile(self) -> pd.DataFrame:
        cohort, rows = self.cohort, self.rows
        return feature_medians(
            self.means, self.labels[rows], self.model.k, cohort.features, cohort.patient[rows]
        )

    @cached_property
    def accuracies(self) -> list[dict[str, Any]]:
        """A row a k. Labels rise with development risk, so a label is the group's score."""
        rows = sample(self.judged, MAX_DESCRIBED)
        if not len(rows):
            return []
        weights, outcome = resampling_weights(self.cohort.unit[rows], seed=0), self.outcome[rows]
        found = [
            (
                int(name[1:]),
                *interval(outcome.weighted_concordance(self._scores(name)[rows], weights)),
            )
            for name in self.assigned.filter(regex=r"^k\d+$")
            if self.model.supervised
            or (name == f"k{self.model.k}" and self.model.estimator.outcome_.present)
        ]
        return pd.DataFrame(found, columns=["k", outcome.key, "low", "high"]).to_dict("records")

    def _scores(self, column: str) -> np.ndarray:
        """Groups that were made with no outcome are ranked by their outcome in the study."""
        labels, study = labels_of(self.assigned[column]), self.model.estimator
        if self.model.supervised:
            return labels
        risks = study.groups_[study.outcome_.column]
        return risks.fillna(risks.mean()).to_numpy()[labels]


def side_by_side(original: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    both = [original.assign(cohort="original"), new.assign(cohort="new")]
    return pd.concat(both, ignore_index=True)


def compare(new: NewCohort) -> None:
    """Save and print the new cohort's groups beside the model's own."""
    original, outcome, outputs = new.model.estimator, new.outcome, new.outputs
    outputs.record |= {
        "inputs": digest(new.cohort.X, outcome.y),
        "heading": wording_of(outcome).heading,
        "groups": new.groups.to_dict("records"),
        f"group_{outcome.key if outcome.present else 'auroc'}": new.accuracies,
    }
    outputs.table("comparison.csv", side_by_side(original.groups_, new.groups))
    outputs.table("lab_profile.csv", side_by_side(original.profile_, new.profile))
    log_groups(new.groups, outcome, new.name)
    if new.accuracies:
        log.info("\nThe cohort that the model was fitted on:")
        log_groups(original.groups_, original.outcome_, _whose(new))
        log.info("")
    for row in new.accuracies:
        estimate = with_interval(row[outcome.key], row["low"], row["high"], ".3f")
        chosen = "  (the model's k)" * (row["k"] == new.model.k)
        log.info(f"Group {wording_of(outcome).measure} at k = {row['k']}: {estimate}{chosen}")
    for remark in filter(
        None, [wording_of(outcome).caveat(new.cohort), f"{SYNTHETIC}." * outputs.synthetic]
    ):
        log.info(remark)


def _whose(new: NewCohort) -> str:
    return "all its patients" if new.model.estimator.out_of_bag_ else "its test patients"


def groups_part(new: NewCohort, notes: list[str]) -> Part:
    original, outcome, about = new.model.estimator, new.outcome, new.cohort.description
    source = f", from {about.source}" * bool(about.source)
    who = counted(new.groups["size"].sum(), "patient") + source
    lines = [f"{who}, assigned by the frozen model."]
    new.methods.insert(0, f"The frozen model assigned the cohort {new.name}: {who}.")
    for row in new.accuracies:
        if row["k"] == new.model.k:
            estimate = with_interval(row[outcome.key], row["low"], row["high"])
            lines.append(f"{wording_of(outcome).measure} of the groups: {estimate}.")
    lines += ["These patients are synthetic."] * about.synthetic
    alike = original.outcome_.kind == outcome.kind and outcome.absolute and outcome.present
    options = {
        "name": new.name,
        "column": outcome.column * alike,
        "heading": wording_of(outcome).heading,
    }
    drawing = Drawing("groups", plot_groups, side_by_side(original.groups_, new.groups), options)
    caption = "Open marks are the original cohort, and filled ones the new."
    caption += (
        f" Original: {wording_of(original.outcome_).heading}, {_whose(new)}. New: {wording_of(outcome).heading}."
        * alike
    )
    title = f"The groups in {new.name}"
    blocks: Part = [
        " ".join(lines),
        *map(
            Note,
            filter(
                None,
                [
                    with_readable(" ".join(notes), new.cohort.features),
                    wording_of(outcome).caveat(new.cohort),
                ],
            ),
        ),
        Picture.of(drawing, f"{title} and in the original cohort", caption),
    ]
    if not len(rows := new.judged):
        return [*blocks, groups_table(new.groups, {}, outcome, title, "")]
    table, patient = new.cohort.table.iloc[rows], new.cohort.patient[rows]
    judged = Outcomes(outcome[rows], new.labels[rows], new.model.k, table, patient)
    cells, forest = compare_outcomes(judged, new.settings.comparing, about, new.name)
    cells.loc[-1] = ["Patients", *(f"{g.size:,} ({g.share:.0%})" for g in new.groups.itertuples())]
    caption = f"{comparisons_sentence(judged)} {forest.caption}"
    blocks.append(Table(cells.sort_index(), f"Outcomes by group in {new.name}", caption))
    return [*blocks, forest]


def plot_groups(table: pd.DataFrame, name: str, column: str, heading: str) -> Figure:
    """`column` is the outcome's, if the two cohorts have the same kind."""
    figure = new_figure(3.1, 7.2 if column else 4.5)
    grid = figure.subplots(1, 1 + bool(column), squeeze=False)[0]
    titles = ["Share of all patients", wrap(shorten(heading, 80), 44)]
    for axes, shown, title in zip(grid, ("share", column), titles, strict=False):
        paired_marks(axes, table, shown)
        axes.set_title(title)
        if shown != "mean":
            axes.yaxis.set_major_formatter(percent)
            axes.set_ylim(0)
    cohort_legend(figure, name)
    return figure


def paired_marks(axes: Axes, table: pd.DataFrame, column: str, size: float = 26) -> None:
    for cohort, rows in table.groupby("cohort"):
        colours, new = list(group_palette(len(rows)).values()), cohort == "new"
        x, fill = np.arange(len(rows)) + (0.16 if new else -0.16), colours if new else "white"
        if column != "share":
            axes.vlines(x, rows["low"], rows["high"], colours, lw=1)
        axes.scatter(x, rows[column], size, facecolors=fill, edgecolors=colours, zorder=3)
    axes.set(xticks=range(len(rows)), xticklabels=rows["group"], xlim=(-0.6, len(rows) - 0.4))


def cohort_legend(figure: Figure, name: str) -> None:
    handles = [Line2D([], [], marker="o", ls="", c=INK, mfc=fill) for fill in ("white", INK)]
    names = ["original cohort", f"new cohort: {shorten(name)}"]
    figure.legend(handles, names, loc="outside lower center", ncols=2)
