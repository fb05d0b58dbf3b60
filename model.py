"""The network. Edit this file freely: every step and every worker calls its `build_model`.

As it stands, that is the Bi-LSTM autoencoder of subpheno/networks.py. Any torch module can take a
part's place. With B patients, T time steps, F = input_dim features and n = hidden_dim:

    from subpheno import networks

    def build_model(input_dim, hidden_dim, n_layers, dropout):
        model = networks.build_model(input_dim, hidden_dim, n_layers, dropout)
        model.encoder = ...     # [B, T, F] -> [B, 2n]
        model.decoder = ...     # [B, 2n], [B, T, F] -> [B, T, F]
        model.supervisor = ...  # [B, 2n] -> [B] log-odds
        return model

docs/own-data.md swaps in a GRU.
"""

from subpheno.networks import build_model  # noqa: F401
