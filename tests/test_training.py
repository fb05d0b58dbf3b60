from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.cohorts import planted
from subpheno.errors import InputError
from subpheno.method.encoding import Encoders, n_gpus
from subpheno.method.ensemble import Examples, Lesson, roles
from subpheno.method.preprocess import Scaler
from subpheno.method.training import AdamW, fit_members, losses
from subpheno.networks import Autoencoder, Decoder, Encoder, Supervisor, build_model
from subpheno.outcomes.binary import Binary
from subpheno.settings import ClusterSettings, RepresentSettings, Training
from subpheno.summaries import fill_missing, trajectory_summaries


def examples(seed, n=150, steps=4):
    X, y, _ = planted(seed, 3, n, steps, labs=5)
    return Examples(Scaler.fit(X).transform(X)[None], ~np.isnan(X), Binary(y))


def fit(train, valid, team, recipe, network=None, device="cpu"):
    n, parts = len(train.outcome), (train, valid)
    joined = Examples(
        np.concatenate([part.inputs for part in parts], axis=1),
        np.concatenate([part.measured for part in parts]),
        Binary(np.concatenate([part.outcome.y for part in parts])),
    )
    lesson = Lesson(0, np.arange(n), np.arange(n, len(joined.outcome)), n)
    return fit_members(joined, dict.fromkeys(team, lesson), team, recipe, network, device)


def edited(part, forward):
    """`build_model`, with `forward(original, *arguments)` in place of one part's."""

    def build(*arguments):
        model = build_model(*arguments)
        getattr(model, part).forward = partial(forward, getattr(model, part).forward)
        return model

    return build


