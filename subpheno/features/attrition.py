"""Every exclusion is counted."""

from typing import Any

import numpy as np
import pandas as pd


class Attrition:
    """Who is left after each exclusion, in order."""

    def __init__(self, n: int, title: str) -> None:
        self.kept = np.ones(n, bool)
        self.steps: list[dict[str, Any]] = [{"step": title, "excluded": 0, "remaining": n}]

    def exclude(self, reason: str, excluded: np.ndarray | pd.Series) -> None:
        lost = self.kept & np.asarray(excluded)
        self.kept &= ~lost
        self.steps.append(
            {"step": reason, "excluded": int(lost.sum()), "remaining": int(self.kept.sum())}
        )
