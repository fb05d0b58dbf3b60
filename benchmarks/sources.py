"""Step 00 on the demo databases copied up to 100 million lab rows, beside a bare scan."""

import gzip
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd

from benchmarks.measure import python, show, study, subpheno
from subpheno.cohort.sources import eicu, mimic_iv

LAB_ROWS = 100_000_000
IDS = {
    "subject_id",
    "hadm_id",
    "stay_id",
    "patientunitstayid",
    "patienthealthsystemstayid",
    "uniquepid",
}
DATABASES = {
    "mimic-iv": ("labevents", mimic_iv.HOSPITAL | mimic_iv.ICU),
    "eicu": ("lab", eicu.TABLES),
}
SCAN = """
import sys, duckdb
for path in sys.argv[1:]:
    duckdb.read_csv(path, all_varchar=True).aggregate("count(COLUMNS(*))").fetchall()
"""


def run(data: Path) -> None:
    for source, (labs, tables) in DATABASES.items():
        files = [next((data / f"{source}-demo").rglob(f"{name}.csv.gz")) for name in tables]
        rows = len(duckdb.read_csv(str(files[list(tables).index(labs)]), all_varchar=True))
        copies = math.ceil(LAB_ROWS / rows)
        with study() as folder:
            for file in files:
                _replicate(file, folder / file.name, copies)
            scan = python(folder, "-c", SCAN, *(file.name for file in files))
            cost = subpheno(folder, "cohort", source, ".")
            patients = len(pd.read_csv(folder / "dataset/data.csv"))
        ratio = cost.seconds / scan.seconds
        name = f"{source}: {rows * copies:,} lab rows to {patients:,} patients"
        show(
            name,
            f"{cost}, {ratio:.1f} times the scan",
            f"scan: {scan}",
            "under 4 GB, 3 times",
            cost.gigabytes < 4 and ratio <= 3,
        )


def _replicate(source: Path, target: Path, copies: int) -> None:
    """Each copy's patients are new ones: their ids get the copy's number as a prefix."""
    table = pd.read_csv(source, dtype=str)
    for column in IDS & set(table):
        table[column] = "\a" + table[column].str.zfill(8)
    header, body = table.to_csv(index=False).encode().split(b"\n", 1)

    def copy(number: int) -> bytes:
        return gzip.compress(body.replace(b"\a", b"%d" % (number + 1)), compresslevel=1)

    with target.open("wb") as file, ThreadPoolExecutor() as pool:
        file.write(gzip.compress(header + b"\n"))
        file.writelines(pool.map(copy, range(copies)))
