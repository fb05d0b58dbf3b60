"""OMOP databases: against the same rows as a plain table, planted answers and real conversions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import load, step

from subpheno import InputError
from subpheno.cohort.sources import read_source, text_tables
from subpheno.settings.sources import Matching, Reading
from subpheno.windows.histories import build_histories

pytestmark = pytest.mark.usefixtures("study")
CREATININE, SODIUM = 3016723, 3019550
NAMES = {
    CREATININE: "Creatinine [Mass/volume] in Serum or Plasma",
    SODIUM: "Sodium [Moles/volume] in Serum or Plasma",
}
HOUR = pd.Timedelta(hours=1)
N = 60
PERSONS = np.arange(N) - 2**62  # Real conversions use the whole range of 64-bit integers.
ADMITTED = pd.Series(pd.date_range("2020-03-01 10:30", periods=N, freq="3D"))
DIED = np.arange(N) % 4 == 0
VALUES = np.random.default_rng(0).normal([1.5, 140], [0.2, 3], (N, 8, 2)).round(2)


def cdm():
    """Return 60 stays of five days, with two labs every six hours of the first two days."""
    stay, time_step, lab = np.indices(VALUES.shape).reshape(3, -1)
    taken = pd.Series(ADMITTED[stay].to_numpy() + (6 * time_step + 3) * HOUR)
    discharged = ADMITTED + 120 * HOUR
    tables = {
        "person": {
            "person_id": PERSONS,
            "gender_concept_id": [8507, 8532] * (N // 2),
            "year_of_birth": 1960,
            "month_of_birth": 1,
        },
        "visit_occurrence": {
            "visit_occurrence_id": np.arange(N),
            "person_id": PERSONS,
            "visit_concept_id": 9201,
            "visit_start_date": ADMITTED.dt.date,
            "visit_start_datetime": ADMITTED,
            "visit_end_date": discharged.dt.date,
            "visit_end_datetime": discharged,
        },
        "death": {"person_id": PERSONS[DIED], "death_date": discharged.dt.date[DIED].to_numpy()},
        "measurement": {
            "person_id": PERSONS[stay],
            "measurement_concept_id": np.array([CREATININE, SODIUM])[lab],
            "measurement_date": taken.dt.date,
            "measurement_datetime": taken,
            "value_as_number": VALUES.ravel(),
            "unit_concept_id": np.array([8840, 8753])[lab],
        },
        "concept": {"concept_id": list(NAMES), "concept_name": list(NAMES.values())},
    }
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def write(tables, **options):
    Path("cdm").mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(f"cdm/{name}.csv", index=False, **options)


def build(path="cdm", **flags):
    step("cohort", source="omop", path=str(path), overwrite=True, **flags)
    X, y = load("dataset/data.pkl")
    return X, y, json.loads(Path("dataset/data.json").read_text(encoding="utf-8"))


def assert_is_planted(X, y):
    assert np.allclose(X, VALUES, rtol=1e-4) and y.tolist() == DIED.tolist()


def test_inpatient_visits_give_the_planted_cohort():
    tables = cdm()
    outpatient = tables["visit_occurrence"].assign(
        visit_concept_id=9202, visit_occurrence_id=np.arange(N) + N
    )
    tables["visit_occurrence"] = pd.concat([tables["visit_occurrence"], outpatient])
    unmapped = tables["measurement"].assign(measurement_concept_id=0)
    tables["measurement"] = pd.concat([tables["measurement"], unmapped])
    later_death = pd.DataFrame({"person_id": PERSONS[1:2], "death_date": ["2023-01-01"]})
    tables["death"] = pd.concat([tables["death"], later_death])
    write(tables)
    X, y, about = build()
    assert_is_planted(X, y)
    assert about["features"] == list(NAMES.values()) and about["units"] == ["mg/dL", "mmol/L"]
    assert list(about["display_names"].values()) == ["Creatinine", "Sodium"]
    assert about["counts"]["measurements with concept 0, dropped"] == VALUES.size
    table = pd.read_csv("dataset/data.csv")
    assert table["patient"].tolist() == PERSONS.tolist() and table["sex"][:2].tolist() == ["M", "F"]
    assert (table["age"] == 60).all() and (table["hospital_days"] == 5).all()


@pytest.mark.parametrize("form", ["parquet", "parts", "upper case", "tabs", "semicolons", "zip"])
def test_every_form_of_export_gives_the_same_cohort(form):
    tables = cdm()
    tables["measurement"]["operator_concept_id"] = None
    Path("cdm").mkdir()
    for name, table in tables.items():
        if form == "parquet":
            table.to_parquet(f"cdm/{name}.parquet")
        elif form == "parts":
            Path("cdm", name).mkdir()
            for part in (0, 1):
                table[part::2].to_csv(f"cdm/{name}/{name}{'.2' * part}.csv.gz", index=False)
        elif form == "upper case":
            table.rename(columns=str.upper).to_csv(
                f"cdm/{name.upper()}.CSV", index=False, na_rep="NULL", encoding="utf-8-sig"
            )
    if form in ("tabs", "semicolons", "zip"):
        write(tables, sep={"tabs": "\t", "semicolons": ";", "zip": ","}[form])
    path = shutil.make_archive("export", "zip", ".", "cdm") if form == "zip" else "cdm"
    assert_is_planted(*build(path)[:2])


@pytest.mark.parametrize("text", ["NA", "n/a", "Null"])
def test_a_result_that_is_written_as_missing_is_unmeasured(text):
    tables = cdm()
    tables["measurement"].loc[0, "value_as_number"] = np.nan
    write(tables, na_rep=text)
    X, _, _ = build()
    assert np.isnan(X[0, 0, 0]) and np.isnan(X).sum() == 1


def test_units_are_converted_or_the_feature_is_refused():
    tables = cdm()
    results = tables["measurement"]
    molar = (results["measurement_concept_id"] == CREATININE) & (results.index < 300)
    results.loc[molar, "value_as_number"] *= 88.402
    results.loc[molar, "unit_concept_id"] = 8749
    write(tables)
    assert_is_planted(*build()[:2])
    results.loc[molar, "unit_concept_id"] = 9529
    write(tables)
    with pytest.raises(InputError, match="kg and mg/dL"):
        build()
    assert build(leave_out=[NAMES[CREATININE]])[0].shape == (N, 8, 1)


def test_without_a_vocabulary_features_are_named_by_their_concepts():
    tables = cdm()
    del tables["concept"]
    write(tables)
    assert build()[2]["features"] == [str(CREATININE), str(SODIUM)]
    Path("labs.csv").write_text(f"name,omop\ncreatinine,{CREATININE}\n")
    assert build(labs="labs.csv")[2]["features"] == [str(SODIUM), "creatinine"]


def test_a_transfer_continues_the_stay_and_the_time_may_have_its_own_column():
    tables = cdm()
    visits = tables["visit_occurrence"]
    moved = ADMITTED + 20 * HOUR
    first = visits.assign(visit_end_datetime=moved)
    second = visits.assign(visit_start_datetime=moved, visit_occurrence_id=np.arange(N) + N)
    tables["visit_occurrence"] = pd.concat([second, first])
    tables["measurement"]["measurement_time"] = (
        tables["measurement"].pop("measurement_datetime").dt.time
    )
    write(tables)
    assert_is_planted(*build()[:2])


def test_results_with_only_a_date_never_come_from_after_the_window():
    tables = cdm()
    results = tables["measurement"].drop(columns="measurement_datetime")
    days = (
        pd.to_datetime(results["measurement_date"]) - ADMITTED.dt.normalize().repeat(16).to_numpy()
    )
    tables["measurement"] = results.assign(value_as_number=days.dt.days)
    write(tables)
    with pytest.raises(InputError, match="no time of day"):
        build()
    X, _, _ = build(window_hours=48, bin_hours=48)
    assert X.min() > 0 and X.max() < 1  # a mean of days 0 and 1; day 2 ends after the window


def test_a_cohort_is_followed_until_its_entries_end():
    tables = cdm()
    start = ADMITTED.dt.normalize()
    entries = {"cohort_definition_id": 7, "subject_id": PERSONS, "cohort_start_date": start.dt.date}
    tables["cohort"] = pd.DataFrame(entries | {"cohort_end_date": (start + 720 * HOUR).dt.date})
    write(tables)
    _, y, _ = build(cohort_id=7)
    assert y[:, 0].tolist() == DIED.tolist() and y[:, 1].tolist() == np.where(DIED, 3, 28).tolist()
    with pytest.raises(InputError, match="It has 7"):
        build(cohort_id=8)

    tables["cohort"]["cohort_end_date"] = tables["cohort"]["cohort_start_date"]
    period = {
        "person_id": PERSONS,
        "observation_period_start_date": "2019-01-01",
        "observation_period_end_date": (start + 240 * HOUR).dt.date,
    }
    write(tables | {"observation_period": pd.DataFrame(period)})
    assert build(cohort_id=7)[1][:, 1].tolist() == np.where(DIED, 3, 8).tolist()


def test_what_is_missing_or_malformed_is_named():
    tables = cdm()
    del tables["death"]
    write(tables)
    with pytest.raises(InputError, match="no death table"):
        build()
    assert build(outcome_type="none")[1] is None
    write({"visit_occurrence": tables["visit_occurrence"].assign(visit_concept_id=8870)})
    with pytest.raises(InputError, match=r"60 of concept 8870.*--visit_concepts"):
        build()
    write(cdm())
    Path("cdm/person.csv").write_text("Exported on Monday,,\n")
    with pytest.raises(InputError, match="no column 'person_id'"):
        build()
    write(cdm())
    with Path("cdm/death.csv").open("a") as file:
        file.write("Total,\n")
    with pytest.raises(InputError, match=r"death\.csv, column 'person_id': 'Total'"):
        build()


def with_timestamps(tables):
    """Return tables whose dates are timestamps, which `to_csv` writes in any `date_format`."""
    for table in tables.values():
        for column in table.filter(regex="_date$"):
            table[column] = pd.to_datetime(table[column])
    return tables


@pytest.mark.parametrize(
    "options",
    [
        {"date_format": "%d/%m/%Y %H:%M"},
        {"date_format": "%m/%d/%y %H:%M"},
        {"date_format": "%d-%b-%y %I.%M.%S %p"},
        {"date_format": "%d.%m.%Y %H:%M", "sep": ";", "decimal": ","},
        {"encoding": "utf-16", "sep": "\t"},
        {"lineterminator": "\r"},
    ],
    ids=str,
)
def test_tables_that_were_saved_from_a_spreadsheet_give_the_same_cohort(options):
    write(with_timestamps(cdm()), **options)
    assert_is_planted(*build()[:2])
    assert pd.read_csv("dataset/data.csv")["patient"].tolist() == PERSONS.tolist()


@pytest.mark.parametrize("small_bytes, footer", [(10**8, "  \n"), (0, "")])
def test_a_title_above_the_header_is_skipped_at_any_size(monkeypatch, small_bytes, footer):
    monkeypatch.setattr(text_tables, "MAX_SMALL_BYTES", small_bytes)
    write(cdm())
    for path in Path("cdm").iterdir():
        path.write_text(f"Exported on Monday\n\n{path.read_text()}{footer}")
    assert_is_planted(*build()[:2])


def test_dates_that_could_have_the_day_or_the_month_first_need_their_order():
    tables = with_timestamps(cdm())
    write(tables)
    deaths = tables["death"][tables["death"]["death_date"].dt.day <= 12]
    write({"death": deaths})
    _, expected, _ = build()
    write({"death": deaths}, date_format="%d/%m/%y")
    with pytest.raises(InputError, match=r"death\.csv.*--date_order dmy"):
        build()
    assert expected.any() and build(date_order="dmy")[1].tolist() == expected.tolist()


@pytest.mark.parametrize(
    "date_format, cause", [("%d/%m/%Y %H:%M", "convert"), ("%m/%d/%y %H:%M", "two digits")]
)
def test_a_large_table_without_iso_dates_is_refused(monkeypatch, date_format, cause):
    monkeypatch.setattr(text_tables, "MAX_SMALL_BYTES", 0)
    write(cdm())
    write({"measurement": with_timestamps(cdm())["measurement"][:48]}, date_format=date_format)
    with pytest.raises(InputError, match=rf"({cause}).*2024-03-14"):
        build()


def test_the_mimic_demos_labs_give_the_same_x_as_through_a_table(real_data):
    def read(name, **options):
        return pd.read_csv(next((real_data / "mimic-iv-demo").rglob(f"{name}.csv.gz")), **options)

    stays = (
        read("admissions", parse_dates=["admittime", "dischtime"])
        .sort_values(["subject_id", "admittime"])
        .drop_duplicates("subject_id")
    )
    labs = read("labevents", parse_dates=["charttime"]).dropna(subset="valuenum")
    labs = labs[labs.groupby("itemid")["valueuom"].transform("nunique") <= 1]
    labs = labs[labs["itemid"].isin(labs["itemid"].value_counts().index[:25])]
    stays = stays.assign(hospital_days=(stays["dischtime"] - stays["admittime"]) / (24 * HOUR))
    names = {"subject_id": "patient", "charttime": "time", "itemid": "code", "valuenum": "value"}
    labs[list(names)].rename(columns=names).to_csv("labs.csv", index=False)
    names = {
        "subject_id": "patient",
        "admittime": "start",
        "hospital_expire_flag": "outcome",
        "hospital_days": "hospital_days",
    }
    stays[list(names)].rename(columns=names).to_csv("stays.csv", index=False)
    step("cohort", source="table", path="labs.csv", stays="stays.csv", name="plain")
    expected_X, expected_y = load("dataset/plain.pkl")

    dead = stays[stays["hospital_expire_flag"] == 1]
    tables = {
        "person": {"person_id": stays["subject_id"], "gender_concept_id": 0, "year_of_birth": 2050},
        "visit_occurrence": {
            "visit_occurrence_id": stays["hadm_id"],
            "person_id": stays["subject_id"],
            "visit_concept_id": 262,
            "visit_start_date": stays["admittime"].dt.date,
            "visit_start_datetime": stays["admittime"],
            "visit_end_date": stays["dischtime"].dt.date,
            "visit_end_datetime": stays["dischtime"],
        },
        "death": {"person_id": dead["subject_id"], "death_date": dead["dischtime"].dt.date},
        "measurement": {
            "person_id": labs["subject_id"],
            "measurement_concept_id": labs["itemid"],
            "measurement_date": labs["charttime"].dt.date,
            "measurement_datetime": labs["charttime"],
            "value_as_number": labs["valuenum"],
            "unit_source_value": labs["valueuom"],
        },
    }
    write({name: pd.DataFrame(columns) for name, columns in tables.items()})
    X, y, _ = build()
    assert X.shape[1:] == (8, 25) and len(X) > 80
    assert np.array_equal(X, expected_X, equal_nan=True) and np.array_equal(y, expected_y)


def test_the_visits_of_a_real_conversion(real_data):
    shutil.copytree(real_data / "omop/mimic-iv-demo", "cdm", copy_function=shutil.copyfile)
    Path("cdm").chmod(0o755)
    visits = pd.read_csv("cdm/visit_occurrence.csv")
    columns = {
        "person_id": visits["person_id"],
        "measurement_concept_id": SODIUM,
        "measurement_date": visits["visit_start_date"],
        "measurement_datetime": visits["visit_start_datetime"],
        "value_as_number": 140,
    }
    write({"measurement": pd.DataFrame(columns)})
    flags = {"all_stays": True, "accept": ["steps"]}
    _, y, about = build(**flags)
    assert len(y) == visits["visit_concept_id"].isin([9201, 262]).sum()
    assert any("of concept 8870" in reason for reason in about["counts"])
    _, y, _ = build(visit_concepts=[9201, 262, 8870, 8883, 581385], **flags)
    assert y.sum() == (visits["discharge_to_concept_id"] == 4216643).sum()


def test_whole_histories_from_synthea(real_data):
    shutil.unpack_archive(real_data / "omop/Synthea27Nj_5.4.zip", "cdm")
    conditions = pd.read_csv("cdm/CONDITION_OCCURRENCE.csv").query("condition_concept_id == 320128")
    first = pd.to_datetime(conditions.groupby("person_id")["condition_start_date"].min())
    records = read_source("omop", "cdm", Reading(), None)
    onset = build_histories(records, Matching(target=("condition/320128",))).onset
    assert onset[np.isfinite(onset)].tolist() == ((first - pd.Timestamp(0)) / HOUR).tolist()
