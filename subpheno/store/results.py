"""Publishing a step's files to `results/` together, and the lock that keeps steps apart.

Each step has a *record*, a JSON file that lists the files it wrote. Files are written to a hidden
folder and then renamed into place, and the record comes last. So every file that a record lists is
complete, and a failed run leaves the previous results as they were.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from subpheno.disclosure import without_small_counts
from subpheno.errors import InputError
from subpheno.store.files import (
    lock,
    read_json,
    versions,
    write_bytes,
    write_csv,
    write_json,
)

RESULTS = Path("results")
CLUSTERING = RESULTS / "clustering.json"
VALIDATION = RESULTS / "validation.json"
INTERPRETATION = RESULTS / "interpretation.json"
REPORT = RESULTS / "report.json"
OTHER_LABELS = "other_groups.pkl"
REFIT_LABELS = "refit_labels.pkl"
EXTERNAL = RESULTS / "external"
RUNNING = RESULTS / ".running"
# The pairs of steps that may run at the same time. A set of one is two runs of the same step.
CONCURRENT_STEPS = [{"01"}, {"05"}, {"01", "05"}, {"03", "05"}]


class Outputs:
    """The files of one run, before they are published.

    Attributes
    ----------
    staging : Path
        The hidden folder that the files are written to.
    synthetic : bool
        Whether the data are synthetic, which every table and figure then states.
    record : dict
        The content of the run's record. The step adds its settings and the hashes of its inputs.
    """

    def __init__(self, staging: Path, synthetic: bool) -> None:
        self.staging = staging
        self.synthetic = synthetic
        self.record: dict[str, Any] = {"synthetic": synthetic}

    def path(self, name: str) -> Path:
        """Return where to write the file that will be published as `name`."""
        return self.staging / name

    def carry_over(self, record: Path, except_for: str) -> dict[str, Any]:
        """Copy in the files that an earlier run's `record` lists, and return its content.

        Files whose names match the pattern `except_for` are left behind.
        """
        content = read_json(record)
        for name in content["files"]:
            if not Path(name).match(except_for):
                self.path(name).parent.mkdir(exist_ok=True)
                shutil.copyfile(record.parent / name, self.path(name))
        return content

    def table(self, name: str, table: pd.DataFrame) -> None:
        """Write a table that may be shared, with a `synthetic` column if the data are synthetic."""
        table = without_small_counts(table)
        if self.synthetic:
            table = table.assign(synthetic=True)
        write_csv(self.path(name), table)

    def figure(self, name: str, png: bytes, pdf: bytes, numbers: pd.DataFrame) -> None:
        """Write a figure in both formats, and the table of its numbers."""
        write_bytes(self.path(f"figures/{name}.png"), png)
        write_bytes(self.path(f"figures/{name}.pdf"), pdf)
        self.table(f"tables/{name}.csv", numbers)


@contextmanager
def publishing(record: Path, synthetic: bool, outdates: tuple[Path, ...] = ()) -> Iterator[Outputs]:
    """Collect a run's files, and publish them in place of the last run's if no error occurs.

    Parameters
    ----------
    record : Path
        The step's record. The files are published in its folder.
    synthetic : bool
        Whether the data are synthetic.
    outdates : tuple of Path
        The records of later steps. They are deleted with their files, unless the new record has
        the same `id` as the old one.

    Yields
    ------
    Outputs
    """
    folder = record.parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as staging:
        outputs = Outputs(Path(staging), synthetic)
        yield outputs
        staged = sorted(path for path in outputs.staging.rglob("*") if path.is_file())
        files = [path.relative_to(outputs.staging).as_posix() for path in staged]
        content = outputs.record | {"versions": versions(), "files": files}
        write_json(outputs.path(record.name), content)
        with lock(folder):
            same_id = record.exists() and read_json(record).get("id") == content.get("id")
            if not same_id:
                for outdated in outdates:
                    _delete_run(outdated)
            _delete_run(record)
            for file in (*files, record.name):
                destination = folder / file
                destination.parent.mkdir(parents=True, exist_ok=True)
                outputs.path(file).replace(destination)


def _delete_run(record: Path) -> None:
    """Delete a record, and then those of the files it lists that lie within its folder."""
    if not record.exists():
        return
    folder = record.parent.resolve()
    files = read_json(record).get("files", [])
    record.unlink()
    for file in files:
        path = (folder / file).resolve()
        if path.is_relative_to(folder):
            path.unlink(missing_ok=True)


@contextmanager
def running(step: str) -> Iterator[None]:
    """Mark a step as running, and refuse to overlap one whose files it reads or replaces.

    Each running step holds a lock, which the system releases however its process ends.
    """
    step_lock = FileLock(RUNNING / f"{step}-{uuid.uuid4().hex}")
    with lock(RUNNING):
        _check_no_conflict(step)
        step_lock.acquire()
    try:
        yield
    finally:
        step_lock.release()


def _check_no_conflict(step: str) -> None:
    """Refuse to start beside a conflicting step, and delete the lock files of finished runs."""
    for path in RUNNING.glob("0*"):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            other_step = path.name[:2]
            if {step, other_step} not in CONCURRENT_STEPS:
                raise InputError(
                    f"step {other_step} is still running in this study, and step {step} would mix "
                    "old results with new. Wait for it to end, or stop it."
                ) from None
        else:
            path.unlink(missing_ok=True)  # Windows cannot delete it while it is held.
