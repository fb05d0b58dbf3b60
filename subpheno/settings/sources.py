"""The flags of steps 00 and 06, which read event records."""

from dataclasses import MISSING, dataclass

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
SOURCES = ("demo", "physionet2012", "physionet2019", "mimic-iv", "eicu", "table", "meds")
EXCLUSIONS = ("children", "later_stays", "esrd", "no_aki", "short_stays", "no_outcome", "no_labs")
DEFAULT_WINDOW_HOURS = 48
DEFAULT_BIN_HOURS = 6
WINDOW_HOURS = {"physionet2019": 24}  # for the sources that have another default
BIN_HOURS = {"physionet2019": 3}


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
    """Your own tables. A date and a clock in two columns are named as DATE+CLOCK"""

    stays: str | None = parameter(
        None, "a row a stay (default: the events' own columns say it all)", metavar="FILE"
    )
    patient_column: str = parameter("patient", "in both tables, or as NAME,NAME", metavar="NAME")
    stay_column: str | None = parameter(
        None, "links the tables (default: the patient column does)", metavar="NAME"
    )
    time_column: str = parameter(
        "time", "dates, durations, or numbers of --time_unit", metavar="NAME"
    )
    code_column: str = parameter(
        "code", "a table without it is wide: a column a lab", metavar="NAME"
    )
    value_column: str = parameter("value", "the result", metavar="NAME")
    unit_column: str = parameter("unit", "the result's unit, if there", metavar="NAME")
    start_column: str = parameter("start", "when the window opens", metavar="NAME")
    end_column: str = parameter("end", "when the stay ends, if there", metavar="NAME")
    outcome_column: str = parameter("outcome", "1 or 0, yes or no", metavar="NAME")
    event_value: str | None = parameter(
        None, "the outcome column's word for the event (default: 1, yes, dead...)", metavar="TEXT"
    )
    competing_value: tuple[str, ...] = parameter(
        (), "its words for events that rule the outcome out, such as a transplant", metavar="TEXT"
    )
    outcome_time_column: str = parameter(
        "outcome_time",
        "a date, or --time_unit from the start; filled in for all, it makes a survival outcome",
        metavar="NAME",
    )
    outcome_type: str | None = parameter(
        None,
        "none: never train on it (default: binary, or survival if all have a time)",
        choices=OUTCOME_TYPES,
    )
    treatment_column: str = parameter("treatment", "the arm, if there; never in X", metavar="NAME")
    time_unit: str = parameter("hours", "of times that are numbers", choices=tuple(HOURS))
    fill_ids: bool = parameter(False, "a blank id is that of the row above")
    measurements: tuple[str, ...] = parameter(
        (), "columns of a wide table that only look like covariates or row numbers", metavar="NAME"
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
        "width of a time step (default: 6; 3 for physionet2019; an eighth of a window in days)",
        low=0.01,
    )
    window_days: float | None = parameter(
        None, "the window in days (default: none)", low=0.001, high=4e4
    )
    bin_days: float | None = parameter(None, "the time step in days (default: none)", low=0.001)
    features: tuple[str, ...] | None = parameter(
        None, "the labs in X (default: all, or the --max_features most measured)", metavar="NAME"
    )
    leave_out: tuple[str, ...] = parameter((), "labs to keep out of X", metavar="NAME")
    outcome_name: str | None = parameter(
        None, "what reports call the outcome (default: the source's name for it)", metavar="TEXT"
    )
    keep: tuple[str, ...] = parameter((), "exclusions to turn off", choices=EXCLUSIONS)
    all_stays: bool = parameter(False, "exclude no one")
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
            return self.window / 8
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
