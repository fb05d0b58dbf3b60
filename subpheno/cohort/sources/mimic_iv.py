"""Read MIMIC-IV, as PhysioNet ships it."""

from pathlib import Path

import pandas as pd

from subpheno.cohort.sources.database import Database, open_database
from subpheno.cohort.sources.definitions import SITE_SPECIFIC_LABS, lab_definitions
from subpheno.cohort.sources.text_tables import INTEGER, NUMBER, TEXT, TIME
from subpheno.data import Description, Records
from subpheno.settings.sources import Reading

HOSPITAL = {
    "patients": {
        "subject_id": INTEGER,
        "gender": TEXT,
        "anchor_age": INTEGER,
        "anchor_year": INTEGER,
        "dod": "DATE",
    },
    "admissions": {
        "subject_id": INTEGER,
        "hadm_id": INTEGER,
        "admittime": TIME,
        "dischtime": TIME,
        "deathtime": TIME,
        "hospital_expire_flag": NUMBER,
    },
    "diagnoses_icd": {"hadm_id": INTEGER, "icd_code": TEXT, "icd_version": TEXT},
    "labevents": {
        "subject_id": INTEGER,
        "itemid": TEXT,
        "charttime": TIME,
        "value": TEXT,
        "valuenum": NUMBER,
        "comments": TEXT,
    },
}
ICU = {
    "icustays": {
        "subject_id": INTEGER,
        "hadm_id": INTEGER,
        "stay_id": INTEGER,
        "first_careunit": TEXT,
        "intime": TIME,
        "outtime": TIME,
    },
    "outputevents": {"stay_id": INTEGER, "itemid": INTEGER, "charttime": TIME, "value": NUMBER},
    "chartevents": {
        "stay_id": INTEGER,
        "itemid": INTEGER,
        "charttime": TIME,
        "value": TEXT,
        "valuenum": NUMBER,
    },
    "procedureevents": {"stay_id": INTEGER, "itemid": INTEGER, "starttime": TIME},
}
PHARMACY_TABLES = {"prescriptions": {"subject_id": INTEGER, "starttime": TIME, "drug": TEXT}}

# The values of `itemid` that KDIGO staging uses.
URINE_ITEMS = (
    226557,
    226558,
    226559,
    226560,
    226561,
    226563,
    226564,
    226565,
    226567,
    226584,
    227489,
)
IRRIGANT_IN_ITEM = 227488
ADMISSION_WEIGHT_ITEM = 226512
DAILY_WEIGHT_ITEM = 224639
CRRT_MODE_ITEM = 227290  # charted during continuous renal replacement therapy
DIALYSIS_ITEMS = (225441, 225802, 225803, 225805, 225809, 225955)

CREATE_STAYS = """
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY stay_id) - 1)::INT AS stay, *,
    intime = min(intime) OVER (PARTITION BY subject_id) AS first_stay,
    hours(intime, coalesce(deathtime, dischtime)) / 24 AS hospital_days,
    -- The date of death, dod, has no time of day, so noon is assumed.
    CASE WHEN hospital_expire_flag = 1 THEN hospital_days
        WHEN dod IS NOT NULL THEN greatest(hospital_days, hours(intime, dod::TIMESTAMP) / 24 + 0.5)
        END AS death_days
FROM icustays LEFT JOIN patients USING (subject_id) LEFT JOIN admissions USING (subject_id, hadm_id)
"""

SELECT_COVARIATES = """
SELECT stay_id::VARCHAR AS id, subject_id::VARCHAR AS patient, first_careunit AS site,
    anchor_age + year(admittime) - anchor_year AS age, gender AS sex, hospital_days,
    -- Deaths are known for a year after a discharge. A readmission would extend that, but only for
    -- those who lived to have one, so everyone is censored at a year.
    least(coalesce(death_days, 365), 365) AS followup_days,
    coalesce(death_days <= 365, false)::INT AS followup_death,
    hospital_expire_flag AS outcome, first_stay, hours(intime, outtime) AS end_hours
FROM stays ORDER BY stay
"""

INSERT_LABS = """
INSERT INTO events
SELECT stay, hours(intime, charttime) AS time, lab,
    factor * coalesce(valuenum, bound(value), bound(comments)),
    CASE WHEN valuenum IS NULL THEN coalesce(bound(value), bound(comments)) IS NOT NULL END
FROM labevents JOIN items ON itemid = item JOIN stays USING (subject_id)
"""

# KDIGO staging needs creatinine from a week before admission to a week after it.
WHERE_IN_WINDOW = """
WHERE CASE WHEN lab = 'creatinine' THEN time BETWEEN -168 AND greatest($hours, 168)
    ELSE time BETWEEN 0 AND $hours END
"""

