"""What hospitals really export: only measurements reach X, and nothing goes wrong in silence."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import fit, load, save, step

from benchmarks.cohorts import cluster_free
from subpheno import FrozenModel, InputError

pytestmark = pytest.mark.usefixtures("study", "no_figures")
RNG, N = np.random.default_rng(0), 12
STAYS = pd.DataFrame({"patient": [f"p{i}" for i in range(N)], "outcome": np.arange(N) % 2})
WIDE = pd.DataFrame(
    {
        "patient": STAYS["patient"].repeat(3).to_numpy(),
        "time": [1, 13, 25] * N,
        "crp": RNG.uniform(5, 90, 3 * N).round(1),
    }
)
CRP = WIDE["crp"].to_numpy().reshape(N, 3)


def build(events=WIDE, stays=STAYS, **flags):
    """By name: X's features, then `y`, the `table` and what is said `errors_about` them."""
    if stays is not None:
        stays.to_csv("stays.csv", index=False)
        flags["stays"] = "stays.csv"
    if events is not None:
        events.to_csv("events.csv", index=False)
    step("cohort", **{"source": "table", "path": "events.csv", "overwrite": True} | flags)
    (X, y), about = load("dataset/data.pkl"), json.loads(Path("dataset/data.json").read_text())
    found = dict(zip(about["features"], X.transpose(2, 0, 1), strict=True))
    return found | {"y": y, "table": pd.read_csv("dataset/data.csv"), "about": about}


def long(**results):
    """A result a patient and lab, at hour 1."""
    rows = [(f"p{i}", 1, lab, v) for lab, cells in results.items() for i, v in enumerate(cells)]
    return pd.DataFrame(rows, columns=["patient", "time", "code", "value"])


def is_clean(found):
    return found["about"]["features"] == ["crp"] and np.allclose(found["crp"][:, :6:2], CRP)


def test_only_measurements_reach_x_and_the_rest_are_named(said):
    found = build(
        WIDE.assign(
            dead=STAYS["outcome"].repeat(3).to_numpy(),
            height=RNG.integers(150, 190, N).repeat(3),
            draw=[1, 2, 3] * N,
            tube=RNG.choice(90_000, 3 * N, replace=False) + 4_100_000,
            appearance=["clear", "cloudy", "red"] * N,
            ferritin=np.where(WIDE["time"] == 1, WIDE["crp"] * 3, np.nan),
        )
    )
    assert found["about"]["features"] == ["crp", "ferritin"]
    assert list(found["table"]) == ["id", "patient", "dead", "height"]
    assert all(names in said() for names in ("constant for each", "counts rows", "holds words"))
    assert f"100%  {CRP.min():.3g} to {CRP.max():.3g}" in said()
    forced = build(WIDE.assign(height=170), measurements=["height"], leave_out=["crp"])
    assert forced["about"]["features"] == ["height"]


def test_values_as_labs_write_them():
    found = build(
        long(
            k=["4.1", "6.2 H", "2.9L", "7.1 (HH)", "H 5.9", "3.0*"],
            culture=["Positive", "neg", "not detected", "yes", "0", "#NULL!"],
            bp=["120/80", "95 / 60 mmHg", ".a"],
            ldh=[-999, 210, 9999, 480, 305, "90+"],
            platelets=[999, 420, 1100],
        ),
        STAYS[:6],
    )
    expected = {
        "k": [4.1, 6.2, 2.9, 7.1, 5.9, 3],
        "culture": [1, 0, 0, 1, 0, np.nan],
        "bp systolic": [120, 95, *[np.nan] * 4],
        "bp diastolic": [80, 60, *[np.nan] * 4],
        "ldh": [np.nan, 210, np.nan, 480, 305, 90],
        "platelets": [999, 420, 1100, *[np.nan] * 3],
    }
    assert set(found["about"]["features"]) == set(expected)
    for lab, values in expected.items():
        assert np.allclose(found[lab][:, 0], values, equal_nan=True), lab


