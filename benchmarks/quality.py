"""Refit ARI, seed ARI, group AUROC and level R² on PhysioNet 2012 test patients."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import held_out, physionet2012, show
from benchmarks.mixtures import PEERS, peer_labels
from subpheno import Subphenotyper
from subpheno.analysis.validation.refits import reduced_ensemble
from subpheno.analysis.validation.scoring import Scorer
from subpheno.analysis.validation.simple_groupings import (
    boosted_risk,
    plain_kmeans,
    quantile_groups,
    risk_kmeans,
)
from subpheno.assignment.table import labels_of
from subpheno.method.preprocess import Scaler
from subpheno.outcomes.binary import Binary
from subpheno.parameters import VIEWS
from subpheno.sampling import draw_folds
from subpheno.settings.fitting import RepresentSettings

SEEDS = (0, 1, 2)
KS = (3, 5, 7)
N_REPEATS = 4
REFIT_KS = (3, 4, 5)


def run(data: Path) -> None:
    X, y = physionet2012(data)
    development = np.flatnonzero(~held_out(y))
    fits = []
    for repeat in range(N_REPEATS):
        fold = draw_folds(y[development], development, 2, repeat)
        fits += [(development[fold == i], 10 + 2 * repeat + i) for i in (0, 1)]
    fits += [(development, seed) for seed in SEEDS]
    runs = pd.DataFrame(Parallel(-1)(delayed(_labels)(X, y, *fit) for fit in fits))
    _refits(runs[: 2 * N_REPEATS], held_out(y))
    _whole(runs[2 * N_REPEATS :], X, y)
    _classes(X, y, [rows for rows, _ in fits[: 2 * N_REPEATS]])


def _classes(X: np.ndarray, y: np.ndarray, halves: list[np.ndarray]) -> None:
    """The refit ARI of `--groups classes`, at the k that the development patients choose."""
    test = held_out(y)
    k = Subphenotyper(kind="classes").fit(X[~test], labels_only=True).n_clusters_
    labels = defaultdict(list)
    for seed, rows in enumerate(halves):
        model = Subphenotyper(k, kind="classes", k_max=k, random_state=seed)
        labels["ours"].append(model.fit(X[rows], labels_only=True).predict(X))
        for peer, found in peer_labels(X, np.isin(np.arange(len(X)), rows), k, seed).items():
            labels[peer].append(found)
    ari = {
        name: _ari(zip(fits[::2], fits[1::2], strict=True), test) for name, fits in labels.items()
    }
    peers = "; ".join(f"{peer} {ari[peer]:.2f}" for peer in PEERS)
    name = f"refit ARI of classes, at the chosen k = {k}"
    show(name, f"{ari['ours']:.2f}", peers, "0.70", ari["ours"] >= 0.7)


def _labels(X: np.ndarray, y: np.ndarray, rows: np.ndarray, seed: int) -> dict[Any, np.ndarray]:
    """By method and k: everyone's labels after a fit on `rows`."""
    model = Subphenotyper(kind="strata", random_state=seed, n_jobs=1)
    model.fit(X[rows], y[rows], labels_only=True)
    assigned = model.assign(X)
    others = ~np.isin(np.arange(len(y)), rows)
    inputs = Scaler.fit(X[rows]).transform(X)
    found = {}
    few = reduced_ensemble(model.set_params(hidden_dims=RepresentSettings.hidden_dims), list(VIEWS))
    quick = few.fit(X[rows], y[rows], labels_only=True).assign(X)
    for k in {*KS, *REFIT_KS}:
        found["few", k] = labels_of(quick[f"k{k}"])
        found["ours", k] = labels_of(assigned[f"k{k}"])
        found["ours", k][rows] = labels_of(model.assignments_[f"k{k}"])
        found["plain", k] = plain_kmeans(inputs, others, k, seed)
        found["linear", k] = risk_kmeans(inputs, Binary(y), others, k, seed)
    return found


def _refits(runs: pd.DataFrame, test: np.ndarray) -> None:
    def by_k(method: str) -> list[float]:
        columns = [list(runs[method, k]) for k in REFIT_KS]
        return [_ari(zip(fits[::2], fits[1::2], strict=True), test) for fits in columns]

    ours, plain, linear = map(by_k, ("ours", "plain", "linear"))
    show(
        "refit ARI, k = 3, 4 and 5",
        f"{np.mean(ours):.3f} ({', '.join(f'{ari:.2f}' for ari in ours)})",
        f"plain K-means {np.mean(plain):.3f}; with a linear risk {np.mean(linear):.3f}",
        "0.60",
        bool(np.mean(ours) >= 0.6),
    )
    show("the same with step 03's eight networks", f"{np.mean(by_k('few')):.3f}")


def _whole(runs: pd.DataFrame, X: np.ndarray, y: np.ndarray) -> None:
    test = held_out(y)
    scorer = Scorer(Binary(y), test, X, np.ones((2, test.sum())))
    risks = [boosted_risk(X, Binary(y), test, seed) for seed in SEEDS]
    for k in KS:
        rows = [
            scorer.table({m: labels}) for m in ("ours", "plain", "linear") for labels in runs[m, k]
        ]
        quantiles = [quantile_groups(risk, test, k) for risk in risks]
        rows += [scorer.table({"risk": labels}, ["risk"]) for labels in quantiles]
        means = pd.concat(rows).groupby("method").mean()
        auroc = means["auroc"]
        r2 = means["lab_r2"]
        ari, plain = (_ari(itertools.combinations(runs[m, k], 2), test) for m in ("ours", "plain"))
        show(f"seed ARI, k = {k}", f"{ari:.3f}", f"plain K-means {plain:.3f}", "0.88", ari >= 0.88)
        show(
            f"group AUROC, k = {k}",
            f"{auroc['ours']:.3f}",
            f"risk quantiles {auroc['risk']:.3f}; plain K-means {auroc['plain']:.3f}",
            *(("within 0.03", auroc["ours"] >= auroc["risk"] - 0.03) if k > 3 else ()),
        )
        show(
            f"level R², k = {k}",
            f"{r2['ours']:.3f} ({r2['ours'] / r2['plain']:.0%})",
            f"plain K-means {r2['plain']:.3f}; risk quantiles {r2['risk']:.3f}",
            *(("80%", r2["ours"] >= 0.8 * r2["plain"]) if k > 3 else ()),
        )
        ahead = auroc["ours"] >= auroc["linear"] or r2["ours"] >= r2["linear"]
        show(
            f"both, k = {k}",
            f"{auroc['ours']:.3f} and {r2['ours']:.3f}",
            f"K-means with a linear risk {auroc['linear']:.3f} and {r2['linear']:.3f}",
            *(("ahead on one", ahead) if k > 3 else ()),
        )


def _ari(pairs: Iterable[tuple[np.ndarray, np.ndarray]], test: np.ndarray) -> float:
    return float(np.mean([adjusted_rand_score(a[test], b[test]) for a, b in pairs]))
