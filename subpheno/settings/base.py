"""Settings are dataclasses whose fields are the flags of a command."""

import dataclasses
from typing import Any, ClassVar, Self

from subpheno.parameters import check_field


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of flags. A field that is itself a dataclass is a section of `--help`."""

    paper: ClassVar[dict[str, Any]] = {}  # what `--preset paper` gives flags that were not typed

    @classmethod
    def from_flags(cls, given: dict[str, Any]) -> Self:
        """Check the flags that were typed or saved, and take the defaults for the others."""
        return _from_flags(cls, given)


def is_section(field: dataclasses.Field[Any]) -> bool:
    """Whether a field is a group of flags, and not a flag."""
    return dataclasses.is_dataclass(field.default)


def _from_flags(group: type, given: dict[str, Any]) -> Any:
    if given.get("preset") and issubclass(group, Settings):
        given = group.paper | given
    values = {}
    for field in dataclasses.fields(group):
        if is_section(field):
            values[field.name] = _from_flags(type(field.default), given)
        elif field.name in given:
            values[field.name] = _checked(given[field.name], field)
    return group(**values)


def _checked(value: Any, field: dataclasses.Field[Any]) -> Any:
    flag = f"--{field.name}"
    if isinstance(value, str) and field.default == ():
        value = [value]
    if isinstance(value, list | tuple):
        return tuple(check_field(flag, item, field) for item in value)
    return check_field(flag, value, field)
