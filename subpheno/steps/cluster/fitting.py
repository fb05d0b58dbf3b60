"""Votes, consensus and the choice of k."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from subpheno.consensus import solution
from subpheno.consensus.choice import RESAMPLES, choose_k, regroup
from subpheno.consensus.groups import assign_all, labels_of
from subpheno.consensus.solution import Ballot, Solution
from subpheno.consensus.votes import Voter, gather
from subpheno.preprocess import Scaler
from subpheno.schema.data import Study, sample
from subpheno.schema.members import Member, derive_seed
from subpheno.schema.settings import ClusterSettings
from subpheno.steps.parallel import run_tasks
from subpheno.steps.voting import MAX_FITTED, fit_voters
from subpheno.store.members import Stored

PLOTTED = 600  # patients in each panel of the representations


@dataclass(frozen=True)
class Fitted:
    k: int
    reason: str
    scaler: Scaler | None  # None when every representation came from other software
    members: list[Member]
    voters: list[Voter]
    votes: dict[int, np.ndarray]  # by k: [N, R]
    solutions: list[Solution]
    selection: pd.DataFrame  # a row a k
    assigned: pd.DataFrame  # a row a patient
    planes: pd.DataFrame  # a sample of patients in each representation

    def labels(self, k: int) -> np.ndarray:
        return labels_of(self.assigned[f"k{k}"])


def fit(stored: list[Stored], study: Study, ks: list[int], settings: ClusterSettings) -> Fitted:
    """Fitted on development patients alone; then everyone is assigned."""
    development, workers, seed = study.development, settings.workers, settings.voting.seed
    among = sample(np.arange(len(development)), MAX_FITTED)
    rows = development[among]
    sampled = {s.n: s.representation(study)[rows] for s in stored}
    trained = {s.n: s.member() for s in stored if s.record}
    members = {n: member for n, (member, _) in trained.items()}
    scaler = next((scaler for _, scaler in trained.values()), None)
    is_train = study.split[rows] == "train"
    inputs = scaler.transform(study.cohort.X[rows]) if scaler else np.empty(0)
    electorate = fit_voters(
        sampled, members, inputs, study.y[rows], is_train, ks, settings.voting, workers
    )
    voters = electorate.voters

    # A generator, so that only a few whole representations are in memory at once.
    casts = (
        partial(voter.cast, s.representation(study))
        for s, voter in zip(stored, voters, strict=True)
    )
    votes = gather(list(run_tasks(casts, len(stored), workers, "Assigning")))
    draws = [
        partial(regroup, electorate.space, electorate.shares, ks, derive_seed(seed, i))
        for i in range(RESAMPLES)
    ]
    regrouped = list(run_tasks(draws, RESAMPLES, workers, "Resampling"))
    ballots = (
        Ballot(k, votes[k][development], study.y[development], among, electorate.starts[k])
        for k in ks
    )
    tasks = (partial(solution.solve, b, [again[b.k] for again in regrouped], seed) for b in ballots)
    solutions = list(run_tasks(tasks, len(ks), workers, "Consensus"))

    selection = solution.selection_table(solutions)
    k, reason = (settings.k, "set with --k") if settings.k else choose_k(selection)
    selection["chosen"] = selection["k"] == k
    assigned = assign_all({s.k: s.consensus for s in solutions}, votes, study.cohort.measured, k)
    shown = sample(np.arange(len(rows)), PLOTTED)
    labels = labels_of(assigned["subphenotype"])[rows[shown]]
    scaled = {n: sampled[n][shown] @ v.scale for n, v in zip(sampled, voters, strict=True)}
    planes = solution.planes(scaled, labels)
    return Fitted(
        k,
        reason,
        scaler,
        list(members.values()),
        voters,
        votes,
        solutions,
        selection,
        assigned,
        planes,
    )
