"""How sure is a patient's group, given how little may be known of them?

Copies of development patients' records are cut short or thinned, and are assigned again. From
these, two small models learn each group's probability of being that of the complete record: one for
a window that is still open, and one for a window that has closed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import RidgeCV
from sklearn.utils.extmath import randomized_svd

from subpheno.assignment.calibration import calibrated_probabilities, fit_calibration
from subpheno.data import has_values
from subpheno.learners import linear_discriminants
from subpheno.method.consensus import Consensus, Placement
from subpheno.method.ensemble import Ensemble
from subpheno.method.gaps import TRAJECTORY_SHRINKAGE
from subpheno.method.preprocess import Scaler
from subpheno.summaries import level_summaries, most_correlated, trajectory_summaries

MAX_FORECAST_STEPS = 8  # time steps that have a forecast of their own; others use the nearest
MAX_FORECAST_AXES = 24  # principal components of the final representations that are forecast
MAX_PREDICTORS = 300  # of a forecast
RIDGE_PENALTY = 30.0
MAX_MASKED_RECORDS = 5_000
MAX_COPIES = 8  # masked records for each patient
MAX_MASKED_CELLS = 3_000_000
THINNED_SHARE = 0.3  # of the masked records; the others are cut short


@dataclass(frozen=True)
class ConfidenceModel:
    """Each group's probability of being the one that a complete record would give.

    Attributes
    ----------
    typical_counts : ndarray of shape (2, n_steps)
        How many values, and how many features, the median patient has by each time step.
    forecast_steps : ndarray of int
        The numbers of time steps after which a forecast was fitted.
    forecast : dict of ndarray
        By k, the [forecast steps, predictors, k] coefficients of the final group's log-odds.
    open_weights, closed_weights : dict of ndarray
        By k, the weights of the evidence while the window is open, and once it has closed.
    """

    typical_counts: np.ndarray
    forecast_steps: np.ndarray
    forecast: dict[int, np.ndarray]
    open_weights: dict[int, np.ndarray]
    closed_weights: dict[int, np.ndarray]

    @classmethod
    def fit(
        cls,
        X: np.ndarray,
        representations: Mapping[int, np.ndarray],
        ensemble: Ensemble,
        consensus: Consensus,
        seed: int,
    ) -> "ConfidenceModel":
        """Learn from development patients' records X and their `representations`."""
        n_patients, n_steps, _ = X.shape
        cumulative_counts = (~np.isnan(X)).cumsum(axis=1, dtype=np.int32)
        typical_counts = np.median(_value_counts(cumulative_counts), axis=1).clip(1)
        model = cls(typical_counts, _forecast_steps(n_steps), {}, {}, {})

        joined = np.hstack([representations[n] for n in consensus.voting_members])
        n_axes = min(MAX_FORECAST_AXES, 2 + n_patients // 40)
        components, _, _ = randomized_svd(joined - joined.mean(axis=0), n_axes, random_state=0)
        values = ensemble.scaler.standardise(X)
        forecasts = [
            _fit_forecast(_predictors(values[:, :steps]), components * n_patients**0.5)
            for steps in model.forecast_steps
        ]

        masked = _masked_records(X, model.forecast_steps, np.random.default_rng(seed))
        is_open = masked.n_steps < n_steps
        open_rows = masked.rows[is_open]
        open_forecast = np.searchsorted(model.forecast_steps, masked.n_steps[is_open])
        open_completeness = model._completeness_so_far(masked.X[is_open], masked.n_steps[is_open])
        closed_completeness = model._completeness(np.concatenate([masked.X, X]))
        # In a cohort most records are complete, so together these count twice as much as the rest.
        sample_weight = np.ones(len(masked.X) + n_patients)
        sample_weight[len(masked.X) :] = 2 * len(masked.X) / n_patients

        masked_placements = consensus.place(ensemble.transform(masked.X, consensus.voting_members))
        for k, complete in consensus.place(representations).items():
            coefficients = []
            log_odds = []
            for forecast in forecasts:
                slopes, intercepts = linear_discriminants(
                    forecast.leave_one_out, complete.labels, k, shrinkage=0.01
                )
                coefficients.append(forecast.coefficients @ slopes)
                coefficients[-1][0] += intercepts
                log_odds.append(forecast.leave_one_out @ slopes + intercepts)
            model.forecast[k] = np.array(coefficients)

            model.open_weights[k] = np.zeros(0)
            if is_open.any():
                forecast_odds = np.array(log_odds)[open_forecast, open_rows]
                evidence = _evidence(masked_placements[k].take(is_open), forecast_odds)
                labels = complete.labels[open_rows]
                model.open_weights[k] = fit_calibration(open_completeness, evidence, labels)

            evidence = np.concatenate([_evidence(masked_placements[k]), _evidence(complete)])
            labels = np.concatenate([complete.labels[masked.rows], complete.labels])
            model.closed_weights[k] = fit_calibration(
                closed_completeness, evidence, labels, sample_weight
            )
        return model

    def predict_proba(self, X: np.ndarray, placement: Placement) -> np.ndarray:
        """[N, k] for records whose window has closed, and that the votes gave this `placement`."""
        weights = self.closed_weights[placement.scores.shape[1]]
        return calibrated_probabilities(self._completeness(X), _evidence(placement), weights)

    def forecast_proba(
        self, X: np.ndarray, n_steps: int, scaler: Scaler, placement: Placement
    ) -> np.ndarray:
        """[N, k] for records of which only the first `n_steps` are known so far."""
        k = placement.scores.shape[1]
        if len(self.open_weights[k]) == 0:
            return self.predict_proba(X, placement)
        nearest = abs(self.forecast_steps - n_steps).argmin()
        log_odds = _predictors(scaler.standardise(X[:, :n_steps])) @ self.forecast[k][nearest]
        completeness = self._completeness_so_far(X, np.full(len(X), n_steps))
        evidence = _evidence(placement, log_odds)
        return calibrated_probabilities(completeness, evidence, self.open_weights[k])

    def _completeness(self, X: np.ndarray) -> np.ndarray:
        """[N, terms] how many values and features a closed record has, and how far they reach."""
        n_patients, n_steps, _ = X.shape
        values, features = self._relative_counts(X, np.full(n_patients, n_steps))
        blank_at_end = (~np.isnan(X)).any(axis=2)[:, ::-1].argmax(axis=1)
        reach = 1 - blank_at_end / n_steps
        terms = [np.ones(n_patients), values, values**4, features**0.5, reach, reach**4]
        return np.column_stack(terms)

    def _completeness_so_far(self, X: np.ndarray, n_steps: np.ndarray) -> np.ndarray:
        """[N, terms] how much of the window has passed, and how full the record is by then."""
        values, features = self._relative_counts(X, n_steps)
        elapsed = n_steps / X.shape[1]
        return np.column_stack([np.ones(len(X)), elapsed, elapsed**4, values * features])

    def _relative_counts(self, X: np.ndarray, n_steps: np.ndarray) -> np.ndarray:
        """[2, N] `_value_counts`, as a share of the median patient's after as many steps."""
        counts = _value_counts((~np.isnan(X)).sum(axis=1))
        return (counts / self.typical_counts[:, n_steps - 1]).clip(max=1)


class _MaskedRecords(NamedTuple):
    X: np.ndarray
    rows: np.ndarray  # the patient whom each is a copy of
    n_steps: np.ndarray  # after which each was cut short; all the steps if it was thinned


class _Forecast(NamedTuple):
    coefficients: np.ndarray  # [predictors, axes], with the intercepts in the first row
    leave_one_out: np.ndarray  # [N, axes] each patient's prediction, from a fit without them


def _forecast_steps(n_steps: int) -> np.ndarray:
    """They lie closer together early on, when a step adds most."""
    if n_steps <= MAX_FORECAST_STEPS + 1:
        return np.arange(1, n_steps)
    spacing = np.linspace(0, 1, MAX_FORECAST_STEPS) ** 1.3
    return np.unique(np.ceil(spacing * (n_steps - 2)) + 1).astype(int)


def _masked_records(X: np.ndarray, cuts: np.ndarray, rng: np.random.Generator) -> _MaskedRecords:
    """Copies of random records that are cut short after one of `cuts`, or are thinned."""
    n_patients, n_steps, _ = X.shape
    size = min(MAX_MASKED_RECORDS, MAX_COPIES * n_patients, max(MAX_MASKED_CELLS // X[0].size, 500))
    rows = rng.integers(n_patients, size=size)
    kept_steps = np.full(size, n_steps)
    if len(cuts):
        n_thinned = round(THINNED_SHARE * size)
        kept_steps[n_thinned:] = rng.choice(cuts, size - n_thinned)
    is_kept = np.arange(n_steps)[:, None] < kept_steps[:, None, None]
    masked = np.where(is_kept, X[rows], np.float32("nan"))
    is_thinned = kept_steps == n_steps
    masked[is_thinned] = _thinned(masked[is_thinned], rng)
    usable = has_values(masked)
    return _MaskedRecords(masked[usable], rows[usable], kept_steps[usable])


def _thinned(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each record loses a share of its cells or of its features, from none to nearly all."""
    lost_share = rng.random((len(X), 1, 1)) ** 2
    by_feature = rng.random((len(X), 1, 1)) < 0.5
    draws = np.where(by_feature, rng.random(X[:, :1].shape), rng.random(X.shape, np.float32))
    return np.where(draws < lost_share, np.float32("nan"), X)


def _value_counts(counts: np.ndarray) -> np.ndarray:
    """[2, ...] how many values a patient has, and of how many features, from [..., F] counts."""
    return np.array([counts.sum(axis=-1), (counts > 0).sum(axis=-1)])


def _predictors(values: np.ndarray) -> np.ndarray:
    """[N, predictors] a constant, and summaries of the standardised `values` so far."""
    levels = level_summaries(values)
    trajectories = trajectory_summaries(values, TRAJECTORY_SHRINKAGE)
    columns = [
        np.ones(len(values)),
        levels["mean"],
        levels["last"],
        abs(levels["last"]),
        np.isnan(levels["mean"]),
        trajectories["slope"],
        trajectories["sd"],
    ]
    return np.nan_to_num(np.column_stack(columns))


def _fit_forecast(predictors: np.ndarray, targets: np.ndarray) -> _Forecast:
    """Ridge regression on the most relevant predictors."""
    kept = 1 + most_correlated(predictors[:, 1:], targets, MAX_PREDICTORS)
    # With a `scoring`, the stored results are the leave-one-out predictions.
    ridge = RidgeCV([RIDGE_PENALTY], scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(predictors[:, kept], targets)
    coefficients = np.zeros((predictors.shape[1], targets.shape[1]))
    coefficients[0] = ridge.intercept_
    coefficients[kept] = ridge.coef_.reshape(-1, len(kept)).T
    return _Forecast(coefficients, ridge.cv_results_.reshape(targets.shape))


def _evidence(placement: Placement, forecast_odds: np.ndarray | None = None) -> np.ndarray:
    """[N, k, kinds] for each group: whether the votes give it, the similarity, and the forecast."""
    k = placement.scores.shape[1]
    kinds = [np.eye(k)[placement.labels], placement.scores]
    if forecast_odds is not None:
        kinds.append(log_softmax(forecast_odds, axis=1).clip(-12) / 4)
    return np.dstack(kinds)
