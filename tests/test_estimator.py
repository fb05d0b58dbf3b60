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
from support import QUICK, fit, load, save, step
from threadpoolctl import threadpool_info

from benchmarks import courses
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
    assert doubtful.max(axis=1).mean() < sure[1:].max(axis=1).mean() - 0.05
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
        ({"voting": {"scale": "none"}}, (X, Y), "scale is 'none'"),
        ({"n_clusters": 1}, (X, Y), "k is 1"),
        ({}, (X, Y[1:]), "400 patients but y has 399"),
        ({}, (X, Y, [1, 2]), "groups must have one value for each"),
        ({}, (X[:15], np.arange(15) % 2), "too few patients"),
    ],
)
def test_bad_input_is_named(parameters, arguments, cause):
    with pytest.raises(InputError, match=cause):
        small(**parameters).fit(*arguments)


def test_other_features_are_refused(model):
    with pytest.raises(InputError, match="6 time steps of 10 features"):
        model.predict(X[:, :, :4])


@pytest.mark.parametrize(("kind", "y"), [("trend", True), ("swing", False), ("both", True)])
def test_it_finds_groups_by_their_course_with_or_without_an_outcome(kind, y):
    X, outcome, truth = courses.cohort(kind, 900, seed=7)
    model = Subphenotyper(hidden_dims=range(13, 21), k_max=4, n_jobs=1)
    model.fit(X[:700], outcome[:700] if y else None)
    assert model.n_clusters_ == model.choice_.natural == truth.max() + 1
    assert adjusted_rand_score(truth[700:], model.predict(X[700:])) > 0.85


@pytest.mark.parametrize("dims", [[8], [5, 6], [5, 6, 7, 8]])
def test_noise_never_holds_up_however_few_the_members(dims):
    noise = np.random.default_rng(len(dims)).normal(size=(400, 6, 8))
    choice = small(hidden_dims=dims).fit(noise, Y).choice_
    assert not choice.natural and "come back" not in choice.reason


def test_a_patients_stays_are_hidden_together():
    patient = np.arange(len(X)) // 4
    members = small().fit(X, Y, patient).ensemble_.members
    for member in members:
        assert pd.Series(member.seen[1:]).groupby(patient[1:]).nunique().max() == 1
    assert (members[0].seen ^ members[1].seen)[1:].all()
