"""Datasets as people save them, and broken ones."""

import base64
import json
import os
import zlib
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from old_pickles import OLD_PICKLES
from support import ROOT, save, script, step

from benchmarks.cohorts import planted
from subpheno.errors import InputError
from subpheno.settings.files import DataFiles, Edits
from subpheno.store.code import read_loader
from subpheno.store.datasets import read_arrays, read_study
from subpheno.store.pickles import read_pickle

pytestmark = pytest.mark.usefixtures("study")
X, Y, _ = planted(0, 3, 60, steps=4, labs=5)
X[:, -1, 0], X[0, 2:] = 1, np.nan
DATA = Path("dataset/data.pkl")


def read(content=(X, Y), **options):
    save(DATA, content, **options)
    return read_study(DataFiles(), None)


def ragged():
    return [X[0, :2], *X[1:]]


SAME = {
    "lists": lambda: [X.tolist(), Y.tolist()],
    "lists of NumPy numbers": lambda: ([[list(step) for step in p] for p in X], list(Y)),
    "None for missing": lambda: (np.where(np.isnan(X), None, X), Y),
    "unequal lengths": lambda: (ragged(), Y),
    "a Series of arrays": lambda: (
        pd.Series(ragged()),
        pd.Series(Y, index=[f"p{i}" for i in range(60)]),
    ),
    "zero-padded": lambda: (np.r_[np.r_[X[0, :2], np.zeros((2, 5))][None], X[1:]], Y),
    "y as a column": lambda: (X, Y[:, None]),
    "booleans": lambda: (X, Y == 1),
    "floats": lambda: (X.astype(float), Y.astype(float)),
    "nullable integers": lambda: (X, pd.Series(Y, dtype="Int64")),
    "categories": lambda: (X, pd.Series(Y, dtype="category")),
    "dated index": lambda: (X, pd.Series(Y, pd.date_range("2020", periods=60, tz="UTC"))),
    "Fortran order, big-endian": lambda: (np.asfortranarray(X).astype(">f8"), Y),
    "axes moved": lambda: (np.ascontiguousarray(X.transpose(1, 0, 2)).transpose(1, 0, 2), Y),
    "masked": lambda: (np.ma.masked_equal(np.nan_to_num(X, nan=-99), -99), Y),
    "a dict": lambda: {"X": X, "y": Y},
}


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_study(form, protocol):
    found = read(SAME[form](), protocol=protocol)
    assert np.array_equal(found.cohort.X, X, equal_nan=True)
    assert np.array_equal(found.outcome.y, Y)
    assert found.id == read().id


@pytest.mark.parametrize("written_by", OLD_PICKLES)
def test_pickles_of_old_libraries(written_by):
    Path("old.pkl").write_bytes(zlib.decompress(base64.b64decode(OLD_PICKLES[written_by])))
    old_X, old_y = read_arrays(Path("old.pkl"), None)
    assert np.array_equal(old_X.ravel(), [np.nan, *range(1, 12)], equal_nan=True)
    assert old_y.tolist() == [0, 1, 0]


def test_zeros_among_counts_are_values():
    counts = np.random.default_rng(0).poisson(0.3, (60, 6, 3)).astype(float)
    assert np.array_equal(read((counts, Y)).cohort.X, counts)


def test_a_patient_whose_flags_are_all_0_is_measured():
    flags = np.repeat(np.random.default_rng(0).random((60, 1, 3)) < 0.4, 4, axis=1)
    assert read((flags, Y)).cohort.measured.all()


def test_what_is_read_can_be_edited():
    save(DATA, (X, Y), protocol=5)
    assert read_pickle(DATA)[0].flags.writeable


def test_split_files_with_an_underscore():
    save("dataset/data_train.pkl", (X[:40], Y[:40]))
    save("dataset/data_valid.pkl", (X[40:50], Y[40:50]))
    assert read().split.tolist() == ["train"] * 40 + ["valid"] * 10 + ["test"] * 10


def test_an_error_about_data_csv_names_no_flag_of_step_00():
    DATA.parent.mkdir()
    Path("dataset/data.csv").write_text("id;weight\n" + "".join(f"{i};1.234\n" for i in range(60)))
    with pytest.raises(InputError, match="thousands marks") as refusal:
        read()
    assert "--" not in str(refusal.value)


class Command:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class PandasReader:
    def __reduce__(self):
        return pd.read_pickle, ("inner.pkl",)


@pytest.mark.parametrize(
    ("payload", "name"), [(Command(), "mkdir"), (PandasReader(), "read_pickle")]
)
def test_a_pickle_is_refused_unrun(payload, name):
    save("inner.pkl", Command())
    for content in (payload, (X, [payload]), (np.array([payload]), Y)):
        with pytest.raises(InputError, match=rf"(?s){name}.*utils\.py"):
            read(content)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "write",
    [
        lambda: save(DATA, (torch.tensor(X, requires_grad=True), torch.tensor(Y))),
        lambda: torch.save(([torch.tensor(p) for p in ragged()], torch.tensor(Y)), DATA),
        lambda: joblib.dump((X, Y), DATA),
        lambda: joblib.dump((X, Y), DATA, compress=3),
        lambda: save(DATA, ([pd.DataFrame(p) for p in X], pd.DataFrame({"died": Y}))),
    ],
)
def test_the_edit_that_the_error_shows_loads_the_file(write):
    expected = read().id
    write()
    with pytest.raises(InputError) as refusal:
        read_study(DataFiles(), None)
    edit = str(refusal.value).splitlines()[-1].strip()
    Path("mine.py").write_text(
        (ROOT / "utils.py").read_text().replace("return read_pickle(path)", edit)
    )
    assert read_study(DataFiles(), read_loader(Edits(loader="mine.py"))).id == expected


