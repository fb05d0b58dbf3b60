"""Time and ARI beside tslearn's K-means with dynamic time warping, each fitted on all development
patients with one core. It is told k and given the course view, which suits it best."""

import time

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import courses
from benchmarks.measure import held_out, show
from benchmarks.trajectories import dtw_kmeans
from subpheno import Subphenotyper
from subpheno.method.preprocess import Scaler
from subpheno.parameters import TRAJECTORY

KINDS = {2_000: ("trend", "timing", "swing"), 20_000: ("timing",)}  # by patients


def run() -> None:
    dtw_kmeans(tiny := np.eye(4)[:, :, None], tiny, 2, 0)  # so that compiling it is not timed
    for n, kinds in KINDS.items():
        for kind in kinds:
            X, y, truth = courses.cohort(kind, n, seed=5)
            test, start = held_out(y), time.perf_counter()
            ours = Subphenotyper(n_jobs=1).fit(X[~test], y[~test]).predict(X[test])
            middle = time.perf_counter()
            inputs = Scaler.fit(X[~test]).transform(X, TRAJECTORY)
            theirs = dtw_kmeans(inputs[~test], inputs[test], truth.max() + 1, 0)
            found = [
                f"{seconds:,.0f} s, ARI {adjusted_rand_score(truth[test], labels):.2f}"
                for seconds, labels in (
                    (middle - start, ours),
                    (time.perf_counter() - middle, theirs),
                )
            ]
            show(f"{kind}, {n:,} patients", found[0], f"DTW K-means: {found[1]}")
