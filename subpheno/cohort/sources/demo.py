"""Synthetic ICU stays and outpatient histories, with planted truth. No patient here is real."""

import numpy as np
import pandas as pd

from subpheno.cohort.sources.definitions import lab_definitions
from subpheno.data import CREATININE, URINE, WEIGHT, Description, Events, Lab, Records
from subpheno.settings import Reading

LABS = {  # typical value; on the log scale, spread between patients and noise; hours between tests
    "creatinine": (1.7, 0.4, 0.04, 6),
    "bun": (30, 0.45, 0.05, 7),
    "sodium": (139, 0.03, 0.008, 9),
    "potassium": (4.2, 0.11, 0.03, 7),
    "bicarbonate": (23, 0.15, 0.03, 7),
    "glucose": (130, 0.25, 0.1, 8),
    "albumin": (3.2, 0.15, 0.04, 30),
    "bilirubin": (0.9, 0.6, 0.08, 8),
    "alt": (35, 0.7, 0.08, 5),
    "lactate": (1.9, 0.45, 0.08, 6),
    "ph": (7.37, 0.008, 0.002, 7),
    "hematocrit": (32, 0.14, 0.03, 9),
    "wbc": (11, 0.35, 0.08, 9),
    "platelets": (200, 0.4, 0.06, 9),
}
# Share, risk of death, and the log of each lab's ratio of 48 h to 0 h. Patients differ more among
# themselves than the groups do in level, so it is the course that tells the groups apart.
GROUPS = {
    "transient": (
        0.34,
        0.04,
        {"creatinine": -0.5, "bun": -0.5, "lactate": -0.6, "potassium": -0.1},
    ),
    "renal": (0.26, 0.14, {"creatinine": 0.7, "bun": 0.7, "potassium": 0.2, "hematocrit": -0.12}),
    "hepatic": (0.22, 0.3, {"creatinine": 0.15, "bilirubin": 0.9, "platelets": -0.55}),
    "shock": (
        0.18,
        0.55,
        {"creatinine": 0.3, "lactate": 1.0, "ph": -0.016, "bicarbonate": -0.35, "wbc": 0.55},
    ),
}
ALT_PEAK = 1.3  # in the hepatic group, for about half a day
COMORBIDITIES = {  # prevalence in each group
    "heart_failure": (0.2, 0.45, 0.12, 0.3),
    "renal": (0.08, 0.55, 0.12, 0.15),
    "mild_liver": (0.04, 0.05, 0.6, 0.1),
    "diabetes_uncomplicated": (0.22, 0.42, 0.2, 0.27),
    "cancer": (0.08, 0.1, 0.16, 0.24),
}
DAYS, LEAD_DAYS = 2920, 365
SIGNS = {
    "heart_failure": [
        "dx/dyspnoea",
        "dx/oedema",
        "dx/atrial_fibrillation",
        "dx/cardiomegaly",
        "dx/fatigue",
        "drug/furosemide",
        "drug/digoxin",
        "procedure/echocardiogram",
    ],
    "diabetes": [
        "dx/polyuria",
        "dx/obesity",
        "dx/neuropathy",
        "dx/skin_infection",
        "dx/blurred_vision",
        "drug/prednisone",
        "drug/olanzapine",
        "procedure/glucose_tolerance",
    ],
}
MARKERS = {"heart_failure": "lab/bnp", "diabetes": "lab/hba1c"}  # values that rise before each
MEASURES = {  # unit, mean, standard deviation
    "lab/bnp": ("pg/mL", 80, 20),
    "lab/hba1c": ("%", 5.5, 0.4),
    "lab/sodium": ("mmol/L", 140, 3),
    "vital/systolic_pressure": ("mmHg", 130, 15),
}


