"""The ensemble: one network and one representation for each hidden dimension, in parallel.

torch is imported inside the tasks, so that only the processes that need it wait for it.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from subpheno.method.members import (
    STACK_SIZE,
    History,
    Member,
    MemberConfig,
    Network,
    TrainingData,
    TrainingSplit,
    stacked_width,
    training_split,
)
from subpheno.method.preprocess import Scaler, as_patches
from subpheno.parallel import LARGE_COHORT, limit_workers, run_tasks
from subpheno.parameters import MAX_PATCHES, MAX_UNPATCHED_STEPS, Training, Workers
from subpheno.sampling import MAX_TRAINING, sample
from subpheno.study import Study

MAX_STACKED_WIDTH = 64  # wider networks gain nothing from running together
WORKERS_PER_GPU = 4
PATIENTS_PER_TASK = 50_000  # of a large cohort: each task loads and checks its encoders anew
MIN_OUT_OF_BAG_MEMBERS = 4  # with fewer, a patient's label would rest on a single network


class TrainedMember(NamedTuple):
    member: Member
    representation: np.ndarray  # [N, 2n] of every patient of the study
    history: History


@dataclass(frozen=True)
class Ensemble:
    """The trained networks, with the scaling of their inputs.

    Attributes
    ----------
    scaler : Scaler
    members : list of Member
        By rising hidden dimension.
    network : callable or None
        The `build_model` that made them. None is the built-in one.
    cuda : {0, 1}
        Whether `transform` may use a GPU.
    """

    scaler: Scaler
    members: list[Member]
    network: Network | None = None
    cuda: int = 0
    _encoders: dict[tuple[int, ...], Any] = field(default_factory=dict, init=False, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encoders": {}}  # torch's modules are rebuilt where they are needed

    def transform(
        self, X: np.ndarray, hidden_dims: Collection[int] | None = None
    ) -> dict[int, np.ndarray]:
        """By hidden dimension n, the [N, 2n] representations of X, which is in clinical units."""
        members = [m for m in self.members if hidden_dims is None or m.hidden_dim in hidden_dims]
        views = {member.view for member in members}
        patch_size = members[0].patch_size
        inputs = {view: as_patches(self.scaler.transform(X, view), patch_size) for view in views}
        key = (X.shape[1], *(member.hidden_dim for member in members))
        if key not in self._encoders:
            series_shape = inputs[members[0].view].shape[1:]
            self._encoders[key] = _load_encoders(members, series_shape, self.network, self.cuda)
        return self._encoders[key](inputs)

    def check_network(self, n_steps: int, hidden_dims: Collection[int]) -> None:
        """Raise an `InputError` if the network in use is not the one that was trained."""
        self.transform(np.zeros((1, n_steps, len(self.scaler.mean))), hidden_dims)

    def out_of_bag(self, representations: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """By hidden dimension, the [N] patients whom that member never saw.

        It is empty unless these members made all `representations`, and every patient has such a
        member in each view.
        """
        masks = {m.hidden_dim: ~m.in_bag for m in self.members if m.in_bag is not None}
        if len(masks) < max(len(representations), MIN_OUT_OF_BAG_MEMBERS):
            return {}
        for view in {member.view for member in self.members}:
            in_view = [masks[m.hidden_dim] for m in self.members if m.view == view]
            if not np.any(in_view, axis=0).all():
                return {}
        return masks


def train_members(
    study: Study,
    scaler: Scaler,
    configs: Sequence[MemberConfig],
    training: Training,
    network: Network | None,
    workers: Workers,
    cuda: int,
    curves: bool = True,
) -> Iterator[TrainedMember]:
    """Train a member for each of `configs`, in parallel, and yield each when it is finished.

    Without `curves`, no time goes into validation on which nothing depends.
    """
    X = study.cohort.X
    rows = sample(study.development, MAX_TRAINING)
    patch_size = _patch_size(X.shape[1], training, network)

    def inputs_of(X: np.ndarray) -> dict[str, np.ndarray]:
        views = training.view_names
        return {view: as_patches(scaler.transform(X, view), patch_size) for view in views}

    data = TrainingData(
        inputs=inputs_of(X[rows]),
        measured=as_patches(~np.isnan(X[rows]) & scaler.informative, patch_size),
        outcome=study.supervision[rows],
        patch_size=patch_size,
    )
    splits = {config: training_split(study, rows, config, training) for config in configs}
    if not curves and training.keep_epoch == "last":
        splits = {config: split._replace(valid=split.valid[:1]) for config, split in splits.items()}

    # A task encodes the whole cohort itself, unless that is too large to send to every task.
    is_large = len(X) > LARGE_COHORT
    task_inputs = inputs_of(X[:1] if is_large else X)
    tasks = []
    for i, team in enumerate(_teams(configs, training)):
        team_splits = {config: splits[config] for config in team}
        gpu = i if cuda else None
        tasks.append(partial(_train_team, data, team_splits, task_inputs, training, network, gpu))
    if cuda:
        workers = limit_to_gpus(workers)
    results: Iterator[TrainedMember] = chain.from_iterable(run_tasks(tasks, workers, "Training"))
    if is_large:
        inputs = inputs_of(X)  # while the workers train
        results = _encode_in_blocks(list(results), inputs, network, workers)

    in_bag_rows = {config.hidden_dim: split.in_bag for config, split in splits.items()}
    for member, representation, history in results:
        positions = in_bag_rows[member.hidden_dim]
        if positions is not None:
            in_bag = np.zeros(len(study), bool)
            in_bag[rows[positions]] = True
            member = replace(member, in_bag=in_bag)
        yield TrainedMember(member, representation, history)


def limit_to_gpus(workers: Workers) -> Workers:
    """Limit the default number of workers, since each holds memory on its GPU."""
    if not shutil.which("nvidia-smi"):
        return workers
    from subpheno.method.device import n_gpus

    if n_gpus() == 0:
        return workers
    return limit_workers(workers, WORKERS_PER_GPU * n_gpus())


def _patch_size(n_steps: int, training: Training, network: Network | None) -> int:
    if training.patch_size:
        return min(training.patch_size, n_steps)
    # A user's network may rely on the position of each feature.
    if n_steps <= MAX_UNPATCHED_STEPS or network is not None:
        return 1
    return math.ceil(n_steps / MAX_PATCHES)


def _can_stack(hidden_dim: int, training: Training) -> bool:
    is_plain = training.n_layers == 1 and training.dropout == 0 and training.keep_epoch == "last"
    return is_plain and hidden_dim <= MAX_STACKED_WIDTH


def _teams(configs: Sequence[MemberConfig], training: Training) -> list[list[MemberConfig]]:
    """Group the members that can train as one computation. The slowest come first."""
    teams = defaultdict(list)
    for config in sorted(configs):
        if _can_stack(config.hidden_dim, training):
            teams[stacked_width(config.hidden_dim)].append(config)
        else:
            teams[config.hidden_dim].append(config)
    return [teams[width] for width in sorted(teams, reverse=True)]


def _train_team(
    data: TrainingData,
    splits: dict[MemberConfig, TrainingSplit],
    inputs: dict[str, np.ndarray],
    training: Training,
    network: Network | None,
    gpu: int | None,
) -> list[TrainedMember]:
    """One worker's task. Tasks take the GPUs in turn, by their number `gpu`."""
    from subpheno.method.device import n_gpus
    from subpheno.method.train import train_networks

    device = "cpu"
    if gpu is not None and n_gpus():
        device = f"cuda:{gpu % n_gpus()}"
    stack = all(_can_stack(config.hidden_dim, training) for config in splits)
    trained = train_networks(data, splits, training, network, device, stack)
    representations = _encode([member for member, _ in trained], inputs, network)
    return [
        TrainedMember(member, representations[member.hidden_dim], history)
        for member, history in trained
    ]


