"""Group AUROC and lab R² on test patients, beside other ways to split the same patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from subpheno.consensus.kmeans import kmeans
from subpheno.preprocess import lab_summaries
from subpheno.statistics.discrimination import interval, weighted_aurocs

MIN_MEASURED = 10  # test patients with a lab, for it to count in lab R²


@dataclass(frozen=True)
class Judge:
    """Scores groupings of development and test patients. A label below 0 is no group."""

    y: np.ndarray
    is_test: np.ndarray
    means: np.ndarray  # [N, F] of each patient's labs
    weights: np.ndarray  # [1 + resamples, test patients]

    def aurocs(self, score: np.ndarray) -> np.ndarray:
        known = ~np.isnan(score[self.is_test])
        y, score = self.y[self.is_test][known], score[self.is_test][known]
        return weighted_aurocs(y, score, self.weights[:, known])

    def development_rate(self, labels: np.ndarray) -> np.ndarray:
        """[N] the outcome's rate among the development patients of each patient's group."""
        seen = pd.Series(self.y[~self.is_test]).groupby(labels[~self.is_test]).mean()
        rate = seen.reindex(labels).fillna(self.y[~self.is_test].mean()).to_numpy()
        return np.where(labels >= 0, rate, np.nan)

    def row(
        self, method: str, labels: np.ndarray, score: np.ndarray | None = None
    ) -> dict[str, object]:
        auroc = interval(self.aurocs(self.development_rate(labels) if score is None else score))
        tested = labels[self.is_test]
        shares = lab_r2(self.means[self.is_test], tested, self.weights)
        shares[1:] -= shares[1:].mean() - shares[0]  # repeated patients inflate a resample's R²
        r2 = interval(shares.clip(0))
        names = ["auroc", "auroc_low", "auroc_high", "lab_r2", "lab_r2_low", "lab_r2_high"]
        sizes = {"groups": len(set(tested[tested >= 0])), "patients": int((tested >= 0).sum())}
        return {"method": method} | sizes | dict(zip(names, (*auroc, *r2), strict=True))

    def added(self, method: str, base: np.ndarray, labels: np.ndarray) -> dict[str, object] | None:
        """Test AUROC of a logistic model of the [N, c] `base`, without and with the groups."""
        known = ~np.isnan(base).any(axis=1)
        fit = known & ~self.is_test
        if len(set(self.y[fit])) < 2:
            return None
        base = np.nan_to_num((base - base[fit].mean(axis=0)) / base[fit].std(axis=0).clip(1e-9))
        results = []
        for design in (base, np.column_stack([base, np.eye(labels.max() + 1)[labels]])):
            model = LogisticRegression(max_iter=1000).fit(design[fit], self.y[fit])
            results.append(self.aurocs(np.where(known, model.decision_function(design), np.nan)))
        gain = dict(
            zip(("gain", "gain_low", "gain_high"), interval(results[1] - results[0]), strict=True)
        )
        patients = int((known & self.is_test).sum())
        return {
            "added_to": method,
            "patients": patients,
            "auroc_without": results[0][0],
            "auroc_with": results[1][0],
        } | gain


def lab_r2(means: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of weights: the share of variance in a lab's normal scores that the groups
    explain, averaged over labs."""
    shares = []
    for lab in means.T:
        used = ~np.isnan(lab) & (labels >= 0)
        if used.sum() < MIN_MEASURED or np.ptp(lab[used]) == 0:
            continue
        z = norm.ppf(rankdata(lab[used]) / (used.sum() + 1))
        hot = np.eye(labels.max() + 1)[labels[used]]
        sums = weights[:, used] @ np.column_stack([z**2, hot, hot * z[:, None]])
        n, total = np.split(sums[:, 1:], 2, axis=1)
        overall = total.sum(axis=1) ** 2 / n.sum(axis=1).clip(1)
        between = (total**2 / n.clip(1)).sum(axis=1) - overall
        shares.append(between / (sums[:, 0] - overall).clip(1e-12))
    return np.mean(shares, axis=0) if shares else np.full(len(weights), np.nan)


def plain_kmeans(points: np.ndarray, is_test: np.ndarray, k: int, seed: int) -> np.ndarray:
    flat = points.reshape(len(points), -1)
    return kmeans(flat[~is_test], k, seed, n_init=10).predict(flat)


def boosted_risk(X: np.ndarray, y: np.ndarray, is_test: np.ndarray, seed: int) -> np.ndarray:
    """Log-odds from gradient boosting on lab summaries, fitted on development patients."""
    summaries = np.concatenate(list(lab_summaries(X).values()), axis=1)
    summaries = summaries[:, ~np.isnan(summaries[~is_test]).all(axis=0)]
    model = HistGradientBoostingClassifier(
        learning_rate=0.03,
        max_iter=250,
        max_depth=4,
        min_samples_leaf=30,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    )
    return model.fit(summaries[~is_test], y[~is_test]).decision_function(summaries)


def quantile_groups(score: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    """k groups of about equal size among the rows `among`, and -1 where there is no score."""
    known = ~np.isnan(score)
    if not (known & among).any():
        return np.full(len(score), -1)
    edges = np.quantile(score[known & among], np.arange(1, k) / k)
    return np.where(known, np.searchsorted(edges, score), -1)
