"""`results/`: a step's files, published together, and read back only while they fit the study.

They are written to a hidden folder and renamed into place, and the step's record comes last. So a
record vouches for every file that it lists, and a run that fails leaves the last results as they
were.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from subpheno.errors import InputError
from subpheno.method.estimator import Subphenotyper
from subpheno.method.preprocess import LEVEL
from subpheno.method.study import Study
from subpheno.settings import DataFiles, Edits
from subpheno.store.code import network_digest, read_network
from subpheno.store.datasets import Loader, read_study
from subpheno.store.files import (
    digest,
    lock,
    read_json,
    versions,
    write_bytes,
    write_csv,
    write_json,
)
from subpheno.store.members import MemberFiles, find_members, shared_record
from subpheno.store.pickles import read_pickle

RESULTS = Path("results")
CLUSTERING = RESULTS / "clustering.json"
VALIDATION = RESULTS / "validation.json"
INTERPRETATION = RESULTS / "interpretation.json"
REPORT = RESULTS / "report.json"
REFIT_LABELS = "refit_labels.pkl"
EXTERNAL = RESULTS / "external"
RUNNING = RESULTS / ".running"
SIDE_BY_SIDE = [{"01"}, {"05"}, {"01", "05"}, {"03", "05"}]  # steps that may overlap
AGAIN = "Run 02_consensus_clustering.py again."


class Outputs:
    """One run's files. `record` is saved with them, and takes its settings and input hashes."""

    def __init__(self, staging: Path, synthetic: bool) -> None:
        self.staging, self.synthetic = staging, synthetic
        self.record: dict[str, Any] = {"synthetic": synthetic}

    def path(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        return self.staging / name

    def carry_over(self, record: Path) -> dict[str, Any]:
        """Start from the files of the run in `record`, which is returned."""
        content = read_json(record)
        for name in content["files"]:
            self.path(name).parent.mkdir(exist_ok=True)
            shutil.copyfile(record.parent / name, self.path(name))
        return content

    def table(self, name: str, table: pd.DataFrame) -> None:
        write_csv(self.path(name), table.assign(synthetic=True) if self.synthetic else table)

    def figure(self, name: str, png: bytes, pdf: bytes, numbers: pd.DataFrame) -> None:
        write_bytes(self.path(f"figures/{name}.png"), png)
        write_bytes(self.path(f"figures/{name}.pdf"), pdf)
        self.table(f"tables/{name}.csv", numbers)


@contextmanager
def publishing(record: Path, synthetic: bool, outdates: tuple[Path, ...] = ()) -> Iterator[Outputs]:
    """Replace the files listed in `record` with a new run's, which go in the record's folder.

    If the new record's `id` differs from the old one's, the runs recorded in `outdates` go too.
    """
    folder = record.parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        outputs = Outputs(Path(name), synthetic)
        yield outputs
        staged = sorted(path for path in outputs.staging.rglob("*") if path.is_file())
        files = [path.relative_to(outputs.staging).as_posix() for path in staged]
        content = outputs.record | {"versions": versions(), "files": files}
        write_json(outputs.path(record.name), content)
        with lock(folder):
            same = record.exists() and read_json(record).get("id") == content.get("id")
            for old in (record,) if same else (*outdates, record):
                _withdraw(old)
            for file in (*files, record.name):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                outputs.path(file).replace(folder / file)


def _withdraw(record: Path) -> None:
    if not record.exists():
        return
    folder, files = record.parent.resolve(), read_json(record).get("files", [])
    record.unlink()
    for file in files:
        if (path := (folder / file).resolve()).is_relative_to(folder):
            path.unlink(missing_ok=True)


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
        repeats = [patient] if patient.max() + 1 < len(patient) else []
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


def read_externals() -> dict[str, dict[str, Any]]:
    """Step 05's records, by cohort name."""
    return {
        path.parent.name: read_json(path) for path in sorted(EXTERNAL.glob("*/comparison.json"))
    }


@contextmanager
def running(step: str) -> Iterator[None]:
    """Refuse to overlap a step whose files this one reads or replaces.

    Each running step holds a lock, which the system frees however its process ends.
    """
    own = FileLock(RUNNING / f"{step}-{uuid.uuid4().hex}")
    with lock(RUNNING):
        for path in RUNNING.glob("0*"):
            try:
                with FileLock(path, blocking=False):
                    path.unlink(missing_ok=True)
            except Timeout:
                if {step, other := path.name[:2]} not in SIDE_BY_SIDE:
                    raise InputError(
                        f"step {other} is still running in this study, and step {step} would mix "
                        "old results with new. Wait for it to end, or stop it."
                    ) from None
        own.acquire()
    try:
        yield
    finally:
        own.release()


def read_refit_labels() -> np.ndarray:
    """[refits, N] everyone's labels in step 03's refits, -1 where they were not sampled."""
    path = RESULTS / REFIT_LABELS
    return read_pickle(path) if path.exists() else np.empty((0, 0), int)
