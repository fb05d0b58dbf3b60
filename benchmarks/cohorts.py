"""Seeded synthetic cohorts whose truth is known, as bare (X, y)."""

import numpy as np
from scipy.special import expit

SHAPES = ("gaussian", "skewed", "heavy-tailed")
FACTORS = 3


def cluster_free(
    seed: int, shape: str, n: int = 800, steps: int = 6, labs: int = 10
) -> tuple[np.ndarray, np.ndarray]:
    """One cloud of correlated labs, with gaps and an outcome that rises along it."""
    rng = np.random.default_rng(seed)
    factors = {
        "gaussian": rng.normal(size=(n, FACTORS)),
        "skewed": (rng.gamma(2, size=(n, FACTORS)) - 2) / 2**0.5,
        "heavy-tailed": rng.standard_t(3, size=(n, FACTORS)) / 3**0.5,
    }[shape]
    level = factors @ rng.normal(size=(FACTORS, labs)) + 0.5 * rng.normal(size=(n, labs))
    slope = 0.5 * factors @ rng.normal(size=(FACTORS, labs))
    X = _series(level, slope, steps, rng)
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
