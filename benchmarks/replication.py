"""A fresh fit in a second hospital against the frozen model, beside plain K-means."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks import cohorts
from benchmarks.measure import show, study, subpheno
from subpheno import FrozenModel, Subphenotyper
from subpheno.analysis.external.replication import Replication
from subpheno.analysis.validation.refits import same_kind
from subpheno.analysis.validation.simple_groupings import plain_kmeans
from subpheno.assignment.table import labels_of
from subpheno.method.latent import LatentClasses
from subpheno.method.preprocess import Scaler

PAIRS = {  # by source: the two cohorts' files
    "physionet2019": ("training_setA.tar.gz", "training_setB.tar.gz"),
    "physionet2012": ("set-a.tar.gz", "set-b.tar.gz"),
}
KS = (2, 3, 4, 5)
SEEDS = 3


def run(data: Path) -> None:
    for seed in range(SEEDS):
        _planted(seed)
    for source, (first, second) in PAIRS.items():
        with study() as folder:
            subpheno(folder, "cohort", source, data / source / first)
            subpheno(folder, "cohort", source, data / source / second, "--name", "new")
            subpheno(folder, "represent")
            subpheno(folder, "cluster")
            record = _replicate(folder)
            model = FrozenModel.load(folder / "results/model")
            X, first_y = pickle.loads((folder / "dataset/data.pkl").read_bytes())
            new, y = pickle.loads((folder / "dataset/new.pkl").read_bytes())
        ari = record["replication_ari"]
        k = record["k"]
        n_reproduced = sum(
            group["reading"] == Replication.FULL.value for group in record["replication"]
        )
        plain = f"plain K-means {_plain(X, new, k):.2f}"
        show(
            f"{source}, A to B, at the chosen k = {k}",
            f"{ari:.2f}; {n_reproduced} of {k} reproduced",
            plain,
            "0.50",
            ari >= 0.5,
        )
        frozen = model.estimator.assign(new)
        fresh = _refit(model.estimator, new, y).assignments_
        for other in sorted(set(KS) - {k}):
            ari = adjusted_rand_score(*(labels_of(table[f"k{other}"]) for table in (frozen, fresh)))
            show(
                f"{source}, A to B, k = {other}",
                f"{ari:.2f}",
                f"plain K-means {_plain(X, new, other):.2f}",
            )
        if source == "physionet2019":
            _disjoint_samples(X, first_y, new, y)


def _refit(model: Subphenotyper, X: np.ndarray, y: np.ndarray) -> Subphenotyper:
    """A fresh fit with the model's k and kind of group, as `--replicate` makes."""
    kind = same_kind(model.kind_, isinstance(model.consensus_, LatentClasses))
    k = model.n_clusters_
    return Subphenotyper(k, kind=kind, k_max=max(k, *KS)).fit(X, y, labels_only=True)


def _disjoint_samples(X: np.ndarray, y: np.ndarray, new: np.ndarray, new_y: np.ndarray) -> None:
    """Repeat the whole comparison, with the choice of k, in each half of both hospitals."""
    rng = np.random.default_rng(0)
    halves = [np.array_split(rng.permutation(len(cohort)), 2) for cohort in (X, new)]
    for i, (rows, new_rows) in enumerate(zip(*halves, strict=True), start=1):
        model = Subphenotyper().fit(X[rows], y[rows], labels_only=True)
        fresh = _refit(model, new[new_rows], new_y[new_rows])
        ari = adjusted_rand_score(model.predict(new[new_rows]), fresh.labels_)
        k = model.n_clusters_
        name = f"physionet2019, A to B, half {i} of each: {k} {model.kind_}"
        plain = f"plain K-means {_plain(X[rows], new[new_rows], k):.2f}"
        show(name, f"{ari:.2f}", plain, "0.50", ari >= 0.5)


def _replicate(folder: Path) -> dict[str, Any]:
    subpheno(folder, "assign", "dataset/new.pkl", "--replicate")
    return json.loads((folder / "results/external/new/comparison.json").read_text())


def _plain(X: np.ndarray, new: np.ndarray, k: int) -> float:
    """The ARI in the new cohort between plain K-means of the first cohort and of the new one."""
    both = np.concatenate([X, new])
    is_new = np.arange(len(both)) >= len(X)
    frozen = plain_kmeans(Scaler.fit(X).transform(both), is_new, k, 0)[is_new]
    fresh = plain_kmeans(Scaler.fit(new).transform(new), np.zeros(len(new), bool), k, 0)
    return adjusted_rand_score(frozen, fresh)


def _planted(seed: int) -> None:
    with study(cohorts.site(0, seed)) as folder:
        for name, other in (("data", False), ("new", True)):
            (folder / f"dataset/{name}.json").write_text(
                json.dumps(cohorts.site_description(other))
            )
        subpheno(folder, "represent", "--hidden_dims", *range(5, 13))
        subpheno(folder, "cluster")
        for groups, what in ((seed, "the same groups"), (seed + 100, "other groups")):
            (folder / "dataset/new.pkl").write_bytes(
                pickle.dumps(cohorts.site(1, groups, other=True))
            )
            record = _replicate(folder)
            ari = record["replication_ari"]
            conclusion = record["replication_conclusion"]
            goal = (
                ("0.90", ari >= 0.9) if groups == seed else ("do not replicate", conclusion == "no")
            )
            show(
                f"synthetic sites with {what}, seed {seed}", f'{ari:.2f}: "{conclusion}"', "", *goal
            )
