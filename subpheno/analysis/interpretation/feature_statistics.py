"""The level and the trajectory of each feature in each group, from measured values alone."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
import pandas as pd

from subpheno.data import group_name
from subpheno.descriptive import feature_medians, location_with_interval, reportable_cells
from subpheno.summaries import normal_scores

# The columns of `contrasts` that hold mean normal scores, with their titles.
ASPECTS = {"contrast": "Level", "slope": "Slope", "bend": "Curvature", "spread": "Variability"}

# A group stands out if it lies this many standard deviations from the cohort.
MIN_CONTRAST = 0.4
# A line or a parabola names a trajectory if it makes up this share of the within-patient SD.
MIN_TREND_SHARE = 0.45
# In a peak, the highest value lies further from the mean than the lowest by this many
# within-patient SDs. In a dip it is the other way round.
MIN_ASYMMETRY = 0.7
LINE_SLOPE_IN_SDS = 3.3  # The slope of an exact straight line, in units of its own SD.
PARABOLA_CURVATURE_IN_SDS = 12  # The curvature of an exact parabola, in units of its own SD.


class Shape(StrEnum):
    """The typical trajectory of a feature in a group. The values are those saved in tables."""

    RISING = "rising"
    FALLING = "falling"
    RISE_AND_FALL = "rise and fall"
    FALL_AND_RISE = "fall and rise"
    PEAK = "peak"
    DIP = "dip"
    FLUCTUATING = "fluctuating"
    CHANGING = "changing"
    STEADY = "steady"
    NO_TREND = "no trend"


def contrasts(
    means: np.ndarray,
    summaries: dict[str, np.ndarray],
    labels: np.ndarray,
    k: int,
    features: Sequence[str],
    patient: np.ndarray,
) -> pd.DataFrame:
    """Compare each group with the cohort in the level and the trajectory of each feature.

    Parameters
    ----------
    means : ndarray of shape (n_rows, n_features)
        The mean of each row over time.
    summaries : dict of ndarray of shape (n_rows, n_features)
        The result of `trajectory_summaries`.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    k : int
        The number of groups.
    features : sequence of str
        The names of the features.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    DataFrame
        One row for each group and feature, with the columns of `feature_medians` and five more.
        Four are the group's mean normal scores, which are 0 for the cohort: of the level
        (`contrast`), the `slope`, the curvature (`bend`) and the within-patient SD (`spread`).
        The fifth, `shape`, is the value of a `Shape`.
    """
    slope_scores = _mean_normal_scores(summaries["slope"], labels, k, patient)
    sd_scores = _mean_normal_scores(summaries["sd"], labels, k, patient)
    has_three_values = np.isfinite(summaries["curvature"]).any()
    return feature_medians(means, labels, k, features, patient).assign(
        contrast=_mean_normal_scores(means, labels, k, patient),
        slope=slope_scores,
        bend=_mean_normal_scores(summaries["curvature"], labels, k, patient),
        spread=sd_scores if has_three_values else np.nan,  # With two, it only repeats the slope.
        shape=_classify_shapes(summaries, labels, k, slope_scores, sd_scores),
    )


def _mean_normal_scores(
    values: np.ndarray, labels: np.ndarray, k: int, patient: np.ndarray
) -> np.ndarray:
    """Return each group's mean normal scores, of shape (k * n_features,), NaN in small cells."""
    group_means = pd.DataFrame(normal_scores(values)).groupby(labels).mean().reindex(range(k))
    reportable = reportable_cells(values, labels, k, patient)
    return np.where(reportable, group_means, np.nan).ravel()


