"""The part of a fitted model that places patients, which is all that workers need of it.

Each method takes an X that is laid out as the study's, and treats its rows independently.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.arrays import without_padding
from subpheno.assignment.confidence import ConfidenceModel
from subpheno.assignment.table import assignment_table, probability_table
from subpheno.data import NO_GROUP, has_values
from subpheno.errors import InputError
from subpheno.method.consensus import Consensus, Placement
from subpheno.method.ensemble import Ensemble
from subpheno.method.latent import LatentClasses
from subpheno.patients import BLOCK

MAX_STEPS_UPDATED_ALWAYS = 24
N_UPDATES = 16


class Assignments(NamedTuple):
    """The columns of `assignments.csv` and of `probabilities.csv`, without the ids."""

    groups: pd.DataFrame
    probabilities: pd.DataFrame


class Classifier(ABC):
    """What is the same whether networks or mixtures made the groups."""

    @property
    @abstractmethod
    def k(self) -> int:
        """The chosen number of groups."""

    @abstractmethod
    def place(self, X: np.ndarray) -> Placement:
        """The patients' groups at the chosen k."""

    @abstractmethod
    def place_at_every_k(self, X: np.ndarray) -> dict[int, Placement]:
        """By k, the patients' groups."""

    @abstractmethod
    def probabilities(self, X: np.ndarray, placement: Placement) -> np.ndarray:
        """[N, k] each group's probability, once the window has closed."""

    @abstractmethod
    def forecast(self, X: np.ndarray, n_steps: int, placement: Placement) -> np.ndarray:
        """[N, k] each group's probability, when only the first `n_steps` are known so far."""

    @abstractmethod
    def transform(self, X: np.ndarray) -> np.ndarray:
        """[N, d] what the model sees of each patient."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        """[N] each patient's group."""
        return np.where(has_values(X), self.place(X).labels, NO_GROUP)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """[N, k] each group's probability, or NaN for a patient with no measurement."""
        return _if_measured(self.probabilities(X, self.place(X)), X)

    def confidence(self, X: np.ndarray, placement: Placement) -> np.ndarray:
        """[N] the probability of the group that each patient was given."""
        return _of_own_group(self.probabilities(X, placement), placement.labels, has_values(X))

    def assign(self, X: np.ndarray) -> Assignments:
        """The patients' groups at every k, and their probabilities at the chosen one."""
        placements = self.place_at_every_k(X)
        probabilities = self.probabilities(X, placements[self.k])
        labels = {k: placement.labels for k, placement in placements.items()}
        measured = has_values(X)
        confidence = _of_own_group(probabilities, labels[self.k], measured)
        return Assignments(
            assignment_table(labels, self.k, measured, confidence),
            probability_table(probabilities, measured),
        )

    def over_time(self, X: np.ndarray, n_steps: int, zero_padded: bool) -> np.ndarray:
        """[N, n_steps, 2] the likeliest final group and its probability after each time step.

        Between the `update_steps` of a long window, patients keep their last prediction, unless
        they have none yet.
        """
        results = np.empty((len(X), n_steps, 2))
        current = np.tile([NO_GROUP, np.nan], (len(X), 1))
        placement = Placement(np.zeros(len(X), int), np.zeros((len(X), self.k)))
        is_outdated = np.zeros(len(X), bool)  # The patient has a value that no vote has seen.
        updates = {*update_steps(X.shape[1]), n_steps}

        for step in range(1, n_steps + 1):
            is_outdated |= has_values(X[:, step - 1 : step])
            is_due = np.full(len(X), step in updates)
            is_due |= is_outdated & (current[:, 0] == NO_GROUP)
            if is_due.any():
                past = _known_after(step, X[is_due], zero_padded)
                needs_placing = is_due & is_outdated
                if needs_placing.any():
                    placed = self.place(past[is_outdated[is_due]])
                    placement.labels[needs_placing] = placed.labels
                    placement.scores[needs_placing] = placed.scores
                    is_outdated[needs_placing] = False
                current[is_due] = self._likeliest_group(past, step, placement.take(is_due))
            results[:, step - 1] = current
        return results

    def _likeliest_group(self, X: np.ndarray, n_steps: int, placement: Placement) -> np.ndarray:
        """[N, 2] each patient's likeliest final group after `n_steps`, and its probability."""
        if n_steps == X.shape[1]:
            probabilities = self.probabilities(X, placement)
            labels = placement.labels
        else:
            probabilities = self.forecast(X, n_steps, placement)
            labels = probabilities.argmax(axis=1)
        results = np.column_stack([labels, probabilities[np.arange(len(X)), labels]])
        results[~has_values(X)] = NO_GROUP, np.nan
        return results


