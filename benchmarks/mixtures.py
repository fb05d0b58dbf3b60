"""The two latent class packages that the method is compared with. Both are told k.

Neither reads incomplete series, so both are given the expected terms of `TermModel`.
"""

import warnings

import numpy as np
from sklearn.mixture import GaussianMixture
from stepmix import StepMix

from subpheno.method.preprocess import Scaler
from subpheno.method.terms import TermModel

N_STARTS = 10
PEERS = ("StepMix", "GaussianMixture")


def peer_labels(X: np.ndarray, is_fitted: np.ndarray, k: int, seed: int) -> dict[str, np.ndarray]:
    """Every patient's class under each package, after a fit to the rows in `is_fitted`."""
    term_model = TermModel.fit(X[is_fitted], Scaler.fit(X[is_fitted]), shape_only=False, seed=seed)
    [terms] = term_model.impute_for_fit(X, 0, seed)
    models = (
        StepMix(k, measurement="continuous", n_init=N_STARTS, random_state=seed, progress_bar=0),
        GaussianMixture(k, covariance_type="tied", n_init=N_STARTS, random_state=seed),
    )
    with warnings.catch_warnings(action="ignore"):  # about convergence
        return {
            name: model.fit(terms[is_fitted]).predict(terms)
            for name, model in zip(PEERS, models, strict=True)
        }
