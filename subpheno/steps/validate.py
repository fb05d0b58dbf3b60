"""Step 03: are the groups real, stable and useful?"""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.baselines import compare_baselines, plot_baselines
from subpheno.analysis.validity import (
    audit,
    find_gaps,
    plot_audit,
    plot_gaps,
    plot_stability,
    refit_halves,
    sentences,
    stability,
)
from subpheno.data import SYNTHETIC
from subpheno.errors import TooFew
from subpheno.parallel import within_memory
from subpheno.report.style import Drawing, draw
from subpheno.report.words import wrapped
from subpheno.sampling import MAX_JUDGED, derive_seed, sample
from subpheno.settings import ValidateSettings
from subpheno.store.code import read_loader
from subpheno.store.files import digest
from subpheno.store.results import (
    INTERPRETATION,
    VALIDATION,
    Clustering,
    publishing,
    read_clustering,
    read_model_settings,
    running,
)

log = logging.getLogger(__name__)


@running("03")
def validate(settings: ValidateSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    study, k, seed = clustering.study, clustering.k, settings.seed
    development, test = (sample(r, MAX_JUDGED, seed) for r in (study.development, study.test))
    stable = _stability(clustering, test, settings)

    rows = np.r_[development, test]
    is_test, labels, X = study.split[rows] == "test", clustering.labels[rows], study.cohort.X[rows]
    gaps = find_gaps(X, labels, is_test, k, study.cohort.patient[rows])
    baselines, added = compare_baselines(clustering, rows, seed)
    audited = audit(X, study.y[rows], study.cohort.table.iloc[rows], labels)
    findings = {
        "verdict": gaps.verdict,
        "refit_ari": stable.get("ari"),
        "k": k,
        "islands": gaps.islands,
        "gaps_by_flags": [study.cohort.features[f] for f in gaps.by_flags],
        "development_patients": len(development),
        "test_patients": len(test),
        "stability": stable,
        "baselines": baselines.to_dict("records"),
        "added_value": added,
        "audit": audited.to_dict("records"),
        "settings": {"resamples": settings.resamples, "seed": seed},
        "inputs": clustering.validation_inputs,
    }
    drawings = [
        Drawing("gaps", plot_gaps, gaps.histograms, {"k": k}),
        Drawing("baselines", plot_baselines, baselines),
        Drawing("audit", plot_audit, audited),
    ]
    synthetic = study.cohort.description.synthetic
    with publishing(VALIDATION, synthetic, outdates=(INTERPRETATION,)) as outputs:
        outputs.record |= findings | {"id": digest(findings["inputs"], findings["settings"])}
        outputs.table("tables/gap_tests.csv", gaps.pairs)
        if added:
            outputs.table("tables/added_value.csv", pd.DataFrame(added))
        if "reruns" in stable:
            outputs.table("tables/reruns.csv", pd.DataFrame(stable["reruns"]))
            drawings.append(Drawing("stability", plot_stability, pd.DataFrame(stable["groups"])))
        draw(outputs, drawings, within_memory(settings.workers, len(study.y)))

    log.info(f"k = {k}, judged on {len(test):,} test patients." + f" {SYNTHETIC}." * synthetic)
    for line in sentences(findings):
        log.info(wrapped(line))
    if clustering.record["foreign"]:
        log.info("- Other software made representations, and may have seen the test patients.")
    log.info(f"Wrote {VALIDATION}.")


def _stability(
    clustering: Clustering, test: np.ndarray, settings: ValidateSettings
) -> dict[str, Any]:
    if clustering.record["foreign"]:
        return {"skipped": "representations from other software cannot be retrained"}
    if not settings.resamples:
        return {"skipped": "--resamples is 0"}
    k, workers = clustering.k, within_memory(settings.workers, len(clustering.labels))
    model = read_model_settings(clustering, settings.edits)
    model.set_params(n_clusters=k, k_min=k, k_max=k, cuda=settings.cuda, **asdict(workers))
    seeds = [derive_seed(settings.seed, i, 1) for i in range(settings.resamples)]
    try:
        refits = [refit_halves(model, clustering.study, test, seed) for seed in seeds]
    except TooFew:
        return {"skipped": "half of the development patients are too few for a refit"}
    return stability(clustering.labels[test], refits, k)
