"""Do the groups follow how patients were recorded, rather than how ill they were?"""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_mutual_info_score, normalized_mutual_info_score

from subpheno.validation.quality import quantile_groups

# The adjusted mutual information from which a link is pointed out. It is a small number: groups
# whose mortality differs tenfold share under 0.1 with the outcome.
NOTABLE = 0.05
OUTCOME = "the outcome, for comparison"


def audit(X: np.ndarray, y: np.ndarray, table: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """A row a factor, with its mutual information with the groups: 0 is none, 1 is the same split.

    `adjusted` takes out what chance gives, which matters when there are many sites.
    """
    seen, everyone = ~np.isnan(X), np.ones(len(X), bool)
    factors = {
        "length of record": X.shape[1] - seen.any(axis=2)[:, ::-1].argmax(axis=1),
        "amount of missing data": quantile_groups(1 - seen.mean(axis=(1, 2)), everyone, 5),
    }
    if "site" in table:
        factors["site"] = pd.factorize(table["site"])[0]
    rows = []
    for name, levels in (factors | {OUTCOME: y}).items():
        pair = labels[levels >= 0], levels[levels >= 0]
        varies = len(set(pair[1])) > 1
        nmi, adjusted = (
            (normalized_mutual_info_score(*pair), adjusted_mutual_info_score(*pair))
            if varies
            else (0.0, 0.0)
        )
        rows.append((name, nmi, adjusted, adjusted >= NOTABLE and name != OUTCOME))
    return pd.DataFrame(rows, columns=["factor", "nmi", "adjusted", "notable"])
