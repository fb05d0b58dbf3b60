"""Numbers, times and names in words, the same on the page, in figures and in the terminal."""

import math
import re
from collections.abc import Sequence
from typing import TypeGuard

NOT_ESTIMABLE = "not estimable"
ABBREVIATIONS = (
    "BUN ALT AST ALP pH pCO2 pO2 SaO2 WBC RBC RDW INR PT PTT CRP LDH BMI SOFA ESRD AIDS HIV COPD "
    "KDIGO ICU MAP FiO2 SpO2 EtCO2"
)
WRITTEN = {name.lower(): name for name in ABBREVIATIONS.split()}
DAY, MONTH, YEAR = 24.0, 730.5, 8766.0  # hours


def known(value: float | None) -> TypeGuard[float]:
    return value is not None and math.isfinite(value)


def with_interval(
    value: float | None, low: float | None, high: float | None, form: str = ".2f"
) -> str:
    """With no `form`, the ends show the interval's width to two digits.

    >>> with_interval(1052.3, 1049.11, 1055.5, "")
    '1,052.3 (1,049.1 to 1,055.5)'
    >>> with_interval(0.1, 0.05, 0.2, ".0%"), with_interval(math.nan, 0, 1)
    ('10% (5% to 20%)', 'not estimable')
    """
    if not (known(value) and known(low) and known(high)):
        return NOT_ESTIMABLE
    form = form or f",.{max(0, 1 - math.floor(math.log10(high - low or 1)))}f"
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def number(value: float | None) -> str:
    """Three significant digits, as lab results are reported.

    >>> number(7.3512), number(139.6), number(12345.6), number(0.04)
    ('7.35', '140', '12,346', '0.04')
    """
    if not known(value):
        return NOT_ESTIMABLE
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def listing(names: Sequence[str]) -> str:
    """
    >>> listing(["a"]), listing(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def amount(value: float, unit: str) -> str:
    """
    >>> amount(98.31, "10^9/L"), amount(28.7, "%"), amount(7.4, "")
    ('98.3 x 10^9/L', '28.7%', '7.4')
    """
    joint = " x " if unit.startswith("10^") else "" if unit in ("", "%") else " "
    return f"{number(value)}{joint}{unit}"


def counted(n: float, noun: str) -> str:
    """
    >>> counted(1, "patient"), counted(1200, "patient"), counted(1.5, "year")
    ('1 patient', '1,200 patients', '1.5 years')
    """
    return f"{n:,.10g} {noun}{'' if n == 1 else 's'}"


def p_value(p: float | None) -> str:
    """
    >>> p_value(0.0004), p_value(0.0496), p_value(0.31)
    ('p < 0.001', 'p = 0.0496', 'p = 0.31')
    """
    if not known(p):
        return f"p {NOT_ESTIMABLE}"
    digits = 4 if 0.0495 <= p < 0.05 else 3 if p < 0.1 else 2
    return "p < 0.001" if p < 0.001 else f"p = {p:.{digits}f}"


def duration(hours: float) -> str:
    """In the unit that a study of that length would use.

    >>> [duration(hours) for hours in (48, 168, 720, 4380, 8760, 17532, 30_000)]
    ['48 h', '7 days', '30 days', '6 months', '1 year', '2 years', '3.4 years']
    """
    if hours <= 3 * DAY or (hours < 10 * DAY and hours % DAY):
        return f"{hours:.4g} h"
    for noun, size in (("year", YEAR), ("month", MONTH)):
        if math.isclose(n := round(hours / size), hours / size, rel_tol=0.002) and n < 36:
            return counted(n, noun)
    if hours < 1000 * DAY:
        return counted(round(hours / DAY, 1), "day")
    return counted(round(hours / YEAR, 1), "year")


def clock(hours: float) -> tuple[str, float]:
    """The unit of an axis that spans so long, and the hours in it.

    >>> [clock(hours)[0] for hours in (48, 720, 17_520, 100_000)]
    ['hours', 'days', 'months', 'years']
    """
    units = {"hours": (1.0, 4 * DAY), "days": (DAY, 200 * DAY), "months": (MONTH, 3 * YEAR)}
    fitting = ((name, size) for name, (size, most) in units.items() if hours <= most)
    return next(fitting, ("years", YEAR))


def readable(name: str) -> str:
    """A column's name as clinicians write it.

    >>> readable("bun"), readable("comorbidity_mild_liver"), readable("kdigo_stage")
    ('BUN', 'mild liver', 'KDIGO stage')
    """
    words = name.removeprefix("comorbidity_").replace("_", " ").split()
    return " ".join(WRITTEN.get(word, word) for word in words) or name


def readable_names(names: Sequence[str]) -> list[str]:
    """`readable`, unless two would then be alike."""
    written = list(map(readable, names))
    return written if len({name.casefold() for name in written}) == len(names) else list(names)


def with_readable(text: str, names: Sequence[str]) -> str:
    """
    >>> with_readable("Absent: base_excess, ph (see --max_features).", ["ph", "base_excess"])
    'Absent: base excess, pH (see --max_features).'
    """
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<![\w-])(?:{pattern})(?!\w)", lambda match: readable(match[0]), text)
