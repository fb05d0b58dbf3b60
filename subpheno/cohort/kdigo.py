"""KDIGO stages of acute kidney injury from creatinine, urine output and dialysis.

The rules are given in docs/sources.md. Each record has a key: one integer that sorts by stay and
then by time. A binary search over the keys finds the look-back windows of all stays at once.
"""

import numpy as np
import pandas as pd

from subpheno.data import CREATININE, DIALYSIS, URINE, WEIGHT, Events

HOUR = 3600  # keys count whole seconds, so that the edges of windows are exact
KEYS_PER_STAY = 2**36  # seconds, or over 2,000 years
CREATININE_TOLERANCE = 1e-5  # 0.6 is 1.5 times 0.4, but not in floating point, least of all float32


def stage_records(events: Events) -> pd.DataFrame:
    """Stage every creatinine, urine and dialysis record.

    Parameters
    ----------
    events : Events
        Creatinine is in mg/dL, urine in mL and weight in kg.

    Returns
    -------
    DataFrame
        One row for each staged record, with its `stay`, its `time` in hours, its `stage` from
        0 to 3, and the `code` that the stage is based on.
    """
    dialysis = events.take(events.has(DIALYSIS) & (events.value != 0))
    dialysis_keys = _keys(dialysis)
    dialysis_stages = np.full(len(dialysis), 3)
    creatinine_keys, creatinine_stages = _creatinine_stages(events)
    urine_keys, urine_stages = _urine_stages(events)

    keys = np.concatenate([creatinine_keys, urine_keys, dialysis_keys])
    criterion = np.repeat([0, 1, 2], [len(creatinine_keys), len(urine_keys), len(dialysis_keys)])
    return pd.DataFrame(
        {
            "stay": _stay_of(keys),
            "time": _seconds_of(keys) / HOUR,
            "stage": np.concatenate([creatinine_stages, urine_stages, dialysis_stages]),
            "code": pd.Categorical.from_codes(criterion, [CREATININE, URINE, DIALYSIS]),
        }
    )


def stage_columns(events: Events, stays: pd.DataFrame, window_hours: float) -> pd.DataFrame:
    """Find each stay's highest stage in the window and on each of its first 7 days.

    Parameters
    ----------
    events : Events
        The events of `stays`.
    stays : DataFrame
        Indexed by stay number. The optional columns `end_hours` and `hospital_days` say when the
        patient left the unit and the hospital.
    window_hours : float
        The length of the window, which starts at time 0.

    Returns
    -------
    DataFrame
        `kdigo_stage` and `kdigo_day1` to `kdigo_day7`, which are NaN where nothing was staged.
        Only the daily stages use creatinine measured on the ward.
    """
    staged = stage_records(events)
    time = staged["time"]
    ends = stays.reindex(columns=["end_hours", "hospital_days"]).astype(float).fillna(np.inf)
    ends = ends.loc[staged["stay"]]
    on_ward = (staged["code"] == CREATININE) & (time > ends["end_hours"].to_numpy())
    in_hospital = time <= ends["hospital_days"].to_numpy() * 24
    in_window = staged[time.between(0, window_hours) & ~on_ward]
    in_first_week = staged[time.between(0, 168) & in_hospital]

    day = np.ceil(in_first_week["time"] / 24).clip(lower=1).astype(int)
    daily = in_first_week.groupby(["stay", day])["stage"].max().unstack()
    columns = daily.reindex(index=stays.index, columns=range(1, 8)).add_prefix("kdigo_day")
    columns.insert(0, "kdigo_stage", in_window.groupby("stay")["stage"].max())
    return columns.astype(float)


def _keys(events: Events) -> np.ndarray:
    """Return each event's key. Time 0 is in the middle of a stay's range of keys."""
    seconds = np.rint(events.time * HOUR).astype(int)
    return events.stay.astype(np.int64) * KEYS_PER_STAY + seconds + KEYS_PER_STAY // 2


def _stay_of(keys: np.ndarray) -> np.ndarray:
    """Return the stay that each key encodes."""
    return keys // KEYS_PER_STAY


def _seconds_of(keys: np.ndarray) -> np.ndarray:
    """Return the time that each key encodes."""
    return keys % KEYS_PER_STAY - KEYS_PER_STAY // 2


