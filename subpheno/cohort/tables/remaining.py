"""The role of each column that is left: a feature, a covariate, or of no use."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells, times
from subpheno.cohort.reading.covariates import covariate_name
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.tables.export import FEW, Export
from subpheno.cohort.tables.plan import EVENTS, STAYS, Entry, Role
from subpheno.data import MIN_TRAINING, names_later_outcome

BIRTH_NAME = r"birth_?(?:date|datetime|day|year)|(?:date|year)_of_birth|dob|born"
COVARIATE_NAME = r"age|sex|gender|site|split|severity|hospital_days|followup_.+|comorbidity_.+|esrd"
NUMBERING_NAME = r"(?:.+_)(?:id|no|nr|seq)|id|mrn|row|line|index|seq|visit.*|unnamed.*|accession.*"
# Labs that are often measured only on admission, besides those of `labs.csv`.
LAB_NAME = (
    r"(?:hs_?)?crp|ferritin|procalcitonin|pct|(?:hs_?)?troponin_?[it]?|d_?dimer|il_?\d+|ldh|"
    r"(?:nt_?pro_?)?bnp|hba1c|tsh|fibrinogen|cholesterol|triglycerides?|lipase|amylase|esr"
)
VISIT_COLUMN = r"(?P<feature>.+?)(?P<marker>[_. ](?:[dhmtvwy]|day|hr?|wk|week|mo|month|visit)_?)\d+"
FORM_STATES = {"0", "1", "2", "incomplete", "unverified", "complete"}  # of a REDCap form
MAX_CHANGING_SHARE = 0.02  # of the stays in which a covariate may change, as by a typing error
MAX_RESTATED_LEVELS = 10

Decision = tuple[Role, str]


def plan_remaining_columns(export: Export) -> None:
    """Give every column that has no role the first one whose rule it meets."""
    filtered = {(entry.table, entry.column) for entry in export.plan.having(Role.FILTER)}
    for table in reversed(export.sheets):  # A covariate of the stays wins over its copy.
        for entry in export.plan.having(Role.UNPLANNED, table=table):
            if (table, entry.column) in filtered:
                export.plan.entries.remove(entry)
            else:
                entry.decide(*next(_decisions(export, entry)))
            if entry.role is Role.UNIT:
                entry.name = _column_of_unit(export, entry)


def _decisions(export: Export, entry: Entry) -> Iterator[Decision]:
    """Yield the role and the reason of each rule that a column meets, in order of priority."""
    column = export.column(entry)
    key = column_key(entry.column)
    if not cells.is_filled(column).any():
        yield Role.IGNORED, "is empty"
    if re.fullmatch(BIRTH_NAME, key) and not export.plan.get(Role.BIRTH):
        yield Role.BIRTH, "is named like a date of birth, and gives the age"
    if times.looks_like_dates(column) or times.looks_like_clock(column):
        yield Role.IGNORED, "holds dates or times of day"
    if _is_redcap_field(column, key):
        yield Role.IGNORED, "is REDCap's own record of its forms"
    for role in (Role.OUTCOME, Role.TREATMENT):
        if _restates(export, entry, role):
            yield Role.IGNORED, f"restates the {role}"
    if entry.table == STAYS:
        yield _covariate(export, entry, "is in the table of stays")
    if re.fullmatch(COVARIATE_NAME, key) or (key == "treatment" and not export.windowed):
        yield _covariate(export, entry, "has the name of a standard covariate")

    if export.code is not None:
        if STAYS not in export.sheets and is_constant(export, entry):
            yield _covariate(export, entry, "is constant for each patient")
        yield Role.IGNORED, "is not the code, the value or the unit of a result"
    if _column_of_unit(export, entry):
        yield Role.UNIT, "is named as the unit of another column"
    if export.plan.get(Role.TIME):
        yield from _longitudinal_decisions(export, entry)
    elif any(feature.time for feature in export.plan.having(Role.FEATURE)):
        yield _covariate(export, entry, "belongs to no visit")
    else:
        yield from _baseline_decisions(export, entry)


def _longitudinal_decisions(export: Export, entry: Entry) -> Iterator[Decision]:
    """Yield the rules that a column meets in a wide table with a row for each visit."""
    column = export.column(entry)
    filled = cells.is_filled(column)
    if np.isnan(export.time[filled]).all():
        yield _covariate(export, entry, "is filled in only on rows with no time")
    if export.lab_names.knows(entry.column):
        yield Role.FEATURE, "has the name of a known lab"
    by_stay = _summarise_by_stay(export, entry)
    is_repeated = len(by_stay) > 1 and (by_stay["count"] > 1).mean() > 0.5
    if is_repeated and _is_constant_within_stays(column, by_stay):
        yield _covariate(export, entry, "is constant for each patient")
    is_once = len(by_stay) > FEW and (by_stay["count"] == 1).all()
    is_lab = re.fullmatch(LAB_NAME, column_key(entry.column))
    if is_once and not is_lab and _is_at_one_end(export, filled):
        yield _covariate(export, entry, "is filled in once, on each patient's first or last row")
    if _is_numbering(export, entry):
        yield Role.IGNORED, "counts rows, visits or time"
    if _flags_last_row(export, entry):
        yield Role.IGNORED, "changes only on a patient's last row, like an event"
    yield Role.FEATURE, "is measured repeatedly"


def _baseline_decisions(export: Export, entry: Entry) -> Iterator[Decision]:
    """Yield the rules that a column meets in a table with one row for each patient."""
    if _is_numbering(export, entry):
        yield Role.IGNORED, "numbers the rows"
    if names_later_outcome(entry.column):
        yield _covariate(export, entry, "is named like an outcome or a length of follow-up")
    if export.request.features:
        yield _covariate(export, entry, "is not among --features")
    if pattern := _visit_pattern(export, entry):
        question = (
            "its name suggests one of several visits, and later visits are not baseline data. "
            f'Pass --visit_columns "{pattern}" with --time_unit, or choose with --features.'
        )
        yield Role.QUESTION, question
    column = export.column(entry)
    is_text = export.sheet(entry).results(entry.column).is_text
    words = cells.comparable(column[is_text].astype("str"))
    is_category = ~words.isin(cells.YES | cells.NO) & ~words.str.contains(r"\d")
    if is_category.sum() > cells.is_filled(column).sum() / 2:
        yield _covariate(export, entry, "holds categories")
    yield Role.FEATURE, "holds numbers, or yes and no"


def _visit_pattern(export: Export, entry: Entry) -> str:
    """Return the pattern of a name like `crp_d7` if another visit has a column too, or else ""."""
    match = re.fullmatch(VISIT_COLUMN, entry.column, re.IGNORECASE)
    if match is None:
        return ""
    stem = re.escape(match["feature"] + match["marker"])
    n_visits = sum(bool(re.fullmatch(rf"{stem}\d+", name)) for name in export.events.columns)
    return f"{{feature}}{match['marker']}{{time}}" if n_visits > 1 else ""


def _covariate(export: Export, entry: Entry, reason: str) -> Decision:
    name = covariate_name(export.sheet(entry), entry.column)
    for other in export.plan.having(Role.COVARIATE, Role.BASELINE_FEATURE):
        if (other.name or covariate_name(export.sheet(other), other.column)) == name:
            return Role.IGNORED, f"has the same name as the covariate {other.column}"
    if name in ("patient", "treatment") and export.plan.get(Role(name)):
        return Role.IGNORED, f"is not the column that was named as the {name}"
    if name in ("hospital_days", "followup_days") and export.windowed:
        return Role.COVARIATE, f"{reason}; a stay that it ends within the window is excluded"
    return Role.COVARIATE, reason


def _column_of_unit(export: Export, entry: Entry) -> str:
    """Return the column whose unit this one is named as, or "" if there is none."""
    stem = re.sub(r"_?units?$", "", column_key(entry.column))
    if stem == column_key(entry.column) or stem not in export.events:
        return ""
    return export.events.find(stem)


def _is_redcap_field(column: pd.Series, key: str) -> bool:
    if key.startswith("redcap_"):
        return key != "redcap_data_access_group"  # That is the site.
    return (
        key.endswith("_complete")
        and set(cells.comparable(cells.first_texts(column))) <= FORM_STATES
    )


def _restates(export: Export, entry: Entry, role: Role) -> bool:
    """Whether the outcome, or the treatment, determines a column's value in every stay."""
    source = export.plan.get(role)
    if source is None or export.column(entry).nunique() > MAX_RESTATED_LEVELS:
        return False
    pairs = pd.DataFrame(
        {
            name: export.of_stays(own, cells.value_codes(export.column(own)), last=True)
            for name, own in (("source", source), ("column", entry))
        }
    ).dropna()
    if len(pairs) < MIN_TRAINING or pairs["source"].nunique() > MAX_RESTATED_LEVELS:
        return False
    is_determined = (pairs.groupby("source")["column"].nunique() == 1).all()
    level_sizes = pairs["column"].value_counts()
    return bool(is_determined and len(level_sizes) > 1 and level_sizes.min() >= FEW)


