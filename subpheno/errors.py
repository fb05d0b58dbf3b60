"""The errors that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A fault that the user can correct. The message gives the file, the value and the remedy.

    Parameters
    ----------
    message : str
    flags : str, optional
        Flags that are a second remedy. A caller that has no such flags can show `message` alone.
    """

    def __init__(self, message: str, flags: str = "") -> None:
        super().__init__(message, flags)
        self.message = message
        self.flags = flags

    def __str__(self) -> str:
        if not self.flags:
            return self.message
        return f"{self.message.removesuffix('.')}, or pass {self.flags}."


class TooFewPatientsError(InputError):
    """The cohort is too small for what was asked."""


@contextmanager
def errors_about(subject: object) -> Iterator[None]:
    """Name the file behind an error that is raised by code that sees only its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error.message}", error.flags) from None
