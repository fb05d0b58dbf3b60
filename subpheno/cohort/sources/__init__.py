"""Readers that turn each supported database or table into stays and events."""

from importlib import import_module
from pathlib import Path

from subpheno.cohort.sources import demo, physionet2012
from subpheno.data import Records
from subpheno.errors import InputError
from subpheno.settings.sources import Reading

DOWNLOAD_FOLDER = Path("dataset/physionet2012")
DEFAULT_DEMO_OUTPATIENTS = 6000


def read_source(
    source: str, path: str | None, reading: Reading, window_hours: float | None
) -> Records:
    """Read the stays and events of any source.

    Parameters
    ----------
    source : str
        One of `settings.SOURCES`. Its reader is the module of that name in this package.
    path : str or None
        The source's folder or file. The demo takes none, and PhysioNet 2012 is downloaded if
        there is none.
    reading : Reading
        The options of the reader.
    window_hours : float or None
        The hours to read from the start of each stay, or None to read whole histories.

    Returns
    -------
    Records
        The stays and their events, before any cleaning or exclusion.
    """
    if source == "demo":
        if path is not None:
            raise InputError(f"the demo reads no files, so leave out {path!r}.")
        if window_hours is None:
            return demo.read_histories(reading.patients or DEFAULT_DEMO_OUTPATIENTS, reading.seed)
        return demo.read(reading)

    if path is not None:
        location = Path(path)
    elif source == "physionet2012":
        location = physionet2012.download(DOWNLOAD_FOLDER)
    else:
        raise InputError(f"{source} needs a PATH: the folder or file that holds its records.")
    reader = import_module(f"subpheno.cohort.sources.{source.replace('-', '_')}")
    return reader.read(location, reading, window_hours)
