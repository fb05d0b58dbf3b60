"""The stays of an OMOP database, which are inpatient visits or the entries of a cohort.

Each function creates the table `stays`, with `stay`, `person_id` and `start_time`.
"""

from collections import Counter

import numpy as np
import pandas as pd

from subpheno.cohort.sources.database import Database
from subpheno.cohort.sources.omop.tables import COHORT, VISITS
from subpheno.errors import InputError
from subpheno.settings.sources import Reading

INPATIENT_CONCEPTS = (
    9201,  # Inpatient Visit
    262,  # Emergency Room and Inpatient Visit
    8717,  # Inpatient Hospital
    32037,  # Intensive Care
    581379,  # Inpatient Critical Care Facility
)
PATIENT_DIED = 4216643  # as the destination of a discharge

CREATE_VISITS = f"""
CREATE TABLE visits AS
SELECT DISTINCT visit_occurrence_id AS id, person_id, visit_concept_id, care_site_id,
    coalesce(visit_start_datetime, visit_start_date) AS start_time,
    coalesce(visit_end_datetime, visit_end_date) AS end_time,
    coalesce(discharged_to_concept_id, discharge_to_concept_id) = {PATIENT_DIED} AS discharged_dead,
    list_contains($concepts, visit_concept_id) AS is_stay
FROM visit_occurrence
WHERE is_stay OR hours(start_time, end_time) > 24
"""

# A visit that starts before an earlier one has ended continues the same stay, as after a transfer.
CREATE_EPISODES_OF_VISITS = """
CREATE TABLE episodes AS
WITH marked AS (
    SELECT *, coalesce(start_time > max(end_time) OVER (
        PARTITION BY person_id ORDER BY start_time, id
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS is_new
    FROM visits WHERE is_stay AND start_time IS NOT NULL),
numbered AS (
    SELECT *, sum(is_new::INT) OVER (PARTITION BY person_id ORDER BY start_time, id) AS episode
    FROM marked)
SELECT first(id ORDER BY start_time, id)::VARCHAR AS id, person_id,
    first(care_site_id ORDER BY start_time, id) AS care_site_id,
    min(start_time) AS start_time, max(end_time) AS end_time,
    coalesce(bool_or(discharged_dead), false) AS discharged_dead
FROM numbered GROUP BY person_id, episode
"""

CREATE_EPISODES_OF_COHORT = """
CREATE TABLE episodes AS
SELECT subject_id || '_'
        || row_number() OVER (PARTITION BY subject_id ORDER BY cohort_start_date) AS id,
    subject_id AS person_id, NULL::BIGINT AS care_site_id,
    cohort_start_date AS start_time, max(cohort_end_date) AS end_time, false AS discharged_dead
FROM cohort WHERE cohort_definition_id = $cohort_id AND cohort_start_date IS NOT NULL
GROUP BY subject_id, cohort_start_date
"""

FOLLOW_TO_END_OF_OBSERVATION = """
UPDATE episodes SET end_time = (
    SELECT max(observation_period_end_date) FROM observation_period AS period
    WHERE period.person_id = episodes.person_id AND observation_period_start_date <= start_time
        AND start_time::DATE <= observation_period_end_date)
"""

CREATE_STAYS = """
CREATE TABLE stays AS
SELECT (row_number() OVER (ORDER BY person_id, start_time) - 1)::INT AS stay, *
FROM episodes JOIN (SELECT DISTINCT ON (person_id) * FROM person) USING (person_id)
LEFT JOIN (
    SELECT person_id, min(coalesce(death_datetime, death_date)) AS death_time
    FROM death GROUP BY person_id) USING (person_id)
LEFT JOIN (SELECT DISTINCT ON (care_site_id) * FROM care_site) USING (care_site_id)
"""

# Deaths are compared by date, because many have no time of day.
SELECT_STAYS = """
SELECT id, person_id::VARCHAR AS patient,
    coalesce(care_site_name, nullif(care_site_id, 0)::VARCHAR) AS site,
    date_sub('year', birth_date(year_of_birth, month_of_birth, day_of_birth), start_time) AS age,
    sex_of(gender_concept_id) AS sex,
    start_time = min(start_time) OVER (PARTITION BY person_id) AS first_stay,
    hours(start_time, end_time) AS end_hours,
    CASE WHEN hours(start_time, death_time) < 0 THEN 0 ELSE hours(start_time, death_time) END
        AS death_hours,
    discharged_dead OR coalesce(death_time::DATE <= end_time::DATE, false) AS died,
    coalesce(death_time::DATE < start_time::DATE OR end_time::DATE < start_time::DATE, false)
        AS is_impossible
FROM stays ORDER BY stay
"""