def test_units_are_brought_to_one_or_stop_it():
    events = long(glucose=[90, 5, "10 mmol/L"], calcium=[10, 5, 2.5], crp=[3, 4, 5])
    events["unit"] = ["mg/dL", "mmol/L", "", "MG/DL", "mEq/L", "mmol/l", "mg/L", "mg/l", ""]
    found = build(events, STAYS[:3])
    assert found["glucose"][:, 0] == pytest.approx([90, 90.08, 180.16])
    assert found["calcium"][:, 0] == pytest.approx([10, 10.02, 10.02], abs=0.01)
    assert found["about"]["units"] == ["mg/dL", "mg/L", "mg/dL"]
    events.loc[8, "unit"] = "mg/dL"
    events.loc[7, "unit"] = "mg/L"
    assert build(events, STAYS[:3])["crp"][:, 0] == pytest.approx([3, 4, 50])
    events.loc[8, "unit"] = "nmol/L"
    with pytest.raises(InputError, match=r"crp is in .*nmol/L"):
        build(events, STAYS[:3])
    unstated = WIDE.assign(creatinine=WIDE["crp"].clip(40) / 50 * np.resize([1, 88.4], 3 * N))
    with pytest.raises(InputError, match=r"creatinine .* suggests two units"):
        build(unstated)


@pytest.mark.parametrize(
    ("time", "flags"),
    [
        (WIDE["time"] * 3600, {"time_unit": "seconds"}),
        (WIDE["time"] / 8766, {"time_unit": "years"}),
        (pd.to_timedelta(WIDE["time"], "h"), {}),
        (WIDE["time"].astype(str) + " h", {}),
    ],
)
def test_times_in_any_unit(time, flags):
    assert is_clean(build(WIDE.assign(time=time), **flags))
    WIDE.assign(time=time).to_parquet("events.parquet")
    assert is_clean(build(None, path="events.parquet", **flags))


def test_a_date_and_a_clock_in_two_columns():
    start = pd.Timestamp("2024-03-10 17:30")
    taken = start + pd.to_timedelta(WIDE["time"], "h")
    events = WIDE.assign(time=taken.dt.date, clock=taken.dt.strftime("%I:%M %p"))
    stays = STAYS.assign(start=start)
    with pytest.raises(InputError, match=r'--time_column "time\+clock"'):
        build(events, stays)
    assert is_clean(build(events, stays, time_column="time+clock"))
    assert np.allclose(build(events, stays, bin_hours=24)["crp"][:, 0], CRP[:, 0])


def test_blank_ids_are_filled_when_asked_or_merged():
    blanked = WIDE.assign(patient=WIDE["patient"].mask(WIDE["patient"].duplicated()))
    assert is_clean(build(blanked, fill_ids=True))
    blanked.to_excel("events.xlsx", index=False)
    book = openpyxl.load_workbook("events.xlsx")
    for row in range(2, 3 * N, 3):
        book.active.merge_cells(f"A{row}:A{row + 2}")
    book.save("events.xlsx")
    assert is_clean(build(None, path="events.xlsx"))


def test_the_patient_column_may_have_another_name_in_each_table():
    assert is_clean(build(stays=STAYS.rename(columns={"patient": "Subject ID"})))
    assert is_clean(
        build(stays=STAYS.rename(columns={"patient": "who"}), patient_column="patient,who")
    )


def test_one_table_is_enough():
    admitted = pd.Series(pd.date_range("2024-01-13 08:00", periods=N, freq="5D"))
    stays = STAYS.assign(start=admitted, Gender="female", DOB="1950-02-13", ward=list("AB") * 6)
    stays["patient"] = stays["patient"].replace("p11", "p0")  # a second stay
    events = stays.loc[stays.index.repeat(3)].reset_index(drop=True)
    events = events.assign(
        time=events["start"] + pd.to_timedelta(WIDE["time"], "h"), crp=WIDE["crp"]
    )
    for table in (events, events.rename(columns={"crp": "value"}).assign(code="crp")):
        found = build(table, None)
        assert is_clean(found) and found["y"].tolist() == STAYS["outcome"].tolist()
        assert found["table"].iloc[-1].to_dict() == {
            "id": "p0-2",
            "patient": "p0",
            "sex": "F",
            "ward": "B",
            "age": 74,
        }


