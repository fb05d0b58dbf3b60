"""Step 5 of the method, choose: the most groups that patients outside their fit confirm.

The networks propose separate clusters, and the mixtures propose classes that may overlap. Of the
proposals that are reproducible and are confirmed, the one with more groups is taken. If there is
none, the groups are the networks' strata.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from subpheno.errors import TooFewPatientsError
from subpheno.method.classes import MIN_STATISTIC, find_classes
from subpheno.method.clusters import gaps_between, start_cluster_search
from subpheno.method.gaps import gap_summaries
from subpheno.method.solution import CLASSES, CLUSTERS, STRATA, Solution
from subpheno.method.spaces import DevelopmentSet
from subpheno.method.strata import find_strata
from subpheno.method.terms import NoTermsError
from subpheno.parameters import Training, Voting, Workers
from subpheno.partitions import contingency_table
from subpheno.patients import first_row_per_patient
from subpheno.sampling import MAX_SEARCHED, sample

MIN_PURITY = 0.95  # of every class, for the classes to be a subdivision of the clusters


class Selection(NamedTuple):
    """The groups to report, and the other answer, which comes from the other kind of model."""

    chosen: Solution
    other: Solution | None


def find_groups(
    patients: DevelopmentSet,
    ks: list[int],
    kind: str,
    training: Training,
    voting: Voting,
    workers: Workers,
    with_other: bool = True,
) -> Selection:
    """Vote and cluster in each way that `kind` calls for, and then choose.

    `kind` is "auto", or else "classes" or "strata" to overrule the choice.
    """
    searched = patients.take(sample(first_row_per_patient(patients.patient), MAX_SEARCHED))
    if len(searched) < ks[-1]:
        raise TooFewPatientsError(
            f"too few patients for k = {ks[-1]}: there are {len(searched)} different ones in "
            "development, since identical rows count as one. Lower --k and --k_max."
        )
    summaries = cache(partial(gap_summaries, searched.X, searched.scaler))

    # The workers start on the networks' proposal while this process prepares the mixtures'.
    has_networks = bool(patients.representations)
    wait_for_clusters = None
    if has_networks and voting.search and kind != STRATA:
        wait_for_clusters = start_cluster_search(searched, summaries(), ks, voting, workers)

    classes = None
    find = partial(find_classes, searched, ks, training.view_names, voting.seed, workers)
    if kind == CLASSES:
        classes = find()
    elif voting.search and voting.mixtures and (kind != STRATA or with_other):
        with suppress(NoTermsError):
            classes = find()
    clusters = wait_for_clusters() if wait_for_clusters else None
    strata = partial(find_strata, patients, searched, voting=voting, workers=workers)

    # Representations from other software are there to be clustered, so they are never passed over.
    is_open = kind == "auto" and patients.has_all_networks
    if classes and is_open and classes_win(classes, clusters):
        classes = _as_clusters_if_separate(classes, summaries())
    elif not (classes and kind == CLASSES):
        return Selection(clusters or strata(ks), classes)
    if not (has_networks and with_other):
        return Selection(classes, None)
    # Reproducibility and prognosis both depend on k, so as many strata make the fair comparison.
    return Selection(classes, clusters or strata([classes.grouping.k]))


def classes_win(classes: Solution, clusters: Solution | None) -> bool:
    """Whether the classes are confirmed, outnumber any clusters, and never straddle their gaps."""
    if not classes.evidence.supported:
        return False
    if clusters is None:
        return True
    k = classes.evidence.n_groups
    if k <= clusters.evidence.n_groups:
        return False
    # Every cluster is another chance of a false split, which the likelihood ratio must make up for.
    threshold = MIN_STATISTIC + 2 * np.log(clusters.evidence.n_groups)
    if classes.evidence.by_k["min_statistic"][k] < threshold:
        return False
    counts = contingency_table(classes.labels, clusters.labels, k)
    return bool(np.all(counts.max(axis=1) >= MIN_PURITY * counts.sum(axis=1)))


def _as_clusters_if_separate(classes: Solution, summaries: np.ndarray) -> Solution:
    """Classes with a gap between every two of them are separate clusters, whoever found them."""
    k = classes.evidence.n_groups
    if gaps_between(classes.labels, k, summaries).n_clusters < k:
        return classes
    return replace(classes, evidence=replace(classes.evidence, kind=CLUSTERS))
