"""The groups in a new cohort, compared with those in the cohort to which the model was fitted."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.context import Outcomes
from subpheno.analysis.external.paired import cohort_legend, paired_marks, side_by_side
from subpheno.analysis.interpretation.regression import adjustment_table
from subpheno.analysis.interpretation.risk import compare_outcomes, format_outcome_tests
from subpheno.assignment.table import labels_of
from subpheno.data import SYNTHETIC, Cohort
from subpheno.descriptive import feature_medians
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import group_table
from subpheno.outcomes.base import Outcome
from subpheno.report import Drawing, Note, Part, Picture, Table, groups_table
from subpheno.report.style import new_figure, percent, shorten, wrap
from subpheno.report.terminal import log_groups
from subpheno.sampling import MAX_DESCRIBED, bootstrap_interval, bootstrap_weights, sample
from subpheno.settings.analysis import AssignSettings
from subpheno.store.models import FrozenModel
from subpheno.store.results import Outputs
from subpheno.summaries import patient_means, varying_features
from subpheno.words import format_count, format_interval, listing, with_readable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewCohort:
    """A cohort that a frozen model has assigned, with what the analyses of step 05 share.

    Attributes
    ----------
    name : str
        The name of the cohort.
    model : FrozenModel
        The model that assigned it.
    cohort : Cohort
        The patients, with the features and time steps that the model expects.
    outcome : Outcome
        Their outcomes.
    assigned : DataFrame
        One row for each patient, with their `subphenotype` and their group at every k.
    settings : AssignSettings
        The settings of step 05.
    outputs : Outputs
        Where the analyses write their results.
    is_own : bool
        Whether these are the patients whom the model was fitted on. They then have no `outcome`.
    headline : list of str
        The sentences that the analyses put first on the page, about a failure to replicate.
    answers : list of list of str
        The questions, short answers and evidence that the analyses add to the page.
    methods : list of str
        The sentences that the analyses add to the methods section.
    """

    name: str
    model: FrozenModel
    cohort: Cohort
    outcome: Outcome
    assigned: pd.DataFrame
    settings: AssignSettings
    outputs: Outputs
    is_own: bool = False
    headline: list[str] = field(default_factory=list)
    answers: list[list[str]] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    @cached_property
    def labels(self) -> np.ndarray:
        """The group of every patient, which is negative for a patient with no measurement."""
        return labels_of(self.assigned["subphenotype"])

    @cached_property
    def described_rows(self) -> np.ndarray:
        """The patients who have measurements, or a sample of them in a large cohort."""
        return sample(np.flatnonzero(self.cohort.measured), MAX_DESCRIBED)

    @cached_property
    def outcome_rows(self) -> np.ndarray:
        """The patients who have measurements and a known outcome."""
        return np.flatnonzero(self.cohort.measured & self.outcome.known)

    @cached_property
    def groups(self) -> pd.DataFrame:
        """The size and outcome of each group."""
        return group_table(
            self.labels, self.outcome, self.outcome_rows, self.model.k, self.cohort.patient
        )

    @cached_property
    def profile(self) -> pd.DataFrame:
        """The median of the patients' means, for each group and feature."""
        cohort = self.cohort
        rows = self.described_rows
        means = patient_means(cohort.X[rows])
        return feature_medians(
            means, self.labels[rows], self.model.k, cohort.features, cohort.patient[rows]
        )

    @cached_property
    def concordances(self) -> list[dict[str, Any]]:
        """How well the groups rank outcomes, with a 95% interval, as one record for each k."""
        rows = sample(self.outcome_rows, MAX_DESCRIBED)
        if len(rows) == 0:
            return []
        weights = bootstrap_weights(self.cohort.unit[rows], seed=0)
        outcome = self.outcome[rows]
        records = []
        for k, ranks in self.model.estimator.risk_ranks_.items():
            risk = ranks[labels_of(self.assigned[f"k{k}"])[rows]]
            estimate, low, high = bootstrap_interval(outcome.weighted_concordance(risk, weights))
            records.append({"k": k, outcome.key: estimate, "low": low, "high": high})
        return records

    @cached_property
    def is_reportable(self) -> np.ndarray:
        """[F] whether enough patients differ in each feature, in both cohorts, to describe it."""
        rows = self.described_rows
        X = self.cohort.X[rows]
        varies = varying_features(X, self.cohort.patient[rows])
        is_absent = np.isnan(X).all(axis=(0, 1))
        return self.model.estimator.ensemble_.scaler.informative & (varies | is_absent)

    @cached_property
    def profiles(self) -> pd.DataFrame:
        """Each group's medians of the reportable features in both cohorts, by display name."""
        k = self.model.k
        names = self.cohort.display_features * k  # A profile lists every feature for each group.
        tables = [self.model.estimator.profile_, self.profile]
        rows = np.tile(self.is_reportable, k)
        return side_by_side(*(table.assign(display_name=names)[rows] for table in tables))


def save_comparison(new: NewCohort) -> None:
    """Save and print the groups of the new cohort beside those of the original cohort."""
    original = new.model.estimator
    outcome = new.outcome
    measure_key = outcome.key if outcome.present else "auroc"
    new.outputs.record |= {
        "own_patients": new.is_own,
        "heading": wording_of(outcome).heading,
        "groups": new.groups.to_dict("records"),
        f"group_{measure_key}": new.concordances,
    }
    new.outputs.table("comparison.csv", side_by_side(original.groups_, new.groups))
    new.outputs.table("lab_profile.csv", new.profiles.drop(columns="display_name"))
    _log_comparison(new)


