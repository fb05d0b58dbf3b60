"""Step 02: from representations to subphenotypes, and the frozen model."""

import logging
import textwrap
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from subpheno.analysis.clustering.agreement import consensus_statistics, matrix_drawing
from subpheno.analysis.clustering.embedding import representations_drawing
from subpheno.analysis.interpretation.profile import cohort_profile
from subpheno.assignment.table import labels_of, probability_table
from subpheno.checks import check_parameters, range_of_k
from subpheno.choice import KIND_NAMES
from subpheno.data import SYNTHETIC
from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper
from subpheno.method.consensus import similarity_matrix
from subpheno.method.solution import nearest_allowed
from subpheno.method.spaces import DevelopmentSet
from subpheno.outcome_wording import wording_of
from subpheno.parallel import within_memory
from subpheno.parameters import Workers
from subpheno.report.style import start_drawing
from subpheno.report.terminal import log_groups
from subpheno.settings.files import DataFiles
from subpheno.settings.fitting import ClusterSettings
from subpheno.store.clustering import estimator_for, member_hashes, member_inputs
from subpheno.store.code import read_loader, read_network
from subpheno.store.datasets import read_study
from subpheno.store.files import FORMAT, digest, versions, write_csv
from subpheno.store.fits import pack_fit, read_fit
from subpheno.store.members import (
    MemberFiles,
    Representations,
    check_members,
    find_members,
    read_ensemble,
    shared_record,
)
from subpheno.store.models import FrozenModel
from subpheno.store.pickles import write_pickle
from subpheno.store.plan import check_finished
from subpheno.store.provenance import SETTINGS, clustering_code, name_inputs, study_inputs
from subpheno.store.results import (
    CLUSTERING,
    INTERPRETATION,
    OTHER_LABELS,
    REPORT,
    VALIDATION,
    Outputs,
    publishing,
    running,
)
from subpheno.study import Study

log = logging.getLogger(__name__)
MAX_MATRIX_PATIENTS = 16_000  # which takes 1 GB for each k
SELECTION_COLUMNS = ["k", "area", "delta_area", "pac", "mean_consensus"]
IN_BAG_NOTE = (
    "Outcomes are shown for test patients only, because the networks that assigned the development "
    "patients may have been trained on their outcomes. To use every patient, train four or more "
    "networks with the default settings of step 01."
)


@running("02")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def consensus_clustering(settings: ClusterSettings) -> None:
    """Fit the consensus, or take up the last fit if only `--k` differs, and save its results."""
    members, files, study = _read(settings)
    description = study.cohort.description
    representations = Representations(members, study)
    network = read_network(settings.edits) if shared_record(members).get("model") else None
    ensemble = read_ensemble(members, network)
    out_of_bag = ensemble.out_of_bag(representations) if ensemble else {}
    model = _estimator(members, study, settings)
    parameters = check_parameters(model.get_params())

    # Everything but the choice of k follows from these, so a fit with the same is not repeated.
    ks = range_of_k(parameters, study, len(members))
    fit_settings = digest(asdict(settings.voting), settings.groups, ks, description.zeros)
    inputs = study_inputs(study) | member_inputs(members) | clustering_code()
    inputs[SETTINGS] = fit_settings
    depends_on = inputs | name_inputs(description)
    fit_id = digest(depends_on, asdict(description), study.cohort.table, versions())
    earlier = None if settings.save_matrix else read_fit(fit_id, settings.k)
    if earlier:
        model, labels = earlier
        fitted = {n: z[study.fitted] for n, z in representations.items()}
        model.change_k(settings.k, study, representations, out_of_bag, labels)
        workers = Workers(n_jobs=1)  # two figures are not worth starting any
    else:
        sizes = ", ".join(map(str, representations))
        log.info(textwrap.fill(f"Clustering {len(members)} representations: {sizes}.", 100))
        patients = DevelopmentSet.of(study, study.fitted, ensemble, representations)
        fitted = patients.representations
        model.fit_consensus(study, patients, ensemble, representations, parameters)
        workers = within_memory(settings.workers, len(study), limit=2)

    model_id = digest(inputs, model.n_clusters_)
    foreign = [member.path.name for member in members if member.record is None]
    outdated = (REPORT, INTERPRETATION, VALIDATION)
    with publishing(CLUSTERING, description.synthetic, outdated) as outputs:
        drawings = [representations_drawing(model, study, fitted)]
        pictured_ks = ks if settings.save_matrix else [model.n_clusters_]
        drawings += [matrix_drawing(model, study, k) for k in pictured_ks]
        if earlier:
            last_record = outputs.carry_over(CLUSTERING, except_for="consensus_matrix_*")
            selection = pd.DataFrame(last_record["selection"])
        else:
            selection, more_drawings = consensus_statistics(model, study, workers)
            drawings += more_drawings
        finish_drawing = start_drawing(outputs, drawings, workers)
        if not earlier:
            model.calibrate(study, patients)
        outputs.record |= {
            "format": FORMAT,
            "id": model_id,
            "depends_on": depends_on,
            **_findings(model),
            "other": _other_answer(model, bool(out_of_bag) or not study.supervision.present),
            "groups": settings.groups,
            "voting": asdict(settings.voting),
            "data_files": asdict(files),
            "study": study.id,
            "members": member_hashes(members),
            "foreign": foreign,
            "selection": selection[SELECTION_COLUMNS].to_dict("list"),
            "fit": pack_fit(fit_id, model),
        }
        _save_tables(outputs, model, study, selection)
        _save_labels(outputs, model, settings.save_matrix)
        if not foreign:
            frozen = FrozenModel.of(model, description, model_id)
            replace(frozen, covariates=cohort_profile(study.cohort)).save(outputs.path("model"))
        finish_drawing()
    _log_results(model, study, foreign)


