"""An outcome that is a number, such as kidney function a year on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from subpheno.outcomes.base import WITHHELD, Fit, Outcome
from subpheno.outcomes.concordance import concordances
from subpheno.patients import SMALL_CELL, design_effect
from subpheno.words import counted, known, number, with_interval

LOGISTIC = np.pi / 3**0.5  # the standard deviation of a trait that log-odds stand for


@dataclass(frozen=True, eq=False)
class Continuous(Outcome):
    """y is [N]. It is learnt from as normal scores, so that its unit and outliers do not matter."""

    kind, present, column = "continuous", True, "mean"
    ordering, learning = "rising mean of the outcome", "squared error of its normal scores"
    effect, model, no_effect = "difference", "linear regression with robust errors", 0.0

    @property
    def strata(self) -> np.ndarray:
        """Quartiles."""
        return (4 * self._shares).astype(int)

    @property
    def varies(self) -> bool:
        return len(self) > 1 and bool(np.ptp(self.y))

    @property
    def _shares(self) -> np.ndarray:
        return (pd.Series(self.y).rank().to_numpy() - 0.5) / len(self)

    @property
    def targets(self) -> np.ndarray:
        return np.column_stack([self.residuals, np.zeros(len(self))])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        return (score / LOGISTIC - value).square() / 2

    @property
    def residuals(self) -> np.ndarray:
        return ndtri(self._shares)

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import Ridge

        return Ridge(LOGISTIC**2 / C).fit(design, LOGISTIC * self.residuals).coef_

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(**options).fit(design, self.residuals).predict

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return concordances(-self.y, np.ones(len(self), bool), score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        from scipy.stats import kendalltau

        if len(self) < 2 * SMALL_CELL or not (self.varies and np.ptp(values)):
            return 0.5
        return 0.5 + abs(kendalltau(values, self.y).statistic) / 2

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        return pd.Series(self.y).groupby(labels).mean().reindex(range(k)).to_numpy()

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """With Student's interval."""
        mean, sd = self.y.mean(), self.y.std(ddof=1)
        n = len(self) / design_effect(self.y - mean, patient)
        margin = stdtrit(n - 1, 0.975) * sd / np.sqrt(n)
        return {"sd": sd, "mean": mean, "low": mean - margin, "high": mean + margin}

    @property
    def heading(self) -> str:
        return f"Mean of {self.name} (95% CI)"

    def cell(self, row: Any) -> tuple[str, str]:
        if not known(row.mean):
            return WITHHELD
        spread = f"SD {number(row.sd)}, {counted(row.patients, 'patient')}"
        return with_interval(row.mean, row.low, row.high, ""), spread

    def brief(self, row: Any) -> str:
        return number(row.mean)

    @property
    def tally(self) -> str:
        low, middle, high = map(number, np.nanquantile(self.y, [0.25, 0.5, 0.75]))
        return f"The median of {self.name} was {middle}, with quartiles of {low} and {high}."

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        from statsmodels.regression.linear_model import OLS

        model = OLS(self.y, np.c_[design, np.ones(len(self))])
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": patient})
        return Fit(fit.params, fit.cov_params())
