"""Each kind of outcome: its statistics against lifelines and brute force, and its report."""

import html
import json
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, t, ttest_ind
from support import QUICK, fit, load, save, step

from benchmarks.cohorts import planted, trial
from subpheno import FrozenModel, InputError, Subphenotyper
from subpheno.analysis.context import Outcomes
from subpheno.analysis.interpretation.arms import treatment_arms, treatment_effects
from subpheno.analysis.interpretation.regression import estimate_effects
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.binary import Binary
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival
from subpheno.store.datasets import read_arrays

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y, TRUTH = planted(0, 3, 300)
ROWS, RNG = np.arange(300), np.random.default_rng(0)
GROUP, AGE = RNG.integers(3, size=300), RNG.normal(60, 10, 300)
DAYS = np.ceil(RNG.exponential(40 * np.exp(-0.5 * GROUP - 0.03 * (AGE - 60))))
LOST = np.ceil(RNG.uniform(0, 80, 300))
TIED = Survival.of(np.c_[DAYS <= LOST, np.minimum(DAYS, LOST)])
LEVELS = pd.Categorical.from_codes(GROUP, ["S1", "S2", "S3"])


def page():
    return html.unescape(Path("results/report.html").read_text(encoding="utf-8"))


def test_survival_statistics_equal_those_of_lifelines_0_30():
    def ratios(kind, reference):
        table = estimate_effects(LEVELS, TIED, pd.DataFrame({"age": AGE}), ROWS, reference)
        return table[[kind, f"{kind}_low", f"{kind}_high"]].to_numpy()

    crude = [[2.138567, 1.488059, 3.073446], [2.760767, 1.947314, 3.914024]]
    adjusted = [[2.100607, 1.460241, 3.021794], [2.806748, 1.975789, 3.987185]]
    assert np.allclose(ratios("crude", "S1")[1:], crude, rtol=1e-4)
    assert np.allclose(ratios("adjusted", "S1")[1:], adjusted, rtol=1e-4)
    assert np.allclose(ratios("crude", None)[2], [1.877048, 1.427261, 2.468582], rtol=1e-4)
    assert TIED.comparisons(GROUP, ROWS)[0][1:3] == pytest.approx((35.331882, 2))
    assert [TIED.concordance(GROUP), TIED.concordance(AGE)] == pytest.approx(
        [0.610013, 0.602727], abs=1e-6
    )


@given(st.integers(0, 999))
def test_the_c_index_matches_counting_every_pair(seed):
    rng = np.random.default_rng(seed)
    days, event, score, weight = rng.integers([[9], [3], [11], [4]], size=(4, 25))
    right = total = 0
    for i, j in permutations(range(25), 2):
        if event[i] == 1 and (days[i], 1) < (days[j], 2 - (event[j] == 1)):
            total += weight[i] * weight[j]
            right += weight[i] * weight[j] * (1 + np.sign(score[i] - score[j])) / 2
    found = Survival(np.c_[event, days]).weighted_concordance(score, weight[None].astype(np.uint8))
    assert found[0] == pytest.approx(right / total)


def test_hazards_that_cross_are_noticed():
    rng = np.random.default_rng(1)
    for shape, crossing in ((1, False), (2.5, True)):
        days = rng.weibull(np.where(GROUP, shape, 1))
        assert (Survival(np.c_[ROWS >= 0, days]).comparisons(GROUP, ROWS)[1].p < 0.01) == crossing


def test_a_competing_event_is_not_censored():
    status = np.where(ROWS % 2, 1, 2)
    risk, low, high = Survival(np.c_[status, DAYS]).risk(np.array([20.0]), ROWS)[:, 0]
    assert risk == pytest.approx(((status == 1) & (DAYS <= 20)).mean())
    assert high - low == pytest.approx(3.92 * np.sqrt(risk * (1 - risk) / 300), rel=0.03)


def test_means_and_differences_match_scipy():
    outcome, first = Continuous(AGE + 3 * GROUP), (AGE + 3 * GROUP)[GROUP == 0]
    row = outcome.table(GROUP, 3, ROWS).iloc[0]
    ends = t.interval(0.95, len(first) - 1, first.mean(), first.std(ddof=1) / len(first) ** 0.5)
    assert row[["mean", "low", "high"]].tolist() == pytest.approx([first.mean(), *ends])
    found = estimate_effects(LEVELS, outcome, pd.DataFrame({"age": AGE}), ROWS, "S1").iloc[2]
    welch = ttest_ind(outcome.y[GROUP == 2], first, equal_var=False).confidence_interval()
    assert found[["crude_low", "crude_high"]].tolist() == pytest.approx(welch, abs=0.05)
    assert found["adjusted"] == pytest.approx(6)