def _merge_simultaneous(events: Events, code: str, average: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys of one code, and the mean or the sum of the values at each."""
    measured = events.take(events.has(code) & ~np.isnan(events.value))
    keys, inverse, counts = np.unique(_keys(measured), return_inverse=True, return_counts=True)
    sums = np.bincount(inverse, weights=measured.value).astype(float, copy=False)
    if average:
        return keys, sums / counts
    return keys, sums


def _creatinine_stages(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Return the key and the stage of each creatinine result."""
    keys, creatinine = _merge_simultaneous(events, CREATININE, average=True)
    baseline_48h = _lowest_before(keys, creatinine, hours=48)
    baseline_7d = _lowest_before(keys, creatinine, hours=168)
    current = creatinine + CREATININE_TOLERANCE
    stage_1 = (current >= baseline_48h + 0.3) | (current >= 1.5 * baseline_7d)
    stage_2 = current >= 2 * baseline_7d
    stage_3 = (current >= 3 * baseline_7d) | (stage_1 & (current >= 4))
    return keys, np.select([stage_3, stage_2, stage_1], [3, 2, 1])


def _lowest_before(keys: np.ndarray, values: np.ndarray, hours: int) -> np.ndarray:
    """Return the lowest value in the `hours` before each record, or infinity if there is none."""
    start = np.searchsorted(keys, keys - hours * HOUR)
    stop = np.arange(len(keys))
    # reduceat works between consecutive indices, so every other result is a start-to-stop slice.
    boundaries = np.column_stack([start, stop]).ravel()
    lowest = np.minimum.reduceat(values, boundaries)[::2]
    return np.where(start < stop, lowest, np.inf)


def _urine_stages(events: Events) -> tuple[np.ndarray, np.ndarray]:
    """Return the key and the stage of each urine record."""
    keys, volume = _merge_simultaneous(events, URINE, average=False)
    # A record covers the time since the one before it, and a stay's first record covers an hour.
    is_first_of_stay = np.diff(_stay_of(keys), prepend=-1) != 0
    seconds_covered = np.where(is_first_of_stay, HOUR, np.diff(keys, prepend=0))
    total_volume = _running_total(volume)
    total_seconds = _running_total(seconds_covered)
    total_irrigations = _running_total(volume < 0)
    weight = _weight_at(keys, events)

    def urine_rate(window_hours: int) -> tuple[np.ndarray, np.ndarray]:
        """Return mL/kg/h over the records of the last hours, and the hours that they cover."""
        start = np.searchsorted(keys, keys - window_hours * HOUR)
        hours_covered = (total_seconds[1:] - total_seconds[start]) / HOUR
        rate = (total_volume[1:] - total_volume[start]).round(4) / weight / hours_covered
        rate = np.floor(rate * 1e4 + 0.5) / 1e4  # to four decimals, with halves rounded up
        # Irrigant that went in may not have come out yet, so it leaves the rate unknown.
        irrigated = total_irrigations[1:] > total_irrigations[start]
        is_known = (hours_covered >= window_hours) & ~irrigated
        return np.where(is_known, rate, np.nan), hours_covered

    rate_6h, hours_covered = urine_rate(6)
    rate_12h, _ = urine_rate(12)
    rate_24h, _ = urine_rate(24)
    after_charting_gap = hours_covered >= 12
    too_early = _seconds_of(keys) <= 6 * HOUR
    not_assessable = np.isnan(rate_6h) | after_charting_gap | too_early
    stage_1 = rate_6h < 0.5
    stage_2 = rate_12h < 0.5
    stage_3 = (rate_24h < 0.3) | (rate_12h == 0)
    return keys, np.select([not_assessable, stage_3, stage_2, stage_1], [0, 3, 2, 1])


def _running_total(values: np.ndarray) -> np.ndarray:
    """Return cumulative sums from 0, so that `total[j] - total[i]` is the sum of `values[i:j]`."""
    return np.concatenate([[0], values.cumsum()])


def _weight_at(keys: np.ndarray, events: Events) -> np.ndarray:
    """Return the stay's latest weight at each key, or its first weight if that comes later.

    A stay that was never weighed gets NaN, as there is no default weight.
    """
    weight_keys, weights = _merge_simultaneous(events, WEIGHT, average=True)
    # Padding gives every key a weight before it and a weight after it.
    padded_stays = np.concatenate([[-1], _stay_of(weight_keys), [-1]])
    padded_weights = np.concatenate([[np.nan], weights, [np.nan]])
    stay = _stay_of(keys)
    previous = np.searchsorted(weight_keys, keys, side="right")
    chosen = np.where(padded_stays[previous] == stay, previous, previous + 1)
    return np.where(padded_stays[chosen] == stay, padded_weights[chosen], np.nan)
