"""The tables that steps print."""

import logging
import textwrap
from typing import Any

import pandas as pd

from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome

log = logging.getLogger(__name__)


def log_attrition(steps: list[dict[str, Any]], counts: dict[str, int]) -> None:
    for reason, n in counts.items():
        if n:
            log.info(f"{n:>12,}  {reason}")
    width = max(56, *(len(step["step"]) for step in steps))
    log.info(f"\n{'':<{width}}{'excluded':>10}{'remaining':>11}")
    for step in steps:
        log.info(f"{step['step']:<{width}}{step['excluded']:>10,}{step['remaining']:>11,}")


def log_groups(groups: pd.DataFrame, outcome: Outcome, whose: str) -> None:
    heading = f"{wording_of(outcome).heading}, {whose}" if outcome.present else ""
    log.info(f"\ngroup{'patients':>10}{'share':>7}   {heading}")
    for row in groups.itertuples():
        counted = "{:<25} {}".format(*wording_of(outcome).cell(row)) if outcome.present else ""
        log.info(f"{row.group:<5}{row.size:>10,.0f}{row.share:>7.0%}   {counted}")


def wrapped(line: str) -> str:
    return textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ")
