"""The coverage of every 95% interval and the size of every test, where the true effect is known.

Each patient has a frailty that their stays share, and a covariate that strongly affects the
outcome. Neither the group nor the arm has an effect, except that the arm has one that all groups
share where the interaction is tested.
"""

import itertools
from collections import defaultdict

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measure import show
from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.arms import treatment_effects
from subpheno.analysis.interpretation.regression import estimate_effects
from subpheno.outcomes.base import Outcome
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival

KINDS = ("binary", "matched", "survival", "competing", "continuous")
STAYS = (1, 5)
SIZES = {80: 2, 120: 5, 480: 3}  # the number of groups for each number of patients
N_RUNS = 600
COVERAGE = (0.92, 0.98)
MAX_REJECTED = 0.075
MIN_ESTIMATES = 100  # among the runs, for a share of them to be worth showing
HORIZON = 1.0


def run(n_runs: int = N_RUNS) -> None:
    designs = list(itertools.product(KINDS, STAYS, SIZES))
    results = Parallel(-1)(delayed(_simulate)(*design, n_runs) for design in designs)
    for (kind, stays, size), shares in zip(designs, results, strict=True):
        figures = []
        met = True
        for name, (share, n_estimates) in shares.items():
            if n_estimates < MIN_ESTIMATES:
                figures.append(f"{name} not given")
                continue
            figures.append(f"{name} {share:.1%}")
            is_test = name.endswith("test")
            met &= share <= MAX_REJECTED if is_test else COVERAGE[0] <= share <= COVERAGE[1]
        show(f"{kind}, {size} patients, stays: {stays}", "; ".join(figures), met=met)


def _simulate(kind: str, stays: int, size: int, n_runs: int) -> dict[str, tuple[float, int]]:
    """Return the share of runs that covered or rejected, among those that gave a result."""
    truth = _outcome(kind, np.random.default_rng(0), *_patients(200_000, 1, seed=0)[:2])
    true_summary = truth.summary(np.arange(len(truth))).get(truth.column, np.nan)
    results = defaultdict(list)
    for seed in range(n_runs):
        for name, value in _one_run(kind, stays, size, seed + 1, true_summary).items():
            results[name].append(value)
    return {
        name: (pd.Series(values).mean(), pd.Series(values).count())
        for name, values in results.items()
    }


def _patients(size: int, stays: int, seed: int) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """Return each stay's patient, its log risk, and three covariates of which one matters."""
    rng = np.random.default_rng([seed, 1])
    patient = np.repeat(np.arange(size), stays)
    covariates = pd.DataFrame(
        {"age": rng.normal(size=size), "sex": rng.integers(2, size=size), "x": rng.random(size)}
    )
    log_risk = 0.8 * covariates["age"].to_numpy() + rng.normal(0, 0.8, size)
    return patient, log_risk[patient], covariates.iloc[patient].reset_index(drop=True)


def _outcome(
    kind: str,
    rng: np.random.Generator,
    patient: np.ndarray,
    log_risk: np.ndarray,
    ratio: np.ndarray | float = 1.0,
) -> Outcome:
    n = len(patient)
    if kind == "continuous":
        return Continuous(log_risk + np.log(ratio) + rng.normal(0, 0.7, n))
    if kind == "binary":
        risk = ratio / (1 + np.exp(0.5 - log_risk))
        return Binary((rng.random(n) < risk).astype(int))
    if kind == "matched":  # The same stay of two neighbouring patients is a pair with one case.
        stay = pd.Series(patient).groupby(patient).cumcount().to_numpy()
        sets = patient // 2 * 5 + stay
        utility = pd.Series(log_risk + rng.gumbel(size=n))
        is_case = utility == utility.groupby(sets).transform("max")
        return Matched(is_case.to_numpy(int), sets=sets)
    days = rng.exponential(1.5 * np.exp(-log_risk) / ratio)
    censored = rng.uniform(0.5, 4, n)
    competing = rng.exponential(4, n) if kind == "competing" else np.full(n, np.inf)
    times = np.column_stack([censored, days, competing])
    ends = np.ceil(times.min(axis=1) * 20) / 20  # with ties, as where follow-up is in whole days
    return Survival(np.column_stack([times.argmin(axis=1), ends]), horizon=HORIZON)


def _one_run(kind: str, stays: int, size: int, seed: int, true_summary: float) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    k = SIZES[size]
    patient, log_risk, covariates = _patients(size, stays, seed)
    cell = rng.permutation(np.arange(size) % (2 * k))[patient]
    labels, arm = divmod(cell, 2)
    outcome = _outcome(kind, rng, patient, log_risk)

    def covers(low: float, high: float, truth: float) -> float:
        return float(low <= truth <= high) if np.isfinite([low, high]).all() else np.nan

    def rejects(p: float) -> float:
        return float(p < 0.05) if np.isfinite(p) else np.nan

    results = {}
    if outcome.absolute:
        summary = outcome[labels == 0].summary(patient[labels == 0])
        results["group"] = covers(summary["low"], summary["high"], true_summary)
    groups = pd.Categorical(labels == 1)
    effect = estimate_effects(groups, outcome, covariates, patient).iloc[1]
    for model in ("crude", "adjusted"):
        results[model] = covers(
            effect[f"{model}_low"], effect[f"{model}_high"], outcome.null_effect
        )
    results["overall test"] = rejects(outcome.comparisons(labels, patient)[0].p)

    arms = pd.Categorical(arm)
    table = treatment_effects(arms, Outcomes(outcome, labels, k, covariates, patient), covariates)
    first = table.iloc[0]
    results["arm"] = covers(first["low"], first["high"], outcome.null_effect)
    if "difference" in table:
        results["risk difference"] = covers(first["difference_low"], first["difference_high"], 0)
    if kind != "matched":
        outcome = _outcome(kind, rng, patient, log_risk, np.where(arm, 0.7, 1))
        outcomes = Outcomes(outcome, labels, k, covariates, patient)
        table = treatment_effects(arms, outcomes, covariates)
    results["interaction test"] = rejects(table["p"].iloc[-1])
    results["adjusted interaction test"] = rejects(table["adjusted_p"].iloc[-1])
    return results
