"""Step 2 of the method, train: the loss and the training loop.

The loop trains M networks side by side. They share no weights, and each draws its own batches from
its own random stream, so each learns what it would learn alone.

Shapes: M members, B patients, T time steps, F features.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, OneCycleLR

from subpheno.errors import InputError
from subpheno.method.device import deterministic
from subpheno.method.encode import load_encoder, probe_output
from subpheno.method.members import (
    History,
    Member,
    MemberConfig,
    Network,
    TrainingData,
    TrainingSplit,
)
from subpheno.method.stacked import StackedNetworks
from subpheno.networks import Autoencoder, build_model
from subpheno.outcomes.base import Outcome
from subpheno.parameters import Training
from subpheno.sampling import derive_seed

MASKED_SHARE = 0.75  # of each patient's features, which are hidden from the decoder
MIN_UPDATES = 200  # unless the number of epochs is given
MIN_EPOCHS = 5
N_CHECKED_EPOCHS = 5  # after which the curves are recorded, unless the number of epochs is given
VALIDATION_BATCH_SIZE = 256


class Batch(NamedTuple):
    rows: np.ndarray  # [M, B] of the training data
    x: Tensor  # [M, B, T, F] each member's view of its own patients
    measured: Tensor  # [M, B, T, F] 1 where the value was measured, and 0 where it was imputed
    masked: Tensor  # [M, B, 1, F] 1 for the features that are hidden from the decoder
    target: Tensor  # [M, B] the outcome
    offset: Tensor  # [M, B] added to the supervisor's output, so that 0 fits the whole cohort


class Losses(NamedTuple):
    total: Tensor  # [M]
    reconstruction: Tensor  # [M]
    outcome: Tensor  # [M]
    log_odds: Tensor  # [M, B] the supervisor's output


def compute_losses(
    networks: nn.Module, batch: Batch, outcome: Outcome, lambda_AE: float, lambda_outcome: float
) -> Losses:
    """The paper's loss: `lambda_AE` * mean squared error + `lambda_outcome` * outcome loss.

    A bidirectional decoder that is shown its whole target learns to copy it. So most features are
    masked, and only their measured values are scored.
    """
    reconstructed, log_odds = networks(batch.x, batch.x * (1 - batch.masked))
    scored = batch.measured * batch.masked
    error = (reconstructed - batch.x) * scored
    n_scored = scored.sum(dim=(1, 2, 3)).clamp(min=1)
    reconstruction_loss = (error * error).sum(dim=(1, 2, 3)) / n_scored
    outcome_loss = outcome.loss(log_odds + batch.offset, batch.target).mean(dim=1)
    total = lambda_AE * reconstruction_loss + lambda_outcome * outcome_loss
    return Losses(total, reconstruction_loss, outcome_loss, log_odds)


def train_networks(
    data: TrainingData,
    splits: dict[MemberConfig, TrainingSplit],
    training: Training,
    network: Network | None = None,
    device: str = "cpu",
    stack: bool = True,
) -> list[tuple[Member, History]]:
    """Train a network for each of `splits`.

    With `stack`, they run as one faster computation, provided that it gives the outputs and the
    gradients of the networks as they were built, both before and after training. Otherwise each
    trains alone.
    """
    example = next(iter(data.inputs.values()))[:32]

    def build(config: MemberConfig) -> Autoencoder:
        torch.manual_seed(derive_seed(training.seed, config.hidden_dim))
        arguments = example.shape[2], config.hidden_dim, training.n_layers, training.dropout
        return (network or build_model)(*arguments)

    with deterministic():
        stacked = None
        if stack:
            stacked = StackedNetworks.of([build(config) for config in splits], example)
        if stacked:
            histories = _train(stacked, data, splits, training, device)
            models = stacked.unstack()
            if stacked.reproduces_networks(example):
                return [
                    (_as_member(model, config, data, training), history)
                    for config, model, history in zip(splits, models, histories, strict=True)
                ]
        trained = []
        for config, split in splits.items():
            model = build(config)
            _check_shapes(model, example[:2], config.hidden_dim)
            [history] = _train(_SingleNetwork(model), data, {config: split}, training, device)
            trained.append((_as_member(model, config, data, training), history))
        return trained


def _train(
    networks: nn.Module,
    data: TrainingData,
    splits: dict[MemberConfig, TrainingSplit],
    training: Training,
    device: str,
) -> list[History]:
    """Train `networks` in place, and return each member's curves."""
    loader = _Loader(data, splits, training, device)
    n_supervised = training.epoch or max(MIN_EPOCHS, round(MIN_UPDATES / loader.n_batches))
    n_epochs = training.pre_epoch + n_supervised
    checked_epochs = _checked_epochs(n_epochs, training)
    optimiser, schedule = _optimiser(networks.to(device), training, n_epochs * loader.n_batches)
    histories: list[History] = [[] for _ in splits]
    best_loss = math.inf
    best_state = None

    for epoch in range(n_epochs):
        supervised = epoch >= training.pre_epoch and data.outcome.present
        lambdas = training.lambda_AE, training.lambda_outcome if supervised else 0.0

        networks.train()
        train_log = _EpochLog(data.outcome)
        for batch in loader.training_batches():
            losses = compute_losses(networks, batch, data.outcome, *lambdas)
            optimiser.zero_grad()
            losses.total.sum().backward()
            optimiser.step()
            schedule.step()
            train_log.add(batch, losses)
        if epoch not in checked_epochs:
            continue

        networks.eval()
        valid_log = _EpochLog(data.outcome)
        with torch.no_grad():
            for batch in loader.validation_batches():
                valid_log.add(batch, compute_losses(networks, batch, data.outcome, *lambdas))
        for i, history in enumerate(histories):
            scores = train_log.summary("train", i) | valid_log.summary("valid", i)
            if not math.isfinite(scores["train/loss"]):
                raise InputError(
                    f"training diverged in epoch {epoch + 1}. Lower --lr from {training.lr}."
                )
            history.append({"epoch": epoch + 1} | scores)

        if training.keep_epoch == "best" and supervised:
            valid_loss = histories[0][-1]["valid/outcome"]  # such a member always trains alone
            if valid_loss < best_loss:
                best_loss = valid_loss
                best_state = copy.deepcopy(networks.state_dict())

    if best_state is not None:
        networks.load_state_dict(best_state)
    networks.cpu()
    return histories


