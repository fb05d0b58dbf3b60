"""Read many small files from a folder, a zip file or a tar file, without unpacking to disk."""

import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from subpheno.errors import InputError

OPTIONAL_ARCHIVE_SUFFIX = r"(?:\.tar\.gz|\.tgz|\.tar|\.zip)?"  # a regular expression


def read_files(path: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """Yield the name and contents of each file in `path` that matches a glob, at any depth."""
    try:
        if path.is_dir():
            for file in path.rglob(pattern):
                yield file, file.read_bytes()
        elif path.suffix.lower() == ".zip":
            yield from _read_zip(path, pattern)
        else:
            yield from _read_tar(path, pattern)
    except (EOFError, tarfile.TarError, zlib.error, BadZipFile, OSError) as error:
        raise damaged_error(path, error) from None


def _read_zip(path: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """Yield the matching members of a zip file."""
    with ZipFile(path) as archive:
        for name in archive.namelist():
            if Path(name).match(pattern):
                yield Path(name), archive.read(name)


def _read_tar(path: Path, pattern: str) -> Iterator[tuple[Path, bytes]]:
    """Yield the matching members of a tar file, apart from folders."""
    with tarfile.open(path) as archive:
        for member in archive:
            name = Path(member.name)
            if not name.match(pattern):
                continue
            if file := archive.extractfile(member):
                yield name, file.read()


def damaged_error(path: Path, cause: object) -> InputError:
    """Build the error for a download that cannot be read."""
    return InputError(f"{path}: damaged ({str(cause).strip()}). Download it again.")
