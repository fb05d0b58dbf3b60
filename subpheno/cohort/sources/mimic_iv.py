"""MIMIC-IV, as PhysioNet ships it, to stays and events."""

from pathlib import Path

import pandas as pd

from subpheno.cohort.sources.database import Database, open_database
from subpheno.cohort.sources.definitions import SITE_BOUND, lab_definitions
from subpheno.data import Description, Records
from subpheno.settings import Reading

ID, TIME, NUMBER, TEXT = "BIGINT", "TIMESTAMP", "DOUBLE", "VARCHAR"
HOSPITAL = {
    "patients": {
        "subject_id": ID,
        "gender": TEXT,
        "anchor_age": ID,
        "anchor_year": ID,
        "dod": "DATE",
    },
    "admissions": {
        "subject_id": ID,
        "hadm_id": ID,
        "admittime": TIME,
        "dischtime": TIME,
        "deathtime": TIME,
        "hospital_expire_flag": NUMBER,
    },
    "diagnoses_icd": {"hadm_id": ID, "icd_code": TEXT, "icd_version": TEXT},
    "labevents": {
        "subject_id": ID,
        "itemid": TEXT,
        "charttime": TIME,
        "value": TEXT,
        "valuenum": NUMBER,
        "comments": TEXT,
    },
}
ICU = {
    "icustays": {
        "subject_id": ID,
        "hadm_id": ID,
        "stay_id": ID,
        "first_careunit": TEXT,
        "intime": TIME,
        "outtime": TIME,
    },
    "outputevents": {"stay_id": ID, "itemid": ID, "charttime": TIME, "value": NUMBER},
    "chartevents": {
        "stay_id": ID,
        "itemid": ID,
        "charttime": TIME,
        "value": TEXT,
        "valuenum": NUMBER,
    },
    "procedureevents": {"stay_id": ID, "itemid": ID, "starttime": TIME},
}
PHARMACY = {"prescriptions": {"subject_id": ID, "starttime": TIME, "drug": TEXT}}
URINE = (226557, 226558, 226559, 226560, 226561, 226563, 226564, 226565, 226567, 226584, 227489)
IRRIGANT_IN, ADMISSION_WEIGHT, DAILY_WEIGHT, CRRT_MODE = 227488, 226512, 224639, 227290
DIALYSIS = (225441, 225802, 225803, 225805, 225809, 225955)

