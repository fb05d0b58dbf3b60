from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from benchmarks.cohorts import planted
from subpheno import FrozenModel, Subphenotyper
from subpheno.errors import InputError
from subpheno.method.device import n_gpus
from subpheno.method.encode import Encoders
from subpheno.method.members import MemberConfig, TrainingData, TrainingSplit, member_configs
from subpheno.method.preprocess import Scaler
from subpheno.method.train import Batch, compute_losses, train_networks
from subpheno.networks import Autoencoder, Decoder, Encoder, Supervisor, build_model
from subpheno.outcomes.binary import Binary
from subpheno.parameters import Training
from subpheno.settings.fitting import ClusterSettings, RepresentSettings
from subpheno.summaries import fill_missing, trajectory_summaries


def examples(seed, n=150, steps=4):
    X, y, _ = planted(seed, 3, n, steps, labs=5)
    return TrainingData({"level": Scaler.fit(X).transform(X)}, ~np.isnan(X), Binary(y))


def fit(train, valid, team, recipe, network=None, device="cpu"):
    """Several sizes train as a stack if they can, and a single one trains alone."""
    n, parts = len(train.outcome), (train, valid)
    joined = TrainingData(
        {"level": np.concatenate([part.inputs["level"] for part in parts])},
        np.concatenate([part.measured for part in parts]),
        Binary(np.concatenate([part.outcome.y for part in parts])),
    )
    split = TrainingSplit(np.arange(n), np.arange(n, len(joined.outcome)), n)
    splits = {MemberConfig(size, "level", 0, 0): split for size in team}
    return train_networks(joined, splits, recipe, network, device, stack=len(team) > 1)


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
    monkeypatch.delattr("subpheno.method.train._SingleNetwork")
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
    assert np.allclose(cpu.probe_output, gpu.probe_output, atol=1e-2)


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
    data = examples(0)
    masked = torch.rand(1, 150, 1, 5, generator=torch.Generator().manual_seed(0)) < 0.75
    x, measured = (torch.tensor(a[None]).float() for a in (data.inputs["level"], data.measured))
    batch = Batch(np.arange(150)[None], x, measured, masked.float(), *torch.zeros(2, 1, 150))

    def loss(rebuild):
        def networks(x, shown):
            return rebuild(x, shown), torch.zeros(1, 150)

        return compute_losses(networks, batch, data.outcome, 1, 0).reconstruction.item()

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
    assert epoch < 6 and np.array_equal(best.probe_output, stopped.probe_output)


@pytest.mark.parametrize("n", [3, 16, 29])
def test_a_representation_does_not_depend_on_its_batch(n):
    data = examples(0)
    [(member, _)] = fit(data, data, [n], Training(epoch=1))
    encoders = Encoders([member], data.measured.shape[1:], None)

    def encode(inputs):
        return encoders({"level": inputs})[n]

    alone = np.concatenate([encode(data.inputs["level"][i : i + 1]) for i in range(20)])
    together = encode(data.inputs["level"])
    assert np.array_equal(alone, together[:20])
    assert np.array_equal(encode(data.inputs["level"][::-1].copy())[::-1], together)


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
    course = scaler.transform(X, "trajectory")
    assert np.allclose(scaler.transform(X + shift, "trajectory"), course, atol=1e-4)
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


@pytest.mark.parametrize("n_layers", [1, 2])
def test_encoders_give_the_outputs_of_the_network_as_it_is_defined(n_layers):
    data = examples(0)
    members = [m for m, _ in fit(data, data, [5, 6, 9], Training(epoch=2, n_layers=n_layers))]
    encoders = Encoders(members, data.measured.shape[1:], None)
    assert len(encoders.runs) == 1 + n_layers
    for member, z in zip(members, encoders({"level": data.inputs["level"]}).values(), strict=True):
        model = build_model(5, member.hidden_dim, n_layers, 0)
        model.load_state_dict({name: torch.tensor(w) for name, w in member.weights.items()})
        assert np.allclose(z, model.encoder(torch.tensor(data.inputs["level"])).detach(), atol=1e-5)


@given(st.sets(st.integers(1, 70), min_size=4, max_size=12))
def test_any_sizes_are_spread_evenly_over_the_views_and_folds(dims):
    configs = member_configs(dims, Training())
    assert [config.hidden_dim for config in configs] == sorted(dims)
    counts = pd.Series([(config.view, config.fold) for config in configs]).value_counts()
    assert len(counts) == 4 and counts.max() - counts.min() <= 1
    designs = [config[1:] for config in configs]
    assert len(set(designs)) == len(designs)
    for view in ("level", "trajectory"):
        assert any({(view, r, 0), (view, r, 1)} <= set(designs) for _, r, _ in designs)


@pytest.mark.parametrize("added", [[4], [40, 48], [1, 2, 3, 4], [3, 38, 64]])
def test_adding_members_leaves_the_default_ones_as_they_are(added):
    before = member_configs(range(5, 37), Training())
    assert set(before) <= set(member_configs([*range(5, 37), *added], Training()))


def test_a_member_does_not_depend_on_who_trains_beside_it():
    data, recipe = examples(0), Training(epoch=3)
    in_four, _ = fit(data, data, [5, 6, 7, 8], recipe)[1]
    in_two, _ = fit(data, data, [5, 6], recipe)[1]
    assert all(np.array_equal(in_two.weights[key], w) for key, w in in_four.weights.items())


def test_a_long_series_is_read_in_patches_that_lose_no_step(tmp_path):
    rng = np.random.default_rng(0)
    group = np.arange(300) % 2
    X = rng.normal(size=(300, 50, 2))
    X[:, -2:] += 6 * group[:, None, None]  # Only the last, incomplete patch tells them apart.
    parameters = {"hidden_dims": [5, 6, 7, 8], "kind": "strata", "k_max": 2, "n_jobs": 1}
    model = Subphenotyper(training={"epoch": 15}, **parameters).fit(X, group)
    assert {member.patch_size for member in model.ensemble_.members} == {3}
    assert adjusted_rand_score(group, model.labels_) > 0.9

    model.save(tmp_path)
    assert np.array_equal(FrozenModel.load(tmp_path).estimator.transform(X), model.transform(X))

    model.set_params(network=EDITS["another output"], training={"epoch": 1})
    members = model.fit(X, group, labels_only=True).ensemble_.members
    assert {member.patch_size for member in members} == {1}
