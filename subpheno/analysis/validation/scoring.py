"""Scores of a grouping in test patients: how well it ranks outcomes and explains the features."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from subpheno.outcomes.base import Outcome
from subpheno.sampling import bootstrap_interval
from subpheno.summaries import normal_scores, patient_means, trajectory_summaries

MIN_MEASURED_PATIENTS = 10  # A feature counts towards R² only if this many test patients have it.
# These keys identify the two measures of explained variance in saved results.
LEVEL_R2 = "lab_r2"
TRAJECTORY_R2 = "course_r2"


@dataclass(frozen=True)
class Scorer:
    """Scores groupings of the patients on the test set, with bootstrap confidence intervals.

    A grouping has one label for each development or test patient. A negative label means that the
    patient has no group.

    Attributes
    ----------
    outcome : Outcome
        The outcomes of all the patients.
    is_test : ndarray of bool, of shape (n_patients,)
        The test patients. The others are development patients.
    X : ndarray of shape (n_patients, n_steps, n_features)
        The measurements, with NaN for those that are missing.
    weights : ndarray of shape (1 + n_resamples, n_test_patients)
        How often each test patient is drawn: first in the data as they are, and then in each
        bootstrap sample.
    """

    outcome: Outcome
    is_test: np.ndarray
    X: np.ndarray
    weights: np.ndarray

    def table(
        self, groupings: dict[str, np.ndarray], ordered: Collection[str] = ()
    ) -> pd.DataFrame:
        """Score several groupings, and compare each with the first.

        Parameters
        ----------
        groupings : dict of str to ndarray of shape (n_patients,)
            The labels that each method gives.
        ordered : collection of str, default=()
            The methods whose labels already rise with risk. The groups of the other methods are
            ranked by their outcomes in development patients.

        Returns
        -------
        DataFrame
            One row for each `method`, with its number of `groups` and of test `patients`. Each
            measure has a column of its own, and a column `<measure>_gain` for how far the first
            method is ahead. Both have 95% intervals in columns that end in `_low` and `_high`.
        """
        measures = {
            method: self._measures(labels, is_ordered=method in ordered)
            for method, labels in groupings.items()
        }
        first_measures = next(iter(measures.values()))
        rows = []
        for method, labels in groupings.items():
            test_labels = labels[self.is_test & (labels >= 0)]
            row = {"method": method, "groups": len(set(test_labels)), "patients": len(test_labels)}
            for key, values in measures[method].items():
                row |= _interval_columns(key, values)
                row |= _interval_columns(f"{key}_gain", first_measures[key] - values)
            rows.append(row)
        return pd.DataFrame(rows)

    def added_value(
        self, name: str, covariates: np.ndarray, labels: np.ndarray
    ) -> dict[str, object] | None:
        """Compare the concordance of a linear model of some covariates without and with the groups.

        Parameters
        ----------
        name : str
            The name of the covariates.
        covariates : ndarray of shape (n_patients, n_covariates)
            Their values. Patients with a NaN are left out.
        labels : ndarray of shape (n_patients,)
            The group of each patient.

        Returns
        -------
        dict or None
            Both concordances, and the `gain` with its 95% interval. It is None if the outcome does
            not vary among the development patients who have all the covariates.
        """
        is_complete = ~np.isnan(covariates).any(axis=1)
        is_training = is_complete & ~self.is_test
        training_outcome = self.outcome[is_training]
        if not training_outcome.varies:
            return None

        def model_concordance(design: np.ndarray) -> np.ndarray:
            risk = design @ training_outcome.linear_coefficients(design[is_training])
            return self._concordance(np.where(is_complete, risk, np.nan))

        mean = covariates[is_training].mean(axis=0)
        sd = covariates[is_training].std(axis=0).clip(1e-9)
        standardised = np.nan_to_num((covariates - mean) / sd)
        group_indicators = np.eye(labels.max() + 1)[labels]
        without_groups = model_concordance(standardised)
        with_groups = model_concordance(np.column_stack([standardised, group_indicators]))
        return {
            "added_to": name,
            "patients": int((is_complete & self.is_test).sum()),
            f"{training_outcome.key}_without": without_groups[0],
            f"{training_outcome.key}_with": with_groups[0],
            **_interval_columns("gain", with_groups - without_groups),
        }

    def _measures(self, labels: np.ndarray, is_ordered: bool) -> dict[str, np.ndarray]:
        """Compute every measure of one grouping, under each row of the weights."""
        measures = {}
        if self.outcome.present:
            risk = labels if is_ordered else self._group_risk(labels)
            measures[self.outcome.key] = self._concordance(np.where(labels >= 0, risk, np.nan))
        for key, summaries in self._summaries.items():
            r2 = mean_r2(summaries, labels[self.is_test], self.weights)
            # Repeated patients inflate R² in a bootstrap sample, so that bias is subtracted.
            bias = r2[1:].mean() - r2[0]
            r2[1:] -= bias
            measures[key] = r2.clip(0)
        return measures

    def _group_risk(self, labels: np.ndarray) -> np.ndarray:
        """Give each patient the risk score that their group has in development patients."""
        is_training = ~self.is_test & (labels >= 0)
        n_groups = max(labels.max(), 0) + 1
        return self.outcome[is_training].risk_ranks(labels[is_training], n_groups)[labels]

    def _concordance(self, risk: np.ndarray) -> np.ndarray:
        """Compute the concordance in test patients who have a risk, under each row of weights."""
        test_risk = risk[self.is_test]
        has_risk = ~np.isnan(test_risk)
        test_outcome = self.outcome[self.is_test][has_risk]
        return test_outcome.weighted_concordance(test_risk[has_risk], self.weights[:, has_risk])

    @cached_property
    def _summaries(self) -> dict[str, np.ndarray]:
        """Normal scores of the test patients' means, and of their slopes and SDs, by measure."""
        X = self.X[self.is_test]
        trajectory = trajectory_summaries(X)
        slopes_and_sds = np.hstack([trajectory["slope"], trajectory["sd"]])
        return {
            LEVEL_R2: normal_scores(patient_means(X)),
            TRAJECTORY_R2: normal_scores(slopes_and_sds),
        }


