"""Step 02: representations to subphenotypes, and the frozen model."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pandas as pd

from subpheno.consensus import matrix, solution
from subpheno.consensus.choice import CRISP, EXACT, RESAMPLES, STABLE, choose_k, regroup
from subpheno.consensus.groups import assign_all, labels_of
from subpheno.consensus.solution import Solution
from subpheno.consensus.votes import Voter, gather
from subpheno.figures import consensus as plots
from subpheno.preprocess import Scaler, patient_means
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.members import Member, derive_seed
from subpheno.schema.settings import ClusterSettings, DataFiles
from subpheno.statistics.labs import lab_medians
from subpheno.statistics.risk import group_table
from subpheno.steps.drawing import Drawing, draw
from subpheno.steps.messages import log_groups
from subpheno.steps.parallel import run_tasks
from subpheno.steps.voting import MAX_FITTED, fit_voters
from subpheno.store import results
from subpheno.store.code import read_loader
from subpheno.store.files import digest, write_csv
from subpheno.store.members import Stored, check_members, find_members
from subpheno.store.models import Frozen, write_model
from subpheno.store.outputs import Outputs, publishing
from subpheno.store.pickles import write_pickle
from subpheno.store.studies import read_study
from subpheno.validation.reference import Reference

log = logging.getLogger(__name__)
MAX_MATRIX = 16_000  # patients: 1 GB for each k
MAX_COLUMNS = 8_000  # votes times k: the side of a matrix that is decomposed
PLOTTED = 600  # patients in each panel of the representations
SELECTION_COLUMNS = ["k", "area", "delta_area", "pac", "mean_consensus", "chosen"]


def consensus_clustering(settings: ClusterSettings) -> None:
    stored = find_members()
    if not stored:
        raise InputError(
            "representations/ holds no rep_<n>.pkl. Run 01_get_representations.sh first."
        )
    files = _data_files(stored, settings.files)
    study = read_study(files, read_loader(settings.edits))
    check_members(stored, study)
    ks = _range_of_k(settings, study, len(stored))
    log.info(f"Clustering {len(stored)} representations: {', '.join(str(s.n) for s in stored)}.")

    development, workers = study.development, settings.workers
    fitted = sample(development, MAX_FITTED)
    sampled = {s.n: s.representation(study)[fitted] for s in stored}
    trained = {s.n: s.member() for s in stored if s.record}
    members = {n: member for n, (member, _) in trained.items()}
    scaler = next((scaler for _, scaler in trained.values()), None)
    is_train = study.split[fitted] == "train"
    inputs = scaler.transform(study.cohort.X[fitted[is_train]]) if scaler else np.empty(0)
    voters, shares = fit_voters(sampled, members, inputs, is_train, ks, settings.voting, workers)

    votes = gather(
        list(run_tasks(_casts(stored, voters, study), len(stored), workers, "Assigning"))
    )
    seed = settings.voting.seed
    draws = [partial(regroup, shares, ks, derive_seed(seed, i)) for i in range(RESAMPLES)]
    regrouped = list(run_tasks(draws, RESAMPLES, workers, "Resampling"))
    among = np.searchsorted(development, fitted)
    tasks = (
        partial(
            solution.solve,
            votes[k][development],
            study.y[development],
            among,
            k,
            seed,
            [again[k] for again in regrouped],
        )
        for k in reversed(ks)
    )
    solutions = list(run_tasks(tasks, len(ks), workers, "Consensus"))[::-1]
    selection = solution.selection_table(solutions)
    k, reason = (settings.k, "set with --k") if settings.k else choose_k(selection)
    selection["chosen"] = selection["k"] == k
    consensus = {s.k: s.consensus for s in solutions}
    assigned = assign_all(consensus, votes, study.cohort.measured, k)
    labels = {size: labels_of(assigned[f"k{size}"]) for size in ks}
    groups = group_table(labels[k], study.y, study.test, k)

    hashes, about = results.member_hashes(stored), study.cohort.description
    identity = digest(study.id, hashes, asdict(settings.voting), ks, k)
    foreign = [s.path.name for s in stored if s.record is None]
    later = (results.INTERPRETATION, results.VALIDATION)
    with publishing(results.CLUSTERING, about.synthetic, outdates=later) as outputs:
        outputs.record |= {
            "id": identity,
            "k": k,
            "reason": reason,
            "ks": ks,
            "voting": asdict(settings.voting),
            "fitted_patients": len(fitted),
            "data_files": asdict(files),
            "study": study.id,
            "members": hashes,
            "foreign": foreign,
            "labels": digest(labels[k]),
        }
        for size in ks:
            write_pickle(outputs.path(f"consensus_cluster_{size}.pkl"), labels[size])
            if settings.save_matrix:
                _save_matrix(outputs, votes[size], study.cohort.measured, size)
        leading = study.cohort.table[["id"]].assign(split=study.split)
        write_csv(outputs.path("assignments.csv"), leading.join(assigned))
        write_csv(outputs.path("k_selection.csv"), selection[SELECTION_COLUMNS])
        outputs.table("tables/groups.csv", groups)
        if scaler and not foreign:
            model = _freeze(study, scaler, list(members.values()), labels[k], k)
            write_model(
                outputs.path("model"),
                model(id=identity, voters=voters, consensus=consensus, groups=groups),
            )
        shown = sample(np.arange(len(fitted)), PLOTTED)
        planes = pd.concat(
            solution.plane(sampled[s.n][shown] @ voter.scale, labels[k][fitted[shown]]).assign(
                hidden_dim=s.n
            )
            for s, voter in zip(stored, voters, strict=True)
        )
        draw(outputs, _drawings(solutions, selection, planes, labels, k), workers)

    log.info(f"\nk = {k}: {reason}.")
    log_groups(groups, about, "test patients")
    if foreign:
        log.info(
            f"\n{', '.join(foreign)} came from other software. So there is no frozen model, and "
            "nothing shows that test patients were unseen in training."
        )
    log.info("\nWrote results/assignments.csv and results/figures/.")


def _data_files(stored: list[Stored], given: DataFiles) -> DataFiles:
    """What step 01 was told, except where this call says otherwise."""
    recorded = next((s.record["data_files"] for s in stored if s.record), {})
    typed = {
        name: value for name, value in asdict(given).items() if value != getattr(DataFiles(), name)
    }
    return DataFiles.from_flags(recorded | typed)


def _range_of_k(settings: ClusterSettings, study: Study, n_members: int) -> list[int]:
    if settings.k_min > settings.k_max:
        raise InputError(f"--k_min is {settings.k_min}, above --k_max, which is {settings.k_max}.")
    ends = [settings.k_min, settings.k_max, settings.k or settings.k_min]
    if len(study.development) < 2 * max(ends):
        raise InputError(
            f"too few patients for k = {max(ends)}: {len(study.development)} development patients "
            f"allow --k_max {len(study.development) // 2} at most."
        )
    if n_members * settings.voting.votes * max(ends) > MAX_COLUMNS:
        raise InputError(
            f"{n_members} members x {settings.voting.votes} votes x k = {max(ends)} is over the "
            f"limit of {MAX_COLUMNS:,}. Lower --votes or --k_max."
        )
    if settings.save_matrix and len(study.y) > MAX_MATRIX:
        raise InputError(
            f"--save_matrix would take {4e-9 * len(study.y) ** 2:,.1f} GB for each k, and its limit "
            f"is {MAX_MATRIX:,} patients. Leave it out: nothing else needs the matrix."
        )
    return list(range(min(ends), max(ends) + 1))


def _casts(stored: list[Stored], voters: list[Voter], study: Study) -> Iterator[Callable[[], dict]]:
    """Made as workers fall free, so that only a few representations are in memory at once."""
    for member, voter in zip(stored, voters, strict=True):
        yield partial(voter.cast, member.representation(study))


def _save_matrix(outputs: Outputs, votes: np.ndarray, measured: np.ndarray, k: int) -> None:
    similarity = matrix.similarity(votes)
    similarity[~measured] = similarity[:, ~measured] = np.nan
    write_pickle(outputs.path(f"m_{k}.pkl"), similarity)


def _freeze(
    study: Study, scaler: Scaler, members: list[Member], labels: np.ndarray, k: int
) -> partial[Frozen]:
    cohort, rows = study.cohort, sample(study.development, 100_000)
    encoders = [
        replace(
            m, weights={name: w for name, w in m.weights.items() if name.startswith("encoder.")}
        )
        for m in members
    ]
    return partial(
        Frozen,
        k=k,
        steps=cohort.X.shape[1],
        description=replace(
            cohort.description, settings={}, attrition=[], counts={}, provenance={}
        ),
        scaler=scaler,
        reference=Reference.fit(cohort.X, scaler),
        members=encoders,
        profile=lab_medians(patient_means(cohort.X[rows]), labels[rows], k, cohort.features),
    )


def _drawings(
    solutions: list[Solution],
    selection: pd.DataFrame,
    planes: pd.DataFrame,
    labels: dict[int, np.ndarray],
    k: int,
) -> list[Drawing]:
    drawings = [
        Drawing("representations", plots.representations, planes, {"k": k}),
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
