"""Compare the pairs of windows, and save and print the results."""

import logging
from dataclasses import asdict

import numpy as np
import pandas as pd

from subpheno.analysis.windows.plots import window_drawings
from subpheno.analysis.windows.statistics import (
    MIN_CASES_TO_CONCLUDE,
    MIN_CASES_TO_SCORE,
    Advice,
    WindowPair,
    advise,
    balance_table,
    curve_table,
    score_windows,
)
from subpheno.report.style import draw
from subpheno.report.terminal import log_attrition
from subpheno.settings.sources import WindowSettings
from subpheno.store.files import write_csv, write_sparse
from subpheno.store.results import Outputs
from subpheno.windows.features import demographic_features, row_table, summarise
from subpheno.windows.histories import Histories
from subpheno.windows.matching import MatchedSample

log = logging.getLogger(__name__)
MAX_TARGETS_LISTED = 10
MAX_FEATURES_LISTED = 10


def compare_windows(
    outputs: Outputs,
    histories: Histories,
    sample: MatchedSample,
    pairs: list[WindowPair],
    target: str,
    settings: WindowSettings,
) -> None:
    """Score every pair of observation and prediction window, then save and print the advice.

    With too few cases to score, the tables of accuracy and of features are saved blank.

    Parameters
    ----------
    outputs : Outputs
        Where the tables, the figures and the step's record are saved.
    histories : Histories
        All patients.
    sample : MatchedSample
        The cases and controls, whose blocks are the folds.
    pairs : list of WindowPair
        Every combination of the lengths to try.
    target : str
        The name of the target, for the titles of figures.
    settings : WindowSettings
        The settings of step 06.
    """
    n_cases = int(sample.rows["case"].sum())
    conclusive = n_cases >= MIN_CASES_TO_CONCLUDE
    sizes = {"cases": n_cases, "controls": len(sample.rows) - n_cases}
    outputs.record |= sizes | {"conclusive": conclusive}
    outputs.table("attrition.csv", pd.DataFrame(sample.attrition))
    outputs.table("balance.csv", balance_table(histories, sample))

    prediction_days = sorted({pair.prediction_days for pair in pairs})
    if n_cases >= MIN_CASES_TO_SCORE and sample.rows["block"].nunique() > 1:
        aurocs, rankings = score_windows(histories, sample, pairs, settings)
        advice = advise(aurocs, settings.useful_auroc)
        recommended = WindowPair(advice.observation_days, prediction_days[0])
        curves = curve_table(aurocs)
        ranking = rankings[recommended]
        del rankings  # each has a row for every code
        _save_features(outputs, histories, sample, recommended)

        reported_advice = advice if conclusive and advice.signal else None
        outputs.record["advice"] = asdict(reported_advice) if reported_advice else None
        drawings = window_drawings(curves, ranking, recommended, reported_advice, target, n_cases)
        draw(outputs, drawings, settings.workers)
        _log_curves(curves, ranking)
    else:
        advice = None
        curves = curve_table({pair: np.full(2, np.nan) for pair in pairs})
        ranking = pd.DataFrame(columns=["code", "statistic", "chosen", "significant", "z"])

    outputs.table("curves.csv", curves.assign(**sizes))
    outputs.table("features.csv", ranking)
    if advice and conclusive:
        _log_advice(advice, prediction_days, settings.useful_auroc)
    else:
        log.info(
            f"\nToo few cases to conclude anything: {n_cases} were matched, and the minimum is "
            f"{MIN_CASES_TO_CONCLUDE}."
        )


def _save_features(
    outputs: Outputs, histories: Histories, sample: MatchedSample, pair: WindowPair
) -> None:
    """Save the feature matrix of one pair of windows, with tables of its columns and rows."""
    demographics = demographic_features(histories, sample, pair.prediction_days)
    features = summarise(sample.window(*pair), len(sample.rows), demographics)
    write_sparse(outputs.path("matrix.npz"), features.matrix)
    write_csv(outputs.path("matrix_columns.csv"), features.names)

    rows = row_table(histories, sample, pair.prediction_days).rename(columns={"block": "fold"})
    diagnosis_hours = sample.rows["date"] - histories.origin[sample.rows["stay"]]
    index_hours = diagnosis_hours - pair.prediction_days * 24
    if histories.calendar:
        index_seconds = (index_hours * 3600).round().astype(int)
        rows["index_date"] = pd.to_datetime(index_seconds, unit="s")
    else:
        rows["index_days"] = index_hours / 24  # from the start of the record
    write_csv(outputs.path("matrix_rows.csv"), rows)
    outputs.record["matrix"] = pair._asdict()


def log_matching(histories: Histories, sample: MatchedSample, counts: dict[str, int]) -> None:
    """Print the target, the matching, the attrition with the source's `counts`, and the balance."""
    targets = ", ".join(histories.targets[:MAX_TARGETS_LISTED])
    n_unlisted = len(histories.targets) - MAX_TARGETS_LISTED
    if n_unlisted > 0:
        targets += f" and {n_unlisted} more"
    log.info(f"The target is {targets}.")
    time_scale = "date" if histories.calendar else "time since first record"
    log.info(f"Controls take their case's {time_scale}.")
    log.info(f"They are matched on {', '.join(sample.covariates) or 'no covariate'}.")
    log_attrition(sample.attrition, counts)
    if len(sample.rows):
        log.info("\nBalance: medians or shares, and standardised mean differences")
        balance = balance_table(histories, sample)
        log.info(balance.to_string(index=False, float_format="%.2f", na_rep=""))


def _log_curves(curves: pd.DataFrame, ranking: pd.DataFrame) -> None:
    """Print the AUROC of every pair of windows, and the best features."""
    grid = curves.pivot(index="observation_days", columns="prediction_days", values="auroc")
    log.info(f"\nCross-validated AUROC\n{grid.to_string(float_format='%.3f')}")
    best = ranking.head(MAX_FEATURES_LISTED)
    log.info(f"\nThe best features\n{best.to_string(index=False, float_format='%.2f')}")


def _log_advice(advice: Advice, prediction_days: list[float], useful_auroc: float) -> None:
    """Print the recommended observation window, and how far ahead prediction stays useful."""
    if not advice.signal:
        log.info("\nAccuracy is not above chance, so no window is recommended.")
        return
    if advice.levels_off:
        reason = "where the plateau starts"
    else:
        reason = "the longest tried: a longer one may do better"
    log.info(f"\nRecommended observation window: {advice.observation_days:g} days, {reason}.")

    criterion = f"the AUROC's interval above {useful_auroc:g}"
    if advice.useful_days is None:
        log.info(f"Prediction is not useful ({criterion}) even {prediction_days[0]:g} days ahead.")
        return
    horizon = f"{advice.useful_days:g} days ahead"
    if advice.useful_days == prediction_days[-1]:
        horizon += ", the longest tried"
    log.info(f"Prediction stays useful ({criterion}) up to {horizon}.")
