"""Reading, hashing and running the user's `utils.py` and `model.py`."""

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
from subpheno.settings.files import Edits
from subpheno.store.files import digest

NETWORKS = Path(__file__).parent.parent / "networks.py"
UNEDITED_MODEL_SOURCE = b'""""""\nfrom subpheno.networks import build_model'
LIBRARY_FOLDERS = [
    Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")
]


@dataclass(frozen=True)
class UserFunction:
    """A function from a user's file.

    It carries the file's text, so that it can run on workers that do not have the file.

    Attributes
    ----------
    path : str
        The absolute path of the file.
    source : bytes
        The content of the file.
    name : str
        The name of the function.
    """

    path: str
    source: bytes
    name: str

    @property
    def digest(self) -> str:
        """A hash of the file that ignores comments, docstrings and layout."""
        return digest(normalised_source(self.source))

    def __call__(self, *arguments: Any) -> Any:
        with _errors_in_user_code(self.path, self.name):
            return _load(self)(*arguments)


def read_loader(edits: Edits) -> UserFunction | None:
    """Read the user's `load_dataset`, if there is a file for it."""
    if not edits.loader:
        return None
    return _read_function(edits.loader, "load_dataset")


def read_network(edits: Edits) -> UserFunction | None:
    """Read the user's `build_model`.

    None stands for the built-in network, which is all that an unedited `model.py` imports.
    """
    if not edits.model:
        return None
    network = _read_function(edits.model, "build_model")
    if normalised_source(network.source) == normalised_source(UNEDITED_MODEL_SOURCE):
        return None
    return network


def network_digest(network: UserFunction | None) -> str:
    """Hash `networks.py`, `model.py` and the user's modules that they import, at any depth."""
    files = [NETWORKS]
    if network is not None:
        files.append(Path(network.path))
    search_path = [*sys.path, str(files[-1].parent)]
    for path in files:  # The list grows as imports are found.
        with _errors_in_user_code(str(path), "it"):
            tree = ast.parse(path.read_bytes(), path)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported = _imported_files(node, path, search_path)
                files.extend(imported.difference(files))
    return digest(sorted(normalised_source(path.read_bytes()) for path in files))


@contextmanager
def _errors_in_user_code(path: str, what_to_correct: str) -> Iterator[None]:
    """Turn an exception into an `InputError` that names the user's file and the line in it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == path]
        location = f"{path}, line {line_numbers[-1]}" if line_numbers else path
        raise InputError(
            f"{location}: {type(error).__name__}: {error}. Correct {what_to_correct} there."
        ) from None


def _imported_files(
    statement: ast.Import | ast.ImportFrom, importer: Path, search_path: list[str]
) -> set[Path]:
    """Find the user's files that an import statement would run, without running any of them."""
    names = [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        if statement.module:
            names = [f"{statement.module}.{name}" for name in names]
        if statement.level:  # a relative import
            search_path = [str(importer.parents[statement.level - 1])]
    files: set[Path] = set()
    for name in names:
        if not name.startswith("subpheno"):
            files.update(_module_files(name, search_path))
    return {path for path in files if not _is_installed(path)}


def _module_files(dotted_name: str, search_path: list[str]) -> Iterator[Path]:
    """Yield the source file of each package and module along a dotted name."""
    for part in dotted_name.split("."):
        spec = PathFinder.find_spec(part, search_path)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield Path(spec.origin).resolve()
        search_path = list(spec.submodule_search_locations or [])


def _is_installed(path: Path) -> bool:
    """Whether a file belongs to the standard library or to an installed package."""
    return any(path.is_relative_to(folder) for folder in LIBRARY_FOLDERS)


def normalised_source(source: bytes) -> str:
    """Strip source code of its comments, docstrings and layout."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.unparse(tree)


def _read_function(path: str, name: str) -> UserFunction:
    """Read a user's file and check its syntax, without running it."""
    function = UserFunction(str(Path(path).resolve()), Path(path).read_bytes(), name)
    with _errors_in_user_code(function.path, name):
        ast.parse(function.source, path)
    return function


@cache
def _load(function: UserFunction) -> Callable[..., Any]:
    """Run the user's file as a module, once in each process, and return the function from it."""
    module = ModuleType(f"user_{function.name}")
    module.__file__ = function.path
    sys.modules[module.__name__] = module
    sys.path.append(str(Path(function.path).parent))  # It may import the files beside it.
    exec(compile(function.source, function.path, "exec"), vars(module))
    return getattr(module, function.name)
