"""The flags of steps 00 and 06, which read events."""

from dataclasses import MISSING, dataclass

from subpheno.schema.flags import Settings, flag
from subpheno.schema.settings import MAX_SEED, Workers

SOURCES = ("demo", "physionet2012", "mimic-iv", "eicu", "table", "meds")
EXCLUSIONS = ("children", "later_stays", "esrd", "no_aki", "short_stays", "no_outcome", "no_labs")


@dataclass(frozen=True, kw_only=True)
class Dialect(Settings):
    """How your files are written, where they cannot show it themselves"""

    decimal: str | None = flag(
        None, "the decimal mark (default: the one the file shows)", choices=("point", "comma")
    )
    date_order: str | None = flag(
        None, "day or month first (default: the order the file shows)", choices=("dmy", "mdy")
    )
    encoding: str = flag("utf-8", "the text encoding, such as cp1252 or utf-16")


@dataclass(frozen=True, kw_only=True)
class Tables(Settings):
    """Your own tables"""

    stays: str | None = flag(
        None, "a row a stay: outcome, start and covariates (default: none)", metavar="FILE"
    )
    patient_column: str = flag("patient", "in both tables", metavar="NAME")
    stay_column: str | None = flag(
        None, "links the tables (default: the patient column does)", metavar="NAME"
    )
    time_column: str = flag("time", "dates, or numbers of --time_unit", metavar="NAME")
    code_column: str = flag("code", "a table without it is wide: a column a lab", metavar="NAME")
    value_column: str = flag("value", "the result", metavar="NAME")
    start_column: str = flag("start", "in --stays: when the window opens", metavar="NAME")
    outcome_column: str = flag("outcome", "in --stays: 1 or 0, yes or no", metavar="NAME")
    time_unit: str = flag(
        "hours", "of times that are numbers", choices=("minutes", "hours", "days")
    )
    aki: bool = flag(False, "stage by KDIGO and keep adults with AKI, as for the ICU databases")


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """Reading the source"""

    labs: str | None = flag(
        None, "lab definitions to add or replace (default: built-in ones only)", metavar="FILE"
    )
    labels: str | None = flag(
        None,
        "meds: the file or folder of labels and prediction times (default: none)",
        metavar="FILE",
    )
    patients: int | None = flag(
        None, "demo: how many (default: 1500, or 6000 with a target)", low=50, high=200_000
    )
    seed: int = flag(0, "of the demo, the matching and the folds", low=0, high=MAX_SEED)
    tables: Tables = Tables()
    dialect: Dialect = Dialect()


@dataclass(frozen=True, kw_only=True)
class Matching(Settings):
    """Cases and controls"""

    target: tuple[str, ...] | None = flag(
        None, "codes, or prefixes such as 'I50*', that make a case (default: none)", metavar="CODE"
    )
    match_on: tuple[str, ...] | None = flag(
        None, "covariates, or 'none' (default: age and sex where known)", metavar="COLUMN"
    )
    controls: int = flag(2, "controls a case", low=1, high=50)
    caliper: float = flag(0.2, "largest gap in a numeric covariate, in standard deviations", low=0)
    shifted_dates: bool = flag(
        False, "each patient's dates are shifted: match on time since first record"
    )
    max_features: int = flag(50, "the most codes to keep", low=1, high=2000)


@dataclass(frozen=True, kw_only=True)
class CohortSettings(Settings):
    source: str = flag(MISSING, "where the records come from", choices=SOURCES, positional=True)
    path: str | None = flag(
        None, "the source's folder or file (default: download physionet2012)", positional=True
    )
    name: str = flag("data", "write dataset/NAME.pkl, .csv and .json")
    overwrite: bool = flag(False, "replace a dataset of that name")
    window_hours: float = flag(48, "the observation window from admission", low=0.01, high=1e6)
    bin_hours: float | None = flag(
        None, "width of a time step (default: 6, or an eighth of --observation_days)", low=0.01
    )
    features: tuple[str, ...] | None = flag(
        None, "the labs in X (default: all, or the --max_features most measured)", metavar="NAME"
    )
    outcome_name: str | None = flag(
        None, "what reports call the outcome (default: the source's name for it)", metavar="TEXT"
    )
    keep: tuple[str, ...] = flag((), "exclusions to turn off", choices=EXCLUSIONS)
    all_stays: bool = flag(False, "exclude no one")
    observation_days: float | None = flag(
        None, "with --target: the observation window (default: none)", low=0.001, high=1e5
    )
    prediction_days: float | None = flag(
        None, "with --target: from index date to diagnosis (default: none)", low=0, high=1e5
    )
    split_seed: int = flag(0, "with --target: draws the saved split", low=0, high=MAX_SEED)
    reading: Reading = Reading()
    matching: Matching = Matching()


@dataclass(frozen=True, kw_only=True)
class WindowSettings(Settings):
    events: str = flag(
        "demo", f"an event table, or a source: {', '.join(SOURCES)}", positional=True
    )
    path: str | None = flag(None, "that source's folder or file (default: none)", positional=True)
    observation_days: tuple[float, ...] | None = flag(
        None, "lengths to try (default: up to 6 that suit the records)", low=0.001, high=1e5
    )
    prediction_days: tuple[float, ...] | None = flag(
        None, "lengths to try (default: up to 5 that suit the records)", low=0, high=1e5
    )
    useful_auroc: float = flag(0.6, "what a useful model's interval stays above", low=0.5, high=1)
    matching: Matching = Matching()
    reading: Reading = Reading()
    workers: Workers = Workers()
