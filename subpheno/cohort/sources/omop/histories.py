"""Each person's whole record in an OMOP database, as one stay on a calendar that starts in 1970."""

from collections import Counter

import pandas as pd

from subpheno.cohort.sources.database import Database
from subpheno.cohort.sources.omop.stays import check_cohort_exists
from subpheno.cohort.sources.text_tables import INTEGER, TIME

# The table and the date column of each kind of coded event.
DOMAINS = {
    "condition": ("condition_occurrence", "condition_start_date"),
    "drug": ("drug_exposure", "drug_exposure_start_date"),
    "procedure": ("procedure_occurrence", "procedure_date"),
}

CREATE_STAYS = """
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY person_id) - 1)::INT AS stay, *,
    TIMESTAMP '1970-01-01' AS start_time
FROM (SELECT DISTINCT ON (person_id) * FROM person)
"""
WHERE_IN_COHORT = """
WHERE person_id IN (SELECT subject_id FROM cohort WHERE cohort_definition_id = $cohort_id)
"""

SELECT_PERSONS = """
SELECT person_id::VARCHAR AS id, person_id::VARCHAR AS patient, sex_of(gender_concept_id) AS sex,
    hours(start_time, birth_date(year_of_birth, month_of_birth, day_of_birth)) AS born_hours,
    hours(start_time, first_day) AS start_hours, hours(start_time, last_day) + 24 AS end_hours
FROM stays LEFT JOIN (
    SELECT person_id, min(observation_period_start_date) AS first_day,
        max(observation_period_end_date) AS last_day
    FROM observation_period GROUP BY person_id) USING (person_id)
ORDER BY stay
"""

INSERT_DEATHS = """
INSERT INTO events
SELECT stay, hours(start_time, death_date), 'death', NULL, false
FROM death JOIN stays USING (person_id)
"""

# A code is "condition/201826/Type 2 diabetes mellitus", which "--target condition/201826" matches.
INSERT_DOMAIN = """
CREATE OR REPLACE TABLE coded AS
SELECT stay, hours(start_time, {date}) AS time, coalesce({domain}_concept_id, 0) AS concept_id
FROM {table} JOIN stays USING (person_id);
INSERT INTO events
SELECT stay, time, concat_ws('/', '{domain}', concept_id, concept_name), NULL, false
FROM coded LEFT JOIN (
    SELECT DISTINCT ON (concept_id) concept_id, concept_name FROM concept
    WHERE concept_id IN (SELECT DISTINCT concept_id FROM coded)) USING (concept_id)
WHERE concept_id <> 0
"""


def load_histories(database: Database, cohort_id: int | None, counts: Counter[str]) -> pd.DataFrame:
    """Insert all conditions, drugs, procedures and deaths, and return the persons."""
    if cohort_id is None:
        database.execute(CREATE_STAYS)
    else:
        check_cohort_exists(database, cohort_id)
        database.execute(CREATE_STAYS + WHERE_IN_COHORT, cohort_id=cohort_id)
    database.execute(INSERT_DEATHS)
    for domain, (table, date) in DOMAINS.items():
        columns = {"person_id": INTEGER, f"{domain}_concept_id": INTEGER, date: TIME}
        database.declare_optional({table: columns})
        database.execute(INSERT_DOMAIN.format(domain=domain, table=table, date=date))
        label = f"rows of {table} with concept 0, dropped"
        counts[label] = database.count("coded WHERE concept_id = 0")
    persons = database.frame(SELECT_PERSONS)
    if persons["start_hours"].isna().all():
        return persons.drop(columns=["start_hours", "end_hours"])
    return persons
