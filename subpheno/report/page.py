"""The report: one page with nothing outside it. Every text is escaped."""

import base64
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined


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
class Lacking:
    """An analysis that the data do not allow, and what would."""

    text: str


Block = str | Picture | Table | Lacking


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
