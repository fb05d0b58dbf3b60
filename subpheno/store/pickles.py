"""Pickles, which are read through an allow-list so that loading never runs code.

Nothing that a pickle names is imported. The objects of NumPy and pandas are loaded as inert
placeholders, from which plain arrays are then built. So it does not matter which versions of those
libraries wrote them.
"""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.store.files import atomic_path

MAX_BYTES = 6_000_000_000

# The lines of code that are suggested to a user who trusts a file that was refused.
LOAD_WITH_TORCH = "import torch; return torch.load(path, weights_only=False)"
LOAD_WITH_NUMPY = "import numpy; return numpy.load(path), None"
LOAD_WITH_JOBLIB = "import joblib; return joblib.load(path)"
LOAD_WITH_PANDAS = "import pandas; return pandas.read_pickle(path)"
# The suggestion for each kind of file that is not a plain pickle, by its first two bytes.
SUGGESTION_BY_SIGNATURE = {
    b"PK": LOAD_WITH_TORCH,  # zip
    b"\x93N": LOAD_WITH_NUMPY,  # .npy
    b"x\x01": LOAD_WITH_JOBLIB,  # zlib, at each of four levels of compression
    b"x\x5e": LOAD_WITH_JOBLIB,
    b"x\x9c": LOAD_WITH_JOBLIB,
    b"x\xda": LOAD_WITH_JOBLIB,
    b"\x1f\x8b": LOAD_WITH_JOBLIB,  # gzip
    b"BZ": LOAD_WITH_JOBLIB,  # bzip2
    b"\xfd7": LOAD_WITH_JOBLIB,  # xz
    b"]\x00": LOAD_WITH_JOBLIB,  # lzma
}

