"""Train networks. Arrays in, arrays out: torch stays in here and in `encoding.py`."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from subpheno.errors import InputError
from subpheno.method.encoding import answer_to_probe, isolated, matching_encoder
from subpheno.method.ensemble import Examples, History, Lesson, Member, Network
from subpheno.method.preprocess import VIEWS
from subpheno.method.stacked import Stacked
from subpheno.networks import Autoencoder, build_model
from subpheno.outcomes.base import Outcome
from subpheno.sampling import derive_seed
from subpheno.settings import Training

MIN_UPDATES, MIN_EPOCHS = 200, 5
CHECKS = 5  # epochs after which the curves are recorded, unless --epoch is given
HIDDEN_SHARE = 0.75  # of each patient's features, hidden from the decoder


def fit_members(
    examples: Examples,
    team: dict[int, Lesson],
    wanted: Sequence[int],
    recipe: Training,
    network: Network | None = None,
    device: str = "cpu",
) -> list[tuple[Member, History]]:
    """Train the hidden dimensions of `team` that are `wanted`.

    They train as one computation only if that gives the very outputs and gradients of the networks
    as they were built, both before and after. Otherwise each trains alone.
    """
    example, wanted = examples.inputs[0, :32], [n for n in team if n in wanted]

    def build(n: int) -> Autoencoder:
        torch.manual_seed(derive_seed(recipe.seed, n))
        return (network or build_model)(example.shape[2], n, recipe.n_layers, recipe.dropout)

    def fit(module: nn.Module, dims: Sequence[int]) -> list[History]:
        streams = [torch.Generator().manual_seed(derive_seed(recipe.seed, n, 1)) for n in dims]
        return _fit(module.to(device), streams, examples, [team[n] for n in dims], recipe, device)

    def member(model: Autoencoder, n: int) -> Member:
        view = team[n].view
        return _member(model, n, recipe, examples.inputs[view, :512], VIEWS[view])

    with isolated():
        if len(team) > 1 and (stacked := Stacked.of(map(build, team), example)):
            histories = fit(stacked, list(team))
            models = stacked.cpu().unpacked()
            if stacked.reproduces(example):
                done = zip(team, models, histories, strict=True)
                return [(member(m, n), h) for n, m, h in done if n in wanted]
        fitted = []
        for n in wanted:
            _check_shapes(model := build(n), example[:2], n)
            [history] = fit(_Alone(model), [n])
            fitted.append((member(model, n), history))
        return fitted


def _member(model: Autoencoder, n: int, recipe: Training, inputs: np.ndarray, view: str) -> Member:
    weights = {name: w.numpy().copy() for name, w in model.cpu().eval().state_dict().items()}
    shape, risk = inputs.shape[1:], _risk_direction(model, inputs)
    probe = answer_to_probe(model.encoder, shape)
    member = Member(n, recipe.n_layers, recipe.dropout, weights, risk, probe, True, view)
    return replace(member, built_in=matching_encoder(member, shape, None) is not None)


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
    examples: Examples,
    lessons: list[Lesson],
    recipe: Training,
    device: str,
) -> list[History]:
    """Each member draws its own batches and hidden features, from its own random stream."""
    per_epoch = min(lessons[0].epoch, recipe.epoch_patients)
    updates = math.ceil(per_epoch / recipe.batch_size)
    epochs = recipe.pre_epoch + (recipe.epoch or max(MIN_EPOCHS, round(MIN_UPDATES / updates)))
    optimiser, every = (
        AdamW(team, recipe, epochs * updates),
        recipe.epoch or recipe.keep_epoch == "best",
    )
    checked = range(epochs) if every else np.linspace(0, epochs - 1, CHECKS).round()
    views = np.array([lesson.view for lesson in lessons])[:, None]
    valid = np.stack([lesson.valid for lesson in lessons])
    targets = torch.tensor(examples.outcome.targets, dtype=torch.float32, device=device)
    histories: list[History] = [[] for _ in streams]
    best_loss, best_state = math.inf, None

    for epoch in range(epochs):
        supervised = epoch >= recipe.pre_epoch and examples.outcome.present
        weights = recipe.lambda_AE, recipe.lambda_outcome * supervised
        learning, checking = Tally(weights, examples.outcome), Tally(weights, examples.outcome)
        team.train()
        order = [
            np.resize(
                lesson.train[torch.randperm(len(lesson.train), generator=s).numpy()], per_epoch
            )
            for lesson, s in zip(lessons, streams, strict=True)
        ]
        for rows in np.array_split(np.stack(order), updates, axis=1):
            loss = learning.add(
                rows, *losses(team, examples, views, rows, streams, targets, device)
            )
            optimiser.descend(loss)
        if epoch not in checked:
            continue
        team.eval()
        fixed = [torch.Generator().manual_seed(0) for _ in streams]  # hides the same every epoch
        with torch.no_grad():
            for rows in np.array_split(valid, math.ceil(valid.shape[1] / 256), axis=1):
                checking.add(rows, *losses(team, examples, views, rows, fixed, targets, device))
        for i, history in enumerate(histories):
            history.append(
                {"epoch": epoch + 1} | learning.summary("train", i) | checking.summary("valid", i)
            )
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


class AdamW:
    """torch's AdamW and one-cycle schedule. Its own classes take seconds to import a compiler."""

    def __init__(self, module: nn.Module, recipe: Training, updates: int) -> None:
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        self.state = [
            (torch.zeros_like(w), torch.zeros_like(w), w.new_zeros(())) for w in self.weights
        ]
        self.recipe, self.updates, self.done = recipe, updates, 0

    def descend(self, loss: Tensor) -> None:
        slopes = torch.autograd.grad(loss, self.weights, allow_unused=True)
        used = [
            (w, g.contiguous(), *s)
            for w, g, s in zip(self.weights, slopes, self.state, strict=True)
            if g is not None
        ]
        weights, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        rate, momentum = self._cycle() if self.recipe.schedule == "one_cycle" else (1, 0.9)
        with torch.no_grad():
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=momentum,
                beta2=0.999,
                lr=rate * self.recipe.lr,
                weight_decay=self.recipe.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        self.done += 1

    def _cycle(self) -> tuple[float, float]:
        """The share of the peak rate, which rises for 30% of the updates, and the momentum."""
        peak = 0.3 * (self.updates + 1) - 1
        rising = self.done <= peak and peak > 0
        away = 1 - self.done / peak if rising else (self.done - peak) / (self.updates - peak)
        low = (1 - math.cos(math.pi * away)) / 2
        return 1 - low * (1 - (0.04 if rising else 4e-6)), 0.85 + 0.1 * low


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


