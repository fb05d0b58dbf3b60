"""Step 02's results, which later steps read only while they still fit the study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.schema.data import Study
from subpheno.schema.errors import InputError
from subpheno.schema.settings import DataFiles
from subpheno.store.cohorts import Loader
from subpheno.store.files import digest, read_json
from subpheno.store.members import Stored, find_members
from subpheno.store.outputs import RESULTS
from subpheno.store.pickles import read_pickle
from subpheno.store.studies import read_study

CLUSTERING = RESULTS / "clustering.json"
VALIDATION = RESULTS / "validation.json"
INTERPRETATION = RESULTS / "interpretation.json"
EXTERNAL = RESULTS / "external"
AGAIN = "Run 02_consensus_clustering.py again."


@dataclass(frozen=True)
class Clustering:
    record: dict[str, Any]
    study: Study
    labels: np.ndarray  # [N] at the chosen k
    members: list[Stored]

    @property
    def k(self) -> int:
        return self.record["k"]

    @property
    def validation_inputs(self) -> str:
        """A hash of all that step 03's findings rest on."""
        columns = self.study.cohort.table.filter(["kdigo_stage", "severity", "site"])
        return digest(self.record["id"], columns)


def member_hashes(members: list[Stored]) -> dict[str, str]:
    return {stored.path.name: stored.digest for stored in members}


def read_clustering(loader: Loader | None) -> Clustering:
    if not CLUSTERING.exists():
        raise InputError(f"{CLUSTERING}: no such file. Run 02_consensus_clustering.py first.")
    record = read_json(CLUSTERING)
    files = DataFiles.from_flags(record["data_files"])
    study, members = read_study(files, loader), find_members()
    if study.id != record["study"]:
        raise InputError(
            f"{CLUSTERING} is stale: {Path(files.input_path, files.filename_data)} or its split "
            "has changed since. Run steps 01 and 02 again."
        )
    if member_hashes(members) != record["members"]:
        raise InputError(f"{CLUSTERING} is stale: representations/ has changed since. {AGAIN}")
    path = RESULTS / f"consensus_cluster_{record['k']}.pkl"
    if not path.exists() or digest(labels := np.array(read_pickle(path))) != record["labels"]:
        raise InputError(f"{path} is missing or was changed. {AGAIN}")
    return Clustering(record, study, labels, members)


def read_validation(clustering: Clustering) -> dict[str, Any] | None:
    if not VALIDATION.exists():
        return None
    findings = read_json(VALIDATION)
    if findings.get("inputs") != clustering.validation_inputs:
        raise InputError(
            f"{VALIDATION} is stale: the groups or the covariates have changed since. Run "
            "03_validate.py again, or delete that file."
        )
    return findings


def read_externals() -> dict[str, dict[str, Any]]:
    """Step 05's records, by cohort name."""
    return {
        path.parent.name: read_json(path) for path in sorted(EXTERNAL.glob("*/comparison.json"))
    }


def read_figure(folder: Path, name: str) -> bytes | None:
    path = folder / "figures" / f"{name}.png"
    return path.read_bytes() if path.exists() else None
