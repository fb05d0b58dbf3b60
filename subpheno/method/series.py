"""Each series as a few polynomial terms, with multiple imputation of what was not measured.

A feature's terms are the coefficients of orthogonal polynomials in time: its level, its slope, its
curvature, and more for a long series. Where cells are missing, the terms are those of the completed
record. The missing cells are drawn from a linear mixed model, in which each patient has random
coefficients that are correlated between features, and each cell has independent noise.

They are drawn, and not replaced by their expected values, because expected values vary less than
measured ones. A mixture would then group patients by how often they were measured.

Shapes: N patients, T time steps, F features, J terms for each feature, D imputations.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, lapack
from scipy.optimize import minimize_scalar
from scipy.stats import yeojohnson, yeojohnson_llf
from threadpoolctl import ThreadpoolController

from subpheno.patients import SMALL_CELL
from subpheno.sampling import sample

MAX_JOINT_TERMS = 72  # wider data are imputed in blocks of features, since the cost is cubic
MAX_EM_PATIENTS = 1_000
N_EM_ITERATIONS = 8
N_FULL_EM_ITERATIONS = 2  # the last ones; each of the others needs only a batch of the patients
EM_BATCH_SIZE = 250
MIN_NOISE_VARIANCE = 0.002

# Each patient has a small system of equations, which several threads would solve more slowly.
_THREAD_POOLS = ThreadpoolController()


def terms_per_feature(n_steps: int) -> int:
    """Three for a short series, and up to eight for a long one.

    >>> [terms_per_feature(n_steps) for n_steps in (1, 2, 8, 16, 200)]
    [1, 2, 3, 4, 8]
    """
    return min(n_steps, max(3, round(math.sqrt(n_steps))), 8)


@dataclass(frozen=True)
class SeriesModel:
    """The linear mixed model of the continuous features.

    Attributes
    ----------
    exponents : ndarray of shape (F,)
        Of the Yeo-Johnson transformation that makes each feature symmetric.
    step_means : ndarray of shape (T, F)
        The cohort's mean trajectory after that transformation.
    scale : ndarray of shape (F,)
        The standard deviation about it.
    covariance : ndarray of shape (F * J, F * J)
        Of a patient's coefficients, ordered by feature and then by degree.
    noise_variance : ndarray of shape (F,)
    """

    exponents: np.ndarray
    step_means: np.ndarray
    scale: np.ndarray
    covariance: np.ndarray
    noise_variance: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray) -> "SeriesModel":
        """Fit the model to [N, T, F] standardised values by expectation-maximisation."""
        _, n_steps, n_features = values.shape
        exponents = np.array([_exponent(values[:, :, f]) for f in range(n_features)])
        symmetric = _power_transform(values, exponents)
        counts = (~np.isnan(symmetric)).sum(axis=0)
        sums = np.nansum(symmetric, axis=0)
        overall_means = sums.sum(axis=0) / counts.sum(axis=0)
        step_means = np.where(counts >= SMALL_CELL, sums / counts.clip(1), overall_means)
        scale = np.sqrt(np.nanmean(np.square(symmetric - step_means), axis=(0, 1))).clip(1e-6)

        cells = ((symmetric - step_means) / scale)[sample(np.arange(len(values)), MAX_EM_PATIENTS)]
        blocks = [_fit_block(cells[:, :, block]) for block in _blocks(n_steps, n_features)]
        covariance = block_diag(np.empty((0, 0)), *(covariance for covariance, _ in blocks))
        noise_variance = np.concatenate([np.empty(0), *(noise for _, noise in blocks)])
        return cls(exponents, step_means, scale, covariance, noise_variance)

    @property
    def degrees(self) -> np.ndarray:
        """[F * J] the degree of each term. It is 0 for a level."""
        n_steps, n_features = self.step_means.shape
        return np.tile(np.arange(terms_per_feature(n_steps)), n_features)

    def ignoring_levels(self) -> "SeriesModel":
        """The model in which a level can be anything, and so says nothing about other terms."""
        is_level = self.degrees == 0
        covariance = np.where(is_level | is_level[:, None], 0, self.covariance)
        return replace(self, covariance=covariance + np.diag(1000.0 * is_level))

    @_THREAD_POOLS.wrap(limits=1)
    def impute(self, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """[D, N, F * J] the terms of each patient's completed record, D times.

        Each of the D items of `noise` is standard normal, of shape [N or 1, T + J, F]. It makes a
        simulated record, which is then corrected by its expected difference from the patient's,
        given the measured cells. That is a draw from the conditional distribution. With noise of
        0, it is the conditional mean.
        """
        n_steps, n_features = self.step_means.shape
        basis = _basis(n_steps)
        cells = (_power_transform(values, self.exponents) - self.step_means) / self.scale
        root = np.linalg.cholesky(self.covariance + 1e-9 * np.eye(len(self.covariance)))

        n_draws, n_records = noise.shape[:2]
        coefficients = noise[:, :, n_steps:].reshape(n_draws * n_records, len(root)) @ root.T
        coefficients = coefficients.reshape(n_draws, n_records, n_features, basis.shape[1])
        simulated = (
            coefficients @ basis.T + (noise[:, :, :n_steps] * np.sqrt(self.noise_variance)).mT
        )
        simulated = np.moveaxis(simulated, 0, -1)  # [N or 1, F, T, D]
        simulated_terms = basis.T @ simulated / n_steps  # [N or 1, F, J, D]
        measured_basis = ~np.isnan(cells).mT[:, :, None] * basis.T / n_steps  # [N, F, J, T]
        observed_part = _project(cells, basis)[..., None] - measured_basis @ simulated

        coverage = _coverage(cells, basis)
        expected = np.empty_like(observed_part)
        for block in _blocks(n_steps, n_features):
            terms = slice(block.start * basis.shape[1], block.stop * basis.shape[1])
            weights = n_steps / self.noise_variance[block, None, None]
            precisions = _precisions(self.covariance[terms, terms], weights * coverage[:, block])
            scores = weights * observed_part[:, block]
            for i, precision in enumerate(precisions):
                _, solved, _ = lapack.dposv(
                    precision, scores[i].reshape(len(precision), -1), lower=1
                )
                expected[i, block] = solved.reshape(scores[i].shape)
        missing_part = expected - coverage @ expected
        completed = simulated_terms + observed_part + missing_part
        return np.moveaxis(completed, -1, 0).reshape(n_draws, len(cells), len(root))


def _exponent(cells: np.ndarray) -> float:
    """The Yeo-Johnson exponent from -1 to 3 that has the highest likelihood."""
    measured = sample(cells[~np.isnan(cells)].astype(float), 5_000)
    if np.ptp(measured) == 0:
        return 1.0
    result = minimize_scalar(
        lambda exponent: -yeojohnson_llf(exponent, measured),
        bounds=(-1, 3),
        options={"xatol": 0.02},
    )
    return float(result.x)


def _power_transform(values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    transformed = values.astype(float)
    for f, exponent in enumerate(exponents):
        measured = ~np.isnan(values[:, :, f])
        transformed[:, :, f][measured] = yeojohnson(transformed[:, :, f][measured], exponent)
    return transformed


def _basis(n_steps: int) -> np.ndarray:
    """[T, J] orthogonal polynomials with a mean square of 1 and a positive last value."""
    time = np.linspace(-1, 1, n_steps)
    basis, _ = np.linalg.qr(np.polynomial.legendre.legvander(time, terms_per_feature(n_steps) - 1))
    return basis * np.sign(basis[-1]) * math.sqrt(n_steps)


def _blocks(n_steps: int, n_features: int) -> list[slice]:
    n_blocks = math.ceil(n_features * terms_per_feature(n_steps) / MAX_JOINT_TERMS)
    edges = np.linspace(0, n_features, n_blocks + 1).round().astype(int)
    return [slice(edges[i], edges[i + 1]) for i in range(n_blocks)]


def _project(cells: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """[N, F, J] what the measured cells contribute to the terms."""
    return np.where(np.isnan(cells), 0, cells).mT @ basis / len(basis)


def _coverage(cells: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """[N, F, J, J] the basis's Gram matrix over the measured steps: the identity if all are."""
    n_steps, n_terms = basis.shape
    products = (basis[:, :, None] * basis[:, None, :]).reshape(n_steps, -1)
    sums = (~np.isnan(cells)).mT @ products / n_steps
    return sums.reshape(*sums.shape[:2], n_terms, n_terms)


