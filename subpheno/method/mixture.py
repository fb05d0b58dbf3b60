"""Gaussian mixtures whose classes share one covariance matrix.

Overlapping classes give the likelihood many local maxima, so the starts matter more than the model.
The classes are grown one at a time, by splitting each existing class along each direction in which
the patients are far from normally distributed. Hundreds of such starts are needed. They are run
side by side, because whitened data reduce an EM iteration for all of them to two matrix products.

Shapes: N patients, P terms, Q components, D imputations, S starts, k classes.
"""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from subpheno.partitions import contingency_table

RIDGE = 0.02  # added to the variance of every standardised term
WINSORISED = 2.5  # standard deviations
DEGREES_OF_FREEDOM = 10  # of the t distribution whose weights limit the influence of outliers
PATIENTS_PER_COMPONENT = 120  # with more components, chance splits fit as well as weak classes
MIN_COMPONENTS = 6
ENOUGH_COMPONENTS = 10  # with fewer, the wide components are searched too
MAX_COMPONENTS = 20
N_SKEWED_DIRECTIONS = 3
# Splitting a skewed measurement raises the likelihood even without classes, so such a split wins
# only if it gains twice as much as the others.
SKEWED_DISCOUNT = 0.5
# Each round of screening keeps at most this many starts, and gives them this many iterations.
SCREENING_ROUNDS = ((None, 2), (48, 3), (12, 10))
N_FINALISTS = 4  # starts with different solutions, which are compared on all imputations
N_COMPARING_ITERATIONS = 10
MAX_FINAL_ITERATIONS = 30  # for the best of them
N_REFINING_ITERATIONS = 10  # from a start that has converged already, on other data
TOLERANCE = 2e-5  # in the mean log-likelihood


class Mixture(NamedTuple):
    """A mixture's rule: the log-odds of its classes are `terms @ weights + offsets`."""

    weights: np.ndarray  # [P, k]
    offsets: np.ndarray  # [k]

    def scores(self, terms: np.ndarray) -> np.ndarray:
        return terms @ self.weights + self.offsets

    def reordered(self, order: np.ndarray) -> "Mixture":
        """The same mixture, whose class i is class `order[i]` of this one."""
        return Mixture(self.weights[:, order], self.offsets[order])


class Components:
    """The leading principal components of imputed terms, whitened, to which mixtures are fitted.

    Classes add to the correlation between the terms in which they differ. So each term is first
    scaled by the part of it that the others do not explain, as in image factor analysis.

    The search is run on the `narrow` first components, where weak classes stand out from chance.
    Its result is refined on twice as many, the `wide` ones. A small cohort has so few narrow
    components that a class can lie outside them, so there the wide ones are searched too.
    """

    def __init__(self, imputations: np.ndarray) -> None:
        self.n_imputations, self.n_patients, n_terms = imputations.shape
        terms = imputations.reshape(-1, n_terms).clip(-WINSORISED, WINSORISED)
        terms = _pull_in_outliers(terms)
        self.mean = terms.mean(axis=0)
        n_narrow = round(self.n_patients / PATIENTS_PER_COMPONENT)
        n_narrow = min(max(n_narrow, MIN_COMPONENTS), MAX_COMPONENTS)
        self.axes = _whitening(terms)[:, : 2 * n_narrow]
        self.wide = ((terms - self.mean) @ self.axes).astype(np.float32)  # [D * N, Q]
        self.narrow = np.ascontiguousarray(self.wide[:, :n_narrow])

    def mixture(self, weights: np.ndarray, offsets: np.ndarray) -> Mixture:
        """Convert a rule with [k, Q] `weights` on the components to one on the original terms."""
        on_terms = self.axes @ weights.T
        return Mixture(on_terms, offsets - self.mean @ on_terms)


class _Fits(NamedTuple):
    responsibilities: np.ndarray  # [S, k, N]
    log_likelihood: np.ndarray  # [S] for each patient, up to a constant
    weights: np.ndarray  # [S, k, Q]
    offsets: np.ndarray  # [S, k]


class _Route(NamedTuple):
    """One way to search for a further class."""

    points: np.ndarray  # [D * N, Q]
    directions: np.ndarray  # [directions, D * N] the positions on which classes are split
    discount: float = 1.0  # the factor by which its gain in log-likelihood is multiplied
    n_finalists: int = N_FINALISTS


