"""Do separate networks, on separate halves of the patients, find the same groups?

One network would agree with itself even on noise, since its representation has a shape of its own.
The networks are not retrained here, so step 03 is the stricter test.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from subpheno.method.consensus import cluster
from subpheno.method.spaces import DevelopmentSet, Source
from subpheno.method.vote import trial_vote
from subpheno.parallel import run_tasks
from subpheno.parameters import Voting, Workers
from subpheno.partitions import jaccard_indices, match_labels
from subpheno.sampling import derive_seed, draw_folds

N_REPEATS = 4  # of the split into halves
COLUMNS = ["refit_ari", "min_jaccard", "smallest_share"]


def untested(ks: list[int]) -> pd.DataFrame:
    """The table of `agreement_between_halves`, with every value unknown."""
    return pd.DataFrame(np.nan, pd.Index(ks, name="k"), COLUMNS)


def agreement_between_halves(
    patients: DevelopmentSet, source: Source, ks: list[int], voting: Voting, workers: Workers
) -> pd.DataFrame:
    """A row for each k, with the means over several random splits.

    `refit_ari` compares the two halves' groups in all patients, `min_jaccard` is the Jaccard index
    of the least reproducible group, and `smallest_share` is the share of the smallest.
    """
    if len(patients.voters(source.views)) < 2 or len(patients) < 2 * ks[-1] + 4:
        return untested(ks)
    tasks = [partial(_compare, patients, source, ks, voting, i) for i in range(N_REPEATS)]
    return pd.concat(run_tasks(tasks, workers, "Refitting on halves")).groupby("k").mean()


def _compare(
    patients: DevelopmentSet, source: Source, ks: list[int], voting: Voting, repeat: int
) -> pd.DataFrame:
    seed = derive_seed(voting.seed, repeat, 3)
    fold = draw_folds(patients.strata, patients.patient, 2, seed)
    voters = patients.voters(source.views)
    spaces = [
        patients.take(np.flatnonzero(fold == i)).space(source, voters[i::2], voting) for i in (0, 1)
    ]
    rows = []
    for k in ks:
        labels = []
        for space in spaces:
            partition = cluster(trial_vote(space, k, seed), space, k, seed)
            labels.append(partition.assign(partition.votes(patients.representations)).labels)
        first, second = labels
        jaccard = jaccard_indices(first, match_labels(second, first, k), k)
        smallest = min(np.bincount(half, minlength=k).min() for half in labels)
        rows.append(
            (k, adjusted_rand_score(first, second), jaccard.min(), smallest / len(patients))
        )
    return pd.DataFrame(rows, columns=["k", *COLUMNS])
