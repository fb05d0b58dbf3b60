"""The package works outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT


def test_an_installed_package_runs_the_demo(study, one_process):
    source = study / "source"
    shutil.copytree(
        ROOT / "subpheno", source / "subpheno", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "utils.py"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            "site",
            source,
        ],
        check=True,
    )
    shutil.rmtree(source)
    assert {path.name.split("-")[0] for path in Path("site").iterdir()} == {"bin", "subpheno"}
    command = [
        "site/bin/subpheno",
        "run",
        "--hidden_dims",
        "7",
        "8",
        "--k_max",
        "3",
        "--resamples",
        "0",
    ]
    result = subprocess.run(
        command,
        env=os.environ | {"PYTHONPATH": str(study / "site")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip().endswith("demo/results/report.html")
    assert Path("demo/results/report.html").exists() and not Path("dataset").exists()


SPAWNED_RUN = """
from joblib.externals.loky.backend.context import set_start_method
from subpheno.cli import main

if __name__ == "__main__":
    set_start_method("spawn")
    main()
"""


def test_spawned_workers_an_ascii_locale_and_an_awkward_folder(study):
    folder = study / "étude n° 1"
    folder.mkdir()
    (study / "spawned.py").write_text(SPAWNED_RUN)
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONPATH": str(ROOT)}

    def run(arguments):
        command = [sys.executable, "../spawned.py", *arguments.split()]
        result = subprocess.run(
            command, cwd=folder, env=os.environ | locale, capture_output=True, check=False
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("cohort demo --patients 200")
    printed = run("run --hidden_dims 5 6 7 8 --k_max 3 --resamples 0 --n_jobs 2")
    assert b"level R?" in printed and printed.strip().endswith(b"report.html")
    assert "R²" in (folder / "results/report.html").read_text(encoding="utf-8")
