"""Treatment by group in seeded trials, and the groups' C-index in the PBC trial."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from statsmodels.duration.hazard_regression import PHReg

from benchmarks import cohorts
from benchmarks.measure import held_out, show, study, subpheno
from subpheno import Subphenotyper
from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.arms import treatment_effects
from subpheno.analysis.validation.simple_groupings import quantile_groups
from subpheno.assignment.table import labels_of
from subpheno.method.preprocess import Scaler
from subpheno.outcomes.survival import Survival
from subpheno.sampling import draw_folds

MEMBERS = range(5, 13)  # in the simulations, to keep them short
FOLDS = 5
KS = (2, 3, 4)
PBC: dict[str, Any] = {
    "patient_column": "id",
    "time_column": "year",
    "time_unit": "years",
    "window_days": 730,
    "bin_days": 182.5,
    "outcome_column": "status",
    "event_value": "dead",
    "competing_value": ["transplanted"],
    "outcome_time_column": "years",
    "treatment_column": "drug",
}


def run(data: Path) -> None:
    for name, ratios, trials, low, high in (
        ("hazard ratios of 0.5, 1 and 1.5", (0.5, 1, 1.5), 20, 16, 20),
        ("one hazard ratio of 0.7", (0.7, 0.7, 0.7), 40, 0, 4),
    ):
        p = Parallel(-1)(delayed(_interaction)(seed, ratios) for seed in range(trials))
        found = sum(value < 0.05 for value in p)
        target = f"{low}" if low else f"{high} at most"
        figure = f"{trials} trials of 1,000 patients, {name}"
        show(figure, f"interaction found in {found}", "", target, low <= found <= high)
    _pbc(data)


def _interaction(seed: int, ratios: tuple[float, ...]) -> float:
    """With k chosen, and the ratios in another order of risk each time."""
    X, y, _, arm = cohorts.trial(seed, tuple(np.random.default_rng(seed).permutation(ratios)))
    test = held_out(y[:, 0])
    labels = np.empty(len(y), int)
    model = Subphenotyper(hidden_dims=MEMBERS, n_jobs=1).fit(X[~test], y[~test], labels_only=True)
    labels[~test] = model.labels_
    labels[test] = model.predict(X[test])
    outcomes = Outcomes(
        Survival(y), labels, model.n_clusters_, pd.DataFrame(index=arm), np.arange(len(y))
    )
    return treatment_effects(pd.Categorical(arm), outcomes, outcomes.table)["p"].iloc[-1]


def _pbc(data: Path) -> None:
    """One test split has 55 patients, so every patient is held out once."""
    flags = [part for name, v in PBC.items() for part in (f"--{name}", *np.atleast_1d(v))]
    with study() as folder:
        subpheno(folder, "cohort", "table", data / "pbc2/pbc2.csv", *flags)
        X, y = pickle.loads((folder / "dataset/data.pkl").read_bytes())
    fold = draw_folds(y[:, 0] == 1, np.arange(len(y)), FOLDS, seed=0)
    found = pd.DataFrame(Parallel(-1)(delayed(_fold)(X, y, fold == i) for i in range(FOLDS)))
    for k in KS:
        ours = found["ours", k].mean()
        cox = found["cox", k].mean()
        chosen = f" (chosen in {(found['k'] == k).sum()} of {FOLDS} folds)"
        show(
            f"PBC, C-index at k = {k}{chosen}",
            f"{ours:.3f}",
            f"Cox quantiles {cox:.3f}",
            "within 0.03",
            ours >= cox - 0.03,
        )


def _fold(X: np.ndarray, y: np.ndarray, test: np.ndarray) -> dict[Any, float]:
    """The Cox model has each lab's last value, on the networks' scale."""
    model = Subphenotyper(k_max=max(KS), n_jobs=1).fit(X[~test], y[~test])
    outcome = Survival(y)
    last = Scaler.fit(X[~test]).transform(X)[:, -1].astype(float)
    assigned = model.assign(X[test])
    risk = last @ PHReg(y[~test, 1], last[~test], outcome.strata[~test]).fit().params
    found: dict[Any, float] = {"k": model.n_clusters_}
    for k in KS:
        found["ours", k] = outcome[test].concordance(labels_of(assigned[f"k{k}"]))
        found["cox", k] = outcome[test].concordance(quantile_groups(risk, ~test, k)[test])
    return found
