"""The methods, filled from the records of the steps that ran."""

import platform
from typing import Any

import numpy as np

from subpheno.data import UNNAMED
from subpheno.method.votes import COMMON, OWN, WHITENED, WHITENED_AXES
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.sampling import RESAMPLES
from subpheno.study import Study
from subpheno.words import counted, duration, listing, readable_names


def methods(
    study: Study,
    clustering: dict[str, Any],
    members: dict[int, dict[str, Any] | None],
    findings: dict[str, Any] | None,
    analyses: list[str],
) -> list[str]:
    """Paragraphs on the data, networks, groups, checks, outcomes and software."""
    versions = ", ".join(f"{name} {version}" for name, version in clustering["versions"].items())
    paragraphs = [
        _data(study),
        _networks(members, study.supervision),
        f"{_consensus(clustering, study.supervision.present)} Groups are numbered by "
        f"{wording_of(study.supervision).ordering} in development patients. No covariate took part in making "
        "them.",
        _validation(findings),
        " ".join(analyses),
        "The method follows Tan et al., Fine-grained subphenotypes in acute kidney injury "
        "populations based on deep clustering, International Journal of Medical Informatics, 2024. "
        f"Software: Python {platform.python_version()}, {versions}.",
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _data(study: Study) -> str:
    cohort, about, outcome = study.cohort, study.cohort.description, study.outcome
    sizes, (n, steps, features) = (len(study.development), len(study.test)), cohort.X.shape
    patients = len(np.unique(cohort.patient[cohort.measured]))
    who = counted(patients, "patient")
    who = who if patients == sum(sizes) else f"{sum(sizes):,} records of {who}"
    window = counted(steps, "time step")
    if cohort.window_hours and about.bin_hours:
        window = (
            f"an observation window of {duration(cohort.window_hours)}, in {window} of "
            f"{duration(about.bin_hours)}"
        )
    units = (f" ({unit})" * bool(unit) for unit in cohort.units)
    names = [name + unit for name, unit in zip(readable_names(cohort.features), units, strict=True)]
    named = f": {listing(names)}" if about.features else ", which the dataset does not name"
    empty = f" Another {n - sum(sizes):,} had no measurement and got no group." * (n > sum(sizes))
    aim = ""
    if outcome.present:
        aim = f" The outcome was {outcome.name}." * (outcome.name != UNNAMED)
        aim += " Its time ran from the end of the window." * (outcome.survival is not None)
        aim += f" {wording_of(outcome).tally}"
    return (
        f"We studied {who}{' from ' + about.source if about.source else ''}, over {window}. Each "
        f"was described by {counted(features, 'feature')}{named}. Of all cells, "
        f"{np.isnan(cohort.X).mean():.0%} were unmeasured.{empty}{aim} The cohort was split by "
        f"patient into {sizes[0]:,} for development and {sizes[1]:,} for testing."
    )


def _networks(members: dict[int, dict[str, Any] | None], supervision: Outcome) -> str:
    ours = {n: record for n, record in members.items() if record}
    foreign = (
        f"{counted(len(members) - len(ours), 'representation')} came from other software."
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
        else f"Bi-LSTM autoencoders of {counted(t['n_layers'], 'layer')}"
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
    warmed = f" (the first {t['pre_epoch']} without the outcome)" * bool(t["pre_epoch"])
    aim = (
        f"(weight {t['lambda_AE']:g}) and to predict the outcome by {wording_of(supervision).learning} (weight "
        f"{t['lambda_outcome']:g})"
    )
    if not supervision.present:
        aim, shown = "with no outcome", "" if t.get("out_of_bag") else shown
    if t.get("views") == "both":
        shown += "Half of the networks saw each feature less the patient's own mean of it. "
    return (
        "Skewed features were logged, all were standardised without test patients, and gaps were "
        f"filled from the patient's nearest earlier, or else later, value. We trained {len(ours)} "
        f"{network} (hidden dimensions {listed}) to rebuild hidden features {aim}, for "
        f"{counted(record['epochs'], 'epoch')}{warmed} with AdamW: "
        f"batches of {t['batch_size']}, {schedule} {t['lr']:g}, weight decay "
        f"{t['weight_decay']:g}, dropout {t['dropout']:g}, seed {t['seed']}. "
        f"The {kept} was kept. {shown}{foreign}"
    ).strip()


def _consensus(record: dict[str, Any], supervised: bool) -> str:
    voting, ks = record["voting"], record["ks"]
    opening = (
        f"We tried k = {ks[0]} to {ks[-1]} on {record['fitted_patients']:,} development patients."
    )
    if "votes_from" not in record:
        return f"{opening} We used k = {record['k']}: {record['reason']}."
    view, scale = record["votes_from"]
    scales = {
        COMMON: "the first k axes of a common scale of predicted features"
        + f" and predicted outcome (weight {voting['risk_weight']:g})" * supervised,
        OWN: "its own scale",
        WHITENED: f"its first {WHITENED_AXES} principal components, whitened",
    }
    runs = f"{counted(voting['votes'], 'vote')} a network; " * (not record["natural_clusters"])
    opening += voting.get("search", 1) * (
        " Natural clusters were sought first, by cross-fitted dip tests on summaries of each "
        "feature's level and course."
    )
    honest = (
        " A development patient was placed by the votes of the networks that had not seen them."
    ) * (record["out_of_bag"] and supervised)
    return (
        f"{opening} K-means was run on each representation of the {view} "
        f"of the features, on {scales[scale]}, from independent random starts ({runs}seed "
        f"{voting['seed']}). K-means on the rows of the co-clustering similarity matrix gave the "
        f"groups, and other patients were assigned to them.{honest} We used k = {record['k']}: "
        f"{record['reason']}."
    )


def _validation(findings: dict[str, Any] | None) -> str:
    if findings is None:
        return ""
    reruns = len(findings["stability"].get("reruns", []))
    networks = (
        f", with {counted(n, 'network')} a fit" if (n := findings.get("refit_members")) else ""
    )
    retrained = (
        " Stability was measured by fitting the whole method afresh on two disjoint halves of the "
        f"development patients ({counted(reruns, 'halving')}{networks})."
    ) * (findings.get("refit_ari") is not None)
    retrained += " It was also refitted with sites held out." * bool(findings.get("sites"))
    return (
        "Gaps between groups were sought with Hartigan's dip test on "
        f"{findings['test_patients']:,} test patients.{retrained} The groups were compared with "
        f"simpler splits of those patients, with intervals from {RESAMPLES} bootstrap samples."
    )
