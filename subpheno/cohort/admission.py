"""Build a cohort from the first hours of each stay, and count every exclusion."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.cohort.attrition import Attrition
from subpheno.cohort.binning import bin_events, in_windows
from subpheno.cohort.checks import outcome_findings, stay_findings, stop_on
from subpheno.cohort.grid import Grid, choose_grid, grid_findings, result_times
from subpheno.cohort.kdigo import stage_columns
from subpheno.data import (
    CREATININE,
    INTERNAL_COLUMNS,
    MIN_TRAINING,
    URINE,
    Cohort,
    Events,
    Records,
    check_size,
    has_values,
    unused_columns_label,
)
from subpheno.errors import InputError
from subpheno.outcomes.survival import CENSORED, COMPETING, EVENT
from subpheno.settings.sources import EXCLUSIONS, CohortSettings
from subpheno.words import DAY, format_duration

STAYS_PER_BATCH = 10_000  # staged and binned together, which bounds the working memory
# The columns that can date an outcome, in order of preference, with the hours in their unit.
OUTCOME_TIME_COLUMNS = {
    "outcome_hours": 1,
    "exit_hours": 1,
    "followup_days": DAY,
    "hospital_days": DAY,
    "outcome_days": DAY,
}


class Exclusion(NamedTuple):
    """An exclusion criterion, and the stays that meet it."""

    name: str  # as in --keep
    reason: str  # as in the attrition table
    excluded: np.ndarray | pd.Series  # [stays] bool


def admission_cohort(records: Records, settings: CohortSettings) -> Cohort:
    """Bin the first hours of each stay, attach its outcome and apply the exclusions.

    Parameters
    ----------
    records : Records
        The stays and events of a source, with time 0 at the start of each stay.
    settings : CohortSettings
        The window, the width of its bins, the features and the exclusions to skip.

    Returns
    -------
    Cohort
        One row for each included stay. Its description holds the attrition table.
    """
    outcome_type = settings.reading.tables.outcome_type
    counts = Counter(records.description.counts)
    features = _choose_features(records, settings, counts)
    times = result_times(records, features, settings.window)
    grid = choose_grid(records, settings, times)
    _check_features_usable(records, features, grid.step)
    skipped = _skipped_exclusions(records, settings)
    _check_aki_codes(records)

    X, stays = _bin_and_stage(records, features, grid, counts)
    y, stays = _outcomes(records, stays, grid.window, outcome_type)
    attrition = Attrition(len(stays), f"{_row_noun(stays, records.aki)} in the source")
    for exclusion in _exclusions(stays, X, y, grid.window, records.aki):
        if exclusion.name not in skipped:
            attrition.exclude(exclusion.reason, exclusion.excluded)
    included = attrition.included
    stored_y = _stored_outcome(y[included])

    source = records.description.source
    stop_on(stay_findings(stays, included, records.description.outcome), settings.accept, source)
    _check_any_included(attrition, source)
    stop_on(outcome_findings(stored_y), settings.accept, source)
    if included.sum() >= MIN_TRAINING and len(times) and not records.baseline:
        stop_on(grid_findings(grid, settings, times), settings.accept, source)

    table = stays[included].drop(columns=list(INTERNAL_COLUMNS), errors="ignore")
    table = table.dropna(axis=1, how="all").reset_index(drop=True)
    description = replace(
        records.description,
        outcome_type=outcome_type if _has_outcomes(records) else None,
        features=features,
        units=[records.labs[name].unit for name in features],
        bin_hours=None if records.baseline else grid.step,
        window_hours=grid.window or None,
        step_hours=[] if records.baseline else grid.mean_times(times),
        accepted=list(settings.accept),
        attrition=attrition.steps,
        counts=dict(counts),
    )
    return Cohort(X[included], stored_y, table, description, stays.loc[~included, table.columns])


def _choose_features(records: Records, settings: CohortSettings, counts: Counter[str]) -> list[str]:
    """Choose the measurements that X holds, and add those that are left out to `counts`."""
    unwanted = _resolve_names(settings.leave_out, [*records.unused, *records.labs], "--leave_out")
    features = [name for name in records.labs if name not in unwanted]
    if settings.features:
        chosen = _resolve_names(settings.features, features, "--features")
        others = [name for name in features if name not in chosen]
        counts[unused_columns_label("because --features does not name them", others)] = len(others)
        return chosen

    site_specific = [name for name in features if name in records.opt_in_labs]
    reason = unused_columns_label(
        "because hospitals' scales differ (see --features)", site_specific
    )
    counts[reason] = len(site_specific)
    features = [name for name in features if name not in site_specific]
    if not features:
        raise InputError(
            f"{records.description.source}: no event near a stay has a number. Check the times "
            "and, in a table of your own, name the column of results with --value_column."
        )

    max_features = settings.matching.max_features
    if len(features) <= max_features:
        return features
    n_stays = _count_stays_measured(records.events, settings.window)
    ranked = sorted(features, key=lambda name: -n_stays.get(name, 0))
    most_measured = set(ranked[:max_features])
    least_measured = [name for name in features if name not in most_measured]
    why = "because others are measured more often (see --max_features)"
    counts[unused_columns_label(why, least_measured)] = len(least_measured)
    return [name for name in features if name in most_measured]


def _resolve_names(requested: Sequence[str], available: list[str], flag: str) -> list[str]:
    """Return the source's spelling of each requested name, ignoring case and repeats."""
    spellings = {name.casefold(): name for name in available}
    for name in requested:
        if name.casefold() not in spellings:
            raise InputError(
                f"{flag} {name!r} is not in this source, which has {', '.join(available[:40])}."
            )
    return list(dict.fromkeys(spellings[name.casefold()] for name in requested))


