"""Planning and reading the features: their names, missing-value codes and units."""

import math
import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from subpheno.arrays import missing_codes
from subpheno.cohort.reading import cells
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.tables.export import FEW, Export
from subpheno.cohort.tables.named import plan_listed
from subpheno.cohort.tables.plan import CODES, EVENTS, Entry, Role
from subpheno.cohort.tables.remaining import COVARIATE_NAME
from subpheno.cohort.tables.results import UNIT, Measurement, Results, measure
from subpheno.data import Lab
from subpheno.settings.sources import HOURS
from subpheno.units import conversion_factor, is_concentration, unit_key

MAX_UNREAD_SHARE = 0.25  # of a feature's results
UNIT_IN_BRACKETS = rf"(?i)\s*[(\[]({UNIT}|%)[)\]]$"
HOLDS_WORDS = "holds words, to which a coding in the plan could give numbers"
CODE_LIKE = r"(\d)\1+|9+[6-8]|-\d+"  # such as 77, 998 and -1


def plan_features(export: Export) -> None:
    """Plan the codes of a long table, and fill in the details of every feature."""
    plan = export.plan
    if export.code is not None:
        plan.entries += [Entry(CODES, code) for code in export.code.categories]
        plan_listed(export, CODES)
    stay_level = [entry.column for entry in plan.having(Role.OUTCOME, Role.TREATMENT)]
    stay_level_keys = {"outcome", "treatment", *map(column_key, stay_level)}
    for entry in plan.having(Role.UNPLANNED, Role.FEATURE, Role.STAGING, Role.IGNORED):
        if entry.role is Role.IGNORED:
            if entry.table != CODES and entry.missing_codes is None:
                entry.missing_codes = column_missing_codes(export, entry)
            continue
        entry.name = entry.name or export.lab_names.name(entry.column)
        results = export.results(entry)
        if not entry.flag:
            entry.decide(*_feature_role(export, entry, results, stay_level_keys))
        if entry.name in export.lab_names.staging_codes:
            entry.decide(Role.STAGING, "is used to stage acute kidney injury")
        if results is not None and entry.role is not Role.IGNORED:
            _describe_feature(export, entry, results)
    _check_is_not_long(export)


def _feature_role(
    export: Export, entry: Entry, results: Results | None, stay_level_keys: set[str]
) -> tuple[Role, str]:
    """Choose the role of a column or a code, and give the reason.

    `stay_level_keys` are the names of the outcome and the treatment, as `column_key` spells them.
    """
    if entry.table == CODES and not export.windowed:
        return Role.FEATURE, "is a code of the events"
    key = column_key(entry.column)
    if entry.table == CODES and (key in stay_level_keys or re.fullmatch(COVARIATE_NAME, key)):
        return Role.IGNORED, "describes the patient, and is not a measurement"
    if results is None:
        return Role.IGNORED, "has no results"
    measurement = measure(results, entry)
    starts_with_number = measurement.unread.str.match(r"\s*[-+<>]?\d")
    if measurement.n_read < len(measurement.unread) / 9 and starts_with_number.mean() < 0.5:
        return Role.IGNORED, HOLDS_WORDS
    if not measurement.n_read and not len(measurement.unread):
        return Role.IGNORED, "has no results"
    return Role.FEATURE, entry.reason or "has numeric results"


def _describe_feature(export: Export, entry: Entry, results: Results) -> None:
    if entry.missing_codes is None:
        values = results.values[~results.is_bound]
        entry.missing_codes = _find_missing_codes(export, entry, values)
    label = export.events.variable_labels.get(entry.column, "")
    unit_in_title = re.search(UNIT_IN_BRACKETS, label or entry.column)
    if not entry.time:
        entry.display_name = entry.display_name or re.sub(UNIT_IN_BRACKETS, "", label)
    if entry.unit:
        return
    stated = results.unit_counts().index
    names = export.lab_names
    if entry.name in names.defined:
        entry.unit = names.defined[entry.name].unit
    elif len({unit_key(unit) for unit in stated}) > 1:
        entry.unit = names.built_in(entry.name).unit or stated[0]
    elif len(stated):
        entry.unit = stated[0]
    elif unit_in_title:
        entry.unit = unit_in_title[1]


