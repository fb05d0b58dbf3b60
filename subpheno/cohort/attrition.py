"""The count of rows that each exclusion removes, as in a study's flow diagram."""

from typing import Any

import numpy as np
import pandas as pd


class Attrition:
    """Apply exclusions in order, and record how many rows remain after each.

    Parameters
    ----------
    n_rows : int
        The number of rows before any exclusion.
    title : str
        The label of the first step, which excludes nobody.

    Attributes
    ----------
    included : ndarray of bool, shape (n_rows,)
        Whether each row has passed every exclusion so far.
    steps : list of dict
        For each step, its label (`step`) and the numbers `excluded` and `remaining`.
    """

    def __init__(self, n_rows: int, title: str) -> None:
        self.included = np.ones(n_rows, bool)
        self.steps: list[dict[str, Any]] = [{"step": title, "excluded": 0, "remaining": n_rows}]

    def exclude(self, reason: str, excluded: np.ndarray | pd.Series) -> None:
        """Remove the rows in a mask. A row is counted only by the first step that removes it."""
        newly_excluded = self.included & np.asarray(excluded)
        self.included &= ~newly_excluded
        n_excluded = int(newly_excluded.sum())
        n_remaining = int(self.included.sum())
        self.steps.append({"step": reason, "excluded": n_excluded, "remaining": n_remaining})
