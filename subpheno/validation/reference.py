"""What a study's labs look like, in aggregate, and whether new patients' labs are in its units."""

import re
from dataclasses import dataclass

import numpy as np

from subpheno.preprocess import Scaler, patient_means
from subpheno.schema.data import sample

COHORT = 50  # patients from which a batch is expected to look like a cohort
SAMPLE = 20_000
SPELLINGS = {
    "meq/l": "mmol/l",
    "iu/l": "u/l",
    "units/l": "u/l",
    "k/ul": "10^9/l",
    "k/mcl": "10^9/l",
    "10^3/ul": "10^9/l",
    "m/ul": "10^12/l",
    "m/mcl": "10^12/l",
    "sec": "s",
}


@dataclass(frozen=True)
class Reference:
    limits: np.ndarray  # [2, F] beyond every value of the study, and none of them
    quantiles: np.ndarray  # [3, F] 5%, 50% and 95% of patients' means
    covariance: np.ndarray  # [F, F] of patients' standardised means

    @classmethod
    def fit(cls, X: np.ndarray, scaler: Scaler) -> "Reference":
        low, high = (f.reduce(X, axis=(0, 1)).astype(float) for f in (np.fmin, np.fmax))
        limits = [
            [float(f"{v:.2g}") for v in side] for side in (low - abs(low) / 4, high + abs(high) / 4)
        ]
        means = patient_means(X[sample(np.arange(len(X)), SAMPLE)])
        quantiles = np.array([_quantiles(column, [0.05, 0.5, 0.95]) for column in means.T]).T
        z = np.nan_to_num(scaler.standardise(means)).astype(float)
        seen = (~np.isnan(means)).astype(float)
        lengths, axes = np.linalg.eigh(z.T @ z / (seen.T @ seen).clip(1))
        return cls(np.array(limits), quantiles, (axes * lengths.clip(0.05)) @ axes.T)

    def suspects(self, X: np.ndarray, scaler: Scaler) -> dict[int, float]:
        """Labs that seem to be in other units, with their medians.

        Either the median lies beyond all that the study saw or, in a cohort, it is extreme, off by
        a large factor, and not explained by the other labs (as it is in a cohort of the sickest).
        """
        means = patient_means(X[sample(np.arange(len(X)), SAMPLE)])
        median = np.array([_quantiles(column, [0.5])[0] for column in means.T])
        low, usual, high = self.quantiles
        beyond = (median < self.limits[0]) | (median > self.limits[1])
        extreme = ((median < low) & (median < usual / 1.8)) | (
            (median > high) & (median > usual * 1.8)
        )
        z = np.nan_to_num(scaler.standardise(median[None])[0])
        precision = np.linalg.inv(self.covariance)
        residual = abs(precision @ z) / np.sqrt(precision.diagonal())  # in its SDs
        unexplained = residual > 1.5
        many = (~np.isnan(means)).sum(axis=0) >= COHORT
        odd = (beyond | (many & extreme & unexplained & (low > 0))) & scaler.informative
        return {int(f): float(median[f]) for f in np.flatnonzero(odd)}


def same_unit(first: str, second: str) -> bool:
    """A unit that is not stated fits any.

    >>> same_unit("mEq/L", "mmol/l"), same_unit("mg/dL", "µmol/L")
    (True, False)
    """
    keys = [
        re.sub(r"\s|^x", "", unit.lower()).replace("µ", "u").replace("μ", "u")
        for unit in (first, second)
    ]
    return not all(keys) or len({SPELLINGS.get(key, key) for key in keys}) == 1


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    known = values[~np.isnan(values)].astype(float)
    return np.quantile(known, shares) if len(known) else np.full(len(shares), np.nan)
