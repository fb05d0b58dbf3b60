"""What a study's labs look like in aggregate, and whether new patients' labs fit them."""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subpheno.arrays import pad_steps, values_without_codes
from subpheno.data import Cohort, Description, Lab
from subpheno.errors import InputError
from subpheno.method.preprocess import Scaler
from subpheno.patients import (
    SMALL_CELL,
    first_row_per_patient,
)
from subpheno.sampling import MAX_REFERENCE, sample
from subpheno.summaries import patient_means
from subpheno.units import conversion
from subpheno.words import duration

RARE, FAR_LESS = 0.05, 2  # a lab that the study hardly had; and so many times less often measured
COHORT = 50  # patients from which a batch is expected to look like a cohort


@dataclass(frozen=True)
class Reference:
    limits: np.ndarray  # [2, F] far beyond the study's tenth most extreme patient on each side
    quantiles: np.ndarray  # [3, F] 5%, 50% and 95% of patients' means
    covariance: np.ndarray  # [F, F] of patients' standardised means
    measured: np.ndarray | None = None  # [F] the share of patients who have each; not in format 1
    steps: np.ndarray | None = None  # [F] and of time steps

    @classmethod
    def fit(cls, X: np.ndarray, scaler: Scaler, patient: np.ndarray) -> "Reference":
        means = patient_means(X := X[sample(first_row_per_patient(patient), MAX_REFERENCE)])
        shown = (~np.isnan(means)).sum(axis=0) >= SMALL_CELL
        means = np.where(shown & scaler.informative, means, np.nan)
        factors = np.where(scaler.logged, np.exp(2 * scaler.scale.clip(0.8, 3)), 0)
        limits, quantiles = np.hsplit(np.array(list(map(_extent, means.T, factors))), [2])
        z = np.nan_to_num(scaler.standardise(means)).astype(float)
        seen = (~np.isnan(means)).astype(float)
        lengths, axes = np.linalg.eigh(z.T @ z / (seen.T @ seen).clip(1))
        shares = seen.mean(axis=0).round(2), (~np.isnan(X)).mean(axis=(0, 1)).round(2)
        return cls(limits.T, quantiles.T, (axes * lengths.clip(0.05)) @ axes.T, *shares)

    @property
    def rare(self) -> np.ndarray:
        """[F] the labs that the study hardly had, so that it says little of what they look like."""
        return np.isnan(self.quantiles[1]) | (self.measured is not None and self.measured < RARE)

    def suspects(self, X: np.ndarray, scaler: Scaler) -> dict[int, float]:
        """Labs that seem to be in other units, with their medians.

        Either the median lies beyond all that the study saw or, in a cohort, it is extreme, off by
        a large factor, and not explained by the other labs (as it is in a cohort of the sickest).
        """
        means = patient_means(X[sample(np.arange(len(X)), MAX_REFERENCE)])
        counts = (~np.isnan(means)).sum(axis=0)
        with warnings.catch_warnings(action="ignore"):  # of a lab that no one has
            median = np.nanmedian(means.astype(float), axis=0)
        low, usual, high = self.quantiles
        odd = (median < self.limits[0]) | (median > self.limits[1])
        extreme = ((median < low) & (median < usual / 1.8)) | (
            (median > high) & (median > usual * 1.8)
        )
        if (extreme := extreme & (counts >= COHORT) & (low > 0)).any():
            z = np.nan_to_num(scaler.standardise(median[None])[0])
            precision = np.linalg.inv(self.covariance)
            residual = abs(precision @ z) / np.sqrt(precision.diagonal())  # in its SDs
            odd |= extreme & (residual > 1.5)
        return {int(f): float(median[f]) for f in np.flatnonzero(odd & scaler.informative)}


