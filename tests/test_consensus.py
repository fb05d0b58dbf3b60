"""The linear-memory consensus against the dense textbook computation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score

from subpheno.analysis.clustering.agreement import cluster_consensus, pair_counts
from subpheno.method.consensus import Partition, consensus_kmeans, embedding, similarity_matrix
from subpheno.method.spaces import common_scale, out_of_bag_risk
from subpheno.method.strata import choose_k
from subpheno.method.vote import Voter
from subpheno.outcomes import no_outcome
from subpheno.outcomes.binary import Binary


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
    assert np.allclose(similarity_matrix(votes), S)
    assert S.min() >= 0 and similarity_matrix(votes).max() == 1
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
    labels = consensus_kmeans(votes, 4, seed)
    assert adjusted_rand_score(textbook.labels_, labels) > 0.95
    resumed = KMeans(4, init=[S[labels == g].mean(axis=0) for g in range(4)], n_init=1, tol=0).fit(
        S
    )
    assert (resumed.labels_ == labels).all()
    placed, confidence = Partition.from_labels({}, votes, labels, 4).assign(np.r_[votes, new])
    assert (placed[:150] == labels).all()
    centres = [dense(votes)[labels == g].mean(axis=0) for g in range(4)]
    assert (placed[150:] == cdist(dense(new, votes), centres).argmin(axis=1)).all()
    assert confidence[-1, placed[-1]] == pytest.approx(
        dense(new, votes)[-1, labels == placed[-1]].mean()
    )


def test_counting_in_blocks_is_exact_and_sampling_is_within_its_stated_error(monkeypatch):
    votes = noisy_votes(0, 700, 12, 4, 0.6)
    exact = pair_counts(votes, 0)
    together = np.rint(dense(votes)[np.triu_indices(700, 1)] * 12).astype(int)
    assert exact.exact and (exact.counts == np.bincount(together, minlength=13)).all()
    monkeypatch.setattr("subpheno.analysis.clustering.agreement.MAX_EXACT_PATTERNS", 10)
    sampled = pair_counts(votes, 0)
    assert not sampled.exact and abs(sampled.cdf - exact.cdf).max() < 0.002


def test_groups_are_numbered_by_rising_risk_and_then_by_size():
    labels = np.repeat([0, 1, 2], [10, 20, 30])
    assert list(Binary(np.r_[[1] * 9, [0] * 36, [1] * 15]).ranks(labels, 3)) == [2, 0, 1]
    assert list(no_outcome(60).ranks(labels, 3)) == [2, 1, 0]


def test_only_the_votes_of_members_that_did_not_see_a_patient_count():
    votes, rng = noisy_votes(0, 90, 4), np.random.default_rng(0)
    voters = dict.fromkeys([(5,), (6,)], Voter(np.zeros((1, 2, 3)), np.zeros((2, 3))))
    partition = Partition.from_labels(voters, votes, labels := np.arange(90) % 3, 3)
    unseen = {5: (half := rng.random(90) < 0.5), 6: ~half}
    placed, _ = partition.assign(votes, unseen)
    rows = np.where(half[:, None], dense(votes[:, :2]), dense(votes[:, 2:]))
    centres = [dense(votes)[labels == g].mean(axis=0) for g in range(3)]
    assert (placed == cdist(rows, centres).argmin(axis=1)).all()
    changed = np.where(np.repeat(np.c_[~half, half], 2, axis=1), (votes + 1) % 3, votes)
    assert (partition.assign(changed, unseen)[0] == placed).all()


def test_risk_is_calibrated_out_of_bag_and_fades_where_nothing_is_predicted():
    rng = np.random.default_rng(0)
    truth, unseen = rng.normal(size=4000), np.arange(4000)[:, None] % 2 == [0, 1]
    y, noise = rng.random(4000) < 1 / (1 + np.exp(-truth)), rng.random(4000) < 0.5
    views = np.array(["level"] * 2)
    risk = out_of_bag_risk(
        np.where(unseen, 3 * truth[:, None], 9 * y[:, None]), unseen, views, Binary(y * 1)
    )
    assert np.polyfit(truth, risk, 1)[0] == pytest.approx(1, abs=0.1)
    memorised = np.where(unseen, truth[:, None], 9 * noise[:, None])
    assert not out_of_bag_risk(memorised, unseen, views, Binary(noise * 1)).any()


def test_the_common_scale_is_distance_in_predictions_whatever_the_axes():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 4))
    inputs, risk = z @ rng.normal(size=(4, 6)) + rng.normal(size=(300, 6)), z @ rng.normal(size=4)
    predicted = LinearRegression().fit(z, inputs).predict(z)
    expected = pdist(np.column_stack([predicted / 6**0.5, 0.25 * risk]))
    for turned in (z, z @ (np.eye(4) + 0.3 * rng.normal(size=(4, 4)))):
        scale = common_scale(turned, np.column_stack([inputs / 6**0.5, 0.25 * risk]))
        assert np.allclose(pdist(turned @ scale), expected, rtol=0.03)


@pytest.mark.parametrize(
    ("jaccard", "smallest", "expected"),
    [
        ([0.97, 0.5, 0.8, 0.5], 0.1, (4, True)),
        ([0.97, 0.5, 0.8, 0.9], [0.4, 0.2, 0.1, 0.01], (4, True)),
        ([0.5, 0.55, 0.4, 0.4], 0.1, (3, False)),
    ],
)
def test_the_rule_for_the_number_of_strata(jaccard, smallest, expected):
    table = pd.DataFrame({"min_jaccard": jaccard, "smallest_share": smallest}, index=[2, 3, 4, 5])
    assert choose_k(table) == expected