def grow_mixtures(imputations: np.ndarray, max_k: int, seed: int) -> Iterator[Mixture]:
    """Yield the best mixture that is found for k = 2 to `max_k`, in [D, N, P] imputations."""
    components = Components(imputations)
    n_patients = components.n_patients
    routes = _routes(components, seed)
    discounts = np.array([route.discount for route in routes])
    # By chance, each further component adds a half to the log-likelihood.
    chance_gains = np.array([route.points.shape[1] / 2 for route in routes])

    responsibilities = np.ones((1, n_patients), np.float32)
    log_likelihood = 0.0  # of one class
    for _ in range(2, max_k + 1):
        found = [_search(route, responsibilities) for route in routes]
        refined = _em(components.wide, np.stack(found), N_REFINING_ITERATIONS)
        gains = n_patients * (refined.log_likelihood - log_likelihood) - chance_gains
        discounted_gains = np.where(gains > 0, discounts * gains, gains)
        best = np.argmax(discounted_gains)
        log_likelihood = refined.log_likelihood[best]
        responsibilities = refined.responsibilities[best, :, :n_patients]
        yield components.mixture(refined.weights[best], refined.offsets[best])


def _routes(components: Components, seed: int) -> list[_Route]:
    """The ways to search, each of which finds classes that the others can miss.

    Independent components find classes of equal size, whose mixture has a low kurtosis. A class of
    a fifth to a third of the patients hardly changes the kurtosis, but it skews the distribution.
    """
    narrow = components.narrow
    wide = components.wide
    routes = [
        _Route(narrow, _independent_components(narrow, seed)),
        _Route(narrow, _skewed_components(narrow), SKEWED_DISCOUNT, n_finalists=1),
    ]
    if narrow.shape[1] < min(ENOUGH_COMPONENTS, wide.shape[1]):
        routes.append(_Route(wide, _independent_components(wide, seed)))
    return routes


def _independent_components(points: np.ndarray, seed: int) -> np.ndarray:
    """[Q, D * N] the positions on the directions along which the points are least normal."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return FastICA(whiten=False, max_iter=25, random_state=seed).fit_transform(points).T


def _skewed_components(points: np.ndarray) -> np.ndarray:
    """The positions on the leading singular vectors of the third moments (Loperfido 2013)."""
    third_moments = np.hstack([(points.T * column) @ points for column in points.T])
    axes, _, _ = np.linalg.svd(third_moments, full_matrices=False)
    return (points @ axes[:, :N_SKEWED_DIRECTIONS]).T


def _search(route: _Route, parents: np.ndarray) -> np.ndarray:
    """[k + 1, D * N] the responsibilities of the best fit that splits one of the [k, N] `parents`.

    The starts are screened on the first imputation.
    """
    points = route.points
    n_patients = parents.shape[1]
    first = points[:n_patients]
    starts = _splits(parents, route.directions[:, :n_patients])
    for n_kept, n_iterations in SCREENING_ROUNDS:
        screened = _em(first, starts[:n_kept], n_iterations)
        starts = screened.responsibilities[np.argsort(-screened.log_likelihood)]

    finalists = _best_distinct(screened, route.n_finalists)
    scores = screened.weights[finalists] @ points.T + screened.offsets[finalists, :, None]
    compared = _em(points, softmax(scores, axis=1), N_COMPARING_ITERATIONS)
    best = compared.responsibilities[compared.log_likelihood.argmax()]
    return _em(points, best[None], MAX_FINAL_ITERATIONS).responsibilities[0]


def fit_from_labels(components: Components, labels: np.ndarray, k: int) -> tuple[Mixture, float]:
    """Fit a mixture to all imputations, starting from the patients' `labels`.

    Also returns its log-likelihood, averaged over the imputations.
    """
    points = components.wide
    start = np.eye(k, dtype=points.dtype)[:, np.tile(labels, components.n_imputations)]
    fit = _em(points, start[None], N_REFINING_ITERATIONS)
    # `_em` leaves out the part of the likelihood that is the same for every mixture.
    constant = points.shape[1] * math.log(2 * math.pi) + np.square(points).sum(axis=1).mean()
    log_likelihood = components.n_patients * float(fit.log_likelihood[0] - constant / 2)
    return components.mixture(fit.weights[0], fit.offsets[0]), log_likelihood


def bic(log_likelihood: float, k: int, components: Components) -> float:
    """The Bayesian information criterion of a result of `fit_from_labels`."""
    n_components = components.wide.shape[1]
    n_parameters = k - 1 + k * n_components + n_components * (n_components + 1) / 2
    return -2 * log_likelihood + n_parameters * math.log(components.n_patients)


def _whitening(terms: np.ndarray) -> np.ndarray:
    """[P, P] the map to whitened principal components, with the largest first."""
    covariance = np.atleast_2d(np.cov(terms, rowvar=False)) + RIDGE * np.eye(terms.shape[1])
    scale = np.sqrt(np.linalg.inv(covariance).diagonal())
    variances, axes = np.linalg.eigh(covariance * scale * scale[:, None])
    return (scale[:, None] * axes / np.sqrt(variances))[:, ::-1]


def _pull_in_outliers(terms: np.ndarray) -> np.ndarray:
    """Scale each row by the root of the weight that a multivariate t distribution would give it."""
    mean = terms.mean(axis=0)
    distances = np.square((terms - mean) @ _whitening(terms)).sum(axis=1)
    weights = (DEGREES_OF_FREEDOM + distances.mean()) / (DEGREES_OF_FREEDOM + distances)
    return mean + (terms - mean) * np.sqrt(weights)[:, None]


def _splits(responsibilities: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[S, k + 1, N] starts, in which one of the k classes is cut at its mean in one direction."""
    starts = []
    for parent, members in enumerate(responsibilities):
        for position in directions:
            is_above = position * members.sum() > position @ members
            start = np.vstack([responsibilities, members * is_above])
            start[parent] *= ~is_above
            starts.append(start)
    return np.array(starts)


