"""A user's table of stays, and the identifiers and clock that it shares with their events."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from subpheno.schema.cohort_settings import Tables
from subpheno.schema.errors import InputError
from subpheno.sources import cells
from subpheno.sources.covariates import covariates, identifiers
from subpheno.sources.sheets import Sheet, column_key

HOURS = {"minutes": 1 / 60, "hours": 1.0, "days": 24.0}
SERIAL_DATES = (25_000, 60_000)  # 1968 to 2064, as a spreadsheet counts days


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
