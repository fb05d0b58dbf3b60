"""The data model, from a source's events to the cohort that steps 01 to 05 work on."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from subpheno.errors import InputError
from subpheno.parameters import OUTCOME_TYPES
from subpheno.patients import duplicate_row_groups, linked_groups
from subpheno.words import readable

SPLITS = ("train", "valid", "test")
SYNTHETIC = "Synthetic data: no real patients"
MIN_TRAINING = 20  # patients
NO_GROUP = -1  # the label of a patient with no measurement
MAX_CELLS = 500_000_000  # patients x time steps x features: 2 GB as 32-bit floats
MAX_EVENTS = 150_000_000  # held in memory at once: 3.6 GB
MAX_LISTED_NAMES = 40  # in one message
UNNAMED = "the outcome"  # the name of an outcome that was given none
COUNT_UNIT = "count"  # the unit of a feature that counts events

# The columns of `Records.stays` that steer step 00 and are not written to `data.csv`.
INTERNAL_COLUMNS = {
    "outcome": "1 or 0, 2 for a competing event, or a measurement; NaN if unknown",
    "first_stay": "whether it is the patient's first",
    "esrd": "whether the patient has end-stage renal disease",
    "end_hours": "when the stay, and so its charting, ends",
    "exit_hours": "when the patient dies or leaves, beside what `hospital_days` says",
    "outcome_hours": "when the outcome happens, or follow-up ends",
    "left_hours": "the first of any other times that end the stay, which serves only to exclude",
    "last_row_hours": "the time of the stay's last row in a user's table",
    "overlaps": "whether the stay starts within the window of the same patient's previous one",
    "start_hours": "when observation starts, if not at the first event",
    "born_hours": "the date of birth on the stay's clock",
}

# The codes of the events that KDIGO staging uses.
CREATININE = "creatinine"
URINE = "urine"
WEIGHT = "weight"
DIALYSIS = "dialysis"


def group_name(label: int) -> str:
    """Return the name under which a group is shown.

    >>> group_name(0), group_name(NO_GROUP)
    ('S1', '')
    """
    return "" if label == NO_GROUP else f"S{label + 1}"


def group_names(k: int) -> list[str]:
    """Return the names of `k` groups."""
    return [group_name(label) for label in range(k)]


def names_death(outcome: str) -> bool:
    """Whether an outcome's name says that it is death."""
    return re.search(r"(?i)death|died|dead|mortal|expire|deceased|^dth", outcome) is not None


def names_later_outcome(name: str) -> bool:
    """Whether a column's name says that it holds an outcome or a length of follow-up.

    >>> [names_later_outcome(name) for name in ("ICU los", "died_28d", "prothrombin_time", "age")]
    [True, True, False, False]
    """
    pattern = (
        r"time|days|weeks|months|years|futime|status\d?|event|outcome.*|cens.*|cnsr|surviv.*|"
        r"(?:time|days)_to_.*|follow_?up.*|(?:.*_)?(?:los|length_of_stay|death|died|dead|mortality|"
        r"free_days|expire|expired|readmission|discharge)(?:_.*)?|(?:hospital|icu)_days"
    )
    return re.fullmatch(pattern, re.sub(r"[\s.-]+", "_", name.lower())) is not None


def unused_columns_label(why: str, names: Sequence[str]) -> str:
    """Return the label for a count of unused columns or codes, with the reason and their names."""
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    if len(names) > MAX_LISTED_NAMES:
        listed += f" and {len(names) - MAX_LISTED_NAMES:,} more"
    return f"not used as features, {why}: {listed}"


