"""How a dataset is read. Edit it to read your own: every step loads its data through this file."""

from pathlib import Path
from typing import Any

from subpheno.store.pickles import read_pickle


def load_dataset(path: Path) -> tuple[Any, Any]:
    """Return X and y, as arrays, tensors, lists or pandas objects.

    X is [patients, time steps, features] in any units, with NaN where nothing was measured; a list
    of [time steps, features] of unequal lengths will do. y is 1 or 0 for each patient, [patients,
    2] of an event and its days, a number (see docs/outcomes.md), or None.
    """
    return read_pickle(path)
