"""Numbers, names and yes-or-no answers, as people write them in a table's cells.

A column of text arrives as categories, so each distinct spelling is parsed once.
"""

from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
import pandas as pd

from subpheno.errors import InputError

BLANKS = {"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "--", ".", "?", "<na>", "\\n"}
BLANKS |= {"#null!", "#value!", "#div/0!", "#num!"}  # a spreadsheet's errors
BLANKS |= {f".{letter}" for letter in ascii_lowercase}  # the missing values of Stata and SAS

DEAD = {"dead", "died", "death", "deceased", "expired", "non-survivor", "nonsurvivor"}
ALIVE = {"alive", "living", "survived", "survivor"}
YES = {"1", "true", "t", "yes", "y", "positive", "pos", "present", "detected", "reactive", *DEAD}
NO = {"0", "false", "f", "no", "n", "negative", "neg", "absent", "not detected", *ALIVE}
NO |= {"non-reactive", "nonreactive"}

# The words for an answer that was not obtained, with the null flavours of HL7 and CDISC.
UNKNOWN = (
    r"u|unk|nask|asku|nav|ni|nd|nk|dk|unknown|missing|refused|declined|no (?:answer|data)|"
    r"(?:don'?t|do not) know|not (?:done|known|asked|available|applicable|assessed|measured|"
    r"recorded|reported|tested|performed|stated|collected|evaluable|documented|answered)"
)

PADDING = " \t\r\n\x00\xa0\u200b\u3000"
FULL_WIDTH_TO_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-"}
BOUND = r"^[<>≤≥]=?\s*"
WITH_POINT = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)?(?:\.\d*)?(?:[eE][-+]?\d+)?"
WITH_COMMA = r"[-+]?(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)?(?:,\d*)?(?:[eE][-+]?\d+)?"
NEAR_THOUSANDS = 30  # A feature whose other values are all below this has none in the thousands.
N_SAMPLED_CELLS = 1000


@dataclass(frozen=True)
class Numbers:
    """A column read as numbers. Each array has an element for each row."""

    values: np.ndarray  # NaN for a blank or for text
    is_bound: np.ndarray  # whether the cell was like "<0.02", which is read as 0.02
    is_text: np.ndarray  # whether the cell held something other than a number


def spellings(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Return a column's distinct texts, trimmed, and each row's position among them."""
    column = column.astype("category")
    categories = column.cat.categories.astype("str")
    texts = pd.Series(categories.insert(len(categories), "")).str.strip(PADDING)
    return texts, column.cat.codes.to_numpy()  # A missing cell is at -1, which is the added "".


def is_blank(texts: pd.Series) -> pd.Series:
    """Mark the texts that are empty or stand for an empty cell."""
    return texts.str.lower().isin(BLANKS)


def is_filled(column: pd.Series) -> np.ndarray:
    """Mark the rows whose cell is not blank."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.notna().to_numpy()
    texts, rows = spellings(column)
    return ~is_blank(texts).to_numpy()[rows]


def comparable(texts: pd.Series) -> pd.Series:
    """Spell values as they are compared: in lower case, and whole numbers without decimals.

    >>> comparable(pd.Series(["Dead", "1.0", "2,00", "0.5"])).tolist()
    ['dead', '1', '2', '0.5']
    """
    return texts.str.strip(PADDING).str.casefold().str.replace(r"(?<=\d)[.,]0+$", "", regex=True)


def first_texts(column: pd.Series) -> pd.Series:
    """Return the first filled cells as text, to judge what kind of column this is."""
    rows = np.flatnonzero(is_filled(column))[:N_SAMPLED_CELLS]
    return column.iloc[rows].astype(str).str.strip(PADDING)


def mostly_matches(column: pd.Series, pattern: str) -> bool:
    """Whether most of the first filled cells contain a regular expression."""
    texts = first_texts(column)
    return bool(len(texts) and texts.str.contains(pattern).mean() > 0.5)


def numbers(
    column: pd.Series,
    decimal: str | None = None,
    semicolons: bool = False,
    feature: np.ndarray | int = 0,
) -> Numbers:
    """Read a column as numbers.

    Parameters
    ----------
    column : Series
    decimal : {"point", "comma"} or None
        The decimal mark. With None, it is the one that the column's unambiguous numbers have.
    semicolons : bool, default=False
        Whether semicolons separate the file's cells, as they do where the decimal mark is a comma.
    feature : int ndarray, optional
        The feature of each row, where the column holds several.

    Examples
    --------
    >>> numbers(pd.Series(["1,5", "<0,02", "1.234,5", "clotted"])).values.tolist()
    [1.5, 0.02, 1234.5, nan]
    """
    if pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float, na_value=np.nan)
        infinite = np.isinf(values)
        return Numbers(np.where(infinite, np.nan, values), np.zeros(len(values), bool), infinite)

    texts, rows = spellings(column)
    texts = texts.str.translate(FULL_WIDTH_TO_ASCII)
    bracketed = texts[texts.str.fullmatch(r"\([\d.,]+\)")]
    if len(bracketed):
        raise InputError(
            f"{bracketed.iloc[0]!r} could be negative or just in brackets. Write it with a minus "
            "sign, or without the brackets."
        )
    texts = texts.str.replace(r"^([\d.,]+)\s*\+$", r">\1", regex=True)  # as in an age of 90+
    bare = texts.str.replace(BOUND, "", regex=True)
    bare = bare.str.replace(r"^([\d.,]+)-$", r"-\1", regex=True)  # a trailing minus sign
    bare = bare.str.replace(r"(?<=\d)[\s'\u2019](?=\d{3}\b)|^'|\s*%$", "", regex=True)

    with_point = _floats(bare.where(bare.str.fullmatch(WITH_POINT)).str.replace(",", ""))
    with_comma = bare.where(bare.str.fullmatch(WITH_COMMA)).str.replace(".", "")
    with_comma = _floats(with_comma.str.replace(",", "."))
    ambiguous = (with_point.notna() & with_comma.notna() & (with_point != with_comma)).to_numpy()
    is_inferred = decimal is None and ambiguous.any()
    if is_inferred:
        shows_point = (with_point.notna() & with_comma.isna()).any()
        shows_comma = (with_comma.notna() & with_point.isna()).any()
        may_use_commas = semicolons or shows_comma or bare[ambiguous].str.contains(",").any()
        if shows_point == shows_comma and may_use_commas:
            raise _ambiguous_mark(texts[ambiguous].iloc[0])
        decimal = "comma" if shows_comma else "point"
    parsed = with_comma.fillna(with_point) if decimal == "comma" else with_point.fillna(with_comma)

    in_thousands = ambiguous & (parsed.abs() >= 1000).to_numpy()
    if is_inferred and in_thousands.any():
        _check_thousands(texts, rows, parsed.abs().to_numpy(), in_thousands, feature)
    is_bound = parsed.notna() & texts.str.match(BOUND)
    is_text = parsed.isna() & ~is_blank(texts)
    return Numbers(parsed.to_numpy()[rows], is_bound.to_numpy()[rows], is_text.to_numpy()[rows])


