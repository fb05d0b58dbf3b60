"""A class that is planted in PhysioNet 2012: the Jaccard index of the group most like it."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import jaccard_score

from benchmarks import overlapping
from benchmarks.measure import fit_and_judge, held_out, physionet2012, show
from benchmarks.mixtures import PEERS, peer_labels

KIND_NAMES = {"level": "level", "course": "trajectory"}
SEEDS = range(5)
TARGET = 0.75


def run(data: Path) -> None:
    X, y = physionet2012(data)
    runs = [(kind, seed) for kind in KIND_NAMES for seed in SEEDS]
    table = pd.DataFrame(Parallel(-1)(delayed(_score)(X, y, *arguments) for arguments in runs))
    for kind, rows in table.groupby("kind", sort=False):
        each = ", ".join(f"{value:.2f}" for value in rows["ours"])
        show(
            f"a class that differs in {KIND_NAMES[kind]}",
            f"{rows['ours'].mean():.2f} ({each})",
            _peers(rows),
        )
    mean = table["ours"].mean()
    show("mean Jaccard index", f"{mean:.3f}", _peers(table), str(TARGET), mean >= TARGET)


def _score(X: np.ndarray, y: np.ndarray, kind: str, seed: int) -> dict[str, object]:
    X, is_member = overlapping.spiked(X, kind, seed)
    test = held_out(y)
    found = {"ours": fit_and_judge(X, y).labels} | peer_labels(X, ~test, 2, seed)
    scores: dict[str, object] = {"kind": kind}
    for name, labels in found.items():
        groups = np.unique(labels[test])
        scores[name] = max(jaccard_score(is_member[test], labels[test] == g) for g in groups)
    return scores


def _peers(rows: pd.DataFrame) -> str:
    return "; ".join(f"{peer} {rows[peer].mean():.2f}" for peer in PEERS)
