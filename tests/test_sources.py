"""Step 00 on the public databases, on small files in their layouts, and on the demo."""

import gzip
import io
import json
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import load, step

from subpheno.cohort.sources import physionet2012, read_source
from subpheno.cohort.sources.database import open_database
from subpheno.errors import InputError
from subpheno.settings.sources import Dialect, Reading

pytestmark = pytest.mark.usefixtures("study")
STAYS = {  # age, then rows
    101: (
        70,
        "01:00,Creatinine,1.0\n05:59,Creatinine,1.2\n48:00,Creatinine,2.1\n06:00,pH,734\n"
        "06:00,K,-1\n06:00,Na,140",
    ),
    102: (16, "01:00,Creatinine,1.0\n20:00,Creatinine,2.0"),
    103: (50, "01:00,Creatinine,1.0\n20:00,Creatinine,1.1"),
    104: (50, "00:00,Weight,80\n" + "\n".join(f"{hour:02}:00,Urine,5" for hour in range(1, 10))),
}


def built(name="data"):
    about = json.loads(Path(f"dataset/{name}.json").read_text())
    return *load(f"dataset/{name}.pkl"), pd.read_csv(f"dataset/{name}.csv", index_col="id"), about


def challenge(folder):
    folder.mkdir()
    for shift, part in enumerate("abc"):
        outcomes = ["RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death"]
        with tarfile.open(folder / f"set-{part}.tar.gz", "w:gz") as archive:
            for record, (age, rows) in STAYS.items():
                text = (
                    f"Time,Parameter,Value\n00:00,RecordID,{record}\n00:00,Age,{age}\n"
                    f"00:00,Gender,0\n{rows}\n"
                ).encode()
                member = tarfile.TarInfo(f"set-{part}/{record + 100 * shift}.txt")
                member.size, member.mtime = len(text), 1e9
                archive.addfile(member, io.BytesIO(text))
                outcomes.append(f"{record + 100 * shift},12,-1,9,8,1")
        (folder / f"Outcomes-{part}.txt").write_text("\n".join(outcomes))
    return folder


def test_physionet_packed_and_unpacked(study):
    folder = challenge(study / "raw")
    shutil.unpack_archive(folder / "set-b.tar.gz", folder, filter="data")
    shutil.unpack_archive(folder / "set-c.tar.gz", "unpacked", filter="data")
    shutil.make_archive(folder / "set-c", "zip", "unpacked")
    for part in "bc":
        (folder / f"set-{part}.tar.gz").unlink()
    step("cohort", source="physionet2012", path=str(folder))
    X, y, table, about = built()
    assert list(table.index) == [101, 201, 301] and list(y) == [1, 1, 1]
    assert table.loc[101, ["age", "sex", "kdigo_stage", "hospital_days"]].tolist() == [
        70,
        "F",
        2,
        8,
    ]
    assert X[:, [0, 7], about["features"].index("creatinine")] == pytest.approx(
        np.array([[1.1, 2.1]] * 3)
    )
    assert X[0, 1, about["features"].index("sodium")] == 140 and np.isfinite(X[0]).sum() == 3
    assert [s["excluded"] for s in about["attrition"]] == [0, 3, 3, 0, 0, 0, 3]
    assert about["counts"]["implausible values, dropped (ph 3)"] == 3
    with pytest.raises(InputError, match="exists"):
        step("cohort", source="demo")
    step(
        "cohort",
        source="physionet2012",
        path=str(folder),
        overwrite=True,
        all_stays=True,
        window_hours=24,
        bin_hours=12,
    )
    assert built()[0].shape == (12, 2, 20)


def test_physionet_is_downloaded_and_a_broken_download_is_not_kept(study, monkeypatch, capsys):
    cut = {"/set-b.tar.gz"}

    class Handler(SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            output.write(source.read(20 if self.path in cut else -1))

    with HTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=challenge(study / "site"))
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(physionet2012, "download", partial(physionet2012.download, url=url))
        monkeypatch.setattr(
            physionet2012.tqdm, "wrapattr", partial(physionet2012.tqdm.wrapattr, disable=False)
        )
        with pytest.raises(InputError, match=r"cannot download .*set-b"):
            step("cohort", source="physionet2012")
        assert not list(Path("dataset/physionet2012").glob("*set-b*"))
        cut.clear()
        step("cohort", source="physionet2012")
        server.shutdown()
    assert len(built()[1]) == 3
    assert "set-c.tar.gz: 100%" in capsys.readouterr().err


def test_the_demo_is_seeded_and_says_that_it_is_synthetic(said):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        step("cohort", source="demo", name=name, seed=seed, patients=100)
    files = [Path(f"dataset/{name}.pkl").read_bytes() for name in "abc"]
    assert files[0] == files[1] != files[2]
    assert built("a")[3]["synthetic"] and "Synthetic" in said()


def test_real_physionet(real_data):
    step("cohort", source="physionet2012", path=str(real_data / "physionet2012/set-a.tar.gz"))
    X, y, _, about = built()
    assert about["attrition"][0]["remaining"] == 4000 and X.shape[1:] == (8, 20)
    assert 0.6 < len(y) / 4000 < 0.72 and 0.14 < y.mean() < 0.19 and 0.65 < np.isnan(X).mean() < 0.7


