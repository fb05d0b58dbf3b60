"""Surrogate models that predict the groups from summaries of the features.

A random forest shows how well the groups can be recognised, and its SHAP values show by what. A
small decision tree gives a rule that can be applied by hand.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import cohen_kappa_score
from sklearn.tree import DecisionTreeClassifier

from subpheno.data import group_name
from subpheno.outcomes.concordance import auroc
from subpheno.patients import SMALL_CELL
from subpheno.sampling import MAX_EXPLAINED, sample

SHAP_SUMMARIES_PER_GROUP = 6
MAX_RULE_PREDICTORS = 5
MAX_RULE_DEPTH = 5

# For each predictor, the interval (low, high] in which its value must lie.
Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class ForestResult:
    """The performance of the random forest on test patients, and its explanation.

    Attributes
    ----------
    scores : DataFrame
        One row for each `group`, with its number of `patients` and its one-versus-rest `auroc`,
        `sensitivity` and `precision`.
    accuracy : float
        The share of test patients whose group is predicted correctly.
    shap : DataFrame
        One row for each `group`, `summary` and patient, with the `shap` value and the percentile
        `rank` of the patient's value. A summary is one `statistic` of one `feature`.
    """

    scores: pd.DataFrame
    accuracy: float
    shap: pd.DataFrame


@dataclass(frozen=True)
class DecisionRule:
    """A short rule for the groups, and its agreement with them in test patients.

    Attributes
    ----------
    leaves : DataFrame
        One row for each line of the rule, with its `conditions`, the `group` that it gives, the
        number of test `patients` who meet it, and the share of them in that group (`agreement`).
    imputed_values : dict of str to float
        The value to use for each of the rule's predictors when it was not measured.
    accuracy : float
        The share of test patients whose group is predicted correctly.
    kappa : float
        Cohen's kappa between the predicted and the actual groups.
    """

    leaves: pd.DataFrame
    imputed_values: dict[str, float]
    accuracy: float
    kappa: float


class Leaf(NamedTuple):
    """A leaf of a decision tree: the region that it covers, and the group that it predicts."""

    bounds: Bounds
    label: int


def fit_forest(
    summaries: dict[str, np.ndarray],
    labels: np.ndarray,
    is_test: np.ndarray,
    features: Sequence[str],
    k: int,
    seed: int,
) -> ForestResult:
    """Fit a random forest on development patients, and score and explain it on test patients.

    Parameters
    ----------
    summaries : dict of ndarray of shape (n_rows, n_features)
        The predictors, by the name of the statistic. They may have missing values.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    is_test : ndarray of bool, of shape (n_rows,)
        Whether each row is a test patient's.
    features : sequence of str
        The names of the features.
    k : int
        The number of groups.
    seed : int
        The seed of the forest and of the sample that is explained.
    """
    predictors = pd.DataFrame(np.concatenate(list(summaries.values()), axis=1))
    X = _impute_medians(predictors, is_test).to_numpy()
    model = RandomForestClassifier(
        n_estimators=100, max_leaf_nodes=150, min_samples_leaf=2, max_samples=0.7, random_state=seed
    )
    model.fit(X[~is_test], labels[~is_test])

    y_true = labels[is_test]
    probabilities = np.zeros((len(y_true), k))
    probabilities[:, model.classes_] = model.predict_proba(X[is_test])
    y_pred = probabilities.argmax(axis=1)
    scores = pd.DataFrame(
        {
            "group": group_name(label),
            "patients": int((y_true == label).sum()),
            "auroc": auroc(y_true == label, probabilities[:, label]),
            "sensitivity": _proportion(y_pred[y_true == label] == label),
            "precision": _proportion(y_true[y_pred == label] == label),
        }
        for label in range(k)
    )

    explained_rows = sample(np.flatnonzero(is_test), MAX_EXPLAINED, seed)
    ranks = predictors.iloc[explained_rows].rank(pct=True).to_numpy()
    column_names = list(itertools.product(summaries, features))
    shap_table = _explain(model, X[explained_rows], ranks, column_names)
    return ForestResult(scores, _proportion(y_pred == y_true), shap_table)


def _explain(
    model: RandomForestClassifier,
    X: np.ndarray,
    ranks: np.ndarray,
    column_names: list[tuple[str, str]],
) -> pd.DataFrame:
    """Tabulate the SHAP values of each group's most important predictors.

    `ranks` holds the percentile rank of each value of `X`, with NaN where the value was imputed.
    `column_names` gives the statistic and the feature of each column.
    """
    import shap  # It is slow to import, so only the process that uses it does so.

    shap_values = shap.TreeExplainer(model).shap_values(X)
    shap_values = shap_values.reshape(*X.shape, -1)  # (n_rows, n_predictors, n_classes)
    tables = []
    for class_index, label in enumerate(model.classes_):
        group_values = shap_values[:, :, class_index]
        importance = abs(group_values).mean(axis=0)
        for column in np.argsort(-importance)[:SHAP_SUMMARIES_PER_GROUP]:
            statistic, feature = column_names[column]
            table = pd.DataFrame(
                {
                    "group": group_name(label),
                    "summary": f"{feature}, {statistic}",
                    "feature": feature,
                    "statistic": statistic,
                    "shap": group_values[:, column],
                    "rank": ranks[:, column],
                }
            )
            tables.append(table.sort_values("shap"))
    return pd.concat(tables)


def fit_decision_rule(
    predictors: pd.DataFrame,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    seed: int,
    min_samples_leaf: int = SMALL_CELL,
) -> DecisionRule:
    """Fit a small decision tree on development patients, and score it on test patients.

    The rule is scored as it is printed, with its thresholds rounded.

    Parameters
    ----------
    predictors : DataFrame of shape (n_rows, n_predictors)
        The candidate predictors, which may have missing values.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    is_test : ndarray of bool, of shape (n_rows,)
        Whether each row is a test patient's.
    k : int
        The number of groups.
    seed : int
        The seed of the trees.
    min_samples_leaf : int
        The smallest number of development rows in a leaf.
    """
    imputed = _impute_medians(predictors, is_test)
    leaves = _fit_leaves(imputed[~is_test], labels[~is_test], k, seed, min_samples_leaf)

    test_predictors = imputed[is_test]
    y_true = labels[is_test]
    y_pred = np.full(len(y_true), -1)
    used_predictors: set[str] = set()
    records = []
    for bounds, label in leaves:
        in_leaf = _within_bounds(test_predictors, bounds)
        y_pred[in_leaf] = label
        used_predictors.update(bounds)
        agreement = _proportion(y_true[in_leaf] == label)
        conditions = _format_bounds(bounds)
        records.append((label, conditions, group_name(label), int(in_leaf.sum()), agreement))
    columns = ["label", "conditions", "group", "patients", "agreement"]
    table = pd.DataFrame(sorted(records), columns=columns).drop(columns="label")

    imputed_values = {
        name: float(predictors.loc[~is_test, name].median()) for name in sorted(used_predictors)
    }
    n_classes = len({*y_true, *y_pred})
    kappa = cohen_kappa_score(y_true, y_pred) if n_classes > 1 else np.nan
    return DecisionRule(table, imputed_values, _proportion(y_pred == y_true), kappa)


def _fit_leaves(
    predictors: pd.DataFrame, labels: np.ndarray, k: int, seed: int, min_samples_leaf: int
) -> list[Leaf]:
    """Fit a small tree on the few predictors that a larger tree relies on most."""
    X = predictors.to_numpy()
    larger_tree = DecisionTreeClassifier(max_leaf_nodes=4 * k, random_state=seed).fit(X, labels)
    selected = np.argsort(-larger_tree.feature_importances_, kind="stable")[:MAX_RULE_PREDICTORS]
    model = DecisionTreeClassifier(
        max_leaf_nodes=k + 3,
        max_depth=MAX_RULE_DEPTH,
        min_samples_leaf=min_samples_leaf,
        random_state=seed,
    )
    model.fit(X[:, selected], labels)
    return _leaves_below(model, list(predictors.columns[selected]), node=0, bounds={})


def _leaves_below(
    model: DecisionTreeClassifier, names: list[str], node: int, bounds: Bounds
) -> list[Leaf]:
    """List the leaves below a node, given the bounds that lead to it.

    Thresholds are rounded to three significant digits. A split is dropped if both of its sides
    predict the same group.
    """
    tree = model.tree_
    is_leaf = tree.children_left[node] < 0
    if is_leaf:
        return [Leaf(bounds, int(model.classes_[tree.value[node].argmax()]))]

    name = names[tree.feature[node]]
    threshold = float(f"{tree.threshold[node]:.3g}")
    low, high = bounds.get(name, (-np.inf, np.inf))
    left_bounds = bounds | {name: (low, threshold)}
    right_bounds = bounds | {name: (threshold, high)}
    leaves = [
        *_leaves_below(model, names, tree.children_left[node], left_bounds),
        *_leaves_below(model, names, tree.children_right[node], right_bounds),
    ]
    if len({leaf.label for leaf in leaves}) == 1:
        return [Leaf(bounds, leaves[0].label)]
    return leaves


def _within_bounds(predictors: pd.DataFrame, bounds: Bounds) -> np.ndarray:
    """Return whether each row meets all the bounds, comparing in float32 as the values are."""
    mask = np.ones(len(predictors), bool)
    for name, (low, high) in bounds.items():
        in_range = predictors[name].between(np.float32(low), np.float32(high), inclusive="right")
        mask &= in_range.to_numpy()
    return mask


def _format_bounds(bounds: Bounds) -> str:
    """Write the bounds of a leaf as inequalities."""
    if not bounds:
        return "everyone"
    conditions = []
    for name, (low, high) in bounds.items():
        if np.isinf(low):
            conditions.append(f"{name} ≤ {high:g}")
        elif np.isinf(high):
            conditions.append(f"{name} > {low:g}")
        else:
            conditions.append(f"{low:g} < {name} ≤ {high:g}")
    return " and ".join(conditions)


def _impute_medians(table: pd.DataFrame, is_test: np.ndarray) -> pd.DataFrame:
    """Fill missing values with the development patients' median, or with 0 if there is none."""
    medians = table[~is_test].median()
    return table.fillna(medians).fillna(0).astype(np.float32)


def _proportion(mask: np.ndarray) -> float:
    """Return the share of true values, or NaN for an empty array."""
    return float(mask.mean()) if len(mask) else np.nan
