"""The first half of the method: one trained network, and one representation, per hidden dimension.

Members come in fours. Two see the labs' levels and two their course, and in each pair one trains on
the half of the patients that the other never sees.

torch is imported inside the tasks, so that only the processes that need it wait for it.
"""

import bisect
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from subpheno.errors import InputError, TooFewPatientsError
from subpheno.method.preprocess import LEVEL, VIEWS, Scaler
from subpheno.outcomes.base import Outcome
from subpheno.parallel import LARGE, at_most, run_tasks
from subpheno.patients import BLOCK, SMALL_CELL
from subpheno.sampling import MAX_TRAINING, MAX_VALIDATION, derive_seed, draw_folds, sample
from subpheno.settings import Training, Workers
from subpheno.study import Study
from subpheno.summaries import varying_features

Network = Callable[..., Any]  # a `build_model`, as in networks.py
History = list[dict[str, float]]  # an epoch's losses and accuracy, as "train/loss" and so on
WORKERS_A_GPU = 4
TEAM, WIDEST_IN_TEAM = 4, 64  # members that stacked.py can train as one computation


class Role(NamedTuple):
    """What a member is shown: one view of one `side`, 0 or 1, of a random `halving` of patients."""

    view: str
    halving: int
    side: int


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
    view: str = LEVEL
    seen: np.ndarray | None = None  # [N] whose outcomes it learnt from; None if nobody was hidden


@dataclass(frozen=True)
class Examples:
    """Development patients as the networks learn from them."""

    inputs: np.ndarray  # [views, N, T, F] float32, standardised and filled
    measured: np.ndarray  # [N, T, F] bool: for the loss alone
    outcome: Outcome


class Lesson(NamedTuple):
    """One member's share of the examples."""

    view: int
    train: np.ndarray  # rows
    valid: np.ndarray
    epoch: int  # how many rows an epoch draws: the same for every member


Trained = tuple[Member, np.ndarray, History]  # with its representation of every patient


