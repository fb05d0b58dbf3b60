"""Step 06: how much history a prediction needs, and how far ahead it works."""

import itertools
import logging
from dataclasses import asdict, replace

import numpy as np

from subpheno.analysis.windows.explore import compare_windows, log_matching
from subpheno.analysis.windows.statistics import WindowPair, default_windows
from subpheno.cohort.cleaning import drop_implausible
from subpheno.cohort.sources import read_source
from subpheno.data import Description
from subpheno.errors import InputError
from subpheno.report.terminal import log_source
from subpheno.sampling import draw_folds
from subpheno.settings.sources import SOURCES, WindowSettings
from subpheno.store.files import digest
from subpheno.store.results import RESULTS, publishing
from subpheno.windows.histories import Histories, build_histories
from subpheno.windows.matching import match

log = logging.getLogger(__name__)

WINDOWS_RECORD = RESULTS / "windows" / "windows.json"
N_FOLDS = 5
MAX_WINDOW_PAIRS = 400
DEMO_TARGET = ("heart_failure",)


def explore_windows(settings: WindowSettings) -> None:
    """Run step 06: match cases to controls, and compare windows for predicting the target."""

    _check_number_of_pairs(settings)
    histories, description, target = _read_histories(settings)
    default_observation_days, default_prediction_days = default_windows(histories)
    observation_days = sorted(set(settings.observation_days or default_observation_days))
    prediction_days = sorted(set(settings.prediction_days or default_prediction_days))
    pairs = [WindowPair(*days) for days in itertools.product(observation_days, prediction_days)]

    # One sample serves all pairs, so everyone in it needs the history for the longest.
    seed = settings.reading.seed
    has_target = np.isfinite(histories.onset)
    fold = draw_folds(has_target, histories.stays["patient"].to_numpy(), N_FOLDS, seed)
    longest_days = observation_days[-1] + prediction_days[-1]
    sample = match(histories, settings.matching, longest_days, fold, seed)
    log_source(description)
    log_matching(histories, sample, description.counts)

    events = histories.events
    with publishing(WINDOWS_RECORD, description.synthetic) as outputs:
        outputs.record |= {
            "target_codes": histories.targets,
            "settings": asdict(settings),
            "inputs": digest(events.stay, events.time, events.code, events.value, histories.onset),
        }
        compare_windows(outputs, histories, sample, pairs, target, settings)
    log.info(f"Wrote {WINDOWS_RECORD.parent}/.")


def _check_number_of_pairs(settings: WindowSettings) -> None:
    """Raise an error if the lengths that the user gave make too many pairs of windows."""
    n_pairs = 1
    for lengths in (settings.observation_days, settings.prediction_days):
        if lengths:
            n_pairs *= len(lengths)
    if n_pairs > MAX_WINDOW_PAIRS:
        raise InputError(
            f"over the limit of {MAX_WINDOW_PAIRS} pairs of windows. Try fewer lengths."
        )


def _read_histories(settings: WindowSettings) -> tuple[Histories, Description, str]:
    """Return the histories, the description of their source and the name of the target."""
    if settings.events in SOURCES:
        source = settings.events
        path = settings.path
    elif settings.path is None:
        source = "table"
        path = settings.events
    else:
        raise InputError(f"{settings.events!r} is not a source. Choose from {', '.join(SOURCES)}.")
    if settings.matching.target is None and source != "demo":
        raise InputError("name the event to predict with --target CODE.")
    target = settings.matching.target or DEMO_TARGET

    records = drop_implausible(read_source(source, path, settings.reading, None))
    histories = build_histories(records, replace(settings.matching, target=target))
    return histories, records.description, " or ".join(target)
