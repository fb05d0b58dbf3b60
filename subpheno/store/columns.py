"""The file `<name>.columns.csv`, which lists a dataset's columns with their roles and names."""

from pathlib import Path

from subpheno.cohort.tables.plan import Plan, Role, read_plan
from subpheno.settings.sources import Dialect
from subpheno.store.files import write_bytes, write_csv

SUFFIX = ".columns.csv"
DRAFT_SUFFIX = ".columns.draft.csv"
NAMED_ROLES = (Role.FEATURE, Role.BASELINE_FEATURE, Role.COVARIATE, Role.TREATMENT)


def write_plan(dataset: Path, plan: Plan) -> Path:
    """Save the plan that a dataset was built with, and return its path."""
    path = dataset.with_suffix(SUFFIX)
    _write_keeping_previous(path, plan)
    return path


def write_draft_plan(dataset: Path, plan: Plan, edited: str | None) -> Path:
    """Save the plan after a stop, but not over that of a dataset or over the user's own file."""
    path = dataset.with_suffix(SUFFIX)
    if dataset.exists() or (edited and Path(edited).resolve() == path.resolve()):
        path = dataset.with_suffix(DRAFT_SUFFIX)
    _write_keeping_previous(path, plan)
    return path


def _write_keeping_previous(path: Path, plan: Plan) -> None:
    """Write a plan. One that differs, and so may hold the user's edits, is kept as `.bak`."""
    previous = path.read_bytes() if path.exists() else None
    write_csv(path, plan.to_frame(), encoding="utf-8-sig")  # Excel needs the mark to show µ.
    if previous is not None and previous != path.read_bytes():
        write_bytes(path.with_name(f"{path.name}.bak"), previous)


def read_display_names(dataset: Path) -> dict[str, str]:
    """Return the display names in a dataset's plan, by the name of the feature or covariate."""
    path = dataset.with_suffix(SUFFIX)
    if not path.exists():
        return {}
    entries = read_plan(path, Dialect()).having(*NAMED_ROLES)
    return {e.name or e.column: e.display_name for e in entries if e.display_name}