@dataclass(frozen=True)
class Ensemble:
    scaler: Scaler
    members: list[Member]
    network: Network | None = None  # None is the built-in one
    cuda: int = 0  # whether `transform` may use a GPU

    @cached_property
    def _ready(self) -> dict[tuple[int, ...], Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_ready"}

    @classmethod
    def untrained(cls, study: Study, recipe: Training, network: Network | None) -> "Ensemble":
        rows = study.development if recipe.out_of_bag else study.rows("train")
        X, patient = study.cohort.X[rows := sample(rows, MAX_TRAINING)], study.cohort.patient
        scaler = Scaler.fit(np.where(varying_features(X, patient[rows]), X, np.float32("nan")))
        if not scaler.informative.any():
            raise InputError(
                f"no feature varies among {SMALL_CELL} or more different training patients. Check "
                "X."
            )
        return cls(scaler, [], network)

    def train(
        self,
        study: Study,
        cast: dict[int, Role],
        recipe: Training,
        workers: Workers,
        cuda: int,
        curves: bool = True,
    ) -> Iterator[Trained]:
        """Add a member for each of these `roles`, in parallel, and yield each as it is finished.

        Without `curves`, no time goes into validation that nothing depends on.
        """
        X, rows = study.cohort.X, sample(study.development, MAX_TRAINING)
        views = VIEWS if recipe.views == "both" else (LEVEL,)
        inputs, large = {view: self.scaler.transform(X, view) for view in views}, len(X) > LARGE
        examples = Examples(
            np.stack([series[rows] for series in inputs.values()]),
            ~np.isnan(X[rows]) & self.scaler.informative,
            study.supervision[rows],
        )
        shown = {view: series[:1] for view, series in inputs.items()} if large else inputs
        job, tasks, seen = partial(_train, examples, shown, recipe, self.network), [], {}
        for turn, team in enumerate(teams(sorted(cast, reverse=True), recipe)):  # slowest first
            lessons = {}
            for n in team:
                lessons[n], seen[n] = _lesson(study, rows, cast.get(n, _role(n, recipe)), recipe)
                if not curves and recipe.keep_epoch == "last":
                    lessons[n] = lessons[n]._replace(valid=lessons[n].valid[:1])
            tasks.append(partial(job, lessons, list(cast), turn if cuda else None))
        workers = within_gpus(workers) if cuda else workers
        done: Iterator[Trained] = chain.from_iterable(
            run_tasks(tasks, len(tasks), workers, "Training")
        )
        for member, z, history in self._in_blocks(list(done), inputs, workers) if large else done:
            member = replace(member, seen=seen[member.hidden_dim])
            bisect.insort(self.members, member, key=lambda member: member.hidden_dim)
            yield member, z, history

    def transform(
        self, X: np.ndarray, dims: Collection[int] | None = None
    ) -> dict[int, np.ndarray]:
        """By hidden dimension n: [N, 2n] representations of X, which is in clinical units."""
        members = [m for m in self.members if dims is None or m.hidden_dim in dims]
        inputs = {view: self.scaler.transform(X, view) for view in {m.view for m in members}}
        if (key := (X.shape[1], *(m.hidden_dim for m in members))) not in self._ready:
            self._ready[key] = _encoders(members, X.shape[1:], self.network, self.cuda)
        return self._ready[key](inputs)

    def check(self, steps: int, dims: Collection[int]) -> None:
        """Refuse if the network in use is not the one that was trained."""
        self.transform(np.zeros((1, steps, len(self.scaler.mean))), dims)

    def _in_blocks(
        self, trained: list[Trained], inputs: dict[str, np.ndarray], workers: Workers
    ) -> Iterator[Trained]:
        """Encode a few members at a time, so that they never pile up before a slow disk. The next
        few are started while the caller saves the last."""
        starts = range(0, n := len(inputs[LEVEL]), BLOCK)
        finished: Iterable[Trained] = ()
        for first in range(0, len(trained), TEAM):
            members, samples, histories = zip(*trained[first : first + TEAM], strict=True)
            blocks = ({view: x[i : i + BLOCK] for view, x in inputs.items()} for i in starts)
            tasks = (partial(_encode, members, block, self.network) for block in blocks)
            title = f"Encoding, {first} of {len(trained)} members done"
            encoded = run_tasks(tasks, len(starts), workers, title)
            yield from finished
            finished, wholes = (), [np.empty((n, z.shape[1]), z.dtype) for z in samples]
            for i, parts in zip(starts, encoded, strict=True):
                for whole, part in zip(wholes, parts, strict=True):
                    whole[i : i + BLOCK] = part
            finished = zip(members, wholes, histories, strict=True)
        yield from finished


def roles(hidden_dims: Iterable[int], recipe: Training) -> dict[int, Role]:
    """Each member's role follows from its hidden dimension, unless that leaves a view without a
    whole pair, or few members without the levels. Then the first four take one role each.

    >>> [(role.view, role.side) for role in roles([4, 8, 12, 16], Training()).values()]
    [('level', 0), ('level', 1), ('course', 0), ('course', 1)]
    """
    cast = {n: _role(n, recipe) for n in sorted(set(hidden_dims))}
    views = {role.view for role in cast.values()}
    paired = {r.view for r in cast.values() if r._replace(side=1 - r.side) in cast.values()}
    wanted = set(VIEWS) if recipe.views == "both" else {LEVEL}
    covered = paired == wanted if recipe.out_of_bag else views == wanted
    if LEVEL in views and (len(cast) < TEAM or covered):
        return cast
    return cast | {n: _role(i + 1, recipe) for i, n in enumerate(list(cast)[:TEAM])}


def _role(n: int, recipe: Training) -> Role:
    team, place = divmod(n - 1, TEAM)
    if recipe.views == "level":
        return Role(LEVEL, *divmod(n - 1, 2))
    return Role(VIEWS[place // 2], team, place % 2)


def _lesson(
    study: Study, rows: np.ndarray, role: Role, recipe: Training
) -> tuple[Lesson, np.ndarray | None]:
    """A member's places in `rows`, and which of the study's patients it sees."""
    view, is_valid = VIEWS.index(role.view), study.split[rows] == "valid"
    if not recipe.out_of_bag:
        train, valid = np.flatnonzero(~is_valid), sample(np.flatnonzero(is_valid), MAX_VALIDATION)
        return Lesson(view, train, valid, len(train)), None
    checked = min(MAX_VALIDATION, len(rows) // 8)
    if not study.supervision.present:  # there is no outcome to hide
        everyone = np.arange(len(rows))
        return Lesson(view, everyone, everyone[:checked], len(rows)), None
    seed = derive_seed(recipe.seed, role.halving, 2)
    inside = (
        draw_folds(study.supervision[rows].strata, study.cohort.patient[rows], 2, seed) == role.side
    )
    seen = np.zeros(len(study), bool)
    seen[rows[inside]] = True
    train, others = np.flatnonzero(inside), np.flatnonzero(~inside)
    if not (len(train) and len(others)):
        raise TooFewPatientsError(
            "too few patients: the rows are those of one or two. Check their ids."
        )
    if recipe.keep_epoch == "best":  # choosing an epoch is learning, so it may not look outside
        train, others = np.split(np.random.default_rng(seed).permutation(train), [-len(train) // 8])
    return Lesson(view, train, np.resize(sample(others, checked), checked), len(rows) // 2), seen


def teams(hidden_dims: Sequence[int], recipe: Training) -> list[range]:
    """A team is always trained whole, so no member depends on which others were asked for.

    >>> teams([99, 9, 4, 3], Training())
    [range(99, 100), range(9, 13), range(1, 5)]
    """
    plain = recipe.n_layers == 1 and not recipe.dropout and recipe.keep_epoch == "last"
    sizes = {n: TEAM if plain and n <= WIDEST_IN_TEAM else 1 for n in hidden_dims}
    firsts = {n - (n - 1) % size: size for n, size in sizes.items()}
    return [range(first, first + size) for first, size in firsts.items()]


def within_gpus(workers: Workers) -> Workers:
    """Each worker holds memory on its GPU."""
    if not shutil.which("nvidia-smi"):
        return workers
    from subpheno.method.encoding import n_gpus

    return at_most(workers, WORKERS_A_GPU * n_gpus()) if n_gpus() else workers


def _train(
    examples: Examples,
    inputs: dict[str, np.ndarray],
    recipe: Training,
    network: Network | None,
    team: dict[int, Lesson],
    wanted: Sequence[int],
    turn: int | None,
) -> list[Trained]:
    from subpheno.method.encoding import n_gpus
    from subpheno.method.training import fit_members

    device = f"cuda:{turn % n_gpus()}" if turn is not None and n_gpus() else "cpu"
    fitted = fit_members(examples, team, wanted, recipe, network, device)
    encoded = _encode([member for member, _ in fitted], inputs, network)
    return [(member, z, history) for (member, history), z in zip(fitted, encoded, strict=True)]


def _encode(
    members: Sequence[Member], inputs: dict[str, np.ndarray], network: Network | None
) -> list[np.ndarray]:
    return list(_encoders(members, inputs[LEVEL].shape[1:], network)(inputs).values())


def _encoders(
    members: Sequence[Member], shape: tuple[int, ...], network: Network | None, cuda: int = 0
) -> Any:
    from subpheno.method.encoding import Encoders, n_gpus

    return Encoders(members, shape, network, "cuda" if cuda and n_gpus() else "cpu")
