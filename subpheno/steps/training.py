"""Train members in parallel: the part of step 01 that step 03 repeats."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import joblib
import numpy as np

from subpheno.preprocess import Scaler
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.members import Examples, History, Member
from subpheno.schema.settings import Training, Workers
from subpheno.steps.parallel import run_tasks
from subpheno.store.code import UserFunction

MAX_TRAINING, MAX_VALIDATION = 100_000, 2_000  # patients; a larger split is sampled
LARGE = 150_000  # patients, beyond which a whole team's representations are too much for one task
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
    if cuda and workers.n_jobs == -1 and shutil.which("nvidia-smi"):
        from subpheno.training.fit import n_gpus

        if gpus := n_gpus():  # each worker holds memory on its GPU
            workers = replace(workers, n_jobs=min(joblib.cpu_count(), WORKERS_A_GPU * gpus))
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
    if not large:
        return trained
    encodings = [partial(_encode, job, member, history) for member, _, history in trained]
    return run_tasks(encodings, len(encodings), workers, "Encoding")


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
    return [
        _encode(job, member, history) for member, history in fitted if member.hidden_dim in wanted
    ]


def _encode(job: Job, member: Member, history: History) -> Trained:
    from subpheno.training.encode import encode

    return member, encode(member, job.inputs, job.build), history
