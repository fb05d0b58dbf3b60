"""A column of results as labs write them: with flags, units, words and pairs like 120/80."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from subpheno.arrays import missing_codes, values_without_codes
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.cohort.sources.formats import column_key
from subpheno.cohort.sources.sheets import Sheet
from subpheno.data import DIALYSIS, KDIGO_LABS, URINE, WEIGHT, Events, Lab
from subpheno.errors import InputError
from subpheno.settings.sources import Reading
from subpheno.units import conversion_factor, unit_key

FLAG = r"(?:hh?|ll?|a|n|c|hi|lo|high|low|abn|abnormal|crit|critical|[*!↑↓]+)"
FLAGGED = rf"(?i)^{FLAG}\s+(?=[-+<>≤≥]?[\d.,])|(?:\s*[(\[]{FLAG}[)\]]|\s+{FLAG}|(?<=\d){FLAG})+$"
UNIT = r"(?:x?\s?10[\^*e]\d+|[^\W\d]*)(?:/[\w.]+)+|mmhg|kpa|kg|lbs?|cm|ml|fl|pg|bpm|s|sec|°?[cf]"
WITH_UNIT = rf"(?i)^([-+<>≤≥=\s]*[\d.,]+)\s*(?<![\d.,](?=[\d/]))({UNIT})$"
PAIR = r"^(\d{2,3})\s*/\s*(\d{2,3})(?:\s*(?i:mmhg))?$"
MOST_UNREAD, FEW = 0.25, 3  # share of a lab's results, from which losing more than a few is a stop


@dataclass
class Ledger:
    """What the lab definitions say of each code, and what reading the results has found."""

    defined: dict[str, Lab]  # by casefolded code: the labs whose units are set by --labs or --aki
    built_in: dict[str, Lab]  # by `column_key`: to bring mixed units to one
    counts: Counter[str] = field(default_factory=Counter)
    units: dict[str, str] = field(default_factory=dict)  # by code
    unread: dict[str, str] = field(default_factory=dict)  # by code: the stop, if it is to be in X
    wordy: list[str] = field(default_factory=list)  # codes whose results are all text

    @classmethod
    def of(cls, reading: Reading) -> "Ledger":
        labs, items = lab_definitions("table", reading, built_in=reading.tables.aki)
        defined = dict(KDIGO_LABS) if reading.tables.aki else {}
        for item, lab, factor in items.to_numpy():  # a factor of the user's is the conversion
            defined[item.casefold()] = labs[lab] if factor == 1 else Lab()
        return cls(defined, lab_definitions("table", Reading())[0])

    def knows(self, code: str) -> bool:
        return code.casefold() in (*self.defined, DIALYSIS) or column_key(code) in self.built_in


def read_results(
    sheet: Sheet, name: str, code: pd.Categorical, unit_column: str | None, ledger: Ledger
) -> tuple[np.ndarray, pd.Categorical, np.ndarray]:
    """Each result's row, code and value, for the rows that have a `code`. No number is NaN."""
    column, which, rows = sheet[name], code.codes, np.flatnonzero(code.codes >= 0)
    if not len(rows):
        return rows, code[rows], np.empty(0)
    if pd.api.types.is_numeric_dtype(column):
        units = sheet.text(unit_column) if unit_column else None
        return (
            rows,
            code[rows],
            _one_unit(sheet, code, sheet.results(name).values, units, ledger)[rows],
        )
    texts, spelling = cells.spellings(column)
    plain = texts.str.replace(FLAGGED, "", regex=True)
    number, unit = (part for _, part in plain.str.extract(WITH_UNIT).items())
    bare = pd.Series(pd.Categorical(number.fillna(plain))[spelling])
    with sheet.about(name):
        parsed = cells.numbers(bare, sheet.dialect.decimal, sheet.semicolons, which)
    value, coded = parsed.values.copy(), which >= 0
    flagged = (plain != texts).to_numpy()[spelling] & ~np.isnan(value)
    ledger.counts["results such as <0.02, read as that limit"] += int(parsed.bounds[coded].sum())
    ledger.counts["results with a flag such as H, read as their number"] += int(
        flagged[coded].sum()
    )

    def in_labs(mask: np.ndarray) -> np.ndarray:
        return np.bincount(which[coded & mask], minlength=len(code.categories))

    # Words are 1 and 0 only in a lab that has no other numbers.
    words = plain.str.lower()
    word = np.select([words.isin(cells.YES), words.isin(cells.NO)], [1.0, 0.0], np.nan)
    dialysis = code.categories.str.casefold() == DIALYSIS
    binary = (in_labs(~np.isnan(value) & ~np.isin(value, (0, 1))) == 0) | dialysis
    answered = parsed.text & ~np.isnan(word)[spelling] & binary[which]
    value[answered] = word[spelling[answered]]
    treated = dialysis[which] & coded & np.isnan(value)  # such as "CRRT", or "none"
    value[treated] = np.where(
        parsed.text[treated], 1, 0 if (dialysis @ in_labs(~np.isnan(value))) else 1
    )
    value[treated & (words == "none").to_numpy()[spelling]] = 0

    pair = plain.str.extract(PAIR).astype(float).to_numpy()
    paired = (pair[:, 0] > pair[:, 1])[spelling] & coded
    paired &= (in_labs(paired) > in_labs(~np.isnan(value)))[which]
    text = parsed.text & ~answered & ~treated & ~paired
    _note_text(sheet, name, code, text & coded, in_labs(~np.isnan(value) | paired), ledger)

    units = unit.fillna("").to_numpy(object)[spelling] if unit.notna().any() else None
    if unit_column:
        stated = sheet.text(unit_column)
        units = stated if units is None else np.where(units == "", stated, units)
    value = _one_unit(sheet, code, value, units, ledger)
    if not paired.any():
        return rows, code[rows], value[rows]
    rows, both = np.flatnonzero(coded & ~paired), np.flatnonzero(paired)
    halves = [
        code[both].rename_categories(code.categories + f" {side}")
        for side in ("systolic", "diastolic")
    ]
    codes = pd.api.types.union_categoricals([code[rows], *halves]).remove_unused_categories()
    return np.r_[rows, both, both], codes, np.r_[value[rows], *pair[spelling[both]].T]