def test_groups_are_compared_by_pearsons_test():
    expected = chi2_contingency(pd.crosstab(GROUP, Y)).pvalue
    assert Binary(Y).comparisons(GROUP, ROWS)[0].p == pytest.approx(expected)


def test_the_interaction_test_is_altman_and_blands_for_two_groups():
    _, y, group, arm = trial(0, (0.5, 1.5), 600)
    arms = treatment_arms(pd.Series(np.where(arm, "Drug", "Placebo")), None, np.arange(600))
    judged = Outcomes(Survival.of(y), group, 2, pd.DataFrame(index=range(600)), np.arange(600))
    table = treatment_effects(arms, judged, judged.table)
    assert (table["low"][:2] < [0.5, 1.5]).all() and (table["high"][:2] > [0.5, 1.5]).all()
    logs = np.log(table[["estimate", "low", "high"]][:2].to_numpy(float))
    z = np.ptp(logs[:, 0]) / np.hypot(*((logs[:, 2] - logs[:, 1]) / (2 * 1.959964)))
    assert table["p"].iloc[2] == pytest.approx(2 * t.sf(z, 1e9), rel=1e-3)


@pytest.mark.parametrize(
    ("y", "flags", "cause"),
    [
        (AGE, {}, "outcome_type to continuous"),
        (np.c_[DAYS, Y], {}, r"y\[1, 0\] is 3.* event first"),
        (np.c_[Y, -DAYS], {}, r"y\[0, 1\] is -"),
        (np.c_[1 - Y, Y], {}, "two columns of 0 and 1"),
        (np.c_[0 * Y, DAYS], {}, "y is 0 for all"),
        (Y, {"outcome_type": "survival"}, r"type is survival, but y is \[300\]"),
        (None, {"outcome_type": "continuous"}, "y is absent"),
    ],
)
def test_a_miscoded_outcome_is_named(y, flags, cause):
    with pytest.raises(InputError, match=cause):
        fit((X, y), **flags)


def test_scikit_survivals_array_is_a_survival_outcome():
    save(
        "data.pkl",
        (
            X,
            np.rec.fromarrays([DAYS, Y == 1], names="time,event")
            .view(np.ndarray)
            .astype([("time", "<f8"), ("event", "?")]),
        ),
    )
    assert np.array_equal(read_arrays(Path("data.pkl"), None)[1], np.c_[Y, DAYS])


@pytest.mark.parametrize("kind", ["survival", "continuous"])
def test_the_networks_learn_from_times_and_from_numbers(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, 1, 12)) + 0.3 * rng.normal(size=(700, 3, 12))
    days = rng.exponential(np.exp(-1.5 * (risk := X[:, :, 0].mean(axis=1))))
    y = np.c_[days < 2, days.clip(max=2)] if kind == "survival" else -days
    model = Subphenotyper(2, [5, 6, 7, 8], k_max=2, outcome_type=kind, n_jobs=1).fit(
        X[:500], y[:500]
    )
    assert np.corrcoef(model.predict(X[500:]), risk[500:])[0, 1] > 0.65


def test_a_trial_from_arrays_to_a_report_and_a_frozen_model():
    X, y, _, arm = trial(0, (0.4, 1, 2), 600)
    Path("dataset").mkdir()
    covariates = {"id": range(600), "Weight": X[:, 0, 0], "treatment": arm}
    pd.DataFrame(covariates).to_csv("dataset/data.csv", index=False)
    groups = fit((X, y), k=3)["subphenotype"]
    step("validate", resamples=1)
    step("interpret", adjust_for=["weight"], reference="s3")
    table = pd.read_csv("results/tables/treatment_effect.csv").set_index("group")
    assert table["p"]["interaction"] < 0.001 and table["high"]["S1"] < 1 < table["low"]["S3"]
    assert (
        pd.read_csv("results/tables/treatment_refits.csv").query("group == 'S1'")["high"] < 1
    ).all()
    ratios = pd.read_csv("results/tables/hazard_ratio.csv")
    assert (
        ratios["against"].tolist() == ["S3", "S3", "reference"]
        and (ratios["adjusted"][:2] < 1).all()
    )
    assert ratios["events"].tolist() == pd.Series(y[:, 0]).groupby(groups).sum().tolist()
    said = ("Kaplan-Meier", "log-rank", "C-index", "not treatment effects", "not protected")
    assert all(words in page() for words in said) and "AUROC of" not in page()
    step("interpret", randomised=True, treated_after_window=True, control="1")
    assert not any(words in page() for words in said[3:])
    flipped = pd.read_csv("results/tables/treatment_effect.csv")["estimate"][0]
    assert flipped == pytest.approx(1 / table["estimate"]["S1"], rel=1e-4)
    save("dataset/other.pkl", trial(1, (0.4, 1, 2), 300)[:2])
    step("assign", file="dataset/other.pkl")
    assert json.loads(Path("results/external/other/comparison.json").read_text())["group_c_index"]
    for flags, cause in (({"adjust_for": ["age"]}, "Weight"), ({"reference": "S4"}, "S1, S2, S3")):
        with pytest.raises(InputError, match=f"Choose from {cause}"):
            step("interpret", **flags)
    save("dataset/data.pkl", (np.dstack([X, 5.0 * arm[:, None].repeat(X.shape[1], 1)]), y))
    with pytest.raises(InputError, match="predicts the treatment almost perfectly"):
        step("represent", **QUICK)


