"""How often a cohort without groups is said to have them, and planted clusters are found."""

from collections import Counter
from functools import partial

from joblib import Parallel, delayed

from benchmarks import cohorts
from benchmarks.measure import fit_and_judge, show

SEEDS = range(100, 120)
HIDDEN_DIMS = range(5, 13)  # eight networks, to keep it short
VERDICTS = ("clusters", "classes", "continuum", "undecided")
MAX_FALSE = 2
WITHOUT_TARGET = ("one peak", "flat-topped")  # continua whose density is far from bell-shaped


def run() -> None:
    judge = delayed(partial(fit_and_judge, hidden_dims=HIDDEN_DIMS))
    for shape in cohorts.SHAPES:
        results = Parallel(-1)(judge(*cohorts.cluster_free(seed, shape)) for seed in SEEDS)
        counts = Counter(result.verdict for result in results)
        in_step_02 = sum(result.kind != "strata" for result in results)
        measured = ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS)
        measured += f"; step 02 chose clusters or classes in {in_step_02}"
        name = f"{len(SEEDS)} cohorts without groups: {shape}"
        if shape in WITHOUT_TARGET:
            show(name, measured)
        else:
            n_false = max(in_step_02, counts["clusters"] + counts["classes"])
            show(name, measured, "", f"{MAX_FALSE} at most", n_false <= MAX_FALSE)

    ks = [3 + seed % 4 for seed in range(20)]
    results = Parallel(-1)(judge(*cohorts.planted(seed, k)[:2]) for seed, k in enumerate(ks))
    n_right = sum(r.k == k and r.verdict == "clusters" for r, k in zip(results, ks, strict=True))
    name = f"{len(ks)} cohorts with 3 to 6 planted groups"
    show(name, f"{n_right} clusters with the right k", "", "17", n_right >= 17)
