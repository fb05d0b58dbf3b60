"""Dates, times of day and durations, as people write them. All are returned in hours."""

import warnings

import numpy as np
import pandas as pd

from subpheno.cohort.reading.cells import first_texts, is_blank, mostly_matches, spellings
from subpheno.errors import InputError

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")
HOUR = pd.Timedelta(hours=1)
MONTH_NAME = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
NUMERIC_DATE = r"\d[-./]\s?\d\d?[-./]\s?\d|^(?:19|2\d)\d\d[01]\d[0-3]\d(?:$|[T ]|\d{4})"
HAS_A_DAY = r"\d\D+\d+\D+\d|[A-Za-z]{3}.*\d\D+\d|\d\D*[A-Za-z]{3}\D*\d|\d{8}"
DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d{1,2})([-./ ])\s?(\d{1,2})[-./ ]\s?\d{2}"
TIME_OF_DAY = r"^\d\d?:\d\d(?::\d\d)?\s*(?:[AaPp][Mm])?$"
UTC_OFFSET = r":\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d:?(?:\d\d)?)$"

# Spellings that pandas does not read, each with its replacement.
RESPELLINGS = {
    r"^(\d\d?)([A-Za-z]{3})(\d\d(?:\d\d)?)(?::|\b)": r"\1 \2 \3 ",  # 10MAR2024:09:45
    r"(\d{2}[ T]+\d\d?)\.(\d\d)\.(\d\d)(\.\d+)?( ?[AaPp][Mm])?$": r"\1:\2:\3\5",  # 09.45.00
    r"(\d{2}[ T]+\d\d?)\.(\d\d)( ?[AaPp][Mm])?$": r"\1:\2\3",  # 09.45
}


def looks_like_dates(column: pd.Series) -> bool:
    """Whether most of a column's first cells are dates."""
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_timedelta64_dtype(column):
        return False
    return mostly_matches(column, rf"(?i){NUMERIC_DATE}|{MONTH_NAME}.*\d\d")


def looks_like_clock(column: pd.Series) -> bool:
    """Whether most of a column's first cells are times of day."""
    if pd.api.types.is_timedelta64_dtype(column):
        return bool(column.max() <= 24 * HOUR)
    return mostly_matches(column, TIME_OF_DAY)


def looks_like_durations(column: pd.Series) -> bool:
    """Whether a column's times state their own unit."""
    if pd.api.types.is_timedelta64_dtype(column):
        return True
    return bool(first_texts(column).str.contains(r":|\d\s*[A-DF-Za-df-z]").any())


def utc_offsets(column: pd.Series) -> pd.Series:
    """Return the offsets from UTC of a column's first dates, with NaN where there is none."""
    return first_texts(column).str.extract(UTC_OFFSET)[0]


def clock(column: pd.Series) -> np.ndarray:
    """Read times of day as hours since midnight.

    >>> clock(pd.Series(["09:45", "9:30 PM", "0715", "23.15.00"])).tolist()
    [9.75, 21.5, 7.25, 23.25]
    """
    if pd.api.types.is_timedelta64_dtype(column):
        return durations(column)
    texts, rows = spellings(column)
    plain = texts.str.replace(r"^\d{4}-\d\d-\d\d[ T]", "", regex=True)  # a workbook's day zero
    plain = plain.mask(plain.str.fullmatch(r"\d{1,4}"), plain.str.zfill(4))
    plain = plain.str.replace(r"^(\d\d)(\d\d)$", r"\1:\2", regex=True)
    unreadable = texts[~is_blank(texts) & ~plain.str.match(r"\d\d?[:.]\d\d")]
    if len(unreadable):
        raise InputError(f"{unreadable.iloc[0]!r} is not a time of day. Write it like 14:05.")
    return dates(("1970-01-01 " + plain).mask(is_blank(texts), ""))[rows]


