"""Are the groups useful? Group AUROC and lab R², beside other ways to split the same patients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import norm, rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from subpheno.analysis import Part, saved_pictures
from subpheno.method.outcome import weighted_aurocs
from subpheno.method.preprocess import Scaler, lab_summaries, patient_means
from subpheno.method.votes import kmeans
from subpheno.report import Table
from subpheno.report.style import BLUE, GREY, intervals, new_figure, shorten
from subpheno.report.words import known, with_interval
from subpheno.sampling import interval, resampling_weights
from subpheno.store.results import RESULTS, Clustering

MIN_TESTED = 10  # test patients with a lab, for it to count in lab R²


@dataclass(frozen=True)
class Scorer:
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
        if used.sum() < MIN_TESTED or np.ptp(lab[used]) == 0:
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


def risk_kmeans(
    inputs: np.ndarray, y: np.ndarray, is_test: np.ndarray, k: int, seed: int
) -> np.ndarray:
    """The common scale with no network: the inputs, and the log-odds of a logistic model with a
    slope on each side of the mean, since a lab can be too high or too low."""
    flat = inputs.reshape(len(inputs), -1)
    sides = np.column_stack([flat.clip(min=0), flat.clip(max=0)])
    model = LogisticRegression(C=0.01, max_iter=1000).fit(sides[~is_test], y[~is_test])
    points = np.column_stack([flat / flat.shape[1] ** 0.5, 0.3 * model.decision_function(sides)])
    return plain_kmeans(points, is_test, k, seed)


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


def compare_baselines(
    clustering: Clustering, rows: np.ndarray, seed: int
) -> tuple[pd.DataFrame, list[dict[str, object]]]:
    study, k, labels = clustering.study, clustering.k, clustering.labels[rows]
    cohort, y, is_test = study.cohort, study.y[rows], study.split[rows] == "test"
    weights = resampling_weights(cohort.unit[rows[is_test]], seed)
    scorer = Scorer(y, is_test, patient_means(cohort.X[rows]), weights)
    risk = quantile_groups(boosted_risk(cohort.X[rows], y, is_test, seed), is_test, k)
    inputs = Scaler.fit(cohort.X[rows[~is_test]]).transform(cohort.X[rows])
    voting = clustering.voting_members
    middle = voting[len(voting) // 2]
    alone = plain_kmeans(middle.representation(study)[rows], is_test, k, seed)
    baselines = [
        scorer.row("Subphenotypes", labels),
        scorer.row("Plain K-means", plain_kmeans(inputs, is_test, k, seed)),
        scorer.row("K-means with a logistic risk", risk_kmeans(inputs, y, is_test, k, seed)),
        scorer.row("Quantiles of boosted risk", risk, score=risk.astype(float)),
        scorer.row(f"One representation (n = {middle.n})", alone),
    ]
    known, table = {}, cohort.table.iloc[rows]
    if "kdigo_stage" in table:
        stage = table["kdigo_stage"].fillna(-1).to_numpy(int)
        baselines.append(scorer.row("KDIGO stage", stage))
        known["KDIGO stage"] = np.where(stage[:, None] < 0, np.nan, np.eye(4)[stage])
    if "severity" in table:
        name, score = cohort.description.severity or "severity", table["severity"].to_numpy(float)
        baselines.append(scorer.row(f"Quantiles of {name}", quantile_groups(score, ~is_test, k)))
        known[name] = score[:, None]
    if len(known) == 2:
        known[" and ".join(known)] = np.column_stack(list(known.values()))
    added = (scorer.added(name, base, labels) for name, base in known.items())
    return pd.DataFrame(baselines), [row for row in added if row]


def baselines_part(findings: dict[str, Any]) -> Part:
    measures = (
        "Group AUROC is how well the groups rank outcomes, and lab R² how much of the variance in "
        "patients' mean labs they explain. Useful strata need both. Groups that differ in course "
        "alone have a lab R² near 0."
    )
    aims = (
        "Risk quantiles aim at prognosis alone, and plain K-means at the labs' levels alone. "
        "K-means with a logistic risk aims at both, with no network."
    )
    return [
        baselines_table(findings["baselines"], measures),
        *saved_pictures(RESULTS, {"baselines": aims}),
        *map(_added, findings["added_value"]),
    ]


def baseline_sentences(findings: dict[str, Any]) -> list[str]:
    lines = [
        f"{row['method']}: group AUROC {_estimate(row, 'auroc')}, "
        f"lab R² {_estimate(row, 'lab_r2')}."
        for row in findings["baselines"]
    ]
    return [*lines, *map(_added, findings["added_value"])]


def _estimate(row: dict[str, Any], name: str, form: str = ".2f") -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def _added(row: dict[str, Any]) -> str:
    if not known(row["gain"]):
        return f"What the groups add to {row['added_to']} is not estimable."
    doubt = "" if row["gain_low"] > 0 or row["gain_high"] < 0 else ", which could be chance"
    return (
        f"Added to {row['added_to']}, the groups take AUROC from {row['auroc_without']:.2f} to "
        f"{row['auroc_with']:.2f}: a change of {_estimate(row, 'gain', '+.3f')}{doubt}."
    )


def baselines_table(rows: list[dict[str, Any]], caption: str) -> Table:
    cells = [
        (
            row["method"],
            f"{row['patients']:,}",
            *(_estimate(row, name, ".3f") for name in ("auroc", "lab_r2")),
        )
        for row in rows
    ]
    return Table(
        pd.DataFrame(cells, columns=["", "Test patients", "Group AUROC", "Lab R²"]), caption
    )


def plot_baselines(table: pd.DataFrame) -> Figure:
    figure = new_figure(1.2 + 0.3 * len(table))
    left, right = figure.subplots(1, 2)
    names, colours = (
        table["method"].map(lambda name: shorten(name, 40)),
        [BLUE] + [GREY] * (len(table) - 1),
    )
    intervals(left, names, table[["auroc", "auroc_low", "auroc_high"]], colours)
    intervals(right, names, table[["lab_r2", "lab_r2_low", "lab_r2_high"]], colours)
    left.axvline(0.5, c=GREY, lw=0.8, ls=":")
    left.set_xlabel("Group AUROC: prognosis")
    right.set(xlabel="Lab R²: contrast in the labs", yticklabels=[], xlim=(0, None))
    right.locator_params("x", nbins=4)
    figure.suptitle("The groups beside other splits of the same test patients, with 95% intervals")
    return figure
