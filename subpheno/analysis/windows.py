"""How much history does a prediction need, and how far ahead does it work?"""

import logging
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.interpretation.profile import profile
from subpheno.data import SYNTHETIC, Description
from subpheno.outcomes.concordance import weighted_aurocs
from subpheno.parallel import run_tasks
from subpheno.report import Drawing
from subpheno.report.style import BLUE, GREY, RED, draw, new_figure, shorten, wrap
from subpheno.report.terminal import log_attrition
from subpheno.sampling import interval, resampling_weights
from subpheno.settings import WindowSettings
from subpheno.store.files import write_csv, write_sparse
from subpheno.store.results import Outputs
from subpheno.windows.matching import Histories, Sample
from subpheno.windows.selection import cross_validate, demographics, row_table, summarise

log = logging.getLogger(__name__)
LADDER = np.array([0.05, 0.1, 0.25, 0.5, 1, 2, 4, 7, 14, 30, 90, 180, 365, 730, 1095, 1825])
PLATEAU = 0.01  # of AUROC: a loss this small, or within a standard error, is no loss
Grid = dict[tuple[float, float], np.ndarray]  # (observation, prediction) days: resampled AUROCs
MIN_SCORED, MIN_CONCLUSIVE = 10, 50  # matched cases


@dataclass(frozen=True)
class Advice:
    observation_days: float  # where the plateau starts, at the shortest prediction window
    levels_off: bool  # false if that is the longest window tried
    signal: bool  # whether accuracy there is above chance
    useful_days: float | None  # the longest prediction window up to which the model is useful


def default_windows(history_days: np.ndarray) -> tuple[list[float], list[float]]:
    """Observation and prediction windows that most cases have enough record for."""
    typical = np.median(history_days[history_days > 0]) if (history_days > 0).any() else 0
    observation, prediction = (
        LADDER[max(share * typical, LADDER[0]) >= LADDER] for share in (0.6, 0.35)
    )
    return observation[-6:].tolist(), prediction[-5:].tolist()


def curve_table(grid: Grid) -> pd.DataFrame:
    rows = [(*point, *interval(values)) for point, values in grid.items()]
    return pd.DataFrame(
        rows, columns=["observation_days", "prediction_days", "auroc", "low", "high"]
    )


def advise(grid: Grid, useful_auroc: float) -> Advice:
    """All points share their patients and resamples, so differences between them are paired."""
    predictions = sorted({prediction for _, prediction in grid})
    curve = {o: values for (o, p), values in sorted(grid.items()) if p == predictions[0]}
    best = max(curve.values(), key=lambda values: values[0])
    chosen = next(
        o for o, v in curve.items() if best[0] - v[0] <= max(PLATEAU, np.nanstd(best - v))
    )
    useful = None
    for prediction in predictions:
        if not interval(grid[chosen, prediction])[1] >= useful_auroc:
            break
        useful = prediction
    # The best of several points clears chance by luck more often, so this asks for 99%.
    signal = bool(np.nanquantile(curve[chosen][1:], 0.005) > 0.5)
    return Advice(chosen, chosen < max(curve), signal, useful)


def balance(h: Histories, sample: Sample) -> pd.DataFrame:
    """Standardised differences of cases from everyone else, and from their controls."""
    rows, covariates = sample.rows, sample.covariates
    stay, date = rows["stay"].to_numpy(), rows["date"].to_numpy()
    after = covariates.iloc[stay].assign(**{"days of record": (date - h.first[stay]) / 24})
    if "age" in after:
        after["age"] = h.ages(stay, date)
    sides = profile(after, 1 - rows["case"].to_numpy(), 2, stay).set_index(["variable", "level"])
    sides["value"] = sides["median"].fillna(sides["share"])
    cases, controls = (sides[sides["group"] == group] for group in ("S1", "S2"))
    before = (
        profile(covariates, np.isinf(h.onset).astype(int), 1, np.arange(len(covariates)))
        .query("group == 'S1'")
        .set_index(["variable", "level"])
    )
    columns = {
        "cases": cases["value"],
        "controls": controls["value"],
        "smd_before": before["smd"].reindex(cases.index),
        "smd": cases["smd"],
    }
    return pd.DataFrame(columns).astype(float).reset_index()


