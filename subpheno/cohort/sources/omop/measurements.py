"""The measurements of an OMOP database, named by its vocabulary and put in one unit each."""

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pandas as pd

from subpheno.cohort.sources.database import Database
from subpheno.cohort.sources.definitions import LabNames, lab_definitions
from subpheno.data import Lab
from subpheno.settings.sources import Reading
from subpheno.units import conversion_factor, unit_key
from subpheno.words import DAY

BOUND_OPERATORS = (4171756, 4171754, 4171755, 4172704)  # <, <=, >= and >
STAGING_HOURS = 168  # KDIGO staging needs a week before and after the start of a stay
MAX_UNCONVERTED_SHARE = 0.1  # of a feature's results, beyond which they are not simply dropped
# Common units, for a database that is exported without its vocabulary.
UNIT_CONCEPTS = {
    8554: "%",
    8582: "cm",
    8636: "g/L",
    8645: "U/L",
    8713: "g/dL",
    8749: "umol/L",
    8751: "mg/L",
    8753: "mmol/L",
    8840: "mg/dL",
    8848: "10*3/uL",
    8876: "mm[Hg]",
    9444: "10*9/L",
    9529: "kg",
    9557: "mEq/L",
}

# The large table is scanned once, and only the rows near a stay are kept.
CREATE_RESULTS = f"""
CREATE TABLE results AS
SELECT stay, hours(start_time, taken) AS time, coalesce(measurement_concept_id, 0) AS concept_id,
    coalesce(unit_concept_id, 0) AS unit_id, coalesce(unit_source_value, '') AS unit_text,
    value_as_number AS value, operator_concept_id IN {BOUND_OPERATORS} AS bound,
    is_midnight(taken) AS at_midnight, NOT is_midnight(start_time) AS start_is_timed
FROM (
    SELECT *, coalesce(
        measurement_datetime,
        measurement_date::DATE + TRY_CAST(measurement_time AS TIME),
        measurement_date) AS taken
    FROM measurement) JOIN stays USING (person_id)
WHERE time BETWEEN $first_hour AND $last_hour
"""

COUNT_DROPPED = """
SELECT count(*) FILTER (concept_id = 0) AS unmapped,
    count(*) FILTER (concept_id <> 0 AND value IS NULL) AS no_number
FROM results WHERE time >= $first_hour
"""

SELECT_KINDS = """
SELECT concept_id, unit_id, unit_text, count(*) AS n, count(*) FILTER (at_midnight) AS n_midnight,
    count(*) FILTER (at_midnight AND start_is_timed) AS n_untimed
FROM results WHERE concept_id <> 0 AND isfinite(value) GROUP BY ALL ORDER BY ALL
"""

SELECT_VOCABULARY = """
SELECT DISTINCT ON (concept_id) * FROM concept
WHERE concept_id IN (SELECT concept_id FROM kinds UNION SELECT unit_id FROM kinds)
    AND concept_id <> 0
"""

# A result that has only a date, in a stay whose start has a time, may have been taken at any time
# of that day. It is placed no earlier than the start, and used only if the day ends in the window.
INSERT_RESULTS = """
INSERT INTO events
SELECT stay, CASE WHEN is_untimed AND time BETWEEN -24 AND 0 THEN 0 ELSE time END AS placed,
    feature, factor * value, bound
FROM (
    SELECT *, date_only AND at_midnight AND start_is_timed AS is_untimed
    FROM results JOIN conversions USING (concept_id, unit_id, unit_text) WHERE isfinite(value))
WHERE (placed >= $first_hour) AND NOT (is_untimed AND time + 24 > $window_hours)
"""


class Features(NamedTuple):
    """The features that the measurements give, and the errors to raise if some are used."""

    labs: dict[str, Lab]
    errors: dict[str, str]
    date_only_error: str


