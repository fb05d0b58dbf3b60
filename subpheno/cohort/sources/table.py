"""A user's own event table, long or wide, and their table of stays."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from subpheno.cohort.binning import around
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.cohort.sources.sheets import Sheet, column_key, covariates, identifiers, read_sheet
from subpheno.data import DIALYSIS, UNNAMED, URINE, WEIGHT, Description, Events, Lab, Records
from subpheno.errors import InputError
from subpheno.settings import Reading, Tables

OUTCOME_NAMES = {"outcome": UNNAMED} | dict.fromkeys(("died", "dead", "mortality"), "death")
HOURS = {"minutes": 1 / 60, "hours": 1.0, "days": 24.0}
SERIAL_DATES = (25_000, 60_000)  # 1968 to 2064, as a spreadsheet counts days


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


def read_stays(sheet: Sheet, names: Tables, dated: bool, windowed: bool) -> pd.DataFrame:
    link = names.stay_column or names.patient_column
    roles = (link, names.patient_column, names.start_column, names.outcome_column)
    stays = covariates(sheet, skip={column_key(name) for name in roles})
    patient = identifiers(sheet, names.patient_column if names.patient_column in sheet else link)
    key = identifiers(sheet, link)
    if len(alike := key.drop_duplicates()[id_keys(key.drop_duplicates()).duplicated()]):
        raise InputError(
            f"{sheet.path}: {link} {alike.iloc[0]!r} differs from another only in letter case or "
            "spelling. Write one patient one way, and different patients differently."
        )
    own = key if names.stay_column or "id" not in stays else stays["id"]
    stays = pd.DataFrame({"id": own, "patient": patient}).join(
        stays.drop(columns=["id", "patient"], errors="ignore")
    )
    if not windowed:
        return stays[~id_keys(key).duplicated()]
    stays["outcome"] = sheet.answers(names.outcome_column)
    started = dated or names.start_column in sheet or names.start_column != "start"
    if not dated and started and cells.looks_like_dates(sheet[names.start_column]):
        stays["start"], order = 0.0, sheet.dates(names.start_column)  # times count from the start
    else:
        order = (
            read_hours(sheet, names.start_column, dated, names) if started else np.zeros(len(key))
        )
        stays["start"] = order
    if (blank := stays["start"].isna()).any():
        with sheet.about(names.start_column):
            raise InputError(f"blank for {key[blank].iloc[0]!r}. Fill it in or delete the row.")
    if (twice := pd.DataFrame({"key": id_keys(key), "start": stays["start"]}).duplicated()).any():
        raise InputError(
            f"{sheet.path}: {link} {key[twice].iloc[0]!r} has two rows, and their events cannot be "
            "told apart. Delete one, give each its start, or pass --stay_column."
        )
    return number_stays(stays, id_keys(patient), order)


def number_stays(stays: pd.DataFrame, patient: pd.Series, time: ArrayLike) -> pd.DataFrame:
    """Mark each patient's `first_stay`, and add the stay's number to an `id` that repeats."""
    visit = pd.Series(time, stays.index).groupby(patient).rank(method="first").astype(int)
    repeated = stays["id"].duplicated(keep=False)
    ids = stays["id"].mask(repeated, stays["id"] + "-" + visit.astype(str))
    return stays.assign(id=ids, first_stay=visit == 1)


def read_hours(sheet: Sheet, name: str, dated: bool, names: Tables) -> np.ndarray:
    if dated:
        return sheet.dates(name)
    texts, rows = cells.spellings(sheet[name].head(1000))
    if not texts.str.contains(":").any():
        values = pd.Series(sheet.numbers(name))
        serial = values.dropna().between(*SERIAL_DATES).all() and names.time_unit == "hours"
        if values.notna().any() and (serial or values.abs().max() > 1e8):
            with sheet.about(name):
                raise InputError(
                    f"{values.max():.10g} looks like a date stored as a number. Save it as a date, "
                    "or pass --time_unit days for a spreadsheet's day numbers."
                )
        return values.to_numpy() * HOURS[names.time_unit]
    texts, rows = cells.spellings(sheet[name])
    clock = texts.str.extract(r"^(\d+):([0-5]\d)(?::([0-5]\d))?$").astype(float).fillna({2: 0})
    if (odd := clock[0].isna() & ~cells.is_blank(texts)).any():
        with sheet.about(name):
            raise InputError(f"{texts[odd].iloc[0]!r} is not hours:minutes like the other times.")
    return (clock.to_numpy() @ [1, 1 / 60, 1 / 3600])[rows]


def id_keys(ids: pd.Series) -> pd.Series:
    """Identifiers as they compare: a spreadsheet may have changed their case or added ".0"."""
    return ids.str.casefold().str.replace(r"^'|(?<=\d)\.0$", "", regex=True)


def link_ids(stays: pd.Series, owners: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct identifiers, for the stays and for the events' spellings (-1: none)."""
    stays, owners = id_keys(stays), id_keys(owners)
    bare = [ids.str.replace(r"^0+(?=\d+$)", "", regex=True) for ids in (stays, owners)]
    if bare[0].nunique() == stays.nunique() and bare[1].nunique() == owners.nunique():
        stays, owners = bare  # 007 and 7 are one patient, unless a table has both
    of_stay, known = pd.factorize(stays)
    return of_stay, known.get_indexer(owners).astype(np.int32)


def check_zones(*columns: tuple[Sheet, str]) -> None:
    """Times with an offset from UTC cannot be set against local times that have none."""
    texts = pd.concat(
        cells.spellings(sheet[name].head(1000).astype(str))[0] for sheet, name in columns
    )
    zone = texts[~cells.is_blank(texts)].str.extract(
        r":\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
    )[0]
    if zone.isna().any() and zone.str.contains("[1-9]").any():
        raise InputError(
            f"{' and '.join(str(sheet.path) for sheet, _ in columns)}: some times have an offset, "
            f"such as {zone.dropna().max()}, and others have none. Give it to all or to none."
        )
