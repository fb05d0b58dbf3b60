"""The flags of steps 00 and 06, which read event records."""

from dataclasses import MISSING, dataclass
from typing import Any

from subpheno.errors import InputError
from subpheno.parameters import (
    MAX_SEED,
    OUTCOME_TYPES,
    Workers,
    parameter,
)
from subpheno.settings.base import Settings
from subpheno.words import DAY, MONTH, YEAR

HOURS = {  # in each unit of time
    "seconds": 1 / 3600,
    "minutes": 1 / 60,
    "hours": 1.0,
    "days": DAY,
    "weeks": 7 * DAY,
    "months": MONTH,
    "years": YEAR,
}
SOURCES = ("demo", "physionet2012", "physionet2019", "mimic-iv", "eicu", "table", "meds", "omop")
EXCLUSIONS = ("children", "later_stays", "esrd", "no_aki", "short_stays", "no_outcome", "no_labs")
CHECKS = ("patients", "outcome", "exclusions", "follow_up", "steps")
DEFAULT_N_STEPS = 8  # in a window that is given in days
DEFAULT_WINDOW_HOURS = 48
DEFAULT_BIN_HOURS = 6
WINDOW_HOURS = {"physionet2019": 24}  # for the sources that have another default
BIN_HOURS = {"physionet2019": 3}


