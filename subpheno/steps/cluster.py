"""Step 02: representations to subphenotypes, and the frozen model."""

import logging
import textwrap
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from subpheno.analysis.clustering.agreement import agreement
from subpheno.analysis.clustering.embedding import representations_drawing
from subpheno.analysis.interpretation.profile import cohort_profile
from subpheno.data import SYNTHETIC
from subpheno.errors import InputError
from subpheno.estimator import Subphenotyper, range_of_k
from subpheno.method.consensus import labels_of, similarity
from subpheno.outcome_wording import wording_of
from subpheno.parallel import within_memory
from subpheno.report.style import start_drawing
from subpheno.report.terminal import log_groups
from subpheno.sampling import MAX_FITTED
from subpheno.settings import ClusterSettings, DataFiles, Workers
from subpheno.store.clustering import estimator_for, member_hashes
from subpheno.store.code import read_loader, read_network
from subpheno.store.datasets import read_study
from subpheno.store.files import digest, versions, write_csv
from subpheno.store.fits import pack_fit, read_fit
from subpheno.store.members import (
    MemberFiles,
    Representations,
    check_finished,
    check_members,
    find_members,
    read_ensemble,
    shared_record,
)
from subpheno.store.models import FrozenModel
from subpheno.store.pickles import write_pickle
from subpheno.store.results import (
    CLUSTERING,
    INTERPRETATION,
    REPORT,
    VALIDATION,
    Outputs,
    publishing,
    running,
)
from subpheno.study import Study

log = logging.getLogger(__name__)
MAX_MATRIX = 16_000  # patients: 1 GB for each k
IN_BAG = (
    "Development patients' labels come from networks that may have seen their outcomes, so "
    "outcomes are shown for test patients alone. To use every patient, train four or more members "
    "with step 01's default recipe, and no others."
)
SELECTION_COLUMNS = ["k", "area", "delta_area", "pac", "mean_consensus"]


@running("02")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def consensus_clustering(settings: ClusterSettings) -> None:
    found, files, study = _read(settings)
    representations, about, hashes = (
        Representations(found, study),
        study.cohort.description,
        member_hashes(found),
    )
    network = read_network(settings.edits) if shared_record(found).get("model") else None
    ensemble, ks = read_ensemble(found, network), range_of_k(settings, study, len(found))
    grounds = [study.id, hashes, asdict(settings.voting), ks]
    # All but the choice of k follows from these, so a run that had the same is not repeated.
    fit_id = digest(*grounds, study.cohort.patient, about.zeros, about.synthetic, versions())
    earlier = None if settings.save_matrix else read_fit(fit_id, settings.k)
    if earlier:
        model, labels, choice = earlier
        k, reason = choice.settled(settings.k)
        model.n_clusters, model.consensus_ = settings.k, replace(model.consensus_, k=k)
        model.report_on(study, labels)
    else:
        log.info(f"Clustering {len(found)} representations: {', '.join(str(f.n) for f in found)}.")
        model = _estimator(found, study, settings).fit_consensus(study, ensemble, representations)
        k, reason = (choice := model.choice_).settled(settings.k)

    foreign, identity = [f.path.name for f in found if f.record is None], digest(*grounds, k)
    workers = Workers(n_jobs=1) if earlier else within_memory(settings.workers, len(study), most=2)
    outdated = (REPORT, INTERPRETATION, VALIDATION)
    with publishing(CLUSTERING, about.synthetic, outdated) as outputs:
        drawings = [representations_drawing(model, study, representations)]
        if earlier:
            selection = pd.DataFrame(outputs.carry_over(CLUSTERING)["selection"])
        else:
            selection, others = agreement(model, study, workers)
            drawings += others
        drawn = start_drawing(outputs, drawings, workers)
        model.calibrate(study, ensemble, representations)
        outputs.record |= {
            "id": identity,
            "k": k,
            "reason": reason,
            "natural_clusters": choice.natural,
            "votes_from": choice.sources[k],
            "out_of_bag": model.out_of_bag_,
            "ks": ks,
            "sizes": {n: model.assignments_[f"k{n}"].value_counts(sort=False).tolist() for n in ks},
            "voting": asdict(settings.voting),
            "fitted_patients": min(len(study.development), MAX_FITTED),
            "data_files": asdict(files),
            "study": study.id,
            "members": hashes,
            "foreign": foreign,
            "labels": digest(model.labels_),
            "selection": selection[SELECTION_COLUMNS].to_dict("list"),
            "fit": pack_fit(fit_id, model, choice),
        }
        write_csv(
            outputs.path("k_selection.csv"),
            selection[SELECTION_COLUMNS].assign(chosen=selection["k"] == k),
        )
        _save(outputs, model, study, settings.save_matrix)
        if not foreign:
            frozen = FrozenModel.of(model, about, identity)
            replace(frozen, covariates=cohort_profile(study.cohort)).save(outputs.path("model"))
        drawn()
    log.info(f"Wrote results/assignments.csv and results/figures/.\n\nk = {k}: {reason}.")
    _summarise(model, study, foreign)


