"""Statistics against published values, libraries and brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from scipy.stats import norm, rankdata
from sklearn.metrics import r2_score, roc_auc_score
from statsmodels.stats.contingency_tables import Table2x2

from benchmarks import cohorts, trajectory_cohorts
from subpheno.analysis.interpretation.kdigo import daily_transitions
from subpheno.analysis.interpretation.labs import contrasts, describe_group, trajectories
from subpheno.analysis.interpretation.profile import profile
from subpheno.analysis.interpretation.recognition import fit_decision_rule, fit_forest
from subpheno.analysis.interpretation.risk import estimate_effects
from subpheno.analysis.interpretation.survival import survival_curves
from subpheno.analysis.validation.audit import audit
from subpheno.analysis.validation.gaps import find_gaps
from subpheno.analysis.validation.scoring import mean_r2
from subpheno.analysis.validation.stability import group_stability
from subpheno.descriptive import location_with_interval
from subpheno.learners import fit_kmeans
from subpheno.method.preprocess import Scaler
from subpheno.outcomes.binary import Binary
from subpheno.outcomes.concordance import weighted_aurocs
from subpheno.outcomes.survival import Survival
from subpheno.summaries import level_summaries, normal_scores, patient_means, trajectory_summaries


@pytest.mark.parametrize(
    ("deaths", "patients", "published"),
    [
        (59, 1905, (0.1457, 0.1132, 0.1875)),
        (279, 3100, (0.4234, 0.3777, 0.4746)),
        (437, 2277, (0.9029, 0.8275, 0.9852)),
        (872, 931, (4.4064, 4.2850, 4.5313)),
    ],
)
def test_the_papers_relative_risks(deaths, patients, published):
    def relative_risk(deaths, patients, other_deaths, others):
        inside = np.arange(patients + others) < patients
        y = np.r_[np.arange(patients) < deaths, np.arange(others) < other_deaths] * 1
        return Binary(y).estimates(Binary(y).regress(inside[:, None], None, np.arange(len(y))))[:3]

    found = relative_risk(deaths, patients, 3016, 14189)
    assert found[0] == pytest.approx(published[0], abs=1e-4)
    reference = Table2x2([[deaths, patients - deaths], [3016, 14189 - 3016]])
    assert found[1:] == pytest.approx(reference.riskratio_confint())
    # The published intervals are a little narrower: those of a cohort that is counted twice.
    doubled = relative_risk(deaths, patients, 2 * 3016, 2 * 14189)
    assert doubled == pytest.approx(published, abs=1e-4)


def test_a_report_compares_a_group_with_all_other_patients():
    group = np.repeat(["S7", "S7", "rest", "rest"], [872, 59, 2144, 11114])
    y = np.repeat([1, 0, 1, 0], [872, 59, 2144, 11114])
    table = estimate_effects(
        pd.Categorical(group),
        Binary(y),
        pd.DataFrame({"age": np.arange(len(y)) % 2}),
        np.arange(len(y)),
    )
    assert table.loc[0, "crude"] == pytest.approx(5.79, abs=0.005)
    # With an irrelevant covariate, robust Poisson errors give Katz's interval.
    assert table.filter(regex="^adjusted(_low|_high)?$").to_numpy() == pytest.approx(
        table.filter(regex="^crude(_low|_high)?$").to_numpy(), rel=1e-3
    )


def test_adjusting_removes_planted_confounding():
    rng = np.random.default_rng(0)
    old = rng.random(20_000) < 0.5
    inside = rng.random(20_000) < np.where(old, 0.8, 0.2)
    y = (rng.random(20_000) < 0.05 * np.where(old, 4, 1) * np.where(inside, 2, 1)).astype(int)
    row = estimate_effects(
        pd.Categorical(inside), Binary(y), pd.DataFrame({"age": old * 1.0}), np.arange(len(y))
    ).iloc[1]
    assert row["adjusted_low"] < 2 < row["adjusted_high"] < row["crude_low"]


def test_empty_tiny_deathless_and_all_dead_groups_are_not_estimable():
    labels = np.repeat([0, 1, 2, 3], [30, 30, 2, 40])
    y = np.r_[np.zeros(30), np.ones(30), 0, 1, np.arange(40) % 2].astype(int)
    table = estimate_effects(
        pd.Categorical(labels, range(5)),
        Binary(y),
        pd.DataFrame({"age": np.arange(102) % 7}),
        np.arange(102),
    )
    ratios = table.filter(regex="crude|adjusted(_low|_high)?$").to_numpy()
    assert np.isnan(ratios[[0, 1, 2, 4]]).all() and np.isfinite(ratios[3]).all()


def test_wilson_interval_of_newcombe_1998():
    row = Binary((np.arange(263) < 81) * 1).table(np.zeros(263, int), 2, np.arange(263))
    assert row.loc[0, ["low", "high"]].tolist() == pytest.approx([0.2553, 0.3662], abs=1e-4)
    assert np.isnan(row.loc[1, "rate"])


def test_kaplan_meier_of_the_6mp_leukaemia_trial():
    weeks = np.array(
        [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35.0]
    )
    trial = Survival(np.c_[np.arange(21) < 9, weeks])
    estimate, high, low = 1 - trial.risk(np.array([5, 6, 10, 23, 36.0]), np.arange(21))
    error = np.nan_to_num((logit(high) - logit(low)) * estimate * (1 - estimate) / 3.92)
    assert estimate[:4] == pytest.approx([1, 0.857, 0.753, 0.448], abs=1e-3) and np.isnan(
        estimate[4]
    )
    assert error[:4] == pytest.approx([0, 0.0764, 0.0963, 0.1346], abs=1e-4)


@given(st.integers(0, 999), st.sampled_from([0, 0.3, 1]))
def test_discharge_competes_with_death(seed, risk):
    rng = np.random.default_rng(seed)
    days, died = rng.integers(0, 20, 80).astype(float), (rng.random(80) < risk).astype(float)
    died[0] = 0
    table = survival_curves(Survival(np.c_[2 - died, days]), np.zeros(80, int), 1, np.arange(80))
    assert np.allclose(table["estimate"], [(died * (days <= day)).mean() for day in table["day"]])
    assert list(table["at_risk"]) == [(days >= day).sum() for day in table["day"]]


def test_the_profile_table_matches_pandas():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=200)
    data = pd.DataFrame(
        {"age": rng.normal(60 + 5 * labels, 10), "sex": rng.choice(["F", "M"], 200)}
    )
    data.loc[:39, "age"] = np.nan
    table = profile(data, labels, 2, np.arange(200)).set_index(["variable", "level", "group"])
    one, two = (data[labels == g]["age"].describe() for g in (0, 1))
    age = table.loc["age", "", "S1"]
    assert age[["q1", "median", "q3", "known"]].tolist() == pytest.approx(
        one[["25%", "50%", "75%", "count"]].tolist()
    )
    assert age["smd"] == pytest.approx(
        (one["mean"] - two["mean"]) / np.sqrt((one["std"] ** 2 + two["std"] ** 2) / 2)
    )
    assert table.loc["age", "", "All"]["missing"] == 40
    p, q = pd.crosstab(labels, data["sex"], normalize="index")["F"]
    assert table.loc["sex", "F", "S1"][["share", "smd"]].tolist() == pytest.approx(
        [p, (p - q) / np.sqrt((p * (1 - p) + q * (1 - q)) / 2)]
    )


def test_trajectories_use_measured_values_and_the_tabled_ranks():
    X = np.r_[np.arange(1.0, 101), [np.nan] * 50].reshape(-1, 1, 1)
    row = trajectories(X, np.zeros(150, int), 1, ["lab"], [False], np.arange(150)).iloc[0]
    assert row[["measured", "value", "low", "high"]].tolist() == [100, 50.5, 40, 61]


def test_death_and_discharge_are_states():
    table = pd.DataFrame(
        {
            "hospital_days": [1.5, 2, 9],
            "kdigo_day1": [3, 1, 0],
            "kdigo_day2": [3, None, 1],
            "kdigo_day3": [None, None, 2],
        }
    )
    moves = daily_transitions(table, np.array([1, 0, 1]), np.zeros(3, int)).query("day == 2")
    assert set(zip(moves["from"], moves["to"], strict=True)) == {
        ("Stage 3", "Died"),
        ("Not staged", "Discharged"),
        ("Stage 1", "Stage 2"),
    }


@given(st.integers(0, 999))
def test_auroc_and_lab_r2_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, groups, weights = np.arange(60) % 2, rng.integers(3, size=60), rng.integers(1, 4, (1, 60))
    assert weighted_aurocs(y, groups, weights)[0] == pytest.approx(
        roc_auc_score(y, groups, sample_weight=weights[0])
    )
    means = np.where(rng.random((60, 2)) < 0.3, np.nan, rng.normal(groups[:, None], size=(60, 2)))
    shares = []
    for lab in means.T:
        z = pd.Series(
            norm.ppf(rankdata(lab, nan_policy="omit") / (np.isfinite(lab).sum() + 1))
        ).dropna()
        shares.append(r2_score(z, z.groupby(groups[z.index]).transform("mean")))
    assert mean_r2(normal_scores(means), groups, np.ones((1, 60)))[0] == pytest.approx(
        np.mean(shares)
    )


def verdict(X, k, n_test=300):
    inputs = Scaler.fit(X).transform(X).reshape(len(X), -1)
    labels = fit_kmeans(inputs[n_test:], k, 0, n_init=5).predict(inputs)
    return find_gaps(X, labels, np.arange(len(X)) < n_test, k).verdict


@pytest.mark.parametrize("seed", range(3))
def test_the_gap_test_tells_clusters_from_clouds(seed):
    for shape in cohorts.SHAPES[:5]:
        assert verdict(cohorts.cluster_free(seed, shape, 1200)[0], 3) == "continuum"
    assert verdict(cohorts.planted(seed, 4, 1200)[0], 4) == "clusters"
    assert verdict(cohorts.cluster_free(seed, "gaussian")[0], 4, n_test=25) == "undecided"


def test_rounding_is_not_a_gap():
    assert (
        verdict(np.random.default_rng(0).normal(140, 3, (3000, 1, 1)).round(), 2, 1000)
        == "continuum"
    )


@pytest.mark.parametrize("kind", [*trajectory_cohorts.KINDS, *trajectory_cohorts.FURTHER_KINDS])
def test_the_gap_test_sees_course(kind):
    X, _, truth = trajectory_cohorts.cohort(kind, 1500, seed=7)
    gaps = find_gaps(X, truth, np.arange(1500) < 500, truth.max() + 1)
    assert gaps.verdict == "clusters" and len(gaps.clusters) == truth.max() + 1


@pytest.mark.parametrize(
    ("kind", "group", "words"),
    [
        ("trend", 0, "Stable"),
        ("trend", 1, "Rising lab"),
        ("trend", 2, "Falling lab"),
        ("trend", 3, "A rise and fall in lab"),
        ("timing", 1, "A transient peak in lab"),
        ("order", 0, "a late peak in lab"),
        ("swing", 1, "Fluctuating lab"),
    ],
)
def test_a_group_is_described_by_its_trajectory(kind, group, words):
    X, _, truth = trajectory_cohorts.cohort(kind, 600)
    names = [f"lab {f}" for f in range(X.shape[2])]
    table = contrasts(
        patient_means(X), trajectory_summaries(X), truth, truth.max() + 1, names, np.arange(600)
    )
    line = describe_group(table[table["group"] == f"S{group + 1}"], dict.fromkeys(names, ""))
    assert words.lower() in line.lower(), line


def test_stability_pairs_groups_whatever_their_numbers():
    reference = np.repeat([0, 1, 2], 10)
    halves = np.repeat([1, 2, 0], 10), np.repeat([2, 0, 1], [10, 17, 3])
    table = group_stability(reference, [halves], 3)
    assert table["jaccard"].tolist() == [1, 10 / 17, 0.3]
    assert table["reading"].tolist() == ["highly stable", "doubtful", "dissolved"]
    assert table.loc[2, ["S1", "S2", "S3"]].tolist() == [0, 7 / 13, 6 / 13]


def test_the_audit_notices_groups_that_follow_length_of_record():
    X, y, labels = cohorts.planted(0, 2, 400)
    sites = pd.DataFrame({"site": np.arange(400) % 100})
    assert not audit(X, Binary(y), sites, labels)["notable"].any()
    X[labels == 1, 3:] = np.nan
    assert audit(X, Binary(y), sites, labels)["notable"].tolist() == [True, True, False, False]


def test_the_audit_notices_a_site_that_fills_half_of_one_group():
    X, y, _ = cohorts.planted(0, 2, 400)
    labels = np.arange(400) // 100
    at_site = np.arange(400) % 100 < np.array([50, 15, 15, 5])[labels]
    rows = audit(X, Binary(y), pd.DataFrame({"site": at_site}), labels).set_index("factor")
    assert rows.index[rows["notable"]].tolist() == ["site"]


def test_forest_and_rule_find_the_lab_that_makes_the_groups():
    X = np.random.default_rng(0).normal(5, 1, (600, 1, 3))
    labels, is_test, names = (X[:, 0, 1] > 5.5).astype(int), np.arange(600) < 150, ["a", "b", "c"]
    found = fit_forest(level_summaries(X), labels, is_test, names, 2, 0)
    assert found.accuracy > 0.98 and found.shap["summary"].iloc[0].startswith("b,")
    rule = fit_decision_rule(pd.DataFrame(X[:, 0], columns=names), labels, is_test, 2, 0)
    assert list(rule.leaves["conditions"]) == ["b ≤ 5.5", "b > 5.5"] and rule.accuracy == 1


def test_the_interval_of_a_negative_score_surrounds_its_mean():
    scores = np.random.default_rng(0).integers(-4, 1, 400).astype(float)
    mean, low, high = location_with_interval(scores, np.arange(400), mean=True)
    margin = 1.96 * scores.std(ddof=1) / 20
    assert (low, high) == pytest.approx((mean - margin, mean + margin), abs=1e-4)
