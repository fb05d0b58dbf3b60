"""The method from end to end: the one way from X to labels.

1. `ensemble.py` trains a network of `networks.py` for each hidden dimension.
2. `votes.py` runs K-means on each network's representation.
3. `consensus.py` turns the votes into similarities, and runs the last K-means on those.

`choice.py` does 2 and 3 on each view of the labs, and keeps natural clusters if there are any.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from subpheno.arrays import (
    as_dataset,
    as_series,
    cohort_without_codes,
    cohort_without_padding,
    pad_steps,
    without_codes,
    without_padding,
)
from subpheno.assignment.classifier import Classifier, confidence
from subpheno.assignment.confidence import Certainty
from subpheno.assignment.reference import Reference
from subpheno.data import MIN_TRAINING, Cohort, Description
from subpheno.descriptive import feature_medians
from subpheno.errors import InputError, TooFewPatientsError
from subpheno.method.choice import Patients, choose
from subpheno.method.consensus import Consensus, assignments, labels_of, named
from subpheno.method.ensemble import TEAM, Ensemble, Network, roles
from subpheno.method.gaps import gap_summaries
from subpheno.method.preprocess import Scaler
from subpheno.outcomes import group_table
from subpheno.outcomes.base import Outcome
from subpheno.parallel import run_tasks, within_memory
from subpheno.patients import BLOCK
from subpheno.sampling import MAX_CALIBRATED, MAX_FITTED, MAX_PROFILED, draw_folds, sample
from subpheno.settings import ClusterSettings, RepresentSettings, Training, Voting
from subpheno.study import Study, outcomes_of
from subpheno.summaries import patient_means

MAX_COLUMNS = 8_000  # votes times k: the side of a matrix that is decomposed
STEPS_A_TASK = 2_500_000  # of patients' series, which `over_time` reads again at each step


class Subphenotyper(ClusterMixin, TransformerMixin, BaseEstimator):
    """Deep consensus clustering of clinical time series (Tan et al. 2024).

    X is [patients, time steps, features] in any units, with NaN where nothing was measured.

    Parameters
    ----------
    n_clusters : the number of groups, or None to choose it from `k_min` to `k_max`.
    hidden_dims : one network is trained for each. None is the default of step 01.
    outcome_type : "continuous" for such a y, or "none" to train without it. None goes by y's shape.
    network : a function like `subpheno.networks.build_model`, which None stands for.
    training, voting : the flags of steps 01 and 02 by name, such as `{"epoch": 20}`.
    zeros : whether all-zero steps at a record's ends are "values" or "padding". None looks at X.
    cuda, n_jobs, scheduler : where the work runs, as in the scripts.
    random_state : the seed of everything.

    Attributes
    ----------
    labels_ : each row's group, from 0 by rising risk or else falling size; -1 with no measurement.
    n_clusters_ : the number of groups.
    out_of_bag_ : whether every label comes from networks that never saw that row's outcome.
    choice_ : the `k` that the data suggest, its `reason`, and the number of `natural` clusters.
    ensemble_, consensus_ : the two halves, which steps 01 and 02 fit.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        hidden_dims: Sequence[int] | None = None,
        *,
        k_min: int = ClusterSettings.k_min,
        k_max: int = ClusterSettings.k_max,
        outcome_type: str | None = None,
        network: Network | None = None,
        training: dict[str, Any] | None = None,
        voting: dict[str, Any] | None = None,
        zeros: str | None = None,
        cuda: int = 1,
        random_state: int = 0,
        n_jobs: int = -1,
        scheduler: str | None = None,
    ) -> None:
        self.n_clusters, self.k_min, self.k_max = n_clusters, k_min, k_max
        self.hidden_dims, self.network, self.outcome_type = hidden_dims, network, outcome_type
        self.training, self.voting, self.zeros = training, voting, zeros
        self.cuda, self.n_jobs, self.scheduler = cuda, n_jobs, scheduler
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        valid: Any = None,
        labels_only: bool = False,
    ) -> Self:
        """Every row is a development patient. Rows that share one of `groups` are one patient's.

        y is 1 or 0, or [N, 2] of an event and its days, or a number. Without it the networks only
        rebuild the labs. `valid` matters only with `out_of_bag` off: it marks the rows that check
        the networks and do not train them, by default an eighth. `labels_only` is for refits: it
        leaves out all that `labels_` and `predict` do not need.
        """
        study = self._study(X, y, groups, valid)
        first, second = self._settings()
        dims, workers = first.hidden_dims, within_memory(first.workers, len(study))
        range_of_k(second, study, len(dims))  # to refuse before the wait
        ensemble = Ensemble.untrained(study, first.training, self.network)
        trained = ensemble.train(
            study, roles(dims, first.training), first.training, workers, first.cuda, curves=False
        )
        representations = {member.hidden_dim: z for member, z, _ in trained}
        self.fit_consensus(study, ensemble, dict(sorted(representations.items())), labels_only)
        return self if labels_only else self.calibrate(study, ensemble, representations)

    def fit_consensus(
        self,
        study: Study,
        ensemble: Ensemble | None,
        representations: Mapping[int, np.ndarray],
        labels_only: bool = False,
    ) -> Self:
        """The second half of `fit`. It learns from development patients, and labels everyone.

        A representation that no member of `ensemble` made is clustered as it is.
        """
        cohort, settings = study.cohort, self._settings()[1]
        settings = replace(settings, workers=within_memory(settings.workers, len(study), most=2))
        ks = range_of_k(settings, study, len(representations))
        rows = sample(study.development, MAX_FITTED)
        members = {member.hidden_dim: member for member in ensemble.members} if ensemble else {}
        unseen = {n: ~member.seen for n, member in members.items() if member.seen is not None}
        with threadpool_limits(1):  # as in the workers, so that the number of cores changes nothing
            X, fitted = cohort.X[rows], {n: z[rows] for n, z in representations.items()}
            scaler = ensemble.scaler if ensemble else Scaler.fit(X)
            hidden = {n: mask[rows] for n, mask in unseen.items()}
            patients = Patients(
                fitted,
                members,
                hidden,
                scaler.transform(X),
                study.supervision[rows],
                cohort.patient[rows],
            )
            partitions, self.choice_ = choose(
                patients, lambda few: gap_summaries(X[few], scaler), ks, settings, labels_only
            )
            consensus = Consensus(self.choice_.settled(settings.k)[0], partitions)
            self.votes_ = consensus.votes(representations)
            counted = _out_of_bag(ensemble, representations)
            self.consensus_, labels = _ordered(consensus, self.votes_, counted, study)
        self.out_of_bag_ = bool(counted) or not study.supervision.present
        self.steps_, self.zeros_ = cohort.X.shape[1], cohort.description.zeros
        if ensemble:
            self.ensemble_ = ensemble
            self.reference_ = Reference.fit(cohort.X, scaler, cohort.patient)
        self.certainty_: Certainty | None = None
        return self.report_on(study, labels)

    def report_on(self, study: Study, by_k: dict[int, np.ndarray]) -> Self:
        """Describe the groups of the chosen k, from everyone's labels at each."""
        cohort, k = study.cohort, self.consensus_.k
        assigned = assignments(by_k, k, cohort.measured)
        labels = labels_of(assigned["subphenotype"])
        if (found := len(np.unique(labels[study.development]))) < k:
            raise TooFewPatientsError(
                f"the development patients fall into only {found} distinct groups, so k cannot be "
                f"{k}. Lower --k, or check that their rows differ."
            )
        self.assignments_, self.labels_, self.n_clusters_ = assigned, labels, k
        judged = np.flatnonzero(cohort.measured) if self.out_of_bag_ else study.test
        self.groups_ = group_table(labels, study.outcome, judged, k, cohort.patient)
        self.outcome_ = study.outcome[judged[:0]]  # its kind, for the words of that table
        rows = sample(study.development, MAX_PROFILED)
        means = patient_means(cohort.X[rows])
        self.profile_ = feature_medians(
            means, labels[rows], k, cohort.features, cohort.patient[rows]
        )
        return self

    def calibrate(
        self, study: Study, ensemble: Ensemble | None, representations: Mapping[int, np.ndarray]
    ) -> Self:
        """The last part of `fit`: how sure a group is. It takes the networks of all who vote."""
        consensus, X = self.consensus_, study.cohort.X
        if not self.certainty_ and ensemble and len(ensemble.members) == len(representations):
            rows, seed = sample(study.development, MAX_CALIBRATED), self._settings()[1].voting.seed
            z = {n: representations[n][rows] for n in consensus.voting}
            with threadpool_limits(1):
                self.certainty_ = Certainty.fit(X[rows], z, ensemble, consensus, seed)
        partition = consensus.partitions[consensus.k]
        placed = partition.assign(
            partition.votes(representations), _out_of_bag(ensemble, representations)
        )
        self.assignments_["confidence"] = confidence(self.certainty_, X, placed)
        return self

    def fit_predict(self, X: Any, y: Any = None, **more: Any) -> np.ndarray:
        return self.fit(X, y, **more).labels_  # scikit-learn's own would drop y

    def predict(self, X: Any) -> np.ndarray:
        """[N] each patient's group, or -1 with no measurement."""
        return np.concatenate(self._in_blocks(Classifier.labels, self._checked(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, k] how near a patient's votes are to each group's. NaN with no measurement."""
        return np.concatenate(self._in_blocks(Classifier.membership, self._checked(X)))

    def transform(self, X: Any) -> np.ndarray:
        """[N, sum of 2n] every member's representation, side by side."""
        return np.concatenate(self._in_blocks(Classifier.joined, self._checked(X)))

    def assign(self, X: np.ndarray) -> pd.DataFrame:
        """The columns of `assignments.csv`, for an X that is laid out as in `fit`."""
        return pd.concat(self._in_blocks(Classifier.assign, X), ignore_index=True)

    def over_time(self, X: Any) -> pd.DataFrame:
        """A row a patient (`id`, their row of X) and `step`, from 1: the `subphenotype` in which
        they are likeliest to end, and that probability, from what was known by then."""
        X = as_series(X)
        work = partial(Classifier.over_time, steps=X.shape[1], padded=self.zeros_ == "padding")
        size = int(np.clip(STEPS_A_TASK // (X.shape[1] * self.steps_), 256, BLOCK))
        followed = np.concatenate(self._in_blocks(work, self._checked(X), size))
        labels, sure = followed.reshape(-1, 2).T
        row, step = np.divmod(np.arange(len(labels)), X.shape[1])
        groups = named(labels.astype(int), self.n_clusters_)
        return pd.DataFrame(
            {"id": row, "step": step + 1, "subphenotype": groups, "confidence": sure.round(4)}
        )

    def save(self, folder: Any, **description: Any) -> None:
        """Write the frozen model. `description` takes `features`, `units` and `bin_hours`."""
        from subpheno import FrozenModel  # the stored form: all else here is free of files

        check_is_fitted(self)
        FrozenModel.of(self, Description(**description)).save(folder)

    def _settings(self) -> tuple[RepresentSettings, ClusterSettings]:
        """The parameters as the flags of steps 01 and 02, which checks them."""
        flags = self.get_params() | {"k": self.n_clusters, "seed": self.random_state}
        for group, given in ((Training, self.training or {}), (Voting, self.voting or {})):
            known = [field.name for field in fields(group) if field.name != "seed"]
            if unknown := set(given) - set(known):
                raise InputError(
                    f"{group.__name__.lower()} has {unknown.pop()!r}. Use any of "
                    f"{', '.join(known)}."
                )
            flags |= given
        flags = {name: np.asarray(v).tolist() for name, v in flags.items() if v is not None}
        return RepresentSettings.from_flags(flags), ClusterSettings.from_flags(flags)

    def _study(self, X: Any, y: Any, groups: Any, valid: Any) -> Study:
        given, seed = isinstance(y, Outcome), self._settings()[0].training.seed
        X, values = as_dataset((X, None if given else y))
        patient = np.arange(len(X)) if groups is None else np.asarray(groups)
        for name, column in (("groups", patient), ("valid", valid)):
            if column is not None and (np.shape(column) != (len(X),) or pd.isna(column).any()):
                raise InputError(f"{name} must have one value for each of X's {len(X):,} rows.")
        cohort = cohort_without_codes(
            cohort_without_padding(Cohort(X, values, pd.DataFrame({"id": patient})), self.zeros)
        )
        outcome, supervision = (y, y) if given else outcomes_of(cohort, self.outcome_type)
        if valid is None:
            valid = draw_folds(supervision.strata, cohort.patient, 8, seed) == 0
        study = Study(cohort, outcome, supervision, np.where(valid, "valid", "train"))
        train = supervision[study.rows("train")]
        if (
            len(train) < MIN_TRAINING
            or train.varies < train.present
            or not len(study.rows("valid"))
        ):
            raise TooFewPatientsError(
                f"too few patients: {len(train)} would train the networks. It takes "
                f"{MIN_TRAINING} whose outcomes differ, and one more to check them."
            )
        return study

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X, fitted = as_series(X), (self.steps_, len(self.ensemble_.scaler.mean))
        if X.shape[2] != fitted[1] or X.shape[1] > fitted[0]:
            raise InputError(
                f"X is {X.shape}, but the model was fitted on {fitted[0]} time steps of "
                f"{fitted[1]} features. Give the same steps and features, in the same order."
            )
        X = without_padding(X)[0] if self.zeros_ == "padding" else X
        X = without_codes(X, self.reference_.limits)[0]
        return pad_steps(X, fitted[0])

    def _in_blocks(self, work: Callable[..., Any], X: np.ndarray, size: int = BLOCK) -> list[Any]:
        starts = range(0, len(X), size)
        classifier = Classifier(self.ensemble_, self.consensus_, self.certainty_)
        tasks = (partial(work, classifier, X[i : i + size]) for i in starts)
        if len(starts) == 1 and not self.scheduler:
            return [task() for task in tasks]
        workers = within_memory(self._settings()[0].workers, len(X))
        return list(run_tasks(tasks, len(starts), workers, "Assigning"))


def _out_of_bag(ensemble: Ensemble | None, dims: Collection[int]) -> dict[int, np.ndarray]:
    """By member: the rows that it never saw. Empty unless each view has such a member for each."""
    members = ensemble.members if ensemble else []
    unseen = {member.hidden_dim: ~member.seen for member in members if member.seen is not None}
    covered = len(unseen) == len(dims) >= TEAM and all(
        np.any([unseen[m.hidden_dim] for m in members if m.view == view], axis=0).all()
        for view in {member.view for member in members}
    )
    return unseen if covered else {}


def _ordered(
    consensus: Consensus,
    votes: dict[int, np.ndarray],
    unseen: dict[int, np.ndarray],
    study: Study,
) -> tuple[Consensus, dict[int, np.ndarray]]:
    """The groups of every k, numbered by development patients' outcomes, and everyone's labels."""
    rows, partitions, labels = study.development, {}, {}
    for k, partition in consensus.partitions.items():
        found = partition.assign(votes[k], unseen)[0]
        ranks = study.supervision[rows].ranks(found[rows], k)
        partitions[k], labels[k] = partition.relabelled(ranks), ranks.astype(np.int8)[found]
    return replace(consensus, partitions=partitions), labels


def range_of_k(settings: ClusterSettings, study: Study, n_members: int) -> list[int]:
    if settings.k_min > settings.k_max:
        raise InputError(f"--k_min is {settings.k_min}, above --k_max, which is {settings.k_max}.")
    ends = [settings.k_min, settings.k_max, settings.k or settings.k_min]
    if len(study.development) < 2 * max(ends):
        raise TooFewPatientsError(
            f"too few patients for k = {max(ends)}: {len(study.development)} development patients "
            f"allow --k_max {len(study.development) // 2} at most."
        )
    if n_members * settings.voting.votes * max(ends) > MAX_COLUMNS:
        raise InputError(
            f"{n_members} members x {settings.voting.votes} votes x k = {max(ends)} is over the "
            f"limit of {MAX_COLUMNS:,}. Lower --votes or --k_max."
        )
    return list(range(min(ends), max(ends) + 1))
