"""Step 02's fit for every k, as its results hold it, so that choosing another k repeats nothing."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.assignment.table import labels_of
from subpheno.choice import Choice
from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.method.solution import Evidence
from subpheno.method.spaces import Source
from subpheno.store.files import digest, read_json
from subpheno.store.models import FrozenModel
from subpheno.store.pickles import read_pickle
from subpheno.store.results import CLUSTERING, OTHER_LABELS, RESULTS
from subpheno.store.upgrade import upgrade_clustering


def pack_fit(fit_id: str, model: Subphenotyper) -> dict[str, Any]:
    """What `clustering.json` must hold, beside the frozen model, for `read_fit`."""
    labels = [labels_of(model.assignments_[f"k{k}"]) for k in model.consensus_.ks]
    choice = model.choice_
    evidence = {"evidence": _pack_evidence(choice.evidence), "other": _pack_evidence(choice.other)}
    return {
        "id": fit_id,
        "asked": model.n_clusters,
        "labels": digest(*labels, model.other_labels_),
        "choice": vars(choice) | evidence,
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
        other_labels = read_pickle(RESULTS / OTHER_LABELS) if record["other"] else None
    except (InputError, OSError, KeyError):
        return None
    if frozen.id != record["id"] or digest(*labels.values(), other_labels) != fit["labels"]:
        return None
    saved = fit["choice"]
    saved["evidence"] = _unpack_evidence(saved["evidence"])
    saved["other"] = _unpack_evidence(saved["other"])
    frozen.estimator.choice_ = Choice(**saved)
    frozen.estimator.other_labels_ = other_labels
    return frozen.estimator, labels


def _can_be_carried_over(file: Path) -> bool:
    is_within_results = ".." not in file.parts and not file.anchor
    return is_within_results and (RESULTS / file).is_file() and not file.match("m_*.pkl")


def _pack_evidence(evidence: Evidence | None) -> dict[str, Any] | None:
    if evidence is None:
        return None
    return vars(evidence) | {"by_k": evidence.by_k.reset_index().to_dict("list")}


def _unpack_evidence(saved: dict[str, Any] | None) -> Evidence | None:
    if saved is None:
        return None
    views, scale = saved["source"]
    saved["source"] = Source(tuple(views), scale)
    saved["by_k"] = pd.DataFrame(saved["by_k"]).fillna(np.nan).infer_objects().set_index("k")
    return Evidence(**saved)
