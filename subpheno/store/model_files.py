"""A fitted estimator as JSON and plain arrays, with no patient's row and no code."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.assignment.confidence import ConfidenceModel
from subpheno.assignment.reference import Reference
from subpheno.data import Description
from subpheno.estimator import Subphenotyper
from subpheno.method.consensus import Consensus, Partition
from subpheno.method.ensemble import Ensemble
from subpheno.method.items import ItemModel
from subpheno.method.latent import LatentClasses
from subpheno.method.mixture import Mixture
from subpheno.method.preprocess import Scaler
from subpheno.method.series import SeriesModel
from subpheno.method.terms import TermModel
from subpheno.method.vote import Voter
from subpheno.outcomes import pack_outcome, unpack_outcome
from subpheno.store.files import section
from subpheno.store.members import pack_member, unpack_member
from subpheno.store.provenance import preprocessing_probe

SAVED_PARAMETERS = (
    "n_clusters",
    "kind",
    "k_min",
    "k_max",
    "outcome_type",
    "training",
    "voting",
    "zeros",
    "random_state",
)
TEXT_COLUMNS = ("group", "feature", "variable", "level")


def pack_content(model: Subphenotyper, description: Description) -> dict[str, Any]:
    """The estimator's part of `model.json`."""
    parameters = model.get_params() | {"random_state": model.seed_}
    profile = model.profile_
    if description.features:
        profile = profile.assign(feature=description.features * model.n_clusters_)
    return {
        "k": model.n_clusters_,
        "kind": model.kind_,
        "ks": model.consensus_.ks,
        "steps": model.n_steps_,
        "hidden_dims": [member.hidden_dim for member in model.ensemble_.members],
        "parameters": {name: parameters[name] for name in SAVED_PARAMETERS},
        "description": asdict(description),
        "missing_codes": model.missing_codes_,
        "preprocessing_probe": preprocessing_probe(model.ensemble_.scaler),
        "risk_ranks": model.risk_ranks_,
        "out_of_bag": model.out_of_bag_,
        "outcome": pack_outcome(model.outcome_),
        "groups": model.groups_.to_dict("list"),
        "profile": profile.to_dict("list"),
    }


def pack_arrays(model: Subphenotyper) -> dict[str, Any]:
    """The contents of `arrays.npz`. Of each network, only the encoder is kept."""
    members = {}
    for i, member in enumerate(model.ensemble_.members):
        weights = {name: w for name, w in member.weights.items() if name.startswith("encoder.")}
        members[i] = pack_member(replace(member, weights=weights, in_bag=None))
    arrays = {
        "scaler": asdict(model.ensemble_.scaler),
        "reference": asdict(model.reference_),
        "member": members,
        "confidence": asdict(model.confidence_model_) if model.confidence_model_ else {},
    }
    if isinstance(model.consensus_, LatentClasses):
        return arrays | {"classes": _pack_classes(model.consensus_)}
    partitions = model.consensus_.partitions
    return arrays | {"partition": {k: _pack_partition(partitions[k]) for k in partitions}}


