"""Step 03: are the groups real, stable and useful?"""

import logging
import textwrap
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subpheno.figures import validation as plots
from subpheno.preprocess import Scaler, patient_means
from subpheno.report.findings import sentences
from subpheno.schema.data import sample
from subpheno.schema.settings import ValidateSettings
from subpheno.statistics.discrimination import resampling_weights
from subpheno.steps.drawing import Drawing, draw
from subpheno.steps.parallel import sparing
from subpheno.steps.retrain import retrain, same_network
from subpheno.store.code import read_loader
from subpheno.store.files import digest
from subpheno.store.outputs import SYNTHETIC, publishing
from subpheno.store.results import INTERPRETATION, VALIDATION, Clustering, read_clustering
from subpheno.validation import quality, stability
from subpheno.validation.audit import audit
from subpheno.validation.gaps import find_gaps

log = logging.getLogger(__name__)
MAX_PATIENTS = 20_000  # development patients, and test patients: more are sampled


def validate(settings: ValidateSettings) -> None:
    clustering = read_clustering(read_loader(settings.edits))
    study, k = clustering.study, clustering.k
    settings = replace(settings, workers=sparing(settings.workers, len(study.y)))
    development, test = (
        sample(r, MAX_PATIENTS, settings.seed) for r in (study.development, study.test)
    )
    retrained, drawings = _stability(clustering, test, settings)

    rows = np.r_[development, test]
    is_test, labels, X = study.split[rows] == "test", clustering.labels[rows], study.cohort.X[rows]
    inputs = Scaler.fit(X[study.split[rows] == "train"]).transform(X).reshape(len(X), -1)
    gaps = find_gaps(inputs[~is_test], labels[~is_test], inputs[is_test], labels[is_test], k)
    baselines, added = _usefulness(clustering, rows, inputs, settings.seed)
    audited = audit(X, study.y[rows], study.cohort.table.iloc[rows], labels)
    drawings += [
        Drawing("gaps", plots.gaps, gaps.histograms, {"k": k}),
        Drawing("baselines", plots.baselines, baselines),
        Drawing("audit", plots.audit, audited),
    ]
    findings = {
        "verdict": gaps.verdict,
        "k": k,
        "islands": gaps.islands,
        "development_patients": len(development),
        "test_patients": len(test),
        "stability": retrained,
        "baselines": baselines.to_dict("records"),
        "added_value": added,
        "audit": audited.to_dict("records"),
        "settings": {"resamples": settings.resamples, "seed": settings.seed},
        "inputs": clustering.validation_inputs,
    }
    synthetic = study.cohort.description.synthetic
    with publishing(VALIDATION, synthetic, outdates=(INTERPRETATION,)) as outputs:
        outputs.record |= findings | {"id": digest(findings["inputs"], findings["settings"])}
        outputs.table("tables/gap_tests.csv", gaps.pairs)
        if added:
            outputs.table("tables/added_value.csv", pd.DataFrame(added))
        if "reruns" in retrained:
            outputs.table("tables/reruns.csv", pd.DataFrame(retrained["reruns"]))
        draw(outputs, drawings, settings.workers)

    log.info(
        f"k = {k}, judged on {len(test):,} test patients." + (f" {SYNTHETIC}." if synthetic else "")
    )
    for line in sentences(findings):
        log.info(textwrap.fill(line, 100, initial_indent="- ", subsequent_indent="  "))
    if clustering.record["foreign"]:
        log.info("- Other software made representations, and may have seen the test patients.")
    log.info(f"Wrote {VALIDATION}.")


def _stability(
    clustering: Clustering, test: np.ndarray, settings: ValidateSettings
) -> tuple[dict[str, Any], list[Drawing]]:
    if clustering.record["foreign"]:
        return {"skipped": "representations from other software cannot be retrained"}, []
    if not settings.resamples:
        return {"skipped": "--resamples is 0"}, []
    build, labels = same_network(clustering, settings), clustering.labels[test]
    reruns = [retrain(clustering, test, i, settings, build) for i in range(settings.resamples)]
    scores, groups = (
        stability.agreement(labels, reruns),
        stability.group_stability(labels, reruns, clustering.k),
    )
    findings = {
        "ari": scores["ari"].mean(),
        "nmi": scores["nmi"].mean(),
        "reruns": scores.to_dict("records"),
        "groups": groups.to_dict("records"),
    }
    return findings, [Drawing("stability", plots.stability, groups)]


def _usefulness(
    clustering: Clustering, rows: np.ndarray, inputs: np.ndarray, seed: int
) -> tuple[pd.DataFrame, list[dict[str, object]]]:
    study, k, labels = clustering.study, clustering.k, clustering.labels[rows]
    cohort, y, is_test = study.cohort, study.y[rows], study.split[rows] == "test"
    weights = resampling_weights(cohort.patient[rows[is_test]], seed)
    judge = quality.Judge(y, is_test, patient_means(cohort.X[rows]), weights)
    risk = quality.quantile_groups(
        quality.boosted_risk(cohort.X[rows], y, is_test, seed), is_test, k
    )
    middle = clustering.members[len(clustering.members) // 2]
    alone = quality.plain_kmeans(middle.representation(study)[rows], is_test, k, seed)
    baselines = [
        judge.row("Subphenotypes", labels),
        judge.row("Plain K-means", quality.plain_kmeans(inputs, is_test, k, seed)),
        judge.row("Quantiles of boosted risk", risk, score=risk.astype(float)),
        judge.row(f"One representation (n = {middle.n})", alone),
    ]
    known, table = {}, cohort.table.iloc[rows]
    if "kdigo_stage" in table:
        stage = table["kdigo_stage"].fillna(-1).to_numpy(int)
        baselines.append(judge.row("KDIGO stage", stage))
        known["KDIGO stage"] = np.where(stage[:, None] < 0, np.nan, np.eye(4)[stage])
    if "severity" in table:
        name, score = cohort.description.severity or "severity", table["severity"].to_numpy(float)
        baselines.append(
            judge.row(f"Quantiles of {name}", quality.quantile_groups(score, ~is_test, k))
        )
        known[name] = score[:, None]
    if len(known) == 2:
        known[" and ".join(known)] = np.column_stack(list(known.values()))
    added = (judge.added(name, base, labels) for name, base in known.items())
    return pd.DataFrame(baselines), [row for row in added if row]