def _best_distinct(fits: _Fits, n_wanted: int) -> list[int]:
    """The starts with the highest likelihood, less those that repeat a better one's solution."""
    _, k, n_patients = fits.responsibilities.shape
    chosen: dict[int, np.ndarray] = {}
    for start in np.argsort(-fits.log_likelihood):
        labels = fits.responsibilities[start].argmax(axis=0)
        tables = (contingency_table(labels, other, k) for other in chosen.values())
        if all(table.max(axis=1).sum() < 0.9 * n_patients for table in tables):
            chosen[start] = labels
        if len(chosen) == n_wanted:
            break
    return list(chosen)


def _em(points: np.ndarray, responsibilities: np.ndarray, max_iterations: int) -> _Fits:
    """Expectation-maximisation from S starts, on [N, Q] centred and whitened points.

    The total covariance is the identity, so the shared covariance within classes is the identity
    less that of the class means. By Woodbury's identity, only a k by k matrix is then inverted.
    """
    n_starts, k, n_patients = responsibilities.shape
    log_likelihood = np.full(n_starts, -np.inf)
    for _ in range(max_iterations):
        # Maximisation: the classes' shares and means, and from them the linear rule.
        sizes = responsibilities.sum(axis=2, keepdims=True) + 1e-3
        shares = sizes / n_patients
        means = (responsibilities.reshape(-1, n_patients) @ points).reshape(n_starts, k, -1) / sizes
        shrinkage = np.eye(k, dtype=points.dtype) - shares * (means @ means.mT)
        weights = np.linalg.solve(shrinkage.mT, means)
        squared_lengths = (weights * means).sum(axis=2, keepdims=True)
        offsets = np.log(shares) - squared_lengths / 2

        # Expectation: each patient's probability of each class.
        scores = (weights.reshape(n_starts * k, -1) @ points.T).reshape(n_starts, k, -1)
        scores += offsets
        highest = scores.max(axis=1, keepdims=True)
        scores -= highest
        responsibilities = np.exp(np.maximum(scores, -60, out=scores), out=scores)
        totals = responsibilities.sum(axis=1, keepdims=True)
        responsibilities /= totals

        previous = log_likelihood
        log_determinant = np.linalg.slogdet(shrinkage).logabsdet
        log_likelihood = (np.log(totals) + highest).mean(axis=(1, 2))
        log_likelihood -= (log_determinant + (shares * squared_lengths).sum(axis=(1, 2))) / 2
        if (log_likelihood - previous < TOLERANCE).all():
            break
    return _Fits(responsibilities, log_likelihood, weights, offsets[:, :, 0])