# Irrigant that goes into the bladder counts as a negative volume.
INSERT_URINE = f"""
INSERT INTO events
SELECT stay, hours(intime, charttime) AS time, 'urine',
    CASE WHEN itemid = {IRRIGANT_IN_ITEM} THEN -abs(value) ELSE value END, false
FROM outputevents JOIN stays USING (stay_id)
WHERE itemid IN {(*URINE_ITEMS, IRRIGANT_IN_ITEM)} AND time <= greatest($hours, 168)
"""

# A stay's first admission weight is dated 2 h before admission, whenever it was charted.
INSERT_WEIGHT_AND_CRRT = f"""
INSERT INTO events
SELECT stay,
    CASE WHEN itemid = {ADMISSION_WEIGHT_ITEM}
        AND charttime = min(charttime) OVER (PARTITION BY stay, itemid)
        THEN -2 ELSE hours(intime, charttime) END,
    CASE WHEN itemid = {CRRT_MODE_ITEM} THEN 'dialysis' ELSE 'weight' END,
    CASE WHEN itemid = {CRRT_MODE_ITEM} THEN 1 ELSE valuenum END, false
FROM chartevents JOIN stays USING (stay_id)
WHERE itemid IN ({ADMISSION_WEIGHT_ITEM}, {DAILY_WEIGHT_ITEM}, {CRRT_MODE_ITEM})
    AND coalesce(value, valuenum::VARCHAR) <> ''
"""

# Chronic dialysis does not count towards a KDIGO stage.
INSERT_ACUTE_DIALYSIS = f"""
INSERT INTO events
SELECT stay, hours(intime, starttime), 'dialysis', 1, false
FROM procedureevents JOIN stays USING (stay_id)
WHERE itemid IN {DIALYSIS_ITEMS} AND stay NOT IN (SELECT stay FROM esrd_stays)
"""

SELECT_DIAGNOSIS_CODES = """
SELECT stay, 'icd' || icd_version AS version, trim(icd_code) AS code
FROM diagnoses_icd JOIN stays USING (hadm_id)
"""

# A patient's whole history is one stay that starts in 1970. Diagnoses are dated at discharge.
CREATE_HISTORIES = """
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

# Only the year of birth is known, so its middle is assumed.
SELECT_DEMOGRAPHICS = """
SELECT subject_id::VARCHAR AS id, subject_id::VARCHAR AS patient, gender AS sex,
    hours(intime, make_date(anchor_year - anchor_age, 7, 1)::TIMESTAMP) AS born_hours
FROM stays ORDER BY stay
"""


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read MIMIC-IV's ICU stays, or its patients' whole histories.

    Parameters
    ----------
    path : Path
        The folder that holds the tables.
    reading : Reading
        The options of the reader.
    window_hours : float or None
        The hours to read from the start of each ICU stay, or None to read whole histories.

    Returns
    -------
    Records
        One stay for each ICU stay, or with whole histories one for each patient.
    """
    labs, items = lab_definitions("mimic-iv", reading)
    with open_database(path, reading.dialect) as database:
        database.create_table("items", items)
        if window_hours is None:
            stays = _load_histories(database)
        else:
            stays = _load_icu_stays(database, window_hours)
        events, counts = database.fetch_events()
    description = Description(source="MIMIC-IV", outcome="hospital death", counts=counts)
    return Records(
        stays,
        events,
        description,
        labs,
        aki=window_hours is not None,
        opt_in_labs=SITE_SPECIFIC_LABS,
        billed=True,
    )


def _load_icu_stays(database: Database, window_hours: float) -> pd.DataFrame:
    """Insert the events of the ICU stays, and return the stays with their diagnoses."""
    database.declare(HOSPITAL | ICU)
    database.execute(CREATE_STAYS)
    stays = database.frame(SELECT_COVARIATES)
    diagnoses = database.diagnosis_flags(SELECT_DIAGNOSIS_CODES, len(stays))
    esrd_stays = diagnoses.index[diagnoses["esrd"] == 1]
    database.create_table("esrd_stays", pd.DataFrame({"stay": esrd_stays}))
    database.execute(INSERT_LABS + WHERE_IN_WINDOW, hours=window_hours)
    database.execute(INSERT_URINE, hours=window_hours)
    database.execute(INSERT_WEIGHT_AND_CRRT)
    database.execute(INSERT_ACUTE_DIALYSIS)
    return stays.join(diagnoses)


def _load_histories(database: Database) -> pd.DataFrame:
    """Insert all diagnoses, admissions, prescriptions and labs, and return the patients."""
    database.declare(HOSPITAL | PHARMACY_TABLES)
    database.execute(CREATE_HISTORIES)
    database.execute(INSERT_LABS)
    return database.frame(SELECT_DEMOGRAPHICS)
