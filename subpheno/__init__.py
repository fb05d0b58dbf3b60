"""Patient subphenotypes from clinical time series, by deep consensus clustering."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"
__all__ = ["FrozenModel", "InputError", "Subphenotyper"]

_MODULES = {
    "FrozenModel": "subpheno.store.models",
    "InputError": "subpheno.errors",
    "Subphenotyper": "subpheno.estimator",
}


def __getattr__(name: str) -> Any:
    """Import a public class on first use, so that `--help` does not wait for scikit-learn."""
    if name not in _MODULES:
        raise AttributeError(f"module 'subpheno' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
