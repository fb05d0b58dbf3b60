"""The comparison of the subphenotypes with simpler groupings of the same patients.

`simple_groupings.py` makes those groupings, and `scoring.py` scores them.
"""

from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from subpheno.analysis.validation.scoring import LEVEL_R2, TRAJECTORY_R2, Scorer
from subpheno.analysis.validation.simple_groupings import (
    boosted_risk,
    plain_kmeans,
    quantile_groups,
    risk_kmeans,
)
from subpheno.method.preprocess import Scaler
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.report import Part, Picture, Table
from subpheno.report.style import BLUE, GREY, draw_intervals, new_figure, shorten
from subpheno.sampling import bootstrap_weights
from subpheno.store.clustering import Clustering
from subpheno.words import format_interval, is_finite, sentence_case

R2_NAMES = {LEVEL_R2: "level R²", TRAJECTORY_R2: "trajectory R²"}
N_KDIGO_STAGES = 4  # The stages run from 0 to 3.


class Method(StrEnum):
    """The groupings that have a fixed name. The values identify the rows in saved results."""

    SUBPHENOTYPES = "Subphenotypes"
    PLAIN_KMEANS = "Plain K-means"
    RISK_KMEANS = "K-means with a linear risk"
    BOOSTED_RISK = "Quantiles of boosted risk"
    KDIGO_STAGE = "KDIGO stage"


def compare_baselines(
    clustering: Clustering, rows: np.ndarray, seed: int
) -> tuple[pd.DataFrame, list[dict[str, object]]]:
    """Score the subphenotypes and the baselines in test patients.

    Parameters
    ----------
    clustering : Clustering
        The result of step 02.
    rows : ndarray of int
        The development and test patients to use.
    seed : int
        The seed of the baselines and of the bootstrap.

    Returns
    -------
    scores : DataFrame
        The result of `Scorer.table`, with the subphenotypes in the first row.
    added_value : list of dict
        The result of `Scorer.added_value` for each clinical score that the cohort has.
    """
    study = clustering.study
    labels = clustering.labels[rows]
    is_test = study.split[rows] == "test"
    X = study.cohort.X[rows]
    outcome = study.outcome[rows]
    weights = bootstrap_weights(study.cohort.unit[rows[is_test]], seed)
    scorer = Scorer(outcome, is_test, X, weights)

    groupings = {Method.SUBPHENOTYPES.value: labels}
    groupings |= _groupings_without_network(X, outcome, is_test, clustering.k, seed)
    groupings |= _grouping_from_one_network(clustering, rows, is_test, seed)
    clinical_groupings, clinical_covariates = _clinical_scores(clustering, rows, is_test)
    groupings |= clinical_groupings
    scores = scorer.table(groupings, ordered=[Method.BOOSTED_RISK])

    added_value = []
    for name, covariates in clinical_covariates.items():
        if result := scorer.added_value(name, covariates, labels):
            added_value.append(result)
    return scores, added_value


def _groupings_without_network(
    X: np.ndarray, outcome: Outcome, is_test: np.ndarray, k: int, seed: int
) -> dict[str, np.ndarray]:
    """Group patients by plain K-means and, if the outcome varies, by two methods that use it."""
    inputs = Scaler.fit(X[~is_test]).transform(X)
    groupings = {Method.PLAIN_KMEANS.value: plain_kmeans(inputs, is_test, k, seed)}
    if outcome[~is_test].varies:
        groupings[Method.RISK_KMEANS.value] = risk_kmeans(inputs, outcome, is_test, k, seed)
        risk = boosted_risk(X, outcome, is_test, seed)
        groupings[Method.BOOSTED_RISK.value] = quantile_groups(risk, is_test, k)
    return groupings


