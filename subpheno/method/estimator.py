"""The method from end to end: the one way from X to labels.

1. `ensemble.py` trains a network of `networks.py` for each hidden dimension.
2. `votes.py` runs K-means on each network's representation.
3. `consensus.py` turns the votes into similarities, and runs the last K-means on those.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from subpheno.arrays import as_dataset, as_series, known_outcomes, unpadded, without_padding
from subpheno.data import BLOCK, MIN_TRAINING, Cohort, Description, Study, has_values
from subpheno.errors import InputError
from subpheno.method.choice import REGROUPINGS, Agreement, choose_k, regroup, selection_table
from subpheno.method.consensus import Centres, Consensus, final_kmeans, labels_of
from subpheno.method.ensemble import Ensemble, Network
from subpheno.method.outcome import group_table
from subpheno.method.preprocess import patient_means
from subpheno.method.reference import Reference, lab_medians
from subpheno.method.votes import common_scales, divide, fit_voter, gather, input_space, pooled
from subpheno.parallel import run_tasks, within_memory
from subpheno.sampling import MAX_FITTED, MAX_PROFILED, derive_seed, draw_folds, sample
from subpheno.settings import ClusterSettings, RepresentSettings, Training, Voting

MAX_COLUMNS = 8_000  # votes times k: the side of a matrix that is decomposed


class Subphenotyper(ClusterMixin, TransformerMixin, BaseEstimator):
    """Deep consensus clustering of clinical time series (Tan et al. 2024).

    X is [patients, time steps, features] in any units, with NaN where nothing was measured.

    Parameters
    ----------
    n_clusters : the number of groups, or None to choose it from `k_min` to `k_max`.
    hidden_dims : one network is trained for each. None is the default of step 01.
    network : a function like `subpheno.networks.build_model`, which None stands for.
    training, voting : the flags of steps 01 and 02 by name, such as `{"epoch": 20}`.
    zeros : whether all-zero steps at a record's ends are "values" or "padding". None looks at X.
    cuda, n_jobs, scheduler : where the work runs, as in the scripts.
    random_state : the seed of everything.

    Attributes
    ----------
    labels_ : each row's group, from 0 by rising risk, or -1 with no measurement.
    n_clusters_ : the number of groups.
    ensemble_, consensus_ : the two halves, which steps 01 and 02 fit.
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        hidden_dims: Sequence[int] | None = None,
        *,
        k_min: int = ClusterSettings.k_min,
        k_max: int = ClusterSettings.k_max,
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
        self.hidden_dims, self.network = hidden_dims, network
        self.training, self.voting, self.zeros = training, voting, zeros
        self.cuda, self.n_jobs, self.scheduler = cuda, n_jobs, scheduler
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, groups: Any = None, *, valid: Any = None) -> Self:
        """Every row is a development patient. Rows that share one of `groups` are one patient's.

        `valid` marks the rows that check the networks and do not train them: by default an eighth.
        """
        study = self._study(X, y, groups, valid)
        first, second = self._settings()
        dims, workers = first.hidden_dims, within_memory(first.workers, len(study.y))
        range_of_k(second, study, len(dims))  # to refuse before the wait
        ensemble = Ensemble.untrained(study, self.network)
        trained = ensemble.train(study, dims, first.training, workers, first.cuda)
        representations = {member.hidden_dim: z for member, z, _ in trained}
        return self.fit_consensus(study, ensemble, dict(sorted(representations.items())))

    def fit_consensus(
        self, study: Study, ensemble: Ensemble | None, representations: Mapping[int, np.ndarray]
    ) -> Self:
        """The second half of `fit`. It learns from development patients, and labels everyone.

        A representation that no member of `ensemble` made is clustered as it is.
        """
        cohort, settings = study.cohort, self._settings()[1]
        self.steps_ = cohort.X.shape[1]
        self.zeros_ = cohort.description.zeros
        self.consensus_, self.votes_, self.agreement_, self.reason_ = _cluster(
            study, ensemble, representations, settings
        )
        self.n_clusters_ = k = self.consensus_.k
        self.assignments_ = self.consensus_.assign(self.votes_, cohort.measured)
        self.labels_ = labels = labels_of(self.assignments_["subphenotype"])
        rows = sample(study.development, MAX_PROFILED)
        self.groups_ = group_table(labels, study.y, study.test, k, cohort.description.matched)
        self.profile_ = lab_medians(patient_means(cohort.X[rows]), labels[rows], k, cohort.features)
        if ensemble:
            self.ensemble_, self.reference_ = ensemble, Reference.fit(cohort.X, ensemble.scaler)
        return self

    def fit_predict(self, X: Any, y: Any = None, **more: Any) -> np.ndarray:
        return self.fit(X, y, **more).labels_  # scikit-learn's own would drop y

    def predict(self, X: Any) -> np.ndarray:
        """[N] each patient's group, or -1 with no measurement."""
        return labels_of(self.assign(self._checked(X))["subphenotype"])

    def predict_proba(self, X: Any) -> np.ndarray:
        """[N, k] how near a patient's votes are to each group's. NaN with no measurement."""
        return np.concatenate(self._in_blocks(_membership, self._checked(X)))

    def transform(self, X: Any) -> np.ndarray:
        """[N, sum of 2n] every member's representation, side by side."""
        return np.concatenate(self._in_blocks(_joined, self._checked(X)))

    def assign(self, X: np.ndarray) -> pd.DataFrame:
        """The columns of `assignments.csv`, for an X that is laid out as in `fit`."""
        return pd.concat(self._in_blocks(_assignments, X), ignore_index=True)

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
        X, y = as_dataset((X, y))
        y, patient = known_outcomes(y), np.arange(len(X)) if groups is None else np.asarray(groups)
        for name, given in (("groups", patient), ("valid", valid)):
            if given is not None and (np.shape(given) != y.shape or pd.isna(given).any()):
                raise InputError(f"{name} must have one value for each of X's {len(X):,} rows.")
        cohort = unpadded(Cohort(X, y, pd.DataFrame({"id": patient})), self.zeros)
        if valid is None:
            valid = draw_folds(y, cohort.patient, 8, self._settings()[0].training.seed) == 0
        study = Study(cohort, y, np.where(valid, "valid", "train"))
        train = y[study.rows("train")]
        if len(train) < MIN_TRAINING or np.ptp(train) == 0 or not len(study.rows("valid")):
            raise InputError(
                f"too few patients: {len(train)} would train the networks. It takes "
                f"{MIN_TRAINING}, with and without the outcome, and one more to check them."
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
        return np.pad(X, [(0, 0), (0, fitted[0] - X.shape[1]), (0, 0)], constant_values=np.nan)

    def _in_blocks(self, work: Callable[..., Any], X: np.ndarray) -> list[Any]:
        starts, workers = range(0, len(X), BLOCK), self._settings()[0].workers
        tasks = (partial(work, self.ensemble_, self.consensus_, X[i : i + BLOCK]) for i in starts)
        if len(starts) == 1 and not workers.scheduler:
            return [task() for task in tasks]
        return list(run_tasks(tasks, len(starts), within_memory(workers, len(X)), "Assigning"))


def _assignments(ensemble: Ensemble, consensus: Consensus, X: np.ndarray) -> pd.DataFrame:
    return consensus.assign(consensus.votes(ensemble.transform(X)), has_values(X))


def _membership(ensemble: Ensemble, consensus: Consensus, X: np.ndarray) -> np.ndarray:
    votes = consensus.votes(ensemble.transform(X))[consensus.k]
    return np.where(
        has_values(X)[:, None], consensus.centres[consensus.k].membership(votes), np.nan
    )


def _joined(ensemble: Ensemble, _: Consensus, X: np.ndarray) -> np.ndarray:
    return np.where(has_values(X)[:, None], np.hstack(list(ensemble.transform(X).values())), np.nan)


def range_of_k(settings: ClusterSettings, study: Study, n_members: int) -> list[int]:
    if settings.k_min > settings.k_max:
        raise InputError(f"--k_min is {settings.k_min}, above --k_max, which is {settings.k_max}.")
    ends = [settings.k_min, settings.k_max, settings.k or settings.k_min]
    if len(study.development) < 2 * max(ends):
        raise InputError(
            f"too few patients for k = {max(ends)}: {len(study.development)} development patients "
            f"allow --k_max {len(study.development) // 2} at most."
        )
    if n_members * settings.voting.votes * max(ends) > MAX_COLUMNS:
        raise InputError(
            f"{n_members} members x {settings.voting.votes} votes x k = {max(ends)} is over the "
            f"limit of {MAX_COLUMNS:,}. Lower --votes or --k_max."
        )
    return list(range(min(ends), max(ends) + 1))


def _cluster(
    study: Study,
    ensemble: Ensemble | None,
    representations: Mapping[int, np.ndarray],
    settings: ClusterSettings,
) -> tuple[Consensus, dict[int, np.ndarray], dict[int, Agreement], str]:
    """The consensus, everyone's votes, how well they agree at each k, and why k was chosen."""
    ks, voting = range_of_k(settings, study, len(representations)), settings.voting
    workers, seed = within_memory(settings.workers, len(study.y), most=2), voting.seed
    development = study.development
    among = sample(np.arange(len(development)), MAX_FITTED)
    rows = development[among]
    sampled, is_train = (
        {n: z[rows] for n, z in representations.items()},
        study.split[rows] == "train",
    )
    with threadpool_limits(1):  # as in the workers, so that the number of cores changes nothing
        scales, space = {n: np.eye(z.shape[1]) for n, z in sampled.items()}, None
        if ensemble and voting.scale == "common":
            inputs = ensemble.scaler.transform(study.cohort.X[rows])
            seen = {n: z[is_train] for n, z in sampled.items()}
            scales |= common_scales(seen, ensemble.members, inputs[is_train], voting.risk_weight)
            space = input_space(inputs, study.y[rows], is_train, voting.risk_weight)
        shares = pooled([z @ scales[n] for n, z in sampled.items()])
        space = shares.sum(axis=0) if space is None else space
        starts = {k: labels for k, labels in divide(space, max(ks)).items() if k in ks}

    def run(title: str, total: int, tasks: Iterator[Callable[[], Any]]) -> list[Any]:
        return list(run_tasks(tasks, total, workers, title))

    fits = (
        partial(fit_voter, z, scales[n], starts, voting.votes, derive_seed(seed, n))
        for n, z in sampled.items()
    )
    voters = dict(zip(sampled, run("Voting", len(sampled), fits), strict=True))
    casts = (partial(voter.cast, representations[n]) for n, voter in voters.items())
    votes = gather(run("Assigning", len(voters), casts))
    draws = (partial(regroup, space, shares, ks, derive_seed(seed, i)) for i in range(REGROUPINGS))
    again = run("Resampling", REGROUPINGS, draws)
    y = study.y[development]
    solves = (
        partial(_solve, votes[k][development], y, among, starts[k], [a[k] for a in again], k, seed)
        for k in ks
    )
    solved = zip(*run("Consensus", len(ks), solves), strict=True)
    centres, agreement = (dict(zip(ks, part, strict=True)) for part in solved)
    k, reason = (settings.k, "set with --k") if settings.k else choose_k(selection_table(agreement))
    return Consensus(k, voters, centres), votes, agreement, reason


def _solve(
    votes: np.ndarray,
    y: np.ndarray,
    among: np.ndarray,
    start: np.ndarray,
    again: list[np.ndarray],
    k: int,
    seed: int,
) -> tuple[Centres, Agreement]:
    fitted = votes[among]
    labels = final_kmeans(fitted, start, k, derive_seed(seed, k))
    centres = Centres.of(fitted, labels, k).by_risk(votes, y)
    return centres, Agreement.of(fitted, centres.assign(fitted)[0], k, again, seed)