# The names in NumPy that load as placeholders.
NUMPY_NAMES = {
    "_reconstruct",
    "_frombuffer",
    "scalar",
    "ndarray",
    "dtype",
    "_mareconstruct",
    "MaskedArray",
}
# The libraries whose objects make up a pandas Series. All their names load as placeholders.
SERIES_LIBRARIES = {"pandas", "pyarrow", "datetime", "pytz", "zoneinfo"}
# What is called in place of each name from the standard library.
SAFE_CONSTRUCTORS = {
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
RENAMED_SINCE_PYTHON_2 = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class UnsafePickleError(InputError):
    """A file that could only be loaded by running code from it.

    Attributes
    ----------
    cause : str
        The message without its advice on how to load the file.
    """

    def __init__(self, path: Path, reason: str, suggestion: str) -> None:
        self.cause = f"{path}: {reason}, so it was not loaded."
        super().__init__(
            f"{self.cause} If you trust the file, make this the last line of load_dataset in "
            f"utils.py (or in your --loader file):\n    {suggestion}"
        )


def write_pickle(path: Path, content: Any) -> None:
    """Write a pickle atomically."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        pickle.dump(content, file, protocol=5)  # whose arrays are written and read without a copy


def read_pickle(path: Path | str) -> Any:
    """Read a pickle of NumPy arrays, plain containers and pandas Series, which become arrays.

    Raises
    ------
    UnsafePickleError
        If the file holds anything else, or is not a plain pickle.
    InputError
        If the file is too large or damaged.
    """
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: over the limit of {MAX_BYTES:,} bytes. Save X as 32-bit floats.")
    with path.open("rb") as file:
        signature = file.peek(2)[:2]
        if suggestion := SUGGESTION_BY_SIGNATURE.get(signature):
            raise UnsafePickleError(
                path, "it is an archive or compressed, not a plain pickle", suggestion
            )
        try:
            content = _Unpickler(file, encoding="latin1").load()
            return _build(content, {})
        except _NotAllowed as error:
            library = error.name.split(".")[0]
            suggestion = LOAD_WITH_JOBLIB if library == "joblib" else LOAD_WITH_PANDAS
            reason = f"it holds {error.name}, which is not plain data"
            raise UnsafePickleError(path, reason, suggestion) from None
        except Exception as error:  # Damaged bytes can raise almost anything.
            raise InputError(
                f"{path}: not a whole pickle; it may be truncated ({type(error).__name__}: "
                f"{str(error)[:80]}). Save or copy it again."
            ) from None


class _NotAllowed(Exception):
    """A pickle holds the class or function with this dotted `name`, which is not on the list."""

    def __init__(self, name: object) -> None:
        super().__init__(name)
        self.name = str(name)


class _Placeholder:
    """An inert record of how an object would have been made."""

    name: str  # the dotted name of its class, or of the function that makes it
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Placeholder":
        placeholder = super().__new__(cls)
        placeholder.arguments = arguments
        return placeholder

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle._Unpickler):
    """The Python unpickler, since a file can make the C one allocate any amount of memory."""

    def find_class(self, module: str, name: str) -> Any:
        module = RENAMED_SINCE_PYTHON_2.get(module, module)
        library = module.split(".")[0]
        if (module, name) in SAFE_CONSTRUCTORS:
            return SAFE_CONSTRUCTORS[module, name]
        if (library == "numpy" and name in NUMPY_NAMES) or library in SERIES_LIBRARIES:
            return type(name, (_Placeholder,), {"name": f"{module}.{name}"})
        raise _NotAllowed(f"{module}.{name}")


def _build(item: Any, memo: dict[int, Any]) -> Any:
    """Replace placeholders with arrays. `memo` keeps a shared object from being built twice."""
    if isinstance(item, type):
        raise _NotAllowed(getattr(item, "name", item.__name__))
    if not isinstance(item, list | tuple | dict | _Placeholder):
        return item
    if id(item) not in memo:
        if isinstance(item, _Placeholder):
            memo[id(item)] = _build_array(item, memo)
        elif isinstance(item, dict):
            memo[id(item)] = {key: _build(value, memo) for key, value in item.items()}
        else:
            memo[id(item)] = type(item)(_build(element, memo) for element in item)
    return memo[id(item)]


def _build_array(item: _Placeholder, memo: dict[int, Any]) -> Any:
    """Build the array or the scalar that a placeholder stands for."""
    name_parts = item.name.split(".")
    match name_parts[0], name_parts[-1]:
        case "numpy", "_reconstruct":
            shape, dtype, fortran, content = item.state[-4:]
            return _decode_array(_build(content, memo), dtype, shape, fortran)
        case "numpy", "_frombuffer":
            content, dtype, shape, order, *axes = item.arguments
            array = _decode_array(content, dtype, shape, fortran=order == "F")
            if order == "K" and axes:
                return array.transpose(axes[0])
            return array
        case "numpy", "scalar":
            dtype = item.arguments[0]
            content = item.arguments[1]
            return _decode_array(content, dtype, shape=(), fortran=False)[()]
        case "numpy", "_mareconstruct":
            shape, dtype, fortran, content, mask_bytes = item.state[1:6]
            mask = np.frombuffer(mask_bytes, bool).reshape(shape, order="F" if fortran else "C")
            return np.where(mask, np.nan, _decode_array(content, dtype, shape, fortran))
        case "pandas", "Series":
            manager = item.state.get("_mgr") or item.state["_data"]  # `_data` in older versions
            block_values = manager.state[1]
            return _build(block_values[0], memo)
        case "pandas", "IntegerArray" | "FloatingArray" | "BooleanArray":
            mask = _build(item.state["_mask"], memo)
            values = _build(item.state["_data"], memo)
            return np.where(mask, np.nan, values)
        case "pandas", "__pyx_unpickle_NDArrayBacked":
            array_class = item.arguments[0]
            if array_class.name.endswith(".Categorical"):
                return _build_categorical(item, memo)
    raise _NotAllowed(item.name)


def _build_categorical(item: _Placeholder, memo: dict[int, Any]) -> np.ndarray:
    """Build the values of a pandas Categorical, whose state has its dtype and its codes."""
    parts = {part.name.split(".")[-1]: part for part in item.state[:2]}
    dtype = parts.pop("CategoricalDtype")
    category_index = dtype.state["categories"]
    categories = _build(category_index.arguments[1]["data"], memo)
    _, pickled_codes = parts.popitem()
    codes = _build(pickled_codes, memo)
    return np.where(codes < 0, np.nan, categories[codes])


def _decode_array(
    content: Any, pickled_dtype: _Placeholder, shape: tuple[int, ...], fortran: bool
) -> np.ndarray:
    """Make an array from its bytes, or from its elements if they are objects."""
    dtype = _decode_dtype(pickled_dtype)
    if dtype.hasobject:
        return np.fromiter(content, object).reshape(shape)
    if isinstance(content, str):  # Python 2 wrote bytes as text.
        content = content.encode("latin1")
    array = np.frombuffer(content, dtype).reshape(shape, order="F" if fortran else "C")
    return np.require(array, dtype.newbyteorder("="), ["WRITEABLE", "ALIGNED"])


def _decode_dtype(pickled: _Placeholder) -> np.dtype:
    """Make a dtype. It may be structured, as the outcomes of scikit-survival are."""
    byte_order = pickled.state[1]
    dtype = np.dtype(str(pickled.arguments[0])).newbyteorder(byte_order)
    field_names = pickled.state[3]
    if not field_names:
        return dtype
    fields = pickled.state[4]  # the dtype and the offset of each field, by name
    layout: Any = {
        "names": field_names,
        "formats": [_decode_dtype(fields[name][0]) for name in field_names],
        "offsets": [fields[name][1] for name in field_names],
        "itemsize": dtype.itemsize,
    }
    return np.dtype(layout)
