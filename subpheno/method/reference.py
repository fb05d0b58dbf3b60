"""What a study's labs look like in aggregate, and whether new patients' labs fit them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from subpheno.data import Cohort, Description, Lab, group_name
from subpheno.errors import InputError
from subpheno.method.preprocess import Scaler, patient_means
from subpheno.sampling import MAX_REFERENCE, sample
from subpheno.units import conversion

COHORT = 50  # patients from which a batch is expected to look like a cohort
SMALL_CELL = 10  # fewer patients than this could be told apart, so a shared summary leaves them out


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
        means = patient_means(X[sample(np.arange(len(X)), MAX_REFERENCE)])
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
        means = patient_means(X[sample(np.arange(len(X)), MAX_REFERENCE)])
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


def lab_medians(
    means: np.ndarray, labels: np.ndarray, k: int, features: Sequence[str]
) -> pd.DataFrame:
    """A row a group and lab: the `median` of patients' `means`, NaN in a small cell."""
    groups = pd.DataFrame(means).groupby(labels)
    median = groups.median().where(groups.count() >= SMALL_CELL).reindex(range(k))
    return pd.DataFrame(
        {
            "group": np.repeat([group_name(label) for label in range(k)], len(features)),
            "feature": list(features) * k,
            "median": median.to_numpy(float).ravel().round(5),
        }
    )


def align(
    cohort: Cohort, model: Description, steps: int, used: np.ndarray
) -> tuple[Cohort, list[str]]:
    """The cohort with the model's features and steps, and notes on what that took.

    `used` is [F]: which of its features the model makes use of.
    """
    names = model.features or [f"feature {i + 1}" for i in range(len(used))]
    notes = _check_steps(cohort, model, steps)
    column = _columns(cohort, model, len(used))
    X = np.full((len(cohort.X), steps, len(used)), np.nan, np.float32)
    for f in np.flatnonzero(column >= 0):
        series = cohort.X[:, :steps, column[f]]
        X[:, : series.shape[1], f] = series
        if model.units and not same_unit(unit := cohort.units[column[f]], model.units[f], names[f]):
            raise InputError(
                f"{names[f]} is in {unit}, but the model's is in {model.units[f]}. Convert it, or "
                "correct the unit in the .json file."
            )
    empty = np.isnan(X).all(axis=(0, 1))
    absent = (empty if len(X) >= COHORT else column < 0) & used  # a few patients may lack any lab
    if absent.sum() > used.sum() / 2:
        raise InputError(
            f"it has only {(used & ~absent).sum()} of the model's {used.sum()} labs, and at least "
            f"half are needed. It lacks {_listed(names, absent)}. If it has them under other "
            "names, rename them in the .json file."
        )
    if (empty & used).any():
        notes.append(f"Absent, so counted as unmeasured: {_listed(names, empty & used)}.")
    if (extra := ~np.isin(np.arange(cohort.X.shape[2]), column)).any():
        notes.append(f"Not in the model, so not used: {_listed(cohort.features, extra)}.")
    return replace(
        cohort, X=X, description=replace(cohort.description, features=names, units=model.units)
    ), notes


def check_units(
    cohort: Cohort, reference: Reference, scaler: Scaler, accepted: Sequence[str]
) -> None:
    suspects = [
        f"{cohort.features[f]} has a median of {median:.3g} against the model's "
        f"{reference.quantiles[1, f]:.3g} {cohort.units[f]}".strip()
        for f, median in reference.suspects(cohort.X, scaler).items()
        if cohort.features[f].casefold() not in {name.casefold() for name in accepted}
    ]
    if suspects:
        raise InputError(
            f"{'; '.join(suspects)}. That suggests other units, or features in another order. "
            "Convert the values or, if they are right, name the lab in --accept_shift."
        )


def _columns(cohort: Cohort, model: Description, n_features: int) -> np.ndarray:
    """[F] where each of the model's features is in the cohort, or -1."""
    if cohort.description.features and model.features:
        position = {_key(name): i for i, name in enumerate(cohort.features)}
        return np.array([position.get(_key(name), -1) for name in model.features])
    if cohort.X.shape[2] != n_features:
        remedy = (
            f'Name them in a .json file beside it, as {{"features": [...]}}. The model\'s are '
            f"{', '.join(model.features)}."
            if model.features
            else "The model has no feature names, so give the same features in the same order."
        )
        raise InputError(
            f"X is {cohort.X.shape}, but the model has {n_features} features. {remedy}"
        )
    return np.arange(n_features)


def _check_steps(cohort: Cohort, model: Description, steps: int) -> list[str]:
    own, given = cohort.description.bin_hours, cohort.X.shape[1]
    if own and model.bin_hours and not np.isclose(own, model.bin_hours):
        raise InputError(
            f"its time steps are {own:g} h wide, but the model's are {model.bin_hours:g} h. Build "
            f"it again with --bin_hours {model.bin_hours:g}."
        )
    if given == steps:
        return []
    if not (own and model.bin_hours) and (given > steps or len(cohort.X) >= COHORT):
        raise InputError(
            f"X has {given} time steps but the model has {steps}, which suggests another bin "
            f"width. If the width is the same, cut X to {steps} steps or pad it with NaN."
        )
    if given > steps:
        return [f"Only the first {steps} of {given} time steps are used, as in the model."]
    return [
        f"Only {given} of the model's {steps} time steps are there; the rest count as unmeasured."
    ]


def same_unit(first: str, second: str, name: str) -> bool:
    """A unit that is not stated fits any. An equivalent is a mole only for singly charged ions.

    >>> same_unit("mEq/L", "mmol/l", "sodium"), same_unit("mEq/L", "mmol/L", "Calcium")
    (True, False)
    """
    charge = 2 if re.search(r"(?i)calcium|magnesium|phosph|sul[fp]|\b(i?ca|mg)\b", name) else 1
    return not (first and second) or math.isclose(conversion(first, Lab(second, charge=charge)), 1)


def _key(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


def _listed(names: list[str], which: np.ndarray) -> str:
    return ", ".join(name for name, chosen in zip(names, which, strict=True) if chosen)


def _quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    known = values[~np.isnan(values)].astype(float)
    return np.quantile(known, shares) if len(known) else np.full(len(shares), np.nan)
