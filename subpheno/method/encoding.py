"""Run trained encoders.

Every batch is padded to one size. A kernel's rounding depends on the shape that it is given, and a
patient's result must not depend on who else is there. A few patients take a smaller size only where
that is seen to give the very same numbers.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from subpheno.errors import InputError
from subpheno.method.ensemble import TEAM, Member, Network
from subpheno.method.preprocess import VIEWS
from subpheno.method.stacked import final_states, pack_encoder
from subpheno.networks import build_model

BATCH, SMALL_BATCH, BATCH_ON_GPU = 256, 16, 4096
Encode = Callable[[Tensor], list[Tensor]]  # [B, T, F] to each of its members' [B, 2n]


@contextmanager
def isolated(seeded: bool = True) -> Iterator[None]:
    """One thread, whose sums round the same on any machine. The caller's state is put back."""
    threads = torch.get_num_threads()
    if n_gpus():  # what cuDNN's LSTM needs to give the same result twice
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(1)
    try:
        repeatable = torch.backends.cudnn.flags(
            enabled=True, benchmark=False, deterministic=True, allow_tf32=False
        )
        with torch.random.fork_rng(range(n_gpus()), seeded), repeatable:
            yield
    finally:
        torch.set_num_threads(threads)


class Encoders:
    """Members' encoders, checked against their probes and ready to run.

    Those of one team and view run as one computation, where that gives their own outputs.
    """

    @isolated(seeded=False)
    def __init__(
        self,
        members: Sequence[Member],
        shape: tuple[int, ...],
        network: Network | None,
        device: str = "cpu",
    ) -> None:
        self.device, self.dims = device, [member.hidden_dim for member in members]
        self.runs: list[tuple[list[Member], Encode]] = []
        teams = defaultdict(list)
        probe, self.batch = probe_input(shape), BATCH if device == "cpu" else BATCH_ON_GPU
        self.trying = np.r_[probe, 2.5 * probe, 5 * np.sign(probe)].astype(np.float32)
        for member in members:
            encoder = matching_encoder(member, shape, None if member.built_in else network)
            if encoder is None:
                raise InputError(
                    "these networks were made with an edited model.py or networks.py, and the code "
                    "in use does not reproduce them. Pass --model FILE with the file that made "
                    "them."
                )
            if _stackable(member, encoder, torch.tensor(self.trying)):
                teams[member.view, _width(member)].append(member)
            else:
                self.runs.append(([member], partial(_alone, encoder.to(device))))
        self.runs += [(team, _stacked(team, device)) for team in teams.values()]

    def __call__(self, inputs: dict[str, np.ndarray]) -> dict[int, np.ndarray]:
        """By hidden dimension n: [N, 2n] representations of each view's [N, T, F] inputs."""
        few = len(next(iter(inputs.values()))) <= SMALL_BATCH and self._exact_when_small
        return self._encode(inputs, SMALL_BATCH if few else self.batch)

    @cached_property
    def _exact_when_small(self) -> bool:
        inputs = dict.fromkeys(VIEWS, np.resize(self.trying, (SMALL_BATCH, *self.trying.shape[1:])))
        small, large = (self._encode(inputs, size).values() for size in (SMALL_BATCH, self.batch))
        return all(map(np.array_equal, small, large))

    def _encode(self, inputs: dict[str, np.ndarray], size: int) -> dict[int, np.ndarray]:
        found: dict[int, np.ndarray] = {}
        with isolated(seeded=False):
            for team, encode in self.runs:
                outputs = _in_batches(encode, inputs[team[0].view], size, self.device)
                found |= {member.hidden_dim: z for member, z in zip(team, outputs, strict=True)}
        return {n: found[n] for n in self.dims}


def _width(member: Member) -> int:
    return -(-member.hidden_dim // TEAM) * TEAM


def _alone(encoder: nn.Module, x: Tensor) -> list[Tensor]:
    return [encoder(x)]


def _stacked(team: Sequence[Member], device: str) -> Encode:
    states = [{name: torch.tensor(w) for name, w in member.weights.items()} for member in team]
    packed = zip(*(pack_encoder(state, _width(team[0])) for state in states), strict=True)
    weight, bias = (torch.stack(parts).to(device) for parts in packed)

    def encode(x: Tensor) -> list[Tensor]:
        series = x.permute(1, 2, 0).contiguous()[:, None].expand(-1, len(team), -1, -1)
        final = final_states(series, weight, bias)
        return [z[:, : m.hidden_dim].flatten(0, 1).T for m, z in zip(team, final, strict=True)]

    return encode


@torch.inference_mode()
def _stackable(member: Member, encoder: nn.Module, x: Tensor) -> bool:
    with suppress(KeyError, RuntimeError):  # its weights are not those of one Bi-LSTM
        return member.built_in and torch.allclose(
            _stacked([member], "cpu")(x)[0], encoder(x), atol=1e-5
        )
    return False


@torch.inference_mode()
def _in_batches(encode: Encode, inputs: np.ndarray, size: int, device: str) -> list[np.ndarray]:
    batch, outputs = np.zeros((size, *inputs.shape[1:]), np.float32), list[np.ndarray]()
    for first in range(0, len(inputs), size):
        rows = inputs[first : first + size]
        batch[: len(rows)] = rows
        parts = [z.cpu().numpy()[: len(rows)] for z in encode(torch.from_numpy(batch).to(device))]
        outputs = outputs or [np.empty((len(inputs), *z.shape[1:]), z.dtype) for z in parts]
        for whole, part in zip(outputs, parts, strict=True):
            whole[first : first + size] = part
    return outputs


def answer_to_probe(encoder: nn.Module, shape: tuple[int, ...]) -> np.ndarray:
    with torch.inference_mode():
        return encoder.cpu().eval()(torch.tensor(probe_input(shape)).float()).numpy()


def matching_encoder(
    member: Member, shape: tuple[int, ...], network: Network | None
) -> nn.Module | None:
    """`network`'s encoder with the member's weights, if it then gives the member's answer."""
    arguments = shape[1], member.hidden_dim, member.n_layers, member.dropout
    with torch.random.fork_rng(devices=[]):
        encoder = (network or build_model)(*arguments).encoder
    state = {
        name.removeprefix("encoder."): torch.tensor(array)
        for name, array in member.weights.items()
        if name.startswith("encoder.")
    }
    try:
        encoder.load_state_dict(state)
    except RuntimeError:
        return None
    answer = answer_to_probe(encoder, shape)
    same = answer.shape == member.probe.shape and np.allclose(answer, member.probe, atol=1e-4)
    return encoder if same else None


def probe_input(shape: tuple[int, ...]) -> np.ndarray:
    """Two made-up patients."""
    return 2 * np.sin(np.arange(2 * shape[0] * shape[1])).reshape(2, *shape)


def n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0  # as with an old driver
