"""Writing `results/report.html` and `results/manuscript/` from what steps 04 and 05 saved.

Throughout, `notices` are the sentences that every exported file must carry, such as that the data
are synthetic.
"""

import io
import logging
import re
from collections.abc import Iterable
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
from subpheno.report.page import PAGE, Layout, Numbered, unpack, with_external_cohorts
from subpheno.store.files import lock, read_json, write_bytes
from subpheno.store.results import INTERPRETATION, REPORT, RESULTS, RUNNING, Outputs, publishing

log = logging.getLogger(__name__)

ILLEGAL_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|$&~]|<(?! )|^[#>+-]")
# The Word document is A4, in landscape.
PAGE_WIDTH_CM = 29.7
PAGE_HEIGHT_CM = 21
MARGIN_CM = 2
TEXT_WIDTH_CM = 25.7


def publish_report() -> None:
    """Assemble the saved pages, and write the report and the files for a manuscript."""
    with lock(RUNNING):  # Runs of step 05 may overlap.
        record = read_json(INTERPRETATION)
        study_page = unpack(read_json(RESULTS / PAGE))
        page = with_external_cohorts(study_page, record["inputs"])
        layout = Layout.of(page, RESULTS)
        with publishing(REPORT, record["synthetic"]) as outputs:
            write_bytes(outputs.path("report.html"), layout.html())
            _write_manuscript(layout, outputs)
    log.info(f"The report is {(RESULTS / 'report.html').resolve()}")


def _write_manuscript(layout: Layout, outputs: Outputs) -> None:
    """Write the main tables, all figures, their legends and the methods to `manuscript/`."""
    notices = [f"{SYNTHETIC}."] if outputs.synthetic else []
    folder = outputs.path("manuscript")

    tables = layout.numbered(Table, supplement=False)
    for table in tables:
        outputs.table(f"manuscript/{table.stem}.csv", _single_line_cells(table.block.cells))
    write_bytes(folder / "tables.docx", _word_document(tables, notices))

    figures = layout.numbered(Picture, supplement=False) + layout.numbered(Picture, supplement=True)
    for figure in figures:
        for suffix in (".png", ".pdf"):
            content = figure.png.with_suffix(suffix).read_bytes()
            write_bytes(folder / f"{figure.stem}{suffix}", content)
    write_bytes(folder / "legends.md", _legends_markdown(figures, notices).encode())
    write_bytes(folder / "methods.md", _methods_markdown(layout, notices).encode())


def _single_line_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Put every cell and every heading on one line."""
    return cells.map(_single_line).rename(columns=_single_line)


def _single_line(text: str) -> str:
    r"""Put a cell's later lines in brackets, or after a semicolon if the first line has brackets.

    >>> _single_line("7\n5 to 9"), _single_line("7 (5 to 9)\n20 patients")
    ('7 (5 to 9)', '7 (5 to 9); 20 patients')
    """
    first, *rest = text.split("\n")
    if not rest:
        return first
    details = "; ".join(rest)
    if "(" in first or "(" in details:
        return f"{first}; {details}"
    return f"{first} ({details})"


def _word_document(tables: list[Numbered], notices: list[str]) -> bytes:
    """Make a Word file with each table on a page of its own."""
    document = _blank_document()
    for i, numbered in enumerate(tables):
        table: Any = numbered.block
        title = document.add_paragraph()
        title.add_run(_xml_safe(f"{numbered.label}. {table.title}")).bold = True
        title.paragraph_format.page_break_before = i > 0
        _add_word_table(document, _single_line_cells(table.cells), table.text_columns)
        caption = document.add_paragraph(_xml_safe(" ".join([table.caption, *notices])))
        caption.paragraph_format.space_before = Pt(6)
    file = io.BytesIO()
    document.save(file)
    return file.getvalue()


def _blank_document() -> Any:
    """Start a Word document in landscape and 9-point Arial, with no author."""
    document = Document()
    page = document.sections[0]
    page.orientation = WD_ORIENT.LANDSCAPE
    page.page_width = Cm(PAGE_WIDTH_CM)
    page.page_height = Cm(PAGE_HEIGHT_CM)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Cm(MARGIN_CM)
    style = document.styles["Normal"]
    style.font.name = "Arial"
    style.font.size = Pt(9)
    style.paragraph_format.space_after = Pt(2)
    document.core_properties.author = ""
    document.core_properties.comments = ""
    return document


def _add_word_table(document: Any, cells: pd.DataFrame, text_columns: int) -> None:
    """Add a table with the three horizontal rules that journals use."""
    table = document.add_table(rows=0, cols=cells.shape[1], style="Light Shading")
    table.autofit = False
    text_lengths = cells.map(len).max().clip(12, 45).to_numpy()
    for column, length in zip(table.columns, text_lengths, strict=True):
        column.width = Cm(TEXT_WIDTH_CM * length / text_lengths.sum())

    # Turn off the style's bold first column and its banded rows.
    look = table._tbl.tblPr.find(qn("w:tblLook"))
    look.set(qn("w:val"), "0620")
    look.set(qn("w:firstColumn"), "0")
    look.set(qn("w:noHBand"), "1")

    for texts in (cells.columns, *cells.to_numpy()):
        row = table.add_row()
        for position, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            cell.text = _xml_safe(text)
            if position >= text_columns:
                cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.RIGHT

    # Repeat the headings on every page.
    table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))


def _xml_safe(text: str) -> str:
    """Replace the characters that XML cannot hold with spaces."""
    return ILLEGAL_IN_XML.sub(" ", text)


def _escape_markdown(text: str) -> str:
    r"""Put text on one line, and escape whatever Markdown would interpret.

    >>> print(_escape_markdown("<b>*a*</b> [x](y), p < 0.05"))
    \<b>\*a\*\</b> \[x\](y), p < 0.05
    """
    line = " ".join(text.split())
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", line)


def _legends_markdown(figures: list[Numbered], notices: list[str]) -> str:
    """Write the figures' legends as Markdown."""
    paragraphs = ["# Figure legends", *notices]
    for figure in figures:
        title = _escape_markdown(figure.block.title)
        caption = _escape_markdown(figure.block.caption)
        paragraphs.append(f"**{figure.label}. {title}.** {caption}")
    return "\n\n".join(paragraphs) + "\n"


def _methods_markdown(layout: Layout, notices: list[str]) -> str:
    """Write the methods and the reporting checklist as Markdown."""
    checklist = [
        _markdown_row(["Item", "What to report", "Where it is answered"]),
        _markdown_row(["---", "---", "---"]),
    ]
    for row in layout.checklist:
        checklist.append(_markdown_row(map(_escape_markdown, row)))
    paragraphs = ["# Methods", *notices, *map(_escape_markdown, layout.page.methods)]
    if layout.checklist:
        paragraphs += ["# Reporting checklist", CHECKLIST_SOURCE, "\n".join(checklist)]
    return "\n\n".join(paragraphs) + "\n"


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
