"""Time and memory of the default steps from ten thousand to a million patients."""

from benchmarks import cohorts
from benchmarks.measure import Cost, python, show, study, subpheno

SIZES = (10_000, 100_000, 200_000, 1_000_000)
DENSE_SIZES = (5_000, 10_000, 20_000)
DENSE = """
import sys, numpy as np
from sklearn.cluster import KMeans
from subpheno.consensus.matrix import similarity
rng, n = np.random.default_rng(0), int(sys.argv[1])
group, noise = rng.integers(5, size=(n, 1)), rng.integers(5, size=(n, 60))
votes = np.where(rng.random((n, 60)) < 0.8, group, noise)
KMeans(5, n_init=1, random_state=0).fit(similarity(votes))
"""


def run() -> None:
    before: dict[str, tuple[int, Cost]] = {}
    for n in SIZES:
        with study(cohorts.planted(0, 5, n, steps=8, labs=20)[:2]) as folder:
            steps = {"01": ["represent"], "02": ["cluster"], "05": ["assign", "dataset/data.pkl"]}
            if n == SIZES[-1]:
                steps |= {"03": ["validate", "--resamples", "1"], "04": ["interpret"]}
            elif n == 200_000:
                del steps["05"]
            for step, command in steps.items():
                cost = subpheno(folder, *command)
                limit = 2 if (step, n) == ("02", 200_000) else 8
                target, met, baseline = f"under {limit} GB", cost.gigabytes < limit, ""
                if step in before:
                    size, earlier = before[step]
                    growth = cost.seconds / earlier.seconds
                    baseline = f"{growth:.1f} times the time at {size:,}"
                    target, met = f"{target}, {n // size} times", met and growth <= n / size
                show(f"step {step}, {n:,} patients", cost, baseline, target, met)
                if n != 200_000:
                    before[step] = n, cost
    with study() as folder:
        for n in DENSE_SIZES:
            show(f"dense matrix, one k, one start, {n:,} patients", python(folder, "-c", DENSE, n))
