"""How sure is a patient's group, given how little may be known of them?

Development patients' records are cut short or thinned out, and assigned again. Two small models
learn from that to give each group's probability of being that of the whole record: one for a window
that is still open, and one for a window that has closed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.utils.extmath import randomized_svd

from subpheno.data import has_values
from subpheno.method.consensus import Consensus
from subpheno.method.ensemble import Ensemble
from subpheno.method.gaps import SHRINK
from subpheno.method.kmeans import centres_of
from subpheno.method.preprocess import Scaler
from subpheno.summaries import level_summaries, most_correlated, trajectory_summaries

KNOTS = 8  # time steps with a forecast of their own: others use the nearest
AXES, RIDGE = 24, 30.0  # of the representations, and the penalty in forecasting them
SUMMARIES = 300  # at most, in a forecast
RECORDS, COPIES, CELLS = 5_000, 8, 3_000_000  # spoilt records: in all, a patient, and in cells
THINNED = 0.3  # of those. The others are cut short
Placed = tuple[np.ndarray, np.ndarray]  # what `Partition.assign` gives


@dataclass(frozen=True)
class Certainty:
    usual: np.ndarray  # [2, T] how many values, and features, the median patient has by each step
    knots: np.ndarray  # numbers of steps
    forecast: dict[int, np.ndarray]  # by k: [knots, summaries, k] to log-odds of the final group
    early: dict[int, np.ndarray]  # by k: weights of the evidence, while the window is open
    final: dict[int, np.ndarray]  # and once it has closed

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        representations: Mapping[int, np.ndarray],
        ensemble: Ensemble,
        consensus: Consensus,
        seed: int,
    ) -> "Certainty":
        (n, steps, _), rng, scaler = X.shape, np.random.default_rng(seed), ensemble.scaler
        usual = np.median(_amounts((~np.isnan(X)).cumsum(axis=1, dtype=np.int32)), axis=1).clip(1)
        knots = np.unique(np.ceil(np.linspace(0, 1, KNOTS) ** 1.3 * max(steps - 2, 0)) + 1).astype(
            int
        )
        knots = np.arange(1, steps) if steps <= KNOTS + 1 else knots
        whole = consensus.place(representations)
        joined = np.hstack([representations[n] for n in consensus.voting])
        axes = randomized_svd(joined - joined.mean(axis=0), min(AXES, 2 + n // 40), random_state=0)[
            0
        ]
        values = scaler.standardise(X)
        fits = [_ridge(_summaries(values[:, :t]), axes * n**0.5) for t in knots]

        size = min(RECORDS, COPIES * n, max(CELLS // X[0].size, 500))
        rows, thinned = (
            rng.integers(n, size=size),
            (np.arange(size) < THINNED * size) | (steps == 1),
        )
        at = rng.integers(max(len(knots), 1), size=size)
        cut = np.where(thinned, steps, np.r_[knots, steps][at])
        spoilt = np.where(
            np.arange(steps)[:, None] < cut[:, None, None], X[rows], np.float32("nan")
        )
        spoilt[thinned] = _thinned(spoilt[thinned], rng)
        placed = consensus.place(ensemble.transform(spoilt, consensus.voting))
        kept = has_values(spoilt)
        still_open = kept & ~thinned
        early_terms = _terms(spoilt[still_open], cut[still_open], usual, closed=False)
        final_terms = _terms(np.concatenate([spoilt[kept], X]), steps, usual, closed=True)
        # In a cohort most records are whole, so together these count for more than the spoilt.
        weights = np.r_[np.ones(kept.sum()), np.full(n, 2 * kept.sum() / n)]

        found = cls(usual, knots, {}, {}, {})
        for k, (labels, near) in whole.items():
            lines = [_discriminant(honest, labels, k) for _, honest in fits]
            found.forecast[k] = np.array(
                [ridge @ line for (ridge, _), line in zip(fits, lines, strict=True)]
            )
            found.early[k] = np.zeros(0)
            if still_open.any():
                odds = np.array(
                    [honest @ line for (_, honest), line in zip(fits, lines, strict=True)]
                )
                now = placed[k][0][still_open], placed[k][1][still_open]
                evidence = _evidence(now, odds[at[still_open], rows[still_open]])
                found.early[k] = _calibrate(early_terms, evidence, labels[rows[still_open]])
            both = np.r_[placed[k][0][kept], labels], np.r_[placed[k][1][kept], near]
            found.final[k] = _calibrate(
                final_terms, _evidence(both), np.r_[labels[rows[kept]], labels], weights
            )
        return found

    def confidence(self, X: np.ndarray, placed: Placed) -> np.ndarray:
        """[N] the probability that a complete record of the window would give the same group."""
        terms, k = _terms(X, X.shape[1], self.usual, closed=True), placed[1].shape[1]
        chances = softmax(_log_odds(terms, _evidence(placed), self.final[k]), axis=1)
        return chances[np.arange(len(X)), placed[0]]

    def expected(self, X: np.ndarray, steps: int, scaler: Scaler, placed: Placed) -> np.ndarray:
        """[N, k] the probability of each final group, when X is blank after its first `steps`."""
        k = placed[1].shape[1]
        if not len(self.early[k]):
            return softmax(
                _log_odds(_terms(X, steps, self.usual, True), _evidence(placed), self.final[k]),
                axis=1,
            )
        forecast = self.forecast[k][abs(self.knots - steps).argmin()]
        evidence = _evidence(placed, _summaries(scaler.standardise(X[:, :steps])) @ forecast)
        terms = _terms(X, steps, self.usual, closed=False)
        return softmax(_log_odds(terms, evidence, self.early[k]), axis=1)


def _thinned(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each record loses a share of its cells or of its features, from none to nearly all."""
    share, by_feature = rng.random((len(X), 1, 1)) ** 2, rng.random((len(X), 1, 1)) < 0.5
    luck = np.where(by_feature, rng.random(X[:, :1].shape), rng.random(X.shape, np.float32))
    return np.where(luck < share, X, np.float32("nan"))


