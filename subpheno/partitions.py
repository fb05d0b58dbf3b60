"""Comparing two partitions of the same patients, whose groups are numbered arbitrarily."""

import numpy as np
from scipy.optimize import linear_sum_assignment

# A group whose Jaccard index between fits on two disjoint halves reaches this value is reproduced.
# It is about the square of the 0.75 of Hennig (2007), who compares a sample with the whole cohort.
REPRODUCED_JACCARD = 0.6
# Up to this value, the two versions of a group differ as much as they agree (Hennig 2007).
DISSOLVED_JACCARD = 0.5


def contingency_table(first: np.ndarray, second: np.ndarray, k: int) -> np.ndarray:
    """[k, k] the number of patients in each pair of groups. A label below 0 is left out."""
    labelled = (first >= 0) & (second >= 0)
    cells = first[labelled].astype(int) * k + second[labelled]
    return np.bincount(cells, minlength=k * k).reshape(k, k)


def matching_groups(first: np.ndarray, second: np.ndarray, k: int) -> np.ndarray:
    """[k] the group of `second` that each group of `first` is paired with, one to one.

    The pairing is the one under which the most patients agree.
    """
    _, matched = linear_sum_assignment(contingency_table(first, second, k), maximize=True)
    return matched


def match_labels(labels: np.ndarray, reference: np.ndarray, k: int) -> np.ndarray:
    """`labels`, renumbered one to one so that as many patients as possible agree with `reference`.

    >>> match_labels(np.array([1, 1, 1, 0]), np.array([0, 0, 1, 1]), 2).tolist()
    [0, 0, 0, 1]
    """
    return matching_groups(labels, reference, k)[labels]


def jaccard_indices(first: np.ndarray, second: np.ndarray, k: int) -> np.ndarray:
    """[k] for each label: the patients who have it in both partitions, as a share of those who
    have it in either. The labels must already correspond, as they do after `match_labels`.

    >>> jaccard_indices(np.array([0, 0, 1, 1]), np.array([0, 0, 0, 1]), 2).round(2)
    array([0.67, 0.5 ])
    """
    counts = contingency_table(first, second, k)
    in_both = counts.diagonal()
    in_either = counts.sum(axis=0) + counts.sum(axis=1) - in_both
    return in_both / np.maximum(in_either, 1)
