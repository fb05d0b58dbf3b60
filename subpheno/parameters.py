"""The method's parameters, with the default, description and limits of each stated once.

The estimator and the command line both read these classes, and each names a faulty value in its
own way. Nothing heavy is imported here, so that `--help` answers at once.
"""

import dataclasses
import math
import types
import typing
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from subpheno.errors import InputError

MAX_SEED = 2**32 - 1
MAX_K = 20
MAX_HIDDEN_DIM = 512
DEFAULT_HIDDEN_DIMS = tuple(range(5, 37))
MAX_UNPATCHED_STEPS = 32
MAX_PATCHES = 24  # into which a longer series is cut
DEFAULT_K_MIN = 2
DEFAULT_K_MAX = 9
GROUP_KINDS = ("auto", "classes", "strata")
OUTCOME_TYPES = ("binary", "survival", "continuous", "none")

# What a network is shown: the measurements as they are, or less the patient's own mean of each.
LEVEL = "level"
TRAJECTORY = "trajectory"
VIEWS = (LEVEL, TRAJECTORY)


def parameter(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[Any, ...] | None = None,
    positional: bool = False,
    metavar: str | None = None,
) -> Any:
    """A dataclass field with a description and limits, from which a flag can be made.

    A tuple takes one or more values, and a bool is a switch. Where the default is None, `help`
    says what happens when no value is given.
    """
    metadata = {
        "help": help,
        "low": low,
        "high": high,
        "choices": choices,
        "positional": positional,
        "metavar": metavar,
    }
    return dataclasses.field(default=default, metadata=metadata)


def value_type(field: dataclasses.Field[Any]) -> Any:
    """The type of a field's values, whether it is declared as one, optional or a tuple."""
    declared = field.type
    while isinstance(declared, types.UnionType | types.GenericAlias):
        declared = typing.get_args(declared)[0]
    return declared


def check_field(name: str, value: Any, field: dataclasses.Field[Any]) -> Any:
    """Return `value` as a plain Python value, or raise an `InputError` that calls it `name`."""
    if value is None and field.default is None:
        return None
    if field.metadata["choices"]:
        return check_choice(name, value, field.metadata["choices"])
    kind = value_type(field)
    if kind in (int, float):
        return check_number(name, value, kind, field.metadata["low"], field.metadata["high"])
    return value


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> Any:
    """Return the one of `choices` that equals `value`."""
    if not isinstance(value, str | Real | None) or value not in choices:
        raise InputError(f"{name} is {value!r}: choose from {', '.join(map(repr, choices))}.")
    return choices[choices.index(value)]


def check_number(
    name: str, value: Any, kind: type, low: float = -math.inf, high: float = math.inf
) -> Any:
    """Return `value` as a Python int or float, if it is finite and from `low` to `high`."""
    if kind is int and not isinstance(value, Integral):
        raise InputError(f"{name} is {value!r}: it must be a whole number.")
    if not isinstance(value, Real):
        raise InputError(f"{name} is {value!r}: it must be a number.")
    number = kind(value)
    if not (low <= number <= high and math.isfinite(number)):
        limits = []
        if low > -math.inf:
            limits.append(f"at least {low:,}")
        if high < math.inf:
            limits.append(f"at most {high:,}")
        raise InputError(f"{name} is {value}: it must be {' and '.join(limits) or 'finite'}.")
    return number


@dataclass(frozen=True, kw_only=True)
class Workers:
    """Parallel processing, which does not affect the results"""

    n_jobs: int = parameter(
        -1,
        "the number of processes; -1 means one for each core, or fewer for a large cohort",
        low=-1,
        high=1024,
    )
    scheduler: str | None = parameter(
        None,
        "the address of a Dask scheduler that does the work (default: this computer)",
        metavar="ADDRESS",
    )


@dataclass(frozen=True, kw_only=True)
class Training:
    """Training of the networks"""

    n_layers: int = parameter(1, "the number of LSTM layers", low=1, high=16)
    dropout: float = parameter(
        0.0, "the share of the encoder's inputs that is dropped in training", low=0, high=0.95
    )
    pre_epoch: int = parameter(
        0, "the number of initial epochs that do not use the outcome", low=0, high=100_000
    )
    epoch: int | None = parameter(
        None,
        "the number of supervised epochs (default: enough for 200 updates, and at least 5)",
        low=1,
        high=100_000,
    )
    epoch_patients: int = parameter(
        10_000, "the largest number of patients that are sampled for one epoch", low=100
    )
    batch_size: int = parameter(128, "the number of patients in each update", low=1)
    lr: float = parameter(
        0.02, "the learning rate, or its peak with the one-cycle schedule", low=1e-12, high=10
    )
    schedule: str = parameter(
        "one_cycle", "the schedule of the learning rate", choices=("one_cycle", "constant")
    )
    weight_decay: float = parameter(1.0, "the weight decay of the AdamW optimiser", low=0)
    lambda_AE: float = parameter(1.0, "the weight of the reconstruction loss", low=0)
    lambda_outcome: float = parameter(0.3, "the weight of the outcome loss", low=0)
    keep_epoch: str = parameter(
        "last",
        "whether to keep the last epoch or the one with the lowest validation outcome loss",
        choices=("last", "best"),
    )
    views: str = parameter(
        "both",
        "what the networks are shown: 'level' is the measured values, 'trajectory' is their "
        "differences from each patient's own mean, and 'both' gives each to half of the networks",
        choices=("both", *VIEWS),
    )
    patch_size: int | None = parameter(
        None,
        "the number of consecutive time steps that the networks read as one (default: 1 for up to "
        f"{MAX_UNPATCHED_STEPS} steps or an edited model.py, and otherwise enough to leave at most "
        f"{MAX_PATCHES} patches)",
        low=1,
        high=1_000,
    )
    out_of_bag: int = parameter(
        1,
        "1 trains each network on a random half of the development set, so that every patient "
        "can be assigned by networks that did not see them; 0 uses the training split",
        choices=(0, 1),
    )
    seed: int = parameter(
        0, "the random seed, from which each network derives its own", low=0, high=MAX_SEED
    )

    @property
    def view_names(self) -> tuple[str, ...]:
        """The views that the members are divided among."""
        return VIEWS if self.views == "both" else (self.views,)


@dataclass(frozen=True, kw_only=True)
class Voting:
    """Clustering of the representations"""

    votes: int = parameter(
        2, "the number of K-means partitions of each representation", low=1, high=50
    )
    scale: str = parameter(
        "common",
        "'common' measures distances in the features that a representation predicts, and 'raw' "
        "in the representation itself",
        choices=("common", "raw"),
    )
    risk_weight: float = parameter(
        0.375,
        "the weight of predicted risk on the common scale; larger values give strata that differ "
        "more in outcome and less in the features",
        low=0,
    )
    search: int = parameter(
        1,
        "1 searches for separate clusters and latent classes; 0 only divides the cohort into "
        "strata, which is quicker",
        choices=(0, 1),
    )
    mixtures: int = parameter(
        1, "1 includes latent class models in that search; 0 uses only the networks", choices=(0, 1)
    )
    seed: int = parameter(
        0, "the random seed of K-means and of the imputations", low=0, high=MAX_SEED
    )
