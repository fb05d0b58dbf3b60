"""`Subphenotyper`, as a notebook uses it."""

import pickle
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import get_tags
from support import QUICK, fit, load, save, step
from threadpoolctl import threadpool_info

from benchmarks import trajectory_cohorts
from benchmarks.cohorts import cluster_free, planted
from subpheno import FrozenModel, InputError, Subphenotyper
from subpheno.networks import build_model

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y, TRUTH = planted(0, 3, 400)
X[0] = np.nan


def small(**parameters):
    training = {name: value for name, value in QUICK.items() if name != "hidden_dims"}
    defaults = {"hidden_dims": QUICK["hidden_dims"], "training": training, "k_max": 4, "n_jobs": 1}
    return Subphenotyper(**defaults | parameters)


@pytest.fixture(scope="module")
def model():
    return small().fit(X[:300], Y[:300])


def test_the_scripts_give_the_same_labels_from_the_same_rows():
    X, y = cluster_free(0, "skewed", 300)
    table = fit((X, y), seed=3)
    labels, rows = table["subphenotype"].str[1:].astype(int) - 1, table["split"] != "test"
    model = small(random_state=3).fit(X[rows], y[rows])
    assert model.labels_.tolist() == labels[rows].tolist()
    assert model.predict(X[~rows]).tolist() == labels[~rows].tolist()
    assert np.array_equal(model.transform(X)[:, :10], load("representations/rep_5.pkl"))


def test_it_finds_planted_groups_in_new_patients(model):
    assert model.n_clusters_ == 3 and model.labels_[0] == model.predict(X)[0] == -1
    assert adjusted_rand_score(TRUTH[300:], model.predict(X[300:])) > 0.95


def test_probabilities_sum_to_one_and_fall_between_groups(model):
    sure, labels = model.predict_proba(X), model.predict(X)
    assert np.isnan(sure[0]).all() and np.allclose(sure[1:].sum(axis=1), 1)
    mixed = (X[labels == 0][:60] + X[labels == 1][:60]) / 2
    doubtful = model.predict_proba(mixed)
    assert doubtful.max(axis=1).mean() < sure[1:].max(axis=1).mean() - 0.02
    assert np.allclose(doubtful[np.arange(60), model.predict(mixed)], doubtful.max(axis=1))
    assert (sure[1:].argmax(axis=1) == labels[1:]).all()


def test_it_clones_and_pickles(model):
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        twin.predict(X)
    assert np.array_equal(twin.fit_predict(X[:300], Y[:300]), model.labels_)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_it_leaves_files_threads_and_random_state_alone(model):
    def state():
        threads = [pool["num_threads"] for pool in threadpool_info()], torch.get_num_threads()
        seeds = np.random.get_state(), random.getstate()  # noqa: NPY002
        return threads, pickle.dumps(seeds), torch.get_rng_state().tolist(), X.tobytes()

    torch.set_num_threads(2)
    before = state()
    small(n_clusters=2, k_max=2).fit(X, Y).predict_proba(X)
    assert state() == before and not list(Path().iterdir())


def test_an_edited_network_is_a_plain_function(model):
    def network(*arguments):
        built = build_model(*arguments)
        built.encoder = torch.nn.Sequential(built.encoder, torch.nn.Softplus())
        return built

    edited = small(network=network, n_jobs=2).fit(X, Y)
    assert edited.transform(X[1:]).min() > 0 > model.transform(X[1:]).min()


def test_the_frozen_model_is_its_stored_form(model):
    model.save("saved", features=list("abcdefghij"))
    frozen = FrozenModel.load("saved")
    assert frozen.estimator.get_params() == model.get_params() | {"n_jobs": 1}
    assert np.array_equal(frozen.estimator.predict_proba(X), model.predict_proba(X), equal_nan=True)
    save("new.pkl", (X[1:], Y[1:]))
    step("assign", file="new.pkl", model_path="saved")
    found = pd.read_csv("results/external/new/assignments.csv")["subphenotype"]
    assert found.tolist() == [f"S{label + 1}" for label in model.predict(X[1:])]


