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
    table = model.over_time(X[test])
    final = model.estimator.predict(X)
    for n_steps, (hours, rows) in enumerate(table.groupby("hours"), start=1):
        inputs = model.estimator.ensemble_.scaler.transform(X[:, :n_steps]).reshape(len(X), -1)
        logistic = GridSearchCV(LogisticRegression(max_iter=1000), {"C": [0.01, 0.1, 1]}, cv=3)
        logistic.fit(inputs[~test], final[~test])
        labels = labels_of(rows["subphenotype"])
        has_value = labels >= 0
        ours = (labels == final[test])[has_value].mean()
        theirs = (logistic.predict(inputs[test]) == final[test])[has_value].mean()
        confidence = rows["confidence"].mean()
        show(
            f"{model.k} {model.estimator.kind_}, {hours:g} h, {has_value.sum():,} patients",
            f"agreement {ours:.3f}; confidence {confidence:.3f}",
            f"logistic {theirs:.3f}",
            "at least that; within 0.05",
            ours >= theirs and abs(confidence - ours) <= 0.05,
        )
