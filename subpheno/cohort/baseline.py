"""Covariates as inputs to the grouping. Each becomes features that are constant over time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from subpheno.cohort.reading.formats import column_key
from subpheno.data import Cohort
from subpheno.errors import InputError
from subpheno.patients import SMALL_CELL

NOT_FEATURES = ["id", "patient", "treatment", "split", "set_id"]
MAX_LEVELS = 20
LEVEL_SEPARATOR = ": "  # as in the feature "sex: M"


def add_baseline_features(cohort: Cohort, covariates: Sequence[str]) -> Cohort:
    """Make covariates into features. They stay in the table too."""
    names = baseline_feature_names(cohort.table, covariates)
    for name in names:
        if name.casefold() in map(str.casefold, cohort.features):
            raise InputError(f"--baseline_features {name!r} is a feature already. Leave it out.")
    values = [baseline_values(cohort.table, name) for name in names]
    X = with_baseline_features(cohort.X, [column for column in values if column is not None])
    description = replace(
        cohort.description,
        features=[*cohort.features, *names],
        units=[*cohort.units, *("years" if name == "age" else "" for name in names)],
        baseline_features=names,
    )
    return replace(cohort, X=X, description=description)


def baseline_feature_names(table: pd.DataFrame, covariates: Sequence[str]) -> list[str]:
    """Name the features that stand for covariates.

    A number is one feature, and so are two categories. Of more, each is a feature of 1 and 0,
    unless it is too rare to be reported.

    >>> table = pd.DataFrame({"age": range(40), "sex": ["F", "M"] * 20})
    >>> baseline_feature_names(table, ["Age", "sex"])
    ['age', 'sex: M']
    """
    names = []
    for covariate in covariates:
        column = _find_column(table, covariate)
        if column is None or column.name in NOT_FEATURES:
            usable = table.columns.difference(NOT_FEATURES)
            raise InputError(
                f"--baseline_features {covariate!r} is not a covariate that can be a feature. "
                f"Choose from {', '.join(usable) or 'none'}."
            )
        if pd.api.types.is_numeric_dtype(column):
            names.append(str(column.name))
            continue
        sizes = column.value_counts().sort_index()
        if len(sizes) > MAX_LEVELS:
            raise InputError(
                f"--baseline_features {covariate!r} has {len(sizes):,} categories, and the limit "
                f"is {MAX_LEVELS}. Merge some, or leave it out."
            )
        levels = sizes.index[sizes >= SMALL_CELL]
        if len(levels) == 2:
            levels = levels[1:]
        names += [f"{column.name}{LEVEL_SEPARATOR}{level}" for level in levels]
    return list(dict.fromkeys(names))


def covariate_of(feature: str) -> str:
    """Return the covariate that a baseline feature stands for."""
    return feature.partition(LEVEL_SEPARATOR)[0]


def baseline_values(table: pd.DataFrame, feature: str) -> np.ndarray | None:
    """Compute a baseline feature from a table of covariates, or return None if it cannot be."""
    covariate, _, level = feature.partition(LEVEL_SEPARATOR)
    column = _find_column(table, covariate)
    if column is None:
        return None
    if not level:
        return column.to_numpy(float) if pd.api.types.is_numeric_dtype(column) else None
    has_level = column.astype("str").str.casefold() == level.casefold()
    if not has_level.any() and column.nunique() > 1:  # The categories are spelled another way.
        return None
    return np.where(column.isna(), np.nan, has_level)


def with_baseline_features(X: np.ndarray, values: Sequence[np.ndarray]) -> np.ndarray:
    """Append features to an [N, T, F] array, each with its [N] values at every time step."""
    if not len(values):
        return X
    constant = np.column_stack(values).astype(X.dtype)[:, None, :]
    return np.concatenate([X, np.repeat(constant, X.shape[1], axis=1)], axis=2)


def _find_column(table: pd.DataFrame, name: str) -> pd.Series | None:
    if name in table:
        return table[name]
    key = column_key(name).replace("gender", "sex")
    return next(
        (table[own] for own in table if column_key(own).replace("gender", "sex") == key), None
    )
