"""Clinical values to network inputs. All that is learnt comes from training patients."""

import warnings
from dataclasses import dataclass

import numpy as np

from subpheno.data import BLOCK

CLIP = 5.0  # standard deviations
SKEWED = 1.0  # sample skewness above which a lab is logged


@dataclass(frozen=True)
class Scaler:
    """Logs skewed labs, standardises, and fills gaps from the patient's own values."""

    logged: np.ndarray  # [F] bool
    shift: np.ndarray  # [F] added before the log of a lab that can be 0
    mean: np.ndarray  # [F]
    scale: np.ndarray  # [F] infinite for a constant or never-measured lab, which makes it 0

    @classmethod
    def fit(cls, X: np.ndarray) -> "Scaler":
        columns = [_fit_feature(X[:, :, f]) for f in range(X.shape[2])]
        return cls(*(np.array(column) for column in zip(*columns, strict=True)))

    @property
    def informative(self) -> np.ndarray:
        return np.isfinite(self.scale)

    def standardise(self, X: np.ndarray) -> np.ndarray:
        """[..., F] in standard deviations, with its gaps."""
        values = X.astype(float)
        shifted = values[..., self.logged] + self.shift[self.logged]
        values[..., self.logged] = np.log(np.maximum(shifted, 1e-300))
        return ((values - self.mean) / self.scale).clip(-CLIP, CLIP).astype(np.float32)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """[N, T, F] with no gaps, and no trace of which cells were measured."""
        inputs = np.empty(X.shape, np.float32)
        for first in range(0, len(X), BLOCK):
            inputs[first : first + BLOCK] = fill(self.standardise(X[first : first + BLOCK]))
        return inputs


def fill(X: np.ndarray) -> np.ndarray:
    """Carry values forward, then back. A lab that a patient never had takes the mean, 0.

    >>> fill(np.array([[[np.nan], [1], [np.nan], [3]]])).ravel()
    array([1., 1., 1., 3.])
    """
    X = X.copy()
    for series in (X, X[:, ::-1]):
        for t in range(1, X.shape[1]):
            np.copyto(series[:, t], series[:, t - 1], where=np.isnan(series[:, t]))
    return np.nan_to_num(X, copy=False)


def patient_means(X: np.ndarray) -> np.ndarray:
    """[N, F] mean of each patient's measured values, NaN where there are none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        blocks = [np.nanmean(X[i : i + BLOCK], axis=1) for i in range(0, max(len(X), 1), BLOCK)]
    return np.concatenate(blocks)


def lab_summaries(X: np.ndarray) -> dict[str, np.ndarray]:
    """[N, F] each, from measured values alone."""
    seen = ~np.isnan(X)
    first = np.take_along_axis(X, seen.argmax(axis=1)[:, None], axis=1)[:, 0]
    last = np.take_along_axis(X[:, ::-1], seen[:, ::-1].argmax(axis=1)[:, None], axis=1)[:, 0]
    lowest, highest = np.fmin.reduce(X, axis=1), np.fmax.reduce(X, axis=1)
    return {
        "mean": patient_means(X),
        "first": first,
        "last": last,
        "lowest": lowest,
        "highest": highest,
    }


def _fit_feature(cells: np.ndarray) -> tuple[bool, float, float, float]:
    values = cells[~np.isnan(cells)].astype(float)
    if not len(values) or values.min() == values.max():
        return False, 0.0, 0.0, np.inf
    skewness = np.mean(((values - values.mean()) / values.std()) ** 3)
    logged, shift = bool(values.min() >= 0 and skewness > SKEWED), 0.0
    if logged:
        shift = 0.0 if values.min() > 0 else float(np.quantile(values[values > 0], 0.1))
        values = np.log(values + shift)
    return logged, shift, float(values.mean()), float(values.std())
