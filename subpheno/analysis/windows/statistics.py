"""The accuracy of prediction for each pair of windows, and the balance of the matched sample."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from subpheno.analysis.interpretation.profile import profile
from subpheno.data import group_name
from subpheno.outcomes.concordance import weighted_aurocs
from subpheno.parallel import run_tasks
from subpheno.sampling import bootstrap_interval, bootstrap_weights
from subpheno.settings.sources import WindowSettings
from subpheno.windows.features import demographic_features, summarise
from subpheno.windows.histories import Histories
from subpheno.windows.matching import MatchedSample
from subpheno.windows.selection import cross_validate

# The default windows are chosen among these lengths.
STANDARD_DAYS = np.array([0.05, 0.1, 0.25, 0.5, 1, 2, 4, 7, 14, 30, 90, 180, 365, 730, 1095, 1825])
PLATEAU_TOLERANCE = 0.01  # a loss of AUROC that is this small, or within a standard error, is none
MIN_CASES_TO_SCORE = 10
MIN_CASES_TO_CONCLUDE = 50


class WindowPair(NamedTuple):
    """The lengths of an observation window and a prediction window."""

    observation_days: float
    prediction_days: float


# For each pair of windows, the AUROC of the sample itself and then of each bootstrap resample.
AurocGrid = dict[WindowPair, np.ndarray]


@dataclass(frozen=True)
class Advice:
    """The windows that the cross-validated accuracy supports.

    Attributes
    ----------
    observation_days : float
        The observation window at which accuracy levels off, for the shortest prediction window.
    levels_off : bool
        False if that is the longest observation window that was tried.
    signal : bool
        Whether accuracy there is above chance.
    useful_days : float or None
        The longest prediction window up to which the model is useful, if there is one.
    """

    observation_days: float
    levels_off: bool
    signal: bool
    useful_days: float | None


def default_windows(histories: Histories) -> tuple[list[float], list[float]]:
    """Return observation and prediction windows, in days, that most cases have the history for."""
    is_case = np.isfinite(histories.onset)
    days_before_onset = (histories.onset - histories.first)[is_case] / 24
    days_before_onset = days_before_onset[days_before_onset > 0]
    median_days = np.median(days_before_onset) if len(days_before_onset) else 0
    observation_days = _standard_lengths_up_to(0.6 * median_days)
    prediction_days = _standard_lengths_up_to(0.35 * median_days)
    return observation_days[-6:], prediction_days[-5:]


def _standard_lengths_up_to(days: float) -> list[float]:
    """Return the standard lengths that do not exceed `days`, and always the shortest."""
    limit = max(days, STANDARD_DAYS[0])
    return STANDARD_DAYS[limit >= STANDARD_DAYS].tolist()


def score_windows(
    histories: Histories, sample: MatchedSample, pairs: list[WindowPair], settings: WindowSettings
) -> tuple[AurocGrid, dict[WindowPair, pd.DataFrame]]:
    """Cross-validate a model for each pair of windows.

    Parameters
    ----------
    histories : Histories
        All patients.
    sample : MatchedSample
        The cases and controls, whose blocks are the folds.
    pairs : list of WindowPair
        The windows to try.
    settings : WindowSettings
        The largest number of codes, the seed and the workers.

    Returns
    -------
    aurocs : AurocGrid
        The bootstrap resamples whole matched sets, and uses the same resamples for every pair.
    rankings : dict of WindowPair to DataFrame
        The ranking of codes from `cross_validate`.
    """
    max_codes = settings.matching.max_features
    tasks = []
    for pair in pairs:
        demographics = demographic_features(histories, sample, pair.prediction_days)
        tasks.append(partial(_cross_validate_pair, sample, demographics, pair, max_codes))
    results = list(run_tasks(tasks, settings.workers, "Windows"))

    y = sample.rows["case"].to_numpy()
    weights = bootstrap_weights(sample.rows["set"].to_numpy(), settings.reading.seed)
    aurocs = {}
    rankings = {}
    for pair, (scores, ranking) in zip(pairs, results, strict=True):
        aurocs[pair] = weighted_aurocs(y, scores, weights)
        rankings[pair] = ranking
    return aurocs, rankings


def _cross_validate_pair(
    sample: MatchedSample, demographics: pd.DataFrame, pair: WindowPair, max_codes: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the out-of-fold scores and the ranking of codes for one pair of windows."""
    features = summarise(sample.window(*pair), len(sample.rows), demographics)
    y = sample.rows["case"].to_numpy()
    fold = sample.rows["block"].to_numpy()
    return cross_validate(features, y, fold, max_codes)


