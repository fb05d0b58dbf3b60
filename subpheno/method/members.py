"""The members of the ensemble: each network's size, what it is shown, and whom it trains on."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from subpheno.errors import TooFewPatientsError
from subpheno.outcomes.base import Outcome
from subpheno.parameters import Training
from subpheno.sampling import MAX_VALIDATION, derive_seed, draw_folds, sample
from subpheno.study import Study

Network = Callable[..., Any]  # a function like `subpheno.networks.build_model`
History = list[dict[str, float]]  # for each checked epoch: "epoch", "train/loss" and so on
N_FOLDS = 2
STACK_SIZE = 4  # networks whose sizes round up to the same multiple of this can run as one


class MemberConfig(NamedTuple):
    """The design of one member.

    Attributes
    ----------
    hidden_dim : int
        The size of the network. Its representation has twice as many dimensions.
    view : {"level", "trajectory"}
        What it is shown of each series.
    repeat : int
        Identifies a random split of the development patients into two folds.
    fold : {0, 1}
        The fold that it trains on. It never sees the other.
    """

    hidden_dim: int
    view: str
    repeat: int
    fold: int


@dataclass(frozen=True)
class Member:
    """One trained network, as plain arrays.

    Attributes
    ----------
    hidden_dim, view
        As in `MemberConfig`.
    n_layers, dropout
        The other arguments of `build_model`.
    patch_size : int
        How many time steps it reads as one.
    weights : dict of ndarray
        The network's state, under torch's names.
    risk_direction : ndarray of shape (2 * hidden_dim,)
        The change in the supervisor's log-odds along each axis of the representation.
    probe_output : ndarray
        The encoder's output for a fixed input, which shows whether given code fits the weights.
    built_in : bool
        Whether `networks.py` gives that output, so that no `model.py` is needed.
    in_bag : ndarray of bool, shape (n_patients,), or None
        Whose outcomes it learnt from. None if no development patient was hidden from it.
    """

    hidden_dim: int
    view: str
    n_layers: int
    dropout: float
    patch_size: int
    weights: dict[str, np.ndarray]
    risk_direction: np.ndarray
    probe_output: np.ndarray
    built_in: bool
    in_bag: np.ndarray | None = None


@dataclass(frozen=True)
class TrainingData:
    """The development patients, as the networks learn from them."""

    inputs: dict[str, np.ndarray]  # by view: [N, T, F] float32, standardised and imputed
    measured: np.ndarray  # [N, T, F] bool, which only the loss sees
    outcome: Outcome
    patch_size: int = 1  # how many of the cohort's time steps make up each of the T


class TrainingSplit(NamedTuple):
    """One member's rows of the `TrainingData`."""

    train: np.ndarray
    valid: np.ndarray
    epoch_size: int  # how many rows an epoch draws, which is the same for every member
    in_bag: np.ndarray | None = None  # all rows that it may learn from; None if none is hidden


def member_configs(hidden_dims: Iterable[int], training: Training) -> list[MemberConfig]:
    """Give each hidden dimension a view and a fold, so that all combinations are equally common.

    The sizes are dealt in order into blocks that hold each combination once, and the members of a
    block share one split of the patients. The result depends only on the set of sizes, so it is
    the same whether they were asked for in one call or in several.

    >>> [(c.view, c.fold) for c in member_configs([4, 8, 12, 16], Training())]
    [('level', 0), ('level', 1), ('trajectory', 0), ('trajectory', 1)]
    """
    roles = [(view, fold) for view in training.view_names for fold in range(N_FOLDS)]
    configs = []
    for block in _blocks(sorted(set(hidden_dims)), len(roles)):
        repeat = (block[0] - 1) // len(roles)  # no two blocks get the same number
        for hidden_dim, (view, fold) in zip(block, roles, strict=False):
            configs.append(MemberConfig(hidden_dim, view, repeat, fold))
    return sorted(configs)


def _blocks(hidden_dims: list[int], size: int) -> list[list[int]]:
    """A complete run of sizes, such as 5 to 8, is always a block of its own. Members that are added
    later then leave its networks as they are.

    >>> _blocks([3, 5, 6, 7, 8, 12, 16, 20, 24], 4)
    [[5, 6, 7, 8], [3, 12, 16, 20], [24]]
    """
    blocks = []
    others = []
    for _, group in groupby(hidden_dims, key=lambda hidden_dim: (hidden_dim - 1) // size):
        run = list(group)
        if len(run) == size:
            blocks.append(run)
        else:
            others.extend(run)
    for start in range(0, len(others), size):
        blocks.append(others[start : start + size])
    return blocks


def stacked_width(hidden_dim: int) -> int:
    """The size to which a network is padded when it runs together with others."""
    return hidden_dim + (-hidden_dim) % STACK_SIZE


def training_split(
    study: Study, rows: np.ndarray, config: MemberConfig, training: Training
) -> TrainingSplit:
    """Divide the study's development `rows` for one member. The result indexes `rows`."""
    if not training.out_of_bag:
        is_valid = study.split[rows] == "valid"
        train = np.flatnonzero(~is_valid)
        valid = sample(np.flatnonzero(is_valid), MAX_VALIDATION)
        return TrainingSplit(train, valid, len(train))

    n_valid = min(MAX_VALIDATION, len(rows) // 8)
    if not study.supervision.present:  # there is no outcome to hide
        everyone = np.arange(len(rows))
        return TrainingSplit(everyone, everyone[:n_valid], len(rows))

    seed = derive_seed(training.seed, config.repeat, 2)
    fold = draw_folds(study.supervision[rows].strata, study.cohort.patient[rows], N_FOLDS, seed)
    in_bag = np.flatnonzero(fold == config.fold)
    out_of_bag = np.flatnonzero(fold != config.fold)
    if len(in_bag) == 0 or len(out_of_bag) == 0:
        raise TooFewPatientsError(
            "too few patients: the rows are those of one or two. Check their ids."
        )
    train = in_bag
    held_out = out_of_bag
    if training.keep_epoch == "best":
        # Choosing an epoch is a form of learning, so it may not look at the other fold.
        shuffled = np.random.default_rng(seed).permutation(in_bag)
        train, held_out = np.split(shuffled, [len(shuffled) * 7 // 8])
    valid = np.resize(sample(held_out, n_valid), n_valid)  # members run together need equally many
    return TrainingSplit(train, valid, len(rows) // N_FOLDS, in_bag)
