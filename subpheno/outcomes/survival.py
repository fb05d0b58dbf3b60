"""The time to an event, which may be censored, or forestalled by another event."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from subpheno.data import UNNAMED
from subpheno.outcomes.base import Comparison, Fit, Outcome, Z
from subpheno.outcomes.binary import Binary
from subpheno.outcomes.concordance import concordances
from subpheno.outcomes.continuous import Continuous
from subpheno.patients import design_effect, has_repeated_stays
from subpheno.words import DAY, duration, known, sentence_case

CENSORED, EVENT, COMPETING = 0, 1, 2
HORIZONS = (0.25, 0.5, 1, 2, 3, 7, 14, 30, 90, 182.625, *(365.25 * n for n in (1, 2, 3, 5, 10, 20)))
MAX_TIMES = 1000  # different times of events in a Cox model, which loops over them


@dataclass(frozen=True, eq=False)
class Survival(Outcome):
    """y is [N, 2]: what happened, and the days to it from the window's end.

    Hazards are those of the event itself, so there a competing event ends follow-up. Risks are
    cumulative incidences, in which it counts as never having the event.
    """

    horizon: float = np.nan  # the day on which `table` gives the risk

    kind, present = "survival", True
    ordering, learning = "rising hazard of the outcome", "a proportional-hazards likelihood"
    effect, model = "hazard ratio", "Cox regression with Efron's handling of ties"

    @classmethod
    def of(cls, y: np.ndarray, name: str = UNNAMED) -> "Survival":
        """The horizon is the longest round time for which a third of the patients are followed."""
        reach = pd.Series(y[:, 1]).quantile(2 / 3)
        return cls(y, name, max((h for h in HORIZONS if h <= reach), default=reach))

    def with_horizon_of(self, other: Outcome) -> Self:
        reached = other.survival is not None and other.survival.horizon <= np.nanmax(self.days)
        return replace(self, horizon=other.survival.horizon) if reached else self

    @property
    def days(self) -> np.ndarray:
        return self.y[:, 1]

    @property
    def ended(self) -> np.ndarray:
        return self.y[:, 0] == EVENT

    @property
    def competing(self) -> int:
        return int((self.y[:, 0] == COMPETING).sum())

    @property
    def strata(self) -> np.ndarray:
        return self.ended.astype(int)

    @property
    def varies(self) -> bool:
        return bool(self.events and (np.ptp(self.days) or self.events < len(self)))

    @property
    def events(self) -> float:
        return int(self.ended.sum())

    @property
    def survival(self) -> Self:
        return self

    @property
    def expected(self) -> np.ndarray:
        """[N] the cohort's cumulative hazard (Nelson-Aalen) at each patient's time."""
        at = np.unique(self.days, return_inverse=True)[1]
        at_risk = np.bincount(at)[::-1].cumsum()[::-1]
        return (np.bincount(at, self.ended) / at_risk).cumsum()[at].clip(1e-9)

    @property
    def targets(self) -> np.ndarray:
        return np.column_stack([self.ended, np.log(self.expected)])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """The likelihood of proportional hazards over the cohort's own. Unlike Cox's partial one
        it is a sum over patients, so a batch with few events is no problem."""
        return score.clamp(max=10).exp() - value * score

    @property
    def residuals(self) -> np.ndarray:
        return self.ended - self.expected

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import PoissonRegressor

        model = PoissonRegressor(alpha=1 / (C * self.events), max_iter=1000)
        return model.fit(design, self.ended / self.expected, self.expected).coef_

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        model = HistGradientBoostingRegressor("poisson", **options)
        return model.fit(design, self.ended / self.expected, self.expected).predict

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return concordances(self.days, self.ended, score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        return max(
            part.leakage_score(values) for part in (Binary(self.strata), Continuous(self.days))
        )

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Observed over expected events."""
        expected = np.bincount(labels, self.expected, k)
        return np.bincount(labels, self.ended, k) / np.where(expected, expected, np.nan)

    def risk(self, grid: np.ndarray, patient: np.ndarray) -> np.ndarray:
        """[3, days] the share who have had the event, with a 95% interval on the logit scale.

        It is 1 - Kaplan-Meier, or Aalen-Johansen. It is unknown once the last one is censored.
        """
        from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

        status = self.y[:, 0].astype(int)
        with warnings.catch_warnings(action="ignore"):
            if not self.events:
                times = risks = errors = np.empty(0)
            elif self.competing:
                fit = CumIncidenceRight(self.days, status)
                times, risks, errors = fit.times, fit.cinc[0], fit.cinc_se[0]
            else:
                fit = SurvfuncRight(self.days, status)
                times, risks, errors = fit.surv_times, 1 - fit.surv_prob, fit.surv_prob_se
        step = np.searchsorted(times, grid + 1e-9)
        risk, error = np.r_[0, risks][step], pd.Series(np.r_[0, errors]).ffill().to_numpy()[step]
        if (status[self.days == self.days.max()] == CENSORED).any():
            risk[grid > self.days.max()] = np.nan
        if has_repeated_stays(patient):
            error = error * np.sqrt([design_effect(i, patient) for i in self._influences(grid)])
        inner = np.where((risk > 1e-9) & (risk < 1 - 1e-9), risk, np.nan)
        margin = Z * error / (inner * (1 - inner))
        return np.array([risk, expit(logit(inner) - margin), expit(logit(inner) + margin)])

    def _influences(self, grid: np.ndarray) -> Iterator[np.ndarray]:
        """For each day: about each row's influence on the risk, up to a factor."""
        days = np.where(self.y[:, 0] == COMPETING, np.inf, self.days)  # they stay free of it
        times, at = np.unique(days, return_inverse=True)
        at_risk = np.bincount(at)[::-1].cumsum()[::-1]
        expected = (np.bincount(at, self.ended) / at_risk**2).cumsum()
        for last in np.searchsorted(times, grid + 1e-9) - 1:
            seen = self.ended * (at <= last)
            yield seen / at_risk[at] - expected[at.clip(max=last)] * (last >= 0)

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        rate, low, high = self.risk(np.array([self.horizon]), patient)[:, 0]
        if known(rate) and not known(low):  # none or all: a proportion of those followed so far
            followed = (self.days >= self.horizon) | (self.y[:, 0] != CENSORED)
            plain = Binary(np.full(followed.sum(), round(rate))).summary(patient[followed])
            low, high = plain["low"], plain["high"]
        return {"events": self.events, "rate": rate, "low": low, "high": high}

    @property
    def heading(self) -> str:
        return f"Risk of {self.name} at {duration(DAY * self.horizon)} (95% CI)"

    def cell(self, row: Any) -> tuple[str, str]:
        rate, counts = super().cell(row)
        return rate, counts + " in all follow-up" * known(row.events)

    @property
    def tally(self) -> str:
        others = f", and a competing event in {self.competing:,}" * bool(self.competing)
        return (
            f"{sentence_case(self.name)} occurred in {self.events:,} of "
            f"{self.known.sum():,}{others}, in up to {duration(DAY * np.nanmax(self.days))} after "
            "the window."
        )

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        from statsmodels.duration.survfunc import survdiff

        groups = np.flatnonzero(np.bincount(labels, self.expected) > 1e-3)  # at risk of some event
        rows, chi2 = np.isin(labels, groups), np.nan
        if self.varies and len(groups) > 1:
            chi2 = survdiff(self.days[rows], self.strata[rows], labels[rows])[0]
            chi2 /= self._design_effect(labels[:, None] == groups, patient).mean()
        usable = [g for g in groups if self[labels == g].estimable(patient[labels == g])]
        rows = np.isin(labels, usable)
        return [
            Comparison("log-rank test", chi2, max(len(groups) - 1, 0)),
            self[rows]._proportionality(labels[rows, None] == usable[1:], patient[rows]),
        ]

    def _proportionality(self, inside: np.ndarray, patient: np.ndarray) -> Comparison:
        """Grambsch and Therneau 1994: do Schoenfeld residuals drift with the rank of time?"""
        test = "test of proportional hazards"
        if self.regress(inside, None, patient) is None:
            return Comparison(test, np.nan, 0)
        fit = self._cox(inside * 1.0)
        residuals = np.nan_to_num(fit.schoenfeld_residuals[self.ended])
        time = pd.Series(self.days[self.ended]).rank().to_numpy()
        drift = (time := time - time.mean()) @ residuals
        chi2 = self.events * drift @ fit.cov_params() @ drift / (time @ time or np.nan)
        return Comparison(test, chi2 / self._design_effect(inside, patient).mean(), len(drift))

    def _cox(self, design: np.ndarray) -> Any:
        from statsmodels.duration.hazard_regression import PHReg

        days, times = self.days, np.unique(self.days[self.ended])
        if len(times) > MAX_TIMES:  # neighbouring times are tied
            days = np.searchsorted(np.quantile(times, np.linspace(0, 1, MAX_TIMES)), days, "right")
        return PHReg(days, design, self.strata, ties="efron").fit()

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        fit, widened = self._cox(design), np.sqrt(self._design_effect(design, patient))
        return Fit(fit.params, fit.cov_params() * np.outer(widened, widened))
