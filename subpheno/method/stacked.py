"""The fast path: a team of one-layer networks, trained as one computation.

A small LSTM spends most of its time on overhead. Here each member is padded with zeros to the
team's width, and one matrix product a time step serves every member and direction. The padding
gets no gradient, so members learn just what they would alone. It is used only where `reproduces`
shows that it computes what the networks do, so `networks.py` stays their one definition.

Shapes: M members, G = 2M directions, B patients, T steps, F features, H the padded width.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from subpheno.networks import Autoencoder

aten = torch.ops.aten


class Stacked(nn.Module):
    def __init__(self, models: Sequence[Autoencoder]) -> None:
        super().__init__()
        self.models = tuple(models)  # a tuple, so that their weights do not count as its own
        self.packed = nn.ParameterDict(_pack([model.state_dict() for model in models]))

    @classmethod
    def of(cls, models: Iterable[Autoencoder], example: np.ndarray) -> "Stacked | None":
        """None for networks that it cannot stand in for."""
        try:
            stacked = cls(list(models))
            return stacked if stacked.reproduces(example) else None
        except Exception:  # an edit can break this in any way; training alone reports a true fault
            return None

    def reproduces(self, example: np.ndarray) -> bool:
        """Whether outputs and gradients are the networks' own, on real and on extreme inputs."""
        x = torch.from_numpy(np.r_[example[:32], 5 * np.sign(example[:4])])
        shown, m = x.roll(1, 0), len(self.models)
        self.zero_grad()
        rebuilt, log_odds = self(x.expand(m, *x.shape), shown.expand(m, *x.shape))
        (rebuilt.sin().mean((1, 2, 3)) + log_odds.sin().mean(1)).sum().backward()
        gradients = self._by_weight({name: p.grad for name, p in self.packed.items()})
        found: list[Any] = [*zip(rebuilt, log_odds, strict=True), *zip(gradients)]
        own: list[Any] = [model.train()(x, shown) for model in self.models]
        loss = torch.stack([series.sin().mean() + odds.sin().mean() for series, odds in own]).sum()
        own += zip(torch.autograd.grad(loss, self._weights()))
        return all(
            a.shape == b.shape and torch.allclose(a, b, rtol=1e-3, atol=1e-5)
            for a, b in zip(chain(*found), chain(*own), strict=True)
        )

    def forward(self, x: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:  # both [M, B, T, F]
        p, (m, b) = self.packed, x.shape[:2]
        x, shown = x.permute(2, 0, 3, 1), shown.permute(2, 0, 3, 1)  # [T, M, F, B]
        z = final_states(x, p["encoder"], p["encoder_bias"]).reshape(m, -1, b)  # [M, 2H, B]
        # The decoder sees the same z at every step, so z acts as a bias.
        bias = p["decoder_z"] @ z[:, None] + p["decoder_bias"].sum(3, keepdim=True)
        reverse, ahead = _lstm(shown.flip(0), shown, p["decoder"], bias).unbind(2)
        states = torch.cat([reverse.flip(0), ahead], dim=2)  # [T, M, twice the decoder's width, B]
        rebuilt = p["output"] @ states + p["output_bias"]  # [T, M, F, B]
        log_odds = torch.baddbmm(p["supervisor_bias"], p["supervisor"], z)[:, 0]  # [M, B]
        return rebuilt.permute(1, 3, 0, 2), log_odds

    def unpacked(self) -> Sequence[Autoencoder]:
        """The networks, with the weights that were learnt here."""
        for weight, values in zip(self._weights(), self._by_weight(self.packed), strict=True):
            weight.data = values.clone()
        return self.models

    def _weights(self) -> list[Tensor]:
        return [weight for model in self.models for weight in model.parameters()]

    def _by_weight(self, packed: Any) -> list[Tensor]:
        """Undo `_pack`: pack each weight's own number in its place, to learn where it went."""
        sizes = [weight.numel() for weight in self._weights()]
        numbers = iter(torch.arange(1, 1 + sum(sizes)).split(sizes))  # 0 is the padding
        states = [
            {name: next(numbers).view_as(w) for name, w in model.named_parameters()}
            for model in self.models
        ]
        flat = torch.zeros(1 + sum(sizes))
        for name, places in _pack(states).items():
            flat[places] = packed[name].detach()
        return [v.view_as(w) for w, v in zip(self._weights(), flat[1:].split(sizes), strict=True)]


def _pack(states: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    width = max(state["encoder.lstm.weight_hh_l0"].shape[1] for state in states)
    members = [_pack_member(state, width) for state in states]
    return {name: torch.stack([member[name] for member in members]) for name in members[0]}


def _pack_member(state: dict[str, Tensor], width: int) -> dict[str, Tensor]:
    n = state["encoder.lstm.weight_hh_l0"].shape[1]

    def over_z(weight: Tensor) -> Tensor:
        return pad(weight.unflatten(-1, (2, n)), (0, width - n)).flatten(-2)

    gates = partial(_gates, state, "decoder")
    from_z, from_x = gates("weight_ih").tensor_split([2 * n], dim=2)
    weight, bias = pack_encoder(state, width)
    return {
        "encoder": weight,
        "encoder_bias": bias,
        "decoder": torch.cat([from_x, gates("weight_hh")], 2),
        "decoder_z": over_z(from_z),
        "decoder_bias": torch.cat([gates("bias_ih"), gates("bias_hh")], 2),
        "output": state["decoder.output.weight"],
        "output_bias": state["decoder.output.bias"][:, None],
        "supervisor": over_z(state["supervisor.linear.weight"]),
        "supervisor_bias": state["supervisor.linear.bias"][:, None],
    }


def pack_encoder(state: dict[str, Tensor], width: int) -> tuple[Tensor, Tensor]:
    """Its [2, 4H, F + H] weights and [2, 4H, 2] biases."""
    extra = width - state["encoder.lstm.weight_hh_l0"].shape[1]
    gates = partial(_gates, state, "encoder", extra=extra)
    weight = torch.cat([gates("weight_ih"), pad(gates("weight_hh"), (0, extra))], 2)
    return weight, torch.cat([gates("bias_ih"), gates("bias_hh")], 2)


def _gates(state: dict[str, Tensor], part: str, name: str, extra: int = 0) -> Tensor:
    """[2, 4H, ...] both directions, with the three sigmoid gates first."""
    both = torch.stack([state[f"{part}.lstm.{name}_l0{way}"] for way in ("", "_reverse")])
    both = both.view(2, 4, both.shape[1] // 4, -1)[:, [0, 1, 3, 2]]
    return pad(both, (0, 0, 0, extra)).flatten(1, 2)


def final_states(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[M, 2, H, B] the encoders' last states, of a [T, M, F, B] input."""
    return _lstm(x, x.flip(0), weight, bias.sum(3, keepdim=True))[-1]


def _lstm(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[T, M, 2, H, B] states of each member's two directions, which read `first` and `second`."""
    return _Recurrence.apply((first, second), weight.flatten(0, 1), bias.flatten(0, 1)).unflatten(
        1, (-1, 2)
    )


class _Recurrence(torch.autograd.Function):
    """G LSTMs with their own backward pass, which works in place and skips the input's gradient."""

    @staticmethod
    def forward(ctx: Any, series: tuple[Tensor, Tensor], weight: Tensor, bias: Tensor) -> Tensor:
        (t, _, f, b), g, h = (x := series[0]).shape, len(weight), weight.shape[1] // 4
        joined = x.new_empty(t + 1, g, f + h, b)  # each step's input above the state before it
        joined[:t, 0::2, :f], joined[:t, 1::2, :f], joined[0, :, f:] = *series, 0
        cell, steps, minus = x.new_zeros(g, h, b), [], x.new_tensor(-1)
        twice = 1 + (torch.arange(4 * h, device=x.device) >= 3 * h)[:, None]
        doubled = bias * twice, weight * twice  # tanh(x) is 2 sigmoid(2x) - 1, at a third the cost
        for inputs, state in zip(joined[:-1], joined[1:, :, f:], strict=True):
            gates = torch.baddbmm(*doubled, inputs).sigmoid_()  # [G, 4H, B]
            admit, keep, show, candidate = parts = gates.view(g, 4, h, b).unbind(1)
            torch.add(minus, candidate, alpha=2, out=candidate)
            before, cell = cell, (admit * candidate).addcmul_(keep, cell)
            squashed = torch.add(minus, (cell + cell).sigmoid_(), alpha=2)
            torch.mul(show, squashed, out=state)
            if any(ctx.needs_input_grad):
                steps.append((gates, before, squashed, parts))
        ctx.saved = joined, steps, weight.detach(), bias.shape
        return joined[1:, :, f:]

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[None, Tensor, Tensor]:
        (joined, steps, weight, bias_shape), (d_states,) = ctx.saved, outer
        del ctx.saved
        h = d_states.shape[2]
        recurrent = weight[:, :, -h:].mT.contiguous()
        d_weight, d_bias = torch.zeros_like(weight), torch.zeros_like(steps[0][0])
        d_gates = torch.empty_like(d_bias)
        d_state, d_cell = d_states[-1], torch.zeros_like(steps[0][1])
        d_admit, d_keep, d_show, d_candidate = d_gates.split(h, dim=1)
        sigmoids = d_gates[:, : 3 * h]
        for step, (gates, before, squashed, parts) in reversed(list(enumerate(steps))):
            admit, keep, show, candidate = parts
            d_cell.addcmul_(aten.tanh_backward(d_state, squashed), show)
            torch.mul(d_state, squashed, out=d_show)
            torch.mul(d_cell, candidate, out=d_admit)
            torch.mul(d_cell, before, out=d_keep)
            torch.mul(aten.tanh_backward(d_cell, candidate), admit, out=d_candidate)
            aten.sigmoid_backward.grad_input(sigmoids, gates[:, : 3 * h], grad_input=sigmoids)
            d_weight.baddbmm_(d_gates, joined[step].mT)
            d_bias += d_gates
            if step:
                d_state = torch.baddbmm(d_states[step - 1], recurrent, d_gates)
                d_cell *= keep
        return None, d_weight, d_bias.sum_to_size(bias_shape)
