"""The eICU Collaborative Research Database, as PhysioNet ships it, to stays and events."""

from pathlib import Path

import pandas as pd

from subpheno.cohort.sources.database import open_database
from subpheno.cohort.sources.definitions import SITE_BOUND, lab_definitions
from subpheno.data import Description, Records
from subpheno.settings import Reading

ID, NUMBER, TEXT = "BIGINT", "DOUBLE", "VARCHAR"
STAY = {"patientunitstayid": ID}
TABLES = {
    "patient": STAY
    | {
        "patienthealthsystemstayid": ID,
        "uniquepid": TEXT,
        "gender": TEXT,
        "age": TEXT,
        "hospitalid": TEXT,
        "hospitaladmitoffset": ID,
        "hospitaldischargeyear": ID,
        "hospitaldischargeoffset": ID,
        "hospitaldischargestatus": TEXT,
        "unitdischargeoffset": ID,
        "unitdischargestatus": TEXT,
        "admissionweight": NUMBER,
    },
    "lab": STAY
    | {
        "labresultoffset": ID,
        "labname": TEXT,
        "labresult": NUMBER,
        "labresulttext": TEXT,
        "labmeasurenameinterface": TEXT,
        "labresultrevisedoffset": ID,
    },
    "intakeOutput": STAY
    | {"intakeoutputoffset": ID, "cellpath": TEXT, "celllabel": TEXT, "cellvaluenumeric": NUMBER},
    "treatment": STAY | {"treatmentoffset": ID, "treatmentstring": TEXT},
    "diagnosis": STAY | {"diagnosisoffset": ID, "diagnosisstring": TEXT, "icd9code": TEXT},
    "pastHistory": STAY | {"pasthistorypath": TEXT},
    "apachePatientResult": STAY | {"apachescore": NUMBER, "apacheversion": TEXT},
}

# Ids carry no order and admissions have only a year, so age and death order those of one year.
# `links` joins the unit stays of an admission: a transfer opens a new one, on a clock of its own.
STAYS = """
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
SELECT own.stay, other.patientunitstayid,
    own.hospitaladmitoffset - other.hospitaladmitoffset AS shift
FROM stays own JOIN stays other USING (patienthealthsystemstayid)
"""
COVARIATES = """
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
LABS = """
INSERT INTO events
WITH results AS (
    SELECT stay, (labresultoffset + shift) / 60 AS time, n,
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
    QUALIFY rank() OVER (PARTITION BY stay ORDER BY time, n)
        = rank() OVER (PARTITION BY stay ORDER BY time, n, revised DESC)
) JOIN items USING (n)
"""
URINE = """
INSERT INTO events
SELECT stay, (intakeoutputoffset + shift) / 60 AS time, 'urine', cellvaluenumeric, false
FROM intakeOutput JOIN links USING (patientunitstayid)
WHERE time BETWEEN -24 AND greatest($hours, 168) AND contains(cellpath, '|Output (ml)|')
    AND regexp_matches(lower(celllabel),
        'urin|foley|void|ureth|nephrostomy|indwelling cath|strai(gh)?t *cath|condome? cath'
        || '|(^| )uop?( |$)')
    AND NOT regexp_matches(lower(celllabel), 'count|occurrence|unmeasured|incont|stool')
"""
WEIGHT_AND_DIALYSIS = """
INSERT INTO events SELECT stay, 0, 'weight', admissionweight, false FROM stays
WHERE admissionweight IS NOT NULL;
INSERT INTO events
SELECT stay, (treatmentoffset + shift) / 60, 'dialysis', 1, false
FROM treatment JOIN links USING (patientunitstayid)
WHERE stay NOT IN (SELECT stay FROM chronic) AND starts_with(treatmentstring, 'renal|dialysis|')
    AND NOT regexp_matches(treatmentstring,
        'insertion of|arteriovenous shunt|for chronic renal failure')
"""
LISTED = r"""
CREATE VIEW listed AS
SELECT stay, time, replace(trim(entry), '.', '') AS code,
    CASE WHEN regexp_matches(trim(entry), '^(\d|V|E\d{3})') THEN 'icd9' ELSE 'icd10' END AS version
FROM (SELECT stay, diagnosisoffset / 60 AS time, unnest(string_split(icd9code, ',')) AS entry
    FROM diagnosis JOIN stays USING (patientunitstayid))
"""
CODES = """
SELECT stay, version, code FROM listed
UNION ALL SELECT stay, 'eicu_history', lower(pasthistorypath)
    FROM pastHistory JOIN stays USING (patientunitstayid)
UNION ALL SELECT stay, 'icd10', 'N186' FROM diagnosis JOIN stays USING (patientunitstayid)
    WHERE contains(diagnosisstring, 'ESRD')
UNION ALL SELECT stay, 'icd10', 'Z992' FROM treatment JOIN stays USING (patientunitstayid)
    WHERE ends_with(treatmentstring, 'for chronic renal failure')
"""
PROBLEMS_AND_TREATMENTS = """
INSERT INTO events SELECT stay, time, version || '/' || code, NULL, false FROM listed;
INSERT INTO events
SELECT stay, treatmentoffset / 60, 'treatment/' || replace(treatmentstring, '|', '/'), NULL, false
FROM treatment JOIN stays USING (patientunitstayid)
"""


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Unit stays with their first `window_hours`, or without it all that was recorded in them."""
    labs, items = lab_definitions("eicu", reading)
    with open_database(path) as database:
        database.declare(TABLES)
        database.add("items", items.reset_index(names="n"))
        for statement in (STAYS, LISTED):
            database.run(statement)
        stays = database.frame(COVARIATES)
        diagnoses = database.diagnoses(CODES, len(stays))
        admission = database.frame("SELECT patienthealthsystemstayid FROM stays ORDER BY stay")
        diagnoses["esrd"] = diagnoses["esrd"].groupby(admission.iloc[:, 0]).transform("max")
        database.add("chronic", pd.DataFrame({"stay": diagnoses.index[diagnoses["esrd"] == 1]}))
        database.run(WEIGHT_AND_DIALYSIS)
        for statement in (LABS, URINE):
            database.run(statement, hours=window_hours or float("inf"))
        if window_hours is None:
            database.run(PROBLEMS_AND_TREATMENTS)
        stays = stays.join(diagnoses[["esrd"]] if window_hours is None else diagnoses)
        events, counts = database.events()
    description = Description(
        source="eICU", outcome="hospital death", severity="APACHE IVa", counts=counts
    )
    return Records(stays, events, description, labs, aki=True, unasked=SITE_BOUND)
