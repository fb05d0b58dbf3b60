"""A binary outcome, in a cohort or in matched sets of cases and controls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit

from subpheno.outcomes.base import (
    Comparison,
    Fit,
    NullModel,
    Outcome,
    Z,
    cluster_robust_fit,
    small_sample_fit,
)
from subpheno.outcomes.concordance import weighted_aurocs
from subpheno.patients import design_effect, has_repeated_stays, linked_groups

MIN_CLASS_SIZE = 10  # patients in each class, below which leakage is not assessed


@dataclass(frozen=True, eq=False)
class Binary(Outcome):
    """An outcome whose y is [N], with 1 for the event and 0 otherwise."""

    kind = "binary"
    present = True
    key = "auroc"

    @property
    def strata(self) -> np.ndarray:
        return self.y.astype(int)

    @property
    def events(self) -> float:
        return int(np.nansum(self.y))

    @property
    def targets(self) -> np.ndarray:
        prior_log_odds = logit((self.events + 0.5) / (len(self) + 1))
        return np.column_stack([self.y, np.full(len(self), prior_log_odds)])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """Compute the binary cross-entropy from log-odds."""
        return score.logaddexp(0 * score) - value * score

    @property
    def residuals(self) -> np.ndarray:
        return self.y - self.y.mean()

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        # Scaling the inputs has the effect of the parameter C, which scikit-learn is renaming.
        scale = C**0.5
        return scale * LogisticRegression(max_iter=1000).fit(scale * design, self.y).coef_[0]

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(**options).fit(design, self.y).decision_function

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_aurocs(self.y, score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        smaller_class_size = min(self.events, len(self) - self.events)
        if smaller_class_size < MIN_CLASS_SIZE:
            return 0.5
        return 0.5 + abs(self.concordance(values) - 0.5)

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """Return the number of events, and their rate with Wilson's interval."""
        rate = self.y.mean()
        # The square of Z, divided by the effective sample size.
        z2_over_n = Z**2 * design_effect(self.residuals, patient) / len(self)
        centre = rate + z2_over_n / 2
        margin = np.sqrt(z2_over_n * rate * (1 - rate) + z2_over_n**2 / 4)
        limits = (centre + np.array([-margin, margin])) / (1 + z2_over_n)
        low, high = limits.clip(0, 1)
        return {"events": self.events, "rate": rate, "low": low, "high": high}

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        """Run Pearson's chi-squared test, with Rao and Scott's correction for repeated stays."""
        from scipy.stats import chi2_contingency

        test_name = "chi-squared test"
        groups = np.unique(labels)
        if not self.varies or len(groups) < 2:
            return [Comparison(test_name, np.nan, 0)]
        chi2 = chi2_contingency(pd.crosstab(labels, self.y), correction=False).statistic
        indicators = labels[:, None] == groups
        mean_design_effect = self._design_effects(indicators, patient).mean()
        return [Comparison(test_name, chi2 / mean_design_effect, len(groups) - 1)]

    def _information(self, patient: np.ndarray) -> int:
        """Count the patients with the event."""
        return len(pd.unique(patient[self.y == 1]))

    def _fit_null_model(self, design: np.ndarray) -> NullModel:
        from statsmodels.genmod.families import Poisson
        from statsmodels.genmod.generalized_linear_model import GLM

        risk = GLM(self.y, design, Poisson()).fit().mu
        bounded_risk = risk.clip(max=0.95)
        return NullModel(self.y - risk, risk, bounded_risk * (1 - bounded_risk))

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Estimate log relative risks by Poisson regression with robust errors (Zou 2004).

        With no covariates and no repeated stays, this gives Katz's interval.
        """
        from statsmodels.genmod.families import Poisson
        from statsmodels.genmod.generalized_linear_model import GLM

        with_intercept = np.column_stack([design, np.ones(len(self))])
        model = GLM(self.y, with_intercept, Poisson())
        is_clustered = has_repeated_stays(patient)
        if is_clustered:
            by_patient = {"groups": patient, "use_correction": False}
            result = model.fit(cov_type="cluster", cov_kwds=by_patient)
        else:  # This gives the same errors, and is quicker.
            result = model.fit(cov_type="HC0")
        if not result.converged:
            raise ValueError("the fit did not converge")
        if is_clustered:
            return small_sample_fit(result.params, result.cov_params(), patient.max() + 1)
        return Fit(result.params, result.cov_params())


def newcombe_difference(first: dict[str, float], second: dict[str, float]) -> tuple[float, ...]:
    """Subtract two risks, each with its `rate`, `low` and `high`, and combine their intervals.

    With Wilson's intervals, this is Newcombe's (1998) hybrid score interval.
    """
    difference = first["rate"] - second["rate"]
    below = np.hypot(first["rate"] - first["low"], second["high"] - second["rate"])
    above = np.hypot(first["high"] - first["rate"], second["rate"] - second["low"])
    return difference, difference - below, difference + above


@dataclass(frozen=True, eq=False)
class Matched(Binary):
    """Cases and their matched controls.

    The share of cases follows from the matching ratio, so it is not a risk.

    Attributes
    ----------
    sets : ndarray of shape (N,) or None
        The matched set of each row. Without it, no effect can be estimated.
    """

    sets: np.ndarray | None = None

    kind = "matched"
    absolute = False

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        sets = None if self.sets is None else self.sets[rows]
        return replace(self, y=self.y[rows], sets=sets)

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """Return the number of cases alone."""
        return {"events": self.events}

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        """Run a Wald test, since a chi-squared test would ignore the matching."""
        return Outcome.comparisons(self, labels, patient)

    def estimable(self, rows: np.ndarray, patient: np.ndarray) -> bool:
        return self.sets is not None and super().estimable(rows, patient)

    def _centred(self, design: np.ndarray) -> np.ndarray:
        """Centre each column within the matched sets."""
        set_means = pd.DataFrame(design).groupby(self.sets).transform("mean")
        return design - set_means.to_numpy()

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Estimate log odds ratios by conditional logistic regression.

        Copies of a row within a set count once, and so do copies of a set. Sets that still share
        a patient are one cluster.
        """
        from statsmodels.discrete.conditional_models import ConditionalLogit

        rows = pd.DataFrame({"set": self.sets, "patient": patient, "case": self.y})
        if has_repeated_stays(patient):
            rows["content"] = pd.util.hash_pandas_object(
                rows[["patient", "case"]].join(pd.DataFrame(design.round(9))), index=False
            )
            rows = rows.drop_duplicates(["set", "content"])
            content_of_set = rows.groupby("set")["content"].sum()
            rows = rows[rows["set"].isin(content_of_set.drop_duplicates().index)]
        share_of_cases = rows.groupby("set")["case"].transform("mean")
        rows = rows[share_of_cases.between(0, 1, inclusive="neither")]
        sets = pd.factorize(rows["set"])[0]
        model = ConditionalLogit(rows["case"].to_numpy(), design[rows.index], groups=sets)
        result = model.fit(method="newton", disp=False)
        if not has_repeated_stays(rows["patient"].to_numpy()):
            return Fit(result.params, result.cov_params())
        cluster = linked_groups(sets, rows["patient"].to_numpy())
        first_rows = np.unique(sets, return_index=True)[1]
        scores = np.array([model.score_grp(i, result.params) for i in range(len(first_rows))])
        return cluster_robust_fit(result.params, scores, result.cov_params(), cluster[first_rows])

    def _fit_null_model(self, design: np.ndarray) -> NullModel:
        raise ValueError("a model without the matched sets would be biased")
