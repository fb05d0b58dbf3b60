"""The parts of the latent class model, each against an independent computation."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from subpheno.learners import linear_discriminants
from subpheno.method.items import N_DRAW_SWEEPS, ItemModel, find_items
from subpheno.method.mixture import Components, _em, bic, fit_from_labels, grow_mixtures
from subpheno.method.overlap import two_class_statistic
from subpheno.method.series import SeriesModel, _basis, _fit_block

N_STEPS = 5
N_FEATURES = 2
N_TERMS = 3


def mixed_model(rng):
    loadings = rng.normal(size=(N_FEATURES * N_TERMS, N_FEATURES * N_TERMS))
    return SeriesModel(
        exponents=np.ones(N_FEATURES),
        step_means=np.zeros((N_STEPS, N_FEATURES)),
        scale=np.ones(N_FEATURES),
        covariance=loadings @ loadings.T / 6 + 0.1 * np.eye(len(loadings)),
        noise_variance=np.array([0.2, 0.5]),
    )


@pytest.mark.parametrize("seed", range(3))
def test_imputations_follow_the_conditional_normal_distribution(seed):
    rng = np.random.default_rng(seed)
    model = mixed_model(rng)
    record = rng.normal(size=(N_STEPS, N_FEATURES))
    record[rng.random(record.shape) < 0.5] = np.nan

    # The textbook computation, on the covariance matrix of all cells.
    design = np.kron(np.eye(N_FEATURES), _basis(N_STEPS))
    joint = design @ model.covariance @ design.T + np.diag(model.noise_variance.repeat(N_STEPS))
    cells = record.T.ravel()
    known = ~np.isnan(cells)
    regression = joint[:, known] @ np.linalg.inv(joint[np.ix_(known, known)])
    to_terms = design.T / N_STEPS
    mean = to_terms @ regression @ cells[known]
    covariance = to_terms @ (joint - regression @ joint[known]) @ to_terms.T

    noise = rng.normal(size=(1, 20_000, N_STEPS + N_TERMS, N_FEATURES))
    [expected] = model.impute(record[None], 0 * noise[:, :1])
    [draws] = model.impute(np.tile(record, (20_000, 1, 1)), noise)
    assert np.allclose(expected[0], mean, atol=1e-4)
    assert np.allclose(np.cov(draws, rowvar=False), covariance, atol=0.02, rtol=0.03)


def test_imputed_terms_vary_as_much_in_sparse_records_as_in_complete_ones():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 1, 3)) + 0.7 * rng.normal(size=(2000, 6, 3))
    values[1000:][rng.random((1000, 6, 3)) < 0.85] = np.nan
    [terms] = SeriesModel.fit(values).impute(values, rng.normal(size=(1, 2000, 9, 3)))
    ratios = terms[1000:].std(axis=0) / terms[:1000].std(axis=0)
    assert np.allclose(ratios[::3], 1, atol=0.1)


def test_an_ordinal_item_gets_a_normal_score_with_its_latent_correlation():
    rng = np.random.default_rng(0)
    other = rng.normal(size=(4000, 1))
    latent = 0.7 * other + np.sqrt(1 - 0.7**2) * rng.normal(size=other.shape)
    item = np.digitize(latent, norm.ppf([0.52, 0.82])).astype(float)
    assert find_items(np.dstack([item, latent])).tolist() == [True, False]

    model = ItemModel.fit(item, other, rng)
    scores = model.impute(item, other, rng.random((N_DRAW_SWEEPS, *item.shape)))
    assert scores[item == 0].max() <= scores[item == 2].min()
    assert np.corrcoef(scores.T, other.T)[0, 1] == pytest.approx(0.7, abs=0.04)
    assert np.allclose(np.quantile(scores, [0.1, 0.5, 0.9]), norm.ppf([0.1, 0.5, 0.9]), atol=0.15)


def overlapping_points(rng, n=900):
    truth = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    points = 4 * np.eye(3, 5)[truth] / np.sqrt(2) + rng.normal(size=(n, 5))
    return points @ (np.eye(5) + 0.2 * rng.normal(size=(5, 5))), truth


@pytest.mark.parametrize("seed", range(3))
def test_the_batched_em_reaches_the_same_maximum_as_scikit_learn(seed):
    points, truth = overlapping_points(np.random.default_rng(seed))
    points -= points.mean(axis=0)
    points = points @ np.linalg.inv(np.linalg.cholesky(np.cov(points.T, bias=True))).T
    means = [points[truth == group].mean(axis=0) for group in range(3)]
    reference = GaussianMixture(3, covariance_type="tied", means_init=means, tol=1e-8)
    reference.set_params(max_iter=500, random_state=0).fit(points)

    fits = _em(points, np.eye(3)[truth].T[None], 200)
    constant = -5 * (1 + np.log(2 * np.pi)) / 2
    assert fits.log_likelihood[0] + constant == pytest.approx(reference.score(points), abs=2e-4)
    assert np.abs(fits.responsibilities[0].T - reference.predict_proba(points)).mean() < 0.002


def test_growing_finds_planted_classes_and_the_bic_is_lowest_there():
    points, truth = overlapping_points(np.random.default_rng(0))
    terms = ((points - points.mean(axis=0)) / points.std(axis=0))[None]
    components = Components(terms)
    criteria = {}
    for k, mixture in enumerate(grow_mixtures(terms, 5, seed=0), start=2):
        labels = mixture.scores(terms[0]).argmax(axis=1)
        criteria[k] = bic(fit_from_labels(components, labels, k)[1], k, components)
        if k == 3:
            assert adjusted_rand_score(truth, labels) > 0.8
    assert min(criteria, key=criteria.get) == 3
    textbook = GaussianMixture(1, covariance_type="tied").fit(components.wide)
    _, one_class = fit_from_labels(components, np.zeros(len(truth), int), 1)
    assert bic(one_class, 1, components) == pytest.approx(textbook.bic(components.wide), rel=2e-3)


def test_the_two_class_statistic_is_the_likelihood_ratio_of_its_two_models():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000) + 3 * (rng.random(1000) < 0.3)

    def sinh_arcsinh_loss(p):  # the density is the slope of the distribution function
        def cdf(t):
            return norm.cdf(np.sinh(np.exp(p[3]) * np.arcsinh((t - p[0]) / np.exp(p[1])) - p[2]))

        return -np.log((cdf(x + 1e-4) - cdf(x - 1e-4)) / 2e-4 + 1e-300).sum()

    one = -minimize(sinh_arcsinh_loss, [1, 0.5, 0, 0], method="Nelder-Mead").fun
    two = GaussianMixture(2, covariance_type="tied", tol=1e-8, random_state=0).fit(x[:, None])
    expected = 2 * (1000 * two.score(x[:, None]) - one)
    assert expected > 10
    assert two_class_statistic(x, 0.3) == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("shape", ["normal", "skewed", "heavy-tailed"])
def test_one_smooth_distribution_gives_no_evidence_of_two_classes(shape):
    rng = np.random.default_rng(0)
    size = (10, 1000)
    samples = {
        "normal": rng.normal(size=size),
        "skewed": rng.gamma(2, size=size),
        "heavy-tailed": rng.standard_t(3, size=size),
    }
    assert max(two_class_statistic(x, 0.3) for x in samples[shape]) < 2


@pytest.mark.parametrize("seed", range(3))
def test_discriminants_give_the_probabilities_of_scikit_learn(seed):
    points, truth = overlapping_points(np.random.default_rng(seed))
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(points, truth)
    coefficients, intercepts = linear_discriminants(points, truth, 4, shrinkage=0.2)
    probabilities = softmax(points @ coefficients + intercepts, axis=1)
    assert np.allclose(probabilities[:, :3], reference.predict_proba(points), atol=1e-6)


def test_the_mixed_model_recovers_the_parameters_of_a_simulation():
    rng = np.random.default_rng(0)
    model = mixed_model(rng)
    coefficients = rng.multivariate_normal(np.zeros(6), model.covariance, 4000)
    cells = (coefficients.reshape(-1, N_FEATURES, N_TERMS) @ _basis(N_STEPS).T).mT
    cells += rng.normal(size=cells.shape) * np.sqrt(model.noise_variance)
    cells[rng.random(cells.shape) < 0.2] = np.nan
    covariance, noise_variance = _fit_block(cells)
    assert np.allclose(covariance, model.covariance, atol=0.08, rtol=0.05)
    assert np.allclose(noise_variance, model.noise_variance, atol=0.05)


@pytest.mark.parametrize("seed", range(8))
def test_a_class_that_leaves_the_kurtosis_unchanged_is_found(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random(2400) < 0.21  # the share at which a mixture has no excess kurtosis
    terms = rng.normal(size=(len(truth), 20))
    terms[:, 0] += 3 * truth
    terms = (terms - terms.mean(axis=0)) / terms.std(axis=0)
    terms = terms @ np.linalg.qr(rng.normal(size=(20, 20))).Q

    [mixture] = grow_mixtures(terms[None], 2, seed)
    assert adjusted_rand_score(truth, mixture.scores(terms).argmax(axis=1)) > 0.7
