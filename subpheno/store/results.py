"""`results/`: a step's files, published together, and the lock that keeps steps apart.

Files are written to a hidden folder and renamed into place, and the step's record comes last. So a
record vouches for every file that it lists, and a failed run leaves the last results as they were.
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
REFIT_LABELS = "refit_labels.pkl"
EXTERNAL = RESULTS / "external"
RUNNING = RESULTS / ".running"
SIDE_BY_SIDE = [{"01"}, {"05"}, {"01", "05"}, {"03", "05"}]  # steps that may overlap


class Outputs:
    """One run's files. `record` is saved with them, and takes its settings and input hashes."""

    def __init__(self, staging: Path, synthetic: bool) -> None:
        self.staging, self.synthetic = staging, synthetic
        self.record: dict[str, Any] = {"synthetic": synthetic}

    def path(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        return self.staging / name

    def carry_over(self, record: Path) -> dict[str, Any]:
        """Start from the files of the run in `record`, which is returned."""
        content = read_json(record)
        for name in content["files"]:
            self.path(name).parent.mkdir(exist_ok=True)
            shutil.copyfile(record.parent / name, self.path(name))
        return content

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(self.path(name), table.assign(synthetic=True) if self.synthetic else table)

    def figure(self, name: str, png: bytes, pdf: bytes, numbers: pd.DataFrame) -> None:
        write_bytes(self.path(f"figures/{name}.png"), png)
        write_bytes(self.path(f"figures/{name}.pdf"), pdf)
        self.table(f"tables/{name}.csv", numbers)


@contextmanager
def publishing(record: Path, synthetic: bool, outdates: tuple[Path, ...] = ()) -> Iterator[Outputs]:
    """Replace the files listed in `record` with a new run's, which go in the record's folder.

    If the new record's `id` differs from the old one's, the runs recorded in `outdates` go too.
    """
    folder = record.parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        outputs = Outputs(Path(name), synthetic)
        yield outputs
        staged = sorted(path for path in outputs.staging.rglob("*") if path.is_file())
        files = [path.relative_to(outputs.staging).as_posix() for path in staged]
        content = outputs.record | {"versions": versions(), "files": files}
        write_json(outputs.path(record.name), content)
        with lock(folder):
            same = record.exists() and read_json(record).get("id") == content.get("id")
            for old in (record,) if same else (*outdates, record):
                _withdraw(old)
            for file in (*files, record.name):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                outputs.path(file).replace(folder / file)


def _withdraw(record: Path) -> None:
    if not record.exists():
        return
    folder, files = record.parent.resolve(), read_json(record).get("files", [])
    record.unlink()
    for file in files:
        if (path := (folder / file).resolve()).is_relative_to(folder):
            path.unlink(missing_ok=True)


def read_externals() -> dict[str, dict[str, Any]]:
    """Step 05's records, by cohort name."""
    return {
        path.parent.name: read_json(path) for path in sorted(EXTERNAL.glob("*/comparison.json"))
    }


@contextmanager
def running(step: str) -> Iterator[None]:
    """Refuse to overlap a step whose files this one reads or replaces.

    Each running step holds a lock, which the system frees however its process ends.
    """
    own = FileLock(RUNNING / f"{step}-{uuid.uuid4().hex}")
    with lock(RUNNING):
        for path in RUNNING.glob("0*"):
            try:
                with FileLock(path, blocking=False):
                    path.unlink(missing_ok=True)
            except Timeout:
                if {step, other := path.name[:2]} not in SIDE_BY_SIDE:
                    raise InputError(
                        f"step {other} is still running in this study, and step {step} would mix "
                        "old results with new. Wait for it to end, or stop it."
                    ) from None
        own.acquire()
    try:
        yield
    finally:
        own.release()
