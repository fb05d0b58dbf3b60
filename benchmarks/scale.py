"""Time and memory of the default steps from ten thousand to a million patients."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import cohorts
from benchmarks.measure import Cost, released, show, show_ratio, study, subpheno

COMMANDS = {
    "01": ["represent"],
    "02": ["cluster"],
    "03": ["validate"],
    "04": ["interpret"],
    "05": ["assign", "dataset/data.pkl"],
}
STEPS = {  # by patients
    10_000: ("01", "02", "05"),
    200_000: ("01", "02", "05"),
    1_000_000: ("01", "02", "05", "03", "04"),
}
GROUPS = 5
GIGABYTES = 8
LOWER_LIMITS = {("02", 200_000): 2, ("05", 1_000_000): 2.5}  # in GB, by step and patients


def run() -> None:
    before: dict[str, tuple[int, Cost]] = {}
    for n, steps in STEPS.items():
        X, y, truth = cohorts.planted(0, GROUPS, n, steps=8, labs=20)
        with study((X, y)) as folder:
            for step in steps:
                cost = subpheno(folder, *COMMANDS[step])
                _show_cost(step, n, cost, before.get(step))
                before[step] = n, cost
            _show_recovery(folder, truth)
    with study((X, y)) as folder, released() as root:
        for step in ("01", "02", "05"):
            theirs = subpheno(folder, *COMMANDS[step], root=root)
            show_ratio(
                f"step {step}, {n:,} patients, beside the release", before[step][1], theirs, 1
            )


def _show_cost(step: str, n: int, cost: Cost, before: tuple[int, Cost] | None) -> None:
    limit = LOWER_LIMITS.get((step, n), GIGABYTES)
    target = f"under {limit} GB"
    met = cost.gigabytes < limit
    baseline = ""
    if before:
        size, earlier = before
        growth = cost.seconds / earlier.seconds
        baseline = f"{growth:.1f} times the time at {size:,}"
        target += f", {n // size} times"
        met = met and growth <= n / size
    show(f"step {step}, {n:,} patients", cost, baseline, target, met)


def _show_recovery(folder: Path, truth: np.ndarray) -> None:
    found = pd.read_csv(folder / "results/assignments.csv")["subphenotype"]
    show(
        f"groups, {len(truth):,} patients",
        f"k = {found.nunique()}, ARI {adjusted_rand_score(truth, found):.3f}",
        f"{GROUPS} planted groups",
    )
