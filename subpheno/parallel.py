"""Run independent tasks here or on a Dask cluster, with the same results either way."""

import atexit
import ctypes
import gc
import importlib
import logging
import os
import platform
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from functools import cache, partial
from typing import Any, TypeVar

import joblib
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from subpheno.errors import InputError
from subpheno.settings import Workers

log = logging.getLogger(__name__)
T = TypeVar("T")
LARGE = 150_000  # patients, beyond which memory counts for more than speed
MAX_WARMED = 8
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # as in glibc's malloc.h
ONE_AT_A_TIME = threading.RLock()  # a Dask worker's threads share torch's seed and plot styles
# joblib replaces a worker whose memory has grown, which loses nothing, and warns of it.
warnings.filterwarnings("ignore", "A worker stopped while some jobs")
# After a stop, it warns of the tasks that were dropped.
warnings.filterwarnings("ignore", r"\d+ tasks (which were still|have been successfully)")


class _Capped(Workers):
    """A number of workers that `at_most` set and not the user, so another cap may lower it."""


def at_most(workers: Workers, n: int) -> Workers:
    """Cap the default of one worker a core. A number or a cluster that the user chose stands."""
    if isinstance(workers, _Capped):
        return _Capped(n_jobs=min(workers.n_jobs, n))
    chosen = workers.n_jobs != -1 or workers.scheduler
    return workers if chosen else _Capped(n_jobs=min(joblib.cpu_count(), n))


def within_memory(workers: Workers, patients: int, most: int = 8) -> Workers:
    """Each worker holds its own libraries and data, and a large cohort leaves room for few."""
    return at_most(workers, most) if patients > LARGE else workers


def run_tasks(
    tasks: Iterable[Callable[[], T]], total: int, workers: Workers, title: str
) -> Iterator[T]:
    """Start the tasks, and return their results in order, under a progress bar. Workers go on while
    the caller does other things.

    Tasks carry their data and return their results: a worker never touches the study's folder.
    """
    if workers.scheduler:
        config = joblib.parallel_config("dask", client=_client(workers.scheduler))
    else:
        config = joblib.parallel_config("loky", initializer=_follow, initargs=(os.getpid(),))
    with config:
        parallel = joblib.Parallel(workers.n_jobs or 1, return_as="generator", batch_size=1)
        return _results(parallel(map(joblib.delayed(_run), tasks)), total, title)


def _results(results: Any, total: int, title: str) -> Iterator[Any]:
    quiet = {} if title and log.isEnabledFor(logging.INFO) else {"disable": True}
    try:
        with closing(results):
            yield from tqdm(results, title, total, leave=False, mininterval=1, **quiet)
    except BrokenExecutor:
        raise InputError(
            "a worker process was killed, which often means too little memory. Finished work is "
            "kept: run the step again, perhaps with a smaller --n_jobs."
        ) from None


def warm_up(workers: Workers, modules: Sequence[str]) -> None:
    """Have the workers import what they will need, while this process does the same."""
    if (
        workers.scheduler
        or (n := min(joblib.effective_n_jobs(workers.n_jobs or 1), MAX_WARMED)) < 2
    ):
        return
    done = run_tasks([partial(import_all, modules)] * n, n, workers, "")

    def wait() -> None:
        with suppress(Exception):  # the step's own tasks will report a fault
            list(done)

    threading.Thread(target=wait, daemon=True).start()


def import_all(modules: Sequence[str]) -> None:
    for module in modules:
        importlib.import_module(module)


def free_memory_rarely() -> None:
    """For our own processes. By default the objects of imports are searched again and again, and
    glibc gives each batch's memory back to the system only to ask for it anew."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if platform.libc_ver()[0] == "glibc":
        for parameter, megabytes in ((M_MMAP_THRESHOLD, 32), (M_TRIM_THRESHOLD, 256)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


def _run(task: Callable[[], T]) -> T:
    # The order of a sum, and so its last digit, depends on the number of threads.
    with ONE_AT_A_TIME, threadpool_limits(1):
        return task()


def _follow(parent: int) -> None:
    """End this worker when its parent ends, even by a signal that allows no clean-up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    free_memory_rarely()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@cache
def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: {error}. Give the address that `dask scheduler` printed."
        ) from None
