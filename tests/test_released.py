"""What version 0.1.0 stored (format 1) still opens, and gives the same answers.

`released/study` is a synthetic study that it wrote, less its figures, tables and logs:

    00_build_cohort.py demo --patients 160 --bin_hours 12 \
        --features creatinine bun bilirubin lactate
    01_get_representations.py --hidden_dims 3 4 5 6
    02_consensus_clustering.py --k_max 4
    03_validate.py --resamples 1

`released/edited` has the same patients, with `--hidden_dims 2 3 --epoch 30 --model network.py`.
Never write either again.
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
pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(params=["study", "edited"])
def flags(request, study):
    """A copy of a released study as the current directory, and the flags that it needs."""
    shutil.copytree(RELEASED / "study/dataset", "dataset")
    shutil.copytree(RELEASED / request.param, study, dirs_exist_ok=True)
    return {"model": "network.py"} if request.param == "edited" else {}


def test_the_frozen_model_gives_the_same_labels(flags):
    expected = pd.read_csv("results/assignments.csv").drop(columns="split")
    model = FrozenModel.load("results/model", flags.get("model"))
    found = model.predict(load("dataset/data.pkl")[0])
    assert found.to_numpy().tolist() == expected.drop(columns="id").to_numpy().tolist()
    step("assign", file="dataset/data.pkl", **flags)
    assert pd.read_csv("results/external/data/assignments.csv").equals(expected)
    if flags:
        with pytest.raises(InputError, match=r"edited model\.py"):
            FrozenModel.load("results/model")


def test_later_steps_take_up_its_results(flags):
    sizes = pd.read_csv("results/assignments.csv")["subphenotype"].value_counts().sort_index()
    step("interpret", **flags)
    assert pd.read_csv("results/tables/summary.csv")["size"].tolist() == sizes.tolist()
    step("validate", resamples=1, **flags)
    assert json.loads(Path("results/validation.json").read_text())["refit_ari"] > 0.3


def test_its_representations_can_be_clustered_again(flags):
    before = pd.read_csv("results/assignments.csv")
    step("cluster", k=3, k_max=3, **flags)
    after = pd.read_csv("results/assignments.csv")
    assert after["split"].equals(before["split"])
    assert adjusted_rand_score(before["k3"], after["k3"]) > 0.4  # another consensus
    assert FrozenModel.load("results/model", flags.get("model")).k == 3