def _median_in_sds(values: np.ndarray, sd: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return each group's medians in units of within-patient SD, of shape (k * n_features,)."""
    ratios = values / np.where(sd > 0, sd, np.inf)
    group_medians = pd.DataFrame(ratios).groupby(labels).median().reindex(range(k))
    return group_medians.to_numpy().ravel()


def _group_means(values: np.ndarray, unknown: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Return each group's means of the known values, of shape (k * n_features,)."""
    table = pd.DataFrame(np.where(unknown, np.nan, values))
    return table.groupby(labels).mean().reindex(range(k)).to_numpy().ravel()


def _classify_shapes(
    summaries: dict[str, np.ndarray],
    labels: np.ndarray,
    k: int,
    slope_scores: np.ndarray,
    sd_scores: np.ndarray,
) -> np.ndarray:
    """Return the value of the first `Shape` that fits each group and feature."""
    sd = summaries["sd"]
    linear = _median_in_sds(summaries["slope"], sd, labels, k) / LINE_SLOPE_IN_SDS
    quadratic = _median_in_sds(summaries["curvature"], sd, labels, k) / PARABOLA_CURVATURE_IN_SDS
    asymmetry = _median_in_sds(summaries["asymmetry"], sd, labels, k)
    # Two values have no shape but a direction, so the share of patients who go each way decides.
    has_shape = _group_means(~np.isnan(summaries["curvature"]), np.isnan(sd), labels, k) > 0.5
    direction = _group_means(np.sign(summaries["slope"]), np.isnan(sd), labels, k)
    linear = np.where(has_shape, linear, direction)
    quadratic = np.where(has_shape, quadratic, 0)
    asymmetry = np.where(has_shape, asymmetry, 0)
    mostly_linear = abs(linear) >= abs(quadratic)
    stands_out = (sd_scores > 0) | (abs(slope_scores) >= MIN_CONTRAST)
    conditions = {
        Shape.RISING: (linear > MIN_TREND_SHARE) & mostly_linear,
        Shape.FALLING: (linear < -MIN_TREND_SHARE) & mostly_linear,
        Shape.RISE_AND_FALL: quadratic < -MIN_TREND_SHARE,
        Shape.FALL_AND_RISE: quadratic > MIN_TREND_SHARE,
        Shape.PEAK: (asymmetry > MIN_ASYMMETRY) & stands_out,
        Shape.DIP: (asymmetry < -MIN_ASYMMETRY) & stands_out,
        Shape.FLUCTUATING: (sd_scores >= MIN_CONTRAST) & has_shape,
        Shape.CHANGING: sd_scores >= MIN_CONTRAST,
        Shape.STEADY: sd_scores < 0,
    }
    choices = [shape.value for shape in conditions]
    return np.select(list(conditions.values()), choices, default=Shape.NO_TREND.value)


def most_distinctive_features(contrast_table: pd.DataFrame, n: int) -> list[str]:
    """Return the `n` features of `contrasts` in which the groups differ most, largest first."""
    between_group_sds = contrast_table.groupby("feature", sort=False)[list(ASPECTS)].std()
    largest_sd = between_group_sds.max(axis=1).fillna(-1)
    return list(largest_sd.sort_values(ascending=False, kind="stable").index[:n])


def trajectories(
    X: np.ndarray,
    labels: np.ndarray,
    k: int,
    features: Sequence[str],
    use_mean: Sequence[bool],
    patient: np.ndarray,
) -> pd.DataFrame:
    """Compute each group's median of each feature at each time step.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_steps, n_features)
        The measurements, with NaN where there is none.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    k : int
        The number of groups.
    features : sequence of str
        The names of the features.
    use_mean : sequence of bool
        Whether each feature takes the mean instead. Counts of events need it, as most are 0.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    DataFrame
        One row for each `group`, `feature` and `step`, with the number of rows `measured`, the
        median or mean (`value`), and its 95% interval from `low` to `high`.
    """
    _, n_steps, n_features = X.shape
    rows = []
    for label in range(k):
        group_X = X[labels == label]
        group_patient = patient[labels == label]
        for feature in range(n_features):
            for step in range(n_steps):
                measured = ~np.isnan(group_X[:, step, feature])
                values = group_X[measured, step, feature].astype(float)
                location = location_with_interval(
                    values, group_patient[measured], use_mean[feature]
                )
                rows.append((features[feature], group_name(label), step, len(values), *location))
    columns = ["feature", "group", "step", "measured", "value", "low", "high"]
    return pd.DataFrame(rows, columns=columns)
