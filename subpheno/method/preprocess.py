"""Clinical values to network inputs. Nothing is learnt from test patients."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from subpheno.patients import enough_by_column

LEVEL, COURSE = VIEWS = "level", "course"  # labs as they are, or less the patient's own mean
CLIP = 5.0  # standard deviations
STILL = 1e-4  # standard deviations: a lab that moves less within patients has no course
CELLS = 200_000  # worked on at a time, so that they stay in the processor's cache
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
        for first in range(0, len(X), rows := _rows(X)):
            course = centred(scaler.standardise(X[first : first + rows]))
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
        for first in range(0, len(X), rows := _rows(X)):
            values = self.standardise(X[first : first + rows])
            if view == COURSE:
                values = (centred(values) / self.swing.astype(np.float32)).clip(-CLIP, CLIP)
            inputs[first : first + rows] = fill(values)
        return inputs


def fill(X: np.ndarray) -> np.ndarray:
    """Carry values forward, then back. A lab that a patient never had takes the mean, 0.

    >>> fill(np.array([[[np.nan], [1], [np.nan], [3]]])).ravel()
    array([1., 1., 1., 3.])
    """
    steps = X.transpose(1, 0, 2).copy()
    for series in (steps, steps[::-1]):
        for before, now in itertools.pairwise(series):
            now[:] = np.where(np.isnan(now), before, now)
    return np.where(np.isnan(steps), 0, steps).transpose(1, 0, 2)


def patient_means(X: np.ndarray) -> np.ndarray:
    """[N, F] mean of each patient's measured values, NaN where there are none."""
    means, rows = np.empty((len(X), X.shape[2]), np.result_type(X, np.float32)), _rows(X)
    for first in range(0, len(X), rows):
        seen = ~np.isnan(block := X[first : first + rows])
        with np.errstate(invalid="ignore"):
            means[first : first + rows] = np.where(seen, block, 0).sum(axis=1) / seen.sum(axis=1)
    return means


def _rows(X: np.ndarray) -> int:
    """How many patients to work on at a time."""
    return max(1, CELLS // max(1, X.shape[1] * X.shape[2]))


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


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Each column's ranks as quantiles of the standard normal distribution."""
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks / (ranks.count() + 1)).to_numpy())


def most_related(values: np.ndarray, targets: np.ndarray, n: int) -> np.ndarray:
    """The n columns of `values` that correlate most with the [N, c] `targets`, in their order."""
    if values.shape[1] <= n:
        return np.arange(values.shape[1])
    z = np.nan_to_num(values - patient_means(values[None]))
    strength = np.square(z.T @ targets).sum(axis=1) / np.square(z).sum(axis=0).clip(1e-12)
    return np.sort(np.argsort(-strength, kind="stable")[:n])


def varied(X: np.ndarray, patient: np.ndarray) -> np.ndarray:
    """[F] whether enough patients differ from a lab's usual value to give it a scale."""
    usual = pd.DataFrame(patient_means(X)).median().to_numpy()
    differs = (np.fmax.reduce(X, axis=1) > usual) | (np.fmin.reduce(X, axis=1) < usual)
    return enough_by_column(differs, patient)


def centred(X: np.ndarray) -> np.ndarray:
    return X - patient_means(X)[:, None]


def course_summaries(X: np.ndarray, shrink: float = 0.0) -> dict[str, np.ndarray]:
    """[N, F] each, in X's units, from measured values alone. NaN where there are too few.

    `change`, `bend` and `twist` are least-squares terms of degree 1, 2 and 3, each fitted to what
    the lower ones leave. `change` is that of a straight line from the first step to the last.
    `shrink` pulls them to 0 where few values stand behind them. `spread` is the standard deviation,
    `peak` is how much further the highest value lies from the mean than the lowest, and `jitter` is
    the typical move from one value to the next.

    >>> summaries = course_summaries(np.array([[[1.0], [2], [np.nan], [4]]]))
    >>> [round(summaries[name].item(), 6) + 0 for name in ("change", "bend", "twist")]
    [3.0, 0.0, nan]
    """
    rows = _rows(X)
    blocks = [_summarise(X[i : i + rows].astype(float), shrink) for i in range(0, len(X), rows)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _summarise(X: np.ndarray, shrink: float) -> dict[str, np.ndarray]:
    seen, course = ~np.isnan(X), centred(X)
    n, values = seen.sum(axis=1), np.nan_to_num(course)
    time, terms, found = np.linspace(-0.5, 0.5, X.shape[1])[:, None], [seen * 1.0], {}

    def along(series: np.ndarray, term: np.ndarray, prior: float = 0.0) -> np.ndarray:
        return (series * term).sum(axis=1) / (np.square(term).sum(axis=1) + prior + 1e-30)

    for degree, name in enumerate(("change", "bend", "twist"), start=1):
        term = seen * time**degree
        for lower in terms:
            term = term - along(term, lower)[:, None] * lower
        terms.append(term)
        found[name] = np.where(n > degree, along(values, term, shrink / 16**degree), np.nan)
    moves = np.where(n > 1, n - 1, np.nan)
    ends = np.fmax.reduce(course, axis=1) + np.fmin.reduce(course, axis=1)
    return found | {
        "spread": np.sqrt(np.square(values).sum(axis=1) / moves),
        "peak": np.where(n > 2, ends, np.nan),
        "jitter": np.sqrt(np.square(np.diff(fill(X), axis=1)).sum(axis=1) / moves),
    }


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
