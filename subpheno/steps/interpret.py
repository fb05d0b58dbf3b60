"""Step 04: the report."""

from dataclasses import asdict

from threadpoolctl import threadpool_limits

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.overview import build_report
from subpheno.report.manuscript import publish_report
from subpheno.report.page import PAGE, pack
from subpheno.settings.analysis import InterpretSettings
from subpheno.store.clustering import read_clustering, read_validation
from subpheno.store.code import read_loader
from subpheno.store.files import write_json
from subpheno.store.results import INTERPRETATION, publishing, running


@running("04")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def interpret(settings: InterpretSettings) -> None:
    """Run every analysis of the groups, and write the report and the manuscript files."""
    clustering = read_clustering(read_loader(settings.edits))
    findings = read_validation(clustering)
    synthetic = clustering.study.cohort.description.synthetic
    with publishing(INTERPRETATION, synthetic) as outputs:
        context = Context(clustering, findings, settings, outputs)
        outputs.record["inputs"] = clustering.record["id"]
        outputs.record["settings"] = {
            "outcomes_from": "all" if context.reports_all_outcomes else "test",
            "seed": settings.seed,
            "group_names": settings.group_names,
            "table_rows": settings.table_rows,
            **asdict(settings.comparing),
            **asdict(settings.trial),
        }
        write_json(outputs.path(PAGE), pack(build_report(context)))
    publish_report()
