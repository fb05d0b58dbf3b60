"""How often one cloud of patients is called clusters, with 1, 2 and 5 stays a patient."""

import numpy as np

from benchmarks import cohorts
from benchmarks.measure import show
from subpheno.analysis.validation.gaps import find_gaps
from subpheno.analysis.validation.simple_groupings import plain_kmeans
from subpheno.method.preprocess import Scaler

STAYS = (1, 2, 5)
PATIENTS = 300
CLOUDS = 100  # simulations


def run() -> None:
    for stays in STAYS:
        false_rate = sum(_looks_clustered(seed, stays) for seed in range(CLOUDS)) / CLOUDS
        show(
            f"one cloud, stays a patient: {stays}",
            f"{false_rate:.0%} called clusters",
            "",
            "7% at most",
            false_rate <= 0.07,
        )


def _looks_clustered(seed: int, stays: int) -> bool:
    """Plain K-means makes the groups, since it is the test for gaps that is assessed."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(PATIENTS), stays)
    X = cohorts.cluster_free(seed, "gaussian", PATIENTS)[0][patient]
    X = X + rng.normal(0, 0.1, X.shape)
    test = patient % 5 == 0
    k = 2 + seed % 3
    labels = plain_kmeans(Scaler.fit(X[~test]).transform(X), test, k, seed)
    return find_gaps(X, labels, test, k, patient).verdict == "clusters"
