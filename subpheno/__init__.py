"""Patient subphenotypes from clinical time series, by deep consensus clustering."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"
__all__ = ["FrozenModel", "InputError", "Subphenotyper"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `--help` does not wait for torch."""
    homes = {
        "FrozenModel": "store.models",
        "InputError": "errors",
        "Subphenotyper": "estimator",
    }
    if name not in homes:
        raise AttributeError(f"module 'subpheno' has no attribute {name!r}")
    return getattr(import_module(f"subpheno.{homes[name]}"), name)
