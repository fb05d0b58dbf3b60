"""Step 03: are the groups real, stable and useful?"""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from subpheno.analysis.validation.audit import (
    audit,
    audit_sentence,
    local_features,
    plot_audit,
    site_features,
)
from subpheno.analysis.validation.baselines import (
    baseline_sentences,
    compare_baselines,
    measure_names,
    plot_baselines,
)
from subpheno.analysis.validation.gaps import find_gaps, plot_gaps, verdict
from subpheno.analysis.validation.refits import (
    Refits,
    Refitted,
    plot_stability,
    sites_sentence,
    skipped,
    smaller,
    stability_sentence,
)
from subpheno.data import SYNTHETIC
from subpheno.method.ensemble import within_gpus
from subpheno.parallel import run_tasks, within_memory
from subpheno.report import Drawing
from subpheno.report.style import draw
from subpheno.report.terminal import wrapped
from subpheno.sampling import MAX_EVALUATED, sample
from subpheno.settings import ValidateSettings
from subpheno.store.clustering import Clustering, read_clustering, read_model_settings
from subpheno.store.code import read_loader
from subpheno.store.files import digest
from subpheno.store.pickles import write_pickle
from subpheno.store.results import (
    INTERPRETATION,
    REFIT_LABELS,
    REPORT,
    VALIDATION,
    publishing,
    running,
)

log = logging.getLogger(__name__)


@running("03")
@threadpool_limits.wrap(limits=1)  # the workers have the other cores
def validate(settings: ValidateSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    study, k, seed = clustering.study, clustering.k, settings.seed
    development, test = (sample(r, MAX_EVALUATED, seed) for r in (study.development, study.test))
    rows, cohort = np.r_[development, test], study.cohort
    is_test, labels, X = study.split[rows] == "test", clustering.labels[rows], cohort.X[rows]
    table = cohort.table.iloc[rows]

    refits = _start_refits(clustering, rows, settings)
    gaps = find_gaps(X, labels, is_test, k, cohort.patient[rows])
    baselines, added = compare_baselines(clustering, rows, seed)
    audited = audit(X, study.outcome[rows], table, labels)
    by_site = site_features(X, table["site"], cohort.features) if "site" in table else None
    refitted, refit_labels = refits()
    findings = {
        "verdict": gaps.verdict,
        "refit_ari": refitted["stability"].get("ari"),
        "k": k,
        "islands": gaps.islands,
        "pairs": gaps.pairs["gap"].tolist(),
        "gaps_by_flags": [cohort.features[f] for f in gaps.by_flags],
        "development_patients": len(development),
        "test_patients": len(test),
        **refitted,
        "baselines": baselines.to_dict("records"),
        "added_value": added,
        "audit": audited.to_dict("records"),
        "site_features": [] if by_site is None else local_features(by_site),
        "settings": {"resamples": settings.resamples, "seed": seed},
        "inputs": clustering.validation_inputs,
    }
    drawings = [
        Drawing("gaps", plot_gaps, gaps.histograms, {"k": k}),
        Drawing(
            "baselines",
            plot_baselines,
            baselines,
            {"names": measure_names(findings, study.outcome)},
        ),
        Drawing("audit", plot_audit, audited),
    ]
    stable, synthetic = refitted["stability"], cohort.description.synthetic
    tables = {"gap_tests": gaps.pairs, "added_value": added, "reruns": stable.get("reruns")}
    tables |= {"sites": refitted.get("sites"), "site_features": by_site}
    with publishing(VALIDATION, synthetic, outdates=(REPORT, INTERPRETATION)) as outputs:
        identity = digest(findings["inputs"], findings["settings"], findings.get("refit_members"))
        outputs.record |= findings | {"id": identity}
        for name, content in tables.items():
            if content is not None and len(content):
                outputs.table(f"tables/{name}.csv", pd.DataFrame(content))
        if refit_labels is not None:
            write_pickle(outputs.path(REFIT_LABELS), refit_labels)
            drawings.append(Drawing("stability", plot_stability, pd.DataFrame(stable["groups"])))
        draw(outputs, drawings, within_memory(settings.workers, len(study)))

    log.info(f"k = {k}, judged on {len(test):,} test patients." + f" {SYNTHETIC}." * synthetic)
    lines = [verdict(findings), stability_sentence(findings), sites_sentence(findings)]
    lines += [*baseline_sentences(findings, study.outcome), audit_sentence(findings)]
    for line in filter(None, lines):
        log.info(wrapped(line))
    if clustering.record["foreign"]:
        log.info("- Other software made representations, and may have seen the test patients.")
    log.info(f"Wrote {VALIDATION}.")


def _start_refits(
    clustering: Clustering, rows: np.ndarray, settings: ValidateSettings
) -> Callable[[], Refitted]:
    """Returns the function that waits for them."""
    if clustering.record["foreign"]:
        return partial(skipped, "representations from other software cannot be retrained")
    if not settings.resamples:
        return partial(skipped, "--resamples is 0")
    study, k = clustering.study, clustering.k
    model = read_model_settings(clustering, settings.edits)
    model.set_params(n_clusters=k, k_min=k, k_max=k, cuda=settings.cuda)
    if not settings.all_members:
        model = smaller(model, clustering.view, bool(clustering.record.get("natural_clusters", 1)))
    plan = Refits.plan(model, study, rows, settings.resamples, settings.seed)
    workers = within_memory(settings.workers, len(study))
    workers = within_gpus(workers) if settings.cuda else workers
    return partial(
        plan.findings,
        run_tasks(plan.tasks, len(plan.tasks), workers, "Refitting"),
        clustering.labels,
    )
