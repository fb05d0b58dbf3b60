"""Settings are dataclasses whose fields are flags: name, default, help and limits stand once."""

import dataclasses
import math
from typing import Any

from subpheno.schema.errors import InputError


def flag(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    choices: tuple[Any, ...] | None = None,
    positional: bool = False,
    metavar: str | None = None,
) -> Any:
    """A field that is also a flag. A tuple takes one or more values and a bool is a switch.

    Where the default is None, `help` says what happens without the flag.
    """
    metadata = {
        "help": help,
        "limits": (low, high),
        "choices": choices,
        "positional": positional,
        "metavar": metavar,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of flags. A field that is itself `Settings` is a section of `--help`."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            for value in given if isinstance(given, tuple) else (given,):
                if isinstance(value, int | float):
                    _check_number(field.name, value, *field.metadata["limits"])

    @classmethod
    def from_flags(cls, given: dict[str, Any]) -> Any:
        """Build from the flags that were typed, or from saved settings; the rest are defaults."""
        values: dict[str, Any] = {}
        for field in dataclasses.fields(cls):
            if isinstance(field.default, Settings):
                values[field.name] = field.default.from_flags(given)
            elif field.name in given:
                value = given[field.name]
                values[field.name] = tuple(value) if isinstance(value, list) else value
        return cls(**values)


def _check_number(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high or abs(value) == math.inf:
        limits = [f"at least {low:,}"] * (low > -math.inf) + [f"at most {high:,}"] * (
            high < math.inf
        )
        raise InputError(f"--{name} is {value}: it must be {' and '.join(limits) or 'finite'}.")
