"""The data, from a source's events to the cohort that steps 01 to 05 work on."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from subpheno.errors import InputError
from subpheno.patients import duplicate_row_groups, linked_groups
from subpheno.settings import OUTCOME_TYPES

SPLITS = ("train", "valid", "test")
SYNTHETIC = "Synthetic data: no real patients"
MIN_TRAINING = 20  # patients
NO_GROUP = -1  # the label of a patient with no measurement
MAX_CELLS = 500_000_000  # patients x time steps x features: 2 GB as 32-bit floats
MAX_EVENTS = 150_000_000  # held in memory at once: 3.6 GB
BOOKKEEPING = {  # columns of `Records.stays` that steer step 00 and stay out of `data.csv`
    "outcome": "1 or 0, 2 for a competing event, or a measurement; NaN if unknown",
    "first_stay": "whether it is the patient's first",
    "esrd": "whether the patient has end-stage renal disease",
    "end_hours": "when the stay, and so its charting, ends",
    "exit_hours": "when the patient dies or leaves, beside what `hospital_days` says",
    "outcome_hours": "when the outcome happens, or follow-up ends",
    "start_hours": "when observation starts, if not at the first event",
    "born_hours": "the date of birth on the stay's clock",
}
UNNAMED = "the outcome"
COUNT_UNIT = "count"  # of a feature that counts events
CREATININE, URINE, WEIGHT, DIALYSIS = "creatinine", "urine", "weight", "dialysis"  # KDIGO's codes


def group_name(label: int) -> str:
    """
    >>> group_name(0), group_name(NO_GROUP)
    ('S1', '')
    """
    return "" if label == NO_GROUP else f"S{label + 1}"


def group_names(k: int) -> list[str]:
    return [group_name(label) for label in range(k)]


def left_out(why: str, names: Sequence[str]) -> str:
    """The label of a count of columns or codes that names them."""
    more = f" and {len(names) - 40:,} more" * (len(names) > 40)
    return f"left out of X {why}: {', '.join(names[:40])}{more}"


def has_values(X: np.ndarray) -> np.ndarray:
    return np.asarray(~np.isnan(X).all(axis=(1, 2)))


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"X would be {shape}, which is over the limit of {MAX_CELLS:,} cells. Use wider time "
            "bins, fewer features or fewer patients."
        )


@dataclass(frozen=True)
class Events:
    """What happened to whom and when, as columns sorted by stay and then by time."""

    stay: np.ndarray  # [E] integer: a row of the stays table
    time: np.ndarray  # [E] float64: hours from that stay's time zero
    code: np.ndarray  # [E] integer: a position in `codes`
    value: np.ndarray  # [E] float64: NaN where the event has no number
    codes: tuple[str, ...]

    @classmethod
    def build(cls, stay: Any, time: Any, code: Any, value: Any) -> "Events":
        """From columns in any order of rows, with `code` as text or categories."""
        names = pd.Categorical(code)
        columns = np.asarray(stay, np.int32), np.asarray(time, float), np.asarray(value, float)
        order = np.lexsort((names.codes, columns[1], columns[0]))
        stay, time, value = (column[order] for column in columns)
        return cls(stay, time, names.codes[order], value, tuple(names.categories))

    def __len__(self) -> int:
        return len(self.stay)

    def has(self, *codes: str) -> np.ndarray:
        """[E] whether each event has one of `codes`."""
        wanted = set(codes)
        return np.array([code in wanted for code in self.codes], bool)[self.code]

    def take(self, rows: np.ndarray | slice) -> "Events":
        """The events that a mask or an index picks."""
        return Events(
            self.stay[rows], self.time[rows], self.code[rows], self.value[rows], self.codes
        )

    def of_stays(self, first: int, last: int) -> "Events":
        """A view of the events of stays `first` to `last`."""
        bounds = np.searchsorted(self.stay, np.array([first, last + 1], self.stay.dtype))
        return self.take(slice(*bounds))


@dataclass(frozen=True)
class Description:
    """What `data.json` says about a dataset. Every field is optional."""

    features: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    outcome: str = UNNAMED  # a noun, as in "relative risk of death"
    outcome_type: str | None = None  # where y's shape does not say it
    bin_hours: float | None = None
    window_hours: float | None = None
    source: str = ""
    severity: str = ""  # the name of the score in the `severity` column
    synthetic: bool = False
    matched: bool = False  # cases with matched controls: outcome rates are not absolute risks
    zeros: str | None = None  # whether all-zero steps at a record's ends are "values" or "padding"
    settings: dict[str, Any] = field(default_factory=dict)
    attrition: list[dict[str, Any]] = field(default_factory=list)  # step, excluded, remaining
    counts: dict[str, int] = field(default_factory=dict)  # rows dropped or changed, by reason
    provenance: dict[str, Any] = field(default_factory=dict)  # input hash and library versions

    @property
    def ends_the_stay(self) -> bool:
        """Whether the outcome is said to be death in hospital, which `hospital_days` then dates."""
        death = "(?:death|mortality|died|expire)"
        return bool(re.search(rf"(?i)hospital\W?_?{death}|{death}.in.hospital", self.outcome))

    def __post_init__(self) -> None:
        def texts(items: Any) -> bool:
            return isinstance(items, list) and all(isinstance(item, str) for item in items)

        def hours(value: Any) -> bool:
            return value is None or (type(value) in (int, float) and 0 < value < math.inf)

        def attrition(steps: Any) -> bool:
            keys = {"step", "excluded", "remaining"}
            return isinstance(steps, list) and all(
                isinstance(s, dict) and keys == set(s) for s in steps
            )

        rules: dict[str, tuple[Callable[[Any], bool], str]] = {
            "features": (
                lambda v: texts(v) and len({n.casefold() for n in v}) == len(v),
                "a list of different names",
            ),
            "units": (texts, "a list of texts"),
            "outcome source severity": (lambda v: isinstance(v, str), "text"),
            "bin_hours window_hours": (hours, "a positive number"),
            "synthetic matched": (lambda v: isinstance(v, bool), "true or false"),
            "outcome_type": (lambda v: v in (None, *OUTCOME_TYPES), " or ".join(OUTCOME_TYPES)),
            "zeros": (lambda v: v in (None, "values", "padding"), '"values" or "padding"'),
            "settings counts provenance": (lambda v: isinstance(v, dict), "an object"),
            "attrition": (attrition, "a list of objects with step, excluded and remaining"),
        }
        for names, (holds, expected) in rules.items():
            for name in names.split():
                if not holds(value := getattr(self, name)):
                    raise InputError(f'"{name}" is {str(value)[:80]!r}: it must be {expected}.')


@dataclass(frozen=True)
class Lab:
    """A measurement's unit, and the inclusive range outside which a value is an entry error."""

    unit: str = ""
    low: float = -np.inf
    high: float = np.inf
    molar_mass: float = np.nan  # g/mol and charge, to convert other units
    charge: float = np.nan


