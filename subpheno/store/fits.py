"""Step 02's fit for every k, as its results hold it, so that choosing another k repeats nothing."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.assignment.table import labels_of
from subpheno.choice import Choice
from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.method.select import Rule
from subpheno.method.spaces import Source
from subpheno.store.files import digest, read_json
from subpheno.store.models import FrozenModel
from subpheno.store.pickles import read_pickle
from subpheno.store.results import CLUSTERING, RESULTS
from subpheno.store.upgrade import upgrade_clustering


def pack_fit(fit_id: str, model: Subphenotyper) -> dict[str, Any]:
    """What `clustering.json` must hold, beside the frozen model, for `read_fit`."""
    labels = [labels_of(model.assignments_[f"k{k}"]) for k in model.consensus_.partitions]
    choice = model.choice_
    return {
        "id": fit_id,
        "asked": model.n_clusters,
        "labels": digest(*labels),
        "choice": {
            "k": choice.k,
            "rule": choice.rule.name,
            "natural": choice.natural,
            "searched": choice.searched,
            "sources": choice.sources,
        },
    }


def read_fit(fit_id: str, k: int | None) -> tuple[Subphenotyper, dict[int, np.ndarray]] | None:
    """The last fit and everyone's labels by k, if they are of `fit_id`, complete and unchanged.

    The same `k` again is taken as a wish to repeat the fit, and gives None.
    """
    try:
        record = upgrade_clustering(read_json(CLUSTERING))
        fit = record["fit"]
        if not fit or fit["id"] != fit_id or fit["asked"] == k:
            return None
        if not all(_can_be_carried_over(Path(name)) for name in record["files"]):
            return None
        frozen = FrozenModel.read(RESULTS / "model")
        labels = {n: read_pickle(RESULTS / f"consensus_cluster_{n}.pkl") for n in record["ks"]}
    except (InputError, OSError, KeyError):
        return None
    if frozen.id != record["id"] or digest(*labels.values()) != fit["labels"]:
        return None
    frozen.estimator.choice_ = _unpack_choice(fit["choice"])
    return frozen.estimator, labels


def _can_be_carried_over(file: Path) -> bool:
    is_within_results = ".." not in file.parts and not file.anchor
    return is_within_results and (RESULTS / file).is_file() and not file.match("m_*.pkl")


def _unpack_choice(saved: dict[str, Any]) -> Choice:
    sources = {
        int(k): Source(tuple(views), scale) for k, (views, scale) in saved["sources"].items()
    }
    fields: dict[str, Any] = saved | {"rule": Rule[saved["rule"]], "sources": sources}
    return Choice(**fields, stability=pd.DataFrame())