def test_a_continuous_outcome_orders_the_groups_by_its_mean():
    y = 100 - 20 * TRUTH + AGE
    groups = fit((X, y), outcome_type="continuous", k=2)["subphenotype"]
    step("validate", resamples=0)
    step("interpret")
    step("assign", file="dataset/data.pkl")
    means = pd.read_csv("results/tables/summary.csv")["mean"]
    assert means.is_monotonic_increasing and np.allclose(means, pd.Series(y).groupby(groups).mean())
    differences = pd.read_csv("results/tables/difference.csv")["crude"].dropna()
    assert differences.tolist() == pytest.approx([np.ptp(means)])  # two groups, one comparison
    assert wording_of(FrozenModel.load("results/model").estimator.outcome_).heading in page()


def test_with_no_outcome_groups_go_by_size_and_a_hidden_one_changes_nothing():
    alone = fit(X)
    development = alone[alone["split"] != "test"]
    assert development["subphenotype"].value_counts().index.tolist() == ["S1", "S2", "S3"]
    step("validate", resamples=1)
    step("interpret")
    step("assign", file="dataset/data.pkl")
    assert "The study has no outcome" in page() and "Their outcomes" not in page()
    assert fit((X, Y), outcome_type="none").equals(alone)
    step("validate", resamples=0)
    step("interpret")
    rates = pd.read_csv("results/tables/summary.csv")["rate"]
    assert np.allclose(rates, pd.Series(Y).groupby(alone["subphenotype"]).mean())


VISITS = pd.DataFrame(
    {
        "patient": np.repeat(list("abcde"), 2),
        "time": [0, 6] * 5,
        "crp": np.arange(10.0) % 7 + 0.5,
        "outcome": np.repeat(["Dead", "alive", "transplant", "dead", "alive"], 2),
        "months": np.repeat([24, 60, 36, 9, 18], 2),
        "arm": np.repeat([1, 0, 0, 1, 1], 2),
    }
)
LONG_STUDY = {"time_unit": "months", "window_days": 365.25, "event_value": "dead"}
LONG_STUDY["no_event_value"] = "*"


def build(table=VISITS, **flags):
    table.to_csv("visits.csv", index=False)
    step("cohort", source="table", path="visits.csv", overwrite=True, **LONG_STUDY | flags)
    return *load("dataset/data.pkl"), pd.read_csv("dataset/data.csv")


def test_a_table_gives_times_from_the_windows_end(said):
    flags = {"outcome_time_column": "months", "treatment_column": "arm"}
    X, y, table = build(competing_value=["transplant"], **flags)
    assert X.shape == (4, 8, 1) and table["treatment"].tolist() == [1, 0, 0, 1]
    assert y.tolist() == [[1, 365.25], [0, 1461], [2, 730.5], [0, 182.625]]
    assert "within 1 year" in said() and "unequal" not in said()
    assert build(outcome_type="binary", **flags)[1].tolist() == [1, 0, 0, 0]
    assert said().count("Follow-up is unequal") == 1
    build()
    assert said().count("Follow-up is unequal") == 2
    with pytest.raises(InputError, match="changes within patients"):
        build(VISITS.assign(arm=[0, 1] * 5), **flags)
    with pytest.raises(InputError, match="changes down the rows of 'b'"):
        build(VISITS.assign(outcome=["dead", "dead", "deda", *["dead"] * 7]), **flags)
    with pytest.raises(InputError, match="--outcome_time_column"):
        build(outcome_type="survival")


def test_a_table_gives_a_continuous_outcome_or_none():
    flags = {"event_value": (), "outcome_column": "months", "outcome_type": "continuous"}
    assert build(VISITS.drop(columns="outcome"), **flags)[1].tolist() == [24, 60, 36, 9, 18]
    assert build(VISITS.drop(columns="outcome"), outcome_type="none")[1] is None
