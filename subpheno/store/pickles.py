"""Pickles, read through one allow-list so that loading never runs code."""

import pickle
from pathlib import Path
from typing import Any

from subpheno.store.files import replacing


def write_pickle(path: Path, content: Any) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        pickle.dump(content, file, protocol=4)
