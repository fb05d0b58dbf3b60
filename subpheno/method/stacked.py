"""Several one-layer networks as one computation, which more than doubles the speed of training.

Nothing here changes what is computed, so a reader of the method can skip this file.

A small LSTM spends most of its time on overhead. Here each network is padded with zeros to a common
width, and one matrix product for each time step serves every network and both directions. The
padding gets no gradient, so each network learns what it would learn alone. The stack is used only
where it is seen to reproduce the networks, so `networks.py` remains their one definition.

Shapes: M networks, G = 2M directions, B patients, T time steps, F features, H the padded width.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from subpheno.method.members import stacked_width
from subpheno.networks import Autoencoder

State = Mapping[str, Tensor]  # a network's weights, under torch's names


class StackedNetworks(nn.Module):
    """Stands in for M autoencoders during training.

    `forward` is that of `Autoencoder`, with one more leading axis of length M on every input and
    output. Build it with `of`, train it like any module, and take the networks back with `unstack`.
    """

    def __init__(self, models: Sequence[Autoencoder]) -> None:
        super().__init__()
        self.models = tuple(models)  # in a tuple, their weights do not count as this module's
        self.packed = nn.ParameterDict(_pack([model.state_dict() for model in models]))

    @classmethod
    def of(cls, models: Sequence[Autoencoder], example: np.ndarray) -> "StackedNetworks | None":
        """Return None if the stack cannot stand in for `models` on the [B, T, F] `example`."""
        try:
            stacked = cls(models)
            return stacked if stacked.reproduces_networks(example) else None
        except Exception:  # an edited network can fail in any way, and is then trained alone
            return None

    def forward(self, x: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:  # both [M, B, T, F]
        weights = self.packed
        n_networks, n_patients = x.shape[:2]
        x = _time_first(x)  # [T, M, F, B]
        shown = _time_first(shown)

        z = _final_states(x, weights["encoder"], weights["encoder_bias"])
        z = z.reshape(n_networks, -1, n_patients)  # [M, 2H, B]
        log_odds = torch.baddbmm(weights["supervisor_bias"], weights["supervisor"], z)[:, 0]

        # The decoder sees the same z at every step, so z acts as a bias.
        bias = weights["decoder_z"] @ z[:, None] + weights["decoder_bias"].sum(3, keepdim=True)
        reversed_states, states = _lstm(shown.flip(0), shown, weights["decoder"], bias).unbind(2)
        joined = torch.cat([reversed_states.flip(0), states], dim=2)
        reconstructed = weights["output"] @ joined + weights["output_bias"]  # [T, M, F, B]
        return reconstructed.permute(1, 3, 0, 2), log_odds

    def unstack(self) -> Sequence[Autoencoder]:
        """The networks, with the weights that were learnt here."""
        learnt = self._unpack(dict(self.packed))
        for weight, values in zip(self._network_weights(), learnt, strict=True):
            weight.data = values.clone()
        return self.models

    def reproduces_networks(self, example: np.ndarray) -> bool:
        """Whether outputs and gradients are the networks' own, on real and on extreme inputs."""
        x = torch.from_numpy(np.concatenate([example, 5 * np.sign(example[:4])]))
        shown = x.roll(1, dims=0)

        def arbitrary_loss(reconstructed: Tensor, log_odds: Tensor) -> Tensor:
            return (reconstructed.sin().mean(dim=(1, 2, 3)) + log_odds.sin().mean(dim=1)).sum()

        stack_shape = (len(self.models), *x.shape)
        outputs = self(x.expand(stack_shape), shown.expand(stack_shape))
        gradients = torch.autograd.grad(arbitrary_loss(*outputs), list(self.packed.values()))
        actual = [*outputs, *self._unpack(dict(zip(self.packed, gradients, strict=True)))]

        separate = [model.train()(x, shown) for model in self.models]
        outputs = (
            torch.stack([reconstructed for reconstructed, _ in separate]),
            torch.stack([log_odds for _, log_odds in separate]),
        )
        gradients = torch.autograd.grad(arbitrary_loss(*outputs), self._network_weights())
        expected = [*outputs, *gradients]

        return all(
            a.shape == b.shape and torch.allclose(a, b, rtol=1e-3, atol=1e-5)
            for a, b in zip(actual, expected, strict=True)
        )

    def _network_weights(self) -> list[Tensor]:
        return [weight for model in self.models for weight in model.parameters()]

    def _unpack(self, packed: State) -> list[Tensor]:
        """Undo `_pack`. Packing a serial number in place of each weight shows where it went."""
        weights = self._network_weights()
        sizes = [weight.numel() for weight in weights]
        serial_numbers = iter(torch.arange(1, 1 + sum(sizes)).split(sizes))  # 0 is the padding
        numbered = []
        for model in self.models:
            parameters = model.named_parameters()
            numbered.append({name: next(serial_numbers).view_as(w) for name, w in parameters})
        flat = torch.zeros(1 + sum(sizes))
        for name, positions in _pack(numbered).items():
            flat[positions] = packed[name].detach()
        parts = flat[1:].split(sizes)
        return [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]


