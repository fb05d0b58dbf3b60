"""A user's own tables. `cohort.tables` plans and reads them."""

from pathlib import Path

from subpheno.cohort.tables.apply import apply_plan
from subpheno.cohort.tables.export import Request, open_export
from subpheno.cohort.tables.planning import draft_plan
from subpheno.data import Records
from subpheno.settings.sources import Reading


def read(path: Path, reading: Reading, window_hours: float | None) -> Records:
    """Read the stays with their first `window_hours`, or with None each whole history."""
    export = open_export(path, reading, Request(window_hours))
    draft_plan(export)
    return apply_plan(export)
