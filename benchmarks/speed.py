"""Every step and call on PhysioNet 2012, beside the release in the same run."""

import json
import pickle
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import ROOT, python, released, show, show_ratio, study, subpheno

ROUNDS = 3  # the two versions take turns, and each figure is a median
STEPS = {
    "step 01": ["represent"],
    "step 02": ["cluster"],
    "step 03": ["validate"],
    "step 04": ["interpret"],
    "step 05": ["assign", "dataset/data.pkl"],
}
TARGETS = {"steps 01 to 05": 1.25}
PREDICT = """
import json, pickle, statistics, timeit
from subpheno import FrozenModel
model, X = FrozenModel.load("results/model"), pickle.load(open("dataset/data.pkl", "rb"))[0]
times = [timeit.repeat(lambda: model.predict(X[:n]), number=1, repeat=5) for n in (1, 5000)]
json.dump(list(map(statistics.median, times)), open("times.json", "w"))
"""


def run(data: Path) -> None:
    with released() as root:
        rounds = [(_times(data, root), _times(data, ROOT)) for _ in range(ROUNDS)]
    theirs, ours = (
        {name: sorted(found[name] for found in side)[ROUNDS // 2] for name in side[0]}
        for side in zip(*rounds, strict=True)
    )
    for name, cost in ours.items():
        show_ratio(name, cost, theirs[name], TARGETS.get(name))
    ratios = (old["steps 01 to 05"] / new["steps 01 to 05"] for old, new in rounds)
    show("steps 01 to 05, each round", ", ".join(f"{ratio:.2f}x" for ratio in ratios))


def _times(data: Path, root: Path) -> dict[str, Any]:
    with study() as folder:
        command = partial(subpheno, folder, root=root)
        found: dict[str, Any] = {
            "step 00": command("cohort", "physionet2012", data / "physionet2012")
        }
        found |= {name: command(*arguments) for name, arguments in STEPS.items()}
        found["steps 01 to 05"] = sum(found[name].seconds for name in STEPS)
        python(folder, "-c", PREDICT, root=root)
        found["predict, 1 patient"], found["predict, 5,000"] = json.loads(
            (folder / "times.json").read_text()
        )
        X, _ = pickle.loads((folder / "dataset/data.pkl").read_bytes())
        (folder / "one.pkl").write_bytes(pickle.dumps(X[:1]))
        found["step 05, 1 patient"] = command("assign", "one.pkl")
        for flag in ("--over_time", "--replicate"):
            found[f"step 05 {flag}"] = command(*STEPS["step 05"], flag)
        found["another --k"] = command("cluster", "--k", 5)
    return found
