"""What steps 02 and 03 found, read back only while it fits the study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.method.preprocess import LEVEL
from subpheno.patients import has_repeated_stays
from subpheno.settings import DataFiles, Edits
from subpheno.store.code import network_digest, read_network
from subpheno.store.datasets import Loader, read_study
from subpheno.store.files import digest, read_json
from subpheno.store.members import MemberFiles, find_members, shared_record
from subpheno.store.pickles import read_pickle
from subpheno.store.results import CLUSTERING, REFIT_LABELS, RESULTS, VALIDATION
from subpheno.study import Study

AGAIN = "Run 02_consensus_clustering.py again."


@dataclass(frozen=True)
class Clustering:
    record: dict[str, Any]
    study: Study
    labels: np.ndarray  # [N] at the chosen k
    members: list[MemberFiles]

    @property
    def k(self) -> int:
        return self.record["k"]

    @property
    def out_of_bag(self) -> bool:
        """Whether every label comes from networks that never saw that patient's outcome."""
        return self.record.get("out_of_bag", False)

    @property
    def view(self) -> str:
        """The view of the labs that gave the groups, or both by name."""
        return self.record.get("votes_from", [LEVEL])[0]

    @property
    def voting_members(self) -> list[MemberFiles]:
        return [files for files in self.members if files.view in self.view]

    @property
    def validation_inputs(self) -> str:
        """A hash of all that step 03's findings rest on."""
        columns = self.study.cohort.table.filter(["kdigo_stage", "severity", "site"])
        patient = self.study.cohort.patient
        repeats = [patient] if has_repeated_stays(patient) else []
        return digest(self.record["id"], columns, *repeats)


def read_model_settings(clustering: Clustering, edits: Edits) -> Subphenotyper:
    """The estimator that steps 01 and 02 fitted, unfitted. Its network must be the one in use."""
    made, study = shared_record(clustering.members), clustering.study
    network = read_network(edits) if made["model"] else None
    code = network_digest(network)
    if made["model"] != (network and network.digest) or made.get("code", code) != code:
        raise InputError(
            "the members were trained with an edited model.py or networks.py, or the code has "
            "changed since. Restore it or pass --model FILE, or run steps 01 and 02 again."
        )
    model = estimator_for(clustering.members, clustering.record["voting"])
    return model.set_params(network=network, zeros=study.cohort.description.zeros)


def estimator_for(members: list[MemberFiles], voting: dict[str, Any]) -> Subphenotyper:
    """With the settings that `members` were trained with."""
    before_format_2 = {"views": "level", "out_of_bag": 0}
    training = before_format_2 | shared_record(members).get("training", {})
    return Subphenotyper(
        hidden_dims=[files.n for files in members],
        training={name: value for name, value in training.items() if name != "seed"},
        voting={name: value for name, value in voting.items() if name != "seed"},
        random_state=voting["seed"],
    )


def member_hashes(members: list[MemberFiles]) -> dict[str, str]:
    return {files.path.name: files.digest for files in members}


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


def read_refit_labels() -> np.ndarray:
    """[refits, N] everyone's labels in step 03's refits, -1 where they were not sampled."""
    path = RESULTS / REFIT_LABELS
    return read_pickle(path) if path.exists() else np.empty((0, 0), int)
