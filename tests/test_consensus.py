"""The linear-memory consensus against the dense textbook computation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from subpheno.method.choice import choose_k, cluster_consensus, pair_counts
from subpheno.method.consensus import Centres, embedding, final_kmeans, similarity
from subpheno.method.votes import common_scale, divide, two_sided_risk


def noisy_votes(seed, n=60, r=10, k=3, noise=0.3):
    rng = np.random.default_rng(seed)
    votes = np.where(
        rng.random((n, r)) < noise, rng.integers(k, size=(n, r)), np.arange(n)[:, None] % k
    )
    return ((votes + rng.integers(k, size=r)) % k).astype(np.uint8)


def dense(votes, others=None):
    return (votes[:, None] == (votes if others is None else others)[None]).mean(axis=2)


@given(st.integers(0, 999), st.integers(1, 20), st.integers(2, 5), st.sampled_from([0, 0.2, 1]))
def test_distances_and_statistics_equal_the_dense_ones(seed, r, k, noise):
    votes = noisy_votes(seed, 40, r, k, noise)
    S, labels = dense(votes), np.arange(40) % k
    assert np.allclose(similarity(votes), S)
    assert S.min() >= 0 and similarity(votes).max() == 1
    assert np.allclose(pdist(embedding(votes, k)), pdist(S), atol=1e-9)

    together = np.rint(S[np.triu_indices(40, 1)] * r)
    pairs = pair_counts(votes, 0)
    assert np.allclose(pairs.cdf, [(together <= c).mean() for c in range(r + 1)])
    assert pairs.area == pytest.approx(1 - together.mean() / r)
    assert pairs.pac == pytest.approx(((10 * together > r) & (10 * together <= 9 * r)).mean())

    np.fill_diagonal(S, np.nan)
    within = [np.nanmean(S[np.ix_(labels == g, labels == g)]) for g in range(k)]
    assert np.allclose(cluster_consensus(votes, labels, k), within)


@pytest.mark.parametrize("seed", range(4))
def test_partition_and_new_patients_equal_kmeans_on_the_dense_matrix(seed):
    votes, new = np.split(noisy_votes(seed, 200, 12, 4, 0.4), [150])
    S, start = dense(votes), np.arange(150) % 4
    textbook = KMeans(4, init=[S[start == g].mean(axis=0) for g in range(4)], n_init=1, tol=0).fit(
        S
    )
    labels = final_kmeans(votes, start, 4, seed)
    assert adjusted_rand_score(textbook.labels_, labels) == 1
    from_a_bad_start = final_kmeans(votes, np.r_[1, 2, 3, np.zeros(147, int)], 4, seed)
    assert adjusted_rand_score(textbook.labels_, from_a_bad_start) > 0.95
    placed, confidence = Centres.of(votes, labels, 4).assign(np.r_[votes, new])
    assert (placed[:150] == labels).all()
    centres = [dense(votes)[labels == g].mean(axis=0) for g in range(4)]
    assert (placed[150:] == cdist(dense(new, votes), centres).argmin(axis=1)).all()
    assert confidence[-1] == pytest.approx(dense(new, votes)[-1, labels == placed[-1]].mean())


def test_counting_in_blocks_is_exact_and_sampling_is_within_its_stated_error(monkeypatch):
    votes = noisy_votes(0, 700, 12, 4, 0.6)
    exact = pair_counts(votes, 0)
    together = np.rint(dense(votes)[np.triu_indices(700, 1)] * 12).astype(int)
    assert exact.exact and (exact.counts == np.bincount(together, minlength=13)).all()
    monkeypatch.setattr("subpheno.method.choice.EXACT_PATTERNS", 10)
    sampled = pair_counts(votes, 0)
    assert not sampled.exact and abs(sampled.cdf - exact.cdf).max() < 0.002


def test_groups_are_numbered_by_rising_risk():
    votes = noisy_votes(1, 90, noise=0)
    y = np.random.default_rng(0).random(90) < np.array([0.9, 0.1, 0.5])[np.arange(90) % 3]
    labels, _ = Centres.of(votes, np.arange(90) % 3, 3).by_risk(votes, y).assign(votes)
    assert list(labels[:3]) == [2, 0, 1]


def test_the_common_scale_is_distance_in_predictions_whatever_the_axes():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 4))
    inputs, risk = z @ rng.normal(size=(4, 6)) + rng.normal(size=(300, 6)), z @ rng.normal(size=4)
    predicted = LinearRegression().fit(z, inputs).predict(z)
    expected = pdist(np.column_stack([predicted / 6**0.5, 0.25 * risk]))
    for turned in (z, z @ (np.eye(4) + 0.3 * rng.normal(size=(4, 4)))):
        scale = common_scale(turned, inputs.reshape(300, 2, 3), risk, 0.25)
        assert np.allclose(pdist(turned @ scale), expected, rtol=0.03)


def test_the_start_sees_risk_at_both_ends_of_a_lab_and_learns_it_from_training_patients():
    rng = np.random.default_rng(0)
    labs, is_train = rng.normal(size=(2000, 4)), np.arange(2000) < 1500
    y = abs(labs[:, 0]) > 1.2
    risk = two_sided_risk(labs, y, is_train)
    assert roc_auc_score(y[~is_train], risk[~is_train]) > 0.98
    assert (two_sided_risk(labs, y ^ ~is_train, is_train) == risk).all()


def test_dividing_finds_planted_groups_in_any_order_of_patients():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=400)
    points = 6 * rng.normal(size=(5, 6))[truth] + rng.normal(size=(400, 6))
    order = rng.permutation(400)
    fits, shuffled = divide(points, 7), divide(points[order], 7)
    assert adjusted_rand_score(truth, fits[5]) == 1
    assert adjusted_rand_score(fits[7][order], shuffled[7]) == 1


@pytest.mark.parametrize(
    ("pac", "jaccard", "smallest", "expected"),
    [
        ([0.0, 0.01, 0.2, 0.2], [1, 1, 0.8, 0.8], 0.1, 3),
        ([0.15, 0.3, 0.3, 0.3], [0.97, 0.6, 0.8, 0.7], 0.1, 4),
        ([0.15, 0.3, 0.3, 0.3], [0.97, 0.6, 0.8, 0.9], [0.4, 0.2, 0.1, 0.01], 4),
        ([0.3, 0.3, 0.3, 0.3], [0.5, 0.6, 0.4, 0.4], 0.1, 3),
    ],
)
def test_the_rule_for_k(pac, jaccard, smallest, expected):
    table = pd.DataFrame(
        {"k": [2, 3, 4, 5], "pac": pac, "min_jaccard": jaccard, "smallest_share": smallest}
    )
    assert choose_k(table)[0] == expected
