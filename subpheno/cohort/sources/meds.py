"""The Medical Event Data Standard (MEDS), with its file of labels and prediction times."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.binning import around
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.sheets import SEXES, identifiers, read_parquet, read_sheet
from subpheno.cohort.sources.table import define_labs, number_stays
from subpheno.data import UNNAMED, YEAR, Description, Events, Records
from subpheno.errors import InputError
from subpheno.settings import Reading

LABEL_COLUMNS = ["subject_id", "prediction_time", "boolean_value"]


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """The `window_hours` that end at each label's prediction time, or each subject's history."""
    shards = sorted((path / "data" if (path / "data").is_dir() else path).rglob("*.parquet"))
    if not shards:
        raise InputError(f"{path}: no data/**/*.parquet files. Give the MEDS dataset's folder.")
    if window_hours is not None and reading.labels is None:
        raise InputError(
            f"{path}: MEDS events have no outcomes. Pass --labels FILE, with the columns "
            f"{', '.join(LABEL_COLUMNS)}, or pass --target."
        )
    rows = read_parquet(shards, ["subject_id", "time", "code", "numeric_value"])
    subject, ids = pd.factorize(rows["subject_id"], sort=True)
    time, code = cells.dates(rows["time"]), rows["code"].astype("category")
    subjects = pd.DataFrame({"id": ids.astype(str), "patient": ids.astype(str)})
    birth, static = (code == "MEDS_BIRTH").to_numpy(), np.isnan(time)
    subjects["born_hours"] = pd.Series(time[birth]).groupby(subject[birth]).first()
    sex = code[static].astype(str).str.extract(r"(?i)^(?:gender|sex)/+(\w+)$")[0].str.lower()
    subjects["sex"] = sex.map(SEXES).groupby(subject[static]).first()
    kept = ~(birth | static) & code.notna().to_numpy() & (subject >= 0)
    counts = Counter(
        {"rows with no time and births, used for age and sex only": int((~kept).sum())}
    )
    value = cells.numbers(rows["numeric_value"]).values
    events = Events.build(subject[kept], time[kept], code[kept], value[kept])
    stays = subjects
    if window_hours is not None:
        labels = _labels(Path(str(reading.labels)), reading)
        owner = pd.Index(subjects["id"]).get_indexer(labels["patient"])
        start = labels.pop("time").to_numpy() - window_hours
        known = subjects.reindex(owner).reset_index(drop=True)
        stays = labels.assign(age=(start - known["born_hours"]) // YEAR, sex=known["sex"])
        death = events.take(events.has("MEDS_DEATH"))
        died = pd.Series(death.time).groupby(death.stay).first().reindex(owner).to_numpy()
        stays["exit_hours"] = died - start
        events = around(events, owner, start, window_hours, counts)
    events, labs = define_labs(events, "meds", reading)
    description = Description(
        source=f"MEDS ({path.resolve().name})", outcome=UNNAMED, counts=dict(counts)
    )
    return Records(stays, events, description, labs, aki=reading.tables.aki, calendar=True)


def _labels(path: Path, reading: Reading) -> pd.DataFrame:
    parts = []
    for file in sorted(path.rglob("*.parquet")) or [path]:
        sheet = read_sheet(file, LABEL_COLUMNS, reading.dialect)
        time = sheet.dates("prediction_time")
        if np.isnan(time).any():
            raise InputError(f"{file}: a prediction_time is blank. Fill it in or delete the row.")
        patient, outcome = identifiers(sheet, "subject_id"), sheet.answers("boolean_value")
        parts.append(
            pd.DataFrame({"id": patient, "patient": patient, "time": time, "outcome": outcome})
        )
    labels = pd.concat(parts, ignore_index=True)
    return number_stays(labels, labels["patient"], labels["time"])
