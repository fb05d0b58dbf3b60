"""A user's stays, from a table of their own or from the events' columns, and their clock."""

import re
import time
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from subpheno.arrays import values_without_codes
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.formats import column_key
from subpheno.cohort.sources.sheets import Sheet, covariates, identifiers
from subpheno.errors import InputError
from subpheno.settings.sources import HOURS, Tables
from subpheno.words import YEAR

SERIAL_DATES = (25_000, 60_000)  # 1968 to 2064, as a spreadsheet counts days
WHEN = "(?:date|time|datetime|dt)"
ENDS = rf"(?:discharge|disch|end|exit|out)_?{WHEN}|{WHEN}_(?:of_)?discharge|discharged?"
DEATHS = rf"(?:death|died|outcome|event)_?{WHEN}|{WHEN}_(?:of_)?(?:death|outcome|event)|dod"
DAYS = r"days_to_(?:death|event|outcome|discharge)|(?:death|survival|los)_days?"
BIRTHS = r"birth_?(?:date|datetime|day|year)|(?:date|year)_of_birth|dob|born"
SPARE = 0.02  # share of stays in which a covariate may change, as by a typing error


def parts(sheet: Sheet | None, name: str) -> list[str]:
    """The columns behind a flag: one, or a date and a clock."""
    return [name] if sheet is not None and name in sheet else name.split("+")


def is_dated(sheet: Sheet, name: str) -> bool:
    return cells.looks_like_dates(sheet[parts(sheet, name)[0]])


def read_hours(sheet: Sheet, name: str, dated: bool, unit: str) -> np.ndarray:
    day, *clock = parts(sheet, name)
    if clock:
        days = sheet.dates(day) // 24 * 24 if dated else sheet.numbers(day) * 24
        with sheet.about(clock[0]):
            return days + cells.clock(sheet[clock[0]])
    if dated:
        return sheet.dates(name)
    column = sheet[name]
    first = column[cells.is_filled(column)].head(1000).astype(str)
    if (
        pd.api.types.is_timedelta64_dtype(column)
        or first.str.contains(r":|\d\s*[A-DF-Za-df-z]").any()
    ):
        with sheet.about(name):
            return cells.durations(column)
    values = pd.Series(sheet.numbers(name))
    serial = values.dropna().between(*SERIAL_DATES).all() and unit == "hours"
    if values.notna().any() and (serial or (values.abs().max() > 1e8 and unit != "seconds")):
        with sheet.about(name):
            raise InputError(
                f"{values.max():.10g} looks like a date stored as a number. Save it as a date, or "
                "pass --time_unit days for a spreadsheet's day numbers, or --time_unit seconds."
            )
    return values.to_numpy() * HOURS[unit]


def read_stays(sheet: Sheet, names: Tables, dated: bool, windowed: bool) -> pd.DataFrame:
    """A row a row of `sheet`, with its `start` on the events' clock if it is `windowed`."""
    link = names.stay_column or names.patient_column
    timing = _timing_columns(sheet, names) if windowed else {}
    birth = next((key for key in sheet.columns if re.fullmatch(BIRTHS, key)), None)
    if windowed and (names.treatment_column in sheet or names.treatment_column != "treatment"):
        arms, named = sheet[names.treatment_column], column_key(names.treatment_column)
        others = {key: column for key, column in sheet.columns.items() if key != named}
        sheet = replace(sheet, columns=others | {"treatment": arms})
    roles = [link, names.patient_column, names.outcome_column, birth or link]
    roles += [part for name in (names.start_column, *timing) for part in parts(sheet, name)]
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
    born = _births(sheet, birth) if birth else None
    if not windowed:
        stays = stays.assign(born_hours=born) if dated and birth else stays
        return stays[~id_keys(key).duplicated()]

    given = names.outcome_column in sheet or names.outcome_column != Tables.outcome_column
    stays["outcome"] = read_outcomes(sheet, names) if given else np.nan
    started = dated or names.start_column in sheet or names.start_column != Tables.start_column
    on_calendar = started and (dated or is_dated(sheet, names.start_column))
    start = np.zeros(len(key))
    if started:
        start = read_hours(sheet, names.start_column, on_calendar, names.time_unit)
    stays["start"] = start if dated or not on_calendar else 0.0  # or times count from the start
    if (blank := stays["start"].isna()).any():
        with sheet.about(names.start_column):
            raise InputError(f"blank for {key[blank].iloc[0]!r}. Fill it in or delete the row.")
    if (twice := pd.DataFrame({"key": id_keys(key), "start": stays["start"]}).duplicated()).any():
        raise InputError(
            f"{sheet.path}: {link} {key[twice].iloc[0]!r} has two rows, and their events cannot be "
            "told apart. Delete one, give each its start, or pass --stay_column."
        )
    if born is not None and on_calendar and "age" not in stays:
        stays["age"] = (start - born) // YEAR
    for name, role in timing.items():
        hours = _since_start(sheet, name, role, start, on_calendar, names.time_unit)
        stays[role] = np.fmin(stays.get(role, np.nan), hours)
    if "end_hours" in stays and "hospital_days" not in stays:
        stays["hospital_days"] = (stays["end_hours"] / 24).round(4)
    return number_stays(stays, id_keys(patient), start)


def read_outcomes(sheet: Sheet, names: Tables) -> np.ndarray:
    column = sheet[names.outcome_column]
    if names.outcome_type == "continuous":
        return values_without_codes(sheet.numbers(names.outcome_column))
    try:
        return sheet.answers(str(column.name), names.event_value, names.competing_value)
    except InputError as error:
        others = ", or pass --event_value, --competing_value or --outcome_type continuous."
        raise InputError(re.sub(r"(?<=Write 1 or 0)\.$", others, str(error))) from None


