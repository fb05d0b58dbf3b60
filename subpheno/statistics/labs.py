"""Each group's labs, from measured values alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from subpheno.schema.data import group_name

SMALL_CELL = 10  # fewer patients than this could be told apart, so a shared summary leaves them out


def lab_medians(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str]
) -> pd.DataFrame:
    """A row a group and lab: the `median` of patients' `means`, NaN in a small cell."""
    groups = pd.DataFrame(means).groupby(labels)
    median = groups.median().where(groups.count() >= SMALL_CELL).reindex(range(k))
    return pd.DataFrame(
        {
            "group": np.repeat([group_name(label) for label in range(k)], len(features)),
            "feature": list(features) * k,
            "median": median.to_numpy(float).ravel().round(5),
        }
    )
