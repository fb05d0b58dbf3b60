"""Step 00 on 100 million synthetic OMOP measurements, beside a bare scan of the same files."""

from pathlib import Path

import duckdb
import pandas as pd

from benchmarks.measure import python, show, study, subpheno

N_MEASUREMENTS = 100_000_000
N_PERSONS = 200_000
N_CONCEPTS = 40
# Each person has one stay of six days. A fifth of their measurements are taken during it, and
# the rest in the two years around it. One creatinine result in ten is in another unit.
TABLES = {
    "person": f"""
        SELECT range AS person_id, 8507 + 25 * (range % 2) AS gender_concept_id,
            1930 + range % 70 AS year_of_birth FROM range({N_PERSONS})""",
    "visit_occurrence": f"""
        SELECT range AS visit_occurrence_id, range AS person_id, 9201 AS visit_concept_id,
            admitted(range) AS visit_start_datetime, visit_start_datetime::DATE AS visit_start_date,
            admitted(range) + INTERVAL 6 DAY AS visit_end_datetime,
            visit_end_datetime::DATE AS visit_end_date FROM range({N_PERSONS})""",
    "death": f"""
        SELECT range AS person_id, admitted(range)::DATE + 6 AS death_date
        FROM range(0, {N_PERSONS}, 10)""",
    "measurement": f"""
        SELECT range AS measurement_id, (hash(range) % {N_PERSONS})::BIGINT AS person_id,
            3016723 + range % {N_CONCEPTS} AS measurement_concept_id,
            admitted(person_id) + to_minutes((CASE WHEN uniform(range, 1) < 0.2
                THEN 8640 * uniform(range, 2)
                ELSE 1051200 * (uniform(range, 2) - 0.5) END)::INT) AS measurement_datetime,
            measurement_datetime::DATE AS measurement_date, 32817 AS measurement_type_concept_id,
            4172703 AS operator_concept_id,
            CASE WHEN range % {10 * N_CONCEPTS} = 0 THEN 8749 ELSE 8840 END AS unit_concept_id,
            round((1 + uniform(range, 3)) * if(unit_concept_id = 8749, 88.4, 1), 2)
                AS value_as_number,
            person_id AS visit_occurrence_id
        FROM range({N_MEASUREMENTS})""",
}
MACROS = """
CREATE MACRO admitted(person) AS TIMESTAMP '2015-01-01' + to_minutes(13 * person);
CREATE MACRO uniform(number, seed) AS hash(4 * number + seed) / 2 ** 64;
"""
# The hash makes DuckDB read every value, which for Parquet a count would not.
SCAN = """
import sys, duckdb
for path in sys.argv[1:]:
    duckdb.sql(f"SELECT bit_xor(hash(COLUMNS(*))) FROM '{path}'").fetchall()
"""


def run() -> None:
    for suffix in ("csv", "parquet"):
        with study() as folder:
            files = _write_tables(folder, suffix)
            scan = python(folder, "-c", SCAN, *files)
            cost = subpheno(folder, "cohort", "omop", ".")
            patients = len(pd.read_csv(folder / "dataset/data.csv"))
        ratio = cost.seconds / scan.seconds
        show(
            f"OMOP, {suffix}: {N_MEASUREMENTS:,} measurements to {patients:,} patients",
            f"{cost}, {ratio:.1f} times the scan",
            f"scan: {scan}",
            "under 4 GB, 3 times",
            cost.gigabytes < 4 and ratio <= 3,
        )


def _write_tables(folder: Path, suffix: str) -> list[str]:
    with duckdb.connect(config={"preserve_insertion_order": False}) as connection:
        connection.execute(MACROS)
        for name, query in TABLES.items():
            connection.execute(f"COPY ({query}) TO '{folder / name}.{suffix}'")
    return [f"{name}.{suffix}" for name in TABLES]
