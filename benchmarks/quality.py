"""Seed ARI, group AUROC and lab R² on PhysioNet 2012 test patients, over three seeds."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.measure import show, study, subpheno
from subpheno.analysis.baselines import Scorer, boosted_risk, plain_kmeans, quantile_groups
from subpheno.method.preprocess import Scaler, patient_means

SEEDS, KS = (0, 1, 2), (3, 5, 7)


def run(data: Path) -> None:
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", data / "physionet2012")
        X, y = pickle.loads((folder / "dataset/data.pkl").read_bytes())
        runs = []
        for seed in SEEDS:
            subpheno(folder, "represent", "--seed", seed)
            subpheno(folder, "cluster", "--seed", seed)
            runs.append(pd.read_csv(folder / "results/assignments.csv"))
    split = runs[0]["split"].to_numpy()
    is_test, inputs = split == "test", Scaler.fit(X[split == "train"]).transform(X)
    scorer = Scorer(y, is_test, patient_means(X), np.ones((2, is_test.sum())))
    risks = [boosted_risk(X, y, is_test, seed) for seed in SEEDS]
    for k in KS:
        ours = [table[f"k{k}"].str[1:].astype(int).to_numpy() - 1 for table in runs]
        plain = [plain_kmeans(inputs, is_test, k, seed) for seed in SEEDS]
        quantiles = [quantile_groups(risk, is_test, k) for risk in risks]
        rows = [scorer.row("ours", labels) for labels in ours] + [
            scorer.row("plain", labels) for labels in plain
        ]
        rows += [scorer.row("risk", labels, labels.astype(float)) for labels in quantiles]
        means = pd.DataFrame(rows).groupby("method").mean()
        auroc, r2 = means["auroc"], means["lab_r2"]
        ari, plain_ari = (
            _seed_ari([labels[is_test] for labels in method]) for method in (ours, plain)
        )
        show(
            f"seed ARI, k = {k}", f"{ari:.3f}", f"plain K-means {plain_ari:.3f}", "0.90", ari >= 0.9
        )
        close = ("within 0.03", auroc["ours"] >= auroc["risk"] - 0.03) if k > 3 else ()
        show(
            f"group AUROC, k = {k}",
            f"{auroc['ours']:.3f}",
            f"risk quantiles {auroc['risk']:.3f}; plain K-means {auroc['plain']:.3f}",
            *close,
        )
        enough = ("80%", r2["ours"] >= 0.8 * r2["plain"]) if k > 3 else ()
        show(
            f"lab R², k = {k}",
            f"{r2['ours']:.3f} ({r2['ours'] / r2['plain']:.0%})",
            f"plain K-means {r2['plain']:.3f}; risk quantiles {r2['risk']:.3f}",
            *enough,
        )


def _seed_ari(runs: list[np.ndarray]) -> float:
    return float(np.mean([adjusted_rand_score(a, b) for a, b in itertools.combinations(runs, 2)]))