def column_missing_codes(export: Export, entry: Entry) -> list[str]:
    """Find the missing-value codes of a column that is not a feature."""
    texts, rows = cells.spellings(export.column(entry))
    values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
    return _find_missing_codes(export, entry, values[rows])


def _find_missing_codes(export: Export, entry: Entry, values: np.ndarray) -> list[str]:
    """Find the codes that lie far from the other values, or whose label says they are missing."""
    labels = {}
    if entry.table != CODES:
        labels = export.sheet(entry).value_labels.get(entry.column, {})
    labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
    codes = [code for code in missing_codes(values) if code not in labels]
    is_partly_labelled = bool(labels) and not np.isin(values[~np.isnan(values)], [*labels]).all()
    for code, label in labels.items():
        says_unknown = re.fullmatch(cells.UNKNOWN, label.strip().lower())
        if says_unknown or (is_partly_labelled and re.fullmatch(CODE_LIKE, f"{code:g}")):
            codes.append(code)
    return [f"{code:.10g}" for code in sorted(codes)]


def _check_is_not_long(export: Export) -> None:
    """Refuse to average a long table, whose code and value were not named, into one feature."""
    features = export.plan.having(Role.FEATURE, table=EVENTS)
    has_words = any(entry.reason == HOLDS_WORDS for entry in export.plan)
    if export.code is None and has_words and len(features) <= 1:
        visits = pd.DataFrame({"owner": export.owner, "time": export.time})
        if not features or (visits.duplicated().any() and not features[0].flag):
            raise export.missing_column(Role.CODE)


@dataclass
class FeatureEvents:
    """The events of all features, gathered feature by feature.

    Attributes
    ----------
    rows, times, values : list of ndarray
        For each batch of events, their rows in the table, their times and their values.
    names : list of str
        The feature of each batch.
    labs : dict of str to Lab
        The features that X can hold.
    unread : dict of str
        The error to raise, by feature, if that feature is to be in X.
    """

    rows: list[np.ndarray] = field(default_factory=list)
    times: list[np.ndarray] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    labs: dict[str, Lab] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)


def read_features(export: Export, usable: np.ndarray) -> FeatureEvents:
    """Read the results of every planned feature from the rows in the mask `usable`."""
    found = FeatureEvents()
    for entry in export.plan.having(Role.FEATURE, Role.STAGING):
        rows = export.rows(entry)
        kept = np.flatnonzero(usable[rows])
        rows = rows[kept]
        results = export.results(entry)
        if results is None:
            parts = {"": np.full(len(rows), np.nan)}
        else:
            parts = _read_feature(export, entry, results.take(kept), found)
        time = export.time[rows] + _visit_hours(export, entry)
        for suffix, values in parts.items():
            name = entry.name + suffix
            has_number = ~np.isnan(values)
            # In a long table, a code with no number is still an event.
            is_event = has_number | (entry.table == CODES and not export.windowed)
            found.rows.append(rows[is_event])
            found.times.append(time[is_event])
            found.values.append(values[is_event])
            found.names.append(name)
            if entry.role is Role.FEATURE and (has_number.any() or name in found.unread):
                lab = export.lab_names.defined.get(name, Lab())
                found.labs[name] = replace(lab, unit=entry.unit)
    return found


def _visit_hours(export: Export, entry: Entry) -> float:
    """Return the time of the visit that a column holds, or 0 if the rows have their own times."""
    if not entry.time:
        return 0.0
    match = re.fullmatch(r"(-?\d+(?:[.,]\d+)?) *([a-z]+?)s?", entry.time.lower())
    if match is None or f"{match[2]}s" not in HOURS:
        raise export.error(
            entry, f"its time is {entry.time!r} in the plan. Write it like 20 weeks."
        )
    return float(match[1].replace(",", ".")) * HOURS[f"{match[2]}s"]


