"""A result is redone, refused or marked as out of date when anything that it depends on changes."""

import html
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK, fit, save, step

from benchmarks.cohorts import planted
from subpheno import FrozenModel, InputError, Subphenotyper
from subpheno.method.preprocess import Scaler
from subpheno.store import provenance

pytestmark = pytest.mark.usefixtures("study", "no_figures")
ALL_X, ALL_Y, _ = planted(0, 2, 600, steps=4, labs=5)
X, Y = ALL_X[:300], ALL_Y[:300]
NEW = (ALL_X[300:], ALL_Y[300:])
SMALL = {"hidden_dims": [5, 6], "k_max": 2}


def page():
    return html.unescape(Path("results/report.html").read_text(encoding="utf-8"))


def test_grouping_stays_by_patient_retrains_the_networks(said):
    table = pd.DataFrame(
        {"id": range(300), "split": np.repeat(["train", "valid", "test"], [210, 30, 60])}
    )
    Path("dataset").mkdir()
    table.to_csv("dataset/data.csv", index=False)
    fit((X, Y), **SMALL)
    table.assign(patient=np.arange(300) // 3).to_csv("dataset/data.csv", index=False)
    with pytest.raises(InputError, match="by patient"):
        step("cluster", k_max=2)
    fit((X, Y), **SMALL)
    assert said().count("Trained 2 networks.") == 2


def test_changed_training_code_retrains_the_networks(said, monkeypatch):
    fit((X, Y), **SMALL)
    shutil.copytree(provenance.PACKAGE, "upgraded", ignore=shutil.ignore_patterns("*.pyc"))
    with Path("upgraded/method/preprocess.py").open("a", encoding="utf-8") as file:
        file.write("CLIP = 4.0\n")
    monkeypatch.setattr(provenance, "PACKAGE", Path("upgraded").resolve())
    provenance.training_code.cache_clear()
    try:
        step("represent", **QUICK | SMALL)
    finally:
        provenance.training_code.cache_clear()
    assert said().count("Trained 2 networks.") == 2


def test_networks_are_not_used_with_another_preprocessing(monkeypatch):
    fit((X, Y), **SMALL)
    standardise = Scaler.standardise
    monkeypatch.setattr(Scaler, "standardise", lambda self, X: standardise(self, X).clip(-2, 2))
    with pytest.raises(InputError, match="preprocess"):
        step("cluster", k_max=3)
    with pytest.raises(InputError, match="preprocess"):
        FrozenModel.load("results/model")


def test_a_replaced_cohort_or_new_names_outdate_the_comparison():
    fit((X, Y), **SMALL)
    save("dataset/B.pkl", NEW)
    step("assign", file="dataset/B.pkl")
    step("interpret")
    assert "Characteristics of B" in page()
    save("dataset/B.pkl", (NEW[0] + 0.1, NEW[1]))
    step("interpret")
    assert "Characteristics of B" not in page() and "out of date" in page()

    step("assign", file="dataset/B.pkl")
    Path("dataset/data.json").write_text(json.dumps({"features": list("abcde")}))
    step("interpret")
    assert "Characteristics of B" not in page() and "out of date" in page()


def test_two_sites_with_one_file_name_are_both_kept():
    fit((X, Y), **SMALL)
    for site, rows in (("siteA", slice(100)), ("siteB", slice(100, 300))):
        save(f"{site}/data.pkl", (NEW[0][rows], NEW[1][rows]))
        step("assign", file=f"{site}/data.pkl")
    files = Path("results/external").glob("*/assignments.csv")
    assert sorted(len(pd.read_csv(file)) for file in files) == [100, 200]


def test_the_studys_own_patients_get_no_outcome_tests():
    fit((X, Y), **SMALL)
    save("dataset/copy.pkl", (X[::-1], Y[::-1]))
    step("assign", file="dataset/copy.pkl", over_time=True)
    assert not Path("results/external/copy/tables/relative_risk.csv").exists()
    step("interpret")
    assert "The study's own patients" in page() and "External cohort" not in page()


def test_the_studys_missing_value_codes_apply_to_new_patients():
    coded = ALL_X.copy()
    coded[::3, :, 0] = 99
    blank = np.where(coded == 99, np.nan, coded)
    model = Subphenotyper(n_jobs=1, training={"epoch": 8}, **SMALL).fit(coded[:300], Y)
    few = slice(300, 306)  # too few to show the code by themselves
    assert np.array_equal(model.predict_proba(coded[few]), model.predict_proba(blank[few]))
    fit((coded[:300], Y), **SMALL)
    frozen = FrozenModel.load("results/model")
    assert frozen.predict(coded[300:]).equals(frozen.predict(blank[300:]))


def test_the_methods_give_the_number_of_patients_that_the_partition_used(monkeypatch):
    monkeypatch.setattr("subpheno.method.select.MAX_SEARCHED", 321)
    fit(planted(0, 3, 600)[:2], k_max=3, mixtures=0)
    step("interpret")
    methods = Path("results/manuscript/methods.md").read_text(encoding="utf-8")
    assert "321" in methods.split("The reported groups")[1].split(". ")[0]
