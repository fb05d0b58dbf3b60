"""Lay new patients out as a frozen model's were, or say why that cannot be done."""

from dataclasses import replace

import numpy as np

from subpheno.schema.data import Cohort, Description
from subpheno.schema.errors import InputError
from subpheno.validation.reference import COHORT, same_unit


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
        if model.units and not same_unit(unit := cohort.units[column[f]], model.units[f]):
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


def _key(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


def _listed(names: list[str], which: np.ndarray) -> str:
    return ", ".join(name for name, chosen in zip(names, which, strict=True) if chosen)
