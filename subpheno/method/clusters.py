"""The search for separate clusters: the networks' groups that have a gap between them."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.metrics import adjusted_rand_score

from subpheno.method.consensus import Consensus, Partition, cluster
from subpheno.method.gaps import Separation, cross_fitted_positions, separation
from subpheno.method.halves import agreement_between_halves, untested
from subpheno.method.solution import CLUSTERS, Evidence, Solution, nearest_allowed
from subpheno.method.spaces import OWN_SCALE, DevelopmentSet, Source, Space
from subpheno.method.vote import space_votes, trial_vote
from subpheno.parallel import run_tasks
from subpheno.parameters import Voting, Workers

MAX_SEARCHED_K = 9  # the search tries up to this many groups, whatever is asked for
MIN_PATIENTS_PER_GROUP = 25  # but no more than leave this many in each
ALPHA = 0.005  # of the dip test: stricter than in step 03, as many partitions are tried
MAX_VALLEY = 0.2  # of the lower peak, for a gap
SAME_CLUSTERS_ARI = 0.9  # from which two partitions are taken to have found the same clusters


@dataclass(frozen=True)
class _Candidate:
    """A partition, and the clusters that its groups form when those without a gap are merged."""

    source: Source
    partition: Partition
    gaps: Separation
    clusters: np.ndarray  # [N] each patient's


def start_cluster_search(
    patients: DevelopmentSet,
    summaries: np.ndarray,
    ks: list[int],
    voting: Voting,
    workers: Workers,
) -> Callable[[], Solution | None]:
    """Start to partition each view for every k, and return the function that waits for the result.

    That is the clusters that those partitions agree on, or None if there are none. `summaries` are
    the patients' `gap_summaries`.
    """
    largest_k = min(MAX_SEARCHED_K, len(patients) // MIN_PATIENTS_PER_GROUP)
    searched_ks = sorted({*range(2, largest_k + 1), *ks})
    tasks = []
    for view in patients.views:
        source = Source((view,), OWN_SCALE)
        space = patients.space(source, patients.voters(source.views), voting)
        tasks.append(partial(_candidates, space, summaries, searched_ks, voting.seed))
    by_view = run_tasks(tasks, workers, "Looking for gaps")
    return partial(_agreed_clusters, by_view, patients, ks, voting, workers)


def _agreed_clusters(
    by_view: Iterable[list[_Candidate]],
    patients: DevelopmentSet,
    ks: list[int],
    voting: Voting,
    workers: Workers,
) -> Solution | None:
    candidates = list(itertools.chain.from_iterable(by_view))
    best = _most_often_found(candidates)
    if best is None:
        return None

    n_clusters = best.gaps.n_clusters
    of_source = {c.partition.k: c.partition for c in candidates if c.source == best.source}
    of_source[n_clusters] = best.partition.relabelled(best.gaps.cluster_of_group)
    consensus = Consensus(nearest_allowed(n_clusters, ks), {k: of_source[k] for k in ks})
    by_k = untested(ks)
    if len(ks) > 1:
        by_k = agreement_between_halves(patients, best.source, ks, voting, workers)
    n_votes = sum(voter.n_votes for voter in best.partition.voters.values())
    evidence = Evidence(CLUSTERS, n_clusters, True, best.source, len(patients), n_votes, by_k)
    return Solution(consensus, evidence, best.clusters)


def gaps_between(labels: np.ndarray, k: int, summaries: np.ndarray) -> Separation:
    """Test each pair of k groups for a gap, on discriminants that are fitted to other patients."""
    return separation(cross_fitted_positions(summaries, labels, k), labels, ALPHA, MAX_VALLEY)


def _candidates(space: Space, summaries: np.ndarray, ks: list[int], seed: int) -> list[_Candidate]:
    candidates = []
    for k in ks:
        partition = cluster(trial_vote(space, k, seed), space, k, seed)
        labels = partition.assign(space_votes(partition.voters, space)).labels
        gaps = gaps_between(labels, k, summaries)
        candidates.append(_Candidate(space.source, partition, gaps, gaps.cluster_of_group[labels]))
    return candidates


def _most_often_found(candidates: list[_Candidate]) -> _Candidate | None:
    """The most typical partition among those with the number of clusters that recurs most.

    A cut across a curved continuum can show a dip, but it moves with k. So clusters that only one
    partition finds do not count.
    """
    split = [c for c in candidates if c.gaps.n_clusters > 1]
    n_clusters = np.array([c.gaps.n_clusters for c in split])
    ari = np.eye(len(split))
    for (i, a), (j, b) in itertools.combinations(enumerate(split), 2):
        ari[i, j] = ari[j, i] = adjusted_rand_score(a.clusters, b.clusters)
    are_same = (ari >= SAME_CLUSTERS_ARI) & (n_clusters == n_clusters[:, None])
    times_found = are_same.sum(axis=1)
    if times_found.max(initial=0) < 2:
        return None
    versions = np.flatnonzero(n_clusters == n_clusters[times_found.argmax()])
    return split[versions[ari[versions].mean(axis=1).argmax()]]
