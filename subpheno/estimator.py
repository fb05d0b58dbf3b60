"""The method as a scikit-learn estimator. Start reading at `Subphenotyper.fit`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from subpheno.arrays import codes_of_model, pad_steps, without_codes, without_padding
from subpheno.assignment.classifier import (
    Assignments,
    Classifier,
    MixtureClassifier,
    NetworkClassifier,
    update_steps,
)
from subpheno.assignment.confidence import ConfidenceModel
from subpheno.assignment.labelling import label_study
from subpheno.assignment.reference import Reference
from subpheno.assignment.table import assignment_table, labels_of, named_groups
from subpheno.checks import (
    Parameters,
    check_new_series,
    check_parameters,
    check_study,
    check_workers,
    range_of_k,
)
from subpheno.choice import Choice
from subpheno.data import NO_GROUP, Description
from subpheno.descriptive import feature_medians
from subpheno.errors import InputError, TooFewPatientsError
from subpheno.method.consensus import Consensus
from subpheno.method.ensemble import Ensemble, train_members
from subpheno.method.latent import LatentClasses
from subpheno.method.members import Network, member_configs
from subpheno.method.preprocess import fit_scaler, with_usable_views
from subpheno.method.select import find_groups
from subpheno.method.solution import CLASSES
from subpheno.method.spaces import DevelopmentSet
from subpheno.outcomes import group_table
from subpheno.parallel import run_tasks, within_memory
from subpheno.parameters import DEFAULT_K_MAX, DEFAULT_K_MIN
from subpheno.patients import BLOCK
from subpheno.sampling import MAX_CALIBRATED, MAX_DESCRIBED, MAX_PROFILED, sample
from subpheno.study import Study
from subpheno.summaries import patient_means

STEPS_PER_TASK = 1_000_000  # that one task of `over_time` encodes, since it rereads every series


class Subphenotyper(ClusterMixin, TransformerMixin, BaseEstimator):
    """Deep consensus clustering of clinical time series (Tan et al. 2024).

    Parameters
    ----------
    n_clusters : int or None, default=None
        The number of groups. None chooses it from `k_min` to `k_max`.
    hidden_dims : sequence of int or None, default=None
        One network is trained for each of these sizes. None is 5 to 36.
    kind : {"auto", "classes", "strata"}, default="auto"
        "auto" takes separate clusters or overlapping classes if patients outside the fit confirm
        them, and otherwise the networks' strata. "classes" always fits a latent class model, and
        trains no network. "strata" always cuts strata.
    k_min, k_max : int, default=2 and 9
        The range of the numbers of groups that are fitted.
    outcome_type : {"binary", "survival", "continuous", "none"} or None, default=None
        None goes by the shape of y, and never takes it to be continuous. "none" trains without y.
    network : callable or None, default=None
        A function like `subpheno.networks.build_model`, for which None stands.
    training, voting : dict or None, default=None
        Fields of `subpheno.parameters.Training` and `Voting` by name, such as `{"epoch": 20}`.
        They are also the flags of steps 01 and 02.
    zeros : {"values", "padding"} or None, default=None
        What time steps of all zeros at the ends of a record are. None decides from X.
    cuda : {0, 1}, default=1
        Whether training may use the GPUs.
    random_state : int, RandomState or None, default=0
        The source of all randomness. None is NumPy's global random state.
    n_jobs : int or None, default=-1
        The number of processes, as in joblib: -1 is one for each core, and None is one.
    scheduler : str or None, default=None
        The address of a Dask scheduler that does the work in place of local processes.

    Attributes
    ----------
    labels_ : ndarray of shape (n_patients,)
        Each row's group, from 0 by rising risk, or without an outcome by falling size. It is -1
        for a row with no measurement.
    n_clusters_ : int
        The number of groups.
    kind_ : {"clusters", "classes", "strata"}
        The kind of group that was found.
    choice_ : Choice
        The `k` that the data suggest, its `reason`, and the number of `natural` clusters.
        `choice_.mixtures.by_k` has the log-likelihood, BIC and entropy of each latent class model.
    other_labels_ : ndarray of shape (n_patients,), or None
        The labels under the other answer: the mixtures' if the networks' was chosen, and the
        reverse. In a large cohort only a sample has them, and the others have -1.
    out_of_bag_ : bool
        Whether every label comes from a model that never saw that row's outcome.
    n_features_in_ : int
        The number of features, which is the last axis of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names. It is defined only if X was made of data frames with named columns.
    n_steps_ : int
        The number of time steps.
    missing_codes_ : list of list of float
        For each feature, the values that `predict` reads as unmeasured.
    risk_ranks_ : dict of int to ndarray
        For each k, the rank of each group's outcome in the fitted patients.
    seed_ : int
        The seed that `random_state` gave.
    ensemble_ : Ensemble
        The trained networks.
    consensus_ : Consensus or LatentClasses
        The groups at each k.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> group = np.arange(200) % 2
    >>> X = 4 * group[:, None, None] + rng.normal(size=(200, 5, 3))
    >>> model = Subphenotyper(hidden_dims=[5, 6, 7, 8], k_max=3, n_jobs=1).fit(X)
    >>> model.n_clusters_, np.bincount(model.labels_).tolist()
    (2, [100, 100])
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        hidden_dims: Sequence[int] | None = None,
        *,
        kind: str = "auto",
        k_min: int = DEFAULT_K_MIN,
        k_max: int = DEFAULT_K_MAX,
        outcome_type: str | None = None,
        network: Network | None = None,
        training: dict[str, Any] | None = None,
        voting: dict[str, Any] | None = None,
        zeros: str | None = None,
        cuda: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
        scheduler: str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.hidden_dims = hidden_dims
        self.kind = kind
        self.k_min = k_min
        self.k_max = k_max
        self.outcome_type = outcome_type
        self.network = network
        self.training = training
        self.voting = voting
        self.zeros = zeros
        self.cuda = cuda
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.scheduler = scheduler

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        valid: Any = None,
        labels_only: bool = False,
    ) -> Self:
        """Find the groups. Every row is a development patient.

        Parameters
        ----------
        X : array-like of shape (n_patients, n_steps, n_features)
            In any units, with NaN where nothing was measured. A list of series of unequal length
            will do, and a flat table is one time step.
        y : array-like of shape (n_patients,) or (n_patients, 2), or None
            1 or 0, or a number, or an event and its days. Without it, the networks only
            reconstruct the series.
        groups : array-like of shape (n_patients,), or None
            Rows that share a value are the stays of one patient.
        valid : array-like of bool, or None
            Matters only with `training={"out_of_bag": 0}`. It marks the rows that check the
            networks and do not train them, which by default are a random eighth.
        labels_only : bool, default=False
            Leave out all that `labels_` and `predict` do not need, as refits do.

        Returns
        -------
        self
        """
        parameters = check_parameters(self.get_params())
        study = check_study(X, y, groups, valid, self.outcome_type, self.zeros, parameters.seed)
        range_of_k(parameters, study, len(parameters.hidden_dims))  # to refuse before the wait
        workers = within_memory(parameters.workers, len(study))

        # 1. Scale.
        scaler = fit_scaler(study, parameters.training)
        training = with_usable_views(parameters.training, scaler)

        # 2. Train. Latent classes need no network.
        trained = []
        if parameters.kind != CLASSES:
            configs = member_configs(parameters.hidden_dims, training)
            results = train_members(
                study,
                scaler,
                configs,
                training,
                self.network,
                workers,
                parameters.cuda,
                curves=False,
            )
            trained = sorted(results, key=lambda result: result.member.hidden_dim)
        ensemble = Ensemble(scaler, [result.member for result in trained], self.network)
        representations = {result.member.hidden_dim: result.representation for result in trained}

        # 3 to 5. Vote, cluster and choose.
        patients = DevelopmentSet.of(study, study.fitted, ensemble, representations)
        self.fit_consensus(study, patients, ensemble, representations, parameters, labels_only)
        if not labels_only:
            self.calibrate(study, patients)
        return self

    def fit_consensus(
        self,
        study: Study,
        patients: DevelopmentSet,
        ensemble: Ensemble | None,
        representations: Mapping[int, np.ndarray],
        parameters: Parameters,
        labels_only: bool = False,
    ) -> None:
        """The part of `fit` that step 02 runs. It learns from `patients`, and labels everyone.

        A representation that no member of `ensemble` made is clustered as it is.
        """
        self._forget_fit()
        ks = range_of_k(parameters, study, len(representations))
        voting = parameters.voting
        workers = within_memory(parameters.workers, len(study), limit=2)
        out_of_bag = ensemble.out_of_bag(representations) if ensemble else {}
        label = partial(
            label_study,
            study=study,
            representations=representations,
            out_of_bag=out_of_bag,
            workers=workers,
        )
        with threadpool_limits(1):  # as in the workers, so that the number of cores changes nothing
            chosen, other = find_groups(
                patients, ks, parameters.kind, parameters.training, voting, workers, not labels_only
            )
            labelling = label(
                replace(chosen.grouping, k=parameters.n_clusters or chosen.grouping.k)
            )
            self.other_labels_ = None
            if other and not labels_only:
                rows = sample(np.flatnonzero(study.cohort.measured), MAX_DESCRIBED)
                self.other_labels_ = np.full(len(study), NO_GROUP, np.int8)
                self.other_labels_[rows] = label(other.grouping, rows=rows).labels[other.grouping.k]

        self.choice_ = Choice(
            k=chosen.grouping.k,
            evidence=chosen.evidence,
            other=other.evidence if other else None,
            imposed=parameters.kind != "auto",
            searched=bool(voting.search),
        )
        self.kind_: str | None = chosen.evidence.kind
        self.consensus_ = labelling.grouping
        self.votes_ = labelling.votes
        self.placement_ = labelling.placement
        saw_no_outcome = chosen.evidence.source.is_mixture or not study.supervision.present
        self.out_of_bag_ = saw_no_outcome or bool(out_of_bag)
        self.confidence_model_: ConfidenceModel | None = None
        self.seed_ = parameters.seed
        self._describe_input(study, ensemble)
        self.describe_groups(study, labelling.labels)

    def describe_groups(self, study: Study, labels_by_k: dict[int, np.ndarray]) -> None:
        """Set the attributes that describe the chosen k, from everyone's labels at each k."""
        cohort = study.cohort
        k = self.consensus_.k
        assignments = assignment_table(labels_by_k, k, cohort.measured)
        labels = labels_of(assignments["subphenotype"])
        n_found = len(np.unique(labels[study.development]))
        if n_found < k:
            raise TooFewPatientsError(
                f"the development patients fall into only {n_found} distinct groups, so k cannot "
                f"be {k}. Lower --k, or check that their rows differ."
            )
        self.assignments_ = assignments
        self.labels_ = labels
        self.n_clusters_ = k

        evaluated = np.flatnonzero(cohort.measured) if self.out_of_bag_ else study.test
        self.groups_ = group_table(labels, study.outcome, evaluated, k, cohort.patient)
        self.outcome_ = study.outcome[evaluated[:0]]  # only its kind is kept, with no patient
        self.risk_ranks_: dict[int, np.ndarray] = {}
        if study.outcome.present:
            outcome = study.outcome[study.development]
            for n_groups, values in labels_by_k.items():
                self.risk_ranks_[n_groups] = outcome.risk_ranks(values[study.development], n_groups)
        rows = sample(study.development, MAX_PROFILED)
        means = patient_means(cohort.X[rows])
        self.profile_ = feature_medians(
            means, labels[rows], k, cohort.features, cohort.patient[rows]
        )

    def calibrate(self, study: Study, patients: DevelopmentSet) -> None:
        """The last part of `fit`: the probability of each patient's group.

        A mixture gives probabilities by itself, but the networks' votes must be calibrated.
        """
        consensus = self.consensus_
        if isinstance(consensus, Consensus) and patients.has_all_networks:
            patients = patients.take(sample(np.arange(len(patients)), MAX_CALIBRATED))
            with threadpool_limits(1):
                self.confidence_model_ = ConfidenceModel.fit(
                    patients.X, patients.representations, self.ensemble_, consensus, self.seed_
                )
        self.assignments_["confidence"] = self._classifier().confidence(
            study.cohort.X, self.placement_
        )

    def change_k(
        self,
        n_clusters: int | None,
        study: Study,
        representations: Mapping[int, np.ndarray],
        out_of_bag: Mapping[int, np.ndarray],
        labels_by_k: dict[int, np.ndarray],
    ) -> None:
        """Report another of the fitted k for the study's patients, without fitting anything."""
        self.n_clusters = n_clusters
        k = n_clusters or self.choice_.k
        self.consensus_ = replace(self.consensus_, k=k)
        if isinstance(self.consensus_, LatentClasses):
            placements, self.votes_ = self.consensus_.only(k).place(study.cohort.X)
            self.placement_ = placements[k]
        else:
            partition = self.consensus_.partitions[k]
            self.votes_ = {k: partition.votes(representations)}
            self.placement_ = partition.assign(self.votes_[k], out_of_bag)
        self.describe_groups(study, labels_by_k)
        confidence = self._classifier().confidence(study.cohort.X, self.placement_)
        self.assignments_["confidence"] = confidence

    def fit_predict(self, X: Any, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Call `fit` and return `labels_`. Unlike scikit-learn's default, this passes y on."""
        return self.fit(X, y, **fit_params).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Give new patients their groups.

        Parameters
        ----------
        X : array-like of shape (n_patients, n_steps, n_features)
            As in `fit`, though it may have fewer time steps. The columns of data frames are
            matched by name, if the model was fitted on named columns.

        Returns
        -------
        labels : ndarray of shape (n_patients,)
            -1 for a patient with no measurement.
        """
        return np.concatenate(self._in_blocks(self._classifier().predict, self._check_input(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give each patient's probability of each group.

        For latent classes it is the posterior probability. For the networks' clusters and strata
        it is the calibrated probability that a complete record would be given that group. Both
        allow for missing values. After a fit with `labels_only`, the networks' is not calibrated.

        Parameters
        ----------
        X : array-like, as in `predict`

        Returns
        -------
        probabilities : ndarray of shape (n_patients, n_clusters_)
            NaN for a patient with no measurement.
        """
        return np.concatenate(
            self._in_blocks(self._classifier().predict_proba, self._check_input(X))
        )

    def transform(self, X: Any) -> np.ndarray:
        """Give every network's representation of each patient, side by side.

        With `kind="classes"` there is no network, and it gives the terms that the mixtures see.

        Parameters
        ----------
        X : array-like, as in `predict`

        Returns
        -------
        representations : ndarray of shape (n_patients, 2 * sum(hidden_dims))
        """
        return np.concatenate(self._in_blocks(self._classifier().transform, self._check_input(X)))

    def over_time(self, X: Any) -> pd.DataFrame:
        """Give each patient's likeliest final group after every time step, from earlier values.

        Parameters
        ----------
        X : array-like, as in `predict`

        Returns
        -------
        table : DataFrame
            A row for each patient and time step, with `id` (the row of X), `step` (from 1),
            `subphenotype`, and its probability, `confidence`.
        """
        X = self._as_series(X)
        n_steps = X.shape[1]
        follow = partial(
            self._classifier().over_time, n_steps=n_steps, zero_padded=self.zeros_ == "padding"
        )
        block_size = int(
            np.clip(STEPS_PER_TASK // (len(update_steps(n_steps)) * self.n_steps_), 256, BLOCK)
        )
        results = np.concatenate(self._in_blocks(follow, self._check_input(X), block_size))
        labels, probabilities = results.reshape(-1, 2).T
        row, step = np.divmod(np.arange(len(labels)), n_steps)
        columns = {
            "id": row,
            "step": step + 1,
            "subphenotype": named_groups(labels.astype(int), self.n_clusters_),
            "confidence": probabilities.round(4),
        }
        return pd.DataFrame(columns)

    def assign(self, X: np.ndarray) -> pd.DataFrame:
        """Give the columns of `assignments.csv`, for an array that has been checked already."""
        return self.assign_with_probabilities(X).groups

    def assign_with_probabilities(self, X: np.ndarray) -> Assignments:
        """As `assign`, and from the same pass, each patient's probability of every group."""
        blocks = self._in_blocks(self._classifier().assign, X)
        return Assignments(
            pd.concat([block.groups for block in blocks], ignore_index=True),
            pd.concat([block.probabilities for block in blocks], ignore_index=True),
        )

    def save(self, folder: str | Path, **description: Any) -> None:
        """Write the frozen model that `FrozenModel.load` and step 05 read.

        Parameters
        ----------
        folder : str or Path
        **description
            Any of `features`, `units` and `bin_hours`. The features are by default
            `feature_names_in_`.
        """
        from subpheno import FrozenModel  # the only place where the estimator meets files

        check_is_fitted(self)
        description = {"features": self._feature_names()} | description
        FrozenModel.of(self, Description(**description)).save(folder)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_clusters_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _classifier(self) -> Classifier:
        check_is_fitted(self)
        ensemble = getattr(self, "ensemble_", None)
        if isinstance(self.consensus_, LatentClasses):
            return MixtureClassifier(ensemble, self.consensus_)
        return NetworkClassifier(ensemble, self.consensus_, self.confidence_model_)

    def _describe_input(self, study: Study, ensemble: Ensemble | None) -> None:
        """Set the attributes against which new patients' data are checked."""
        cohort = study.cohort
        _, self.n_steps_, self.n_features_in_ = cohort.X.shape
        if cohort.description.features:
            self.feature_names_in_ = np.array(cohort.description.features, object)
        self.zeros_ = cohort.description.zeros
        if ensemble:
            self.ensemble_ = ensemble
            self.reference_ = Reference.fit(cohort.X, ensemble.scaler, cohort.patient)
            self.missing_codes_ = codes_of_model(cohort, self.reference_.limits)

    def _forget_fit(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _feature_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", []))

    def _as_series(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = check_new_series(X, self.n_steps_, self._feature_names())
        if X.shape[2] != self.n_features_in_ or X.shape[1] > self.n_steps_:
            raise InputError(
                f"X is {X.shape}, but the model was fitted on {self.n_steps_} time steps of "
                f"{self.n_features_in_} features. Give the same steps and features, in the same "
                "order."
            )
        return X

    def _check_input(self, X: Any) -> np.ndarray:
        """X as in the fit: an array of the same shape, without padding and missing-value codes."""
        X = self._as_series(X)
        if self.zeros_ == "padding":
            X, _ = without_padding(X)
        X, _ = without_codes(X, self.missing_codes_)
        return pad_steps(X, self.n_steps_)

    def _in_blocks(
        self, method: Callable[..., Any], X: np.ndarray, block_size: int = BLOCK
    ) -> list[Any]:
        """Apply a method of `Classifier` to blocks of patients, which run in parallel."""
        starts = range(0, len(X), block_size)
        tasks = [partial(method, X[start : start + block_size]) for start in starts]
        if len(tasks) == 1 and not self.scheduler:
            return [tasks[0]()]
        workers = within_memory(check_workers(self.n_jobs, self.scheduler), len(X))
        return list(run_tasks(tasks, workers, "Assigning", shared_arrays=False))