@pytest.mark.parametrize(
    ("parameters", "arguments", "cause"),
    [
        ({"training": {"epochs": 3}}, (X, Y), "training has 'epochs'"),
        ({"voting": {"scale": "none"}}, (X, Y), r"^voting\['scale'\] is 'none'"),
        ({"training": {"epoch": 2.5}}, (X, Y), r"^training\['epoch'\] is 2.5: .* whole number"),
        ({"training": {"lr": "fast"}}, (X, Y), "must be a number"),
        ({"training": [("epoch", 2)]}, (X, Y), "^training is .* dict"),
        ({"n_clusters": 1}, (X, Y), "^n_clusters is 1: it must be at least 2"),
        ({"n_clusters": "3"}, (X, Y), "^n_clusters is '3'"),
        ({"k_min": 5}, (X, Y), "^k_min is 5, above k_max"),
        ({"hidden_dims": 8}, (X, Y), "^hidden_dims is 8"),
        ({"hidden_dims": []}, (X, Y), r"^hidden_dims is \[\]"),
        ({"hidden_dims": [4, 0]}, (X, Y), "hidden_dims is 0"),
        ({"random_state": "seed"}, (X, Y), "^random_state is 'seed'"),
        ({"n_jobs": 0}, (X, Y), "^n_jobs is 0"),
        ({"zeros": "yes"}, (X, Y), "^zeros is 'yes'"),
        ({"outcome_type": "ordinal"}, (X, Y), "^outcome_type is 'ordinal'"),
        ({"network": "gru"}, (X, Y), "^network is 'gru'"),
        ({}, (X, Y[1:]), "400 patients but y has 399"),
        ({}, (X, Y, [1, 2]), "groups must have one value for each"),
        ({}, (X[:15], np.arange(15) % 2), "too few patients"),
    ],
)
def test_bad_input_is_named(parameters, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        small(**parameters).fit(*arguments)


@pytest.mark.parametrize(
    "method", ["predict", "predict_proba", "transform", "over_time", "assign", "save"]
)
def test_every_method_needs_a_fit(method):
    with pytest.raises(NotFittedError):
        getattr(small(), method)("anything")


def test_it_declares_its_input(model):
    tags = get_tags(model).input_tags
    assert tags.allow_nan and tags.three_d_array
    assert model.n_features_in_ == 10 and not hasattr(model, "feature_names_in_")


def test_random_state_has_its_usual_meanings():
    def fitted(random_state):
        model = small(random_state=random_state, training={"epoch": 1}, n_clusters=2, k_max=2)
        return model.fit(X[:100], Y[:100], labels_only=True)

    first, second = (fitted(np.random.RandomState(1)) for _ in range(2))
    assert np.array_equal(first.transform(X[1:9]), second.transform(X[1:9]))
    assert not np.array_equal(fitted(None).transform(X[1:9]), fitted(None).transform(X[1:9]))
    first.save("saved")
    assert FrozenModel.load("saved").estimator.random_state == first.seed_


@pytest.mark.parametrize("one_row_a_patient", [False, True])
def test_the_columns_of_data_frames_are_matched_by_name(one_row_a_patient):
    names = list("abcdefghij")

    def frames(order):
        if one_row_a_patient:
            return pd.DataFrame(X[:, 0], columns=names)[order]
        return [pd.DataFrame(series, columns=names)[order] for series in X]

    given = frames(names)
    if not one_row_a_patient:
        given[1::2] = frames(names[::-1])[1::2]
    model = small(k_max=3).fit(given, Y)
    expected = model.predict(X[:, :1] if one_row_a_patient else X)
    assert model.feature_names_in_.tolist() == names
    assert np.array_equal(model.predict(frames(names[::-1])), expected)
    assert np.array_equal(model.predict(given), expected)
    with pytest.raises(InputError, match="has the columns b, c"):
        model.predict(frames(names[1:]))

    model.save("saved")
    frozen = FrozenModel.load("saved")
    for features in ((), names, names[::-1]):
        groups = frozen.predict(frames(names[::-1]), features)["subphenotype"]
        assert np.array_equal(groups.cat.codes, expected)


def test_one_patients_series_is_not_taken_for_several_patients(model):
    model.save("saved")
    frozen = FrozenModel.load("saved")
    for method in (model.predict, model.over_time, frozen.predict, frozen.over_time):
        for series in (X[1], X[1].tolist(), pd.DataFrame(X[1])):
            with pytest.raises(InputError, match=r"For one patient's series, pass \[X\]"):
                method(series)
    assert model.predict([X[1]]).tolist() == model.predict(X[:2])[1:].tolist()


def test_other_features_are_refused(model):
    with pytest.raises(InputError, match="6 time steps of 10 features"):
        model.predict(X[:, :, :4])


@pytest.mark.parametrize(("kind", "y"), [("trend", True), ("swing", False), ("both", True)])
def test_it_finds_groups_by_their_course_with_or_without_an_outcome(kind, y):
    X, outcome, truth = trajectory_cohorts.cohort(kind, 900, seed=7)
    model = Subphenotyper(hidden_dims=range(13, 21), k_max=4, n_jobs=1)
    model.fit(X[:700], outcome[:700] if y else None)
    assert model.n_clusters_ == model.choice_.natural == truth.max() + 1
    assert adjusted_rand_score(truth[700:], model.predict(X[700:])) > 0.85


@pytest.mark.parametrize("dims", [[8], [5, 6], [5, 6, 7, 8]])
def test_noise_never_holds_up_however_few_the_members(dims):
    noise = np.random.default_rng(len(dims)).normal(size=(400, 6, 8))
    choice = small(hidden_dims=dims).fit(noise, Y).choice_
    assert choice.kind == "strata" and not choice.evidence.supported


def test_a_patients_stays_are_hidden_together():
    patient = np.arange(len(X)) // 4
    members = small().fit(X, Y, patient).ensemble_.members
    for member in members:
        assert pd.Series(member.in_bag[1:]).groupby(patient[1:]).nunique().max() == 1
    assert (members[0].in_bag ^ members[1].in_bag)[1:].all()