def has_values(X: np.ndarray) -> np.ndarray:
    """Mark the patients of an [N, T, F] array who have at least one measurement."""
    return np.asarray(~np.isnan(X).all(axis=(1, 2)))


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a shape of X that has more than `MAX_CELLS` cells."""
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"X would be {shape}, which is over the limit of {MAX_CELLS:,} cells. Use wider time "
            "bins, fewer features or fewer patients."
        )


@dataclass(frozen=True)
class Events:
    """A table of E events, stored as columns and sorted by stay and then by time.

    Attributes
    ----------
    stay : int ndarray of shape (E,)
        A row of the table of stays.
    time : float64 ndarray of shape (E,)
        Hours from that stay's time zero.
    code : int ndarray of shape (E,)
        A position in `codes`.
    value : float64 ndarray of shape (E,)
        NaN where the event has no number.
    codes : tuple of str
        The names of the codes.
    """

    stay: np.ndarray
    time: np.ndarray
    code: np.ndarray
    value: np.ndarray
    codes: tuple[str, ...]

    @classmethod
    def build(cls, stay: Any, time: Any, code: Any, value: Any) -> "Events":
        """Build the table from unsorted columns, with `code` as text or categories."""
        code = pd.Categorical(code)
        stay = np.asarray(stay, np.int32)
        time = np.asarray(time, float)
        value = np.asarray(value, float)
        order = np.lexsort((code.codes, time, stay))
        return cls(
            stay[order], time[order], code.codes[order], value[order], tuple(code.categories)
        )

    def __len__(self) -> int:
        return len(self.stay)

    def has(self, *codes: str) -> np.ndarray:
        """Mark the events that have one of `codes`."""
        wanted = set(codes)
        code_is_wanted = np.array([code in wanted for code in self.codes], bool)
        return code_is_wanted[self.code]

    def take(self, rows: np.ndarray | slice) -> "Events":
        """Select events by a mask, an index or a slice."""
        return Events(
            self.stay[rows], self.time[rows], self.code[rows], self.value[rows], self.codes
        )

    def of_stays(self, first: int, last: int) -> "Events":
        """Return a view of the events of stays `first` to `last`, inclusive."""
        start, stop = np.searchsorted(self.stay, np.array([first, last + 1], self.stay.dtype))
        return self.take(slice(start, stop))


@dataclass(frozen=True)
class Description:
    """What `data.json` says about a dataset. Every field is optional.

    Attributes
    ----------
    features, units : list of str
        The name and the unit of each feature.
    outcome : str
        The outcome's name, as a noun that fits "relative risk of death".
    outcome_type : str or None
        The kind of outcome, where the shape of y does not show it.
    bin_hours, window_hours : float or None
        The length of a time step, and of the observation window.
    source : str
        Where the data came from.
    severity : str
        The name of the score in the `severity` column.
    synthetic : bool
        Whether the patients are simulated.
    matched : bool
        Whether cases were matched with controls, so that outcome rates are not absolute risks.
    zeros : {"values", "padding"} or None
        How to read time steps of all zeros at either end of a record.
    display_names : dict
        By feature or covariate, its name in the report.
    missing_codes : dict
        By feature or covariate, the numbers that stand for a missing value in it. Where one is not
        listed, its codes are found from its values.
    baseline_features : list of str
        The features that were made from covariates, and so are constant over time.
    step_hours : list of float
        The mean time of the results in each time step.
    competing_event : str
        The name of the event that rules the outcome out.
    accepted : list of str
        The checks of the cohort whose findings the user has accepted.
    settings : dict
        The settings that the cohort was built with.
    attrition : list of dict
        The `step`, `excluded` and `remaining` of each exclusion.
    counts : dict
        The number of rows that were dropped or changed, by reason.
    provenance : dict
        The hash of the input and the versions of the libraries.
    """

    features: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    outcome: str = UNNAMED
    outcome_type: str | None = None
    bin_hours: float | None = None
    window_hours: float | None = None
    source: str = ""
    severity: str = ""
    synthetic: bool = False
    matched: bool = False
    zeros: str | None = None
    display_names: dict[str, str] = field(default_factory=dict)
    missing_codes: dict[str, list[float]] = field(default_factory=dict)
    baseline_features: list[str] = field(default_factory=list)
    step_hours: list[float] = field(default_factory=list)
    competing_event: str = ""
    accepted: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    attrition: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def is_hospital_death(self) -> bool:
        """Whether the outcome is named as death in hospital, whose time is `hospital_days`."""
        death = "(?:death|mortality|died|expire)"
        return bool(re.search(rf"(?i)hospital\W?_?{death}|{death}.in.hospital", self.outcome))

    def __post_init__(self) -> None:
        self._require("features", _are_distinct_names, "a list of different names")
        for name in ("units", "baseline_features", "accepted"):
            self._require(name, _is_list_of_strings, "a list of texts")
        self._require(
            "display_names",
            lambda value: isinstance(value, dict) and _is_list_of_strings(list(value.values())),
            'an object such as {"bili": "Bilirubin"}',
        )
        self._require("step_hours", _is_list_of_numbers, "a list of numbers")
        self._require(
            "missing_codes",
            lambda value: isinstance(value, dict) and all(map(_is_list_of_numbers, value.values())),
            'an object such as {"lactate": [-999]}',
        )
        for name in ("outcome", "source", "severity", "competing_event"):
            self._require(name, lambda value: isinstance(value, str), "text")
        for name in ("bin_hours", "window_hours"):
            self._require(name, _is_positive_or_none, "a positive number")
        for name in ("synthetic", "matched"):
            self._require(name, lambda value: isinstance(value, bool), "true or false")
        self._require(
            "outcome_type",
            lambda value: value in (None, *OUTCOME_TYPES),
            " or ".join(OUTCOME_TYPES),
        )
        self._require(
            "zeros", lambda value: value in (None, "values", "padding"), '"values" or "padding"'
        )
        for name in ("settings", "counts", "provenance"):
            self._require(name, lambda value: isinstance(value, dict), "an object")
        self._require(
            "attrition", _is_attrition, "a list of objects with step, excluded and remaining"
        )

    def _require(self, name: str, is_valid: Callable[[Any], bool], expected: str) -> None:
        """Refuse an invalid value of the field `name`, and say what was expected."""
        value = getattr(self, name)
        if not is_valid(value):
            raise InputError(f'"{name}" is {str(value)[:80]!r}: it must be {expected}.')


def _is_list_of_strings(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, str) for item in items)


def _is_list_of_numbers(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, int | float) for item in items)


def _are_distinct_names(names: Any) -> bool:
    """Whether this is a list of strings that differ in more than their case."""
    return _is_list_of_strings(names) and len({name.casefold() for name in names}) == len(names)


def _is_positive_or_none(value: Any) -> bool:
    return value is None or (type(value) in (int, float) and 0 < value < math.inf)


def _is_attrition(steps: Any) -> bool:
    if not isinstance(steps, list):
        return False
    keys = {"step", "excluded", "remaining"}
    return all(isinstance(step, dict) and set(step) == keys for step in steps)


@dataclass(frozen=True)
class Lab:
    """What is known about one kind of measurement.

    Attributes
    ----------
    unit : str
    low, high : float
        The inclusive range outside which a value is an entry error.
    molar_mass, charge : float
        The mass in g/mol and the ionic charge, which are needed to convert other units.
    """

    unit: str = ""
    low: float = -np.inf
    high: float = np.inf
    molar_mass: float = np.nan
    charge: float = np.nan


# The measurements that only KDIGO staging uses. Bladder irrigant is a negative volume of urine.
KDIGO_LABS = {WEIGHT: Lab("kg", 20, 300), URINE: Lab("mL", -20_000, 20_000)}


@dataclass(frozen=True)
class Records:
    """The stays and events that every source is reduced to.

    Attributes
    ----------
    stays : DataFrame
        A row for each stay, with `id`, `patient`, any columns of `data.csv` that the source knows,
        and any of `INTERNAL_COLUMNS`. A patient's whole history counts as one stay.
    events : Events
    description : Description
        Its source, outcome, severity, synthetic and counts are filled in.
    labs : dict of Lab
        The measurements that X can hold, by code and in order.
    aki : bool
        Whether the events can be staged by KDIGO, and acute kidney injury defines the cohort.
    calendar : bool
        Whether the times of all stays are on one true calendar.
    billed : bool
        Whether diagnoses are dated at the end of the `admission` in which they were made.
    opt_in_labs : tuple of str
        The measurements that reach X only if --features names them.
    censored : bool
        Whether `outcome_hours` also ends the follow-up of patients without the outcome.
    uncut : bool
        Whether every event is included once, however far it is from the window.
    unread : dict of str
        The reason why many of a code's values could not be read, by code.
    date_only_error : str
        If results have only a date, the error to raise for time steps shorter than a day.
    codes_removed : bool
        Whether the reader has already removed the missing-value codes.
    unused : tuple of str
        The columns and codes that the reader left out.
    baseline : bool
        Whether each patient has one set of measurements, with no time.
    baseline_features : tuple of str
        The covariates that the source's plan makes into features.
    outcome_coding : str
        A sentence that says what was counted as an event.
    """

    stays: pd.DataFrame
    events: Events
    description: Description
    labs: dict[str, Lab] = field(default_factory=dict)
    aki: bool = False
    calendar: bool = False
    billed: bool = False
    opt_in_labs: tuple[str, ...] = ()
    censored: bool = False
    uncut: bool = False
    unread: dict[str, str] = field(default_factory=dict)
    date_only_error: str = ""
    codes_removed: bool = False
    unused: tuple[str, ...] = ()
    baseline: bool = False
    baseline_features: tuple[str, ...] = ()
    outcome_coding: str = ""


@dataclass(frozen=True)
class Cohort:
    """Patients as arrays: the contents of `data.pkl`, `data.csv` and `data.json`.

    Attributes
    ----------
    X : float32 ndarray of shape (N, T, F)
        Patients by time steps by features, in clinical units, with NaN where unmeasured.
    y : ndarray of shape (N,), or (N, 2) for survival, or None
        The outcomes, with NaN where unknown.
    table : DataFrame
        N rows, with `id` and then any covariates.
    description : Description
    excluded : DataFrame or None
        In step 00, the same columns as `table` for the stays that were excluded.
    """

    X: np.ndarray
    y: np.ndarray | None
    table: pd.DataFrame
    description: Description = field(default_factory=Description)
    excluded: pd.DataFrame | None = None

    @property
    def features(self) -> list[str]:
        """The names of the features, which are numbered if the description has none."""
        return self.description.features or [f"feature {i + 1}" for i in range(self.X.shape[2])]

    @property
    def display_features(self) -> list[str]:
        """The names of the features in the report, which are their own if two would be alike."""
        given = self.description.display_names
        names = [given.get(name) or readable(name) for name in self.features]
        return names if _are_distinct_names(names) else self.features

    @property
    def units(self) -> list[str]:
        """The units of the features, which are empty if the description has none."""
        return self.description.units or [""] * self.X.shape[2]

    @cached_property
    def patient(self) -> np.ndarray:
        """[N] a number that the rows of one patient share. Identical rows count as one patient."""
        id_column = "patient" if "patient" in self.table else "id"
        return linked_groups(self.table[id_column].to_numpy(), duplicate_row_groups(self.X))

    @cached_property
    def unit(self) -> np.ndarray:
        """[N] the sampling unit of each row, which is its patient or its matched set."""
        if self.description.matched and "set_id" in self.table:
            return linked_groups(self.patient, self.table["set_id"].to_numpy())
        return self.patient

    @property
    def window_hours(self) -> float | None:
        """The length of the observation window, if the description gives or implies it."""
        if self.description.window_hours is not None:
            return self.description.window_hours
        if self.description.bin_hours is not None:
            return self.description.bin_hours * self.X.shape[1]
        return None

    @cached_property
    def measured(self) -> np.ndarray:
        """[N] whether each patient has at least one measurement."""
        return has_values(self.X)
