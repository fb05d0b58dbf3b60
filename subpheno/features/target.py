"""A dataset for any target: its selected features, binned over the observation window."""

from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.features.histories import Histories, histories
from subpheno.features.matching import Sample, match
from subpheno.features.summaries import demographics, summarise
from subpheno.features.windows import bin_events
from subpheno.schema.cohort_settings import CohortSettings
from subpheno.schema.data import COUNT_UNIT, Cohort, Lab, Records
from subpheno.schema.errors import InputError
from subpheno.statistics.selection import select
from subpheno.statistics.splits import draw_split

MIN_CASES = 15


def target_cohort(records: Records, settings: CohortSettings) -> Cohort:
    """Patients are split first, so matching and selection never cross to test patients."""
    observation, prediction = settings.observation_days or 0, settings.prediction_days or 0
    h = histories(records, settings.matching)
    split = draw_split(np.isfinite(h.onset), h.stays["patient"].to_numpy(), settings.split_seed)
    sample = match(h, settings.matching, observation + prediction, split, settings.reading.seed)
    y, n = sample.rows["case"].to_numpy(), len(sample.rows)
    if y.sum() < MIN_CASES:
        losses = "; ".join(
            f"{s['step']}: {s['excluded']:,}" for s in sample.attrition if s["excluded"]
        )
        raise InputError(
            f"too few cases for a dataset: {y.sum()}, and it takes {MIN_CASES} ({losses}). Shorten "
            "the windows or match on less."
        )
    windowed = sample.window(observation, prediction)
    features = summarise(windowed, n, pd.DataFrame())
    development = (sample.rows["block"] != "test").to_numpy()
    ranked = select(
        features.matrix, features.names, y, development, settings.matching.max_features
    ).codes
    chosen = ranked[ranked["chosen"]]
    if chosen.empty:
        raise InputError(
            "no code occurs in 5 or more observation windows. Lengthen --observation_days."
        )

    hours = observation * 24
    bin_hours, is_count = settings.bin_hours or hours / 8, chosen["statistic"] == "count"
    valued, counted = list(chosen.index[~is_count]), list(chosen.index[is_count])
    X = np.concatenate(
        [
            bin_events(windowed, n, valued, hours, bin_hours),
            bin_events(windowed, n, counted, hours, bin_hours, count=True),
        ],
        axis=2,
    )
    counts = {
        "codes tested on development patients": len(ranked),
        "codes kept that are significant": int(chosen["significant"].sum()),
    }
    description = replace(
        records.description,
        features=valued + counted,
        units=[records.labs.get(code, Lab()).unit for code in valued] + [COUNT_UNIT] * len(counted),
        outcome=" or ".join(settings.matching.target or ()),
        bin_hours=bin_hours,
        window_hours=hours,
        severity="",
        matched=True,
        attrition=sample.attrition,
        counts=records.description.counts | counts,
    )
    table = row_table(h, sample, prediction).rename(columns={"block": "split"}).drop(columns="case")
    return Cohort(X, y, table, description)


def row_table(h: Histories, sample: Sample, prediction_days: float) -> pd.DataFrame:
    """Who each row is. A patient who is a control and later a case has two ids."""
    rows = sample.rows
    table = (
        h.stays.iloc[rows["stay"]].filter(["id", "patient", "site", "sex"]).reset_index(drop=True)
    )
    twice = table["id"].duplicated(keep=False) & (rows["case"] == 0)
    table["id"] = table["id"].where(~twice, table["id"] + "-control")
    table = table.join(demographics(h, sample, prediction_days).filter(["age"]).round(1))
    return table.assign(set_id=rows["set"], case=rows["case"], block=rows["block"])