def _encode_in_blocks(
    trained: list[TrainedMember],
    inputs: dict[str, np.ndarray],
    network: Network | None,
    workers: Workers,
) -> Iterator[TrainedMember]:
    """Encode a large cohort with a few members at a time, so that their representations do not
    pile up in memory. The workers start on the next few while the caller saves the last."""
    n_patients = len(next(iter(inputs.values())))
    starts = range(0, n_patients, PATIENTS_PER_TASK)
    blocks = [slice(start, start + PATIENTS_PER_TASK) for start in starts]
    finished: list[TrainedMember] = []
    for first in range(0, len(trained), STACK_SIZE):
        team = trained[first : first + STACK_SIZE]
        members = [item.member for item in team]
        tasks = [
            partial(_encode, members, {view: x[block] for view, x in inputs.items()}, network)
            for block in blocks
        ]
        results = run_tasks(tasks, workers, f"Encoding, {first} of {len(trained)} networks done")
        yield from finished

        finished = []
        for member, first_row, history in team:
            whole = np.empty((n_patients, first_row.shape[1]), first_row.dtype)
            finished.append(TrainedMember(member, whole, history))
        for block, representations in zip(blocks, results, strict=True):
            for member, whole, _ in finished:
                whole[block] = representations[member.hidden_dim]
    yield from finished


def _encode(
    members: Sequence[Member], inputs: dict[str, np.ndarray], network: Network | None
) -> dict[int, np.ndarray]:
    series_shape = inputs[members[0].view].shape[1:]
    return _load_encoders(members, series_shape, network)(inputs)


def _load_encoders(
    members: Sequence[Member], series_shape: tuple[int, ...], network: Network | None, cuda: int = 0
) -> Any:
    from subpheno.method.device import n_gpus
    from subpheno.method.encode import Encoders

    return Encoders(members, series_shape, network, "cuda" if cuda and n_gpus() else "cpu")