def _interval_columns(key: str, values: np.ndarray) -> dict[str, float]:
    """Name the estimate and the two limits of its bootstrap interval."""
    estimate, low, high = bootstrap_interval(values)
    return {key: estimate, f"{key}_low": low, f"{key}_high": high}


def mean_r2(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute the share of a column's variance that the groups explain, averaged over columns.

    Parameters
    ----------
    scores : ndarray of shape (n_patients, n_columns)
        Normal scores, with NaN for those that are missing. Columns that are constant, or that too
        few patients have, are left out.
    labels : ndarray of shape (n_patients,)
        The group of each patient. Patients with a negative label are left out.
    weights : ndarray of shape (n_samples, n_patients)
        How often each patient is drawn in each sample.

    Returns
    -------
    ndarray of shape (n_samples,)
        The mean R² in each sample, or NaN if no column is left.
    """
    has_group = labels >= 0
    observed = ~np.isnan(scores) & has_group[:, None]
    has_enough_values = observed.sum(axis=0) >= MIN_MEASURED_PATIENTS
    varies = (pd.DataFrame(scores).where(observed).nunique() > 1).to_numpy()
    usable = has_enough_values & varies
    if not usable.any():
        return np.full(len(weights), np.nan)
    values = np.nan_to_num(scores[:, usable])
    observed = observed[:, usable]

    group_moments = []
    for group in np.unique(labels[has_group]):
        in_group = labels == group
        powers = np.hstack([observed[in_group], values[in_group], values[in_group] ** 2])
        group_moments.append(weights[:, in_group] @ powers)
    # Each of these has the shape [groups, samples, columns].
    counts, sums, sums_of_squares = np.split(np.array(group_moments), 3, axis=2)

    correction_for_mean = sums.sum(axis=0) ** 2 / counts.sum(axis=0).clip(1)
    between_groups = (sums**2 / counts.clip(1)).sum(axis=0) - correction_for_mean
    total = sums_of_squares.sum(axis=0) - correction_for_mean
    return (between_groups / total.clip(1e-12)).mean(axis=1)
