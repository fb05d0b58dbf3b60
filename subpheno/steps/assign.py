"""Step 05: new patients to the frozen subphenotypes."""

import logging
from dataclasses import asdict
from pathlib import Path

from subpheno.analysis.external.cohorts import cohorts_part
from subpheno.analysis.external.comparison import NewCohort, compare, groups_part
from subpheno.analysis.external.replication import replication_part
from subpheno.analysis.external.timing import timing_part
from subpheno.data import SYNTHETIC
from subpheno.errors import errors_about
from subpheno.outcomes import new_outcome
from subpheno.parallel import warm_up, within_memory
from subpheno.patients import BLOCK, has_enough_patients
from subpheno.report import Page, Section, drawings_of
from subpheno.report.manuscript import publish_report
from subpheno.report.page import PAGE, Layout, pack
from subpheno.report.style import draw
from subpheno.settings import AssignSettings, Workers
from subpheno.store.code import read_loader
from subpheno.store.datasets import read_cohort
from subpheno.store.files import read_json, write_bytes, write_csv, write_json
from subpheno.store.models import FrozenModel
from subpheno.store.results import EXTERNAL, INTERPRETATION, RESULTS, publishing, running

log = logging.getLogger(__name__)
NEEDED = ("scipy.stats", "subpheno.assignment.classifier", "subpheno.method.encoding")  # by workers


@running("05")
def assign(settings: AssignSettings) -> None:
    path, model = (
        Path(settings.file),
        FrozenModel.load(settings.model_path, settings.edits.model, settings.cuda),
    )
    given = read_cohort(path, read_loader(settings.edits))
    if len(given.X) > BLOCK:
        warm_up(within_memory(settings.workers, len(given.X)), NEEDED)
    with errors_about(path):
        outcome = new_outcome(given, model.estimator.outcome_)
        cohort, notes = model.conform(given, settings.accept_shift)
    assigned = model.estimator.set_params(**asdict(settings.workers)).assign(cohort.X)
    if empty := int((~cohort.measured).sum()):
        notes.append(f"Patients with no measurement, and so no group: {empty:,}.")
    if model.estimator.certainty_ is None:
        notes.append(
            "The model is from an earlier version: its confidence is a similarity, and no "
            "probability."
        )
    if outcome.survival is not None and given.X.shape[1] > model.estimator.steps_:
        notes.append("Times to the outcome count from the end of this cohort's own, longer window.")
    for note in notes:
        log.info(note)

    folder, described = EXTERNAL / path.stem, has_enough_patients(cohort.patient[cohort.measured])
    synthetic = cohort.description.synthetic or model.description.synthetic
    with publishing(folder / "comparison.json", synthetic) as outputs:
        outputs.record |= {
            "model": model.id,
            "settings": {
                name: getattr(settings, name) for name in ("accept_shift", "replicate", "over_time")
            }
            | asdict(settings.comparing),
            "source": cohort.description.source,
            "k": model.k,
            "notes": notes,
            "described": described,
        }
        write_csv(outputs.path("assignments.csv"), cohort.table[["id"]].join(assigned))
        new = NewCohort(path.stem, model, cohort, outcome, assigned, settings, outputs)
        compare(new)
        sections = []
        if settings.replicate:
            sections.append(Section(f"Replication in {new.name}", replication_part(new)))
        if settings.over_time:
            with errors_about(settings.model_path):
                followed = model.follow(cohort, given.X.shape[1])
            ids = cohort.table["id"].to_numpy()[followed["id"]]
            write_csv(outputs.path("over_time.csv"), followed.assign(id=ids))
            if described:
                sections.append(
                    Section(f"Over time in {new.name}", timing_part(new, followed, given))
                )
        if described:
            _describe(new, notes, sections)
    log.info(
        f"\nWrote {folder / 'assignments.csv'}" + ", and report.html beside it" * described + "."
    )
    if (
        INTERPRETATION.exists()
        and read_json(INTERPRETATION)["inputs"] == model.id
        and (RESULTS / PAGE).exists()
    ):
        publish_report()


def _describe(new: NewCohort, notes: list[str], further: list[Section]) -> None:
    """The cohort's own page, which also joins the study's report."""
    sections = [
        Section(f"Other patients: {new.name}", groups_part(new, notes)),
        *further,
        Section(f"The cohort {new.name}", cohorts_part(new), supplement=True),
    ]
    page = Page(
        title=f"The {new.model.k} groups of a frozen model in {new.name}",
        subtitle="",
        k=new.model.k,
        sections=sections,
        warnings=[f"{SYNTHETIC}."] * new.outputs.synthetic,
        answers=new.answers,
        methods=[" ".join(new.methods)],
    )
    draw(new.outputs, drawings_of(section.blocks for section in sections), Workers(n_jobs=1))
    write_json(new.outputs.path(PAGE), pack(page))
    write_bytes(new.outputs.path("report.html"), Layout.of(page, new.outputs.staging).html())