def _read_feature(
    export: Export, entry: Entry, results: Results, found: FeatureEvents
) -> dict[str, np.ndarray]:
    """Return one feature's numbers in its unit, and count what was changed or lost."""
    measurement = measure(results, entry)
    counts = export.counts
    counts["results such as <0.02, read as that limit"] += int(results.is_bound.sum())
    counts["results with a flag such as H, read as their number"] += int(results.is_flagged.sum())
    counts["results that are text, read as unmeasured"] += len(measurement.unread)
    codes = " or ".join(entry.missing_codes or ())
    counts[f"results of {entry.name} that are {codes}, read as unmeasured"] += (
        measurement.n_missing_codes
    )
    factor = export.lab_names.factor(entry.column)
    factors = factor if factor != 1 else _unit_factors(export, entry, results)
    parts = {suffix: factors * values for suffix, values in measurement.values.items()}
    problem = _unread_problem(entry, measurement)
    if not problem and results.unit_counts().empty:
        problem = _two_scales_problem(export, entry, next(iter(parts.values())))
    if problem:
        found.unread[entry.name] = str(export.error(entry, problem))
    return parts


def _unread_problem(entry: Entry, measurement: Measurement) -> str:
    """Word the stop for a feature of which many results are text, or return ""."""
    n_unread = len(measurement.unread)
    n_results = n_unread + measurement.n_read
    if n_unread < FEW or n_unread <= MAX_UNREAD_SHARE * n_results:
        return ""
    return (
        f"{n_unread:,} of {n_results:,} results of {entry.name} are not numbers, such as "
        f"{measurement.unread.mode()[0]!r}. Give them a coding or list them as missing codes in "
        f'the plan, or pass --leave_out "{entry.column}".'
    )


def _two_scales_problem(export: Export, entry: Entry, values: np.ndarray) -> str:
    """Word the stop for a known lab whose values fall into two distant sets, or return ""."""
    if export.lab_names.built_in(entry.name) is export.lab_names.UNKNOWN:
        return ""
    values = np.sort(values[values > 0])
    n_trimmed = max(FEW, len(values) // 20)
    inner = values[n_trimmed:-n_trimmed]
    ratios = inner[1:] / inner[:-1]
    if len(inner) <= 20 or ratios.max() <= 5:
        return ""
    low, high = map(np.median, np.split(inner, [ratios.argmax() + 1]))
    return (
        f"some results of {entry.name} are near {low:.3g} and others near {high:.3g}, with none "
        "between, which suggests two units. Convert them, add a column of units, or pass "
        f'--leave_out "{entry.column}".'
    )


def _unit_factors(export: Export, entry: Entry, results: Results) -> np.ndarray | float:
    """Return the factor that converts each result to the unit in the plan."""
    n_results = results.unit_counts()
    if results.unit is None or n_results.empty:
        return 1.0
    names = export.lab_names
    lab = replace(names.defined.get(entry.name) or names.built_in(entry.name), unit=entry.unit)
    factors = pd.Series({unit: conversion_factor(unit, lab) for unit in n_results.index})
    listed = " and in ".join(sorted(factors.index))
    if factors.isna().any():
        is_one_unit = len({unit_key(unit) for unit in factors.index}) == 1
        if is_one_unit and not (is_concentration(factors.index[0]) and is_concentration(lab.unit)):
            return 1.0  # The plan only spells the unit differently.
        raise export.error(
            entry,
            f"{entry.name} is in {listed}, which cannot be converted to {entry.unit} without its "
            "molar mass. Give it a known lab's name in the plan, give its unit and molar_mass in "
            "a --labs file, or name it with --leave_out.",
        )
    if np.ptp(factors) < 1e-9:
        row_factors = np.full(len(results.values), factors.iloc[0])
    elif n_results.sum() < np.isfinite(results.values).sum():
        raise export.error(
            entry, f"{entry.name} is in {listed}, and some results have no unit. Fill those in."
        )
    else:
        row_factors = np.append(factors.reindex(results.unit.categories), 1)[results.unit.codes]
    for unit, factor in factors.items():
        if not math.isclose(factor, 1):
            label = f"results of {entry.name} in {unit}, converted to {entry.unit}"
            export.counts[label] += int(n_results[unit])
    return np.nan_to_num(row_factors, nan=1.0)
