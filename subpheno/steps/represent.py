"""Step 01: one trained network, and one representation of every patient, per hidden dimension."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from subpheno.data import SYNTHETIC, Study
from subpheno.errors import InputError
from subpheno.method.ensemble import Ensemble
from subpheno.method.preprocess import Scaler
from subpheno.parallel import within_memory
from subpheno.settings import RepresentSettings
from subpheno.store.code import network_digest, read_loader, read_network
from subpheno.store.datasets import read_study
from subpheno.store.files import digest
from subpheno.store.members import (
    REPLACED,
    REPRESENTATIONS,
    make_room,
    still_to_train,
    write_member,
    write_run,
)

log = logging.getLogger(__name__)


def get_representations(settings: RepresentSettings) -> None:
    network = read_network(settings.edits)
    study = read_study(settings.files, read_loader(settings.edits))
    X, synthetic = study.cohort.X, study.cohort.description.synthetic
    if settings.input_dim not in (None, X.shape[2]):
        raise InputError(
            f"--input_dim is {settings.input_dim}, but {settings.files.filename_data} has "
            f"{X.shape[2]} features: X is {X.shape}. Leave the flag out, or check X's layout."
        )
    ensemble = Ensemble.untrained(study, settings.training, network)
    _introduce(study, ensemble.scaler)

    made_by = {
        "training": asdict(settings.training),
        "model": network and network.digest,
        "code": network_digest(network),
    }
    recipe_id = digest(study.id, made_by)
    record = made_by | {
        "recipe_id": recipe_id,
        "study": study.id,
        "data_files": asdict(settings.files),
        "log_path": settings.log_path,
        "synthetic": synthetic,
    }
    wanted = sorted(set(settings.hidden_dims))
    if moved := make_room(recipe_id, wanted):
        log.info(f"Moved {len(moved)} members of other data, settings or code to {REPLACED}/.")
    aurocs, workers = {}, within_memory(settings.workers, len(X))
    while todo := still_to_train(wanted, settings.training):  # again if another call added members
        for member, z, history in ensemble.train(
            study, todo, settings.training, workers, settings.cuda
        ):
            n = member.hidden_dim
            write_run(Path(settings.log_path), n, history, synthetic)
            write_member(
                member, ensemble.scaler, z, record | {"epochs": len(history), "role": todo[n]}
            )
            aurocs[n] = history[-1]["valid/auroc"]
    kept = len(set(wanted) - set(aurocs))
    log.info(f"Trained {len(aurocs)} members and kept {kept} finished ones, in {REPRESENTATIONS}/.")
    if aurocs and np.isfinite(scores := list(aurocs.values())).all():
        log.info(
            f"Validation AUROC in the last epoch: {min(scores):.2f} to {max(scores):.2f}. "
            f"For the curves: tensorboard --logdir {settings.log_path}"
        )


def _introduce(study: Study, scaler: Scaler) -> None:
    cohort = study.cohort
    sizes = ", ".join(f"{len(study.rows(name)):,} {name}" for name in ("train", "valid", "test"))
    log.info(
        f"{len(cohort.X):,} patients ({sizes}), {cohort.X.shape[1]} steps, {cohort.X.shape[2]} "
        "features."
    )
    if cohort.description.synthetic:
        log.info(f"{SYNTHETIC}.")
    if empty := int((~cohort.measured).sum()):
        log.info(f"Patients with no measurement, and so no group: {empty:,}.")
    if unused := [
        name for name, used in zip(cohort.features, scaler.informative, strict=True) if not used
    ]:
        log.info(
            f"Constant or never measured in training patients, so unused: {', '.join(unused)}."
        )