def load_visits(database: Database, reading: Reading, counts: Counter[str]) -> pd.DataFrame:
    """Return the inpatient stays. The outcome is death by the day of discharge."""
    database.declare(VISITS)
    concepts = list(reading.visit_concepts or INPATIENT_CONCEPTS)
    database.execute(CREATE_VISITS, concepts=concepts)
    others = database.frame(
        "SELECT visit_concept_id, count(*) FROM visits WHERE NOT is_stay GROUP BY 1 ORDER BY 2 "
        "DESC, 1"
    )
    listed = ", ".join(f"{n:,} of concept {concept}" for concept, n in others.to_numpy()[:8])
    n_visits = database.count("visits WHERE is_stay")
    if not n_visits:
        found = f" Other visits that last over a day are {listed}." if listed else ""
        raise InputError(
            f"{database.folder}: no visit has an inpatient visit_concept_id "
            f"({', '.join(map(str, concepts))}).{found} Choose others with --visit_concepts, or "
            "pass --cohort_id."
        )
    label = f"visits of other kinds that last over a day, not used (see --visit_concepts): {listed}"
    counts[label] = int(others.iloc[:, 1].sum())
    database.execute(CREATE_EPISODES_OF_VISITS)
    n_episodes = database.count("episodes")
    counts["visits that continue an earlier one, joined to its stay"] = n_visits - n_episodes

    stays = _stays_with_deaths(database, reading, counts)
    # Where a death has only a date, the time of discharge is the better estimate of its time.
    died_earlier = stays["end_hours"] - stays["death_hours"] >= 24
    exit_hours = stays["end_hours"].mask(died_earlier, stays["death_hours"])
    stays["hospital_days"] = exit_hours.clip(lower=0) / 24
    return stays.drop(columns="death_hours")


def load_cohort_entries(database: Database, reading: Reading, counts: Counter[str]) -> pd.DataFrame:
    """Return the entries of a cohort. The outcome is the time to death, censored at their end."""
    check_cohort_exists(database, reading.cohort_id)
    database.execute(CREATE_EPISODES_OF_COHORT, cohort_id=reading.cohort_id)
    if not database.count("episodes WHERE end_time > start_time"):
        label = "entries that end on their first day, followed to the end of observation"
        counts[label] = database.count("episodes")
        database.execute(FOLLOW_TO_END_OF_OBSERVATION)

    stays = _stays_with_deaths(database, reading, counts)
    died = stays["outcome"] == 1
    counts["deaths after the end of follow-up, not counted as events"] = int(
        (stays["death_hours"].notna() & (stays["outcome"] == 0)).sum()
    )
    stays["outcome_hours"] = stays["death_hours"].where(died, stays["end_hours"])
    return stays.drop(columns="death_hours")


def check_cohort_exists(database: Database, cohort_id: int | None) -> None:
    """Declare the cohort table, and raise an error unless it has entries with this identifier."""
    database.declare(COHORT)
    known = database.frame("SELECT DISTINCT cohort_definition_id FROM cohort ORDER BY 1").iloc[:, 0]
    if cohort_id not in set(known):
        choices = ", ".join(map(str, known[:40])) or "none"
        raise InputError(
            f"{database.folder}: the cohort table has no cohort_definition_id {cohort_id}. "
            f"It has {choices}. Correct --cohort_id, or leave it out to study inpatient visits."
        )


def _stays_with_deaths(database: Database, reading: Reading, counts: Counter[str]) -> pd.DataFrame:
    """Join the table `episodes` to its persons, and return it with an `outcome`."""
    database.execute(CREATE_STAYS)
    stays = database.frame(SELECT_STAYS)
    if stays.empty:
        raise InputError(
            f"{database.folder}: no stay belongs to anyone in the person table. Export the tables "
            "from the same database, with their identifiers in full."
        )
    n_unlisted = database.count("episodes") - len(stays)
    counts["stays of someone who is not in the person table, dropped"] = n_unlisted
    died = stays.pop("died")
    is_impossible = stays.pop("is_impossible")
    counts["stays that start after death or after their own end, outcome unknown"] = int(
        is_impossible.sum()
    )
    is_unknown = is_impossible | (stays["end_hours"].isna() & ~died)
    stays["outcome"] = np.where(is_unknown, np.nan, died)
    stays.loc[is_impossible, ["end_hours", "death_hours"]] = np.nan
    stays["age"] = stays["age"].astype(float)

    if "death" not in database.files and not died.any():
        if reading.tables.outcome_type != "none":
            raise InputError(
                f"{database.folder}: there is no death table, so the outcome is unknown. Export "
                "it too, or pass --outcome_type none."
            )
        stays["outcome"] = np.nan
    return stays
