"""The first half of the method: one trained network, and one representation, per hidden dimension.

torch is imported inside the tasks, so that only the processes that need it wait for it.
"""

import bisect
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from subpheno.data import BLOCK, Study
from subpheno.errors import InputError
from subpheno.method.preprocess import Scaler
from subpheno.parallel import LARGE, at_most, run_tasks
from subpheno.sampling import MAX_TRAINING, MAX_VALIDATION, sample
from subpheno.settings import Training, Workers

Network = Callable[..., Any]  # a `build_model`, as in networks.py
History = list[dict[str, float]]  # an epoch's losses and AUROC, as "train/loss" and so on
WORKERS_A_GPU = 4
TEAM, WIDEST_IN_TEAM = 4, 64  # members that stacked.py can train as one computation


@dataclass(frozen=True)
class Member:
    """One trained network, as plain arrays."""

    hidden_dim: int
    n_layers: int
    dropout: float
    weights: dict[str, np.ndarray]  # the network's state, by torch's names
    risk: np.ndarray  # [2n] change in the supervisor's log-odds along each axis
    probe: np.ndarray  # the encoder's answer to a fixed input: it shows if code fits the weights
    built_in: bool  # whether networks.py gives that answer, so that no model.py is needed


@dataclass(frozen=True)
class Examples:
    """Patients as a network learns from them."""

    inputs: np.ndarray  # [N, T, F] float32, standardised and filled
    measured: np.ndarray  # [N, T, F] bool: for the loss alone
    y: np.ndarray  # [N]


Trained = tuple[Member, np.ndarray, History]  # with its representation of every patient


@dataclass(frozen=True)
class Ensemble:
    scaler: Scaler
    members: list[Member]
    network: Network | None = None  # None is the built-in one

    @classmethod
    def untrained(cls, study: Study, network: Network | None) -> "Ensemble":
        scaler = Scaler.fit(study.cohort.X[sample(study.rows("train"), MAX_TRAINING)])
        if not scaler.informative.any():
            raise InputError(
                "every feature is constant or unmeasured in training patients. Check X."
            )
        return cls(scaler, [], network)

    def train(
        self,
        study: Study,
        hidden_dims: Sequence[int],
        recipe: Training,
        workers: Workers,
        cuda: int,
    ) -> Iterator[Trained]:
        """Add members, trained in parallel, and yield each as it is finished."""
        X, dims = study.cohort.X, sorted(set(hidden_dims), reverse=True)  # the slowest first
        train, valid = (
            Examples(
                self.scaler.transform(X[rows]),
                ~np.isnan(X[rows]) & self.scaler.informative,
                study.y[rows],
            )
            for rows in (
                sample(study.rows("train"), MAX_TRAINING),
                sample(study.rows("valid"), MAX_VALIDATION),
            )
        )
        inputs, large = self.scaler.transform(X), len(X) > LARGE
        workers = _within_gpus(workers) if cuda else workers
        job = partial(_train, train, valid, inputs[:1] if large else inputs, recipe, self.network)
        tasks = [
            partial(job, team, dims, turn if cuda else None)
            for turn, team in enumerate(teams(dims, recipe))
        ]
        done: Iterator[Trained] = chain.from_iterable(
            run_tasks(tasks, len(tasks), workers, "Training")
        )
        for trained in self._encode_in_blocks(list(done), inputs, workers) if large else done:
            bisect.insort(self.members, trained[0], key=lambda member: member.hidden_dim)
            yield trained

    def transform(self, X: np.ndarray) -> dict[int, np.ndarray]:
        """By hidden dimension n: [N, 2n] representations of X, which is in clinical units."""
        encoded = _encode(self.members, self.scaler.transform(X), self.network)
        return {member.hidden_dim: z for member, z in zip(self.members, encoded, strict=True)}

    def check(self, steps: int) -> None:
        """Refuse if the network in use is not the one that was trained."""
        self.transform(np.zeros((1, steps, len(self.scaler.mean))))

    def _encode_in_blocks(
        self, trained: list[Trained], inputs: np.ndarray, workers: Workers
    ) -> Iterator[Trained]:
        """A few members at a time, so that representations never pile up before a slow disk."""
        starts = range(0, len(inputs), BLOCK)
        for first in range(0, len(trained), TEAM):
            members, samples, histories = zip(*trained[first : first + TEAM], strict=True)
            wholes = [np.empty((len(inputs), z.shape[1]), z.dtype) for z in samples]
            tasks = (partial(_encode, members, inputs[i : i + BLOCK], self.network) for i in starts)
            title = f"Encoding, {first} of {len(trained)} members done"
            encoded = run_tasks(tasks, len(starts), workers, title)
            for i, blocks in zip(starts, encoded, strict=True):
                for whole, block in zip(wholes, blocks, strict=True):
                    whole[i : i + BLOCK] = block
            yield from zip(members, wholes, histories, strict=True)


def teams(hidden_dims: Sequence[int], recipe: Training) -> list[range]:
    """A team is always trained whole, so no member depends on which others were asked for.

    >>> teams([99, 9, 4, 3], Training())
    [range(99, 100), range(9, 13), range(1, 5)]
    """
    plain = recipe.n_layers == 1 and not recipe.dropout and recipe.keep_epoch == "last"
    sizes = {n: TEAM if plain and n <= WIDEST_IN_TEAM else 1 for n in hidden_dims}
    firsts = {n - (n - 1) % size: size for n, size in sizes.items()}
    return [range(first, first + size) for first, size in firsts.items()]


def _within_gpus(workers: Workers) -> Workers:
    """Each worker holds memory on its GPU."""
    if not shutil.which("nvidia-smi"):
        return workers
    from subpheno.method.training import n_gpus

    return at_most(workers, WORKERS_A_GPU * n_gpus()) if n_gpus() else workers


def _train(
    train: Examples,
    valid: Examples,
    inputs: np.ndarray,
    recipe: Training,
    network: Network | None,
    team: range,
    wanted: Sequence[int],
    turn: int | None,
) -> list[Trained]:
    from subpheno.method.training import encode, fit_members, n_gpus

    device = f"cuda:{turn % n_gpus()}" if turn is not None and n_gpus() else "cpu"
    fitted = fit_members(train, valid, team, wanted, recipe, network, device)
    return [(member, encode(member, inputs, network), history) for member, history in fitted]


def _encode(
    members: Sequence[Member], inputs: np.ndarray, network: Network | None
) -> list[np.ndarray]:
    from subpheno.method.training import encode

    return [encode(member, inputs, network) for member in members]
