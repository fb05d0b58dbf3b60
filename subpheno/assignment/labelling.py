"""Label a study's own patients, so that no label depends on its patient's outcome."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from subpheno.method.consensus import Consensus, Placement
from subpheno.method.latent import LatentClasses
from subpheno.parallel import LARGE_COHORT, run_tasks
from subpheno.parameters import Workers
from subpheno.patients import BLOCK
from subpheno.study import Study


@dataclass(frozen=True)
class Labelling:
    """Some of a study's patients in groups that are numbered by rising risk, or by falling size."""

    grouping: Consensus | LatentClasses
    labels: dict[int, np.ndarray]  # by k: [N]
    votes: dict[int, np.ndarray]  # by k: [N, R]
    placement: Placement  # at the grouping's own k


def label_study(
    grouping: Consensus | LatentClasses,
    study: Study,
    representations: Mapping[int, np.ndarray],
    out_of_bag: Mapping[int, np.ndarray],
    workers: Workers,
    rows: np.ndarray | slice = slice(None),
) -> Labelling:
    """Place the study's `rows` at every k, and number the groups by development patients' outcomes.

    A patient's votes count only from the networks for which they are `out_of_bag`, because a
    network puts the outcomes that it saw into its representation. Mixtures see no outcome.
    """
    if isinstance(grouping, LatentClasses):
        by_k, votes = _place_in_classes(grouping, study.cohort.X[rows], workers)
        placements = iter(by_k.values())
    else:
        votes = grouping.votes(representations, rows)
        masks = {n: mask[rows] for n, mask in out_of_bag.items()}
        # One at a time, since those of a large cohort take much memory.
        placements = (grouping.partitions[k].assign(votes[k], masks) for k in grouping.ks)

    is_development = np.zeros(len(study), bool)
    is_development[study.development] = True
    ranked = is_development[rows]
    outcome = study.supervision[rows][ranked]
    ranks = {}
    labels = {}
    for k, placement in zip(grouping.ks, placements, strict=True):
        ranks[k] = outcome.ranks(placement.labels[ranked], k)
        labels[k] = ranks[k].astype(np.int8)[placement.labels]
        if k == grouping.k:
            at_own_k = Placement(
                ranks[k][placement.labels], placement.scores[:, ranks[k].argsort()]
            )
    return Labelling(grouping.relabelled(ranks), labels, votes, at_own_k)


def _place_in_classes(
    classes: LatentClasses, X: np.ndarray, workers: Workers
) -> tuple[dict[int, Placement], dict[int, np.ndarray]]:
    """`LatentClasses.place`, in parallel."""
    if len(X) <= BLOCK:
        return classes.place(X)
    tasks = [partial(classes.place, X[start : start + BLOCK]) for start in range(0, len(X), BLOCK)]
    blocks = list(run_tasks(tasks, workers, "Assigning", shared_arrays=len(X) <= LARGE_COHORT))
    placements = {}
    votes = {}
    for k in classes.ks:
        posterior = np.vstack([block_placements[k].scores for block_placements, _ in blocks])
        placements[k] = Placement(posterior.argmax(axis=1), posterior)
        votes[k] = np.vstack([block_votes[k] for _, block_votes in blocks])
    return placements, votes
