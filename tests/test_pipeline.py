"""Steps 01 to 03 on small cohorts."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from support import QUICK, ROOT, fit, load, save, step
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.cohorts import cluster_free, planted
from subpheno.analysis.validation.simple_groupings import plain_kmeans
from subpheno.errors import InputError
from subpheno.method.preprocess import Scaler
from subpheno.parallel import limit_workers, within_memory
from subpheno.parameters import Workers

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y = cluster_free(0, "skewed", 300)


def findings():
    return json.loads(Path("results/validation.json").read_text())


def test_the_demo_gives_its_planted_groups_with_the_default_recipe(said):
    step("cohort", source="demo")
    step("represent")
    step("cluster")
    table, selection = (
        pd.read_csv("results/assignments.csv"),
        pd.read_csv("results/k_selection.csv"),
    )
    assert list(selection) == ["k", "area", "delta_area", "pac", "mean_consensus", "chosen"]
    assert selection.query("chosen")["k"].tolist() == [4]
    assert (
        adjusted_rand_score(pd.read_csv("dataset/data.csv")["planted_group"], table["subphenotype"])
        >= 0.9
    )
    assert list(table) == [
        "id",
        "split",
        "subphenotype",
        "confidence",
        *(f"k{k}" for k in range(2, 10)),
    ]
    X = load("dataset/data.pkl")[0]
    plain = plain_kmeans(Scaler.fit(X).transform(X), np.zeros(len(X), bool), 4, 0)
    assert adjusted_rand_score(table["subphenotype"], plain) < 0.3
    y, development = load("dataset/data.pkl")[1], table["split"] != "test"
    for k in range(2, 10):
        labels = load(f"results/consensus_cluster_{k}.pkl")
        assert pd.Series(y[development]).groupby(labels[development]).mean().is_monotonic_increasing
        assert (table[f"k{k}"] == [f"S{label + 1}" for label in labels]).all()
    assert load("representations/rep_7.pkl").shape == (len(y), 14)
    curves = EventAccumulator("runs/rep_7").Reload()
    assert {"train/loss", "valid/loss", "train/auroc"} <= set(curves.Tags()["scalars"])
    assert curves.Scalars("valid/loss")[-1].value < curves.Scalars("valid/loss")[0].value
    assert (
        "mortality (95% CI), all patients" in said()
        and "The result is 4 " in said()
        and "Synthetic" in Path("runs/rep_7.log").read_text()
    )


def test_test_patients_change_no_development_patients_group():
    first = fit((X, Y))
    first[["id", "split"]].to_csv("dataset/data.csv", index=False)
    test = (first["split"] == "test").to_numpy()
    second = fit((np.where(test[:, None, None], 50 * X[::-1], X), np.where(test, 1 - Y, Y)))
    pd.testing.assert_frame_equal(first[~test], second[~test])
    assert not first[test].equals(second[test])


@pytest.mark.parametrize("calls", [([8], [5, 7], [6, 7]), ([4, 8], [12], [16])])
def test_members_added_by_further_calls_equal_those_of_one_call(calls):
    expected = fit((X, Y), hidden_dims=sorted({n for dims in calls for n in dims}))
    shutil.rmtree("representations")
    for dims in calls:
        step("represent", **QUICK | {"hidden_dims": dims})
    step("cluster", k_max=4)
    pd.testing.assert_frame_equal(pd.read_csv("results/assignments.csv"), expected)
    assert json.loads(Path("results/clustering.json").read_text())["out_of_bag"]


def test_other_settings_replace_members_and_keep_the_split():
    first = fit((X, Y))
    second = fit((X, Y), seed=1, hidden_dims=[3, 4], k_max=3)
    assert sorted(path.name for path in Path("representations").glob("*.pkl")) == [
        "rep_3.pkl",
        "rep_4.pkl",
    ]
    assert Path("representations/replaced/rep_5.pkl").exists()
    assert not Path("results/consensus_cluster_4.pkl").exists()
    assert first["split"].equals(second["split"])


def test_an_edit_to_any_of_the_networks_code_outdates_its_members(said, monkeypatch):
    Path("parts").mkdir()
    shutil.copy(ROOT / "subpheno/networks.py", "built_in.py")
    monkeypatch.setattr("subpheno.store.code.NETWORKS", Path("built_in.py").resolve())
    Path("mine.py").write_text("from parts.assembly import build_model\n")
    Path("parts/assembly.py").write_text(
        "from subpheno.networks import build_model\nfrom . import sizes\n"
    )
    Path("parts/sizes.py").write_text("WIDTH = 8\n")
    flags = {"hidden_dims": [3, 4], "epoch": 1, "model": "mine.py"}
    fit((X, Y), **flags)
    for file, line, trained in (
        ("parts/sizes.py", "# a comment", 0),
        ("parts/sizes.py", "WIDTH = 9", 2),
        ("built_in.py", "WIDTH = 9", 2),
    ):
        Path(file).write_text(f"{Path(file).read_text()}{line}\n")
        if trained:
            with pytest.raises(InputError, match="code has changed"):
                step("validate", **flags)
        fit((X, Y), **flags)
        assert re.findall(r"Trained (\d) network", said())[-1] == str(trained)


def test_one_time_step_useless_labs_and_a_patient_with_no_measurement():
    flat = np.c_[X[:, 0], np.ones(300), np.full(300, np.nan)]
    flat[0] = np.nan
    table = fit((flat, Y), k=3, save_matrix=True)
    assert table.loc[0, "subphenotype":].isna().all() and table[1:].notna().all(axis=None)
    assert load("results/consensus_cluster_3.pkl")[0] == -1
    S = load("results/m_3.pkl")
    assert S.shape == (300, 300) and np.nanmin(S) >= 0 and (S.diagonal()[1:] == 1).all()


def test_the_papers_files_and_flags(said):
    for name, rows in {
        "all": slice(None),
        "a": slice(200),
        "b": slice(200, 230),
        "c": slice(230, None),
    }.items():
        save(f"in/{name}.pkl", (X[rows], Y[rows]))
    files = {
        "input_path": "in",
        "filename_data": "all.pkl",
        "filename_train": "a.pkl",
        "filename_valid": "b.pkl",
        "filename_test": "c.pkl",
    }
    step(
        "represent",
        preset="paper",
        hidden_dims=[3, 4],
        epoch=2,
        input_dim=10,
        dropout=0.1,
        cuda=1,
        log_path="logs",
        **files,
    )
    step("cluster", preset="paper", k_max=3)
    assert "test patients only" in " ".join(said().split())
    assert (
        pd.read_csv("results/assignments.csv")["split"].tolist()
        == ["train"] * 200 + ["valid"] * 30 + ["test"] * 70
    )
    assert len(Path("logs/rep_3.log").read_text().splitlines()) == 5
    step("validate", resamples=0)
    assert findings()["test_patients"] == 70


def test_representations_from_other_software(said):
    X, y, truth = planted(0, 3, 300)
    rng = np.random.default_rng(0)
    save("dataset/data.pkl", (X, y))
    for n in (2, 3, 9):
        save(
            f"representations/rep_{n}.pkl",
            9 * rng.normal(size=(3, n))[truth] + rng.normal(size=(300, n)),
        )
    save("representations/rep_1.pkl", 9.0 * truth + rng.normal(size=300))
    step("cluster", k_max=5)
    assert adjusted_rand_score(truth, pd.read_csv("results/assignments.csv")["subphenotype"]) == 1
    assert "no frozen model" in said() and not Path("results/model").exists()
    step("validate")
    assert findings()["verdict"] == "clusters" and "skipped" in findings()["stability"]
    with pytest.raises(InputError, match="would be overwritten"):
        step("represent", hidden_dims=[3])
    save("representations/rep_4.pkl", np.zeros((299, 4)))
    with pytest.raises(InputError, match=r"rep_4\.pkl: its shape is \(299, 4\)"):
        step("cluster")


def test_stale_inputs_are_refused():
    fit((X, Y))
    step("validate", resamples=0)
    pd.DataFrame({"id": range(300), "site": np.arange(300) % 2}).to_csv(
        "dataset/data.csv", index=False
    )
    with pytest.raises(InputError, match=r"validation\.json is stale"):
        step("interpret")
    step("represent", **QUICK | {"hidden_dims": [4]})
    with pytest.raises(InputError, match="stale: representations"):
        step("validate")
    step("cluster", k_max=3)
    assert not Path("results/validation.json").exists()
    save("dataset/data.pkl", (X + 1, Y))
    with pytest.raises(InputError, match=r"stale: .* dataset/data\.pkl"):
        step("interpret")
    with pytest.raises(InputError, match="another dataset"):
        step("cluster")


def test_too_many_groups_for_the_patients():
    with pytest.raises(InputError, match="too few patients for k = 20"):
        fit((X[:40], np.arange(40) % 2), k=20, epoch=1)


def test_planted_groups_survive_retraining_and_add_to_a_useless_score():
    X, y, _ = planted(1, 3, 800)
    Path("dataset").mkdir()
    pd.DataFrame(
        {"id": range(800), "severity": np.arange(800) % 9, "kdigo_stage": np.arange(800) % 3 + 1}
    ).to_csv("dataset/data.csv", index=False)
    fit((X, y))
    step("validate", resamples=1)
    found = findings()
    assert (found["verdict"], found["k"]) == ("clusters", 3) and found["refit_ari"] > 0.9
    assert len(found["baselines"]) == 7 and found["baselines"][0]["auroc_low"] > 0.6
    assert len(found["added_value"]) == 3 and all(
        row["gain_low"] > 0 for row in found["added_value"]
    )


@pytest.mark.parametrize("out_of_bag", [0, 1])
def test_memorised_outcomes_reach_no_label_out_of_bag(out_of_bag):
    X, y = cluster_free(0, "gaussian", 400, labs=30)
    y = np.random.default_rng(0).permutation(y)
    eager = {"epoch": 40, "lambda_outcome": 10, "weight_decay": 0, "risk_weight": 3}
    table = fit((X, y), k_min=4, k_max=4, out_of_bag=out_of_bag, **eager)
    trained = table["split"] == "train"
    auroc = roc_auc_score(y[trained], table["k4"][trained].str[1:].astype(int))
    assert auroc < 0.6 if out_of_bag else auroc > 0.85
    judged = pd.read_csv("results/tables/groups.csv")["patients"].sum()
    assert judged == (400 if out_of_bag else (table["split"] == "test").sum())


def test_groups_in_noise_do_not_survive_retraining():
    fit((np.random.default_rng(0).normal(size=(300, 4, 10)), Y), k_min=4, k_max=4)
    step("validate", resamples=1)
    assert findings()["verdict"] != "clusters" and findings()["refit_ari"] < 0.3
    step("interpret")
    top = Path("results/report.html").read_text(encoding="utf-8").split("<ol")[0]
    assert "<h1>No subphenotypes were found" in top and "should not be interpreted" in top


def test_another_k_gives_the_files_of_a_run_from_the_start(said):
    def files():
        return {
            path: path.read_bytes()
            for path in Path("results").rglob("[!.]*.*")
            if ".running" not in path.parts
        }

    fit((X, Y), k=2)
    step("cluster", k_max=4, k=3)
    reused = files()
    assert said().count("Clustering 4 representations") == 1
    shutil.rmtree("results")
    step("cluster", k_max=4, k=3)
    assert files() == reused
    save("results/consensus_cluster_4.pkl", np.zeros(300, int))
    step("cluster", k_max=4, k=4)
    assert said().count("Clustering 4 representations") == 3


def test_a_large_cohort_is_fitted_on_a_sample(monkeypatch):
    monkeypatch.setattr("subpheno.study.MAX_FITTED", 100)
    X, y, truth = planted(0, 3, 500)
    assert adjusted_rand_score(truth, fit((X, y), k=3)["subphenotype"]) > 0.95
    assert json.loads(Path("results/clustering.json").read_text())["fitted_patients"] == 100


def test_encoding_a_large_cohort_in_blocks_changes_no_representation(monkeypatch):
    save("dataset/data.pkl", (X, Y))
    flags = {"hidden_dims": [4, 5, 6, 7, 8, 9], "epoch": 1}
    step("represent", **flags)
    shutil.move("representations", "whole")
    monkeypatch.setattr("subpheno.method.ensemble.LARGE_COHORT", 100)
    monkeypatch.setattr("subpheno.method.ensemble.PATIENTS_PER_TASK", 130)
    step("represent", **flags)
    for n in flags["hidden_dims"]:
        assert np.array_equal(load(f"whole/rep_{n}.pkl"), load(f"representations/rep_{n}.pkl"))


@pytest.mark.parametrize(
    ("given", "patients", "n_jobs"),
    [
        (Workers(), 5_000, -1),
        (Workers(), 1_000_000, 8),
        (Workers(n_jobs=32), 1_000_000, 32),
        (Workers(scheduler="tcp://127.0.0.1:1"), 1_000_000, -1),
    ],
)
def test_a_large_cohort_gets_few_workers_unless_the_user_chose(
    given, patients, n_jobs, monkeypatch
):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    assert within_memory(given, patients).n_jobs == n_jobs


@pytest.mark.parametrize(("for_gpus", "n_jobs"), [(4, 4), (16, 8)])
def test_the_lower_of_two_caps_on_workers_holds(for_gpus, n_jobs, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    assert limit_workers(within_memory(Workers(), 1_000_000), for_gpus).n_jobs == n_jobs
