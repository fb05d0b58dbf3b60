"""Everything that places a patient: the networks, the consensus, and the confidence in it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.arrays import without_padding
from subpheno.assignment.confidence import ConfidenceModel
from subpheno.assignment.table import assignment_table
from subpheno.data import NO_GROUP, has_values
from subpheno.errors import InputError
from subpheno.method.cluster import Consensus, Placement
from subpheno.method.ensemble import Ensemble
from subpheno.patients import BLOCK


@dataclass(frozen=True)
class Classifier:
    """The part of a fitted model that workers need.

    Each method takes an X that is laid out as the study's, and treats its rows independently.
    """

    ensemble: Ensemble
    consensus: Consensus
    confidence_model: ConfidenceModel | None

    def predict(self, X: np.ndarray) -> np.ndarray:
        """[N] each patient's group."""
        return np.where(has_values(X), self._place(X).labels, NO_GROUP)

    def assign(self, X: np.ndarray) -> pd.DataFrame:
        """The columns of `assignments.csv`."""
        k = self.consensus.k
        placements = self.consensus.place(self.ensemble.transform(X, self.consensus.voting_members))
        labels = {n_groups: placement.labels for n_groups, placement in placements.items()}
        confidences = confidence(self.confidence_model, X, placements[k])
        return assignment_table(labels, k, has_values(X), confidences)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """[N, k] each patient's fuzzy membership of each group."""
        partition = self.consensus.partitions[self.consensus.k]
        votes = partition.votes(self.ensemble.transform(X, partition.voters))
        return np.where(has_values(X)[:, None], partition.membership(votes), np.nan)

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Every member's representation, side by side."""
        joined = np.hstack(list(self.ensemble.transform(X).values()))
        return np.where(has_values(X)[:, None], joined, np.nan)

    def over_time(self, X: np.ndarray, n_steps: int, zero_padded: bool) -> np.ndarray:
        """[N, n_steps, 2] the likeliest final group and its probability after each time step.

        All later values are blanked before anything else is done, even the search for padding.
        """
        if self.confidence_model is None:
            raise InputError(
                "this model is from a version that could not follow patients over time. Run step "
                "02 again in its study."
            )
        results = np.empty((len(X), n_steps, 2))
        placement = Placement(np.zeros(len(X), int), np.zeros((len(X), self.consensus.k)))
        for step in range(n_steps):
            past = X.copy()
            past[:, step + 1 :] = np.nan
            if zero_padded:
                past, _ = without_padding(past)
            updated = has_values(X[:, step : step + 1])  # the other patients' votes stand
            if updated.any():
                new = self._place(past[updated])
                placement.labels[updated] = new.labels
                placement.similarity[updated] = new.similarity
            if step + 1 == X.shape[1]:
                probabilities = self.confidence_model.predict_proba(past, placement)
                labels = placement.labels
            else:
                scaler = self.ensemble.scaler
                probabilities = self.confidence_model.forecast_proba(
                    past, step + 1, scaler, placement
                )
                labels = probabilities.argmax(axis=1)
            results[:, step, 0] = labels
            results[:, step, 1] = probabilities[np.arange(len(X)), labels]
            results[~has_values(past), step] = NO_GROUP, np.nan
        return results

    def _place(self, X: np.ndarray) -> Placement:
        partition = self.consensus.partitions[self.consensus.k]
        return partition.assign(partition.votes(self.ensemble.transform(X, partition.voters)))


def confidence(model: ConfidenceModel | None, X: np.ndarray, placement: Placement) -> np.ndarray:
    """[N] the probability of each patient's group.

    Where there are no networks to calibrate a `model` with, it is the mean similarity to the group.
    """
    if model is None:
        scores = placement.similarity.clip(0, 1)
    else:
        blocks = [slice(start, start + BLOCK) for start in range(0, len(X), BLOCK)]
        scores = np.vstack([model.predict_proba(X[rows], placement.take(rows)) for rows in blocks])
    of_own_group = scores[np.arange(len(X)), placement.labels]
    return np.where(has_values(X), of_own_group.round(4), np.nan)
