"""The small files of a folder, a zip file or a tar file. Nothing is unpacked to disk."""

import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from subpheno.errors import InputError

PACKED = r"(?:\.tar\.gz|\.tgz|\.tar|\.zip)?"


def files_in(place: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """The name and contents of each that matches `pattern`, at any depth."""
    try:
        if place.is_dir():
            yield from ((file, file.read_bytes()) for file in place.rglob(pattern))
        elif place.suffix.lower() == ".zip":
            with ZipFile(place) as zipped:
                names = (name for name in zipped.namelist() if Path(name).match(pattern))
                yield from ((Path(name), zipped.read(name)) for name in names)
        else:
            with tarfile.open(place) as archive:
                for member in archive:
                    if Path(member.name).match(pattern) and (file := archive.extractfile(member)):
                        yield Path(member.name), file.read()
    except (EOFError, tarfile.TarError, zlib.error, BadZipFile, OSError) as error:
        raise damaged(place, error) from None


def damaged(place: Path, cause: object) -> InputError:
    return InputError(f"{place}: damaged ({str(cause).strip()}). Download it again.")
