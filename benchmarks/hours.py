"""`--over_time` on PhysioNet 2012's test patients, beside a logistic model of the same hours."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from benchmarks.measure import show, study, subpheno
from subpheno import FrozenModel
from subpheno.assignment.table import labels_of


def run(data: Path) -> None:
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", data / "physionet2012")
        subpheno(folder, "represent")
        X, _ = pickle.loads((folder / "dataset/data.pkl").read_bytes())
        for flags in ((), ("--groups", "strata"), ("--groups", "strata", "--k", 4)):
            subpheno(folder, "cluster", *flags)
            test = (pd.read_csv(folder / "results/assignments.csv")["split"] == "test").to_numpy()
            _show(FrozenModel.load(folder / "results/model"), X, test)


def _show(model: FrozenModel, X: np.ndarray, test: np.ndarray) -> None:
    """Both are judged on the patients who have a value by then."""
    table, final = model.over_time(X[test]), model.estimator.predict(X)
    for steps, (hours, rows) in enumerate(table.groupby("hours"), start=1):
        inputs = model.estimator.ensemble_.scaler.transform(X[:, :steps]).reshape(len(X), -1)
        searched = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1]}, cv=3)
        logistic, labels = (
            searched.fit(inputs[~test], final[~test]).predict(inputs[test]),
            labels_of(rows["subphenotype"]),
        )
        ours, theirs = ((found == final[test])[labels >= 0].mean() for found in (labels, logistic))
        sure = rows["confidence"].mean()
        show(
            f"{model.k} {model.estimator.kind_}, {hours:g} h, {(labels >= 0).sum():,} patients",
            f"agreement {ours:.3f}; confidence {sure:.3f}",
            f"logistic {theirs:.3f}",
            "at least that; within 0.05",
            ours >= theirs and abs(sure - ours) <= 0.05,
        )
