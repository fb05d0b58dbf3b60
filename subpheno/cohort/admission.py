"""Every exclusion is counted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.binning import bin_events, in_windows, n_bins
from subpheno.cohort.kdigo import stage_columns
from subpheno.data import BOOKKEEPING, CREATININE, URINE, WEIGHT, Cohort, Lab, Records, check_size
from subpheno.errors import InputError
from subpheno.settings import EXCLUSIONS, CohortSettings

STAGING = {WEIGHT: Lab("kg", 20, 300), URINE: Lab("mL", -20_000, 20_000)}  # irrigant is negative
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


def drop_implausible(records: Records) -> Records:
    """Most of a lab being out of range means other units, which is an error and not a count."""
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
    hours, bin_hours = settings.window_hours, settings.bin_hours or min(6, settings.window_hours)
    counts = Counter(records.description.counts)
    features = _features(records, settings, counts)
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
        counts["results outside the window, not in X"] += int(
            events.has(*features).sum() - is_feature.sum()
        )
        counts["results with no number, not in X"] += int(
            np.isnan(windowed.value[is_feature]).sum()
        )
        if records.aki:
            staged.append(stage_columns(events, block, hours))
    stays = records.stays
    if staged:
        stays = stays.drop(columns=staged[0].columns, errors="ignore").join(pd.concat(staged))

    attrition = Attrition(len(stays), "Stays in the source")
    for name, (reason, excluded) in _exclusions(stays, X, hours, records.aki).items():
        if not settings.all_stays and name not in settings.keep:
            attrition.exclude(reason, excluded)
    if not attrition.kept.any():
        worst = max(attrition.steps, key=lambda step: step["excluded"])
        raise InputError(
            f"{records.description.source}: no stay is left; {worst['excluded']:,} of "
            f'{len(stays):,} went for "{worst["step"]}". Check the times and their unit, or pass '
            f"--keep with any of {', '.join(EXCLUSIONS)}."
        )
    y = stays["outcome"].to_numpy(float, na_value=np.nan)[attrition.kept]
    table = stays[attrition.kept].drop(columns=list(BOOKKEEPING), errors="ignore")
    description = replace(
        records.description,
        features=features,
        units=[records.labs[name].unit for name in features],
        bin_hours=bin_hours,
        window_hours=hours,
        attrition=attrition.steps,
        counts=dict(counts),
    )
    table = table.dropna(axis=1, how="all").reset_index(drop=True)
    return Cohort(X[attrition.kept], y if np.isnan(y).any() else y.astype(int), table, description)


def _exclusions(
    stays: pd.DataFrame, X: np.ndarray, hours: float, aki: bool
) -> dict[str, tuple[str, np.ndarray | pd.Series]]:
    """The rules that this source has the facts for, by their names in --keep."""
    rules: dict[str, tuple[str, np.ndarray | pd.Series]] = {}
    if aki:
        if "age" in stays and stays["age"].notna().any():
            rules["children"] = "Under 18, or age unknown", ~(stays["age"].astype(float) >= 18)
        if "first_stay" in stays:
            rules["later_stays"] = (
                "Not the patient's first stay",
                ~stays["first_stay"].fillna(True).astype(bool),
            )
        if "esrd" in stays:
            rules["esrd"] = "End-stage renal disease", stays["esrd"] == 1
        rules["no_aki"] = f"No AKI within {hours:g} h", ~(stays["kdigo_stage"] >= 1)
    if "hospital_days" in stays or "exit_hours" in stays:
        exit_hours = stays["exit_hours"] if "exit_hours" in stays else stays["hospital_days"] * 24
        rules["short_stays"] = f"Died or left within {hours:g} h", exit_hours.astype(float) < hours
    rules["no_outcome"] = "Outcome unknown", stays["outcome"].isna()
    rules["no_labs"] = f"No lab within {hours:g} h", np.isnan(X).all(axis=(1, 2))
    return rules


def _features(records: Records, settings: CohortSettings, counts: Counter[str]) -> list[str]:
    labs, events = list(records.labs), records.events
    if settings.features:
        return _named(settings.features, labs)
    if not labs:
        raise InputError(
            f"{records.description.source}: no event near a stay has a number. Check the times, "
            "and name the column of results with --value_column."
        )
    if len(labs) <= settings.matching.max_features:
        return labs
    seen = events.take(
        (events.time >= 0) & (events.time <= settings.window_hours) & ~np.isnan(events.value)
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
    counts["codes beyond --max_features, not in X"] = len(labs) - len(best)
    return [lab for lab in labs if lab in best]


def _named(wanted: Sequence[str], labs: list[str]) -> list[str]:
    known = {lab.casefold(): lab for lab in labs}
    if missing := [name for name in wanted if name.casefold() not in known]:
        raise InputError(
            f"--features {missing[0]!r} is not in this source, which has {', '.join(labs[:40])}."
        )
    return list(dict.fromkeys(known[name.casefold()] for name in wanted))
