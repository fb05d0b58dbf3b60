"""Every flag. Settings are dataclasses whose fields give name, default, help and limits once."""

import dataclasses
import math
from dataclasses import MISSING, dataclass
from typing import Any, ClassVar

from subpheno.errors import InputError
from subpheno.words import DAY, MONTH, YEAR

MAX_SEED = 2**32 - 1
MAX_K = 20
OUTCOME_TYPES = ("binary", "survival", "continuous", "none")


def flag(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[Any, ...] | None = None,
    positional: bool = False,
    metavar: str | None = None,
) -> Any:
    """A field that is also a flag. A tuple takes one or more values and a bool is a switch.

    Where the default is None, `help` says what happens without the flag.
    """
    metadata = {
        "help": help,
        "limits": (low, high),
        "choices": choices,
        "positional": positional,
        "metavar": metavar,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of flags. A field that is itself `Settings` is a section of `--help`."""

    paper: ClassVar[dict[str, Any]] = {}  # what `--preset paper` gives flags that were not typed

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            for value in given if isinstance(given, tuple) else (given,):
                if isinstance(value, int | float):
                    _check_number(field.name, value, *field.metadata["limits"])
                choices = field.metadata.get("choices")
                if choices and value not in (*choices, None):
                    raise InputError(f"--{field.name} is {value!r}: choose from {choices}.")

    @classmethod
    def from_flags(cls, given: dict[str, Any]) -> Any:
        """Build from the flags that were typed, or from saved settings; the rest are defaults."""
        given = cls.paper | given if given.get("preset") else given
        values: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            if isinstance(field.default, Settings):
                values[field.name] = field.default.from_flags(given)
            elif field.name in given:
                value = given[field.name]
                values[field.name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)


def _check_number(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high or abs(value) == math.inf:
        limits = [f"at least {low:,}"] * (low > -math.inf) + [f"at most {high:,}"] * (
            high < math.inf
        )
        raise InputError(f"--{name} is {value}: it must be {' and '.join(limits) or 'finite'}.")


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    """Where the work runs. Results do not depend on it"""

    n_jobs: int = flag(
        -1, "processes here; -1 is one a core, or fewer for a large cohort", low=-1, high=1024
    )
    scheduler: str | None = flag(
        None, "hand the work to this Dask scheduler (default: work here)", metavar="ADDRESS"
    )


@dataclass(frozen=True, kw_only=True)
class Edits(Settings):
    """Your own code. The numbered scripts use the utils.py and model.py beside them"""

    loader: str | None = flag(
        None, "defines load_dataset(path) (default: read a plain pickle)", metavar="FILE"
    )
    model: str | None = flag(
        None, "defines build_model(...) (default: the Bi-LSTM autoencoder)", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class DataFiles(Settings):
    """The dataset. Later steps remember what step 01 was told"""

    input_path: str = flag("dataset", "the folder of the files below", metavar="FOLDER")
    filename_data: str = flag("data.pkl", "all patients, as (X, y)", metavar="NAME")
    filename_train: str = flag("datatrain.pkl", "a ready-made split, if there", metavar="NAME")
    filename_valid: str = flag("datavalid.pkl", "likewise", metavar="NAME")
    filename_test: str = flag("datatest.pkl", "likewise", metavar="NAME")
    split_seed: int = flag(0, "draws a 70/10/20 split if none is given", low=0, high=MAX_SEED)
    outcome_type: str | None = flag(
        None,
        "none trains without y, and still reports it (default: as y's shape or data.json says)",
        choices=OUTCOME_TYPES,
    )


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """The recipe of every member"""

    n_layers: int = flag(1, "LSTM layers", low=1, high=16)
    dropout: float = flag(0.0, "share of the encoder's inputs dropped", low=0, high=0.95)
    pre_epoch: int = flag(0, "autoencoder-only epochs, which come first", low=0, high=100_000)
    epoch: int | None = flag(
        None,
        "supervised epochs (default: enough for 200 updates, and at least 5)",
        low=1,
        high=100_000,
    )
    epoch_patients: int = flag(10_000, "an epoch draws at most this many patients", low=100)
    batch_size: int = flag(128, "patients an update", low=1)
    lr: float = flag(0.02, "the learning rate, or its peak", low=1e-12, high=10)
    schedule: str = flag("one_cycle", "of the learning rate", choices=("one_cycle", "constant"))
    weight_decay: float = flag(1.0, "AdamW's", low=0)
    lambda_AE: float = flag(1.0, "weight of the reconstruction loss", low=0)
    lambda_outcome: float = flag(0.3, "weight of the outcome loss", low=0)
    keep_epoch: str = flag(
        "last", "or the one with the lowest validation outcome loss", choices=("last", "best")
    )
    views: str = flag(
        "both",
        "half the members see each lab's course, or all see its level",
        choices=("both", "level"),
    )
    out_of_bag: int = flag(
        1, "1: hide half the patients from each member; 0: train on the train split", choices=(0, 1)
    )
    seed: int = flag(0, "each member derives its own from it", low=0, high=MAX_SEED)


PAPER_TRAINING: dict[str, Any] = {
    "hidden_dims": list(range(3, 13)),
    "n_layers": 2,
    "pre_epoch": 1,
    "epoch": 300,
    "epoch_patients": 10**9,
    "batch_size": 32,
    "lr": 1e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "lambda_AE": 1.0,
    "lambda_outcome": 10.0,
    "keep_epoch": "best",
    "views": "level",
    "out_of_bag": 0,
}
PAPER_VOTING = {"votes": 1, "scale": "raw"}
PRESET = "the published hyperparameters, where no flag says otherwise (default: none)"


@dataclass(frozen=True, kw_only=True)
class RepresentSettings(Settings):
    """Step 01: the networks"""

    hidden_dims: tuple[int, ...] = flag(
        tuple(range(5, 37)), "one network each; further calls add members", low=1, high=512
    )
    preset: str | None = flag(None, PRESET, choices=("paper",))
    input_dim: int | None = flag(
        None, "only checked against the data (default: not checked)", low=1
    )
    accept_feature: tuple[str, ...] = flag(
        (), "features that truly all but give the outcome away", metavar="NAME"
    )
    log_path: str = flag("runs", "for TensorBoard runs and text logs", metavar="FOLDER")
    cuda: int = flag(1, "1: the GPUs, if there are any; 0: the CPU", choices=(0, 1))
    files: DataFiles = DataFiles()
    training: Training = Training()
    workers: Workers = Workers()
    edits: Edits = Edits()

    paper = PAPER_TRAINING


@dataclass(frozen=True, kw_only=True)
class Voting(Settings):
    """K-means on each representation"""

    votes: int = flag(2, "K-means runs on each representation", low=1, high=50)
    scale: str = flag(
        "common",
        "measure distance in the labs that it predicts, or as it is",
        choices=("common", "raw"),
    )
    risk_weight: float = flag(
        0.375, "of log-odds on the common scale: more trades labs for prognosis", low=0
    )
    search: int = flag(1, "1: look for natural clusters first; 0: cut strata", choices=(0, 1))
    seed: int = flag(0, "of the K-means starts", low=0, high=MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Settings):
    """Step 02: the consensus"""

    k_min: int = flag(2, "the fewest groups to try", low=2, high=MAX_K)
    k_max: int = flag(9, "the most groups to try", low=2, high=MAX_K)
    k: int | None = flag(
        None,
        "the number of groups (default: the natural clusters, or else by stability)",
        low=2,
        high=MAX_K,
    )
    preset: str | None = flag(None, PRESET, choices=("paper",))
    save_matrix: bool = flag(False, "also write m_<k>.pkl, the patient-by-patient matrix")
    voting: Voting = Voting()
    files: DataFiles = DataFiles()
    workers: Workers = Workers()
    edits: Edits = Edits()

    paper = PAPER_VOTING


@dataclass(frozen=True, kw_only=True)
class ValidateSettings(Settings):
    """Step 03: validation"""

    resamples: int = flag(
        2, "times to halve the patients and refit on each half; 0 skips it", low=0, high=1000
    )
    all_members: bool = flag(False, "refit every network, and not 4 or 8 of them: slower")
    seed: int = flag(0, "of the resamples, baselines and intervals", low=0, high=MAX_SEED)
    cuda: int = flag(1, "1: the GPUs, if there are any; 0: the CPU", choices=(0, 1))
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class Comparing(Settings):
    """How the groups' outcomes are compared"""

    adjust_for: tuple[str, ...] | None = flag(
        None, "covariates, or 'none' (default: age, sex and severity where known)", metavar="COLUMN"
    )
    reference: str | None = flag(
        None, "compare with this group (default: all other patients; of two, S1)", metavar="GROUP"
    )


@dataclass(frozen=True, kw_only=True)
class Trial(Settings):
    """The treatment column of data.csv"""

    randomised: bool = flag(
        False, "it was assigned at random, so its effect is no mere association"
    )
    treated_after_window: bool = flag(False, "it began only after the observation window")
    control: str | None = flag(
        None, "the arm to compare with (default: placebo, no, 0 or the like)", metavar="ARM"
    )


@dataclass(frozen=True, kw_only=True)
class InterpretSettings(Settings):
    """Step 04: the report"""

    outcomes_from: str | None = flag(
        None,
        "whose outcomes to show (default: all patients if their labels are out of bag, else test)",
        choices=("test", "all"),
    )
    seed: int = flag(0, "of the random forest and the samples", low=0, high=MAX_SEED)
    comparing: Comparing = Comparing()
    trial: Trial = Trial()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class AssignSettings(Settings):
    file: str = flag(MISSING, "a .pkl of new patients, with or without outcomes", positional=True)
    model_path: str = flag("results/model", "the frozen model", metavar="FOLDER")
    accept_shift: tuple[str, ...] = flag(
        (), "labs that truly differ this much, in the same units", metavar="LAB"
    )
    replicate: bool = flag(False, "also fit the method afresh on them, and compare the groups")
    over_time: bool = flag(False, "also give each patient's group after every time step")
    cuda: int = flag(0, "1: encode the patients on a GPU, if there is one", choices=(0, 1))
    comparing: Comparing = Comparing()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    file: str | None = flag(
        None, "your (X, y) (default: dataset/data.pkl, or else the demo)", positional=True
    )
    represent: RepresentSettings = RepresentSettings()
    cluster: ClusterSettings = ClusterSettings()
    validate: ValidateSettings = ValidateSettings()
    interpret: InterpretSettings = InterpretSettings()


HOURS = {"seconds": 1 / 3600, "minutes": 1 / 60, "hours": 1.0, "days": DAY}
HOURS |= {"weeks": 168.0, "months": MONTH, "years": YEAR}
SOURCES = ("demo", "physionet2012", "physionet2019", "mimic-iv", "eicu", "table", "meds")
USUAL, WINDOWS = (48, 6), {"physionet2019": (24, 3)}  # hours of a window and of its steps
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
    encoding: str = flag("cp1252", "of any file that is neither UTF-8 nor UTF-16")


@dataclass(frozen=True, kw_only=True)
class Tables(Settings):
    """Your own tables. A date and a clock in two columns are named as DATE+CLOCK"""

    stays: str | None = flag(
        None, "a row a stay (default: the events' own columns say it all)", metavar="FILE"
    )
    patient_column: str = flag("patient", "in both tables, or as NAME,NAME", metavar="NAME")
    stay_column: str | None = flag(
        None, "links the tables (default: the patient column does)", metavar="NAME"
    )
    time_column: str = flag("time", "dates, durations, or numbers of --time_unit", metavar="NAME")
    code_column: str = flag("code", "a table without it is wide: a column a lab", metavar="NAME")
    value_column: str = flag("value", "the result", metavar="NAME")
    unit_column: str = flag("unit", "the result's unit, if there", metavar="NAME")
    start_column: str = flag("start", "when the window opens", metavar="NAME")
    end_column: str = flag("end", "when the stay ends, if there", metavar="NAME")
    outcome_column: str = flag("outcome", "1 or 0, yes or no", metavar="NAME")
    event_value: str | None = flag(
        None, "the outcome column's word for the event (default: 1, yes, dead...)", metavar="TEXT"
    )
    competing_value: tuple[str, ...] = flag(
        (), "its words for events that rule the outcome out, such as a transplant", metavar="TEXT"
    )
    outcome_time_column: str = flag(
        "outcome_time",
        "a date, or --time_unit from the start; filled in for all, it makes a survival outcome",
        metavar="NAME",
    )
    outcome_type: str | None = flag(
        None,
        "none: never train on it (default: binary, or survival if all have a time)",
        choices=OUTCOME_TYPES,
    )
    treatment_column: str = flag("treatment", "the arm, if there; never in X", metavar="NAME")
    time_unit: str = flag("hours", "of times that are numbers", choices=tuple(HOURS))
    fill_ids: bool = flag(False, "a blank id is that of the row above")
    measurements: tuple[str, ...] = flag(
        (), "columns of a wide table that only look like covariates or row numbers", metavar="NAME"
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
    window_hours: float | None = flag(
        None,
        "the observation window from admission (default: 48, or 24 for physionet2019)",
        low=0.01,
        high=1e6,
    )
    bin_hours: float | None = flag(
        None,
        "width of a time step (default: 6; 3 for physionet2019; an eighth of a window in days)",
        low=0.01,
    )
    window_days: float | None = flag(
        None, "the window in days (default: none)", low=0.001, high=4e4
    )
    bin_days: float | None = flag(None, "the time step in days (default: none)", low=0.001)
    features: tuple[str, ...] | None = flag(
        None, "the labs in X (default: all, or the --max_features most measured)", metavar="NAME"
    )
    leave_out: tuple[str, ...] = flag((), "labs to keep out of X", metavar="NAME")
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

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("window", "bin"):
            if getattr(self, f"{name}_hours") and getattr(self, f"{name}_days"):
                raise InputError(f"--{name}_hours and --{name}_days are both given. Keep one.")

    @property
    def window(self) -> float:
        """In hours, like `step`."""
        days = self.observation_days or self.window_days
        return 24 * days if days else self.window_hours or WINDOWS.get(self.source, USUAL)[0]

    @property
    def step(self) -> float:
        usual = (
            self.window / 8
            if self.observation_days or self.window_days
            else min(WINDOWS.get(self.source, USUAL)[1], self.window)
        )
        return 24 * self.bin_days if self.bin_days else self.bin_hours or usual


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
