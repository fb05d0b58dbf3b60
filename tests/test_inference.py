"""Intervals and tests in awkward samples, and the trial table, against independent answers."""

import html
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import chi2_contingency
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.stats.contingency_tables import Table2x2
from statsmodels.stats.proportion import confint_proportions_2indep
from support import QUICK, fit, save, step

from benchmarks.cohorts import planted, trial
from subpheno import FrozenModel, InputError
from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.arms import overall_effects, treatment_arms, treatment_effects
from subpheno.analysis.interpretation.regression import estimate_effects
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival

pytestmark = pytest.mark.usefixtures("study", "no_figures")
ESTIMATE = ["estimate", "low", "high"]
CRUDE = ["crude", "crude_low", "crude_high"]
ADJUSTED = ["adjusted", "adjusted_low", "adjusted_high"]


def page():
    return html.unescape(Path("results/report.html").read_text(encoding="utf-8"))


def effects(outcome, group, arm, covariates=None):
    rows = np.arange(len(group))
    covariates = pd.DataFrame(index=rows) if covariates is None else covariates
    outcomes = Outcomes(outcome, group, group.max() + 1, covariates, rows)
    arms = pd.Categorical(arm)
    tables = [
        overall_effects(arms, outcomes, covariates),
        treatment_effects(arms, outcomes, covariates),
    ]
    return pd.concat(tables).set_index("group")


def populations(group):
    return {"All": group >= 0} | {f"S{label + 1}": group == label for label in np.unique(group)}


def test_the_trial_table_of_a_binary_outcome_equals_statsmodels():
    _, y, group, arm = trial(3, (0.5, 1, 1.5), 900)
    died = y[:, 0].astype(int)
    table = effects(Binary(died), group, arm)
    for name, rows in populations(group).items():
        treated, control = died[rows & (arm == 1)], died[rows & (arm == 0)]
        counts = [treated.sum(), len(treated), control.sum(), len(control)]
        row = table.loc[name]
        assert row[["treated_events", "treated", "control_events", "controls"]].tolist() == counts
        cells = Table2x2([[side.sum(), (1 - side).sum()] for side in (treated, control)])
        assert row[ESTIMATE].tolist() == pytest.approx(
            [cells.riskratio, *cells.riskratio_confint()], rel=1e-3
        )
        interval = confint_proportions_2indep(*counts, method="newcomb")
        found = row[["difference", "difference_low", "difference_high"]].tolist()
        assert found == pytest.approx([treated.mean() - control.mean(), *interval], abs=1e-6)
    design = np.column_stack([np.eye(3)[group], arm, np.eye(3)[group][:, 1:] * arm[:, None]])
    model = sm.GLM(died, design, sm.families.Poisson()).fit(cov_type="HC0")
    p = model.wald_test(np.eye(6)[4:], scalar=True).pvalue
    assert table["p"]["interaction"] == pytest.approx(p, rel=0.02)


def test_the_trial_table_of_a_survival_outcome_equals_statsmodels():
    _, y, group, arm = trial(4, (0.6, 1.2), 700)
    age = np.random.default_rng(0).normal(size=700)
    table = effects(Survival(y, horizon=365), group, arm, pd.DataFrame({"age": age}))
    for name, rows in populations(group).items():
        for columns, design in ((ESTIMATE, arm[:, None]), (ADJUSTED, np.column_stack([arm, age]))):
            cox = PHReg(y[rows, 1], design[rows], y[rows, 0], ties="efron").fit()
            expected = np.exp([cox.params[0], *cox.conf_int()[0]])
            assert table.loc[name, columns].tolist() == pytest.approx(expected, rel=1e-4)
        risks = []
        for side in (1, 0):
            curve = SurvfuncRight(*y[rows & (arm == side)].T[::-1])
            risks.append(1 - curve.surv_prob[curve.surv_times <= 365][-1])
        assert table["difference"][name] == pytest.approx(risks[0] - risks[1])


