"""Bring what earlier versions stored up to the current format, as it is read.

No other module knows that there were earlier formats. The files themselves are never rewritten.
Version 0.1.0 wrote format 1, and version 0.2.0 wrote format 2.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import codes_beyond
from subpheno.parameters import LEVEL, TRAJECTORY
from subpheno.store.files import digest
from subpheno.store.provenance import COVARIATES, DATA, GROUPS, MEMBERS

Arrays = dict[str, np.ndarray]
Record = dict[str, Any]

VIEWS_OF_FORMAT_2 = {
    "level": [LEVEL],
    "course": [TRAJECTORY],
    "level and course": [LEVEL, TRAJECTORY],
}
RENAMED_IN_FORMAT_3 = {  # patterns for the names of arrays
    r"^scaler/swing$": "scaler/within_sd",
    r"(^|/)stock$": r"\1built_in",
    r"(^|/)risk$": r"\1risk_direction",
    r"(^|/)probe$": r"\1probe_output",
    r"^seen$": "in_bag",
    r"^reference/measured$": "reference/patient_share",
    r"^reference/steps$": "reference/step_share",
    r"^(partition/\d+)/share$": r"\1/centres",
    r"^(partition/\d+)/pull$": r"\1/projections",
    r"^certainty/usual$": "confidence/typical_counts",
    r"^certainty/knots$": "confidence/forecast_steps",
    r"^certainty/forecast/": "confidence/forecast/",
    r"^certainty/early/": "confidence/open_weights/",
    r"^certainty/final/": "confidence/closed_weights/",
}


def upgrade_member_record(record: Record) -> Record:
    """The contents of a `rep_<n>.json`. Its `format` stays, as that of the arrays too."""
    record = dict(record)
    if record["format"] <= 1:
        record["training"] = record["training"] | {"views": LEVEL, "out_of_bag": 0}
        record |= {"role": ["level", 0, 0], "giveaways": [], "code": None}
    if record["format"] <= 2:
        view, repeat, fold = record.pop("role")
        [view] = VIEWS_OF_FORMAT_2[view]
        record |= {"view": view, "repeat": repeat, "fold": fold}
        record["accepted_leakage"] = record.pop("giveaways")
    record["training"] = {"patch_size": 1} | record["training"]
    record.setdefault("depends_on", {DATA: record["study"]})
    record.setdefault("preprocessing_probe", None)
    record.setdefault("patch_size", 1)
    return record


def upgrade_member_arrays(arrays: Arrays, version: int) -> Arrays:
    """The contents of a `rep_<n>.npz`."""
    if version <= 1:
        arrays = _with_views(arrays, [""])
    if version <= 2:
        arrays = _renamed(arrays)
    return {"patch_size": np.array(1)} | arrays


def upgrade_model(content: Record, arrays: Arrays) -> tuple[Record, Arrays]:
    """The contents of a frozen model's `model.json` and `arrays.npz`."""
    if content["format"] <= 1:
        outcome = {"kind": "matched" if content["description"]["matched"] else "binary"}
        content = content | {"parameters": {}, "out_of_bag": False, "outcome": outcome}
        content["covariates"] = {}
        arrays = _model_arrays_of_format_2(arrays, content["hidden_dims"], content["ks"])
    if content["format"] <= 2:
        parameters = content["parameters"]
        voting = (parameters.get("voting") or {}) | {"mixtures": 0}
        training = (parameters.get("training") or {}) | {"patch_size": 1}
        parameters = parameters | {"voting": voting, "training": training}
        content = content | {"kind": None, "parameters": parameters}
        arrays = _renamed(arrays)
    added = {
        "missing_codes": codes_beyond(arrays["reference/limits"]),
        "risk_ranks": _risk_ranks(content),
        "preprocessing_probe": None,
        "stores_settings": content["format"] > 1,
    }
    n_members = len(content["hidden_dims"])
    patch_sizes = {f"member/{i}/patch_size": np.array(1) for i in range(n_members)}
    return added | content, patch_sizes | arrays


def _risk_ranks(content: Record) -> dict[str, list[float]]:
    """Rank the groups as step 05 did before models stored a ranking."""
    if content["outcome"].get("kind") == "none":
        return {}
    if content["parameters"].get("outcome_type") != "none":  # The outcome numbered the groups.
        return {str(k): list(range(k)) for k in content["ks"]}
    groups = content["groups"]
    risks = pd.Series(groups.get("rate") or groups["mean"], dtype=float)
    return {str(content["k"]): risks.fillna(risks.mean()).rank().tolist()}


