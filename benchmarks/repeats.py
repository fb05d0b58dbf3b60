"""With 1, 2 and 5 stays a patient: the coverage of intervals, and false clusters."""

import numpy as np
import pandas as pd

from benchmarks import cohorts
from benchmarks.measure import show
from subpheno.analysis.interpretation.risk import estimate_effects
from subpheno.analysis.validation.gaps import find_gaps
from subpheno.analysis.validation.simple_groupings import plain_kmeans
from subpheno.method.preprocess import Scaler
from subpheno.outcomes.binary import Binary

STAYS, PATIENTS = (1, 2, 5), 300
INTERVALS, CLOUDS = 1000, 100  # simulations
RISKS = np.array([0.2, 0.4])


def run() -> None:
    for stays in STAYS:
        covered = np.mean([_covers(seed, stays) for seed in range(INTERVALS)], axis=0)
        for name, share in zip(("rate", "crude ratio", "adjusted ratio"), covered, strict=True):
            show(
                f"{name}, stays a patient: {stays}",
                f"{share:.1%} coverage",
                "",
                "93% to 97%",
                0.93 <= share <= 0.97,
            )
        false = sum(_looks_clustered(seed, stays) for seed in range(CLOUDS)) / CLOUDS
        show(
            f"one cloud, stays a patient: {stays}",
            f"{false:.0%} called clusters",
            "",
            "7% at most",
            false <= 0.07,
        )


def _covers(seed: int, stays: int) -> list[bool]:
    """Four in five of a patient's stays share their outcome."""
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(PATIENTS), stays)
    group, own = patient % 2, rng.random(len(patient)) < 0.2
    y = (np.where(own, rng.random(len(patient)), rng.random(PATIENTS)[patient]) < RISKS[group]) * 1
    rate = Binary(y).table(group, 2, patient).iloc[0]
    age = pd.DataFrame({"age": rng.normal(60, 10, PATIENTS)[patient]})
    ratio = estimate_effects(pd.Categorical(group), Binary(y), age, patient).iloc[1]
    truth = RISKS[1] / RISKS[0]
    ratios = [
        ratio[f"{kind}_low"] <= truth <= ratio[f"{kind}_high"] for kind in ("crude", "adjusted")
    ]
    return [rate["low"] <= RISKS[0] <= rate["high"], *ratios]


def _looks_clustered(seed: int, stays: int) -> bool:
    """Plain K-means makes the groups, since it is the test that is on trial."""
    rng, patient = np.random.default_rng(seed), np.repeat(np.arange(PATIENTS), stays)
    X = cohorts.cluster_free(seed, "gaussian", PATIENTS)[0][patient]
    X, test, k = X + rng.normal(0, 0.1, X.shape), patient % 5 == 0, 2 + seed % 3
    labels = plain_kmeans(Scaler.fit(X[~test]).transform(X), test, k, seed)
    return find_gaps(X, labels, test, k, patient).verdict == "clusters"
