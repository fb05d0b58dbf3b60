"""Step 00: event records to a dataset."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from subpheno.features.admission import admission_cohort
from subpheno.features.cleaning import drop_implausible
from subpheno.schema.cohort_settings import CohortSettings
from subpheno.schema.data import Cohort
from subpheno.schema.errors import InputError
from subpheno.sources.registry import read_source
from subpheno.steps.messages import log_attrition
from subpheno.store.cohorts import DATASET, check_free, write_cohort
from subpheno.store.files import digest, versions
from subpheno.store.outputs import SYNTHETIC

log = logging.getLogger(__name__)


def build_cohort(settings: CohortSettings) -> None:
    if not settings.name or Path(settings.name).name != settings.name:
        raise InputError(f"--name is {settings.name!r}: give a plain name, without a folder.")
    path = DATASET / f"{settings.name.removesuffix('.pkl')}.pkl"
    if not settings.overwrite:
        check_free(path)
    design = (settings.matching.target, settings.observation_days, settings.prediction_days)
    targeted = design[0] is not None
    if any((part is not None) != targeted for part in design):
        raise InputError(
            "--target, --observation_days and --prediction_days go together. "
            "06_feature_windows.py helps to choose the windows."
        )
    window = None if targeted else settings.window_hours
    records = drop_implausible(
        read_source(settings.source, settings.path, settings.reading, window)
    )
    if targeted:
        from subpheno.features.target import target_cohort  # its statistics are slow to import

        cohort = target_cohort(records, settings)
    else:
        cohort = admission_cohort(records, settings)
    events, made = records.events, cohort.description
    inputs = digest(events.stay, events.time, events.code, events.value, records.stays)
    description = replace(
        made,
        outcome=settings.outcome_name or made.outcome,
        counts={reason: n for reason, n in made.counts.items() if n},
        zeros="values",
        settings=asdict(settings),
        provenance={"inputs": inputs, "versions": versions()},
    )
    cohort = replace(cohort, description=description)
    write_cohort(path, cohort)
    _summarise(cohort, path)


def _summarise(cohort: Cohort, path: Path) -> None:
    about = cohort.description
    log.info(f"Read {about.source}." + (f" {SYNTHETIC}." if about.synthetic else ""))
    log_attrition(about.attrition, about.counts)
    patients, steps, features = cohort.X.shape
    log.info(
        f"\nWrote {path}: {patients:,} patients, {steps} steps of {about.bin_hours:g} h and "
        f"{features} features, with {np.isnan(cohort.X).mean():.0%} of cells unmeasured. "
        f"{np.count_nonzero(cohort.y == 1):,} patients have the outcome ({about.outcome})."
    )
