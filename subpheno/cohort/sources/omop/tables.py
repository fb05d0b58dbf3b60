"""The tables and columns of the CDM that are read. A name that ends in "?" is optional."""

from subpheno.cohort.sources.text_tables import INTEGER, NUMBER, TEXT, TIME

REQUIRED_TABLES = {
    "person": {
        "person_id": INTEGER,
        "gender_concept_id": INTEGER,
        "year_of_birth": INTEGER,
        "month_of_birth?": INTEGER,
        "day_of_birth?": INTEGER,
    },
    "measurement": {
        "person_id": INTEGER,
        "measurement_concept_id": INTEGER,
        "measurement_date": TIME,
        "measurement_datetime?": TIME,
        "measurement_time?": TEXT,
        "operator_concept_id?": INTEGER,
        "value_as_number": NUMBER,
        "unit_concept_id?": INTEGER,
        "unit_source_value?": TEXT,
    },
}
OPTIONAL_TABLES = {
    "death": {"person_id": INTEGER, "death_date": TIME, "death_datetime?": TIME},
    "concept": {"concept_id": INTEGER, "concept_name": TEXT, "concept_code?": TEXT},
    "care_site": {"care_site_id": INTEGER, "care_site_name?": TEXT},
    "observation_period": {
        "person_id": INTEGER,
        "observation_period_start_date": TIME,
        "observation_period_end_date": TIME,
    },
}
VISITS = {
    "visit_occurrence": {
        "visit_occurrence_id": INTEGER,
        "person_id": INTEGER,
        "visit_concept_id": INTEGER,
        "visit_start_date": TIME,
        "visit_start_datetime?": TIME,
        "visit_end_date": TIME,
        "visit_end_datetime?": TIME,
        "care_site_id?": INTEGER,
        "discharge_to_concept_id?": INTEGER,  # in version 5.3
        "discharged_to_concept_id?": INTEGER,  # in version 5.4
    }
}
COHORT = {
    "cohort": {
        "cohort_definition_id": INTEGER,
        "subject_id": INTEGER,
        "cohort_start_date": TIME,
        "cohort_end_date": TIME,
    }
}

# By the CDM's convention, midnight stands for an unknown time of day. Where the month of birth is
# unknown, the middle of the year is assumed.
MACROS = """
CREATE MACRO is_midnight(moment) AS moment = date_trunc('day', moment);
CREATE MACRO sex_of(concept) AS CASE concept WHEN 8507 THEN 'M' WHEN 8532 THEN 'F' END;
CREATE MACRO birth_date(y, m, d) AS
    TRY_CAST(concat_ws('-', y, coalesce(nullif(m, 0), 7), coalesce(nullif(d, 0), 1)) AS TIMESTAMP);
"""
