import numpy as np
import pandas as pd
import pytest
from support import step

from subpheno.cohort.kdigo import stage_records
from subpheno.cohort.sources import read_source
from subpheno.data import Events
from subpheno.settings.sources import Reading


def staged(**series):
    rows = [
        (0, time, code, value) for code, points in series.items() for time, value in points.items()
    ]
    return stage_records(Events.build(*zip(*rows, strict=True)))["stage"].max()


@pytest.mark.parametrize(
    ("creatinine", "stage"),
    [
        ({0: 1.1, 48: 1.4}, 1),
        ({0: 1.1, 48.1: 1.4}, 0),
        ({0: 0.4, 168: 0.6}, 1),
        ({0: 0.4, 169: 0.6}, 0),
        ({0: 1, 24: 2}, 2),
        ({0: 1.1, 24: 3.3}, 3),
        ({0: 3.7, 24: 4}, 3),
        ({0: 5, 24: 5.1}, 0),
        ({0: 3, 24: 1}, 0),
    ],
)
def test_creatinine_thresholds_are_decimal(creatinine, stage):
    assert staged(creatinine=creatinine) == stage


@pytest.mark.parametrize(
    ("ml_an_hour", "hours", "stage"),
    [(50, 30, 0), (49, 6, 0), (49, 7, 1), (49, 12, 2), (29, 22, 2), (29, 24, 3), (0, 12, 3)],
)
def test_urine_thresholds(ml_an_hour, hours, stage):
    assert staged(weight={3: 100}, urine=dict.fromkeys(range(1, hours + 1), ml_an_hour)) == stage


def test_no_weight_or_a_long_silence_is_not_oliguria():
    assert staged(urine=dict.fromkeys(range(30), 1)) == 0
    assert staged(weight={0: 80}, urine={1: 10, 20: 10}) == 0
    assert staged(dialysis={5: np.nan}) == 3


def test_every_mimic_stay_has_the_reference_stage(real_data, study):
    step("cohort", source="mimic-iv", path=str(real_data / "mimic-iv-demo"), all_stays=True)
    expected = pd.read_csv(real_data / "mimic-iv-demo-kdigo-expected.csv", index_col="stay_id")
    found = pd.read_csv("dataset/data.csv", index_col="id")
    assert len(found) == 140 and expected.loc[36753294, "aki_stage_exact"] == 2
    expected.loc[36753294, "aki_stage_exact"] = (
        1  # its 2 rests on irrigant that had yet to come out
    )
    assert np.array_equal(
        found["kdigo_stage"], expected["aki_stage_exact"][found.index], equal_nan=True
    )


@pytest.mark.parametrize(
    ("code", "column"), [("creatinine", "aki_stage_creat_exact"), ("urine", "aki_stage_uo")]
)
def test_every_mimic_record_has_the_reference_stage(real_data, code, column):
    records = read_source("mimic-iv", str(real_data / "mimic-iv-demo"), Reading(), 48)
    found = stage_records(records.events).query("code == @code")
    found = found.assign(
        stay_id=records.stays["id"].astype(int).to_numpy()[found["stay"]],
        second=(found["time"] * 3600).round(),
    )
    rows = pd.read_csv(real_data / "mimic-iv-demo-kdigo-rows.csv.gz", parse_dates=["charttime"])
    rows = rows.merge(
        pd.read_csv(real_data / "mimic-iv-demo/icu/icustays.csv.gz", parse_dates=["intime"])
    )
    rows = (
        rows.assign(second=(rows["charttime"] - rows["intime"]).dt.total_seconds())
        .query("in_window == 1")
        .dropna(subset=column)
    )
    both = rows.merge(found, how="left", on=["stay_id", "second"])
    urine = records.events.take(records.events.has("urine"))
    net = (
        pd.Series(urine.value)
        .groupby([records.stays["id"].astype(int).to_numpy()[urine.stay], urine.time])
        .sum()
    )
    rinsed = np.zeros(len(both), bool)
    for stay, hour in net.index[net < 0] if code == "urine" else ():
        rinsed |= (both["stay_id"] == stay) & both["time"].between(hour, hour + 24)
    assert len(both) > 300 and rinsed.sum() < 30 and (both["stage"] == both[column])[~rinsed].all()


def test_irrigant_that_has_not_come_out_yet_is_not_oliguria():
    hourly = dict.fromkeys(range(1, 48), 70)
    assert staged(weight={0: 80}, urine=hourly | {20.5: -2000, 23.5: 2000}) == 0
