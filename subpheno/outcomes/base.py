"""What every kind of outcome answers. As it stands, `Outcome` is the kind "none"."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from subpheno.data import UNNAMED, Cohort, group_names
from subpheno.patients import SMALL_CELL, design_effect, has_enough_patients
from subpheno.words import known, with_interval

Z = 1.959964  # of a 95% interval
MAX_ERROR, MAX_LOG_RATIO = 5.0, 10.0  # beyond these a fit has separated, and means nothing


class Comparison(NamedTuple):
    """A test on the chi-squared scale."""

    test: str
    chi2: float
    df: int

    @property
    def p(self) -> float:
        return float(chdtrc(self.df, self.chi2)) if self.df else np.nan


class Fit(NamedTuple):
    """Coefficients of a regression: log ratios, or differences."""

    params: np.ndarray
    cov: np.ndarray

    @property
    def wald(self) -> float:
        return float(self.params @ np.linalg.solve(self.cov, self.params))


@dataclass(frozen=True, eq=False)
class Outcome:
    """Some patients' outcomes. A *score* is any number that rises with risk, or with the value."""

    y: np.ndarray
    name: str = UNNAMED

    kind: ClassVar[str] = "none"
    present: ClassVar[bool] = False
    measure: ClassVar[str] = "C-index"  # of a score
    key: ClassVar[str] = "c_index"  # its name in files
    column: ClassVar[str] = "rate"  # of `table`: what `low` and `high` surround
    ordering: ClassVar[str] = "falling size"
    learning: ClassVar[str] = ""  # the supervisor's loss
    effect: ClassVar[str] = ""  # what `regress` estimates
    model: ClassVar[str] = ""  # and how
    no_effect: ClassVar[float] = 1.0
    absolute: ClassVar[bool] = True  # whether shares of patients are risks

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, y=self.y[rows])

    @property
    def known(self) -> np.ndarray:
        return ~np.isnan(np.c_[self.y]).any(axis=1) & self.present

    @property
    def strata(self) -> np.ndarray:
        """[N] small integers that every split and halving keeps in balance."""
        return np.zeros(len(self), int)

    @property
    def varies(self) -> bool:
        """Whether there is anything to learn from, or to compare."""
        return bool(self.strata.any() and np.ptp(self.strata))

    @property
    def events(self) -> float:
        return np.nan

    @property
    def survival(self) -> "Any":
        """Itself, if it has times to draw curves of."""
        return None

    def with_horizon_of(self, other: "Outcome") -> Self:
        """So that its `table` can stand beside the other's."""
        return self

    # Learning. Every kind's score is on about the scale of log-odds.

    @property
    def targets(self) -> np.ndarray:
        """[N, 2] what `loss` takes: a value, and an offset with which a score of 0 fits."""
        return np.zeros((len(self), 2))

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """Each patient's, from tensors."""
        return 0 * score

    @property
    def residuals(self) -> np.ndarray:
        """[N] by how much each outcome exceeds what was to be expected of anyone."""
        return np.zeros(len(self))

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        """Of the linear score of an [N, c] design. A lower `C` shrinks them more."""
        return np.zeros(design.shape[1])

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        """A score from gradient boosting."""
        return lambda rows: np.zeros(len(rows))

    # Judging.

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Its `measure` of a score, for each row of [R, N] weights."""
        return np.full(len(weights), np.nan)

    def concordance(self, score: np.ndarray) -> float:
        return float(self.weighted_concordance(score, np.ones((1, len(self))))[0])

    def leakage_score(self, values: np.ndarray) -> float:
        """From 0.5 to 1: how well one feature tells it, in either direction."""
        return 0.5

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        """[k] each group's score. NaN for an empty one."""
        sizes = np.bincount(labels, minlength=k)
        return np.bincount(labels, self.residuals, k) / np.where(sizes, sizes, np.nan)

    def ranks(self, labels: np.ndarray, k: int) -> np.ndarray:
        """[k] each group's place by rising score, and then by falling size."""
        scores = self.group_scores(labels, k).round(12)
        return np.lexsort((-np.bincount(labels, minlength=k), scores)).argsort()

    # The table of groups.

    def table(self, labels: np.ndarray, k: int, patient: np.ndarray) -> pd.DataFrame:
        """A row a group. Repeated stays count for as many independent ones as they are worth, and
        a small group is withheld."""
        table = pd.DataFrame({"group": group_names(k)})
        if not self.present:
            return table
        groups = [labels == g for g in range(k)]
        found = [
            self[g].summary(patient[g]) if has_enough_patients(patient[g]) else {} for g in groups
        ]
        names = ["events" if self.column == "rate" else "sd", self.column, "low", "high"]
        table["patients"] = [int(g.sum()) for g in groups]
        return table.join(pd.DataFrame(found, columns=names).astype(float))

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """One row of `table`."""
        return {}

    @property
    def heading(self) -> str:
        """What stands over a column of `cell`s."""
        return ""

    def cell(self, row: Any) -> tuple[str, str]:
        """A row of `table` in two lines."""
        if not known(row.events):
            return WITHHELD
        rate = with_interval(row.rate, row.low, row.high, ".1%")
        return rate, f"{row.events:,.0f} of {row.patients:,.0f}"

    def brief(self, row: Any) -> str:
        """A row of `table` as one number."""
        return f"{row.rate:.0%}"

    @property
    def tally(self) -> str:
        """All patients' outcomes, in a sentence."""
        return "There is no outcome."

    def caveat(self, cohort: Cohort) -> str:
        """What must be said wherever `table` is shown."""
        return ""

    # Comparing groups.

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        """First the test that the groups differ, then any checks of the model."""
        usable = [g for g in np.unique(labels) if self[labels == g].estimable(patient[labels == g])]
        rows = np.isin(labels, usable)
        fit = self[rows].regress(labels[rows, None] == usable[1:], None, patient[rows])
        return [Comparison("Wald test", fit.wald if fit else np.nan, max(len(usable) - 1, 0))]

    def estimable(self, patient: np.ndarray) -> bool:
        """Whether these patients can be one side of a comparison."""
        return has_enough_patients(patient) and self.varies

    def regress(
        self, inside: np.ndarray, covariates: np.ndarray | None, patient: np.ndarray
    ) -> Fit | None:
        """The effect of each column of [N, c] `inside`, against the rows that are in none."""
        c, sides = inside.shape[1], np.c_[inside, ~inside.any(axis=1)].T
        if not c or not all(self[side].estimable(patient[side]) for side in sides):
            return None
        design = self._centred(
            np.c_[inside * 1.0, inside[:, :0] if covariates is None else covariates]
        )
        design[:, c:] /= design[:, c:].std(axis=0).clip(1e-9)
        gram, kept = design.T @ design / len(design), list[int]()
        for column in reversed(range(len(gram))):
            if np.linalg.matrix_rank(gram[np.ix_(*[[column, *kept]] * 2)], 1e-9) > len(kept):
                kept.insert(0, column)
        if kept[:c] != list(range(c)):  # the covariates or the sets alone say who is inside
            return None
        with warnings.catch_warnings(action="ignore"):
            try:
                params, cov = self._fit(design[:, kept], pd.factorize(patient)[0])
            except (np.linalg.LinAlgError, ValueError):
                return None
        fit = Fit(params[:c], cov[:c, :c])
        sound = (fit.cov.diagonal() > 0) & np.isfinite(fit.params)
        if self.no_effect:
            sound &= (fit.cov.diagonal() < MAX_ERROR**2) & (abs(fit.params) < MAX_LOG_RATIO)
        return fit if sound.all() else None

    def estimates(self, fit: Fit | None, i: int = 0) -> tuple[float, ...]:
        """One `effect` of a fit: its estimate, 95% interval and p."""
        if fit is None:
            return (np.nan,) * 4
        value, error = fit.params[i], np.sqrt(fit.cov[i, i])
        ends = value + error * np.array([0, -Z, Z])
        return (*(np.exp(ends) if self.no_effect else ends), 2 * ndtr(-abs(value) / error))

    def _centred(self, design: np.ndarray) -> np.ndarray:
        return design - design.mean(axis=0)

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        raise ValueError("there is no outcome")

    def _design_effect(self, design: np.ndarray, patient: np.ndarray) -> np.ndarray:
        """[c] by how much repeated stays multiply the variance of each column's link with it."""
        influence = self._centred(design * 1.0) * self.residuals[:, None]
        return np.array([design_effect(column, patient) for column in influence.T])


WITHHELD = "withheld", f"under {SMALL_CELL} patients"
