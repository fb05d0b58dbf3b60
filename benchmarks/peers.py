"""Time and ARI beside tslearn's K-means with dynamic time warping, each fitted on all development
patients with one core. It is told k and given the trajectory view, which suits it best."""

import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import trajectory_cohorts
from benchmarks.measure import held_out, show
from benchmarks.trajectories import dtw_kmeans
from subpheno import Subphenotyper
from subpheno.method.preprocess import Scaler
from subpheno.parameters import TRAJECTORY

KINDS = {2_000: ("trend", "timing", "swing"), 20_000: ("timing",)}  # by patients


def run() -> None:
    tiny = np.eye(4)[:, :, None]
    dtw_kmeans(tiny, tiny, 2, 0)  # so that compiling it is not timed
    for n, kinds in KINDS.items():
        for kind in kinds:
            _compare(kind, n)


def _compare(kind: str, n: int) -> None:
    X, y, truth = trajectory_cohorts.cohort(kind, n, seed=5)
    test = held_out(y)

    def result(labels: np.ndarray, start: float) -> str:
        seconds = time.perf_counter() - start
        return f"{seconds:,.0f} s, ARI {adjusted_rand_score(truth[test], labels):.2f}"

    start = time.perf_counter()
    model = Subphenotyper(n_jobs=1).fit(X[~test], y[~test])
    ours = result(model.predict(X[test]), start)

    start = time.perf_counter()
    inputs = Scaler.fit(X[~test]).transform(X, TRAJECTORY)
    theirs = result(dtw_kmeans(inputs[~test], inputs[test], truth.max() + 1, 0), start)
    show(f"{kind}, {n:,} patients", ours, f"DTW K-means: {theirs}")
