"""Steps 01 to 04 in a row, on the user's data or on a demo."""

import logging
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from subpheno.settings.analysis import RunSettings
from subpheno.settings.files import DataFiles, Edits
from subpheno.settings.sources import CohortSettings
from subpheno.steps.cluster import consensus_clustering
from subpheno.steps.cohort import build_cohort
from subpheno.steps.interpret import interpret
from subpheno.steps.represent import get_representations
from subpheno.steps.validate import validate

log = logging.getLogger(__name__)
DEMO = Path("demo")
DEFAULT_DATASET = Path(DataFiles.input_path, DataFiles.filename_data)


def run_study(settings: RunSettings) -> None:
    """Run the steps on the dataset. If none was named and none is there, run them on the demo."""
    files = settings.represent.files
    edits = settings.represent.edits
    if settings.file:
        given = Path(settings.file)
        files = replace(files, input_path=str(given.parent), filename_data=given.name)
    path = Path(files.input_path, files.filename_data)
    if settings.file or path != DEFAULT_DATASET or path.exists():
        _run_steps(settings, files, edits)
        return

    log.info(f"There is no {path}, so this is the demo, in {DEMO}/.")
    # The demo is a plain pickle, whatever utils.py has been edited to read.
    edits = Edits(model=str(Path(edits.model).resolve()) if edits.model else None)
    DEMO.mkdir(exist_ok=True)
    with chdir(DEMO):
        if not path.exists():
            log.info("\n== 00: the cohort")
            build_cohort(CohortSettings(source="demo"))
        _run_steps(settings, files, edits)


def _run_steps(settings: RunSettings, files: DataFiles, edits: Edits) -> None:
    log.info("\n== 01: representations")
    get_representations(replace(settings.represent, files=files, edits=edits))
    log.info("\n== 02: consensus")
    consensus_clustering(replace(settings.cluster, files=files, edits=edits))
    log.info("\n== 03: validation")
    validate(replace(settings.validate, edits=edits))
    log.info("\n== 04: interpretation")
    interpret(replace(settings.interpret, edits=edits))