def changed(array, where, value):
    array = array.astype(float)
    array[where] = value
    return array


def bomb():
    nested = [0.0] * 2000
    return [[nested] * 2000] * 2000


BROKEN = {
    "looks transposed": lambda: (X.T, Y),
    "60 patients but y has 59": lambda: (X, Y[1:]),
    "y is 0 for all": lambda: (X, 0 * Y),
    r"y is missing for 1 patients, first y\[3\]": lambda: (X, changed(Y, 3, np.nan)),
    r"y\[3\] is 2": lambda: (X, changed(Y, 3, 2)),
    "y is not an array of numbers": lambda: (X, ["dead", "alive"] * 30),
    r"X\[1, 2, 3\] is infinite": lambda: (changed(X, (1, 2, 3), np.inf), Y),
    r"X\[1\] has 4 features": lambda: ([X[0], X[1, :, 1:], *X[2:]], Y),
    "too few patients for the split": lambda: (X[:12], np.arange(12) % 2),
    "not the pair": lambda: (X, Y, Y),
    "over the limit": lambda: (bomb(), Y),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_dataset_is_named_with_its_cause(cause):
    with pytest.raises(InputError, match=rf"data\.pkl: .*{cause}"):
        read(BROKEN[cause]())


def test_a_user_sees_one_short_error_and_nothing_is_trained():
    save(DATA, (X, Y))
    DATA.write_bytes(DATA.read_bytes()[:500])
    result = script("01_get_representations.py")
    assert result.returncode == 1 and "truncated" in result.stderr
    assert result.stderr.startswith("error: dataset/data.pkl") and result.stderr.count("\n") == 1
    assert not Path("representations").exists()


def test_input_dim_is_checked():
    read()
    with pytest.raises(InputError, match=r"--input_dim is 26, but data\.pkl has 5"):
        step("represent", input_dim=26)


def test_the_split_is_stratified_and_keeps_a_patient_together():
    DATA.parent.mkdir()
    pd.DataFrame({"id": range(600), "patient": np.arange(600) // 3}).to_csv(
        "dataset/data.csv", index=False
    )
    y = np.repeat(np.arange(200) < 50, 3)
    split = read((planted(0, 3, 600)[0], y)).split
    assert (split[::3] == split[1::3]).all() and (split[::3] == split[2::3]).all()
    assert pd.crosstab(split, y).loc[["train", "valid", "test"]].to_numpy().tolist() == [
        [315, 105],
        [45, 15],
        [90, 30],
    ]


def test_ready_made_splits_are_found_by_content():
    parts = dict(
        zip(
            ("train", "valid", "test"),
            np.split(np.random.default_rng(0).permutation(60), [40, 48]),
            strict=True,
        )
    )
    for name, rows in parts.items():
        save(f"dataset/data{name}.pkl", ([ragged()[i] for i in rows], Y[rows]))
    split = read().split
    assert all((split[rows] == name).all() for name, rows in parts.items())
    save("dataset/datatest.pkl", (X[parts["train"][:2]], Y[parts["train"][:2]]))
    with pytest.raises(InputError, match="two splits"):
        read()
    save("dataset/datatest.pkl", (X[:2] + 1, Y[:2]))
    with pytest.raises(InputError, match=r"row 0 is not in data\.pkl"):
        read()


def test_data_csv_saved_from_a_spreadsheet():
    DATA.parent.mkdir()
    rows = [
        f"p{i};{40 + i},5;{'female' if i % 2 else 'M'};"
        f"{'Train' if i < 45 else 'TEST'};{'Yes' if i % 3 else 'no'};"
        for i in range(60)
    ]
    lines = [
        "\ufeffMy cohort;;;;;",
        ";;;;;",
        " ID ;Age;SEX;Split;Comorbidity Renal;",
        *rows,
        ";;;;;",
    ]
    Path("dataset/data.csv").write_bytes("\r\n".join(lines).encode())
    found = read()
    assert found.cohort.table.iloc[1].to_dict() == {
        "id": "p1",
        "age": 41.5,
        "sex": "F",
        "split": "Train",
        "comorbidity_renal": 1,
    }
    assert (found.split[45:] == "test").all() and set(found.split[:45]) == {"train", "valid"}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (
            {"patient": np.arange(60) % 50, "split": ["train"] * 50 + ["test"] * 10},
            "patient '0' is in two splits",
        ),
        ({"split": ["holdout"] * 60}, "split is 'holdout'"),
        ({"age": ["old"] * 60}, "'old' is not a number"),
        ({"kdigo_stage": [4] * 60}, "4 is not a KDIGO stage"),
    ],
)
def test_a_broken_data_csv(columns, cause):
    DATA.parent.mkdir()
    pd.DataFrame({"id": range(60)} | columns).to_csv("dataset/data.csv", index=False)
    with pytest.raises(InputError, match=rf"data\.csv.*{cause}"):
        read()


def test_a_data_csv_that_was_sorted_or_shortened_is_refused():
    step("cohort", source="demo", patients=80)
    table = pd.read_csv("dataset/data.csv")
    for edited, cause in ((table.sort_values("age"), "sorted"), (table[1:], "rows, but X has")):
        edited.to_csv("dataset/data.csv", index=False)
        with pytest.raises(InputError, match=cause):
            read_study(DataFiles(), None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"features": list("abcd")}, "looks transposed"),
        ({"features": list("aabcd")}, "different names"),
        ({"bin_hours": "6"}, "positive number"),
        ([], "not an object"),
    ],
)
def test_a_broken_data_json(content, cause):
    DATA.parent.mkdir()
    Path("dataset/data.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"data\.json.*{cause}"):
        read()
