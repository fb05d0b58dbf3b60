"""Predictive analyses: can the groups be recognised without the networks?"""

import numpy as np
import pandas as pd

from subpheno.figures import predictive as plots
from subpheno.preprocess import patient_means
from subpheno.report import tables
from subpheno.report.words import number
from subpheno.schema.data import sample
from subpheno.statistics.recognition import bedside_rule, forest
from subpheno.steps.drawing import Drawing
from subpheno.steps.interpret.context import Captioned, Context, Part

MAX_PATIENTS = 10_000  # to fit on, and to score on: more are sampled


def predictive(context: Context) -> Part:
    study, k, seed = context.clustering.study, context.k, context.settings.seed
    rows = np.concatenate([sample(r, MAX_PATIENTS, seed) for r in (study.development, study.test)])
    X, labels, is_test = (
        context.cohort.X[rows],
        context.clustering.labels[rows],
        study.split[rows] == "test",
    )
    found = forest(X, labels, is_test, context.cohort.features, k, seed)
    means = pd.DataFrame(patient_means(X), columns=context.cohort.features)
    rule = bedside_rule(means, labels, is_test, k, seed)
    context.outputs.table("tables/forest_scores.csv", found.scores)
    context.outputs.table("tables/bedside_rule.csv", rule.leaves)
    context.outputs.record["agreement"] = {"forest": found.accuracy, "rule": rule.accuracy}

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
    fills = ", ".join(
        f"{context.with_units[lab]} {number(value)}" for lab, value in rule.fills.items()
    )
    missed = [name for name in found.scores["group"] if name not in set(rule.leaves["group"])]
    return [
        f"A random forest on each lab's mean, first, last, lowest and highest value, fitted on "
        f"development patients, gives {found.accuracy:.0%} of {is_test.sum():,} test patients "
        "their group.",
        tables.numbers(
            found.scores, scores, "The forest on test patients: each group against the rest."
        ),
        Captioned(
            Drawing("shap", plots.shap, found.shap),
            "A dot is a patient. Dots right of the line pushed the forest towards that group. "
            "This explains the grouping, not the causes of the outcome.",
        ),
        f"A short rule on {len(rule.fills)} labs agrees with the full model for "
        f"{rule.accuracy:.0%} of test patients (kappa {number(rule.kappa)})."
        + (f" It never gives {', '.join(missed)}." if missed else ""),
        tables.numbers(
            rule.leaves,
            lines,
            "The rule, on a patient's mean values in the window. For a lab that was not "
            f"measured, use: {fills}.",
            2,
        ),
    ]
