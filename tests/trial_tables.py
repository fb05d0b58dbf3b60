"""A random trial, and the many ways in which people export one."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from support import load, step

VISITS = (0, 14, 28, 56, 84)  # days
WINDOW = {"window_days": 30, "bin_days": 10}
FOLLOW_UP = {"outcome_column": "died", "outcome_time_column": "fu", "time_unit": "days"}


class Trial:
    """`people` has a row a patient and `visits` a row a visit. `X` and `y` are the right answer."""

    def __init__(self, seed=0, n=80):
        rng = np.random.default_rng(seed)
        death = rng.integers(5, 400, n)
        last_seen = rng.integers(100, 380, n)
        self.people = pd.DataFrame(
            {
                "patient": np.arange(n) + 101,
                "fu": np.minimum(death, last_seen),
                "died": (death <= last_seen).astype(int),
            }
        )
        values = rng.lognormal([3, 4], 0.3, (n, len(VISITS), 2)).round(1)
        rows = [
            (patient, day, *values[i, j])
            for i, (patient, days, _) in enumerate(self.people.to_numpy())
            for j, day in enumerate(VISITS)
            if day < days
        ]
        self.visits = pd.DataFrame(rows, columns=["patient", "time", "crp", "urea"])
        self.at_risk = (self.people["fu"] > 30).to_numpy()
        self.X = values[self.at_risk, :3].astype(np.float32)
        self.y = (self.people[["died", "fu"]] - [0, 30]).to_numpy()[self.at_risk]

    @property
    def merged(self):
        return self.visits.merge(self.people)

    @property
    def long(self):
        return self.visits.melt(["patient", "time"], var_name="code")

    @property
    def intervals(self):
        rows = self.merged
        rows["until"] = rows.groupby("patient")["time"].shift(-1).fillna(rows["fu"])
        return rows.assign(ended=rows["died"] * (rows["until"] == rows["fu"]))

    def is_in(self, built):
        return np.array_equal(built.X, self.X) and np.allclose(built.y, self.y)


def build(events, stays=None, **flags):
    """Run step 00 on data frames, or on files that are there already."""
    for name, table in (("path", events), ("stays", stays)):
        if isinstance(table, pd.DataFrame):
            table.to_csv(f"{name}.csv", index=False)
            table = f"{name}.csv"
        flags[name] = table
    step("cohort", source="table", overwrite=True, **flags)
    X, y = load("dataset/data.pkl")
    about = json.loads(Path("dataset/data.json").read_text(encoding="utf-8"))
    return SimpleNamespace(
        X=X, y=y, table=pd.read_csv("dataset/data.csv"), plan=read_plan(), **about
    )


def read_plan(path="dataset/data.columns.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False).set_index("column")


def edit_plan(column, **cells):
    plan = read_plan()
    plan.loc[column, list(cells)] = list(cells.values())
    plan.to_csv("edited.csv", sep=";")
    return {"columns": "edited.csv"}