class StackedEncoders:
    """Runs the trained encoders in `states`, which have one padded width, on the same patients."""

    def __init__(self, states: Sequence[State], device: str) -> None:
        self.hidden_dims = [_hidden_dim(state) for state in states]
        width = stacked_width(max(self.hidden_dims))
        packed = _stack([_pack_encoder(state, width) for state in states])
        self.weight = packed["encoder"].to(device)
        self.bias = packed["encoder_bias"].to(device)

    def __call__(self, x: Tensor) -> list[Tensor]:
        """Each encoder's [B, 2n] representation of the [B, T, F] input."""
        series = _time_first(x[None]).expand(-1, len(self.hidden_dims), -1, -1)
        final = _final_states(series, self.weight, self.bias)  # [M, 2, H, B]
        return [z[:, :n].flatten(0, 1).T for n, z in zip(self.hidden_dims, final, strict=True)]


def _time_first(x: Tensor) -> Tensor:
    """[M, B, T, F] as [T, M, F, B], the layout in which a time step is one matrix product."""
    return x.permute(2, 0, 3, 1).contiguous()


def _hidden_dim(state: State) -> int:
    return state["encoder.lstm.weight_hh_l0"].shape[1]


def _stack(members: Sequence[State]) -> dict[str, Tensor]:
    return {name: torch.stack([member[name] for member in members]) for name in members[0]}


def _pack(states: Sequence[State]) -> dict[str, Tensor]:
    width = stacked_width(max(_hidden_dim(state) for state in states))
    return _stack([_pack_encoder(state, width) | _pack_heads(state, width) for state in states])


def _pack_encoder(state: State, width: int) -> dict[str, Tensor]:
    """The [2, 4H, F + H] weights and the [2, 4H, 2] biases of one encoder."""
    padding = width - _hidden_dim(state)
    from_input = _gates(state, "encoder.lstm.weight_ih", padding)
    from_state = pad(_gates(state, "encoder.lstm.weight_hh", padding), (0, padding))
    biases = [_gates(state, f"encoder.lstm.bias_{side}", padding) for side in ("ih", "hh")]
    return {
        "encoder": torch.cat([from_input, from_state], dim=2),
        "encoder_bias": torch.cat(biases, dim=2),
    }


def _pack_heads(state: State, width: int) -> dict[str, Tensor]:
    """The weights of one network's decoder and supervisor."""
    hidden_dim = _hidden_dim(state)

    def pad_representation(weight: Tensor) -> Tensor:
        by_direction = weight.unflatten(-1, (2, hidden_dim))
        return pad(by_direction, (0, width - hidden_dim)).flatten(-2)

    from_z, from_input = _gates(state, "decoder.lstm.weight_ih").tensor_split([2 * hidden_dim], 2)
    biases = [_gates(state, f"decoder.lstm.bias_{side}") for side in ("ih", "hh")]
    return {
        "decoder": torch.cat([from_input, _gates(state, "decoder.lstm.weight_hh")], dim=2),
        "decoder_z": pad_representation(from_z),
        "decoder_bias": torch.cat(biases, dim=2),
        "output": state["decoder.output.weight"],
        "output_bias": state["decoder.output.bias"][:, None],
        "supervisor": pad_representation(state["supervisor.linear.weight"]),
        "supervisor_bias": state["supervisor.linear.bias"][:, None],
    }


