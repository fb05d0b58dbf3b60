"""The clinical profile: what each group is like, and how far it lies from the other patients."""

import re

import numpy as np
import pandas as pd

from subpheno.schema.data import group_name

MAX_LEVELS = 12  # the commonest are listed and the rest are pooled
MIN_LEVEL = 3  # patients: a rarer text could name a person


def profile(variables: pd.DataFrame, labels: np.ndarray, k: int) -> pd.DataFrame:
    """A row a variable (or a level of one) and group, with "All" as the first group.

    Numbers get `median`, `q1` and `q3`, and categories `count` and `share` of those known. `smd` is
    the standardised mean difference between the group and all other patients.
    """
    members = {"All": np.ones(len(labels), bool)} | {group_name(g): labels == g for g in range(k)}
    rows = []
    for name, column in variables.items():
        for level, values in _levels(column).items():
            for group, inside in members.items():
                own = values[inside & ~np.isnan(values)]
                row = {
                    "variable": name,
                    "level": level,
                    "group": group,
                    "known": len(own),
                    "missing": inside.sum() - len(own),
                }
                if len(own) and level:
                    row |= {"count": own.sum(), "share": own.mean()}
                elif len(own):
                    row |= dict(
                        zip(
                            ("q1", "median", "q3"), np.quantile(own, [0.25, 0.5, 0.75]), strict=True
                        )
                    )
                rows.append(
                    row | {"smd": smd(own, values[~inside & ~np.isnan(values)], binary=bool(level))}
                )
    columns = [
        "variable",
        "level",
        "group",
        "known",
        "missing",
        "median",
        "q1",
        "q3",
        "count",
        "share",
        "smd",
    ]
    return pd.DataFrame(rows, columns=columns)


def smd(first: np.ndarray, second: np.ndarray, binary: bool = False) -> float:
    """The difference in means over the root of the mean variance (Austin 2009).

    >>> smd(np.array([1.0, 2, 3]), np.array([0.0, 1, 2]))
    1.0
    """
    if min(len(first), len(second)) < 2:
        return np.nan
    spread = np.sqrt((first.var(ddof=1 - binary) + second.var(ddof=1 - binary)) / 2)
    return float((first.mean() - second.mean()) / spread) if spread > 0 else np.nan


def is_identifier(column: pd.Series) -> bool:
    """Whether a covariate singles patients out, as a name or a record number does."""
    known = column.dropna()
    named = re.search(
        r"(?i)(^|[\W_])(id|mrn|ssn|name|patient|subject)$|(stay|record|patient|subject)id$",
        str(column.name),
    )
    if not pd.api.types.is_numeric_dtype(column):
        return bool(named) or known.nunique() > max(len(known) / 2, 2)
    return bool(named) or (
        known.is_unique and len(known) > 20 and (known % 1 == 0).all() and known.min() >= 10_000
    )


def _levels(column: pd.Series) -> dict[str, np.ndarray]:
    """A number as it is, under "", or an indicator for each level of a category."""
    known = column.notna().to_numpy()
    if pd.api.types.is_numeric_dtype(column):
        if str(column.name).startswith("kdigo_"):
            return {
                f"{stage}": np.where(known, column == stage, np.nan)
                for stage in range(4)
                if (column == stage).any()
            }
        yes_or_no = known.any() and column[known].isin((0, 1)).all()
        return {"yes" if yes_or_no else "": column.to_numpy(float)}
    counts = column.value_counts()
    listed = sorted(counts[counts >= MIN_LEVEL].index[:MAX_LEVELS])
    levels = {str(level): column == level for level in listed}
    if len(listed) < len(counts):
        levels["(others)"] = ~column.isin(listed)
    return {level: np.where(known, inside, np.nan) for level, inside in levels.items()}


def counts_by_group(levels: pd.Series, labels: np.ndarray) -> pd.DataFrame:
    """A row a `group` and `level` that some `patients` have."""
    pairs = pd.DataFrame({"label": labels, "level": levels.to_numpy()}).dropna()
    table = pairs.groupby(["label", "level"]).size().rename("patients").reset_index()
    return table.assign(group=table["label"].map(group_name))[["group", "level", "patients"]]