def _check_thousands(
    texts: pd.Series,
    rows: np.ndarray,
    magnitude: np.ndarray,
    in_thousands: np.ndarray,
    feature: np.ndarray | int,
) -> None:
    """Refuse to let one stray decimal mark make a feature's values a thousand times larger."""
    marked = in_thousands[rows]
    other_values = pd.Series(np.where(marked, np.nan, magnitude[rows]))
    largest_other = other_values.groupby(np.broadcast_to(feature, rows.shape)).transform("max")
    has_mark = texts.str.contains("[.,]").to_numpy()[rows]
    is_usual_mark = marked.mean() > 0.5 * has_mark.mean()
    doubtful = marked & ((largest_other < NEAR_THOUSANDS) | (largest_other.isna() & is_usual_mark))
    if doubtful.any():
        raise _ambiguous_mark(texts.iloc[rows[doubtful.argmax()]])


def _ambiguous_mark(text: str) -> InputError:
    return InputError(
        f"{text!r} could have a decimal mark or a thousands mark. Write every number with the same "
        "decimal mark and no thousands marks.",
        flags="--decimal point or --decimal comma",
    )


def _floats(texts: pd.Series) -> pd.Series:
    values = pd.to_numeric(texts, errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def answers(column: pd.Series) -> np.ndarray:
    """Read a column as 1 for yes, 0 for no and NaN for a blank or an unknown.

    >>> answers(pd.Series(["Yes", "0", "", "Expired"])).tolist()
    [1.0, 0.0, nan, 1.0]
    """
    texts, rows = spellings(column)
    words = comparable(texts)
    unknown = is_blank(texts) | words.str.fullmatch(UNKNOWN)
    unreadable = texts[~(words.isin(YES | NO) | unknown)]
    if len(unreadable):
        raise InputError(f"{unreadable.iloc[0]!r} is neither yes nor no. Write 1 or 0.")
    return np.where(unknown, np.nan, words.isin(YES))[rows]


def labels(column: pd.Series) -> pd.Categorical:
    """Read a column as names. Those that differ only in case, spacing or a full stop are one.

    >>> labels(pd.Series(["pH", " PH", "pH", ""])).tolist()
    ['pH', 'pH', 'pH', nan]
    """
    texts, rows = spellings(column)
    n_uses = pd.Series(np.bincount(rows[rows >= 0], minlength=len(texts)))
    key = texts.str.normalize("NFKC").str.casefold().str.rstrip(".")
    key = key.str.replace(r"\s+", " ", regex=True)
    key = key.where((texts != "") & (n_uses > 0))
    commonest = n_uses.groupby(key).idxmax()
    return pd.Categorical.from_codes(commonest.index.get_indexer(key)[rows], texts[commonest])


def value_codes(column: pd.Series) -> np.ndarray:
    """Number the distinct values of a column, with NaN for a blank."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = labels(column).codes
    else:
        codes = pd.factorize(column)[0]
    return np.where(is_filled(column), codes, np.nan)