def losses(
    team: nn.Module,
    examples: Examples,
    views: np.ndarray,
    rows: np.ndarray,
    streams: list[torch.Generator],
    targets: Tensor,
    device: str,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each member's reconstruction loss, outcome loss and scores, for [M, B] rows."""

    def laid_out(values: np.ndarray) -> Tensor:
        """[M, B, T, F] as [T, M, F, B], the order in which `Stacked` reads it."""
        return torch.from_numpy(np.ascontiguousarray(values.transpose(2, 0, 3, 1))).to(
            device, torch.float32
        )

    x = laid_out(examples.inputs[views, rows])
    value, offset = targets[torch.from_numpy(rows)].unbind(2)  # [M, B]
    chance = torch.stack([torch.rand(x.shape[3], 1, x.shape[2], generator=s) for s in streams])
    hidden = laid_out((chance < HIDDEN_SHARE).numpy())[0]  # [M, F, B]
    rebuilt, log_odds = team(x.permute(1, 3, 0, 2), (x * (1 - hidden)).permute(1, 3, 0, 2))
    scored = laid_out(examples.measured[rows]) * hidden  # measured, and not shown to the decoder
    error = (rebuilt.permute(2, 0, 3, 1) - x) * scored
    reconstruction = (error * error).sum(0).sum((1, 2)) / scored.sum(0).sum((1, 2)).clamp(min=1)
    return reconstruction, examples.outcome.loss(log_odds + offset, value).mean(1), log_odds


class Tally:
    """An epoch's batches, for the curves."""

    def __init__(self, weights: tuple[float, float], outcome: Outcome) -> None:
        self.weights, self.outcome = weights, outcome
        self.totals: list[Tensor] = []
        self.scores: list[Tensor] = []
        self.rows: list[np.ndarray] = []

    def add(
        self, rows: np.ndarray, reconstruction: Tensor, outcome: Tensor, score: Tensor
    ) -> Tensor:
        """Returns the loss to descend. Members share no weights, so their losses simply add."""
        loss = self.weights[0] * reconstruction + self.weights[1] * outcome
        self.totals.append(torch.stack([loss, reconstruction, outcome]).detach() * rows.shape[1])
        self.scores.append(score.detach())
        self.rows.append(rows)
        return loss.sum()

    def summary(self, split: str, member: int) -> dict[str, float]:
        rows, score = np.hstack(self.rows)[member], torch.hstack(self.scores)[member].cpu().numpy()
        means = (torch.stack(self.totals)[:, :, member].sum(dim=0) / len(rows)).tolist()
        found = dict(zip(("loss", "reconstruction", "outcome"), means, strict=True))
        if self.outcome.present:
            found[self.outcome.key] = self.outcome[rows].concordance(score)
        return {f"{split}/{name}": value for name, value in found.items()}