def _note_text(
    sheet: Sheet,
    name: str,
    code: pd.Categorical,
    text: np.ndarray,
    read: np.ndarray,
    ledger: Ledger,
) -> None:
    """Count results that are text. A lab of words is named, and one that loses much is a stop."""
    ledger.counts["results that are text, not in X"] += int(text.sum())
    cells_of = sheet[name][text].astype(str).groupby(code.codes[text])
    for i, lost in cells_of:
        lab, numeric = code.categories[i], lost.str.match(r"\s*[-+<>]?\d")
        if read[i] < len(lost) / 9 and numeric.mean() < 0.5:
            ledger.wordy.append(lab)
        elif len(lost) >= FEW and len(lost) > MOST_UNREAD * (len(lost) + read[i]):
            ledger.unread[lab] = (
                f"{sheet.path}: {len(lost):,} of {len(lost) + read[i]:,} results of {lab} are not "
                f"numbers, such as {lost.mode()[0]!r}. Write them as numbers or blank them, or "
                f"pass --leave_out {lab!r}."
            )


def _one_unit(
    sheet: Sheet, code: pd.Categorical, value: np.ndarray, units: np.ndarray | None, ledger: Ledger
) -> np.ndarray:
    """Bring each lab to one unit: its defined one, or else the one that it is written in."""
    if units is None:
        return value
    used = np.flatnonzero(~np.isnan(value) & (code.codes >= 0))
    rows_of = (
        pd.DataFrame({"code": code[used], "unit": units[used]}).groupby(["code", "unit"]).indices
    )
    written: dict[str, list[str]] = defaultdict(list)
    for name, unit in rows_of:
        written[name] += [unit] * (unit.lower() not in cells.BLANKS)
    value = value.copy()
    for name, spelled in written.items():
        mixed = len({unit_key(unit) for unit in spelled}) > 1
        lab = ledger.defined.get(name.casefold(), Lab())
        lab = ledger.built_in.get(column_key(name), lab) if mixed and not lab.unit else lab
        factors = {unit: conversion_factor(unit, lab) for unit in spelled}
        if not np.isfinite(list(factors.values())).all():
            if mixed:
                raise InputError(
                    f"{sheet.path}: {name} is in {' and in '.join(spelled)}. Convert it to one "
                    "unit, or give its unit and molar_mass in a --labs file."
                )
            ledger.units[name] = spelled[0]
            continue
        unstated = {unit for own, unit in rows_of if own == name} - set(spelled) if mixed else ()
        if unstated and np.ptp(list(factors.values())) > 1e-9:
            raise InputError(
                f"{sheet.path}: {name} is in {' and in '.join(spelled)}, and some of its results "
                "have no unit. Fill those in."
            )
        ledger.units[name] = lab.unit
        for unit, factor in factors.items():
            if not math.isclose(factor, 1):
                rows = used[rows_of[name, unit]]
                value[rows] = factor * values_without_codes(value[rows])
                ledger.counts[f"results of {name} in {unit}, converted to {lab.unit}"] += len(rows)
    return value


def check_one_scale(source: object, events: Events, ledger: Ledger) -> None:
    """A known lab whose values fall into two far-apart sets is in two units that nothing states."""
    for i, name in enumerate(events.codes):
        if column_key(name) in ledger.built_in and not ledger.units.get(name):
            values = events.value[(events.code == i) & (events.value > 0)]
            values = np.sort(values[~np.isin(values, missing_codes(values))])
            inner = values[max(FEW, len(values) // 20) : -max(FEW, len(values) // 20)]
            if len(inner) > 20 and (jump := inner[1:] / inner[:-1]).max() > 5:
                low, high = map(np.median, np.split(inner, [jump.argmax() + 1]))
                ledger.unread[name] = (
                    f"{source}: some results of {name} are near {low:.3g} and others near "
                    f"{high:.3g}, with none between, which suggests two units. Convert them, add "
                    f"a column of units, or pass --leave_out {name!r}."
                )


def define_labs(
    events: Events, source: str, reading: Reading, units: dict[str, str]
) -> tuple[Events, dict[str, Lab]]:
    """Every code with a number is a lab. Its unit is from --labs or --aki, or else from `units`."""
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
    return events, {
        code: defined.get(code, Lab(units.get(code, "")))
        for code in sorted(found, key=str.casefold)
    }
