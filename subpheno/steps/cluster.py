"""Step 02: representations to subphenotypes, and the frozen model."""

import logging
import textwrap
from dataclasses import asdict, replace

import numpy as np

from subpheno.analysis.agreement import agreement
from subpheno.analysis.profile import cohort_profile
from subpheno.data import SYNTHETIC
from subpheno.errors import InputError
from subpheno.method.consensus import labels_of, similarity
from subpheno.method.estimator import Subphenotyper
from subpheno.method.study import Study
from subpheno.parallel import within_memory
from subpheno.report.style import draw
from subpheno.report.terminal import log_groups
from subpheno.sampling import MAX_FITTED
from subpheno.settings import ClusterSettings, DataFiles
from subpheno.store.code import read_loader, read_network
from subpheno.store.datasets import read_study
from subpheno.store.files import digest, write_csv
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
    estimator_for,
    member_hashes,
    publishing,
    running,
)

log = logging.getLogger(__name__)
MAX_MATRIX = 16_000  # patients: 1 GB for each k
IN_BAG = (
    "Development patients' labels come from networks that may have seen their outcomes, so "
    "outcomes are shown for test patients alone. To use every patient, train four or more members "
    "with step 01's default recipe, and no others."
)
SELECTION_COLUMNS = ["k", "area", "delta_area", "pac", "mean_consensus", "chosen"]


@running("02")
def consensus_clustering(settings: ClusterSettings) -> None:
    found, files, study = _read(settings)
    log.info(f"Clustering {len(found)} representations: {', '.join(str(f.n) for f in found)}.")
    representations, about = Representations(found, study), study.cohort.description
    model = estimator_for(found, asdict(settings.voting)).set_params(
        n_clusters=settings.k,
        k_min=settings.k_min,
        k_max=settings.k_max,
        outcome_type=None if study.supervision.present else "none",
        **asdict(settings.workers),
    )
    network = read_network(settings.edits) if shared_record(found).get("model") else None
    model.fit_consensus(study, read_ensemble(found, network), representations)

    k, ks, hashes = model.n_clusters_, list(model.votes_), member_hashes(found)
    foreign = [f.path.name for f in found if f.record is None]
    identity = digest(study.id, hashes, asdict(settings.voting), ks, k)
    with publishing(
        CLUSTERING, about.synthetic, outdates=(REPORT, INTERPRETATION, VALIDATION)
    ) as outputs:
        outputs.record |= {
            "id": identity,
            "k": k,
            "reason": model.choice_.reason,
            "natural_clusters": model.choice_.natural,
            "votes_from": model.choice_.sources[k],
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
        }
        workers = within_memory(settings.workers, len(study), most=2)
        selection, drawings = agreement(model, study, representations, workers)
        write_csv(outputs.path("k_selection.csv"), selection[SELECTION_COLUMNS])
        _save(outputs, model, study, settings.save_matrix)
        if not foreign:
            frozen = FrozenModel.of(model, about, identity)
            replace(frozen, covariates=cohort_profile(study.cohort)).save(outputs.path("model"))
        draw(outputs, drawings, workers)

    log.info(
        f"Wrote results/assignments.csv and results/figures/.\n\nk = {k}: {model.choice_.reason}."
    )
    if foreign:
        log.info(
            f"{', '.join(foreign)} came from other software. So there is no frozen model, and "
            "nothing shows that test patients were unseen in training."
        )
    if not model.out_of_bag_:
        log.info(textwrap.fill(IN_BAG, 100))
    whose = "all patients" if model.out_of_bag_ else "test patients"
    log_groups(model.groups_, study.outcome, whose)
    for remark in filter(
        None, [study.outcome.caveat(study.cohort), f"{SYNTHETIC}." * about.synthetic]
    ):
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
    for k, votes in model.votes_.items():
        labels = labels_of(model.assignments_[f"k{k}"])
        write_pickle(outputs.path(f"consensus_cluster_{k}.pkl"), labels)
        if with_matrix:
            matrix = similarity(votes)
            matrix[labels < 0] = matrix[:, labels < 0] = np.nan
            write_pickle(outputs.path(f"m_{k}.pkl"), matrix)
    leading = study.cohort.table[["id"]].assign(split=study.split)
    write_csv(outputs.path("assignments.csv"), leading.join(model.assignments_))
    outputs.table("tables/groups.csv", model.groups_)
