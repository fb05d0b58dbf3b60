"""The command line: flags in, messages and an exit code out. A step is imported when it starts."""

import argparse
import logging
import pkgutil
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from subpheno import __version__
from subpheno.cli.parser import add_flags
from subpheno.schema.errors import InputError
from subpheno.schema.flags import Settings


@dataclass(frozen=True)
class Command:
    settings: str
    step: str
    summary: str


COMMANDS = {
    "cohort": Command(
        "cohort_settings:CohortSettings",
        "cohort:build_cohort",
        "Build dataset/ from event records.",
    ),
    "represent": Command(
        "settings:RepresentSettings",
        "represent:get_representations",
        "Train a supervised autoencoder for each hidden dimension.",
    ),
    "cluster": Command(
        "settings:ClusterSettings",
        "cluster:consensus_clustering",
        "Find the subphenotypes by consensus of the representations.",
    ),
    "validate": Command(
        "settings:ValidateSettings",
        "validate:validate",
        "Test whether the groups are real, stable and useful.",
    ),
    "interpret": Command(
        "settings:InterpretSettings",
        "interpret:interpret",
        "Describe the groups in results/report.html.",
    ),
    "assign": Command(
        "settings:AssignSettings",
        "assign:assign",
        "Assign new patients to the frozen subphenotypes.",
    ),
    "windows": Command(
        "cohort_settings:WindowSettings",
        "windows:explore_windows",
        "Choose observation and prediction windows, and rank features for a target.",
    ),
    "run": Command(
        "settings:RunSettings", "run:run_study", "Run steps 01 to 04, on your data or on a demo."
    ),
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
        add_flags(sub, _settings(command))
    given = vars(parser.parse_args())
    _execute(COMMANDS[given.pop("command")], given)


def script(name: str, file: str) -> None:
    """A numbered script: the command `name`, with the `utils.py` and `model.py` beside `file`."""
    command, checkout = COMMANDS[name], Path(file).resolve().parent
    parser = argparse.ArgumentParser(description=command.summary)
    add_flags(parser, _settings(command))
    edits = {"loader": str(checkout / "utils.py"), "model": str(checkout / "model.py")}
    _execute(command, edits | vars(parser.parse_args()))


def _settings(command: Command) -> type[Settings]:
    return pkgutil.resolve_name(f"subpheno.schema.{command.settings}")


def _execute(command: Command, given: dict[str, object]) -> None:
    log = logging.getLogger("subpheno")
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.raiseExceptions = False  # a closed pipe, as after `| head`, is no fault
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        settings = _settings(command).from_flags(given)
        pkgutil.resolve_name(f"subpheno.steps.{command.step}")(settings)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"error: {where}{error.strerror or error}. Put that right and run the step again.")
    except KeyboardInterrupt:
        print("\nStopped. Finished work is kept: run the step again to go on.", file=sys.stderr)
        sys.exit(130)
