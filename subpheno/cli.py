"""The command line: flags in, messages and an exit code out. A step is imported when it starts."""

import argparse
import dataclasses
import io
import logging
import pkgutil
import signal
import sys
import typing
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from subpheno import __version__
from subpheno.errors import InputError
from subpheno.parameters import value_type
from subpheno.settings.analysis import (
    AssignSettings,
    InterpretSettings,
    RunSettings,
    ValidateSettings,
)
from subpheno.settings.base import Settings, is_section
from subpheno.settings.fitting import ClusterSettings, RepresentSettings
from subpheno.settings.sources import CohortSettings, WindowSettings


@dataclass(frozen=True)
class Command:
    settings: type[Settings]
    step: str  # the function that it calls, as "module:function" within `steps/`
    summary: str

    def run(self, flags: dict[str, Any]) -> None:
        """Check the flags, and then import the step and call it."""
        settings = self.settings.from_flags(flags)
        pkgutil.resolve_name(f"subpheno.steps.{self.step}")(settings)


COMMANDS = {
    "cohort": Command(
        CohortSettings,
        "cohort:build_cohort",
        "Build a cohort in dataset/ from a table or a database.",
    ),
    "represent": Command(
        RepresentSettings,
        "represent:get_representations",
        "Train a supervised autoencoder for each hidden dimension.",
    ),
    "cluster": Command(
        ClusterSettings,
        "cluster:consensus_clustering",
        "Find the subphenotypes by consensus of the representations.",
    ),
    "validate": Command(
        ValidateSettings,
        "validate:validate",
        "Test whether the groups are distinct, reproducible and prognostic.",
    ),
    "interpret": Command(
        InterpretSettings,
        "interpret:interpret",
        "Describe the groups in results/report.html.",
    ),
    "assign": Command(
        AssignSettings,
        "assign:assign",
        "Assign new patients to the frozen subphenotypes.",
    ),
    "windows": Command(
        WindowSettings,
        "windows:explore_windows",
        "Choose observation and prediction windows, and rank features for a target.",
    ),
    "run": Command(
        RunSettings,
        "run:run_study",
        "Run steps 01 to 04, on your data or on a demo.",
    ),
}


def main() -> None:
    """The `subpheno` command."""
    parser = argparse.ArgumentParser(
        prog="subpheno", description="Find patient subphenotypes in clinical time series."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        add_flags(subparser, command.settings)
    flags = vars(parser.parse_args())
    _execute(COMMANDS[flags.pop("command")], flags)


def script(name: str, file: str) -> None:
    """A numbered script: the command `name`, with the `utils.py` and `model.py` beside `file`."""
    command = COMMANDS[name]
    parser = argparse.ArgumentParser(description=command.summary)
    add_flags(parser, command.settings)
    checkout = Path(file).resolve().parent
    edits = {"loader": str(checkout / "utils.py"), "model": str(checkout / "model.py")}
    _execute(command, edits | vars(parser.parse_args()))


def _execute(command: Command, flags: dict[str, Any]) -> None:
    _configure_process()
    try:
        command.run(flags)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}. Correct this and run the step again.")
    except KeyboardInterrupt:
        print(
            "\nStopped. Finished work is kept, so you can run the step again to continue.",
            file=sys.stderr,
        )
        sys.exit(130)


def _configure_process() -> None:
    """Change what a command may change in its own process, and a library may not."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The locale's encoding may lack a character.
    log = logging.getLogger("subpheno")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.raiseExceptions = False  # a closed pipe, as after `| head`, is no fault
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    # joblib warns when it replaces a worker whose memory has grown, which loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    # After a stop, it also warns of the tasks that were dropped.
    warnings.filterwarnings("ignore", r"\d+ tasks (which were still|have been successfully)")


def add_flags(parser: argparse.ArgumentParser, settings: type[Settings]) -> None:
    """Add a flag for each field of `settings`.

    Only the flags that were typed reach the namespace, so that a preset can fill in the others. A
    flag that several sections share, such as --seed, is listed in the first and sets them all.
    """
    added: set[str] = set()

    def add(group: type, section: Any) -> None:
        for field in dataclasses.fields(group):
            if is_section(field):
                title = (field.default.__doc__ or "").rstrip(".")
                add(type(field.default), parser.add_argument_group(title))
            elif field.name not in added:
                added.add(field.name)
                name = field.name if field.metadata["positional"] else f"--{field.name}"
                section.add_argument(name, **_argument_options(field))

    add(settings, parser)


def _argument_options(field: dataclasses.Field[Any]) -> dict[str, Any]:
    """The keyword arguments of `add_argument` for one field."""
    text = field.metadata["help"]
    if field.default not in (None, dataclasses.MISSING):
        text += f" (default: {_format_default(field.default)})"
    options: dict[str, Any] = {"help": text.replace("%", "%%"), "default": argparse.SUPPRESS}
    kind = value_type(field)
    if kind is bool:
        return options | {"action": "store_true"}

    alternatives = (field.type, *typing.get_args(field.type))
    if any(typing.get_origin(alternative) is tuple for alternative in alternatives):
        options["nargs"] = "+"
    elif field.metadata["positional"] and field.default is not dataclasses.MISSING:
        options["nargs"] = "?"
        options["default"] = field.default
    metavar = field.metadata["metavar"]
    if metavar is None and field.metadata["choices"] is None:
        metavar = {int: "N", float: "X"}.get(kind, field.name.upper())
    return options | {"type": kind, "choices": field.metadata["choices"], "metavar": metavar}


def _format_default(default: object) -> str:
    """A default as `--help` shows it.

    >>> _format_default(False), _format_default((1, 7)), _format_default(tuple(range(3, 33)))
    ('off', '1 7', '3 4 ... 32')
    """
    if default is False:
        return "off"
    if not isinstance(default, tuple):
        return str(default)
    shown = default if len(default) <= 12 else (*default[:2], "...", default[-1])
    return " ".join(map(str, shown)) or "none"
