"""Simulate ICU stays from four planted groups.

Levels differ more between patients than between groups, so it is the trajectories that tell the
groups apart.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.data import CREATININE, URINE, WEIGHT, Description, Events, Records
from subpheno.settings.sources import Reading


class SimulatedLab(NamedTuple):
    """The log-normal distribution of a lab, and how often it is measured."""

    median: float
    between_sd: float  # between patients, on the log scale
    noise_sd: float  # between measurements, on the log scale
    interval_hours: float  # the mean time between measurements


class PlantedGroup(NamedTuple):
    """A true group of patients."""

    share: float
    mortality: float
    log_change: dict[str, float]  # by lab: the log of the ratio of its value at 48 h to that at 0 h


DEFAULT_PATIENTS = 1500
LABS = {
    "creatinine": SimulatedLab(1.7, 0.4, 0.04, 6),
    "bun": SimulatedLab(30, 0.45, 0.05, 7),
    "sodium": SimulatedLab(139, 0.03, 0.008, 9),
    "potassium": SimulatedLab(4.2, 0.11, 0.03, 7),
    "bicarbonate": SimulatedLab(23, 0.15, 0.03, 7),
    "glucose": SimulatedLab(130, 0.25, 0.1, 8),
    "albumin": SimulatedLab(3.2, 0.15, 0.04, 30),
    "bilirubin": SimulatedLab(0.9, 0.6, 0.08, 8),
    "alt": SimulatedLab(35, 0.7, 0.08, 5),
    "lactate": SimulatedLab(1.9, 0.45, 0.08, 6),
    "ph": SimulatedLab(7.37, 0.008, 0.002, 7),
    "hematocrit": SimulatedLab(32, 0.14, 0.03, 9),
    "wbc": SimulatedLab(11, 0.35, 0.08, 9),
    "platelets": SimulatedLab(200, 0.4, 0.06, 9),
}
GROUPS = {
    "transient": PlantedGroup(
        share=0.34,
        mortality=0.04,
        log_change={"creatinine": -0.5, "bun": -0.5, "lactate": -0.6, "potassium": -0.1},
    ),
    "renal": PlantedGroup(
        share=0.26,
        mortality=0.14,
        log_change={"creatinine": 0.7, "bun": 0.7, "potassium": 0.2, "hematocrit": -0.12},
    ),
    "hepatic": PlantedGroup(
        share=0.22,
        mortality=0.3,
        log_change={"creatinine": 0.15, "bilirubin": 0.9, "platelets": -0.55},
    ),
    "shock": PlantedGroup(
        share=0.18,
        mortality=0.55,
        log_change={
            "creatinine": 0.3,
            "lactate": 1.0,
            "ph": -0.016,
            "bicarbonate": -0.35,
            "wbc": 0.55,
        },
    ),
}
ALT_PEAK = 1.3  # on the log scale, for about half a day in the hepatic group

# Each of these has a value for every group, in the order of GROUPS.
MEAN_AGE = (61, 70, 56, 66)
MEDIAN_URINE_RATE = (0.9, 0.65, 0.8, 0.55)  # mL/kg/h
COMORBIDITY_PREVALENCE = {
    "heart_failure": (0.2, 0.45, 0.12, 0.3),
    "renal": (0.08, 0.55, 0.12, 0.15),
    "mild_liver": (0.04, 0.05, 0.6, 0.1),
    "diabetes_uncomplicated": (0.22, 0.42, 0.2, 0.27),
    "cancer": (0.08, 0.1, 0.16, 0.24),
}


def read(reading: Reading) -> Records:
    """Simulate ICU stays with up to a week of labs and urine output.

    Parameters
    ----------
    reading : Reading
        The options of the reader, which give the number of `patients` and the `seed`.

    Returns
    -------
    Records
        One stay for each patient. The column `planted_group` holds the true group.
    """
    rng = np.random.default_rng(reading.seed)
    n_patients = reading.patients or DEFAULT_PATIENTS
    shares = [planted.share for planted in GROUPS.values()]
    group = rng.choice(len(GROUPS), n_patients, p=shares)
    stays = _simulate_stays(group, rng)
    end_hours = np.minimum(stays["hospital_days"].to_numpy() * 24, 168)
    died = stays["outcome"].to_numpy(bool)

    tables = [_simulate_lab(name, group, end_hours, died, rng) for name in LABS]
    tables += _simulate_urine_and_weight(group, end_hours, rng)
    rows = pd.concat(tables)
    events = Events.build(rows["stay"], rows["time"], rows["code"], rows["value"])

    definitions, _ = lab_definitions("demo", reading)
    labs = {name: definitions[name] for name in LABS}
    description = Description(
        source="the synthetic demo", outcome="hospital death", severity="severity", synthetic=True
    )
    return Records(stays, events, description, labs, aki=True, uncut=True)


def _simulate_stays(group: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate each patient's covariates, outcome and year of follow-up."""
    n_patients = len(group)
    mortality = np.array([planted.mortality for planted in GROUPS.values()])[group]
    died = rng.random(n_patients) < mortality
    stay_scale = np.where(died, 3, 3.5 + group)
    hospital_days = (1.5 + rng.gamma(2, stay_scale)).round(2)
    later_death_days = hospital_days + rng.exponential(250 / mortality)
    survivor_followup_days = np.minimum(later_death_days, 365).round(2)
    mean_severity = 13 + 1.5 * group + np.where(died, 2, 0)
    ids = [f"synthetic-{i + 1:05}" for i in range(n_patients)]
    columns = {
        "id": ids,
        "patient": ids,
        "site": rng.choice(["north", "south", "west"], n_patients),
        "age": rng.normal(np.array(MEAN_AGE)[group], 16).clip(15, 95).round(),
        "sex": rng.choice(["F", "M"], n_patients, p=[0.44, 0.56]),
        "severity": rng.normal(mean_severity, 4).clip(min=1).round(),
        "hospital_days": hospital_days,
        "followup_days": np.where(died, hospital_days, survivor_followup_days),
        "followup_death": (died | (later_death_days < 365)).astype(int),
        "planted_group": np.array(list(GROUPS))[group],
        "outcome": died.astype(float),
        "esrd": rng.random(n_patients) < 0.02,
    }
    for name, prevalence in COMORBIDITY_PREVALENCE.items():
        has_comorbidity = rng.random(n_patients) < np.array(prevalence)[group]
        columns[f"comorbidity_{name}"] = has_comorbidity.astype(int)
    return pd.DataFrame(columns)