def align(
    cohort: Cohort,
    model: Description,
    steps: int,
    used: np.ndarray,
    rare: np.ndarray,
    labs: dict[str, Lab],
) -> tuple[Cohort, list[str]]:
    """The cohort with the model's features and steps, and notes on what that took.

    `used` is [F]: which of its features the model makes use of. One that is `rare` in the study
    never stops it. Other units are converted, with what `labs` knows of each.
    """
    names = model.features or [f"feature {i + 1}" for i in range(len(used))]
    notes = _check_steps(cohort, model, steps)
    column = _columns(cohort, model, len(used))
    X = cohort.X[:, :steps].take(column, axis=2).astype(np.float32, copy=False)
    X[:, :, column < 0] = np.nan
    X = pad_steps(X, steps)
    for f in np.flatnonzero(column >= 0):
        unit, wanted = cohort.units[column[f]], model.units[f] if model.units else ""
        if math.isclose(factor := unit_factor(unit, wanted, names[f], labs), 1):
            continue
        if math.isnan(factor) and not rare[f]:
            raise InputError(
                f"{names[f]} is in {unit}, but the model's is in {wanted}. Convert it, or correct "
                "the unit in the .json file."
            )
        X[:, :, f] = factor * values_without_codes(X[:, :, f].ravel()).reshape(-1, steps)
        done = (
            f"so it was converted to {wanted}" if factor > 0 else f"not {wanted}, so it is not used"
        )
        notes.append(f"{names[f]} is in {unit}, {done}.")
    empty = np.isnan(X).all(axis=(0, 1))
    needed = used & ~rare
    absent = (empty if len(X) >= COHORT else column < 0) & needed  # a few may lack any lab
    if absent.sum() > needed.sum() / 2:
        raise InputError(
            f"it has only {(needed & ~absent).sum()} of the model's {needed.sum()} labs, and at "
            f"least half are needed. It lacks {_listed(names, absent)}. If it has them under other "
            "names, rename them in the .json file."
        )
    if (empty & used).any():
        notes.append(f"Absent, so counted as unmeasured: {_listed(names, empty & used)}.")
    if (extra := ~np.isin(np.arange(cohort.X.shape[2]), column)).any():
        notes.append(f"Not in the model, so not used: {_listed(cohort.features, extra)}.")
    return replace(
        cohort, X=X, description=replace(cohort.description, features=names, units=model.units)
    ), notes


def differences(
    cohort: Cohort, reference: Reference, scaler: Scaler, accepted: Sequence[str]
) -> list[str]:
    """Notes on how an aligned cohort differs from the study. Labs in other units are refused."""
    notes, refused, accepted = [], [], [name.casefold() for name in accepted]
    for f, median in reference.suspects(cohort.X, scaler).items():
        found = (
            f"{cohort.features[f]} has a median of {median:.3g} against the model's "
            f"{reference.quantiles[1, f]:.3g} {cohort.units[f]}".strip()
        )
        if cohort.features[f].casefold() in accepted:
            notes.append(
                f"{cohort.features[f]} looks like other units, and was accepted with "
                "--accept_shift."
            )
        elif reference.rare[f]:
            notes.append(
                f"{cohort.features[f]} is far from the study's values, but the study hardly had it."
            )
        else:
            refused.append(found)
    if refused:
        raise InputError(
            f"{'; '.join(refused)}. That suggests other units, or features in another order. "
            "Convert the values or, if they are right, name the lab in --accept_shift."
        )
    if reference.measured is not None and len(cohort.X) >= COHORT:
        shares = (~np.isnan(cohort.X)).any(axis=1).mean(axis=0)
        less = [
            f"{name} ({own:.0%} of patients against {theirs:.0%})"
            for name, own, theirs in zip(cohort.features, shares, reference.measured, strict=True)
            if 0 < own < min(theirs / FAR_LESS, theirs - 0.2)
        ]
        notes += [f"Measured far less often than in the study: {', '.join(less)}."] * bool(less)
    return notes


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
            f"its time steps are {duration(own)} wide, but the model's are "
            f"{duration(model.bin_hours)}. Build it again with --bin_hours {model.bin_hours:g}."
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


def unit_factor(given: str, wanted: str, name: str, labs: dict[str, Lab]) -> float:
    """NaN if it is not known. A unit that is not stated fits any.

    >>> unit_factor("mEq/L", "mmol/l", "Na", {}), unit_factor("mEq/L", "mmol/L", "iCa", {})
    (1.0, 0.5)
    """
    charge = 2 if re.search(r"(?i)calcium|magnesium|sul[fp]|\b(i?ca|mg)\b", name) else 1
    lab = labs.get(_key(name), Lab(charge=np.nan if "phos" in name.lower() else charge))
    return conversion(given, replace(lab, unit=wanted)) if given and wanted else 1.0


def _key(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


def _listed(names: list[str], which: np.ndarray) -> str:
    return ", ".join(name for name, chosen in zip(names, which, strict=True) if chosen)


def _extent(means: np.ndarray, factor: float) -> list[float]:
    """Two limits and three quantiles of one lab. None is an outlier's value, or follows from it."""
    known = np.sort(means[~np.isnan(means)]).astype(float)
    if not len(known):
        return [np.nan] * 5
    inward = min(SMALL_CELL - 1, (len(known) - 1) // 4)
    low, high = known[inward], known[-1 - inward]
    limits = [low - 3 * (high - low), high * factor if factor else high + 3 * (high - low)]
    limits[0] = max(limits[0], low / (factor or 5)) if known[0] > 0 else limits[0]
    share = max(0.05, inward / len(known))
    return [float(f"{v:.3g}") for v in (*limits, *np.quantile(known, [share, 0.5, 1 - share]))]
