"""The report: one page with nothing outside it. Every text is escaped."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from subpheno.report.words import NOT_ESTIMABLE, known, outcomes


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str

    @property
    def uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()

    @property
    def inches(self) -> float:
        """The width that it was drawn for, so that type is the same size in every figure."""
        return int.from_bytes(self.png[16:20]) / 300


@dataclass(frozen=True)
class Table:
    cells: pd.DataFrame  # of text; a line break starts a second, smaller line
    caption: str = ""
    text_columns: int = 1  # the leading columns that hold words and not numbers


@dataclass(frozen=True)
class Note:
    """Why something is not shown, and what would show it."""

    text: str


Block = str | Picture | Table | Note


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)


def render_page(sections: list[Section], **answer: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    return environment.get_template("report.html").render(sections=sections, **answer)


def groups_table(table: pd.DataFrame, columns: dict[str, pd.DataFrame], matched: bool) -> Table:
    """`columns` has the outcomes to show, by heading."""
    cells = {"Group": table["group"]}
    if "description" in table:
        cells["What sets it apart (group median)"] = table["description"]
    cells["Patients"] = [f"{row.size:,}\n{row.share:.0%}" for row in table.itertuples()]
    for heading, rates in columns.items():
        if rates["patients"].any():
            cells[heading] = ["\n".join(outcomes(row, matched)) for row in rates.itertuples()]
    return Table(pd.DataFrame(cells), text_columns=1 + ("description" in table))


def numbers_table(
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
