"""A member of the ensemble: one network, for one hidden dimension."""

from dataclasses import dataclass

import numpy as np

History = list[dict[str, float]]  # an epoch's losses and AUROC, as "train/loss" and so on


@dataclass(frozen=True)
class Examples:
    """Patients as a network learns from them."""

    inputs: np.ndarray  # [N, T, F] float32, standardised and filled
    measured: np.ndarray  # [N, T, F] bool: for the loss alone
    y: np.ndarray  # [N]


@dataclass(frozen=True)
class Member:
    hidden_dim: int
    n_layers: int
    dropout: float
    weights: dict[str, np.ndarray]  # the network's state, by torch's names
    risk: np.ndarray  # [2n] change in the supervisor's log-odds along each axis
    probe: np.ndarray  # the encoder's answer to a fixed input: it shows if code fits the weights
    stock: bool  # whether the built-in encoder gives that answer, so that no model.py is needed


def derive_seed(*parts: int) -> int:
    """A seed of its own for each task, whatever else runs and in whatever order."""
    return int(np.random.SeedSequence(parts).generate_state(1)[0])
