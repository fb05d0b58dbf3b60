"""The test of whether two classes that overlap are two, or one skewed or heavy-tailed class.

Patients who took no part in a fit are placed on the discriminant between two of its classes. Two
models are fitted to those positions: two normal distributions, and one sinh-arcsinh distribution
(Jones and Pewsey 2009), which has a single mode but any skewness and any weight of tails. Both have
four parameters. The evidence for two classes is twice the logarithm of the likelihood ratio. In the
patients of the fit itself it would be inflated, since the fit chose the direction.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from subpheno.method.gaps import MIN_GROUP_SIZE

MIN_DISTANCE = 2.0  # standard deviations: two normal classes that lie closer always have one mode


class HeldOutScores(NamedTuple):
    """The log-odds of each class under one fit, in its own patients and in others."""

    train: np.ndarray  # [patients, k]
    test: np.ndarray  # [other patients, k]


class PairEvidence(NamedTuple):
    statistic: float  # NaN if either class has too few patients
    n_patients: int


def pair_evidence(fits: Sequence[HeldOutScores]) -> dict[tuple[int, int], PairEvidence]:
    """Test each pair of neighbouring classes, in the pooled test patients of all `fits`."""
    k = fits[0].test.shape[1]
    labels = np.concatenate([fit.test.argmax(axis=1) for fit in fits])
    sizes = np.bincount(labels, minlength=k)
    evidence = {}
    for a, b in itertools.combinations(range(k), 2):
        parts = [_positions(fit, a, b) for fit in fits]
        positions = np.concatenate([position for position, _ in parts])
        used = np.concatenate([is_near for _, is_near in parts]) & np.isin(labels, (a, b))
        counts = np.bincount(labels[used], minlength=k)[[a, b]]
        if sizes[[a, b]].min() < MIN_GROUP_SIZE:
            evidence[a, b] = PairEvidence(np.nan, int(used.sum()))
        elif counts.min() >= MIN_GROUP_SIZE:  # otherwise a third class lies between them
            statistic = two_class_statistic(positions[used], counts[1] / counts.sum())
            evidence[a, b] = PairEvidence(statistic, int(used.sum()))
    return evidence


def two_class_statistic(positions: np.ndarray, upper_share: float) -> float:
    """Twice the log-likelihood ratio of two classes against one. It is above 0 if two fit better.

    `upper_share` is about the share of the patients in the class with the higher positions.
    """
    x = (positions - positions.mean()) / max(positions.std(), 1e-12)
    return 2 * (_fit_two_normals(x, upper_share) - _fit_sinh_arcsinh(x))


def _positions(fit: HeldOutScores, a: int, b: int) -> tuple[np.ndarray, np.ndarray]:
    """Test patients' positions, with a's mean at 0 and b's at 1, and who lies near that line.

    A third class takes patients from the middle of the line more than from its ends, which would
    carve a valley into one smooth cloud. So a patient counts only if they would also belong to a
    or b after being moved along the line to the border between the two.
    """
    membership = softmax(fit.train, axis=1)
    class_means = membership.T @ fit.train / membership.sum(axis=0).clip(1e-9)[:, None]
    step = class_means[b] - class_means[a]  # the change in every score from a's mean to b's
    length = max(step[b] - step[a], 1e-9)
    contrast = fit.test[:, b] - fit.test[:, a]
    at_border = fit.test - np.outer(contrast / length, step)
    positions = (contrast - class_means[a, b] + class_means[a, a]) / length
    return positions, np.isin(at_border.argmax(axis=1), (a, b))


def _fit_two_normals(x: np.ndarray, upper_share: float) -> float:
    """The highest log-likelihood, less its constant, of two normals with one variance."""

    def loss(parameters: np.ndarray) -> float:
        lower_mean, log_sd, distance, log_odds = parameters
        z = (x - lower_mean) / np.exp(log_sd)
        lower = np.log(expit(-log_odds)) - z**2 / 2
        upper = np.log(expit(log_odds)) - (z - distance) ** 2 / 2
        return -float((np.logaddexp(lower, upper) - log_sd).sum())

    sd = 1 / np.sqrt(1 + 9 * upper_share * (1 - upper_share))  # if they lay 3 SD apart
    log_odds = logit(upper_share)
    start = [-3 * sd * upper_share, np.log(sd), 3, log_odds]
    bounds = [(-9, 9), (-4, 1), (MIN_DISTANCE, 50), (log_odds - 0.7, log_odds + 0.7)]
    return -minimize(loss, start, method="L-BFGS-B", bounds=bounds).fun


def _fit_sinh_arcsinh(x: np.ndarray) -> float:
    """The highest log-likelihood, less the same constant, of one sinh-arcsinh distribution."""

    def loss(parameters: np.ndarray) -> float:
        location, log_scale, skewness, log_lightness = parameters
        z = (x - location) / np.exp(log_scale)
        u = np.exp(log_lightness) * np.arcsinh(z) - skewness
        log_slope = log_lightness - log_scale + np.log(np.cosh(u)) - np.log1p(z**2) / 2
        return -float((log_slope - np.sinh(u) ** 2 / 2).sum())

    bounds = [(-5, 5), (-3, 3), (-3, 3), (-1.5, 1.5)]
    return -minimize(loss, np.zeros(4), method="L-BFGS-B", bounds=bounds).fun
