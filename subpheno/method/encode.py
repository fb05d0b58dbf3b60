"""Run trained encoders, so that a patient's representation does not depend on who else is there.

The rounding of a matrix product depends on its shape, so every batch is padded to one size. A few
patients take a smaller size only where that is seen to give exactly the same numbers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from subpheno.errors import InputError
from subpheno.method.device import deterministic
from subpheno.method.members import Member, Network, stacked_width
from subpheno.method.stacked import StackedEncoders
from subpheno.networks import build_model
from subpheno.parameters import VIEWS

BATCH_SIZE = 256
SMALL_BATCH_SIZE = 16
GPU_BATCH_SIZE = 4096
Encode = Callable[[Tensor], list[Tensor]]  # from [B, T, F] to each of its members' [B, 2n]


class Encoders:
    """The members' encoders, checked against their probes and ready to run.

    Parameters
    ----------
    members : sequence of Member
    series_shape : tuple of int
        The numbers of time steps and features.
    network : callable or None
        The `build_model` of members that are not built in.
    device : str, default="cpu"
    """

    @deterministic(restore_rng=False)
    def __init__(
        self,
        members: Sequence[Member],
        series_shape: tuple[int, ...],
        network: Network | None,
        device: str = "cpu",
    ) -> None:
        self.device = device
        self.batch_size = BATCH_SIZE if device == "cpu" else GPU_BATCH_SIZE
        self.hidden_dims = [member.hidden_dim for member in members]
        probe = _probe_input(series_shape)
        self.test_input = np.vstack([probe, 2.5 * probe, 5 * np.sign(probe)], dtype=np.float32)

        self.runs: list[tuple[list[Member], Encode]] = []
        stacks = defaultdict(list)
        for member in members:
            encoder = load_encoder(member, series_shape, None if member.built_in else network)
            if encoder is None:
                raise InputError(
                    "these networks were made with an edited model.py or networks.py, and the code "
                    "in use does not reproduce them. Pass --model FILE with the file that made "
                    "them."
                )
            if _can_be_stacked(member, encoder, torch.tensor(self.test_input)):
                stacks[member.view, stacked_width(member.hidden_dim)].append(member)
            else:
                self.runs.append(([member], partial(_encode_alone, encoder.to(device))))
        for stack in stacks.values():
            self.runs.append((stack, StackedEncoders([_state(m) for m in stack], device)))

    def __call__(self, inputs: dict[str, np.ndarray]) -> dict[int, np.ndarray]:
        """By hidden dimension n, the [N, 2n] representations of each view's [N, T, F] inputs."""
        n_patients = len(next(iter(inputs.values())))
        if n_patients <= SMALL_BATCH_SIZE and self._small_batches_are_exact:
            return self._encode(inputs, SMALL_BATCH_SIZE)
        return self._encode(inputs, self.batch_size)

    @cached_property
    def _small_batches_are_exact(self) -> bool:
        batch = np.resize(self.test_input, (SMALL_BATCH_SIZE, *self.test_input.shape[1:]))
        inputs = dict.fromkeys(VIEWS, batch)
        small = self._encode(inputs, SMALL_BATCH_SIZE)
        large = self._encode(inputs, self.batch_size)
        return all(np.array_equal(small[n], large[n]) for n in self.hidden_dims)

    def _encode(self, inputs: dict[str, np.ndarray], batch_size: int) -> dict[int, np.ndarray]:
        representations = {}
        with deterministic(restore_rng=False):
            for members, encode in self.runs:
                outputs = _in_batches(encode, inputs[members[0].view], batch_size, self.device)
                for member, z in zip(members, outputs, strict=True):
                    representations[member.hidden_dim] = z
        return {n: representations[n] for n in self.hidden_dims}


def load_encoder(
    member: Member, series_shape: tuple[int, ...], network: Network | None
) -> nn.Module | None:
    """The encoder of `network` with the member's weights, or None if it gives other outputs."""
    arguments = series_shape[1], member.hidden_dim, member.n_layers, member.dropout
    with torch.random.fork_rng(devices=[]):
        encoder = (network or build_model)(*arguments).encoder
    state = {name.removeprefix("encoder."): weight for name, weight in _state(member).items()}
    try:
        encoder.load_state_dict(state)
    except RuntimeError:
        return None
    output = probe_output(encoder, series_shape)
    if output.shape != member.probe_output.shape:
        return None
    return encoder if np.allclose(output, member.probe_output, atol=1e-4) else None


def probe_output(encoder: nn.Module, series_shape: tuple[int, ...]) -> np.ndarray:
    """The encoder's representation of two made-up patients, which identifies it."""
    with torch.inference_mode():
        return encoder.cpu().eval()(torch.tensor(_probe_input(series_shape)).float()).numpy()


def _probe_input(series_shape: tuple[int, ...]) -> np.ndarray:
    n_steps, n_features = series_shape
    return 2 * np.sin(np.arange(2 * n_steps * n_features)).reshape(2, n_steps, n_features)


def _state(member: Member) -> dict[str, Tensor]:
    """The weights of the member's encoder."""
    weights = member.weights.items()
    return {name: torch.tensor(array) for name, array in weights if name.startswith("encoder.")}


def _encode_alone(encoder: nn.Module, x: Tensor) -> list[Tensor]:
    return [encoder(x)]


@torch.inference_mode()
def _can_be_stacked(member: Member, encoder: nn.Module, x: Tensor) -> bool:
    if not member.built_in:
        return False
    try:
        [z] = StackedEncoders([_state(member)], "cpu")(x)
        return torch.allclose(z, encoder(x), atol=1e-5)
    except (KeyError, RuntimeError):  # its weights are not those of one Bi-LSTM
        return False


@torch.inference_mode()
def _in_batches(
    encode: Encode, inputs: np.ndarray, batch_size: int, device: str
) -> list[np.ndarray]:
    batch = np.zeros((batch_size, *inputs.shape[1:]), np.float32)
    outputs: list[np.ndarray] = []
    for start in range(0, len(inputs), batch_size):
        rows = inputs[start : start + batch_size]
        batch[: len(rows)] = rows
        parts = [z.cpu().numpy() for z in encode(torch.from_numpy(batch).to(device))]
        if not outputs:
            outputs = [np.empty((len(inputs), *z.shape[1:]), z.dtype) for z in parts]
        for output, part in zip(outputs, parts, strict=True):
            output[start : start + batch_size] = part[: len(rows)]
    return outputs
