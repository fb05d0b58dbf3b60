"""The report's section on how well summaries of the features alone recognise the groups."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from subpheno.analysis.context import Context
from subpheno.analysis.interpretation.surrogates import (
    DecisionRule,
    ForestResult,
    fit_decision_rule,
    fit_forest,
)
from subpheno.data import group_names
from subpheno.disclosure import SUPPRESSED, suppress
from subpheno.parallel import run_tasks
from subpheno.patients import SMALL_CELL, has_enough_patients_by_column
from subpheno.report import Drawing, Part, Picture, numbers_table
from subpheno.report.style import GREY, group_label, panels, shorten
from subpheno.sampling import MAX_FOREST, sample
from subpheno.summaries import level_summaries, trajectory_summaries, varying_features
from subpheno.words import format_count, format_number, listing

# The statistics that the rule may use, each with a template for the name of its predictors.
RULE_NAME_TEMPLATES = {"mean": "{}", "change": "change in {}", "spread": "SD of {}"}


def start_recognition(context: Context) -> Callable[[], Part]:
    """Start fitting the surrogate models in a worker, because this is the slowest analysis.

    Returns
    -------
    callable
        A function that waits for the models, saves their tables and returns the report's section.
    """
    study = context.clustering.study
    seed = context.settings.seed
    development_rows = sample(study.development, MAX_FOREST, seed)
    test_rows = sample(study.test, MAX_FOREST, seed)
    rows = np.concatenate([development_rows, test_rows])
    task = partial(
        fit_surrogates,
        X=context.cohort.X[rows],
        labels=context.clustering.labels[rows],
        is_test=study.split[rows] == "test",
        patient=study.cohort.patient[rows],
        features=context.cohort.features,
        k=context.k,
        seed=seed,
    )
    results = run_tasks([task], context.workers, "")

    def wait_for_part() -> Part:
        [(forest_result, rule)] = results
        context.outputs.table("tables/forest_scores.csv", forest_result.scores)
        rule = _without_small_leaves(rule)
        context.outputs.table("tables/bedside_rule.csv", rule.leaves)
        accuracies = {"forest": forest_result.accuracy, "rule": rule.accuracy}
        context.outputs.record["agreement"] = accuracies
        return [*_forest_part(forest_result, context.is_baseline), *_rule_part(context, rule)]

    return wait_for_part


def _without_small_leaves(rule: DecisionRule) -> DecisionRule:
    """Suppress the numbers of test patients who meet a rare condition, with their agreement."""
    hidden = suppress(rule.leaves[["patients"]].to_numpy())[:, 0]
    leaves = rule.leaves.astype({"patients": float})
    leaves.loc[hidden, ["patients", "agreement"]] = np.nan
    return replace(rule, leaves=leaves)


def fit_surrogates(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    patient: np.ndarray,
    features: list[str],
    k: int,
    seed: int,
) -> tuple[ForestResult, DecisionRule]:
    """Summarise X, of shape (n_rows, n_steps, n_features), and fit both surrogate models."""
    development_patient = patient[~is_test]
    X = np.where(varying_features(X[~is_test], development_patient), X, np.nan)
    summaries = level_summaries(X) | _change_and_spread(X)
    if X.shape[1] == 1:
        summaries = {"mean": summaries["mean"]}

    predictors = _rule_predictors(summaries, features)
    measured = predictors[~is_test].notna().to_numpy()
    predictors = predictors.loc[:, has_enough_patients_by_column(measured, development_patient)]
    min_samples_leaf = _min_leaf_size(development_patient)
    rule = fit_decision_rule(predictors, labels, is_test, k, seed, min_samples_leaf)
    return fit_forest(summaries, labels, is_test, features, k, seed), rule


def _change_and_spread(X: np.ndarray) -> dict[str, np.ndarray]:
    """Return each row's slope and within-patient SD, or nothing if there is one time step."""
    if X.shape[1] <= 1:
        return {}
    summaries = trajectory_summaries(X)
    return {"change": summaries["slope"], "spread": summaries["sd"]}


def _rule_predictors(summaries: dict[str, np.ndarray], features: list[str]) -> pd.DataFrame:
    """Tabulate the summaries that the rule may use, under the names that it prints."""
    names = []
    blocks = []
    for statistic, template in RULE_NAME_TEMPLATES.items():
        if statistic in summaries:
            names += [template.format(feature) for feature in features]
            blocks.append(summaries[statistic])
    return pd.DataFrame(np.hstack(blocks), columns=names)


def _min_leaf_size(patient: np.ndarray) -> int:
    """Return the smallest number of rows that must come from at least `SMALL_CELL` patients."""
    patient_codes, _ = pd.factorize(patient)
    rows_per_patient = np.sort(np.bincount(patient_codes))[::-1]
    return int(rows_per_patient[: SMALL_CELL - 1].sum()) + 1