def durations(column: pd.Series) -> np.ndarray:
    """Read times that state their own unit as hours.

    >>> durations(pd.Series(["36:30", "1 days 02:00:00", "90 min", "P1DT6H"])).tolist()
    [36.5, 26.0, 1.5, 30.0]
    """
    if pd.api.types.is_timedelta64_dtype(column):
        return (column / HOUR).to_numpy(float, na_value=np.nan)
    texts, rows = spellings(column)
    spelled = texts.str.replace(r"^(-?\d+:\d\d)$", r"\1:00", regex=True)
    spelled = spelled.where(spelled.str.contains(r"[:A-Za-z]") & ~is_blank(texts))
    with warnings.catch_warnings(action="ignore"):
        spans = pd.to_timedelta(spelled, errors="coerce")
    unreadable = texts[spans.isna() & ~is_blank(texts)]
    if len(unreadable):
        raise InputError(
            f"{unreadable.iloc[0]!r} is not a duration. Write all times as numbers, as dates, or "
            "like 36:30 or 90 min."
        )
    return durations(spans)[rows]


def dates(column: pd.Series, order: str | None = None) -> np.ndarray:
    """Read dates as hours since 1970, with NaN for a blank. An offset is converted to UTC.

    >>> dates(pd.Series(["1970-01-02 06:00", "13/01/1970", "3 Jan 1970"])).tolist()
    [30.0, 288.0, 48.0]
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return _hours_since_epoch(pd.to_datetime(column, utc=True))
    texts, rows = spellings(column)
    for pattern, replacement in RESPELLINGS.items():
        texts = texts.str.replace(pattern, replacement, regex=True)
    has_day = (texts.str.contains(HAS_A_DAY) & ~texts.str.match(TIME_OF_DAY)).to_numpy()
    year_first = texts.str.match(r"\d{4}(?:\D|\d{4})").to_numpy()
    day_first = _is_day_first(texts[~year_first], order)

    hours = np.full(len(texts), np.nan)
    unread = ~is_blank(texts).to_numpy()
    for subset, dayfirst in ((year_first, False), (~year_first, day_first)):
        for form in (None, "mixed"):  # One inferred format is quick, and the rest go one by one.
            tried = unread & subset & has_day
            with warnings.catch_warnings(action="ignore"):
                parsed = pd.to_datetime(
                    texts[tried], errors="coerce", utc=True, dayfirst=dayfirst, format=form
                )
            hours[tried] = _hours_since_epoch(parsed)
            unread &= np.isnan(hours)
    if unread.any():
        raise InputError(
            f"{texts[unread].iloc[0]!r} is not a date. Write it like 2024-03-31 14:05."
        )
    return hours[rows]


def format_date(hours: float) -> str:
    """Write hours since 1970 as a date.

    >>> format_date(48.5)
    '1970-01-03'
    """
    return str(np.datetime64(int(hours // 24), "D"))


def _hours_since_epoch(moments: pd.Series) -> np.ndarray:
    return ((moments.dt.as_unit("us") - EPOCH) / HOUR).to_numpy(float, na_value=np.nan)


def _is_day_first(texts: pd.Series, order: str | None) -> bool:
    """Decide whether the day comes before the month, from `order` or from the days above 12."""
    parts = texts.str.extract(DAY_AND_MONTH).dropna()
    first = parts[0].astype(int)
    second = parts[2].astype(int)
    evidence = {"dmy": texts[first.index[first > 12]], "mdy": texts[second.index[second > 12]]}
    if order is None:
        shown = [name for name, examples in evidence.items() if len(examples)]
        has_dots = (parts[1] == ".").all()  # Nobody writes month.day.year with dots.
        if not shown and (first != second).any() and not has_dots:
            raise InputError(
                f"{texts[first.index[first != second]].iloc[0]!r} could have the day or the month "
                "first. Write dates like 2024-03-31.",
                flags="--date_order dmy or --date_order mdy",
            )
        order = shown[0] if shown else "dmy"
    contrary = evidence["mdy" if order == "dmy" else "dmy"]
    if len(contrary):
        raise InputError(
            f"{contrary.iloc[0]!r} does not fit the order of the other dates ({order}). Write all "
            "of them one way, best like 2024-03-31."
        )
    return order == "dmy"
