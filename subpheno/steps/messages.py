"""Tables that more than one step prints."""

import logging
from typing import Any

import pandas as pd

from subpheno.report.words import outcome_heading, outcomes
from subpheno.schema.data import Description
from subpheno.store.outputs import SYNTHETIC

log = logging.getLogger(__name__)


def log_attrition(steps: list[dict[str, Any]], counts: dict[str, int]) -> None:
    for reason, n in counts.items():
        if n:
            log.info(f"{n:>12,}  {reason}")
    log.info(f"\n{'':<56}{'excluded':>10}{'remaining':>11}")
    for step in steps:
        log.info(f"{step['step']:<56}{step['excluded']:>10,}{step['remaining']:>11,}")


def log_groups(groups: pd.DataFrame, about: Description, whose: str) -> None:
    judged = groups["patients"].any()
    heading = f"{outcome_heading(about)}, {whose}" if judged else ""
    log.info(f"\ngroup{'patients':>10}{'share':>7}   {heading}")
    for row in groups.itertuples():
        counted = "{:<26}{}".format(*outcomes(row, about.matched)) if judged else ""
        log.info(f"{row.group:<5}{row.size:>10,.0f}{row.share:>7.0%}   {counted}")
    if about.synthetic:
        log.info(f"{SYNTHETIC}.")
