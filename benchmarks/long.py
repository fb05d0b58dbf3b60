"""Steps 01, 02 and `05 --over_time` on long series, beside the release in the same run."""

from benchmarks import cohorts
from benchmarks.measure import ROOT, released, show_ratio, study, subpheno

N_PATIENTS = 1_000
N_STEPS = 180
COMMANDS = {
    "step 01": ["represent"],
    "step 02": ["cluster"],
    "step 05 --over_time": ["assign", "dataset/data.pkl", "--over_time"],
}
TARGET = 3.0


def run() -> None:
    X, y, _ = cohorts.planted(7, 3, N_PATIENTS, steps=N_STEPS, labs=5)
    sides = []
    with released() as release:
        for root in (ROOT, release):
            with study((X, y)) as folder:
                sides.append([subpheno(folder, *flags, root=root) for flags in COMMANDS.values()])
    size = f"{N_PATIENTS:,} patients with {N_STEPS} time steps"
    for name, ours, theirs in zip(COMMANDS, *sides, strict=True):
        show_ratio(f"{name}, {size}", ours, theirs)
    our_total, their_total = (sum(cost.seconds for cost in side) for side in sides)
    show_ratio("the three together", our_total, their_total, TARGET)
