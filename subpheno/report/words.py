"""Numbers and names in words, the same on the page, in figures and in the terminal."""

import math
from typing import Any

from subpheno.schema.data import Description

NOT_ESTIMABLE = "not estimable"
ABBREVIATIONS = "BUN ALT AST ALP pH pCO2 pO2 SaO2 WBC RBC RDW INR PT PTT"


def known(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def with_interval(
    value: float | None, low: float | None, high: float | None, form: str = ".2f"
) -> str:
    """
    >>> with_interval(0.1, 0.05, 0.2, ".0%"), with_interval(math.nan, 0, 1)
    ('10% (5% to 20%)', 'not estimable')
    """
    if not (known(value) and known(low) and known(high)):
        return NOT_ESTIMABLE
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def number(value: float | None) -> str:
    """Three significant digits, as lab results are reported.

    >>> number(7.3512), number(139.6), number(12345.6), number(0.04)
    ('7.35', '140', '12,346', '0.04')
    """
    if value is None or not known(value):
        return NOT_ESTIMABLE
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def outcome_heading(about: Description) -> str:
    """What stands over a column of `outcomes`."""
    if about.matched:
        return f"Cases of {about.outcome}"
    if about.outcome in ("death", "hospital death"):
        return f"{about.outcome.replace('death', 'mortality').capitalize()} (95% CI)"
    return f"Rate of {about.outcome} (95% CI)"


def outcomes(group: Any, matched: bool) -> tuple[str, str]:
    """A row of a table of groups, as a rate and its counts. A matched sample has no true rate."""
    if matched:
        return f"{group.events:,.0f} cases", f"{group.patients - group.events:,.0f} controls"
    rate = with_interval(group.rate, group.low, group.high, ".1%")
    return rate, f"{group.events:,.0f} of {group.patients:,.0f}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def lab_names(features: list[str]) -> list[str]:
    """As clinicians write them.

    >>> lab_names(["bun", "ph", "sodium"])
    ['BUN', 'pH', 'sodium']
    """
    written = {name.lower(): name for name in ABBREVIATIONS.split()}
    return [written.get(name, name) for name in features]


def amount(value: float, unit: str) -> str:
    """
    >>> amount(98.31, "10^9/L"), amount(28.7, "%"), amount(7.4, "")
    ('98.3 x 10^9/L', '28.7%', '7.4')
    """
    joint = " x " if unit.startswith("10^") else "" if unit in ("", "%") else " "
    return f"{number(value)}{joint}{unit}"