def update_steps(n_steps: int) -> list[int]:
    """The numbers of time steps after which a prediction over time is updated.

    An update rereads the whole record, so a long window has a fixed number of them. They lie closer
    together early on, when a step adds most.

    >>> update_steps(4), update_steps(160)[:5], update_steps(160)[-2:]
    ([1, 2, 3, 4], [1, 5, 10, 18, 26], [145, 160])
    """
    if n_steps <= MAX_STEPS_UPDATED_ALWAYS:
        return list(range(1, n_steps + 1))
    spacing = np.linspace(0, 1, N_UPDATES) ** 1.4
    return np.unique((1 + spacing * (n_steps - 1)).round()).astype(int).tolist()


@dataclass(frozen=True)
class NetworkClassifier(Classifier):
    """Places patients by the networks' votes.

    A group's probability is that of being the group that a complete record would give. Where there
    is no `confidence_model` to calibrate it, the mean similarity to the group stands in.
    """

    ensemble: Ensemble | None  # None if other software made every representation
    consensus: Consensus
    confidence_model: ConfidenceModel | None

    @property
    def k(self) -> int:
        return self.consensus.k

    def place(self, X: np.ndarray) -> Placement:
        partition = self.consensus.partitions[self.k]
        return partition.assign(partition.votes(self._networks.transform(X, partition.members)))

    def place_at_every_k(self, X: np.ndarray) -> dict[int, Placement]:
        return self.consensus.place(self._networks.transform(X, self.consensus.voting_members))

    def probabilities(self, X: np.ndarray, placement: Placement) -> np.ndarray:
        model = self.confidence_model
        if model is None:
            return placement.scores.clip(0, 1)
        blocks = [slice(start, start + BLOCK) for start in range(0, len(X), BLOCK)]
        return np.vstack([model.predict_proba(X[rows], placement.take(rows)) for rows in blocks])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        probabilities = super().predict_proba(X).clip(1e-12)
        return probabilities / probabilities.sum(axis=1, keepdims=True)  # similarities do not sum

    def forecast(self, X: np.ndarray, n_steps: int, placement: Placement) -> np.ndarray:
        if self.confidence_model is None:
            raise InputError(
                "this model is from a version that could not follow patients over time. Run step "
                "02 again in its study."
            )
        return self.confidence_model.forecast_proba(X, n_steps, self._networks.scaler, placement)

    def transform(self, X: np.ndarray) -> np.ndarray:
        return _if_measured(np.hstack(list(self._networks.transform(X).values())), X)

    @property
    def _networks(self) -> Ensemble:
        if self.ensemble is None:
            raise InputError("other software made the representations, so it must place patients.")
        return self.ensemble


@dataclass(frozen=True)
class MixtureClassifier(Classifier):
    """Places patients by their posterior probabilities, which allow for what is not yet known."""

    ensemble: Ensemble | None
    classes: LatentClasses

    @property
    def k(self) -> int:
        return self.classes.k

    def place(self, X: np.ndarray) -> Placement:
        placements, _ = self.classes.only(self.k).place(X)
        return placements[self.k]

    def place_at_every_k(self, X: np.ndarray) -> dict[int, Placement]:
        placements, _ = self.classes.place(X)
        return placements

    def probabilities(self, X: np.ndarray, placement: Placement) -> np.ndarray:
        return placement.scores

    def forecast(self, X: np.ndarray, n_steps: int, placement: Placement) -> np.ndarray:
        return placement.scores

    def transform(self, X: np.ndarray) -> np.ndarray:
        """The networks' representations or, if none were trained, the expected terms."""
        if self.ensemble and self.ensemble.members:
            return _if_measured(np.hstack(list(self.ensemble.transform(X).values())), X)
        blocks = self.classes.terms.impute_for_prediction(X)
        return _if_measured(np.vstack([block.mean(axis=0) for block in blocks]), X)


def _of_own_group(
    probabilities: np.ndarray, labels: np.ndarray, measured: np.ndarray
) -> np.ndarray:
    own = probabilities[np.arange(len(labels)), labels]
    return np.where(measured, own.round(4), np.nan)


def _known_after(n_steps: int, X: np.ndarray, zero_padded: bool) -> np.ndarray:
    """X without its later values, which are blanked even before padding is sought."""
    past = X.copy()
    past[:, n_steps:] = np.nan
    if zero_padded:
        past, _ = without_padding(past)
    return past


def _if_measured(rows: np.ndarray, X: np.ndarray) -> np.ndarray:
    return np.where(has_values(X)[:, None], rows, np.nan)
