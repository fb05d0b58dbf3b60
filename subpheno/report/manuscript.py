"""`results/report.html` and `results/manuscript/`, from the parts that steps 04 and 05 saved."""

import io
import logging
import re
from typing import Any

import pandas as pd
from docx import Document
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Cm, Pt

from subpheno.data import SYNTHETIC
from subpheno.report import Picture, Table
from subpheno.report.checklist import CHECKLIST_SOURCE
from subpheno.report.page import PAGE, Layout, Numbered, unpack, with_cohorts
from subpheno.store.files import lock, read_json, write_bytes
from subpheno.store.results import INTERPRETATION, REPORT, RESULTS, RUNNING, publishing

log = logging.getLogger(__name__)
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")  # which XML cannot hold


def publish_report() -> None:
    with lock(RUNNING):  # calls of step 05 may overlap
        record = read_json(INTERPRETATION)
        page = with_cohorts(unpack(read_json(RESULTS / PAGE)), record["inputs"])
        layout, stamp = Layout.of(page, RESULTS), [f"{SYNTHETIC}."] * record["synthetic"]
        with publishing(REPORT, record["synthetic"]) as outputs:
            write_bytes(outputs.path("report.html"), layout.html())
            tables = layout.numbered(Table, supplement=False)
            for table in tables:
                outputs.table(f"manuscript/{table.stem}.csv", one_line(table.block.cells))
            figures = [*layout.numbered(Picture, False), *layout.numbered(Picture, True)]
            files = {
                f"{figure.stem}{suffix}": figure.png.with_suffix(suffix).read_bytes()
                for figure in figures
                for suffix in (".png", ".pdf")
            }
            files["tables.docx"] = word_tables(tables, stamp)
            files["legends.md"] = _legends(figures, stamp).encode()
            files["methods.md"] = _methods(layout, stamp).encode()
            for name, content in files.items():
                write_bytes(outputs.path(f"manuscript/{name}"), content)
    log.info(f"The report: {(RESULTS / 'report.html').resolve()}")


def one_line(cells: pd.DataFrame) -> pd.DataFrame:
    """
    >>> one_line(pd.DataFrame({"": ["7\\n5 to 9", "7 (5 to 9)\\n20 patients"]})).iloc[:, 0].tolist()
    ['7 (5 to 9)', '7 (5 to 9); 20 patients']
    """

    def joined(text: str) -> str:
        first, *rest = text.split("\n")
        return (
            "; ".join([first, *rest])
            if "(" in first or not rest
            else f"{first} ({'; '.join(rest)})"
        )

    return cells.map(joined).rename(columns=joined)


def word_tables(tables: list[Numbered], stamp: list[str]) -> bytes:
    """A table a page, with the three rules of a journal's table."""
    document, file = Document(), io.BytesIO()
    page, normal = document.sections[0], document.styles["Normal"]
    page.orientation, page.page_width, page.page_height = WD_ORIENT.LANDSCAPE, Cm(29.7), Cm(21)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(2)
    normal.font.name, normal.font.size, normal.paragraph_format.space_after = "Arial", Pt(9), Pt(2)
    document.core_properties.author = document.core_properties.comments = ""
    for i, numbered in enumerate(tables):
        block: Any = numbered.block
        title, cells = document.add_paragraph(), one_line(block.cells)
        title.add_run(_xml(f"{numbered.label}. {block.title}")).bold = True
        title.paragraph_format.page_break_before = i > 0
        table = document.add_table(0, cells.shape[1], "Light Shading")
        table.autofit = False
        lengths = cells.map(len).max().clip(8, 45).to_numpy()
        for column, length in zip(table.columns, lengths, strict=True):
            column.width = Cm(25.7 * length / lengths.sum())
        look = table._tbl.tblPr.find(qn("w:tblLook"))
        for name, value in {"val": "0620", "firstColumn": "0", "noHBand": "1"}.items():
            look.set(qn(f"w:{name}"), value)
        for texts in (cells.columns, *cells.to_numpy()):
            for position, (cell, text) in enumerate(zip(table.add_row().cells, texts, strict=True)):
                cell.text = _xml(text)
                if position >= block.text_columns:
                    cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT
        table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # on every page
        document.add_paragraph(
            _xml(" ".join([block.caption, *stamp]))
        ).paragraph_format.space_before = Pt(6)
    document.save(file)
    return file.getvalue()


def _xml(text: str) -> str:
    return CONTROLS.sub(" ", text)


def _markdown(text: str) -> str:
    r"""Text that stays text.

    >>> print(_markdown("<b>*a*</b> [x](y), p < 0.05"))
    \<b>\*a\*\</b> \[x\](y), p < 0.05
    """
    return re.sub(r"[\\`*_\[\]|$&~]|<(?! )|^[#>+-]", r"\\\g<0>", " ".join(text.split()))


def _legends(figures: list[Numbered], stamp: list[str]) -> str:
    legends = [
        f"**{f.label}. {_markdown(f.block.title)}.** {_markdown(f.block.caption)}" for f in figures
    ]
    return "\n\n".join(["# Figure legends", *stamp, *legends]) + "\n"


def _methods(layout: Layout, stamp: list[str]) -> str:
    rows = [["Item", "What to report", "Where it is answered"], ["---"] * 3]
    rows += [list(map(_markdown, row)) for row in layout.checklist]
    parts = [
        "# Methods",
        *stamp,
        *map(_markdown, layout.page.methods),
        "# Reporting checklist",
        CHECKLIST_SOURCE,
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
    ]
    return "\n\n".join(parts) + "\n"
