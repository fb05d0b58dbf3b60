"""The summary at the top of the report, and the order of its sections."""

from itertools import compress

import pandas as pd

from subpheno.analysis.clustering.agreement import choice_part
from subpheno.analysis.clustering.embedding import embedding_part
from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.alternative import alternative_part
from subpheno.analysis.interpretation.answers import report_opening
from subpheno.analysis.interpretation.characteristics import (
    characteristics_part,
    chosen_rows,
    exclusions_part,
    follow_up_part,
)
from subpheno.analysis.interpretation.flow import attrition_part, flow_part
from subpheno.analysis.interpretation.kdigo import kdigo_part
from subpheno.analysis.interpretation.labs import (
    contrasts_part,
    describe_group,
    study_contrasts,
    trajectories_part,
)
from subpheno.analysis.interpretation.recognition import start_recognition
from subpheno.analysis.interpretation.regression import adjustment_table, reference_group
from subpheno.analysis.interpretation.risk import outcomes_part
from subpheno.analysis.interpretation.standardised import standardised_means_part
from subpheno.analysis.interpretation.survival import survival_part
from subpheno.analysis.interpretation.treatment import study_arms, treatment_part
from subpheno.analysis.validation.audit import audit_part
from subpheno.analysis.validation.baselines import baselines_part
from subpheno.analysis.validation.stability import refits_part
from subpheno.analysis.validation.verdict import reconciliation, verdict_part
from subpheno.data import SYNTHETIC
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import group_table
from subpheno.parameters import Workers
from subpheno.report import Note, Page, Part, Section, Table, drawings_of, groups_table
from subpheno.report.checklist import checklist
from subpheno.report.methods import methods
from subpheno.report.style import draw, start_drawing
from subpheno.store.members import read_scaler, shared_record
from subpheno.words import listing, readable_names


def build_report(context: Context) -> Page:
    """Run every analysis, save its tables and figures, and return the report.

    The clinical content comes first, and the technical content follows as a supplement.
    """
    _check_options(context)
    wait_for_recognition = start_recognition(context)
    contrast_table = study_contrasts(context)
    main = _main_parts(context, contrast_table)
    supplement = _clustering_parts(context)

    # The workers draw these figures while this process draws the one that had to wait.
    drawings = drawings_of([*main.values(), *supplement.values()])
    wait_for_drawings = start_drawing(
        context.outputs, drawings, context.workers, context.group_names
    )
    recognition_part = wait_for_recognition()
    draw(context.outputs, drawings_of([recognition_part]), Workers(n_jobs=1), context.group_names)
    wait_for_drawings()

    supplement["Prediction of the groups from simple summaries"] = recognition_part
    supplement["Source data and exclusions"] = _data_part(context)
    sections = [Section(title, part) for title, part in main.items()]
    sections += [Section(title, part, supplement=True) for title, part in supplement.items()]

    clustering = context.clustering
    findings = context.findings
    member_records = {member.hidden_dim: member.record for member in clustering.members}
    groups, summary_table = _summarise_groups(context, contrast_table)
    return Page(
        subtitle=_subtitle(context),
        k=context.k,
        sections=sections,
        warnings=_warnings(context),
        glance=summary_table,
        methods=methods(
            clustering.study,
            clustering.record,
            member_records,
            read_scaler(clustering.members),
            findings,
            reconciliation(findings, clustering.record["kind"]) if findings else "",
            context.methods,
        ),
        checklist=checklist(clustering.record, context.cohort, bool(findings)),
        group_names=list(context.group_names.values()),
        **report_opening(context, groups),
    )


def _check_options(context: Context) -> None:
    """Raise an InputError for a flag that does not fit the study, before any slow work."""
    options = context.settings.comparing
    adjustment_table(context.clustering.study.cohort, context.outcome_rows, options.adjust_for)
    reference_group(options.reference, context.k)
    chosen_rows(context)
    study_arms(context)
    context.named("S1")


def _main_parts(context: Context, contrast_table: pd.DataFrame) -> dict[str, Part]:
    """Run the clinical analyses, and return the content of each section by its title."""
    characteristics = [*flow_part(context), *characteristics_part(context)]
    trajectories: Part = []
    if context.is_baseline:
        characteristics += [*standardised_means_part(context), *kdigo_part(context)]
    else:
        characteristics += contrasts_part(contrast_table)
        trajectories = [*trajectories_part(context, contrast_table), *kdigo_part(context)]
    return {
        "Patient characteristics": [*characteristics, *exclusions_part(context)],
        "Trajectories": trajectories,
        "Outcomes": [*outcomes_part(context), *survival_part(context), *follow_up_part(context)],
        "Treatment by group": treatment_part(context),
        "An alternative grouping": alternative_part(context),
    }