def _summarise_by_stay(export: Export, entry: Entry) -> pd.DataFrame:
    """Count a column's values, and find their extremes, in each stay with several rows."""
    codes = pd.Series(cells.value_codes(export.column(entry)))
    summary = codes.groupby(export.group).agg(["size", "count", "min", "max"])
    summary = summary.drop(-1, errors="ignore")
    return summary[(summary["size"] > 1) & (summary["count"] > 0)]


def is_constant(export: Export, entry: Entry) -> bool:
    """Whether a column of the events has one value in each stay."""
    return _is_constant_within_stays(export.column(entry), _summarise_by_stay(export, entry))


def _is_constant_within_stays(column: pd.Series, by_stay: pd.DataFrame) -> bool:
    """Whether a column is constant within stays, apart from a few that may hold typing errors."""
    n_changing = (by_stay["min"] < by_stay["max"]).sum()
    if column.nunique() <= 2:  # A rare event changes a flag in only a few stays.
        return bool(n_changing == 0)
    return bool(n_changing <= MAX_CHANGING_SHARE * len(by_stay))


def _is_at_one_end(export: Export, filled: np.ndarray) -> bool:
    """Whether the filled cells are on the stays' first rows, or on their last."""
    by_stay = pd.Series(export.time).groupby(export.group)
    return any(
        np.mean(by_stay.transform(end)[filled] == export.time[filled]) >= 0.95
        for end in ("min", "max")
    )


