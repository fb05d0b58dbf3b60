"""The results of step 05: where each cohort's are kept, and whether they are still current."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.patients import fingerprints
from subpheno.settings.files import DataFiles
from subpheno.store import provenance
from subpheno.store.datasets import Loader, read_description, read_study
from subpheno.store.files import digest, read_json
from subpheno.store.provenance import Inputs, changed_inputs
from subpheno.store.results import CLUSTERING, EXTERNAL, RESULTS
from subpheno.store.upgrade import upgrade_clustering, upgrade_external
from subpheno.words import listing

RECORD = "comparison.json"
STUDY_MODEL = RESULTS / "model"


def read_externals() -> dict[str, dict[str, Any]]:
    """Read the records of step 05, by the name of the cohort."""
    paths = sorted(EXTERNAL.glob(f"*/{RECORD}"))
    return {path.parent.name: upgrade_external(read_json(path)) for path in paths}


def relative_name(path: Path) -> str:
    """Write a file's path from the study's folder, so that no record names the user's folders."""
    try:
        return Path(os.path.relpath(path.resolve())).as_posix()
    except ValueError:  # On Windows it may be on another drive.
        return path.resolve().as_posix()


def external_name(path: Path) -> str:
    """Name a cohort after its file, and after its folders too if another file has that name."""
    file_of = {name: record["file"] for name, record in read_externals().items()}
    file = relative_name(path)
    parts = [*path.resolve().parent.parts[1:], path.stem]
    for n_parts in range(1, len(parts) + 1):
        name = "_".join(parts[-n_parts:])
        if file_of.get(name) in (None, file):
            return name
    return f"{path.stem}_{digest(file)[:6]}"


def external_inputs(model_id: str, model_folder: Path, path: Path | None) -> Inputs:
    """Hash what the comparison of a cohort with a frozen model depends on."""
    inputs = {provenance.GROUPS: model_id}
    if (model_folder / "model.json").exists():
        content = read_json(model_folder / "model.json")
        inputs[provenance.MODEL] = digest(content["description"], content.get("covariates"))
    return inputs | (provenance.dataset_inputs(path) if path else {})


def outdated_inputs(record: dict[str, Any], model_id: str) -> list[str]:
    """List what has changed since step 05 wrote a record, for the study's current groups."""
    path = Path(record["file"]) if record["file"] else None
    return changed_inputs(record, external_inputs(model_id, STUDY_MODEL, path)) or _renamed()


def _renamed() -> list[str]:
    """List the names as changed if the study's frozen model still has the earlier ones."""
    record = upgrade_clustering(read_json(CLUSTERING))
    files = DataFiles.from_flags(record["data_files"])
    description = read_description(Path(files.input_path, files.filename_data))
    return changed_inputs(record, provenance.name_inputs(description))


def _is_model_of_study(model_id: str) -> bool:
    return CLUSTERING.exists() and read_json(CLUSTERING).get("id") == model_id


def check_model_is_current(model_id: str, model_folder: Path) -> None:
    """Refuse the study's own frozen model if its features have been renamed since it was saved."""
    if model_folder.resolve() != STUDY_MODEL.resolve() or not _is_model_of_study(model_id):
        return
    files = DataFiles.from_flags(read_json(CLUSTERING)["data_files"])
    if Path(files.input_path, files.filename_data).exists() and (changed := _renamed()):
        raise InputError(
            f"{model_folder} is out of date, because {listing(changed)} have changed. Run "
            "02_consensus_clustering.py again."
        )


def development_fingerprints(model_id: str, loader: Loader | None) -> np.ndarray:
    """Return the `fingerprints` of the patients whom a model was fitted on, if they are here."""
    if not _is_model_of_study(model_id):
        return np.empty(0, np.uint64)
    try:
        study = read_study(DataFiles.from_flags(read_json(CLUSTERING)["data_files"]), loader)
    except InputError:  # The dataset has been moved, or `utils.py` now reads another kind of file.
        return np.empty(0, np.uint64)
    return fingerprints(study.cohort.X)[study.development]
