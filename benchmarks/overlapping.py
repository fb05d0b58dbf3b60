"""Seeded cohorts whose classes overlap, with the labels that the true model would give.

The distance is the Mahalanobis distance between the two nearest classes, in complete records.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import expit

N_STEPS = 8
N_LABS = 16
TIME = np.linspace(-1, 1, N_STEPS)
SHARES = {  # of the classes in each kind of cohort
    "inflamed": [0.7, 0.3],
    "organs": [0.33, 0.27, 0.27, 0.13],
    "courses": [0.45, 0.35, 0.2],
    "mixed": [0.5, 0.3, 0.2],
}


class Cohort(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    truth: np.ndarray
    best: np.ndarray  # the Bayes classifier's labels, whose accuracy no method can exceed


def cohort(kind: str, distance: float, n: int = 2000, seed: int = 0) -> Cohort:
    """Skewed, correlated and incomplete laboratory series from a mixture of classes."""
    rng = np.random.default_rng([seed, list(SHARES).index(kind)])
    shares = np.array(SHARES[kind])
    labs = rng.permutation(N_LABS)
    means = _class_means(kind, labs, rng).reshape(len(shares), -1)
    covariance = _covariance(rng)
    differences = [a - b for a, b in itertools.combinations(means, 2)]
    nearest = min(d @ np.linalg.solve(covariance, d) for d in differences) ** 0.5
    means *= distance / nearest

    truth = rng.choice(len(shares), n, p=shares)
    noise = rng.normal(size=(n, N_STEPS * N_LABS)) @ np.linalg.cholesky(covariance).T
    values = (means[truth] + noise).reshape(n, N_STEPS, N_LABS)
    is_measured = rng.random(values.shape) > rng.uniform(0.1, 0.55, N_LABS)
    values[~is_measured] = np.nan
    best = [_bayes_label(record.ravel(), means, covariance, shares) for record in values]

    # The risk depends on the class, and on three laboratory values that play no part in it.
    frailty = noise.reshape(values.shape)[:, :, labs[-3:]].mean(axis=(1, 2))
    class_effect = np.linspace(0, 1.3, len(shares))[truth] * (distance > 0)
    y = rng.random(n) < expit(-2 + 0.6 * frailty / frailty.std() + class_effect)
    log_sd = rng.choice([0.03, 0.3, 0.7], N_LABS)
    X = np.exp(values * log_sd) * rng.uniform(1, 150, N_LABS)
    return Cohort(X.astype(np.float32), y.astype(int), truth, np.array(best))


def spiked(X: np.ndarray, kind: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Plant a class in real patients, and return the new X and who belongs to the class.

    In a random 30% of the patients, five common features are shifted in "level" or in "course".
    """
    rng = np.random.default_rng(seed)
    measured_share = (~np.isnan(X)).any(axis=1).mean(axis=0)
    features = rng.choice(np.flatnonzero(measured_share > 0.9), 5, replace=False)
    is_member = rng.random(len(X)) < 0.3
    n_steps = X.shape[1]
    profile = np.full(n_steps, 1.4) if kind == "level" else np.linspace(-0.9, 0.9, n_steps)
    log_sd = np.nanstd(np.log(X[:, :, features]), axis=(0, 1))
    shift = 0.75 * np.outer(profile, rng.choice([-1, 1], 5) * log_sd)
    X = X.copy()
    X[:, :, features] *= np.exp(is_member[:, None, None] * shift)
    return X, is_member


def _class_means(kind: str, labs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[classes, steps, labs] before scaling. The first class is zero throughout."""
    effects = rng.uniform(0.5, 1, N_LABS) * rng.choice([-1, 1], N_LABS)
    means = np.zeros((len(SHARES[kind]), N_STEPS, N_LABS))

    def add(group: int, start: int, stop: int, profile: np.ndarray) -> None:
        means[group][:, labs[start:stop]] = np.outer(profile, effects[start:stop])

    constant = np.ones(N_STEPS)
    if kind == "inflamed":  # one class differs in eight levels
        add(1, 0, 8, constant)
    elif kind == "organs":  # three classes each have a failing organ
        for organ in range(3):
            add(1 + organ, 4 * organ, 4 * organ + 4, constant)
    elif kind == "courses":  # one class recovers and one worsens
        add(1, 0, 3, 2 * np.exp(-2 * (TIME + 1)))
        add(2, 0, 3, 0.75 * (TIME + 1))
    else:  # one class differs in level, and one in slope
        add(1, 0, 5, 1.5 * constant)
        add(2, 5, 8, TIME / 2)
    return means


def _covariance(rng: np.random.Generator) -> np.ndarray:
    """Of one patient's values: a random intercept, a random slope and autoregressive noise."""
    lags = np.abs(np.arange(N_STEPS) - np.arange(N_STEPS)[:, None])
    parts = [  # the variance, its pattern in time, its number of factors, and their share of it
        (0.65, np.ones((N_STEPS, N_STEPS)), 3, 0.45),
        (0.15, np.outer(TIME, TIME), 2, 0.3),
        (0.25, 0.5**lags, 2, 0.2),
    ]
    covariance = np.zeros((N_STEPS * N_LABS, N_STEPS * N_LABS))
    for variance, in_time, n_factors, communality in parts:
        loadings = rng.normal(size=(N_LABS, n_factors))
        loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
        correlation = communality * loadings @ loadings.T + (1 - communality) * np.eye(N_LABS)
        covariance += variance * np.kron(in_time, correlation)
    return covariance


def _bayes_label(
    record: np.ndarray, means: np.ndarray, covariance: np.ndarray, shares: np.ndarray
) -> int:
    known = ~np.isnan(record)
    residuals = (record - means)[:, known].T
    weighted = np.linalg.solve(covariance[np.ix_(known, known)], residuals)
    return int(np.argmax(np.log(shares) - (residuals * weighted).sum(axis=0) / 2))
