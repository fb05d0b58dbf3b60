"""Numbers and names in words, the same on the page, in figures and in the terminal."""

import logging
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from subpheno.data import SYNTHETIC, Description
from subpheno.patients import SMALL_CELL

log = logging.getLogger(__name__)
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
    if not known(group.events):
        return "withheld", f"under {SMALL_CELL} patients"
    if matched:
        return f"{group.events:,.0f} cases", f"{group.patients - group.events:,.0f} controls"
    rate = with_interval(group.rate, group.low, group.high, ".1%")
    return rate, f"{group.events:,.0f} of {group.patients:,.0f}"


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def listing(names: Sequence[str]) -> str:
    """
    >>> listing(["a"]), listing(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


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


def log_attrition(steps: list[dict[str, Any]], counts: dict[str, int]) -> None:
    for reason, n in counts.items():
        if n:
            log.info(f"{n:>12,}  {reason}")
    width = max(56, *(len(step["step"]) for step in steps))
    log.info(f"\n{'':<{width}}{'excluded':>10}{'remaining':>11}")
    for step in steps:
        log.info(f"{step['step']:<{width}}{step['excluded']:>10,}{step['remaining']:>11,}")


def log_groups(groups: pd.DataFrame, about: Description, whose: str) -> None:
    judged = groups["patients"].any()
    heading = f"{outcome_heading(about)}, {whose}" if judged else ""
    log.info(f"\ngroup{'patients':>10}{'share':>7}   {heading}")
    for row in groups.itertuples():
        counted = "{:<26}{}".format(*outcomes(row, about.matched)) if judged else ""
        log.info(f"{row.group:<5}{row.size:>10,.0f}{row.share:>7.0%}   {counted}")
    if about.synthetic:
        log.info(f"{SYNTHETIC}.")


def wrapped(line: str) -> str:
    return textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ")
