"""Fit every member's K-means in parallel: the part of step 02 that step 03 repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from subpheno.consensus.start import divide, input_space, pooled
from subpheno.consensus.votes import Voter, common_scale, fit_voter
from subpheno.schema.members import Member, derive_seed
from subpheno.schema.settings import Voting, Workers
from subpheno.steps.parallel import run_tasks

MAX_FITTED = 20_000  # development patients whom K-means sees; the others are assigned


@dataclass(frozen=True)
class Electorate:
    voters: list[Voter]
    shares: np.ndarray  # the representations, `pooled`
    space: np.ndarray  # the inputs where there is a common scale, or else the representations
    starts: dict[int, np.ndarray]  # by k: the groups that `divide` finds in that space


def fit_voters(
    representations: dict[int, np.ndarray],
    members: dict[int, Member],
    inputs: np.ndarray,
    y: np.ndarray,
    is_train: np.ndarray,
    ks: Sequence[int],
    voting: Voting,
    workers: Workers,
) -> Electorate:
    """Rows are development patients.

    A representation without a member came from other software and is clustered as it is.
    """
    common, weight = bool(members) and voting.scale == "common", voting.risk_weight
    with threadpool_limits(1):  # as in the workers, so that the number of cores changes nothing
        scales = {n: np.eye(rows.shape[1]) for n, rows in representations.items()}
        if common:
            trained, seen = {n: representations[n][is_train] for n in members}, inputs[is_train]
            log_odds = np.mean([trained[n] @ member.risk for n, member in members.items()], axis=0)
            scales |= {n: common_scale(rows, seen, log_odds, weight) for n, rows in trained.items()}
        shares = pooled([rows @ scales[n] for n, rows in representations.items()])
        space = input_space(inputs, y, is_train, weight) if common else shares.sum(axis=0)
        starts = {k: labels for k, labels in divide(space, max(ks)).items() if k in ks}
    tasks = [
        partial(fit_voter, rows, scales[n], starts, voting.votes, derive_seed(voting.seed, n))
        for n, rows in representations.items()
    ]
    return Electorate(list(run_tasks(tasks, len(tasks), workers, "Voting")), shares, space, starts)
