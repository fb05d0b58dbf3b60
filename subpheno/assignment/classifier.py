"""All that places a patient: the networks, the consensus, and how sure that is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.arrays import without_padding
from subpheno.assignment.confidence import Certainty, Placed
from subpheno.data import NO_GROUP, has_values
from subpheno.errors import InputError
from subpheno.method.consensus import Consensus, assignments
from subpheno.method.ensemble import Ensemble
from subpheno.patients import BLOCK


@dataclass(frozen=True)
class Classifier:
    """Each method takes an X that is laid out as the study's, and treats its rows one by one."""

    ensemble: Ensemble
    consensus: Consensus
    certainty: Certainty | None  # not in format 1

    def labels(self, X: np.ndarray) -> np.ndarray:
        return np.where(has_values(X), self._placed(X)[0], NO_GROUP)

    def assign(self, X: np.ndarray) -> pd.DataFrame:
        placed = self.consensus.place(self.ensemble.transform(X, self.consensus.voting))
        sure = confidence(self.certainty, X, placed[k := self.consensus.k])
        return assignments({n: labels for n, (labels, _) in placed.items()}, k, has_values(X), sure)

    def membership(self, X: np.ndarray) -> np.ndarray:
        partition = self.consensus.partitions[self.consensus.k]
        votes = partition.votes(self.ensemble.transform(X, partition.voters))
        return np.where(has_values(X)[:, None], partition.membership(votes), np.nan)

    def joined(self, X: np.ndarray) -> np.ndarray:
        return np.where(
            has_values(X)[:, None], np.hstack([*self.ensemble.transform(X).values()]), np.nan
        )

    def over_time(self, X: np.ndarray, steps: int, padded: bool) -> np.ndarray:
        """[N, steps, 2] the label and its probability after each of the first `steps`.

        Everything later is blanked before anything else is done, even the search for padding.
        """
        if self.certainty is None:
            raise InputError(
                "this model is from a version that could not follow patients over time. Run step "
                "02 again in its study."
            )
        found = np.empty((len(X), steps, 2))
        placed = np.zeros(len(X), int), np.zeros((len(X), self.consensus.k))
        for t in range(1, steps + 1):
            past = np.where(np.arange(X.shape[1])[:, None] < t, X, np.float32("nan"))
            past = without_padding(past)[0] if padded else past
            if (news := has_values(X[:, t - 1 : t])).any():  # the others' votes stand
                placed[0][news], placed[1][news] = self._placed(past[news])
            if t == X.shape[1]:
                labels, sure = placed[0], self.certainty.confidence(past, placed)
            else:
                chances = self.certainty.expected(past, t, self.ensemble.scaler, placed)
                labels, sure = chances.argmax(axis=1), chances.max(axis=1)
            found[:, t - 1] = np.where(
                has_values(past)[:, None], np.c_[labels, sure], [NO_GROUP, np.nan]
            )
        return found

    def _placed(self, X: np.ndarray) -> Placed:
        partition = self.consensus.partitions[self.consensus.k]
        return partition.assign(partition.votes(self.ensemble.transform(X, partition.voters)))


def confidence(certainty: Certainty | None, X: np.ndarray, placed: Placed) -> np.ndarray:
    """With no networks to calibrate it, the patient's mean similarity to their group."""
    labels, near = placed
    if certainty is None:
        sure = near[np.arange(len(X)), labels].clip(0, 1).astype(float)
    else:
        blocks = (slice(first, first + BLOCK) for first in range(0, len(X), BLOCK))
        sure = np.concatenate([certainty.confidence(X[b], (labels[b], near[b])) for b in blocks])
    return np.where(has_values(X), sure.round(4), np.nan)
