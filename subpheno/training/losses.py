"""The loss, `lambda_AE * MSE + lambda_outcome * BCE`, for a team of M members at once."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from subpheno.schema.members import Examples
from subpheno.statistics.discrimination import auroc

HIDDEN_SHARE = 0.75  # of each patient's features, hidden from the decoder


def losses(
    team: nn.Module,
    examples: Examples,
    rows: np.ndarray,
    streams: list[torch.Generator],
    prior: float,
    device: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each member's reconstruction loss, outcome loss, log-odds and outcomes, for [M, B] rows."""
    x = torch.from_numpy(examples.inputs[rows]).to(device)  # [M, B, T, F]
    y = torch.from_numpy(examples.y[rows]).to(device, torch.float32)  # [M, B]
    chance = torch.stack([torch.rand(x.shape[1], 1, x.shape[3], generator=s) for s in streams])
    hidden = (chance < HIDDEN_SHARE).numpy()  # [M, B, 1, F]
    rebuilt, log_odds = team(x, x * torch.from_numpy(~hidden).to(device, torch.float32))
    scored = torch.from_numpy((examples.measured[rows] & hidden).astype(np.float32)).to(device)
    error = (x - rebuilt) * scored  # only what was measured, and what the decoder was not shown
    reconstruction = (error * error).sum((1, 2, 3)) / scored.sum((1, 2, 3)).clamp(min=1)
    outcome = binary_cross_entropy_with_logits(log_odds + prior, y, reduction="none").mean(1)
    return reconstruction, outcome, log_odds, y


class Tally:
    """An epoch's batches, for the curves."""

    def __init__(self, weights: tuple[float, float]) -> None:
        self.weights = weights
        self.totals: list[Tensor] = []
        self.predictions: list[Tensor] = []

    def add(self, reconstruction: Tensor, outcome: Tensor, log_odds: Tensor, y: Tensor) -> Tensor:
        """Returns the loss to descend. Members share no weights, so their losses simply add."""
        loss = self.weights[0] * reconstruction + self.weights[1] * outcome
        with torch.no_grad():
            self.totals.append(torch.stack([loss, reconstruction, outcome]) * y.shape[1])
            self.predictions.append(torch.stack([log_odds, y]))
        return loss.sum()

    def summary(self, split: str, member: int) -> dict[str, float]:
        log_odds, y = torch.cat(self.predictions, dim=2)[:, member].cpu().numpy()
        means = (torch.stack(self.totals)[:, :, member].sum(dim=0) / len(y)).tolist()
        names = [f"{split}/{name}" for name in ("loss", "reconstruction", "outcome", "auroc")]
        return dict(zip(names, [*means, auroc(y, log_odds)], strict=True))