def _log_comparison(new: NewCohort) -> None:
    """Print the groups of both cohorts, and their concordance in the new one."""
    original = new.model.estimator
    wording = wording_of(new.outcome)
    log_groups(new.groups, new.outcome, new.name)
    if new.concordances:
        log.info("\nThe original cohort, to which the model was fitted:")
        log_groups(original.groups_, original.outcome_, _original_population(new))
        log.info("")
    for row in new.concordances:
        estimate = format_interval(row[new.outcome.key], row["low"], row["high"], ".3f")
        line = f"Group {wording.measure} at k = {row['k']}: {estimate}"
        if row["k"] == new.model.k:
            line += "  (the model's k)"
        log.info(line)
    if caveat := wording.caveat(new.cohort):
        log.info(caveat)
    if new.outputs.synthetic:
        log.info(f"{SYNTHETIC}.")


def _original_population(new: NewCohort) -> str:
    """Say from which patients of the original cohort the model's outcomes come."""
    return "all its patients" if new.model.estimator.out_of_bag_ else "its test patients"


def groups_part(new: NewCohort, notes: list[str]) -> Part:
    """Build the part of the report on the sizes and outcomes of the groups in a new cohort.

    Parameters
    ----------
    new : NewCohort
        The cohort. A sentence on its assignment is put at the start of its `methods`.
    notes : list of str
        Sentences that qualify the assignment.

    Returns
    -------
    Part
    """
    patients = format_count(new.groups["size"].sum(), "patient")
    if source := new.cohort.description.source:
        patients += f" from {source}"
    new.methods.insert(
        0, f"The fitted model was applied without change to {_cohort_phrase(new)} ({patients})."
    )

    blocks: Part = [_summary(new, patients)]
    if note := with_readable(" ".join(notes), new.cohort.features):
        blocks.append(Note(note))
    if caveat := wording_of(new.outcome).caveat(new.cohort):
        blocks.append(Note(caveat))
    blocks.append(_groups_picture(new))
    if len(new.outcome_rows) > 0:
        blocks += _outcome_blocks(new)
    else:
        blocks.append(groups_table(new.groups, {}, new.outcome, f"The groups in {new.name}", ""))
    return blocks


def _cohort_phrase(new: NewCohort) -> str:
    return "the study's own patients" if new.is_own else f"the external cohort {new.name}"


def _summary(new: NewCohort, patients: str) -> str:
    """Say who was assigned, and how well the groups rank their outcomes."""
    sentences = [f"The fitted model assigned groups to {_cohort_phrase(new)} ({patients})."]
    for row in new.concordances:
        if row["k"] == new.model.k:
            estimate = format_interval(row[new.outcome.key], row["low"], row["high"])
            sentences.append(f"The {wording_of(new.outcome).measure} of the groups is {estimate}.")
    if new.cohort.description.synthetic:
        sentences.append("These patients are synthetic.")
    return " ".join(sentences)


def _groups_picture(new: NewCohort) -> Picture:
    """Show the groups' sizes in both cohorts, and their outcomes if those are comparable."""
    original = new.model.estimator
    outcome = new.outcome
    heading = wording_of(outcome).heading
    caption = "Open circles show the original cohort, and filled circles the new one."
    outcome_column = None
    if outcome.present and outcome.absolute and outcome.kind == original.outcome_.kind:
        outcome_column = outcome.column
        original_heading = wording_of(original.outcome_).heading
        caption += f" The outcomes of the original cohort are those of {_original_population(new)}."
        if original_heading != heading:
            caption += f' They are the "{original_heading}".'
    options = {"name": new.name, "outcome_column": outcome_column, "heading": heading}
    drawing = Drawing("groups", plot_groups, side_by_side(original.groups_, new.groups), options)
    return Picture.of(drawing, f"The groups in {new.name} and in the original cohort", caption)


def _outcome_blocks(new: NewCohort) -> Part:
    """Build the table and the forest plot of outcomes by group."""
    rows = new.outcome_rows
    cohort = new.cohort
    outcomes = Outcomes(
        new.outcome[rows],
        new.labels[rows],
        new.model.k,
        cohort.table.iloc[rows],
        cohort.patient[rows],
    )
    options = new.settings.comparing
    adjusters = adjustment_table(cohort, rows, options.adjust_for)
    cells, forest = compare_outcomes(outcomes, adjusters, options.reference, new.name)
    sizes = [f"{group.size:,} ({group.share:.0%})" for group in new.groups.itertuples()]
    cells.loc[-1] = ["Patients", *sizes]  # Sorting by the index makes this the first row.
    caption = format_outcome_tests(outcomes)
    if len(adjusters.columns):
        caption += f" Adjusted estimates allow for {listing(list(adjusters))}."
    caption += f" {wording_of(new.outcome).requirement} CI, confidence interval."
    return [Table(cells.sort_index(), f"Outcomes by group in {new.name}", caption), forest]


def plot_groups(table: pd.DataFrame, name: str, outcome_column: str | None, heading: str) -> Figure:
    """Draw each group's share of the patients in both cohorts, and its outcome.

    Parameters
    ----------
    table : DataFrame
        The two cohorts' tables of groups, joined by `side_by_side`.
    name : str
        The name of the new cohort.
    outcome_column : str or None
        The column of the outcome, or None if the cohorts' outcomes cannot be compared.
    heading : str
        The title of the outcome's panel.
    """
    titles = {"share": "Share of all patients"}
    width = 4.5
    if outcome_column:
        titles[outcome_column] = wrap(shorten(heading, 80), 44)
        width = 7.2
    figure = new_figure(3.1, width)
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, (column, title) in zip(panels, titles.items(), strict=True):
        paired_marks(axes, table, column, with_intervals=column == outcome_column)
        axes.set_title(title)
        is_proportion = column != "mean"
        if is_proportion:
            axes.yaxis.set_major_formatter(percent)
            axes.set_ylim(0)
    cohort_legend(figure, name)
    return figure