def _numbers_in_order(export: Export, entry: Entry) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's plain numbers by stay and time, with the stay of each."""
    texts, rows = cells.spellings(export.column(entry))
    values = pd.to_numeric(texts, errors="coerce").to_numpy(float)[rows]
    known = np.flatnonzero(np.isfinite(values))
    known = known[np.lexsort((export.time[known], export.group[known]))]
    return values[known], export.group[known]


def _is_numbering(export: Export, entry: Entry) -> bool:
    """Whether a column counts rows, visits or time. A lab does not rise at every single visit."""
    values, stay = _numbers_in_order(export, entry)
    steps = np.diff(values)[np.diff(stay) == 0]
    if len(steps) >= 20 and (steps > 0).all():
        return True
    if not len(values) or (values % 1).any():
        return False
    if re.fullmatch(NUMBERING_NAME, column_key(entry.column)):
        return True
    if len(steps) >= FEW and (steps == 1).all():
        return True
    if len(values) < 10 or not pd.Series(values).is_unique:
        return False
    in_file_order = pd.to_numeric(export.column(entry).astype("str"), errors="coerce").dropna()
    is_serial_number = values.min() >= 1e5 and values.max() < 1.5 * values.min()
    return bool(in_file_order.is_monotonic_increasing or is_serial_number)


def _flags_last_row(export: Export, entry: Entry) -> bool:
    """Whether a column is 0 on every row but the last of some stays."""
    if entry.table != EVENTS or export.column(entry).nunique() > 3 or not export.windowed:
        return False
    values, stay = _numbers_in_order(export, entry)
    is_last = np.diff(stay, append=-2) != 0
    n_flagged = np.count_nonzero(values[is_last])
    return bool(n_flagged >= 10 and (~is_last).sum() >= n_flagged and not values[~is_last].any())
