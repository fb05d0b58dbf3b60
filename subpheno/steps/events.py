"""Steps 00 and 06, which start from event records."""

import itertools
import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from subpheno.cohort.admission import admission_cohort, drop_implausible
from subpheno.cohort.sources import read_source
from subpheno.data import SYNTHETIC, Cohort, Description
from subpheno.errors import InputError
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import outcome_of
from subpheno.report.terminal import log_attrition
from subpheno.sampling import draw_folds
from subpheno.settings import SOURCES, CohortSettings, WindowSettings
from subpheno.store.datasets import DATASET, check_free, write_cohort
from subpheno.store.files import digest, versions
from subpheno.store.results import RESULTS, publishing
from subpheno.windows.matching import Histories, histories, match
from subpheno.words import duration, number

log = logging.getLogger(__name__)
WINDOWS = RESULTS / "windows" / "windows.json"
FOLDS = 5
MAX_POINTS = 400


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
    window = None if targeted else settings.window
    records = drop_implausible(
        read_source(settings.source, settings.path, settings.reading, window)
    )
    if settings.outcome_name:
        named = replace(records.description, outcome=settings.outcome_name)
        records = replace(records, description=named)
    if targeted:
        from subpheno.windows.selection import target_cohort  # its statistics are slow to import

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
    width = max(len(name) for name in ("feature", *cohort.features))
    log.info(f"\n{'feature':<{width}}  {'unit':<10}{'measured':>9}  range")
    for name, unit, series in zip(
        cohort.features, cohort.units, cohort.X.transpose(2, 0, 1), strict=True
    ):
        share, low, high = (
            (~np.isnan(series)).any(axis=1).mean(),
            np.fmin.reduce(series, None),
            np.fmax.reduce(series, None),
        )
        span = f"{number(low)} to {number(high)}" if share else ""
        log.info(f"{name:<{width}}  {unit:<10}{share:>9.0%}  {span}")
    outcome = outcome_of(cohort)
    log.info(
        f"\nWrote {path}: {patients:,} patients, {steps} steps of {duration(about.bin_hours or 0)} "
        f"and {features} features, with {np.isnan(cohort.X).mean():.0%} of cells unmeasured. "
        f"{wording_of(outcome).tally} {wording_of(outcome).caveat(cohort)}".strip()
    )


def explore_windows(settings: WindowSettings) -> None:
    from subpheno.analysis.windows import default_windows, explore, introduce  # slow to import

    if len(settings.observation_days or "1") * len(settings.prediction_days or "1") > MAX_POINTS:
        raise InputError(f"over the limit of {MAX_POINTS} pairs of windows. Try fewer lengths.")
    h, about, target = _read(settings)
    observation, prediction = default_windows((h.onset - h.first)[np.isfinite(h.onset)] / 24)
    observation = sorted(set(settings.observation_days or observation))
    prediction = sorted(set(settings.prediction_days or prediction))
    points, seed = list(itertools.product(observation, prediction)), settings.reading.seed
    fold = draw_folds(np.isfinite(h.onset), h.stays["patient"].to_numpy(), FOLDS, seed)
    sample = match(h, settings.matching, observation[-1] + prediction[-1], fold, seed)
    introduce(h, about, sample)
    with publishing(WINDOWS, about.synthetic) as outputs:
        outputs.record |= {
            "target_codes": h.targets,
            "settings": asdict(settings),
            "inputs": digest(h.events.stay, h.events.time, h.events.code, h.events.value, h.onset),
        }
        explore(outputs, h, sample, points, target, settings)
    log.info(f"Wrote {WINDOWS.parent}/.")


def _read(settings: WindowSettings) -> tuple[Histories, Description, str]:
    source, path, matching = settings.events, settings.path, settings.matching
    if source not in SOURCES:
        if path is not None:
            raise InputError(f"{source!r} is not a source. Choose from {', '.join(SOURCES)}.")
        source, path = "table", source
    if matching.target is None and source != "demo":
        raise InputError("name the event to predict with --target CODE.")
    target = matching.target or ("heart_failure",)
    records = drop_implausible(read_source(source, path, settings.reading, None))
    return (
        histories(records, replace(matching, target=target)),
        records.description,
        " or ".join(target),
    )
