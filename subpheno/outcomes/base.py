"""The interface that every kind of outcome shares. `Outcome` itself is the kind "none"."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from subpheno.data import UNNAMED, group_names
from subpheno.patients import design_effect, has_enough_patients, has_repeated_stays

Z = 1.959964  # the normal quantile of a 95% interval
# A log ratio or a standard error beyond these limits shows separation, and means nothing.
MAX_LOG_RATIO = 10.0
MAX_STANDARD_ERROR = 5.0


# With less than this, simulated 95% intervals do not cover 92% to 98%, so no estimate is given.
MIN_EVENTS = 5  # expected on each side of a ratio under the null hypothesis
MIN_PER_COEFFICIENT = 5  # events, or patients for a continuous outcome, in an adjusted model


class Comparison(NamedTuple):
    """A test's name, its chi-squared statistic and its degrees of freedom.

    If `df_residual` is finite, `chi2 / df` is referred to the F distribution instead.
    """

    test: str
    chi2: float
    df: int
    df_residual: float = np.inf

    @property
    def p(self) -> float:
        """The p value, which is NaN with no degrees of freedom."""
        if not self.df:
            return np.nan
        if np.isinf(self.df_residual):
            return float(chdtrc(self.df, self.chi2))
        return float(fdtrc(self.df, self.df_residual, self.chi2 / self.df))


class Fit(NamedTuple):
    """The coefficients of a regression, which are log ratios or differences."""

    params: np.ndarray  # [c]
    cov: np.ndarray  # [c, c] their covariance
    df: float = np.inf  # of Student's t distribution, which is then the normal distribution

    @property
    def wald(self) -> float:
        """The Wald statistic for the hypothesis that all coefficients are 0."""
        return float(self.params @ np.linalg.solve(self.cov, self.params))


class NullModel(NamedTuple):
    """What a score test needs from a generalised linear model. Each array is [N]."""

    residuals: np.ndarray
    weights: np.ndarray  # the derivative of the mean with respect to the linear predictor
    variances: np.ndarray  # of the outcomes under the model


@dataclass(frozen=True, eq=False)
class Outcome:
    """The outcomes of N rows. Indexing it with some rows gives the outcomes of those rows.

    Throughout, a *score* is any number that rises with risk, or with the value of a continuous
    outcome. `labels` is the [N] group of each row, and `patient` is the [N] patient of each row.

    Attributes
    ----------
    y : ndarray of shape (N,), or (N, 2) for survival
        NaN is an unknown outcome.
    name : str
        What the outcome is called, as a noun.
    kind : str
        The name under which the kind is saved.
    present : bool
        Whether there is an outcome at all.
    key : str
        The name of the `concordance` statistic in files.
    column : str
        The column of `table` that holds the estimate, whose interval is `low` to `high`.
    summary_columns : tuple of str
        The columns of `table` that `summary` fills.
    null_effect : float
        The effect under the null hypothesis: 1 for a ratio, and 0 for a difference.
    absolute : bool
        Whether the share of patients with the outcome is an absolute risk.
    """

    y: np.ndarray
    name: str = UNNAMED

    kind: ClassVar[str] = "none"
    present: ClassVar[bool] = False
    key: ClassVar[str] = "c_index"
    column: ClassVar[str] = "rate"
    summary_columns: ClassVar[tuple[str, ...]] = ("events", "rate", "low", "high")
    null_effect: ClassVar[float] = 1.0
    absolute: ClassVar[bool] = True

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, y=self.y[rows])

    @property
    def known(self) -> np.ndarray:
        """[N] whether each row has a known outcome."""
        if not self.present:
            return np.zeros(len(self), bool)
        return ~is_missing(self.y)

    @property
    def strata(self) -> np.ndarray:
        """[N] small integers by which every split and every fold is stratified."""
        return np.zeros(len(self), int)

    @property
    def varies(self) -> bool:
        """Whether the outcomes differ, so that there is something to learn or to compare."""
        return bool(self.strata.any() and np.ptp(self.strata))

    @property
    def events(self) -> float:
        """The number of events, or NaN for a kind that has none to count."""
        return np.nan

    @property
    def survival(self) -> Any:
        """The outcome itself if it is a time to an event, and otherwise None."""
        return None

    @property
    def effect_is_ratio(self) -> bool:
        """Whether `regress` estimates log ratios rather than differences."""
        return self.null_effect == 1

    def with_horizon_of(self, other: "Outcome") -> Self:
        """Use the other outcome's time horizon, so that their tables can be compared."""
        return self

    # Learning. The score of every kind is roughly on the scale of log-odds.

    @property
    def targets(self) -> np.ndarray:
        """[N, 2] the `value` for `loss`, and an offset that makes a score of 0 the baseline."""
        return np.zeros((len(self), 2))

    @staticmethod
    def loss(score: Any, value: Any) -> Any:
        """Compute each patient's loss. The arguments and the result are tensors."""
        return 0 * score

    @property
    def residuals(self) -> np.ndarray:
        """[N] the residuals of the null model, which has no predictors."""
        return np.zeros(len(self))

    def linear_coefficients(self, design: np.ndarray, C: float = 1.0) -> np.ndarray:
        """Fit a linear score to an [N, c] design matrix, and return its [c] coefficients.

        As in scikit-learn, a lower `C` shrinks them more.
        """
        return np.zeros(design.shape[1])

    def fit_boosting(
        self, design: np.ndarray, **options: Any
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Fit gradient boosting, and return the function that scores new rows."""
        return lambda rows: np.zeros(len(rows))

    # Evaluating scores.

    def weighted_concordance(self, score: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Compute `concordance` once for each row of [R, N] weights."""
        return np.full(len(weights), np.nan)

    def concordance(self, score: np.ndarray) -> float:
        """Measure how well an [N] score ranks the outcomes, as an AUROC or a C-index."""
        equal_weights = np.ones((1, len(self)))
        return float(self.weighted_concordance(score, equal_weights)[0])

    def leakage_score(self, values: np.ndarray) -> float:
        """Measure, from 0.5 to 1, how well one feature predicts the outcome in either direction."""
        return 0.5

    def group_scores(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Return the [k] scores of the groups, with NaN for an empty group."""
        sizes = np.bincount(labels, minlength=k)
        totals = np.bincount(labels, weights=self.residuals, minlength=k)
        return totals / np.where(sizes, sizes, np.nan)

    def ranks(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Return the [k] ranks of the groups, by rising score and then by falling size."""
        scores = self.group_scores(labels, k).round(12)
        sizes = np.bincount(labels, minlength=k)
        order = np.lexsort((-sizes, scores))
        return order.argsort()

    def risk_ranks(self, labels: np.ndarray, k: int) -> np.ndarray:
        """Return the [k] ranks by which groups predict outcomes. Equal scores share a rank."""
        scores = pd.Series(self.group_scores(labels, k).round(12))
        return scores.fillna(scores.mean()).rank().to_numpy()

    # The table of groups.

    def table(self, labels: np.ndarray, k: int, patient: np.ndarray) -> pd.DataFrame:
        """Summarise the outcomes of each group.

        Intervals allow for repeated stays through the design effect.

        Returns
        -------
        DataFrame
            A row for each group, with `group` and, if there is an outcome, `patients` and the
            `summary_columns`. Those are NaN for a group that is too small to report.
        """
        table = pd.DataFrame({"group": group_names(k)})
        if not self.present:
            return table
        sizes = []
        summaries = []
        for label in range(k):
            in_group = labels == label
            sizes.append(int(in_group.sum()))
            if has_enough_patients(patient[in_group]):
                summaries.append(self[in_group].summary(patient[in_group]))
            else:
                summaries.append({})
        table["patients"] = sizes
        statistics = pd.DataFrame(summaries, columns=list(self.summary_columns))
        return table.join(statistics.astype(float))

    def summary(self, patient: np.ndarray) -> dict[str, float]:
        """Summarise these outcomes as one row of `table`."""
        return {}

    # Comparing groups.

    def comparisons(self, labels: np.ndarray, patient: np.ndarray) -> list[Comparison]:
        """Test whether the groups differ. Any checks of the model follow that test in the list."""
        groups = self._estimable_groups(np.unique(labels), labels, patient)
        rows = np.isin(labels, groups)
        indicators = labels[rows, None] == groups[1:]  # the first group is the reference
        fit = self[rows].regress(indicators, None, patient[rows])
        if fit is None:
            return [Comparison("Wald test", np.nan, 0)]
        return [Comparison("Wald test", fit.wald, len(groups) - 1, fit.df)]

    def estimable(self, rows: np.ndarray, patient: np.ndarray) -> bool:
        """Whether the rows in a mask can form one side of a comparison among these patients."""
        if not (has_enough_patients(patient[rows]) and self[rows].varies):
            return False
        return not self.effect_is_ratio or rows.mean() * self._information(patient) >= MIN_EVENTS

    def _information(self, patient: np.ndarray) -> int:
        """Count the patients on whom the precision of a regression depends."""
        return len(pd.unique(patient))

    def regress(
        self, indicators: np.ndarray, covariates: np.ndarray | None, patient: np.ndarray
    ) -> Fit | None:
        """Estimate the effect of being in each of c groups, against the rows that are in none.

        Parameters
        ----------
        indicators : bool ndarray of shape (N, c)
            Whether each row is in each group.
        covariates : ndarray of shape (N, n_covariates) or None
            The variables to adjust for. Those that are collinear with others are dropped.
        patient : ndarray of shape (N,)
            The patient of each row, so that standard errors allow for repeated stays.

        Returns
        -------
        Fit or None
            The coefficients of the c groups, or None if any of them cannot be estimated.
        """
        n_groups = indicators.shape[1]
        if n_groups == 0:
            return None
        in_reference = ~indicators.any(axis=1)
        sides = np.column_stack([indicators, in_reference]).T
        if not all(self.estimable(rows, patient) for rows in sides):
            return None

        design = self._design_matrix(indicators, covariates)
        columns = _independent_columns(design)
        if columns[:n_groups] != list(range(n_groups)):
            return None  # The covariates or the matched sets alone determine the group.

        is_adjusted = len(columns) > n_groups
        if is_adjusted and self._information(patient) < MIN_PER_COEFFICIENT * len(columns):
            return None
        patient_codes = pd.factorize(patient)[0]
        with warnings.catch_warnings(action="ignore"):
            try:
                params, cov, df = self._fit(design[:, columns], patient_codes)
            except (np.linalg.LinAlgError, ValueError):
                return None
        fit = Fit(params[:n_groups], cov[:n_groups, :n_groups], df)
        return fit if self._is_valid(fit) else None

    def estimates(self, fit: Fit | None, i: int = 0) -> tuple[float, ...]:
        """Return the estimate, the 95% limits and the p value of the `i`th effect of a fit.

        Ratios are on their natural scale. Without a fit, all four numbers are NaN.
        """
        if fit is None:
            return np.nan, np.nan, np.nan, np.nan
        coefficient = fit.params[i]
        standard_error = np.sqrt(fit.cov[i, i])
        quantile = stdtrit(fit.df, 0.975)
        estimate_and_limits = coefficient + standard_error * np.array([0, -quantile, quantile])
        if self.effect_is_ratio:
            estimate_and_limits = np.exp(estimate_and_limits)
        p = 2 * stdtr(fit.df, -abs(coefficient) / standard_error)
        return (*estimate_and_limits, p)

    def score_test(self, design: np.ndarray, added: np.ndarray, patient: np.ndarray) -> Comparison:
        """Test whether columns would add to a model. Unlike Wald's test, it allows empty cells.

        Parameters
        ----------
        design : ndarray of shape (N, c)
            The columns of the null model, which include its intercepts.
        added : ndarray of shape (N, n_added)
            The columns to test.
        patient : ndarray of shape (N,)
            The patient of each row. Repeated stays divide the statistic by their design effect.
        """
        design = design[:, _independent_columns(design)]
        with warnings.catch_warnings(action="ignore"):
            try:
                null = self._fit_null_model(design)
            except (np.linalg.LinAlgError, ValueError):
                return Comparison("score test", np.nan, 0)
        root_weights = np.sqrt(null.weights)[:, None]
        explained, *_ = np.linalg.lstsq(design * root_weights, added * root_weights)
        unexplained = added - design @ explained
        contributions = unexplained * null.residuals[:, None]
        score = contributions.sum(axis=0)
        variance = unexplained.T @ (unexplained * null.variances[:, None])
        eigenvalues, axes = np.linalg.eigh(variance)
        informative = eigenvalues > 1e-6 * null.variances.mean()
        chi2 = np.sum((score @ axes[:, informative]) ** 2 / eigenvalues[informative])
        n_patients = len(pd.unique(patient))
        chi2 *= 1 - design.shape[1] / n_patients  # for the coefficients that were fitted
        if informative.any() and has_repeated_stays(patient):
            chi2 /= np.mean([design_effect(column, patient) for column in contributions.T])
        return Comparison("score test", float(chi2), int(informative.sum()))

    def _fit_null_model(self, design: np.ndarray) -> NullModel:
        """Fit a generalised linear model with the same scale of effect as `regress`."""
        raise ValueError("this kind of outcome has no score test")

    def _estimable_groups(
        self, groups: Iterable[int], labels: np.ndarray, patient: np.ndarray
    ) -> list[int]:
        """Select those of `groups` that can form one side of a comparison."""
        return [label for label in groups if self.estimable(labels == label, patient)]

    def _design_matrix(self, indicators: np.ndarray, covariates: np.ndarray | None) -> np.ndarray:
        """Put the centred indicators and the standardised covariates side by side."""
        design = indicators.astype(float)
        if covariates is not None:
            design = np.column_stack([design, covariates])
        design = self._centred(design)
        n_groups = indicators.shape[1]
        design[:, n_groups:] /= design[:, n_groups:].std(axis=0).clip(min=1e-9)
        return design

    def _is_valid(self, fit: Fit) -> bool:
        """Whether the coefficients are finite, have positive variances and show no separation."""
        variances = fit.cov.diagonal()
        valid = (variances > 0) & np.isfinite(fit.params)
        if self.effect_is_ratio:
            valid &= (variances < MAX_STANDARD_ERROR**2) & (abs(fit.params) < MAX_LOG_RATIO)
        return bool(valid.all())

    def _centred(self, design: np.ndarray) -> np.ndarray:
        """Remove from each column what the model's intercept accounts for."""
        return design - design.mean(axis=0)

    def _fit(self, design: np.ndarray, patient: np.ndarray) -> Fit:
        """Fit this kind's regression model to a centred design matrix of full rank."""
        raise ValueError("there is no outcome")

    def _design_effects(self, design: np.ndarray, patient: np.ndarray) -> np.ndarray:
        """Compute the design effect of repeated stays on each column's link with the outcome."""
        influences = self._centred(design.astype(float, copy=False)) * self.residuals[:, None]
        return np.array([design_effect(influence, patient) for influence in influences.T])


def cluster_robust_fit(
    params: np.ndarray, scores: np.ndarray, inverse_information: np.ndarray, cluster: np.ndarray
) -> Fit:
    """Give a likelihood's estimates the sandwich covariance of [N, c] scores in clusters."""
    from statsmodels.stats.sandwich_covariance import cov_cluster

    cluster, distinct = pd.factorize(cluster)
    cov = cov_cluster((scores, inverse_information), cluster, use_correction=False)
    return small_sample_fit(params, cov, len(distinct))


def small_sample_fit(params: np.ndarray, cov: np.ndarray, n_clusters: int) -> Fit:
    """Allow for the few clusters behind a sandwich covariance (MacKinnon and White 1985)."""
    df = n_clusters - len(params)
    if df <= 0:
        raise ValueError("there are fewer clusters than coefficients")
    return Fit(params, cov * n_clusters / df, df)


def is_missing(y: np.ndarray) -> np.ndarray:
    """Mark the rows of an [N] or [N, 2] y that hold a NaN."""
    missing = np.isnan(y)
    return missing.any(axis=1) if y.ndim == 2 else missing


def _independent_columns(design: np.ndarray) -> list[int]:
    """List linearly independent columns. Of collinear columns, the later ones are retained."""
    gram = design.T @ design / len(design)
    independent: list[int] = []
    for column in reversed(range(len(gram))):
        candidates = [column, *independent]
        rank = np.linalg.matrix_rank(gram[np.ix_(candidates, candidates)], tol=1e-9)
        if rank == len(candidates):
            independent = candidates
    return independent
