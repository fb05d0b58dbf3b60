"""Fit every member's K-means in parallel: the part of step 02 that step 03 repeats."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from subpheno.consensus.votes import Voter, common_scale, fit_voter
from subpheno.schema.members import Member, derive_seed
from subpheno.schema.settings import Voting, Workers
from subpheno.steps.parallel import run_tasks

MAX_FITTED = 20_000  # development patients whom K-means sees; the others are assigned


def fit_voters(
    representations: dict[int, np.ndarray],
    members: dict[int, Member],
    inputs: np.ndarray,
    is_train: np.ndarray,
    ks: Sequence[int],
    voting: Voting,
    workers: Workers,
) -> list[Voter]:
    """Rows are development patients, and `inputs` those of them who are training patients.

    A representation without a member came from other software and is clustered as it is.
    """
    risks = [representations[n][is_train] @ member.risk for n, member in members.items()]
    log_odds = np.mean(risks, axis=0) if members and voting.scale == "common" else None
    tasks = [
        partial(_fit, rows, inputs, is_train, log_odds if n in members else None, ks, voting, n)
        for n, rows in representations.items()
    ]
    return list(run_tasks(tasks, len(tasks), workers, "Voting"))


def _fit(
    rows: np.ndarray,
    inputs: np.ndarray,
    is_train: np.ndarray,
    log_odds: np.ndarray | None,
    ks: Sequence[int],
    voting: Voting,
    n: int,
) -> Voter:
    if log_odds is None:
        scale = np.eye(rows.shape[1])
    else:
        scale = common_scale(rows[is_train], inputs, log_odds, voting.risk_weight)
    return fit_voter(rows, scale, ks, voting.votes, derive_seed(voting.seed, n))
