"""Eight clinical datasets with known classes: no outcome, and k is given."""

from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import show
from benchmarks.mixtures import PEERS, peer_labels
from subpheno import Subphenotyper

TARGET = 0.55


def run(data: Path) -> None:
    files = sorted((data / "labelled").glob("*.npz"))
    table = pd.DataFrame(Parallel(-1)(delayed(_score)(file) for file in files))
    for _, row in table.iterrows():
        show(row["name"], f"{row['ours']:.2f} ({row['kind']})", _peers(row))
    means = table.mean(numeric_only=True)
    show("mean ARI", f"{means['ours']:.3f}", _peers(means), str(TARGET), means["ours"] >= TARGET)


def _score(file: Path) -> dict[str, object]:
    arrays = np.load(file)
    X = arrays["X"]
    truth = arrays["truth"]
    k = len(np.unique(truth))
    model = Subphenotyper(k, n_jobs=1).fit(X, labels_only=True)
    found = {"ours": model.labels_} | peer_labels(X, np.ones(len(X), bool), k, seed=0)
    scores = {name: adjusted_rand_score(truth, labels) for name, labels in found.items()}
    return scores | {"name": f"{file.stem}, {len(X):,} patients, k = {k}", "kind": model.kind_}


def _peers(scores: pd.Series) -> str:
    return "; ".join(f"{peer} {scores[peer]:.2f}" for peer in PEERS)
