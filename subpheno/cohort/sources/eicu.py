"""Read the eICU Collaborative Research Database, as PhysioNet ships it.

An offset in its tables counts minutes from admission to the unit.
"""

from pathlib import Path

import pandas as pd

from subpheno.cohort.sources.database import Database, open_database
from subpheno.cohort.sources.definitions import SITE_SPECIFIC_LABS, lab_definitions
from subpheno.cohort.sources.text_tables import INTEGER, NUMBER, TEXT
from subpheno.data import Description, Records
from subpheno.settings.sources import Reading

TABLES = {
    "patient": {
        "patientunitstayid": INTEGER,
        "patienthealthsystemstayid": INTEGER,
        "uniquepid": TEXT,
        "gender": TEXT,
        "age": TEXT,
        "hospitalid": TEXT,
        "hospitaladmitoffset": INTEGER,
        "hospitaldischargeyear": INTEGER,
        "hospitaldischargeoffset": INTEGER,
        "hospitaldischargestatus": TEXT,
        "unitdischargeoffset": INTEGER,
        "unitdischargestatus": TEXT,
        "admissionweight": NUMBER,
    },
    "lab": {
        "patientunitstayid": INTEGER,
        "labresultoffset": INTEGER,
        "labname": TEXT,
        "labresult": NUMBER,
        "labresulttext": TEXT,
        "labmeasurenameinterface": TEXT,
        "labresultrevisedoffset": INTEGER,
    },
    "intakeOutput": {
        "patientunitstayid": INTEGER,
        "intakeoutputoffset": INTEGER,
        "cellpath": TEXT,
        "celllabel": TEXT,
        "cellvaluenumeric": NUMBER,
    },
    "treatment": {
        "patientunitstayid": INTEGER,
        "treatmentoffset": INTEGER,
        "treatmentstring": TEXT,
    },
    "diagnosis": {
        "patientunitstayid": INTEGER,
        "diagnosisoffset": INTEGER,
        "diagnosisstring": TEXT,
        "icd9code": TEXT,
    },
    "pastHistory": {"patientunitstayid": INTEGER, "pasthistorypath": TEXT},
    "apachePatientResult": {
        "patientunitstayid": INTEGER,
        "apachescore": NUMBER,
        "apacheversion": TEXT,
    },
}

# Identifiers carry no order and an admission is dated only by its year, so a patient's admissions
# within a year are ordered by age and then by death. A transfer opens a new unit stay with its own
# clock. `links` pairs the unit stays of an admission, with the shift between their clocks.
CREATE_STAYS = """
CREATE TABLE units AS
SELECT *, CASE WHEN age LIKE '>%' THEN 91 ELSE TRY_CAST(age AS DOUBLE) END AS years,
    min(years) OVER admission AS first_age,
    bool_or(coalesce(hospitaldischargestatus = 'Expired' OR unitdischargestatus = 'Expired', false))
        OVER admission AS fatal,
    max(unitdischargeoffset - hospitaladmitoffset) OVER admission + hospitaladmitoffset AS last_out
FROM patient WINDOW admission AS (PARTITION BY patienthealthsystemstayid);
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY patientunitstayid) - 1)::INT AS stay, *,
    row_number() OVER (PARTITION BY uniquepid ORDER BY hospitaldischargeyear, first_age, fatal,
        patienthealthsystemstayid, hospitaladmitoffset DESC, patientunitstayid) = 1 AS first_stay
FROM units;
CREATE TABLE links AS
SELECT this.stay, linked.patientunitstayid,
    this.hospitaladmitoffset - linked.hospitaladmitoffset AS shift
FROM stays this JOIN stays linked USING (patienthealthsystemstayid)
"""

SELECT_COVARIATES = """
SELECT patientunitstayid::VARCHAR AS id, uniquepid AS patient, hospitalid AS site,
    years AS age,
    CASE gender WHEN 'Female' THEN 'F' WHEN 'Male' THEN 'M' END AS sex, severity,
    hospitaldischargeoffset / 1440 AS hospital_days,
    CASE WHEN hospitaldischargestatus = 'Expired' THEN 1
        WHEN hospitaldischargestatus = 'Alive' AND unitdischargestatus IS DISTINCT FROM 'Expired'
        THEN 0 END::DOUBLE AS outcome,
    first_stay, 0 AS start_hours, last_out / 60 AS end_hours
FROM stays LEFT JOIN (
    SELECT patientunitstayid, max(apachescore) AS severity FROM apachePatientResult
    WHERE apacheversion = 'IVa' AND apachescore >= 0 GROUP BY 1) USING (patientunitstayid)
ORDER BY stay
"""

# KDIGO staging needs creatinine from a week before admission to a week after it.
# Magnesium that is reported in mEq/L is converted to mg/dL.
INSERT_LABS = """
INSERT INTO events
WITH results AS (
    SELECT stay, (labresultoffset + shift) / 60 AS time, item_number,
        labresultrevisedoffset + shift AS revised,
        factor * coalesce(labresult, bound(labresulttext))
            * CASE WHEN lab = 'magnesium' AND lower(labmeasurenameinterface) = 'meq/l'
                THEN 1.215 ELSE 1 END AS value,
        CASE WHEN labresult IS NULL THEN bound(labresulttext) IS NOT NULL END AS bound
    FROM lab JOIN items ON labname = item JOIN links USING (patientunitstayid)
    WHERE CASE WHEN lab = 'creatinine' THEN time BETWEEN -168 AND greatest($hours, 168)
        ELSE time BETWEEN 0 AND $hours END
)
SELECT stay, time, lab, value, bound FROM (
    FROM results  -- of each result, the latest revision
    QUALIFY rank() OVER (PARTITION BY stay ORDER BY time, item_number)
        = rank() OVER (PARTITION BY stay ORDER BY time, item_number, revised DESC)
) JOIN items USING (item_number)
"""

