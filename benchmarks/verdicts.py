"""How often steps 01 to 03 call a smooth cloud clustered, and find clusters that were planted."""

import json
import os
from collections import Counter
from contextlib import chdir

import numpy as np
from joblib import Parallel, delayed

from benchmarks import cohorts
from benchmarks.measure import show, study
from subpheno.settings import ClusterSettings, RepresentSettings, ValidateSettings
from subpheno.steps.cluster import consensus_clustering
from subpheno.steps.represent import get_representations
from subpheno.steps.validate import validate

COHORTS = 20
FLAGS = {"hidden_dims": list(range(5, 13)), "resamples": 0, "n_jobs": 1}  # to keep it short


def run() -> None:
    os.environ["TQDM_DISABLE"] = "1"
    ks = [3 + seed % 4 for seed in range(COHORTS)]
    datasets = [cohorts.cluster_free(seed, cohorts.SHAPES[seed % 3]) for seed in range(COHORTS)]
    datasets += [cohorts.planted(seed, k)[:2] for seed, k in enumerate(ks)]
    found = Parallel(-1)(map(delayed(_verdict), datasets))
    free = Counter(verdict for verdict, _ in found[:COHORTS])
    right = sum(result == ("clusters", k) for result, k in zip(found[COHORTS:], ks, strict=True))
    counted = ", ".join(
        f"{free[verdict]} {verdict}" for verdict in ("clusters", "continuum", "undecided")
    )
    show(
        f"{COHORTS} cluster-free cohorts", counted, "", "2 clusters at most", free["clusters"] <= 2
    )
    show(
        f"{COHORTS} cohorts with 3 to 6 planted groups",
        f"{right} clusters with the right k",
        "",
        "17",
        right >= 17,
    )


def _verdict(dataset: tuple[np.ndarray, np.ndarray]) -> tuple[str, int]:
    with study(dataset) as folder, chdir(folder):
        get_representations(RepresentSettings.from_flags(FLAGS))
        consensus_clustering(ClusterSettings.from_flags(FLAGS))
        validate(ValidateSettings.from_flags(FLAGS))
        findings = json.loads((folder / "results/validation.json").read_text())
    return findings["verdict"], findings["k"]
