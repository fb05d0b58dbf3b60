"""Numbers, dates and yes-or-no answers, as people write them in a table's cells.

A column of text arrives as categories, so each distinct spelling is parsed once.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from subpheno.errors import InputError

BLANKS = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "--", ".", "?", "<na>", "\\n"}
BLANKS |= {"#null!", "#value!", "#div/0!", "#num!", *(f".{letter}" for letter in ascii_lowercase)}
YES = {"1", "true", "t", "yes", "y", "dead", "died", "death", "deceased", "expired"}
NO = {"0", "false", "f", "no", "n", "alive", "survived"}
YES |= {"positive", "pos", "present", "detected", "reactive", "non-survivor", "nonsurvivor"}
NO |= {"negative", "neg", "absent", "not detected", "non-reactive", "nonreactive", "survivor"}
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
NEAR_THOUSANDS = 30  # a lab whose other values are all below this has none in the thousands
PADDING = " \t\r\n\x00\xa0\u200b\u3000"
WIDE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-"}  # to plain ASCII
BOUND = r"^[<>≤≥]=?\s*"
WITH_POINT = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)?(?:\.\d*)?(?:[eE][-+]?\d+)?"
WITH_COMMA = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)?(?:,\d*)?(?:[eE][-+]?\d+)?"
DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d{1,2})([-./ ])\s?(\d{1,2})[-./ ]\s?\d{2}"
EPOCH = pd.Timestamp(0, tz="UTC").as_unit("us")


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN for a blank or for text
    bounds: np.ndarray  # whether the cell was like "<0.02", which is read as 0.02
    text: np.ndarray  # whether the cell held something other than a number


def spellings(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """A column's distinct texts, trimmed, and each row's position among them."""
    column = column.astype("category")
    texts = pd.Series([*column.cat.categories.astype(str), ""], dtype="str").str.strip(PADDING)
    return texts, column.cat.codes.to_numpy()  # a missing cell is at -1: the added ""


def is_blank(texts: pd.Series) -> pd.Series:
    return texts.str.lower().isin(BLANKS)


def numbers(
    column: pd.Series, decimal: str | None = None, semicolons: bool = False, lab: Any = 0
) -> Numbers:
    """`lab` numbers each row's lab, where the column holds several.

    >>> numbers(pd.Series(["1,5", "<0,02", "1.234,5", "clotted"])).values.tolist()
    [1.5, 0.02, 1234.5, nan]
    """
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        odd = np.isinf(values)
        return Numbers(np.where(odd, np.nan, values), np.zeros(len(values), bool), odd)
    texts, rows = spellings(column)
    texts = texts.str.translate(WIDE)
    if (bracketed := texts.str.fullmatch(r"\([\d.,]+\)")).any():
        raise InputError(
            f"{texts[bracketed].iloc[0]!r} could be negative or just in brackets. Write it with a "
            "minus sign, or without the brackets."
        )
    texts = texts.str.replace(r"^([\d.,]+)\s*\+$", r">\1", regex=True)  # as in an age of 90+
    bare = texts.str.replace(BOUND, "", regex=True).str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)
    bare = bare.str.replace(r"(?<=\d)[\s'\u2019](?=\d{3}\b)|^'|\s*%$", "", regex=True)
    point = _floats(bare.where(bare.str.fullmatch(WITH_POINT)).str.replace(",", ""))
    comma = _floats(
        bare.where(bare.str.fullmatch(WITH_COMMA)).str.replace(".", "").str.replace(",", ".")
    )
    either = (point.notna() & comma.notna() & (point != comma)).to_numpy()  # such as 1,234
    guessed = decimal is None and either.any()
    if guessed:
        shows_point = (point.notna() & comma.isna()).any()
        shows_comma = (comma.notna() & point.isna()).any()
        plain = not (semicolons or shows_comma or bare[either].str.contains(",").any())
        if shows_point == shows_comma and not plain:
            raise _ambiguous(texts[either].iloc[0])
        decimal = "comma" if shows_comma else "point"
    parsed = comma.fillna(point) if decimal == "comma" else point.fillna(comma)
    if guessed and (thousands := either & (parsed.abs() >= 1000).to_numpy()).any():
        _check_thousands(texts, rows, parsed.abs().to_numpy(), thousands, lab)
    bounds = parsed.notna() & texts.str.match(BOUND)
    text = parsed.isna() & ~is_blank(texts)
    return Numbers(parsed.to_numpy()[rows], bounds.to_numpy()[rows], text.to_numpy()[rows])


def _check_thousands(
    texts: pd.Series, rows: np.ndarray, size: np.ndarray, thousands: np.ndarray, lab: Any
) -> None:
    """One stray decimal mark must not make a lab's other values a thousand times larger."""
    marked, labs = thousands[rows], np.broadcast_to(lab, rows.shape)
    others = pd.Series(np.where(marked, np.nan, size[rows])).groupby(labs).transform("max")
    outnumbered = others.isna() & (
        marked.mean() > 0.5 * texts.str.contains("[.,]").to_numpy()[rows].mean()
    )
    if (odd := marked & ((others < NEAR_THOUSANDS) | outnumbered)).any():
        raise _ambiguous(texts.iloc[rows[odd.argmax()]])