def _precisions(covariance: np.ndarray, information: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the [F * J, F * J] precision matrix of each patient's coefficients.

    It is the prior precision, plus each feature's [J, J] `information` on the diagonal. One array
    is reused, so that it stays in the processor's cache.
    """
    prior = np.linalg.inv(covariance + 1e-6 * np.eye(len(covariance)))
    precision = prior.copy()
    blocks = _diagonal_blocks(precision, information.shape[-1])
    for own_blocks in information + _diagonal_blocks(prior, information.shape[-1]):
        blocks[...] = own_blocks
        yield precision


def _diagonal_blocks(matrix: np.ndarray, size: int) -> np.ndarray:
    """[F, J, J] a writable view of the blocks on the diagonal of an [F * J, F * J] matrix."""
    n_blocks = len(matrix) // size
    return np.einsum("fjfk->fjk", matrix.reshape(n_blocks, size, n_blocks, size))


def _fit_block(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance of the coefficients, and each feature's noise variance."""
    n_patients, n_steps, n_features = cells.shape
    n_terms = terms_per_feature(n_steps)

    # With as many terms as steps there is no residual, and the coefficients carry all variance.
    has_residuals = n_steps > n_terms
    noise_variance = np.full(n_features, 0.3 if has_residuals else MIN_NOISE_VARIANCE)
    covariance = np.diag(np.tile([0.6] + [0.1] * (n_terms - 1), n_features))

    n_batches = max(1, n_patients // EM_BATCH_SIZE)
    for i in range(N_EM_ITERATIONS):
        uses_all_patients = i >= N_EM_ITERATIONS - N_FULL_EM_ITERATIONS
        batch = cells if uses_all_patients else cells[i % n_batches :: n_batches]
        covariance, mean_squares = _em_step(batch, covariance, noise_variance)
        if has_residuals:
            noise_variance = mean_squares.clip(MIN_NOISE_VARIANCE)
    return covariance, noise_variance


def _em_step(
    cells: np.ndarray, covariance: np.ndarray, noise_variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The expected covariance of the coefficients, and each feature's expected squared residual."""
    n_patients, n_steps, _ = cells.shape
    basis = _basis(n_steps)
    coverage = _coverage(cells, basis)
    weights = n_steps / noise_variance[:, None]
    scores = (weights * _project(cells, basis)).reshape(n_patients, -1)

    # LAPACK fills only the lower triangle of each patient's posterior covariance, the uncertainty.
    expected = np.empty_like(scores)
    uncertainty = np.empty_like(covariance)
    own_blocks = _diagonal_blocks(uncertainty, basis.shape[1])
    total_uncertainty = np.zeros_like(covariance)
    own_uncertainty = np.empty_like(coverage)
    for i, precision in enumerate(_precisions(covariance, weights[:, None] * coverage)):
        root, expected[i], _ = lapack.dposv(precision, scores[i], lower=1)
        uncertainty[...], _ = lapack.dpotri(root, lower=1)
        total_uncertainty += uncertainty
        own_uncertainty[i] = own_blocks

    fitted = (expected.reshape(coverage.shape[:3]) @ basis.T).mT
    squares = np.nansum(np.square(cells - fitted), axis=(0, 1))
    squares += n_steps * np.einsum("nfjk,nfjk->f", _symmetric(own_uncertainty), coverage)
    n_measured = (~np.isnan(cells)).sum(axis=(0, 1))
    second_moments = expected.T @ expected + _symmetric(total_uncertainty)
    return second_moments / n_patients, squares / n_measured.clip(1)


def _symmetric(matrices: np.ndarray) -> np.ndarray:
    """The symmetric matrices that have the same lower triangles."""
    return np.tril(matrices) + np.tril(matrices, -1).mT
