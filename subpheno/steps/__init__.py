"""One short function a step: load, call, save. Here: steps 01 to 04 in a row."""

import logging
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from subpheno.settings import CohortSettings, DataFiles, Edits, RunSettings

log = logging.getLogger(__name__)
DEMO = Path("demo")


def run_study(settings: RunSettings) -> None:
    files, edits = settings.represent.files, settings.represent.edits
    if settings.file:
        files = replace(
            files,
            input_path=str(Path(settings.file).parent),
            filename_data=Path(settings.file).name,
        )
    path = Path(files.input_path, files.filename_data)
    if (
        settings.file
        or path.exists()
        or path != Path(DataFiles.input_path, DataFiles.filename_data)
    ):
        _run(settings, files, edits)
        return
    log.info(f"There is no {path}, so this is the demo, in {DEMO}/.")
    # The demo is a plain pickle, whatever utils.py has been edited to read.
    edits = Edits(model=edits.model and str(Path(edits.model).resolve()))
    DEMO.mkdir(exist_ok=True)
    with chdir(DEMO):
        if not path.exists():
            from subpheno.steps.events import build_cohort

            log.info("\n== 00: the cohort")
            build_cohort(CohortSettings(source="demo"))
        _run(settings, files, edits)


def _run(settings: RunSettings, files: DataFiles, edits: Edits) -> None:
    from subpheno.steps.cluster import consensus_clustering  # each step imports this module first
    from subpheno.steps.interpret import interpret
    from subpheno.steps.represent import get_representations
    from subpheno.steps.validate import validate

    log.info("\n== 01: representations")
    get_representations(replace(settings.represent, files=files, edits=edits))
    log.info("\n== 02: consensus")
    consensus_clustering(replace(settings.cluster, files=files, edits=edits))
    log.info("\n== 03: validation")
    validate(replace(settings.validate, edits=edits))
    log.info("\n== 04: interpretation")
    interpret(replace(settings.interpret, edits=edits))
