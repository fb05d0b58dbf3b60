"""The Medical Event Data Standard (MEDS), with its file of labels and prediction times."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from subpheno.cohort.binning import around
from subpheno.cohort.sources import cells
from subpheno.cohort.sources.formats import no_column, read_parquet
from subpheno.cohort.sources.measurements import define_labs
from subpheno.cohort.sources.sheets import SEXES, identifiers, read_sheet
from subpheno.cohort.sources.stays import number_stays
from subpheno.data import UNNAMED, Description, Events, Records
from subpheno.errors import InputError
from subpheno.settings import Dialect, Reading
from subpheno.words import YEAR

SUBJECT = ("subject_id", "patient_id")  # since version 0.3.1, and before it
SPLIT_OF = {"train": "train", "tuning": "valid", "held_out": "test"}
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
    rows = read_parquet(shards, [*SUBJECT, "time", "code", "numeric_value"])
    rows = rows.rename(columns={SUBJECT[1]: SUBJECT[0]})
    for name in {SUBJECT[0], "time", "code"} - set(rows):
        raise no_column(shards[0], name, list(rows))
    subject, ids = pd.factorize(rows["subject_id"], sort=True)
    time, code = cells.dates(rows["time"]), rows["code"].astype("category")
    subjects = pd.DataFrame({"id": ids.astype(str), "patient": ids.astype(str)})
    birth, static = (
        code.isin(_with_suffixes("MEDS_BIRTH", code.cat.categories)).to_numpy(),
        np.isnan(time),
    )
    subjects["born_hours"] = pd.Series(time[birth]).groupby(subject[birth]).first()
    sex = code[static].astype(str).str.extract(r"(?i)^(?:gender|sex)/+(\w+)$")[0].str.lower()
    subjects["sex"] = sex.map(SEXES).groupby(subject[static]).first()
    kept = ~(birth | static) & code.notna().to_numpy() & (subject >= 0)
    counts = Counter(
        {"rows with no time and births, used for age and sex only": int((~kept).sum())}
    )
    value = cells.numbers(rows.get("numeric_value", pd.Series(np.nan, rows.index))).values
    events = Events.build(subject[kept], time[kept], code[kept], value[kept])
    stays = subjects = subjects.join(_splits(path), on="id")
    if "split" in subjects:
        subjects["split"] = subjects["split"].fillna("train")
    if window_hours is not None:
        labels = _labels(Path(str(reading.labels)), reading)
        owner = pd.Index(subjects["id"]).get_indexer(labels["patient"])
        start = labels.pop("time").to_numpy() - window_hours
        known = subjects.reindex(owner).reset_index(drop=True)
        stays = labels.assign(age=(start - known["born_hours"]) // YEAR, sex=known["sex"]).join(
            known.filter(["split"])
        )
        death = events.take(events.has(*_with_suffixes("MEDS_DEATH", events.codes)))
        died = pd.Series(death.time).groupby(death.stay).first().reindex(owner).to_numpy()
        stays["exit_hours"] = died - start
        events = around(events, owner, start, window_hours, counts)
    events, labs = define_labs(events, "meds", reading, {})
    description = Description(
        source=f"MEDS ({path.resolve().name})", outcome=UNNAMED, counts=dict(counts)
    )
    return Records(stays, events, description, labs, aki=reading.tables.aki, calendar=True)


def _with_suffixes(name: str, codes: Iterable[str]) -> list[str]:
    return [code for code in codes if code.split("//")[0] == name]


def _splits(path: Path) -> pd.DataFrame:
    """By subject, if the dataset has its own. Names outside the standard count as test."""
    files = [path / "metadata" / f"{name.removesuffix('_id')}_splits.parquet" for name in SUBJECT]
    if not (file := next((file for file in files if file.exists()), None)):
        return pd.DataFrame(index=pd.Index([], dtype="str"))
    sheet = read_sheet(file, ["split"], Dialect())
    split = pd.Series(sheet.text("split"), identifiers(sheet, SUBJECT[SUBJECT[1] in sheet]))
    return split[~split.index.duplicated()].map(SPLIT_OF).fillna("test").to_frame("split")


def _labels(path: Path, reading: Reading) -> pd.DataFrame:
    parts = []
    for file in sorted(path.rglob("*.parquet")) or [path]:
        if path.is_dir() and read_parquet([file]).empty:  # a shard may have no labels
            continue
        sheet = read_sheet(file, LABEL_COLUMNS[1:], reading.dialect, SUBJECT)
        time = sheet.dates("prediction_time")
        if np.isnan(time).any():
            raise InputError(f"{file}: a prediction_time is blank. Fill it in or delete the row.")
        patient, outcome = (
            identifiers(sheet, SUBJECT[SUBJECT[1] in sheet]),
            sheet.answers("boolean_value"),
        )
        parts.append(
            pd.DataFrame({"id": patient, "patient": patient, "time": time, "outcome": outcome})
        )
    if not parts:
        raise InputError(f"{path}: every file of labels is empty. Give the task's folder.")
    labels = pd.concat(parts, ignore_index=True)
    return number_stays(labels, labels["patient"], labels["time"])