def test_the_trial_table_of_a_continuous_outcome_equals_statsmodels():
    rng = np.random.default_rng(1)
    group, arm = np.divmod(np.arange(120) % 10, 2)
    y = arm + rng.normal(size=120)
    table = effects(Continuous(y), group, arm)
    for name, rows in populations(group).items():
        model = sm.OLS(y[rows], sm.add_constant(arm[rows])).fit(cov_type="HC3", use_t=True)
        assert table.loc[name, ESTIMATE].tolist() == pytest.approx(
            [model.params[1], *model.conf_int()[1]]
        )


def test_cox_regression_on_repeated_stays_is_cluster_robust():
    rng = np.random.default_rng(2)
    patient = np.repeat(np.arange(80), 5)
    age, frailty = rng.normal(size=(2, 80))[:, patient]
    group = patient % 2
    days = rng.exponential(np.exp(-age - frailty))
    died = rng.random(400) < 0.8
    died[days.argmin()] = True  # PHReg has no residual for a row that leaves before any event.
    outcome = Survival.of(np.column_stack([died, days]))
    design = np.column_stack([group, age])
    cox = PHReg(days, design, died)
    robust = cox.fit(groups=patient)
    assert np.allclose(
        outcome.score_residuals(design, robust.params), cox.score_residuals(robust.params)
    )
    row = estimate_effects(
        pd.Categorical(group), outcome, pd.DataFrame({"age": age}), patient
    ).iloc[1]
    standard_error = np.log(row["adjusted_high"] / row["adjusted_low"]) / (2 * 1.96)
    assert row["adjusted"] == pytest.approx(np.exp(robust.params[0]), rel=1e-4)
    assert 1 <= standard_error / robust.bse[0] < 1.06  # with the correction for few patients
    assert standard_error > 1.2 * cox.fit().bse[0]


@pytest.mark.parametrize("n_patients, is_tested", [(48, False), (80, True)])
def test_an_interaction_in_repeated_stays_needs_enough_patients(n_patients, is_tested):
    patient = np.arange(n_patients).repeat(5)
    group, arm = np.divmod(patient % 4, 2)
    days = np.random.default_rng(0).exponential(size=len(patient))
    outcome = Survival.of(np.column_stack([days < 2, days]))
    outcomes = Outcomes(outcome, group, 2, pd.DataFrame(index=range(len(days))), patient)
    table = treatment_effects(pd.Categorical(arm), outcomes, outcomes.table)
    assert np.isfinite(table["p"].iloc[-1]) == is_tested