def _read(settings: ClusterSettings) -> tuple[list[MemberFiles], DataFiles, Study]:
    """The dataset is the one that step 01 was told of, except where this call says otherwise."""
    if settings.k_min > settings.k_max:
        raise InputError(f"--k_min is {settings.k_min}, above --k_max, which is {settings.k_max}.")
    check_finished()
    members = find_members()
    if not members:
        raise InputError(
            "representations/ holds no rep_<n>.pkl. Run 01_get_representations.sh first."
        )
    typed = dict(asdict(settings.files).items() - asdict(DataFiles()).items())
    files = DataFiles.from_flags(shared_record(members).get("data_files", {}) | typed)
    study = read_study(files, read_loader(settings.edits))
    check_members(members, study)
    if settings.save_matrix and len(study) > MAX_MATRIX_PATIENTS:
        raise InputError(
            f"--save_matrix would take {4e-9 * len(study) ** 2:,.1f} GB for each k, and its limit "
            f"is {MAX_MATRIX_PATIENTS:,} patients. Leave it out: nothing else needs the matrix."
        )
    return members, files, study


def _estimator(
    members: list[MemberFiles], study: Study, settings: ClusterSettings
) -> Subphenotyper:
    return estimator_for(members, asdict(settings.voting)).set_params(
        n_clusters=settings.k,
        kind=settings.groups,
        k_min=settings.k_min,
        k_max=settings.k_max,
        outcome_type=None if study.supervision.present else "none",
        n_jobs=settings.workers.n_jobs or 1,
        scheduler=settings.workers.scheduler,
    )


def _findings(model: Subphenotyper) -> dict[str, Any]:
    """What `clustering.json` says about the groups."""
    ks = model.consensus_.ks
    choice = model.choice_
    mixtures = choice.mixtures.by_k.reset_index().to_dict("records") if choice.mixtures else []
    return {
        "k": model.n_clusters_,
        "kind": choice.kind,
        "reason": choice.reason_for(model.n_clusters),
        "natural_clusters": choice.natural,
        "from_mixtures": choice.evidence.source.is_mixture,
        "votes_from": choice.evidence.source._asdict(),
        "votes": choice.evidence.n_votes,
        "out_of_bag": model.out_of_bag_,
        "ks": ks,
        "sizes": {k: model.assignments_[f"k{k}"].value_counts(sort=False).tolist() for k in ks},
        "fitted_patients": choice.evidence.n_patients,
        "mixtures": mixtures,
        "labels": digest(model.labels_),
    }


def _other_answer(model: Subphenotyper, networks_out_of_bag: bool) -> dict[str, Any] | None:
    """What `clustering.json` says about the answer that was not chosen."""
    other = model.choice_.other
    if other is None:
        return None
    return {
        "kind": other.kind,
        "k": nearest_allowed(other.n_groups, model.consensus_.ks),
        "supported": other.supported,
        "from_mixtures": other.source.is_mixture,
        "votes_from": other.source._asdict(),
        "out_of_bag": other.source.is_mixture or networks_out_of_bag,
        "labels": digest(model.other_labels_),
    }


def _save_tables(
    outputs: Outputs, model: Subphenotyper, study: Study, selection: pd.DataFrame
) -> None:
    is_chosen = selection["k"] == model.n_clusters_
    write_csv(
        outputs.path("k_selection.csv"), selection[SELECTION_COLUMNS].assign(chosen=is_chosen)
    )
    patients = study.cohort.table[["id"]].assign(split=study.split)
    write_csv(outputs.path("assignments.csv"), patients.join(model.assignments_))
    if model.choice_.evidence.source.is_mixture:
        posteriors = probability_table(model.placement_.scores, study.cohort.measured)
        write_csv(outputs.path("probabilities.csv"), patients[["id"]].join(posteriors))
    outputs.table("tables/groups.csv", model.groups_)


def _save_labels(outputs: Outputs, model: Subphenotyper, with_matrix: bool) -> None:
    if model.other_labels_ is not None:
        write_pickle(outputs.path(OTHER_LABELS), model.other_labels_)
    for k in model.consensus_.ks:
        labels = labels_of(model.assignments_[f"k{k}"])
        write_pickle(outputs.path(f"consensus_cluster_{k}.pkl"), labels)
        if with_matrix:
            matrix = similarity_matrix(model.votes_[k])
            matrix[labels < 0] = np.nan
            matrix[:, labels < 0] = np.nan
            write_pickle(outputs.path(f"m_{k}.pkl"), matrix)


def _log_results(model: Subphenotyper, study: Study, foreign: list[str]) -> None:
    log.info("Wrote results/assignments.csv and results/figures/.\n")
    choice = model.choice_
    reason = choice.reason_for(model.n_clusters)
    k = model.n_clusters_
    log.info(textwrap.fill(f"The result is {k} {choice.name_of(k)}. {reason}.", 100))
    if other := choice.other:
        other_k = nearest_allowed(other.n_groups, model.consensus_.ks)
        log.info(
            f"The report compares them with the alternative of {other_k} {KIND_NAMES[other.kind]}."
        )
    if foreign:
        log.info(
            f"{', '.join(foreign)} came from other software. So there is no frozen model, and "
            "nothing shows that test patients were unseen in training."
        )
    if model.out_of_bag_:
        log_groups(model.groups_, study.outcome, "all patients")
    else:
        log.info(textwrap.fill(IN_BAG_NOTE, 100))
        log_groups(model.groups_, study.outcome, "test patients")
    if caveat := wording_of(study.outcome).caveat(study.cohort):
        log.info(textwrap.fill(caveat, 100))
    if study.cohort.description.synthetic:
        log.info(f"{SYNTHETIC}.")
