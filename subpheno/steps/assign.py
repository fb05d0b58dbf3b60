"""Step 05: new patients to the frozen subphenotypes."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from subpheno.consensus.groups import labels_of
from subpheno.figures import external as plots
from subpheno.figures.style import MAX_LABS
from subpheno.preprocess import patient_means
from subpheno.report.words import outcome_heading, with_interval
from subpheno.schema.data import sample
from subpheno.schema.errors import about
from subpheno.schema.settings import AssignSettings, Workers
from subpheno.statistics.labs import lab_medians
from subpheno.statistics.risk import group_table
from subpheno.steps.drawing import Drawing, draw
from subpheno.steps.frozen import FrozenModel
from subpheno.steps.messages import log_groups
from subpheno.steps.parallel import sparing
from subpheno.store.code import read_loader
from subpheno.store.cohorts import read_cohort
from subpheno.store.files import digest, write_csv
from subpheno.store.outputs import publishing
from subpheno.store.results import EXTERNAL
from subpheno.validation.external import group_aurocs, side_by_side

log = logging.getLogger(__name__)
MAX_COMPARED = 50_000  # patients behind the lab medians and the AUROC: more are sampled


def assign(settings: AssignSettings) -> None:
    path, model = Path(settings.file), FrozenModel.load(settings.model_path, settings.edits.model)
    cohort = read_cohort(path, read_loader(settings.edits))
    with about(path):
        cohort, notes = model.conform(cohort, settings.accept_shift)
    assigned = model.assign(cohort, sparing(settings.workers, len(cohort.X)))
    if empty := int((~cohort.measured).sum()):
        notes.append(f"Patients with no measurement, and so no group: {empty:,}.")

    k, labels, described = model.k, labels_of(assigned["subphenotype"]), cohort.description
    y = np.full(len(labels), np.nan) if cohort.y is None else cohort.y
    judged = np.flatnonzero(cohort.measured & ~np.isnan(y))
    named = described if described.matched else model.description  # for the outcome
    groups = group_table(labels, y, judged, k, named.matched)
    rows = sample(np.arange(len(labels)), MAX_COMPARED)
    profile = lab_medians(patient_means(cohort.X[rows]), labels[rows], k, cohort.features)
    profile = side_by_side(model.frozen.profile, profile)
    compared = side_by_side(model.frozen.groups, groups)
    rows = sample(judged, MAX_COMPARED)
    aurocs = group_aurocs(assigned.iloc[rows], y[rows], cohort.patient[rows]) if len(rows) else None

    folder, name = EXTERNAL / path.stem, path.stem
    with publishing(
        folder / "comparison.json", described.synthetic or model.description.synthetic
    ) as outputs:
        outputs.record |= {
            "model": model.frozen.id,
            "inputs": digest(cohort.X, y),
            "settings": {"accept_shift": settings.accept_shift},
            "source": described.source,
            "k": k,
            "heading": outcome_heading(named),
            "matched": named.matched,
            "notes": notes,
            "groups": groups.to_dict("records"),
            "group_auroc": [] if aurocs is None else aurocs.to_dict("records"),
        }
        write_csv(outputs.path("assignments.csv"), cohort.table[["id"]].join(assigned))
        outputs.table("comparison.csv", compared)
        outputs.table("lab_profile.csv", profile)
        shown = profile[profile["feature"].isin(cohort.features[:MAX_LABS])]
        drawings = [
            Drawing(
                "groups", plots.groups, compared, {"name": name, "heading": outcome_heading(named)}
            ),
            Drawing("labs", plots.labs, shown, {"name": name}),
        ]
        draw(outputs, drawings, Workers(n_jobs=1))

    for note in notes:
        log.info(note)
    log_groups(groups, replace(named, synthetic=outputs.synthetic), name)
    if aurocs is not None:
        log.info("\nThe cohort that the model was fitted on:")
        log_groups(model.frozen.groups, model.description, "its test patients")
        log.info("")
        for row in aurocs.itertuples():
            chosen = "  (the model's k)" if row.k == k else ""
            log.info(
                f"Group AUROC at k = {row.k}: "
                f"{with_interval(row.auroc, row.low, row.high, '.3f')}{chosen}"
            )
    log.info(f"\nWrote {folder / 'assignments.csv'}.")
