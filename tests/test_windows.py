"""Matching, windows, features and selection for a target."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import QUICK, load, step

from subpheno.cohort.sources import demo, read_source
from subpheno.data import Events
from subpheno.errors import InputError
from subpheno.settings.sources import CohortSettings, Matching, Reading
from subpheno.windows.features import summarise
from subpheno.windows.histories import build_histories
from subpheno.windows.matching import match
from subpheno.windows.selection import target_cohort

pytestmark = pytest.mark.usefixtures("study")
SMALL = demo.read_histories(400, 0, n_codes=60, events_each=40)
MATCHING = Matching(target=("heart_failure",))


def results():
    record = json.loads(Path("results/windows/windows.json").read_text())
    return (
        pd.read_csv("results/windows/curves.csv"),
        pd.read_csv("results/windows/features.csv"),
        record,
    )


def planted(target):
    return {*demo.SIGNS[target], demo.MARKERS[target]}


def test_it_finds_the_planted_codes_plateau_and_fall():
    step("windows")
    curves, features, record = results()
    assert set(features["code"][:9]) == planted("heart_failure") and "heart_failure" not in set(
        features["code"]
    )
    assert record["advice"]["observation_days"] == demo.LEAD_DAYS
    fall = curves.query("observation_days == 365")["auroc"]
    assert fall.is_monotonic_decreasing and fall.iloc[0] > 0.8 and fall.iloc[-1] < 0.56
    matrix = sparse.load_npz("results/windows/matrix.npz")
    assert matrix.shape == (
        record["cases"] + record["controls"],
        len(pd.read_csv("results/windows/matrix_columns.csv")),
    )
    rows = pd.read_csv("results/windows/matrix_rows.csv")
    assert not rows["patient"].is_unique
    assert all((rows.groupby(unit)["fold"].nunique() == 1).all() for unit in ("patient", "set_id"))
    assert (rows.groupby("set_id")["index_date"].nunique() == 1).all()


def test_a_second_target_has_its_own_codes(no_figures):
    step("windows", target=["diabetes"], observation_days=[365], prediction_days=[14])
    assert set(results()[1]["code"][:9]) == planted("diabetes")


def test_no_signal_gives_chance(no_figures, monkeypatch, said):
    records = demo.read_histories(4000, 0, signal=0)
    monkeypatch.setattr("subpheno.steps.windows.read_source", lambda *_: records)
    step("windows", observation_days=[180, 730], prediction_days=[30])
    curves, _, record = results()
    assert ((curves["low"] < 0.5) & (curves["high"] > 0.5)).all()
    assert record["advice"] is None and "not above chance" in said()


@given(st.integers(0, 999), st.booleans())
def test_controls_are_alike_at_risk_and_share_their_cases_date(seed, shifted):
    matching = replace(MATCHING, shifted_dates=shifted, controls=3)
    h = build_histories(SMALL, matching)
    rows = match(h, matching, 500, np.arange(400) % 2, seed).rows
    frame = pd.DataFrame(
        {"time": SMALL.events.time, "target": SMALL.events.has("heart_failure")}
    ).groupby(SMALL.events.stay)
    first, last = frame["time"].min(), frame["time"].max()
    assert len(rows) > 60 and rows.query("case == 0")["stay"].is_unique
    for _, members in rows.groupby("set"):
        case, *controls = members.itertuples()
        assert case.case == 1 and 1 <= len(controls) <= 3
        assert case.date == frame.get_group(case.stay).query("target")["time"].min()
        for control in controls:
            assert (
                control.date - shifted * first[control.stay]
                == case.date - shifted * first[case.stay]
            )
            assert (
                first[control.stay] + 500 * 24 <= control.date <= last[control.stay]
                and control.date < h.onset[control.stay]
            )
            pair = SMALL.stays.iloc[[case.stay, control.stay]]
            assert (
                pair["sex"].nunique() == 1 and np.ptp(pair["age"]) <= 0.2 * SMALL.stays["age"].std()
            )


def features_of(records, observation, prediction):
    sample = match(build_histories(records, MATCHING), MATCHING, 800, np.zeros(400), 0)
    features = summarise(sample.window(observation, prediction), len(sample.rows), pd.DataFrame())
    cells = features.names.iloc[features.matrix.col].assign(
        row=features.matrix.row, value=features.matrix.data
    )
    return sample.rows, cells.set_index(["row", "code", "statistic"])["value"].sort_index()


@given(st.integers(0, 999), st.integers(1, 400), st.integers(0, 400))
def test_no_event_after_the_index_date_changes_features(seed, observation, prediction):
    rows, before = features_of(SMALL, observation, prediction)
    rng, e = np.random.default_rng(seed), SMALL.events
    index = (rows.groupby("stay")["date"].max() - prediction * 24).reindex(range(400)).to_numpy()
    later = e.time > index[e.stay]
    stay = rows["stay"].to_numpy()
    time = np.minimum(
        index[stay] + rng.choice([0.01, 24, 999], len(stay)),
        build_histories(SMALL, MATCHING).last[stay],
    )
    stay, time = stay[time > index[stay]], time[time > index[stay]]
    code = np.r_[
        np.where(later & (e.code > 1), rng.integers(2, 60, len(e)), e.code),
        rng.integers(2, 60, len(stay)),
    ]
    value = np.r_[np.where(later, 999, e.value), rng.random(len(stay))]
    events = Events.build(
        np.r_[e.stay, stay], np.r_[e.time, time], pd.Categorical.from_codes(code, e.codes), value
    )
    assert features_of(replace(SMALL, events=events), observation, prediction)[1].equals(before)


def test_features_match_pandas_and_both_edges_are_inside():
    rows, found = features_of(SMALL, 300, 50)
    e = SMALL.events
    events = pd.DataFrame(
        {"stay": e.stay, "time": e.time, "code": np.array(e.codes)[e.code], "value": e.value}
    )
    events = rows.reset_index(names="row").merge(events)
    days = (events["date"] - events["time"]) / 24
    assert {50, 350} <= set(days)
    names = {"size": "count", "min": "lowest", "max": "highest"}
    expected = (
        events[days.between(50, 350)]
        .groupby(["row", "code"])["value"]
        .agg(["size", "mean", "last", "min", "max"])
    )
    expected = expected.rename(columns=names).stack().dropna().sort_index()
    assert list(found.index) == list(expected.index) and np.allclose(found, expected)


def test_selection_for_a_dataset_never_sees_test_patients():
    settings = CohortSettings.from_flags(
        {
            "source": "demo",
            "target": ["heart_failure"],
            "observation_days": 365,
            "prediction_days": 30,
        }
    )
    before = target_cohort(SMALL, settings)
    test_cases = before.table["patient"][(before.table["split"] == "test") & (before.y == 1)]
    e = SMALL.events
    marked = SMALL.stays["patient"].isin(test_cases).to_numpy()[e.stay] & (e.code > 1)
    after = target_cohort(
        replace(SMALL, events=replace(e, code=np.where(marked, 59, e.code))), settings
    )
    assert marked.any() and after.features == before.features


def test_a_target_goes_through_the_whole_pipeline():
    step(
        "cohort",
        source="demo",
        patients=2500,
        target=["heart_failure"],
        observation_days=360,
        prediction_days=30,
    )
    about, table = (
        json.loads(Path("dataset/data.json").read_text()),
        pd.read_csv("dataset/data.csv"),
    )
    assert len(planted("heart_failure") & set(about["features"])) >= 8 and about["matched"]
    assert load("dataset/data.pkl")[0].shape[1] == 8 and table["id"].is_unique
    step("represent", **QUICK)
    step("cluster", k_max=3)
    assert pd.read_csv("results/assignments.csv")["split"].equals(table["split"])
    step("validate", resamples=0)
    step("assign", file="dataset/data.pkl")
    step("interpret")
    page = re.sub(r"base64,[^\"]+", "", Path("results/report.html").read_text(encoding="utf-8"))
    assert "Cases of heart_failure" in page and "ortality" not in page and "absolute risk" in page
    assert not re.search(r"% to \d", page)
    assert (
        Path("results/figures/odds_ratio.png").exists()
        and not Path("results/figures/relative_risk.png").exists()
    )


def test_a_zero_in_a_wide_table_is_not_a_diagnosis():
    Path("e.csv").write_text("patient,time,sodium,hf\n1,0,140,0\n1,9,135,1\n2,0,141,0\n")
    records = read_source("table", "e.csv", Reading(), None)
    assert list(build_histories(records, Matching(target=("hf",))).onset) == [9, np.inf]


def test_a_bare_event_table_and_too_few_cases(no_figures, said):
    Path("e.csv").write_text(
        "patient,time,code\n1,2020-01-01,a\n1,2021-01-01,I50.9\n2,2020-01-01,a\n2,2022-01-01,a\n"
    )
    step("windows", events="e.csv", target=["I50"])
    assert "Too few cases" in said() and results()[0]["auroc"].isna().all()
    with pytest.raises(InputError, match=r"no event has the code I51\. Codes look like I50\.9"):
        step("windows", events="e.csv", target=["I51"])


@pytest.mark.parametrize(
    ("source", "path", "target", "conclusive"),
    [
        ("physionet2012", "physionet2012/set-a.tar.gz", ["kdigo2"], True),
        ("eicu", "eicu-demo", ["kdigo2"], True),
        ("mimic-iv", "mimic-iv-demo", ["icd10/I50", "icd9/428"], False),
        ("meds", "meds-demo", ["DIAGNOSIS//ICD//10//I50"], False),
    ],
)
def test_real_sources(real_data, no_figures, said, source, path, target, conclusive):
    step(
        "windows",
        events=source,
        path=str(real_data / path),
        target=target,
        observation_days=[0.25, 0.5],
        prediction_days=[0.125],
    )
    curves, features, record = results()
    assert record["conclusive"] == conclusive and ("Too few cases" in said()) != conclusive
    if conclusive:
        assert curves["low"].min() > 0.6 and "urine" in set(features["code"][:3])


def test_birth_dates_and_gender_are_matched_on(study, said):
    pd.DataFrame({"patient": [1, 2], "time": "2015-03-20", "code": "HF"}).to_csv(
        "e.csv", index=False
    )
    Path("p.csv").write_text("patient,Birth date,Gender\n1,20-MAR-55,F\n2,20-MAR-75,male\n")
    h = build_histories(
        read_source("table", "e.csv", Reading.from_flags({"stays": "p.csv"}), None),
        Matching(target=("HF",)),
    )
    assert h.ages(np.arange(2), h.onset).round().tolist() == [60, 40]
    assert list(match(h, Matching(), 1, np.zeros(2), 0).covariates) == ["age", "sex"]