EDITS = {
    "another output": edited("encoder", lambda encode, x: encode(x).tanh()),
    "extreme inputs only": edited("encoder", lambda encode, x: encode(x.clamp(-4.5, 4.5))),
    "gradients only": edited("supervisor", lambda supervise, z: supervise(z.detach())),
    "noise in training": edited("decoder", lambda d, z, x: d(torch.dropout(z, 0.1, True), x)),
    "trained weights only": edited("supervisor", lambda supervise, z: supervise(z).clamp(-1, 1)),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_forward_is_what_trains(edit):
    data, recipe, team = examples(0), Training(epoch=10, batch_size=32, lr=0.1), [1, 2, 3, 4]
    together, _ = fit(data, data, team, recipe, EDITS[edit])[-1]
    [(alone, _)] = fit(data, data, [4], recipe, EDITS[edit])
    assert all(np.array_equal(together.weights[key], w) for key, w in alone.weights.items())


@pytest.mark.parametrize("steps", [1, 8, 150])
def test_the_fast_path_is_taken_for_the_built_in_network(steps, monkeypatch):
    monkeypatch.delattr("subpheno.method.training._Alone")
    data = examples(0, steps=steps)
    assert len(fit(data, data, [33, 34, 35, 36], Training(epoch=5))) == 4


@pytest.mark.parametrize("steps", [1, 4])
def test_the_fast_path_learns_what_plain_lstms_learn(steps):
    train, valid, recipe = (
        examples(0, steps=steps),
        examples(1, 40, steps),
        Training(epoch=3, pre_epoch=1, batch_size=32),
    )
    for (fast, curves), n in zip(
        fit(train, valid, [1, 2, 3, 4], recipe), [1, 2, 3, 4], strict=True
    ):
        [(plain, expected)] = fit(train, valid, [n], recipe)
        for name, weight in plain.weights.items():
            assert np.allclose(fast.weights[name], weight, atol=1e-4), name
        assert np.allclose(pd.DataFrame(curves), pd.DataFrame(expected), atol=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("team", [[3], [1, 2, 3, 4]])
def test_a_gpu_learns_what_the_cpu_learns(team):
    arguments = examples(0), examples(1, 40), team, Training(epoch=2)
    cpu, gpu = (fit(*arguments, device=device)[0][0] for device in ("cpu", "cuda"))
    assert np.allclose(cpu.probe, gpu.probe, atol=1e-2)


def test_a_gpu_that_cannot_be_used_is_not_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert n_gpus() == 0


def test_both_halves_of_the_representation_have_read_the_whole_series():
    torch.manual_seed(0)
    x = torch.randn(1, 5, 3, requires_grad=True)
    z = Encoder(3, 4, 2, 0)(x)
    for half in (z[:, :4], z[:, 4:]):
        (gradient,) = torch.autograd.grad(half.sum(), x, retain_graph=True)
        assert (gradient.abs().sum(dim=2) > 0).all()


def test_a_decoder_that_copies_gains_nothing_and_unmeasured_cells_are_not_scored():
    data, rows = examples(0), np.arange(150)[None]

    def loss(rebuild):
        def team(x, shown):
            return rebuild(x, shown), torch.zeros(1, 150)

        return losses(
            team, data, 0, rows, [torch.Generator().manual_seed(0)], torch.zeros(150, 2), "cpu"
        )[0].item()

    assert loss(lambda x, shown: shown) == loss(lambda x, shown: 0 * x) > 0.5
    assert loss(lambda x, shown: x + 9 * torch.from_numpy(~data.measured)) == 0


def test_the_best_epoch_is_the_one_kept():
    recipe = {
        "schedule": "constant",
        "lr": 0.1,
        "weight_decay": 0,
        "batch_size": 16,
        "n_layers": 2,
        "lambda_outcome": 1,
    }
    valid = examples(1, 40)
    contrary = replace(
        valid, outcome=Binary(1 - valid.outcome.y)
    )  # so that learning more makes its loss worse
    arguments = examples(0), contrary, [3]
    [(best, history)] = fit(*arguments, Training(epoch=6, keep_epoch="best", **recipe))
    epoch = 1 + int(np.argmin([row["valid/outcome"] for row in history]))
    [(stopped, _)] = fit(*arguments, Training(epoch=epoch, **recipe))
    assert epoch < 6 and np.array_equal(best.probe, stopped.probe)


@pytest.mark.parametrize("n", [3, 16, 29])
def test_a_representation_does_not_depend_on_its_batch(n):
    data = examples(0)
    [(member, _)] = fit(data, data, [n], Training(epoch=1))
    encoders = Encoders([member], data.inputs.shape[2:], None)

    def encode(inputs):
        return encoders({"level": inputs})[n]

    alone = np.concatenate([encode(data.inputs[0, i : i + 1]) for i in range(20)])
    together = encode(data.inputs[0])
    assert np.array_equal(alone, together[:20])
    assert np.array_equal(encode(data.inputs[0, ::-1].copy())[::-1], together)


def test_a_part_with_the_wrong_shape_is_named():
    def build(features, n, layers, dropout):
        return Autoencoder(
            Encoder(features, n + 1, layers, dropout), Decoder(features, n, layers), Supervisor(n)
        )

    with pytest.raises(InputError, match=r"encoder gives \[2, 8\], not \[2, 6\]"):
        fit(examples(0), examples(0), [3], Training(), build)


def test_the_paper_preset_gives_the_published_settings_and_flags_win():
    paper = RepresentSettings.from_flags({"preset": "paper"})
    t = paper.training
    assert paper.hidden_dims == tuple(range(3, 13))
    assert (t.n_layers, t.lr, t.batch_size, t.pre_epoch, t.epoch) == (2, 1e-4, 32, 1, 300)
    assert (t.lambda_AE, t.lambda_outcome, t.weight_decay, t.keep_epoch) == (1, 10, 0, "best")
    assert RepresentSettings.from_flags({"preset": "paper", "n_layers": 1}).training.n_layers == 1
    voting = ClusterSettings.from_flags({"preset": "paper"}).voting
    assert (voting.votes, voting.scale, t.views, t.out_of_bag) == (1, "raw", "level", 0)


@given(st.integers(0, 999))
def test_filling_matches_pandas(seed):
    X = planted(seed, 2, 5, steps=4, labs=3)[0]
    expected = [pd.DataFrame(patient).ffill().bfill().fillna(0) for patient in X]
    assert np.array_equal(fill_missing(X), np.array(expected))


@given(st.integers(0, 999), st.sampled_from([1e-6, 88.4, 1e9]))
def test_inputs_do_not_depend_on_units(seed, factor):
    X = planted(seed, 2, 50, labs=4)[0]
    X[:, :, 0] = np.exp(X[:, :, 0])
    X[:, :, 1] = np.exp(X[:, :, 1]).round()
    assert np.allclose(
        Scaler.fit(X).transform(X), Scaler.fit(X * factor).transform(X * factor), atol=1e-4
    )


def test_skewed_labs_are_logged_and_useless_ones_become_zero():
    rng = np.random.default_rng(0)
    columns = [
        rng.lognormal(size=500),
        rng.normal(140, 3, 500),
        np.full(500, 7.0),
        np.full(500, np.nan),
    ]
    scaler = Scaler.fit(np.stack(columns, axis=1)[:, None])
    assert list(scaler.logged) == [True, False, False, False]
    assert scaler.transform(np.array([[[-1.0, 1e9, 8, 3]]])).ravel().tolist() == [-5, 5, 0, 0]


def test_two_bad_cells_do_not_change_the_scaling():
    X = np.random.default_rng(0).lognormal(size=(200, 4, 1))
    spoilt = X.copy()
    spoilt[0, 0], spoilt[1, 0] = 999_999, -1
    assert np.allclose(Scaler.fit(spoilt).transform(X), Scaler.fit(X).transform(X), atol=0.02)


def test_the_course_view_ignores_a_patients_level():
    X = planted(0, 2, 200, labs=3)[0]
    scaler, shift = Scaler.fit(X), np.linspace(-1, 1, 200)[:, None, None]
    course = scaler.transform(X, "course")
    assert np.allclose(scaler.transform(X + shift, "course"), course, atol=1e-4)
    assert np.where(np.isnan(X), np.nan, course)[~np.isnan(X)].std() == pytest.approx(1, abs=0.01)


@given(st.integers(0, 999))
def test_course_summaries_match_numpy(seed):
    X = planted(seed, 2, 6, steps=9, labs=1)[0]
    found, time = trajectory_summaries(X), np.linspace(0, 1, 9)
    for i, series in enumerate(X[:, :, 0]):
        seen = ~np.isnan(series)
        for degree, name in enumerate(("slope", "curvature", "cubic"), start=1):
            enough = seen.sum() > degree
            expected = np.polyfit(time[seen], series[seen], degree)[0] if enough else np.nan
            assert found[name][i, 0] == pytest.approx(expected, rel=1e-3, abs=1e-4, nan_ok=True)
        assert found["sd"][i, 0] == pytest.approx(pd.Series(series).std(), rel=1e-4, nan_ok=True)


@given(st.sets(st.integers(1, 70), min_size=4, max_size=9))
def test_any_four_members_hide_every_patient_in_each_view(dims):
    cast = set(roles(dims, Training()).values())
    for view in ("level", "course"):
        assert any(role.view == view and role._replace(side=1 - role.side) in cast for role in cast)


@pytest.mark.parametrize("n_layers", [1, 2])
def test_encoders_give_the_outputs_of_the_network_as_it_is_defined(n_layers):
    data = examples(0)
    members = [m for m, _ in fit(data, data, [5, 6, 9], Training(epoch=2, n_layers=n_layers))]
    encoders = Encoders(members, data.inputs.shape[2:], None)
    assert len(encoders.runs) == 1 + n_layers
    for member, z in zip(members, encoders({"level": data.inputs[0]}).values(), strict=True):
        model = build_model(5, member.hidden_dim, n_layers, 0)
        model.load_state_dict({name: torch.tensor(w) for name, w in member.weights.items()})
        assert np.allclose(z, model.encoder(torch.tensor(data.inputs[0])).detach(), atol=1e-5)


@pytest.mark.parametrize("updates", [1, 3, 40])
def test_the_optimiser_takes_the_steps_of_torchs_own(updates):
    ours, theirs = (torch.nn.Linear(3, 1) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimiser, reference = (
        AdamW(ours, Training(), updates),
        torch.optim.AdamW(theirs.parameters(), weight_decay=1),
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(reference, 0.02, updates + 1)
    for _ in range(updates):
        optimiser.descend(ours(torch.eye(3)).exp().sum())
        reference.zero_grad()
        theirs(torch.eye(3)).exp().sum().backward()
        reference.step()
        schedule.step()
    assert torch.allclose(ours.weight, theirs.weight, atol=1e-6)
