"""What users send to others: right with repeated stays, and pointing to no patient."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint
from support import fit, step

from benchmarks.cohorts import cluster_free
from subpheno import FrozenModel, InputError
from subpheno.analysis.interpretation.labs import trajectories
from subpheno.analysis.interpretation.profile import smd
from subpheno.analysis.interpretation.risk import estimate_effects
from subpheno.analysis.validation.gaps import find_gaps
from subpheno.outcomes.binary import Binary, Matched
from subpheno.outcomes.continuous import Continuous
from subpheno.outcomes.survival import Survival

pytestmark = pytest.mark.usefixtures("study", "no_figures")
X, Y = cluster_free(0, "gaussian", 300, labs=5)


def page():
    return html.unescape(Path("results/report.html").read_text(encoding="utf-8"))


def test_copies_of_every_stay_change_no_interval():
    rng, once, thrice = np.random.default_rng(0), np.arange(300), np.arange(300).repeat(3)
    labels, days = once % 2, rng.exponential(9, 300).round()

    def everything(rows):
        age = pd.DataFrame({"age": days[rows]})
        return [
            Binary(Y[rows]).table(labels[rows], 2, rows)[["rate", "low", "high"]],
            estimate_effects(pd.Categorical(labels[rows]), Binary(Y[rows]), age, rows).filter(
                regex="_low|_high"
            ),
            estimate_effects(pd.Categorical(labels[rows]), Continuous(days[rows]), age[[]], rows)[
                ["crude_low"]
            ],
            Continuous(days[rows]).table(labels[rows], 2, rows)[["low", "high"]],
            estimate_effects(
                pd.Categorical(labels[rows]),
                Survival(np.c_[Y, days + once / 999][rows]),
                age[[]],
                rows,
            )[["crude_low"]],
            *(
                pd.DataFrame(
                    Survival(np.c_[np.where(Y, 1, c), days][rows]).risk(np.arange(20), rows)
                )
                for c in (0, 2)
            ),
            trajectories(X[rows, :1, :1], labels[rows], 2, ["a"], [0], rows)[["value", "low"]],
        ]

    for one, three in zip(everything(once), everything(thrice), strict=True):
        assert np.allclose(
            one, three, rtol=0.02, atol=0.03 if "value" in one else 0, equal_nan=True
        )
    wilson = proportion_confint(Y[::2].sum(), 150, method="wilson")
    assert everything(thrice)[0].loc[0, ["low", "high"]].tolist() == pytest.approx(wilson)


def test_repeated_stays_make_no_gap():
    patient = np.arange(300).repeat(8)
    labels, stays = (np.nansum(X[:, :, 0], axis=1) > 0)[patient] * 1, X[patient]
    assert find_gaps(stays, labels, patient < 60, 2, patient).verdict == "continuum"


def test_identical_rows_are_one_patient_in_one_split():
    table = fit((np.r_[X, X], np.r_[Y, Y]), k_max=2)
    assert table["split"][:300].tolist() == table["split"][300:].tolist()


def test_matched_pairs_give_mcnemars_odds_ratio():
    exposed = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [30, 10, 80, 80], axis=0).ravel()
    rows = np.arange(400)
    found = estimate_effects(
        pd.Categorical(exposed),
        Matched(1 - rows % 2, sets=rows // 2),
        pd.DataFrame(index=rows),
        rows,
    )
    margin = np.exp(1.959964 * np.sqrt(1 / 30 + 1 / 10))
    expected = [3, 3 / margin, 3 * margin]
    assert found.loc[1, ["crude", "crude_low", "crude_high"]].tolist() == pytest.approx(
        expected, rel=1e-3
    )


def test_an_smd_withstands_an_outlier_and_shows_complete_separation():
    low, high = np.random.default_rng(0).normal([[5], [12]], 1.5, (2, 100))
    assert smd(high, np.r_[low, 2000]) > 2
    assert smd(np.ones(20), np.zeros(30), binary=True) == np.inf


def test_an_empty_group_is_refused():
    flags = np.eye(3)[np.arange(300) % 3][:, None].repeat(2, axis=1) + 1
    with pytest.raises(InputError, match="only 3 distinct groups"):
        fit((flags, Y), k=4)
    assert not Path("results/assignments.csv").exists()


@pytest.mark.parametrize("about", [{}, {"outcome": "1-year mortality"}])
def test_nothing_is_assumed_about_the_outcome_and_a_flag_is_named(about):
    flagged = X.copy()
    flagged[:, :, 1:] = np.where(np.arange(300)[:, None, None] % 2, 1.0, 0)[:, :, :1] * [
        1,
        *[np.nan] * 3,
    ]
    Path("dataset").mkdir()
    Path("dataset/data.json").write_text(json.dumps(about))
    pd.DataFrame({"id": range(300), "hospital_days": 3 + np.arange(300) % 9}).to_csv(
        "dataset/data.csv", index=False
    )
    fit((flagged, Y), k=4, risk_weight=0)
    step("validate", resamples=0)
    step("interpret")
    assert f"Risk of {about.get('outcome', 'the outcome')}" in page()
    assert not Path("results/tables/cumulative_incidence.csv").exists()
    assert "separated by feature 2, but a binary" in page()
    assert json.loads(Path("results/validation.json").read_text())["verdict"] != "clusters"


def test_nothing_that_is_shared_points_to_one_patient():
    planted, row = (
        np.dstack([X, np.full((300, 6, 2), np.nan), np.zeros((300, 6, 1))]),
        np.arange(300),
    )
    patient = np.where(row < 12, 0, row)  # one patient has 12 stays
    planted[17, :, 5], planted[:12, :, 6], planted[30, :, 7] = (
        437.25,
        6181.5 + row[:12, None],
        5923.0,
    )
    planted[40, :, 0] = 7717.0
    table = {
        "id": row,
        "patient": patient,
        "reference": 4_020_000_000 + 7919 * patient,
        "ticket": 83_100 + row,
        "contact": np.where(row < 12, "SECRET-NAME", None),
        "remark": np.where(row < 12, "SECRET-NOTE", np.where(row % 2, "ok", "none")),
        "site": np.where(row == 50, "SECRET-CLINIC", "north"),
        "load": np.where(row == 60, 48213.0, np.nan),
        "often": np.where(row < 12, 9137.5, np.nan),
    }
    Path("dataset").mkdir()
    pd.DataFrame(table).to_csv("dataset/data.csv", index=False)
    fit((planted, Y), k_max=2)
    step("validate", resamples=0)
    step("assign", file="dataset/data.pkl")
    step("interpret")
    tables = [path for path in Path("results").rglob("*.csv") if path.name != "assignments.csv"]
    assert all(len(pd.read_csv(path)) < 200 for path in tables if "trajectories" not in path.name)
    texts = [path.read_text() for path in (*tables, Path("results/model/model.json"))]
    shared = " ".join([re.sub(r'data:image[^"]+', "", page()), *texts])
    assert "SECRET" not in shared and "suppressed" in page() and "reference, ticket" in page()
    numbers = [
        float(n.replace(",", ""))
        for n in re.findall(r"(?<![\w.])\d+(?:,\d{3})*\.?\d*(?!\w)", page())
    ]
    for path in tables:
        numbers += pd.read_csv(path).select_dtypes("number").to_numpy(float).ravel().tolist()
    with np.load("results/model/arrays.npz") as arrays:
        numbers += [
            v for key in arrays if re.match("scaler|reference", key) for v in arrays[key].ravel()
        ]
    secrets = [437.25, 6187, 5923, 7717, 1.25 * 7717, 4_021_000_000, 83_250, 48213, 9137.5]
    assert not np.isclose(np.array(numbers, float)[:, None], secrets, rtol=0.01).any()


def test_a_lab_that_the_study_hardly_had_never_stops_step_05():
    rare = np.dstack(
        [
            X,
            np.where(np.arange(300) < 13, 1 + np.arange(300) / 9, np.nan)[:, None, None].repeat(
                6, 1
            ),
        ]
    )
    Path("dataset").mkdir()
    Path("dataset/data.json").write_text(
        json.dumps({"features": [*"abcd", "calcium", "f"], "units": ["mmol/L"] * 6})
    )
    fit((rare, Y), k_max=2)
    model = FrozenModel.load("results/model")
    assert model.predict(np.dstack([X, np.full((300, 6, 1), 700.0)]))["subphenotype"].notna().all()
    assert len(model.predict(rare, units=[*["mEq/L"] * 4, "mmol/L", "mg/dL"])) == 300
    doubled = rare * np.float32([1, 1, 1, 1, 2, 1])
    assert model.predict(doubled, units=["mEq/L"] * 6).equals(model.predict(rare))
