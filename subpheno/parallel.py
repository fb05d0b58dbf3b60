"""Run independent tasks here or on a Dask cluster, with the same results either way."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing, suppress
from functools import cache
from typing import Any, TypeVar

import joblib
import psutil
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from subpheno.errors import InputError
from subpheno.parameters import Workers

log = logging.getLogger(__name__)
T = TypeVar("T")
LARGE_COHORT = 150_000  # patients, beyond which memory counts for more than speed
_TASK_LOCK = threading.RLock()  # a Dask worker's threads share torch's seed and the plot style


class _LimitedWorkers(Workers):
    """A number of workers that the user did not choose, so that another limit may lower it."""


def limit_workers(workers: Workers, limit: int) -> Workers:
    """Limit the default of one worker a core. A number or a cluster that the user chose stands."""
    if isinstance(workers, _LimitedWorkers):
        return _LimitedWorkers(n_jobs=min(workers.n_jobs, limit))
    if workers.n_jobs != -1 or workers.scheduler:
        return workers
    return _LimitedWorkers(n_jobs=min(joblib.cpu_count(), limit))


def within_memory(workers: Workers, n_patients: int, limit: int = 8) -> Workers:
    """Each worker holds its own libraries and data, so a large cohort leaves room for few."""
    return limit_workers(workers, limit) if n_patients > LARGE_COHORT else workers


def run_tasks(
    tasks: Sequence[Callable[[], T]], workers: Workers, title: str, shared_arrays: bool = True
) -> Iterator[T]:
    """Start the tasks, and return an iterator over their results, in order.

    The workers go on while the caller does other things. A task carries its data and returns its
    result, so a worker never touches the study's folder. `title` labels the progress bar.

    With `shared_arrays`, large arrays stay in shared memory until all the tasks have ended. That
    saves memory only if several tasks use the same array. A change in this setting restarts the
    workers.
    """
    if workers.scheduler:
        config = joblib.parallel_config("dask", client=_dask_client(workers.scheduler))
    else:
        config = joblib.parallel_config("loky", initializer=_start_worker, initargs=(os.getpid(),))
    with config:
        parallel = joblib.Parallel(
            workers.n_jobs or 1,
            return_as="generator",
            batch_size=1,
            max_nbytes="1M" if shared_arrays else None,
        )
        results = parallel(joblib.delayed(_run)(task) for task in tasks)
        return _with_progress(results, len(tasks), title)


def _with_progress(results: Any, total: int, title: str) -> Iterator[Any]:
    options: dict[str, Any] = {"leave": False, "mininterval": 1}
    if not (title and log.isEnabledFor(logging.INFO) and sys.stderr.isatty()):
        options["disable"] = True
    try:
        with closing(results):
            yield from tqdm(results, title, total, **options)
    except BrokenExecutor:
        raise InputError(
            "a worker process was killed, which often means too little memory. Finished work is "
            "kept: run the step again, perhaps with a smaller --n_jobs."
        ) from None


def _run(task: Callable[[], T]) -> T:
    # The order of a sum, and so its last digit, depends on the number of threads.
    with _TASK_LOCK, threadpool_limits(1):
        return task()


def _start_worker(parent: int) -> None:
    """Make this worker end when its parent ends, even by a signal that allows no clean-up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


@cache
def _dask_client(address: str) -> Any:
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
