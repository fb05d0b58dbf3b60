"""The estimator's checks of its parameters and of its input."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.utils import check_random_state

from subpheno.arrays import as_dataset, as_series, cohort_without_codes, cohort_without_padding
from subpheno.data import MIN_TRAINING, Cohort, Description
from subpheno.errors import InputError, TooFewPatientsError
from subpheno.frames import column_names, in_column_order
from subpheno.outcomes import doubtful_coding
from subpheno.outcomes.base import Outcome
from subpheno.parameters import (
    DEFAULT_HIDDEN_DIMS,
    GROUP_KINDS,
    MAX_HIDDEN_DIM,
    MAX_K,
    MAX_SEED,
    OUTCOME_TYPES,
    Training,
    Voting,
    Workers,
    check_choice,
    check_field,
    check_number,
)
from subpheno.sampling import draw_folds
from subpheno.study import Study, outcomes_of

MAX_VOTE_COLUMNS = 8_000  # votes times k, which is the side of a matrix that is decomposed


@dataclass(frozen=True)
class Parameters:
    """The estimator's parameters for one fit, checked and with their defaults filled in."""

    n_clusters: int | None
    kind: str
    k_min: int
    k_max: int
    hidden_dims: list[int]
    training: Training
    voting: Voting
    workers: Workers
    cuda: int
    seed: int


def check_parameters(given: Mapping[str, Any]) -> Parameters:
    """Check the result of `get_params`. Unless `random_state` is an integer, this draws a seed."""
    n_clusters = given["n_clusters"]
    if n_clusters is not None:
        n_clusters = check_number("n_clusters", n_clusters, int, 2, MAX_K)
    k_min = check_number("k_min", given["k_min"], int, 2, MAX_K)
    k_max = check_number("k_max", given["k_max"], int, 2, MAX_K)
    if k_min > k_max:
        raise InputError(f"k_min is {k_min}, above k_max, which is {k_max}.")
    check_choice("outcome_type", given["outcome_type"], (*OUTCOME_TYPES, None))
    check_choice("zeros", given["zeros"], ("values", "padding", None))
    if given["network"] is not None and not callable(given["network"]):
        raise InputError(f"network is {given['network']!r}: give a function like build_model.")
    seed = _seed(given["random_state"])
    return Parameters(
        n_clusters=n_clusters,
        kind=check_choice("kind", given["kind"], GROUP_KINDS),
        k_min=k_min,
        k_max=k_max,
        hidden_dims=_hidden_dims(given["hidden_dims"]),
        training=_section(Training, "training", given["training"], seed),
        voting=_section(Voting, "voting", given["voting"], seed),
        workers=check_workers(given["n_jobs"], given["scheduler"]),
        cuda=check_choice("cuda", given["cuda"], (0, 1)),
        seed=seed,
    )


def check_workers(n_jobs: Any, scheduler: Any) -> Workers:
    """`n_jobs` has joblib's meanings: None is one process, -1 is all cores and -2 all but one."""
    if n_jobs is not None and check_number("n_jobs", n_jobs, int) == 0:
        raise InputError("n_jobs is 0: give a number of processes, or -1 for one on each core.")
    if not isinstance(scheduler, str | None):
        raise InputError(f"scheduler is {scheduler!r}: give the address of a Dask scheduler.")
    return Workers(n_jobs=-1 if n_jobs == -1 else effective_n_jobs(n_jobs), scheduler=scheduler)


def range_of_k(parameters: Parameters, study: Study, n_members: int) -> list[int]:
    """The numbers of groups to fit: from `k_min` to `k_max`, and on to any `n_clusters`."""
    smallest = min(parameters.k_min, parameters.n_clusters or parameters.k_min)
    largest = max(parameters.k_max, parameters.n_clusters or parameters.k_max)
    n_patients = len(study.development)
    if n_patients < 2 * largest:
        raise TooFewPatientsError(
            f"too few patients for k = {largest}: {n_patients} development patients allow a k_max "
            f"of {n_patients // 2} at most."
        )
    if n_members * parameters.voting.votes * largest > MAX_VOTE_COLUMNS:
        raise InputError(
            f"{n_members} networks x {parameters.voting.votes} votes x k = {largest} is over the "
            f"limit of {MAX_VOTE_COLUMNS:,}. Lower votes or k_max."
        )
    return list(range(smallest, largest + 1))


