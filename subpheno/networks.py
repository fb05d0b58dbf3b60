"""The supervised Bi-LSTM autoencoder. This is its one definition: an edit here is what trains.

Shapes: B patients, T time steps, F features, n the hidden dimension.
"""

import torch
from torch import Tensor, nn


class Encoder(nn.Module):
    """A patient's series to their representation."""

    def __init__(self, input_dim: int, hidden_dim: int, n_layers: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(input_dim, hidden_dim, n_layers, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:  # [B, T, F]
        _, (final, _) = self.lstm(self.dropout(x))  # [2 * layers, B, n]
        # Each direction's final state has read the whole series. The last step's output has not.
        return torch.cat([final[-2], final[-1]], dim=1)  # [B, 2n]


class Decoder(nn.Module):
    """Rebuilds the series from the representation and the time-reversed input.

    Training hides most features from `shown` and scores only those, so that it cannot copy.
    """

    def __init__(self, input_dim: int, hidden_dim: int, n_layers: int, width: int = 8) -> None:
        super().__init__()
        self.lstm = nn.LSTM(
            2 * hidden_dim + input_dim, width, n_layers, batch_first=True, bidirectional=True
        )
        self.output = nn.Linear(2 * width, input_dim)

    def forward(self, z: Tensor, shown: Tensor) -> Tensor:  # [B, 2n], [B, T, F]
        repeated = z[:, None].expand(-1, shown.shape[1], -1)  # [B, T, 2n]
        states, _ = self.lstm(torch.cat([repeated, shown.flip(1)], dim=2))  # [B, T, 2 * width]
        return self.output(states).flip(1)  # [B, T, F], in time order


class Supervisor(nn.Module):
    """Predicts the outcome from the representation: how far its log-odds lie from the cohort's."""

    def __init__(self, hidden_dim: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * hidden_dim, 1)
        nn.init.zeros_(self.linear.bias)

    def forward(self, z: Tensor) -> Tensor:  # [B, 2n]
        return self.linear(z)[:, 0]  # [B]


class Autoencoder(nn.Module):
    """Any three modules with the shapes above."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, supervisor: nn.Module) -> None:
        super().__init__()
        self.encoder, self.decoder, self.supervisor = encoder, decoder, supervisor

    def forward(self, x: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        z = self.encoder(x)  # [B, 2n]
        return self.decoder(z, shown), self.supervisor(z)  # [B, T, F], [B]


def build_model(input_dim: int, hidden_dim: int, n_layers: int, dropout: float) -> Autoencoder:
    return Autoencoder(
        encoder=Encoder(input_dim, hidden_dim, n_layers, dropout),  # [B, T, F] -> [B, 2n]
        decoder=Decoder(input_dim, hidden_dim, n_layers),  # [B, 2n], [B, T, F] -> [B, T, F]
        supervisor=Supervisor(hidden_dim),  # [B, 2n] -> [B] log-odds
    )
