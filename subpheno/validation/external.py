"""A new cohort beside the one that a model was fitted on, group by group."""

import numpy as np
import pandas as pd

from subpheno.consensus.groups import labels_of
from subpheno.statistics.discrimination import interval, resampling_weights, weighted_aurocs


def side_by_side(original: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(
        [original.assign(cohort="original"), new.assign(cohort="new")], ignore_index=True
    )


def group_aurocs(assigned: pd.DataFrame, y: np.ndarray, patient: np.ndarray) -> pd.DataFrame:
    """A row a k. Labels rise with development risk, so a label is the group's score."""
    weights = resampling_weights(patient, seed=0)
    rows = [
        (int(name[1:]), *interval(weighted_aurocs(y, labels_of(assigned[name]), weights)))
        for name in assigned.filter(regex=r"^k\d+$")
    ]
    return pd.DataFrame(rows, columns=["k", "auroc", "low", "high"])
