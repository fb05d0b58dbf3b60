"""`Subphenotyper(kind="classes").fit` beside scikit-learn's tied mixture, for k = 1 to 5.

scikit-learn does not read incomplete series, so it is given the expected terms of `TermModel`. The
time that those take is not counted against it. It chooses k by BIC.
"""

import time
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks import overlapping
from benchmarks.measure import show
from benchmarks.mixtures import N_STARTS
from subpheno import Subphenotyper
from subpheno.method.preprocess import Scaler
from subpheno.method.terms import TermModel

N_PATIENTS = 2_000
MAX_K = 5
SEED = 11


def run() -> None:
    rows = [_compare(kind, distance) for distance in (3, 4) for kind in overlapping.SHARES]
    means = pd.DataFrame(rows).mean()
    name = f"classes, {N_PATIENTS:,} patients, mean of {len(rows)} cohorts"
    show(
        f"{name}: ARI",
        f"{means['ari']:.2f}",
        f"GaussianMixture: {means['their_ari']:.2f}",
        "higher",
        means["ari"] > means["their_ari"],
    )
    ratio = means["their_seconds"] / means["seconds"]
    show(
        f"{name}: time",
        f"{means['seconds']:.2f} s; {ratio:.2f}x",
        f"GaussianMixture: {means['their_seconds']:.2f} s",
        "1x, and 2x if possible",
        ratio >= 1,
    )


def _compare(kind: str, distance: int) -> dict[str, float]:
    X, _, truth, _ = overlapping.cohort(kind, distance, N_PATIENTS, SEED)
    start = time.perf_counter()
    model = Subphenotyper(kind="classes", k_max=MAX_K).fit(X)
    seconds = time.perf_counter() - start

    term_model = TermModel.fit(X, Scaler.fit(X), shape_only=False, seed=SEED)
    [terms] = term_model.impute_for_fit(X, 0, SEED)
    start = time.perf_counter()
    # On data of this size, scikit-learn is faster with one thread than with several.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # about convergence
        mixtures = [
            GaussianMixture(k, covariance_type="tied", n_init=N_STARTS, random_state=SEED).fit(
                terms
            )
            for k in range(1, MAX_K + 1)
        ]
    best = mixtures[np.argmin([mixture.bic(terms) for mixture in mixtures])]
    their_seconds = time.perf_counter() - start
    return {
        "ari": adjusted_rand_score(truth, model.labels_),
        "seconds": seconds,
        "their_ari": adjusted_rand_score(truth, best.predict(terms)),
        "their_seconds": their_seconds,
    }
