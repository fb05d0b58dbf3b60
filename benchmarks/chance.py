"""With random outcomes, how often do the groups seem to differ in outcome among all patients?"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import chi2_contingency

from benchmarks import cohorts
from benchmarks.measure import held_out, show
from subpheno import Subphenotyper

COHORTS, PATIENTS, LEVEL_OF_TEST = 400, 300, 0.05
MAX_REJECTED = 0.07


def run() -> None:
    p = np.array(Parallel(-1)(map(delayed(_p_values), range(COHORTS))))
    for name, rejected in zip(
        ("the chosen k", "k = 4"), (p < LEVEL_OF_TEST).mean(axis=0), strict=True
    ):
        figure = f"random outcomes, {COHORTS} cohorts of {PATIENTS}, {name}"
        show(
            figure,
            f"{rejected:.1%} rejected",
            "5% expected",
            "7% at most",
            rejected <= MAX_REJECTED,
        )


def _p_values(seed: int) -> list[float]:
    X, y = cohorts.cluster_free(seed, cohorts.SHAPES[seed % 3], PATIENTS, labs=(10, 30)[seed % 2])
    y = np.random.default_rng(seed).permutation(y)
    test = held_out(y)
    model = Subphenotyper(n_jobs=1).fit(X[~test], y[~test], labels_only=True)
    groups = pd.concat([model.assignments_, model.assign(X[test])], ignore_index=True)
    tables = (
        pd.crosstab(groups[name], np.r_[y[~test], y[test]]) for name in ("subphenotype", "k4")
    )
    return [chi2_contingency(table, correction=False).pvalue for table in tables]
