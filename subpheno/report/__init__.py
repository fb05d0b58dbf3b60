"""The parts of a report. `page.py` numbers and renders them, and `manuscript.py` exports them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.words import NOT_ESTIMABLE, is_finite


@dataclass(frozen=True)
class Drawing:
    """A figure that is yet to be drawn, by `plot(numbers, **options)`.

    Attributes
    ----------
    name : str
        The name of the figure's files.
    plot : callable
        Returns a matplotlib figure.
    numbers : DataFrame
        All the data that the figure shows. It is saved with the figure as a CSV file.
    options : dict
        Further arguments of `plot`.
    summary : DataFrame or None
        What is saved in place of `numbers`, where that has a row for each patient.
    """

    name: str
    plot: Callable[..., Any]
    numbers: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)
    summary: pd.DataFrame | None = None


@dataclass(frozen=True)
class Picture:
    """A figure's place on the page. If it has no `drawing`, an earlier step drew the figure."""

    name: str
    title: str
    caption: str
    drawing: Drawing | None = None

    @classmethod
    def of(cls, drawing: Drawing, title: str, caption: str) -> "Picture":
        """Place a drawing on the page under the drawing's own name."""
        return cls(drawing.name, title, caption, drawing)


@dataclass(frozen=True)
class Table:
    """A table on the page.

    Attributes
    ----------
    cells : DataFrame of str
        A line break in a cell starts a second, smaller line.
    title, caption : str
    text_columns : int
        The number of leading columns that hold words rather than numbers.
    name : str
        The name by which other text refers to the table.
    """

    cells: pd.DataFrame
    title: str
    caption: str = ""
    text_columns: int = 1
    name: str = ""


@dataclass(frozen=True)
class Note:
    """A remark that qualifies a result, or explains why one is not shown."""

    text: str


Block = str | Picture | Table | Note  # A string is a paragraph.
Part = list[Block]


@dataclass(frozen=True)
class Section:
    """A run of blocks under one title.

    Attributes
    ----------
    title : str
    blocks : list of Block
    supplement : bool
        Whether the section belongs to the supplement.
    folder : str
        The folder that holds its `figures/`, relative to the page's own folder.
    """

    title: str
    blocks: Part
    supplement: bool = False
    folder: str = ""


@dataclass(frozen=True)
class Page:
    """The whole content of a report.

    Attributes
    ----------
    title, subtitle : str
    k : int
        The number of groups.
    sections : list of Section
    headline : str
        A weak or null result, which is shown first.
    warnings : list of str
    answers : list of list of str
        Each is a question, its answer in a word, and the reason.
    glance : Table or None
        The table that is shown before the sections.
    methods : list of str
        The paragraphs of the methods.
    checklist : list of list of str
        Each is a reporting item, what it asks for, and where it is answered.
    group_names : list of str
        The names that the user gave the groups, if any.
    """

    title: str
    subtitle: str
    k: int
    sections: list[Section]
    headline: str = ""
    warnings: list[str] = field(default_factory=list)
    answers: list[list[str]] = field(default_factory=list)
    glance: Table | None = None
    methods: list[str] = field(default_factory=list)
    checklist: list[list[str]] = field(default_factory=list)
    group_names: list[str] = field(default_factory=list)


def drawings_of(parts: Iterable[Part]) -> list[Drawing]:
    """Collect the figures in these parts that have yet to be drawn."""
    drawings = []
    for part in parts:
        for block in part:
            if isinstance(block, Picture) and block.drawing is not None:
                drawings.append(block.drawing)
    return drawings


def groups_table(
    table: pd.DataFrame,
    columns: dict[str, pd.DataFrame],
    outcome: Outcome,
    title: str,
    caption: str,
) -> Table:
    """Format the table of the groups' sizes and outcomes.

    Parameters
    ----------
    table : DataFrame
        A row for each group, with `group`, `size`, `share` and optionally `description`.
    columns : dict of DataFrame
        The results of `Outcome.table` to show, by heading. They are ignored with no outcome.
    outcome : Outcome
    title, caption : str
    """
    cells = {"Group": table["group"]}
    if "description" in table:
        cells["Distinguishing features"] = table["description"]
    text_columns = len(cells)
    cells["Patients"] = [f"{row.size:,.0f}\n{row.share:.0%}" for row in table.itertuples()]
    if outcome.present:
        wording = wording_of(outcome)
        for heading, outcomes in columns.items():
            cells[heading] = ["\n".join(wording.cell(row)) for row in outcomes.itertuples()]
    return Table(pd.DataFrame(cells), title, caption, text_columns)


def numbers_table(
    table: pd.DataFrame,
    columns: dict[str, tuple[str, str]],
    title: str,
    caption: str = "",
    text_columns: int = 1,
    missing: str = NOT_ESTIMABLE,
) -> Table:
    """Format some columns of a data frame as a `Table`.

    `columns` maps each column to show to its heading and its format specification. An empty
    specification is for a column of text. `missing` stands in place of NaN.
    """
    cells = {}
    for name, (heading, format_spec) in columns.items():
        cells[heading] = [_format_cell(value, format_spec, missing) for value in table[name]]
    return Table(pd.DataFrame(cells), title, caption, text_columns)


def _format_cell(value: Any, format_spec: str, missing: str) -> Any:
    """Format a number. With no specification, the value is returned as it is."""
    if not format_spec:
        return value
    return format(value, format_spec) if is_finite(value) else missing