def _gates(state: State, name: str, padding: int = 0) -> Tensor:
    """[2, 4H, ...] both directions, ordered as input gate, forget gate, output gate, candidate."""
    both = torch.stack([state[f"{name}_l0"], state[f"{name}_l0_reverse"]])
    by_gate = both.view(2, 4, both.shape[1] // 4, -1)[:, [0, 1, 3, 2]]
    return pad(by_gate, (0, 0, 0, padding)).flatten(1, 2)


def _final_states(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[M, 2, H, B] the encoders' last states for a [T, M, F, B] input."""
    return _lstm(x, x.flip(0), weight, bias.sum(3, keepdim=True))[-1]


def _lstm(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[T, M, 2, H, B] the states of each network's two directions, which read the two series."""
    states = _Recurrence.apply((first, second), weight.flatten(0, 1), bias.flatten(0, 1))
    return states.unflatten(1, (-1, 2))


class _Recurrence(torch.autograd.Function):
    """G LSTMs, with a backward pass that works in place and skips the gradient of the input.

    tanh(x) is computed as 2 sigmoid(2x) - 1, which takes a third of the time.
    """

    @staticmethod
    def forward(ctx: Any, series: tuple[Tensor, Tensor], weight: Tensor, bias: Tensor) -> Tensor:
        first, second = series
        n_steps, _, n_features, n_patients = first.shape
        n_directions = len(weight)
        width = weight.shape[1] // 4

        # Each step's input stands above the hidden state of the step before.
        inputs = first.new_empty(n_steps + 1, n_directions, n_features + width, n_patients)
        inputs[:n_steps, 0::2, :n_features] = first
        inputs[:n_steps, 1::2, :n_features] = second
        inputs[0, :, n_features:] = 0
        states = inputs[1:, :, n_features:]

        doubling = first.new_ones(4 * width, 1)
        doubling[3 * width :] = 2  # for the candidate's tanh
        scaled_weight = weight * doubling
        scaled_bias = bias * doubling
        minus_one = first.new_tensor(-1)

        cell = first.new_zeros(n_directions, width, n_patients)
        saved_steps = []
        for step_input, state in zip(inputs[:-1], states, strict=True):
            gates = torch.baddbmm(scaled_bias, scaled_weight, step_input).sigmoid_()  # [G, 4H, B]
            by_gate = gates.view(n_directions, 4, width, n_patients).unbind(1)
            input_gate, forget_gate, output_gate, candidate = by_gate
            torch.add(minus_one, candidate, alpha=2, out=candidate)
            previous_cell = cell
            cell = (input_gate * candidate).addcmul_(forget_gate, previous_cell)
            tanh_cell = torch.add(minus_one, (cell + cell).sigmoid_(), alpha=2)
            torch.mul(output_gate, tanh_cell, out=state)
            if any(ctx.needs_input_grad):
                saved_steps.append((gates, by_gate, previous_cell, tanh_cell))
        ctx.saved = inputs, saved_steps, weight.detach(), bias.shape
        return states

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[None, Tensor, Tensor]:
        inputs, saved_steps, weight, bias_shape = ctx.saved
        del ctx.saved
        (d_states,) = grad_outputs
        _, n_directions, width, n_patients = d_states.shape
        tanh_backward = torch.ops.aten.tanh_backward
        sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
        recurrent_weight = weight[:, :, -width:].mT.contiguous()

        d_weight = torch.zeros_like(weight)
        d_bias = weight.new_zeros(n_directions, 4 * width, n_patients)
        d_gates = torch.empty_like(d_bias)
        d_input_gate, d_forget_gate, d_output_gate, d_candidate = d_gates.split(width, dim=1)
        d_sigmoid_gates = d_gates[:, : 3 * width]
        d_cell = weight.new_zeros(n_directions, width, n_patients)
        d_state = d_states[-1]
        for step in reversed(range(len(saved_steps))):
            gates, by_gate, previous_cell, tanh_cell = saved_steps[step]
            input_gate, forget_gate, output_gate, candidate = by_gate
            d_cell.addcmul_(tanh_backward(d_state, tanh_cell), output_gate)
            torch.mul(d_state, tanh_cell, out=d_output_gate)
            torch.mul(d_cell, candidate, out=d_input_gate)
            torch.mul(d_cell, previous_cell, out=d_forget_gate)
            torch.mul(tanh_backward(d_cell, candidate), input_gate, out=d_candidate)
            sigmoid_backward(d_sigmoid_gates, gates[:, : 3 * width], grad_input=d_sigmoid_gates)
            d_weight.baddbmm_(d_gates, inputs[step].mT)
            d_bias += d_gates
            if step > 0:
                d_state = torch.baddbmm(d_states[step - 1], recurrent_weight, d_gates)
                d_cell *= forget_gate
        return None, d_weight, d_bias.sum_to_size(bias_shape)
