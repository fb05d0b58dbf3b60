"""Ways to run the product from a test."""

import pkgutil
import subprocess
import sys
from pathlib import Path

from subpheno.cli import COMMANDS

ROOT = Path(__file__).resolve().parent.parent


def step(name, **flags):
    """Run a command in this process and the current directory: quick, and errors are raised."""
    command = COMMANDS[name]
    settings = pkgutil.resolve_name(f"subpheno.schema.{command.settings}")
    run = pkgutil.resolve_name(f"subpheno.steps.{command.step}")
    return run(settings.from_flags({"n_jobs": 1} | flags))


def script(name, *arguments, cwd=None, root=ROOT):
    """Run a numbered script as a user would."""
    command = [sys.executable, str(root / name), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
