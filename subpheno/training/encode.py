"""Run a trained encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from subpheno.schema.errors import InputError
from subpheno.schema.members import Member
from subpheno.training.stock import build_model

Builder = Callable[..., Any]  # a `build_model`; None stands for the built-in one
BATCH = 128


def encode(member: Member, inputs: np.ndarray, build: Builder | None = None) -> np.ndarray:
    """[N, 2n] representations of [N, T, F] inputs."""
    return run_encoder(encoder_of(member, inputs.shape[1:], build), inputs)


def encoder_of(member: Member, shape: tuple[int, ...], build: Builder | None) -> nn.Module:
    encoder = matching_encoder(member, shape, None if member.stock else build)
    if encoder is None:
        raise InputError(
            "these networks were made with an edited model.py, and the one in use does not "
            "reproduce them. Pass --model FILE with the file that made them."
        )
    return encoder


def matching_encoder(
    member: Member, shape: tuple[int, ...], build: Builder | None
) -> nn.Module | None:
    """`build`'s encoder with the member's weights, if it then gives the member's answer."""
    arguments = shape[1], member.hidden_dim, member.n_layers, member.dropout
    with torch.random.fork_rng(devices=[]):
        encoder = (build or build_model)(*arguments).encoder
    state = {
        name.removeprefix("encoder."): torch.tensor(array)
        for name, array in member.weights.items()
        if name.startswith("encoder.")
    }
    try:
        encoder.load_state_dict(state)
    except RuntimeError:
        return None
    answer = run_encoder(encoder, probe_input(shape))
    same = answer.shape == member.probe.shape and np.allclose(answer, member.probe, atol=1e-4)
    return encoder if same else None


def run_encoder(encoder: nn.Module, inputs: np.ndarray) -> np.ndarray:
    """Every batch is padded to one size. A kernel's rounding depends on the shape that it is
    given, and a patient's result must not depend on who else is there."""
    encoder, batch, outputs = encoder.cpu().eval(), torch.zeros(BATCH, *inputs.shape[1:]), []
    with torch.inference_mode():
        for first in range(0, len(inputs), BATCH):
            rows = inputs[first : first + BATCH]
            batch[: len(rows)] = torch.tensor(rows)
            outputs.append(encoder(batch)[: len(rows)].numpy().copy())
    return np.concatenate(outputs)


def probe_input(shape: tuple[int, ...]) -> np.ndarray:
    """Two made-up patients."""
    return 2 * np.sin(np.arange(2 * shape[0] * shape[1])).reshape(2, *shape)
