"""Step 00: from a source's event records to a cohort."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from subpheno.cohort.admission import admission_cohort
from subpheno.cohort.baseline import add_baseline_features
from subpheno.cohort.cleaning import drop_implausible
from subpheno.cohort.sources import read_source
from subpheno.cohort.tables.apply import apply_plan
from subpheno.cohort.tables.export import Request, open_export
from subpheno.cohort.tables.plan import Plan
from subpheno.cohort.tables.planning import draft_plan, mark_unused_features, plan_of_source
from subpheno.data import Cohort, Records
from subpheno.errors import InputError
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import outcome_of
from subpheno.report.terminal import log_attrition, log_plan, log_source
from subpheno.settings.sources import CohortSettings
from subpheno.store.columns import write_draft_plan, write_plan
from subpheno.store.datasets import DATASET, check_not_exists, write_cohort
from subpheno.store.files import digest, versions
from subpheno.words import format_count, format_duration, format_number

log = logging.getLogger(__name__)


def build_cohort(settings: CohortSettings) -> None:
    """Run step 00: read a source, build a cohort and save it in the dataset folder.

    With a target, the cohort consists of cases and matched controls. Without one, it consists of
    the first hours of each stay.
    """
    path = _dataset_path(settings)
    _check_target_flags(settings)
    window_hours = settings.window if settings.matching.target is None else None
    if settings.source == "table":
        cohort, plan = _cohort_from_tables(settings, window_hours, path)
    else:
        records = read_source(settings.source, settings.path, settings.reading, window_hours)
        cohort = _cohort_from_records(records, settings)
        plan = plan_of_source(cohort)
    write_cohort(path, cohort)
    plan_path = write_plan(path, plan)
    if settings.source == "table":
        log_plan(plan, plan_path)
    _log_cohort(cohort, path)


def _cohort_from_tables(
    settings: CohortSettings, window_hours: float | None, path: Path
) -> tuple[Cohort, Plan]:
    """Read, plan and apply. After a stop, the draft plan is saved for the user to edit."""
    if settings.path is None:
        raise InputError("table needs a PATH: the folder or file that holds its records.")
    request = Request(
        window_hours, settings.features or (), settings.leave_out, settings.baseline_features
    )
    export = open_export(Path(settings.path), settings.reading, request)
    try:
        draft_plan(export)
        records = apply_plan(export)
        if records.outcome_coding:
            log.info(records.outcome_coding)
        cohort = _cohort_from_records(records, settings)
    except InputError as error:
        draft = write_draft_plan(path, export.plan, settings.reading.tables.columns)
        raise InputError(
            f"{error}\nThe plan so far is in {draft}, which you can edit and pass as --columns."
        ) from None
    mark_unused_features(export.plan, cohort, settings)
    return cohort, export.plan


def _cohort_from_records(records: Records, settings: CohortSettings) -> Cohort:
    """Clean the records, build their cohort, and complete its description."""
    records = drop_implausible(records)
    if settings.outcome_name:
        renamed = replace(records.description, outcome=settings.outcome_name)
        records = replace(records, description=renamed)
    if settings.matching.target is None:
        cohort = admission_cohort(records, settings)
    else:
        from subpheno.windows.selection import target_cohort  # its libraries are slow to import

        cohort = target_cohort(records, settings)
    covariates = [*records.baseline_features, *settings.baseline_features]
    cohort = add_baseline_features(cohort, covariates)

    cleaned = list(cohort.features)
    if records.codes_removed:
        cleaned += list(cohort.table.select_dtypes("number"))
    events = records.events
    inputs = digest(events.stay, events.time, events.code, events.value, records.stays)
    description = replace(
        cohort.description,
        outcome=settings.outcome_name or cohort.description.outcome,
        counts={reason: count for reason, count in cohort.description.counts.items() if count},
        zeros="values",
        missing_codes={name: [] for name in cleaned},
        settings=asdict(settings),
        provenance={"inputs": inputs, "versions": versions()},
    )
    return replace(cohort, description=description)


def _dataset_path(settings: CohortSettings) -> Path:
    """Return where the cohort is to be saved, after checking that it may be."""
    if not settings.name or Path(settings.name).name != settings.name:
        raise InputError(f"--name is {settings.name!r}: give a plain name, without a folder.")
    path = DATASET / f"{settings.name.removesuffix('.pkl')}.pkl"
    if not settings.overwrite:
        check_not_exists(path)
    return path


def _check_target_flags(settings: CohortSettings) -> None:
    """Raise an error unless the target and its two windows are all given or all left out."""
    values = (settings.matching.target, settings.observation_days, settings.prediction_days)
    given = [value is not None for value in values]
    if any(given) and not all(given):
        raise InputError(
            "--target, --observation_days and --prediction_days go together. "
            "06_feature_windows.py helps to choose the windows."
        )


def _log_cohort(cohort: Cohort, path: Path) -> None:
    """Print the attrition, the features and the size of a saved cohort."""
    description = cohort.description
    log_source(description)
    log_attrition(description.attrition, description.counts)
    _log_features(cohort)
    n_patients, n_steps, n_features = cohort.X.shape
    steps = "one time step"
    if n_steps > 1:
        steps = f"{n_steps} steps of {format_duration(description.bin_hours or 0)}"
    missing_share = np.isnan(cohort.X).mean()
    wording = wording_of(outcome_of(cohort))
    summary = (
        f"Wrote {path}: {n_patients:,} patients, {steps} "
        f"and {format_count(n_features, 'feature')}, with {missing_share:.0%} of cells unmeasured. "
        f"{wording.tally} {wording.caveat(cohort)}"
    )
    log.info(summary.strip())


def _log_features(cohort: Cohort) -> None:
    """Print each feature's unit, the share of patients in whom it is measured, and its range."""
    width = max(len(name) for name in ("feature", *cohort.features))
    log.info(f"\n{'feature':<{width}}  {'unit':<10}{'measured':>9}  range")
    for column, (name, unit) in enumerate(zip(cohort.features, cohort.units, strict=True)):
        values = cohort.X[:, :, column]
        measured_share = (~np.isnan(values)).any(axis=1).mean()
        value_range = ""
        if measured_share:
            value_range = (
                f"{format_number(np.nanmin(values))} to {format_number(np.nanmax(values))}"
            )
        log.info(f"{name:<{width}}  {unit:<10}{measured_share:>9.0%}  {value_range}")
