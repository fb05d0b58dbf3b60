"""How often the method calls a smooth cloud clustered, and finds clusters that were planted."""

from collections import Counter
from functools import partial

from joblib import Parallel, delayed

from benchmarks import cohorts
from benchmarks.measure import fit_and_judge, show

COHORTS = 20
MEMBERS = range(5, 13)  # to keep it short


def run() -> None:
    judge = delayed(partial(fit_and_judge, hidden_dims=MEMBERS))
    for shapes in (cohorts.SHAPES[:3], cohorts.SHAPES[3:5], cohorts.SHAPES[5:]):
        seeds = range(COHORTS)
        found = Parallel(-1)(
            judge(*cohorts.cluster_free(s, shapes[s % len(shapes)])) for s in seeds
        )
        free = Counter(verdict for _, _, verdict in found)
        counted = ", ".join(
            f"{free[name]} {name}" for name in ("clusters", "continuum", "undecided")
        )
        name = f"{COHORTS} cluster-free cohorts: {', '.join(shapes)}"
        show(name, counted, "", "2 clusters at most", free["clusters"] <= 2)
    ks = [3 + seed % 4 for seed in range(COHORTS)]
    found = Parallel(-1)(judge(*cohorts.planted(seed, k)[:2]) for seed, k in enumerate(ks))
    right = sum(result[1:] == (k, "clusters") for result, k in zip(found, ks, strict=True))
    name = f"{COHORTS} cohorts with 3 to 6 planted groups"
    show(name, f"{right} clusters with the right k", "", "17", right >= 17)