def load_measurements(
    database: Database, reading: Reading, window_hours: float | None, counts: Counter[str]
) -> Features:
    """Insert into the table `events` the numeric measurements of each row of `stays`."""
    span = _span(window_hours, reading.tables.aki)
    # A result that has only a date may belong to the window although its midnight lies before it.
    database.execute(CREATE_RESULTS, first_hour=span.first_hour - DAY, last_hour=span.last_hour)
    counted_from = -math.inf if window_hours is None else 0.0
    dropped = database.frame(COUNT_DROPPED, first_hour=counted_from).iloc[0]
    counts["measurements with concept 0, dropped"] = int(dropped["unmapped"])
    counts["measurements with no number, dropped"] = int(dropped["no_number"])

    names = LabNames.load("omop", reading)
    kinds = _named_kinds(database, names)
    labs = {name: _lab_of(name, rows, names) for name, rows in kinds.groupby("feature")}
    errors = {}
    for name, rows in kinds.groupby("feature"):
        factors = _unit_factors(rows, labs[name])
        kinds.loc[rows.index, "factor"] = factors
        _count_conversions(name, rows, factors, labs[name], counts)
        if problem := _unconverted_problem(name, rows, factors, labs[name]):
            errors[name] = f"{database.folder}: {problem}"

    totals = kinds.groupby("concept_id")[["n", "n_midnight"]].transform("sum")
    kinds["date_only"] = totals["n_midnight"] > totals["n"] / 2
    database.create_table("conversions", kinds.dropna(subset="factor"))
    if len(kinds):
        database.execute(INSERT_RESULTS, first_hour=span.first_hour, window_hours=span.window_hours)
    database.execute("DROP TABLE results")

    features = sorted(labs.keys() - set(names.staging_codes), key=str.casefold)
    date_only_error = _date_only_error(database, kinds, counts)
    return Features({name: labs[name] for name in features}, errors, date_only_error)


class _Span(NamedTuple):
    """The hours from the start of a stay in which results are read, and the end of its window."""

    first_hour: float
    last_hour: float
    window_hours: float


def _span(window_hours: float | None, aki: bool) -> _Span:
    if window_hours is None:
        return _Span(-math.inf, math.inf, math.inf)
    if aki:
        return _Span(-STAGING_HOURS, max(window_hours, STAGING_HOURS), window_hours)
    return _Span(0.0, window_hours, window_hours)


def _unconverted_problem(feature: str, rows: pd.DataFrame, factors: pd.Series, lab: Lab) -> str:
    """Return an error message if many of a feature's results cannot be converted, or else ""."""
    if rows["n"][factors.isna()].sum() <= MAX_UNCONVERTED_SHARE * rows["n"].sum():
        return ""
    units = " and ".join(sorted(set(rows["unit"].replace("", "no unit"))))
    return (
        f"{feature} is in {units}, which cannot all be converted to {lab.unit}. Give its unit and "
        "molar_mass in a --labs file, correct its units in the database, or name it with "
        "--leave_out."
    )


def _date_only_error(database: Database, kinds: pd.DataFrame, counts: Counter[str]) -> str:
    """Count the results with no time of day, and return an error message if most have none."""
    n_untimed = int(kinds["n_untimed"][kinds["date_only"]].sum())
    counts["results with no time of day, used only if their whole day is in the window"] = n_untimed
    if n_untimed <= kinds["n"].sum() / 2:
        return ""
    return (
        f"{database.folder}: most measurements have a date but no time of day. Export "
        "measurement_datetime too, or pass --bin_hours 24."
    )