def _estimator(found: list[MemberFiles], study: Study, settings: ClusterSettings) -> Subphenotyper:
    return estimator_for(found, asdict(settings.voting)).set_params(
        n_clusters=settings.k,
        k_min=settings.k_min,
        k_max=settings.k_max,
        outcome_type=None if study.supervision.present else "none",
        **asdict(settings.workers),
    )


def _summarise(model: Subphenotyper, study: Study, foreign: list[str]) -> None:
    if foreign:
        log.info(
            f"{', '.join(foreign)} came from other software. So there is no frozen model, and "
            "nothing shows that test patients were unseen in training."
        )
    if not model.out_of_bag_:
        log.info(textwrap.fill(IN_BAG, 100))
    log_groups(
        model.groups_, study.outcome, "all patients" if model.out_of_bag_ else "test patients"
    )
    synthetic = f"{SYNTHETIC}." * study.cohort.description.synthetic
    for remark in filter(None, [wording_of(study.outcome).caveat(study.cohort), synthetic]):
        log.info(textwrap.fill(remark, 100))


def _read(settings: ClusterSettings) -> tuple[list[MemberFiles], DataFiles, Study]:
    """The dataset is the one that step 01 was told of, except where this call says otherwise."""
    check_finished()
    if not (found := find_members()):
        raise InputError(
            "representations/ holds no rep_<n>.pkl. Run 01_get_representations.sh first."
        )
    typed = dict(asdict(settings.files).items() - asdict(DataFiles()).items())
    files = DataFiles.from_flags(shared_record(found).get("data_files", {}) | typed)
    study = read_study(files, read_loader(settings.edits))
    check_members(found, study)
    if settings.save_matrix and len(study) > MAX_MATRIX:
        raise InputError(
            f"--save_matrix would take {4e-9 * len(study) ** 2:,.1f} GB for each k, and its "
            f"limit is {MAX_MATRIX:,} patients. Leave it out: nothing else needs the matrix."
        )
    return found, files, study


def _save(outputs: Outputs, model: Subphenotyper, study: Study, with_matrix: bool) -> None:
    for k in model.consensus_.partitions:
        labels = labels_of(model.assignments_[f"k{k}"])
        write_pickle(outputs.path(f"consensus_cluster_{k}.pkl"), labels)
        if with_matrix:
            matrix = similarity(model.votes_[k])
            matrix[labels < 0] = matrix[:, labels < 0] = np.nan
            write_pickle(outputs.path(f"m_{k}.pkl"), matrix)
    leading = study.cohort.table[["id"]].assign(split=study.split)
    write_csv(outputs.path("assignments.csv"), leading.join(model.assignments_))
    outputs.table("tables/groups.csv", model.groups_)
