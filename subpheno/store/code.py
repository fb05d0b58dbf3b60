"""The user's `utils.py` and `model.py`."""

import ast
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from subpheno.schema.errors import InputError
from subpheno.schema.settings import Edits
from subpheno.store.files import digest

STOCK = str(Path(__file__).parent.parent / "training" / "stock.py")


@dataclass(frozen=True)
class UserFunction:
    """A function from a user's file. It travels as text, so it runs on workers without the file."""

    path: str
    source: bytes
    name: str

    @property
    def digest(self) -> str:
        """Comments, docstrings and layout do not change it."""
        tree = ast.parse(self.source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        return digest(ast.unparse(tree))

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


def read_builder(edits: Edits) -> UserFunction | None:
    """None stands for the built-in network, which is also what an unedited `model.py` makes."""
    if edits.model is None:
        return None
    edited, stock = (_read_function(path, "build_model") for path in (edits.model, STOCK))
    return None if edited.digest == stock.digest else edited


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
