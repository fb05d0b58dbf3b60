"""Yes-or-no and ordinal items as latent normal scores.

An item that takes few values has gaps between them, which a mixture would take for classes. Its
value is therefore treated as an interval of a normal variable, as in probit regression, and a score
within that interval is drawn given the patient's other terms.

Shapes: N patients, I items, P other terms, Q quantiles.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from subpheno.patients import SMALL_CELL

MAX_ITEM_LEVELS = 7
MAX_TIED_SHARE = 0.25  # a feature in which one value is commoner than this is an item too
MAX_QUANTILES = 19
N_FIT_SWEEPS = 20  # of the Gibbs sampler, with the covariance estimated anew after each
N_DRAW_SWEEPS = 4
TIE_TOLERANCE = 1e-4


def find_items(X: np.ndarray) -> np.ndarray:
    """[F] whether each feature varies, but has too few or too tied values to be continuous."""
    is_item = np.zeros(X.shape[2], bool)
    for f in range(X.shape[2]):
        cells = X[:, :, f]
        _, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
        if len(counts) > 1:
            is_tied = counts.max() > MAX_TIED_SHARE * counts.sum()
            is_item[f] = len(counts) <= MAX_ITEM_LEVELS or is_tied
    return is_item


@dataclass(frozen=True)
class ItemModel:
    """The joint normal distribution of the items' latent scores and the other terms.

    Attributes
    ----------
    quantiles : ndarray of shape (Q, I)
        Evenly spaced quantiles of each item, which give the interval of any value.
    precision : ndarray of shape (I, P + I)
        The items' rows of the inverse covariance matrix.
    """

    quantiles: np.ndarray
    precision: np.ndarray

    @classmethod
    def fit(cls, items: np.ndarray, others: np.ndarray, rng: np.random.Generator) -> "ItemModel":
        """Fit by stochastic EM, to [N, I] items and [N, P] complete, standardised other terms."""
        n_patients, n_items = items.shape
        n_quantiles = int(np.clip(n_patients // SMALL_CELL - 1, 1, MAX_QUANTILES))
        shares = np.arange(1, n_quantiles + 1) / (n_quantiles + 1)
        quantiles = np.empty((n_quantiles, n_items))
        for i in range(n_items):
            quantiles[:, i] = np.nanquantile(items[:, i], shares, method="inverted_cdf")

        n_others = others.shape[1]
        identity = np.eye(n_others + n_items)
        shrinkage = len(identity) / (len(identity) + n_patients)
        model = cls(quantiles, identity[n_others:])
        scores = np.zeros(items.shape)
        intervals = model._intervals(items)
        for _ in range(N_FIT_SWEEPS if n_items else 0):
            from_others = others @ model.precision[:, :n_others].T
            model._sweep(scores, from_others, intervals, rng.random(items.shape))
            terms = np.hstack([others, scores])
            covariance = (1 - shrinkage) * terms.T @ terms / n_patients + shrinkage * identity
            model = cls(quantiles, np.linalg.inv(covariance)[n_others:])
        return model

    def impute(self, items: np.ndarray, others: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """[..., N, I] draws of the scores, given [..., N, P] draws of the other terms.

        `uniform` holds random numbers, of shape [N_DRAW_SWEEPS, ..., N or 1, I].
        """
        scores = np.zeros((*others.shape[:-1], items.shape[1]))
        intervals = self._intervals(items)
        from_others = others @ self.precision[:, : others.shape[-1]].T
        for numbers in uniform:
            self._sweep(scores, from_others, intervals, numbers)
        return scores

    def _intervals(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N, I] each, the limits of the scores. A missing value has none."""
        n_parts = len(self.quantiles) + 1
        n_below = (self.quantiles < items[:, None] - TIE_TOLERANCE).sum(axis=1)
        n_above = (self.quantiles > items[:, None] + TIE_TOLERANCE).sum(axis=1)
        return ndtri(n_below / n_parts), ndtri(1 - n_above / n_parts)

    def _sweep(
        self,
        scores: np.ndarray,
        from_others: np.ndarray,
        intervals: tuple[np.ndarray, np.ndarray],
        uniform: np.ndarray,
    ) -> None:
        """Redraw each item's score in place, from its truncated conditional distribution.

        `from_others` is the product of the other terms with their part of `precision`.
        """
        low, high = intervals
        n_items = len(self.precision)
        for i, row in enumerate(self.precision[:, -n_items:]):
            mean = scores[..., i] - (from_others[..., i] + scores @ row) / row[i]
            sd = row[i] ** -0.5
            lowest = ndtr((low[:, i] - mean) / sd)
            highest = ndtr((high[:, i] - mean) / sd)
            share = (lowest + uniform[..., i] * (highest - lowest)).clip(1e-6, 1 - 1e-6)
            scores[..., i] = (mean + sd * ndtri(share)).clip(low[:, i], high[:, i])