def curve_table(aurocs: AurocGrid) -> pd.DataFrame:
    """Return one row for each pair of windows, with its AUROC and 95% confidence interval."""
    rows = [(*pair, *bootstrap_interval(values)) for pair, values in aurocs.items()]
    return pd.DataFrame(
        rows, columns=["observation_days", "prediction_days", "auroc", "low", "high"]
    )


def advise(aurocs: AurocGrid, useful_auroc: float) -> Advice:
    """Recommend an observation window, and find how far ahead prediction stays useful.

    Parameters
    ----------
    aurocs : AurocGrid
        The output of `score_windows`.
    useful_auroc : float
        A model is useful if the lower confidence limit of its AUROC is at least this.

    Returns
    -------
    Advice
    """
    predictions = sorted({pair.prediction_days for pair in aurocs})
    observations = sorted({pair.observation_days for pair in aurocs})
    curve = {days: aurocs[WindowPair(days, predictions[0])] for days in observations}
    best = max(curve.values(), key=lambda values: values[0])
    recommended = next(days for days in observations if _is_as_accurate(curve[days], best))

    useful_days = None
    for prediction_days in predictions:
        _, lower_limit, _ = bootstrap_interval(aurocs[WindowPair(recommended, prediction_days)])
        if np.isnan(lower_limit) or lower_limit < useful_auroc:
            break
        useful_days = prediction_days

    # The best of several windows beats chance by luck more often, so this uses a 99% interval.
    resampled = curve[recommended][1:]
    above_chance = bool(np.nanquantile(resampled, 0.005) > 0.5)
    return Advice(
        observation_days=recommended,
        levels_off=recommended < observations[-1],
        signal=above_chance,
        useful_days=useful_days,
    )


def _is_as_accurate(aurocs: np.ndarray, best_aurocs: np.ndarray) -> bool:
    """Compare two windows. They share patients and resamples, so the differences are paired."""
    loss = best_aurocs - aurocs
    standard_error = np.nanstd(loss)
    return bool(loss[0] <= max(PLATEAU_TOLERANCE, standard_error))


def balance_table(histories: Histories, sample: MatchedSample) -> pd.DataFrame:
    """Compare the covariates of cases with those of their controls, and of everyone else.

    Parameters
    ----------
    histories : Histories
        All patients.
    sample : MatchedSample
        The cases and controls.

    Returns
    -------
    DataFrame
        One row for each `variable` and `level`, with the median or share among `cases` and
        `controls`, and the standardised mean difference before matching (`smd_before`) and
        after it (`smd`).
    """
    stay = sample.rows["stay"].to_numpy()
    date = sample.rows["date"].to_numpy()
    matched = sample.covariates.iloc[stay].copy()
    matched["days of record"] = (date - histories.first[stay]) / 24
    if "age" in matched:
        matched["age"] = histories.ages(stay, date)

    # In both profiles the cases are group 0.
    is_control = 1 - sample.rows["case"].to_numpy()
    after = profile(matched, is_control, 2, stay)
    after["value"] = after["median"].fillna(after["share"])
    cases = _group_rows(after, 0)
    controls = _group_rows(after, 1)

    never_case = np.isinf(histories.onset).astype(int)
    before = profile(sample.covariates, never_case, 2, np.arange(len(sample.covariates)))
    columns = {
        "cases": cases["value"],
        "controls": controls["value"],
        "smd_before": _group_rows(before, 0)["smd"].reindex(cases.index),
        "smd": cases["smd"],
    }
    return pd.DataFrame(columns).astype(float).reset_index()


def _group_rows(table: pd.DataFrame, label: int) -> pd.DataFrame:
    """Return one group's rows of a profile, indexed by variable and level."""
    return table[table["group"] == group_name(label)].set_index(["variable", "level"])
