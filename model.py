"""The network. Edit it freely: every step and every worker builds the network from this file.

B patients, T time steps, F = input_dim features, n = hidden_dim. Any torch module with the shapes
below can take a part's place: docs/own-data.md swaps in a GRU.
"""

from subpheno.networks import Autoencoder, Decoder, Encoder, Supervisor


def build_model(input_dim: int, hidden_dim: int, n_layers: int, dropout: float) -> Autoencoder:
    return Autoencoder(
        encoder=Encoder(input_dim, hidden_dim, n_layers, dropout),  # [B, T, F] -> [B, 2n]
        decoder=Decoder(input_dim, hidden_dim, n_layers),  # [B, 2n], [B, T, F] -> [B, T, F]
        supervisor=Supervisor(hidden_dim),  # [B, 2n] -> [B] log-odds
    )