def test_mimic_and_eicu_agree_in_labs_and_match_their_raw_files(real_data):
    for source in ("mimic-iv", "eicu"):
        step(
            "cohort",
            source=source,
            path=str(real_data / f"{source}-demo"),
            name=source,
            all_stays=True,
        )
    (mimic, _, stays, about), (eicu, y, units, other) = built("mimic-iv"), built("eicu")
    assert (about["features"], about["units"]) == (other["features"], other["units"])
    ratio = dict(
        zip(
            about["features"],
            np.nanquantile(mimic, 0.25, (0, 1)) / np.nanquantile(eicu, 0.25, (0, 1)),
            strict=True,
        )
    )
    assert {lab for lab, r in ratio.items() if not 0.5 < r < 2} <= {
        "base_excess"
    }  # which is near 0
    assert len(units) == 2520 and np.nansum(y) == 212

    labs = pd.read_csv(
        real_data / "mimic-iv-demo/hosp/labevents.csv.gz", parse_dates=["charttime"]
    ).query("itemid == 50983")
    labs = labs.merge(
        pd.read_csv(real_data / "mimic-iv-demo/icu/icustays.csv.gz", parse_dates=["intime"]),
        on="subject_id",
    )
    hours = (labs["charttime"] - labs["intime"]).dt.total_seconds() / 3600
    expected = (
        labs[hours.between(0, 48)]
        .groupby(["stay_id", (hours // 6).clip(upper=7)])["valuenum"]
        .mean()
        .unstack()
    )
    assert np.allclose(
        mimic[:, :, about["features"].index("sodium")],
        expected.reindex(stays.index),
        equal_nan=True,
    )
    codes = pd.read_csv(
        real_data / "mimic-iv-demo/hosp/diagnoses_icd.csv.gz", dtype={"icd_code": str}
    )
    listed = labs.merge(
        codes[codes["icd_code"].str.match("I50|428")], left_on="hadm_id_y", right_on="hadm_id"
    )["stay_id"]
    assert (
        stays.loc[listed.unique(), "comorbidity_heart_failure"].all()
        and stays["comorbidity_heart_failure"].mean() < 0.5
    )

    labs = pd.read_csv(real_data / "eicu-demo/lab.csv.gz", low_memory=False).query(
        "labname == 'magnesium' and 0 <= labresultoffset <= 2880"
    )
    labs = labs[
        labs["labresultrevisedoffset"]
        == labs.groupby(["patientunitstayid", "labresultoffset"])[
            "labresultrevisedoffset"
        ].transform("max")
    ]
    value = labs["labresult"] * np.where(
        labs["labmeasurenameinterface"].str.lower() == "meq/l", 1.215, 1
    )
    expected = (
        value.groupby([labs["patientunitstayid"], (labs["labresultoffset"] // 360).clip(upper=7)])
        .mean()
        .unstack()
        .reindex(units.index)
    )
    found = eicu[:, :, other["features"].index("magnesium")]
    assert np.allclose(found[expected.notna()], expected.to_numpy()[expected.notna()])


def test_mimic_exclusions_can_be_turned_off_and_labs_added(real_data):
    path = str(real_data / "mimic-iv-demo")
    Path("labs.csv").write_text("name,unit,low,high,mimic-iv\nmcv,fL,50,150,51250\n")
    step("cohort", source="mimic-iv", path=path, labs="labs.csv")
    step("cohort", source="mimic-iv", path=path, name="more", keep=["later_stays", "no_aki"])
    X, _, table, about = built()
    assert (
        table["patient"].is_unique
        and (table["kdigo_stage"] >= 1).all()
        and (table["hospital_days"] >= 2).all()
    )
    assert about["attrition"][2]["remaining"] == 100
    assert about["features"][-1] == "mcv" and 80 < np.nanmedian(X[:, :, -1]) < 100
    assert not built("more")[2]["patient"].is_unique


def test_a_missing_table_or_column_or_a_damaged_file_is_named(real_data):
    shutil.copytree(real_data / "eicu-demo", "eicu", copy_function=shutil.copyfile)
    Path("eicu").chmod(0o755)
    content = Path("eicu/treatment.csv.gz").read_bytes()
    Path("eicu/treatment.csv.gz").write_bytes(content[: len(content) // 2])
    with pytest.raises(InputError, match=r"treatment\.csv\.gz.*the file is whole"):
        step("cohort", source="eicu", path="eicu")
    Path("eicu/treatment.csv.gz").unlink()
    with pytest.raises(InputError, match=r"no table treatment\.csv\.gz"):
        step("cohort", source="eicu", path="eicu")
    Path("eicu/TREATMENT.csv").write_bytes(
        gzip.decompress(content).replace(b"treatmentoffset", b"when")
    )
    with pytest.raises(InputError, match=r"TREATMENT\.csv: no column 'treatmentoffset'"):
        step("cohort", source="eicu", path="eicu")


def test_meds_windows_end_at_the_prediction_time(real_data):
    shards = real_data / "meds-demo/data/*/*.parquet"
    duckdb.sql(f"""
        SELECT subject_id, min(time) + INTERVAL 48 HOUR AS prediction_time,
        subject_id % 2 = 0 AS boolean_value
        FROM '{shards}' WHERE code LIKE 'ICU_ADMISSION%' GROUP BY 1""").write_parquet(
        "labels.parquet"
    )
    step("cohort", source="meds", path=str(real_data / "meds-demo"), labels="labels.parquet")
    X, y, table, about = built()
    assert X.shape[1:] == (8, 50) and len(y) >= 18 and (y == (table.index % 2 == 0)).all()
    assert table["age"].between(18, 100).all() and set(table["sex"]) == {"F", "M"}
    expected = duckdb.sql(f"""SELECT subject_id, avg(numeric_value) AS value
        FROM '{shards}' JOIN 'labels.parquet' USING (subject_id)
        WHERE code = '{about["features"][0]}'
        AND time BETWEEN prediction_time - INTERVAL 6 HOUR AND prediction_time
        GROUP BY 1""").df()
    assert np.allclose(
        X[:, -1, 0], expected.set_index("subject_id")["value"].reindex(table.index), equal_nan=True
    )


def test_eicu_orders_admissions_and_follows_transfers(real_data):
    folder = real_data / "eicu-demo"
    records = read_source("eicu", str(folder), Reading(), 48)
    stays, events = records.stays, records.events
    raw = pd.read_csv(folder / "patient.csv.gz").sort_values("patientunitstayid", ignore_index=True)
    raw = raw.assign(age=stays["age"], first=stays["first_stay"], died=stays["outcome"] == 1)
    for _, own in raw.groupby("uniquepid"):
        [first] = own[own["first"]].itertuples()
        others = own[own["patienthealthsystemstayid"] != first.patienthealthsystemstayid]
        same_year = others[others["hospitaldischargeyear"] == first.hospitaldischargeyear]
        assert not (
            same_year["age"]
            < own["age"][own["patienthealthsystemstayid"] == first.patienthealthsystemstayid].min()
        ).any()
        assert not (first.died and (~same_year["died"] & (same_year["age"] == first.age)).any())

    labs = pd.read_csv(folder / "lab.csv.gz", low_memory=False).query("labname == 'sodium'")
    columns = ["patienthealthsystemstayid", "hospitaladmitoffset"]
    labs = labs.merge(raw[["patientunitstayid", *columns]]).merge(
        raw[columns].reset_index(), on=columns[0]
    )
    minutes = (
        labs["labresultoffset"] - labs["hospitaladmitoffset_x"] + labs["hospitaladmitoffset_y"]
    )
    inside = minutes.between(0, 2880)
    sodium = events.take(events.has("sodium"))
    found = set(zip(sodium.stay, np.rint(sodium.time * 60), strict=True))
    assert found == set(zip(labs["index"][inside], minutes[inside], strict=True))
    assert not stays["esrd"].to_numpy()[events.stay[events.has("dialysis")]].any()


def test_mimic_limits_in_comments_and_a_year_of_follow_up(real_data):
    records = read_source("mimic-iv", str(real_data / "mimic-iv-demo"), Reading(), None)
    assert records.description.counts["results such as <0.02, read as that limit"] == 23
    stays = read_source("mimic-iv", str(real_data / "mimic-iv-demo"), Reading(), 48).stays
    assert stays["followup_days"].max() == 365
    assert (stays["followup_days"][stays["followup_death"] == 0] == 365).all()


def test_meds_as_each_version_of_the_standard_writes_it():
    for name in ("meds/data", "meds/metadata", "labels"):
        Path(name).mkdir(parents=True)
    day = pd.Timestamp("2020-01-01")
    rows = [(i, day - pd.DateOffset(years=50), "MEDS_BIRTH//site", None) for i in (1, 2, 3)]
    rows += [(i, day, "lactate", 1.5) for i in (1, 2, 3)] + [(3, day, "MEDS_DEATH//ward", None)]
    pd.DataFrame(rows, columns=["patient_id", "time", "code", "numeric_value"]).to_parquet(
        "meds/data/0.parquet"
    )
    splits = pd.DataFrame({"patient_id": [1, 2], "split": ["held_out", "tuning"]})
    splits.to_parquet("meds/metadata/patient_splits.parquet")
    labels = {
        "patient_id": [1, 2, 3],
        "prediction_time": day + pd.Timedelta(days=2),
        "boolean_value": True,
    }
    pd.DataFrame(labels).to_parquet("labels/0.parquet")
    pd.DataFrame(labels)[:0].to_parquet("labels/1.parquet")
    step("cohort", source="meds", path="meds", labels="labels")
    assert built()[2][["age", "split"]].to_numpy().tolist() == [[49, "test"], [49, "valid"]]


def test_duckdb_has_memory_for_its_threads(study, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    with open_database(study, Dialect()) as database:
        query = "SELECT current_setting('threads'), current_setting('memory_limit')"
        threads, memory = database.frame(query).iloc[0]
    assert memory.endswith("GiB") and 1024 * float(memory[:-3]) / threads > 125
