"""Step 02's fit for every k, as its results hold it, so that choosing another k repeats nothing."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.method.choice import Choice
from subpheno.method.consensus import labels_of
from subpheno.store.files import digest, read_json
from subpheno.store.models import FrozenModel
from subpheno.store.pickles import read_pickle
from subpheno.store.results import CLUSTERING, RESULTS


def pack_fit(identity: str, model: Subphenotyper, choice: Choice) -> dict[str, Any]:
    labels = (labels_of(model.assignments_[f"k{k}"]) for k in model.consensus_.partitions)
    kept = {
        name: getattr(choice, name) for name in ("k", "reason", "natural", "sources", "searched")
    }
    return {"id": identity, "asked": model.n_clusters, "labels": digest(*labels), "choice": kept}


def read_fit(
    identity: str, k: int | None
) -> tuple[Subphenotyper, dict[int, np.ndarray], Choice] | None:
    """The estimator, everyone's labels by k and the choice, if they are all there and unchanged."""
    try:
        record = read_json(CLUSTERING)
        files = [Path(name) for name in record["files"]]
        whole = all((RESULTS / f).is_file() and ".." not in f.parts and not f.anchor for f in files)
        if record["fit"]["id"] != identity or not whole or any(f.match("m_*.pkl") for f in files):
            return None
        frozen, saved = FrozenModel.read(RESULTS / "model"), record["fit"]["choice"]
        labels = {k: read_pickle(RESULTS / f"consensus_cluster_{k}.pkl") for k in record["ks"]}
    except (InputError, OSError, KeyError):
        return None
    if record["fit"]["asked"] == k:  # the same command again is a wish to do it again
        return None
    if frozen.id != record["id"] or digest(*labels.values()) != record["fit"]["labels"]:
        return None
    sources = {int(k): tuple(source) for k, source in saved["sources"].items()}
    return (
        frozen.estimator,
        labels,
        Choice(**saved | {"sources": sources}, stability=pd.DataFrame()),
    )
