"""Stata, SAS and SPSS files, with the labels and the formats that they declare."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.errors import InputError

KINDS = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".sas7bdat": "sas7bdat", ".xpt": "xport"}
DAY = 86_400  # seconds
SPSS_EPOCH = "1582-10-14"
SAS_EPOCH = "1960-01-01"  # Stata's too
DURATION = None  # in place of an epoch

# For each program, its formats of time in the order in which they are tried. Each has the seconds
# in one unit of the stored number, and the moment that 0 stands for.
TimeFormat = tuple[str, float, str | None]
SAS_FORMATS: list[TimeFormat] = [
    (r"DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]|(?:[BE]|IS)8601D[NTXZ]|NLDATM|EURDFDT", 1, SAS_EPOCH),
    (r"TIME|HHMM|HOUR|MMSS|TOD|(?:[BE]|IS)8601[TL]|NLTIM", 1, DURATION),
    (
        r"DATE|DAY|DDMMYY|DOWNAME|EURDF|JUL|MMDDYY|MMYY|MON|NLDATE|QTR|WEEK|WORDDAT|YEAR|YY|"
        r"(?:[BE]|IS)8601DA",
        DAY,
        SAS_EPOCH,
    ),
]
TIME_FORMATS: dict[str, list[TimeFormat]] = {
    "sas7bdat": SAS_FORMATS,
    "xport": SAS_FORMATS,
    "sav": [
        (r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", 1, SPSS_EPOCH),
        (r"[DM]?TIME", 1, DURATION),
    ],
    "dta": [
        (r"%-?t[cC][HhMSs:._amAP]+$", 0.001, DURATION),
        (r"%-?t[cC]", 0.001, SAS_EPOCH),
        (r"%-?t?d", DAY, SAS_EPOCH),
        (r"%-?tw", 365.25 / 52 * DAY, SAS_EPOCH),
        (r"%-?tm", 365.25 / 12 * DAY, SAS_EPOCH),
        (r"%-?tq", 365.25 / 4 * DAY, SAS_EPOCH),
        (r"%-?th", 365.25 / 2 * DAY, SAS_EPOCH),
    ],
}


def read_statistical(path: Path, encoding: str) -> tuple[pd.DataFrame, Any]:
    """Return a file's columns, with dates and durations typed, and pyreadstat's metadata.

    `encoding` applies if the file's text is not in the encoding that its format implies.
    """
    import pyreadstat

    kind = KINDS[path.suffix.lower()]
    read = getattr(pyreadstat, f"read_{kind}")
    failures = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError)
    try:
        try:
            frame, metadata = read(str(path), disable_datetime_conversion=True)
        except failures:
            frame, metadata = read(str(path), disable_datetime_conversion=True, encoding=encoding)
    except failures as error:
        raise InputError(f"{path}: cannot be read ({error}). Save it again, or as CSV.") from None
    for name, declared_format in metadata.original_variable_types.items():
        if declared_format and pd.api.types.is_numeric_dtype(frame[name]):
            frame[name] = _typed(frame[name], declared_format, kind)
    return frame, metadata


def _typed(column: pd.Series, declared_format: str, kind: str) -> pd.Series:
    """Convert a column of numbers to dates or durations, if its format says that it holds them."""
    if kind != "dta":  # Only Stata's formats depend on the letter case.
        declared_format = declared_format.upper()
    for pattern, unit_seconds, epoch in TIME_FORMATS[kind]:
        if re.match(pattern, declared_format):
            milliseconds = np.round(column.to_numpy(float) * unit_seconds * 1000)
            elapsed = milliseconds.astype("timedelta64[ms]")
            if epoch is DURATION:
                return pd.Series(elapsed, column.index)
            return pd.Series(np.datetime64(epoch) + elapsed, column.index)
    return column
