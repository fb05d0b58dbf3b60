"""Step 04: the analyses, one module each, and the page that holds them."""

import logging
from typing import Any

from subpheno.figures.style import group_palette
from subpheno.report import findings as words
from subpheno.report import tables
from subpheno.report.methods import methods
from subpheno.report.page import Picture, Section, render_page
from subpheno.report.words import outcome_heading
from subpheno.schema.settings import InterpretSettings
from subpheno.statistics.risk import group_table
from subpheno.steps.drawing import draw
from subpheno.steps.interpret import earlier
from subpheno.steps.interpret.context import Captioned, Context, Part
from subpheno.steps.interpret.dynamic import dynamic
from subpheno.steps.interpret.predictive import predictive
from subpheno.steps.interpret.static import static
from subpheno.steps.parallel import sparing
from subpheno.store.code import read_loader
from subpheno.store.files import write_bytes
from subpheno.store.outputs import RESULTS, SYNTHETIC, publishing
from subpheno.store.results import INTERPRETATION, read_clustering, read_validation

log = logging.getLogger(__name__)


def interpret(settings: InterpretSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    findings, study = read_validation(clustering), clustering.study
    with publishing(INTERPRETATION, study.cohort.description.synthetic) as outputs:
        outputs.record |= {
            "inputs": clustering.record["id"],
            "settings": {"outcomes_from": settings.outcomes_from, "seed": settings.seed},
        }
        context = Context(clustering, settings, outputs)
        members = {stored.n: stored.record for stored in clustering.members}
        parts: dict[str, Part] = {
            "Patients": earlier.patients(context),
            "The choice of k": earlier.choice_of_k(context),
            "Who is in each group": static(context),
            "Over time": dynamic(context),
            "Recognising the groups": predictive(context),
            "Validation": earlier.validation(findings),
            "External cohorts": earlier.external(context),
            "Methods": [*methods(study, clustering.record, members, findings)],
        }
        drawings = [b.drawing for part in parts.values() for b in part if isinstance(b, Captioned)]
        pictures = draw(outputs, drawings, sparing(settings.workers, len(study.y)))
        sections = [
            Section(
                title,
                [
                    Picture(pictures[b.drawing.name], b.caption) if isinstance(b, Captioned) else b
                    for b in part
                ],
            )
            for title, part in parts.items()
            if part
        ]
        page = render_page(sections, **_answer(context, findings))
        write_bytes(outputs.path("report.html"), page.encode())
    log.info(f"The report: {(RESULTS / 'report.html').resolve()}")


def _answer(context: Context, findings: dict[str, Any] | None) -> dict[str, Any]:
    """The top of the page."""
    clustering, cohort = context.clustering, context.cohort
    about, units = cohort.description, dict(zip(cohort.features, cohort.units, strict=True))
    groups = group_table(
        clustering.labels, clustering.study.y, context.judged, context.k, about.matched
    )
    groups["description"] = [
        tables.describe(rows, units) for _, rows in context.contrasts.groupby("group", sort=False)
    ]
    context.outputs.table("tables/summary.csv", groups.assign(outcomes_from=context.whose))
    warnings = {
        f"{SYNTHETIC}.": about.synthetic,
        (
            "Cases were matched with controls, so no share on this page is an absolute risk."
        ): about.matched,
        (
            "Outcomes here include patients who trained the model, so the differences between "
            "groups are overstated."
        ): context.settings.outcomes_from == "all",
        (
            "Other software made representations, and nothing shows that it did not see the test "
            "patients."
        ): clustering.record["foreign"],
    }
    subtitle = (
        "Groups are numbered by the outcome's rate in development patients. Test patients took "
        "no part in making them."
    )
    if len(context.rows) < cohort.measured.sum():
        subtitle += f' In descriptions, "all patients" is a random sample of {len(context.rows):,}.'
    return {
        "title": f"{context.k} subphenotypes in {cohort.measured.sum():,} patients",
        "subtitle": (f"From {about.source}. " if about.source else "") + subtitle,
        "warnings": [text for text, applies in warnings.items() if applies],
        "groups": tables.groups(
            groups, f"{outcome_heading(about)}\n{context.whose}", about.matched
        ),
        "verdict": words.verdict(findings)
        if findings
        else "Not validated: 03_validate.py has not been run on these groups.",
        "colours": group_palette(context.k),
    }