def unpack_estimator(
    content: dict[str, Any], arrays: dict[str, np.ndarray], description: Description
) -> Subphenotyper:
    """The inverse of `pack_content` and `pack_arrays`. Inconsistent parts raise a `ValueError`."""
    hidden_dims = content["hidden_dims"]
    ks = content["ks"]
    saved = content["parameters"]
    parameters = {name: saved[name] for name in SAVED_PARAMETERS if name in saved}
    model = Subphenotyper(hidden_dims=hidden_dims or None, n_jobs=1, **parameters)

    scaler = Scaler(**section(arrays, "scaler"))
    members = [unpack_member(section(arrays, f"member/{i}")) for i in range(len(hidden_dims))]
    model.ensemble_ = Ensemble(scaler, members)
    if classes := section(arrays, "classes"):
        model.consensus_ = _unpack_classes(classes, content["k"], ks, scaler)
    else:
        partitions = {k: _unpack_partition(section(arrays, f"partition/{k}")) for k in ks}
        model.consensus_ = consensus = Consensus(content["k"], partitions)
        if not set(consensus.voting_members) <= set(hidden_dims):
            raise ValueError("its hidden_dims are not those of arrays.npz")
    model.confidence_model_ = _unpack_confidence(section(arrays, "confidence"), ks)
    model.reference_ = Reference(**section(arrays, "reference"))

    model.n_clusters_ = content["k"]
    model.kind_ = content["kind"]
    model.n_steps_ = int(content["steps"])
    model.n_features_in_ = len(scaler.mean)
    if description.features:
        model.feature_names_in_ = np.array(description.features, object)
    model.seed_ = saved.get("random_state", 0)
    model.zeros_ = description.zeros
    model.missing_codes_ = content["missing_codes"]
    model.risk_ranks_ = {int(k): np.array(ranks) for k, ranks in content["risk_ranks"].items()}
    model.out_of_bag_ = content["out_of_bag"]
    model.outcome_ = unpack_outcome(content["outcome"], description)
    model.groups_ = unpack_table(content["groups"])
    model.profile_ = unpack_table(content["profile"])

    listed = {len(description.features), len(description.units)} - {0}
    if listed - {model.n_features_in_} or model.n_steps_ < 1:
        raise ValueError("its features or steps are not those of arrays.npz")
    if model.n_clusters_ not in ks:
        raise ValueError("its k is not one of those in arrays.npz")
    return model


def unpack_table(columns: dict[str, list[Any]]) -> pd.DataFrame:
    """A table that was saved by column. JSON has null where it had NaN."""
    series = {
        name: pd.Series(cells, dtype=str if name in TEXT_COLUMNS else float)
        for name, cells in columns.items()
    }
    return pd.DataFrame(series)


def _pack_classes(classes: LatentClasses) -> dict[str, Any]:
    terms = asdict(classes.terms)
    del terms["scaler"]  # it is the ensemble's
    return {
        "terms": terms,
        "mixture": {k: mixture._asdict() for k, mixture in classes.mixtures.items()},
        "voter": {k: asdict(voter) for k, voter in classes.voters.items()},
    }


def _unpack_classes(
    arrays: dict[str, np.ndarray], chosen_k: int, ks: list[int], scaler: Scaler
) -> LatentClasses:
    saved = section(arrays, "terms")
    terms = TermModel(
        scaler=scaler,
        series=SeriesModel(**section(saved, "series")),
        items=ItemModel(**section(saved, "items")),
        **{name: array for name, array in saved.items() if "/" not in name},
    )
    mixtures = {k: Mixture(**section(arrays, f"mixture/{k}")) for k in ks}
    voters = {k: Voter(**section(arrays, f"voter/{k}")) for k in ks}
    return LatentClasses(chosen_k, terms, mixtures, voters)


def _pack_partition(partition: Partition) -> dict[str, Any]:
    """A voter is named by its members' hidden dimensions, as in "5+7"."""
    voters = {"+".join(map(str, key)): asdict(voter) for key, voter in partition.voters.items()}
    return vars(partition) | {"voters": voters}


def _unpack_partition(arrays: dict[str, np.ndarray]) -> Partition:
    voters = {}  # in the order in which they were saved, which is that of the columns of the votes
    for name in dict.fromkeys(path.split("/")[0] for path in section(arrays, "voters")):
        key = tuple(int(hidden_dim) for hidden_dim in name.split("+"))
        voters[key] = Voter(**section(arrays, f"voters/{name}"))
    return Partition(voters, arrays["centres"], arrays["projections"], arrays["group"])


def _unpack_confidence(arrays: dict[str, np.ndarray], ks: list[int]) -> ConfidenceModel | None:
    if not arrays:
        return None
    by_k = {
        name: {k: arrays[f"{name}/{k}"] for k in ks}
        for name in ("forecast", "open_weights", "closed_weights")
    }
    return ConfidenceModel(arrays["typical_counts"], arrays["forecast_steps"], **by_k)
