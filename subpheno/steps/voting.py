"""Fit every member's K-means in parallel: the part of step 02 that step 03 repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from subpheno.consensus.start import divide, pooled
from subpheno.consensus.votes import Voter, common_scale, fit_voter
from subpheno.schema.members import Member, derive_seed
from subpheno.schema.settings import Voting, Workers
from subpheno.steps.parallel import run_tasks

MAX_FITTED = 20_000  # development patients whom K-means sees; the others are assigned


@dataclass(frozen=True)
class Electorate:
    voters: list[Voter]
    shares: np.ndarray  # the representations, `pooled`
    starts: dict[int, np.ndarray]  # by k: the groups that `divide` finds in them


def fit_voters(
    representations: dict[int, np.ndarray],
    members: dict[int, Member],
    inputs: np.ndarray,
    is_train: np.ndarray,
    ks: Sequence[int],
    voting: Voting,
    workers: Workers,
) -> Electorate:
    """Rows are development patients, and `inputs` those of them who are training patients.

    A representation without a member came from other software and is clustered as it is.
    """
    with threadpool_limits(1):  # as in the workers, so that the number of cores changes nothing
        scales = {n: np.eye(rows.shape[1]) for n, rows in representations.items()}
        if members and voting.scale == "common":
            log_odds = np.mean(
                [representations[n][is_train] @ m.risk for n, m in members.items()], 0
            )
            for n in members:
                scales[n] = common_scale(
                    representations[n][is_train], inputs, log_odds, voting.risk_weight
                )
        shares = pooled([rows @ scales[n] for n, rows in representations.items()])
        fits = divide(shares.sum(axis=0), max(ks))
    starts = {k: fits[k].labels_ for k in ks}
    tasks = [
        partial(fit_voter, rows, scales[n], starts, voting.votes, derive_seed(voting.seed, n))
        for n, rows in representations.items()
    ]
    return Electorate(list(run_tasks(tasks, len(tasks), workers, "Voting")), shares, starts)
