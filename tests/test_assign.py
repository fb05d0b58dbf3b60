"""The frozen model and step 05."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK, load, save, step

from subpheno import FrozenModel, InputError

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("home")):
        step("cohort", source="demo", patients=500)
        step("represent", **QUICK)
        step("cluster", k_max=5, k=4)
        return Path.cwd()


@pytest.fixture(scope="module")
def model(home):
    return FrozenModel.load(home / "results/model")


@pytest.fixture
def X(home):
    return load(home / "dataset/data.pkl")[0]


def test_test_patients_get_their_own_labels_in_any_batch(home, model, X):
    table = pd.read_csv(home / "results/assignments.csv").query("split == 'test'")
    expected, X = table.loc[:, "subphenotype":], X[table.index]
    batches = [np.random.default_rng(0).permutation(len(X)), *([i] for i in range(25))]
    for rows in (*batches, *expected.groupby("k5").indices.values()):
        assert model.predict(X[rows]).to_numpy().tolist() == expected.iloc[rows].to_numpy().tolist()


def test_features_match_by_name_and_absent_ones_are_listed(model, X, said):
    names = model.description.features
    shuffled = np.concatenate([X[:, :, :1:-1], np.ones((len(X), 8, 1))], axis=2)
    found = model.predict(shuffled, [*(name.upper() for name in names[:1:-1]), "other"])
    X[:, :, :2] = np.nan
    assert found.equals(model.predict(X))
    assert "unmeasured: creatinine, bun" in said() and "not used: other" in said()


def test_no_measurement_gives_no_group(model, X):
    X[1] = np.nan
    assert model.predict(X[:3]).isna().all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("lab", "factor", "patients"),
    [
        ("creatinine", 88.4, 1),
        ("creatinine", 88.4, 400),
        ("glucose", 1 / 18, 400),
        ("bilirubin", 17.1, 400),
        ("lactate", 9, 400),
        ("hematocrit", 0.01, 1),
    ],
)
def test_other_units_stop_it(model, X, lab, factor, patients):
    X[:, :, (f := model.description.features.index(lab))] *= factor
    X = X[~np.isnan(X[:, :, f]).all(axis=1)]
    with pytest.raises(InputError, match=f"{lab} has a median of .* other units"):
        model.predict(X[:patients])
    assert len(model.predict(X[:patients], accept_shift=[lab])) == patients


def test_other_layouts_stop_it(model, X):
    names = model.description.features
    for arguments, cause in [
        ({"X": X, "bin_hours": 4}, "4 h wide"),
        ({"X": X[:, :4]}, "another bin width"),
        ({"X": X[:, :, :3], "features": names[:3]}, "only 3 of the model's 14 labs"),
        ({"X": X[:, :, :10]}, "the model has 14 features"),
        ({"X": X, "units": ["U/L"] + [""] * 13}, "creatinine is in U/L"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.predict(**arguments)
    assert model.predict(np.tile(X, (1, 2, 1)), bin_hours=6).equals(model.predict(X))


def test_the_model_holds_no_patients_and_no_pickles(home, X):
    assert {path.name for path in (home / "results/model").iterdir()} == {
        "model.json",
        "arrays.npz",
    }
    with np.load(home / "results/model/arrays.npz", allow_pickle=False) as arrays:
        assert max(max(array.shape, default=0) for array in arrays.values()) < len(X) / 5
    text = (home / "results/model/model.json").read_text()
    assert "synthetic-0" not in text and str(home) not in text


def test_another_hospital_needs_only_the_model(home, study, X, said):
    shutil.copytree(home / "results/model", "results/model")
    save("bare.pkl", X)
    step("assign", file="bare.pkl")
    assert list(pd.read_csv("results/external/bare/assignments.csv")) == [
        "id",
        "subphenotype",
        "confidence",
        "k2",
        "k3",
        "k4",
        "k5",
    ]
    step("cohort", source="demo", name="new", seed=5, patients=400)
    step("assign", file="dataset/new.pkl")
    groups = pd.read_csv("results/external/new/assignments.csv")["subphenotype"]
    table = pd.read_csv("results/external/new/comparison.csv").query("cohort == 'new'")
    assert table["rate"].tolist() == pytest.approx(
        pd.Series(load("dataset/new.pkl")[1]).groupby(groups).mean().tolist()
    )
    assert table["rate"].is_monotonic_increasing and table["size"].sum() == len(groups)
    assert "Group AUROC at k = 4" in said()


def test_a_newer_or_damaged_model_is_refused(home, study):
    shutil.copytree(home / "results/model", "m")
    content = json.loads(Path("m/model.json").read_text())
    for change, cause in (
        ({"format": 4}, "Upgrade"),
        ({"arrays": "0"}, "damaged"),
        ({"k": 17}, "incomplete"),
        ({"description": content["description"] | {"features": ["a"]}}, "incomplete or edited"),
    ):
        Path("m/model.json").write_text(json.dumps(content | change))
        with pytest.raises(InputError, match=cause):
            FrozenModel.load("m")


def test_a_physionet_model_assigns_the_eicu_demo(real_data, study):
    step("cohort", source="physionet2012", path=str(real_data / "physionet2012/set-b.tar.gz"))
    step("cohort", source="eicu", path=str(real_data / "eicu-demo"), name="eicu")
    step("represent", **QUICK | {"epoch": 4})
    step("cluster", k=5)
    step("assign", file="dataset/eicu.pkl")
    record = json.loads(Path("results/external/eicu/comparison.json").read_text())
    assert record["group_auroc"][3]["auroc"] > 0.65
    model, X = FrozenModel.load("results/model"), load("dataset/data.pkl")[0]
    for name, rows in model.predict(X).groupby("k9").indices.items():
        # Even the sickest group is not taken for other units.
        assert (model.predict(X[rows])["k9"] == name).all()


def test_step_05_says_what_differs(home, study, X, said):
    names = FrozenModel.load(home / "results/model").description.features
    X[20:, :, names.index("sodium")] = np.nan
    X[:, :, names.index("glucose")] /= 18
    save("new.pkl", (X, np.arange(len(X)) % 2))
    Path("new.json").write_text(json.dumps({"features": names, "outcome": "sepsis"}))
    step("assign", file="new.pkl", model_path=str(home / "results/model"), accept_shift=["glucose"])
    record = json.loads(Path("results/external/new/comparison.json").read_text())
    notes = " ".join(record["notes"])
    assert "far less often than in the study: sodium (" in notes and "--accept_shift" in notes
    assert "sepsis" in record["heading"]
