"""Frozen models on other patients: set A's on set B, and PhysioNet 2012's on the eICU demo."""

import json
from pathlib import Path

import pandas as pd

from benchmarks.measure import show, study, subpheno
from subpheno.words import format_interval

K = 5


def run(data: Path) -> None:
    sets = data / "physionet2012"
    folder_a, folder_b = (next(sets.glob(f"set-{part}*")) for part in "ab")
    _transfer("set A", folder_a, "set B", ("physionet2012", folder_b), None)
    _transfer("PhysioNet 2012", sets, "eICU demo", ("eicu", data / "eicu-demo"), 0.65)


def _transfer(
    name: str, path: Path, other: str, source: tuple[str, Path], target: float | None
) -> None:
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", path)
        subpheno(folder, "cohort", *source, "--name", "new")
        subpheno(folder, "represent")
        subpheno(folder, "cluster", "--groups", "strata", "--k", K)
        subpheno(folder, "assign", "dataset/new.pkl")
        table = pd.read_csv(folder / "results/external/new/comparison.csv")
        record = json.loads((folder / "results/external/new/comparison.json").read_text())
    for group, rows in table.groupby("group"):
        own, new = (
            f"{r.share:.0%} of patients; {format_interval(r.rate, r.low, r.high, '.0%')} died"
            for r in rows.itertuples()
        )
        show(f"{other}, {group}", new, f"{name}: {own}")
    auroc = next(row for row in record["group_auroc"] if row["k"] == K)
    goal = (f"{target}", auroc["auroc"] >= target) if target else ()
    show(
        f"{other}, group AUROC at k = {K}",
        format_interval(auroc["auroc"], auroc["low"], auroc["high"], ".3f"),
        "",
        *goal,
    )
