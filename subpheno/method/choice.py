"""Which partition to report: natural clusters where the data have gaps, and strata otherwise."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from subpheno.errors import TooFewPatientsError
from subpheno.method.consensus import Partition
from subpheno.method.ensemble import Member
from subpheno.method.gaps import MIN_SHARE, Islands, cross_fitted_positions, find_islands
from subpheno.method.preprocess import LEVEL, TRAJECTORY, VIEWS
from subpheno.method.votes import COMMON, OWN, WHITENED, common_scale, out_of_bag_risk, own_scale
from subpheno.outcomes.base import Outcome
from subpheno.parallel import run_tasks
from subpheno.partitions import (
    REPRODUCED_JACCARD,
    jaccard_indices,
    match_labels,
)
from subpheno.patients import first_row_per_patient
from subpheno.sampling import MAX_SEARCHED, derive_seed, draw_folds, sample
from subpheno.settings import MAX_K, ClusterSettings, Voting

SEARCHED_K = 9  # the search tries up to this many groups, whatever is asked for
PATIENTS_A_GROUP = 25  # but no more than leave this many in each
TRIAL_VOTES = 12  # at least so many in each partition of the search and of the halves
MOST_AXES = 24  # of a representation on its own scale
SEARCH_LEVEL = 0.005  # of the dip test: stricter than in step 03, as many partitions are tried
FLOORS = (0.2, 0.5)  # shallower valleys count only where there is no deep one
ALIKE = 0.9  # the ARI from which two partitions have the same islands
FAITHFUL = 0.8  # of the most information on the natural clusters that a partition at that k has
STARTS_A_VOTE = 3  # in the strata
NONE = "no natural clusters"
HALVINGS = 3
SMALLEST = 0.02  # share of patients under which a group is too small to hold up


@dataclass(frozen=True)
class Patients:
    """Development patients, as the consensus sees them. Each dict is by hidden dimension."""

    representations: dict[int, np.ndarray]
    members: dict[int, Member]  # without the representations of other software
    unseen: dict[int, np.ndarray]  # empty unless members were hidden from them
    inputs: np.ndarray  # [N, T, F] the level view
    outcome: Outcome
    patient: np.ndarray

    def take(self, rows: np.ndarray, dims: Iterable[int]) -> "Patients":
        return Patients(
            {n: self.representations[n][rows] for n in dims},
            self.members,
            {n: unseen[rows] for n, unseen in self.unseen.items()},
            self.inputs[rows],
            self.outcome[rows],
            self.patient[rows],
        )

    def dims(self, view: str) -> list[int]:
        views = {n: member.view for n, member in self.members.items()}
        return [n for n in self.representations if views.get(n, LEVEL) == view]

    def space(self, view: str, scale: str, voting: Voting) -> "Space":
        """The representations of one view, each with its map to that scale."""
        z = {n: self.representations[n] for n in self.dims(view)}
        if scale != COMMON:
            maps = {n: own_scale(z[n], scale == WHITENED)[:, :MOST_AXES] for n in z}
            return Space(view, scale, z, maps, frozenset())
        risk, ours = voting.risk_weight * self._risk(), frozenset(z.keys() & self.members.keys())
        maps = {
            n: common_scale(z[n], self.inputs, risk) if n in ours else own_scale(z[n]) for n in z
        }
        return Space(view, scale, z, maps, ours)

    def _risk(self) -> np.ndarray:
        z = {n: rows for n, rows in self.representations.items() if n in self.members}
        if not z or not self.outcome.present:
            return np.zeros(len(self.outcome))
        log_odds = np.column_stack([(z[n] - z[n].mean(axis=0)) @ self.members[n].risk for n in z])
        if not self.unseen:
            return log_odds.mean(axis=1)
        unseen = np.column_stack([self.unseen[n] for n in z])
        return out_of_bag_risk(
            log_odds, unseen, np.array([self.members[n].view for n in z]), self.outcome
        )


@dataclass(frozen=True)
class Space:
    """Where one view's members vote."""

    view: str
    scale: str
    representations: dict[int, np.ndarray]
    maps: dict[int, np.ndarray]
    common: frozenset[int]  # the members on the common scale: other software's cannot be

    def partition(self, k: int, votes: int, starts: int, seed: int) -> Partition:
        """k centres span fewer than k axes, and further ones only unsettle the common scale."""
        maps = {n: axes[:, :k] if n in self.common else axes for n, axes in self.maps.items()}
        return Partition.fit(self.representations, maps, k, votes, starts, seed)

    def trial(self, k: int, seed: int) -> Partition:
        """A quicker one, to be compared with others."""
        return self.partition(k, -(-TRIAL_VOTES // len(self.maps)), 1, seed)


@dataclass(frozen=True)
class Candidate:
    """A partition, and the islands that its groups form among the searched patients."""

    view: str
    scale: str
    partition: Partition
    votes: np.ndarray
    labels: np.ndarray
    islands: Islands

    @classmethod
    def of(
        cls, view: str, scale: str, partition: Partition, votes: np.ndarray, summaries: np.ndarray
    ) -> "Candidate":
        labels, _ = partition.assign(votes)
        along = cross_fitted_positions(summaries, labels, partition.k)
        islands = find_islands(along, labels, SEARCH_LEVEL)
        return cls(view, scale, partition, votes, labels, islands)

    def down_to(self, floor: float) -> "Candidate":
        return replace(self, islands=replace(self.islands, floor=floor))

    @property
    def island(self) -> np.ndarray:
        """[N] each patient's."""
        return self.islands.of_group[self.labels]

    @property
    def cost(self) -> float:
        """The share of patients on the wrong side of a gap, and a little for each merged group."""
        apart = self.islands.of_group[:, None] != self.islands.of_group
        return (self.islands.misplaced * apart).sum() + 0.002 * self.partition.k


@dataclass(frozen=True)
class Choice:
    k: int  # unless another is asked for
    reason: str
    natural: int  # how many natural clusters the development patients show; 0 for a continuum
    sources: dict[int, tuple[str, str]]  # by k: the view and the scale of its votes
    stability: pd.DataFrame  # a row a k: `refit_ari` and `min_jaccard` between halves
    searched: bool = True

    def settled(self, asked: int | None) -> tuple[int, str]:
        """k and the reason for it."""
        k, reason = self.k, self.reason
        if asked:
            shown = (
                f"{self.natural} natural clusters"
                if self.natural
                else f"{NONE}, so these are strata"
            )
            k, reason = asked, f"set with --k; the data show {shown}"
        unsought = reason.replace("the data show ", "").replace(NONE, f"{NONE} were sought")
        return k, reason if self.searched else unsought


def choose(
    patients: Patients,
    summarise: Callable[[np.ndarray], np.ndarray],
    ks: Sequence[int],
    settings: ClusterSettings,
    labels_only: bool = False,
) -> tuple[dict[int, Partition], Choice]:
    """A partition for each of `ks`, and the choice. `summarise` gives rows' `gap_summaries`."""
    voting, rows = settings.voting, sample(first_row_per_patient(patients.patient), MAX_SEARCHED)
    if len(rows) < max(ks):
        raise TooFewPatientsError(
            f"too few patients for k = {max(ks)}: there are {len(rows)} different ones in "
            "development, since identical rows count as one. Lower --k and --k_max."
        )
    searched = patients.take(rows, patients.representations)
    summaries = summarise(rows) if voting.search else np.empty(0)
    tried = sorted({*range(2, min(SEARCHED_K, len(rows) // PATIENTS_A_GROUP) + 1), *ks})

    def run(title: str, tasks: list[Any]) -> list[Any]:
        return list(run_tasks(tasks, len(tasks), settings.workers, title))

    rescaled = voting.scale == "common" and bool(patients.members)
    spaces = [(view, OWN) for view in VIEWS]
    spaces += [(LEVEL, COMMON), (TRAJECTORY, WHITENED)] * rescaled
    searches = [
        partial(_search, searched.space(view, scale, voting), summaries, tried, voting.seed)
        for view, scale in spaces
        if searched.dims(view) and voting.search
    ]
    candidates = list(chain.from_iterable(run("Looking for gaps", searches)))
    natural = natural_clusters(candidates, summaries)
    count = natural.islands.count if natural else 0

    if natural:
        best = {k: _sharpest([c for c in candidates if c.partition.k == k], natural) for k in ks}
        partitions = {k: candidate.partition for k, candidate in best.items()}
        if count in ks:
            best[count] = natural
            partitions[count] = natural.partition.relabelled(natural.islands.of_group)
        sources = {k: (candidate.view, candidate.scale) for k, candidate in best.items()}
    else:
        space = patients.space(LEVEL, COMMON if rescaled else OWN, voting)
        starts = STARTS_A_VOTE if rescaled else 1
        strata = [partial(space.partition, k, voting.votes, starts, voting.seed) for k in ks]
        partitions = dict(zip(ks, run("Voting", strata), strict=True))
        sources = dict.fromkeys(ks, (space.view, space.scale))

    if labels_only and settings.k:
        return partitions, Choice(settings.k, "", count, sources, pd.DataFrame())
    parts = [dict(list(sources.items())[i::2]) for i in range(min(2, len(sources)))]  # to share out
    halves = [
        partial(_between_halves, searched, p, voting, i) for i in range(HALVINGS) for p in parts
    ]
    stability = pd.concat(run("Refitting on halves", halves)).groupby("k").mean()
    k, reason = choose_k(stability, count, natural.view if natural else "")
    return partitions, Choice(k, reason, count, sources, stability, bool(voting.search))


def natural_clusters(candidates: list[Candidate], summaries: np.ndarray) -> Candidate | None:
    """The most islands that either view finds again and again, or that the two find together."""
    for floor in FLOORS:
        by_view = ([c.down_to(floor) for c in candidates if c.view == view] for view in VIEWS)
        found = [candidate for candidate in map(_recurring, by_view) if candidate]
        if len(found) == 2:
            crossed = _crossed(found[0], found[1], summaries).down_to(floor)
            found += [crossed] * all(crossed.islands.count > c.islands.count for c in found)
        if found:
            return max(found, key=lambda c: (c.islands.count, -c.cost))
    return None


def choose_k(stability: pd.DataFrame, natural: int, view: str) -> tuple[int, str]:
    """From a row a k, with `min_jaccard` and `smallest_share`. Also returns the reason."""
    if natural:
        k = int(np.clip(natural, stability.index.min(), stability.index.max()))
        found = (
            f"{natural} natural clusters, with gaps between them in the {view} of the measurements"
        )
        return k, found if k == natural else f"the nearest allowed to the {found}"
    holds = stability[
        (stability["min_jaccard"] >= REPRODUCED_JACCARD) & (stability["smallest_share"] >= SMALLEST)
    ]
    if len(holds):
        reason = "the most strata that all come back in separate halves of the patients"
        return int(holds.index.max()), f"{NONE}, so {reason}"
    if stability["min_jaccard"].isna().all():
        return int(stability.index.min()), f"{NONE}, and too few members to compare strata"
    reason = "no k holds up in separate halves of the patients: this one comes closest"
    return int(stability["min_jaccard"].idxmax()), f"{NONE}, and {reason}"


def _search(space: Space, summaries: np.ndarray, ks: list[int], seed: int) -> list[Candidate]:
    return [
        Candidate.of(space.view, space.scale, p, p.votes(space.representations), summaries)
        for p in (space.trial(k, seed) for k in ks)
    ]


def _sharpest(candidates: list[Candidate], natural: Candidate) -> Candidate:
    """The cleanest borders, among those that keep most of what the natural clusters tell."""
    kept = [mutual_info_score(natural.island, c.labels) for c in candidates]
    faithful = [c for c, told in zip(candidates, kept, strict=True) if told >= FAITHFUL * max(kept)]
    return min(faithful, key=lambda c: c.islands.misplaced.sum())


def _recurring(candidates: list[Candidate]) -> Candidate | None:
    """The islands that most partitions agree on, as the most typical of those finds them.

    A cut across a curved continuum can show a dip, but it moves with k and finer partitions bridge
    it. So a partition's say grows with its groups, and with the islands that it finds.
    """
    split = [c for c in candidates if c.islands.count > 1]
    if not split:
        return None
    ari = np.eye(len(split))
    for (i, a), (j, b) in itertools.combinations(enumerate(split), 2):
        if a.islands.count == b.islands.count:
            ari[i, j] = ari[j, i] = adjusted_rand_score(a.island, b.island)
    alike = ari >= ALIKE
    support = alike @ [c.partition.k * c.islands.count for c in split] * (alike.sum(axis=1) > 1)
    if not support.any():
        return None
    agreed = np.flatnonzero(alike[support.argmax()])
    return split[min(agreed, key=lambda i: split[i].cost - ari[i, agreed].mean())]


def _crossed(level: Candidate, course: Candidate, summaries: np.ndarray) -> Candidate:
    """Both views' votes together, with a centre for each pair of their islands that is common."""
    cell = level.island * course.islands.count + course.island
    common = np.argsort(-np.bincount(cell), kind="stable")[:MAX_K]
    common = common[np.bincount(cell)[common] >= MIN_SHARE * len(cell)]
    rows, labels = np.nonzero(cell[:, None] == common)
    voters = level.partition.voters | course.partition.voters
    votes = np.hstack([level.votes, course.votes])
    partition = Partition.of(voters, votes[rows], labels, len(common))
    return Candidate.of(f"{LEVEL} and {TRAJECTORY}", OWN, partition, votes, summaries)


def _between_halves(
    patients: Patients, sources: dict[int, tuple[str, str]], voting: Voting, halving: int
) -> pd.DataFrame:
    """Do separate members, on separate halves of the patients, find the same groups?

    One member would agree with itself even on noise, since its representation has its own shape.
    """
    seed = derive_seed(voting.seed, halving, 3)
    side = draw_folds(patients.outcome.strata, patients.patient, 2, seed)
    halves = [
        patients.take(np.flatnonzero(side == i), [n for v in VIEWS for n in patients.dims(v)[i::2]])
        for i in (0, 1)
    ]
    spaces = {
        (view, scale): [half.space(view, scale, voting) for half in halves]
        for view, scale in set(sources.values())
        if all(half.dims(view) and len(half.outcome) >= max(sources) for half in halves)
    }
    rows = []
    for k, source in sources.items():
        scores = [np.nan] * 3
        if source in spaces:
            fits = (space.trial(k, seed) for space in spaces[source])
            a, b = (fit.assign(fit.votes(patients.representations))[0] for fit in fits)
            smallest = min(np.bincount(labels, minlength=k).min() for labels in (a, b)) / len(a)
            scores = [
                adjusted_rand_score(a, b),
                jaccard_indices(a, match_labels(b, a, k), k).min(),
                smallest,
            ]
        rows.append((k, *scores))
    return pd.DataFrame(rows, columns=["k", "refit_ari", "min_jaccard", "smallest_share"])