def check_study(
    X: Any, y: Any, groups: Any, valid: Any, outcome_type: str | None, zeros: str | None, seed: int
) -> Study:
    """The arguments of `fit` as a study in which everyone is a development patient."""
    features = column_names(X)
    series, outcomes = as_dataset((X, None if isinstance(y, Outcome) else y))
    for name, column in (("groups", groups), ("valid", valid)):
        if column is not None and (np.shape(column) != (len(series),) or np.any(pd.isna(column))):
            raise InputError(f"{name} must have one value for each of X's {len(series):,} rows.")
    ids = np.arange(len(series)) if groups is None else np.asarray(groups)
    cohort = Cohort(series, outcomes, pd.DataFrame({"id": ids}), Description(features=features))
    cohort = cohort_without_codes(cohort_without_padding(cohort, zeros))
    outcome, supervision = (y, y) if isinstance(y, Outcome) else outcomes_of(cohort, outcome_type)
    doubt = "" if isinstance(y, Outcome) else doubtful_coding(outcome)
    if doubt and outcome.survival is None:
        raise InputError(doubt)
    if doubt and outcome_type != "survival":
        raise InputError(f'{doubt} If nobody is censored, pass outcome_type="survival".')
    if valid is None:
        valid = draw_folds(supervision.strata, cohort.patient, 8, seed) == 0
    study = Study(cohort, outcome, supervision, np.where(valid, "valid", "train"))

    train = supervision[study.rows("train")]
    has_constant_outcome = train.present and not train.varies
    if len(train) < MIN_TRAINING or has_constant_outcome or len(study.rows("valid")) == 0:
        raise TooFewPatientsError(
            f"too few patients: {len(train)} would train the networks. It takes {MIN_TRAINING} "
            "whose outcomes differ, and one more to check them."
        )
    return study


def check_new_series(X: Any, n_steps: int, features: Sequence[str] = ()) -> np.ndarray:
    """New patients as an [N, T, F] array, for a model that was fitted on `n_steps` time steps.

    The columns of data frames are put in the order of `features`, if there are any.
    """
    X = in_column_order(X, features)
    series = as_series(X)
    is_flat = getattr(X, "ndim", 0) == 2 or np.ndim(next(iter(X))) == 1
    if is_flat and n_steps > 1:
        n_rows, _, n_features = series.shape
        raise InputError(
            f"X has shape {(n_rows, n_features)}, but the model takes [patients, time steps, "
            "features]. For one patient's series, pass [X]. For the first time step of many "
            "patients, pass X[:, None]."
        )
    return series


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return check_number("random_state", random_state, int, 0, MAX_SEED)
    if not isinstance(random_state, np.random.RandomState | None):
        raise InputError(
            f"random_state is {random_state!r}: give a whole number, a RandomState or None."
        )
    return int(check_random_state(random_state).randint(2**31 - 1))


def _hidden_dims(given: Any) -> list[int]:
    if given is None:
        return list(DEFAULT_HIDDEN_DIMS)
    sizes = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
    if not sizes:
        raise InputError(f"hidden_dims is {given!r}: give a list of sizes, such as [5, 6, 7, 8].")
    return sorted({check_number("one of hidden_dims", n, int, 1, MAX_HIDDEN_DIM) for n in sizes})


def _section(group: type, name: str, given: Any, seed: int) -> Any:
    """`Training` or `Voting`, from a dict of the values that differ from their defaults."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{name} is {given!r}: give a dict of settings by name, or None.")
    fields = {field.name: field for field in dataclasses.fields(group) if field.name != "seed"}
    values = {}
    for key, value in (given or {}).items():
        if key not in fields:
            raise InputError(f"{name} has {key!r}. Use any of {', '.join(fields)}.")
        if value is not None:
            values[key] = check_field(f"{name}[{key!r}]", value, fields[key])
    return group(seed=seed, **values)
