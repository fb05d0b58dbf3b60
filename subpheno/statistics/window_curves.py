"""Accuracy against window lengths, and what it says about the windows to use."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from subpheno.statistics.discrimination import interval

LADDER = np.array([0.05, 0.1, 0.25, 0.5, 1, 2, 4, 7, 14, 30, 90, 180, 365, 730, 1095, 1825])
PLATEAU = 0.01  # of AUROC: a loss this small, or within a standard error, is no loss
Grid = dict[tuple[float, float], np.ndarray]  # (observation, prediction) days: resampled AUROCs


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
