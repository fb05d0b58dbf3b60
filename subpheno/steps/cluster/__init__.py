"""Step 02: representations to subphenotypes, and the frozen model."""

import logging
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from subpheno.consensus import matrix, solution
from subpheno.consensus.choice import CRISP, EXACT, STABLE
from subpheno.figures import consensus as plots
from subpheno.preprocess import Scaler, patient_means
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.settings import ClusterSettings
from subpheno.statistics.labs import lab_medians
from subpheno.statistics.risk import group_table
from subpheno.steps.cluster.checks import data_files, range_of_k
from subpheno.steps.cluster.fitting import Fitted, fit
from subpheno.steps.drawing import Drawing, draw
from subpheno.steps.messages import log_groups
from subpheno.steps.parallel import sparing
from subpheno.store import results
from subpheno.store.code import read_loader
from subpheno.store.files import digest, write_csv
from subpheno.store.members import check_members, find_members
from subpheno.store.models import Frozen, write_model
from subpheno.store.outputs import Outputs, publishing
from subpheno.store.pickles import write_pickle
from subpheno.store.studies import read_study
from subpheno.validation.reference import Reference

log = logging.getLogger(__name__)
MAX_PROFILED = 100_000  # development patients behind the frozen model's lab medians
SELECTION_COLUMNS = ["k", "area", "delta_area", "pac", "mean_consensus", "chosen"]


def consensus_clustering(settings: ClusterSettings) -> None:
    stored = find_members()
    if not stored:
        raise InputError(
            "representations/ holds no rep_<n>.pkl. Run 01_get_representations.sh first."
        )
    files = data_files(stored, settings.files)
    study = read_study(files, read_loader(settings.edits))
    settings = replace(settings, workers=sparing(settings.workers, len(study.y), most=2))
    check_members(stored, study)
    ks, hashes = range_of_k(settings, study, len(stored)), results.member_hashes(stored)
    log.info(f"Clustering {len(stored)} representations: {', '.join(str(s.n) for s in stored)}.")

    fitted = fit(stored, study, ks, settings)
    k, about = fitted.k, study.cohort.description
    groups = group_table(fitted.labels(k), study.y, study.test, k, about.matched)
    foreign = [s.path.name for s in stored if s.record is None]
    identity = digest(study.id, hashes, asdict(settings.voting), ks, k)

    later = (results.INTERPRETATION, results.VALIDATION)
    with publishing(results.CLUSTERING, about.synthetic, outdates=later) as outputs:
        outputs.record |= {
            "id": identity,
            "k": k,
            "reason": fitted.reason,
            "ks": ks,
            "voting": asdict(settings.voting),
            "fitted_patients": int(fitted.solutions[0].groups["patients"].sum()),
            "data_files": asdict(files),
            "study": study.id,
            "members": hashes,
            "foreign": foreign,
            "labels": digest(fitted.labels(k)),
        }
        for size in ks:
            write_pickle(outputs.path(f"consensus_cluster_{size}.pkl"), fitted.labels(size))
            if settings.save_matrix:
                _save_matrix(outputs, fitted.votes[size], study.cohort.measured, size)
        leading = study.cohort.table[["id"]].assign(split=study.split)
        write_csv(outputs.path("assignments.csv"), leading.join(fitted.assigned))
        write_csv(outputs.path("k_selection.csv"), fitted.selection[SELECTION_COLUMNS])
        outputs.table("tables/groups.csv", groups)
        if fitted.scaler and not foreign:
            write_model(
                outputs.path("model"), _freeze(identity, study, fitted, fitted.scaler, groups)
            )
        draw(outputs, _drawings(fitted), settings.workers)

    log.info(f"Wrote results/assignments.csv and results/figures/.\n\nk = {k}: {fitted.reason}.")
    if foreign:
        log.info(
            f"{', '.join(foreign)} came from other software. So there is no frozen model, and "
            "nothing shows that test patients were unseen in training."
        )
    log_groups(groups, about, "test patients")


def _save_matrix(outputs: Outputs, votes: np.ndarray, measured: np.ndarray, k: int) -> None:
    similarity = matrix.similarity(votes)
    similarity[~measured] = similarity[:, ~measured] = np.nan
    write_pickle(outputs.path(f"m_{k}.pkl"), similarity)


def _freeze(
    identity: str, study: Study, fitted: Fitted, scaler: Scaler, groups: pd.DataFrame
) -> Frozen:
    cohort, rows, k = study.cohort, sample(study.development, MAX_PROFILED), fitted.k
    encoders = [
        replace(
            m, weights={name: w for name, w in m.weights.items() if name.startswith("encoder.")}
        )
        for m in fitted.members
    ]
    return Frozen(
        id=identity,
        k=k,
        steps=cohort.X.shape[1],
        description=replace(
            cohort.description, settings={}, attrition=[], counts={}, provenance={}
        ),
        scaler=scaler,
        reference=Reference.fit(cohort.X, scaler),
        members=encoders,
        voters=fitted.voters,
        consensus={s.k: s.consensus for s in fitted.solutions},
        groups=groups,
        profile=lab_medians(
            patient_means(cohort.X[rows]), fitted.labels(k)[rows], k, cohort.features
        ),
    )


def _drawings(fitted: Fitted) -> list[Drawing]:
    solutions, selection, k = fitted.solutions, fitted.selection, fitted.k
    labels = {s.k: fitted.labels(s.k) for s in solutions}
    drawings = [
        Drawing("representations", plots.representations, fitted.planes, {"k": k}),
        Drawing("consensus_cdf", plots.cdf, solution.cdf_table(solutions), {"chosen": k}),
        Drawing("delta_area", plots.delta_area, selection[["k", "area", "delta_area"]]),
        Drawing(
            "k_stability",
            plots.k_stability,
            selection,
            {"stable": STABLE, "crisp": CRISP, "exact": EXACT},
        ),
        Drawing(
            "cluster_consensus", plots.cluster_consensus, pd.concat(s.groups for s in solutions)
        ),
    ]
    if len(solutions) > 1:
        drawings.insert(1, Drawing("k_flow", plots.k_flow, solution.moves_table(labels)))
    for s in solutions:
        options = {"k": s.k, "patients": s.groups["patients"].sum()}
        drawings.append(Drawing(f"consensus_matrix_{s.k}", plots.matrix, s.picture, options))
    return drawings
