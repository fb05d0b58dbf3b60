"""Groups that differ in trajectory: test patients' ARI with the truth, beside K-means."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks import trajectory_cohorts
from benchmarks.measure import fit_and_judge, held_out, show
from subpheno.analysis.validation.simple_groupings import plain_kmeans
from subpheno.method.preprocess import Scaler
from subpheno.parameters import LEVEL, TRAJECTORY, VIEWS

SEEDS = (0, 1, 2)
DTW_PATIENTS = 600


def run() -> None:
    runs = [(kind, seed) for kind in trajectory_cohorts.KINDS for seed in SEEDS]
    runs += [(kind, SEEDS[0]) for kind in trajectory_cohorts.FURTHER_KINDS]
    table = pd.DataFrame(Parallel(-1)(delayed(_scores)(*one) for one in runs))
    for kind, rows in table.groupby("kind", sort=False):
        lowest = f"lowest {rows['ari'].min():.2f}; " if len(rows) > 1 else ""
        counts = f"right k {rows['right'].sum()}, clusters {rows['clusters'].sum()} of {len(rows)}"
        met = rows["ari"].min() >= 0.9 and rows["clusters"].all()
        goal = ("0.90, clusters", met) if kind in trajectory_cohorts.KINDS else ()
        show(kind, f"{rows['ari'].mean():.2f} ({lowest}{counts})", _peers(rows), *goal)
    six = table[table["kind"].isin(trajectory_cohorts.KINDS)]
    found = f"{six['ari'].mean():.2f}; right k {six['right'].sum()} of {len(six)}"
    show("the first six kinds", found, _peers(six), "right k 15", six["right"].sum() >= 15)


def _peers(rows: pd.DataFrame) -> str:
    return "; ".join(
        f"{name} {rows[name, LEVEL].mean():.2f}, {rows[name, TRAJECTORY].mean():.2f}"
        for name in ("K-means", "DTW")
    )


def _scores(kind: str, seed: int) -> dict[Any, Any]:
    X, y, truth = trajectory_cohorts.cohort(kind, seed=seed)
    labels, k, _, verdict = fit_and_judge(X, y, random_state=seed)
    test = held_out(y)
    true_k = truth.max() + 1
    found: dict[Any, np.ndarray] = {"ari": labels[test]}
    for view in VIEWS:
        inputs = Scaler.fit(X[~test]).transform(X, view)
        found["K-means", view] = plain_kmeans(inputs, test, true_k, seed)[test]
        found["DTW", view] = dtw_kmeans(inputs[~test][:DTW_PATIENTS], inputs[test], true_k, seed)
    scores = {name: adjusted_rand_score(truth[test], groups) for name, groups in found.items()}
    return scores | {"kind": kind, "right": k == true_k, "clusters": verdict == "clusters"}


def dtw_kmeans(fitted: np.ndarray, others: np.ndarray, k: int, seed: int) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # about optional packages
        from tslearn.clustering import TimeSeriesKMeans

    options = {"max_iter": 10, "max_iter_barycenter": 5, "random_state": seed}
    return TimeSeriesKMeans(k, metric="dtw", **options).fit(fitted).predict(others)
