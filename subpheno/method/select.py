"""Step 5 of the method, choose: natural clusters where the data have gaps, and strata otherwise."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score, mutual_info_score

from subpheno.errors import TooFewPatientsError
from subpheno.method.cluster import Partition, cluster
from subpheno.method.gaps import (
    MIN_GROUP_SHARE,
    Separation,
    cross_fitted_positions,
    gap_summaries,
    separation,
)
from subpheno.method.spaces import (
    COMMON_SCALE,
    OWN_SCALE,
    WHITENED_SCALE,
    DevelopmentSet,
    Source,
    Space,
)
from subpheno.method.vote import trial_vote, vote
from subpheno.parallel import run_tasks
from subpheno.parameters import LEVEL, MAX_K, TRAJECTORY, VIEWS, Voting, Workers
from subpheno.partitions import REPRODUCED_JACCARD, jaccard_indices, match_labels
from subpheno.patients import first_row_per_patient
from subpheno.sampling import MAX_SEARCHED, derive_seed, draw_folds, sample

MAX_SEARCHED_K = 9  # the search tries up to this many groups, whatever is asked for
MIN_PATIENTS_PER_GROUP = 25  # but no more than leave this many in each
SEARCH_ALPHA = 0.005  # of the dip test: stricter than in step 03, as many partitions are tried
MAX_VALLEYS = (0.2, 0.5)  # a shallow valley counts only where there is no deep one
SAME_CLUSTERS_ARI = 0.9  # from which two partitions are taken to have found the same clusters
STRATA_N_INIT = 3
N_REPEATS = 3  # of the split into halves
MIN_STRATUM_SHARE = 0.02


class Rule(Enum):
    """The rule that gave k."""

    NATURAL_CLUSTERS = auto()
    REPRODUCIBLE_STRATA = auto()  # the most strata that are all reproduced
    CLOSEST_STRATA = auto()  # no k is reproducible, and this one comes closest
    UNTESTED_STRATA = auto()  # there are too few members to compare halves


@dataclass(frozen=True)
class Selection:
    """What the development patients show."""

    k: int  # unless another is asked for
    rule: Rule
    natural: int  # the number of natural clusters, or 0 for a continuum
    searched: bool  # whether natural clusters were sought
    sources: dict[int, Source]  # by k
    stability: pd.DataFrame  # by k: `refit_ari`, `min_jaccard` and `smallest_share` between halves


@dataclass(frozen=True)
class Candidate:
    """A partition, and the clusters that its groups form among the searched patients."""

    source: Source
    partition: Partition
    votes: np.ndarray
    labels: np.ndarray
    gaps: Separation

    @classmethod
    def of(
        cls, source: Source, partition: Partition, votes: np.ndarray, summaries: np.ndarray
    ) -> "Candidate":
        labels = partition.assign(votes).labels
        positions = cross_fitted_positions(summaries, labels, partition.k)
        return cls(source, partition, votes, labels, separation(positions, labels, SEARCH_ALPHA))

    def with_max_valley(self, max_valley: float) -> "Candidate":
        return replace(self, gaps=replace(self.gaps, max_valley=max_valley))

    @property
    def clusters(self) -> np.ndarray:
        """[N] each patient's cluster."""
        return self.gaps.cluster_of_group[self.labels]

    @property
    def cost(self) -> float:
        """The share of patients on the wrong side of a gap, and a little for each group."""
        apart = self.gaps.cluster_of_group[:, None] != self.gaps.cluster_of_group
        return (self.gaps.misplaced * apart).sum() + 0.002 * self.partition.k


