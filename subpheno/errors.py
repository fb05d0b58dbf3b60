"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can correct. The message gives the file, the value and the remedy."""


class TooFewPatientsError(InputError):
    """The cohort is too small for what was asked."""


@contextmanager
def errors_about(subject: object) -> Iterator[None]:
    """Name the file behind an error that is raised by code that sees only its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None
