"""Step 04: the report."""

from dataclasses import asdict

from threadpoolctl import threadpool_limits

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.overview import compose
from subpheno.report.manuscript import publish_report
from subpheno.report.page import PAGE, pack
from subpheno.settings import InterpretSettings
from subpheno.store.clustering import read_clustering, read_validation
from subpheno.store.code import read_loader
from subpheno.store.files import write_json
from subpheno.store.results import INTERPRETATION, publishing, running


@running("04")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def interpret(settings: InterpretSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    findings, study = read_validation(clustering), clustering.study
    with publishing(INTERPRETATION, study.cohort.description.synthetic) as outputs:
        context = Context(clustering, findings, settings, outputs)
        chosen = {"outcomes_from": "all" if context.everyone else "test", "seed": settings.seed}
        outputs.record |= {
            "inputs": clustering.record["id"],
            "settings": chosen | asdict(settings.comparing) | asdict(settings.trial),
        }
        write_json(outputs.path(PAGE), pack(compose(context)))
    publish_report()
