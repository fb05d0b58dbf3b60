"""How well a score ranks an outcome. Each takes [R, N] weights, and gives R results."""

import numpy as np


def auroc(y: np.ndarray, score: np.ndarray) -> float:
    """The chance that a case outscores a non-case, a tie counting half. NaN with one class.

    >>> auroc(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.35, 0.8]))
    0.75
    """
    return float(weighted_aurocs(y, score, np.ones((1, len(y))))[0])


def weighted_aurocs(y: np.ndarray, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One AUROC for each row of [R, N] weights. The scores are sorted once for all."""
    levels, level = np.unique(score, return_inverse=True)
    results = np.full(len(weights), np.nan)
    for i, weight in enumerate(weights):
        cases = np.bincount(level, weight * y, len(levels))
        others = np.bincount(level, weight * (1 - y), len(levels))
        if pairs := cases.sum() * others.sum():
            results[i] = cases @ (others.cumsum() - others / 2) / pairs
    return results


def concordances(
    time: np.ndarray, event: np.ndarray, score: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Harrell's C: of the pairs in which one had the event first, the share in which they have the
    higher score. A tied score counts half, and a patient censored at an event's time outlasts it.

    Two scores first differ in one binary digit of their ranks, so pairs are counted digit by digit.

    >>> time, event = np.array([1, 2, 3, 4]), np.array([True, False, True, True])
    >>> concordances(time, event, np.array([5, 1, 2, 2]), np.ones((1, 4))).tolist()
    [0.875]
    """
    moment = 2 * np.unique(time, return_inverse=True)[1] + ~event
    rank, span = np.unique(score, return_inverse=True)[1], 2 * len(time) + 2

    def pairs(key: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The weight of pairs with one `key`, in which a `second` outlasts a `first`'s event."""
        place, ended = key * span + moment, np.flatnonzero(first & event)
        order = np.flatnonzero(second)[np.argsort(place[second])]
        after = np.searchsorted(place[order], place[ended], side="right")
        end = np.searchsorted(place[order], (key[ended] + 1) * span)
        sums = (np.r_[0.0, weight[order].cumsum(dtype=float)] for weight in weights)
        return np.array(
            [w[ended] @ (s[end] - s[after]) for w, s in zip(weights, sums, strict=True)]
        )

    everyone = np.ones(len(time), bool)
    comparable, right = pairs(0 * rank, everyone, everyone), pairs(rank, everyone, everyone) / 2
    for digit in range(int(rank.max(initial=0)).bit_length()):
        higher = (rank >> digit) % 2 == 1
        right += pairs(rank >> (digit + 1), higher, ~higher)
    return right / np.where(comparable > 0, comparable, np.nan)
