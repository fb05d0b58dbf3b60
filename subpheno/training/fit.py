"""The training loop."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from subpheno.networks import Autoencoder
from subpheno.schema.errors import InputError
from subpheno.schema.members import Examples, History, Member, derive_seed
from subpheno.schema.settings import Training
from subpheno.training.encode import Builder, matching_encoder, probe_input, run_encoder
from subpheno.training.losses import Tally, losses
from subpheno.training.stacked import Stacked
from subpheno.training.stock import build_model

MIN_UPDATES, MIN_EPOCHS = 200, 5


def n_gpus() -> int:
    return torch.cuda.device_count()


def fit_members(
    train: Examples,
    valid: Examples,
    hidden_dims: Sequence[int],
    recipe: Training,
    build: Builder | None = None,
    device: str = "cpu",
) -> list[tuple[Member, History]]:
    """Train one member, or a team of them as one computation (see `teams`)."""
    torch.set_num_threads(1)
    shape, models = train.inputs.shape[1:], []
    for n in hidden_dims:
        torch.manual_seed(derive_seed(recipe.seed, n))
        models.append((build or build_model)(shape[1], n, recipe.n_layers, recipe.dropout))
        _check_shapes(models[-1], train.inputs[:2], n)
    team = Stacked(models) if len(models) > 1 else _Alone(models[0])
    streams = [torch.Generator().manual_seed(derive_seed(recipe.seed, n, 1)) for n in hidden_dims]
    histories = _fit(team.to(device), streams, train, valid, recipe, device)
    if isinstance(team, Stacked):
        team.unpack_into(models)

    members = []
    for n, model in zip(hidden_dims, models, strict=True):
        weights = {name: w.numpy().copy() for name, w in model.cpu().eval().state_dict().items()}
        risk = _risk_direction(model, train.inputs[:1000])
        probe = run_encoder(model.encoder, probe_input(shape))
        member = Member(n, recipe.n_layers, recipe.dropout, weights, risk, probe, stock=True)
        members.append(replace(member, stock=matching_encoder(member, shape, None) is not None))
    return list(zip(members, histories, strict=True))


class _Alone(nn.Module):
    """Any network, as a team of one."""

    def __init__(self, model: Autoencoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        rebuilt, log_odds = self.model(x[0], shown[0])
        return rebuilt[None], log_odds[None]


def _fit(
    team: nn.Module,
    streams: list[torch.Generator],
    train: Examples,
    valid: Examples,
    recipe: Training,
    device: str,
) -> list[History]:
    """Each member draws its own batches and hidden features, from its own random stream."""
    per_epoch = min(len(train.y), recipe.epoch_patients)
    updates = math.ceil(per_epoch / recipe.batch_size)
    epochs = recipe.pre_epoch + (recipe.epoch or max(MIN_EPOCHS, round(MIN_UPDATES / updates)))
    optimiser = torch.optim.AdamW(
        team.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = None
    if recipe.schedule == "one_cycle":
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.lr, epochs * updates + 1)
    prior = math.log(train.y.mean() / (1 - train.y.mean()))  # so the supervisor starts calibrated
    histories: list[History] = [[] for _ in streams]
    best_loss, best_state = math.inf, None

    for epoch in range(epochs):
        supervised = epoch >= recipe.pre_epoch
        weights = recipe.lambda_AE, recipe.lambda_outcome * supervised
        learning, checking = Tally(weights), Tally(weights)
        team.train()
        order = torch.stack(
            [torch.randperm(len(train.y), generator=s)[:per_epoch] for s in streams]
        )
        for rows in order.tensor_split(updates, dim=1):
            loss = learning.add(*losses(team, train, rows.numpy(), streams, prior, device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if schedule:
                schedule.step()
        team.eval()
        fixed = [torch.Generator().manual_seed(0) for _ in streams]  # hides the same every epoch
        with torch.no_grad():
            for rows in torch.arange(len(valid.y)).expand(len(streams), -1).split(256, dim=1):
                checking.add(*losses(team, valid, rows.numpy(), fixed, prior, device))
        for i, history in enumerate(histories):
            history.append(learning.summary("train", i) | checking.summary("valid", i))
            if not math.isfinite(history[-1]["train/loss"]):
                raise InputError(
                    f"training diverged in epoch {epoch + 1}. Lower --lr from {recipe.lr}."
                )
        # A member that keeps its best epoch trains alone.
        latest = histories[0][-1]["valid/outcome"]
        if recipe.keep_epoch == "best" and supervised and latest < best_loss:
            best_loss, best_state = latest, copy.deepcopy(team.state_dict())

    if best_state is not None:
        team.load_state_dict(best_state)
    return histories


def _risk_direction(model: Autoencoder, inputs: np.ndarray) -> np.ndarray:
    """The supervisor as a linear function of the representation: exact unless it was replaced."""
    with torch.no_grad():
        z = model.encoder(torch.tensor(inputs))
        log_odds = model.supervisor(z).double().numpy()
    centred = z.double().numpy() - z.double().numpy().mean(axis=0)
    return np.linalg.lstsq(centred, log_odds - log_odds.mean(), rcond=1e-6)[0]


def _check_shapes(model: Autoencoder, inputs: np.ndarray, hidden_dim: int) -> None:
    x = torch.tensor(inputs)
    try:
        with torch.no_grad():
            z = model.eval().encoder(x)
            expected = {
                "encoder": (len(x), 2 * hidden_dim),
                "decoder": x.shape,
                "supervisor": (len(x),),
            }
            for part, output in zip(
                expected, (lambda: z, lambda: model(x, x)[0], lambda: model(x, x)[1]), strict=True
            ):
                if output().shape != expected[part]:
                    raise ValueError(
                        f"its {part} gives {list(output().shape)}, not {list(expected[part])}"
                    )
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"the network of build_model fails on an input of shape {list(x.shape)}: {error}. "
            "model.py gives the shape that each part must take and return."
        ) from None
