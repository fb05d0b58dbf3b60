"""Train members in parallel: the part of step 01 that step 03 repeats."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subpheno.preprocess import Scaler
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.members import Examples, History, Member
from subpheno.schema.settings import Training, Workers
from subpheno.steps.parallel import LARGE, at_most, run_tasks
from subpheno.store.code import UserFunction

MAX_TRAINING, MAX_VALIDATION = 100_000, 2_000  # patients; a larger split is sampled
BLOCK = 20_000  # patients of a large cohort that one task encodes
WORKERS_A_GPU = 4
TEAM, WIDEST_IN_TEAM = 4, 64  # members that training/stacked.py trains as one computation


@dataclass(frozen=True)
class Job:
    """All that a worker needs to train any member and run it on `inputs`."""

    train: Examples
    valid: Examples
    inputs: np.ndarray
    recipe: Training
    build: UserFunction | None


Trained = tuple[Member, np.ndarray, History]  # with its representation and history


def prepare(
    study: Study,
    train: np.ndarray,
    valid: np.ndarray,
    encoded: np.ndarray | slice,
    recipe: Training,
    build: UserFunction | None,
) -> tuple[Scaler, Job]:
    """Preprocess once for all members, learning from the rows `train` alone."""
    X = study.cohort.X
    train, valid = sample(train, MAX_TRAINING), sample(valid, MAX_VALIDATION)
    scaler = Scaler.fit(X[train])
    if not scaler.informative.any():
        raise InputError("every feature is constant or unmeasured in training patients. Check X.")
    examples = [
        Examples(scaler.transform(X[rows]), ~np.isnan(X[rows]) & scaler.informative, study.y[rows])
        for rows in (train, valid)
    ]
    return scaler, Job(examples[0], examples[1], scaler.transform(X[encoded]), recipe, build)


def train_members(
    job: Job, hidden_dims: Sequence[int], workers: Workers, cuda: int, title: str = "Training"
) -> Iterator[Trained]:
    if cuda and shutil.which("nvidia-smi"):
        from subpheno.training.fit import n_gpus

        if gpus := n_gpus():  # each worker holds memory on its GPU
            workers = at_most(workers, WORKERS_A_GPU * gpus)
    recipe = job.recipe
    plain = recipe.n_layers == 1 and not recipe.dropout and recipe.keep_epoch == "last"
    batched = plain and not job.build
    large = len(job.inputs) > LARGE
    first = replace(job, inputs=job.inputs[:1]) if large else job
    tasks = [
        partial(_train, first, team, hidden_dims, turn if cuda else None)
        for turn, team in enumerate(teams(hidden_dims, batched))
    ]
    trained = itertools.chain.from_iterable(run_tasks(tasks, len(tasks), workers, title))
    return _encode_in_blocks(job, list(trained), workers) if large else trained


def teams(hidden_dims: Sequence[int], batched: bool) -> list[range]:
    """A team is always trained whole, so no member depends on which others were asked for.

    >>> teams([99, 9, 4, 3], batched=True)
    [range(99, 100), range(9, 13), range(1, 5)]
    """
    sizes = {n: TEAM if batched and n <= WIDEST_IN_TEAM else 1 for n in hidden_dims}
    firsts = {n - (n - 1) % size: size for n, size in sizes.items()}
    return [range(first, first + size) for first, size in firsts.items()]


def _train(job: Job, team: range, wanted: Sequence[int], turn: int | None) -> list[Trained]:
    from subpheno.training.fit import fit_members, n_gpus  # only workers pay for importing torch

    device = f"cuda:{turn % n_gpus()}" if turn is not None and n_gpus() else "cpu"
    fitted = fit_members(job.train, job.valid, team, job.recipe, job.build, device)
    kept = [(member, history) for member, history in fitted if member.hidden_dim in wanted]
    encoded = _encode([member for member, _ in kept], job.inputs, job.build)
    return [(member, z, history) for (member, history), z in zip(kept, encoded, strict=True)]


def _encode_in_blocks(job: Job, trained: list[Trained], workers: Workers) -> Iterator[Trained]:
    """A few members at a time, so that representations never pile up in front of a slow disk."""
    starts = range(0, len(job.inputs), BLOCK)
    for first in range(0, len(trained), TEAM):
        members, samples, histories = zip(*trained[first : first + TEAM], strict=True)
        wholes = [np.empty((len(job.inputs), z.shape[1]), z.dtype) for z in samples]
        tasks = (partial(_encode, members, job.inputs[i : i + BLOCK], job.build) for i in starts)
        title = f"Encoding, {first} of {len(trained)} members done"
        for i, blocks in zip(starts, run_tasks(tasks, len(starts), workers, title), strict=True):
            for whole, block in zip(wholes, blocks, strict=True):
                whole[i : i + BLOCK] = block
        yield from zip(members, wholes, histories, strict=True)


def _encode(
    members: Sequence[Member], inputs: np.ndarray, build: UserFunction | None
) -> list[np.ndarray]:
    from subpheno.training.encode import encode

    return [encode(member, inputs, build) for member in members]
