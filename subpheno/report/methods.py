"""The methods section, written from the records of the steps that ran."""

import platform
from typing import Any

import numpy as np
import pandas as pd

from subpheno import disclosure
from subpheno.cohort.baseline import covariate_of
from subpheno.data import UNNAMED, Cohort
from subpheno.method.classes import N_VOTERS
from subpheno.method.preprocess import CLIP, Scaler
from subpheno.method.solution import MIN_JACCARD
from subpheno.method.spaces import COMMON_SCALE
from subpheno.method.terms import MIN_MEASURED_SHARE
from subpheno.outcome_wording import time_origin, wording_of
from subpheno.outcomes.base import Outcome
from subpheno.parameters import LEVEL, TRAJECTORY
from subpheno.patients import SMALL_CELL
from subpheno.sampling import MAX_TRAINING, RESAMPLES
from subpheno.study import Study
from subpheno.words import (
    format_count,
    format_duration,
    format_share,
    listing,
    readable,
    sentence_case,
)

Record = dict[str, Any]
VIEW_NAMES = {LEVEL: "levels", TRAJECTORY: "trajectories"}
LIBRARY_NAMES = {"torch": "PyTorch", "scikit-learn": "scikit-learn", "statsmodels": "statsmodels"}


def methods(
    study: Study,
    clustering: Record,
    members: dict[int, Record | None],
    scaler: Scaler | None,
    findings: Record | None,
    validation_result: str,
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
    scaler : Scaler or None
        The preprocessing that step 01 fitted.
    findings : dict or None
        The record of step 03, if it has run.
    validation_result : str
        A sentence on whether step 03 confirmed what step 02 found, if they differ.
    analyses : list of str
        The sentences of the analyses of step 04.
    """
    paragraphs = [
        [*_cohort(study, scaler), *_outcome(study), _split(study)],
        [*_preprocessing(study, scaler), *_networks(members, study)],
        _consensus(clustering, study),
        [*_validation(findings), validation_result] if findings else [],
        [*analyses, disclosure.RULE],
        _software(clustering["versions"]),
    ]
    return [" ".join(filter(None, sentences)) for sentences in paragraphs if sentences]


def _cohort(study: Study, scaler: Scaler | None) -> list[str]:
    cohort = study.cohort
    description = cohort.description
    n_studied = len(study.development) + len(study.test)
    n_patients = len(np.unique(cohort.patient[cohort.measured]))
    population = format_count(n_patients, "patient")
    if n_patients != n_studied:
        population = f"{n_studied:,} records of {population}"
    if description.source:
        population += f" from {description.source}"
    sentences = [f"We studied {population}."]
    if description.attrition and description.attrition[0]["remaining"] > len(study):
        n_source = description.attrition[0]["remaining"]
        sentences.append(
            f"Of the {n_source:,} records in the source, {n_source - len(study):,} were excluded "
            "for the reasons shown in the flow diagram."
        )
    if len(study) > n_studied:
        n_unmeasured = format_count(len(study) - n_studied, "further record")
        sentences.append(f"We could not assign {n_unmeasured} with no measurement to a group.")
    return [*sentences, _time_steps(cohort), *_features(cohort, scaler)]


def _time_steps(cohort: Cohort) -> str:
    description = cohort.description
    n_steps = cohort.X.shape[1]
    if n_steps == 1 and not cohort.window_hours:
        return "Each patient contributed one set of baseline measurements."
    if not cohort.window_hours:
        return f"Each patient's measurements were recorded at {n_steps} time steps."
    window = f"an observation window of {format_duration(cohort.window_hours)}"
    if n_steps == 1:
        return f"Each patient contributed one set of measurements from {window}."
    steps = f"{n_steps} time steps"
    if description.bin_hours:
        steps += f" of {format_duration(description.bin_hours)}"
    text = f"Measurements were taken from {window}, which was divided into {steps}."
    if description.provenance and not description.matched:
        text += " Several values within one step were averaged."
    return text


def _features(cohort: Cohort, scaler: Scaler | None) -> list[str]:
    description = cohort.description
    used = scaler.informative if scaler else np.ones(cohort.X.shape[2], bool)
    is_covariate = np.isin(cohort.features, description.baseline_features)
    measured = np.flatnonzero(used & ~is_covariate)
    text = f"The groups were derived from {format_count(len(measured), 'measured variable')}"
    if description.features:
        names = [_with_unit(cohort.display_features[f], cohort.units[f]) for f in measured]
        text += f": {listing(names)}"
    sentences = [f"{text}."]
    covariates = [covariate_of(cohort.features[f]) for f in np.flatnonzero(used & is_covariate)]
    if covariates:
        names = [description.display_names.get(c) or readable(c) for c in dict.fromkeys(covariates)]
        sentences.append(f"The baseline covariates {listing(names)} were also used to derive them.")
        if len(names) == 1:
            sentences[-1] = f"The baseline covariate {names[0]} was also used to derive them."
    else:
        sentences.append("No other covariate was used to derive them.")
    if not used.all():
        sentences.append(
            f"We did not use {format_count((~used).sum(), 'further variable')} that varied in "
            f"fewer than {SMALL_CELL} development patients."
        )
    return sentences


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _outcome(study: Study) -> list[str]:
    outcome = study.outcome[study.cohort.measured]
    if not outcome.present:
        return []
    description = study.cohort.description
    sentences = []
    if outcome.name != UNNAMED:
        sentences.append(f"The outcome was {outcome.name}.")
    if outcome.survival is not None:
        sentences.append(f"Time to the event was counted from {time_origin(study.cohort)}.")
        if outcome.survival.competing:
            competing = description.competing_event or "any event that precluded the outcome"
            if description.is_hospital_death and not description.competing_event:
                competing = "discharge alive"
            sentences.append(f"We treated {competing} as a competing event.")
    sentences.append(wording_of(outcome).tally)
    if not study.supervision.present:
        sentences.append("The outcome played no part in deriving the groups.")
    return sentences


def _split(study: Study) -> str:
    return (
        "The cohort was divided by patient into a development set (n = "
        f"{len(study.development):,}), from which the groups were derived, and a test set (n = "
        f"{len(study.test):,})."
    )


def _preprocessing(study: Study, scaler: Scaler | None) -> list[str]:
    if scaler is None:
        return []
    cohort = study.cohort
    sentences = []
    skewed = np.flatnonzero(scaler.logged & scaler.informative)
    # A logarithm makes no difference to a variable that has only two values.
    logged = [f for f in skewed if pd.Series(cohort.X[..., f].ravel()).nunique() > 2]
    if len(logged):
        names = listing([cohort.display_features[f] for f in logged])
        sentences.append(f"We log-transformed the right-skewed variables ({names}).")
    sentences.append(
        "Variables were standardised with the means and standard deviations of the development "
        f"set, and winsorised at {CLIP:g} standard deviations."
    )
    n_missing = np.zeros(cohort.X.shape[::2], int)  # [N, F]
    for step in range(cohort.X.shape[1]):
        n_missing += np.isnan(cohort.X[:, step])
    n_missing = n_missing[cohort.measured][:, scaler.informative]
    n_steps = cohort.X.shape[1]
    if not n_missing.any():
        return [*sentences, "No values were missing."]
    sentences.append(f"Of all values, {format_share(n_missing.mean() / n_steps)} were missing.")
    never_measured = n_missing == n_steps
    if (n_missing[~never_measured] > 0).any():
        sentences.append(
            "For the networks, a gap in a patient's series was filled with their last observed "
            "value or, before their first measurement, with that measurement."
        )
    if never_measured.any() and n_steps == 1:
        sentences.append("For the networks, they were replaced by the mean of the development set.")
    elif never_measured.any():
        sentences.append(
            "A variable that was never measured in a patient was set to the mean of the "
            f"development set ({format_share(never_measured.mean())} of all values)."
        )
    return sentences


def _networks(members: dict[int, Record | None], study: Study) -> list[str]:
    records = {hidden_dim: record for hidden_dim, record in members.items() if record}
    sentences = []
    if records:
        sentences += _training(next(iter(records.values())), list(records), study)
    if n_foreign := len(members) - len(records):
        sentences.append(f"Other software supplied {format_count(n_foreign, 'representation')}.")
    return sentences


def _training(record: Record, hidden_dims: list[int], study: Study) -> list[str]:
    training = record["training"]
    supervision = study.supervision
    sizes = listing([str(n) for n in hidden_dims])
    if len(hidden_dims) > 2 and hidden_dims == list(range(hidden_dims[0], hidden_dims[-1] + 1)):
        sizes = f"{hidden_dims[0]} to {hidden_dims[-1]}"
    architecture = "bidirectional long short-term memory (Bi-LSTM) autoencoder"
    details = f"{format_count(training['n_layers'], 'layer')}; hidden dimensions {sizes}"
    if record["model"]:
        architecture = "autoencoder"
        details = f"custom architecture; hidden dimensions {sizes}"
    objective = "to reconstruct masked variables, without the outcome"
    if supervision.present:
        objective = (
            f"to reconstruct masked variables (weight {training['lambda_AE']:g}) and to predict "
            f"the outcome ({wording_of(supervision).learning}, weight "
            f"{training['lambda_outcome']:g})"
        )
    epochs = format_count(record["epochs"], "epoch")
    if training["pre_epoch"]:
        epochs += f", the first {training['pre_epoch']} without the outcome,"
    rate = f"learning rate {training['lr']:g}"
    if training["schedule"] == "one_cycle":
        rate = f"one-cycle learning rate with a peak of {training['lr']:g}"

    sentences = [
        "To obtain a compact representation of each patient, we trained "
        f"{format_count(len(hidden_dims), architecture)} ({details}) {objective}.",
        f"Training ran for {epochs} with the AdamW optimiser (batch size {training['batch_size']}, "
        f"{rate}, weight decay {training['weight_decay']:g}, dropout {training['dropout']:g}, "
        f"random seed {training['seed']}).",
    ]
    if record["patch_size"] > 1:
        sentences.append(
            f"The networks read each series in patches of {record['patch_size']} time steps."
        )
    if training["keep_epoch"] != "last":
        sentences.append("We kept the epoch with the lowest outcome loss in validation patients.")
    if not training["out_of_bag"]:
        sentences.append("Part of the development set was held out for validation.")
    elif supervision.present:
        sentences.append("Each network was trained on a random half of the development set.")
    if len(study.development) > MAX_TRAINING:
        sentences.append(f"Training used a random sample of {MAX_TRAINING:,} development records.")
    centred = "each variable centred on the patient's own mean, to capture the trajectory"
    if training["views"] == "both":
        sentences.append(f"Half of the networks received {centred}.")
    elif training["views"] == TRAJECTORY:
        sentences.append(f"The networks received {centred}.")
    return sentences


def _consensus(record: Record, study: Study) -> list[str]:
    ks = record["ks"]
    numbers = f"{ks[0]} to {ks[-1]}" if len(ks) > 1 else str(ks[0])
    sentences = [f"We fitted solutions with k = {numbers} groups in the development set."]
    other = record["other"]
    networks = other if record["from_mixtures"] else record
    if networks:
        sentences += _network_votes(networks, record, study)
    if record["mixtures"]:
        mixtures = record if record["from_mixtures"] else other
        sentences += _mixtures(mixtures["votes_from"]["views"], study.cohort)
    sentences.append(f"{sentence_case(record['reason'])} (k = {record['k']}).")

    model = "the latent class models" if record["from_mixtures"] else "the networks"
    fitted = f"The reported groups are those of {model}, fitted to "
    if record["fitted_patients"] < len(np.unique(study.cohort.patient[study.development])):
        fitted += "a random sample of "
    details = f"random seed {record['voting']['seed']}"
    if record["votes"]:
        details = f"consensus of {format_count(record['votes'], 'partition')}; {details}"
    return [
        *sentences,
        f"{fitted}{record['fitted_patients']:,} development patients ({details}).",
        "All other patients were then assigned to these groups, which are numbered in order of "
        f"{wording_of(study.supervision).ordering} in the development set.",
    ]


def _mixtures(views: list[str], cohort: Cohort) -> list[str]:
    if cohort.X.shape[1] == 1:
        terms = "each continuous variable was transformed towards symmetry"
    elif views == [TRAJECTORY]:
        terms = "each continuous variable was summarised by orthogonal polynomials of time"
    else:
        terms = "each continuous variable was summarised by its level and by polynomials of time"
    if views != [TRAJECTORY]:
        terms += ", and any binary or ordinal variable was replaced by a latent normal score"
    sentences = [f"We also fitted latent class models, for which {terms}."]
    is_missing = np.isnan(cohort.X[:: max(1, len(cohort.X) // MAX_TRAINING)])
    if (is_missing.all(axis=1).mean(axis=0) > 1 - MIN_MEASURED_SHARE).any():
        sentences.append(
            f"They left out variables measured in fewer than {MIN_MEASURED_SHARE:.0%} of patients."
        )
    if is_missing.any():
        model = "a multivariate normal" if cohort.X.shape[1] == 1 else "a linear mixed"
        sentences.append(f"Missing values were imputed {N_VOTERS} times from {model} model.")
    return [
        *sentences,
        f"We fitted {N_VOTERS} Gaussian mixtures with a shared covariance matrix to the leading "
        "principal components, each without the outcome and without one fifth of the patients. "
        "K-means on their co-clustering similarity matrix initialised a final mixture.",
        "Classes were accepted if most of the mixtures reproduced each of them (Jaccard index of "
        f"at least {MIN_JACCARD:g}), if two normal distributions fitted each pair better than one "
        "sinh-arcsinh distribution in held-out patients, and if adding a class did not reveal a "
        "continuum.",
    ]


def _network_votes(answer: Record, record: Record, study: Study) -> list[str]:
    """Describe the networks' answer, whether it was the chosen one or the other."""
    source = answer["votes_from"]
    scale = _scale(source["scale"], record["voting"]["risk_weight"], study.supervision)
    representations = "the networks' representations"
    if study.cohort.X.shape[1] > 1:
        representations += f" of the {listing([VIEW_NAMES[view] for view in source['views']])}"
    sentences = [
        f"K-means clustering was applied to each of {representations}, {scale}, from independent "
        "random starts.",
        "The share of these partitions that placed two patients together formed a co-clustering "
        "similarity matrix, and K-means on its rows gave the consensus groups.",
    ]
    if answer["out_of_bag"] and study.supervision.present:
        sentences.append(
            "Each development patient was assigned only by networks that had not been trained on "
            "that patient."
        )
    if record["voting"]["search"] and record["groups"] != "strata":
        sentences.append(
            "Separate clusters were sought with cross-fitted dip tests of unimodality."
        )
    return sentences


def _scale(scale: str, risk_weight: float, supervision: Outcome) -> str:
    if scale == "whitened":  # in results that were stored in format 2
        return "reduced to 8 whitened principal components"
    if scale != COMMON_SCALE:
        return "on its own scale"
    text = "after projection onto the first k principal axes of the variables"
    if supervision.present:
        text += f" and the outcome (weight {risk_weight:g})"
    return f"{text} that it predicted"


def _validation(findings: Record) -> list[str]:
    sentences = [
        f"In {findings['test_patients']:,} test patients, we looked for a gap between each pair of "
        "groups with Hartigan's dip test."
    ]
    if findings["class_tests"]:
        sentences.append("We repeated the comparison of two classes with one in these patients.")
    if findings["refit_ari"] is not None:
        repeats = format_count(len(findings["stability"]["reruns"]), "random split")
        if n_networks := findings["refit_members"]:
            repeats += f", with {format_count(n_networks, 'network')} in each fit"
        sentences.append(
            "To assess reproducibility, we fitted the method separately to two disjoint halves of "
            f"the development set ({repeats}) and compared the groups that the two fits gave the "
            "test patients, using the adjusted Rand index and each group's Jaccard index."
        )
    if findings["sites"]:
        sentences.append("We also refitted the method with sites held out.")
    sentences.append(
        "We compared the groups with those of simpler methods in the test patients, with 95% "
        f"confidence intervals from {RESAMPLES} bootstrap samples."
    )
    return sentences


def _software(versions: dict[str, str]) -> list[str]:
    libraries = [
        f"{name} {versions[key]}" for key, name in LIBRARY_NAMES.items() if key in versions
    ]
    return [
        "The clustering method extends that of Tan et al. (Fine-grained subphenotypes in acute "
        "kidney injury populations based on deep clustering. International Journal of Medical "
        "Informatics, 2024).",
        f"The groups were derived with subpheno {versions['subpheno']}, using "
        f"{listing(libraries)}, and analysed in Python {platform.python_version()}.",
    ]
