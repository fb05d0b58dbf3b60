"""Are the groups useful? Prognosis and contrast, beside other ways to split the same patients."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.method.kmeans import kmeans
from subpheno.method.preprocess import Scaler
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.report import Part, Picture, Table
from subpheno.report.style import BLUE, GREY, intervals, new_figure, shorten
from subpheno.sampling import interval, resampling_weights
from subpheno.store.clustering import Clustering
from subpheno.summaries import (
    level_summaries,
    most_correlated,
    normal_scores,
    patient_means,
    trajectory_summaries,
)
from subpheno.words import known, sentence_case, with_interval

MIN_TESTED = 10  # test patients with a lab, for it to count in lab R²
BOOSTED = 250  # summaries at most, for gradient boosting
OURS, PLAIN, LINEAR = "Subphenotypes", "Plain K-means", "K-means with a linear risk"
CONTRASTS = {"lab_r2": "level R²", "course_r2": "course R²"}


@dataclass(frozen=True)
class Scorer:
    """Scores groupings of development and test patients. A label below 0 is no group."""

    outcome: Outcome
    is_test: np.ndarray
    X: np.ndarray
    weights: np.ndarray  # [1 + resamples, test patients]

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """By measure: test patients' levels, or their changes and spreads."""
        course = trajectory_summaries(X := self.X[self.is_test])
        both = np.hstack([course["slope"], course["sd"]])
        return {"lab_r2": normal_scores(patient_means(X)), "course_r2": normal_scores(both)}

    def accuracies(self, score: np.ndarray) -> np.ndarray:
        scored = ~np.isnan(score := score[self.is_test])
        return self.outcome[self.is_test][scored].weighted_concordance(
            score[scored], self.weights[:, scored]
        )

    def measures(self, labels: np.ndarray, ordered: bool = False) -> dict[str, np.ndarray]:
        """Under each row of the weights. Development patients rank the groups, unless `ordered`."""
        found, fit = {}, ~self.is_test & (labels >= 0)
        if self.outcome.present:
            scores = pd.Series(
                self.outcome[fit].group_scores(labels[fit], max(labels.max(), 0) + 1)
            )
            score = labels if ordered else scores.fillna(scores.mean()).to_numpy()[labels]
            found[self.outcome.key] = self.accuracies(np.where(labels >= 0, score, np.nan))
        for name, summaries in self.summaries.items():
            shares = lab_r2(summaries, labels[self.is_test], self.weights)
            shares[1:] -= shares[1:].mean() - shares[0]  # repeated patients inflate a resample's R²
            found[name] = shares.clip(0)
        return found

    def table(self, splits: dict[str, np.ndarray], ordered: Collection[str] = ()) -> pd.DataFrame:
        """A row a method. `..._gain` is by how much the first method is ahead of it."""
        rows, found = [], {m: self.measures(labels, m in ordered) for m, labels in splits.items()}
        for method, labels in splits.items():
            tested = labels[self.is_test & (labels >= 0)]
            row = {"method": method, "groups": len(set(tested)), "patients": len(tested)}
            for name, first in next(iter(found.values())).items():
                own = found[method][name]
                row |= _with_ends(name, own) | _with_ends(f"{name}_gain", first - own)
            rows.append(row)
        return pd.DataFrame(rows)

    def added(self, method: str, base: np.ndarray, labels: np.ndarray) -> dict[str, object] | None:
        """How well a linear model of the [N, c] `base` ranks, without and with the groups."""
        complete = ~np.isnan(base).any(axis=1)
        if not (learnt := self.outcome[fit := complete & ~self.is_test]).varies:
            return None
        base = np.nan_to_num((base - base[fit].mean(axis=0)) / base[fit].std(axis=0).clip(1e-9))
        without, with_groups = (
            self.accuracies(
                np.where(complete, design @ learnt.linear_coefficients(design[fit]), np.nan)
            )
            for design in (base, np.column_stack([base, np.eye(labels.max() + 1)[labels]]))
        )
        return {
            "added_to": method,
            "patients": int((complete & self.is_test).sum()),
            f"{learnt.key}_without": without[0],
            f"{learnt.key}_with": with_groups[0],
        } | _with_ends("gain", with_groups - without)


