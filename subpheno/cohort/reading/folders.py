"""A folder with a file for each patient, read as one table."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.cohort.reading import formats, statistical
from subpheno.cohort.reading.formats import Header, RawTable, column_key
from subpheno.errors import InputError

BINARY_SUFFIXES = (*formats.EXCEL, *formats.PARQUET, *statistical.KINDS)
TABLE_NAME = re.compile(
    r"(?i)(?![.~]|readme|licen[cs]e|sha\d+sums)(?P<stem>.+?)"
    r"\.(?:(?:[ctp]sv|txt)(?:\.gz)?|xls[xm]|parquet|pq|dta|sav|sas7bdat|xpt)"
)
FILE_MARK = "\x1c"  # a row of its own that begins each file


class _Part(NamedTuple):
    """The rows of some of the files."""

    frame: pd.DataFrame
    file: np.ndarray  # [rows] the position of each row's file among all the files


def read_folder(path: Path, names: Sequence[str], encoding: str, skip: str | None) -> RawTable:
    """Read all the tables in a folder and its subfolders, except the file `skip`.

    Where a file has no column `names[0]`, that column is filled with the file's name. A file with
    no rows then gives one row that holds only the name, so that its patient is counted.
    """
    files = [file for file in sorted(path.rglob("*")) if TABLE_NAME.fullmatch(file.name)]
    skipped = Path(skip).resolve() if skip else None
    files = [file for file in files if file.is_file() and file.resolve() != skipped]
    if not files:
        raise InputError(f"{path}: holds no CSV, Excel or Parquet files. Check the path.")

    parts, separator = _read_parts(path, files, names, encoding)
    stems = np.array([TABLE_NAME.sub(r"\g<stem>", file.name) for file in files])
    frames = []
    file_of_row = []
    n_empty_files = 0
    for frame, file in parts:
        is_blank = np.all([(cells == "") | cells.isna() for _, cells in frame.items()], axis=0)
        has_no_rows = ~np.isin(file, file[~is_blank])
        stands_for_file = has_no_rows & ~pd.Series(file).duplicated().to_numpy()
        n_empty_files += int(stands_for_file.sum())
        if column_key(names[0]) not in map(column_key, frame):
            patient = np.where(is_blank & ~stands_for_file, "", stems[file])
            frame = frame.assign(**{names[0]: pd.Categorical(patient)})
        frames.append(frame)
        file_of_row.append(file)
    order = np.argsort(np.concatenate(file_of_row), kind="stable")
    return RawTable(_concatenate(frames, path).iloc[order], separator, n_empty_files=n_empty_files)


def _read_parts(
    path: Path, files: list[Path], names: Sequence[str], encoding: str
) -> tuple[list[_Part], str]:
    """Read the files, each with at least one row, and return the first separator with them.

    Text files that begin alike are parsed together, which is far quicker than one by one.
    """
    parts = []
    headers: dict[str, Header] = {}  # by the text down to the end of the header
    bodies: dict[str, dict[int, str]] = {}  # likewise, and then by the file's position
    for position, file in enumerate(files):
        if file.suffix.lower() in BINARY_SUFFIXES:
            frame = formats.read_table(file, names, encoding).frame
            if frame.empty:
                frame = frame.reindex([0])
            parts.append(_Part(frame, np.full(len(frame), position)))
            continue
        with formats.open_text(file, encoding) as opened:
            text = opened.read().removesuffix("\n") + "\n"
            top = next((top for top in headers if text.startswith(top)), None)
            if top is None:
                header = formats.find_header(file, io.StringIO(text), names)
                top = "".join(io.StringIO(text).readlines()[: header.n_lines_above + 1])
                headers[top] = header
        bodies.setdefault(top, {})[position] = text.removeprefix(top)

    for top, header in headers.items():
        positions = np.array(list(bodies[top]))
        joined = top + "".join(f"{FILE_MARK}\n{body}\n" for body in bodies[top].values())
        try:
            frame = formats.read_cells(path, io.StringIO(joined), header)
        except formats.DAMAGED as error:
            raise formats.unreadable(path, error) from None
        is_mark = (frame.iloc[:, 0] == FILE_MARK).to_numpy()
        if is_mark.sum() < len(positions):
            last_read = files[positions[is_mark.sum() - 1]]
            raise formats.unreadable(last_read, ValueError("a quote is never closed"))
        parts.append(_Part(frame[~is_mark], positions[is_mark.cumsum()[~is_mark] - 1]))
    separators = [header.separator for header in headers.values()]
    return parts, separators[0] if separators else ""


def _concatenate(frames: list[pd.DataFrame], path: Path) -> pd.DataFrame:
    """Stack tables whose columns match by name, in any order or letter case."""
    if len(frames) == 1:
        return frames[0]
    formats.check_rows(path, sum(map(len, frames)))
    first_spelling = {column_key(name): name for frame in reversed(frames) for name in frame}
    aligned = []
    for frame in frames:
        frame = frame.rename(columns=lambda name: first_spelling[column_key(name)])
        is_repeat = frame.columns.duplicated()
        for name in frame.columns[is_repeat]:
            if name:
                raise InputError(
                    f"{path}: a file has two columns named {name!r}. Rename or delete one."
                )
        aligned.append(frame.loc[:, ~is_repeat].astype("str"))
    return pd.concat(aligned, ignore_index=True).fillna("").astype("category")
