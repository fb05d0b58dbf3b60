"""A step's files, published together.

They are written to a hidden folder and renamed into place, and the step's record comes last. So a
record vouches for every file that it lists, and a run that fails leaves the last results as they
were.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from filelock import FileLock

from subpheno.store.files import read_json, versions, write_bytes, write_csv, write_json

RESULTS = Path("results")
SYNTHETIC = "Synthetic data: no real patients"


class Outputs:
    """One run's files. `record` is saved with them, and takes its settings and input hashes."""

    def __init__(self, staging: Path, synthetic: bool) -> None:
        self.staging, self.synthetic = staging, synthetic
        self.record: dict[str, Any] = {"synthetic": synthetic}

    def path(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        return self.staging / name

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(self.path(name), table.assign(synthetic=True) if self.synthetic else table)

    def figure(self, name: str, png: bytes, pdf: bytes, numbers: pd.DataFrame) -> None:
        write_bytes(self.path(f"figures/{name}.png"), png)
        write_bytes(self.path(f"figures/{name}.pdf"), pdf)
        self.table(f"tables/{name}.csv", numbers)


def lock(folder: Path) -> FileLock:
    """Held while files in `folder` are swapped, so that parallel calls do not collide."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock")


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
