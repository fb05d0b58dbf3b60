"""How well whole retrainings agree with the study's groups."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score, confusion_matrix, normalized_mutual_info_score

from subpheno.consensus.choice import best_jaccard
from subpheno.schema.data import group_name


def agreement(reference: np.ndarray, reruns: list[np.ndarray]) -> pd.DataFrame:
    """A row a rerun."""
    return pd.DataFrame(
        {
            "rerun": i + 1,
            "ari": adjusted_rand_score(reference, labels),
            "nmi": normalized_mutual_info_score(reference, labels),
        }
        for i, labels in enumerate(reruns)
    )


def group_stability(reference: np.ndarray, reruns: list[np.ndarray], k: int) -> pd.DataFrame:
    """A row a group: its mean best Jaccard with Hennig's (2007) reading, then the share of its
    patients that reruns put in each group, once their groups are paired with the study's."""
    jaccard = np.array([best_jaccard(reference, labels, k) for labels in reruns])
    mean, names = jaccard.mean(axis=0), [group_name(label) for label in range(k)]
    confusion = np.zeros((k, k))
    for labels in reruns:
        counts = confusion_matrix(reference, labels, labels=range(k))
        confusion += counts[:, linear_sum_assignment(counts, maximize=True)[1]]
    bands = [mean >= 0.85, mean >= 0.75, mean > 0.5, mean <= 0.5]
    table = {
        "group": names,
        "jaccard": mean,
        "lowest": jaccard.min(axis=0),
        "highest": jaccard.max(axis=0),
        "reading": np.select(
            bands, ["highly stable", "stable", "doubtful", "dissolved"], "no test patients"
        ),
    }
    shares = pd.DataFrame(confusion / confusion.sum(axis=1, keepdims=True).clip(1), columns=names)
    return pd.DataFrame(table).join(shares)