def _grouping_from_one_network(
    clustering: Clustering, rows: np.ndarray, is_test: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Group patients by K-means on the representation of the middle voting member alone."""
    member = clustering.voting_members[len(clustering.voting_members) // 2]
    representation = member.representation(clustering.study)[rows]
    labels = plain_kmeans(representation, is_test, clustering.k, seed)
    return {f"One network (hidden dimension {member.hidden_dim})": labels}


def _clinical_scores(
    clustering: Clustering, rows: np.ndarray, is_test: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Express KDIGO stage and severity, where the cohort has them, as groupings and covariates."""
    cohort = clustering.study.cohort
    table = cohort.table.iloc[rows]
    groupings = {}
    covariates = {}
    if "kdigo_stage" in table:
        name = Method.KDIGO_STAGE.value
        stage = table["kdigo_stage"].fillna(-1).to_numpy(int)
        indicators = np.eye(N_KDIGO_STAGES)[stage]
        groupings[name] = stage
        covariates[name] = np.where(stage[:, None] < 0, np.nan, indicators)
    if "severity" in table:
        name = cohort.description.severity or "severity"
        severity = table["severity"].to_numpy(float)
        groupings[f"Quantiles of {name}"] = quantile_groups(severity, ~is_test, clustering.k)
        covariates[name] = severity[:, None]
    if len(covariates) == 2:
        joint_name = " and ".join(covariates)
        covariates[joint_name] = np.column_stack(list(covariates.values()))
    return groupings, covariates


def measure_names(findings: dict[str, Any], outcome: Outcome) -> dict[str, str]:
    """Return the name, by key, of each measure that step 03 could estimate for the groups."""
    names = {outcome.key: wording_of(outcome).measure} | R2_NAMES
    subphenotypes = findings["baselines"][0]
    return {key: name for key, name in names.items() if is_finite(subphenotypes.get(key))}


def baselines_part(findings: dict[str, Any], outcome: Outcome) -> Part:
    """Build the part of the report on the baselines, from the findings of step 03."""
    names = measure_names(findings, outcome)
    headings = ["", "Test patients", *map(sentence_case, names.values())]
    cells = []
    for row in findings["baselines"]:
        estimates = [_format_estimate(row, key, ".3f") for key in names]
        cells.append([row["method"], f"{row['patients']:,}", *estimates])

    title = "Comparison with simpler methods of grouping, test patients"
    table_caption = (
        "Level R² is the share of the variance in the patients' values (or their means over time) "
        "that the groups explain, averaged over the variables."
    )
    if TRAJECTORY_R2 in names:
        table_caption += " Trajectory R² is the same for slopes and within-patient variability."
    table_caption += " Parentheses give 95% bootstrap confidence intervals."
    figure_caption = "Plain K-means uses only the measurements."
    if outcome.present:
        measure = wording_of(outcome).measure
        table_caption = f"The {measure} measures how well the groups rank outcomes. {table_caption}"
        figure_caption += (
            " Quantiles of a gradient-boosted risk score aim only at prognosis. K-means with a "
            "linear risk score aims at both, without a neural network."
        )
    figure_caption += " Lines are 95% confidence intervals."
    return [
        Table(pd.DataFrame(cells, columns=headings), title, table_caption, name="baselines"),
        Picture("baselines", title, figure_caption),
        *(_added_value_sentence(row, outcome) for row in findings["added_value"]),
    ]


def baseline_sentences(findings: dict[str, Any], outcome: Outcome) -> list[str]:
    """Describe the scores of each method, and then the added value of the groups."""
    names = measure_names(findings, outcome)
    sentences = []
    for row in findings["baselines"]:
        estimates = [f"{name} {_format_estimate(row, key)}" for key, name in names.items()]
        sentences.append(f"{row['method']}: {', '.join(estimates)}.")
    for row in findings["added_value"]:
        sentences.append(_added_value_sentence(row, outcome))
    return sentences


def _format_estimate(row: dict[str, Any], key: str, number_format: str = ".2f") -> str:
    """Format one measure with its confidence interval."""
    return format_interval(row[key], row[f"{key}_low"], row[f"{key}_high"], number_format)


def _added_value_sentence(row: dict[str, Any], outcome: Outcome) -> str:
    """Describe one result of `Scorer.added_value`."""
    if not is_finite(row["gain"]):
        return f"The value that the groups add to {row['added_to']} is not estimable."
    measure = wording_of(outcome).measure
    without_groups = row[f"{outcome.key}_without"]
    with_groups = row[f"{outcome.key}_with"]
    gain = _format_estimate(row, "gain", "+.3f")
    is_significant = row["gain_low"] > 0 or row["gain_high"] < 0
    caveat = "" if is_significant else " This change is compatible with chance."
    return (
        f"Adding the groups to a model of {row['added_to']} changes the {measure} from "
        f"{without_groups:.2f} to {with_groups:.2f}, which is a difference of {gain}.{caveat}"
    )


def plot_baselines(table: pd.DataFrame, names: dict[str, str]) -> Figure:
    """Draw the scores from `compare_baselines`, with a panel for each measure in `names`."""
    figure = new_figure(0.9 + 0.3 * len(table))
    panels = figure.subplots(1, max(len(names), 1), squeeze=False)[0]
    method_labels = [shorten(method, 40) for method in table["method"]]
    blank_labels = [""] * len(table)
    colours = [BLUE] + [GREY] * (len(table) - 1)
    for axes, (key, name) in zip(panels, names.items(), strict=False):
        labels = method_labels if axes is panels[0] else blank_labels
        estimates = table[[key, f"{key}_low", f"{key}_high"]]
        draw_intervals(axes, labels, estimates, colours, note="n/e")
        chance_level = 0 if key in R2_NAMES else 0.5
        axes.axvline(chance_level, c=GREY, lw=0.8, ls=":")
        axes.set_xlabel(f"{sentence_case(name)} (95% CI)")
        axes.locator_params("x", nbins=3)
    return figure
