"""The methods paragraph, filled from the records of the steps that ran."""

from typing import Any

import numpy as np

from subpheno.data import Study
from subpheno.method.votes import COMMON, OWN, WHITENED, WHITENED_AXES


def methods(
    study: Study,
    clustering: dict[str, Any],
    members: dict[int, dict[str, Any] | None],
    findings: dict[str, Any] | None,
) -> list[str]:
    parts = [_data(study), _networks(members), _consensus(clustering), _validation(findings)]
    versions = ", ".join(f"{name} {version}" for name, version in clustering["versions"].items())
    return [
        " ".join(part for part in parts if part),
        "The method follows Tan et al., Fine-grained subphenotypes in acute kidney injury "
        "populations based on deep clustering, International Journal of Medical Informatics, 2024. "
        f"Software: {versions}.",
    ]


def _data(study: Study) -> str:
    about, (n, steps, features) = study.cohort.description, study.cohort.X.shape
    width = f" of {about.bin_hours:g} h" if about.bin_hours else ""
    sizes = len(study.development), len(study.test)
    empty = (
        f" {n - sum(sizes):,} more had no measurement and got no group." if n > sum(sizes) else ""
    )
    return (
        f"We studied {sum(sizes):,} patients{' from ' + about.source if about.source else ''}, "
        f"each described by {features} features over {steps} time steps{width}, of which "
        f"{np.isnan(study.cohort.X).mean():.0%} of cells were unmeasured.{empty} They were split "
        f"by patient into {sizes[0]:,} for development and {sizes[1]:,} for testing."
    )


def _networks(members: dict[int, dict[str, Any] | None]) -> str:
    ours = {n: record for n, record in members.items() if record}
    foreign = (
        f"{len(members) - len(ours)} representations came from other software."
        if len(ours) < len(members)
        else ""
    )
    if not ours:
        return foreign
    record, dims = next(iter(ours.values())), list(ours)
    t = record["training"]
    listed = (
        f"{dims[0]} to {dims[-1]}"
        if len(dims) == dims[-1] - dims[0] + 1 > 2
        else ", ".join(map(str, dims))
    )
    network = (
        "autoencoders of a custom architecture"
        if record["model"]
        else f"{t['n_layers']}-layer Bi-LSTM autoencoders"
    )
    schedule = (
        "a one-cycle learning rate peaking at"
        if t["schedule"] == "one_cycle"
        else "a learning rate of"
    )
    kept = (
        "last epoch"
        if t["keep_epoch"] == "last"
        else "epoch with the lowest validation outcome loss"
    )
    shown = (
        "Each was trained on a random half of the development patients. "
        if t.get("out_of_bag")
        else "Some development patients were set aside to validate them. "
    )
    if t.get("views") == "both":
        shown += "Half of the networks saw each feature less the patient's own mean of it. "
    return (
        "Skewed features were logged, all were standardised without test patients, and gaps were "
        f"filled from the patient's nearest earlier, or else later, value. We trained {len(ours)} "
        f"supervised {network} (hidden dimensions {listed}) to rebuild hidden features (weight "
        f"{t['lambda_AE']:g}) and to predict the outcome (weight {t['lambda_outcome']:g}), for "
        f"{record['epochs']} epochs ({t['pre_epoch']} of them without the outcome) with AdamW: "
        f"batches of {t['batch_size']}, {schedule} {t['lr']:g}, weight decay "
        f"{t['weight_decay']:g}, dropout {t['dropout']:g}, seed {t['seed']}. "
        f"The {kept} was kept. {shown}{foreign}"
    ).strip()


def _consensus(record: dict[str, Any]) -> str:
    voting, ks = record["voting"], record["ks"]
    opening = (
        f"We tried k = {ks[0]} to {ks[-1]} on {record['fitted_patients']:,} development patients."
    )
    if "votes_from" not in record:
        return f"{opening} We used k = {record['k']}: {record['reason']}."
    view, scale = record["votes_from"]
    scales = {
        COMMON: "a common scale of predicted features and log-odds (weight "
        f"{voting['risk_weight']:g}; its first k axes)",
        OWN: "its own scale",
        WHITENED: f"its first {WHITENED_AXES} principal components, whitened",
    }
    honest = (
        " A development patient was placed by the votes of the networks that had not seen them."
    ) * record["out_of_bag"]
    return (
        f"{opening} Natural clusters were sought first, by cross-fitted dip tests on summaries of "
        f"each feature's level and course. K-means was run on each representation of the {view} "
        f"of the features, on {scales[scale]}, from independent random starts. K-means on the rows "
        "of the co-clustering similarity matrix gave the groups, and other patients were assigned "
        f"to them.{honest} We used k = {record['k']}: {record['reason']}."
    )


def _validation(findings: dict[str, Any] | None) -> str:
    if findings is None:
        return ""
    reruns = len(findings["stability"].get("reruns", []))
    retrained = (
        " Stability was measured by fitting the whole method on two disjoint halves of the "
        f"development patients (halvings: {reruns})."
        if findings.get("refit_ari") is not None
        else ""
    )
    return (
        "Gaps between groups were sought with Hartigan's dip test on "
        f"{findings['test_patients']:,} test patients.{retrained}"
    )
