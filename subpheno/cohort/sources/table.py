"""A user's own event table, long or wide, with or without a table of stays."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.binning import cut_into_stays
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.folders import read_folder
from subpheno.cohort.sources.formats import column_key, read_frame
from subpheno.cohort.sources.measurements import (
    FEW,
    Ledger,
    check_one_scale,
    define_labs,
    read_results,
)
from subpheno.cohort.sources.sheets import Sheet, identifiers, read_sheet
from subpheno.cohort.sources.stays import (
    BIRTHS,
    check_zones,
    first_cells,
    id_keys,
    is_constant,
    is_dated,
    link_ids,
    parts,
    read_hours,
    read_outcomes,
    read_stays,
    stay_of_rows,
)
from subpheno.data import UNNAMED, Description, Events, Lab, Records, unused_columns_label
from subpheno.errors import InputError
from subpheno.settings.sources import Reading, Tables
from subpheno.words import DAY

OUTCOME_NAMES = {"outcome": UNNAMED} | dict.fromkeys(("died", "dead", "mortality"), "death")
COVARIATES = (
    r"age|sex|gender|site|split|severity|treatment|hospital_days|followup_.+|comorbidity_.+|esrd|"
    + BIRTHS
)
ID_LIKE = r"(?:.*_)?(?:mrn|no|nr|num|number)|.*(?:patient|subject).*|.*id"
NUMBERING = r"(?:.+_)(?:id|no|nr|seq)|id|mrn|row|line|index|seq|visit.*|unnamed.*|accession.*"
UNITS = ("unit", "units", "valueuom", "uom")
MOST_BLANK_IDS, MOST_DROPPED = 0.05, 0.25  # shares of the rows


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Stays with their first `window_hours`, or without it each patient's whole history."""
    ledger, windowed = Ledger.of(reading), window_hours is not None
    sheet, listed, names = _open(path, reading, ledger.counts)
    link, dated = names.stay_column or names.patient_column, is_dated(sheet, names.time_column)
    time = read_hours(sheet, names.time_column, dated, names.time_unit)
    owners, spelling = cells.spellings(sheet[link])
    owner = np.where(owners == "", -1, pd.factorize(id_keys(owners))[0])[spelling]
    own_start = windowed and listed is None and names.start_column != names.time_column
    stay = stay_of_rows(sheet, owner, names.start_column) if own_start else owner
    labs, constant = _sort_columns(sheet, listed, names, stay, time, windowed, ledger)
    stays, keys = _stays(sheet, listed, names, constant, stay, time, dated, windowed)

    owner_of_stay, owner_of_text = link_ids(keys, owners)
    owner = owner_of_text[spelling]
    if (owner < 0).any() and np.isin(owner_of_stay, owner).mean() < 0.5 - 1e-9:
        stray = owners[(owner_of_text < 0) & (owners != "")]
        if len(stray):
            raise InputError(
                f"{path}: no {link} matches most stays of {names.stays}: {stray.iloc[0]!r} against "
                f"{keys[~np.isin(owner_of_stay, owner)].iloc[0]!r}. Use the same identifiers in "
                "both."
            )
    row, code, value = _results(sheet, names, labs, owner, time, ledger)
    events = Events.build(owner[row], time[row], code, value)
    check_one_scale(path, events, ledger)
    date_only_error = ""
    if window_hours is not None:
        start = stays.pop("start").to_numpy()
        if dated:
            check_zones((sheet, names.time_column), (listed or sheet, names.start_column))
            start, date_only_error = _by_the_day(sheet, listed or sheet, names, time, start)
        events = cut_into_stays(events, owner_of_stay, start, window_hours, ledger.counts)
    events, found = define_labs(events, "table", reading, ledger.units)
    found = {code: Lab() for code in ledger.unread} | found
    _leave_out(ledger, "as their results are words", ledger.wordy)
    not_labs = [code for code in found if windowed and _is_covariate(code, names)]
    _leave_out(ledger, "as they are no measurements", not_labs)
    found = {
        code: found[code]
        for code in sorted(found, key=str.casefold)
        if code not in {*ledger.wordy, *not_labs}
    }
    outcome = OUTCOME_NAMES.get(column_key(names.outcome_column), names.outcome_column)
    outcome = (
        OUTCOME_NAMES.get(names.event_value.lower(), names.event_value)
        if names.event_value and names.event_value.isalpha()
        else outcome
    )
    description = Description(source=path.name, outcome=outcome, counts=dict(ledger.counts))
    timed = any(parts(one, names.outcome_time_column)[0] in one for one in (sheet, listed or sheet))
    censored = (
        windowed and timed and stays["outcome_hours"][stays["outcome"] == 0].notna().mean() > 0.5
    )
    return Records(
        stays,
        events,
        description,
        found,
        names.aki,
        dated,
        censored=bool(censored),
        unread=ledger.unread,
        date_only_error=date_only_error,
    )