def _column(meaning: str, default: str) -> Any:
    """A flag that names a column. It is None unless typed, so that a user's choice can win."""
    return parameter(None, f"{meaning} (default: {default})", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class Dialect(Settings):
    """How your files are written, where they cannot show it themselves"""

    decimal: str | None = parameter(
        None, "the decimal mark (default: the one the file shows)", choices=("point", "comma")
    )
    date_order: str | None = parameter(
        None, "day or month first (default: the order the file shows)", choices=("dmy", "mdy")
    )
    encoding: str = parameter("cp1252", "of any file that is neither UTF-8 nor UTF-16")


@dataclass(frozen=True, kw_only=True)
class Tables(Settings):
    """Your own tables. A date and a time of day in two columns are named as DATE+CLOCK"""

    stays: str | None = parameter(
        None, "a table with a row for each stay (default: use the events' columns)", metavar="FILE"
    )
    columns: str | None = parameter(
        None, "an edited copy of the plan, data.columns.csv (default: none)", metavar="FILE"
    )
    where: tuple[str, ...] = parameter(
        (), "keep only the rows with these values; != drops them", metavar="COLUMN=VALUE"
    )
    visit_columns: tuple[str, ...] = parameter(
        (), 'how columns that hold one visit are named, as "{feature}_d{time}"', metavar="PATTERN"
    )
    patient_column: str | None = _column("the patient's identifier, or NAME,NAME", "patient")
    stay_column: str | None = _column("the stay's identifier, which then links the tables", "none")
    time_column: str | None = _column("dates, durations, or numbers of --time_unit", "time")
    code_column: str | None = _column("the name of the test, in a long table", "code")
    value_column: str | None = _column("the result, in a long table", "value")
    unit_column: str | None = _column("the unit of the result", "the column that holds units")
    start_column: str | None = _column("when the observation window opens", "start")
    end_column: str | None = _column("when the stay ends", "end")
    outcome_column: str | None = _column("the outcome", "outcome")
    event_value: tuple[str, ...] = parameter(
        (), "the outcome's values for the event, if they are not 1, yes or dead", metavar="VALUE"
    )
    no_event_value: tuple[str, ...] = parameter(
        (), "its values for no event; 'blank' is an empty cell, and '*' any other", metavar="VALUE"
    )
    competing_value: tuple[str, ...] = parameter(
        (), "its values for events that rule it out, such as a transplant", metavar="VALUE"
    )
    unknown_value: tuple[str, ...] = parameter(
        (), "its values for an unknown outcome", metavar="VALUE"
    )
    outcome_time_column: str | None = _column(
        "the time of the event or of the end of follow-up, as a date or from the start",
        "outcome_time",
    )
    event_time_column: str | None = _column(
        "the time of the event, where follow-up of the others is in another column", "none"
    )
    outcome_type: str | None = parameter(
        None,
        "with none, the groups are made without the outcome (default: survival if patients "
        "without the event have an outcome time, and otherwise binary)",
        choices=OUTCOME_TYPES,
    )
    treatment_column: str | None = _column("the arm, which is never a feature", "treatment")
    time_unit: str | None = parameter(
        None, "the unit of times that are numbers (default: hours)", choices=tuple(HOURS)
    )
    fill_ids: bool = parameter(False, "take a blank identifier from the row above")
    measurements: tuple[str, ...] = parameter(
        (), "columns to use as features, although they look like something else", metavar="NAME"
    )
    aki: bool = parameter(
        False, "stage by KDIGO and keep adults with AKI, as for the ICU databases"
    )


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """Reading the source"""

    labs: str | None = parameter(
        None, "lab definitions to add or replace (default: built-in ones only)", metavar="FILE"
    )
    labels: str | None = parameter(
        None,
        "meds: the file or folder of labels and prediction times (default: none)",
        metavar="FILE",
    )
    cohort_id: int | None = parameter(
        None,
        "omop: study the entries of the cohort table that have this cohort_definition_id "
        "(default: inpatient visits)",
        low=0,
    )
    visit_concepts: tuple[int, ...] = parameter(
        (),
        "omop: the values of visit_concept_id that count as stays, if not the inpatient ones",
        low=0,
    )
    patients: int | None = parameter(
        None, "demo: how many (default: 1500, or 6000 with a target)", low=50, high=200_000
    )
    seed: int = parameter(0, "of the demo, the matching and the folds", low=0, high=MAX_SEED)
    tables: Tables = Tables()
    dialect: Dialect = Dialect()


@dataclass(frozen=True, kw_only=True)
class Matching(Settings):
    """Cases and controls"""

    target: tuple[str, ...] | None = parameter(
        None, "codes, or prefixes such as 'I50*', that make a case (default: none)", metavar="CODE"
    )
    match_on: tuple[str, ...] | None = parameter(
        None, "covariates, or 'none' (default: age and sex where known)", metavar="COLUMN"
    )
    controls: int = parameter(2, "controls a case", low=1, high=50)
    caliper: float = parameter(
        0.2, "largest gap in a numeric covariate, in standard deviations", low=0
    )
    shifted_dates: bool = parameter(
        False, "each patient's dates are shifted: match on time since first record"
    )
    max_features: int = parameter(50, "the most codes to keep", low=1, high=2000)


@dataclass(frozen=True, kw_only=True)
class CohortSettings(Settings):
    source: str = parameter(
        MISSING, "where the records come from", choices=SOURCES, positional=True
    )
    path: str | None = parameter(
        None, "the source's folder or file (default: download physionet2012)", positional=True
    )
    name: str = parameter("data", "write dataset/NAME.pkl, .csv and .json")
    overwrite: bool = parameter(False, "replace a dataset of that name")
    window_hours: float | None = parameter(
        None,
        "the observation window from admission (default: 48, or 24 for physionet2019)",
        low=0.01,
        high=1e6,
    )
    bin_hours: float | None = parameter(
        None,
        "the length of a time step (default: 6, or 3 for physionet2019, or an eighth of a window "
        "in days; longer if your window would have empty steps)",
        low=0.01,
    )
    window_days: float | None = parameter(
        None, "the window in days (default: none)", low=0.001, high=4e4
    )
    bin_days: float | None = parameter(None, "the time step in days (default: none)", low=0.001)
    features: tuple[str, ...] | None = parameter(
        None, "the labs in X (default: all, or the --max_features most measured)", metavar="NAME"
    )
    leave_out: tuple[str, ...] = parameter((), "features or columns not to use", metavar="NAME")
    baseline_features: tuple[str, ...] = parameter(
        (), "covariates, such as age and sex, to group the patients by as well", metavar="NAME"
    )
    outcome_name: str | None = parameter(
        None, "what reports call the outcome (default: the source's name for it)", metavar="TEXT"
    )
    keep: tuple[str, ...] = parameter((), "exclusions to turn off", choices=EXCLUSIONS)
    all_stays: bool = parameter(False, "exclude no one")
    accept: tuple[str, ...] = parameter(
        (), "checks of the finished cohort whose findings are true of your data", choices=CHECKS
    )
    observation_days: float | None = parameter(
        None, "with --target: the observation window (default: none)", low=0.001, high=1e5
    )
    prediction_days: float | None = parameter(
        None, "with --target: from index date to diagnosis (default: none)", low=0, high=1e5
    )
    split_seed: int = parameter(0, "with --target: draws the saved split", low=0, high=MAX_SEED)
    reading: Reading = Reading()
    matching: Matching = Matching()

    def __post_init__(self) -> None:
        for name in ("window", "bin"):
            if getattr(self, f"{name}_hours") and getattr(self, f"{name}_days"):
                raise InputError(f"--{name}_hours and --{name}_days are both given. Keep one.")

    @property
    def has_window(self) -> bool:
        """Whether the user gave the length of the window."""
        return bool(self.observation_days or self.window_days or self.window_hours)

    @property
    def has_step(self) -> bool:
        """Whether the user gave the length of a time step."""
        return bool(self.bin_days or self.bin_hours)

    @property
    def window(self) -> float:
        """The length of the observation window, in hours."""
        days = self.observation_days or self.window_days
        if days:
            return 24 * days
        return self.window_hours or WINDOW_HOURS.get(self.source, DEFAULT_WINDOW_HOURS)

    @property
    def step(self) -> float:
        """The width of a time step, in hours."""
        if self.bin_days:
            return 24 * self.bin_days
        if self.bin_hours:
            return self.bin_hours
        if self.observation_days or self.window_days:
            return self.window / DEFAULT_N_STEPS
        return min(BIN_HOURS.get(self.source, DEFAULT_BIN_HOURS), self.window)


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    events: str = parameter(
        "demo", f"an event table, or a source: {', '.join(SOURCES)}", positional=True
    )
    path: str | None = parameter(
        None, "that source's folder or file (default: none)", positional=True
    )
    observation_days: tuple[float, ...] | None = parameter(
        None, "lengths to try (default: up to 6 that suit the records)", low=0.001, high=1e5
    )
    prediction_days: tuple[float, ...] | None = parameter(
        None, "lengths to try (default: up to 5 that suit the records)", low=0, high=1e5
    )
    useful_auroc: float = parameter(
        0.6, "what a useful model's interval stays above", low=0.5, high=1
    )
    matching: Matching = Matching()
    reading: Reading = Reading()
    workers: Workers = Workers()
