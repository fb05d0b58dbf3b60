"""With random outcomes, how often do the groups seem to differ in outcome among all patients?"""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks import cohorts
from benchmarks.measure import held_out, show
from subpheno import Subphenotyper
from subpheno.analysis.context import Outcomes
from subpheno.assignment.table import labels_of
from subpheno.outcomes.binary import Binary

COHORTS = 400
PATIENTS = 300
LEVEL_OF_TEST = 0.05
MAX_REJECTED = 0.07


def run() -> None:
    p = np.array(Parallel(-1)(map(delayed(_p_values), range(COHORTS))))
    shares = (p < LEVEL_OF_TEST).mean(axis=0).reshape(2, 2)
    for name, (rejected, unconfirmed) in zip(("the chosen k", "k = 4"), shares, strict=True):
        show(
            f"random outcomes, {COHORTS} cohorts of {PATIENTS}, {name}",
            f"{rejected:.1%} rejected",
            f"all patients, without confirmation: {unconfirmed:.1%}",
            "7% at most",
            rejected <= MAX_REJECTED,
        )


def _p_values(seed: int) -> list[float]:
    X, y = cohorts.cluster_free(seed, cohorts.SHAPES[seed % 3], PATIENTS, labs=(10, 30)[seed % 2])
    y = np.random.default_rng(seed).permutation(y)
    test = held_out(y)
    model = Subphenotyper(n_jobs=1).fit(X[~test], y[~test], labels_only=True)
    groups = pd.concat([model.assignments_, model.assign(X[test])], ignore_index=True)
    outcome = Binary(np.concatenate([y[~test], y[test]]))
    rows = np.arange(PATIENTS)
    p_values = []
    for name in ("subphenotype", "k4"):
        labels = labels_of(groups[name])
        for is_test in (rows >= (~test).sum(), None):
            outcomes = Outcomes(outcome, labels, labels.max() + 1, groups, rows, is_test)
            p_values.append(outcomes.comparisons[0].p)
    return p_values
