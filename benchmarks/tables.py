"""Step 00 on a user's own CSV files of several shapes, beside the release."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import released, show_ratio, study, subpheno

VISITS = 10  # for each patient, within the first 48 hours
LONG_TABLES = ((2_000, 20), (50_000, 20), (20_000, 5_000))  # patients and codes
WIDE_TABLES = ((20_000, 50), (500, 2_000))  # patients and columns
RESULTS_PER_VISIT = 10  # in a long table
COMMAND = ("cohort", "table", "events.csv", "--stays", "stays.csv", "--overwrite")


def run() -> None:
    with released() as root:
        for n_patients, n_codes in LONG_TABLES:
            events = _long_table(n_patients, n_codes)
            _compare(f"long, {len(events):,} rows with {n_codes:,} codes", events, root)
        for n_patients, n_columns in WIDE_TABLES:
            events = _wide_table(n_patients, n_columns)
            _compare(f"wide, {len(events):,} rows of {n_columns:,} labs", events, root)


def _long_table(n_patients: int, n_codes: int) -> pd.DataFrame:
    """A row for each result. A few codes are common and most are rare, as in a hospital."""
    rng = np.random.default_rng(0)
    visits = _visits(n_patients, rng)
    events = visits.loc[visits.index.repeat(RESULTS_PER_VISIT)]
    frequencies = 1 / np.arange(1, n_codes + 1)
    codes = rng.choice(n_codes, len(events), p=frequencies / frequencies.sum())
    names = [f"lab{code}" for code in range(n_codes)]
    return events.assign(
        code=pd.Categorical.from_codes(codes, names),
        value=rng.lognormal(2, 0.3, len(events)).round(2),
    )


def _wide_table(n_patients: int, n_columns: int) -> pd.DataFrame:
    """A row for each visit and a column for each lab, with half of the cells empty."""
    rng = np.random.default_rng(0)
    visits = _visits(n_patients, rng)
    values = rng.lognormal(2, 0.3, (len(visits), n_columns)).round(2)
    values[rng.random(values.shape) < 0.5] = np.nan
    return visits.join(pd.DataFrame(values).add_prefix("lab"))


def _write_tables(events: pd.DataFrame, folder: Path) -> None:
    events.to_csv(folder / "events.csv", index=False)
    stays = events[["patient"]].drop_duplicates()
    stays["outcome"] = np.random.default_rng(0).binomial(1, 0.2, len(stays))
    stays.to_csv(folder / "stays.csv", index=False)


def _visits(n_patients: int, rng: np.random.Generator) -> pd.DataFrame:
    patient = np.arange(n_patients).repeat(VISITS)
    return pd.DataFrame({"patient": patient, "time": rng.uniform(0, 47, len(patient)).round(1)})


def _compare(name: str, events: pd.DataFrame, release: Path) -> None:
    with study() as folder:
        _write_tables(events, folder)
        theirs = subpheno(folder, *COMMAND, root=release)
        ours = subpheno(folder, *COMMAND)
    show_ratio(name, ours, theirs)
