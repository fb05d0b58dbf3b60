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
    """The format of your files, where it is ambiguous"""

    decimal: str | None = parameter(
        None, "the decimal mark (default: inferred from the file)", choices=("point", "comma")
    )
    date_order: str | None = parameter(
        None,
        "whether dates give the day or the month first (default: inferred from the file)",
        choices=("dmy", "mdy"),
    )
    encoding: str = parameter(
        "cp1252", "the text encoding of any file that is neither UTF-8 nor UTF-16"
    )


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
        (),
        "keep only the rows with these values, or drop them with COLUMN!=VALUE",
        metavar="COLUMN=VALUE",
    )
    visit_columns: tuple[str, ...] = parameter(
        (),
        'the pattern of the names of columns that each hold one visit, such as "{feature}_d{time}"',
        metavar="PATTERN",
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
        (),
        "the outcome's values for no event; 'blank' is an empty cell, and '*' any other value",
        metavar="VALUE",
    )
    competing_value: tuple[str, ...] = parameter(
        (), "the outcome's values for competing events, such as a transplant", metavar="VALUE"
    )
    unknown_value: tuple[str, ...] = parameter(
        (), "the outcome's values that mean that it is unknown", metavar="VALUE"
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
        False, "stage acute kidney injury by the KDIGO criteria, and keep only adults who have it"
    )


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """Reading the source"""

    labs: str | None = parameter(
        None,
        "a table of laboratory tests to define, with their units and plausible ranges (default: "
        "the built-in definitions)",
        metavar="FILE",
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
        None,
        "demo: the number of patients (default: 1500, or 6000 with a target)",
        low=50,
        high=200_000,
    )
    seed: int = parameter(
        0,
        "the random seed of the demo, the matching and the cross-validation",
        low=0,
        high=MAX_SEED,
    )
    tables: Tables = Tables()
    dialect: Dialect = Dialect()


@dataclass(frozen=True, kw_only=True)
class Matching(Settings):
    """Cases and controls"""

    target: tuple[str, ...] | None = parameter(
        None,
        "the codes, or prefixes such as 'I50*', that define a case (default: none)",
        metavar="CODE",
    )
    match_on: tuple[str, ...] | None = parameter(
        None,
        "the covariates to match on, or 'none' (default: age and sex, where they are known)",
        metavar="COLUMN",
    )
    controls: int = parameter(2, "the number of controls for each case", low=1, high=50)
    caliper: float = parameter(
        0.2,
        "the largest difference in a numeric covariate between a case and a control, in standard "
        "deviations",
        low=0,
    )
    shifted_dates: bool = parameter(
        False,
        "match on time since the first record, because each patient's dates have been shifted",
    )
    max_features: int = parameter(50, "the largest number of features to keep", low=1, high=2000)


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
        None,
        "the measurements to use as features (default: all, up to the --max_features that are "
        "measured most often)",
        metavar="NAME",
    )
    leave_out: tuple[str, ...] = parameter((), "features or columns not to use", metavar="NAME")
    baseline_features: tuple[str, ...] = parameter(
        (), "covariates, such as age and sex, to group the patients by as well", metavar="NAME"
    )
    outcome_name: str | None = parameter(
        None, "what reports call the outcome (default: the source's name for it)", metavar="TEXT"
    )
    keep: tuple[str, ...] = parameter((), "the exclusions to turn off", choices=EXCLUSIONS)
    all_stays: bool = parameter(False, "turn off every exclusion")
    accept: tuple[str, ...] = parameter(
        (),
        "go on although these checks of the finished cohort fail, because their findings are "
        "true of your data",
        choices=CHECKS,
    )
    observation_days: float | None = parameter(
        None,
        "with --target: the length of the observation window (default: none)",
        low=0.001,
        high=1e5,
    )
    prediction_days: float | None = parameter(
        None,
        "with --target: the time from the index date to diagnosis (default: none)",
        low=0,
        high=1e5,
    )
    split_seed: int = parameter(
        0, "with --target: the random seed of the saved split", low=0, high=MAX_SEED
    )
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
        None,
        "the lengths of observation window to compare (default: up to 6 that suit the records)",
        low=0.001,
        high=1e5,
    )
    prediction_days: tuple[float, ...] | None = parameter(
        None,
        "the lengths of prediction window to compare (default: up to 5 that suit the records)",
        low=0,
        high=1e5,
    )
    useful_auroc: float = parameter(
        0.6,
        "the AUROC that a model's confidence interval must exceed for it to count as useful",
        low=0.5,
        high=1,
    )
    matching: Matching = Matching()
    reading: Reading = Reading()
    workers: Workers = Workers()