def _simulate_times(
    end_hours: np.ndarray, interval_hours: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the stay and time of measurements at irregular intervals until each stay's end."""
    n_draws = int(250 / interval_hours)  # enough to pass the end of a week
    intervals = rng.gamma(4, interval_hours / 4, (len(end_hours), n_draws))
    times = intervals.cumsum(axis=1) - interval_hours * 0.6
    stay, draw = np.nonzero((times >= 0) & (times <= end_hours[:, None]))
    return stay, times[stay, draw].round(2)


def _simulate_lab(
    name: str, group: np.ndarray, end_hours: np.ndarray, died: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Simulate the events of one lab. `log_ratio` is the log of a value over the lab's median."""
    lab = LABS[name]
    n_patients = len(group)
    never_measured = rng.random(n_patients) < 0.02
    stay, time = _simulate_times(np.where(never_measured, -1, end_hours), lab.interval_hours, rng)

    # The group's trend runs for 48 h. After that it fades in survivors and grows in the others.
    log_change = np.array([planted.log_change.get(name, 0) for planted in GROUPS.values()])
    log_ratio = log_change[group[stay]] * (np.minimum(time / 48, 1) - 0.5)
    hours_after_trend = np.maximum(time - 48, 0)
    log_ratio *= 1 + np.where(died[stay], 0.1, -0.17) * hours_after_trend / 24

    if name == "alt":
        peak_hours = rng.uniform(10, 38, n_patients)
        peak = ALT_PEAK * np.exp(-(((time - peak_hours[stay]) / 6) ** 2))
        is_hepatic = group[stay] == list(GROUPS).index("hepatic")
        log_ratio += np.where(is_hepatic, peak, 0)
    if name == CREATININE:
        # Survivors recover further, and most patients have a baseline from before admission.
        log_ratio -= np.where(died[stay], 0, 0.1) * hours_after_trend / 24
        baseline_stay = np.flatnonzero(rng.random(n_patients) < 0.85)
        baseline_time = -rng.uniform(6, 72, len(baseline_stay)).round(2)
        stay = np.concatenate([stay, baseline_stay])
        time = np.concatenate([time, baseline_time])
        log_ratio = np.concatenate([log_ratio, np.full(len(baseline_stay), -0.45)])

    patient_effect = lab.between_sd * rng.normal(size=n_patients)
    log_ratio += patient_effect[stay] + lab.noise_sd * rng.normal(size=len(stay))
    value = (lab.median * np.exp(log_ratio)).round(2)
    is_entry_error = rng.random(len(value)) < 0.0005
    value[is_entry_error] = 99_999
    return pd.DataFrame({"stay": stay, "time": time, "code": name, "value": value})


def _simulate_urine_and_weight(
    group: np.ndarray, end_hours: np.ndarray, rng: np.random.Generator
) -> list[pd.DataFrame]:
    """Simulate urine volumes about every 2 h, and a weight at admission."""
    n_patients = len(group)
    weight = rng.normal(80, 15, n_patients).clip(min=40).round(1)
    ml_per_kg_hour = np.array(MEDIAN_URINE_RATE)[group] * rng.lognormal(0, 0.4, n_patients)
    ml_per_hour = ml_per_kg_hour * weight
    stay, time = _simulate_times(end_hours, 2, rng)
    is_first_of_stay = np.diff(stay, prepend=-1) != 0
    hours_covered = np.where(is_first_of_stay, 1, np.diff(time, prepend=0))
    expected_volume = ml_per_hour[stay] * hours_covered * (1 + time / 150)
    volume = (expected_volume * rng.lognormal(0, 0.2, len(stay))).round()
    return [
        pd.DataFrame({"stay": stay, "time": time, "code": URINE, "value": volume}),
        pd.DataFrame({"stay": np.arange(n_patients), "time": 0.0, "code": WEIGHT, "value": weight}),
    ]
