"""A second hospital: its files, replication there, sites held out, and groups hour by hour."""

import html
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUICK, fit, load, save, step

from benchmarks.cohorts import cluster_free, site, site_description
from subpheno import InputError, Subphenotyper
from subpheno.analysis.validation.refits import held_out_sites

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y = cluster_free(0, "gaussian", 2200)


@pytest.fixture(scope="module")
def cloud():
    return Subphenotyper(3, [5, 6, 7, 8], k_max=3, n_jobs=1, zeros="padding").fit(
        X[:1200], Y[:1200]
    )


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(1, 5))
def test_no_later_value_changes_an_earlier_answer(cloud, seed, known):
    rng = np.random.default_rng(seed)
    before = X[rng.integers(2200, size=20)]
    before[rng.random((20, 6)) < 0.3] = 0  # padding or not, by what follows
    after = before.copy()
    after[:, known:] = rng.choice([0, np.nan, -999, 3, 1e6], (20, 6 - known, 1))
    first, second, cut = (
        cloud.over_time(records).loc[lambda t: t["step"] <= known].reset_index(drop=True)
        for records in (before, after, before[:, :known])
    )
    assert first.equals(second) and first.equals(cut)


def test_sparse_records_end_in_their_group_however_they_are_shared_out(cloud, monkeypatch):
    blank = np.random.default_rng(0).random((600, 6, 1)) < 0.6
    records = np.where(blank, np.float32("nan"), X[:600])
    whole, final = cloud.over_time(records), cloud.assign(records)
    columns = ["subphenotype", "confidence"]
    assert whole[whole["step"] == 6][columns].reset_index(drop=True).equals(final[columns])
    monkeypatch.setattr("subpheno.estimator.STEPS_PER_TASK", 1)
    assert cloud.over_time(records).equals(whole)


def test_confidence_is_calibrated_at_every_step_and_falls_with_less_known(cloud):
    table, final = cloud.over_time(X[1200:]), cloud.assign(X[1200:])
    for _, rows in table.groupby("step"):
        agreement = (rows["subphenotype"].to_numpy() == final["subphenotype"]).mean()
        assert rows["confidence"].mean() == pytest.approx(agreement, abs=0.05)
    assert rows["confidence"].tolist() == final["confidence"].tolist() and agreement == 1
    one = np.full_like(X[1200:], np.nan)
    one[:, 0, 0] = X[1200:, 0, 0]
    found = cloud.assign(one).dropna()
    kept = (found["subphenotype"] == final["subphenotype"][found.index]).mean()
    assert found["confidence"].mean() == pytest.approx(kept, abs=0.12) and kept < 0.7


def hospital(name, content, other=False):
    save(f"dataset/{name}.pkl", content)
    Path(f"dataset/{name}.json").write_text(json.dumps(site_description(other)))


def test_another_hospital_replicates_the_groups_and_reaches_the_report():
    hospital("data", site(0, 0, 500))
    step("represent", **QUICK)
    step("cluster", k_max=3)
    step("interpret")
    new, y = site(1, 0, 500, other=True)
    later = np.where(np.arange(500)[:, None, None] < 100, np.nan, new)
    hospital("same", (np.concatenate([new, later], axis=1), y), other=True)
    hospital("unlike", site(1, 100, 500, other=True), other=True)
    step("assign", file="dataset/same.pkl", replicate=True, over_time=True)
    shutil.rmtree("representations")  # the frozen model is all that it takes
    step(
        "assign",
        file="dataset/unlike.pkl",
        replicate=True,
        accept_shift=site_description()["features"],
    )
    same, unlike = (
        json.loads(Path(f"results/external/{name}/comparison.json").read_text())
        for name in ("same", "unlike")
    )
    assert same["replication_ari"] > 0.9 and same["replication_conclusion"] == "yes"
    assert all(group["profile_correlation"] > 0.95 for group in same["replication"])
    page = html.unescape(Path("results/report.html").read_text(encoding="utf-8"))
    assert unlike["replication_conclusion"] == "no" and unlike["replication_summary"] in page
    assert "converted to mg/dL" in page and "final group over time" in page
    followed = pd.read_csv("results/external/same/over_time.csv")
    assert list(followed) == ["id", "hours", "subphenotype", "confidence"]
    assert followed["hours"].tolist() == [6, 12, 18, 24, 30, 36] * 500
    assigned = pd.read_csv("results/external/same/assignments.csv")["subphenotype"]
    assert followed.query("hours == 36")["subphenotype"].tolist() == assigned.tolist()
    kept = pd.read_csv("results/external/same/tables/later_windows.csv").iloc[0]
    assert kept.tolist() == [36, 72, "All", 400, 1]
    measured = pd.read_csv("results/external/same/tables/measured.csv").set_index("feature")
    assert measured["new_steps"]["AST"] == pytest.approx(
        (~np.isnan(new[:, :, -1])).mean(), abs=0.005
    )


