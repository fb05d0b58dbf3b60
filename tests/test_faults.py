"""Workers, interruptions and a full disk never change the labels."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import chdir, suppress
from pathlib import Path

import psutil
import pytest
from support import ROOT, save, script, start, step, wait_until

from benchmarks.cohorts import cluster_free
from subpheno.errors import InputError
from subpheno.store.results import running

DATASET = cluster_free(0, "gaussian", 200)
DIMS = [4, 8, 12, 16, 20]
FLAGS = ["--epoch", 25, "--n_jobs", 2, "--hidden_dims", *DIMS]
REPRESENT = "01_get_representations.py"
# The last network waits, so that a fault always strikes while there is work left.
WAITING_MODEL = """
import os, time
from subpheno import networks

def build_model(input_dim, hidden_dim, n_layers, dropout):
    while hidden_dim == 4 and os.path.exists("wait"):
        time.sleep(0.05)
    return networks.build_model(input_dim, hidden_dim, n_layers, dropout)
"""


def labels():
    step("cluster", k_max=3)
    return Path("results/assignments.csv").read_text()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The labels from one process."""
    with chdir(tmp_path_factory.mktemp("unbroken")):
        save("dataset/data.pkl", DATASET)
        step("represent", epoch=25, hidden_dims=DIMS)
        return labels()


@pytest.fixture(autouse=True)
def dataset(study, no_figures):
    save("dataset/data.pkl", DATASET)


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] * (process.status() != psutil.STATUS_ZOMBIE)
    return found


def test_the_shell_script_and_two_workers_give_the_same_labels(unbroken):
    command = [ROOT / "01_get_representations.sh", *map(str, FLAGS)]
    subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, check=True)
    assert script("02_consensus_clustering.py", "--k_max", 3, "--n_jobs", 2).returncode == 0
    assert Path("results/assignments.csv").read_text() == unbroken


@pytest.mark.parametrize("fault", ["ctrl-c", "killed worker", "killed parent"])
def test_a_rerun_keeps_finished_members_and_gives_the_same_labels(fault, unbroken):
    Path("waiting.py").write_text(WAITING_MODEL)
    Path("wait").touch()
    flags = [*FLAGS, "--model", "waiting.py"]
    # A test run in the background ignores Ctrl-C, and its children would too.
    run = start(REPRESENT, *flags, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    finished = Path("representations/rep_20.pkl")
    wait_until(finished.exists)
    family, written = psutil.Process(run.pid).children(recursive=True), finished.stat().st_mtime_ns
    if fault == "ctrl-c":
        os.killpg(run.pid, signal.SIGINT)
    elif fault == "killed worker":
        next(p for p in family if "LokyProcess" in " ".join(p.cmdline())).kill()
    else:
        run.kill()
    _, errors = run.communicate(timeout=60)
    assert run.returncode != 0 and "Traceback" not in errors, errors
    wait_until(lambda: not alive(family), 30)
    with pytest.raises(InputError, match="step 01 did not finish"):
        labels()
    Path("wait").unlink()
    step("represent", epoch=25, hidden_dims=DIMS, model="waiting.py")
    assert finished.stat().st_mtime_ns == written
    assert labels() == unbroken


def test_a_full_disk_leaves_no_half_result(unbroken):
    def limit():  # a write past 30 kB fails, as it does on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    run = start(REPRESENT, *FLAGS, "--n_jobs", 1, preexec_fn=limit)
    assert "error: representations/rep_20" in run.communicate()[1] and run.returncode == 1
    assert not list(Path("representations").glob("*rep_20*"))
    step("represent", epoch=25, hidden_dims=DIMS)
    assert labels() == unbroken
    run = start("02_consensus_clustering.py", "--k_max", 4, "--n_jobs", 1, preexec_fn=limit)
    assert "Traceback" not in run.communicate()[1] and run.returncode == 1
    assert Path("results/assignments.csv").read_text() == unbroken
    assert not list(Path("results").glob(".partial*"))


def test_parallel_calls_do_not_collide(unbroken):
    runs = [
        start(REPRESENT, *FLAGS, "--n_jobs", 1, "--hidden_dims", *dims)
        for dims in (DIMS[:3], DIMS[2:])
    ]
    assert [run.communicate() and run.returncode for run in runs] == [0, 0]
    assert labels() == unbroken


def test_a_failed_training_fails_the_step():
    Path("broken.py").write_text("def build_model(*arguments):\n    return 1 / 0\n")
    result = script(REPRESENT, *FLAGS, "--model", "broken.py")
    assert result.returncode == 1 and "broken.py, line 2: ZeroDivisionError" in result.stderr


def test_dask_workers_that_share_no_folder_give_the_same_labels(unbroken, tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    folders = [tmp_path_factory.mktemp("dask") for _ in range(3)]

    def dask(folder, *arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        return subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stderr=subprocess.DEVNULL,
        )

    processes = [dask(folders[0], "scheduler", "--port", "0", "--scheduler-file", "where.json")]
    try:
        with distributed.Client(
            scheduler_file=str(folders[0] / "where.json"), set_as_default=False
        ) as client:
            address = client.scheduler.address
            processes += [
                dask(folder, "worker", address, "--nthreads", "2", "--no-nanny")
                for folder in folders[1:]
            ]
            client.wait_for_workers(2, timeout=60)
            for name, flags in ((REPRESENT, FLAGS), ("02_consensus_clustering.py", ["--k_max", 3])):
                result = script(name, *flags, "--scheduler", address)
                assert result.returncode == 0, result.stderr
            assert all(
                client.run(lambda: "subpheno.method.train" in __import__("sys").modules).values()
            )
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert Path("results/assignments.csv").read_text() == unbroken
    assert not list(folders[1].rglob("*.pkl"))


def test_a_step_refuses_to_overlap_another():
    with running("02"), pytest.raises(InputError, match="step 02 is still running"):
        step("interpret")
    with running("01"):
        step("represent", epoch=1, hidden_dims=[4])
        with pytest.raises(InputError, match="step 01 is still running"):
            labels()
    assert labels()
