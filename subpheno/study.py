"""A cohort with its outcome and its split, which is what the method is fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subpheno.data import Cohort
from subpheno.outcomes import check_trainable, no_outcome, outcome_of
from subpheno.outcomes.base import Outcome
from subpheno.sampling import MAX_FITTED, sample


@dataclass(frozen=True)
class Study:
    """A cohort whose outcomes are all known, and its split.

    Attributes
    ----------
    cohort : Cohort
    outcome : Outcome
        The outcome that the report shows.
    supervision : Outcome
        The outcome that the groups are made with: either `outcome` itself, or none.
    split : ndarray of shape (N,)
        "train", "valid" or "test".
    id : str
        A hash of X, y and the split, which are all the data that the groups depend on.
    """

    cohort: Cohort
    outcome: Outcome
    supervision: Outcome
    split: np.ndarray
    id: str = ""

    def __len__(self) -> int:
        return len(self.split)

    def rows(self, *splits: str) -> np.ndarray:
        """Return the indices of the patients in these splits who have a measurement."""
        return np.flatnonzero(np.isin(self.split, splits) & self.cohort.measured)

    @cached_property
    def development(self) -> np.ndarray:
        """The `rows` of the training and validation splits."""
        return self.rows("train", "valid")

    @cached_property
    def fitted(self) -> np.ndarray:
        """The `development` rows from which the groups are made: all, or a sample of them."""
        return sample(self.development, MAX_FITTED)

    @cached_property
    def test(self) -> np.ndarray:
        """The `rows` of the test split."""
        return self.rows("test")


def outcomes_of(cohort: Cohort, outcome_type: str | None) -> tuple[Outcome, Outcome]:
    """Return the `outcome` and the `supervision` of a study of this cohort.

    `outcome_type` overrules the type in the cohort's description. With the type "none", any
    outcome is still reported, but the groups are made without it.
    """
    if outcome_type not in (None, "none"):
        description = replace(cohort.description, outcome_type=outcome_type)
        cohort = replace(cohort, description=description)
    outcome = outcome_of(cohort)
    check_trainable(outcome)
    if (outcome_type or cohort.description.outcome_type) == "none":
        return outcome, no_outcome(len(outcome))
    return outcome, outcome
