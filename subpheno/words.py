"""Formatting numbers, times and names in the same way for the page, figures and terminal."""

import math
import re
from collections.abc import Sequence
from typing import TypeGuard

NOT_ESTIMABLE = "not estimable"
ABBREVIATIONS = (
    "BUN ALT AST ALP pH pCO2 pO2 SaO2 WBC RBC RDW INR PT PTT CRP LDH BMI SOFA ESRD AIDS HIV COPD "
    "KDIGO ICU MAP FiO2 SpO2 EtCO2 CD4 CD8"
)
ABBREVIATION_BY_LOWERCASE = {name.lower(): name for name in ABBREVIATIONS.split()}

# Lengths of time, in hours.
DAY = 24.0
MONTH = 730.5
YEAR = 8766.0


def is_finite(value: float | None) -> TypeGuard[float]:
    """Whether a value is a finite number, and not None or NaN."""
    return value is not None and math.isfinite(value)


def format_interval(
    value: float | None, low: float | None, high: float | None, form: str = ".2f"
) -> str:
    """Format an estimate with its interval.

    `form` is a format specification. If it is empty, there are enough decimals to show the width
    of the interval to two significant digits.

    >>> format_interval(1052.3, 1049.11, 1055.5, "")
    '1,052.3 (1,049.1 to 1,055.5)'
    >>> format_interval(0.1, 0.05, 0.2, ".0%"), format_interval(math.nan, 0, 1)
    ('10% (5% to 20%)', 'not estimable')
    """
    if not (is_finite(value) and is_finite(low) and is_finite(high)):
        return NOT_ESTIMABLE
    if not form:
        width = high - low
        magnitude = math.floor(math.log10(width)) if width else 0
        decimals = max(0, 1 - magnitude)
        form = f",.{decimals}f"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def format_number(value: float | None) -> str:
    """Format a number to three significant digits, as laboratory results are reported.

    >>> format_number(7.3512), format_number(139.6), format_number(12345.6), format_number(0.04)
    ('7.35', '140', '12,346', '0.04')
    """
    if not is_finite(value):
        return NOT_ESTIMABLE
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def format_share(share: float) -> str:
    """Format a share as a whole percentage, which is 0% only if it is exactly zero.

    >>> format_share(0.256), format_share(0.0002)
    ('26%', 'less than 1%')
    """
    return "less than 1%" if 0 < share < 0.01 else f"{share:.0%}"


def sentence_case(text: str) -> str:
    """Capitalise the first letter, and leave the others as they are."""
    if re.match(r"[a-z]{1,2}[A-Z]", text):  # as in pH, eGFR and ddI
        return text
    return text[:1].upper() + text[1:]


def listing(names: Sequence[str]) -> str:
    """Join names with commas and a final "and".

    >>> listing(["a"]), listing(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    parts = [", ".join(names[:-1]), *names[-1:]]
    return " and ".join(part for part in parts if part)


def format_amount(value: float, unit: str) -> str:
    """Format a value with its unit.

    >>> format_amount(98.31, "10^9/L"), format_amount(28.7, "%"), format_amount(7.4, "")
    ('98.3 x 10^9/L', '28.7%', '7.4')
    """
    if unit.startswith("10^"):
        return f"{format_number(value)} x {unit}"
    if unit in ("", "%"):
        return f"{format_number(value)}{unit}"
    return f"{format_number(value)} {unit}"


def format_count(n: float, noun: str) -> str:
    """Format a count with its noun, in the singular or the plural.

    >>> format_count(1, "patient"), format_count(1200, "patient"), format_count(1.5, "year")
    ('1 patient', '1,200 patients', '1.5 years')
    """
    ending = "" if n == 1 else "s"
    return f"{n:,.10g} {noun}{ending}"


def format_p_value(p: float | None) -> str:
    """Format a p value.

    >>> format_p_value(0.0004), format_p_value(0.0496), format_p_value(0.31)
    ('p < 0.001', 'p = 0.0496', 'p = 0.31')
    """
    if not is_finite(p):
        return f"p {NOT_ESTIMABLE}"
    if p < 0.001:
        return "p < 0.001"
    if 0.0495 <= p < 0.05:  # Three decimals would round it up to 0.050.
        return f"p = {p:.4f}"
    if p < 0.1:
        return f"p = {p:.3f}"
    return f"p = {p:.2f}"


def format_duration(hours: float) -> str:
    """Format a length of time in the unit that a study of that length would use.

    >>> [format_duration(hours) for hours in (48, 168, 720, 4380, 8760, 17532, 30_000)]
    ['48 h', '7 days', '30 days', '6 months', '1 year', '2 years', '3.4 years']
    """
    if hours <= 3 * DAY or (hours < 10 * DAY and hours % DAY != 0):
        return f"{hours:.4g} h"
    for unit, unit_hours in (("year", YEAR), ("month", MONTH)):
        exact = hours / unit_hours
        whole = round(exact)
        if math.isclose(whole, exact, rel_tol=0.002) and whole < 36:
            return format_count(whole, unit)
    if hours < 1000 * DAY:
        days = hours / DAY
        return format_count(round(days, 1 if days < 200 else 0), "day")
    return format_count(round(hours / YEAR, 1), "year")


def time_axis_unit(hours: float) -> tuple[str, float]:
    """Choose the unit of a time axis that spans `hours`. Return its name and its length in hours.

    >>> [time_axis_unit(hours)[0] for hours in (48, 720, 17_520, 100_000)]
    ['hours', 'days', 'months', 'years']
    """
    if hours <= 4 * DAY:
        return "hours", 1.0
    if hours <= 200 * DAY:
        return "days", DAY
    if hours <= 3 * YEAR:
        return "months", MONTH
    return "years", YEAR


def readable(name: str) -> str:
    """Spell a column's name as clinicians write it.

    >>> readable("bun"), readable("comorbidity_mild_liver"), readable("kdigo_stage")
    ('BUN', 'mild liver', 'KDIGO stage')
    """
    words = name.removeprefix("comorbidity_").replace("_", " ").split()
    if not words:
        return name
    spelled = " ".join(ABBREVIATION_BY_LOWERCASE.get(word, word) for word in words)
    return re.sub(r"(?<=troponin )[it]\b", lambda letter: letter[0].upper(), spelled)


def readable_names(names: Sequence[str]) -> list[str]:
    """Apply `readable` to all the names, or to none if two of them would become the same."""
    spelled = [readable(name) for name in names]
    all_distinct = len({name.casefold() for name in spelled}) == len(names)
    return spelled if all_distinct else list(names)


def with_readable(text: str, names: Sequence[str]) -> str:
    """Apply `readable` to each of `names` where it occurs in a text as a whole word.

    >>> with_readable("Absent: base_excess, ph (see --max_features).", ["ph", "base_excess"])
    'Absent: base excess, pH (see --max_features).'
    """
    longest_first = sorted(names, key=len, reverse=True)
    any_name = "|".join(re.escape(name) for name in longest_first)
    return re.sub(rf"(?<![\w-])(?:{any_name})(?!\w)", lambda match: readable(match[0]), text)
