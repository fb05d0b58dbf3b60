"""Simulate years of outpatient records, with planted predictors of two target diagnoses.

A target's predictors change in the `LEAD_DAYS` before its diagnosis and no earlier. A longer
observation window therefore adds nothing, and a longer prediction window sees less.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.data import Description, Events, Lab, Records


class Measurement(NamedTuple):
    """The unit and the normal distribution of a code that has values."""

    unit: str
    mean: float
    sd: float


HISTORY_DAYS = 2920
LEAD_DAYS = 365
SIGNS = {  # by target: the codes that become more frequent before it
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
MARKERS = {  # by target: the measurement that rises before it
    "heart_failure": "lab/bnp",
    "diabetes": "lab/hba1c",
}
MEASUREMENTS = {
    "lab/bnp": Measurement("pg/mL", 80, 20),
    "lab/hba1c": Measurement("%", 5.5, 0.4),
    "lab/sodium": Measurement("mmol/L", 140, 3),
    "vital/systolic_pressure": Measurement("mmHg", 130, 15),
}


def read_histories(
    patients: int, seed: int, n_codes: int = 20_000, events_each: int = 200, signal: float = 1.0
) -> Records:
    """Simulate the whole histories of outpatients.

    Parameters
    ----------
    patients : int
        The number of patients.
    seed : int
        The seed of the random draws.
    n_codes : int, default=20_000
        The number of different codes.
    events_each : int, default=200
        The mean number of background events for each patient.
    signal : float, default=1.0
        The strength of the predictors. At 0 the targets are unrelated to every other event.

    Returns
    -------
    Records
        One history for each patient, all on one calendar.
    """
    rng = np.random.default_rng(seed)
    codes, probabilities = _vocabulary(n_codes)
    age = rng.normal(62, 11, patients).clip(30, 90).round()
    onset_days = {target: _simulate_onset(age, rng) for target in SIGNS}

    # Background events are unrelated to the targets.
    n_background = rng.poisson(events_each, patients)
    patient_parts: list[np.ndarray] = [np.repeat(np.arange(patients), n_background)]
    day_parts = [rng.uniform(0, HISTORY_DAYS, n_background.sum())]
    code_parts = [rng.choice(n_codes, n_background.sum(), p=probabilities)]

    # Each case has the diagnosis itself, and a few signs before it.
    for target, signs in SIGNS.items():
        onset = onset_days[target]
        cases = np.flatnonzero(np.isfinite(onset))
        patient_parts.append(cases)
        day_parts.append(onset[cases])
        code_parts.append(np.full(len(cases), codes.get_loc(target)))

        sign_patient = np.repeat(cases, rng.poisson(2.5 * signal, len(cases)))
        patient_parts.append(sign_patient)
        day_parts.append(onset[sign_patient] - rng.uniform(1, LEAD_DAYS, len(sign_patient)))
        code_parts.append(rng.choice(codes.get_indexer(signs), len(sign_patient)))

    patient = np.concatenate(patient_parts)
    day = np.concatenate(day_parts)
    code = np.concatenate(code_parts)
    value = np.full(len(patient), np.nan)
    for name in MEASUREMENTS:
        rows = np.flatnonzero(code == codes.get_loc(name))
        value[rows] = _simulate_values(name, patient[rows], day[rows], onset_days, signal, rng)
    hours = np.floor(day) * 24
    events = Events.build(patient, hours, pd.Categorical.from_codes(code, codes), value)

    ids = [f"synthetic-{i + 1:06}" for i in range(patients)]
    sex = rng.choice(["F", "M"], patients)
    stays = pd.DataFrame({"id": ids, "patient": ids, "age": age, "sex": sex})
    description = Description(source="the synthetic heart-failure demo", synthetic=True)
    labs = {name: Lab(measurement.unit) for name, measurement in MEASUREMENTS.items()}
    return Records(stays, events, description, labs, calendar=True)


def _vocabulary(n_codes: int) -> tuple[pd.Index, np.ndarray]:
    """Return all codes, and the probability of each among the background events."""
    targets = list(SIGNS)
    signs = []
    for target_signs in SIGNS.values():
        signs += target_signs
    named = [*targets, *signs, *MEASUREMENTS]
    others = [f"other/{i:05}" for i in range(n_codes - len(named))]
    codes = pd.Index(named + others)

    weights = 1 / (np.arange(n_codes) + 30.0)  # a few common codes and a long tail
    weights[codes.get_indexer(targets)] = 0
    weights[codes.get_indexer(signs)] = 0.004
    weights[codes.get_indexer(list(MEASUREMENTS))] = 0.2
    return codes, weights / weights.sum()


def _simulate_onset(age: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each patient's day of diagnosis, which is infinite for those who never have one."""
    is_case = rng.random(len(age)) < 0.12 * age / 62
    day = rng.uniform(0.4, 1, len(age)) * HISTORY_DAYS
    return np.where(is_case, day, np.inf)


def _simulate_values(
    name: str,
    patient: np.ndarray,
    day: np.ndarray,
    onset_days: dict[str, np.ndarray],
    signal: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw one measurement's values. A marker is raised from `LEAD_DAYS` before its target."""
    z_scores = rng.normal(size=len(patient))
    for target, marker in MARKERS.items():
        if marker == name:
            days_to_onset = onset_days[target][patient] - day
            z_scores[days_to_onset < LEAD_DAYS] += 0.8 * signal
    measurement = MEASUREMENTS[name]
    return (measurement.mean + measurement.sd * z_scores).round(1)