def test_a_cohort_with_no_outcome_must_be_asked_for():
    with pytest.raises(InputError, match="--keep no_outcome"):
        build(stays=None)
    found = build(stays=None, keep=["no_outcome"])
    assert is_clean(found) and found["y"] is None


EARLY = np.where(np.arange(N) == 1, 1.5, 9)


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"followup_days": EARLY, "followup_death": 1}, {}),
        ({"days_to_death": EARLY}, {}),
        ({"onset": 24 * EARLY}, {"outcome_time_column": "onset"}),
        ({"left": 24 * EARLY}, {"end_column": "left"}),
        (
            {
                "start": "2024-03-13",
                "Date of death": pd.Timestamp("2024-03-13") + pd.to_timedelta(EARLY, "D"),
            },
            {},
        ),
    ],
)
def test_nobodys_outcome_falls_inside_the_window(columns, flags):
    found = build(stays=STAYS.assign(**columns), **flags)
    assert set(STAYS["patient"]) - set(found["table"]["id"]) == {"p1"}


def test_an_outcome_that_turns_on_is_dated_and_an_undated_one_is_said_to_be():
    assert "could not be checked" in build()["about"]["attrition"][1]["step"]
    turned = WIDE["patient"].isin(["p1", "p2"]) & (
        WIDE["time"] > WIDE["patient"].map({"p1": 5, "p2": 20})
    )
    found = build(WIDE.assign(outcome=turned), None, window_hours=18)
    assert dict(zip(found["table"]["id"][:2], found["y"][:2], strict=True)) == {"p0": 0, "p2": 1}


def test_dialysis_in_words_and_creatinine_in_32_bits():
    words = ["no", "FALSE", "none", "Yes", "CRRT"]
    events = pd.concat([long(creatinine=[1] * 5), long(dialysis=words)])
    stages = build(events, STAYS[:5], aki=True, keep=["no_aki"])["table"]["kdigo_stage"]
    assert stages.tolist() == [0, 0, 0, 3, 3]
    rise = {"patient": "p0", "time": [1, 9], "creatinine": np.float32([1.1, 1.4])}
    pd.DataFrame(rise).to_parquet("rise.parquet")
    assert build(None, STAYS[:1], path="rise.parquet", aki=True)["table"]["kdigo_stage"][0] == 1


def test_codes_for_missing_in_a_pickle_are_unmeasured(said):
    X, y = cluster_free(0, "skewed", 200)
    expected = fit((X, y), k_max=2)
    coded = np.where(np.isnan(X), np.float32([-999] * 5 + [9999] * 5), X)
    pd.testing.assert_frame_equal(fit((coded, y), k_max=2), expected)
    assert f"{np.isnan(X[:, :, :5]).sum():,} cells hold -999" in said()
    model = FrozenModel.load("results/model")
    assert model.predict(coded[:1]).equals(model.predict(X[:1]))


def test_a_feature_that_gives_the_outcome_away_stops_step_01():
    X, y = cluster_free(0, "gaussian", 200)
    for leak in (y[:, None] + 0.1 * X[:, :, 0], np.where(y[:, None], 1, np.nan)):
        save("dataset/data.pkl", (np.dstack([X, np.broadcast_to(leak, X.shape[:2])]), y))
        with pytest.raises(InputError, match=r"feature 11 alone .* --accept_feature 'feature 11'"):
            step("represent", hidden_dims=[1], epoch=1)
    step("represent", hidden_dims=[1], epoch=1, accept_feature=["Feature 11"])
    assert Path("representations/rep_1.pkl").exists()


def test_the_tongji_workbook_as_published(real_data):
    flags = {"patient_column": "PATIENT_ID", "time_column": "RE_DATE"}
    flags |= {"start_column": "Admission time", "end_column": "Discharge time"}
    path = real_data / "tongji/time_series_375_prerpocess_en.xlsx"
    about = build(None, None, path=str(path), **flags)["about"]
    assert [step["remaining"] for step in about["attrition"][:3]] == [375, 342, 334]
    assert not {"outcome", "age", "gender"} & set(about["features"])
