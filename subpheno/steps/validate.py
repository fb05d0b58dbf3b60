"""Step 03: are the groups real, stable and useful?"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from subpheno.analysis.validation.audit import (
    audit,
    audit_sentence,
    plot_audit,
    site_dependent_features,
    variance_explained_by_site,
)
from subpheno.analysis.validation.baselines import (
    baseline_sentences,
    compare_baselines,
    measure_names,
    plot_baselines,
)
from subpheno.analysis.validation.gaps import plot_gaps
from subpheno.analysis.validation.member_halves import has_member_halves, strata_ari_from_members
from subpheno.analysis.validation.refits import (
    RefitPlan,
    RefitResults,
    reduced_ensemble,
    same_kind,
    skipped_refits,
)
from subpheno.analysis.validation.stability import (
    plot_stability,
    sites_sentence,
    stability_sentence,
)
from subpheno.analysis.validation.verdict import explain_verdict, find_structure, reconciliation
from subpheno.data import SYNTHETIC
from subpheno.method.ensemble import limit_to_gpus
from subpheno.method.solution import STRATA
from subpheno.parallel import run_tasks, within_memory
from subpheno.parameters import TRAJECTORY
from subpheno.report import Drawing
from subpheno.report.style import draw
from subpheno.report.terminal import wrapped
from subpheno.sampling import MAX_EVALUATED, sample
from subpheno.settings.analysis import ValidateSettings
from subpheno.store.clustering import Clustering, read_clustering, unfitted_estimator
from subpheno.store.code import read_loader
from subpheno.store.files import digest
from subpheno.store.pickles import write_pickle
from subpheno.store.provenance import NAMES
from subpheno.store.results import (
    INTERPRETATION,
    REFIT_LABELS,
    REPORT,
    VALIDATION,
    publishing,
    running,
)
from subpheno.summaries import varying_features

log = logging.getLogger(__name__)


@running("03")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def validate(settings: ValidateSettings) -> None:
    """Test the groups on test patients, refit the method, and compare it with simpler groupings."""
    clustering = read_clustering(read_loader(settings.edits))
    study = clustering.study
    cohort = study.cohort
    k = clustering.k
    development = sample(study.development, MAX_EVALUATED, settings.seed)
    test = sample(study.test, MAX_EVALUATED, settings.seed)
    rows = np.concatenate([development, test])
    X = cohort.X[rows]
    labels = clustering.labels[rows]
    covariates = cohort.table.iloc[rows]

    wait_for_refits = _start_refits(clustering, rows, test, settings)
    kind = clustering.record["kind"]
    shape_only = clustering.views == [TRAJECTORY]
    is_test = study.split[rows] == "test"
    structure = find_structure(X, labels, is_test, k, cohort.patient[rows], kind, shape_only)
    gaps = structure.gaps
    baselines, added_value = compare_baselines(clustering, rows, settings.seed)
    audit_table = audit(X, study.outcome[rows], covariates, labels)
    by_site = pd.DataFrame()
    if "site" in covariates:
        by_site = variance_explained_by_site(X, covariates["site"], cohort.features)
        by_site = by_site[varying_features(X, cohort.patient[rows])]
    refit_findings, refit_labels = wait_for_refits()
    stability = refit_findings["stability"]

    findings = {
        "verdict": structure.verdict,
        "kind": kind,
        "refit_ari": stability.get("ari"),
        "k": k,
        "islands": structure.distinct,
        "class_tests": structure.class_tests.to_dict("records"),
        "pairs": gaps.pairs["gap"].tolist(),
        "gaps_by_flags": [cohort.features[f] for f in gaps.separating_items],
        "development_patients": len(development),
        "test_patients": len(test),
        **refit_findings,
        "baselines": baselines.to_dict("records"),
        "added_value": added_value,
        "audit": audit_table.to_dict("records"),
        "site_features": site_dependent_features(by_site) if len(by_site) else [],
        "settings": {"resamples": settings.resamples, "seed": settings.seed},
    }
    findings["depends_on"] = clustering.validation_inputs
    if not (findings["gaps_by_flags"] or findings["site_features"]):  # They name no feature.
        del findings["depends_on"][NAMES]
    tables = {
        "gap_tests": gaps.pairs,
        "class_tests": structure.class_tests,
        "added_value": added_value,
        "reruns": stability.get("reruns", []),
        "sites": findings["sites"],
        "site_features": by_site,
    }
    measures = measure_names(findings, study.outcome)
    drawings = [
        Drawing("gaps", plot_gaps, gaps.histograms, {"k": k}),
        Drawing("baselines", plot_baselines, baselines, {"names": measures}),
        Drawing("audit", plot_audit, audit_table),
    ]
    outdated = (REPORT, INTERPRETATION)
    with publishing(VALIDATION, cohort.description.synthetic, outdated) as outputs:
        outputs.record |= findings
        outputs.record["id"] = digest(
            findings["depends_on"], findings["settings"], findings["refit_members"]
        )
        for name, content in tables.items():
            if len(content):
                outputs.table(f"tables/{name}.csv", pd.DataFrame(content))
        if refit_labels is not None:
            write_pickle(outputs.path(REFIT_LABELS), refit_labels)
            drawings.append(Drawing("stability", plot_stability, pd.DataFrame(stability["groups"])))
        draw(outputs, drawings, within_memory(settings.workers, len(study)))
    _log_findings(findings, clustering)


def _start_refits(
    clustering: Clustering, rows: np.ndarray, test: np.ndarray, settings: ValidateSettings
) -> Callable[[], RefitResults]:
    """Hand the refits to the workers, and return the function that waits for them."""
    if clustering.record["foreign"]:
        return partial(skipped_refits, "representations from other software cannot be retrained")
    if settings.resamples == 0:
        return partial(skipped_refits, "--resamples is 0")
    model = unfitted_estimator(clustering, settings.edits).set_params(cuda=settings.cuda)

    def plan_refits(answer: dict[str, Any]) -> RefitPlan:
        k = answer["k"]
        kind = same_kind(answer["kind"], answer["from_mixtures"])
        refit = clone(model).set_params(n_clusters=k, k_min=k, k_max=k, kind=kind)
        if not (settings.all_members or answer["from_mixtures"]):
            refit = reduced_ensemble(refit, answer["votes_from"]["views"])
        return RefitPlan.of(refit, clustering.study, rows, settings.resamples, settings.seed)

    plan = plan_refits(clustering.record)
    # The alternative is shown only for comparison, so it is refitted in the quickest way.
    other = clustering.record["other"]
    reuses_members = other and other["kind"] == STRATA and has_member_halves(clustering)
    other_tasks = []
    if other and not reuses_members:
        other_tasks = plan_refits(other).half_tasks[:2]
    workers = within_memory(settings.workers, len(clustering.study))
    if settings.cuda:
        workers = limit_to_gpus(workers)
    pending = run_tasks([*plan.tasks, *other_tasks], workers, "Refitting")
    other_ari = strata_ari_from_members(clustering, other["k"], test) if reuses_members else None

    def wait() -> RefitResults:
        results = list(pending)
        findings, labels = plan.findings(results[: len(plan.tasks)], clustering.labels)
        findings["other_refit_ari"] = other_ari
        if other_tasks:
            findings["other_refit_ari"] = plan.refit_ari(results[len(plan.tasks) :])
        return findings, labels

    return wait


def _log_findings(findings: dict[str, Any], clustering: Clustering) -> None:
    heading = (
        f"The {findings['k']} groups were assessed in {findings['test_patients']:,} test patients."
    )
    if clustering.study.cohort.description.synthetic:
        heading += f" {SYNTHETIC}."
    log.info(heading)
    sentences = [
        explain_verdict(findings),
        reconciliation(findings, findings["kind"]),
        stability_sentence(findings),
        sites_sentence(findings),
        *baseline_sentences(findings, clustering.study.outcome),
        audit_sentence(findings),
    ]
    if clustering.record["foreign"]:
        sentences.append(
            "Other software made some representations, and may have been trained on test patients."
        )
    for sentence in sentences:
        if sentence:
            log.info(wrapped(sentence))
    log.info(f"Wrote {VALIDATION}.")