# Labels are free text. Those that count occurrences instead of volumes are left out.
INSERT_URINE = """
INSERT INTO events
SELECT stay, (intakeoutputoffset + shift) / 60 AS time, 'urine', cellvaluenumeric, false
FROM intakeOutput JOIN links USING (patientunitstayid)
WHERE time BETWEEN -24 AND greatest($hours, 168) AND contains(cellpath, '|Output (ml)|')
    AND regexp_matches(lower(celllabel),
        'urin|foley|void|ureth|nephrostomy|indwelling cath|strai(gh)?t *cath|condome? cath'
        || '|(^| )uop?( |$)')
    AND NOT regexp_matches(lower(celllabel), 'count|occurrence|unmeasured|incont|stool')
"""

# Chronic dialysis does not count towards a KDIGO stage.
INSERT_WEIGHT_AND_DIALYSIS = """
INSERT INTO events SELECT stay, 0, 'weight', admissionweight, false FROM stays
WHERE admissionweight IS NOT NULL;
INSERT INTO events
SELECT stay, (treatmentoffset + shift) / 60, 'dialysis', 1, false
FROM treatment JOIN links USING (patientunitstayid)
WHERE stay NOT IN (SELECT stay FROM esrd_stays) AND starts_with(treatmentstring, 'renal|dialysis|')
    AND NOT regexp_matches(treatmentstring,
        'insertion of|arteriovenous shunt|for chronic renal failure')
"""

# Despite its name, `icd9code` lists both ICD-9 and ICD-10 codes.
CREATE_PROBLEM_LIST = r"""
CREATE VIEW problem_list AS
SELECT stay, time, replace(trim(entry), '.', '') AS code,
    CASE WHEN regexp_matches(trim(entry), '^(\d|V|E\d{3})') THEN 'icd9' ELSE 'icd10' END AS version
FROM (SELECT stay, diagnosisoffset / 60 AS time, unnest(string_split(icd9code, ',')) AS entry
    FROM diagnosis JOIN stays USING (patientunitstayid))
"""

# End-stage renal disease and chronic dialysis that are given in words get their ICD-10 codes.
SELECT_DIAGNOSIS_CODES = """
SELECT stay, version, code FROM problem_list
UNION ALL SELECT stay, 'eicu_history', lower(pasthistorypath)
    FROM pastHistory JOIN stays USING (patientunitstayid)
UNION ALL SELECT stay, 'icd10', 'N186' FROM diagnosis JOIN stays USING (patientunitstayid)
    WHERE contains(diagnosisstring, 'ESRD')
UNION ALL SELECT stay, 'icd10', 'Z992' FROM treatment JOIN stays USING (patientunitstayid)
    WHERE ends_with(treatmentstring, 'for chronic renal failure')
"""

INSERT_PROBLEMS_AND_TREATMENTS = """
INSERT INTO events SELECT stay, time, version || '/' || code, NULL, false FROM problem_list;
INSERT INTO events
SELECT stay, treatmentoffset / 60, 'treatment/' || replace(treatmentstring, '|', '/'), NULL, false
FROM treatment JOIN stays USING (patientunitstayid)
"""


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read eICU's unit stays, with death in hospital as the outcome.

    Parameters
    ----------
    path : Path
        The folder that holds the tables.
    reading : Reading
        The options of the reader.
    window_hours : float or None
        The hours to read from the start of each stay. With None, whole stays are read, and their
        diagnoses and treatments become events.

    Returns
    -------
    Records
        One stay for each unit stay.
    """
    labs, items = lab_definitions("eicu", reading)
    with open_database(path, reading.dialect) as database:
        database.declare(TABLES)
        database.create_table("items", items.reset_index(names="item_number"))
        database.execute(CREATE_STAYS)
        database.execute(CREATE_PROBLEM_LIST)
        stays = database.frame(SELECT_COVARIATES)
        diagnoses = _diagnosis_flags(database, len(stays))
        esrd_stays = diagnoses.index[diagnoses["esrd"] == 1]
        database.create_table("esrd_stays", pd.DataFrame({"stay": esrd_stays}))

        hours = window_hours or float("inf")
        database.execute(INSERT_WEIGHT_AND_DIALYSIS)
        database.execute(INSERT_LABS, hours=hours)
        database.execute(INSERT_URINE, hours=hours)
        if window_hours is None:
            database.execute(INSERT_PROBLEMS_AND_TREATMENTS)
            diagnoses = diagnoses[["esrd"]]
        stays = stays.join(diagnoses)
        events, counts = database.fetch_events()
    description = Description(
        source="eICU", outcome="hospital death", severity="APACHE IVa", counts=counts
    )
    return Records(stays, events, description, labs, aki=True, opt_in_labs=SITE_SPECIFIC_LABS)


def _diagnosis_flags(database: Database, n_stays: int) -> pd.DataFrame:
    """Flag each stay's diagnoses. End-stage renal disease holds for the whole admission."""
    diagnoses = database.diagnosis_flags(SELECT_DIAGNOSIS_CODES, n_stays)
    admissions = database.frame("SELECT patienthealthsystemstayid AS id FROM stays ORDER BY stay")
    diagnoses["esrd"] = diagnoses["esrd"].groupby(admissions["id"]).transform("max")
    return diagnoses
