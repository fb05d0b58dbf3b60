"""Seeded synthetic cohorts whose truth is known, as bare (X, y)."""

from typing import Any

import numpy as np
from scipy.special import expit

SHAPES = (
    "gaussian",
    "skewed",
    "heavy-tailed",
    "random slopes",
    "uneven measuring",
    "one peak",
    "flat-topped",
)
FACTORS = 3
SITE_LABS = {  # a typical value, the factor to the second unit, and both units
    "creatinine": (1.2, 88.4, "mg/dL", "µmol/L"),
    "bilirubin": (0.9, 17.1, "mg/dL", "µmol/L"),
    "glucose": (130, 0.0555, "mg/dL", "mmol/L"),
    "albumin": (3, 10, "g/dL", "g/L"),
    "lactate": (2, 1, "mmol/L", "mmol/L"),
    "wbc": (11, 1, "10^9/L", "K/uL"),
    "platelets": (200, 1, "10^9/L", "K/uL"),
    "ast": (40, 1, "U/L", "IU/L"),
}


def cluster_free(
    seed: int, shape: str, n: int = 800, steps: int = 6, labs: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """One cloud of correlated labs, with gaps and an outcome that rises along it."""
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(n, FACTORS))
    factors = {
        "skewed": (rng.gamma(2, size=(n, FACTORS)) - 2) / 2**0.5,
        "heavy-tailed": rng.standard_t(3, size=(n, FACTORS)) / 3**0.5,
    }.get(shape, normal)
    if shape == "flat-topped":
        factors = rng.uniform(-(3**0.5), 3**0.5, (n, FACTORS))
    level = factors @ rng.normal(size=(FACTORS, labs)) + 0.5 * rng.normal(size=(n, labs))
    slope = 0.5 * factors @ rng.normal(size=(FACTORS, labs))
    if shape == "random slopes":  # of each patient's own, whatever their level
        slope = rng.standard_t(5, size=(n, 2)) @ rng.normal(size=(2, labs))
        slope += 0.5 * rng.normal(size=(n, labs))
    X = _series(level, slope, steps, rng)
    if shape == "one peak":  # in everyone, at any time
        since = np.linspace(0, 1, steps) - rng.uniform(0, 1, (n, 1))
        X[:, :, :3] += 4 * np.exp(-((since / 0.2) ** 2))[:, :, None]
    if shape == "uneven measuring":  # by lab, and between two wards that hold the same patients
        rate = np.geomspace(1, 0.1, labs) * np.where(rng.random((n, 1, 1)) < 0.5, 1, 0.35)
        X[rng.random(X.shape) > rate] = np.nan
    y = rng.random(n) < expit(1.2 * factors[:, 0] - 1.5)
    return (np.exp(X / 3) if shape == "skewed" else X), y.astype(int)


def planted(
    seed: int, k: int, n: int = 800, steps: int = 6, labs: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """k groups of unequal size that differ in level, slope and risk. Also returns the groups."""
    rng = np.random.default_rng(seed)
    group = rng.choice(k, n, p=rng.dirichlet(np.full(k, 25)))
    level = 1.1 * rng.normal(size=(k, labs))[group] + 0.5 * rng.normal(size=(n, labs))
    X = _series(level, 0.8 * rng.normal(size=(k, labs))[group], steps, rng)
    y = rng.random(n) < np.linspace(0.05, 0.55, k)[group]
    return X, y.astype(int), group


def _series(
    level: np.ndarray, slope: np.ndarray, steps: int, rng: np.random.Generator
) -> np.ndarray:
    X = np.empty((len(level), steps, level.shape[1]), np.float32)
    for step, time in enumerate(np.linspace(-1, 1, steps)):
        values = level + time * slope + 0.5 * rng.normal(size=level.shape)
        X[:, step] = np.where(rng.random(level.shape) < 0.4, np.nan, values)
    return X


def trial(
    seed: int, ratios: tuple[float, ...], n: int = 1000
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """X, censored times, planted groups and a random arm, with a hazard ratio for each group."""
    X, _, group = planted(seed, len(ratios), n)
    rng = np.random.default_rng([seed, 1])
    arm = rng.integers(2, size=n)
    hazard = np.geomspace(0.6, 1.6, len(ratios))[group] * np.array(ratios)[group] ** arm / 1000
    days = rng.exponential(1 / hazard)
    followed = rng.uniform(200, 2000, n)
    return X, np.column_stack([days <= followed, np.minimum(days, followed)]), group, arm


def site(
    seed: int, groups: int, n: int = 1000, other: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """One hospital's patients, of the three kinds that `groups` seeds, with `SITE_LABS`.

    The `other` hospital has SI units, more noise, and measures some labs far less often.
    """
    rng = np.random.default_rng([seed, 2])
    X, y, _ = planted(groups, 3, 20 * n, labs=len(SITE_LABS))
    rows = rng.choice(len(X), n, replace=False)
    X = X[rows]
    y = y[rows]
    if other:
        X = X + rng.normal(0, 0.4, X.shape)
        X[rng.random(X.shape) < np.linspace(0, 0.7, X.shape[2])] = np.nan
    typical, factor = np.array([lab[:2] for lab in SITE_LABS.values()], float).T
    return np.exp(X / 6) * typical * (factor if other else 1), y


def site_description(other: bool = False) -> dict[str, Any]:
    units = [lab[2 + other] for lab in SITE_LABS.values()]
    return {"features": list(SITE_LABS), "units": units, "bin_hours": 6}
