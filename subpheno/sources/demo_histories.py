"""Synthetic outpatient histories with planted warning signs. No patient here is real.

Each target has codes that grow commoner as its diagnosis nears. They are drawn out over the
`LEAD_DAYS` before it and no earlier, so a longer observation window adds nothing (the plateau) and
a longer prediction window sees less (the fall).
"""

import numpy as np
import pandas as pd

from subpheno.schema.data import Description, Events, Lab, Records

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


def read(
    patients: int, seed: int, n_codes: int = 20_000, events_each: int = 200, signal: float = 1.0
) -> Records:
    """With `signal` 0 the targets are unrelated to every other event."""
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
