"""Writing a dataset: `<name>.pkl`, `<name>.csv` and `<name>.json`."""

from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from subpheno.schema.data import Cohort
from subpheno.schema.errors import InputError
from subpheno.store.files import write_csv, write_json
from subpheno.store.outputs import lock
from subpheno.store.pickles import write_pickle

DATASET = Path("dataset")
SUFFIXES = (".csv", ".json", ".pkl")  # in the order of writing: no pickle, no dataset


def check_free(path: Path) -> None:
    """Refuse to overwrite a dataset. Call it before the work, so that the refusal is quick."""
    for taken in (path.with_suffix(suffix) for suffix in reversed(SUFFIXES)):
        if taken.exists():
            raise InputError(
                f"{taken} exists. Choose another --name, or pass --overwrite to replace it."
            )


def write_cohort(path: Path, cohort: Cohort) -> None:
    """Write `path`, a `.pkl`, and its two companions. A failure leaves the old dataset whole."""
    with lock(path.parent), TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        staged = Path(folder, path.name)
        write_csv(staged.with_suffix(".csv"), cohort.table)
        write_json(staged.with_suffix(".json"), asdict(cohort.description))
        write_pickle(staged, (cohort.X, cohort.y))
        path.unlink(missing_ok=True)
        for suffix in SUFFIXES:
            staged.with_suffix(suffix).replace(path.with_suffix(suffix))
