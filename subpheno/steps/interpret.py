"""Step 04: the report."""

import logging

from subpheno.analysis import Context
from subpheno.analysis.overview import write_report
from subpheno.settings import InterpretSettings
from subpheno.store.code import read_loader
from subpheno.store.files import write_bytes
from subpheno.store.results import (
    INTERPRETATION,
    RESULTS,
    publishing,
    read_clustering,
    read_validation,
    running,
)

log = logging.getLogger(__name__)


@running("04")
def interpret(settings: InterpretSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    findings = read_validation(clustering)
    with publishing(INTERPRETATION, clustering.study.cohort.description.synthetic) as outputs:
        context = Context(clustering, findings, settings, outputs)
        outputs.record |= {
            "inputs": clustering.record["id"],
            "settings": {
                "outcomes_from": "all" if context.everyone else "test",
                "seed": settings.seed,
            },
        }
        page = write_report(context)
        write_bytes(outputs.path("report.html"), page.encode())
    log.info(f"The report: {(RESULTS / 'report.html').resolve()}")