def _named_kinds(database: Database, names: LabNames) -> pd.DataFrame:
    """Count the results of each concept and unit, and name their `feature` and `unit`.

    `factor` is the one that a file of labs gives the concept, or else 1.
    """
    kinds = database.frame(SELECT_KINDS)
    database.create_table("kinds", kinds)
    vocabulary = database.frame(SELECT_VOCABULARY).set_index("concept_id")

    ids = pd.Series(kinds["concept_id"].unique())
    concept_names = ids.map(vocabulary["concept_name"]).astype("str").fillna(ids.astype("str"))
    is_shared = concept_names.str.casefold().duplicated(keep=False)
    concept_names = concept_names.mask(is_shared, concept_names + " (" + ids.astype("str") + ")")
    item = {
        concept: str(concept) if str(concept) in names.items else name
        for concept, name in zip(ids, concept_names, strict=True)
    }
    items = kinds["concept_id"].map(item)

    unit_codes = UNIT_CONCEPTS | vocabulary["concept_code"].dropna().to_dict()
    commonest = kinds[kinds["unit_text"] != ""].sort_values("n", kind="stable")
    # A unit concept that is not in the vocabulary is known by its commonest source text.
    unit_codes = dict(zip(commonest["unit_id"], commonest["unit_text"], strict=True)) | unit_codes
    units = [
        unit_codes.get(unit_id, f"unit {unit_id}") if unit_id else text.strip()
        for unit_id, text in zip(kinds["unit_id"], kinds["unit_text"], strict=True)
    ]
    return kinds.assign(
        feature=items.map(names.name), factor=items.map(names.factor).astype(float), unit=units
    )


@cache
def _built_in_concepts() -> dict[str, Lab]:
    """Return the built-in labs by their concepts, which give the masses for converting units."""
    labs, items = lab_definitions("omop", Reading())
    return {item: labs[name] for item, name in zip(items["item"], items["lab"], strict=True)}


def _lab_of(feature: str, rows: pd.DataFrame, names: LabNames) -> Lab:
    """Return a feature's definition. Its unit is the user's, or else that of most results."""
    built_in = _built_in_concepts().get(str(rows["concept_id"].iloc[0]), names.built_in(feature))
    lab = names.defined.get(feature, Lab())
    if math.isnan(lab.molar_mass) and math.isnan(lab.charge):
        lab = replace(lab, molar_mass=built_in.molar_mass, charge=built_in.charge)
    stated = rows[rows["unit"] != ""]
    if lab.unit or stated.empty:
        return lab
    return replace(lab, unit=str(stated.groupby("unit")["n"].sum().idxmax()))


def _unit_factors(rows: pd.DataFrame, lab: Lab) -> pd.Series:
    """Return the factor that converts each kind of result to the lab's unit, or NaN.

    Results with no unit take that of the others, provided that those all share one scale.
    """
    has_unit = rows["unit"] != ""
    factors = rows["unit"][has_unit].map(lambda unit: conversion_factor(unit, lab)).astype(float)
    scales = factors.round(9).unique()
    unstated = math.nan
    if len(scales) <= 1:
        unstated = scales[0] if len(scales) else 1.0
    factors = factors.reindex(rows.index, fill_value=unstated)
    return factors.where(rows["factor"] == 1, rows["factor"])


def _count_conversions(
    feature: str, rows: pd.DataFrame, factors: pd.Series, lab: Lab, counts: Counter[str]
) -> None:
    for unit, n, factor in zip(rows["unit"], rows["n"], factors, strict=True):
        results = (
            f"results of {feature} in {unit}" if unit else f"results of {feature} with no unit"
        )
        if math.isnan(factor):
            counts[f"{results}, dropped because they cannot be converted"] += int(n)
        elif not math.isclose(factor, 1) and unit_key(unit) != unit_key(lab.unit):
            counts[f"{results}, converted to {lab.unit}"] += int(n)


def short_names(features: list[str]) -> dict[str, str]:
    """Shorten LOINC's names for figures, wherever the short name is still unique.

    >>> short_names(["Sodium [Moles/volume] in Serum or Plasma", "Body weight"])
    {'Sodium [Moles/volume] in Serum or Plasma': 'Sodium'}
    """
    routine = r" \[[^\]]*\]| (?:in|of) (?:Serum or Plasma|Blood)\b| by Automated count"
    shortened = {name: re.sub(routine, "", name) for name in features}
    n_uses = Counter(shortened.values())
    return {
        name: short for name, short in shortened.items() if n_uses[short] == 1 and short != name
    }
