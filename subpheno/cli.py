"""The command line: flags in, messages and an exit code out. A step is imported when it starts."""

import argparse
import dataclasses
import logging
import pkgutil
import signal
import sys
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subpheno import __version__
from subpheno.errors import InputError
from subpheno.settings import (
    AssignSettings,
    ClusterSettings,
    CohortSettings,
    InterpretSettings,
    RepresentSettings,
    RunSettings,
    Settings,
    ValidateSettings,
    WindowSettings,
)


@dataclass(frozen=True)
class Command:
    settings: type[Settings]
    step: str  # in `steps/`
    summary: str
    needs: tuple[str, ...] = ()  # the modules that its workers will import
    # Imported before all else. From deep inside scikit-learn's imports it takes half a second more,
    # since Python then maps and unmaps a piece of its stack at each call.
    first: tuple[str, ...] = ("scipy.stats",)


COMMANDS = {
    "cohort": Command(
        CohortSettings,
        ".events:build_cohort",
        "Build dataset/ from event records.",
    ),
    "represent": Command(
        RepresentSettings,
        ".represent:get_representations",
        "Train a supervised autoencoder for each hidden dimension.",
        ("subpheno.method.training",),
        first=(),
    ),
    "cluster": Command(
        ClusterSettings,
        ".cluster:consensus_clustering",
        "Find the subphenotypes by consensus of the representations.",
        ("subpheno.analysis.clustering.agreement",),
    ),
    "validate": Command(
        ValidateSettings,
        ".validate:validate",
        "Test whether the groups are real, stable and useful.",
        ("subpheno.analysis.validation.refits", "subpheno.method.training"),
    ),
    "interpret": Command(
        InterpretSettings,
        ".interpret:interpret",
        "Describe the groups in results/report.html.",
        ("subpheno.analysis.interpretation.overview",),
    ),
    "assign": Command(
        AssignSettings,
        ".assign:assign",
        "Assign new patients to the frozen subphenotypes.",
    ),
    "windows": Command(
        WindowSettings,
        ".events:explore_windows",
        "Choose observation and prediction windows, and rank features for a target.",
    ),
    "run": Command(RunSettings, ":run_study", "Run steps 01 to 04, on your data or on a demo."),
}


def main() -> None:
    """The `subpheno` command."""
    parser = argparse.ArgumentParser(
        prog="subpheno", description="Find patient subphenotypes in clinical time series."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(name, help=command.summary, description=command.summary)
        add_flags(sub, command.settings)
    given = vars(parser.parse_args())
    _execute(COMMANDS[given.pop("command")], given)


def script(name: str, file: str) -> None:
    """A numbered script: the command `name`, with the `utils.py` and `model.py` beside `file`."""
    command, checkout = COMMANDS[name], Path(file).resolve().parent
    parser = argparse.ArgumentParser(description=command.summary)
    add_flags(parser, command.settings)
    edits = {"loader": str(checkout / "utils.py"), "model": str(checkout / "model.py")}
    _execute(command, edits | vars(parser.parse_args()))


def _execute(command: Command, given: dict[str, object]) -> None:
    log = logging.getLogger("subpheno")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.raiseExceptions = False  # a closed pipe, as after `| head`, is no fault
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        settings = command.settings.from_flags(given)
        _prepare(command, settings)
        pkgutil.resolve_name(f"subpheno.steps{command.step}")(settings)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}. Put that right and run the step again.")
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept: run the step again to go on.", file=sys.stderr)
        sys.exit(130)


def _prepare(command: Command, settings: Any) -> None:
    from subpheno.parallel import free_memory_rarely, import_all, warm_up  # not for --help

    free_memory_rarely()
    if command.needs and not getattr(settings, "k", None):  # another k seldom needs workers
        warm_up(settings.workers, command.first + command.needs)
    import_all(command.first)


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
