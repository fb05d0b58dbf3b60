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
from docx import Document
from support import QUICK, fit, step

from benchmarks.cohorts import cluster_free
from subpheno.analysis.interpretation.flow import plot_flow
from subpheno.analysis.interpretation.labs import ASPECTS, plot_contrasts
from subpheno.analysis.interpretation.risk import plot_effects
from subpheno.analysis.interpretation.survival import plot_survival
from subpheno.outcomes.binary import Binary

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
        "more columns" not in page
        and "The study's own patients" in html.unescape(page)
        and "hidden dimensions 5 to 8" in page
    )
    top = page[: page.index("<h2")]
    assert "4 subphenotypes" in top and "each other?</b> <strong>Yes" in top and "Synthetic" in top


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
    assert "not validated" in page and "suppressed" in page
    assert "comorbidity_*" in page and "followup_days" in page and "kdigo" not in page.lower()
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


def test_clinical_content_comes_first_under_numbered_titles(results):
    page = html.unescape(text_of(results / "report.html"))
    main, supplement = page.split("Supplement</h1>")
    for text, series in ((main, ""), (supplement, "S")):
        for kind in ("Figure", "Table"):
            numbers = re.findall(rf"<b>{kind} {series}(\d+)\. ", text)
            assert numbers == [str(n + 1) for n in range(len(numbers))] and len(numbers) > 2
    assert "Relative risk of" in main and "The consensus matrix" in supplement
    assert not re.search(r"kdigo_|comorbidity_|\blabs?\b|\b1 (times|patients)", page)


def test_the_manuscript_has_the_pages_tables_and_figures(results):
    folder, assigned = results / "manuscript", pd.read_csv(results / "assignments.csv")
    first = pd.read_csv(folder / "table_1.csv", index_col=0)
    ages = pd.read_csv(results.parent / "dataset/data.csv")["age"][assigned["subphenotype"] == "S2"]
    assert first["S2"]["Age"] == "{:.3g} ({:.3g} to {:.3g})".format(
        *ages.quantile([0.5, 0.25, 0.75])
    )
    word = Document(folder / "tables.docx")
    cells = [[cell.text for cell in row.cells] for row in word.tables[0].rows]
    assert [row[1:] for row in cells[1:]] == first.iloc[:, :-1].fillna("").to_numpy().tolist()
    assert (
        word.paragraphs[0].text.startswith("Table 1. ") and "Synthetic" in word.paragraphs[1].text
    )
    assert (folder / "figure_1.pdf").read_bytes() == (results / "figures/flow.pdf").read_bytes()
    legends, methods = (
        (folder / f"{name}.md").read_text(encoding="utf-8") for name in ("legends", "methods")
    )
    assert (
        legends.count("**Figure ") == len(list(folder.glob("*.png")))
        and HOSTILE not in legends + methods
    )
    said = (
        "bilirubin (mg/dL)",
        "48 h",
        "Tan et al.",
        "PyTorch 2",
        "GRoLTS",
        "| Table 1 |",
        "by the authors",
    )
    assert [words for words in said if words not in methods] == []


def test_key_figures_plot_their_numbers(results):
    def numbers(name):
        return pd.read_csv(results / f"tables/{name}.csv")

    ratios, panels = numbers("relative_risk")[:4], {"": ["crude", "crude_low", "crude_high"]}
    axes = plot_effects(ratios, k=4, panels=panels, outcome=Binary(np.empty(0)), axis="").axes[0]
    drawn = ratios[panels[""]].dropna().to_numpy()
    assert [[*line.get_xdata()] for line in axes.lines[:-1]] == [
        x for v, *ends in drawn.tolist() for x in (ends, [v])
    ]

    incidence = numbers("cumulative_incidence")
    lines = plot_survival(incidence, 4, "", "").axes[0].lines[::2]
    for line, (_, rows) in zip(lines, incidence.groupby("group"), strict=True):
        assert np.array_equal(line.get_xydata(), rows[["time", "estimate"]], equal_nan=True)

    contrasted = numbers("contrasts")
    level = plot_contrasts(contrasted).axes[0].images[0].get_array()
    assert np.allclose(level, contrasted["contrast"].to_numpy().reshape(-1, 4), atol=0.051)
    effect = contrasted.groupby("feature", sort=False)[list(ASPECTS)].std().max(axis=1)
    assert effect.is_monotonic_decreasing

    boxes = {text.get_text() for text in plot_flow(numbers("flow")).axes[0].texts}
    sizes = pd.read_csv(results / "assignments.csv")["subphenotype"].value_counts()
    assert {f"{name}\n{n}" for name, n in sizes.items()} | {f"Included\n{sizes.sum()}"} <= boxes
