"""What released versions stored still opens, and gives the same answers.

Each study is synthetic, and is kept without its figures, tables and logs. Never write one again.

Version 0.1.0 (format 1) wrote `released/study`:

    00_build_cohort.py demo --patients 160 --bin_hours 12 \
        --features creatinine bun bilirubin lactate
    01_get_representations.py --hidden_dims 3 4 5 6
    02_consensus_clustering.py --k_max 4
    03_validate.py --resamples 1

`released/edited` has the same patients, with `--hidden_dims 2 3 --epoch 30 --model network.py`.

Version 0.2.0 (format 2) wrote `released/format2/clusters` in the same way, with `--patients 300`
and `--hidden_dims 5 6 7 8`. `released/format2/strata` has the same patients, with `--hidden_dims
2 4 6 8 10 --epoch 30 --outcome_type none`, and then `--k_max 3 --search 0`. In both,
`assigned.csv` and `over_time.csv` are from `05_assign.py dataset/data.pkl --over_time`.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from support import ROOT, load, step

from subpheno import FrozenModel, InputError

RELEASED = ROOT / "tests/released"
DATASETS = {
    "study": "study/dataset",
    "edited": "study/dataset",
    "format2/clusters": "format2/dataset",
    "format2/strata": "format2/dataset",
}
FORMAT_2 = ["format2/clusters", "format2/strata"]
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(params=list(DATASETS))
def flags(request, study):
    """A copy of a released study as the current directory, and the flags that it needs."""
    shutil.copytree(RELEASED / DATASETS[request.param], "dataset")
    shutil.copytree(RELEASED / request.param, study, dirs_exist_ok=True)
    return {"model": "network.py"} if request.param == "edited" else {}


def released_assignments():
    """What the released frozen model gave the study's own patients."""
    if Path("assigned.csv").exists():
        return pd.read_csv("assigned.csv")
    return pd.read_csv("results/assignments.csv").drop(columns="split")


def test_the_frozen_model_gives_the_same_labels(flags):
    expected = released_assignments()
    model = FrozenModel.load("results/model", flags.get("model"))
    found = model.predict(load("dataset/data.pkl")[0])
    assert found.to_numpy().tolist() == expected.drop(columns="id").to_numpy().tolist()
    step("assign", file="dataset/data.pkl", **flags)
    assert pd.read_csv("results/external/data/assignments.csv").equals(expected)
    if flags:
        with pytest.raises(InputError, match=r"edited model\.py"):
            FrozenModel.load("results/model")


@pytest.mark.parametrize("flags", FORMAT_2, indirect=True)
def test_the_frozen_model_follows_patients_over_time_as_it_did(flags):
    step("assign", file="dataset/data.pkl", over_time=True)
    assert pd.read_csv("results/external/data/over_time.csv").equals(pd.read_csv("over_time.csv"))


def test_a_frozen_model_can_be_saved_in_the_current_format(flags):
    X = load("dataset/data.pkl")[0]
    model = FrozenModel.load("results/model", flags.get("model"))
    model.save("again")
    assert FrozenModel.load("again", flags.get("model")).predict(X).equals(model.predict(X))


def test_later_steps_take_up_its_results(flags):
    sizes = pd.read_csv("results/assignments.csv")["subphenotype"].value_counts().sort_index()
    step("interpret", **flags)
    assert pd.read_csv("results/tables/summary.csv")["size"].tolist() == sizes.tolist()
    step("validate", resamples=1, **flags)
    after = json.loads(Path("results/validation.json").read_text())
    assert after["k"] == len(sizes) and len(after["stability"]["reruns"]) == 1
    if not Path("assigned.csv").exists():  # halves of the later studies are too small to agree
        assert after["refit_ari"] > 0.3


@pytest.mark.parametrize("flags", ["study", "edited", "format2/clusters"], indirect=True)
def test_its_representations_can_be_clustered_again(flags):
    before = pd.read_csv("results/assignments.csv")
    step("cluster", k=3, k_max=3, mixtures=0, **flags)  # Mixtures use no representation.
    after = pd.read_csv("results/assignments.csv")
    assert after["split"].equals(before["split"])
    assert adjusted_rand_score(before["k3"], after["k3"]) > 0.4  # another consensus
    assert FrozenModel.load("results/model", flags.get("model")).k == 3


@pytest.mark.parametrize("flags", ["format2/clusters"], indirect=True)
def test_its_networks_are_set_aside_and_not_mixed_with_new_ones(flags, said):
    before = Path("representations/rep_8.pkl").read_bytes()
    step("represent", hidden_dims=[8, 9])
    assert "Trained 2 networks." in said()
    assert next(Path("representations/replaced").rglob("rep_8.pkl")).read_bytes() == before
