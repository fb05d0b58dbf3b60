"""The user's `utils.py` and `model.py`."""

import ast
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from subpheno.errors import InputError
from subpheno.settings import Edits
from subpheno.store.files import digest

NETWORKS = Path(__file__).parent.parent / "networks.py"
UNEDITED = b'""""""\nfrom subpheno.networks import build_model'
INSTALLED = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]


@dataclass(frozen=True)
class UserFunction:
    """A function from a user's file. It travels as text, so it runs on workers without the file."""

    path: str
    source: bytes
    name: str

    @property
    def digest(self) -> str:
        return digest(_code(self.source))

    def __call__(self, *arguments: Any) -> Any:
        with self._blamed():
            return _define(self)(*arguments)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == self.path]
            raise InputError(
                f"{self.path}{lines[-1] if lines else ''}: {type(error).__name__}: {error}. "
                f"Correct {self.name} there."
            ) from None


def read_loader(edits: Edits) -> UserFunction | None:
    return _read_function(edits.loader, "load_dataset") if edits.loader else None


def read_network(edits: Edits) -> UserFunction | None:
    """None stands for the built-in network, which is all that an unedited `model.py` names."""
    network = _read_function(edits.model, "build_model") if edits.model else None
    return network if network and _code(network.source) != _code(UNEDITED) else None


def network_digest(network: UserFunction | None) -> str:
    """A hash of `networks.py`, `model.py` and the user's modules that they import, at any depth."""
    files = [NETWORKS, *([Path(network.path)] if network else [])]
    folders = [*sys.path, str(files[-1].parent)]
    for path in files:  # which grows
        with UserFunction(str(path), b"", "it")._blamed():
            tree = ast.parse(path.read_bytes(), path)
        for node in ast.walk(tree):
            files += [file for file in _imported(node, path, folders) if file not in files]
    return digest(sorted(_code(path.read_bytes()) for path in files))


def _imported(node: ast.AST, importer: Path, folders: list[str]) -> set[Path]:
    """The files that an import statement runs, less installed libraries. None is run here."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return set()
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        names = [f"{node.module or ''}.{name}".lstrip(".") for name in names]
        folders = [str(importer.parents[node.level - 1])] if node.level else folders
    found = set()
    for name in (name for name in names if not name.startswith("subpheno")):
        inside = folders
        for part in name.split("."):
            if (spec := PathFinder.find_spec(part, inside)) is None:
                break
            if spec.origin and spec.origin.endswith(".py"):
                found.add(Path(spec.origin).resolve())
            inside = list(spec.submodule_search_locations or [])
    return {path for path in found if not any(map(path.is_relative_to, INSTALLED))}


def _code(source: bytes) -> str:
    """Without comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


def _read_function(path: str, name: str) -> UserFunction:
    function = UserFunction(str(Path(path).resolve()), Path(path).read_bytes(), name)
    with function._blamed():
        ast.parse(function.source, path)
    return function


@cache
def _define(function: UserFunction) -> Callable[..., Any]:
    module = ModuleType(f"user_{function.name}")
    module.__file__ = function.path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(function.path).parent))  # it may import its neighbours
    exec(compile(function.source, function.path, "exec"), vars(module))
    return getattr(module, function.name)
