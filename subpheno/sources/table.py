"""A user's own event table, long or wide, and their table of stays."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.features.windows import around
from subpheno.schema.cohort_settings import Reading, Tables
from subpheno.schema.data import DIALYSIS, UNNAMED, URINE, WEIGHT, Description, Events, Lab, Records
from subpheno.schema.errors import InputError
from subpheno.sources import cells
from subpheno.sources.covariates import identifiers
from subpheno.sources.definitions import lab_definitions
from subpheno.sources.sheets import Sheet, column_key, read_sheet
from subpheno.sources.table_stays import check_zones, id_keys, link_ids, read_hours, read_stays

OUTCOME_NAMES = {"outcome": UNNAMED} | dict.fromkeys(("died", "dead", "mortality"), "death")


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Stays with their first `window_hours`, or without it each patient's whole history."""
    names, counts = reading.tables, Counter[str]()
    if names.stays is None and window_hours is not None:
        raise InputError(
            f"{path}: events alone have no outcomes. Pass --stays FILE, a table with the columns "
            f"{names.patient_column!r} and {names.outcome_column!r}, or pass --target."
        )
    link = names.stay_column or names.patient_column
    sheet = read_sheet(path, [link, names.time_column], reading.dialect)
    dated = cells.looks_like_dates(sheet[names.time_column])
    time = read_hours(sheet, names.time_column, dated, names)
    owners, owner = cells.spellings(sheet[link])
    if names.stays is None:
        ids = owners[owners != ""]
        ids = ids[~id_keys(ids).duplicated()].sort_values()
        stays, keys = pd.DataFrame({"id": ids, "patient": ids}).reset_index(drop=True), ids
    else:
        listed = read_sheet(Path(names.stays), [link], reading.dialect)
        stays = read_stays(listed, names, dated, window_hours is not None)
        if dated and window_hours is not None:
            check_zones((sheet, names.time_column), (listed, names.start_column))
        keys = identifiers(listed, link)[stays.index]
        stays = stays.reset_index(drop=True)
    owner_of_stay, owner_of_text = link_ids(keys, owners)
    owner = owner_of_text[owner]
    if (owner < 0).all():
        raise InputError(
            f"{path}: no {link} matches {names.stays}: {owners[0]!r} against {keys.iloc[0]!r}. "
            "Use the same identifiers in both."
        )
    row, code, value = _long(sheet, names, counts)
    reasons = {
        f"rows whose {link} is blank or not among the stays, dropped": owner[row] < 0,
        "rows with no time, dropped": np.isnan(time[row]),
        "rows with no code, dropped": code.isna(),
    }
    kept = np.ones(len(code), bool)
    for reason, unusable in reasons.items():
        counts[reason] += int((kept & unusable).sum())
        kept &= ~unusable
    events = Events.build(owner[row][kept], time[row][kept], code[kept], value[kept])
    if window_hours is not None:
        events = around(events, owner_of_stay, stays.pop("start").to_numpy(), window_hours, counts)
    events, labs = define_labs(events, "table", reading)
    outcome = OUTCOME_NAMES.get(column_key(names.outcome_column), names.outcome_column)
    description = Description(source=path.name, outcome=outcome, counts=dict(counts))
    return Records(stays, events, description, labs, aki=names.aki, calendar=dated)


def define_labs(events: Events, source: str, reading: Reading) -> tuple[Events, dict[str, Lab]]:
    """Every code with a number is a lab. Its unit is known only from --labs or with --aki."""
    aki = reading.tables.aki
    defined, items = lab_definitions(source, reading, built_in=aki)
    meaning = {name: (name, 1.0) for name in (URINE, WEIGHT, DIALYSIS) if aki}
    meaning |= {item.casefold(): (lab, factor) for item, lab, factor in items.to_numpy()}
    if meaning and events.codes:
        names, factors = zip(
            *(meaning.get(c.casefold(), (c, 1.0)) for c in events.codes), strict=True
        )
        code, codes = pd.factorize(np.array(names, object))
        value = events.value * np.array(factors)[events.code]
        events = replace(
            events, code=code.astype(np.int32)[events.code], value=value, codes=tuple(codes)
        )
    valued = np.bincount(events.code[~np.isnan(events.value)], minlength=len(events.codes))
    found = {code for code, n in zip(events.codes, valued, strict=True) if n}
    found -= {URINE, WEIGHT, DIALYSIS} if aki else set()
    return events, {code: defined.get(code, Lab()) for code in sorted(found, key=str.casefold)}


def _long(
    sheet: Sheet, names: Tables, counts: Counter[str]
) -> tuple[np.ndarray | slice, pd.Categorical, np.ndarray]:
    """Each event's row of the sheet, code and value."""
    if names.code_column in sheet or names.code_column != "code" or names.value_column in sheet:
        code = cells.labels(sheet[names.code_column])
        if names.value_column in sheet or names.value_column != "value":
            return slice(None), code, _values(sheet, names.value_column, counts)
        counts[f"rows read as codes alone, as there is no column {names.value_column!r}"] = len(
            code
        )
        return slice(None), code, np.full(len(code), np.nan)
    keys = {column_key(n) for n in (names.patient_column, names.stay_column, names.time_column)}
    labs = [key for key in sheet.columns if key not in keys]
    if not labs:
        sheet[names.code_column]
    rows, values = [], []
    for lab in labs:
        value = _values(sheet, lab, counts)
        rows.append(np.flatnonzero(~np.isnan(value)))
        values.append(value[rows[-1]])
        if len(labs) == 2 and not len(rows[-1]) and len(cells.labels(sheet[lab]).categories) > 1:
            sheet[names.code_column]  # a column of names and one of numbers: a long table
    which = np.repeat(np.arange(len(labs)), [len(r) for r in rows])
    code = pd.Categorical.from_codes(which, [str(sheet[lab].name) for lab in labs])
    return np.concatenate(rows), code, np.concatenate(values)


def _values(sheet: Sheet, name: str, counts: Counter[str]) -> np.ndarray:
    parsed = sheet.results(name)
    counts["results such as <0.02, read as that limit"] += int(parsed.bounds.sum())
    if parsed.text.any():
        texts, _ = cells.spellings(sheet[name][parsed.text].astype(str))
        with_unit = texts[texts.str.fullmatch(r"[-+<>]?[\d.,]+\s*[^\W\d]+(?:/[^\W\d]+)+")]
        if len(with_unit):
            with sheet.about(name):
                raise InputError(f"{with_unit.iloc[0]!r} has a unit. Keep only the number there.")
        counts["results that are text, read as having no number"] += int(parsed.text.sum())
    return parsed.values
