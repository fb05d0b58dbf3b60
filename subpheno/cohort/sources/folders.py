"""A folder with a file a patient, as one table."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.cohort.sources.formats import (
    DAMAGED,
    STATISTICAL,
    Header,
    check_rows,
    column_key,
    find_header,
    open_text,
    read_cells,
    read_frame,
    unreadable,
)
from subpheno.errors import InputError

BINARY = (".xlsx", ".xlsm", ".parquet", ".pq")
TABLES = re.compile(
    r"(?i)(?![.~]|readme|licen[cs]e|sha\d+sums)(.+?)"
    r"\.(?:(?:[ctp]sv|txt)(?:\.gz)?|xls[xm]|parquet|pq|dta|sav|sas7bdat|xpt)"
)
NEXT_FILE = "\x1c"  # a row of its own between two files


def read_folder(
    path: Path, names: Sequence[str], encoding: str, skip: str | None
) -> tuple[pd.DataFrame, str]:
    """A file a patient, named after them: that fills the column `names[0]` where it is absent.
    The file `skip`, a table of stays, is no patient's.

    Text files that begin alike are parsed together, which is far quicker than one by one.
    """
    files = [f for f in sorted(path.rglob("*")) if TABLES.fullmatch(f.name) and f.is_file()]
    files = [file for file in files if not (skip and file.resolve() == Path(skip).resolve())]
    if not files:
        raise InputError(f"{path}: holds no CSV, Excel or Parquet files. Check the path.")
    frames, alike = (
        list[tuple[pd.DataFrame, list[Path], Any]](),
        dict[str, tuple[Header, list[tuple[Path, str]]]](),
    )
    for file in files:
        if file.suffix.lower() in (*BINARY, *STATISTICAL):
            frames.append((read_frame(file, names, encoding)[0], [file], 0))
            continue
        with open_text(file, encoding) as opened:
            text = opened.read()
            if (top := next((top for top in alike if text.startswith(top)), None)) is None:
                header = find_header(file, io.StringIO(text), names)
                top = "".join(io.StringIO(text).readlines()[: header.above + 1])
                alike[top] = header, []
        alike[top][1].append((file, text[len(top) :]))
    for top, (header, found) in alike.items():
        joined = io.StringIO(top + "".join(f"\n{NEXT_FILE}\n{body}" for _, body in found))
        try:
            frame = read_cells(path, joined, header)
        except DAMAGED as error:
            raise unreadable(path, error) from None
        marks = frame.iloc[:, 0] == NEXT_FILE
        if marks.sum() < len(found):
            raise unreadable(found[marks.sum() - 1][0], ValueError("a quote is never closed"))
        frames.append(
            (frame[~marks], [file for file, _ in found], (marks.cumsum()[~marks] - 1).clip(0))
        )
    separator = next((header.separator for header, _ in alike.values()), "")
    table = _joined([_with_patient(*parts, names[0]) for parts in frames], path)
    places = {file: i for i, file in enumerate(files)}
    order = [
        np.resize(np.array([places[f] for f in own])[which], len(frame))
        for frame, own, which in frames
    ]
    return table.iloc[np.argsort(np.concatenate(order), kind="stable")], separator


def _with_patient(frame: pd.DataFrame, files: list[Path], which: Any, column: str) -> pd.DataFrame:
    if column_key(column) in map(column_key, frame):
        return frame
    stems = np.array([TABLES.sub(r"\1", file.name) for file in files])
    blank = np.all([(cells == "") | cells.isna() for _, cells in frame.items()], axis=0)
    return frame.assign(**{column: pd.Categorical(np.where(blank, "", stems[which]))})


def _joined(frames: list[pd.DataFrame], path: Path) -> pd.DataFrame:
    """Columns are matched by name, in any order or letter case."""
    if len(frames) == 1:
        return frames[0]
    spelled = {column_key(name): name for frame in reversed(frames) for name in frame}
    renamed = [frame.rename(columns=lambda name: spelled[column_key(name)]) for frame in frames]
    if twice := [
        name for frame in renamed for name in frame.columns[frame.columns.duplicated()] if name
    ]:
        raise InputError(
            f"{path}: a file has two columns named {twice[0]!r}. Rename or delete one."
        )
    kept = (frame.loc[:, ~frame.columns.duplicated()].astype("str") for frame in renamed)
    check_rows(path, sum(map(len, frames)))
    return pd.concat(kept, ignore_index=True).fillna("").astype("category")
