import ast
import dataclasses
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from support import ROOT, script

from subpheno.cli import COMMANDS
from subpheno.settings.base import is_section
from subpheno.settings.files import Edits
from subpheno.store.code import read_network

LAYERS = [
    {"cli", "__main__", "__init__"},
    {"steps"},
    {"analysis"},
    {"report"},
    {"store"},
    {"windows"},
    {"cohort"},
    {"settings"},
    {"estimator", "checks", "choice"},
    {"assignment"},
    {"method"},
    {"study", "descriptive", "outcome_wording"},
    {"outcomes"},
    {"networks", "arrays", "parallel", "sampling", "units", "summaries", "partitions", "learners"}
    | {"disclosure"},
    {"data", "patients", "parameters", "frames", "errors", "words"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
OWNERS = {
    "jinja2": {"report"},
    "matplotlib": {"report", "analysis"},
    "pickle": {"store"},
    "duckdb": {"cohort"},
    "torch": {"networks", "method"},
}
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
        assert home in OWNERS.get(library, {home}), (path, library)


def test_no_modules_import_each_other():
    graph = {}
    for path, _, (library, *inside) in imports():
        parts = [
            p for p in path.relative_to(ROOT / "subpheno").with_suffix("").parts if p != "__init__"
        ]
        if library == "subpheno" and inside and inside != parts:  # a package may import its modules
            graph.setdefault(tuple(parts), set()).add(tuple(inside))
    assert len(list(TopologicalSorter(graph).static_order())) > 50  # a cycle raises an error


def test_importing_the_package_installs_no_warning_filter():
    code = (
        "import warnings, sklearn.cluster, sklearn.linear_model, pandas, diptest, joblib, tqdm\n"
        "import sklearn.discriminant_analysis\n"
        "before = list(warnings.filters)\n"
        "from subpheno import Subphenotyper, cli, parallel\n"
        "assert warnings.filters == before"
    )
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", SCRIPTS)
def test_help_imports_no_heavy_library(name):
    command = [sys.executable, "-X", "importtime", str(ROOT / name), "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "usage:" in result.stdout
    assert "numpy" not in result.stderr


def test_the_estimator_loads_no_store_and_no_plots():
    code = "import sys; from subpheno import Subphenotyper; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"subpheno.store", "subpheno.report", "matplotlib", "torch"} & set(loaded)


@pytest.mark.skipif(Path(sys.prefix) != ROOT / ".venv", reason="not the checkout's own Python")
def test_the_package_is_found_from_any_folder(study):
    code = "import subpheno; print(subpheno.__file__)"
    found = subprocess.check_output([sys.executable, "-I", "-c", code], text=True)
    assert Path(found.strip()).parent == ROOT / "subpheno"


def test_help_gives_every_default():
    def check(settings):
        for field in dataclasses.fields(settings):
            if is_section(field):
                check(field.default)
            elif field.default is None:
                assert "(default: " in field.metadata["help"], field.name

    for command in COMMANDS.values():
        check(command.settings)
    assert "(default: 128)" in " ".join(script(SCRIPTS[1], "--help").stdout.split())


def test_an_unedited_model_file_is_the_built_in_network():
    assert read_network(Edits(model=str(ROOT / "model.py"))) is None


@pytest.mark.parametrize("flags", [["--lr", "nan"], ["--batch_size", "0"], ["--hidden_dims", "0"]])
def test_a_flag_out_of_range_is_named(flags, study):
    result = script("01_get_representations.py", *flags)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {flags[0]} is {flags[1]}")