def _open(path: Path, reading: Reading, counts: Counter[str]) -> tuple[Sheet, Sheet | None, Tables]:
    """Both tables, with the column that links them under one name and filled in."""
    names = reading.tables
    flag = "stay_column" if names.stay_column else "patient_column"
    given = getattr(names, flag)
    spellings = [given, *given.split(",")]
    expected = [*spellings, *parts(None, names.time_column), names.code_column]
    reader = partial(read_folder, skip=names.stays) if path.is_dir() else read_frame
    sheet = read_sheet(path, (), reading.dialect, expected, reader)
    listed = None
    if names.stays:
        expected = [*spellings, names.outcome_column, *parts(None, names.start_column)]
        listed = read_sheet(Path(names.stays), (), reading.dialect, expected)
    sheets = [sheet] if listed is None else [sheet, listed]
    found = [next((name for name in spellings if name in one), None) for one in sheets]
    if listed is not None and found.count(None) == 1:
        lacking = found.index(None)
        found[lacking] = _twin(sheets[lacking], sheets[1 - lacking][str(found[1 - lacking])])
        counts[f"patients linked by the columns {found[0]} and {found[1]}"] = len(listed)
    link = found[0] or given
    ids = [one[name or given] for one, name in zip(sheets, found, strict=True)]
    sheet = replace(
        sheet, columns=sheet.columns | {column_key(link): _filled(sheet, ids[0], names)}
    )
    if listed is not None:
        others = {key: c for key, c in listed.columns.items() if key != column_key(found[1])}
        listed = replace(listed, columns=others | {column_key(link): ids[1]})
    return sheet, listed, replace(names, **{flag: link})


def _twin(sheet: Sheet, ids: pd.Series) -> str | None:
    """The one column that is named like an identifier and holds the other table's."""
    known = set(id_keys(cells.spellings(ids)[0]).str.lstrip("0"))
    twins = []
    for key, column in sheet.columns.items():
        own = set(id_keys(cells.spellings(column)[0]).str.lstrip("0")) - {""}
        named = re.fullmatch(ID_LIKE, key)
        twins += [key] * bool(named and len(own & known) > min(len(own), len(known) - 1) / 2)
    return twins[0] if len(twins) == 1 else None


def _filled(sheet: Sheet, ids: pd.Series, names: Tables) -> pd.Series:
    texts, rows = cells.spellings(ids)
    blank = (texts == "").to_numpy()[rows]
    if names.fill_ids:
        return ids.mask(blank).ffill()
    once_each = blank.any() and len(set(rows[~blank])) == (~blank).sum()
    if once_each or blank.sum() > max(MOST_BLANK_IDS * len(blank), FEW):
        with sheet.about(str(ids.name)):
            raise InputError(
                f"{blank.sum():,} of {len(blank):,} rows are blank there. If each belongs to the "
                "row above, pass --fill_ids. Otherwise fill them in or delete them."
            )
    return ids


def _is_covariate(name: str, names: Tables) -> bool:
    key = column_key(name)
    roles = map(column_key, (names.outcome_column, names.treatment_column))
    return key in roles or bool(re.fullmatch(COVARIATES, key))