def _ambiguous(text: str) -> InputError:
    return InputError(
        f"{text!r} could have a decimal mark or a thousands mark. Write every number with the same "
        "decimal mark and no thousands marks, or pass --decimal point or --decimal comma."
    )


def _floats(texts: pd.Series) -> pd.Series:
    values = pd.to_numeric(texts, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def looks_like_dates(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_timedelta64_dtype(column):
        return False
    numeric = r"\d[-./]\s?\d\d?[-./]\s?\d|^(?:19|2\d)\d\d[01]\d[0-3]\d(?:$|[T ]|\d{4})"
    return _mostly(column, rf"(?i){numeric}|{MONTH}.*\d\d")


def looks_like_clock(column: pd.Series) -> bool:
    return _mostly(column, r"(?i)^\d\d?:\d\d(?::\d\d)?\s*(?:[ap]m)?$")


def _mostly(column: pd.Series, pattern: str) -> bool:
    """Judged by the first filled cells; whatever then reads the column checks every one."""
    filled = column[is_filled(column)].head(1000).astype(str).str.strip(PADDING)
    return bool(len(filled) and filled.str.contains(pattern).mean() > 0.5)


def is_filled(column: pd.Series) -> np.ndarray:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.notna().to_numpy()
    texts, rows = spellings(column)
    return ~is_blank(texts).to_numpy()[rows]


def clock(column: pd.Series) -> np.ndarray:
    """Hours since midnight.

    >>> clock(pd.Series(["09:45", "9:30 PM", "0715", "23.15.00"])).tolist()
    [9.75, 21.5, 7.25, 23.25]
    """
    texts, rows = spellings(column)
    plain = texts.str.replace(r"^\d{4}-\d\d-\d\d[ T]", "", regex=True)  # a workbook's day zero
    plain = plain.mask(plain.str.fullmatch(r"\d{1,4}"), plain.str.zfill(4))
    plain = plain.str.replace(r"^(\d\d)(\d\d)$", r"\1:\2", regex=True)
    if (odd := ~is_blank(texts) & ~plain.str.match(r"\d\d?[:.]\d\d")).any():
        raise InputError(f"{texts[odd].iloc[0]!r} is not a time of day. Write it like 14:05.")
    return dates(("1970-01-01 " + plain).mask(is_blank(texts), ""))[rows]


def durations(column: pd.Series) -> np.ndarray:
    """Hours, from times that say their own unit.

    >>> durations(pd.Series(["36:30", "1 days 02:00:00", "90 min", "P1DT6H"])).tolist()
    [36.5, 26.0, 1.5, 30.0]
    """
    if pd.api.types.is_timedelta64_dtype(column):
        return (column / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan)
    texts, rows = spellings(column)
    spelled = texts.str.replace(r"^(-?\d+:\d\d)$", r"\1:00", regex=True)
    spelled = spelled.where(spelled.str.contains(r"[:A-Za-z]") & ~is_blank(texts))
    with warnings.catch_warnings(action="ignore"):
        spans = pd.to_timedelta(spelled, errors="coerce")
    if (odd := spans.isna() & ~is_blank(texts)).any():
        raise InputError(f"{texts[odd].iloc[0]!r} is not a duration like the other times.")
    return durations(spans)[rows]


def dates(column: pd.Series, order: str | None = None) -> np.ndarray:
    """Hours since 1970, NaN for a blank. A date with an offset is converted to UTC.

    >>> dates(pd.Series(["1970-01-02 06:00", "13/01/1970", "3 Jan 1970"])).tolist()
    [30.0, 288.0, 48.0]
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return _hours(pd.to_datetime(column, utc=True))
    texts, rows = spellings(column)
    # SAS joins the day and the clock with a colon, and Oracle and others part the clock with dots.
    texts = texts.str.replace(
        r"^(\d\d?)([A-Za-z]{3})(\d\d(?:\d\d)?)(?::|\b)", r"\1 \2 \3 ", regex=True
    )
    texts = texts.str.replace(
        r"(\d{2}[ T]+\d\d?)\.(\d\d)\.(\d\d)(\.\d+)?( ?[AaPp][Mm])?$", r"\1:\2:\3\5", regex=True
    )
    texts = texts.str.replace(r"(\d{2}[ T]+\d\d?)\.(\d\d)( ?[AaPp][Mm])?$", r"\1:\2\3", regex=True)
    hours = np.full(len(texts), np.nan)
    left = ~is_blank(texts).to_numpy()
    year_first = texts.str.match(r"\d{4}(?:\D|\d{4})").to_numpy()
    dated = texts.str.contains(r"\d\D+\d+\D+\d|[A-Za-z]{3}.*\d\D+\d|\d\D*[A-Za-z]{3}\D*\d|\d{8}")
    dated &= ~texts.str.match(r"\d\d?:\d\d(?::\d\d)?\s*(?:[AaPp][Mm])?$")  # a time with no day
    day_first = _day_first(texts[~year_first], order)
    for subset, first in ((year_first, False), (~year_first, day_first)):
        for form in (None, "mixed"):  # one inferred format is quick; the rest go one by one
            todo = left & subset & dated.to_numpy()
            with warnings.catch_warnings(action="ignore"):
                parsed = pd.to_datetime(
                    texts[todo], errors="coerce", utc=True, dayfirst=first, format=form
                )
            hours[todo] = _hours(parsed)
            left &= np.isnan(hours)
    if left.any():
        raise InputError(f"{texts[left].iloc[0]!r} is not a date. Write it like 2024-03-31 14:05.")
    return hours[rows]


def _hours(moments: pd.Series) -> np.ndarray:
    return ((moments - EPOCH) / pd.Timedelta(hours=1)).to_numpy(float, na_value=np.nan)


def _day_first(texts: pd.Series, order: str | None) -> bool:
    parts = texts.str.extract(DAY_AND_MONTH).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    only = {"dmy": texts[first.index[first > 12]], "mdy": texts[second.index[second > 12]]}
    if order is None:
        shown = [name for name, cells in only.items() if len(cells)]
        if not shown and (first != second).any() and not (parts[1] == ".").all():
            raise InputError(
                f"{texts[first.index[first != second]].iloc[0]!r} could have the day or the month "
                "first. Write dates like 2024-03-31, or pass --date_order dmy or --date_order mdy."
            )
        order = shown[0] if shown else "dmy"  # nobody writes month.day.year with dots
    against = only["mdy" if order == "dmy" else "dmy"]
    if len(against):
        raise InputError(
            f"{against.iloc[0]!r} does not fit the order of the other dates ({order}). Write all "
            "of them one way, best like 2024-03-31."
        )
    return order == "dmy"


def answers(column: pd.Series, yes: str | None = None, competing: Sequence[str] = ()) -> np.ndarray:
    """1 for yes, 0 for no, 2 for `competing` and NaN for a blank. With `yes`, other words are no.

    >>> answers(pd.Series(["Yes", "0", "", "Expired"])).tolist()
    [1.0, 0.0, nan, 1.0]
    """
    texts, rows = spellings(column)
    words = texts.str.lower().str.replace(r"[.,]0+$", "", regex=True)
    unknown = is_blank(texts) | (words == "unknown")

    def named(values: Sequence[str], flag: str) -> pd.Series:
        for value in values:
            if not (words == value.strip().lower()).any():
                found = ", ".join(texts[~unknown].head(6))
                raise InputError(f"no cell is {value!r}; it has {found}. Correct {flag}.")
        return words.isin([value.strip().lower() for value in values])

    other = named(competing, "--competing_value")
    event = words.isin(YES) if yes is None else named([yes], "--event_value")
    if yes is None and (odd := ~(event | words.isin(NO) | other | unknown)).any():
        raise InputError(f"{texts[odd].iloc[0]!r} is neither yes nor no. Write 1 or 0.")
    if yes is not None and (event & other).any():
        raise InputError(f"{yes!r} is both --event_value and --competing_value. Correct one.")
    return np.select([unknown, other, event], [np.nan, 2.0, 1.0], 0.0)[rows]


def labels(column: pd.Series) -> pd.Categorical:
    """Names that differ only in case, spacing or a full stop are one, spelled the commonest way.

    >>> labels(pd.Series(["pH", " PH", "pH", ""])).tolist()
    ['pH', 'pH', 'pH', nan]
    """
    texts, rows = spellings(column)
    uses = pd.Series(np.bincount(rows[rows >= 0], minlength=len(texts)))
    key = texts.str.normalize("NFKC").str.casefold().str.rstrip(".")
    key = key.str.replace(r"\s+", " ", regex=True)
    key = key.where((texts != "") & (uses > 0))
    commonest = uses.groupby(key).idxmax()
    return pd.Categorical.from_codes(commonest.index.get_indexer(key)[rows], texts[commonest])
