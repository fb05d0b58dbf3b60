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
