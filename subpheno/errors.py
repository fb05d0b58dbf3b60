"""The error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user can fix. The message gives the file, the value and the remedy."""


class TooFewPatientsError(InputError):
    """Too few patients for what was asked."""


@contextmanager
def errors_about(subject: object) -> Iterator[None]:
    """Name the file behind an error raised by code that only sees its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
