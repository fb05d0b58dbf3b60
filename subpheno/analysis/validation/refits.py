"""Refits of the whole method, to halves of the development patients and with sites held out.

`stability.py` compares the refits with each other and reports the results.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from subpheno.analysis.validation.stability import split_half_stability
from subpheno.data import NO_GROUP
from subpheno.errors import TooFewPatientsError
from subpheno.estimator import Subphenotyper
from subpheno.method.members import STACK_SIZE
from subpheno.method.solution import CLASSES, STRATA
from subpheno.outcomes.base import Outcome
from subpheno.parameters import LEVEL
from subpheno.partitions import match_labels
from subpheno.sampling import derive_seed, draw_folds
from subpheno.study import Study

# A site is held out only if it has this many patients, and this many remain at the other sites.
MIN_SITE_PATIENTS = 100
# If there are more sites than this, each refit holds out several of them.
MAX_SITE_REFITS = 4

# The findings of the refits, and the labels from the refits to halves, or None if there were none.
# The labels have the shape [refits, patients], and are numbered to match the study's groups.
RefitResults = tuple[dict[str, Any], np.ndarray | None]


@dataclass(frozen=True)
class Refit:
    """A task that fits a model to some of the patients and labels all of them.

    Attributes
    ----------
    model : Subphenotyper
        The model to fit.
    X : ndarray of shape (n_rows, n_steps, n_features)
        The measurements of all the patients.
    outcome : Outcome
        The outcomes of the training rows.
    patient : ndarray of shape (n_training_rows,)
        The patient to whom each training row belongs.
    is_training : ndarray of bool, of shape (n_rows,)
        The rows to which the model is fitted.
    """

    model: Subphenotyper
    X: np.ndarray
    outcome: Outcome
    patient: np.ndarray
    is_training: np.ndarray

    def __call__(self) -> np.ndarray | None:
        """Return the labels, out of bag for training rows, or None if those rows are too few."""
        try:
            self.model.fit(self.X[self.is_training], self.outcome, self.patient, labels_only=True)
        except TooFewPatientsError:
            return None
        labels = np.empty(len(self.X), int)
        labels[~self.is_training] = self.model.predict(self.X[~self.is_training])
        labels[self.is_training] = self.model.labels_
        return labels


def same_kind(kind: str | None, from_mixtures: bool) -> str:
    """The `kind` with which a refit makes its groups in the way that they were made before."""
    if from_mixtures:
        return CLASSES
    return STRATA if kind == STRATA else "auto"


def reduced_ensemble(model: Subphenotyper, views: list[str]) -> Subphenotyper:
    """Reduce a large ensemble to what made the study's groups, with four voters of middle size.

    On a continuum, refits differ mainly because their patients differ, so more members would add
    little stability.

    Parameters
    ----------
    model : Subphenotyper
        A model with the study's settings.
    views : list of str
        The views that voted in the study. The refits learn from trajectories only if that one did.

    Returns
    -------
    Subphenotyper
        A smaller clone, or `model` itself if its ensemble is already small.
    """
    hidden_dims = sorted(model.hidden_dims or ())
    if len(hidden_dims) <= 3 * STACK_SIZE:
        return model
    start = (len(hidden_dims) // 2 // STACK_SIZE - 1) * STACK_SIZE
    training = dict(model.training or {})
    n_members = 2 * STACK_SIZE
    if views == [LEVEL]:
        n_members = STACK_SIZE
        training["views"] = LEVEL
    chosen = hidden_dims[start : start + n_members]
    return clone(model).set_params(hidden_dims=chosen, training=training)


def _split_in_half(study: Study, rows: np.ndarray, seed: int) -> list[np.ndarray]:
    """Draw two masks over `rows`, which divide their development patients into disjoint halves."""
    is_development = study.split[rows] != "test"
    development = rows[is_development]
    strata = study.supervision[development].strata
    fold = np.full(len(rows), -1)
    fold[is_development] = draw_folds(strata, study.cohort.patient[development], 2, seed)
    return [fold == 0, fold == 1]


def held_out_sites(site: pd.Series, patient: np.ndarray) -> list[tuple[list[str], np.ndarray]]:
    """Choose the sites that each refit holds out.

    Parameters
    ----------
    site : Series of length n_rows
        The site of each row.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs.

    Returns
    -------
    list of tuple
        For each refit, the names of the sites that it holds out, and a mask of the rows that
        remain. A patient who has any row at those sites is left out altogether.
    """
    sizes = site.value_counts()
    large_sites = sizes.index[sizes >= MIN_SITE_PATIENTS].tolist()
    n_folds = min(len(large_sites), MAX_SITE_REFITS)
    folds = []
    for fold in range(n_folds):
        held_out = large_sites[fold::MAX_SITE_REFITS]
        held_out_patients = patient[site.isin(held_out)]
        remains = ~np.isin(patient, held_out_patients)
        if remains.sum() >= MIN_SITE_PATIENTS:
            folds.append((held_out, remains))
    return folds


@dataclass(frozen=True)
class RefitPlan:
    """The refits of step 03.

    Attributes
    ----------
    study : Study
        The study whose groups are tested.
    rows : ndarray of int
        The development and test patients who are used.
    tasks : list of Refit
        Two refits for each random split into halves, followed by one for each entry of `sites`.
    sites : list of list of str
        The sites that each of the last refits holds out.
    """

    study: Study
    rows: np.ndarray
    tasks: list[Refit]
    sites: list[list[str]]

    @classmethod
    def of(
        cls, model: Subphenotyper, study: Study, rows: np.ndarray, n_repeats: int, seed: int
    ) -> "RefitPlan":
        """Prepare refits of `model` for `n_repeats` splits into halves, and for each large site."""
        training_masks = []
        for repeat in range(n_repeats):
            training_masks += _split_in_half(study, rows, derive_seed(seed, repeat, 1))

        # If the cohort has no site column, reindexing gives one in which every site is missing.
        site = study.cohort.table.reindex(columns=["site"])["site"].iloc[rows]
        patient = study.cohort.patient[rows]
        is_development = study.split[rows] != "test"
        sites = []
        for held_out, remains in held_out_sites(site, patient):
            sites.append(held_out)
            training_masks.append(remains & is_development)

        X = study.cohort.X[rows]
        tasks = []
        for index, is_training in enumerate(training_masks):
            unfitted = clone(model).set_params(random_state=derive_seed(seed, index, 4), n_jobs=1)
            outcome = study.supervision[rows[is_training]]
            tasks.append(Refit(unfitted, X, outcome, patient[is_training], is_training))
        return cls(study, rows, tasks, sites)

    @property
    def half_tasks(self) -> list[Refit]:
        """The refits to halves, without those that hold out sites."""
        return self.tasks[: len(self.tasks) - len(self.sites)]

    def refit_ari(self, results: Sequence[np.ndarray | None]) -> float | None:
        """The mean agreement in test patients between the `results` of the `half_tasks`."""
        is_test = self.study.split[self.rows] == "test"
        labels = [result[is_test] for result in results if result is not None]
        if len(labels) < len(results):
            return None
        pairs = zip(labels[::2], labels[1::2], strict=True)
        return float(np.mean([adjusted_rand_score(first, second) for first, second in pairs]))

    def findings(self, results: Iterable[Any], labels: np.ndarray) -> RefitResults:
        """Compare the refits with each other and with the study's groups.

        Parameters
        ----------
        results : iterable
            What each of the `tasks` returned, in order.
        labels : ndarray of shape (n_patients,)
            The study's group for every patient in the cohort.

        Returns
        -------
        findings : dict
            The `stability` between halves, the number of `refit_members`, and the agreement at
            each of the `sites` that were held out.
        refit_labels : ndarray of shape (n_halves, n_patients), or None
            The labels from each refit to a half, numbered to match `labels`.
        """
        all_results = list(results)
        n_halves = len(self.half_tasks)
        half_results = all_results[:n_halves]
        site_results = all_results[n_halves:]
        if any(result is None for result in half_results):
            return skipped_refits("half of the development patients are too few for a refit")

        model = self.tasks[0].model
        k = model.n_clusters or 0
        reference = labels[self.rows]
        refit_labels = np.full((n_halves, len(labels)), NO_GROUP, np.int8)
        for index, result in enumerate(half_results):
            refit_labels[index, self.rows] = match_labels(result, reference, k)

        is_test = self.study.split[self.rows] == "test"
        test_labels = [result[is_test] for result in half_results]
        pairs = list(zip(test_labels[::2], test_labels[1::2], strict=True))
        findings = {
            "stability": split_half_stability(reference[is_test], pairs, k),
            "refit_members": 0 if model.kind == CLASSES else len(model.hidden_dims or ()),
            "sites": self._site_agreement(site_results, reference),
        }
        return findings, refit_labels

    def _site_agreement(
        self, results: list[np.ndarray | None], reference: np.ndarray
    ) -> list[dict[str, Any]]:
        """Compute the ARI at each site between the study's groups and the refit without it."""
        records = []
        for held_out, labels in zip(self.sites, results, strict=True):
            if labels is None:
                continue
            for name in held_out:
                at_site = (self.study.cohort.table["site"] == name).to_numpy()[self.rows]
                ari = adjusted_rand_score(reference[at_site], labels[at_site])
                records.append({"site": name, "patients": int(at_site.sum()), "ari": ari})
        return records


def skipped_refits(reason: str) -> RefitResults:
    """Return the findings that say that stability was not tested, and why."""
    return {
        "stability": {"skipped": reason},
        "refit_members": 0,
        "sites": [],
        "other_refit_ari": None,
    }, None