def _timing_columns(sheet: Sheet, names: Tables) -> dict[str, str]:
    """The columns that say when a stay ends or its outcome happens, named or plainly so called."""
    found = {}
    for key, column in sheet.columns.items():
        if re.fullmatch(DAYS, key):
            found[key] = "outcome_hours"
        elif re.fullmatch(f"{ENDS}|{DEATHS}", key) and cells.looks_like_dates(column):
            found[key] = "end_hours" if re.fullmatch(ENDS, key) else "outcome_hours"
    for name, default, role in (
        (names.end_column, Tables.end_column, "end_hours"),
        (names.outcome_time_column, Tables.outcome_time_column, "outcome_hours"),
    ):
        if name != default or name in sheet:
            found = {k: v for k, v in found.items() if k not in map(column_key, parts(sheet, name))}
            found[name] = role
    return found


def _since_start(
    sheet: Sheet, name: str, role: str, start: np.ndarray, on_calendar: bool, unit: str
) -> np.ndarray:
    dated = is_dated(sheet, name)
    if dated and not on_calendar:
        with sheet.about(name):
            raise InputError("it holds dates, but no date starts the stay. Pass --start_column.")
    hours = read_hours(sheet, name, dated, "days" if re.fullmatch(DAYS, name) else unit)
    return hours - start if dated or (role == "end_hours" and not on_calendar) else hours


def _births(sheet: Sheet, key: str) -> np.ndarray:
    if not cells.looks_like_dates(sheet[key]):  # years: take their middle
        return (sheet.numbers(key) - 1969.5) * YEAR
    born = sheet.dates(key)
    texts, rows = cells.spellings(sheet[key])
    short = ~texts.str.contains(r"\d{4}").to_numpy()[rows]  # a year of two digits
    return born - 100 * YEAR * (short & (born > time.time() / 3600))


def stay_of_rows(sheet: Sheet, owner: np.ndarray, start_column: str) -> np.ndarray:
    """Number the stays in a table of events: each owner's, or each of their starts. -1 for none."""
    if (name := parts(sheet, start_column)[0]) not in sheet:
        return owner
    start = pd.Series(_codes(sheet[name])).groupby(owner).ffill().groupby(owner).bfill()
    return np.where(owner < 0, -1, start.groupby([owner, start.fillna(-1)]).ngroup())


def is_constant(column: pd.Series, stay: np.ndarray, repeated: bool) -> bool:
    """Whether a stay has one value. If `repeated`, it must also stand on several of its rows."""
    codes = pd.Series(_codes(column))[stay >= 0]
    found = codes.groupby(stay[stay >= 0]).agg(["size", "count", "min", "max"])
    found = found[(found["size"] > 1) & (found["count"] > 0)]
    spare = SPARE if codes.nunique() > 2 else 0  # a rare event changes a flag in few stays
    if (found["min"] < found["max"]).sum() > spare * len(found):
        return False
    return not repeated or (len(found) > 1 and (found["count"] > 1).mean() > 0.5)


def first_cells(sheet: Sheet, keys: Iterable[str], stay: np.ndarray, order: np.ndarray) -> Sheet:
    """A row a stay, in their order of appearance, with the first filled cell of each column."""
    order, columns = order[stay[order] >= 0], {}
    stays = pd.unique(stay[stay >= 0])
    for key in keys:
        ranked = order[np.argsort(~cells.is_filled(sheet[key])[order], kind="stable")]
        first = pd.Series(ranked, stay[ranked]).loc[lambda rows: ~rows.index.duplicated()]
        cells_of = sheet[key].iloc[first[stays]].reset_index(drop=True)
        is_text = isinstance(cells_of.dtype, pd.CategoricalDtype)
        columns[key] = cells_of.cat.remove_unused_categories() if is_text else cells_of
    return replace(sheet, columns=columns)


def _codes(column: pd.Series) -> np.ndarray:
    """A number for each different value, and NaN for a blank."""
    is_text = isinstance(column.dtype, pd.CategoricalDtype)
    codes = cells.labels(column).codes if is_text else pd.factorize(column)[0]
    return np.where(cells.is_filled(column), codes, np.nan)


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


def number_stays(stays: pd.DataFrame, patient: pd.Series, time: ArrayLike) -> pd.DataFrame:
    """Mark each patient's `first_stay`, and add the stay's number to an `id` that repeats."""
    visit = pd.Series(time, stays.index).groupby(patient).rank(method="first").astype(int)
    repeated = stays["id"].duplicated(keep=False)
    ids = stays["id"].mask(repeated, stays["id"] + "-" + visit.astype(str))
    return stays.assign(id=ids, first_stay=visit == 1)


def check_zones(*columns: tuple[Sheet, str]) -> None:
    """Times with an offset from UTC cannot be set against local times that have none."""
    texts = pd.concat(
        cells.spellings(sheet[parts(sheet, name)[0]].head(1000).astype(str))[0]
        for sheet, name in columns
    )
    zone = texts[~cells.is_blank(texts)].str.extract(
        r":\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
    )[0]
    if zone.isna().any() and zone.str.contains("[1-9]").any():
        raise InputError(
            f"{' and '.join(str(sheet.path) for sheet, _ in columns)}: some times have an offset, "
            f"such as {zone.dropna().max()}, and others have none. Give it to all or to none."
        )
