"""Clusters or a continuum? Only a gap in density shows that clusters exist."""

import itertools
import warnings
from dataclasses import dataclass

import diptest
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from subpheno.consensus.kmeans import centres_of
from subpheno.schema.data import group_name

LEVEL = 0.05
MIN_GROUP, MIN_PAIR = 10, 40  # test patients, below which finding no dip says nothing
MIN_COVERED = 0.8  # share of test patients in groups large enough to tell
BINS = 24


@dataclass(frozen=True)
class Gaps:
    verdict: str  # "clusters", "continuum" or "undecided"
    islands: list[list[str]]
    pairs: pd.DataFrame  # `first`, `second`, `patients`, `dip`, `p`, `gap`, `enough`
    histograms: pd.DataFrame  # of each pair's test patients along its line


def find_gaps(
    development: np.ndarray, groups: np.ndarray, test: np.ndarray, test_groups: np.ndarray, k: int
) -> Gaps:
    """Project each pair's test patients on the line through its development centres, and look
    for a dip. Rows are patients' standardised inputs: an LSTM makes modes of its own."""
    centres = centres_of(development, groups, k)
    sizes = np.bincount(test_groups, minlength=k)
    joined, enough = np.zeros((k, k), bool), np.zeros((k, k), bool)
    pairs, histograms = [], []
    for a, b in itertools.combinations(range(k), 2):
        line, rows = centres[b] - centres[a], np.isin(test_groups, (a, b))
        along = (test[rows] - centres[a]) @ line / max(line @ line, 1e-12)  # the centres: 0 and 1
        dip, p = _dip(along)
        joined[a, b] = not p < LEVEL
        enough[a, b] = min(sizes[a], sizes[b]) >= MIN_GROUP and len(along) >= MIN_PAIR
        names = {"first": group_name(a), "second": group_name(b)}
        pairs.append(
            names
            | {"patients": len(along), "dip": dip, "p": p, "gap": p < LEVEL, "enough": enough[a, b]}
        )
        histograms.append(_histogram(along, test_groups[rows] == b).assign(**names, p=p))

    n_islands, island = connected_components(joined, directed=False)
    large = sizes >= MIN_GROUP
    surely = connected_components(joined & enough, directed=False)[1][large]
    if n_islands > 1:
        verdict = "clusters"
    elif (
        large.sum() > 1
        and len(set(surely)) == 1
        and sizes[large].sum() >= MIN_COVERED * sizes.sum()
    ):
        verdict = "continuum"
    else:
        verdict = "undecided"
    islands = [[group_name(int(g)) for g in np.flatnonzero(island == i)] for i in range(n_islands)]
    return Gaps(verdict, islands, pd.DataFrame(pairs), pd.concat(histograms))


def _dip(values: np.ndarray) -> tuple[float, float]:
    """Hartigan's test. Tied values, as from rounded labs, are spread evenly over the median step
    between distinct values, or the rounding itself would show as gaps."""
    if len(values) < 4:
        return np.nan, np.nan
    levels, counts = np.unique(values, return_counts=True)
    step = np.median(np.diff(levels)) if len(levels) > 3 else 0.0
    spread = np.concatenate([(np.arange(n) + 0.5) / n - 0.5 for n in counts])
    with warnings.catch_warnings(action="ignore"):  # about sizes at the ends of its table
        return diptest.diptest(levels.repeat(counts) + step * spread)


def _histogram(along: np.ndarray, is_second: np.ndarray) -> pd.DataFrame:
    edges = np.linspace(-1, 2, BINS + 1)
    return pd.DataFrame(
        {
            "position": (edges[:-1] + edges[1:]) / 2,
            "of_first": np.histogram(along[~is_second], edges)[0],
            "of_second": np.histogram(along[is_second], edges)[0],
        }
    )
