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
        2,
        "how many times to split the development set in half and refit the method on each half; "
        "0 skips this",
        low=0,
        high=1000,
    )
    all_members: bool = parameter(
        False, "refit every network instead of 4 or 8 of them, which is slower"
    )
    seed: int = parameter(
        0,
        "the random seed of the refits, the simpler methods and the bootstrap",
        low=0,
        high=MAX_SEED,
    )
    cuda: int = parameter(
        1, "1 trains on the GPUs, if there are any; 0 uses the CPU", choices=(0, 1)
    )
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class Comparing(Settings):
    """How the groups' outcomes are compared"""

    adjust_for: tuple[str, ...] | None = parameter(
        None,
        "the covariates or features to adjust for, or 'none'; a feature contributes its first "
        "value (default: age, sex and severity, where they are known)",
        metavar="COLUMN",
    )
    reference: str | None = parameter(
        None,
        "the reference group (default: all other patients, or S1 if there are two groups)",
        metavar="GROUP",
    )


@dataclass(frozen=True, kw_only=True)
class Trial(Settings):
    """The treatment column of data.csv"""

    randomised: bool = parameter(False, "state that treatment was allocated at random")
    treated_after_window: bool = parameter(
        False, "state that treatment began only after the observation window"
    )
    control: str | None = parameter(
        None,
        "the control arm (default: the one with a name such as placebo, usual care or 0)",
        metavar="ARM",
    )


@dataclass(frozen=True, kw_only=True)
class InterpretSettings(Settings):
    """Step 04: the report"""

    outcomes_from: str | None = parameter(
        None,
        "whose outcomes to analyse (default: all patients if each was assigned by models that "
        "did not see their outcome, and otherwise the test patients)",
        choices=("test", "all"),
    )
    group_names: tuple[str, ...] = parameter(
        (), "a name for each group, starting with S1", metavar="NAME"
    )
    table_rows: tuple[str, ...] = parameter(
        (), "limit Table 1 to these covariates and features, in this order", metavar="COLUMN"
    )
    seed: int = parameter(
        0, "the random seed of the random forest and of any sampling", low=0, high=MAX_SEED
    )
    comparing: Comparing = Comparing()
    trial: Trial = Trial()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class AssignSettings(Settings):
    file: str = parameter(
        MISSING, "a .pkl of new patients, with or without outcomes", positional=True
    )
    model_path: str = parameter("results/model", "the folder of the frozen model", metavar="FOLDER")
    accept_shift: tuple[str, ...] = parameter(
        (),
        "features whose values truly differ greatly from the original cohort's, although the "
        "units are the same",
        metavar="LAB",
    )
    replicate: bool = parameter(
        False, "also derive groups afresh in the new patients, and compare them with the model's"
    )
    over_time: bool = parameter(False, "also predict each patient's group after every time step")
    cuda: int = parameter(
        0, "1 encodes the patients on a GPU, if there is one; 0 uses the CPU", choices=(0, 1)
    )
    comparing: Comparing = Comparing()
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    file: str | None = parameter(
        None,
        "a .pkl file that holds (X, y) (default: dataset/data.pkl, or else a synthetic demo)",
        positional=True,
    )
    represent: RepresentSettings = RepresentSettings()
    cluster: ClusterSettings = ClusterSettings()
    validate: ValidateSettings = ValidateSettings()
    interpret: InterpretSettings = InterpretSettings()
