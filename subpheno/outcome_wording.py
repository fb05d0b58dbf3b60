"""How each kind of outcome is described."""

from typing import Any

from subpheno.outcomes.base import Outcome


def wording_of(outcome: Outcome) -> Any:
    return outcome
