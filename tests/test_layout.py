import ast
import dataclasses
import pkgutil
import subprocess
import sys

import pytest
from support import ROOT, script

from subpheno.cli import COMMANDS
from subpheno.schema.flags import Settings
from subpheno.schema.settings import Edits
from subpheno.store.code import read_builder

LAYERS = [
    {"cli", "__main__", "__init__"},
    {"steps"},
    {"report", "figures"},
    {"store"},
    {"sources", "features"},
    {"networks", "training"},
    {"preprocess", "consensus", "validation", "statistics"},
    {"schema"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
OWNERS = {"jinja2": 2, "matplotlib": 2, "pickle": 3, "duckdb": 4, "torch": 5}
SCRIPTS = sorted(path.name for path in ROOT.glob("0*.py"))


def imports():
    for path in (ROOT / "subpheno").rglob("*.py"):
        home = path.relative_to(ROOT / "subpheno").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, home, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield path, home, node.module.split(".")


def test_imports_point_down_and_libraries_stay_in_their_layer():
    for path, home, (library, *inside) in imports():
        assert library not in ("utils", "model"), path
        if library == "subpheno" and inside:
            assert DEPTH[inside[0]] >= DEPTH[home], (path, inside)
        assert OWNERS.get(library, DEPTH[home]) == DEPTH[home], (path, library)


@pytest.mark.parametrize("name", SCRIPTS)
def test_help_imports_no_heavy_library(name):
    command = [sys.executable, "-X", "importtime", str(ROOT / name), "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage:" in result.stdout
    assert "numpy" not in result.stderr


def test_help_gives_every_default():
    def check(settings):
        for field in dataclasses.fields(settings):
            if isinstance(field.default, Settings):
                check(field.default)
            elif field.default is None:
                assert "(default: " in field.metadata["help"], field.name

    for command in COMMANDS.values():
        check(pkgutil.resolve_name(f"subpheno.schema.{command.settings}"))
    assert "(default: 128)" in " ".join(script(SCRIPTS[1], "--help").stdout.split())


def test_an_unedited_model_file_is_the_built_in_network():
    assert read_builder(Edits(model=str(ROOT / "model.py"))) is None


@pytest.mark.parametrize("flags", [["--lr", "nan"], ["--batch_size", "0"], ["--hidden_dims", "0"]])
def test_a_flag_out_of_range_is_named(flags, study):
    result = script("01_get_representations.py", *flags)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {flags[0]} is {flags[1]}")
