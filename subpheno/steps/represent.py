"""Step 01: one trained network, and one representation of every patient, per hidden dimension."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import joblib
import numpy as np

from subpheno.preprocess import Scaler
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.members import Examples, Member
from subpheno.schema.settings import RepresentSettings, Training, Workers
from subpheno.steps.parallel import run_tasks
from subpheno.store import members as store
from subpheno.store.code import UserFunction, read_builder, read_loader
from subpheno.store.files import digest
from subpheno.store.outputs import SYNTHETIC
from subpheno.store.studies import read_study

log = logging.getLogger(__name__)
MAX_TRAINING, MAX_VALIDATION = 100_000, 2_000  # patients; a larger split is sampled
WORKERS_A_GPU = 4
TEAM = 4  # members that training/stacked.py trains as one computation


@dataclass(frozen=True)
class Job:
    """All that a worker needs to train any member and run it on `inputs`."""

    train: Examples
    valid: Examples
    inputs: np.ndarray
    recipe: Training
    build: UserFunction | None


Trained = tuple[Member, np.ndarray, list[dict[str, float]]]  # with its representation and history


def get_representations(settings: RepresentSettings) -> None:
    build = read_builder(settings.edits)
    study = read_study(settings.files, read_loader(settings.edits))
    X, synthetic = study.cohort.X, study.cohort.description.synthetic
    if settings.input_dim not in (None, X.shape[2]):
        raise InputError(
            f"--input_dim is {settings.input_dim}, but {settings.files.filename_data} has "
            f"{X.shape[2]} features: X is {X.shape}. Leave the flag out, or check X's layout."
        )
    train, valid = study.rows("train"), study.rows("valid")
    scaler, job = prepare(study, train, valid, slice(None), settings.training, build)
    _introduce(study, scaler)

    made_by = {"training": asdict(settings.training), "model": build and build.digest}
    recipe_id = digest(study.id, made_by)
    record = made_by | {
        "recipe_id": recipe_id,
        "study": study.id,
        "data_files": asdict(settings.files),
        "log_path": settings.log_path,
        "synthetic": synthetic,
    }
    wanted = sorted(set(settings.hidden_dims), reverse=True)  # slowest first: workers end together
    kept, moved = store.make_room(recipe_id, wanted)
    if moved:
        log.info(f"Moved {len(moved)} members of other data or settings to {store.REPLACED}/.")
    todo = [n for n in wanted if n not in kept]
    aurocs = []
    for member, representation, history in train_members(
        job, todo, settings.workers, settings.cuda
    ):
        store.write_run(Path(settings.log_path), member.hidden_dim, history, synthetic)
        store.write_member(member, scaler, representation, record | {"epochs": len(history)})
        aurocs.append(history[-1]["valid/auroc"])
    log.info(f"Trained {len(todo)} members and kept {len(kept)} finished ones, in {store.FOLDER}/.")
    if aurocs and np.isfinite(aurocs).all():
        log.info(
            f"Validation AUROC in the last epoch: {min(aurocs):.2f} to {max(aurocs):.2f}. "
            f"For the curves: tensorboard --logdir {settings.log_path}"
        )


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
    batched = job.build is None and (
        job.recipe.n_layers,
        job.recipe.dropout,
        job.recipe.keep_epoch,
    ) == (1, 0, "last")
    tasks = [
        partial(_train, job, team, hidden_dims, turn if cuda else None)
        for turn, team in enumerate(teams(hidden_dims, TEAM if batched else 1))
    ]
    return itertools.chain.from_iterable(run_tasks(tasks, len(tasks), workers, title))


def teams(hidden_dims: Sequence[int], size: int) -> list[range]:
    """A team is always trained whole, so no member depends on which others were asked for.

    >>> teams([9, 4, 3], 4)
    [range(9, 13), range(1, 5)]
    """
    firsts = dict.fromkeys(n - (n - 1) % size for n in hidden_dims)
    return [range(first, first + size) for first in firsts]


def _train(job: Job, team: range, wanted: Sequence[int], turn: int | None) -> list[Trained]:
    from subpheno.training.encode import encode  # only workers pay for importing torch
    from subpheno.training.fit import fit_members, n_gpus

    device = f"cuda:{turn % n_gpus()}" if turn is not None and n_gpus() else "cpu"
    return [
        (member, encode(member, job.inputs, job.build), history)
        for member, history in fit_members(
            job.train, job.valid, team, job.recipe, job.build, device
        )
        if member.hidden_dim in wanted
    ]


def _introduce(study: Study, scaler: Scaler) -> None:
    cohort = study.cohort
    sizes = ", ".join(f"{len(study.rows(name)):,} {name}" for name in ("train", "valid", "test"))
    log.info(
        f"{len(cohort.X):,} patients ({sizes}), {cohort.X.shape[1]} steps, {cohort.X.shape[2]} "
        "features."
    )
    if cohort.description.synthetic:
        log.info(f"{SYNTHETIC}.")
    if empty := int((~cohort.measured).sum()):
        log.info(f"Patients with no measurement, and so no group: {empty:,}.")
    if unused := [
        name for name, used in zip(cohort.features, scaler.informative, strict=True) if not used
    ]:
        log.info(
            f"Constant or never measured in training patients, so unused: {', '.join(unused)}."
        )
