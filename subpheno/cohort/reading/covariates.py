"""The types of the columns in a table with a row for each patient, such as `data.csv`."""

import re

import numpy as np
import pandas as pd

from subpheno.cohort.reading import cells
from subpheno.cohort.reading.formats import column_key
from subpheno.cohort.reading.identifiers import APOSTROPHE, identifiers, without_spreadsheet_marks
from subpheno.cohort.reading.sheets import Sheet
from subpheno.errors import InputError

# The columns that an analysis knows by name, by the type that they must have.
IDENTIFIERS = re.compile(r"id|patient")
CATEGORICAL = re.compile(r"site|sex|split|treatment")
NUMERIC = re.compile(r"age|severity|(?:hospital|followup|outcome)_days")
STAGES = re.compile(r"kdigo_(?:stage|day[1-7])")
YES_OR_NO = re.compile(r"followup_death|esrd|comorbidity_.+")

SEXES = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


def covariate_name(sheet: Sheet, column: str) -> str:
    """Return the standard name of a column that an analysis knows, and otherwise its own."""
    key = column_key(column)
    if key == "gender" and "sex" not in sheet:
        return "sex"
    known_names = (IDENTIFIERS, CATEGORICAL, NUMERIC, STAGES, YES_OR_NO)
    if any(pattern.fullmatch(key) for pattern in known_names):
        return key
    return APOSTROPHE.sub("", column)


def read_covariate(sheet: Sheet, column: str, name: str) -> pd.Series:
    """Read a column with the type that `name` implies, or else as numbers if it can be."""
    if IDENTIFIERS.fullmatch(name):
        return identifiers(sheet, column)
    if CATEGORICAL.fullmatch(name):
        values = _categories(sheet[column])
        if name == "sex":
            return values.str.lower().map(SEXES).fillna(values)
        return values
    if NUMERIC.fullmatch(name):
        return pd.Series(sheet.numbers(column))
    if STAGES.fullmatch(name):
        return pd.Series(_stages(sheet, column))
    if YES_OR_NO.fullmatch(name):
        return pd.Series(sheet.answers(column))
    parsed = sheet.results(column)
    if parsed.is_text.any():
        return _categories(sheet[column])
    return pd.Series(parsed.values)


def _categories(column: pd.Series) -> pd.Series:
    names = pd.Series(cells.labels(column)).astype("str")
    names = names.where(~cells.is_blank(names) | (names.str.lower() == "none"))
    return without_spreadsheet_marks(names)


def _stages(sheet: Sheet, column: str) -> np.ndarray:
    stages = sheet.numbers(column)
    invalid = stages[~np.isin(stages, (0, 1, 2, 3)) & ~np.isnan(stages)]
    if len(invalid):
        with sheet.about(column):
            raise InputError(
                f"{invalid[0]:g} is not a KDIGO stage. Write 0, 1, 2 or 3, or leave it blank."
            )
    return stages
