"""The tables that the steps print."""

import logging
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from subpheno.cohort.tables.plan import CODES, Plan, Role
from subpheno.data import SYNTHETIC, Description
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome

log = logging.getLogger(__name__)

MAX_PRINTED_CODES = 60


def log_source(description: Description) -> None:
    """Print what was read, and whether it is synthetic."""
    message = f"Read {description.source}."
    if description.synthetic:
        message += f" {SYNTHETIC}."
    log.info(message)


def log_plan(plan: Plan, path: Path) -> None:
    """Print the role of each column with its reason. `path` is where the plan is saved."""
    codes = [entry for entry in plan if entry.table == CODES]
    shown = [entry for entry in plan if entry.table != CODES] + codes[:MAX_PRINTED_CODES]
    width = min(40, max(len(entry.column) for entry in shown))
    log.info(f"\n{'table':<8}{'column':<{width}}  {'role':<18}reason")
    for entry in shown:
        line = f"{entry.table:<8}{entry.column:<{width}}  {entry.role:<18}{entry.reason}"
        details = {
            "name": entry.name if entry.name != entry.column else "",
            "unit": entry.unit,
            "time": entry.time,
            "missing": ", ".join(entry.missing_codes or ()) if entry.role != Role.IGNORED else "",
        }
        line += "".join(f"; {label}: {value}" for label, value in details.items() if value)
        log.info(line)
    if len(codes) > MAX_PRINTED_CODES:
        log.info(f"The file lists {len(codes) - MAX_PRINTED_CODES:,} more codes.")
    log.info(f"To change this plan, edit {path} and pass it as --columns.\n")


def log_attrition(steps: list[dict[str, Any]], counts: dict[str, int]) -> None:
    """Print the `counts` and the `attrition` steps of a dataset's `Description`."""
    for reason, n in counts.items():
        if n:
            log.info(f"{n:>12,}  {reason}")
    longest_name = max(len(step["step"]) for step in steps)
    width = max(56, longest_name)
    log.info(f"\n{'':<{width}}{'excluded':>10}{'remaining':>11}")
    for step in steps:
        log.info(f"{step['step']:<{width}}{step['excluded']:>10,}{step['remaining']:>11,}")


def log_groups(groups: pd.DataFrame, outcome: Outcome, population: str) -> None:
    """Print a `group_table`. `population` names the patients whose outcomes it summarises."""
    wording = wording_of(outcome)
    heading = f"{wording.heading}, {population}" if outcome.present else ""
    log.info(f"\ngroup{'patients':>10}{'share':>7}   {heading}")
    for row in groups.itertuples():
        line = f"{row.group:<5}{row.size:>10,.0f}{row.share:>7.0%}   "
        if outcome.present:
            estimate, counts = wording.cell(row)
            line += f"{estimate:<25} {counts}"
        log.info(line)


def wrapped(line: str) -> str:
    """Format a line as a bullet point, wrapped at 100 characters."""
    return textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  ")
