"""The reproducibility of the alternative strata, from networks that have been trained already.

Step 01 trains each block of members on the two halves of a random split of the development set. So
strata that are cut from each half with only its own members are independent refits, for which
nothing needs to be trained. They have one voter each, and so serve for the alternative alone.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.metrics import adjusted_rand_score

from subpheno.method.spaces import DevelopmentSet
from subpheno.method.strata import find_strata
from subpheno.parameters import Voting, Workers
from subpheno.sampling import MAX_FITTED, sample
from subpheno.store.clustering import Clustering
from subpheno.store.members import MemberFiles, Representations, read_ensemble

MAX_SPLITS = 4


def has_member_halves(clustering: Clustering) -> bool:
    """Whether the members were trained on halves, which they are not if there is no outcome."""
    splits = _members_by_half(clustering)
    ensemble = read_ensemble(splits[0][0]) if splits else None
    return ensemble is not None and ensemble.members[0].in_bag is not None


def strata_ari_from_members(clustering: Clustering, k: int, test: np.ndarray) -> float | None:
    """The mean adjusted Rand index in the `test` rows between the k strata of two halves.

    It is None if a half has too few patients.
    """
    splits = _members_by_half(clustering)
    scores = []
    for i in sample(np.arange(len(splits)), MAX_SPLITS):
        first, second = (_strata(clustering, members, k, test) for members in splits[i])
        if first is None or second is None:
            return None
        scores.append(adjusted_rand_score(first, second))
    return float(np.mean(scores))


def _members_by_half(clustering: Clustering) -> list[list[list[MemberFiles]]]:
    """For each split in which both halves have a member of every view, those two sets."""
    by_repeat: dict[int, list[list[MemberFiles]]] = defaultdict(lambda: [[], []])
    for files in clustering.members:
        if config := files.config:
            by_repeat[config.repeat][config.fold].append(files)
    n_views = len({files.view for files in clustering.members})
    return [halves for halves in by_repeat.values() if min(map(len, halves)) == n_views]


def _strata(
    clustering: Clustering, members: list[MemberFiles], k: int, test: np.ndarray
) -> np.ndarray | None:
    """The test patients' strata, as cut from the half on which `members` were trained."""
    ensemble = read_ensemble(members)
    in_bag = ensemble.members[0].in_bag if ensemble else None
    if ensemble is None or in_bag is None:
        return None
    # For this fit the half is the whole cohort, so no patient is out of bag.
    ensemble = replace(ensemble, members=[replace(m, in_bag=None) for m in ensemble.members])
    representations = dict(Representations(members, clustering.study))
    rows = sample(np.flatnonzero(in_bag), MAX_FITTED)
    if len(rows) < k:
        return None
    patients = DevelopmentSet.of(clustering.study, rows, ensemble, representations)
    voting = Voting(**clustering.record["voting"])
    strata = find_strata(patients, patients, [k], voting, Workers(n_jobs=1))
    partition = strata.grouping.partitions[k]
    votes = partition.votes({n: z[test] for n, z in representations.items()})
    return partition.assign(votes).labels
