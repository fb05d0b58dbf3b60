"""The suppression of small counts, which every shared table, figure, sentence and model obeys.

No shared result shows that 1 to 9 patients have a characteristic, or lets that be worked out from
totals. The sizes of the groups and their numbers of outcome events are not suppressed.

- `pooled_levels` merges rare categories, so that their names never appear.
- `suppressed_cells` hides the small cells of a cross-table, and enough others to protect them.
- `rounded_counts` serves diagrams of flows, whose many totals would defeat that.
- `without_small_counts` is the last check on every table that is saved or drawn.
"""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from subpheno.patients import SMALL_CELL

SUPPRESSED = "suppressed"  # in place of a number
POOLED = "other categories"
RULE = (
    f"Counts of 1 to {SMALL_CELL - 1} patients with a characteristic are suppressed, as are the "
    "counts from which they could be derived and statistics based on so few patients. Rare "
    "categories are pooled. Group sizes and numbers of outcome events are not suppressed."
)
# The columns of shared tables that count the patients who have some characteristic or value.
COUNT_COLUMNS = (
    "count",
    "known",
    "missing",
    "measured",
    "at_risk",
    "treated",
    "controls",
    "adjusted_patients",
)
# Exclusions for these reasons concern follow-up and outcomes, and are not characteristics.
FOLLOW_UP_EXCLUSION = re.compile(r"Had the outcome|Left follow-up|Died or left|Outcome|No measure")


def is_small(counts: Any) -> Any:
    """Mark the counts from 1 to 9."""
    return (counts > 0) & (counts < SMALL_CELL)


def format_patient_count(n: float) -> str:
    """Format a number of patients, or say only that it is small.

    >>> [format_patient_count(n) for n in (0, 3, 1200, np.nan)]
    ['0', '<10', '1,200', '<10']
    """
    return f"<{SMALL_CELL}" if np.isnan(n) or is_small(n) else f"{n:,.0f}"


