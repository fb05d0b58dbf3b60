"""Train networks and run their encoders. Arrays in, arrays out: torch stays in here."""

import copy
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from subpheno.errors import InputError
from subpheno.method.ensemble import Examples, History, Lesson, Member, Network
from subpheno.method.outcome.base import Outcome
from subpheno.method.preprocess import VIEWS
from subpheno.method.stacked import Stacked
from subpheno.networks import Autoencoder, build_model
from subpheno.sampling import derive_seed
from subpheno.settings import Training

MIN_UPDATES, MIN_EPOCHS = 200, 5
HIDDEN_SHARE = 0.75  # of each patient's features, hidden from the decoder
BATCH = 128


def n_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0  # as with an old driver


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
    example, wanted = examples.inputs[0, :BATCH], [n for n in team if n in wanted]

    def build(n: int) -> Autoencoder:
        torch.manual_seed(derive_seed(recipe.seed, n))
        return (network or build_model)(example.shape[2], n, recipe.n_layers, recipe.dropout)

    def fit(module: nn.Module, dims: Sequence[int]) -> list[History]:
        streams = [torch.Generator().manual_seed(derive_seed(recipe.seed, n, 1)) for n in dims]
        return _fit(module.to(device), streams, examples, [team[n] for n in dims], recipe, device)

    def member(model: Autoencoder, n: int) -> Member:
        view = team[n].view
        return _member(model, n, recipe, examples.inputs[view, :1000], VIEWS[view])

    with _isolated():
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


@contextmanager
def _isolated() -> Iterator[None]:
    """One thread, whose sums round the same on any machine. The caller's state is put back."""
    threads = torch.get_num_threads()
    if n_gpus():  # what cuDNN's LSTM needs to give the same result twice
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.set_num_threads(1)
    try:
        repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
        with torch.random.fork_rng(range(n_gpus())), repeatable:
            yield
    finally:
        torch.set_num_threads(threads)


def _member(model: Autoencoder, n: int, recipe: Training, inputs: np.ndarray, view: str) -> Member:
    weights = {name: w.numpy().copy() for name, w in model.cpu().eval().state_dict().items()}
    shape, risk = inputs.shape[1:], _risk_direction(model, inputs)
    probe = run_encoder(model.encoder, probe_input(shape))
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
    optimiser = torch.optim.AdamW(
        team.parameters(), recipe.lr, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = None
    if recipe.schedule == "one_cycle":
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.lr, epochs * updates + 1)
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
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            if schedule:
                schedule.step()
        team.eval()
        fixed = [torch.Generator().manual_seed(0) for _ in streams]  # hides the same every epoch
        with torch.no_grad():
            for rows in np.array_split(valid, math.ceil(valid.shape[1] / 256), axis=1):
                checking.add(rows, *losses(team, examples, views, rows, fixed, targets, device))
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
    x = torch.from_numpy(examples.inputs[views, rows]).to(device)  # [M, B, T, F]
    value, offset = targets[torch.from_numpy(rows)].unbind(2)  # [M, B]
    chance = torch.stack([torch.rand(x.shape[1], 1, x.shape[3], generator=s) for s in streams])
    hidden = (chance < HIDDEN_SHARE).numpy()  # [M, B, 1, F]
    rebuilt, log_odds = team(x, x * torch.from_numpy(~hidden).to(device, torch.float32))
    scored = torch.from_numpy((examples.measured[rows] & hidden).astype(np.float32)).to(device)
    error = (x - rebuilt) * scored  # only what was measured, and what the decoder was not shown
    reconstruction = (error * error).sum((1, 2, 3)) / scored.sum((1, 2, 3)).clamp(min=1)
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
            found[self.outcome.key] = self.outcome[rows].accuracy(score)
        return {f"{split}/{name}": value for name, value in found.items()}


def encode(member: Member, inputs: np.ndarray, network: Network | None = None) -> np.ndarray:
    """[N, 2n] representations of [N, T, F] inputs."""
    encoder = matching_encoder(member, inputs.shape[1:], None if member.built_in else network)
    if encoder is None:
        raise InputError(
            "these networks were made with an edited model.py or networks.py, and the code in use "
            "does not reproduce them. Pass --model FILE with the file that made them."
        )
    return run_encoder(encoder, inputs)


def matching_encoder(
    member: Member, shape: tuple[int, ...], network: Network | None
) -> nn.Module | None:
    """`network`'s encoder with the member's weights, if it then gives the member's answer."""
    arguments = shape[1], member.hidden_dim, member.n_layers, member.dropout
    with torch.random.fork_rng(devices=[]):
        encoder = (network or build_model)(*arguments).encoder
    state = {
        name.removeprefix("encoder."): torch.tensor(array)
        for name, array in member.weights.items()
        if name.startswith("encoder.")
    }
    try:
        encoder.load_state_dict(state)
    except RuntimeError:
        return None
    answer = run_encoder(encoder, probe_input(shape))
    same = answer.shape == member.probe.shape and np.allclose(answer, member.probe, atol=1e-4)
    return encoder if same else None


def run_encoder(encoder: nn.Module, inputs: np.ndarray) -> np.ndarray:
    """Every batch is padded to one size. A kernel's rounding depends on the shape that it is
    given, and a patient's result must not depend on who else is there."""
    encoder, batch, outputs = encoder.cpu().eval(), torch.zeros(BATCH, *inputs.shape[1:]), []
    with torch.inference_mode():
        for first in range(0, len(inputs), BATCH):
            rows = inputs[first : first + BATCH]
            batch[: len(rows)] = torch.tensor(rows)
            outputs.append(encoder(batch)[: len(rows)].numpy().copy())
    return np.concatenate(outputs)


def probe_input(shape: tuple[int, ...]) -> np.ndarray:
    """Two made-up patients."""
    return 2 * np.sin(np.arange(2 * shape[0] * shape[1])).reshape(2, *shape)