def choose(
    patients: DevelopmentSet, ks: Sequence[int], voting: Voting, workers: Workers, with_k: bool
) -> tuple[dict[int, Partition], Selection]:
    """A partition for each of `ks`, and the k that the data suggest, which needs `with_k`."""
    searched = patients.take(sample(first_row_per_patient(patients.patient), MAX_SEARCHED))
    if len(searched) < max(ks):
        raise TooFewPatientsError(
            f"too few patients for k = {max(ks)}: there are {len(searched)} different ones in "
            "development, since identical rows count as one. Lower --k and --k_max."
        )
    rescale = voting.scale == "common" and bool(patients.members)
    candidates = []
    natural = None
    if voting.search:
        summaries = gap_summaries(searched.X, searched.scaler)
        candidates = _search(searched, summaries, ks, rescale, voting, workers)
        natural = natural_clusters(candidates, summaries)

    if natural:
        n_natural = natural.gaps.n_clusters
        best = {k: _sharpest([c for c in candidates if c.partition.k == k], natural) for k in ks}
        partitions = {k: candidate.partition for k, candidate in best.items()}
        if n_natural in ks:
            best[n_natural] = natural
            partitions[n_natural] = natural.partition.relabelled(natural.gaps.cluster_of_group)
        sources = {k: candidate.source for k, candidate in best.items()}
    else:
        n_natural = 0
        source = Source((LEVEL,), COMMON_SCALE if rescale else OWN_SCALE)
        space = patients.space(source, voting)
        n_init = STRATA_N_INIT if rescale else 1
        tasks = [partial(_strata, space, k, voting, n_init) for k in ks]
        partitions = dict(zip(ks, run_tasks(tasks, workers, "Voting"), strict=True))
        sources = dict.fromkeys(ks, source)

    stability = pd.DataFrame(np.nan, ks, ["refit_ari", "min_jaccard", "smallest_share"])
    if with_k:
        halves = [partial(_between_halves, searched, sources, voting, i) for i in range(N_REPEATS)]
        stability = pd.concat(run_tasks(halves, workers, "Refitting on halves")).groupby("k").mean()
    k, rule = choose_k(stability, n_natural)
    return partitions, Selection(k, rule, n_natural, bool(voting.search), sources, stability)


def choose_k(stability: pd.DataFrame, natural: int) -> tuple[int, Rule]:
    """Choose from a table that has `min_jaccard` and `smallest_share` for each k."""
    ks = stability.index
    if natural:
        return int(np.clip(natural, ks.min(), ks.max())), Rule.NATURAL_CLUSTERS
    reproduced = stability["min_jaccard"] >= REPRODUCED_JACCARD
    reproduced &= stability["smallest_share"] >= MIN_STRATUM_SHARE
    if reproduced.any():
        return int(ks[reproduced].max()), Rule.REPRODUCIBLE_STRATA
    if stability["min_jaccard"].isna().all():
        return int(ks.min()), Rule.UNTESTED_STRATA
    return int(stability["min_jaccard"].idxmax()), Rule.CLOSEST_STRATA


def natural_clusters(candidates: list[Candidate], summaries: np.ndarray) -> Candidate | None:
    """The most clusters that either view finds repeatedly, or that the two find together."""
    for max_valley in MAX_VALLEYS:
        by_view = []
        for view in VIEWS:
            in_view = [c.with_max_valley(max_valley) for c in candidates if view in c.source.views]
            if recurring := _recurring(in_view):
                by_view.append(recurring)
        if len(by_view) == 2:
            crossed = _crossed(by_view[0], by_view[1], summaries).with_max_valley(max_valley)
            if all(crossed.gaps.n_clusters > c.gaps.n_clusters for c in by_view):
                return crossed
        if by_view:
            return max(by_view, key=lambda c: (c.gaps.n_clusters, -c.cost))
    return None