def _count_stays_measured(events: Events, window_hours: float) -> dict[str, int]:
    """Count, for each code, the stays that have a value of it in the window."""
    measured = events.take(
        (events.time >= 0) & (events.time <= window_hours) & ~np.isnan(events.value)
    )
    n_codes = len(events.codes)
    stay_code_pairs = pd.unique(measured.stay.astype(np.int64) * n_codes + measured.code)
    n_stays = np.bincount(stay_code_pairs % n_codes, minlength=n_codes)
    return dict(zip(events.codes, n_stays, strict=True))


def _check_features_usable(records: Records, features: list[str], bin_hours: float) -> None:
    """Raise the reader's error if a feature was largely unreadable, or lacks times of day."""
    for name in features:
        if name in records.unread:
            raise InputError(records.unread[name])
    if records.date_only_error and bin_hours < DAY:
        raise InputError(records.date_only_error)


def _has_outcomes(records: Records) -> bool:
    """Return whether the outcome of any stay is known."""
    return bool(records.stays["outcome"].notna().any())


def _skipped_exclusions(records: Records, settings: CohortSettings) -> set[str]:
    """Name the exclusions to skip. A source without outcomes needs the user's consent."""
    skipped = set(EXCLUSIONS if settings.all_stays else settings.keep)
    if _has_outcomes(records) or "no_outcome" in skipped:
        return skipped
    if settings.reading.tables.outcome_type == "none":
        return skipped | {"no_outcome"}
    raise InputError(
        f"{records.description.source}: no stay has an outcome. Name its column with "
        "--outcome_column or, if there is none, pass --outcome_type none or --keep no_outcome."
    )


def _check_aki_codes(records: Records) -> None:
    """Raise an error if acute kidney injury (AKI) defines the cohort but cannot be staged."""
    codes = records.events.codes
    if records.aki and CREATININE not in codes and URINE not in codes:
        raise InputError(
            f"{records.description.source}: no code is {CREATININE!r} or {URINE!r}, so AKI cannot "
            "be staged. Rename the codes, or map them in a --labs file."
        )


