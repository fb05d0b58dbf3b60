"""Who trains the networks, who checks them and who judges the result."""

import numpy as np
import pandas as pd

from subpheno.schema.data import SPLITS

SHARES = (0.7, 0.1, 0.2)


def draw_split(y: np.ndarray, unit: np.ndarray, seed: int) -> np.ndarray:
    """[N] "train", "valid" or "test", stratified by outcome. Rows of one `unit` stay together.

    >>> split = draw_split(np.arange(100) % 2, np.arange(100), seed=0)
    >>> [int((split == name).sum()) for name in SPLITS]
    [70, 10, 20]
    """
    return np.array(SPLITS)[_deal(y, unit, np.cumsum(SHARES)[:-1], seed)]


def draw_folds(y: np.ndarray, unit: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """[N] 0 to folds - 1, drawn in the same way."""
    return _deal(y, unit, np.arange(1, folds) / folds, seed)


def _deal(y: np.ndarray, unit: np.ndarray, edges: np.ndarray, seed: int) -> np.ndarray:
    which, units = pd.factorize(unit)
    positive = np.bincount(which, y) > 0
    rng = np.random.default_rng(seed)
    part = np.empty(len(units), int)
    for stratum in (~positive, positive):
        members = rng.permutation(np.flatnonzero(stratum))
        place = (np.arange(len(members)) + 0.5) / max(len(members), 1)
        part[members] = np.searchsorted(edges, place)
    return part[which]