def _search(
    patients: DevelopmentSet,
    summaries: np.ndarray,
    ks: Sequence[int],
    rescale: bool,
    voting: Voting,
    workers: Workers,
) -> list[Candidate]:
    largest_k = min(MAX_SEARCHED_K, len(patients) // MIN_PATIENTS_PER_GROUP)
    searched_ks = sorted({*range(2, largest_k + 1), *ks})
    sources = [Source((view,), OWN_SCALE) for view in VIEWS]
    if rescale:
        sources.append(Source((LEVEL,), COMMON_SCALE))
        sources.append(Source((TRAJECTORY,), WHITENED_SCALE))
    tasks = [
        partial(_candidates, patients.space(source, voting), summaries, searched_ks, voting.seed)
        for source in sources
        if patients.hidden_dims(source.views[0])
    ]
    return list(itertools.chain.from_iterable(run_tasks(tasks, workers, "Looking for gaps")))


def _candidates(space: Space, summaries: np.ndarray, ks: list[int], seed: int) -> list[Candidate]:
    candidates = []
    for k in ks:
        partition = cluster(trial_vote(space, k, seed), space.representations, k, seed)
        votes = partition.votes(space.representations)
        candidates.append(Candidate.of(space.source, partition, votes, summaries))
    return candidates


def _strata(space: Space, k: int, voting: Voting, n_init: int) -> Partition:
    voters = vote(space, k, voting.votes, n_init, voting.seed)
    return cluster(voters, space.representations, k, voting.seed)


def _sharpest(candidates: list[Candidate], natural: Candidate) -> Candidate:
    """The cleanest borders, among the candidates that best keep the natural clusters."""
    information = np.array([mutual_info_score(natural.clusters, c.labels) for c in candidates])
    faithful = itertools.compress(candidates, information >= 0.8 * information.max())
    return min(faithful, key=lambda c: c.gaps.misplaced.sum())


def _recurring(candidates: list[Candidate]) -> Candidate | None:
    """The clusters on which most partitions agree, as the most typical of those finds them.

    A cut across a curved continuum can show a dip, but it moves with k, and finer partitions bridge
    it. So each partition is weighted by its number of groups times its number of clusters.
    """
    split = [c for c in candidates if c.gaps.n_clusters > 1]
    if not split:
        return None
    ari = np.eye(len(split))
    for (i, a), (j, b) in itertools.combinations(enumerate(split), 2):
        if a.gaps.n_clusters == b.gaps.n_clusters:
            ari[i, j] = ari[j, i] = adjusted_rand_score(a.clusters, b.clusters)
    agree = ari >= SAME_CLUSTERS_ARI
    support = agree @ [c.partition.k * c.gaps.n_clusters for c in split]
    support[agree.sum(axis=1) < 2] = 0
    if not support.any():
        return None
    agreed = np.flatnonzero(agree[support.argmax()])
    return split[min(agreed, key=lambda i: split[i].cost - ari[i, agreed].mean())]


def _crossed(level: Candidate, trajectory: Candidate, summaries: np.ndarray) -> Candidate:
    """Both views' votes together, with a centre for each common pair of their clusters."""
    cell = level.clusters * trajectory.gaps.n_clusters + trajectory.clusters
    sizes = np.bincount(cell)
    common = np.argsort(-sizes, kind="stable")[:MAX_K]
    common = common[sizes[common] >= MIN_GROUP_SHARE * len(cell)]
    rows, labels = np.nonzero(cell[:, None] == common)
    voters = level.partition.voters | trajectory.partition.voters
    votes = np.hstack([level.votes, trajectory.votes])
    partition = Partition.from_labels(voters, votes[rows], labels, len(common))
    return Candidate.of(Source(VIEWS, OWN_SCALE), partition, votes, summaries)


def _between_halves(
    patients: DevelopmentSet, sources: dict[int, Source], voting: Voting, repeat: int
) -> pd.DataFrame:
    """Whether separate members, on separate halves of the patients, find the same groups.

    One member would agree with itself even on noise, since its representation has its own shape.
    """
    seed = derive_seed(voting.seed, repeat, 3)
    fold = draw_folds(patients.outcome.strata, patients.patient, 2, seed)
    halves = []
    for i in (0, 1):
        hidden_dims = [n for view in VIEWS for n in patients.hidden_dims(view)[i::2]]
        halves.append(patients.take(np.flatnonzero(fold == i), hidden_dims))
    spaces = {}
    for source in set(sources.values()):
        usable = [len(h) >= max(sources) and h.hidden_dims(source.views[0]) for h in halves]
        if len(source.views) == 1 and all(usable):
            spaces[source] = [half.space(source, voting) for half in halves]

    rows = []
    for k, source in sources.items():
        row: dict[str, float] = {"k": k}
        if source in spaces:
            labels = []
            for space in spaces[source]:
                partition = cluster(trial_vote(space, k, seed), space.representations, k, seed)
                labels.append(partition.assign(partition.votes(patients.representations)).labels)
            first, second = labels
            row["refit_ari"] = adjusted_rand_score(first, second)
            row["min_jaccard"] = jaccard_indices(first, match_labels(second, first, k), k).min()
            smallest = min(np.bincount(half, minlength=k).min() for half in labels)
            row["smallest_share"] = smallest / len(patients)
        rows.append(row)
    return pd.DataFrame(rows, columns=["k", "refit_ari", "min_jaccard", "smallest_share"])
