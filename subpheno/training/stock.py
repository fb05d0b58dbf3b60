"""The network when no `model.py` is given: the same as an unedited one."""

from subpheno.networks import Autoencoder, Decoder, Encoder, Supervisor


def build_model(input_dim: int, hidden_dim: int, n_layers: int, dropout: float) -> Autoencoder:
    return Autoencoder(
        encoder=Encoder(input_dim, hidden_dim, n_layers, dropout),  # [B, T, F] -> [B, 2n]
        decoder=Decoder(input_dim, hidden_dim, n_layers),  # [B, 2n], [B, T, F] -> [B, T, F]
        supervisor=Supervisor(hidden_dim),  # [B, 2n] -> [B] log-odds
    )
