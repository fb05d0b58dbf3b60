"""What did the study find? The opening of the report, and the order of its parts."""

from typing import Any

import pandas as pd

from subpheno.analysis import Captioned, Context, Part
from subpheno.analysis.agreement import choice_part, embedding_part
from subpheno.analysis.course import course_part
from subpheno.analysis.external import external_part
from subpheno.analysis.labs import contrasts, contrasts_part, describe, trajectories_part
from subpheno.analysis.profile import profile_part
from subpheno.analysis.recognition import recognition_part
from subpheno.analysis.risk import ratios_part
from subpheno.analysis.validity import validation_part, verdict
from subpheno.data import SYNTHETIC
from subpheno.method.outcome import giveaways, group_table
from subpheno.parallel import within_memory
from subpheno.report import Block, Note, Picture, Section, Table, groups_table, render_page
from subpheno.report.methods import methods
from subpheno.report.style import draw, group_palette
from subpheno.report.words import listing, outcome_heading, sentence_case
from subpheno.sampling import MAX_JUDGED, sample


def write_report(context: Context) -> str:
    """Run every analysis, save its tables and figures, and return the page."""
    clustering, cohort = context.clustering, context.cohort
    contrasted = contrasts(
        context.means,
        context.summaries,
        context.labels,
        context.k,
        cohort.features,
        context.patient,
    )
    members = {files.n: files.record for files in clustering.members}
    parts: dict[str, Part] = {
        "Patients": _patients(context),
        "The choice of k": choice_part(context),
        "Who is in each group": [
            *contrasts_part(contrasted),
            *embedding_part(context),
            *profile_part(context),
            *ratios_part(context),
        ],
        "Over time": [*trajectories_part(context, contrasted), *course_part(context)],
        "Recognising the groups": recognition_part(context),
        "Validation": validation_part(context),
        "External cohorts": external_part(context),
        "Methods": [*methods(clustering.study, clustering.record, members, context.findings)],
    }
    drawings = [b.drawing for part in parts.values() for b in part if isinstance(b, Captioned)]
    pngs = draw(context.outputs, drawings, within_memory(context.settings.workers, len(cohort.X)))

    def placed(block: Block | Captioned) -> Block:
        if isinstance(block, Captioned):
            return Picture(pngs[block.drawing.name], block.caption)
        return block

    sections = [Section(title, list(map(placed, part))) for title, part in parts.items() if part]
    return render_page(sections, **_opening(context, contrasted))


def _opening(context: Context, contrasted: pd.DataFrame) -> dict[str, Any]:
    clustering, cohort, findings = context.clustering, context.cohort, context.findings
    about, units = cohort.description, dict(zip(cohort.features, cohort.units, strict=True))
    groups = group_table(clustering.labels, clustering.study.y, context.judged, context.k, cohort)
    columns = {f"{outcome_heading(about)}\n{context.whose}": groups}
    if context.everyone:
        tested = group_table(
            clustering.labels, clustering.study.y, clustering.study.test, context.k, cohort
        )
        columns["As a check\ntest patients alone"] = tested
        groups = groups.join(tested.loc[:, "patients":].add_prefix("test_"))
    by_group = contrasted.groupby("group", sort=False)
    groups["description"] = [describe(rows, units) for _, rows in by_group]
    context.outputs.table("tables/summary.csv", groups.assign(outcomes_from=context.whose))
    warnings = [f"{SYNTHETIC}."] * about.synthetic
    if about.matched:
        warnings.append(
            "Cases were matched with controls, so no share on this page is an absolute risk."
        )
    if context.everyone and not clustering.out_of_bag:
        warnings.append(
            "Outcomes here include patients who trained the model, so the differences between "
            "groups are overstated."
        )
    if clustering.record["foreign"]:
        warnings.append(
            "Other software made representations, and nothing shows that it did not see the test "
            "patients."
        )
    rows = sample(clustering.study.development, MAX_JUDGED)
    if found := giveaways(cohort.X[rows], clustering.study.y[rows]):
        names = listing([cohort.features[f] for f in found])
        warnings.append(
            f"Accepted with --accept_feature, though it all but gives the outcome away: {names}."
        )
    subtitle = (
        "Groups are numbered by the outcome's rate in development patients. Test patients took "
        "no part in making them."
    )
    if clustering.out_of_bag:
        subtitle += " Every patient's group comes from networks that never saw their outcome."
    if len(context.rows) < cohort.measured.sum():
        subtitle += f' In descriptions, "all patients" is a random sample of {len(context.rows):,}.'
    unchecked = "Not validated: 03_validate.py has not been run on these groups."
    return {
        "title": f"{context.k} subphenotypes in {cohort.measured.sum():,} patients",
        "subtitle": (f"From {about.source}. " if about.source else "") + subtitle,
        "warnings": warnings,
        "groups": groups_table(groups, columns, about.matched),
        "verdict": verdict(findings) if findings else unchecked,
        "colours": group_palette(context.k),
    }


def _patients(context: Context) -> Part:
    about = context.cohort.description
    if not about.attrition:
        return [Note("Attrition: not shown. It comes with a cohort built by 00_build_cohort.py.")]
    context.outputs.table("tables/attrition.csv", pd.DataFrame(about.attrition))
    steps = [
        (step["step"], _count(step["excluded"]) if i else "", _count(step["remaining"]))
        for i, step in enumerate(about.attrition)
    ]
    counts = [(sentence_case(reason), _count(n)) for reason, n in about.counts.items()]
    tables: Part = [
        Table(pd.DataFrame(steps, columns=["", "Excluded", "Remaining"])),
        Table(pd.DataFrame(counts, columns=["While reading the source", "Number"])),
    ]
    kept = ["all"] if about.settings.get("all_stays") else about.settings.get("keep")
    notes: Part = [f"Exclusions that were turned off: {', '.join(kept)}."] if kept else []
    return tables[: 1 + bool(counts)] + notes


def _count(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
