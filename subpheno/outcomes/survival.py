"""The time to an event, which may be censored or prevented by a competing event."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from subpheno.data import UNNAMED
from subpheno.outcomes.base import Comparison, Fit, NullModel, Outcome, Z, cluster_robust_fit
from subpheno.outcomes.binary import Binary
from subpheno.outcomes.concordance import weighted_c_indices
from subpheno.outcomes.continuous import Continuous
from subpheno.patients import design_effect, has_repeated_stays

# The codes in the first column of y.
CENSORED = 0
EVENT = 1
COMPETING = 2

# The round times, in days, at which a risk can be reported.
HORIZONS = [0.25, 0.5, 1, 2, 3, 7, 14, 30, 90]
HORIZONS += [365.25 * years for years in (0.5, 1, 2, 3, 5, 10, 20)]
NULL_MODEL_ROUNDS = 5  # of fitting the coefficients and the baseline hazard in turn
MAX_EVENT_TIMES = 1000  # distinct event times in a Cox model, whose fit loops over them


@dataclass(frozen=True, eq=False)
class Survival(Outcome):
    """An outcome whose y is [N, 2]: how follow-up ended, and the days from the window's end.

    Hazards are cause-specific, so for them a competing event ends follow-up. Risks are cumulative
    incidences, in which a patient with a competing event never has the event.

    Attributes
    ----------
    horizon : float
        The day on which `table` gives the risk.
    """

    horizon: float = np.nan

    kind = "survival"
    present = True
    summary_columns = (*Outcome.summary_columns, "events_by_horizon")

    @classmethod
    def of(cls, y: np.ndarray, name: str = UNNAMED) -> "Survival":
        """Choose the horizon: the longest round time for which a third of patients are followed.

        If a third are followed to the very end, it is that end. It is never so early that fewer
        than a quarter of the events have happened.
        """
        days = pd.Series(y[:, 1])
        follow_up = days.quantile(2 / 3)
        reached = [horizon for horizon in HORIZONS if horizon <= follow_up]
        horizon = max(reached, default=follow_up)
        if follow_up == days.max():
            horizon = follow_up
        event_days = days[y[:, 0] == EVENT]
        if len(event_days) and (event_days <= horizon).mean() < 0.25:
            horizon = event_days.quantile(0.5, interpolation="higher")
        return cls(y, name, horizon=float(horizon))

    def with_horizon_of(self, other: Outcome) -> Self:
        if other.survival is not None and other.survival.horizon <= np.nanmax(self.days):
            return replace(self, horizon=other.survival.horizon)
        return self

    @property
    def status(self) -> np.ndarray:
        """[N] how follow-up ended: `CENSORED`, `EVENT` or `COMPETING`."""
        return self.y[:, 0]

    @property
    def days(self) -> np.ndarray:
        """[N] the length of follow-up."""
        return self.y[:, 1]

    @property
    def ended(self) -> np.ndarray:
        """[N] whether follow-up ended with the event itself."""
        return self.status == EVENT

    @property
    def competing(self) -> int:
        """The number of competing events."""
        return int((self.status == COMPETING).sum())

    @property
    def strata(self) -> np.ndarray:
        return self.ended.astype(int)

    @property
    def varies(self) -> bool:
        if self.events == 0:
            return False
        return self.events < len(self) or bool(np.ptp(self.days))

    @property
    def events(self) -> float:
        return int(self.ended.sum())

    @property
    def survival(self) -> Self:
        return self

    @property
    def cumulative_hazard(self) -> np.ndarray:
        """[N] the cohort's Nelson-Aalen estimate at each row's time: its expected events."""
        time_rank = np.unique(self.days, return_inverse=True)[1]
        hazard = np.bincount(time_rank, weights=self.ended) / _number_at_risk(time_rank)
        return hazard.cumsum()[time_rank].clip(min=1e-9)

    @property
    def targets(self) -> np.ndarray:
        return np.column_stack([self.ended, np.log(self.cumulative_hazard)])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """Compute the negative log-likelihood of hazards proportional to the cohort's own.

        Unlike Cox's partial likelihood it is a sum over patients, so a batch with few events is
        no problem.
        """
        return score.clamp(max=10).exp() - value * score

    @property
    def residuals(self) -> np.ndarray:
        """[N] the martingale residuals."""
        return self.ended - self.cumulative_hazard

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import PoissonRegressor

        exposure = self.cumulative_hazard
        model = PoissonRegressor(alpha=1 / (C * self.events), max_iter=1000)
        return model.fit(design, self.ended / exposure, sample_weight=exposure).coef_

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        exposure = self.cumulative_hazard
        model = HistGradientBoostingRegressor(loss="poisson", **options)
        return model.fit(design, self.ended / exposure, sample_weight=exposure).predict

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_c_indices(self.days, self.ended, score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        """Measure how well one feature predicts either the event or its time."""
        event_leakage = Binary(self.strata).leakage_score(values)
        time_leakage = Continuous(self.days).leakage_score(values)
        return max(event_leakage, time_leakage)

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Return the [k] ratios of observed to expected events."""
        observed = np.bincount(labels, weights=self.ended, minlength=k)
        expected = np.bincount(labels, weights=self.cumulative_hazard, minlength=k)
        return observed / np.where(expected, expected, np.nan)

    def risk(self, grid: np.ndarray, patient: np.ndarray) -> np.ndarray:
        """Estimate the cumulative incidence of the event.

        Parameters
        ----------
        grid : ndarray of shape (n_days,)
            The days on which to estimate it.
        patient : ndarray of shape (N,)
            The patient of each row, so that the interval allows for repeated stays.

        Returns
        -------
        ndarray of shape (3, n_days)
            The estimate and its 95% limits, which are computed on the logit scale. The estimate
            is NaN once the last patient is censored, and the limits are also NaN at 0 and 1.
        """
        times, incidences, standard_errors = self._incidence_curve()
        n_times_passed = np.searchsorted(times, grid + 1e-9)
        risk = np.concatenate([[0.0], incidences])[n_times_passed]
        standard_errors = pd.Series(np.concatenate([[0.0], standard_errors])).ffill().to_numpy()
        standard_error = standard_errors[n_times_passed]

        last_day = self.days.max()
        if (self.status[self.days == last_day] == CENSORED).any():
            risk[grid > last_day] = np.nan
        if has_repeated_stays(patient):
            effects = [design_effect(influence, patient) for influence in self._influences(grid)]
            standard_error = standard_error * np.sqrt(effects)

        interior_risk = np.where((risk > 1e-9) & (risk < 1 - 1e-9), risk, np.nan)
        log_odds = logit(interior_risk)
        margin = Z * standard_error / (interior_risk * (1 - interior_risk))
        return np.array([risk, expit(log_odds - margin), expit(log_odds + margin)])

    def _incidence_curve(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the times, values and standard errors of the cumulative incidence.

        It is the Aalen-Johansen estimate with competing events, and otherwise 1 - Kaplan-Meier.
        """
        from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

        if not self.events:
            return np.empty(0), np.empty(0), np.empty(0)
        status = self.status.astype(int)
        with warnings.catch_warnings(action="ignore"):
            if self.competing:
                curve = CumIncidenceRight(self.days, status)
                return curve.times, curve.cinc[0], curve.cinc_se[0]
            curve = SurvfuncRight(self.days, status)
            return curve.surv_times, 1 - curve.surv_prob, curve.surv_prob_se

    def _influences(self, grid: np.ndarray) -> Iterator[np.ndarray]:
        """Yield, for each day, each row's approximate influence on the risk, up to a factor."""
        # Patients with a competing event stay free of the event for ever.
        days = np.where(self.status == COMPETING, np.inf, self.days)
        times, time_rank = np.unique(days, return_inverse=True)
        at_risk = _number_at_risk(time_rank)
        expected = (np.bincount(time_rank, weights=self.ended) / at_risk**2).cumsum()
        for n_times_passed in np.searchsorted(times, grid + 1e-9):
            if n_times_passed == 0:
                yield np.zeros(len(self))
                continue
            last_rank = n_times_passed - 1
            had_event = self.ended & (time_rank <= last_rank)
            yield had_event / at_risk[time_rank] - expected[time_rank.clip(max=last_rank)]

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """Return the number of events in all follow-up, and the risk at the horizon."""
        risk, low, high = self.risk(np.array([self.horizon]), patient)[:, 0]
        if np.isfinite(risk) and not np.isfinite(low):
            # The risk is 0 or 1, so use the interval of a proportion of those not yet censored.
            followed = (self.days >= self.horizon) | (self.status != CENSORED)
            all_alike = Binary(np.full(followed.sum(), round(risk)))
            proportion = all_alike.summary(patient[followed])
            low, high = proportion["low"], proportion["high"]
        by_horizon = (self.ended & (self.days <= self.horizon + 1e-9)).sum()
        return dict(
            zip(self.summary_columns, (self.events, risk, low, high, by_horizon), strict=True)
        )

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        """Run the log-rank test, and then a test of proportional hazards."""
        expected_events = np.bincount(labels, weights=self.cumulative_hazard)
        groups_at_risk = np.flatnonzero(expected_events > 1e-3)
        log_rank = self._log_rank_test(groups_at_risk, labels, patient)

        groups = self._estimable_groups(groups_at_risk, labels, patient)
        rows = np.isin(labels, groups)
        indicators = labels[rows, None] == groups[1:]  # the first group is the reference
        return [log_rank, self[rows]._proportional_hazards_test(indicators, patient[rows])]

    def _log_rank_test(
        self, groups: np.ndarray, labels: np.ndarray, patient: np.ndarray
    ) -> Comparison:
        """Compare `groups`, with Rao and Scott's correction for repeated stays."""
        from statsmodels.duration.survfunc import survdiff

        chi2 = np.nan
        if self.varies and len(groups) > 1:
            rows = np.isin(labels, groups)
            chi2 = survdiff(self.days[rows], self.strata[rows], labels[rows])[0]
            chi2 /= self._design_effects(labels[:, None] == groups, patient).mean()
        return Comparison("log-rank test", chi2, max(len(groups) - 1, 0))

    def _proportional_hazards_test(self, indicators: np.ndarray, patient: np.ndarray) -> Comparison:
        """Test Schoenfeld residuals for a trend with ranked time (Grambsch and Therneau 1994)."""
        test_name = "test of proportional hazards"
        if self.regress(indicators, None, patient) is None:
            return Comparison(test_name, np.nan, 0)
        result = self._fit_cox(indicators.astype(float))
        residuals = np.nan_to_num(result.schoenfeld_residuals[self.ended])  # [events, c]
        time_ranks = pd.Series(self.days[self.ended]).rank().to_numpy()
        centred_ranks = time_ranks - time_ranks.mean()
        sum_of_squares = centred_ranks @ centred_ranks
        trend = centred_ranks @ residuals  # [c]
        if sum_of_squares == 0:  # All events are at one time.
            return Comparison(test_name, np.nan, len(trend))
        chi2 = self.events * trend @ result.cov_params() @ trend / sum_of_squares
        mean_design_effect = self._design_effects(indicators, patient).mean()
        return Comparison(test_name, chi2 / mean_design_effect, len(trend))

    @property
    def _cox_times(self) -> np.ndarray:
        """[N] the times of a Cox model. Beyond `MAX_EVENT_TIMES`, neighbouring ones are tied."""
        event_times = np.unique(self.days[self.ended])
        if len(event_times) <= MAX_EVENT_TIMES:
            return self.days
        edges = np.quantile(event_times, np.linspace(0, 1, MAX_EVENT_TIMES))
        return np.searchsorted(edges, self.days, side="right")

    def _fit_cox(self, design: np.ndarray) -> Any:
        from statsmodels.duration.hazard_regression import PHReg

        return PHReg(self._cox_times, design, status=self.strata, ties="efron").fit()

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Estimate log hazard ratios, with Lin and Wei's robust errors for repeated stays."""
        result = self._fit_cox(design)
        if not has_repeated_stays(patient):
            return Fit(result.params, result.cov_params())
        scores = self.score_residuals(design, result.params)
        return cluster_robust_fit(result.params, scores, result.cov_params(), patient)

    def score_residuals(self, design: np.ndarray, params: np.ndarray) -> np.ndarray:
        """[N, c] each row's part in the score of a Cox model.

        `PHReg.score_residuals` gives the same, but in time that grows with events times patients,
        and with NaN for a patient who leaves before the first event.
        """
        time_rank = np.unique(self._cox_times, return_inverse=True)[1]
        relative_hazard = np.exp(design @ params)

        def sum_at_risk(values: np.ndarray) -> np.ndarray:
            return np.bincount(time_rank, weights=values)[::-1].cumsum()[::-1]

        total = sum_at_risk(relative_hazard)
        weighted_sums = [sum_at_risk(relative_hazard * column) for column in design.T]
        mean_at_risk = np.column_stack(weighted_sums) / total[:, None]  # [times, c]
        hazard = (np.bincount(time_rank, weights=self.ended) / total)[:, None]
        observed = self.ended[:, None] * (design - mean_at_risk[time_rank])
        expected = design * hazard.cumsum(axis=0)[time_rank]
        expected -= (hazard * mean_at_risk).cumsum(axis=0)[time_rank]
        return observed - relative_hazard[:, None] * expected

    def _information(self, patient: np.ndarray) -> int:
        """Count the patients with the event."""
        return len(pd.unique(patient[self.ended]))

    def _fit_null_model(self, design: np.ndarray) -> NullModel:
        """Fit a Cox model's equivalent: a Poisson model, over the baseline hazard that it gives."""
        from statsmodels.genmod.families import Poisson
        from statsmodels.genmod.generalized_linear_model import GLM

        time_rank = np.unique(self.days, return_inverse=True)[1]
        n_events = np.bincount(time_rank, weights=self.ended)
        exposure = self.cumulative_hazard
        for _ in range(NULL_MODEL_ROUNDS):
            expected = GLM(self.strata, design, Poisson(), exposure=exposure).fit().mu
            at_risk = np.bincount(time_rank, weights=expected / exposure)[::-1].cumsum()[::-1]
            exposure = (n_events / at_risk.clip(min=1e-12)).cumsum()[time_rank].clip(min=1e-9)
        return NullModel(self.strata - expected, expected, expected)


def _number_at_risk(time_rank: np.ndarray) -> np.ndarray:
    """Count the rows that are still followed at each distinct time, from the [N] dense ranks."""
    exits = np.bincount(time_rank)
    return exits[::-1].cumsum()[::-1]
