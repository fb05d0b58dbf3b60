"""Print each figure beside its baseline and its target."""

import argparse
import inspect
import os
import platform
from importlib import import_module
from pathlib import Path

PARTS = (
    "speed",
    "long",
    "patches",
    "fitting",
    "paper",
    "shapes",
    "peers",
    "quality",
    "trajectories",
    "archive",
    "classes",
    "spiked",
    "labelled",
    "verdicts",
    "chance",
    "intervals",
    "repeats",
    "trials",
    "external",
    "replication",
    "hours",
    "scale",
    "tables",
    "sources",
    "omop",
    "features",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default: all)"
    )
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part {unknown.pop()}: choose from {', '.join(PARTS)}")
    data = os.environ.get("SUBPHENO_DATA")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for part in parts:
        print(f"\n## {part}\n\n| Figure | Measured | Baseline | Target | |\n|---|---|---|---|---|")
        module = import_module(f"benchmarks.{part}")
        if "data" not in inspect.signature(module.run).parameters:
            module.run()
        elif data:
            module.run(Path(data).resolve())
        else:
            print("Skipped: set SUBPHENO_DATA to the folder of public datasets.")


if __name__ == "__main__":
    main()