def _with_ends(name: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval(values), strict=True))


def lab_r2(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row of weights: the share of variance in a column of normal `scores` that the groups
    explain, averaged over the columns."""
    seen = ~np.isnan(scores) & (labels >= 0)[:, None]
    usable = (seen.sum(axis=0) >= MIN_TESTED) & (
        pd.DataFrame(scores).where(seen).nunique() > 1
    ).to_numpy()
    if not usable.any():
        return np.full(len(weights), np.nan)
    z, seen = np.nan_to_num(scores[:, usable]), seen[:, usable]
    sums = [
        weights[:, own] @ np.hstack([seen[own], z[own], z[own] ** 2])
        for own in np.unique(labels[labels >= 0])[:, None] == labels
    ]
    n, total, squares = np.split(np.array(sums), 3, axis=2)  # [groups, weights, columns] each
    overall = total.sum(axis=0) ** 2 / n.sum(axis=0).clip(1)
    between = (total**2 / n.clip(1)).sum(axis=0) - overall
    return (between / (squares.sum(axis=0) - overall).clip(1e-12)).mean(axis=1)


def plain_kmeans(points: np.ndarray, is_test: np.ndarray, k: int, seed: int) -> np.ndarray:
    flat = points.reshape(len(points), -1).astype(np.float32)
    return kmeans(flat[~is_test], k, seed, n_init=10).predict(flat)


def risk_kmeans(
    inputs: np.ndarray, outcome: Outcome, is_test: np.ndarray, k: int, seed: int
) -> np.ndarray:
    """The common scale with no network: the inputs, and the score of a linear model with a
    slope on each side of the mean, since a lab can be too high or too low."""
    flat = inputs.reshape(len(inputs), -1)
    sides = np.column_stack([flat.clip(min=0), flat.clip(max=0)])
    score = sides @ outcome[~is_test].linear_coefficients(sides[~is_test], C=0.01)
    points = np.column_stack([flat / flat.shape[1] ** 0.5, 0.3 * score])
    return plain_kmeans(points, is_test, k, seed)


def boosted_risk(X: np.ndarray, outcome: Outcome, is_test: np.ndarray, seed: int) -> np.ndarray:
    """A score from gradient boosting on lab summaries, fitted on development patients."""
    summaries = np.concatenate(list(level_summaries(X).values()), axis=1)
    summaries = summaries[:, ~np.isnan(summaries[~is_test]).all(axis=0)]
    excess = outcome[~is_test].residuals[:, None]
    summaries = summaries[:, most_correlated(summaries[~is_test], excess, BOOSTED)]
    score = outcome[~is_test].fit_boosting(
        summaries[~is_test],
        learning_rate=0.03,
        max_iter=250,
        max_depth=4,
        min_samples_leaf=30,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    )
    return score(summaries)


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
    cohort, outcome, is_test = study.cohort, study.outcome[rows], study.split[rows] == "test"
    X, table, boosted = cohort.X[rows], cohort.table.iloc[rows], "Quantiles of boosted risk"
    scorer = Scorer(outcome, is_test, X, resampling_weights(cohort.unit[rows[is_test]], seed))
    inputs = Scaler.fit(X[~is_test]).transform(X)
    splits = {OURS: labels, PLAIN: plain_kmeans(inputs, is_test, k, seed)}
    if outcome[~is_test].varies:
        splits[LINEAR] = risk_kmeans(inputs, outcome, is_test, k, seed)
        splits[boosted] = quantile_groups(boosted_risk(X, outcome, is_test, seed), is_test, k)
    middle = clustering.voting_members[len(clustering.voting_members) // 2]
    alone = plain_kmeans(middle.representation(study)[rows], is_test, k, seed)
    splits[f"One network (hidden dimension {middle.n})"] = alone
    bases = {}
    if "kdigo_stage" in table:
        splits["KDIGO stage"] = stage = table["kdigo_stage"].fillna(-1).to_numpy(int)
        bases["KDIGO stage"] = np.where(stage[:, None] < 0, np.nan, np.eye(4)[stage])
    if "severity" in table:
        name, score = cohort.description.severity or "severity", table["severity"].to_numpy(float)
        splits[f"Quantiles of {name}"] = quantile_groups(score, ~is_test, k)
        bases[name] = score[:, None]
    if len(bases) == 2:
        bases[" and ".join(bases)] = np.column_stack(list(bases.values()))
    added = (scorer.added(name, base, labels) for name, base in bases.items())
    return scorer.table(splits, [boosted]), [row for row in added if row]


def measure_names(findings: dict[str, Any], outcome: Outcome) -> dict[str, str]:
    """By key: the measures that step 03 has for these groups."""
    names = {outcome.key: wording_of(outcome).measure} | CONTRASTS
    return {key: name for key, name in names.items() if known(findings["baselines"][0].get(key))}


def baselines_part(findings: dict[str, Any], outcome: Outcome) -> Part:
    names, rows = measure_names(findings, outcome), findings["baselines"]
    cells = [
        (row["method"], f"{row['patients']:,}", *(_estimate(row, key, ".3f") for key in names))
        for row in rows
    ]
    measures = (
        f"The {wording_of(outcome).measure} is how well the groups rank outcomes. "
        * outcome.present
        + (
            "Level R² is how much of the variance in patients' mean values they explain, and course R² "
            "how much of that in their changes and spreads. Intervals are 95%."
        )
    )
    aims = "Plain K-means aims at the levels alone." + outcome.present * (
        " Quantiles of risk aim at prognosis alone, and K-means with a linear risk at both, with "
        "no network."
    )
    headings = ["", "Test patients", *map(sentence_case, names.values())]
    title = "The groups beside simpler splits of the same test patients"
    return [
        Table(pd.DataFrame(cells, columns=headings), title, measures, name="baselines"),
        Picture("baselines", title, aims),
        *(_added(row, outcome) for row in findings["added_value"]),
    ]


def baseline_sentences(findings: dict[str, Any], outcome: Outcome) -> list[str]:
    names = measure_names(findings, outcome)
    lines = [
        f"{row['method']}: "
        f"{', '.join(f'{name} {_estimate(row, key)}' for key, name in names.items())}."
        for row in findings["baselines"]
    ]
    return [*lines, *(_added(row, outcome) for row in findings["added_value"])]


def _estimate(row: dict[str, Any], name: str, form: str = ".2f") -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def _added(row: dict[str, Any], outcome: Outcome) -> str:
    if not known(row["gain"]):
        return f"What the groups add to {row['added_to']} is not estimable."
    doubt = "" if row["gain_low"] > 0 or row["gain_high"] < 0 else ", which could be chance"
    before, after = (row[f"{outcome.key}_{end}"] for end in ("without", "with"))
    return (
        f"Added to {row['added_to']}, the groups take the {wording_of(outcome).measure} from {before:.2f} to "
        f"{after:.2f}: a change of {_estimate(row, 'gain', '+.3f')}{doubt}."
    )


def plot_baselines(table: pd.DataFrame, names: dict[str, str]) -> Figure:
    figure = new_figure(0.9 + 0.3 * len(table))
    grid = figure.subplots(1, max(len(names), 1), squeeze=False)[0]
    methods, colours = [shorten(m, 40) for m in table["method"]], [BLUE] + [GREY] * (len(table) - 1)
    for i, (axes, (key, name)) in enumerate(zip(grid, names.items(), strict=False)):
        values = table[[key, f"{key}_low", f"{key}_high"]]
        intervals(axes, [""] * len(table) if i else methods, values, colours, note="n/e")
        axes.axvline(0 if key in CONTRASTS else 0.5, c=GREY, lw=0.8, ls=":")
        axes.set_xlabel(f"{sentence_case(name)}, 95% interval")
        axes.locator_params("x", nbins=3)
    return figure
