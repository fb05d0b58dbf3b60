"""Step 06: accuracy against the two windows, and the features that carry it."""

import itertools
import logging
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import pandas as pd

from subpheno.features.cleaning import drop_implausible
from subpheno.features.histories import Histories, histories
from subpheno.features.matching import Sample, match
from subpheno.features.summaries import demographics, summarise
from subpheno.features.target import row_table
from subpheno.figures import windows as plots
from subpheno.schema.cohort_settings import SOURCES, WindowSettings
from subpheno.schema.data import Description
from subpheno.schema.errors import InputError
from subpheno.sources.registry import read_source
from subpheno.statistics.discrimination import resampling_weights, weighted_aurocs
from subpheno.statistics.selection import cross_validate
from subpheno.statistics.splits import draw_folds
from subpheno.statistics.window_curves import Advice, advise, curve_table, default_windows
from subpheno.steps.drawing import Drawing, draw
from subpheno.steps.messages import log_attrition
from subpheno.steps.parallel import run_tasks
from subpheno.store.files import digest, write_csv, write_sparse
from subpheno.store.outputs import RESULTS, SYNTHETIC, Outputs, publishing

log = logging.getLogger(__name__)
RECORD = RESULTS / "windows" / "windows.json"
FOLDS = 5
MIN_SCORED, MIN_CONCLUSIVE = 10, 50  # matched cases
MAX_POINTS = 400


def explore_windows(settings: WindowSettings) -> None:
    if len(settings.observation_days or "1") * len(settings.prediction_days or "1") > MAX_POINTS:
        raise InputError(f"over the limit of {MAX_POINTS} pairs of windows. Try fewer lengths.")
    h, about, target = _read(settings)
    observation, prediction = default_windows((h.onset - h.first)[np.isfinite(h.onset)] / 24)
    observation = sorted(set(settings.observation_days or observation))
    prediction = sorted(set(settings.prediction_days or prediction))
    points, seed = list(itertools.product(observation, prediction)), settings.reading.seed
    fold = draw_folds(np.isfinite(h.onset), h.stays["patient"].to_numpy(), FOLDS, seed)
    sample = match(h, settings.matching, observation[-1] + prediction[-1], fold, seed)
    cases = int(sample.rows["case"].sum())
    _introduce(h, about, sample)

    with publishing(RECORD, about.synthetic) as outputs:
        outputs.record |= {
            "target_codes": h.targets,
            "cases": cases,
            "controls": len(sample.rows) - cases,
            "conclusive": cases >= MIN_CONCLUSIVE,
            "settings": asdict(settings),
            "inputs": digest(h.events.stay, h.events.time, h.events.code, h.events.value, h.onset),
        }
        outputs.table("attrition.csv", pd.DataFrame(sample.attrition))
        outputs.table("balance.csv", sample.balance)
        curves = curve_table({point: np.full(2, np.nan) for point in points})
        ranking = pd.DataFrame(columns=["code", "statistic", "chosen", "significant", "z"])
        if cases >= MIN_SCORED and sample.rows["block"].nunique() > 1:
            curves, ranking, advice = _score(h, sample, points, settings)
            _save_features(outputs, h, sample, advice.observation_days, prediction[0])
            shown = advice if cases >= MIN_CONCLUSIVE and advice.signal else None
            outputs.record["advice"] = asdict(shown) if shown else None
            drawings = _drawings(curves, ranking, advice.observation_days, shown, target, cases)
            draw(outputs, drawings, settings.workers)
            _log_curves(curves, ranking)
        outputs.table("curves.csv", curves.assign(cases=cases, controls=len(sample.rows) - cases))
        outputs.table("features.csv", ranking)
    if cases < MIN_CONCLUSIVE or "advice" not in outputs.record:
        log.info(
            f"\nToo few cases to conclude anything: {cases} were matched, and it takes "
            f"{MIN_CONCLUSIVE}."
        )
    else:
        _log_advice(advice, prediction, settings.useful_auroc)
    log.info(f"Wrote {RECORD.parent}/.")


def _read(settings: WindowSettings) -> tuple[Histories, Description, str]:
    source, path, matching = settings.events, settings.path, settings.matching
    if source not in SOURCES:
        if path is not None:
            raise InputError(f"{source!r} is not a source. Choose from {', '.join(SOURCES)}.")
        source, path = "table", source
    if matching.target is None and source != "demo":
        raise InputError("name the event to predict with --target CODE.")
    target = matching.target or ("heart_failure",)
    records = drop_implausible(read_source(source, path, settings.reading, None))
    return (
        histories(records, replace(matching, target=target)),
        records.description,
        " or ".join(target),
    )


