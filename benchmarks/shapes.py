"""`subpheno run` on cohorts of other shapes, beside the release, and with each kind of outcome."""

from pathlib import Path
from typing import Any

from benchmarks import cohorts
from benchmarks.measure import ROOT, Cost, released, show, show_ratio, study, subpheno

SHAPES = ((300, 2, 3), (2_000, 6, 300), (500, 200, 10))  # patients, steps and features


def run() -> None:
    with released() as root:
        for shape in SHAPES:
            dataset = cohorts.cluster_free(7, "skewed", *shape)
            name = "{:,} patients, {} steps, {} features".format(*shape)
            show_ratio(name, _cost(dataset), _cost(dataset, root=root))
    X, times, group, _ = cohorts.trial(7, (1, 1, 1), 3_000)
    outcomes = {
        "binary": times[:, 0],
        "survival": times,
        "continuous": times[:, 1] + group,
        "none": None,
    }
    for kind, y in outcomes.items():
        show(f"3,000 patients, outcome: {kind}", _cost((X, y), "--outcome_type", kind))


def _cost(dataset: Any, *flags: str, root: Path = ROOT) -> Cost:
    with study(dataset) as folder:
        return subpheno(folder, "run", *flags, root=root)
