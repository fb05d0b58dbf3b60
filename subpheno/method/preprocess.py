"""Clinical values to network inputs. Nothing is learnt from test patients."""

from dataclasses import dataclass, replace

import numpy as np

from subpheno.summaries import centre_within_patients, fill_missing, patients_per_block

LEVEL, TRAJECTORY = VIEWS = "level", "course"  # labs as they are, or less the patient's own mean
CLIP = 5.0  # standard deviations
STILL = 1e-4  # standard deviations: a lab that moves less within patients has no course
STRAYS, FAR = 3, 3.0  # so many values, or 0.5%, may be errors if they lie so many ranges out
SKEWED = 1.0  # sample skewness above which a lab is logged


@dataclass(frozen=True)
class Scaler:
    """Logs skewed labs, standardises, and fills gaps from the patient's own values."""

    logged: np.ndarray  # [F] bool
    shift: np.ndarray  # [F] added before the log of a lab that can be 0
    mean: np.ndarray  # [F]
    scale: np.ndarray  # [F] infinite for a constant or never-measured lab, which makes it 0
    swing: np.ndarray  # [F] the standard deviation within patients; infinite where there is none

    @classmethod
    def fit(cls, X: np.ndarray) -> "Scaler":
        columns = [_fit_feature(X[:, :, f]) for f in range(X.shape[2])]
        logged, shift, mean, scale = (np.array(column) for column in zip(*columns, strict=True))
        scaler, squares, counts = cls(logged, shift, mean, scale, scale), 0.0, 0
        for first in range(0, len(X), rows := patients_per_block(X)):
            course = centre_within_patients(scaler.standardise(X[first : first + rows]))
            squares += np.nansum(np.square(course), axis=(0, 1), dtype=float)
            counts += (~np.isnan(course)).sum(axis=(0, 1))
        swing = np.sqrt(squares / np.maximum(counts, 1))
        return replace(scaler, swing=np.where(swing > STILL, swing, np.inf))

    @property
    def informative(self) -> np.ndarray:
        return np.isfinite(self.scale)

    def standardise(self, X: np.ndarray) -> np.ndarray:
        """[..., F] in standard deviations, with its gaps."""
        shift, mean, scale = np.array([self.shift, self.mean, self.scale], np.float32)
        values = X.astype(np.float32)
        values[..., self.logged] = np.log(
            (values[..., self.logged] + shift[self.logged]).clip(1e-37)
        )
        with np.errstate(over="ignore"):
            return np.divide(values - mean, scale, out=values).clip(-CLIP, CLIP, out=values)

    def transform(self, X: np.ndarray, view: str = LEVEL) -> np.ndarray:
        """[N, T, F] with no gaps, and no trace of which cells were measured."""
        inputs = np.empty(X.shape, np.float32)
        for first in range(0, len(X), rows := patients_per_block(X)):
            values = self.standardise(X[first : first + rows])
            if view == TRAJECTORY:
                values = (centre_within_patients(values) / self.swing.astype(np.float32)).clip(
                    -CLIP, CLIP
                )
            inputs[first : first + rows] = fill_missing(values)
        return inputs


def _fit_feature(cells: np.ndarray) -> tuple[bool, float, float, float]:
    values = cells[~np.isnan(cells)].astype(float)
    if not len(values) or values.min() == values.max():
        return False, 0.0, 0.0, np.inf
    values = _without_strays(values)
    skewness = np.mean(np.square(z := (values - values.mean()) / values.std()) * z)
    logged, shift = bool(values.min() >= 0 and skewness > SKEWED), 0.0
    if logged:
        shift = 0.0 if values.min() > 0 else float(np.quantile(values[values > 0], 0.1))
        values = np.log(values + shift)
    return logged, shift, float(values.mean()), float(values.std())


def _without_strays(values: np.ndarray) -> np.ndarray:
    """Less the few that lie far beyond all the rest, or below 0 where the rest never do.

    >>> _without_strays(np.r_[-1, np.arange(1.0, 41), 999_999])[[0, -1]]
    array([ 1., 40.])
    """
    few = max(STRAYS, len(values) // 200)
    if len(values) < 10 * few:
        return values
    low, high = np.partition(values, [few, -1 - few])[[few, -1 - few]]
    reach = FAR * (high - low) or np.inf
    return values[((values >= 0) | (low <= 0)) & (abs(values - values.clip(low, high)) <= reach)]
