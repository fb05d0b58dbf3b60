"""A multinomial model that weighs the evidence for each group by how complete a record is.

Each kind of evidence has one weight for all groups, and each group has an intercept. Both are
linear in a few terms that measure the record's completeness.

Shapes: N records, k groups, E kinds of evidence, C terms of completeness.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax


def calibrated_probabilities(
    completeness: np.ndarray, evidence: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """[N, k] from the [N, C] `completeness`, the [N, k, E] `evidence` and [C, E + k] `weights`."""
    return softmax(_log_odds(completeness, evidence, weights), axis=1)


def fit_calibration(
    completeness: np.ndarray,
    evidence: np.ndarray,
    labels: np.ndarray,
    sample_weight: np.ndarray | None = None,
) -> np.ndarray:
    """[C, E + k] the weights that maximise the likelihood of `labels`, with a ridge penalty."""
    n_records, k, n_kinds = evidence.shape
    counts = np.ones(n_records) if sample_weight is None else sample_weight
    indicators = np.eye(k)[labels]
    variances, axes = np.linalg.eigh(completeness.T @ completeness / n_records)
    whitening = axes / np.sqrt(variances + 1e-3)  # which makes the optimisation quick
    whitened = completeness @ whitening

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(_log_odds(whitened, evidence, flat.reshape(-1, n_kinds + k)), axis=1)
        loss = flat @ flat / 2 - counts @ log_p[np.arange(n_records), labels]
        errors = (np.exp(log_p) - indicators) * counts[:, None]
        gradient = whitened.T @ np.hstack([np.einsum("nke,nk->ne", evidence, errors), errors])
        return loss, flat + gradient.ravel()

    start = np.zeros(whitened.shape[1] * (n_kinds + k))
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-4})
    return whitening @ result.x.reshape(-1, n_kinds + k)


def _log_odds(completeness: np.ndarray, evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    evidence_weights, intercepts = np.hsplit(completeness @ weights, [evidence.shape[2]])
    return np.einsum("nke,ne->nk", evidence, evidence_weights) + intercepts