def _sort_columns(
    sheet: Sheet,
    listed: Sheet | None,
    names: Tables,
    stay: np.ndarray,
    time: np.ndarray,
    windowed: bool,
    ledger: Ledger,
) -> tuple[list[str] | None, list[str]]:
    """The columns that hold labs (None in a long table), and those that describe the stay."""
    long = names.code_column in sheet or names.code_column != "code" or names.value_column in sheet
    taken = [names.patient_column, names.stay_column, *parts(sheet, names.time_column)]
    taken += [names.code_column, names.value_column, names.unit_column, *UNITS] if long else []
    roles = (names.start_column, names.end_column, names.outcome_column, names.outcome_time_column)
    of_stay = {column_key(part) for name in roles if windowed for part in parts(sheet, name)}
    forced = {column_key(sheet[name].name) for name in names.measurements}
    labs, constant, numbering, unused = (list[str]() for _ in range(4))
    for key, column in sheet.columns.items():
        if key in map(column_key, taken) or re.sub("_?units?$", "", key) in sheet.columns.keys() - {
            key
        }:
            continue
        if windowed and key == column_key(names.treatment_column):
            if not is_constant(column, stay, repeated=False):
                with sheet.about(str(column.name)):
                    raise InputError(
                        "it changes within patients. Give each one arm, such as their first. If "
                        "it is a measurement, rename it."
                    )
            constant.append(key)
        elif key in forced or (not long and ledger.knows(str(column.name))):
            labs.append(key)
        elif key in of_stay or re.fullmatch(COVARIATES, key):
            constant.append(key)
        elif long and listed is not None:
            unused.append(key)
        elif is_constant(column, stay, repeated=not long and not cells.looks_like_dates(column)):
            constant.append(key)
        elif long or cells.looks_like_dates(column) or cells.looks_like_clock(column):
            unused.append(key)
        else:
            (numbering if _is_numbering(sheet, key, stay, time) else labs).append(key)
    spelled = {key: str(column.name) for key, column in sheet.columns.items()}
    hint = " (see --measurements)" * (not long)
    _leave_out(
        ledger,
        f"as they describe the patient{hint}",
        [spelled[k] for k in constant if k not in of_stay or listed],
    )
    _leave_out(ledger, f"as they only number the rows{hint}", [spelled[key] for key in numbering])
    _leave_out(ledger, "as other columns", [spelled[key] for key in unused])
    return None if long else labs, constant


def _is_numbering(sheet: Sheet, key: str, stay: np.ndarray, time: np.ndarray) -> bool:
    """Whether a column counts rows, visits or time. A lab does not rise at every single step."""
    texts, rows = cells.spellings(sheet[key])
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float)[rows]
    order = np.lexsort((time, stay))
    order = order[np.isfinite(values[order])]
    known, same = values[order], np.diff(stay[order]) == 0
    whole = len(known) > 0 and (known % 1 == 0).all()
    steps, in_file = np.diff(known)[same], np.diff(values[np.isfinite(values)])
    counts_up = len(steps) >= 20 and (steps > 0).all()
    counts_up |= whole and len(steps) >= FEW and (steps == 1).all()
    serial = whole and len(known) >= 10 and len(set(known)) == len(known)
    serial = serial and (
        (in_file > 0).all() or (known.min() >= 1e5 and known.max() < 1.5 * known.min())
    )
    return bool(counts_up or serial or (whole and re.fullmatch(NUMBERING, key)))


def _stays(
    sheet: Sheet,
    listed: Sheet | None,
    names: Tables,
    constant: list[str],
    stay: np.ndarray,
    time: np.ndarray,
    dated: bool,
    windowed: bool,
) -> tuple[pd.DataFrame, pd.Series]:
    """The stays, with what the events' own columns say of them, and the id that links each."""
    link = names.stay_column or names.patient_column
    keys = [name for name in (link, names.patient_column) if name in sheet]
    if names.start_column == names.time_column:  # each stay starts at its first row
        keys += parts(sheet, names.time_column)
    order = np.argsort(time, kind="stable") if constant or windowed else np.arange(len(time))
    if listed is None:
        own = first_cells(sheet, [*map(column_key, keys), *constant], stay, order)
        stays = read_stays(own, names, dated, windowed)
        if windowed and names.outcome_column in sheet:
            _follow_the_outcome(stays, sheet, names, stay, time)
        stays = stays if windowed else stays.sort_values("id")
        return stays.reset_index(drop=True), identifiers(own, link)[stays.index]
    if extra := [
        key for key in constant if key not in listed and not (key == "gender" and "sex" in listed)
    ]:
        own = first_cells(sheet, [column_key(link), *extra], stay, order)
        of_stay, of_row = link_ids(identifiers(own, link), identifiers(listed, link))
        at = pd.Series(np.arange(len(own)), of_stay).groupby(level=0).first().reindex(of_row)
        added = {key: own[key].reindex(at).reset_index(drop=True) for key in extra}
        listed = replace(listed, columns=listed.columns | added)
    stays = read_stays(listed, names, dated, windowed)
    return stays.reset_index(drop=True), identifiers(listed, link)[stays.index]


