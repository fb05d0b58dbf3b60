"""The arrays that a user passes as a dataset.

`conversion.py` checks them and turns them into X and y. `codes.py` and `padding.py` find the
numbers that stand for missing values, and replace them with NaN.
"""

from subpheno.arrays.codes import (
    MISSING_CODES,
    codes_beyond,
    codes_of_model,
    cohort_without_codes,
    missing_codes,
    values_without_codes,
    without_codes,
)
from subpheno.arrays.conversion import LAYOUT, as_dataset, as_series
from subpheno.arrays.padding import cohort_without_padding, pad_steps, without_padding

__all__ = [
    "LAYOUT",
    "MISSING_CODES",
    "as_dataset",
    "as_series",
    "codes_beyond",
    "codes_of_model",
    "cohort_without_codes",
    "cohort_without_padding",
    "missing_codes",
    "pad_steps",
    "values_without_codes",
    "without_codes",
    "without_padding",
]
