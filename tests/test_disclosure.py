"""No shared result names a rare value, shows its count, or lets the count be worked out."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from docx import Document
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog
from support import fit, save, step

from benchmarks.cohorts import trial
from subpheno.disclosure import COUNT_COLUMNS, is_small, pooled_exclusions, suppress

PATIENT_FILES = ("assignments.csv", "probabilities.csv", "over_time.csv")


@given(
    arrays(
        int,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=5),
        elements=st.integers(0, 60),
    )
)
def test_the_margins_fix_no_suppressed_count(counts):
    hidden = suppress(counts)
    assert not is_small(counts[~hidden]).any()
    if min(counts.sum(axis=0).min(), counts.sum(axis=1).min()) < 10:
        return  # Rare categories are pooled before a table is made.
    rows, columns = np.nonzero(hidden)
    lines = np.vstack([np.eye(len(counts))[rows].T, np.eye(counts.shape[1])[columns].T])
    totals = lines @ counts[hidden]
    for cell in np.flatnonzero(is_small(counts[hidden])):
        direction = np.eye(len(rows))[cell]
        low, high = (
            sign * linprog(sign * direction, A_eq=lines, b_eq=totals).fun for sign in (1, -1)
        )
        assert high - low >= 1


def test_a_rare_reason_for_exclusion_is_not_named():
    steps = [
        {"step": "Patients", "excluded": 0, "remaining": 100},
        {"step": "End-stage renal disease", "excluded": 2, "remaining": 98},
        {"step": "Under 18", "excluded": 20, "remaining": 78},
    ]
    assert [tuple(step.values()) for step in pooled_exclusions(steps)] == [
        ("Patients", 0, 100),
        ("Under 18", 20, 80),
        ("Other reasons", 2, 78),
    ]


def with_rare_values(name, seed):
    """Save a trial in which one patient has a rare value of every kind. Their names hold RARE."""
    X, y, _, arm = trial(0, (0.6, 1, 1.5), 1000)
    rows = slice(500 * seed, 500 * seed + 500)
    X, y, arm = X[rows], y[rows], arm[rows]
    rng = np.random.default_rng(seed)
    row = np.arange(500)
    rare_lab = np.where(row == 1, 3.5, np.nan)[:, None].repeat(X.shape[1], 1)
    rare_item = (row == 2)[:, None].repeat(X.shape[1], 1)
    save(f"dataset/{name}.pkl", (np.dstack([X, rare_lab, rare_item]), y))
    features = [*(f"lab {i}" for i in range(X.shape[2])), "RARElab", "RAREitem"]
    Path(f"dataset/{name}.json").write_text(json.dumps({"features": features, "bin_hours": 6}))
    columns = {
        "id": row,
        "age": rng.normal(60, 10, 500),
        "sex": np.where(row == 3, "RAREsex", rng.choice(["F", "M"], 500)),
        "site": np.where(row == 4, "RAREsite", rng.choice(["north", "south", "east"], 500)),
        "treatment": np.where(row == 5, "RAREarm", np.where(arm, "Drug", "Placebo")),
        "comorbidity_RAREdisease": (row == 6).astype(int),
        "comorbidity_diabetes": rng.integers(2, size=500),
        "RAREflag": (row == 7).astype(int),
        "RAREnumber": np.where(row == 8, 12.5, np.nan),
        "kdigo_stage": np.where(row == 9, 3, rng.integers(3, size=500)),
        "grade": np.where(row == 10, 4, rng.integers(3, size=500)),
    }
    pd.DataFrame(columns).to_csv(f"dataset/{name}.csv", index=False)
    return np.dstack([X, rare_lab, rare_item]), y


@pytest.mark.usefixtures("study", "no_figures")
def test_a_rare_value_of_any_kind_is_in_nothing_that_is_shared():
    fit(with_rare_values("data", 0), k=3, k_max=3)
    with_rare_values("other", 1)
    step("validate", resamples=1)
    step("assign", file="dataset/other.pkl")
    step("interpret")
    texts = {}
    for path in Path("results").rglob("*"):
        if path.suffix in (".csv", ".json", ".md", ".html") and path.name not in PATIENT_FILES:
            texts[path] = re.sub(
                r'data:image[^"]+', "", html.unescape(path.read_text(encoding="utf-8"))
            )
    word = Document("results/manuscript/tables.docx")
    texts[Path("tables.docx")] = word.element.xml

    # The model must list its inputs by name, but says nothing of who has them.
    model = json.loads(texts.pop(Path("results/model/model.json")))
    assert set(re.findall(r"RARE\w+", json.dumps(model))) == {"RARElab", "RAREitem"}
    covariates = json.dumps(model["covariates"])
    assert not re.search(r'"(count|known|missing)": [1-9](\.0)?\b', covariates)
    assert {
        str(path): names
        for path, text in texts.items()
        if (names := re.findall(r"RARE[a-z]+", text))
    } == {}
    for path in (path for path in texts if path.suffix == ".csv"):
        counts = pd.read_csv(path).filter(COUNT_COLUMNS).select_dtypes("number")
        assert not (is_small(counts) & (counts % 1 == 0) & (counts.max() > 1)).any(axis=None), path

    # The shown levels of a variable do not leave the rare patient as the remainder.
    profile = pd.read_csv("results/tables/profile.csv").query("group == 'All'")
    shown = profile.dropna(subset="count").groupby("variable")["count"].sum()
    assert len(shown) >= 5 and not is_small(500 - shown).any()