def _score(
    h: Histories, sample: Sample, points: list[tuple[float, float]], settings: WindowSettings
) -> tuple[pd.DataFrame, pd.DataFrame, Advice]:
    most = settings.matching.max_features
    tasks = [partial(_point, sample, demographics(h, sample, p), o, p, most) for o, p in points]
    results = dict(
        zip(points, run_tasks(tasks, len(tasks), settings.workers, "Windows"), strict=True)
    )
    y, weights = (
        sample.rows["case"].to_numpy(),
        resampling_weights(sample.rows["set"].to_numpy(), settings.reading.seed),
    )
    grid = {point: weighted_aurocs(y, score, weights) for point, (score, _) in results.items()}
    advice = advise(grid, settings.useful_auroc)
    return curve_table(grid), results[advice.observation_days, points[0][1]][1], advice


def _point(
    sample: Sample, known: pd.DataFrame, observation: float, prediction: float, most: int
) -> tuple[np.ndarray, pd.DataFrame]:
    features = summarise(sample.window(observation, prediction), len(sample.rows), known)
    y, fold = sample.rows["case"].to_numpy(), sample.rows["block"].to_numpy()
    return cross_validate(features.matrix, features.names, y, fold, most)


def _save_features(
    outputs: Outputs, h: Histories, sample: Sample, observation: float, prediction: float
) -> None:
    known = demographics(h, sample, prediction)
    features = summarise(sample.window(observation, prediction), len(sample.rows), known)
    write_sparse(outputs.path("matrix.npz"), features.matrix)
    write_csv(outputs.path("matrix_columns.csv"), features.names)
    rows = row_table(h, sample, prediction).rename(columns={"block": "fold"})
    index = (sample.rows["date"] - h.zero[sample.rows["stay"]]) - prediction * 24
    if h.calendar:
        rows["index_date"] = pd.to_datetime((index * 3600).round().astype(int), unit="s")
    else:
        rows["index_days"] = index / 24  # from the start of the record
    write_csv(outputs.path("matrix_rows.csv"), rows)
    outputs.record["matrix"] = {"observation_days": observation, "prediction_days": prediction}


def _drawings(
    curves: pd.DataFrame,
    ranking: pd.DataFrame,
    observation: float,
    advice: Advice | None,
    target: str,
    cases: int,
) -> list[Drawing]:
    prediction = curves["prediction_days"].min()
    head = f"{target[:60]}, {cases:,} cases" + " (too few to conclude)" * (cases < MIN_CONCLUSIVE)
    by_observation = {
        "window": "observation",
        "title": f"{head}: predicted {prediction:g} days ahead",
        "marked": advice and advice.observation_days,
        "mark": "recommended",
    }
    by_prediction = {
        "window": "prediction",
        "title": f"{head}: from {observation:g} days of record",
        "marked": advice and advice.useful_days,
        "mark": "useful up to here",
    }
    drawings = [
        Drawing(
            "observation_window",
            plots.curve,
            curves[curves["prediction_days"] == prediction],
            by_observation,
        ),
        Drawing(
            "prediction_window",
            plots.curve,
            curves[curves["observation_days"] == observation],
            by_prediction,
        ),
    ]
    if len(ranking):
        drawings.append(
            Drawing(
                "best_features",
                plots.ranking,
                ranking.head(20),
                {"title": f"{head}: the best features"},
            )
        )
    return drawings


def _introduce(h: Histories, about: Description, sample: Sample) -> None:
    log.info(f"Read {about.source}." + (f" {SYNTHETIC}." if about.synthetic else ""))
    more = f" and {len(h.targets) - 10} more" if len(h.targets) > 10 else ""
    log.info(f"The target is {', '.join(h.targets[:10])}{more}.")
    log.info(f"Controls take their case's {'date' if h.calendar else 'time since first record'}.")
    log_attrition(sample.attrition, about.counts)
    if len(sample.rows):
        log.info("\nBalance: medians or shares, and standardised mean differences")
        log.info(sample.balance.to_string(index=False, float_format="%.2f", na_rep=""))


def _log_curves(curves: pd.DataFrame, ranking: pd.DataFrame) -> None:
    grid = curves.pivot(index="observation_days", columns="prediction_days", values="auroc")
    log.info(f"\nCross-validated AUROC\n{grid.to_string(float_format='%.3f')}")
    log.info(f"\nThe best features\n{ranking.head(10).to_string(index=False, float_format='%.2f')}")


def _log_advice(advice: Advice, prediction: list[float], useful_auroc: float) -> None:
    if not advice.signal:
        log.info("\nAccuracy is not above chance, so no window is recommended.")
        return
    why = (
        "where the plateau starts"
        if advice.levels_off
        else "the longest tried: a longer one may do better"
    )
    log.info(f"\nRecommended observation window: {advice.observation_days:g} days, {why}.")
    bar = f"the AUROC's interval above {useful_auroc:g}"
    if advice.useful_days is None:
        log.info(f"Prediction is not useful ({bar}) even {prediction[0]:g} days ahead.")
    else:
        longest = ", the longest tried" * (advice.useful_days == prediction[-1])
        log.info(
            f"Prediction stays useful ({bar}) up to {advice.useful_days:g} days ahead{longest}."
        )
