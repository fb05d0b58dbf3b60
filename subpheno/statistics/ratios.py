"""Each group's risk against all other patients', crude and adjusted."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

from subpheno.statistics.risk import relative_risk

ADJUSTED_FOR = ("age", "sex", "severity")
MIN_PATIENTS = 5  # in a group, and outside it
MAX_ERROR = 5.0  # of a log ratio: beyond it the fit has separated and the interval means nothing
UNKNOWN = (np.nan, np.nan, np.nan)


def adjusters(table: pd.DataFrame) -> list[str]:
    """Those of age, sex and severity that vary and are known for most patients."""
    return [
        c
        for c in ADJUSTED_FOR
        if c in table and table[c].nunique() > 1 and table[c].notna().mean() > 0.5
    ]


def risk_ratios(
    levels: pd.Categorical, y: np.ndarray, covariates: pd.DataFrame, odds: bool = False
) -> pd.DataFrame:
    """A row a level. The adjusted ratio is from patients whose covariates are all known.

    A matched sample has no risks, so `odds` gives odds ratios instead.
    """
    known = ~levels.isna()
    complete = known & covariates.notna().all(axis=1).to_numpy()
    design = np.empty((complete.sum(), 0))
    if covariates.shape[1]:
        design = pd.get_dummies(covariates[complete], drop_first=True).to_numpy(float)
    rows = []
    for name in levels.categories:
        inside = np.asarray(levels == name)
        counts = _counts(inside[known], y[known])
        crude = relative_risk(*counts) if min(counts[1], counts[3]) >= MIN_PATIENTS else UNKNOWN
        if odds:
            crude = regression_ratio(inside[known], y[known], np.empty((known.sum(), 0)), odds)
        adjusted = (
            regression_ratio(inside[complete], y[complete], design, odds)
            if covariates.shape[1]
            else UNKNOWN
        )
        rows.append((name, counts[1], counts[0], *crude, int((inside & complete).sum()), *adjusted))
    columns = ["level", "patients", "events", "crude", "crude_low", "crude_high"]
    return pd.DataFrame(
        rows, columns=[*columns, "adjusted_patients", "adjusted", "adjusted_low", "adjusted_high"]
    )


def regression_ratio(
    inside: np.ndarray, y: np.ndarray, design: np.ndarray, odds: bool
) -> tuple[float, float, float]:
    """Poisson regression with robust errors (Zou 2004), or logistic regression for `odds`."""
    counts = _counts(inside, y)
    if np.isnan(relative_risk(*counts)[0]) or min(counts[1], counts[3]) < MIN_PATIENTS:
        return UNKNOWN
    design = design[:, design.std(axis=0) > 0]
    exog = np.column_stack(
        [inside, np.ones(len(y)), (design - design.mean(axis=0)) / design.std(axis=0)]
    )
    if np.linalg.matrix_rank(exog) <= np.linalg.matrix_rank(exog[:, 1:]):
        return UNKNOWN  # the covariates alone say who is in the group
    family = sm.families.Binomial() if odds else sm.families.Poisson()
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = sm.GLM(y, exog, family).fit(cov_type="HC0")
        except (np.linalg.LinAlgError, ValueError):
            return UNKNOWN
    if not (fit.converged and fit.bse[0] < MAX_ERROR and abs(fit.params[0]) < 10):
        return UNKNOWN
    low, high = np.exp(fit.conf_int()[0])
    return float(np.exp(fit.params[0])), float(low), float(high)


def _counts(inside: np.ndarray, y: np.ndarray) -> tuple[int, int, int, int]:
    return int(y[inside].sum()), int(inside.sum()), int(y[~inside].sum()), int((~inside).sum())
