"""The plan: what each column of a user's tables is taken to be, and why."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import pandas as pd

from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.reading.identifiers import APOSTROPHE
from subpheno.cohort.reading.sheets import read_sheet
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect

# The tables that an entry can belong to. Each code of a long table is planned like a column.
EVENTS = "events"
STAYS = "stays"
CODES = "codes"

# Words with a meaning of their own in a coding.
BLANK = "blank"  # an empty cell
OTHERS = "*"  # any value that is not listed
UNDECIDED = "?"

HEADINGS = (
    "table",
    "column",
    "role",
    "name",
    "display_name",
    "unit",
    "time",
    "missing_codes",
    "coding",
    "reason",
)


class Role(StrEnum):
    """What a column is used for. `docs/tables.md` explains each role."""

    PATIENT = "patient"
    STAY = "stay"
    TIME = "time"
    CODE = "code"
    VALUE = "value"
    START = "start"
    END = "end"
    OUTCOME = "outcome"
    OUTCOME_TIME = "outcome time"
    EVENT_TIME = "event time"
    DEATH_TIME = "death time"
    TREATMENT = "treatment"
    BIRTH = "birth"
    CLOCK = "clock"
    UNIT = "unit"
    FILTER = "filter"
    FEATURE = "feature"
    BASELINE_FEATURE = "baseline feature"
    COVARIATE = "covariate"
    STAGING = "staging"
    IGNORED = "ignored"
    QUESTION = UNDECIDED  # The user must decide, and the entry's reason says how.
    UNPLANNED = ""


EVENT_ROLES = (Role.TIME, Role.CODE, Role.VALUE)
STAY_TIME_ROLES = (Role.START, Role.END, Role.OUTCOME_TIME, Role.EVENT_TIME, Role.DEATH_TIME)
# Only one column can have each of these roles.
SINGLE_ROLES = (*EVENT_ROLES, *STAY_TIME_ROLES, Role.OUTCOME, Role.TREATMENT, Role.BIRTH)


@dataclass
class Entry:
    """The plan for one column, which is one row of the plan's file.

    Attributes
    ----------
    table : {"events", "stays", "codes"}
    column : str
        The column's heading, or the code.
    role : Role
    name : str
        Its name in the dataset. For a clock or a unit, the column that it belongs to.
    display_name : str
        Its name in the report.
    unit : str
        The unit of a feature or of a time.
    time : str
        The time of the visit, such as "20 weeks", in a table with a column for each visit.
    missing_codes : list of str or None
        The values that stand for a missing one. It is None until that has been decided.
    coding : dict of str to str
        What each value means: a state of the outcome, a number, or "keep" or "drop" in a filter.
    reason : str
        Why the column has its role.
    flag : str
        The flag through which the user chose the role, or "" if a rule chose it.
    """

    table: str
    column: str
    role: Role = Role.UNPLANNED
    name: str = ""
    display_name: str = ""
    unit: str = ""
    time: str = ""
    missing_codes: list[str] | None = None
    coding: dict[str, str] = field(default_factory=dict)
    reason: str = ""
    flag: str = ""

    def decide(self, role: Role, reason: str) -> None:
        """Give the column a role by a rule."""
        self.role = role
        self.reason = reason

    def choose(self, role: Role, flag: str) -> None:
        """Give the column the role that the user chose through a flag."""
        self.decide(role, f"named by {flag}")
        self.flag = flag

    def as_row(self) -> dict[str, str]:
        """Return the cells of this entry in the plan's file."""
        return {heading: getattr(self, heading) for heading in HEADINGS} | {
            "role": self.role.value,
            "missing_codes": " | ".join(self.missing_codes or ()),
            "coding": " | ".join(f"{value}={meaning}" for value, meaning in self.coding.items()),
        }


@dataclass
class Plan:
    """An entry for each column. A column that the user named for two roles has two."""

    entries: list[Entry] = field(default_factory=list)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def having(self, *roles: Role, table: str | None = None) -> list[Entry]:
        """Return the entries with any of these roles, in one table or in all."""
        return [entry for entry in self if entry.role in roles and table in (None, entry.table)]

    def get(self, role: Role, table: str | None = None) -> Entry | None:
        """Return the first entry with a role, if there is one."""
        return next(iter(self.having(role, table=table)), None)

    def companion(self, role: Role, entry: Entry) -> Entry | None:
        """Return the clock or the unit that belongs to a column."""
        candidates = self.having(role, table=entry.table)
        return next((other for other in candidates if other.name == entry.column), None)

    def assign(self, table: str, column: str, role: Role, flag: str) -> Entry:
        """Give a column the role that a flag names. If it has one already, this is its second."""
        own = [entry for entry in self if (entry.table, entry.column) == (table, column)]
        entry = next((entry for entry in own if entry.role is Role.UNPLANNED), None)
        if entry is None:
            entry = Entry(table, column)
            self.entries.append(entry)
        entry.choose(role, flag)
        return entry

    def to_frame(self) -> pd.DataFrame:
        """Return the plan as the table that is saved."""
        return pd.DataFrame([entry.as_row() for entry in self], columns=list(HEADINGS))


def read_plan(path: Path, dialect: Dialect) -> Plan:
    """Read a plan that a user may have edited. Only `column` and `role` must be there."""
    sheet = read_sheet(path, ["column", "role"], dialect)
    table = pd.DataFrame({name: sheet.text(name) for name in HEADINGS if name in sheet})
    plan = Plan()
    for row in table.replace(APOSTROPHE, "", regex=True).to_dict("records"):
        with sheet.about(row["column"]):
            plan.entries.append(_parse_entry(row))
    return plan


def _parse_entry(row: dict[str, str]) -> Entry:
    role = column_key(row["role"]).replace("_", " ")
    if role not in tuple(Role):
        roles = ", ".join(role for role in Role if role not in (Role.QUESTION, Role.UNPLANNED))
        raise InputError(f"{row['role']!r} is not a role. Choose from {roles}.")
    entry = Entry(row.get("table", "").lower(), row["column"], Role(role))
    for heading in ("name", "display_name", "unit", "time", "reason"):
        setattr(entry, heading, row.get(heading, ""))
    if "missing_codes" in row:
        entry.missing_codes = _split(row["missing_codes"])
    for item in _split(row.get("coding", "")):
        value, equals, meaning = item.rpartition("=")
        if not equals:
            raise InputError(f"the coding {item!r} lacks a meaning. Write it like Dead=event.")
        entry.coding[value.strip() or BLANK] = meaning.strip().lower()
    return entry


def _split(cell: str) -> list[str]:
    return [item.strip() for item in cell.split("|") if item.strip()]
