"""How well a score ranks an outcome: the AUROC and Harrell's C-index.

The weighted functions take [R, N] weights, such as bootstrap counts, and return R results.
"""

import numpy as np


def auroc(y: np.ndarray, score: np.ndarray) -> float:
    """Return the probability that a case has a higher score than a non-case.

    A tie counts as a half. The result is NaN if `y` has only one class.

    >>> auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return float(weighted_aurocs(y, score, np.ones((1, len(y))))[0])


def weighted_aurocs(y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute one AUROC for each set of weights, sorting the scores only once.

    Parameters
    ----------
    y : ndarray of shape (N,)
        1 for a case, and 0 otherwise.
    score : ndarray of shape (N,)
    weights : ndarray of shape (R, N)

    Returns
    -------
    ndarray of shape (R,)
        NaN where one class has no weight.
    """
    distinct_scores, score_rank = np.unique(score, return_inverse=True)
    n_distinct = len(distinct_scores)
    aurocs = np.full(len(weights), np.nan)
    for i, weight in enumerate(weights):
        cases = np.bincount(score_rank, weights=weight * y, minlength=n_distinct)
        non_cases = np.bincount(score_rank, weights=weight * (1 - y), minlength=n_distinct)
        n_pairs = cases.sum() * non_cases.sum()
        if n_pairs:
            non_cases_below = non_cases.cumsum() - non_cases / 2  # A tie counts as a half.
            aurocs[i] = cases @ non_cases_below / n_pairs
    return aurocs


def weighted_c_indices(
    time: np.ndarray, event: np.ndarray, score: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Compute Harrell's C-index for each set of weights.

    A pair of patients is comparable if one is known to have had the event first, and concordant if
    that patient has the higher score. A tied score counts as a half. A patient who is censored at
    the time of an event is taken to outlast it.

    The ranks of two different scores first differ in exactly one bit, so concordant pairs are
    counted bit by bit, without listing the pairs.

    Parameters
    ----------
    time : ndarray of shape (N,)
    event : bool ndarray of shape (N,)
        Whether follow-up ended with the event.
    score : ndarray of shape (N,)
    weights : ndarray of shape (R, N)

    Returns
    -------
    ndarray of shape (R,)
        NaN where no pair is comparable.

    Examples
    --------
    >>> time, event = np.array([1, 2, 3, 4]), np.array([True, False, True, True])
    >>> weighted_c_indices(time, event, np.array([5, 1, 2, 2]), np.ones((1, 4))).tolist()
    [0.875]
    """
    score_rank = np.unique(score, return_inverse=True)[1]
    time_rank = np.unique(time, return_inverse=True)[1]
    exit_order = 2 * time_rank + np.where(event, 0, 1)  # At one time, events precede censoring.
    stratum_width = 2 * len(time) + 2  # more than any exit_order

    def count_pairs(stratum: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Total the pairs within strata in which a `later` row outlasts an `earlier` event."""
        sort_key = stratum * stratum_width + exit_order
        event_rows = np.flatnonzero(earlier & event)
        later_rows = np.flatnonzero(later)[np.argsort(sort_key[later])]
        later_keys = sort_key[later_rows]
        # The rows that outlast each event within its stratum are later_rows[start:stop].
        start = np.searchsorted(later_keys, sort_key[event_rows], side="right")
        stop = np.searchsorted(later_keys, (stratum[event_rows] + 1) * stratum_width)
        totals = np.empty(len(weights))
        for i, weight in enumerate(weights):
            cumulative = np.concatenate([[0.0], weight[later_rows].cumsum(dtype=float)])
            totals[i] = weight[event_rows] @ (cumulative[stop] - cumulative[start])
        return totals

    everyone = np.ones(len(time), bool)
    comparable = count_pairs(np.zeros_like(score_rank), everyone, everyone)
    tied = count_pairs(score_rank, everyone, everyone)
    concordant = tied / 2
    n_bits = int(score_rank.max(initial=0)).bit_length()
    for bit in range(n_bits):
        higher_bits = score_rank >> (bit + 1)
        bit_is_set = (score_rank >> bit) % 2 == 1
        concordant += count_pairs(higher_bits, bit_is_set, ~bit_is_set)
    return concordant / np.where(comparable > 0, comparable, np.nan)
