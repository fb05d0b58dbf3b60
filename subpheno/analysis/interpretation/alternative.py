"""The other answer beside the chosen one, and the fit of the mixtures at each k.

Step 02 gets one answer from the networks and one from the mixtures. Classes tend to be more
reproducible, and strata to separate outcomes better, so readers should see both.
"""

import numpy as np
import pandas as pd

from subpheno.analysis.context import Context
from subpheno.choice import KIND_NAMES
from subpheno.data import group_names
from subpheno.method.solution import CLASSES, MIN_JACCARD, STRATA
from subpheno.outcome_wording import wording_of
from subpheno.outcomes import group_table
from subpheno.partitions import contingency_table
from subpheno.report import Part, Table
from subpheno.sampling import MAX_EVALUATED, bootstrap_interval, bootstrap_weights, sample
from subpheno.store.clustering import read_other_labels
from subpheno.words import format_interval, format_p_value, is_finite, sentence_case

NOT_MEASURED = "not measured"


def alternative_part(context: Context) -> Part:
    """Compare the two answers in size, reproducibility and outcome, and cross-tabulate them."""
    record = context.clustering.record
    other = record["other"]
    if other is None:
        return []
    labels = read_other_labels(context.clustering)
    names = [f"A{label + 1}" for label in range(other["k"])]
    return [
        _introduction(other),
        _comparison_table(context, labels),
        _cross_table(context, labels, names),
    ]


def mixture_fit_part(context: Context) -> Part:
    """Tabulate the statistics by which latent class models are usually compared."""
    rows = context.clustering.record["mixtures"]
    if not rows:
        return []
    table = pd.DataFrame(rows)
    context.outputs.table("tables/mixture_fit.csv", table)
    formats = {
        "k": ("k", "d"),
        "log_likelihood": ("Log-likelihood", ",.0f"),
        "bic": ("BIC", ",.0f"),
        "entropy": ("Entropy", ".2f"),
        "smallest_share": ("Smallest class", ".1%"),
        "min_jaccard": ("Lowest Jaccard index", ".2f"),
        "min_statistic": ("Least distinct pair", ".1f"),
    }
    cells = {
        heading: [format(row[name], form) if is_finite(row[name]) else "" for row in rows]
        for name, (heading, form) in formats.items()
    }
    cells["Confirmed"] = ["yes" if row["confirmed"] else "no" for row in rows]
    cells["Confirmed"][0] = ""  # there is nothing to confirm about one class
    caption = (
        "The log-likelihood and the Bayesian information criterion (BIC) are those of the leading "
        "principal components, averaged over the imputations. An entropy of 1 means that every "
        "patient's class is certain. The Jaccard index compares the consensus classes with those "
        "of each mixture, and is the median over the mixtures. "
        f"Where it is at least {MIN_JACCARD:g}, each pair of classes was tested in held-out "
        "patients, and twice the log-likelihood ratio of two classes against one is shown for the "
        "least distinct pair. BIC was not used to choose the number of classes (k), because it "
        "also rewards classes that only describe skewness."
    )
    title = "Fit of the latent class models in development patients"
    return [Table(pd.DataFrame(cells), title, caption, name="mixture_fit")]


def _introduction(other: dict) -> str:
    answer = f"{other['k']} {KIND_NAMES[other['kind']]}"
    if other["kind"] == STRATA:
        return (
            "The neural networks found no gap between groups. For comparison, they divided the "
            f"patients into {answer}."
        )
    if not other["from_mixtures"]:
        return f"The neural networks alone would have given {answer}."
    if other["kind"] == CLASSES and not other["supported"]:
        return (
            f"The most reproducible latent class model had {other['k']} classes. No number of "
            "classes was both reproducible and confirmed in held-out patients, so these classes "
            "are shown only for comparison."
        )
    return f"A latent class model gave {answer}, which were confirmed in held-out patients."


