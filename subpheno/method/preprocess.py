"""Step 1 of the method, scale: clinical values become the networks' inputs.

Nothing is learnt from test patients.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from subpheno.errors import InputError
from subpheno.parameters import LEVEL, TRAJECTORY, Training
from subpheno.patients import SMALL_CELL, patients_per_block
from subpheno.sampling import MAX_TRAINING, sample
from subpheno.study import Study
from subpheno.summaries import (
    centre_within_patients,
    fill_missing,
    varying_features,
)

CLIP = 5.0  # standardised values are winsorised at this many standard deviations
MIN_SD = 1e-4  # a standardised quantity that varies less than this is taken to be constant
MAX_SKEWNESS = 1.0  # a non-negative feature that is more skewed than this is log-transformed


@dataclass(frozen=True)
class Scaler:
    """Log-transforms skewed features, standardises all, and imputes from a patient's own values.

    Attributes
    ----------
    logged : ndarray of bool, shape (n_features,)
        Which features are log-transformed.
    shift : ndarray of shape (n_features,)
        What is added before taking the logarithm of a feature that can be 0.
    mean, scale : ndarray of shape (n_features,)
        The mean and the standard deviation. The scale of a constant or unmeasured feature is
        infinite, which makes all its inputs 0.
    within_sd : ndarray of shape (n_features,)
        The within-patient standard deviation of the standardised values, or infinity if they do
        not vary within patients.
    """

    logged: np.ndarray
    shift: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    within_sd: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray) -> "Scaler":
        """Estimate the scaling from X, of shape (n_patients, n_steps, n_features)."""
        features = [_fit_feature(X[:, :, f]) for f in range(X.shape[2])]
        scaler = cls(
            logged=np.array([feature.logged for feature in features]),
            shift=np.array([feature.shift for feature in features]),
            mean=np.array([feature.mean for feature in features]),
            scale=np.array([feature.scale for feature in features]),
            within_sd=np.full(len(features), np.inf),
        )
        return replace(scaler, within_sd=scaler._estimate_within_sd(X))

    @property
    def informative(self) -> np.ndarray:
        """[F] whether each feature varies, and so is used."""
        return np.isfinite(self.scale)

    def standardise(self, X: np.ndarray) -> np.ndarray:
        """[..., F] values in standard deviations. Missing values stay missing."""
        shift, mean, scale = np.array([self.shift, self.mean, self.scale], np.float32)
        values = X.astype(np.float32)
        positive = (values[..., self.logged] + shift[self.logged]).clip(1e-37)
        values[..., self.logged] = np.log(positive)
        with np.errstate(over="ignore"):
            values -= mean
            values /= scale
        return values.clip(-CLIP, CLIP, out=values)

    def transform(self, X: np.ndarray, view: str = LEVEL) -> np.ndarray:
        """[N, T, F] the inputs of one view, with no trace of which cells were measured."""
        inputs = np.empty(X.shape, np.float32)
        block_size = patients_per_block(X)
        for start in range(0, len(X), block_size):
            block = slice(start, start + block_size)
            values = self.standardise(X[block])
            if view == TRAJECTORY:
                values = centre_within_patients(values) / self.within_sd.astype(np.float32)
                values = values.clip(-CLIP, CLIP)
            inputs[block] = fill_missing(values)
        return inputs

    def _estimate_within_sd(self, X: np.ndarray) -> np.ndarray:
        sum_of_squares = np.zeros(X.shape[2])
        n_values = np.zeros(X.shape[2])
        block_size = patients_per_block(X)
        for start in range(0, len(X), block_size):
            deviations = centre_within_patients(self.standardise(X[start : start + block_size]))
            sum_of_squares += np.nansum(np.square(deviations), axis=(0, 1), dtype=float)
            n_values += (~np.isnan(deviations)).sum(axis=(0, 1))
        sd = np.sqrt(sum_of_squares / np.maximum(n_values, 1))
        return np.where(sd > MIN_SD, sd, np.inf)


def fit_scaler(study: Study, training: Training) -> Scaler:
    """Fit the scaling to the patients who train the networks.

    A feature that varies in only a few of them is not used, since its scale would describe those
    few patients.
    """
    rows = study.development if training.out_of_bag else study.rows("train")
    rows = sample(rows, MAX_TRAINING)
    X = study.cohort.X[rows]
    usable = varying_features(X, study.cohort.patient[rows])
    scaler = Scaler.fit(np.where(usable, X, np.float32("nan")))
    if not scaler.informative.any():
        raise InputError(
            f"no feature varies among {SMALL_CELL} or more different training patients. Check X."
        )
    return scaler


def with_usable_views(training: Training, scaler: Scaler) -> Training:
    """Where nothing changes over time, as with a single time step, every member sees the levels."""
    if np.isfinite(scaler.within_sd).any():
        return training
    if training.views == TRAJECTORY:
        raise InputError(
            "no feature changes over time within a patient, so there are no trajectories to group. "
            "Leave out --views trajectory."
        )
    return replace(training, views=LEVEL)


def as_patches(series: np.ndarray, patch_size: int) -> np.ndarray:
    """[N, T / size, size * F] each run of `patch_size` time steps, side by side as one step.

    An LSTM takes time in proportion to its number of steps, and over hundreds of them it forgets
    the first. Patches shorten a series without discarding any value (Nie et al. 2023). The last
    time step is repeated to fill the last patch.

    >>> as_patches(np.arange(5).reshape(1, 5, 1), 2)[0].tolist()
    [[0, 1], [2, 3], [4, 4]]
    """
    n_patients, n_steps, n_features = series.shape
    if n_missing := -n_steps % patch_size:
        series = np.pad(series, [(0, 0), (0, n_missing), (0, 0)], mode="edge")
    return series.reshape(n_patients, -1, patch_size * n_features)


class _FeatureScale(NamedTuple):
    logged: bool
    shift: float
    mean: float
    scale: float


def _fit_feature(cells: np.ndarray) -> _FeatureScale:
    values = cells[~np.isnan(cells)].astype(float)
    if len(values) == 0 or values.min() == values.max():
        return _FeatureScale(logged=False, shift=0.0, mean=0.0, scale=np.inf)
    values = _without_outliers(values)
    z = (values - values.mean()) / values.std()
    skewness = np.mean(np.square(z) * z)
    logged = bool(values.min() >= 0 and skewness > MAX_SKEWNESS)
    shift = 0.0
    if logged:
        if values.min() == 0:
            shift = float(np.quantile(values[values > 0], 0.1))
        values = np.log(values + shift)
    return _FeatureScale(logged, shift, float(values.mean()), float(values.std()))


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Leave out what are probably entry errors.

    The most extreme 0.5% of the values on each side, and at least three, are suspects. A suspect
    is left out if it lies more than three times the range of the other values beyond them, or if
    it is negative and they are all positive.

    >>> _without_outliers(np.r_[-1, np.arange(1.0, 41), 999_999])[[0, -1]]
    array([ 1., 40.])
    """
    n_suspects = max(3, len(values) // 200)
    if len(values) < 10 * n_suspects:
        return values
    ends = [n_suspects, -1 - n_suspects]
    low, high = np.partition(values, ends)[ends]
    plausible = np.ones(len(values), bool)
    if high > low:
        plausible &= abs(values - values.clip(low, high)) <= 3 * (high - low)
    if low > 0:
        plausible &= values >= 0
    return values[plausible]
