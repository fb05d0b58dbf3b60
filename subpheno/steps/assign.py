"""Step 05: give new patients the frozen subphenotypes."""

import logging
import textwrap
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from subpheno.analysis.external.association import association_answer
from subpheno.analysis.external.cohorts import cohorts_part
from subpheno.analysis.external.comparison import NewCohort, groups_part, save_comparison
from subpheno.analysis.external.replication import replication_part
from subpheno.analysis.external.timing import timing_part
from subpheno.cohort.checks import check_saved_cohort
from subpheno.data import SYNTHETIC, Cohort
from subpheno.disclosure import format_patient_count
from subpheno.errors import errors_about
from subpheno.outcomes import new_outcome, no_outcome
from subpheno.outcomes.base import Outcome
from subpheno.parameters import Workers
from subpheno.patients import fingerprints, has_distinctive_values, has_enough_patients
from subpheno.report import Page, Section, drawings_of
from subpheno.report.manuscript import publish_report
from subpheno.report.page import PAGE, Layout, pack
from subpheno.report.style import draw
from subpheno.settings.analysis import AssignSettings
from subpheno.store.code import read_loader
from subpheno.store.datasets import read_cohort
from subpheno.store.externals import (
    check_model_is_current,
    development_fingerprints,
    external_inputs,
    external_name,
    relative_name,
)
from subpheno.store.files import read_json, write_bytes, write_csv, write_json
from subpheno.store.models import FrozenModel
from subpheno.store.results import EXTERNAL, INTERPRETATION, RESULTS, publishing, running
from subpheno.words import format_count

log = logging.getLogger(__name__)


@running("05")
def assign(settings: AssignSettings) -> None:
    """Assign a cohort, compare it with the model's own, and add it to the study's report."""
    path = Path(settings.file)
    model = FrozenModel.load(settings.model_path, settings.edits.model, settings.cuda)
    check_model_is_current(model.id, Path(settings.model_path))
    loader = read_loader(settings.edits)
    development = development_fingerprints(model.id, loader)
    given = read_cohort(path, loader)
    with errors_about(path):
        outcome = new_outcome(given, model.estimator.outcome_)
        cohort, notes = model.conform(given, settings.accept_shift)
    check_saved_cohort(given, outcome, path, fitting=False)
    outcome, is_own, own_notes = _without_fitted_outcomes(cohort, outcome, development)
    notes += own_notes
    workers = settings.workers
    model.estimator.set_params(n_jobs=workers.n_jobs or 1, scheduler=workers.scheduler)
    assignments, posteriors = model.estimator.assign_with_probabilities(cohort.X)
    notes += _further_notes(model, given, cohort, outcome)
    for note in notes:
        log.info(note)

    name = external_name(path)
    folder = EXTERNAL / name
    is_reportable = has_enough_patients(cohort.patient[cohort.measured])
    synthetic = cohort.description.synthetic or model.description.synthetic
    with publishing(folder / "comparison.json", synthetic) as outputs:
        outputs.record |= {
            "model": model.id,
            "file": relative_name(path),
            "depends_on": external_inputs(model.id, Path(settings.model_path), path),
            "settings": {
                "accept_shift": settings.accept_shift,
                "replicate": settings.replicate,
                "over_time": settings.over_time,
                **asdict(settings.comparing),
            },
            "source": cohort.description.source,
            "k": model.k,
            "notes": notes,
            "described": is_reportable,
        }
        write_csv(outputs.path("assignments.csv"), cohort.table[["id"]].join(assignments))
        if model.from_mixtures:
            write_csv(outputs.path("probabilities.csv"), cohort.table[["id"]].join(posteriors))
        new = NewCohort(name, model, cohort, outcome, assignments, settings, outputs, is_own)
        save_comparison(new)
        if is_reportable:
            _answer_association(new)
        sections = []
        if settings.replicate:
            sections.append(Section(f"Replication in {new.name}", replication_part(new)))
        if settings.over_time:
            with errors_about(settings.model_path):
                followed = model.follow(cohort, given.X.shape[1])
            ids = cohort.table["id"].to_numpy()[followed["id"]]
            write_csv(outputs.path("over_time.csv"), followed.assign(id=ids))
            if is_reportable:
                part = timing_part(new, followed, given)
                sections.append(Section(f"Prediction of the groups over time in {new.name}", part))
        if is_reportable:
            _write_page(new, notes, sections)

    page_note = ", and report.html beside it" if is_reportable else ""
    log.info(f"\nWrote {folder / 'assignments.csv'}{page_note}.")
    has_report = INTERPRETATION.exists() and (RESULTS / PAGE).exists()
    if has_report and read_json(INTERPRETATION)["inputs"] == model.id:
        publish_report()


