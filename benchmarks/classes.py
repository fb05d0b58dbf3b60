"""Classes that overlap, with k not given: the ARI as a share of the best that is possible."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks import overlapping
from benchmarks.measure import fit_and_judge, held_out, show
from benchmarks.mixtures import PEERS, peer_labels

SEEDS = (0, 1, 2)
TARGETS = {3: 0.85, 4: 0.93}  # by distance


def run() -> None:
    table = _run_cohorts(2_000, SEEDS)
    for (distance, kind), rows in table.groupby(["distance", "kind"], sort=False):
        _show(f"{kind}, distance {distance}", rows)
    for distance, rows in table.groupby("distance"):
        _show(f"2,000 patients, distance {distance}", rows, TARGETS[distance])
    n_right = table["right_k"].sum()
    show("2,000 patients: the right k", f"{n_right} of {len(table)}", "", "20", n_right >= 20)
    for n, seeds in ((500, SEEDS), (20_000, SEEDS[:1])):
        for distance, rows in _run_cohorts(n, seeds).groupby("distance"):
            _show(f"{n:,} patients, distance {distance}", rows)


def _run_cohorts(n: int, seeds: tuple[int, ...]) -> pd.DataFrame:
    runs = [(kind, d, n, seed) for d in TARGETS for kind in overlapping.SHARES for seed in seeds]
    return pd.DataFrame(Parallel(-1)(delayed(_score)(*arguments) for arguments in runs))


def _score(kind: str, distance: int, n: int, seed: int) -> dict[str, object]:
    """The ARI of each method in the test patients of one cohort."""
    X, y, truth, best = overlapping.cohort(kind, distance, n, seed)
    test = held_out(y)
    true_k = len(np.unique(truth))
    labels, k, _, verdict = fit_and_judge(X, y)
    found = {"ours": labels, "best": best} | peer_labels(X, ~test, true_k, seed)
    scores = {name: adjusted_rand_score(truth[test], found[name][test]) for name in found}
    return scores | {
        "kind": kind,
        "distance": distance,
        "right_k": k == true_k,
        "confirmed": verdict in ("classes", "clusters"),
    }


def _show(name: str, rows: pd.DataFrame, target: float | None = None) -> None:
    best = rows["best"].mean()
    share = rows["ours"].mean() / best
    measured = (
        f"{rows['ours'].mean():.2f}, or {share:.1%} of {best:.2f}; right k {rows['right_k'].sum()} "
        f"and confirmed {rows['confirmed'].sum()} of {len(rows)}"
    )
    peers = "; ".join(f"{peer} {rows[peer].mean():.2f}" for peer in PEERS)
    if target is None:
        show(name, measured, peers)
    else:
        show(name, measured, peers, f"{target:.0%}", share >= target)