def read(reading: Reading) -> Records:
    rng = np.random.default_rng(reading.seed)
    n = reading.patients or 1500
    group = rng.choice(len(GROUPS), n, p=[share for share, _, _ in GROUPS.values()])
    stays = _stays(group, rng)
    end = np.minimum(stays["hospital_days"].to_numpy() * 24, 168)
    parts = [_lab(name, group, end, stays["outcome"].to_numpy(), rng) for name in LABS]
    rows = pd.concat([*parts, *_urine_and_weight(group, end, rng)])
    events = Events.build(rows["stay"], rows["time"], rows["code"], rows["value"])
    labs, _ = lab_definitions("demo", reading)
    description = Description(
        source="the synthetic demo", outcome="hospital death", severity="severity", synthetic=True
    )
    return Records(
        stays, events, description, {name: labs[name] for name in LABS}, aki=True, uncut=True
    )


def _stays(group: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    n = len(group)
    risk = np.array([risk for _, risk, _ in GROUPS.values()])[group]
    died = rng.random(n) < risk
    days = (1.5 + rng.gamma(2, np.where(died, 3, 3.5 + group))).round(2)
    later_death = days + rng.exponential(250 / risk)
    ids = [f"synthetic-{i + 1:05}" for i in range(n)]
    stays = {
        "id": ids,
        "patient": ids,
        "site": rng.choice(["north", "south", "west"], n),
        "age": rng.normal(np.array([61, 70, 56, 66])[group], 16).clip(15, 95).round(),
        "sex": rng.choice(["F", "M"], n, p=[0.44, 0.56]),
        "severity": rng.normal(13 + 1.5 * group + 2 * died, 4).clip(1).round(),
        "hospital_days": days,
        "followup_days": np.where(died, days, np.minimum(later_death, 365).round(2)),
        "followup_death": (died | (later_death < 365)).astype(int),
        "planted_group": np.array(list(GROUPS))[group],
        "outcome": died.astype(float),
        "esrd": rng.random(n) < 0.02,
    }
    for name, prevalence in COMORBIDITIES.items():
        stays[f"comorbidity_{name}"] = (rng.random(n) < np.array(prevalence)[group]).astype(int)
    return pd.DataFrame(stays)


def _times(end: np.ndarray, gap: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Irregular times, about `gap` hours apart, until each stay's `end`."""
    times = rng.gamma(4, gap / 4, (len(end), int(250 / gap))).cumsum(axis=1) - gap * 0.6
    stay, column = np.nonzero((times >= 0) & (times <= end[:, None]))
    return stay, times[stay, column].round(2)


def _lab(
    name: str, group: np.ndarray, end: np.ndarray, died: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    typical, spread, noise, gap = LABS[name]
    stay, time = _times(np.where(rng.random(len(end)) < 0.02, -1, end), gap, rng)
    change = np.array([labs.get(name, 0) for _, _, labs in GROUPS.values()])[group[stay]]
    level = change * (np.minimum(time / 48, 1) - 0.5)
    level *= 1 + np.where(died[stay], 0.1, -0.17) * np.maximum(time - 48, 0) / 24  # then recovery
    if name == "alt":
        since = time - rng.uniform(10, 38, len(end))[stay]
        level += (
            ALT_PEAK * (group[stay] == list(GROUPS).index("hepatic")) * np.exp(-((since / 6) ** 2))
        )
    if name == CREATININE:  # a baseline from before admission, and recovery after the window
        level -= np.where(died[stay], 0, 0.1) * np.maximum(time - 48, 0) / 24
        known = np.flatnonzero(rng.random(len(end)) < 0.85)
        stay, level = np.r_[stay, known], np.r_[level, np.full(len(known), -0.45)]
        time = np.r_[time, -rng.uniform(6, 72, len(known)).round(2)]
    level += spread * rng.normal(size=len(end))[stay] + noise * rng.normal(size=len(stay))
    value = (typical * np.exp(level)).round(2)
    value[rng.random(len(value)) < 0.0005] = 99_999  # entry errors
    return pd.DataFrame({"stay": stay, "time": time, "code": name, "value": value})


def _urine_and_weight(
    group: np.ndarray, end: np.ndarray, rng: np.random.Generator
) -> list[pd.DataFrame]:
    weight = rng.normal(80, 15, len(end)).clip(40).round(1)
    rate = np.array([0.9, 0.65, 0.8, 0.55])[group] * rng.lognormal(0, 0.4, len(end))  # mL/kg/h
    stay, time = _times(end, 2, rng)
    since = np.where(np.diff(stay, prepend=-1) == 0, np.diff(time, prepend=0), 1)
    volume = (rate * weight)[stay] * since * (1 + time / 150) * rng.lognormal(0, 0.2, len(stay))
    return [
        pd.DataFrame({"stay": stay, "time": time, "code": URINE, "value": volume.round()}),
        pd.DataFrame({"stay": np.arange(len(end)), "time": 0.0, "code": WEIGHT, "value": weight}),
    ]


def read_histories(
    patients: int, seed: int, n_codes: int = 20_000, events_each: int = 200, signal: float = 1.0
) -> Records:
    """Outpatients. Each target has codes that grow commoner in the `LEAD_DAYS` before its diagnosis
    and no earlier, so a longer observation window adds nothing and a longer prediction window sees
    less. With `signal` 0 the targets are unrelated to every other event."""
    rng = np.random.default_rng(seed)
    named = [*SIGNS, *(code for signs in SIGNS.values() for code in signs), *MEASURES]
    codes = pd.Index([*named, *(f"other/{i:05}" for i in range(n_codes - len(named)))])
    age = rng.normal(62, 11, patients).clip(30, 90).round()
    onset = {  # day of diagnosis, infinite for those who are spared
        target: np.where(
            rng.random(patients) < 0.12 * age / 62, rng.uniform(0.4, 1, patients) * DAYS, np.inf
        )
        for target in SIGNS
    }
    weights = 1 / (np.arange(n_codes) + 30.0)  # a few common codes and a long tail
    weights[: len(SIGNS)], weights[codes.get_indexer(list(MEASURES))] = 0, 0.2
    weights[len(SIGNS) : len(named) - len(MEASURES)] = 0.004
    stay: list[np.ndarray] = [np.repeat(np.arange(patients), rng.poisson(events_each, patients))]
    day = [rng.uniform(0, DAYS, len(stay[0]))]
    code = [rng.choice(n_codes, len(stay[0]), p=weights / weights.sum())]
    for target, signs in SIGNS.items():
        cases = np.flatnonzero(np.isfinite(onset[target]))
        warned = np.repeat(cases, rng.poisson(2.5 * signal, len(cases)))
        stay += [cases, warned]
        day += [
            onset[target][cases],
            onset[target][warned] - rng.uniform(1, LEAD_DAYS, len(warned)),
        ]
        code += [
            np.full(len(cases), codes.get_loc(target)),
            rng.choice(codes.get_indexer(signs), len(warned)),
        ]
    stays, days, which = np.concatenate(stay), np.concatenate(day), np.concatenate(code)
    value = np.full(len(stays), np.nan)
    for name, (_, mean, spread) in MEASURES.items():
        rows = np.flatnonzero(which == codes.get_loc(name))
        level = rng.normal(size=len(rows))
        for target in (target for target, marker in MARKERS.items() if marker == name):
            ahead = onset[target][stays[rows]] - days[rows]
            level += 0.8 * signal * (ahead < LEAD_DAYS)
        value[rows] = (mean + spread * level).round(1)
    events = Events.build(
        stays, np.floor(days) * 24, pd.Categorical.from_codes(which, codes), value
    )
    ids = [f"synthetic-{i + 1:06}" for i in range(patients)]
    table = {"id": ids, "patient": ids, "age": age, "sex": rng.choice(["F", "M"], patients)}
    description = Description(source="the synthetic heart-failure demo", synthetic=True)
    labs = {name: Lab(unit) for name, (unit, _, _) in MEASURES.items()}
    return Records(pd.DataFrame(table), events, description, labs, calendar=True)