def _without_fitted_outcomes(
    cohort: Cohort, outcome: Outcome, development: np.ndarray
) -> tuple[Outcome, bool, list[str]]:
    """Hide the outcomes of patients whom the model was fitted on, which validate nothing.

    Also returns whether most of the cohort are such patients, and a note that says what was done.
    """
    hashes = fingerprints(cohort.X)
    is_fitted = np.isin(hashes, development) & cohort.measured
    # A record with few values may equal another patient's by chance.
    if not np.isin(development, hashes).all():
        is_fitted[is_fitted] = has_distinctive_values(cohort.X[is_fitted])
    if is_fitted.sum() > cohort.measured.sum() / 2:
        note = (
            "These are the study's own patients, so their outcomes are not analysed here. The "
            "main report gives them."
        )
        return no_outcome(len(outcome)), True, [note]
    if not (is_fitted.any() and outcome.present):
        return outcome, False, []
    y = outcome.y.astype(float)
    y[is_fitted] = np.nan
    note = (
        f"The outcomes of {format_patient_count(is_fitted.sum())} patients are not analysed, "
        "because the model was fitted on them."
    )
    return replace(outcome, y=y), False, [note]


def _answer_association(new: NewCohort) -> None:
    """Record and print whether the association with the outcome holds in the new cohort."""
    answer = association_answer(new)
    if answer is None:
        return
    question = f"Does the association with the outcome hold in {new.name}?"
    new.answers.append([question, answer.conclusion.value, answer.evidence])
    new.outputs.record["association"] = answer.conclusion.name.lower()
    if answer.caveat:
        new.headline.append(answer.caveat)
        log.info(f"\n{textwrap.fill(answer.caveat, 100)}")


def _further_notes(
    model: FrozenModel, given: Cohort, cohort: Cohort, outcome: Outcome
) -> list[str]:
    """`given` is the cohort as it was read, and `cohort` as it was laid out for the model."""
    notes = []
    if not cohort.measured.all():
        notes.append(
            f"No group is given to {format_count((~cohort.measured).sum(), 'patient')} with no "
            "measurement."
        )
    if model.estimator.confidence_model_ is None and not model.from_mixtures:
        notes.append(
            "The model is from an earlier version, so its confidence is a similarity and not a "
            "probability."
        )
    if outcome.survival is not None and given.X.shape[1] > model.estimator.n_steps_:
        notes.append("Times to the outcome count from the end of this cohort's own, longer window.")
    return notes


def _write_page(new: NewCohort, notes: list[str], further_sections: list[Section]) -> None:
    """The cohort's own page, whose sections also join the study's report."""
    sections = [
        Section(
            "The study's own patients" if new.is_own else f"External cohort: {new.name}",
            groups_part(new, notes),
        ),
        *further_sections,
        Section(f"Characteristics of {new.name}", cohorts_part(new), supplement=True),
    ]
    page = Page(
        title=f"The {new.model.k} groups of a fitted model in {new.name}",
        subtitle="",
        k=new.model.k,
        sections=sections,
        warnings=[f"{SYNTHETIC}."] if new.outputs.synthetic else [],
        headline=" ".join(new.headline),
        answers=new.answers,
        methods=[" ".join(new.methods)],
    )
    draw(new.outputs, drawings_of(section.blocks for section in sections), Workers(n_jobs=1))
    write_json(new.outputs.path(PAGE), pack(page))
    write_bytes(new.outputs.path("report.html"), Layout.of(page, new.outputs.staging).html())