def _follow_the_outcome(
    stays: pd.DataFrame, sheet: Sheet, names: Tables, stay: np.ndarray, time: np.ndarray
) -> None:
    """An outcome that turns from 0 to an event down a stay's rows happens at the first such row.
    Without one, follow-up ends at the last row."""
    outcome = read_outcomes(sheet, names)
    rows = pd.DataFrame({"outcome": outcome, "at": np.where(outcome > 0, time, np.nan)})
    found = rows.assign(time=time)[stay >= 0].groupby(stay[stay >= 0], sort=False)
    lowest, highest = found["outcome"].min(), found["outcome"].max()
    if not (changes := (lowest < highest).to_numpy()).any():
        return
    throughout = (lowest > 0) & (lowest == highest) & (found["outcome"].count() > 1)
    if names.outcome_type == "continuous" or throughout.sum() > changes.sum():
        with sheet.about(names.outcome_column):
            raise InputError(
                f"it changes down the rows of {stays['id'].iloc[changes.argmax()]!r}, but should "
                "hold each patient's one final value. Correct that."
            )
    first = rows[(stay >= 0) & (outcome > 0)].sort_values("at", kind="stable")["outcome"]
    stays["outcome"] = (
        first.groupby(stay[first.index])
        .first()
        .reindex(found.size().index)
        .fillna(highest)
        .to_numpy()
    )
    hours = found["at"].min().to_numpy() - stays["start"]
    stays["outcome_hours"] = np.fmin(stays.get("outcome_hours", np.nan), hours)
    last = found["time"].max().to_numpy() - stays["start"]
    stays["outcome_days"] = (stays["outcome_hours"].fillna(last) / DAY).round(6)


def _results(
    sheet: Sheet,
    names: Tables,
    labs: list[str] | None,
    owner: np.ndarray,
    time: np.ndarray,
    ledger: Ledger,
) -> tuple[np.ndarray, pd.Categorical, np.ndarray]:
    """Each event's row of the sheet, code and value. Rows that cannot be used are counted."""
    code = cells.labels(sheet[names.code_column]) if labs is None else None
    link, kept = names.stay_column or names.patient_column, owner >= 0
    ledger.counts[f"rows whose {link} is blank or not listed, dropped"] += int((~kept).sum())
    for part, absent in {"time": np.isnan(time), "code": code is not None and code.isna()}.items():
        ledger.counts[f"rows with no {part}, dropped"] += (lost := int((kept & absent).sum()))
        if lost > max(MOST_DROPPED * kept.sum(), FEW):
            raise InputError(
                f"{sheet.path}: {lost:,} of {kept.sum():,} rows have no {part}. Fill them in or "
                f"delete them, or name another column with --{part}_column."
            )
        kept &= np.logical_not(absent)
    if code is not None:
        code[~kept] = np.nan
        if names.value_column in sheet or names.value_column != "value":
            named = names.unit_column != Tables.unit_column
            unit = names.unit_column if named else next((u for u in UNITS if u in sheet), None)
            return read_results(sheet, names.value_column, code, unit, ledger)
        ledger.counts[f"rows read as codes alone, as there is no column {names.value_column!r}"] = (
            int(kept.sum())
        )
        return np.flatnonzero(kept), code[kept], np.full(kept.sum(), np.nan)

    found = []
    for key in labs or ():
        filled = np.where(kept & cells.is_filled(sheet[key]), 0, -1).astype(np.int8)
        unit = next((f"{key}{end}" for end in ("_unit", "_units") if f"{key}{end}" in sheet), None)
        own = pd.Categorical.from_codes(filled, pd.Index([str(sheet[key].name)], dtype="str"))
        row, code, value = read_results(sheet, key, own, unit, ledger)
        found.append((row[read := ~np.isnan(value)], code[read], value[read]))
    if len(found) <= 2 and (not found or ledger.wordy):
        sheet[names.code_column]  # a column of names and one of numbers: a long table
    rows, codes, values = zip(*found, strict=True)
    return np.concatenate(rows), pd.api.types.union_categoricals(codes), np.concatenate(values)


def _by_the_day(
    sheet: Sheet, listed: Sheet, names: Tables, time: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, str]:
    """Where results have only a date, stays start at midnight. Also returns the stop for bins
    under a day, if a time of day was lost."""
    for one, flag, hours in ((sheet, "time_column", time), (listed, "start_column", start)):
        if np.nan_to_num(hours % 24).any():
            continue
        name = getattr(names, flag)
        clock = next((c.name for c in one.columns.values() if cells.looks_like_clock(c)), None)
        if clock or (flag == "time_column" and (start % 24).any()):
            return start // 24 * 24, (
                f"{one.path}, column {name!r}: it has dates with no time of day, so all would "
                f"count from midnight. Name the clock too, as --{flag} "
                f"'{name}+{clock or 'CLOCK'}', or pass --bin_hours 24."
            )
    return start, ""


def _leave_out(ledger: Ledger, why: str, names: Sequence[str]) -> None:
    ledger.counts[unused_columns_label(why, names)] = len(names)
