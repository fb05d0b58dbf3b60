"""Run the product as a user does, and measure it from outside."""

import compileall
import io
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import psutil

from subpheno import Subphenotyper
from subpheno.analysis.validation.verdict import find_structure
from subpheno.sampling import draw_split

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "0609556"  # the commit of version 0.2.0


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    gigabytes: float  # peak over all processes together, with shared pages counted once

    def __str__(self) -> str:
        return f"{self.seconds:,.1f} s, {self.gigabytes:.2f} GB"


def python(folder: Path, *arguments: object, root: Path = ROOT) -> Cost:
    environment = os.environ | {"PYTHONPATH": str(root), "TQDM_DISABLE": "1"}
    with TemporaryFile() as output:
        start = time.perf_counter()
        peak = 0
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(_memory(member) for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
        if process.wait():
            output.seek(0)
            raise RuntimeError(output.read().decode())
    return Cost(time.perf_counter() - start, peak / 1e9)


def subpheno(folder: Path, *arguments: object, root: Path = ROOT) -> Cost:
    return python(folder, "-m", "subpheno", *arguments, root=root)


@contextmanager
def released() -> Iterator[Path]:
    """The released package, to pass as `root`. It is compiled, so that it starts as quickly."""
    with TemporaryDirectory(prefix="subpheno-released-") as name:
        archive = subprocess.check_output(["git", "archive", "--format=zip", RELEASE], cwd=ROOT)
        ZipFile(io.BytesIO(archive)).extractall(name)
        compileall.compile_dir(name, quiet=2)
        yield Path(name)


def show_ratio(
    name: str, ours: Cost | float, theirs: Cost | float, target: float | None = None
) -> None:
    """Times beside the release's. A plain number is seconds."""
    seconds = [cost.seconds if isinstance(cost, Cost) else cost for cost in (ours, theirs)]
    shown = [c if isinstance(c, Cost) else f"{c:.3g} s" for c in (ours, theirs)]
    ratio = seconds[1] / seconds[0]
    measured = f"{shown[0]}; {ratio:.2f}x"
    if target is None:
        show(name, measured, f"0.2.0: {shown[1]}")
    else:
        show(name, measured, f"0.2.0: {shown[1]}", f"{target:g}x", ratio >= target)


def _memory(process: psutil.Process) -> int:
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.rss)


@contextmanager
def study(dataset: Any = None) -> Iterator[Path]:
    with TemporaryDirectory(prefix="subpheno-benchmark-") as name:
        if dataset is not None:
            Path(name, "dataset").mkdir()
            with Path(name, "dataset/data.pkl").open("wb") as file:
                pickle.dump(dataset, file, protocol=5)
        yield Path(name)


def show(
    name: str, value: object, baseline: str = "", target: str = "", met: bool | None = None
) -> None:
    verdict = {None: "", True: "met", False: "MISSED"}[None if met is None else bool(met)]
    print(f"| {name} | {value} | {baseline} | {target} | {verdict} |", flush=True)


def held_out(y: np.ndarray) -> np.ndarray:
    """[N] the test patients of the scripts' default split."""
    return draw_split(y, np.arange(len(y)), seed=0) == "test"


def physionet2012(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """X and y, as step 00 builds them by default."""
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", data / "physionet2012")
        return pickle.loads((folder / "dataset/data.pkl").read_bytes())


class Judged(NamedTuple):
    labels: np.ndarray  # of all patients
    k: int
    kind: str  # that step 02 chose
    verdict: str  # of step 03


def fit_and_judge(X: np.ndarray, y: np.ndarray, **parameters: Any) -> Judged:
    """Run steps 01 to 03 in memory, on one core."""
    test = held_out(y)
    model = Subphenotyper(n_jobs=1, **parameters)
    labels = np.empty(len(y), int)
    labels[~test] = model.fit_predict(X[~test], y[~test], labels_only=True)
    labels[test] = model.predict(X[test])
    rows = np.flatnonzero(labels >= 0)
    k = model.n_clusters_
    structure = find_structure(X[rows], labels[rows], test[rows], k, rows, model.kind_)
    return Judged(labels, k, model.choice_.kind, structure.verdict)
