"""Steps 01 and 02 over again in memory, on resampled patients and with new seeds."""

from dataclasses import replace

import numpy as np

from subpheno.consensus.solution import Ballot, fit_consensus
from subpheno.consensus.votes import gather
from subpheno.schema.data import Study, sample
from subpheno.schema.errors import InputError
from subpheno.schema.members import derive_seed
from subpheno.schema.settings import Training, ValidateSettings, Voting
from subpheno.steps.training import prepare, train_members
from subpheno.steps.voting import MAX_FITTED, fit_voters
from subpheno.store.code import UserFunction, read_builder
from subpheno.store.results import Clustering

KEPT = 0.8  # share of development patients in each resample


def same_network(clustering: Clustering, settings: ValidateSettings) -> UserFunction | None:
    """The user's `build_model`, if the members were made with it."""
    recorded = next(stored.record["model"] for stored in clustering.members if stored.record)
    build = read_builder(settings.edits) if recorded else None
    if recorded != (build and build.digest):
        raise InputError(
            "the members were trained with an edited model.py, and the one in use is different. "
            "Restore it or pass --model FILE, or run steps 01 and 02 again."
        )
    return build


def retrain(
    clustering: Clustering,
    test: np.ndarray,
    rerun: int,
    settings: ValidateSettings,
    build: UserFunction | None,
) -> np.ndarray:
    """The labels that a fresh pipeline gives the rows `test`."""
    study, k = clustering.study, clustering.k
    made = next(stored.record["training"] for stored in clustering.members if stored.record)
    seed = derive_seed(settings.seed, made["seed"], rerun, 1)
    recipe = replace(Training.from_flags(made), seed=seed)
    voting = replace(Voting.from_flags(clustering.record["voting"]), seed=seed)
    kept = _resample(study, seed)
    fitted = sample(kept, MAX_FITTED, seed)
    train = kept[study.split[kept] == "train"]
    _, job = prepare(study, train, study.rows("valid"), np.r_[fitted, test], recipe, build)

    hidden_dims = [stored.n for stored in reversed(clustering.members)]
    title = f"Retraining {rerun + 1} of {settings.resamples}"
    trained = list(train_members(job, hidden_dims, settings.workers, settings.cuda, title))
    members = {member.hidden_dim: member for member, _, _ in trained}
    representations = {member.hidden_dim: rows for member, rows, _ in trained}
    n, is_train = len(fitted), study.split[fitted] == "train"
    development = {dim: rows[:n] for dim, rows in representations.items()}
    electorate = fit_voters(
        development,
        members,
        job.inputs[:n],
        study.y[fitted],
        is_train,
        [k],
        voting,
        settings.workers,
    )
    votes = gather(
        [
            voter.cast(rows)
            for voter, rows in zip(electorate.voters, representations.values(), strict=True)
        ]
    )[k]
    ballot = Ballot(k, votes[:n], study.y[fitted], np.arange(n), electorate.starts[k])
    return fit_consensus(ballot, seed).assign(votes[n:])[0]


def _resample(study: Study, seed: int) -> np.ndarray:
    """Whole patients, drawn within each split and outcome so that none of these runs empty."""
    rng, rows, patient = np.random.default_rng(seed), study.development, study.cohort.patient
    drawn = []
    for split in ("train", "valid"):
        for outcome in (0, 1):
            stratum = np.unique(
                patient[rows[(study.split[rows] == split) & (study.y[rows] == outcome)]]
            )
            drawn.append(rng.permutation(stratum)[: int(np.ceil(KEPT * len(stratum)))])
    return rows[np.isin(patient[rows], np.concatenate(drawn))]
