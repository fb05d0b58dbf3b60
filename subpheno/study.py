"""A cohort with its outcome and its split: what the method is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subpheno.data import Cohort
from subpheno.outcomes import complete, no_outcome, outcome_of
from subpheno.outcomes.base import Outcome


@dataclass(frozen=True)
class Study:
    """A cohort whose outcomes are all known, and its split."""

    cohort: Cohort
    outcome: Outcome  # which the report shows
    supervision: Outcome  # which the groups are made with: the same, or none
    split: np.ndarray  # [N] "train", "valid" or "test"
    id: str = ""  # a hash of X, y and the split: all that the groups depend on

    def __len__(self) -> int:
        return len(self.split)

    def rows(self, *splits: str) -> np.ndarray:
        """The patients of these splits who have a measurement."""
        return np.flatnonzero(np.isin(self.split, splits) & self.cohort.measured)

    @cached_property
    def development(self) -> np.ndarray:
        return self.rows("train", "valid")

    @cached_property
    def test(self) -> np.ndarray:
        return self.rows("test")


def outcomes_of(cohort: Cohort, asked: str | None) -> tuple[Outcome, Outcome]:
    """A study's `outcome` and `supervision`. The type `asked` for overrules the description's."""
    about = cohort.description
    if asked not in (None, "none"):
        cohort = replace(cohort, description=replace(about, outcome_type=asked))
    outcome = complete(outcome_of(cohort))
    return outcome, no_outcome(len(outcome)) if (asked or about.outcome_type) == "none" else outcome
