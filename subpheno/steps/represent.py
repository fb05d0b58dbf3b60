"""Step 01: one trained network, and one representation of every patient, per hidden dimension."""

import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np

from subpheno.data import SYNTHETIC
from subpheno.errors import InputError
from subpheno.method.ensemble import Ensemble
from subpheno.method.preprocess import Scaler
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import leaking_features
from subpheno.outcomes.binary import Binary
from subpheno.parallel import within_memory
from subpheno.sampling import MAX_EVALUATED, sample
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
from subpheno.store.results import running
from subpheno.study import Study

log = logging.getLogger(__name__)


@running("01")
def get_representations(settings: RepresentSettings) -> None:
    network = read_network(settings.edits)
    study = read_study(settings.files, read_loader(settings.edits))
    X, synthetic = study.cohort.X, study.cohort.description.synthetic
    if settings.input_dim not in (None, X.shape[2]):
        raise InputError(
            f"--input_dim is {settings.input_dim}, but {settings.files.filename_data} has "
            f"{X.shape[2]} features: X is {X.shape}. Leave the flag out, or check X's layout."
        )
    accepted = _giveaways(study, settings)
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
        "giveaways": accepted,
    }
    wanted = sorted(set(settings.hidden_dims))
    if moved := make_room(recipe_id, wanted):
        log.info(f"Moved {len(moved)} members of other data, settings or code to {REPLACED}/.")
    accuracies, workers = {}, within_memory(settings.workers, len(X))
    while todo := still_to_train(wanted, settings.training):  # again if another call added members
        for member, z, history in ensemble.train(
            study, todo, settings.training, workers, settings.cuda
        ):
            n = member.hidden_dim
            write_run(Path(settings.log_path), n, history, synthetic)
            write_member(
                member,
                ensemble.scaler,
                z,
                record | {"epochs": history[-1]["epoch"], "role": todo[n]},
            )
            accuracies[n] = history[-1].get(f"valid/{study.supervision.key}", np.nan)
    kept = len(set(wanted) - set(accuracies))
    log.info(
        f"Trained {len(accuracies)} members and kept {kept} finished ones, in {REPRESENTATIONS}/."
    )
    if accuracies and np.isfinite(scores := list(accuracies.values())).all():
        log.info(
            f"Validation {wording_of(study.supervision).measure} in the last epoch: {min(scores):.2f} to "
            f"{max(scores):.2f}. For the curves: tensorboard --logdir {settings.log_path}"
        )


def _giveaways(study: Study, settings: RepresentSettings) -> list[str]:
    """Refuse features that tell the outcome or the treatment. Returns those that were accepted."""
    rows, cohort = sample(study.development, MAX_EVALUATED), study.cohort
    accepted, told = {name.casefold() for name in settings.accept_feature}, {}
    told["the outcome"] = rows, study.outcome[rows]
    if "treatment" in cohort.table and len(
        rows := rows[cohort.table["treatment"].notna().to_numpy()[rows]]
    ):
        arms = cohort.table["treatment"].iloc[rows]
        told["the treatment"] = rows, Binary((arms == arms.mode().iloc[0]).to_numpy(int))
    everything: list[str] = []
    for what, (rows, outcome) in told.items():
        found = {
            cohort.features[f]: a for f, a in leaking_features(cohort.X[rows], outcome).items()
        }
        if names := [name for name in found if name.casefold() not in accepted]:
            raise InputError(
                f"{Path(settings.files.input_path, settings.files.filename_data)}: {names[0]} "
                f"alone all but gives {what} away ({wording_of(outcome).measure} {found[names[0]]:.2f}), so it "
                "may record it or follow from it. Leave it out of X or, if it was truly known in "
                f"the window, pass --accept_feature {' '.join(map(repr, names))}."
            )
        everything += found
    return everything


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
            "Constant or unmeasured in all but a few training patients, so unused: "
            f"{', '.join(unused)}."
        )
