"""Identifiers of patients and stays, which must match between tables despite spreadsheets."""

import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from subpheno.cohort.reading.sheets import Sheet
from subpheno.errors import InputError

APOSTROPHE = re.compile(r"^'(?=[=+\-@])")  # It keeps a spreadsheet from running the text.


def without_spreadsheet_marks(texts: pd.Series) -> pd.Series:
    """Remove the apostrophe before a formula's sign, and the ".0" after a whole number."""
    texts = texts.str.replace(APOSTROPHE, "", regex=True)
    return texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def identifiers(sheet: Sheet, name: str) -> pd.Series:
    """Read a column of identifiers, none of which may be blank."""
    ids = without_spreadsheet_marks(pd.Series(sheet.text(name), dtype="str"))
    if (ids == "").any():
        with sheet.about(name):
            raise InputError(f"data row {(ids == '').argmax() + 1} is blank. Fill it in.")
    return ids


def id_keys(ids: pd.Series) -> pd.Series:
    """Spell identifiers as they are compared, whatever a spreadsheet did to them."""
    return ids.str.casefold().str.replace(r"^'|(?<=\d)\.0$", "", regex=True)


def match_ids(first: pd.Series, second: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct identifiers of `first`, and give `second` the same numbers or -1.

    007 and 7 are the same, unless one of the tables has both.

    >>> match_ids(pd.Series(["007", "a", "007"]), pd.Series(["A", "7", "b"]))
    (array([0, 1, 0]), array([ 1,  0, -1]))
    """
    keys = [id_keys(first), id_keys(second)]
    unpadded = [ids.str.replace(r"^0+(?=\d+$)", "", regex=True) for ids in keys]
    if all(a.nunique() == b.nunique() for a, b in zip(keys, unpadded, strict=True)):
        keys = unpadded
    numbers, distinct = pd.factorize(keys[0])
    return numbers, distinct.get_indexer(keys[1])


def number_stays(stays: pd.DataFrame, patient: pd.Series, time: ArrayLike) -> pd.DataFrame:
    """Mark each patient's `first_stay`, and add the stay's number to an `id` that repeats."""
    number = pd.Series(time, stays.index).groupby(patient).rank(method="first").astype(int)
    is_repeated = stays["id"].duplicated(keep=False)
    ids = stays["id"].mask(is_repeated, stays["id"] + "-" + number.astype(str))
    return stays.assign(id=ids, first_stay=number == 1)