def upgrade_clustering(record: Record) -> Record:
    """The contents of `clustering.json`, which states its format only from format 3 on."""
    depends_on = {DATA: record["study"], MEMBERS: digest(record["members"])}
    record = {"depends_on": depends_on} | record
    if "format" in record:
        return record
    if "votes_from" not in record:  # format 1 cut strata of the levels, and sought no clusters
        scale = "common" if record["voting"]["scale"] == "common" else "own"
        record |= {"votes_from": ["level", scale], "natural_clusters": 0, "out_of_bag": False}
        record["sizes"] = {}
    view, scale = record["votes_from"]
    record["votes_from"] = {"views": VIEWS_OF_FORMAT_2[view], "scale": scale}
    record["voting"] = {"search": 0, "mixtures": 0} | record["voting"]
    record["kind"] = "clusters" if record["natural_clusters"] else "strata"
    record |= {
        "groups": "auto",
        "from_mixtures": False,
        "votes": None,
        "other": None,
        "mixtures": [],
    }
    record["fit"] = None  # another --k cannot take up the fit of an earlier method
    return record


def upgrade_validation(findings: Record) -> Record:
    """The contents of `validation.json`."""
    findings = dict(findings)
    findings.setdefault("sites", [])  # format 2 left these two out where there was no refit
    findings.setdefault("refit_members", 0)
    findings.setdefault("other_refit_ari", None)
    findings.setdefault("class_tests", [])
    findings.setdefault("depends_on", {COVARIATES: findings.get("inputs")})
    if "refit_ari" in findings:
        return findings
    # Format 1 measured stability in another way, and gave no gains over the baselines.
    no_gains = {f"{key}_gain": None for key in ("auroc", "lab_r2")}
    return findings | {
        "refit_ari": None,
        "stability": {"skipped": "an earlier version ran step 03, so run it again"},
        "baselines": [no_gains | row for row in findings["baselines"]],
        "pairs": [],
        "gaps_by_flags": [],
        "site_features": [],
    }


def upgrade_external(record: Record) -> Record:
    """The contents of step 05's `comparison.json`."""
    return {"file": None, "described": True, "depends_on": {GROUPS: record["model"]}} | record


def _with_views(arrays: Arrays, member_prefixes: list[str]) -> Arrays:
    """Format 1 has only the level view, and so no within-patient standard deviation."""
    added = {f"{prefix}view": np.array(LEVEL) for prefix in member_prefixes}
    added["scaler/swing"] = np.full(len(arrays["scaler/mean"]), np.inf)
    return arrays | added


def _model_arrays_of_format_2(arrays: Arrays, hidden_dims: list[int], ks: list[int]) -> Arrays:
    from subpheno.method.vote import Voter  # step 01 reads members without scikit-learn

    upgraded = _with_views(arrays, [f"member/{i}/" for i in range(len(hidden_dims))])
    unknown = np.full(len(arrays["scaler/mean"]), np.nan)
    upgraded |= {"reference/measured": unknown, "reference/steps": unknown}
    for k in ks:
        for i, n in enumerate(hidden_dims):
            voter = Voter.from_centres(arrays[f"voter/{i}/scale"], arrays[f"voter/{i}/centres/{k}"])
            upgraded[f"partition/{k}/voters/{n}/weights"] = voter.weights
            upgraded[f"partition/{k}/voters/{n}/offsets"] = voter.offsets
        upgraded[f"partition/{k}/share"] = arrays[f"consensus/{k}/share"]
        upgraded[f"partition/{k}/pull"] = arrays[f"consensus/{k}/pull"]
        upgraded[f"partition/{k}/group"] = np.arange(k)
    return upgraded


def _renamed(arrays: Arrays) -> Arrays:
    renamed = {}
    for name, array in arrays.items():
        if "weights/" not in name:  # a user's network may call its weights anything
            for pattern, replacement in RENAMED_IN_FORMAT_3.items():
                name = re.sub(pattern, replacement, name)
            if name.split("/")[-1] == "view":
                array = np.array(VIEWS_OF_FORMAT_2[array.item()][0])
        renamed[name] = array
    return renamed