def without_small_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Blank the small values in the `COUNT_COLUMNS` of a table."""
    counts = table.filter(COUNT_COLUMNS).select_dtypes("number")
    small = is_small(counts) & (counts % 1 == 0)  # A column of shares may have such a name too.
    names = [name for name in counts if small[name].any() and counts[name].max() > 1]
    return table.assign(**{name: table[name].mask(small[name]) for name in names})


def rounded_counts(counts: pd.Series) -> pd.Series:
    """Round counts to the nearest 10."""
    return (counts + SMALL_CELL // 2) // SMALL_CELL * SMALL_CELL


def _patients_by_level(column: pd.Series, patient: np.ndarray) -> pd.Series:
    return pd.Series(patient).groupby(column.to_numpy()).nunique()


def common_levels(column: pd.Series, patient: np.ndarray) -> list[Any]:
    """Return the values of a column that enough patients have, in sorted order."""
    n_patients = _patients_by_level(column, patient)
    return list(n_patients.index[n_patients >= SMALL_CELL])


def pooled_levels(column: pd.Series, patient: np.ndarray, max_levels: int = 12) -> pd.Categorical:
    """Return a column as categories with enough patients each, of which the last may be a pool.

    If the rare values together are still too few, the least common of the others joins them.

    >>> column = pd.Series(["a"] * 30 + ["b"] * 20 + ["c"] * 12 + ["rare"])
    >>> pooled_levels(column, np.arange(63)).value_counts().to_dict()
    {'a': 30, 'b': 20, 'other categories': 13}
    """
    n_patients = _patients_by_level(column, patient).sort_values(ascending=False, kind="stable")
    named = list(n_patients.index[n_patients >= SMALL_CELL][:max_levels])
    is_pooled = column.notna() & ~column.isin(named)
    if is_small(len(pd.unique(patient[is_pooled.to_numpy()]))):
        named = named[:-1]
        is_pooled = column.notna() & ~column.isin(named)
    names = {value: value if isinstance(value, str) else f"{value:g}" for value in sorted(named)}
    categories = [*names.values(), POOLED] if is_pooled.any() else list(names.values())
    values = column.astype(object).map(names).astype(object).mask(is_pooled, POOLED)
    return pd.Categorical(values, list(dict.fromkeys(categories)))


def suppressed_cells(
    level: np.ndarray, group: np.ndarray, patient: np.ndarray, n_levels: int, k: int
) -> np.ndarray:
    """Choose the cells to hide in the [n_levels, k] table of two codes, whose margins are shown.

    A negative code belongs to no cell. Cells are measured in distinct patients.
    """
    rows = pd.DataFrame({"level": level, "group": group, "patient": patient})
    rows = rows[(rows["level"] >= 0) & (rows["group"] >= 0)].drop_duplicates()
    counts = np.zeros((n_levels, k), int)
    np.add.at(counts, (rows["level"], rows["group"]), 1)
    return suppress(counts)


def suppress(counts: np.ndarray) -> np.ndarray:
    """Mark the small cells of a table, and the further cells that must be hidden to protect them.

    Cells are added until the margins determine no hidden cell, and the hidden cells of no row or
    column add up to a small count.

    >>> suppress(np.array([[3, 40, 60], [50, 20, 0], [70, 80, 90]])).astype(int)
    array([[1, 1, 0],
           [1, 1, 0],
           [0, 0, 0]])
    """
    hidden = is_small(counts)
    while (candidates := _protecting_cells(counts, hidden)).any():
        # An empty cell protects little, since no count can be negative. It is the last resort.
        cost = np.where(counts > 0, counts, counts.max() + 1).astype(float)
        closes_a_cycle = hidden.any(axis=1, keepdims=True) & hidden.any(axis=0)
        cost[~closes_a_cycle] += 0.5
        cheapest = np.where(candidates, cost, np.inf).argmin()
        hidden[np.unravel_index(cheapest, counts.shape)] = True
    return hidden


def _protecting_cells(counts: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Mark the shown cells that share a row or a column with a hidden cell that is exposed."""
    hidden_counts = np.where(hidden, counts, 0)
    for axis in (1, 0):
        is_exposed = hidden.sum(axis, keepdims=True) == 1
        is_exposed |= is_small(hidden_counts.sum(axis, keepdims=True))
        if (is_exposed & ~hidden).any():
            return is_exposed & ~hidden
    for row, column in np.argwhere(hidden):
        in_line = np.zeros_like(hidden)
        in_line[row] = in_line[:, column] = True
        if _is_determined(hidden, row, column) and (in_line & ~hidden).any():
            return in_line & ~hidden
    return np.zeros_like(hidden)


def _is_determined(hidden: np.ndarray, row: int, column: int) -> bool:
    """Whether the margins fix a hidden cell, which they do unless hidden cells form a cycle."""
    others = hidden.copy()
    others[row, column] = False
    graph = sparse.block_array([[None, others], [others.T, None]])
    _, component = connected_components(graph, directed=False)
    return bool(component[row] != component[len(hidden) + column])


def pooled_exclusions(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Merge the steps of an attrition table that exclude a few patients for a characteristic.

    They become one last step that names no reason, and the numbers remaining are recomputed.
    """
    if not steps:
        return []
    source, *exclusions = steps
    shown = []
    n_pooled = 0
    for step in exclusions:
        if is_small(step["excluded"]) and not FOLLOW_UP_EXCLUSION.match(step["step"]):
            n_pooled += step["excluded"]
        else:
            shown.append(step)
    if not n_pooled:
        return steps
    shown.append({"step": "Other reasons", "excluded": n_pooled})
    remaining = source["remaining"] - np.cumsum([step["excluded"] for step in shown])
    return [
        source,
        *(step | {"remaining": int(n)} for step, n in zip(shown, remaining, strict=True)),
    ]
