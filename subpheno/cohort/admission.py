"""Every exclusion is counted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import MISSING_CODES, missing_codes
from subpheno.cohort.binning import bin_events, in_windows, n_bins
from subpheno.cohort.kdigo import stage_columns
from subpheno.data import (
    BOOKKEEPING,
    CREATININE,
    DIALYSIS,
    STAGING,
    URINE,
    Cohort,
    Lab,
    Records,
    check_size,
    has_values,
    left_out,
)
from subpheno.errors import InputError
from subpheno.outcomes.survival import CENSORED, COMPETING, EVENT
from subpheno.settings import EXCLUSIONS, CohortSettings
from subpheno.words import DAY, duration

STAYS_AT_ONCE = 10_000  # stays staged and binned at a time, which bounds the working memory


class Attrition:
    """Who is left after each exclusion, in order."""

    def __init__(self, n: int, title: str) -> None:
        self.kept = np.ones(n, bool)
        self.steps: list[dict[str, Any]] = [{"step": title, "excluded": 0, "remaining": n}]

    def exclude(self, reason: str, excluded: np.ndarray | pd.Series) -> None:
        lost = self.kept & np.asarray(excluded)
        self.kept &= ~lost
        self.steps.append(
            {"step": reason, "excluded": int(lost.sum()), "remaining": int(self.kept.sum())}
        )


def drop_codes(records: Records) -> Records:
    """Codes for missing, such as -999, are no results."""
    events = records.events
    suspect = np.unique(events.code[np.isin(events.value, MISSING_CODES)])
    rows = np.flatnonzero(np.isin(events.code, suspect))
    coded, counts = np.zeros(len(events), bool), dict(records.description.counts)
    for i, own in pd.Series(rows).groupby(events.code[rows]):
        values = events.value[own]
        if events.codes[i] != DIALYSIS and (codes := missing_codes(values)):
            coded[own] = hit = np.isin(values, codes)
            listed = " or ".join(f"{code:g}" for code in codes)
            counts[f"results of {events.codes[i]} that are {listed}, read as unmeasured"] = int(
                hit.sum()
            )
    description = replace(records.description, counts=counts)
    return replace(
        records, events=events.take(~coded) if coded.any() else events, description=description
    )


def drop_implausible(records: Records) -> Records:
    """Most of a lab being out of range means other units, which is an error and not a count."""
    records = drop_codes(records)
    events, labs = records.events, records.labs | (STAGING if records.aki else {})
    limits = [labs.get(code, Lab()) for code in events.codes]
    wrong = events.value < np.array([lab.low for lab in limits])[events.code]
    wrong |= events.value > np.array([lab.high for lab in limits])[events.code]
    n_wrong = np.bincount(events.code[wrong], minlength=len(limits))
    n_values = np.bincount(events.code[~np.isnan(events.value)], minlength=len(limits))
    for i in np.flatnonzero((n_wrong > n_values / 4) & (n_wrong >= 5)):
        typical, lab = np.nanmedian(events.value[wrong & (events.code == i)]), limits[i]
        raise InputError(
            f"{records.description.source}: {n_wrong[i]:,} of {n_values[i]:,} {events.codes[i]} "
            f"values, such as {typical:g}, are outside {lab.low:g} to {lab.high:g} {lab.unit}. "
            "Convert them, or give a factor or another range in a --labs file."
        )
    named = ", ".join(f"{events.codes[i]} {n_wrong[i]:,}" for i in np.flatnonzero(n_wrong))
    counts = {f"implausible values, dropped ({named})": int(n_wrong.sum())}
    description = replace(records.description, counts=records.description.counts | counts)
    return replace(
        records, events=events.take(~wrong) if wrong.any() else events, description=description
    )


def admission_cohort(records: Records, settings: CohortSettings) -> Cohort:
    hours, bin_hours = settings.window, settings.step
    asked = settings.reading.tables.outcome_type
    counts = Counter(records.description.counts)
    features = _features(records, settings, counts)
    if stop := next((records.unread[name] for name in features if name in records.unread), ""):
        raise InputError(stop)
    if records.no_clock and bin_hours < 24:
        raise InputError(records.no_clock)
    keep = {*(EXCLUSIONS if settings.all_stays else settings.keep)}
    absent = records.stays["outcome"].isna().all()
    keep |= {"no_outcome"} if absent and asked == "none" else set()
    if absent and "no_outcome" not in keep:
        raise InputError(
            f"{records.description.source}: no stay has an outcome. Name its column with "
            "--outcome_column or, if there is none, pass --outcome_type none or --keep no_outcome."
        )
    if records.aki and not {CREATININE, URINE} & set(records.events.codes):
        raise InputError(
            f"{records.description.source}: no code is {CREATININE!r} or {URINE!r}, so AKI cannot "
            "be staged. Rename the codes, or map them in a --labs file."
        )
    shape = (len(records.stays), n_bins(hours, bin_hours), len(features))
    check_size(shape)
    X, staged = np.empty(shape, np.float32), []
    for first in range(0, len(X), STAYS_AT_ONCE):
        block = records.stays.iloc[first : first + STAYS_AT_ONCE]
        events, zero = records.events.of_stays(first, first + len(block) - 1), np.zeros(len(block))
        windowed = in_windows(events, block.index.to_numpy(), zero, zero + hours)
        X[first : first + STAYS_AT_ONCE] = bin_events(
            windowed, len(block), features, hours, bin_hours
        )
        is_feature = windowed.has(*features)
        if records.uncut:
            counts["results outside the window, not in X"] += int(
                events.has(*features).sum() - is_feature.sum()
            )
        if records.aki:
            staged.append(stage_columns(events, block, hours))
    stays = records.stays
    if staged:
        stays = stays.drop(columns=staged[0].columns, errors="ignore").join(pd.concat(staged))

    y, stays = _outcomes(records, stays, hours, asked)
    rows = "Patients" if stays["patient"].is_unique else "Stays" if records.aki else "Records"
    attrition = Attrition(len(stays), f"{rows} in the source")
    for name, reason, excluded in _exclusions(stays, X, y, hours, records.aki):
        if name not in keep:
            attrition.exclude(reason, excluded)
    if not attrition.kept.any():
        worst = max(attrition.steps, key=lambda step: step["excluded"])
        raise InputError(
            f"{records.description.source}: no stay is left; {worst['excluded']:,} of "
            f'{len(stays):,} went for "{worst["step"]}". Check the times and their unit, or pass '
            f"--keep with any of {', '.join(EXCLUSIONS)}."
        )
    y = y[attrition.kept]
    table = stays[attrition.kept].drop(columns=list(BOOKKEEPING), errors="ignore")
    description = replace(
        records.description,
        outcome_type=None if absent else asked,
        features=features,
        units=[records.labs[name].unit for name in features],
        bin_hours=bin_hours,
        window_hours=hours,
        attrition=attrition.steps,
        counts=dict(counts),
    )
    whole = y.ndim == 1 and np.isin(y, (0, 1)).all()
    table = table.dropna(axis=1, how="all").reset_index(drop=True)
    return Cohort(
        X[attrition.kept],
        None if np.isnan(y).all() else y.astype(int) if whole else y,
        table,
        description,
    )


def _outcomes(
    records: Records, stays: pd.DataFrame, hours: float, asked: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """y, and the stays with what it leaves unsaid about follow-up."""
    y, source = stays["outcome"].to_numpy(float, na_value=np.nan), records.description.source
    if asked == "continuous" and np.isin(y[~np.isnan(y)], (0, 1)).all():
        raise InputError(
            f"{source}: its outcome is yes or no. Leave out --outcome_type continuous."
        )
    clocks = ["outcome_hours", "exit_hours", "followup_days", "hospital_days", "outcome_days"]
    times = (stays.reindex(columns=clocks).astype(float) * [1, 1, DAY, DAY, DAY]).round(4)
    in_hospital = records.description.ends_the_stay
    timed = (records.censored and not in_hospital) or (y == COMPETING).any()
    if asked in ("binary", "continuous") or not (timed or asked == "survival"):
        if times["outcome_hours"][y != 1].notna().any():
            stays = stays.assign(outcome_days=(times["outcome_hours"] / DAY).round(4))
        return y if asked == "continuous" else np.where(y == COMPETING, 0, y), stays
    if in_hospital:  # those who are discharged can no longer die there
        y, times = np.where(y == CENSORED, COMPETING, y), times.drop(columns="followup_days")
    ends = times.bfill(axis=1).iloc[:, 0].to_numpy()
    if np.isnan(ends[~np.isnan(y)]).mean() > 0.5 or np.isnan(ends[y == EVENT]).all():
        raise InputError(
            f"{source}: a survival outcome needs the time of each event, or of the end of "
            "follow-up, and most are missing. Name their column with --outcome_time_column."
        )
    days = np.where(ends > hours, (ends - hours) / DAY, np.nan)
    return np.column_stack([y, days]), stays.assign(outcome_hours=ends)


def _exclusions(
    stays: pd.DataFrame, X: np.ndarray, y: np.ndarray, hours: float, aki: bool
) -> Iterator[tuple[str, str, np.ndarray | pd.Series]]:
    """The rules that this source has the facts for: name in --keep, reason, and who goes."""
    window = duration(hours)
    if aki:
        if "age" in stays and stays["age"].notna().any():
            yield "children", "Under 18, or age unknown", ~(stays["age"].astype(float) >= 18)
        if "first_stay" in stays:
            later = ~stays["first_stay"].fillna(True).astype(bool)
            yield "later_stays", "Not the patient's first stay", later
        if "esrd" in stays:
            yield "esrd", "End-stage renal disease", stays["esrd"] == 1
        yield "no_aki", f"No AKI within {window}", ~(stays["kdigo_stage"] >= 1)
    days = stays.filter(["hospital_days", "followup_days"]).astype(float) * 24
    exits = days.join(stays.filter(["exit_hours", "outcome_hours"]).astype(float))
    if exits.shape[1]:
        gone = exits.min(axis=1) < hours
        if "outcome_hours" in stays:  # the window includes its last instant
            gone |= (stays["outcome_hours"] <= hours) & ((stays["outcome"] == 1) | (y.ndim == 2))
        what = "Had the outcome, died or left" if "outcome_hours" in stays else "Died or left"
        yield "short_stays", f"{what} within {window}", gone
    elif stays["outcome"].notna().any():
        unchecked = "Outcome in the window: could not be checked, as nothing dates it"
        yield "short_stays", unchecked, np.zeros(len(stays), bool)
    yield "no_outcome", "Outcome unknown", np.isnan(np.c_[y]).any(axis=1)
    yield "no_labs", f"No measurement within {window}", ~has_values(X)


def _features(records: Records, settings: CohortSettings, counts: Counter[str]) -> list[str]:
    labs, events = list(records.labs), records.events
    unwanted = _named(settings.leave_out, labs, "--leave_out")
    labs = [lab for lab in labs if lab not in unwanted]
    if settings.features:
        return _named(settings.features, labs, "--features")
    unasked = [lab for lab in labs if lab in records.unasked]
    counts[left_out("as hospitals' scales differ (see --features)", unasked)] = len(unasked)
    labs = [lab for lab in labs if lab not in unasked]
    if not labs:
        raise InputError(
            f"{records.description.source}: no event near a stay has a number. Check the times, "
            "and name the column of results with --value_column."
        )
    if len(labs) <= settings.matching.max_features:
        return labs
    seen = events.take(
        (events.time >= 0) & (events.time <= settings.window) & ~np.isnan(events.value)
    )
    pairs = np.unique(seen.stay.astype(np.int64) * len(events.codes) + seen.code)
    n_stays = dict(
        zip(
            events.codes,
            np.bincount(pairs % len(events.codes), minlength=len(events.codes)),
            strict=True,
        )
    )
    best = set(sorted(labs, key=lambda lab: -n_stays.get(lab, 0))[: settings.matching.max_features])
    rest = [lab for lab in labs if lab not in best]
    counts[left_out("as the least measured, beyond --max_features", rest)] = len(rest)
    return [lab for lab in labs if lab in best]


def _named(wanted: Sequence[str], labs: list[str], flag: str) -> list[str]:
    known = {lab.casefold(): lab for lab in labs}
    if missing := [name for name in wanted if name.casefold() not in known]:
        raise InputError(
            f"{flag} {missing[0]!r} is not in this source, which has {', '.join(labs[:40])}."
        )
    return list(dict.fromkeys(known[name.casefold()] for name in wanted))