def test_sites_are_held_out_and_their_own_labs_are_named():
    (X, y), where = site(0, 0, 520), np.repeat(["east", "west", "small"], [250, 250, 20])
    X[where == "east", :, 7] = np.nan
    X[where == "west", :, 6] *= 3
    hospital("data", (X, y))
    pd.DataFrame({"id": range(520), "site": where}).to_csv("dataset/data.csv", index=False)
    fit((X, y), k=3)
    step("validate", resamples=1)
    found = json.loads(Path("results/validation.json").read_text())
    assert [(row["site"], row["patients"]) for row in found["sites"]] == [
        ("east", 250),
        ("west", 250),
    ]
    named = {(row["feature"], row["way"]) for row in found["site_features"]}
    assert named == {("ast", "measured"), ("platelets", "values")}


def test_a_patient_at_two_sites_is_held_out_of_both():
    [(names, rest), _] = held_out_sites(pd.Series(["a"] * 150 + ["b"] * 140), np.r_[0:150, 140:280])
    assert names == ["a"] and np.flatnonzero(rest).tolist() == list(range(160, 290))


def write_stays(folder, separator="|", suffix="psv"):
    """Four stays: one ends in the window, one turns septic in it, one later and one never."""
    Path(folder).mkdir(parents=True)
    for name, first, last, septic in (
        ("p1", 1, 24, 99),
        ("p2", 1, 30, 24),
        ("p3", 4, 60, 36),
        ("p4", 1, 48, 99),
    ):
        hour = np.arange(first, last + 1)
        facts = {"Age": 70, "Gender": 1, "Unit1": 1, "Unit2": 0, "HospAdmTime": -2}
        table = pd.DataFrame(
            {"HR": 60.0 + hour % 11, **facts, "ICULOS": hour, "SepsisLabel": (hour >= septic) * 1}
        )
        table.to_csv(f"{folder}/{name}.{suffix}", sep=separator, index=False)


def test_physionet_2019_packed_or_not():
    write_stays("sets/training_setA")
    with tarfile.open("training_setA.tar.gz", "w:gz") as packed:
        packed.add("sets/training_setA")
    for path in ("sets", "sets/training_setA", "training_setA.tar.gz"):
        step("cohort", source="physionet2019", path=path, overwrite=True, features=["heart_rate"])
        X, y = load("dataset/data.pkl")
        assert y.tolist() == [[1, 0.5], [2, 1]] and X.shape == (2, 8, 1)
        assert np.array_equal(X[:, :2, 0], [[np.nan, 65], [62, 65]], equal_nan=True)
    file = Path("sets/training_setA/p4.psv")
    file.write_text(file.read_text()[:-6])
    with pytest.raises(InputError, match=r"p4\.psv is cut short"):
        step("cohort", source="physionet2019", path="sets", overwrite=True)


def test_a_folder_with_a_file_a_patient_is_one_table(said):
    def build(**flags):
        flags |= {"time_column": "ICULOS", "outcome_column": "SepsisLabel", "window_hours": 24}
        step("cohort", source="table", path="folder", overwrite=True, **flags)
        return *load("dataset/data.pkl"), pd.read_csv("dataset/data.csv")["id"].tolist()

    write_stays("folder", ",", "csv")
    X, y, ids = build()
    assert ids == ["p1", "p3", "p4"] and y.tolist() == [0, 1, 0] and X[2, 0].tolist() == [63]
    assert "Follow-up is unequal" in said()
    assert build(outcome_type="survival")[1].tolist() == [[1, 0.5], [0, 1]]
    third, fourth = (pd.read_csv(f"folder/p{n}.csv") for n in (3, 4))
    text = third.iloc[:, ::-1].rename(columns=str.lower).to_csv(sep=";", index=False)
    Path("folder/p3.csv").write_text(f"Export\n\n{text}\n", encoding="utf-16")
    Path("folder/p4.csv").unlink()
    fourth.to_excel("folder/p4.xlsx", index=False)
    Path("folder/README.txt").write_text("What these files are")
    again = build()
    assert (
        np.array_equal(again[0], X, equal_nan=True)
        and again[1].tolist() == [0, 1, 0]
        and again[2] == ids
    )


def test_hospital_a_of_physionet_2019(real_data):
    step(
        "cohort", source="physionet2019", path=str(real_data / "physionet2019/training_setA.tar.gz")
    )
    steps = json.loads(Path("dataset/data.json").read_text())["attrition"]
    status, days = load("dataset/data.pkl")[1].T
    assert steps[2]["remaining"] == 7682 and days.max() == (60 - 24) / 24
    assert 0 < (status == 1).sum() < 476 and (days[status == 0] == days.max()).all()