def _bin_and_stage(
    records: Records, features: list[str], grid: Grid, counts: Counter[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return X for all stays, and the stays, with their KDIGO stages in an AKI cohort."""
    stays = records.stays
    window_hours, bin_hours = grid
    shape = (len(stays), grid.n_steps, len(features))
    check_size(shape)
    X = np.empty(shape, np.float32)
    batch_stages = []
    for first in range(0, len(stays), STAYS_PER_BATCH):
        rows = slice(first, first + STAYS_PER_BATCH)
        batch = stays.iloc[rows]
        events = records.events.of_stays(first, first + len(batch) - 1)
        start = np.zeros(len(batch))
        windowed = in_windows(events, batch.index.to_numpy(), start, start + window_hours)
        X[rows] = bin_events(windowed, len(batch), features, window_hours, bin_hours)
        if records.uncut:
            n_outside = events.has(*features).sum() - windowed.has(*features).sum()
            counts["results outside the window, not in X"] += int(n_outside)
        if records.aki:
            batch_stages.append(stage_columns(events, batch, window_hours))
    if batch_stages:
        stages = pd.concat(batch_stages)
        stays = stays.drop(columns=stages.columns, errors="ignore").join(stages)
    return X, stays


def _outcomes(
    records: Records, stays: pd.DataFrame, window_hours: float, outcome_type: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return y, and the stays with the follow-up times that y does not hold.

    For a survival outcome, y has two columns: the status, and the days from the end of the window.
    """
    source = records.description.source
    y = stays["outcome"].to_numpy(float, na_value=np.nan)
    if outcome_type == "continuous" and np.isin(y[~np.isnan(y)], (0, 1)).all():
        raise InputError(
            f"{source}: its outcome is yes or no. Leave out --outcome_type continuous."
        )
    times = stays.reindex(columns=list(OUTCOME_TIME_COLUMNS)).astype(float)
    hours = (times * list(OUTCOME_TIME_COLUMNS.values())).round(4)

    if not _is_survival(records, y, outcome_type):
        if hours["outcome_hours"][y != 1].notna().any():
            stays = stays.assign(outcome_days=(hours["outcome_hours"] / DAY).round(4))
        if outcome_type != "continuous":
            y = np.where(y == COMPETING, 0, y)
        return y, stays

    if records.description.is_hospital_death:
        # Discharge is a competing event, because it rules out death in hospital.
        y = np.where(y == CENSORED, COMPETING, y)
        hours = hours.drop(columns="followup_days")
    end_hours = hours.bfill(axis=1).iloc[:, 0].to_numpy()  # the first column that is known
    undated = np.isnan(end_hours)
    has_event = y == EVENT
    if undated[~np.isnan(y)].mean() > 0.5 or (has_event.any() and undated[has_event].all()):
        raise InputError(
            f"{source}: a survival outcome needs the time of each event, or of the end of "
            "follow-up, and most are missing. Name their column with --outcome_time_column."
        )
    is_at_risk = end_hours > window_hours if window_hours else end_hours >= 0
    days = np.where(is_at_risk, (end_hours - window_hours) / DAY, np.nan)
    return np.column_stack([y, days]), stays.assign(outcome_hours=end_hours)


def _is_survival(records: Records, y: np.ndarray, outcome_type: str | None) -> bool:
    """Return whether the outcome is a time to event, as the user chose or as the data imply."""
    if outcome_type in ("binary", "continuous"):
        return False
    if outcome_type == "survival":
        return True
    has_censoring = records.censored and not records.description.is_hospital_death
    has_competing_events = bool((y == COMPETING).any())
    return has_censoring or has_competing_events


def _stored_outcome(y: np.ndarray) -> np.ndarray | None:
    """Return None if no outcome is known, integers if all are 0 or 1, and otherwise y itself."""
    if np.isnan(y).all():
        return None
    if y.ndim == 1 and np.isin(y, (0, 1)).all():
        return y.astype(int)
    return y


def _row_noun(stays: pd.DataFrame, aki: bool) -> str:
    """Return what the attrition table calls the source's rows."""
    if stays["patient"].is_unique:
        return "Patients"
    return "Stays" if aki else "Records"


def _exclusions(
    stays: pd.DataFrame, X: np.ndarray, y: np.ndarray, window_hours: float, aki: bool
) -> Iterator[Exclusion]:
    """Yield, in order, the exclusions that the source has the data for."""
    is_survival = y.ndim == 2
    if aki:
        yield from _aki_exclusions(stays, window_hours)
    if window_hours:
        yield from _short_stay_exclusions(stays, window_hours, is_survival)
    unknown_outcome = np.isnan(y).any(axis=1) if is_survival else np.isnan(y)
    yield Exclusion("no_outcome", "Outcome unknown", unknown_outcome)
    within = f" within {format_duration(window_hours)}" if window_hours else ""
    yield Exclusion("no_labs", f"No measurement{within}", ~has_values(X))


def _aki_exclusions(stays: pd.DataFrame, window_hours: float) -> Iterator[Exclusion]:
    """Yield the exclusions that leave adults with AKI in their first stay."""
    if "age" in stays and stays["age"].notna().any():
        is_adult = stays["age"].astype(float) >= 18
        yield Exclusion("children", "Under 18, or age unknown", ~is_adult)
    if "first_stay" in stays:
        is_first = stays["first_stay"].fillna(True).astype(bool)
        yield Exclusion("later_stays", "Not the patient's first stay", ~is_first)
    if "esrd" in stays:
        yield Exclusion("esrd", "End-stage renal disease", stays["esrd"] == 1)
    has_aki = stays["kdigo_stage"] >= 1
    yield Exclusion("no_aki", f"No AKI within {format_duration(window_hours)}", ~has_aki)


def _short_stay_exclusions(
    stays: pd.DataFrame, window_hours: float, is_survival: bool
) -> Iterator[Exclusion]:
    """Find the stays that have their outcome within the window, and then those that end in it."""
    exit_hours = stays.filter(["hospital_days", "followup_days"]).astype(float) * DAY
    other_exits = stays.filter(["exit_hours", "left_hours", "outcome_hours"]).astype(float)
    exit_hours = exit_hours.join(other_exits)
    if exit_hours.columns.empty:
        if stays["outcome"].notna().any():
            reason = "Outcome in the window: could not be checked, as nothing dates it"
            yield Exclusion("short_stays", reason, np.zeros(len(stays), bool))
        return

    window = format_duration(window_hours)
    ended = exit_hours.min(axis=1) < window_hours
    is_status = stays["outcome"].dropna().isin((CENSORED, EVENT, COMPETING)).all()
    has_event = (stays["outcome"] == EVENT).fillna(False).astype(bool) & is_status
    event_in_window = has_event & ended
    if "outcome_hours" in stays:  # The window includes its last instant.
        is_dated_within = stays["outcome_hours"] <= window_hours
        ended |= is_dated_within & (has_event | is_survival)
        event_in_window = has_event & ended & ~(stays["outcome_hours"] > window_hours)
    if has_event.any():
        yield Exclusion("short_stays", f"Had the outcome within {window}", event_in_window)
    yield Exclusion("short_stays", f"Left follow-up within {window}", ended)


def _check_any_included(attrition: Attrition, source: str) -> None:
    """Raise an error that names the largest exclusion if no stay remains."""
    if attrition.included.any():
        return
    largest = max(attrition.steps, key=lambda step: step["excluded"])
    raise InputError(
        f"{source}: no stay is left; {largest['excluded']:,} of {len(attrition.included):,} "
        f'were excluded for "{largest["step"]}". Check the times and their unit, or pass '
        f"--keep with any of {', '.join(EXCLUSIONS)}."
    )
