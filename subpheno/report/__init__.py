"""What a report is made of. `page.py` numbers and renders it, and `manuscript.py` exports it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.words import NOT_ESTIMABLE, known


@dataclass(frozen=True)
class Drawing:
    """`plot(numbers, **options)` is the figure, so the CSV saved with it is all that it shows.

    Where `numbers` has a row a patient, `summary` is saved in its place.
    """

    name: str
    plot: Callable[..., Any]
    numbers: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)
    summary: pd.DataFrame | None = None


@dataclass(frozen=True)
class Picture:
    """A figure's place on the page. Without a `drawing`, an earlier step drew it."""

    name: str
    title: str
    caption: str
    drawing: Drawing | None = None

    @classmethod
    def of(cls, drawing: Drawing, title: str, caption: str) -> "Picture":
        return cls(drawing.name, title, caption, drawing)


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # of text; a line break starts a second, smaller line
    title: str
    caption: str = ""
    text_columns: int = 1  # the leading columns that hold words and not numbers
    name: str = ""  # by which other text refers to it


@dataclass(frozen=True)
class Note:
    """What qualifies a result, or why one is not shown."""

    text: str


Block = str | Picture | Table | Note
Part = list[Block]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Part
    supplement: bool = False
    folder: str = ""  # of its figures, within the page's own


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    k: int
    sections: list[Section]
    headline: str = ""  # a weak or null result
    warnings: list[str] = field(default_factory=list)
    answers: list[list[str]] = field(default_factory=list)  # question, answer in a word, and why
    glance: Table | None = None
    methods: list[str] = field(default_factory=list)
    checklist: list[list[str]] = field(default_factory=list)  # item, what it asks, and where


def drawings_of(parts: Iterable[Part]) -> list[Drawing]:
    return [b.drawing for part in parts for b in part if isinstance(b, Picture) and b.drawing]


def groups_table(
    table: pd.DataFrame,
    columns: dict[str, pd.DataFrame],
    outcome: Outcome,
    title: str,
    caption: str,
) -> Table:
    """`columns` has the outcomes to show, by heading."""
    cells = {"Group": table["group"]}
    if "description" in table:
        cells["What sets it apart (group median)"] = table["description"]
    cells["Patients"] = [f"{row.size:,.0f}\n{row.share:.0%}" for row in table.itertuples()]
    for heading, rows in columns.items() if outcome.present else ():
        cells[heading] = ["\n".join(wording_of(outcome).cell(row)) for row in rows.itertuples()]
    return Table(pd.DataFrame(cells), title, caption, 1 + ("description" in table))


def numbers_table(
    table: pd.DataFrame,
    columns: dict[str, tuple[str, str]],
    title: str,
    caption: str = "",
    text_columns: int = 1,
) -> Table:
    """`columns` gives each column's heading and format; an empty format is for text."""
    cells = {
        heading: [
            cell if not form else format(cell, form) if known(cell) else NOT_ESTIMABLE
            for cell in table[name]
        ]
        for name, (heading, form) in columns.items()
    }
    return Table(pd.DataFrame(cells), title, caption, text_columns)
