"""The methods section, filled in from the records of the steps that ran."""

import platform
from typing import Any

import numpy as np

from subpheno.data import UNNAMED
from subpheno.method.classes import N_VOTERS
from subpheno.method.solution import MIN_JACCARD
from subpheno.method.spaces import COMMON_SCALE
from subpheno.method.terms import MIN_MEASURED_SHARE
from subpheno.outcome_wording import wording_of
from subpheno.outcomes.base import Outcome
from subpheno.parameters import TRAJECTORY
from subpheno.sampling import RESAMPLES
from subpheno.study import Study
from subpheno.words import format_count, format_duration, listing, readable_names

Record = dict[str, Any]


def methods(
    study: Study,
    clustering: Record,
    members: dict[int, Record | None],
    findings: Record | None,
    analyses: list[str],
) -> list[str]:
    """Write a paragraph each on the data, networks, groups, validation, outcomes and software.

    Parameters
    ----------
    study : Study
    clustering : dict
        The record of step 02.
    members : dict
        By hidden dimension, the record of step 01, or None if other software made the member.
    findings : dict or None
        The record of step 03, if it has run.
    analyses : list of str
        The sentences of the analyses of step 04.
    """
    versions = ", ".join(f"{name} {version}" for name, version in clustering["versions"].items())
    paragraphs = [
        _data(study),
        _networks(members, study.supervision),
        _consensus(clustering, study.supervision),
        _validation(findings) if findings else "",
        " ".join(analyses),
        "The method follows Tan et al., Fine-grained subphenotypes in acute kidney injury "
        "populations based on deep clustering, International Journal of Medical Informatics, 2024. "
        f"Software: Python {platform.python_version()}, {versions}.",
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _data(study: Study) -> str:
    cohort = study.cohort
    description = cohort.description
    n_rows, n_steps, n_features = cohort.X.shape
    n_studied = len(study.development) + len(study.test)
    n_patients = len(np.unique(cohort.patient[cohort.measured]))

    population = format_count(n_patients, "patient")
    if n_patients != n_studied:
        population = f"{n_studied:,} records of {population}"
    if description.source:
        population += f" from {description.source}"
    window = format_count(n_steps, "time step")
    if cohort.window_hours and description.bin_hours:
        window = (
            f"an observation window of {format_duration(cohort.window_hours)}, in {window} of "
            f"{format_duration(description.bin_hours)}"
        )
    features = ", which the dataset does not name"
    if description.features:
        pairs = zip(readable_names(cohort.features), cohort.units, strict=True)
        features = ": " + listing([f"{name} ({unit})" if unit else name for name, unit in pairs])

    sentences = [
        f"We studied {population}, over {window}.",
        f"Each was described by {format_count(n_features, 'feature')}{features}.",
        f"Of all cells, {np.isnan(cohort.X).mean():.0%} were unmeasured.",
    ]
    if n_rows > n_studied:
        sentences.append(f"Another {n_rows - n_studied:,} had no measurement and got no group.")
    if study.outcome.present:
        if study.outcome.name != UNNAMED:
            sentences.append(f"The outcome was {study.outcome.name}.")
        if study.outcome.survival is not None:
            sentences.append("Its time ran from the end of the window.")
        sentences.append(wording_of(study.outcome).tally)
    sentences.append(
        f"The cohort was split by patient into {len(study.development):,} for development and "
        f"{len(study.test):,} for testing."
    )
    return " ".join(sentences)


def _networks(members: dict[int, Record | None], supervision: Outcome) -> str:
    records = {hidden_dim: record for hidden_dim, record in members.items() if record}
    sentences = []
    if records:
        record = next(iter(records.values()))
        sentences.append(
            "Skewed features were logged, all were standardised without test patients, and gaps "
            "were filled from the patient's nearest earlier, or else later, value."
        )
        sentences += _training(record, list(records), supervision)
    n_foreign = len(members) - len(records)
    if n_foreign:
        sentences.append(f"{format_count(n_foreign, 'representation')} came from other software.")
    return " ".join(sentences)


def _training(record: Record, hidden_dims: list[int], supervision: Outcome) -> list[str]:
    training = record["training"]
    sizes = ", ".join(map(str, hidden_dims))
    if len(hidden_dims) > 2 and hidden_dims == list(range(hidden_dims[0], hidden_dims[-1] + 1)):
        sizes = f"{hidden_dims[0]} to {hidden_dims[-1]}"
    networks = f"Bi-LSTM autoencoders of {format_count(training['n_layers'], 'layer')}"
    if record["model"]:
        networks = "autoencoders of a custom architecture"
    objective = "with no outcome"
    if supervision.present:
        objective = (
            f"(weight {training['lambda_AE']:g}) and to predict the outcome by "
            f"{wording_of(supervision).learning} (weight {training['lambda_outcome']:g})"
        )
    epochs = format_count(record["epochs"], "epoch")
    if training["pre_epoch"]:
        epochs += f" (the first {training['pre_epoch']} without the outcome)"
    rate = f"a learning rate of {training['lr']:g}"
    if training["schedule"] == "one_cycle":
        rate = f"a one-cycle learning rate peaking at {training['lr']:g}"

    sentences = [
        f"We trained {len(hidden_dims)} {networks} (hidden dimensions {sizes}) to rebuild hidden "
        f"features {objective}, for {epochs} with AdamW: batches of {training['batch_size']}, "
        f"{rate}, weight decay {training['weight_decay']:g}, dropout {training['dropout']:g}, "
        f"seed {training['seed']}."
    ]
    if training["keep_epoch"] == "last":
        sentences.append("The last epoch was kept.")
    else:
        sentences.append("The epoch with the lowest validation outcome loss was kept.")
    if not training["out_of_bag"]:
        sentences.append("Some development patients were set aside to validate them.")
    elif supervision.present:
        sentences.append("Each was trained on a random half of the development patients.")
    if training["views"] == "both":
        sentences.append("Half of the networks saw each feature less the patient's own mean of it.")
    elif training["views"] == TRAJECTORY:
        sentences.append("They saw each feature less the patient's own mean of it.")
    return sentences


def _consensus(record: Record, supervision: Outcome) -> str:
    ks = record["ks"]
    sentences = [f"We fitted k = {ks[0]} to {ks[-1]} groups in the development patients."]
    other = record["other"]
    networks = other if record["from_mixtures"] else record
    if record["mixtures"]:
        mixtures = record if record["from_mixtures"] else other
        sentences.append(_mixtures(mixtures["votes_from"]["views"]))
    if networks:
        sentences += _network_votes(networks, record, supervision)
    model = "the mixtures" if record["from_mixtures"] else "the networks"
    votes = f", with {format_count(record['votes'], 'vote')}" if record["votes"] else ""
    sentences.append(
        f"The reported groups come from {model}, in {record['fitted_patients']:,} patients{votes} "
        f"(seed {record['voting']['seed']}), and other patients were assigned to them. We used "
        f"k = {record['k']}: {record['reason']}. Groups are numbered by "
        f"{wording_of(supervision).ordering} in development patients. No covariate took part in "
        "making them."
    )
    return " ".join(sentences)


def _mixtures(views: list[str]) -> str:
    terms = (
        "each continuous feature was summarised by its level and by orthogonal polynomials of "
        "time, and each yes-or-no or ordinal feature by a latent normal score"
    )
    if views == [TRAJECTORY]:
        terms = "each continuous feature was summarised by orthogonal polynomials of time"
    return (
        f"For the latent class models, {terms}. Features that fewer than {MIN_MEASURED_SHARE:.0%} "
        f"of the patients had were left out, and missing values were imputed {N_VOTERS} times from "
        f"a linear mixed model. We fitted {N_VOTERS} Gaussian mixtures with a shared covariance "
        "matrix to the leading principal components of these terms, each without one fifth of the "
        "patients and without the outcome. K-means on their co-clustering similarity matrix gave "
        "the start of a final mixture. Classes counted as confirmed if most of the mixtures "
        f"reproduced each of them with a Jaccard index of at least {MIN_JACCARD:g}, if two normal "
        "distributions fitted each pair better than one sinh-arcsinh distribution in the patients "
        "whom those mixtures had not seen, and if one more class did not reveal a continuum."
    )


def _network_votes(answer: Record, record: Record, supervision: Outcome) -> list[str]:
    """Describe the networks' answer, whether it was the chosen one or the other."""
    sentences = []
    if record["voting"]["search"] and record["groups"] != "strata":
        sentences.append(
            "Separate clusters were sought in the networks' partitions, by cross-fitted dip tests "
            "on summaries of each feature's level and trajectory."
        )
    source = answer["votes_from"]
    scale = _scale(source["scale"], record["voting"]["risk_weight"], supervision)
    sentences.append(
        f"K-means was run on the networks' representations of the {listing(source['views'])} of "
        f"the features, on {scale}, from independent random starts. K-means on the rows of the "
        "co-clustering similarity matrix gave the networks' groups."
    )
    if answer["out_of_bag"] and supervision.present:
        sentences.append(
            "A development patient was placed by the votes of the networks that had not seen them."
        )
    return sentences


def _scale(scale: str, risk_weight: float, supervision: Outcome) -> str:
    if scale == "whitened":  # in results that were stored in format 2
        return "their first 8 principal components, whitened"
    if scale != COMMON_SCALE:
        return "their own scales"
    text = "the first k axes of a common scale of predicted features"
    if supervision.present:
        text += f" and predicted outcome (weight {risk_weight:g})"
    return text


def _validation(findings: Record) -> str:
    sentences = [
        "Gaps between groups were sought with Hartigan's dip test on "
        f"{findings['test_patients']:,} test patients."
    ]
    if findings["class_tests"]:
        sentences.append("The test of two classes against one was repeated in those patients.")
    if findings["refit_ari"] is not None:
        repeats = format_count(len(findings["stability"]["reruns"]), "halving")
        if n_networks := findings["refit_members"]:
            repeats += f", with {format_count(n_networks, 'network')} a fit"
        sentences.append(
            "Stability was measured by fitting the whole method afresh on two disjoint halves of "
            f"the development patients ({repeats})."
        )
    if findings["sites"]:
        sentences.append("It was also refitted with sites held out.")
    sentences.append(
        "The groups were compared with simpler splits of those patients, with intervals from "
        f"{RESAMPLES} bootstrap samples."
    )
    return " ".join(sentences)
