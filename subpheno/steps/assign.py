"""Step 05: new patients to the frozen subphenotypes."""

import logging
from dataclasses import asdict
from pathlib import Path

from subpheno.analysis.external import compare
from subpheno.errors import about
from subpheno.settings import AssignSettings
from subpheno.store.code import read_loader
from subpheno.store.datasets import read_cohort
from subpheno.store.files import write_csv
from subpheno.store.models import FrozenModel
from subpheno.store.results import EXTERNAL, publishing, running

log = logging.getLogger(__name__)


@running("05")
def assign(settings: AssignSettings) -> None:
    path, model = Path(settings.file), FrozenModel.load(settings.model_path, settings.edits.model)
    cohort = read_cohort(path, read_loader(settings.edits))
    with about(path):
        cohort, notes = model.conform(cohort, settings.accept_shift)
    assigned = model.estimator.set_params(**asdict(settings.workers)).assign(cohort.X)
    if empty := int((~cohort.measured).sum()):
        notes.append(f"Patients with no measurement, and so no group: {empty:,}.")
    for note in notes:
        log.info(note)

    folder = EXTERNAL / path.stem
    synthetic = cohort.description.synthetic or model.description.synthetic
    with publishing(folder / "comparison.json", synthetic) as outputs:
        outputs.record |= {
            "model": model.id,
            "settings": {"accept_shift": settings.accept_shift},
            "source": cohort.description.source,
            "k": model.k,
            "notes": notes,
        }
        write_csv(outputs.path("assignments.csv"), cohort.table[["id"]].join(assigned))
        compare(outputs, model, cohort, assigned, path.stem)
    log.info(f"\nWrote {folder / 'assignments.csv'}.")
