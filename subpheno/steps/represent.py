"""Step 01: for each hidden dimension, a trained network and its representation of every patient."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.cohort.checks import check_saved_cohort
from subpheno.data import SPLITS, SYNTHETIC
from subpheno.errors import InputError
from subpheno.method.ensemble import train_members
from subpheno.method.members import Network
from subpheno.method.preprocess import Scaler, fit_scaler, with_usable_views
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import leaking_features
from subpheno.outcomes.base import Outcome
from subpheno.outcomes.binary import Binary
from subpheno.parallel import within_memory
from subpheno.sampling import MAX_EVALUATED, sample
from subpheno.settings.fitting import RepresentSettings
from subpheno.store.code import network_digest, read_loader, read_network
from subpheno.store.datasets import read_study
from subpheno.store.files import digest
from subpheno.store.members import REPRESENTATIONS, write_member
from subpheno.store.plan import REPLACED, start_plan, still_to_train
from subpheno.store.provenance import SETTINGS, preprocessing_probe, study_inputs, training_code
from subpheno.store.results import running
from subpheno.store.runs import write_run
from subpheno.study import Study
from subpheno.words import format_count

log = logging.getLogger(__name__)


@running("01")
def get_representations(settings: RepresentSettings) -> None:
    """Train the members that are asked for and are not finished yet."""
    network = read_network(settings.edits)
    study = read_study(settings.files, read_loader(settings.edits))
    dataset = Path(settings.files.input_path, settings.files.filename_data)
    check_saved_cohort(study.cohort, study.outcome, dataset)
    shape = study.cohort.X.shape
    if settings.input_dim not in (None, shape[2]):
        raise InputError(
            f"--input_dim is {settings.input_dim}, but {settings.files.filename_data} has "
            f"{shape[2]} features: X is {shape}. Leave the flag out, or check X's layout."
        )
    accepted_leakage = _check_leakage(study, settings)
    scaler = fit_scaler(study, settings.training)
    settings = replace(settings, training=with_usable_views(settings.training, scaler))
    _log_study(study, scaler)

    recipe = {
        "training": asdict(settings.training),
        "model": network.digest if network else None,
        "code": network_digest(network),
    }
    depends_on = study_inputs(study) | training_code() | {SETTINGS: digest(recipe)}
    recipe_id = digest(depends_on)
    record = recipe | {
        "recipe_id": recipe_id,
        "depends_on": depends_on,
        "preprocessing_probe": preprocessing_probe(scaler),
        "study": study.id,
        "data_files": asdict(settings.files),
        "log_path": settings.log_path,
        "synthetic": study.cohort.description.synthetic,
        "accepted_leakage": accepted_leakage,
    }
    moved = start_plan(recipe_id, list(settings.hidden_dims))
    if moved:
        log.info(
            f"Moved {format_count(len(moved), 'network')} to {REPLACED}/, because the data, the "
            "settings or the code have changed."
        )
    scores = _train_and_save(study, scaler, network, record, settings)

    n_kept = len(set(settings.hidden_dims) - set(scores))
    kept = f" and kept {n_kept} from an earlier run" if n_kept else ""
    log.info(f"Trained {format_count(len(scores), 'network')}{kept}. See {REPRESENTATIONS}/.")
    values = list(scores.values())
    if values and np.isfinite(values).all():
        log.info(
            f"Validation {wording_of(study.supervision).measure} in the last epoch: "
            f"{min(values):.2f} to {max(values):.2f}. For the curves: tensorboard --logdir "
            f"{settings.log_path}"
        )


def _train_and_save(
    study: Study,
    scaler: Scaler,
    network: Network | None,
    record: dict[str, Any],
    settings: RepresentSettings,
) -> dict[int, float]:
    """Returns the last validation AUROC or C-index of each member that was trained."""
    training = settings.training
    workers = within_memory(settings.workers, len(study))
    scores = {}
    # The plan is read again afterwards, since a concurrent call may have added members.
    while configs := still_to_train(list(settings.hidden_dims), training):
        by_size = {config.hidden_dim: config for config in configs}
        results = train_members(study, scaler, configs, training, network, workers, settings.cuda)
        for member, representation, history in results:
            n = member.hidden_dim
            write_run(Path(settings.log_path), n, history, record["synthetic"])
            details = by_size[n]._asdict()
            details |= {"epochs": history[-1]["epoch"], "patch_size": member.patch_size}
            write_member(member, scaler, representation, record | details)
            scores[n] = history[-1].get(f"valid/{study.supervision.key}", np.nan)
    return scores


def _check_leakage(study: Study, settings: RepresentSettings) -> list[str]:
    """Refuse features that reveal the outcome or the treatment. Returns those that are accepted."""
    rows = sample(study.development, MAX_EVALUATED)
    accepted = _accepted_leakage(study, rows, study.outcome[rows], "the outcome", settings)
    if "treatment" in study.cohort.table:
        arms = study.cohort.table["treatment"].iloc[rows]
        has_arm = arms.notna().to_numpy()
        if has_arm.any():
            in_largest_arm = Binary((arms[has_arm] == arms.mode().iloc[0]).to_numpy(int))
            accepted += _accepted_leakage(
                study, rows[has_arm], in_largest_arm, "the treatment", settings
            )
    return accepted


def _accepted_leakage(
    study: Study, rows: np.ndarray, target: Outcome, target_name: str, settings: RepresentSettings
) -> list[str]:
    by_index = leaking_features(study.cohort.X[rows], target)
    leaking = {study.cohort.features[f]: score for f, score in by_index.items()}
    accepted = {name.casefold() for name in settings.accept_feature}
    refused = [name for name in leaking if name.casefold() not in accepted]
    if refused:
        path = Path(settings.files.input_path, settings.files.filename_data)
        score = f"{wording_of(target).measure} {leaking[refused[0]]:.2f}"
        raise InputError(
            f"{path}: {refused[0]} alone predicts {target_name} almost perfectly ({score}), which "
            "suggests target leakage. Leave it out of X or, if it was truly known within the "
            f"window, pass --accept_feature {' '.join(map(repr, refused))}."
        )
    return list(leaking)


def _log_study(study: Study, scaler: Scaler) -> None:
    cohort = study.cohort
    n_patients, n_steps, n_features = cohort.X.shape
    sizes = ", ".join(f"{len(study.rows(split)):,} {split}" for split in SPLITS)
    log.info(
        f"The dataset has {n_patients:,} patients ({sizes}), {format_count(n_steps, 'time step')} "
        f"and {format_count(n_features, 'feature')}."
    )
    if cohort.description.synthetic:
        log.info(f"{SYNTHETIC}.")
    if not cohort.measured.all():
        log.info(f"Patients with no measurement, and so no group: {(~cohort.measured).sum():,}.")
    unused = [cohort.features[f] for f in np.flatnonzero(~scaler.informative)]
    if unused:
        log.info(
            "These features are not used, because they vary in fewer than 10 patients: "
            f"{', '.join(unused)}."
        )
