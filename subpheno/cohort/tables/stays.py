"""The table of stays: identifiers, covariates and follow-up, as the plan gives them."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.cohort.binning import TIME_TOLERANCE
from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.covariates import covariate_name, read_covariate
from subpheno.cohort.reading.identifiers import (
    id_keys,
    identifiers,
    number_stays,
    without_spreadsheet_marks,
)
from subpheno.cohort.tables.export import DATE, Export, take_or_nan
from subpheno.cohort.tables.features import column_missing_codes
from subpheno.cohort.tables.follow_up import start_hours, start_on_event_clock
from subpheno.cohort.tables.named import has_value
from subpheno.cohort.tables.plan import CODES, EVENTS, STAYS, Entry, Role
from subpheno.cohort.tables.remaining import is_constant
from subpheno.data import INTERNAL_COLUMNS, names_later_outcome
from subpheno.errors import InputError
from subpheno.words import YEAR

COVARIATE_ROLES = (Role.COVARIATE, Role.BASELINE_FEATURE, Role.TREATMENT)


def plan_covariates(export: Export) -> None:
    """Fill in the name, the display name and the missing-value codes of every covariate."""
    for entry in export.plan.having(*COVARIATE_ROLES):
        sheet = export.sheet(entry)
        if entry.role is Role.TREATMENT:
            entry.name = "treatment"
        entry.name = entry.name or covariate_name(sheet, entry.column)
        if entry.name in INTERNAL_COLUMNS and entry.name != "esrd":
            entry.name = f"{entry.name}_covariate"
        entry.display_name = entry.display_name or sheet.variable_labels.get(entry.column, "")
        if entry.missing_codes is None:
            is_measured = entry.table != CODES and entry.name not in ("id", "site", "treatment")
            entry.missing_codes = column_missing_codes(export, entry) if is_measured else []


def read_stays(export: Export) -> pd.DataFrame:
    """Return a row for each stay with its `id`, `patient` and covariates."""
    link, patient = _identifiers(export)
    stays = pd.DataFrame({"id": link, "patient": patient})
    for entry in export.plan.having(*COVARIATE_ROLES):
        if entry.name == "id" and export.plan.get(Role.STAY):
            continue
        if entry.name in stays and entry.name != "id":
            raise export.error(
                entry, f"another column is also named {entry.name!r}. Change its name in the plan."
            )
        stays[entry.name] = _read_covariate(export, entry)
    born = _birth_hours(export)
    if not export.windowed:
        return stays.assign(born_hours=born) if export.dated and born is not None else stays

    start = start_hours(export)
    _check_starts(export, link, start)
    start_entry = export.plan.get(Role.START)
    if born is not None and start_entry and start_entry.unit == DATE and "age" not in stays:
        stays["age"] = (start - born) // YEAR
    if STAYS not in export.sheets:
        starts = pd.DataFrame({"owner": export.owner_of_stay, "start": start}).sort_values("start")
        since_previous = starts.groupby("owner")["start"].diff()
        stays["overlaps"] = since_previous < export.request.window_hours
    return number_stays(stays, id_keys(patient), start)


def _identifiers(export: Export) -> tuple[pd.Series, pd.Series]:
    """Return the linking identifier and the patient of each stay."""
    entry = export.link(STAYS)
    if entry is None:
        link = export.owner_ids.iloc[export.owner_of_stay].reset_index(drop=True)
        link = without_spreadsheet_marks(link)
    else:
        link = identifiers(export.sheet(entry), entry.column)
        distinct = link.drop_duplicates()
        alike = distinct[id_keys(distinct).duplicated()]
        if len(alike):
            raise export.error(
                entry,
                f"{alike.iloc[0]!r} differs from another only in letter case or spelling. Write "
                "one patient one way, and different patients differently.",
            )
    patient = export.plan.get(Role.PATIENT, STAYS) or export.plan.get(Role.PATIENT, EVENTS)
    if patient is None or not export.plan.get(Role.STAY):
        return link, link
    ids = _cells_of_stays(export, patient, export.column(patient), any_time=True)
    return link, without_spreadsheet_marks(ids.astype("str").str.strip()).fillna(link)


def _check_starts(export: Export, link: pd.Series, start: np.ndarray) -> None:
    """Refuse a stay that has no start, and two that cannot be told apart."""
    entry = export.plan.get(Role.START)
    # A patient with no dated row has no first row either, and is excluded as unmeasured.
    if entry and not export.starts_at_first_row and np.isnan(start).any():
        patient = link[np.isnan(start)].iloc[0]
        raise export.error(entry, f"it is blank for {patient!r}. Fill it in or delete the row.")
    stays = pd.DataFrame({"id": id_keys(link), "start": start_on_event_clock(export)})
    if stays.duplicated().any():
        sheet = export.sheets.get(STAYS, export.events)
        raise InputError(
            f"{sheet.path}: {link[stays.duplicated()].iloc[0]!r} has two rows, and their events "
            "cannot be told apart. Delete one, give each its start, or pass --stay_column. If the "
            "rows are different endpoints, keep one with --where."
        )


def _read_covariate(export: Export, entry: Entry) -> pd.Series:
    """Read a covariate for each stay, without its missing-value codes."""
    sheet = export.sheet(entry)
    source = export.plan.get(Role.VALUE) if entry.table == CODES else entry
    if source is None:
        raise export.missing_column(Role.VALUE)
    if entry.role is Role.TREATMENT and entry.table == EVENTS and not is_constant(export, entry):
        raise export.error(
            entry,
            "it changes within patients. Give each patient one arm, such as their first. If it "
            "is a measurement, name it with --measurements.",
        )
    is_missing = np.zeros(len(sheet), bool)
    for code in entry.missing_codes or ():
        is_missing |= has_value(sheet, source.column, code)
    column = sheet[source.column].mask(is_missing)
    labels = sheet.value_labels.get(source.column, {})
    if labels and column.dropna().isin(labels).all() and not _needs_numbers(entry):
        column = sheet.labelled(source.column).mask(is_missing)
    any_time = entry.role is Role.TREATMENT or names_later_outcome(entry.name)
    of_stays = _cells_of_stays(export, entry, column, any_time)
    return read_covariate(
        replace(sheet, columns={entry.column: of_stays}), entry.column, entry.name
    )


def _needs_numbers(entry: Entry) -> bool:
    """Whether a covariate is analysed as a number, so that its codes say more than its labels."""
    return entry.name in ("age", "severity", "esrd") or entry.name.startswith(
        ("kdigo_", "comorbidity_", "followup_")
    )


def _cells_of_stays(export: Export, entry: Entry, column: pd.Series, any_time: bool) -> pd.Series:
    """Take each stay's first filled cell: from any time, or else up to the end of its window."""
    if entry.table == STAYS:
        return column
    usable = np.zeros(len(column), bool)
    usable[export.rows(entry)] = True
    if entry.role is Role.TREATMENT:  # An arm may be called "None".
        usable &= column.notna().to_numpy() & (column.astype("str").str.strip() != "").to_numpy()
    else:
        usable &= cells.is_filled(column)
    rows = export.first_rows(usable)
    if export.request.window_hours is not None and not any_time:
        window_end = start_on_event_clock(export) + export.request.window_hours
        rows = np.where(take_or_nan(export.time, rows) > window_end + TIME_TOLERANCE, -1, rows)
    of_stays = column.reindex(rows).reset_index(drop=True)
    if isinstance(of_stays.dtype, pd.CategoricalDtype):
        return of_stays.cat.remove_unused_categories()
    return of_stays


def _birth_hours(export: Export) -> np.ndarray | None:
    """[S] the moment of birth in hours since 1970. A year stands for its middle."""
    entry = export.plan.get(Role.BIRTH)
    if entry is None:
        return None
    sheet = export.sheet(entry)
    if not times.looks_like_dates(export.column(entry)):
        return export.of_stays(entry, (sheet.numbers(entry.column) - 1969.5) * YEAR)
    born = sheet.dates(entry.column)
    texts, rows = cells.spellings(export.column(entry))
    has_two_digit_year = ~texts.str.contains(r"\d{4}").to_numpy()[rows]
    is_in_future = born > time.time() / 3600
    return export.of_stays(
        entry, np.where(has_two_digit_year & is_in_future, born - 100 * YEAR, born)
    )
