"""What did the study find? The top of the report, and the order of its parts."""

from itertools import compress

import pandas as pd

from subpheno.analysis.clustering.agreement import choice_part
from subpheno.analysis.clustering.embedding import embedding_part
from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.answers import opening
from subpheno.analysis.interpretation.flow import attrition_part, flow_part
from subpheno.analysis.interpretation.kdigo import kdigo_part
from subpheno.analysis.interpretation.labs import (
    contrasts,
    contrasts_part,
    describe,
    trajectories_part,
)
from subpheno.analysis.interpretation.profile import later_part, profile_part
from subpheno.analysis.interpretation.recognition import start_recognition
from subpheno.analysis.interpretation.risk import adjusters, outcomes_part, reference_group
from subpheno.analysis.interpretation.survival import course_part
from subpheno.analysis.interpretation.treatment import treatment_part
from subpheno.analysis.validation.audit import audit_part
from subpheno.analysis.validation.baselines import baselines_part
from subpheno.analysis.validation.gaps import gaps_part
from subpheno.analysis.validation.refits import refits_part
from subpheno.data import SYNTHETIC
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import group_table
from subpheno.report import Note, Page, Section, Table, drawings_of, groups_table
from subpheno.report.checklist import checklist
from subpheno.report.methods import methods
from subpheno.report.style import draw, start_drawing
from subpheno.settings import Workers
from subpheno.store.members import shared_record
from subpheno.words import listing, readable_names


def compose(context: Context) -> Page:
    """Run every analysis and save its tables and figures. Clinical content comes first."""
    clustering, cohort, findings = context.clustering, context.cohort, context.findings
    study = clustering.study
    adjusters(cohort.table, context.settings.comparing.adjust_for)  # to refuse before the wait
    reference_group(context.settings.comparing.reference, context.k)
    recognition = start_recognition(context)
    contrasted = contrasts(
        context.means,
        context.summaries,
        context.labels,
        context.k,
        cohort.features,
        context.patient,
    )
    main = {
        "Who the groups are": [
            *flow_part(context),
            *profile_part(context),
            *contrasts_part(contrasted),
        ],
        "Their course": [*trajectories_part(context, contrasted), *kdigo_part(context)],
        "Their outcomes": [*outcomes_part(context), *course_part(context), *later_part(context)],
        "Treatment by group": treatment_part(context),
    }
    supplement = {"The choice of k": [*choice_part(context), *embedding_part(context)]}
    if findings:
        supplement["Gaps and refits"] = [*gaps_part(findings), *refits_part(findings)]
        supplement["Baselines and audit"] = [
            *baselines_part(findings, study.outcome),
            *audit_part(findings),
        ]
    drawn = start_drawing(
        context.outputs, drawings_of([*main.values(), *supplement.values()]), context.workers
    )
    supplement["Recognising the groups"] = recognition()
    draw(context.outputs, drawings_of([supplement["Recognising the groups"]]), Workers(n_jobs=1))
    drawn()
    supplement["The data"] = attrition_part(context)
    if context.locked:
        supplement["The data"].append(
            Note(f"What more columns would show. {' '.join(context.locked)}")
        )
    sections = [Section(title, part) for title, part in main.items()]
    sections += [Section(title, part, supplement=True) for title, part in supplement.items()]
    members = {files.n: files.record for files in clustering.members}
    groups, glance = _glance(context, contrasted)
    return Page(
        subtitle=_subtitle(context),
        k=context.k,
        sections=sections,
        warnings=_warnings(context),
        glance=glance,
        methods=methods(study, clustering.record, members, findings, context.methods),
        checklist=checklist(bool(cohort.description.bin_hours), bool(findings)),
        **opening(context, groups),
    )


def _glance(context: Context, contrasted: pd.DataFrame) -> tuple[pd.DataFrame, Table]:
    study, cohort = context.clustering.study, context.cohort
    groups, tested = (
        group_table(context.clustering.labels, study.outcome, rows, context.k, study.cohort.patient)
        for rows in (context.judged, study.test)
    )
    columns = {f"{wording_of(study.outcome).heading}\n{context.whose}": groups}
    if context.everyone:
        columns["As a check\ntest patients alone"] = tested
        groups = groups.join(tested.iloc[:, 3:].add_prefix("test_"))
    units = dict(zip(cohort.features, cohort.units, strict=True))
    flags = list(compress(cohort.features, context.flags))
    groups["description"] = [
        describe(rows, units, flags) for _, rows in contrasted.groupby("group", sort=False)
    ]
    context.outputs.table("tables/summary.csv", groups.assign(outcomes_from=context.whose))
    caption = f"Numbered by {wording_of(study.supervision).ordering} in development patients."
    return groups, groups_table(groups, columns, study.outcome, "The groups at a glance", caption)


def _subtitle(context: Context) -> str:
    clustering, source = context.clustering, context.cohort.description.source
    text = f"From {source}. " * bool(source) + "Test patients took no part in making the groups."
    if clustering.study.supervision.present and clustering.out_of_bag:
        text += " Every patient's group comes from networks that never saw their outcome."
    elif clustering.study.outcome.present and clustering.out_of_bag:
        text += " Nor did any patient's outcome."
    if len(context.rows) < context.cohort.measured.sum():
        text += f' In descriptions, "all patients" is a random sample of {len(context.rows):,}.'
    return text


def _warnings(context: Context) -> list[str]:
    clustering, cohort = context.clustering, context.cohort
    warnings = [
        f"{SYNTHETIC}." * cohort.description.synthetic,
        wording_of(clustering.study.outcome).caveat(cohort),
    ]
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
    if accepted := shared_record(clustering.members).get("giveaways"):
        warnings.append(
            "Accepted with --accept_feature, though it all but gives the outcome or the treatment "
            f"away: {listing(readable_names(accepted))}."
        )
    return [warning for warning in warnings if warning]
