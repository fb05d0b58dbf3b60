"""Train one member: `lambda_AE * MSE + lambda_outcome * BCE`."""

import copy
import math
from dataclasses import replace

import numpy as np
import torch

from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from subpheno import networks
from subpheno.schema.errors import InputError
from subpheno.schema.members import Examples, Member, derive_seed
from subpheno.schema.settings import Training
from subpheno.statistics.discrimination import auroc
from subpheno.training.encode import Builder, matching_encoder, probe_input, run_encoder

HIDDEN_SHARE = 0.75  # of each patient's features, hidden from the decoder
MIN_UPDATES, MIN_EPOCHS = 200, 5
History = list[dict[str, float]]  # an epoch's losses and AUROC, as "train/loss" and so on


def n_gpus() -> int:
    return torch.cuda.device_count()


def fit_member(
    train: Examples,
    valid: Examples,
    hidden_dim: int,
    recipe: Training,
    build: Builder | None = None,
    device: str = "cpu",
) -> tuple[Member, History]:
    """The result depends on the arguments alone, not on which other members are trained."""
    torch.set_num_threads(1)
    torch.manual_seed(derive_seed(recipe.seed, hidden_dim))
    arguments = train.inputs.shape[2], hidden_dim, recipe.n_layers, recipe.dropout
    model = (build or networks.build_model)(*arguments)
    _check_shapes(model, train.inputs[:2], hidden_dim)
    history = _fit(model.to(device), train, valid, recipe, device)

    model = model.cpu().eval()
    weights = {name: tensor.numpy().copy() for name, tensor in model.state_dict().items()}
    risk = _risk_direction(model, train.inputs[:2000])
    probe = run_encoder(model.encoder, probe_input(train.inputs.shape[1:]))
    member = Member(hidden_dim, recipe.n_layers, recipe.dropout, weights, risk, probe, stock=True)
    stock = matching_encoder(member, train.inputs.shape[1:], None) is not None
    return replace(member, stock=stock), history


def _fit(
    model: networks.Autoencoder, train: Examples, valid: Examples, recipe: Training, device: str
) -> History:
    per_epoch = min(len(train.y), recipe.epoch_patients)
    updates = math.ceil(per_epoch / recipe.batch_size)
    epochs = recipe.pre_epoch + (recipe.epoch or max(MIN_EPOCHS, round(MIN_UPDATES / updates)))
    optimiser = torch.optim.AdamW(
        model.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = None
    if recipe.schedule == "one_cycle":
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.lr, epochs * updates + 1)
    prior = math.log(train.y.mean() / (1 - train.y.mean()))  # so the supervisor starts calibrated
    history, best_loss, best_state = [], math.inf, None

    for epoch in range(epochs):
        supervised = epoch >= recipe.pre_epoch
        weights = recipe.lambda_AE, recipe.lambda_outcome * supervised
        learning, checking = _Tally(weights), _Tally(weights)
        model.train()
        for rows in torch.randperm(len(train.y))[:per_epoch].tensor_split(updates):
            loss = learning.add(*_losses(model, train, rows.numpy(), prior, device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if schedule:
                schedule.step()
        model.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # the same features are hidden every epoch
            for rows in torch.arange(len(valid.y)).split(1024):
                checking.add(*_losses(model, valid, rows.numpy(), prior, device))
        history.append(learning.summary("train") | checking.summary("valid"))
        if not math.isfinite(history[-1]["train/loss"]):
            raise InputError(
                f"training diverged in epoch {epoch + 1}. Lower --lr from {recipe.lr}."
            )
        if recipe.keep_epoch == "best" and supervised and history[-1]["valid/outcome"] < best_loss:
            best_loss, best_state = history[-1]["valid/outcome"], copy.deepcopy(model.state_dict())

    if best_state is not None:
        model.load_state_dict(best_state)
    return history


def _losses(
    model: networks.Autoencoder, examples: Examples, rows: np.ndarray, prior: float, device: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Reconstruction loss, outcome loss, log-odds and outcomes of one batch."""
    x = torch.from_numpy(examples.inputs[rows]).to(device)  # [B, T, F]
    y = torch.from_numpy(examples.y[rows]).to(device, torch.float32)  # [B]
    measured = torch.from_numpy(examples.measured[rows]).to(device)  # [B, T, F]
    hidden = (torch.rand(len(rows), 1, x.shape[2]) < HIDDEN_SHARE).to(device)  # [B, 1, F]
    rebuilt, log_odds = model(x, x * ~hidden)
    scored = (measured & hidden).float()
    reconstruction = ((rebuilt - x).square() * scored).sum() / scored.sum().clamp(min=1)
    return reconstruction, binary_cross_entropy_with_logits(log_odds + prior, y), log_odds, y


class _Tally:
    """An epoch's batches, for the curves."""

    def __init__(self, weights: tuple[float, float]) -> None:
        self.weights = weights
        self.losses: list[Tensor] = []
        self.predictions: list[Tensor] = []

    def add(self, reconstruction: Tensor, outcome: Tensor, log_odds: Tensor, y: Tensor) -> Tensor:
        loss = self.weights[0] * reconstruction + self.weights[1] * outcome
        with torch.no_grad():
            self.losses.append(torch.stack([loss, reconstruction, outcome]) * len(y))
            self.predictions.append(torch.stack([log_odds, y]))
        return loss

    def summary(self, split: str) -> dict[str, float]:
        log_odds, y = torch.cat(self.predictions, dim=1).cpu().numpy()
        means = (torch.stack(self.losses).sum(dim=0) / len(y)).tolist()
        names = ("loss", "reconstruction", "outcome", "auroc")
        return {
            f"{split}/{name}": value
            for name, value in zip(names, [*means, auroc(y, log_odds)], strict=True)
        }


def _risk_direction(model: networks.Autoencoder, inputs: np.ndarray) -> np.ndarray:
    """The supervisor as a linear function of the representation: exact unless it was replaced."""
    with torch.no_grad():
        z = model.encoder(torch.tensor(inputs))
        log_odds = model.supervisor(z).double().numpy()
    centred = z.double().numpy() - z.double().numpy().mean(axis=0)
    return np.linalg.lstsq(centred, log_odds - log_odds.mean(), rcond=1e-6)[0]


def _check_shapes(model: networks.Autoencoder, inputs: np.ndarray, hidden_dim: int) -> None:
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
