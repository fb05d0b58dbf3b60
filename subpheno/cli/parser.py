"""Turn a settings class into argparse flags."""

import argparse
import dataclasses
import types
import typing
from typing import Any

from subpheno.schema.flags import Settings


def add_flags(parser: argparse.ArgumentParser, settings: type[Settings]) -> None:
    """Only flags that were typed reach the namespace, so that a preset can fill in the others.

    A flag that several sections share, such as --seed, is listed in the first and sets them all.
    """
    added: set[str] = set()

    def add(group: type[Settings], section: Any) -> None:
        for field in dataclasses.fields(group):
            if isinstance(field.default, Settings):
                title = (field.default.__doc__ or "").rstrip(".")
                add(type(field.default), parser.add_argument_group(title))
            elif field.name not in added:
                added.add(field.name)
                name = field.name if field.metadata["positional"] else f"--{field.name}"
                section.add_argument(name, **_options(field))

    add(settings, parser)


def _options(field: dataclasses.Field[Any]) -> dict[str, Any]:
    kind: Any = field.type
    if isinstance(kind, types.UnionType):
        kind = typing.get_args(kind)[0]
    text = field.metadata["help"]
    if field.default not in (None, dataclasses.MISSING):
        text += f" (default: {_spell(field.default)})"
    options: dict[str, Any] = {"help": text.replace("%", "%%"), "default": argparse.SUPPRESS}
    if kind is bool:
        return options | {"action": "store_true"}
    if typing.get_origin(kind) is tuple:
        kind, options["nargs"] = typing.get_args(kind)[0], "+"
    elif field.metadata["positional"] and field.default is not dataclasses.MISSING:
        options["nargs"] = "?"
        options["default"] = field.default
    metavar = field.metadata["metavar"]
    if metavar is None and field.metadata["choices"] is None:
        metavar = {int: "N", float: "X"}.get(kind, field.name.upper())
    return options | {"type": kind, "choices": field.metadata["choices"], "metavar": metavar}


def _spell(default: object) -> str:
    """
    >>> _spell(False), _spell((1, 7)), _spell(tuple(range(3, 33)))
    ('off', '1 7', '3 4 ... 32')
    """
    if default is False:
        return "off"
    if not isinstance(default, tuple):
        return str(default)
    shown = default if len(default) <= 12 else (*default[:2], "...", default[-1])
    return " ".join(map(str, shown)) or "none"
