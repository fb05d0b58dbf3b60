"""Each database or table to stays and events, through one door."""

from importlib import import_module
from pathlib import Path

from subpheno.cohort.sources import demo, physionet2012
from subpheno.data import Records
from subpheno.errors import InputError
from subpheno.settings import Reading

DOWNLOADS = Path("dataset/physionet2012")


def read_source(
    source: str, path: str | None, reading: Reading, window_hours: float | None
) -> Records:
    """Stays with their first `window_hours`, or without it whole histories."""
    if source == "demo":
        if path is not None:
            raise InputError(f"the demo reads no files, so leave out {path!r}.")
        if window_hours is None:
            return demo.read_histories(reading.patients or 6000, reading.seed)
        return demo.read(reading)
    if path is None and source != "physionet2012":
        raise InputError(f"{source} needs a PATH: the folder or file that holds its records.")
    place = physionet2012.download(DOWNLOADS) if path is None else Path(path)
    module = import_module(f"subpheno.cohort.sources.{source.replace('-', '_')}")
    return module.read(place, reading, window_hours)
