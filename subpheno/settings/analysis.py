"""The flags of steps 03 to 05, and of the command that runs steps 01 to 04."""

from dataclasses import MISSING, dataclass

from subpheno.parameters import (
    MAX_SEED,
    Workers,
    parameter,
)
from subpheno.settings.base import Settings
from subpheno.settings.files import Edits
from subpheno.settings.fitting import ClusterSettings, RepresentSettings


@dataclass(frozen=True, kw_only=True)
class ValidateSettings(Settings):
    """Step 03: validation"""

    resamples: int = parameter(
        2, "times to halve the patients and refit on each half; 0 skips it", low=0, high=1000
    )
    all_members: bool = parameter(False, "refit every network, and not 4 or 8 of them: slower")
    seed: int = parameter(0, "of the resamples, baselines and intervals", low=0, high=MAX_SEED)
    cuda: int = parameter(1, "1: the GPUs, if there are any; 0: the CPU", choices=(0, 1))
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class Comparing(Settings):
    """How the groups' outcomes are compared"""

    adjust_for: tuple[str, ...] | None = parameter(
        None,
        "covariates, or features whose first value is used, or 'none' (default: age, sex and "
        "severity, where they are known)",
        metavar="COLUMN",
    )
    reference: str | None = parameter(
        None, "compare with this group (default: all other patients; of two, S1)", metavar="GROUP"
    )


@dataclass(frozen=True, kw_only=True)
class Trial(Settings):
    """The treatment column of data.csv"""

    randomised: bool = parameter(
        False, "it was assigned at random, so its effect is no mere association"
    )
    treated_after_window: bool = parameter(False, "it began only after the observation window")
    control: str | None = parameter(
        None, "the arm to compare with (default: placebo, no, 0 or the like)", metavar="ARM"
    )


@dataclass(frozen=True, kw_only=True)
class InterpretSettings(Settings):
    """Step 04: the report"""

    outcomes_from: str | None = parameter(
        None,
        "whose outcomes to show (default: all patients if their labels are out of bag, else test)",
        choices=("test", "all"),
    )
    group_names: tuple[str, ...] = parameter(
        (), "a name for each group, starting with S1", metavar="NAME"
    )
    table_rows: tuple[str, ...] = parameter(
        (), "the covariates and features of Table 1, in order, in place of all", metavar="COLUMN"
    )
    seed: int = parameter(0, "of the random forest and the samples", low=0, high=MAX_SEED)
    comparing: Comparing = Comparing()
    trial: Trial = Trial()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class AssignSettings(Settings):
    file: str = parameter(
        MISSING, "a .pkl of new patients, with or without outcomes", positional=True
    )
    model_path: str = parameter("results/model", "the frozen model", metavar="FOLDER")
    accept_shift: tuple[str, ...] = parameter(
        (), "labs that truly differ this much, in the same units", metavar="LAB"
    )
    replicate: bool = parameter(False, "also fit the method afresh on them, and compare the groups")
    over_time: bool = parameter(False, "also give each patient's group after every time step")
    cuda: int = parameter(0, "1: encode the patients on a GPU, if there is one", choices=(0, 1))
    comparing: Comparing = Comparing()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    file: str | None = parameter(
        None, "your (X, y) (default: dataset/data.pkl, or else the demo)", positional=True
    )
    represent: RepresentSettings = RepresentSettings()
    cluster: ClusterSettings = ClusterSettings()
    validate: ValidateSettings = ValidateSettings()
    interpret: InterpretSettings = InterpretSettings()
