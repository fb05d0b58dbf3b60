"""Step 03: are the groups real, stable and useful?"""

import logging
from typing import Any

import numpy as np
import pandas as pd

from subpheno.analysis.audit import audit, audit_sentence, local_features, plot_audit, site_features
from subpheno.analysis.baselines import (
    baseline_sentences,
    compare_baselines,
    measure_names,
    plot_baselines,
)
from subpheno.analysis.refits import (
    Refit,
    halves,
    held_out_sites,
    paired,
    plot_stability,
    site_agreement,
    sites_sentence,
    stability,
    stability_sentence,
)
from subpheno.analysis.validity import find_gaps, plot_gaps, verdict
from subpheno.data import NO_GROUP, SYNTHETIC
from subpheno.parallel import run_tasks, within_memory
from subpheno.report import Drawing
from subpheno.report.style import draw
from subpheno.report.terminal import wrapped
from subpheno.sampling import MAX_JUDGED, derive_seed, sample
from subpheno.settings import ValidateSettings
from subpheno.store.code import read_loader
from subpheno.store.files import digest
from subpheno.store.pickles import write_pickle
from subpheno.store.results import (
    INTERPRETATION,
    REFIT_LABELS,
    REPORT,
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
    rows, cohort = np.r_[development, test], study.cohort
    is_test, labels, X = study.split[rows] == "test", clustering.labels[rows], cohort.X[rows]
    table = cohort.table.iloc[rows]

    refitted, refit_labels = _refits(clustering, rows, settings)
    gaps = find_gaps(X, labels, is_test, k, cohort.patient[rows])
    baselines, added = compare_baselines(clustering, rows, seed)
    audited = audit(X, study.outcome[rows], table, labels)
    by_site = site_features(X, table["site"], cohort.features) if "site" in table else None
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


def _refits(
    clustering: Clustering, rows: np.ndarray, settings: ValidateSettings
) -> tuple[dict[str, Any], np.ndarray | None]:
    """The findings, and [refits, N] labels from the fits on halves, numbered as the study's."""
    if clustering.record["foreign"]:
        return {
            "stability": {"skipped": "representations from other software cannot be retrained"}
        }, None
    if not settings.resamples:
        return {"stability": {"skipped": "--resamples is 0"}}, None
    study, k, reference = clustering.study, clustering.k, clustering.labels[rows]
    model = read_model_settings(clustering, settings.edits)
    model.set_params(n_clusters=k, k_min=k, k_max=k, cuda=settings.cuda)
    seeds = [derive_seed(settings.seed, i, 1) for i in range(settings.resamples)]
    masks = [mask for seed in seeds for mask in halves(study, rows, seed)]
    site = study.cohort.table.iloc[rows].reindex(columns=["site"])["site"]
    is_test, held = study.split[rows] == "test", held_out_sites(site, study.cohort.patient[rows])
    tasks = [
        Refit.of(model, study, rows, among, derive_seed(settings.seed, i, 4))
        for i, among in enumerate([*masks, *(rest & ~is_test for _, rest in held)])
    ]
    workers = within_memory(settings.workers, len(study))
    found: list[Any] = list(run_tasks(tasks, len(tasks), workers, "Refitting"))
    halved, without = found[: len(masks)], found[len(masks) :]
    if any(labels is None for labels in halved):
        return {
            "stability": {"skipped": "half of the development patients are too few for a refit"}
        }, None
    pairs = [(a[is_test], b[is_test]) for a, b in zip(halved[::2], halved[1::2], strict=True)]
    everyone = np.full((len(halved), len(study)), NO_GROUP, np.int8)
    everyone[:, rows] = [paired(labels, reference, k)[labels] for labels in halved]
    return {
        "stability": stability(reference[is_test], pairs, k),
        "refit_members": len(model.hidden_dims or ()),
        "sites": [
            row
            for (names, _), labels in zip(held, without, strict=True)
            if labels is not None
            for row in site_agreement(site, names, reference, labels)
        ],
    }, everyone
