"""What steps 02 and 03 found, which is read back only while it fits the study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.patients import has_repeated_stays
from subpheno.settings.files import DataFiles, Edits
from subpheno.store import provenance
from subpheno.store.code import network_digest, read_network
from subpheno.store.datasets import Loader, read_study
from subpheno.store.files import digest, read_json
from subpheno.store.members import MemberFiles, find_members, shared_record
from subpheno.store.pickles import read_pickle
from subpheno.store.provenance import Inputs, changed_inputs
from subpheno.store.results import CLUSTERING, OTHER_LABELS, REFIT_LABELS, RESULTS, VALIDATION
from subpheno.store.upgrade import upgrade_clustering, upgrade_validation
from subpheno.study import Study
from subpheno.words import listing

RUN_AGAIN = "Run 02_consensus_clustering.py again."


@dataclass(frozen=True)
class Clustering:
    """The results of step 02, with the study and the members that they belong to."""

    record: dict[str, Any]  # the contents of `clustering.json`
    study: Study
    labels: np.ndarray  # [N] at the chosen k
    members: list[MemberFiles]

    @property
    def k(self) -> int:
        return self.record["k"]

    @property
    def out_of_bag(self) -> bool:
        """Whether every label comes from a model that never saw that patient's outcome."""
        return self.record["out_of_bag"]

    @property
    def views(self) -> list[str]:
        """The views whose members gave the groups."""
        return self.record["votes_from"]["views"]

    @property
    def from_mixtures(self) -> bool:
        """Whether mixtures gave the groups, and not the networks."""
        return self.record["from_mixtures"]

    @property
    def voting_members(self) -> list[MemberFiles]:
        return [files for files in self.members if files.view in self.views]

    @property
    def dataset(self) -> Path:
        """The study's `.pkl` file."""
        files = DataFiles.from_flags(self.record["data_files"])
        return Path(files.input_path, files.filename_data)

    @property
    def validation_inputs(self) -> Inputs:
        """Hash what step 03's findings depend on."""
        cohort = self.study.cohort
        parts = [self.record["id"], cohort.table.filter(["kdigo_stage", "severity", "site"])]
        if has_repeated_stays(cohort.patient):
            parts.append(cohort.patient)
        return {
            provenance.GROUPS: digest(self.record["id"], self.labels),
            provenance.COVARIATES: digest(*parts),
            **provenance.name_inputs(cohort.description),
        }


def read_clustering(loader: Loader | None) -> Clustering:
    """Step 02's results. They are refused if the dataset or the members have changed since."""
    if not CLUSTERING.exists():
        raise InputError(f"{CLUSTERING}: no such file. Run 02_consensus_clustering.py first.")
    record = upgrade_clustering(read_json(CLUSTERING))
    files = DataFiles.from_flags(record["data_files"])
    study = read_study(files, loader)
    members = find_members()
    if changed := changed_inputs(record, provenance.study_inputs(study)):
        raise InputError(
            f"{CLUSTERING} is stale: there has been a change in {listing(changed)} of "
            f"{Path(files.input_path, files.filename_data)}. Run steps 01 and 02 again."
        )
    if changed_inputs(record, member_inputs(members)):
        raise InputError(f"{CLUSTERING} is stale: representations/ has changed since. {RUN_AGAIN}")
    labels = _read_labels(RESULTS / f"consensus_cluster_{record['k']}.pkl", record["labels"])
    return Clustering(record, study, labels, members)


def read_validation(clustering: Clustering) -> dict[str, Any] | None:
    """Step 03's findings, or None if it has not run."""
    if not VALIDATION.exists():
        return None
    findings = upgrade_validation(read_json(VALIDATION))
    if changed := changed_inputs(findings, clustering.validation_inputs):
        raise InputError(
            f"{VALIDATION} is stale: there has been a change in {listing(changed)}. Run "
            "03_validate.py again, or delete that file."
        )
    return findings


def read_other_labels(clustering: Clustering) -> np.ndarray:
    """[N] the labels under the answer that was not chosen, with -1 for those who have none."""
    return _read_labels(RESULTS / OTHER_LABELS, clustering.record["other"]["labels"])


def _read_labels(path: Path, expected_hash: str) -> np.ndarray:
    labels = np.array(read_pickle(path) if path.exists() else [])
    if digest(labels) != expected_hash:
        raise InputError(f"{path} is missing or was changed. {RUN_AGAIN}")
    return labels


def read_refit_labels() -> np.ndarray:
    """[refits, N] everyone's labels in step 03's refits, with -1 where they were not sampled."""
    path = RESULTS / REFIT_LABELS
    return read_pickle(path) if path.exists() else np.empty((0, 0), int)


def unfitted_estimator(clustering: Clustering, edits: Edits) -> Subphenotyper:
    """An estimator with the settings of steps 01 and 02. Their network must be the one in use."""
    record = shared_record(clustering.members)
    network = read_network(edits) if record["model"] else None
    same_model_file = record["model"] == (network.digest if network else None)
    same_code = record["code"] in (None, network_digest(network))
    if not (same_model_file and same_code):
        raise InputError(
            "the networks were trained with an edited model.py or networks.py, or the code has "
            "changed since. Restore it or pass --model FILE, or run steps 01 and 02 again."
        )
    if changed := changed_inputs(clustering.record, provenance.clustering_code()):
        raise InputError(
            f"{CLUSTERING} is stale: {listing(changed)} has changed, so refits would use another "
            "method. Run steps 01 and 02 again."
        )
    model = estimator_for(clustering.members, clustering.record["voting"])
    return model.set_params(network=network, zeros=clustering.study.cohort.description.zeros)


def estimator_for(members: list[MemberFiles], voting: dict[str, Any]) -> Subphenotyper:
    """An estimator with the settings that `members` were trained with."""
    trained = [files for files in members if files.record]
    training = shared_record(members).get("training", {})
    return Subphenotyper(
        hidden_dims=[files.hidden_dim for files in trained] or None,
        training={name: value for name, value in training.items() if name != "seed"},
        voting={name: value for name, value in voting.items() if name != "seed"},
        random_state=voting["seed"],
    )


def member_inputs(members: list[MemberFiles]) -> Inputs:
    """Hash the representations together."""
    return {provenance.MEMBERS: digest(member_hashes(members))}


def member_hashes(members: list[MemberFiles]) -> dict[str, str]:
    """By file name, a hash of each representation."""
    return {files.path.name: files.digest for files in members}