def _optimiser(
    networks: nn.Module, training: Training, n_updates: int
) -> tuple[AdamW, LRScheduler]:
    optimiser = AdamW(
        networks.parameters(), training.lr, weight_decay=training.weight_decay, fused=True
    )
    if training.schedule == "one_cycle":
        return optimiser, OneCycleLR(optimiser, training.lr, total_steps=n_updates + 1)
    return optimiser, ConstantLR(optimiser, factor=1.0)


def _checked_epochs(n_epochs: int, training: Training) -> Sequence[int]:
    if training.epoch or training.keep_epoch == "best":
        return range(n_epochs)
    return np.linspace(0, n_epochs - 1, N_CHECKED_EPOCHS).round().astype(int).tolist()


class _Loader:
    """Draws each member's batches, and the features that are masked in them."""

    def __init__(
        self,
        data: TrainingData,
        splits: dict[MemberConfig, TrainingSplit],
        training: Training,
        device: str,
    ) -> None:
        self.splits = list(splits.values())
        self.inputs = [data.inputs[config.view] for config in splits]
        self.measured = data.measured
        self.patch_size = data.patch_size
        self.targets = data.outcome.targets.astype(np.float32)
        self.device = device
        self.epoch_size = min(self.splits[0].epoch_size, training.epoch_patients)
        self.n_batches = math.ceil(self.epoch_size / training.batch_size)
        self.generators = [
            torch.Generator().manual_seed(derive_seed(training.seed, config.hidden_dim, 1))
            for config in splits
        ]

    def training_batches(self) -> Iterator[Batch]:
        orders = []
        for split, generator in zip(self.splits, self.generators, strict=True):
            shuffled = split.train[torch.randperm(len(split.train), generator=generator).numpy()]
            orders.append(np.resize(shuffled, self.epoch_size))
        for rows in np.array_split(np.stack(orders), self.n_batches, axis=1):
            yield self._batch(rows, self.generators)

    def validation_batches(self) -> Iterator[Batch]:
        """The same features are masked in every epoch, so that the losses can be compared."""
        generators = [torch.Generator().manual_seed(0) for _ in self.splits]
        valid = np.stack([split.valid for split in self.splits])
        n_batches = math.ceil(valid.shape[1] / VALIDATION_BATCH_SIZE)
        for rows in np.array_split(valid, n_batches, axis=1):
            yield self._batch(rows, generators)

    def _batch(self, rows: np.ndarray, generators: list[torch.Generator]) -> Batch:
        x = np.stack([inputs[own] for inputs, own in zip(self.inputs, rows, strict=True)])
        n_patients = x.shape[1]
        n_features = x.shape[3] // self.patch_size
        draws = [torch.rand(n_patients, 1, n_features, generator=g) for g in generators]
        masked = torch.stack(draws).tile(self.patch_size) < MASKED_SHARE
        target, offset = self._tensor(self.targets[rows]).unbind(dim=2)
        measured = self._tensor(self.measured[rows])
        return Batch(rows, self._tensor(x), measured, self._tensor(masked), target, offset)

    def _tensor(self, values: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(values).to(self.device, torch.float32)


class _EpochLog:
    """Collects an epoch's batches for the training curves."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.rows: list[np.ndarray] = []
        self.loss_sums: list[Tensor] = []
        self.log_odds: list[Tensor] = []

    def add(self, batch: Batch, losses: Losses) -> None:
        means = torch.stack([losses.total, losses.reconstruction, losses.outcome]).detach()
        self.rows.append(batch.rows)
        self.loss_sums.append(means * batch.rows.shape[1])
        self.log_odds.append(losses.log_odds.detach())

    def summary(self, split: str, member: int) -> dict[str, float]:
        rows = np.hstack(self.rows)[member]
        means = torch.stack(self.loss_sums)[:, :, member].sum(dim=0) / len(rows)
        scores = dict(zip(("loss", "reconstruction", "outcome"), means.tolist(), strict=True))
        if self.outcome.present:
            log_odds = torch.hstack(self.log_odds)[member].cpu().numpy()
            scores[self.outcome.key] = self.outcome[rows].concordance(log_odds)
        return {f"{split}/{name}": value for name, value in scores.items()}


class _SingleNetwork(nn.Module):
    """Any network, with the shapes of `StackedNetworks` for M = 1."""

    def __init__(self, model: Autoencoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        reconstructed, log_odds = self.model(x[0], shown[0])
        return reconstructed[None], log_odds[None]


def _as_member(
    model: Autoencoder, config: MemberConfig, data: TrainingData, training: Training
) -> Member:
    model.eval()
    inputs = data.inputs[config.view][:512]
    series_shape = inputs.shape[1:]
    member = Member(
        hidden_dim=config.hidden_dim,
        view=config.view,
        n_layers=training.n_layers,
        dropout=training.dropout,
        patch_size=data.patch_size,
        weights={name: weight.numpy().copy() for name, weight in model.state_dict().items()},
        risk_direction=_risk_direction(model, inputs),
        probe_output=probe_output(model.encoder, series_shape),
        built_in=True,
    )
    return replace(member, built_in=load_encoder(member, series_shape, None) is not None)


@torch.no_grad()
def _risk_direction(model: Autoencoder, inputs: np.ndarray) -> np.ndarray:
    """The supervisor as a linear function of the representation: exact unless it was replaced."""
    z = model.encoder(torch.tensor(inputs))
    log_odds = model.supervisor(z).double().numpy()
    points = z.double().numpy()
    return np.linalg.lstsq(points - points.mean(axis=0), log_odds - log_odds.mean(), rcond=1e-6)[0]


@torch.no_grad()
def _check_shapes(model: Autoencoder, inputs: np.ndarray, hidden_dim: int) -> None:
    """Name the part of a user's network that does not have the shape that it must have."""

    def check(part: str, output: Tensor, expected: Sequence[int]) -> None:
        if list(output.shape) != list(expected):
            raise ValueError(f"its {part} gives {list(output.shape)}, not {list(expected)}")

    x = torch.tensor(inputs)
    try:
        check("encoder", model.eval().encoder(x), (len(x), 2 * hidden_dim))
        reconstructed, log_odds = model(x, x)
        check("decoder", reconstructed, x.shape)
        check("supervisor", log_odds, (len(x),))
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"the network of build_model fails on an input of shape {list(x.shape)}: {error}. "
            "model.py gives the shape that each part must take and return."
        ) from None
