"""Can lab summaries alone recognise the groups? A random forest, SHAP and a short rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import cohen_kappa_score
from sklearn.tree import DecisionTreeClassifier

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.outcomes.concordance import auroc
from subpheno.parallel import run_tasks
from subpheno.patients import SMALL_CELL, has_enough_patients_by_column
from subpheno.report import Drawing, Part, Picture, numbers_table
from subpheno.report.style import GREY, panels, shorten
from subpheno.sampling import MAX_EXPLAINED, MAX_FOREST, sample
from subpheno.summaries import level_summaries, trajectory_summaries, varying_features
from subpheno.words import counted, number

TOP = 6  # summaries shown for each group
RULE_LABS, RULE_DEPTH = 5, 5
RULE_NAMES = {"mean": "{}", "change": "change in {}", "spread": "spread of {}"}
Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Recognition:
    scores: pd.DataFrame  # a row a group: the forest's `auroc`, `sensitivity` and `precision`
    accuracy: float
    shap: pd.DataFrame  # a row a group, summary and patient: `shap`, and the value's `rank`


@dataclass(frozen=True)
class Rule:
    leaves: pd.DataFrame  # a row a line: `conditions`, `group`, test `patients` and `agreement`
    fills: dict[str, float]  # the value to use for each of its labs when it was not measured
    accuracy: float
    kappa: float


def forest(
    summaries: dict[str, np.ndarray],
    labels: np.ndarray,
    is_test: np.ndarray,
    features: Sequence[str],
    k: int,
    seed: int,
) -> Recognition:
    import shap  # slow to import, so only where it runs

    names = [f"{feature}, {kind}" for kind in summaries for feature in features]
    raw = pd.DataFrame(np.concatenate(list(summaries.values()), axis=1), columns=names)
    filled = _filled(raw, is_test).to_numpy()
    model = RandomForestClassifier(
        100, max_leaf_nodes=150, min_samples_leaf=2, max_samples=0.7, random_state=seed
    )
    model.fit(filled[~is_test], labels[~is_test])
    truth, chances = labels[is_test], np.zeros((is_test.sum(), k))
    chances[:, model.classes_] = model.predict_proba(filled[is_test])
    called = chances.argmax(axis=1)
    scores = pd.DataFrame(
        {
            "group": group_name(g),
            "patients": int((truth == g).sum()),
            "auroc": auroc(truth == g, chances[:, g]),
            "sensitivity": _share(called[truth == g] == g),
            "precision": _share(truth[called == g] == g),
        }
        for g in range(k)
    )
    rows = sample(np.flatnonzero(is_test), MAX_EXPLAINED, seed)
    values = shap.TreeExplainer(model).shap_values(filled[rows]).reshape(len(rows), len(names), -1)
    ranks = raw.iloc[rows].rank(pct=True).to_numpy()
    parts = [
        pd.DataFrame(
            {
                "group": group_name(g),
                "summary": names[j],
                "shap": values[:, j, c],
                "rank": ranks[:, j],
            }
        ).sort_values("shap")
        for c, g in enumerate(model.classes_)
        for j in np.argsort(-abs(values[:, :, c]).mean(axis=0))[:TOP]
    ]
    return Recognition(scores, _share(called == truth), pd.concat(parts))


def bedside_rule(
    means: pd.DataFrame,
    labels: np.ndarray,
    is_test: np.ndarray,
    k: int,
    seed: int,
    leaf: int = SMALL_CELL,
) -> Rule:
    """A small tree on the few labs that a larger tree relies on, scored as it is printed."""
    filled = _filled(means, is_test)
    values, groups = filled[~is_test].to_numpy(), labels[~is_test]
    larger = DecisionTreeClassifier(max_leaf_nodes=4 * k, random_state=seed).fit(values, groups)
    chosen = np.argsort(-larger.feature_importances_, kind="stable")[:RULE_LABS]
    model = DecisionTreeClassifier(
        max_leaf_nodes=k + 3, max_depth=RULE_DEPTH, min_samples_leaf=leaf, random_state=seed
    )
    model.fit(values[:, chosen], groups)
    tested, truth = filled[is_test], labels[is_test]
    called, leaves, used = np.full(len(truth), -1), [], set()
    for bounds, group in _leaves(model, list(means.columns[chosen]), 0, {}):
        inside = np.ones(len(truth), bool)
        for lab, (low, high) in bounds.items():
            inside &= (
                tested[lab].between(np.float32(low), np.float32(high), inclusive="right").to_numpy()
            )
        called[inside] = group
        used |= set(bounds)
        text = " and ".join(_condition(lab, *limits) for lab, limits in bounds.items())
        leaves.append(
            (
                group,
                text or "everyone",
                group_name(group),
                int(inside.sum()),
                _share(truth[inside] == group),
            )
        )
    table = pd.DataFrame(
        [leaf[1:] for leaf in sorted(leaves)],
        columns=["conditions", "group", "patients", "agreement"],
    )
    fills = {lab: float(means.loc[~is_test, lab].median()) for lab in sorted(used)}
    kappa = cohen_kappa_score(truth, called) if len({*truth, *called}) > 1 else np.nan
    return Rule(table, fills, _share(called == truth), kappa)


def _leaves(
    model: DecisionTreeClassifier, labs: list[str], node: int, bounds: Bounds
) -> list[tuple[Bounds, int]]:
    """Thresholds are rounded to three digits, and a split that changes no answer is dropped."""
    tree = model.tree_
    if tree.children_left[node] < 0:
        return [(bounds, int(model.classes_[tree.value[node].argmax()]))]
    lab, cut = labs[tree.feature[node]], float(f"{tree.threshold[node]:.3g}")
    low, high = bounds.get(lab, (-np.inf, np.inf))
    leaves = _leaves(model, labs, tree.children_left[node], bounds | {lab: (low, cut)})
    leaves += _leaves(model, labs, tree.children_right[node], bounds | {lab: (cut, high)})
    return leaves if len({group for _, group in leaves}) > 1 else [(bounds, leaves[0][1])]


def _condition(lab: str, low: float, high: float) -> str:
    if np.isinf(low):
        return f"{lab} ≤ {high:g}"
    return f"{lab} > {low:g}" if np.isinf(high) else f"{low:g} < {lab} ≤ {high:g}"


def _course(X: np.ndarray) -> dict[str, np.ndarray]:
    summaries = trajectory_summaries(X)
    return {"change": summaries["slope"], "spread": summaries["sd"]} if X.shape[1] > 1 else {}


def _filled(table: pd.DataFrame, is_test: np.ndarray) -> pd.DataFrame:
    return table.fillna(table[~is_test].median()).fillna(0).astype(np.float32)


def _share(hits: np.ndarray) -> float:
    return float(hits.mean()) if len(hits) else np.nan


def recognise(
    X: np.ndarray,
    labels: np.ndarray,
    is_test: np.ndarray,
    patient: np.ndarray,
    features: list[str],
    k: int,
    seed: int,
) -> tuple[Recognition, Rule]:
    X = np.where(varying_features(X[~is_test], patient[~is_test]), X, np.nan)
    summaries = level_summaries(X) | _course(X)
    kinds = [kind for kind in RULE_NAMES if kind in summaries]
    names = [RULE_NAMES[kind].format(lab) for kind in kinds for lab in features]
    table = pd.DataFrame(np.hstack([summaries[kind] for kind in kinds]), columns=names)
    table = table.loc[
        :, has_enough_patients_by_column(table[~is_test].notna().to_numpy(), patient[~is_test])
    ]
    stays = np.sort(np.bincount(pd.factorize(patient[~is_test])[0]))
    leaf = int(stays[1 - SMALL_CELL :].sum()) + 1  # rows that fewer patients cannot fill
    rule = bedside_rule(table, labels, is_test, k, seed, leaf)
    return forest(summaries, labels, is_test, features, k, seed), rule


def start_recognition(context: Context) -> Callable[[], Part]:
    """The slowest analysis, so a worker does it. Returns the function that waits for its part."""
    study, seed = context.clustering.study, context.settings.seed
    rows = np.concatenate([sample(r, MAX_FOREST, seed) for r in (study.development, study.test)])
    given = study.cohort.X[rows], context.clustering.labels[rows], study.split[rows] == "test"
    task = partial(
        recognise, *given, study.cohort.patient[rows], context.cohort.features, context.k, seed
    )
    results = run_tasks([task], 1, context.workers, "")
    return lambda: _part(context, *list(results).pop())


def _part(context: Context, found: Recognition, rule: Rule) -> Part:
    with_units = {
        form.format(lab): form.format(full)
        for form in RULE_NAMES.values()
        for lab, full in context.with_units.items()
    }
    context.outputs.table("tables/forest_scores.csv", found.scores)
    context.outputs.table("tables/bedside_rule.csv", rule.leaves)
    context.outputs.record["agreement"] = {"forest": found.accuracy, "rule": rule.accuracy}

    strength = found.shap.assign(mean_absolute_shap=found.shap["shap"].abs())
    strength = (
        strength.groupby(["group", "summary"], sort=False)["mean_absolute_shap"]
        .mean()
        .reset_index()
    )
    patients = {"patients": ("Test patients", ",")}
    scores = (
        {"group": ("Group", "")}
        | patients
        | {
            "auroc": ("AUROC", ".3f"),
            "sensitivity": ("Sensitivity", ".0%"),
            "precision": ("Precision", ".0%"),
        }
    )
    lines = (
        {"conditions": ("If", ""), "group": ("Then", "")}
        | patients
        | {"agreement": ("Agreement", ".0%")}
    )
    fills = ", ".join(f"{with_units[lab]} {number(value)}" for lab, value in rule.fills.items())
    missed = [name for name in found.scores["group"] if name not in set(rule.leaves["group"])]
    return [
        "A random forest on each measurement's mean, first, last, lowest and highest value, its "
        f"change and its spread, fitted on development patients, gives {found.accuracy:.0%} of "
        f"{found.scores['patients'].sum():,} test patients their group.",
        numbers_table(
            found.scores,
            scores,
            "The random forest on test patients",
            "Each group against the rest.",
        ),
        Picture.of(
            Drawing("shap", plot_shap, found.shap, summary=strength),
            "SHAP values: what the forest recognises each group by, test patients",
            "A dot is a patient. Dots right of the line pushed the forest towards that group. "
            "This explains the grouping, not the causes of the outcome.",
        ),
        f"A short rule on {counted(len(rule.fills), 'value')} agrees with the full model for "
        f"{rule.accuracy:.0%} of test patients (kappa {number(rule.kappa)})."
        + (f" It never gives {', '.join(missed)}." if missed else ""),
        numbers_table(
            rule.leaves,
            lines,
            "A short rule for the groups",
            "A measurement's name alone is its mean in the window, its change is that of a "
            "straight line from the first step to the last, and its spread is its standard "
            f"deviation. Where one is unknown, use: {fills}.",
            2,
        ),
    ]


def plot_shap(table: pd.DataFrame) -> Figure:
    figure, grid = panels(table["group"].nunique(), 1.6, most_columns=2)
    colours, rng = colormaps["viridis"].with_extremes(bad="#cccccc"), np.random.default_rng(0)
    for axes, (name, rows) in zip(grid, table.groupby("group", sort=False), strict=True):
        row, summaries = pd.factorize(rows["summary"])
        height = row + rng.uniform(-0.28, 0.28, len(row))
        axes.scatter(
            rows["shap"], height, 4, colours(rows["rank"].to_numpy(float)), lw=0, rasterized=True
        )
        axes.axvline(0, c=GREY, lw=0.6, zorder=0)
        names = [
            f"{shorten(lab, 20)}, {kind}" for lab, kind in (s.rsplit(", ", 1) for s in summaries)
        ]
        axes.set(
            yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5), title=name
        )
        axes.locator_params("x", nbins=4)
    bar = figure.colorbar(
        ScalarMappable(cmap=colours),
        ax=grid,
        shrink=0.6,
        aspect=30,
        label="The patient's value (grey: unmeasured)",
    )
    bar.set_ticks([0, 1], labels=["low", "high"])
    figure.supxlabel("SHAP value: change in the forest's probability of the group")
    return figure
