"""Tables of numbers to tables of words."""

from typing import Any

import pandas as pd

from subpheno.report.page import Table
from subpheno.report.words import (
    NOT_ESTIMABLE,
    amount,
    known,
    number,
    outcomes,
    sentence_case,
    with_interval,
)

NOTABLE = 0.4  # standard deviations from the cohort, for a lab to enter a group's description


def describe(contrasts: pd.DataFrame, units: dict[str, str]) -> str:
    """One group's rows of the contrasts table, in a line."""
    rows = contrasts.dropna(subset="contrast")
    if rows.empty:
        return "Too few patients to describe"
    rows = rows[rows["contrast"].abs() >= NOTABLE].sort_values("contrast", key=abs, ascending=False)
    parts = []
    for row in rows.head(3).itertuples():
        value = f" ({amount(row.median, units[row.feature])})" if known(row.median) else ""
        parts.append(f"{'higher' if row.contrast > 0 else 'lower'} {row.feature}{value}")
    line = ", ".join(parts) or "close to the cohort's average in every lab"
    return sentence_case(line)


def groups(table: pd.DataFrame, heading: str, matched: bool) -> Table:
    cells = {"Group": table["group"]}
    if "description" in table:
        cells["What sets it apart (group median)"] = table["description"]
    cells["Patients"] = [f"{row.size:,}\n{row.share:.0%}" for row in table.itertuples()]
    if table["patients"].any():
        cells[heading] = ["\n".join(outcomes(row, matched)) for row in table.itertuples()]
    return Table(pd.DataFrame(cells), text_columns=1 + ("description" in table))


def attrition(steps: list[dict[str, Any]]) -> Table:
    rows = [
        (s["step"], _count(s["excluded"]) if i else "", _count(s["remaining"]))
        for i, s in enumerate(steps)
    ]
    return Table(pd.DataFrame(rows, columns=["", "Excluded", "Remaining"]))


def counts(reasons: dict[str, int]) -> Table:
    rows = [(sentence_case(reason), _count(n)) for reason, n in reasons.items()]
    return Table(pd.DataFrame(rows, columns=["While reading the source", "Number"]))


def profile(table: pd.DataFrame, caption: str) -> Table:
    rows = []
    for (variable, level), cells in table.groupby(["variable", "level"], sort=False):
        name = f"{variable}: {level}" if level not in ("", "yes") else variable
        missing = cells["missing"].iloc[0]
        row = {"": name + (f"\n{missing:,} missing" if missing else "")}
        row |= {cell.group: _summary(cell) for cell in cells.itertuples()}
        largest = cells["smd"].abs().max()
        rows.append(row | {"SMD": f"{largest:.2f}" if known(largest) else "n/e"})
    return Table(pd.DataFrame(rows), caption)


def _summary(cell: Any) -> str:
    if not cell.known:
        return "n/e"
    if cell.level:
        return f"{cell.count:,.0f} ({cell.share:.0%})"
    return f"{number(cell.median)}\n{number(cell.q1)} to {number(cell.q3)}"


def numbers(
    table: pd.DataFrame, columns: dict[str, tuple[str, str]], caption: str, text_columns: int = 1
) -> Table:
    """`columns` gives each column's heading and format; an empty format is for text."""
    cells = {
        heading: [
            cell if not form else format(cell, form) if known(cell) else NOT_ESTIMABLE
            for cell in table[name]
        ]
        for name, (heading, form) in columns.items()
    }
    return Table(pd.DataFrame(cells), caption, text_columns)


def baselines(rows: list[dict[str, Any]], caption: str) -> Table:
    cells = [
        (
            row["method"],
            f"{row['patients']:,}",
            *(
                with_interval(row[n], row[f"{n}_low"], row[f"{n}_high"], ".3f")
                for n in ("auroc", "lab_r2")
            ),
        )
        for row in rows
    ]
    return Table(
        pd.DataFrame(cells, columns=["", "Test patients", "Group AUROC", "Lab R²"]), caption
    )


def _count(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
