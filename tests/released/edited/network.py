import torch
from torch import nn

from subpheno.networks import Autoencoder, Decoder, Supervisor


class GRUEncoder(nn.Module):
    def __init__(self, input_dim, hidden_dim, n_layers):
        super().__init__()
        self.gru = nn.GRU(input_dim, hidden_dim, n_layers, batch_first=True, bidirectional=True)

    def forward(self, x):  # [B, T, F]
        _, final = self.gru(x)
        return torch.cat([final[-2], final[-1]], dim=1)  # [B, 2n]


def build_model(input_dim, hidden_dim, n_layers, dropout):
    encoder = GRUEncoder(input_dim, hidden_dim, n_layers)
    return Autoencoder(encoder, Decoder(input_dim, hidden_dim, n_layers), Supervisor(hidden_dim))