def _clustering_parts(context: Context) -> dict[str, Part]:
    """Return the sections on the choice of k and, if step 03 has been run, on validation."""
    parts = {"Choice of the number of groups": [*choice_part(context), *embedding_part(context)]}
    if findings := context.findings:
        outcome = context.clustering.study.outcome
        parts["Separation and reproducibility"] = [
            *verdict_part(findings, context.clustering.record["kind"]),
            *refits_part(findings),
        ]
        parts["Comparison with simpler methods"] = [
            *baselines_part(findings, outcome),
            *audit_part(findings),
        ]
    return parts


def _data_part(context: Context) -> Part:
    """Return the exclusions, and a note on the analyses that were skipped for lack of columns."""
    part = attrition_part(context)
    if context.skipped_analyses:
        part.append(
            Note(
                "More columns in data.csv would allow more analyses. "
                f"{' '.join(context.skipped_analyses)}"
            )
        )
    return part


def _summarise_groups(context: Context, contrast_table: pd.DataFrame) -> tuple[pd.DataFrame, Table]:
    """Save each group's size, outcome and description, and return them as numbers and as text."""
    study = context.clustering.study
    labels = context.clustering.labels
    patient = study.cohort.patient
    population = context.outcome_population

    groups = group_table(labels, study.outcome, context.outcome_rows, context.k, patient)
    outcome_columns = {f"{wording_of(study.outcome).heading}\n{population}": groups}
    if context.reports_all_outcomes:
        test_groups = group_table(labels, study.outcome, study.test, context.k, patient)
        outcome_columns["The same\ntest patients only"] = test_groups
        test_outcomes = test_groups.drop(columns=["group", "size", "share"])
        groups = groups.join(test_outcomes.add_prefix("test_"))

    cohort = context.cohort
    units = dict(zip(cohort.features, cohort.units, strict=True))
    indicators = list(compress(cohort.features, context.is_indicator))
    groups["description"] = [
        describe_group(rows, units, indicators)
        for _, rows in contrast_table.groupby("group", sort=False)
    ]
    if context.group_names:
        groups["name"] = groups["group"].map(context.group_names)
    context.outputs.table("tables/summary.csv", groups.assign(outcomes_from=population))

    caption = (
        f"The groups are numbered in order of {wording_of(study.supervision).ordering} in the "
        "development set. Values in parentheses are the group's medians."
    )
    table = groups_table(groups, outcome_columns, study.outcome, "Summary of the groups", caption)
    return groups, table


def _subtitle(context: Context) -> str:
    """State the source of the data, and which patients and outcomes shaped the groups."""
    clustering = context.clustering
    sentences = []
    if source := context.cohort.description.source:
        sentences.append(f"The data are from {source}.")
    study = clustering.study
    sentences.append(
        f"The groups were derived from a development set of {len(study.development):,} patients, "
        f"and a separate test set of {len(study.test):,} was used to assess them."
    )
    if study.supervision.present and clustering.out_of_bag and not clustering.from_mixtures:
        sentences.append("Each patient was assigned by networks that were not trained on them.")
    elif study.outcome.present and clustering.out_of_bag:
        sentences.append("The outcome played no part in deriving the groups.")
    n_described = len(context.rows)
    if n_described < study.cohort.measured.sum():
        sentences.append(f"Descriptive statistics use a random sample of {n_described:,} patients.")
    return " ".join(sentences)


def _warnings(context: Context) -> list[str]:
    """List the caveats that apply to the whole report."""
    clustering = context.clustering
    warnings = []
    if context.cohort.description.synthetic:
        warnings.append(f"{SYNTHETIC}.")
    if caveat := wording_of(clustering.study.outcome).caveat(context.cohort):
        warnings.append(caveat)
    if context.reports_all_outcomes and not clustering.out_of_bag:
        warnings.append(
            "These outcomes include the patients on whom the networks were trained, so the "
            "differences between groups are overstated."
        )
    if clustering.record["foreign"]:
        warnings.append(
            "Other software made some of the representations, and may have been trained on the "
            "test patients."
        )
    if leaking_features := shared_record(clustering.members).get("accepted_leakage"):
        warnings.append(
            "These variables predict the outcome or the treatment almost perfectly, which "
            "suggests target leakage, but were accepted with --accept_feature: "
            f"{listing(readable_names(leaking_features))}."
        )
    return warnings
