"""Classes that overlap: finding them, declining to invent them, and reporting them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import QUICK, fit, save, step

from benchmarks import overlapping
from benchmarks.cohorts import cluster_free
from subpheno import FrozenModel, InputError, Subphenotyper
from subpheno.analysis.validation.gaps import find_gaps
from subpheno.method.select import classes_win
from subpheno.method.solution import Evidence, Solution
from subpheno.partitions import match_labels

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y, TRUTH, BEST = overlapping.cohort("mixed", 3.5, n=2400, seed=20)
N_FITTED = 1200


def small(**parameters):
    defaults = {"hidden_dims": [5, 6, 7, 8], "k_max": 4, "n_jobs": 1}
    training = {"epoch": QUICK["epoch"]} | parameters.pop("training", {})
    return Subphenotyper(training=training, **defaults | parameters)


@pytest.fixture(scope="module")
def model():
    return small().fit(X[:N_FITTED], Y[:N_FITTED])


def test_classes_are_found_by_default_nearly_as_well_as_the_true_model_finds_them(model):
    assert (model.kind_, model.n_clusters_) == ("classes", 3)
    truth = TRUTH[N_FITTED:]
    found = adjusted_rand_score(truth, model.predict(X[N_FITTED:]))
    assert found > 0.85 * adjusted_rand_score(truth, BEST[N_FITTED:])
    assert adjusted_rand_score(TRUTH[:N_FITTED], model.other_labels_) < found - 0.1


def test_probabilities_are_calibrated_however_much_is_missing(model):
    rng = np.random.default_rng(0)
    truth = match_labels(TRUTH[N_FITTED:], model.predict(X[N_FITTED:]), 3)
    certainty = []
    for share_missing in (0, 0.6, 0.9):
        new = X[N_FITTED:].copy()
        new[rng.random(new.shape) < share_missing] = np.nan
        probabilities = model.predict_proba(new)
        is_known = ~np.isnan(probabilities[:, 0])
        certainty.append(probabilities[is_known].max(axis=1).mean())
        accuracy = (probabilities.argmax(axis=1) == truth)[is_known].mean()
        assert certainty[-1] == pytest.approx(accuracy, abs=0.05)
    assert certainty[0] > certainty[1] > certainty[2]


def test_a_frozen_model_gives_the_same_classes_alone_or_in_a_batch(model):
    model.save("saved")
    frozen = FrozenModel.load("saved")
    expected = model.predict_proba(X[-50:])
    assert np.allclose(frozen.predict_proba(X[-50:]), expected, atol=1e-4)
    assert np.allclose(frozen.predict_proba(X[-1:]), expected[-1:], atol=1e-4)
    last_step = model.over_time(X[-50:]).query("step == 8")
    assert last_step["subphenotype"].tolist() == frozen.predict(X[-50:])["subphenotype"].tolist()


def test_no_class_depends_on_any_outcome():
    shuffled = np.random.default_rng(0).permutation(Y[:600])
    first, second = (small(kind="classes").fit_predict(X[:600], y) for y in (Y[:600], shuffled))
    assert adjusted_rand_score(first, second) == 1


@pytest.mark.parametrize("shape", ["skewed", "heavy-tailed", "uneven measuring"])
def test_a_continuum_has_no_confirmed_classes(shape):
    model = small(kind="classes").fit(cluster_free(50, shape)[0])
    assert not model.choice_.evidence.supported and "No number of classes" in model.choice_.reason


def test_the_pattern_of_missing_values_makes_no_classes():
    X, y = cluster_free(0, "gaussian")
    X[::2, :, :4] = np.nan
    X[::2, 1:4] = np.nan
    assert small().fit(X, y).kind_ == "strata"
    labels = small(n_clusters=2, kind="classes").fit_predict(X)
    assert adjusted_rand_score(np.arange(len(X)) % 2, labels) < 0.05


@pytest.mark.parametrize(("cuts", "n_steps"), [([0.3], 1), ([-0.5, 1], 1), ([-1, 0, 1], 4)])
def test_an_item_does_not_make_groups_by_itself(cuts, n_steps):
    rng = np.random.default_rng(len(cuts))
    X = rng.normal(size=(600, 1, 3)) + 0.5 * rng.normal(size=(600, n_steps, 3))
    item = np.digitize(X[:, 0, 0] + 0.5 * X[:, 0, 1], cuts)
    X[:, :, 0] = item[:, None]
    assert small().fit(X).kind_ == "strata"
    gaps = find_gaps(X, item, np.arange(600) % 2 == 0, len(cuts) + 1)
    assert (gaps.verdict, gaps.separating_items) == ("continuum", [0])


def test_the_items_of_the_byar_trial_are_not_natural_clusters(real_data):
    trial = np.load(real_data / "labelled/byar.npz")
    model = small().fit(trial["X"])
    assert model.kind_ == "classes" and adjusted_rand_score(trial["truth"], model.labels_) > 0.45


@pytest.mark.parametrize("kind", ["classes", "strata"])
def test_the_trajectory_view_ignores_levels(kind):
    rng = np.random.default_rng(0)
    is_high, is_rising = rng.integers(2, size=(2, 400, 1, 1))
    series = 6 * is_high + is_rising * np.linspace(-1, 1, 6)[:, None]
    series = series + 0.5 * rng.normal(size=(400, 6, 4))
    model = small(n_clusters=2, kind=kind, training={"views": "trajectory"})
    assert adjusted_rand_score(is_rising.ravel(), model.fit_predict(series)) > 0.9
    with pytest.raises(InputError, match="trajector"):
        model.fit(series[:, :1])


def test_the_steps_confirm_classes_and_report_the_other_answer():
    assignments = fit((X, Y))
    step("validate", resamples=1)
    step("interpret")
    validation = json.loads(Path("results/validation.json").read_text())
    assert (validation["verdict"], validation["k"]) == ("classes", 3)
    assert validation["refit_ari"] > 0.7

    probabilities = pd.read_csv("results/probabilities.csv")[["S1", "S2", "S3"]]
    assert probabilities.idxmax(axis=1).equals(assignments["subphenotype"])
    assert np.allclose(probabilities.max(axis=1), assignments["confidence"], atol=1e-3)
    page = Path("results/report.html").read_text()
    for words in ("overlapping", "BIC", "Entropy", "networks alone would have given"):
        assert words in page

    step("cluster", k_max=4, k=2)
    assert pd.read_csv("results/assignments.csv")["subphenotype"].equals(assignments["k2"])
    step("cluster", k_max=4, groups="strata")
    assert FrozenModel.load("results/model").estimator.kind_ == "strata"
    assert not Path("results/probabilities.csv").exists()


def test_the_alternative_strata_are_as_reproducible_as_retrained_networks_find():
    def validate(groups):
        step("cluster", k_max=2, groups=groups)
        step("validate")
        return json.loads(Path("results/validation.json").read_text())

    save("dataset/data.pkl", cluster_free(3, "gaussian", 1000))
    step("represent", **QUICK | {"hidden_dims": list(range(5, 17))})
    retrained = validate("strata")["refit_ari"]
    assert 0.3 < retrained < 0.95
    assert validate("classes")["other_refit_ari"] == pytest.approx(retrained, abs=0.1)
    step("interpret")
    assert "divided the patients into 2 strata" in Path("results/report.html").read_text()


def test_classes_need_more_evidence_to_subdivide_many_clusters_than_few():
    def solution(labels, **by_k):
        k = labels.max() + 1
        evidence = Evidence("", k, True, None, len(labels), 1, pd.DataFrame(by_k, index=[k]))
        return Solution(None, evidence, labels)

    classes = solution(np.arange(6), min_statistic=4.0)
    assert classes_win(classes, None)
    assert classes_win(classes, solution(np.arange(6) // 3))
    assert not classes_win(classes, solution(np.arange(6).clip(max=4)))
