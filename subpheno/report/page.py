"""The page: one file with nothing outside it, in which every text is escaped.

Step 04 saves its part as `page.json`, and step 05 one for each cohort. Whichever runs last puts
them together, so neither repeats the other's work.
"""

import base64
from collections import Counter, defaultdict
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from subpheno.report import Note, Page, Picture, Section, Table
from subpheno.report.style import group_palette
from subpheno.store.files import read_json
from subpheno.store.results import EXTERNAL, RESULTS, read_externals

PAGE = "page.json"
KINDS = {kind.__name__: kind for kind in (Page, Section, Picture, Table, Note)}


@dataclass(frozen=True)
class Numbered:
    """A figure or a table under its label, such as "Figure 2" or "Table S1"."""

    label: str
    block: Picture | Table
    png: Path

    @property
    def stem(self) -> str:
        return self.label.lower().replace(" ", "_")

    @cached_property
    def image(self) -> tuple[str, float]:
        """Its address, and the inches that it was drawn for: type is then alike in every figure."""
        content = self.png.read_bytes()
        uri = f"data:image/png;base64,{base64.b64encode(content).decode()}"
        return uri, int.from_bytes(content[16:20]) / 300


@dataclass(frozen=True)
class Layout:
    """A page in its final order: the findings, the methods, and then the supplement."""

    page: Page
    sections: list[tuple[Section, list[str | Note | Numbered]]]

    @classmethod
    def of(cls, page: Page, folder: Path) -> "Layout":
        methods = [Section("Methods", [*page.methods])] if page.methods else []
        counts, sections = Counter[str](), []
        for section in sorted([*page.sections, *methods], key=lambda section: section.supplement):
            placed: list[str | Note | Numbered] = []
            for block in section.blocks:
                if isinstance(block, str | Note):
                    placed.append(block)
                    continue
                png = folder / section.folder / "figures" / f"{block.name}.png"
                if isinstance(block, Table) or png.exists():
                    series = "Table " if isinstance(block, Table) else "Figure "
                    counts[series := series + "S" * section.supplement] += 1
                    placed.append(Numbered(f"{series}{counts[series]}", block, png))
            sections += [(section, placed)] * bool(placed)
        return cls(page, sections)

    def numbered(self, kind: type, supplement: bool) -> list[Any]:
        placed = (b for s, blocks in self.sections if s.supplement == supplement for b in blocks)
        return [b for b in placed if isinstance(b, Numbered) and isinstance(b.block, kind)]

    @property
    def checklist(self) -> list[list[str]]:
        """With each {name} of a figure or table as its label."""
        labels: dict[str, str] = defaultdict(lambda: "the supplement")
        for section, blocks in self.sections:
            own = (b for b in blocks if isinstance(b, Numbered) and not section.folder)
            labels |= {b.block.name: b.label for b in own}
        return [[*asked, where.format_map(labels)] for *asked, where in self.page.checklist]

    def html(self) -> bytes:
        environment = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["kind"] = lambda block: type(block).__name__
        template, colours = environment.get_template("report.html"), group_palette(self.page.k)
        return template.render(page=self.page, sections=self.sections, colours=colours).encode()


def pack(item: Any) -> Any:
    """A page as plain values."""
    if isinstance(item, pd.DataFrame):
        return {"kind": "cells", "columns": list(item), "data": item.to_numpy().tolist()}
    if is_dataclass(item):
        kept = (field.name for field in fields(item) if field.name != "drawing")
        return {"kind": type(item).__name__} | {name: pack(getattr(item, name)) for name in kept}
    return list(map(pack, item)) if isinstance(item, list) else item


def unpack(item: Any) -> Any:
    if isinstance(item, dict):
        given = {name: unpack(value) for name, value in item.items()}
        return (KINDS | {"cells": pd.DataFrame})[given.pop("kind")](**given)
    return list(map(unpack, item)) if isinstance(item, list) else item


def with_cohorts(page: Page, model: str) -> Page:
    """The study's page, with the cohorts that its frozen model has assigned."""
    for name, record in read_externals().items():
        if record.get("described") is False:  # too few patients
            continue
        if record["model"] != model or not (EXTERNAL / name / PAGE).exists():
            note = Note(
                f"{name}: not shown, as its results are out of date. Run 05_assign.py again."
            )
            added = Page("", "", page.k, [Section(f"Other patients: {name}", [note], True)])
        else:
            added = unpack(read_json(EXTERNAL / name / PAGE))
        folder = (EXTERNAL / name).relative_to(RESULTS).as_posix()
        page = replace(
            page,
            sections=page.sections + [replace(s, folder=folder) for s in added.sections],
            answers=page.answers + added.answers,
            methods=page.methods[:-1] + added.methods + page.methods[-1:],
        )
    return page
