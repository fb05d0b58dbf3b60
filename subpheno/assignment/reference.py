"""What a study's features look like in aggregate, and whether new patients' values fit them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from subpheno.data import Cohort
from subpheno.errors import InputError
from subpheno.method.preprocess import Scaler
from subpheno.patients import SMALL_CELL, first_row_per_patient
from subpheno.sampling import MAX_REFERENCE, sample
from subpheno.summaries import patient_means

RARE_SHARE = 0.05  # of the study's patients: a feature that fewer had never stops an assignment
MIN_COHORT = 50  # patients, from which a batch is expected to look like a cohort
UNIT_RATIO = 1.8  # between two cohorts' medians, from which other units are suspected


@dataclass(frozen=True)
class Reference:
    """Aggregates of the patients' mean values. None of them is one patient's value.

    Attributes
    ----------
    limits : ndarray of shape (2, n_features)
        Bounds that lie far beyond the tenth most extreme patient on each side.
    quantiles : ndarray of shape (3, n_features)
        The 5th, 50th and 95th centiles.
    covariance : ndarray of shape (n_features, n_features)
        Of the standardised means.
    patient_share, step_share : ndarray of shape (n_features,)
        The shares of patients and of time steps that have each feature. NaN if they are unknown.
    """

    limits: np.ndarray
    quantiles: np.ndarray
    covariance: np.ndarray
    patient_share: np.ndarray
    step_share: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, scaler: Scaler, patient: np.ndarray) -> "Reference":
        """Summarise the first row of each `patient`."""
        X = X[sample(first_row_per_patient(patient), MAX_REFERENCE)]
        means = patient_means(X)
        reportable = (~np.isnan(means)).sum(axis=0) >= SMALL_CELL
        means = np.where(reportable & scaler.informative, means, np.nan)
        factors = np.where(scaler.logged, np.exp(2 * scaler.scale.clip(0.8, 3)), 0)
        extents = np.array([_extent(means[:, f], factor) for f, factor in enumerate(factors)]).T

        z = np.nan_to_num(scaler.standardise(means)).astype(float)
        measured = (~np.isnan(means)).astype(float)
        pairwise_covariance = z.T @ z / (measured.T @ measured).clip(1)
        eigenvalues, eigenvectors = np.linalg.eigh(pairwise_covariance)
        return cls(
            limits=extents[:2],
            quantiles=extents[2:],
            covariance=(eigenvectors * eigenvalues.clip(0.05)) @ eigenvectors.T,
            patient_share=measured.mean(axis=0).round(2),
            step_share=np.where(reportable, (~np.isnan(X)).mean(axis=(0, 1)).round(2), 0),
        )

    @property
    def rare(self) -> np.ndarray:
        """[F] the features that the study hardly had, so that it says little about their values."""
        return np.isnan(self.quantiles[1]) | (self.patient_share < RARE_SHARE)

    def suspect_units(self, X: np.ndarray, scaler: Scaler) -> dict[int, float]:
        """The features of X that seem to be in other units, with their medians.

        A median is suspect if it lies beyond all that the study saw. In a cohort it is also suspect
        if it is extreme, is off by a large factor, and is not explained by the other features, as
        it would be in a cohort of the sickest patients.
        """
        means = patient_means(X[sample(np.arange(len(X)), MAX_REFERENCE)])
        with warnings.catch_warnings(action="ignore"):  # about a feature that no one has
            median = np.nanmedian(means.astype(float), axis=0)
        suspect = (median < self.limits[0]) | (median > self.limits[1])

        low, study_median, high = self.quantiles
        far_below = (median < low) & (median < study_median / UNIT_RATIO)
        far_above = (median > high) & (median > study_median * UNIT_RATIO)
        in_cohort = (~np.isnan(means)).sum(axis=0) >= MIN_COHORT
        extreme = (far_below | far_above) & in_cohort & (low > 0)
        if extreme.any():
            z = np.nan_to_num(scaler.standardise(median[None])[0])
            precision = np.linalg.inv(self.covariance)
            standardised_residual = abs(precision @ z) / np.sqrt(precision.diagonal())
            suspect |= extreme & (standardised_residual > 1.5)
        return {int(f): float(median[f]) for f in np.flatnonzero(suspect & scaler.informative)}


def check_values(
    cohort: Cohort, reference: Reference, scaler: Scaler, accept_shift: Sequence[str]
) -> list[str]:
    """Refuse an aligned cohort that seems to have other units, and note how else it differs."""
    accepted = {name.casefold() for name in accept_shift}
    notes = []
    refused = []
    for f, median in reference.suspect_units(cohort.X, scaler).items():
        name = cohort.features[f]
        if name.casefold() in accepted:
            notes.append(
                f"The values of {name} suggest other units, and were accepted with --accept_shift."
            )
        elif reference.rare[f]:
            notes.append(
                f"The values of {name} are far from the study's, but few of its patients had that "
                "measurement."
            )
        else:
            expected = f"{reference.quantiles[1, f]:.3g} {cohort.units[f]}".strip()
            refused.append(f"{name} has a median of {median:.3g} against the model's {expected}")
    if refused:
        raise InputError(
            f"{'; '.join(refused)}. That suggests other units, or features in another order. "
            "Convert the values or, if they are right, name the lab in --accept_shift."
        )
    if len(cohort.X) >= MIN_COHORT:
        notes += _less_often_measured(cohort, reference)
    return notes


def _less_often_measured(cohort: Cohort, reference: Reference) -> list[str]:
    shares = (~np.isnan(cohort.X)).any(axis=1).mean(axis=0)
    listed = []
    for name, share, expected in zip(cohort.features, shares, reference.patient_share, strict=True):
        if 0 < share < min(expected / 2, expected - 0.2):
            shown = f"{share:.0%} of" if share * len(cohort.X) >= SMALL_CELL else "very few"
            listed.append(f"{name} ({shown} patients, versus {expected:.0%})")
    if not listed:
        return []
    return [f"These variables are measured far less often than in the study: {', '.join(listed)}."]


def _extent(means: np.ndarray, factor: float) -> list[float]:
    """One feature's two limits and three quantiles, none of which reveals an outlier's value.

    The limits of a log-transformed feature lie a `factor` beyond its range. It is 0 for the others.
    """
    values = np.sort(means[~np.isnan(means)]).astype(float)
    if len(values) == 0:
        return [np.nan] * 5
    n_trimmed = min(SMALL_CELL - 1, (len(values) - 1) // 4)
    low = values[n_trimmed]
    high = values[-1 - n_trimmed]
    lower_limit = low - 3 * (high - low)
    if values[0] > 0:
        lower_limit = max(lower_limit, low / (factor or 5))
    upper_limit = high * factor if factor else high + 3 * (high - low)
    tail = max(0.05, n_trimmed / len(values))
    quantiles = np.quantile(values, [tail, 0.5, 1 - tail])
    return [float(f"{value:.3g}") for value in (lower_limit, upper_limit, *quantiles)]