def _amounts(counts: np.ndarray) -> np.ndarray:
    """[2, ...] how many values a patient has, and of how many features, from [..., F] counts."""
    return np.array([counts.sum(axis=-1), (counts > 0).sum(axis=-1)])


def _terms(X: np.ndarray, steps: Any, usual: np.ndarray, closed: bool) -> np.ndarray:
    """[N, terms] how much is known: the weight of all evidence depends on them."""
    steps, length = np.broadcast_to(steps, len(X)), usual.shape[1]
    values, features = (_amounts((~np.isnan(X)).sum(axis=1)) / usual[:, steps - 1]).clip(max=1)
    if closed:
        reach = 1 - (~np.isnan(X)).any(axis=2)[:, ::-1].argmax(axis=1) / length
        return np.column_stack([np.ones(len(X)), values, values**4, features**0.5, reach, reach**4])
    time = steps / length
    return np.column_stack([np.ones(len(X)), time, time**4, values * features])


def _summaries(values: np.ndarray) -> np.ndarray:
    """[N, summaries] of standardised values, after a constant."""
    levels, course = level_summaries(values), trajectory_summaries(values, SHRINK)
    parts = [levels["mean"], levels["last"], abs(levels["last"]), np.isnan(levels["mean"])]
    return np.nan_to_num(
        np.column_stack([np.ones(len(values)), *parts, course["slope"], course["sd"]])
    )


def _ridge(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, and what they predict for each patient when that patient is left out. Both
    have a constant first."""
    kept = np.r_[0, 1 + most_correlated(design[:, 1:], targets, SUMMARIES)]
    coefficients = np.zeros((design.shape[1], 1 + targets.shape[1]))
    design, targets = design[:, kept], np.c_[design[:, 0], targets]
    penalty = np.diag(np.r_[1e-9, np.full(len(kept) - 1, RIDGE)])
    solved = np.linalg.inv(design.T @ design + penalty) @ design.T
    coefficients[kept], leverage = solved @ targets, (design * solved.T).sum(axis=1, keepdims=True)
    return coefficients, targets - (targets - design @ coefficients[kept]) / (1 - leverage)


def _discriminant(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """[1 + axes, k] linear discriminant analysis, of points that have a constant first."""
    centres = centres_of(points := points[:, 1:], labels, k)
    within = np.atleast_2d(np.cov(points - centres[labels], rowvar=False))
    slopes = np.linalg.solve(within + 0.01 * np.eye(len(within)), centres.T)
    prior = np.log(np.bincount(labels, minlength=k) + 0.5)
    return np.vstack([prior - (centres.T * slopes).sum(axis=0) / 2, slopes])


def _evidence(placed: Placed, forecast: np.ndarray | None = None) -> np.ndarray:
    """[N, k, kinds] for each group: whether the votes give it, their share for it, the forecast."""
    labels, near = placed
    kinds = [np.eye(near.shape[1])[labels], near]
    return np.dstack(
        kinds if forecast is None else [*kinds, log_softmax(forecast, axis=1).clip(-12) / 4]
    )


def _log_odds(terms: np.ndarray, evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`weights` is [terms, kinds + k]: of each kind of evidence, and then each group's own lean."""
    weight, lean = np.hsplit(terms @ weights, [evidence.shape[2]])
    return np.einsum("nke,ne->nk", evidence, weight) + lean


def _calibrate(
    terms: np.ndarray, evidence: np.ndarray, truth: np.ndarray, counts: np.ndarray | None = None
) -> np.ndarray:
    """The weights of `_log_odds` under which the `truth` is likeliest, a little shrunken."""
    _, k, kinds = evidence.shape
    hot, counts = np.eye(k)[truth], np.ones(len(truth)) if counts is None else counts
    variances, axes = np.linalg.eigh(terms.T @ terms / len(terms))
    even = axes / np.sqrt(variances + 1e-3)  # terms of one size, on which the search is quick
    terms = terms @ even

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(_log_odds(terms, evidence, flat.reshape(-1, kinds + k)), axis=1)
        error = (np.exp(logs) - hot) * counts[:, None]
        slope = terms.T @ np.hstack([np.einsum("nke,nk->ne", evidence, error), error])
        return flat @ flat / 2 - counts @ logs[np.arange(len(truth)), truth], flat + slope.ravel()

    start = np.zeros(terms.shape[1] * (kinds + k))
    fit = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4})
    return even @ fit.x.reshape(-1, kinds + k)
