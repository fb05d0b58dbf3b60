"""The pages of docs/ that walk a user through, run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import QUICK, ROOT, load, save, step

from benchmarks.cohorts import planted
from subpheno import FrozenModel, InputError
from subpheno.cohort.sources import demo
from subpheno.method.members import member_configs
from subpheno.parameters import Training
from subpheno.settings.fitting import RepresentSettings
from subpheno.settings.sources import Reading


@pytest.fixture(autouse=True)
def checkout(study):
    for path in (*ROOT.glob("*.py"), *ROOT.glob("*.sh")):
        shutil.copy(path, study)
    for name in ("subpheno", "scripts"):
        (study / name).symlink_to(ROOT / name)


def follow(page):
    """Run a page's shell and Python blocks. One that starts with a file's name is saved as it."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PYTHON": sys.executable, "PATH": path}
    blocks = re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    for language, code in blocks:
        if saved := re.match(r"# (\w+\.py)\n", code):
            Path(saved[1]).write_text(code)
            continue
        command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, result.stderr
        assert "Warning" not in result.stderr, result.stderr
    return result.stdout


def test_my_own_pickle_and_a_gru():
    X, y, _ = planted(0, 3, 150, steps=4, labs=4)
    save(
        "dataset/icu.pkl",
        {
            "labs": [series[: 2 + i % 3] for i, series in enumerate(X)],
            "status": np.where(y, "died", "home"),
        },
    )
    follow("own-data.md")
    assert "custom architecture" in Path("results/report.html").read_text(encoding="utf-8")
    own, assigned = (
        pd.read_csv(f"results/{folder}assignments.csv") for folder in ("", "external/icu/")
    )
    assert own.drop(columns="split").equals(assigned)  # two members: every vote counts
    assert "model.py" in json.loads(Path("results/model/model.json").read_text())["needs"]
    Path("other.py").write_text(Path("model.py").read_text().replace("self.gru(x)", "self.gru(-x)"))
    for file in (None, "other.py"):
        with pytest.raises(InputError, match=r"edited model\.py"):
            FrozenModel.load("results/model", file)


@pytest.mark.usefixtures("one_process")
def test_hospital_tables_to_a_report():
    records = demo.read(Reading(patients=200))
    stays, e = (
        records.stays,
        records.events.take(records.events.has("creatinine", "lactate", "bilirubin", "bun")),
    )
    admitted = pd.Series(pd.date_range("2024-03-14 07:45", periods=len(stays), freq="7h"))
    written = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M", "index": False}
    taken = admitted[e.stay].to_numpy() + pd.to_timedelta(e.time, "h")
    pd.DataFrame(
        {"mrn": 1001 + e.stay, "taken": taken, "test": np.array(e.codes)[e.code], "result": e.value}
    ).to_csv("labs.csv", **written)
    first = pd.DataFrame(
        {
            "mrn": 1001 + stays.index,
            "admitted": admitted,
            "died": np.where(stays["outcome"], "yes", "no"),
        }
    )
    first.join(stays[["age", "sex", "hospital_days"]]).to_csv("admissions.csv", **written)
    assert follow("hospital-tables.md").strip().endswith(str(Path("results/report.html").resolve()))
    assert Path("results/figures/cumulative_incidence.png").exists()


def test_a_colleagues_model(no_figures):
    step("cohort", source="demo", patients=300)
    step("represent", **QUICK)
    step("cluster", k_max=4)
    shutil.move("results/model", "their_model")
    for folder in ("dataset", "representations", "results"):
        shutil.rmtree(folder)
    step("cohort", source="demo", name="ours", seed=1, patients=200)
    printed = follow("frozen-model.md")
    sizes = pd.read_csv("results/external/ours/assignments.csv")["subphenotype"].value_counts()
    assert re.search(rf"S1 +{sizes['S1']}\n", printed)


def test_from_arrays_to_groups_in_python():
    assert follow("python.md").split() == ["3", "1.0"]
    assert FrozenModel.load("their_model").k == 3


def test_the_slurm_array_gives_each_task_a_team_of_the_default_members():
    page = (ROOT / "docs/large-studies.md").read_text(encoding="utf-8")
    job, first, last = re.search(r"(#SBATCH --array=(\d+)-(\d+).*?)```", page, re.DOTALL).groups()
    Path("01_get_representations.sh").write_text('echo "$@"')
    asked = []
    for task in range(int(first), int(last) + 1):
        printed = subprocess.check_output(
            ["bash", "-ec", job], env=os.environ | {"SLURM_ARRAY_TASK_ID": str(task)}, text=True
        )
        asked.append([int(n) for n in printed.split("--hidden_dims")[1].split()])
    by_task = [config for dims in asked for config in member_configs(dims, Training())]
    assert by_task == member_configs(RepresentSettings().hidden_dims, Training())


def test_the_worked_example_of_a_plan(real_data):
    shutil.copy(real_data / "layouts/aids.csv", ".")
    assert "403 patients, 2 steps" in follow("tables.md")


@pytest.mark.usefixtures("one_process")
def test_the_pbc_trial_to_a_report(real_data):
    shutil.copy(real_data / "pbc2/pbc2.csv", ".")
    follow("trial.md")
    y, about = load("dataset/data.pkl")[1], json.loads(Path("dataset/data.json").read_text())
    assert np.bincount(y[:, 0].astype(int)).tolist() == [143, 107, 28]
    assert not {"status2", "years", "drug"} & set(about["features"])
    page = Path("results/report.html").read_text(encoding="utf-8")
    assert "Cumulative incidence of death" in page and "window of 2 years" in page
    assert pd.read_csv("results/tables/treatment_effect.csv")["group"].iloc[-1] == "interaction"


@pytest.mark.usefixtures("one_process")
def test_a_baseline_study_to_a_manuscript(real_data):
    shutil.copy(real_data / "layouts/pbc.csv", ".")
    follow("baseline.md")
    page = re.sub(r'data:image[^"]+', "", Path("results/report.html").read_text(encoding="utf-8"))
    assert not re.search("(?i)window|trajector|carried", page)
    assert "Standardised means" in page and "covariates age and sex were also used" in page
    trial_table = pd.read_csv("results/manuscript/table_3.csv", index_col=0)
    assert trial_table.loc["All patients"].iloc[:2].tolist() == ["65/158", "60/154"]
    assert any("Advanced" in name for name in trial_table.index)
