"""Pickles, read through one allow-list so that loading never runs code.

Nothing that a pickle names is imported. NumPy's and pandas' objects load as inert stand-ins, from
which plain arrays are then built. So the versions of the libraries that wrote them do not matter.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.store.files import replacing

MAX_BYTES = 6_000_000_000
TRUSTED_READERS = {  # by how a file starts, or by the library of the object that was refused
    b"PK": "import torch; return torch.load(path, weights_only=False)",
    b"\x93N": "import numpy; return numpy.load(path), None",
    **dict.fromkeys(
        (b"x\x5e", b"x\x9c", b"x\xda", b"x\x01", b"\x1f\x8b", b"BZ", b"\xfd7", b"]\x00", "joblib"),
        "import joblib; return joblib.load(path)",
    ),
}
TRUSTED_PICKLE = "import pandas; return pandas.read_pickle(path)"


class Refused(InputError):
    """A file that only running its code could load."""

    def __init__(self, path: Path, reason: str, edit: str) -> None:
        self.cause = f"{path}: {reason}, so it was not loaded."
        super().__init__(
            f"{self.cause} If you trust the file, make this the last line of load_dataset in "
            f"utils.py (or in your --loader file):\n    {edit}"
        )


def write_pickle(path: Path, content: Any) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        pickle.dump(content, file, protocol=4)


def read_pickle(path: Path | str) -> Any:
    """NumPy arrays, plain containers and pandas Series, which come back as arrays."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES:,} bytes. Save X as 32-bit floats.")
    with path.open("rb") as file:
        if edit := TRUSTED_READERS.get(file.peek(2)[:2]):
            raise Refused(path, "it is an archive or compressed, not a plain pickle", edit)
        try:
            return _build(_Unpickler(file, encoding="latin1").load(), {})
        except _NotAllowed as error:
            edit = TRUSTED_READERS.get(str(error).split(".")[0], TRUSTED_PICKLE)
            raise Refused(path, f"it holds {error}, which is not plain data", edit) from None
        except Exception as error:  # damaged bytes can raise almost anything
            raise InputError(
                f"{path}: not a whole pickle; it may be truncated ({type(error).__name__}: "
                f"{str(error)[:80]}). Save or copy it again."
            ) from None


class _NotAllowed(Exception):
    pass


class _StandIn:
    """Remembers how an object would have been made."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_StandIn":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


NUMPY = {
    "_reconstruct",
    "_frombuffer",
    "scalar",
    "ndarray",
    "dtype",
    "_mareconstruct",
    "MaskedArray",
}
SERIES_PARTS = {"pandas", "pyarrow", "datetime", "pytz", "zoneinfo"}
PLAIN = {
    ("builtins", "set"): set,
    ("builtins", "frozenset"): frozenset,
    ("builtins", "slice"): slice,
    ("builtins", "object"): None,
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "bytearray"): lambda content=b"": memoryview(content).tobytes(),
    ("collections", "OrderedDict"): OrderedDict,
    ("copyreg", "_reconstructor"): lambda cls, *_: cls(),
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _Unpickler(pickle._Unpickler):  # the C version can be told to allocate any amount of memory
    def find_class(self, module: str, name: str) -> Any:
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        library = module.split(".")[0]
        if (module, name) in PLAIN:
            return PLAIN[module, name]
        if (library == "numpy" and name in NUMPY) or library in SERIES_PARTS:
            return type(name, (_StandIn,), {"name": f"{module}.{name}"})
        raise _NotAllowed(f"{module}.{name}")


def _build(item: Any, built: dict[int, Any]) -> Any:
    """Replace stand-ins by arrays. `built` keeps an object that recurs from being built twice."""
    if isinstance(item, type):
        raise _NotAllowed(getattr(item, "name", item.__name__))
    if not isinstance(item, list | tuple | dict | _StandIn):
        return item
    if id(item) not in built:
        if isinstance(item, _StandIn):
            built[id(item)] = _build_array(item, built)
        elif isinstance(item, dict):
            built[id(item)] = {key: _build(value, built) for key, value in item.items()}
        else:
            built[id(item)] = type(item)(_build(part, built) for part in item)
    return built[id(item)]


def _build_array(item: _StandIn, built: dict[int, Any]) -> Any:
    match item.name.split(".")[0], item.name.split(".")[-1]:
        case "numpy", "_reconstruct":
            shape, dtype, fortran, content = item.state[-4:]
            return _array(_build(content, built), dtype, shape, fortran)
        case "numpy", "_frombuffer":
            content, dtype, shape, order, *axes = item.arguments
            array = _array(content, dtype, shape, order == "F")
            return array.transpose(axes[0]) if order == "K" and axes else array
        case "numpy", "scalar":
            return _array(item.arguments[1], item.arguments[0], (), False)[()]
        case "numpy", "_mareconstruct":
            shape, dtype, fortran, content, mask = item.state[1:6]
            hidden = np.frombuffer(mask, bool).reshape(shape, order="F" if fortran else "C")
            return np.where(hidden, np.nan, _array(content, dtype, shape, fortran))
        case "pandas", "Series":
            manager = item.state.get("_mgr") or item.state["_data"]
            return _build(manager.state[1][0], built)
        case "pandas", "IntegerArray" | "FloatingArray" | "BooleanArray":
            return np.where(
                _build(item.state["_mask"], built), np.nan, _build(item.state["_data"], built)
            )
        case "pandas", "__pyx_unpickle_NDArrayBacked" if item.arguments[0].name.endswith(
            ".Categorical"
        ):
            parts = {part.name.split(".")[-1]: part for part in item.state[:2]}
            categories = _build(
                parts.pop("CategoricalDtype").state["categories"].arguments[1]["data"], built
            )
            codes = _build(parts.popitem()[1], built)
            return np.where(codes < 0, np.nan, categories[codes])
    raise _NotAllowed(item.name)


def _array(content: Any, described: _StandIn, shape: tuple[int, ...], fortran: bool) -> np.ndarray:
    dtype = _dtype(described)
    if dtype.hasobject:
        return np.fromiter(content, object).reshape(shape)
    raw = content.encode("latin1") if isinstance(content, str) else content  # from Python 2
    array = np.frombuffer(raw, dtype).reshape(shape, order="F" if fortran else "C")
    return array.astype(dtype.newbyteorder("="))  # a copy, which can be written to


def _dtype(described: _StandIn) -> np.dtype:
    dtype = np.dtype(str(described.arguments[0])).newbyteorder(described.state[1])
    if not (names := described.state[3]):
        return dtype
    formats, offsets = zip(*(described.state[4][name][:2] for name in names), strict=True)
    layout: Any = {"names": names, "formats": list(map(_dtype, formats)), "offsets": offsets}
    return np.dtype(layout | {"itemsize": dtype.itemsize})  # as scikit-survival's outcomes are