def test_a_matched_sample_with_each_row_twice_gives_the_same_intervals():
    rng = np.random.default_rng(3)
    rows = np.arange(600)
    case = (rows % 3 == 0).astype(int)
    group = (rng.random(600) < 0.3 + 0.2 * case).astype(int)
    once, twice = (
        estimate_effects(
            pd.Categorical(group[r]),
            Matched(case[r], sets=r // 3),
            pd.DataFrame(index=np.arange(len(r))),
            r,
        ).iloc[1]
        for r in (rows, rows.repeat(2))
    )
    assert twice[CRUDE].tolist() == pytest.approx(once[CRUDE].tolist(), rel=0.01)


def test_a_group_with_no_events_in_one_arm_counts_in_the_interaction():
    group, arm = np.divmod(np.arange(600) // 100, 2)
    position = np.arange(600) % 100
    died = (position < np.repeat([20, 20, 30, 30, 25, 0], 100)).astype(int)
    table = effects(Binary(died), group, arm)
    assert np.isnan(table["estimate"]["S3"])
    assert table["p"]["interaction"] < 0.001 and table["test"]["interaction"] == "score test"


@pytest.mark.parametrize(
    "control, active",
    [
        ("Usual care", "Dexamethasone + usual care"),
        ("Standard care", "Aspirin and standard care"),
        ("Placebo plus standard care", "Drug plus standard care"),
    ],
)
def test_something_added_to_the_control_is_not_the_control(control, active):
    arms = treatment_arms(pd.Series([active, control] * 20), None, np.arange(40))
    assert list(arms.categories) == [control, active]


def test_two_possible_controls_are_a_stop():
    with pytest.raises(InputError, match="--control"):
        treatment_arms(pd.Series(["Usual care", "Control"] * 20), None, np.arange(40))


def test_a_stray_arm_a_sparse_covariate_and_a_feature_as_adjuster():
    X, y, _, arm = trial(0, (0.5, 1.5), 600)
    treatment = np.where(arm, "Drug", "Placebo").astype(object)
    treatment[7] = "Both"
    rng = np.random.default_rng(0)
    bmi = np.where(np.arange(600) < 200, rng.normal(25, 4, 600), np.nan)
    Path("dataset").mkdir()
    pd.DataFrame({"id": range(600), "treatment": treatment, "bmi": bmi}).to_csv(
        "dataset/data.csv", index=False
    )
    groups = fit((X, y), k=2, k_max=2)["subphenotype"]
    for names, problem in ((["A", "A", "B"], "3 names"), (["A", "A"], "'A' more than once")):
        with pytest.raises(InputError, match=problem):
            step("interpret", group_names=names)
    step("interpret", adjust_for=["bmi"], group_names=["Mild", "Severe"])
    assert pd.read_csv("results/tables/treatment_effect.csv")["estimate"][:2].notna().all()
    assert "Both" not in page() and "200 patients with complete data" in page()
    assert "Severe" in Path("results/manuscript/table_1.csv").read_text(encoding="utf-8")

    step("interpret", adjust_for=["feature 1"])
    first_value = pd.DataFrame(X[:, :, 0]).bfill(axis=1)[0].to_numpy()
    known = ~np.isnan(first_value)
    design = np.column_stack([groups == "S2", first_value])[known]
    cox = PHReg(y[known, 1], design, y[known, 0], ties="efron").fit()
    found = pd.read_csv("results/tables/hazard_ratio.csv")["adjusted"][1]
    assert found == pytest.approx(np.exp(cox.params[0]), rel=1e-3)


def test_outcomes_in_a_doubtful_coding_are_refused():
    X, y, _ = planted(0, 2, 200)
    days = np.random.default_rng(0).exponential(100, 200)
    with_code = np.where(np.arange(200) < 9, -999, days)
    for outcome, cause in ((np.column_stack([y + 1, days]), "censored"), (with_code, "-999")):
        save("dataset/data.pkl", (X, outcome))
        with pytest.raises(InputError, match=cause):
            step("represent", **QUICK)


def test_the_horizon_has_events_when_every_time_is_the_same():
    died = np.arange(200) < 50
    outcome = Survival.of(np.column_stack([died, np.full(200, 28)]))
    assert outcome.summary(np.arange(200))["rate"] == pytest.approx(0.25)


def test_a_new_cohort_is_scored_with_the_ranking_stored_in_the_model():
    X, y, _ = planted(0, 2, 600)
    fit((X[:300], y[:300]), k=2, k_max=2)
    save("dataset/other.pkl", (X[300:], 1 - y[300:]))
    step("assign", file="dataset/other.pkl")
    record = json.loads(Path("results/external/other/comparison.json").read_text())
    is_second = FrozenModel.load("results/model").predict(X[300:])["subphenotype"] == "S2"
    assert record["group_auroc"][0]["auroc"] == pytest.approx(
        Binary(1 - y[300:]).concordance(is_second.to_numpy(float)), abs=1e-3
    )
    assert record["group_auroc"][0]["auroc"] < 0.4
    assert record["association"] == "no"
    step("interpret")
    assert "revers" in page().split("Are the groups")[0]


@pytest.mark.parametrize("n_events, is_borderline", [(32, False), (44, True), (60, False)])
def test_a_borderline_difference_is_decided_in_the_test_patients(n_events, is_borderline):
    rows = np.arange(200)
    group = rows // 100
    died = (rows % 100 < np.where(group, n_events, 28)).astype(int)
    is_test = rows % 5 == 0
    [test] = Outcomes(Binary(died), group, 2, pd.DataFrame(), rows, is_test).comparisons
    used = is_test if is_borderline else rows
    expected = chi2_contingency(pd.crosstab(group[used], died[used]), correction=False).pvalue
    assert test.p == pytest.approx(expected) and ("test patients" in test.test) == is_borderline