STAGING = {WEIGHT: Lab("kg", 20, 300), URINE: Lab("mL", -20_000, 20_000)}  # irrigant is negative


@dataclass(frozen=True)
class Records:
    """What every source reduces to: stays and events.

    `stays` has a row a stay: `id`, `patient`, any columns of `data.csv` that the source knows, and
    any of `BOOKKEEPING`. A patient's whole history is one stay.
    """

    stays: pd.DataFrame
    events: Events
    description: Description  # source, outcome, severity, synthetic and counts
    labs: dict[str, Lab] = field(default_factory=dict)  # by code: what X can hold, in order
    aki: bool = False  # whether the events can be staged by KDIGO, and AKI defines the cohort
    calendar: bool = False  # whether all stays share one true clock
    billed: bool = False  # whether diagnoses are dated at the end of the `admission` that made them
    unasked: tuple[str, ...] = ()  # labs that reach X only if --features names them
    censored: bool = False  # whether `outcome_hours` also ends the follow-up of those without it
    uncut: bool = False  # whether each event is there once, however far from the window
    unread: dict[str, str] = field(default_factory=dict)  # by code: why much of it was not read
    no_clock: str = ""  # the stop, if results have only a date and time steps are under a day


@dataclass(frozen=True)
class Cohort:
    """Patients as arrays: the contents of `data.pkl`, `data.csv` and `data.json`."""

    X: np.ndarray  # [N, T, F] float32 in clinical units, NaN where unmeasured
    y: np.ndarray | None  # [N], or [N, 2] for survival; NaN for unknown
    table: pd.DataFrame  # [N] rows: `id`, then any covariates
    description: Description = field(default_factory=Description)

    @property
    def features(self) -> list[str]:
        return self.description.features or [f"feature {i + 1}" for i in range(self.X.shape[2])]

    @property
    def units(self) -> list[str]:
        return self.description.units or [""] * self.X.shape[2]

    @cached_property
    def patient(self) -> np.ndarray:
        """[N] a number that one patient's rows share. Identical rows are one patient's."""
        named = self.table["patient" if "patient" in self.table else "id"].to_numpy()
        return linked_groups(named, duplicate_row_groups(self.X))

    @cached_property
    def unit(self) -> np.ndarray:
        """[N] what a bootstrap draws: a patient, or a matched set."""
        sets = self.description.matched and "set_id" in self.table
        return (
            linked_groups(self.patient, self.table["set_id"].to_numpy()) if sets else self.patient
        )

    @property
    def window_hours(self) -> float | None:
        about = self.description
        return about.window_hours or (about.bin_hours and about.bin_hours * self.X.shape[1])

    @cached_property
    def measured(self) -> np.ndarray:
        """[N] whether the patient has any value at all."""
        return has_values(self.X)