STAYS = """
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY stay_id) - 1)::INT AS stay, *,
    intime = min(intime) OVER (PARTITION BY subject_id) AS first_stay,
    hours(intime, coalesce(deathtime, dischtime)) / 24 AS hospital_days,
    -- dod is a date: take its noon.
    CASE WHEN hospital_expire_flag = 1 THEN hospital_days
        WHEN dod IS NOT NULL THEN greatest(hospital_days, hours(intime, dod::TIMESTAMP) / 24 + 0.5)
        END AS death_days
FROM icustays LEFT JOIN patients USING (subject_id) LEFT JOIN admissions USING (subject_id, hadm_id)
"""
COVARIATES = """
SELECT stay_id::VARCHAR AS id, subject_id::VARCHAR AS patient, first_careunit AS site,
    anchor_age + year(admittime) - anchor_year AS age, gender AS sex, hospital_days,
    -- Deaths are known for a year after a discharge. A readmission would extend that, but only for
    -- those who lived to have one, so everyone is censored at a year.
    least(coalesce(death_days, 365), 365) AS followup_days,
    coalesce(death_days <= 365, false)::INT AS followup_death,
    hospital_expire_flag AS outcome, first_stay, hours(intime, outtime) AS end_hours
FROM stays ORDER BY stay
"""
LABS = """
INSERT INTO events
SELECT stay, hours(intime, charttime) AS time, lab,
    factor * coalesce(valuenum, bound(value), bound(comments)),
    CASE WHEN valuenum IS NULL THEN coalesce(bound(value), bound(comments)) IS NOT NULL END
FROM labevents JOIN items ON itemid = item JOIN stays USING (subject_id)
"""
IN_STAY = """
WHERE CASE WHEN lab = 'creatinine' THEN time BETWEEN -168 AND greatest($hours, 168)
    ELSE time BETWEEN 0 AND $hours END
"""
OUTPUT = f"""
INSERT INTO events
SELECT stay, hours(intime, charttime) AS time, 'urine',
    CASE WHEN itemid = {IRRIGANT_IN} THEN -abs(value) ELSE value END, false
FROM outputevents JOIN stays USING (stay_id)
WHERE itemid IN {(*URINE, IRRIGANT_IN)} AND time <= greatest($hours, 168)
"""
CHARTS = f"""
INSERT INTO events
SELECT stay,
    CASE WHEN itemid = {ADMISSION_WEIGHT}
        AND charttime = min(charttime) OVER (PARTITION BY stay, itemid)
        THEN -2 ELSE hours(intime, charttime) END,
    CASE WHEN itemid = {CRRT_MODE} THEN 'dialysis' ELSE 'weight' END,
    CASE WHEN itemid = {CRRT_MODE} THEN 1 ELSE valuenum END, false
FROM chartevents JOIN stays USING (stay_id)
WHERE itemid IN ({ADMISSION_WEIGHT}, {DAILY_WEIGHT}, {CRRT_MODE})
    AND coalesce(value, valuenum::VARCHAR) <> ''
"""
NEW_DIALYSIS = f"""
INSERT INTO events
SELECT stay, hours(intime, starttime), 'dialysis', 1, false
FROM procedureevents JOIN stays USING (stay_id)
WHERE itemid IN {DIALYSIS} AND stay NOT IN (SELECT stay FROM chronic)
"""
CODES = """
SELECT stay, 'icd' || icd_version AS version, trim(icd_code) AS code
FROM diagnoses_icd JOIN stays USING (hadm_id)
"""
HISTORIES = """
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY subject_id) - 1)::INT AS stay, *,
    TIMESTAMP '1970-01-01' AS intime
FROM patients;
INSERT INTO events
SELECT stay, hours(intime, dischtime), 'icd' || icd_version || '/' || trim(icd_code), NULL, false
FROM diagnoses_icd JOIN admissions USING (hadm_id) JOIN stays USING (subject_id);
INSERT INTO events
SELECT stay, hours(intime, admittime), 'admission', NULL, false
FROM admissions JOIN stays USING (subject_id);
INSERT INTO events
SELECT stay, hours(intime, starttime), 'drug/' || lower(trim(drug)), NULL, false
FROM prescriptions JOIN stays USING (subject_id)
"""
DEMOGRAPHICS = """
SELECT subject_id::VARCHAR AS id, subject_id::VARCHAR AS patient, gender AS sex,
    hours(intime, make_date(anchor_year - anchor_age, 7, 1)::TIMESTAMP) AS born_hours
FROM stays ORDER BY stay
"""


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """ICU stays with their first `window_hours`, or without it each patient's whole history."""
    labs, items = lab_definitions("mimic-iv", reading)
    with open_database(path) as database:
        database.add("items", items)
        stays = _histories(database) if window_hours is None else _stays(database, window_hours)
        events, counts = database.events()
    description = Description(source="MIMIC-IV", outcome="hospital death", counts=counts)
    return Records(
        stays,
        events,
        description,
        labs,
        aki=window_hours is not None,
        unasked=SITE_BOUND,
        billed=True,
    )


def _stays(database: Database, window_hours: float) -> pd.DataFrame:
    database.declare(HOSPITAL | ICU)
    database.run(STAYS)
    stays = database.frame(COVARIATES)
    diagnoses = database.diagnoses(CODES, len(stays))
    database.add("chronic", pd.DataFrame({"stay": diagnoses.index[diagnoses["esrd"] == 1]}))
    database.run(LABS + IN_STAY, hours=window_hours)
    database.run(OUTPUT, hours=window_hours)
    database.run(CHARTS)
    database.run(NEW_DIALYSIS)
    return stays.join(diagnoses)


def _histories(database: Database) -> pd.DataFrame:
    database.declare(HOSPITAL | PHARMACY)
    database.run(HISTORIES)
    database.run(LABS)
    return database.frame(DEMOGRAPHICS)