def _comparison_table(context: Context, other_labels: np.ndarray) -> Table:
    record = context.clustering.record
    findings = context.findings or {"refit_ari": None, "other_refit_ari": None}
    outcome = context.clustering.study.outcome
    answers = (
        ("Reported", record["kind"], context.k, context.clustering.labels, findings["refit_ari"]),
        (
            "Alternative",
            record["other"]["kind"],
            record["other"]["k"],
            other_labels,
            findings["other_refit_ari"],
        ),
    )
    columns = {}
    for role, kind, k, labels, refit_ari in answers:
        sizes = np.bincount(labels[labels >= 0], minlength=k)
        column = {
            "Number of groups": str(k),
            "Share of patients in each": ", ".join(f"{n / sizes.sum():.0%}" for n in sizes),
            "Reproducibility (adjusted Rand index)": f"{refit_ari:.2f}"
            if is_finite(refit_ari)
            else NOT_MEASURED,
        }
        if outcome.present:
            column |= _outcome_rows(context, labels, k)
        columns[f"{role}\n{KIND_NAMES[kind]}"] = column
    caption = (
        "The adjusted Rand index compares the groups that fits to two halves of the development "
        "set give the test patients. It is 1 for perfect agreement and 0 for that due to chance."
    )
    cells = pd.DataFrame(columns).reset_index(names="")
    return Table(
        cells, "Comparison of the reported groups with the alternative", caption, name="alternative"
    )


def _outcome_rows(context: Context, labels: np.ndarray, k: int) -> dict[str, str]:
    """In test patients, whose outcomes neither answer has seen."""
    study = context.clustering.study
    wording = wording_of(study.outcome)
    development = study.development[labels[study.development] >= 0]
    test = sample(study.test[labels[study.test] >= 0], MAX_EVALUATED, context.settings.seed)
    scores = study.outcome[development].risk_ranks(labels[development], k)
    weights = bootstrap_weights(study.cohort.unit[test], context.settings.seed)
    concordance = study.outcome[test].weighted_concordance(scores[labels[test]], weights)
    comparison = study.outcome[test].comparisons(labels[test], study.cohort.patient[test])[0]
    return {
        f"{wording.measure} in test patients (95% CI)": format_interval(
            *bootstrap_interval(concordance)
        ),
        f"{sentence_case(comparison.test)} in test patients": format_p_value(comparison.p),
    }


def _cross_table(context: Context, labels: np.ndarray, names: list[str]) -> Table:
    """A row for each alternative group, with its outcome and its patients by chosen group."""
    clustering = context.clustering
    study = clustering.study
    k = len(names)
    counts = contingency_table(labels, clustering.labels, max(k, context.k))[:k, : context.k]
    has_fair_labels = clustering.record["other"]["out_of_bag"] and context.reports_all_outcomes
    rows = np.flatnonzero(labels >= 0) if has_fair_labels else study.test[labels[study.test] >= 0]
    groups = group_table(labels, study.outcome, rows, k, study.cohort.patient).assign(group=names)
    by_chosen = pd.DataFrame(counts, columns=group_names(context.k))
    context.outputs.table("tables/alternative.csv", groups.join(by_chosen))

    cells = {"Alternative group": names}
    cells["Patients"] = [f"{row.size:,.0f}\n{row.share:.0%}" for row in groups.itertuples()]
    for name, column in by_chosen.items():
        cells[f"In {name}"] = [f"{count:,}" for count in column]
    if study.outcome.present:
        wording = wording_of(study.outcome)
        population = "all patients" if has_fair_labels else "test patients"
        outcomes = ["\n".join(wording.cell(row)) for row in groups.itertuples()]
        cells[f"{wording.heading}\n{population}"] = outcomes
    caption = (
        "The alternative groups, A1 and so on, are numbered in the same way as the reported ones."
    )
    n_labelled = counts.sum()
    if n_labelled < study.cohort.measured.sum():
        caption += f" They were given to a random sample of {n_labelled:,} patients."
    return Table(
        pd.DataFrame(cells), "Cross-tabulation of the alternative and the reported groups", caption
    )
