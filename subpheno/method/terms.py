"""What the mixtures see of a patient: standardised terms, imputed several times.

A continuous feature gives polynomial terms (`series.py`). A yes-or-no or ordinal feature gives one
latent score for the patient's mean of it (`items.py`).

Shapes: N patients, P terms, D imputations.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from subpheno.errors import InputError
from subpheno.method.items import N_DRAW_SWEEPS, ItemModel, find_items
from subpheno.method.preprocess import Scaler
from subpheno.method.series import MAX_EM_PATIENTS, SeriesModel, terms_per_feature
from subpheno.sampling import sample
from subpheno.summaries import patient_means

MIN_MEASURED_SHARE = 0.3  # of patients: the terms of a rarer feature would be mostly imputed
MAX_TERMS = 1_000  # beyond this, the most often measured features are used
MIN_TERM_SD = 0.01  # in standard deviations of its feature
N_PREDICTION_DRAWS = 24
PATIENTS_PER_BLOCK = 250  # whose imputations stay in the processor's cache


class NoTermsError(InputError):
    """Nothing is left to fit a mixture to."""


@dataclass(frozen=True)
class TermModel:
    """Turns patients' records into terms.

    Attributes
    ----------
    scaler : Scaler
    series_features, item_features : ndarray of int
        The positions in X of the features that are treated in each way.
    series : SeriesModel
    items : ItemModel
    kept : ndarray of int
        The polynomial terms that are used. The items' scores follow them.
    mean, scale : ndarray
        Of the `kept` terms.
    """

    scaler: Scaler
    series_features: np.ndarray
    item_features: np.ndarray
    series: SeriesModel
    items: ItemModel
    kept: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, scaler: Scaler, shape_only: bool, seed: int) -> "TermModel":
        """Fit to X in clinical units. With `shape_only`, no level and no item is used."""
        rng = np.random.default_rng(seed)
        values = scaler.standardise(X)
        features = _usable_features(values, scaler)
        are_items = find_items(values[:, :, features])
        series_features = features[~are_items]
        item_features = features[:0] if shape_only else features[are_items]

        series = SeriesModel.fit(values[:, :, series_features])
        if shape_only:
            series = series.ignoring_levels()
        values = values[sample(np.arange(len(X)), MAX_EM_PATIENTS)]
        noise = rng.standard_normal(_noise_shape(series, len(values)))
        [terms] = series.impute(values[:, :, series_features], noise[None])
        varies = np.isfinite(scaler.within_sd[series_features]).repeat(
            terms_per_feature(X.shape[1])
        )
        is_used = np.where(series.degrees == 0, not shape_only, varies)
        kept = np.flatnonzero(is_used & (terms.std(axis=0) > MIN_TERM_SD))
        if len(kept) + len(item_features) == 0:
            raise NoTermsError(
                "no continuous feature changes over time, so patients cannot be grouped by their "
                "trajectories alone. Leave out --views trajectory."
            )
        mean = terms[:, kept].mean(axis=0)
        scale = terms[:, kept].std(axis=0)
        item_means = patient_means(values[:, :, item_features])
        items = ItemModel.fit(item_means, (terms[:, kept] - mean) / scale, rng)
        return cls(scaler, series_features, item_features, series, items, kept, mean, scale)

    def impute_for_fit(self, X: np.ndarray, n_draws: int, seed: int) -> np.ndarray:
        """[1 + D, N, P] the expected terms, and then independent imputations.

        The expected score of an item would take only as many values as the item, so even the first
        has a draw there.
        """
        rng = np.random.default_rng(seed)
        blocks = []
        for rows in _row_blocks(len(X)):
            n_patients = len(X[rows])
            noise = rng.standard_normal((1 + n_draws, *_noise_shape(self.series, n_patients)))
            noise[0] = 0
            uniform = rng.random((1 + n_draws, N_DRAW_SWEEPS, n_patients, len(self.item_features)))
            blocks.append(self._impute(X[rows], noise, uniform))
        return np.concatenate(blocks, axis=1)

    def impute_for_prediction(self, X: np.ndarray) -> Iterator[np.ndarray]:
        """[D, patients, P] imputations for one block of patients after another.

        Every patient gets the same fixed random numbers, in pairs of opposite sign, so that their
        result is the same every time and in any batch.
        """
        rng = np.random.RandomState(0)  # whose numbers no version of NumPy will change
        n_pairs = N_PREDICTION_DRAWS // 2
        normal = rng.standard_normal((n_pairs, *_noise_shape(self.series, 1)))
        uniform = rng.random_sample((n_pairs, N_DRAW_SWEEPS, 1, len(self.item_features)))
        noise = np.concatenate([normal, -normal])
        uniform = np.concatenate([uniform, 1 - uniform])
        for rows in _row_blocks(len(X)):
            yield self._impute(X[rows], noise, uniform)

    def _impute(self, X: np.ndarray, noise: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        values = self.scaler.standardise(X)
        polynomial = self.series.impute(values[:, :, self.series_features], noise)
        polynomial = (polynomial[:, :, self.kept] - self.mean) / self.scale
        item_means = patient_means(values[:, :, self.item_features])
        scores = self.items.impute(item_means, polynomial, uniform.swapaxes(0, 1))
        return np.concatenate([polynomial, scores], axis=2)


def _usable_features(values: np.ndarray, scaler: Scaler) -> np.ndarray:
    shares = (~np.isnan(values)).any(axis=1).mean(axis=0) * scaler.informative
    most_measured = np.argsort(-shares, kind="stable")
    most_measured = most_measured[: MAX_TERMS // terms_per_feature(values.shape[1])]
    is_common = shares[most_measured] >= min(MIN_MEASURED_SHARE, shares.max() / 2)
    return np.sort(most_measured[is_common])


def _noise_shape(series: SeriesModel, n_patients: int) -> tuple[int, int, int]:
    n_steps, n_features = series.step_means.shape
    return n_patients, n_steps + terms_per_feature(n_steps), n_features


def _row_blocks(n_patients: int) -> list[slice]:
    starts = range(0, n_patients, PATIENTS_PER_BLOCK)
    return [slice(start, start + PATIENTS_PER_BLOCK) for start in starts]