def explore(
    outputs: Outputs,
    h: Histories,
    sample: Sample,
    points: list[tuple[float, float]],
    target: str,
    settings: WindowSettings,
) -> None:
    """Score every pair of observation and prediction window, then save and print the advice."""
    cases, prediction = int(sample.rows["case"].sum()), sorted({p for _, p in points})
    sizes = {"cases": cases, "controls": len(sample.rows) - cases}
    outputs.record |= sizes | {"conclusive": cases >= MIN_CONCLUSIVE}
    outputs.table("attrition.csv", pd.DataFrame(sample.attrition))
    outputs.table("balance.csv", balance(h, sample))
    curves, advice = curve_table({point: np.full(2, np.nan) for point in points}), None
    ranking = pd.DataFrame(columns=["code", "statistic", "chosen", "significant", "z"])
    if cases >= MIN_SCORED and sample.rows["block"].nunique() > 1:
        curves, ranking, advice = _score(h, sample, points, settings)
        _save_features(outputs, h, sample, advice.observation_days, prediction[0])
        shown = advice if cases >= MIN_CONCLUSIVE and advice.signal else None
        outputs.record["advice"] = asdict(shown) if shown else None
        drawings = _drawings(curves, ranking, advice.observation_days, shown, target, cases)
        draw(outputs, drawings, settings.workers)
        _log_curves(curves, ranking)
    outputs.table("curves.csv", curves.assign(**sizes))
    outputs.table("features.csv", ranking)
    if advice and cases >= MIN_CONCLUSIVE:
        _log_advice(advice, prediction, settings.useful_auroc)
    else:
        log.info(
            f"\nToo few cases to conclude anything: {cases} were matched, and it takes "
            f"{MIN_CONCLUSIVE}."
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
            plot_curve,
            curves[curves["prediction_days"] == prediction],
            by_observation,
        ),
        Drawing(
            "prediction_window",
            plot_curve,
            curves[curves["observation_days"] == observation],
            by_prediction,
        ),
    ]
    if len(ranking):
        drawings.append(
            Drawing(
                "best_features",
                plot_ranking,
                ranking.head(20),
                {"title": f"{head}: the best features"},
            )
        )
    return drawings


def introduce(h: Histories, about: Description, sample: Sample) -> None:
    log.info(f"Read {about.source}." + (f" {SYNTHETIC}." if about.synthetic else ""))
    more = f" and {len(h.targets) - 10} more" if len(h.targets) > 10 else ""
    log.info(f"The target is {', '.join(h.targets[:10])}{more}.")
    log.info(f"Controls take their case's {'date' if h.calendar else 'time since first record'}.")
    log.info(f"They are matched on {', '.join(sample.covariates) or 'no covariate'}.")
    log_attrition(sample.attrition, about.counts)
    if len(sample.rows):
        log.info("\nBalance: medians or shares, and standardised mean differences")
        log.info(balance(h, sample).to_string(index=False, float_format="%.2f", na_rep=""))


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


def plot_curve(
    table: pd.DataFrame, window: str, title: str, marked: float | None, mark: str
) -> Figure:
    """`window` is "observation" or "prediction"."""
    figure = new_figure(3.4, 5.6)
    axes, days = figure.subplots(), table[f"{window}_days"]
    x = range(len(days))
    axes.fill_between(x, table["low"], table["high"], color=BLUE, alpha=0.15, lw=0)
    axes.errorbar(
        x,
        table["auroc"],
        [(table["auroc"] - table["low"]).clip(0), (table["high"] - table["auroc"]).clip(0)],
        fmt="o-",
        c=BLUE,
        ms=4,
        elinewidth=0.8,
    )
    axes.axhline(0.5, c=GREY, ls=":", lw=0.9, label="chance")
    if marked is not None:
        axes.axvline(list(days).index(marked), c=RED, ls="--", lw=0.9, label=mark)
    axes.set_xticks(x, [f"{day:g}" for day in days])
    axes.set(
        xlabel=f"{window.capitalize()} window, days", ylabel="Cross-validated AUROC, 95% interval"
    )
    axes.set_title(wrap(title, 66))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def plot_ranking(table: pd.DataFrame, title: str) -> Figure:
    figure = new_figure(1.3 + 0.2 * len(table), 6.2)
    axes = figure.subplots()
    bars = axes.barh(
        range(len(table)), table["z"].abs(), color=[RED if z > 0 else BLUE for z in table["z"]]
    )
    axes.bar_label(
        bars,
        [
            f"{'higher' if z > 0 else 'lower'} in cases, {share:.0%}"
            for z, share in table[["z", "chosen"]].to_numpy()
        ],
        padding=3,
        size=7,
    )
    axes.set_yticks(
        range(len(table)),
        [
            f"{shorten(code, 34)}, {statistic}"
            for code, statistic in table[["code", "statistic"]].to_numpy()
        ],
    )
    axes.set(
        ylim=(len(table) - 0.4, -0.6), xlabel="Strength, |z|, and share of folds that chose it"
    )
    axes.margins(x=0.5)
    figure.suptitle(wrap(title, 70))
    return figure
