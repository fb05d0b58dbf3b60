"""An outcome that a patient has or has not, in a cohort or in matched sets."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit

from subpheno.data import Cohort
from subpheno.outcomes.base import WITHHELD, Comparison, Fit, Outcome, Z
from subpheno.outcomes.concordance import weighted_aurocs
from subpheno.patients import design_effect, has_repeated_stays
from subpheno.words import counted, known, number, readable, sentence_case

MIN_EACH_SIDE = 10  # patients, for a feature to be said to give the outcome away
FOLLOW_UP = re.compile(
    r"(?i).*(follow.?up(?!_death)|censor|time_to|days_to|survival).*|fu_?(time|days)"
    r"|(outcome|hospital)_days|years|months|days|time"
)


@dataclass(frozen=True, eq=False)
class Binary(Outcome):
    """y is [N] of 1 and 0."""

    kind, present, measure, key = "binary", True, "AUROC", "auroc"
    ordering, learning = "rising rate of the outcome", "binary cross-entropy"
    effect, model = "relative risk", "Poisson regression with robust errors"

    @property
    def strata(self) -> np.ndarray:
        return self.y.astype(int)

    @property
    def events(self) -> float:
        return int(np.nansum(self.y))

    @property
    def targets(self) -> np.ndarray:
        prior = logit((self.events + 0.5) / (len(self) + 1))
        return np.column_stack([self.y, np.full(len(self), prior)])

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        return score.logaddexp(0 * score) - value * score

    @property
    def residuals(self) -> np.ndarray:
        return self.y - self.y.mean()

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        from sklearn.linear_model import LogisticRegression

        return LogisticRegression(C=C, max_iter=1000).fit(design, self.y).coef_[0]

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(**options).fit(design, self.y).decision_function

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weighted_aurocs(self.y, score, weights)

    def leakage_score(self, values: np.ndarray) -> float:
        few = min(self.events, len(self) - self.events) < MIN_EACH_SIDE
        return 0.5 if few else 0.5 + abs(self.concordance(values) - 0.5)

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """With Wilson's interval."""
        rate, z2 = self.y.mean(), Z**2 * design_effect(self.residuals, patient) / len(self)
        margin = np.sqrt(z2 * rate * (1 - rate) + z2**2 / 4)
        low, high = ((rate + z2 / 2 + np.array([-margin, margin])) / (1 + z2)).clip(0, 1)
        return {"events": self.events, "rate": rate, "low": low, "high": high}

    @property
    def heading(self) -> str:
        if self.name in ("death", "hospital death"):
            return f"{self.name.replace('death', 'mortality').capitalize()} (95% CI)"
        return f"Rate of {self.name} (95% CI)"

    @property
    def tally(self) -> str:
        return f"{sentence_case(self.name)} occurred in {self.events:,} of {self.known.sum():,}."

    def caveat(self, cohort: Cohort) -> str:
        if cohort.description.ends_the_stay:
            return ""
        for name, column in cohort.table.select_dtypes("number").items():
            times = column[self.y == 0].dropna()
            if FOLLOW_UP.fullmatch(str(name)) and len(times):
                short, long = times.quantile([0.1, 0.9])
                if short < 0.8 * long:
                    return (
                        "Follow-up is unequal: among patients without the outcome, the column "
                        f'"{readable(str(name))}" runs from {number(short)} to {number(long)} '
                        "(10th to 90th centile). These plain rates take no account of that. If "
                        "the outcome could have come later, give it with its time, as a survival "
                        'outcome. If it is death in hospital, name it "hospital death".'
                    )
        return ""

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        from scipy.stats import chi2_contingency

        test, groups = "chi-squared test", np.unique(labels)
        if not self.varies or len(groups) < 2:
            return [Comparison(test, np.nan, 0)]
        found = chi2_contingency(pd.crosstab(labels, self.y), correction=False)
        effect = self._design_effect(labels[:, None] == groups, patient).mean()
        return [Comparison(test, found.statistic / effect, len(groups) - 1)]

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Zou 2004, which gives Katz's interval with no covariates and no repeats."""
        from statsmodels.genmod.families import Poisson
        from statsmodels.genmod.generalized_linear_model import GLM

        model = GLM(self.y, np.c_[design, np.ones(len(self))], Poisson())
        if has_repeated_stays(patient):
            by_patient = {"groups": patient, "use_correction": False}
            fit = model.fit(cov_type="cluster", cov_kwds=by_patient)
        else:  # the same errors, and quicker
            fit = model.fit(cov_type="HC0")
        return Fit(fit.params if fit.converged else fit.params * np.nan, fit.cov_params())


@dataclass(frozen=True, eq=False)
class Matched(Binary):
    """Cases and their controls. The share of cases follows the matching ratio, and is no risk."""

    sets: np.ndarray | None = None  # [N]

    kind, absolute, ordering = "matched", False, "rising share of cases"
    effect, model = "odds ratio", "conditional logistic regression within the matched sets"

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, y=self.y[rows], sets=None if self.sets is None else self.sets[rows])

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        return {"events": self.events}

    @property
    def heading(self) -> str:
        return f"Cases of {self.name}"

    def cell(self, row: Any) -> tuple[str, str]:
        if not known(row.events):
            return WITHHELD
        return counted(row.events, "case"), counted(row.patients - row.events, "control")

    def brief(self, row: Any) -> str:
        return f"{row.events:,.0f} of {row.patients:,.0f}"

    def caveat(self, cohort: Cohort) -> str:
        unlock = " For odds ratios within the sets, add set_id to data.csv." * (self.sets is None)
        return f"Cases were matched with controls, so no share here is an absolute risk.{unlock}"

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        return Outcome.comparisons(self, labels, patient)

    def estimable(self, patient: np.ndarray) -> bool:
        return self.sets is not None and super().estimable(patient)

    def _centred(self, design: np.ndarray) -> np.ndarray:
        return design - pd.DataFrame(design).groupby(self.sets).transform("mean").to_numpy()

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        from statsmodels.discrete.conditional_models import ConditionalLogit

        fit = ConditionalLogit(self.y, design, groups=self.sets).fit(method="newton", disp=False)
        return Fit(fit.params, fit.cov_params())
