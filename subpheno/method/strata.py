"""Strata: the networks' consensus, which cuts even a continuum into groups."""

from functools import partial

import pandas as pd

from subpheno.method.consensus import Consensus, Partition, cluster
from subpheno.method.halves import agreement_between_halves, untested
from subpheno.method.solution import MIN_JACCARD, STRATA, Evidence, Solution
from subpheno.method.spaces import COMMON_SCALE, OWN_SCALE, DevelopmentSet, Source, Space
from subpheno.method.vote import vote
from subpheno.parallel import run_tasks
from subpheno.parameters import Voting, Workers

N_INIT = 3  # runs of K-means on the common scale, of which the best is a vote
MIN_SHARE = 0.02  # of the patients, in a stratum that counts as reproduced


def find_strata(
    patients: DevelopmentSet,
    searched: DevelopmentSet,
    ks: list[int],
    voting: Voting,
    workers: Workers,
) -> Solution[Consensus]:
    """Choose k in the patients who are `searched`, and fit each of `ks` to all `patients`."""
    if voting.scale == "common" and patients.members:
        source = Source(patients.views, COMMON_SCALE)
        n_init = N_INIT
    else:
        source = Source(patients.views[:1], OWN_SCALE)
        n_init = 1
    by_k = untested(ks)
    if len(ks) > 1:
        by_k = agreement_between_halves(searched, source, ks, voting, workers)
    k, reproducible = choose_k(by_k)

    space = patients.space(source, patients.voters(source.views), voting)
    tasks = [partial(_partition, space, n_groups, voting, n_init) for n_groups in ks]
    partitions = dict(zip(ks, run_tasks(tasks, workers, "Clustering"), strict=True))
    n_votes = voting.votes * len(space.representations)
    evidence = Evidence(STRATA, k, reproducible, source, len(patients), n_votes, by_k)
    labels = partitions[k].assign(partitions[k].votes(searched.representations)).labels
    return Solution(Consensus(k, partitions), evidence, labels)


def choose_k(by_k: pd.DataFrame) -> tuple[int, bool]:
    """The most strata that are all reproduced, or else the k that comes closest, and False."""
    reproduced = (by_k["min_jaccard"] >= MIN_JACCARD) & (by_k["smallest_share"] >= MIN_SHARE)
    if reproduced.any():
        return int(by_k.index[reproduced].max()), True
    return int(by_k["min_jaccard"].fillna(0).idxmax()), False


def _partition(space: Space, k: int, voting: Voting, n_init: int) -> Partition:
    voters = vote(space, k, voting.votes, n_init, voting.seed)
    return cluster(voters, space, k, voting.seed)
