"""Time to the outcome, counted from the end of the observation window."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

from subpheno.schema.data import group_name

Z = 1.959964
TICKS = (0.5, 1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650)


def incidence(
    days: np.ndarray, died: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cumulative incidence of hospital death, with discharge competing, and its standard error."""
    if not died.any():
        return np.zeros(len(grid)), np.zeros(len(grid))
    with warnings.catch_warnings(action="ignore"):
        fit = CumIncidenceRight(days, np.where(died == 1, 1, 2))
    estimate = _step(fit.times, fit.cinc[0], grid, start=0)
    # Every stay is followed to its end, so the estimate is a proportion and its error binomial.
    return estimate, np.sqrt((estimate * (1 - estimate)).clip(0) / len(days))


def kaplan_meier(
    days: np.ndarray, died: np.ndarray, grid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Survival and Greenwood's standard error. Unknown after the last patient is censored."""
    with warnings.catch_warnings(action="ignore"):
        fit = SurvfuncRight(days, died)
    estimate = _step(fit.surv_times, fit.surv_prob, grid, start=1)
    estimate[(grid > days.max()) & (estimate > 0)] = np.nan
    return estimate, _step(fit.surv_times, fit.surv_prob_se, grid, start=0)


def curves(
    days: np.ndarray, died: np.ndarray, labels: np.ndarray, k: int, competing: bool
) -> pd.DataFrame:
    """A row a group and day: `estimate`, a 95% interval on the logit scale, and who is `at_risk`.

    `days` count from the landmark. Those gone before it, or with no time, are left out.
    """
    usable = (days >= 0) & ~np.isnan(died)
    if not usable.any():
        return pd.DataFrame()
    horizon = np.quantile(days[usable], 0.9)
    tick = next((tick for tick in TICKS if 6 * tick >= horizon), horizon / 6)
    ticks = max(1, int(np.ceil(horizon / tick)))
    grid = (np.arange(42 * ticks + 1) * tick / 42).round(6)
    parts = []
    for label in range(k):
        rows = usable & (labels == label)
        estimate = error = np.full(len(grid), np.nan)
        if rows.any():
            estimate, error = (incidence if competing else kaplan_meier)(
                days[rows], died[rows], grid
            )
        inner = np.where((estimate > 1e-9) & (estimate < 1 - 1e-9), estimate, np.nan)
        margin = Z * error / (inner * (1 - inner))
        part = {
            "group": group_name(label),
            "day": grid,
            "estimate": estimate,
            "low": expit(logit(inner) - margin),
            "high": expit(logit(inner) + margin),
            "at_risk": rows.sum() - np.searchsorted(np.sort(days[rows]), grid),
            "tick": np.arange(len(grid)) % 42 == 0,
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)


def _step(times: np.ndarray, values: np.ndarray, grid: np.ndarray, start: float) -> np.ndarray:
    return np.r_[float(start), values][np.searchsorted(times, grid + 1e-9)]
