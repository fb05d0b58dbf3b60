"""Ways to run the product from a test."""

import pickle
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

from subpheno.cli import COMMANDS

ROOT = Path(__file__).resolve().parent.parent


def step(name, /, **flags):
    """Run a command in this process and the current directory: quick, and errors are raised."""
    COMMANDS[name].run({"n_jobs": 1} | flags)


def script(name, *arguments, cwd=None, root=ROOT):
    """Run a numbered script as a user would."""
    command = [sys.executable, str(root / name), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


QUICK = {"hidden_dims": [5, 6, 7, 8], "epoch": 8, "batch_size": 64}


def save(path, content, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(content, **options))


def load(path):
    return pickle.loads(Path(path).read_bytes())


def fit(dataset, **flags):
    """Steps 01 and 02, small, in the current directory. Returns the assignments."""
    save("dataset/data.pkl", dataset)
    step("represent", **QUICK | flags)
    step("cluster", **{"k_max": 4} | flags)
    return pd.read_csv("results/assignments.csv")


def start(name, *arguments, **options):
    """Start a script in a process group of its own, and do not wait."""
    command = [sys.executable, str(ROOT / name), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, start_new_session=True, **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
