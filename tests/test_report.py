import html
import json
import os
import re
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK, fit, step

from benchmarks.cohorts import cluster_free

HOSTILE = r'=<img src="http://127.0.0.1:9/x">$\bad{$'
BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
FRAME = """<iframe src="report.html" width="1100" onload="
  const page = this.contentWindow;
  document.body.textContent = JSON.stringify({
    drawn: [...page.document.images].map(image => image.complete && image.naturalWidth > 0),
    fetched: page.performance.getEntriesByType('resource').map(entry => entry.name),
    links: [...page.document.querySelectorAll('[src], [href]')]
      .map(e => (e.getAttribute('src') || e.getAttribute('href')).slice(0, 5)),
    overflow: page.document.documentElement.scrollWidth > page.innerWidth,
  })"></iframe>"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The demo through every step, with text that must stay text."""
    with chdir(tmp_path_factory.mktemp("report")):
        step("cohort", source="demo", patients=500, outcome_name=f"{HOSTILE} hospital death")
        about, table = (
            json.loads(Path("dataset/data.json").read_text()),
            pd.read_csv("dataset/data.csv"),
        )
        about["features"][0] = HOSTILE
        Path("dataset/data.json").write_text(json.dumps(about))
        table = table.assign(
            site=table["site"].replace("north", HOSTILE),
            mrn=np.arange(len(table)) + 7_770_000,
            initials=table["id"] + "x",
        )
        table.to_csv("dataset/data.csv", index=False)
        step("represent", **QUICK)
        step("cluster", k_max=4)
        step("validate", resamples=1)
        step("assign", file="dataset/data.pkl")
        step("interpret")
        return Path("results").resolve()


def text_of(path):
    return re.sub(r"data:image/png;base64,[^\"]+", "", path.read_text(encoding="utf-8"))


def test_every_analysis_is_there_with_its_files(results):
    names = (
        "contrasts embedding comorbidities kdigo_chord relative_risk trajectories "
        "cumulative_incidence kaplan_meier kdigo_course shap gaps stability"
    )
    for name in names.split():
        assert (results / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (results / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert pd.read_csv(results / f"tables/{name}.csv")["synthetic"].all()
    page = text_of(results / "report.html")
    assert (
        ": not shown" not in page
        and "External cohorts" in page
        and "hidden dimensions 5 to 8" in page
    )
    top = page[: page.index("<h2")]
    assert "4 subphenotypes" in top and "Natural clusters" in top and "Synthetic" in top


def test_outcomes_are_everyones_with_test_patients_as_a_check(results):
    table = pd.read_csv(results / "assignments.csv")
    tested = table.query("split == 'test'").groupby("subphenotype").size()
    assert pd.read_csv(results / "tables/summary.csv")["test_patients"].tolist() == tested.tolist()
    for name in ("summary", "relative_risk"):
        assert (
            pd.read_csv(results / f"tables/{name}.csv")["patients"][:4].tolist()
            == table.groupby("subphenotype").size().tolist()
        )


def test_no_ids_and_users_text_stays_text(results):
    page = text_of(results / "report.html")
    assert "synthetic-0" not in page and "7,770" not in page
    assert HOSTILE not in page and HOSTILE in html.unescape(page)
    for path in results.rglob("*.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert not cells.str.startswith("=").any(), path


@pytest.mark.skipif(not BROWSER, reason="no Chromium")
def test_a_browser_draws_every_image_and_asks_for_nothing(results, tmp_path):
    shutil.copy(results / "report.html", tmp_path)
    (tmp_path / "frame.html").write_text(FRAME)
    quiet = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    command = [
        BROWSER,
        *quiet.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + [
        "--dump-dom",
        (tmp_path / "frame.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert len(seen["drawn"]) >= 20 and all(seen["drawn"])
    assert seen["fetched"] == [] and set(seen["links"]) == {"data:", "#part"}
    assert not seen["overflow"]


def test_a_bare_tiny_dataset_gets_an_honest_report(study):
    X, y = cluster_free(0, "heavy-tailed", 45, steps=1, labs=3)
    X[:, :, 2] = np.nan
    fit((X, y), hidden_dims=[5, 6, 7], k=7, k_min=7, k_max=7)
    step("interpret")
    page = text_of(Path("results/report.html"))
    assert "Not validated" in page and "withheld" in page
    assert all(
        column in page
        for column in ("kdigo_stage", "hospital_days", "comorbidity_*", "followup_days")
    )
    assert not re.search(r"\b(nan|inf|None)\b", page)
    n = len(y)
    pd.DataFrame(
        {
            "id": range(n),
            "age": 60,
            "kdigo_stage": 1,
            "hospital_days": 3,
            "followup_days": 5,
            "followup_death": 0,
            "comorbidity_x": 0,
        }
    ).to_csv("dataset/data.csv", index=False)
    step("validate", resamples=1)
    step("interpret", outcomes_from="all")
    page = text_of(Path("results/report.html"))
    assert (
        "Undecided" in page and "overstated" in page and not re.search(r"\b(nan|inf|None)\b", page)
    )
