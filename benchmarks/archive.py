"""Real series with true classes, from the UEA archive: no outcome, and k is given."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import show
from subpheno import Subphenotyper

PUBLISHED_DTW = {"BasicMotions": 0.51, "ERing": 0.77, "RacketSports": 0.40}


def run(data: Path) -> None:
    scores = []
    for name, published in PUBLISHED_DTW.items():
        X, classes = _read(data / "uea", name)
        k = len(set(classes))
        model = Subphenotyper(k).fit(X)
        scores.append(adjusted_rand_score(classes, model.labels_))
        found = f"{scores[-1]:.2f} ({model.kind_})"
        show(f"{name}, {len(X)} series, k = {k}", found, f"DTW K-means {published:.2f}")
    mean = np.mean(scores)
    target = np.mean(list(PUBLISHED_DTW.values()))
    show("mean ARI", f"{mean:.3f}", f"DTW K-means {target:.2f}", f"{target:.2f}", mean >= target)


def _read(folder: Path, name: str) -> tuple[np.ndarray, list[Any]]:
    packed = folder / f"{name}.npz"
    if packed.exists():
        arrays = np.load(packed)
        return arrays["X"], arrays["y"].tolist()
    files = sorted(folder.glob(f"{name}_*.ts"))
    lines = [line for file in files for line in file.read_text().splitlines()]
    rows = [line.split(":") for line in lines if line and line[0] not in "#@"]
    X = np.array([[channel.split(",") for channel in row[:-1]] for row in rows], float)
    return X.transpose(0, 2, 1), [row[-1] for row in rows]
