"""The report as one self-contained HTML file, in which all text is escaped.

Step 04 saves its part as `page.json`, and step 05 saves one for each cohort. Whichever runs last
puts them together, so neither repeats the other's work.
"""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from subpheno.data import group_names
from subpheno.report import Note, Page, Picture, Section, Table
from subpheno.report.style import DPI, group_palette
from subpheno.store.externals import outdated_inputs, read_externals
from subpheno.store.files import read_json
from subpheno.store.results import EXTERNAL, RESULTS
from subpheno.words import listing

PAGE = "page.json"
PNG_WIDTH_BYTES = slice(16, 20)  # where a PNG file states its width in pixels
# The class to rebuild for each "kind" in `page.json`.
CLASS_BY_KIND: dict[str, Any] = {
    "Page": Page,
    "Section": Section,
    "Picture": Picture,
    "Table": Table,
    "Note": Note,
    "cells": pd.DataFrame,
}


@dataclass(frozen=True)
class Numbered:
    """A figure or a table with its number.

    Attributes
    ----------
    block : Picture or Table
    number : str
        Such as "2", or "S1" in the supplement.
    png : Path
        The image file, if the block is a figure.
    """

    block: Picture | Table
    number: str
    png: Path

    @property
    def noun(self) -> str:
        return "Table" if isinstance(self.block, Table) else "Figure"

    @property
    def label(self) -> str:
        """The name in the text, such as "Figure 2" or "Table S1"."""
        return f"{self.noun} {self.number}"

    @property
    def stem(self) -> str:
        """The name of its exported files, such as "figure_2" or "table_s1"."""
        return f"{self.noun}_{self.number}".lower()

    @cached_property
    def image(self) -> tuple[str, float]:
        """The figure's data URI and its width in inches.

        The page scales each figure by that width, so that text is the same size in all of them.
        """
        content = self.png.read_bytes()
        uri = f"data:image/png;base64,{base64.b64encode(content).decode()}"
        width_in_pixels = int.from_bytes(content[PNG_WIDTH_BYTES])
        return uri, width_in_pixels / DPI


@dataclass(frozen=True)
class Layout:
    """A page in its final order: the findings, the methods, and then the supplement.

    Attributes
    ----------
    page : Page
    sections : list of tuple
        Each section that has something to show, and its blocks with figures and tables numbered.
    """

    page: Page
    sections: list[tuple[Section, list[str | Note | Numbered]]]

    @classmethod
    def of(cls, page: Page, folder: Path) -> "Layout":
        """Lay out a page whose figures are under `folder`. A figure with no file is left out."""
        names = dict(zip(group_names(page.k), page.group_names, strict=False))
        if page.glance:
            page = replace(page, glance=_with_group_names(page.glance, names))
        sections = list(page.sections)
        if page.methods:
            sections.append(Section("Methods", list(page.methods)))
        sections.sort(key=lambda section: section.supplement)

        counts = Counter[tuple[type, bool]]()
        laid_out = []
        for section in sections:
            prefix = "S" if section.supplement else ""
            blocks: list[str | Note | Numbered] = []
            for block in section.blocks:
                if isinstance(block, str | Note):
                    blocks.append(block)
                    continue
                if isinstance(block, Table):
                    block = _with_group_names(block, names)
                png = folder / section.folder / "figures" / f"{block.name}.png"
                if isinstance(block, Table) or png.exists():
                    series = (type(block), section.supplement)
                    counts[series] += 1
                    blocks.append(Numbered(block, f"{prefix}{counts[series]}", png))
            if blocks:
                laid_out.append((section, blocks))
        return cls(page, laid_out)

    def numbered(self, kind: type, supplement: bool) -> list[Any]:
        """List the `Numbered` pictures or tables of either the main text or the supplement."""
        selected = []
        for section, blocks in self.sections:
            if section.supplement != supplement:
                continue
            for item in blocks:
                if isinstance(item, Numbered) and isinstance(item.block, kind):
                    selected.append(item)
        return selected

    @property
    def checklist(self) -> list[list[str]]:
        """The page's checklist, with each {name} of a figure or table replaced by its label."""
        labels: dict[str, str] = defaultdict(lambda: "the supplement")
        for section, blocks in self.sections:
            if section.folder:  # It describes another cohort.
                continue
            for item in blocks:
                if isinstance(item, Numbered):
                    labels[item.block.name] = item.label
        return [[*item, where.format_map(labels)] for *item, where in self.page.checklist]

    def html(self) -> bytes:
        """Render the page."""
        environment = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["kind"] = lambda block: type(block).__name__
        template = environment.get_template("report.html")
        colours = group_palette(self.page.k)
        return template.render(page=self.page, sections=self.sections, colours=colours).encode()


def _with_group_names(table: Table, names: dict[str, str]) -> Table:
    """Add each group's name under its number, where that heads a column or fills a cell."""
    labels = {group: f"{group}\n{name}" for group, name in names.items()}
    cells = table.cells.rename(columns=labels).map(lambda cell: labels.get(cell, cell))
    return replace(table, cells=cells)


def pack(item: Any) -> Any:
    """Convert a page, or any part of it, to values that JSON can hold. Drawings are left out."""
    if isinstance(item, pd.DataFrame):
        return {"kind": "cells", "columns": list(item), "data": item.to_numpy().tolist()}
    if is_dataclass(item):
        packed = {"kind": type(item).__name__}
        for field in fields(item):
            if field.name != "drawing":
                packed[field.name] = pack(getattr(item, field.name))
        return packed
    if isinstance(item, list):
        return [pack(element) for element in item]
    return item


def unpack(item: Any) -> Any:
    """Rebuild what `pack` converted."""
    if isinstance(item, dict):
        arguments = {name: unpack(value) for name, value in item.items()}
        item_class = CLASS_BY_KIND[arguments.pop("kind")]
        return item_class(**arguments)
    if isinstance(item, list):
        return [unpack(element) for element in item]
    return item


def with_external_cohorts(page: Page, model_id: str) -> Page:
    """Add to a study's page the cohorts that step 05 assigned with the frozen model `model_id`."""
    for name, record in read_externals().items():
        if not record["described"]:  # The cohort has too few patients.
            continue
        folder = EXTERNAL / name
        changed = outdated_inputs(record, model_id)
        if not changed and (folder / PAGE).exists():
            external = unpack(read_json(folder / PAGE))
        else:
            external = _out_of_date_page(name, changed, page.k)
        relative_folder = folder.relative_to(RESULTS).as_posix()
        sections = [replace(section, folder=relative_folder) for section in external.sections]
        page = replace(
            page,
            sections=page.sections + sections,
            headline=f"{external.headline} {page.headline}".strip(),
            answers=page.answers + external.answers,
            methods=page.methods[:-1] + external.methods + page.methods[-1:],
        )
    return page


def _out_of_date_page(name: str, changed: list[str], k: int) -> Page:
    """Make the page that stands in for a cohort whose results are out of date."""
    reason = f", after a change in {listing(changed)}" if changed else ""
    note = Note(f"The results for {name} are out of date{reason}. Run 05_assign.py again.")
    section = Section(f"External cohort: {name}", [note], supplement=True)
    return Page(title="", subtitle="", k=k, sections=[section])
