"""A continuous outcome, such as kidney function after one year."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from subpheno.outcomes.base import Fit, NullModel, Outcome
from subpheno.outcomes.concordance import weighted_c_indices
from subpheno.patients import SMALL_CELL, design_effect, has_repeated_stays

# The standard deviation of the logistic distribution. It puts normal scores on the log-odds scale.
LOGISTIC_SD = np.pi / 3**0.5
MAX_JACKKNIFED = 500  # patients, beyond whom the jackknife is slow and changes nothing


@dataclass(frozen=True, eq=False)
class Continuous(Outcome):
    """An outcome whose y is [N] measurements.

    Models learn from its normal scores, so that its unit and its outliers do not matter.
    """

    kind = "continuous"
    present = True
    column = "mean"
    summary_columns = ("sd", "mean", "low", "high")
    null_effect = 0.0

    @property
    def strata(self) -> np.ndarray:
        """[N] the quartile of each outcome, from 0 to 3."""
        return (4 * self._quantile_ranks).astype(int)

    @property
    def varies(self) -> bool:
        return len(self) > 1 and bool(np.ptp(self.y))

    @property
    def _quantile_ranks(self) -> np.ndarray:
        """[N] the ranks of the outcomes, scaled to lie strictly between 0 and 1."""
        ranks = pd.Series(self.y).rank().to_numpy()
        return (ranks - 0.5) / len(self)

    @property
    def targets(self) -> np.ndarray:
        return np.column_stack([self.residuals, np.zeros(len(self))])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """Compute half the squared error of the normal scores."""
        return (score / LOGISTIC_SD - value).square() / 2

    @property
    def residuals(self) -> np.ndarray:
        """[N] the normal scores of the outcomes."""
        return ndtri(self._quantile_ranks)

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import Ridge

        model = Ridge(alpha=LOGISTIC_SD**2 / C)
        return model.fit(design, LOGISTIC_SD * self.residuals).coef_

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        return HistGradientBoostingRegressor(**options).fit(design, self.residuals).predict

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute the C-index, treating a higher value as an earlier event."""
        uncensored = np.ones(len(self), bool)
        return weighted_c_indices(-self.y, uncensored, score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        from scipy.stats import kendalltau

        if len(self) < 2 * SMALL_CELL or not self.varies or np.ptp(values) == 0:
            return 0.5
        return 0.5 + abs(kendalltau(values, self.y).statistic) / 2

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Return the [k] means of the groups."""
        means = pd.Series(self.y).groupby(labels).mean()
        return means.reindex(range(k)).to_numpy()

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """Return the standard deviation, and the mean with Student's interval."""
        mean = self.y.mean()
        sd = self.y.std(ddof=1)
        effective_n = len(self) / design_effect(self.y - mean, patient)
        t_quantile = stdtrit(effective_n - 1, 0.975)
        margin = t_quantile * sd / np.sqrt(effective_n)
        return {"sd": sd, "mean": mean, "low": mean - margin, "high": mean + margin}

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Estimate differences by least squares, with jackknife errors clustered by patient."""
        from statsmodels.regression.linear_model import OLS

        with_intercept = np.column_stack([design, np.ones(len(self))])
        model = OLS(self.y, with_intercept)
        n_patients = patient.max() + 1
        if not has_repeated_stays(patient):
            result = model.fit(cov_type="HC3")
        else:
            cov_type = "cluster-crv3" if n_patients <= MAX_JACKKNIFED else "cluster"
            result = model.fit(cov_type=cov_type, cov_kwds={"groups": patient})
        return Fit(result.params, result.cov_params(), n_patients - len(result.params))

    def _fit_null_model(self, design: np.ndarray) -> NullModel:
        from statsmodels.regression.linear_model import OLS

        result = OLS(self.y, design).fit()
        return NullModel(result.resid, np.ones(len(self)), np.full(len(self), result.scale))
