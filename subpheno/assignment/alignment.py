"""Give a new cohort the features, units and time steps of a model."""

import math
import re
from dataclasses import replace

import numpy as np

from subpheno.arrays import pad_steps, values_without_codes
from subpheno.assignment.reference import MIN_COHORT
from subpheno.data import Cohort, Description, Lab
from subpheno.errors import InputError
from subpheno.units import conversion_factor
from subpheno.words import format_duration

DIVALENT_IONS = re.compile(r"(?i)calcium|magnesium|sul[fp]|\b(i?ca|mg)\b")


def align(
    cohort: Cohort,
    model: Description,
    n_steps: int,
    used: np.ndarray,
    rare: np.ndarray,
    labs: dict[str, Lab],
) -> tuple[Cohort, list[str]]:
    """Lay a cohort out as the model's study was.

    Parameters
    ----------
    cohort : Cohort
    model : Description
        The features, units and bin width of the model's study, as far as they are known.
    n_steps : int
    used, rare : ndarray of bool, shape (n_features,)
        Which of its features the model uses, and which its study hardly had. A problem with a rare
        feature is noted, and is never an error.
    labs : dict of Lab
        What is known of each measurement, for converting units.

    Returns
    -------
    cohort : Cohort
    notes : list of str
        What was converted, left out or found to be absent.
    """
    names = model.features or [f"feature {i + 1}" for i in range(len(used))]
    notes = _check_steps(cohort, model, n_steps)
    columns = _columns(cohort, model, len(used))
    X = cohort.X[:, :n_steps].astype(np.float32, copy=False)  # It is copied only if it must change.
    if not np.array_equal(columns, np.arange(X.shape[2])):
        X = X.take(columns, axis=2)
        X[:, :, columns < 0] = np.nan
    X = pad_steps(X, n_steps)

    for f in np.flatnonzero(columns >= 0):
        unit = cohort.units[columns[f]]
        wanted = model.units[f] if model.units else ""
        factor = unit_factor(unit, wanted, names[f], labs)
        if math.isclose(factor, 1):
            continue
        if not math.isnan(factor):
            notes.append(f"{names[f]} is in {unit}, so it was converted to {wanted}.")
        elif rare[f]:
            notes.append(f"{names[f]} is in {unit}, not {wanted}, so it is not used.")
        else:
            raise InputError(
                f"{names[f]} is in {unit}, but the model's is in {wanted}. Convert it, or correct "
                "the unit in the .json file."
            )
        codes = cohort.description.missing_codes.get(cohort.features[columns[f]])
        if np.may_share_memory(X, cohort.X):
            X = X.copy()
        X[:, :, f] = factor * values_without_codes(X[:, :, f].ravel(), codes).reshape(-1, n_steps)

    empty = np.asarray(np.isnan(X).all(axis=(0, 1)))
    absent = empty if len(X) >= MIN_COHORT else columns < 0  # a few patients may lack any feature
    _check_enough_features(names, needed=used & ~rare, absent=absent)
    if (empty & used).any():
        notes.append(
            "These variables are absent, and so count as unmeasured: "
            f"{_listed(names, empty & used)}."
        )
    extra = ~np.isin(np.arange(cohort.X.shape[2]), columns)
    if extra.any():
        notes.append(
            "These variables are not in the model, and so are not used: "
            f"{_listed(cohort.features, extra)}."
        )
    stated_codes = {
        name: cohort.description.missing_codes[cohort.features[column]]
        for name, column in zip(names, columns, strict=True)
        if column >= 0 and cohort.features[column] in cohort.description.missing_codes
    }
    description = replace(
        cohort.description,
        features=names,
        units=model.units,
        display_names=cohort.description.display_names | model.display_names,
        missing_codes=stated_codes,
    )
    return replace(cohort, X=X, description=description), notes


def unit_factor(given: str, wanted: str, name: str, labs: dict[str, Lab]) -> float:
    """The factor from one unit of a feature to another, or NaN. An unstated unit fits any.

    >>> unit_factor("mEq/L", "mmol/l", "Na", {}), unit_factor("mEq/L", "mmol/L", "iCa", {})
    (1.0, 0.5)
    """
    if not (given and wanted):
        return 1.0
    if "phos" in name.lower():
        charge = np.nan  # it depends on the pH
    elif DIVALENT_IONS.search(name):
        charge = 2
    else:
        charge = 1
    lab = labs.get(feature_key(name), Lab(charge=charge))
    return conversion_factor(given, replace(lab, unit=wanted))


def feature_key(name: str) -> str:
    """A name without its letter case and spacing, by which features are matched."""
    return "_".join(name.casefold().replace("_", " ").split())


def _check_enough_features(names: list[str], needed: np.ndarray, absent: np.ndarray) -> None:
    if (needed & absent).sum() > needed.sum() / 2:
        raise InputError(
            f"it has only {(needed & ~absent).sum()} of the model's {needed.sum()} labs, and at "
            f"least half are needed. It lacks {_listed(names, needed & absent)}. If it has them "
            "under other names, rename them in the .json file."
        )


def _columns(cohort: Cohort, model: Description, n_features: int) -> np.ndarray:
    """[F] the position of each of the model's features in the cohort, or -1."""
    if cohort.description.features and model.features:
        position = {feature_key(name): i for i, name in enumerate(cohort.features)}
        return np.array([position.get(feature_key(name), -1) for name in model.features])
    if cohort.X.shape[2] == n_features:
        return np.arange(n_features)
    remedy = "The model has no feature names, so give the same features in the same order."
    if model.features:
        remedy = (
            f'Name them in a .json file beside it, as {{"features": [...]}}. The model\'s are '
            f"{', '.join(model.features)}."
        )
    raise InputError(f"X is {cohort.X.shape}, but the model has {n_features} features. {remedy}")


def _check_steps(cohort: Cohort, model: Description, n_steps: int) -> list[str]:
    bin_hours = cohort.description.bin_hours
    given = cohort.X.shape[1]
    if bin_hours and model.bin_hours:
        if not np.isclose(bin_hours, model.bin_hours):
            raise InputError(
                f"its time steps are {format_duration(bin_hours)} wide, but the model's are "
                f"{format_duration(model.bin_hours)}. Build it again with --bin_hours "
                f"{model.bin_hours:g}."
            )
    elif given > n_steps or (given < n_steps and len(cohort.X) >= MIN_COHORT):
        raise InputError(
            f"X has {given} time steps but the model has {n_steps}, which suggests another bin "
            f"width. If the width is the same, cut X to {n_steps} steps or pad it with NaN."
        )
    if given > n_steps:
        return [f"Only the first {n_steps} of {given} time steps are used, as in the model."]
    if given < n_steps:
        return [
            f"Only {given} of the model's {n_steps} time steps are there; the rest count as "
            "unmeasured."
        ]
    return []


def _listed(names: list[str], chosen: np.ndarray) -> str:
    return ", ".join(names[f] for f in np.flatnonzero(chosen))