def _forest_part(result: ForestResult, is_baseline: bool) -> Part:
    """Report the forest's accuracy, its scores for each group and its SHAP values."""
    predictors = "the variables"
    if not is_baseline:
        predictors = (
            "each variable's mean, first, last, lowest and highest value, change and spread"
        )
    text = (
        "A random forest was trained in the development set to predict the group from "
        f"{predictors}. It is correct for {result.accuracy:.0%} of "
        f"{result.scores['patients'].sum():,} test patients."
    )
    columns = {
        "group": ("Group", ""),
        "patients": ("Test patients", ","),
        "auroc": ("AUROC", ".3f"),
        "sensitivity": ("Sensitivity", ".0%"),
        "precision": ("Positive predictive value", ".0%"),
    }
    table = numbers_table(
        result.scores,
        columns,
        "Prediction of the groups by a random forest, test patients",
        "Each group is compared with all the others. AUROC, area under the receiver operating "
        "characteristic curve.",
    )

    absolute_shap = result.shap.assign(mean_absolute_shap=result.shap["shap"].abs())
    by_summary = absolute_shap.groupby(["group", "summary"], sort=False)
    importance = by_summary["mean_absolute_shap"].mean().reset_index()
    picture = Picture.of(
        Drawing("shap", plot_shap, result.shap, {"with_statistic": not is_baseline}, importance),
        "Variables that identify each group in the random forest, test patients",
        "Each point is a patient's Shapley additive explanation (SHAP) value. Points to the right "
        "of the line raise the predicted probability of the group. These values explain the "
        "grouping, and not the causes of the outcome.",
    )
    return [text, table, picture]


def _rule_part(context: Context, rule: DecisionRule) -> Part:
    """Report the rule's agreement with the groups, and print the rule."""
    values = format_count(len(rule.imputed_values), "variable")
    text = (
        f"A decision tree that uses {values} agrees with the full model "
        f"for {rule.accuracy:.0%} of test patients (Cohen's kappa {format_number(rule.kappa)})."
    )
    predicted_groups = set(rule.leaves["group"])
    never_predicted = [name for name in group_names(context.k) if name not in predicted_groups]
    if never_predicted:
        text += f" It assigns no patient to {listing(never_predicted)}."

    names_with_units = {}
    for template in RULE_NAME_TEMPLATES.values():
        for feature, feature_with_unit in context.names_with_units.items():
            names_with_units[template.format(feature)] = template.format(feature_with_unit)
    imputed_values = ", ".join(
        f"{names_with_units[name]} {format_number(value)}"
        for name, value in rule.imputed_values.items()
    )
    caption = f"Where a value is missing, use the median of the development set: {imputed_values}."
    if not context.is_baseline:
        caption = (
            "A variable's name alone stands for its mean in the observation window. Its change is "
            "that along a fitted straight line from the first time step to the last, and its SD is "
            f"the within-patient standard deviation. {caption}"
        )
    columns = {
        "conditions": ("If", ""),
        "group": ("Then", ""),
        "patients": ("Test patients", ",.0f"),
        "agreement": ("Agreement", ".0%"),
    }
    n_text_columns = 2
    title = "A decision rule that approximates the groups"
    return [text, numbers_table(rule.leaves, columns, title, caption, n_text_columns, SUPPRESSED)]


def plot_shap(table: pd.DataFrame, with_statistic: bool = True) -> Figure:
    """Draw each group's SHAP values as a strip plot, coloured by the rank of a patient's value."""
    figure, grid = panels(table["group"].nunique(), 1.6, max_columns=2)
    colormap = colormaps["viridis"].with_extremes(bad="#cccccc")
    rng = np.random.default_rng(0)
    for axes, (group, rows) in zip(grid, table.groupby("group", sort=False), strict=True):
        positions, _ = pd.factorize(rows["summary"])
        jitter = rng.uniform(-0.28, 0.28, len(positions))
        colours = colormap(rows["rank"].to_numpy(float))
        axes.scatter(rows["shap"], positions + jitter, s=4, c=colours, lw=0, rasterized=True)
        axes.axvline(0, c=GREY, lw=0.6, zorder=0)
        names = [
            f"{shorten(row.feature, 20)}, {row.statistic}"
            if with_statistic
            else shorten(row.feature)
            for row in rows.drop_duplicates("summary").itertuples()
        ]
        axes.set(
            yticks=range(len(names)),
            yticklabels=names,
            ylim=(len(names) - 0.5, -0.5),
            title=group_label(group),
        )
        axes.locator_params("x", nbins=4)

    colorbar = figure.colorbar(
        ScalarMappable(cmap=colormap),
        ax=grid,
        shrink=0.6,
        aspect=30,
        label="The patient's value (grey: unmeasured)",
    )
    colorbar.set_ticks([0, 1], labels=["low", "high"])
    figure.supxlabel("SHAP value: change in the forest's probability of the group")
    return figure
