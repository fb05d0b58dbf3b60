"""KDIGO stages from creatinine, urine and dialysis, by the rules in docs/sources.md."""

import numpy as np
import pandas as pd

from subpheno.data import CREATININE, DIALYSIS, URINE, WEIGHT, Events

HOUR = 3600  # times are whole seconds here, so that window edges are exact
SPAN = 2**36  # seconds kept apart for each stay: over 2,000 years
TOLERANCE = 1e-5  # 0.6 is 1.5 times 0.4, though not in binary, least of all in 32 bits


def stages(events: Events) -> pd.DataFrame:
    """A row a staged record: `stay`, `time`, `stage` and the `code` that it rests on."""
    dialysis = events.take(events.has(DIALYSIS) & (events.value != 0))
    parts = {
        CREATININE: _by_creatinine(*_per_time(events, CREATININE, mean=True)),
        URINE: _by_urine(*_per_time(events, URINE, mean=False), events),
        DIALYSIS: (_keys(dialysis), np.full(len(dialysis), 3)),
    }
    key, stage = (np.concatenate(column) for column in zip(*parts.values(), strict=True))
    code = np.repeat(np.arange(3), [len(keys) for keys, _ in parts.values()])
    return pd.DataFrame(
        {
            "stay": key // SPAN,
            "time": _seconds(key) / HOUR,
            "stage": stage,
            "code": pd.Categorical.from_codes(code, list(parts)),
        }
    )


def stage_columns(events: Events, stays: pd.DataFrame, window_hours: float) -> pd.DataFrame:
    """The worst stage in the window and on each of 7 days. `stays` is indexed by stay number."""
    staged = stages(events)
    limits = stays.reindex(columns=["end_hours", "hospital_days"]).astype(float)
    limits = limits.fillna(np.inf).loc[staged["stay"]].to_numpy()
    time = staged["time"]
    on_ward = (staged["code"] == CREATININE) & (time > limits[:, 0])
    in_window = staged[time.between(0, window_hours) & ~on_ward]
    in_week = staged[time.between(0, 168) & (time <= limits[:, 1] * 24)]
    day = np.ceil(in_week["time"] / 24).clip(1).astype(int)
    daily = in_week.groupby(["stay", day])["stage"].max().unstack()
    columns = daily.reindex(index=stays.index, columns=range(1, 8)).add_prefix("kdigo_day")
    columns.insert(0, "kdigo_stage", in_window.groupby("stay")["stage"].max())
    return columns.astype(float)


def _keys(events: Events) -> np.ndarray:
    """One sorted integer for stay and time together."""
    return events.stay.astype(np.int64) * SPAN + np.rint(events.time * HOUR).astype(int) + SPAN // 2


def _seconds(key: np.ndarray) -> np.ndarray:
    return key % SPAN - SPAN // 2


def _per_time(events: Events, code: str, mean: bool) -> tuple[np.ndarray, np.ndarray]:
    """One value for each stay and time: the mean or the sum of those that share it."""
    found = events.take(events.has(code) & ~np.isnan(events.value))
    key, which, n = np.unique(_keys(found), return_inverse=True, return_counts=True)
    return key, np.bincount(which, found.value) / (n if mean else 1)


def _by_creatinine(key: np.ndarray, value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def lowest_before(hours: int) -> np.ndarray:
        first, own = np.searchsorted(key, key - hours * HOUR), np.arange(len(key))
        lowest = np.minimum.reduceat(value, np.column_stack([first, own]).ravel())[::2]
        return np.where(first < own, lowest, np.inf)

    low48, low7, level = lowest_before(48), lowest_before(168), value + TOLERANCE
    risen = (level >= low48 + 0.3) | (level >= 1.5 * low7)
    rules = [(level >= 3 * low7) | (risen & (level >= 4)), level >= 2 * low7, risen]
    return key, np.select(rules, [3, 2, 1])


def _by_urine(key: np.ndarray, volume: np.ndarray, events: Events) -> tuple[np.ndarray, np.ndarray]:
    opens_stay = np.diff(key // SPAN, prepend=-1) != 0
    duration = np.where(opens_stay, HOUR, np.diff(key, prepend=0))
    volumes, durations = np.r_[0, volume.cumsum()], np.r_[0, duration.cumsum()]
    irrigations = np.r_[0, (volume < 0).cumsum()]
    weight = _weight_at(key, *_per_time(events, WEIGHT, mean=True))

    def rate(window: int) -> tuple[np.ndarray, np.ndarray]:
        """mL/kg/h over the records of the last `window` hours, and the hours that they cover."""
        first = np.searchsorted(key, key - window * HOUR)
        hours = (durations[1:] - durations[first]) / HOUR
        exact = (volumes[1:] - volumes[first]).round(4) / weight / hours
        rinsed = irrigations[1:] > irrigations[first]  # fluid went in, and may not be out yet
        return np.where(
            (hours >= window) & ~rinsed, np.floor(exact * 1e4 + 0.5) / 1e4, np.nan
        ), hours

    (rate6, hours6), (rate12, _), (rate24, _) = rate(6), rate(12), rate(24)
    unjudged = np.isnan(rate6) | (hours6 >= 12) | (_seconds(key) <= 6 * HOUR)
    rules = [unjudged, (rate24 < 0.3) | (rate12 == 0), rate12 < 0.5, rate6 < 0.5]
    return key, np.select(rules, [0, 3, 2, 1])


def _weight_at(key: np.ndarray, weighed: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The stay's latest weight, or its first one before that. There is no default weight."""
    stay = np.r_[-1, weighed // SPAN, -1]
    weight = np.r_[np.nan, weight, np.nan]
    latest = np.searchsorted(weighed, key, side="right")
    chosen = np.where(stay[latest] == key // SPAN, latest, latest + 1)
    return np.where(stay[chosen] == key // SPAN, weight[chosen], np.nan)
