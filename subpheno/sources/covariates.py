"""A table with a row a patient, with each column given its type."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from subpheno.schema.errors import InputError
from subpheno.sources import cells
from subpheno.sources.sheets import Sheet

IDENTIFIERS = ("id", "patient")
NUMERIC = re.compile(r"age|severity|hospital_days|followup_days")
STAGES = re.compile(r"kdigo_(stage|day[1-7])")
YES_OR_NO = re.compile(r"followup_death|esrd|comorbidity_.+")
APOSTROPHE = re.compile(r"^'(?=[=+\-@])")  # it keeps a spreadsheet from running the text
SEXES = {"f": "F", "female": "F", "woman": "F", "m": "M", "male": "M", "man": "M"}


def covariates(sheet: Sheet, skip: Collection[str] = ()) -> pd.DataFrame:
    """Columns that an analysis relies on must fit their type. Others are numbers if they can be."""
    columns = {}
    for key, column in sheet.columns.items():
        if key in skip:
            continue
        if key in IDENTIFIERS:
            columns[key] = identifiers(sheet, key)
        elif key in ("site", "sex", "split"):
            names = _categories(column)
            known = names.str.lower().map(SEXES) if key == "sex" else names
            columns[key] = known.fillna(names)
        elif NUMERIC.fullmatch(key):
            columns[key] = sheet.numbers(key)
        elif STAGES.fullmatch(key):
            columns[key] = _stages(sheet, key)
        elif YES_OR_NO.fullmatch(key):
            columns[key] = sheet.answers(key)
        else:
            parsed = sheet.results(key)
            name = APOSTROPHE.sub("", str(column.name))
            columns[name] = _categories(column) if parsed.text.any() else parsed.values
    return pd.DataFrame(columns)


def identifiers(sheet: Sheet, name: str) -> pd.Series:
    """Text, less a spreadsheet's ".0" and apostrophe."""
    names = pd.Series(sheet.text(name), dtype="str").str.replace(APOSTROPHE, "", regex=True)
    names = names.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if (names == "").any():
        with sheet.about(name):
            raise InputError(f"data row {(names == '').argmax() + 1} is blank. Fill it in.")
    return names


def _categories(column: pd.Series) -> pd.Series:
    names = pd.Series(cells.labels(column)).astype("str")
    names = names.where(~cells.is_blank(names) | (names.str.lower() == "none"))
    return names.str.replace(APOSTROPHE, "", regex=True)


def _stages(sheet: Sheet, key: str) -> np.ndarray:
    stages = sheet.numbers(key)
    odd = stages[~np.isin(stages, (0, 1, 2, 3)) & ~np.isnan(stages)]
    if len(odd):
        with sheet.about(key):
            raise InputError(f"{odd[0]:g} is not a KDIGO stage. Write 0, 1, 2 or 3, or nothing.")
    return stages
