"""What each search returns: the groups at every k, and the evidence for one of those."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from subpheno.method.consensus import Consensus
from subpheno.method.latent import LatentClasses
from subpheno.method.spaces import Source

CLUSTERS = "clusters"  # groups with a gap in the density between them
CLASSES = "classes"  # groups that overlap, but are distinct components of a mixture
STRATA = "strata"  # cuts through a continuum

# A group is reproducible from this Jaccard index (Hennig 2007). Step 03 accepts a lower one,
# because its refits share nothing, whereas the fits compared here share patients or networks.
MIN_JACCARD = 0.75

Grouping = TypeVar("Grouping", bound=Consensus | LatentClasses, covariant=True)


@dataclass(frozen=True)
class Evidence:
    """What one search found in the development patients.

    Attributes
    ----------
    kind : {"clusters", "classes", "strata"}
    n_groups : int
        The number of groups that it found, which can lie outside the range that was asked for.
    supported : bool
        Whether the groups passed its tests. Otherwise they are only the best that it has.
    source : Source
        Where its votes came from.
    n_patients, n_votes : int
        How many patients the groups were fitted to, and how many votes each consensus had.
    by_k : DataFrame
        A row for each k, with `min_jaccard`, the reproducibility of the least reproducible group.
    """

    kind: str
    n_groups: int
    supported: bool
    source: Source
    n_patients: int
    n_votes: int
    by_k: pd.DataFrame


@dataclass(frozen=True)
class Solution(Generic[Grouping]):
    """The `grouping` that places patients, and the `labels` of the searched patients."""

    grouping: Grouping
    evidence: Evidence
    labels: np.ndarray


def nearest_allowed(n_groups: int, ks: list[int]) -> int:
    """The k in the range `ks` that is nearest to the number of groups that was found."""
    return min(max(n_groups, ks[0]), ks[-1])
