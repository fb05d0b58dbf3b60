"""The search for latent classes, which may overlap.

Five mixtures vote. Each is fitted to four fifths of the patients, and the remaining fifth tests it.
No outcome takes part.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from scipy.special import entr, softmax

from subpheno.method.consensus import consensus_kmeans
from subpheno.method.gaps import MIN_GROUP_SHARE
from subpheno.method.latent import LatentClasses
from subpheno.method.mixture import Components, Mixture, bic, fit_from_labels, grow_mixtures
from subpheno.method.overlap import HeldOutScores, PairEvidence, pair_evidence
from subpheno.method.solution import CLASSES, MIN_JACCARD, Evidence, Solution, nearest_allowed
from subpheno.method.spaces import TERMS, DevelopmentSet, Source
from subpheno.method.terms import TermModel
from subpheno.method.vote import Voter
from subpheno.parallel import run_tasks
from subpheno.parameters import TRAJECTORY, Workers
from subpheno.partitions import jaccard_indices, matching_groups
from subpheno.sampling import derive_seed

N_VOTERS = 5  # and as many imputations
# A real cohort always departs a little from a smooth model, and a large one shows it. So the
# statistic that confirms two classes must grow with their number of patients.
MIN_STATISTIC = 2.0
MIN_STATISTIC_PER_PATIENT = 1 / 300
DECISIVE_MARGIN = 8  # times that threshold, which no flat continuum reached in simulations


@dataclass
class _Statistics:
    """What is known of the classes at one k."""

    k: int
    log_likelihood: float
    smallest_share: float = 1.0
    entropy: float = np.nan
    min_jaccard: float = np.nan  # of the least reproducible class, under the median voter
    min_statistic: float = np.nan  # of the least distinct pair
    margin: float = 0.0  # the lowest ratio of a pair's statistic to its threshold
    continuum: bool = False


def find_classes(
    patients: DevelopmentSet, ks: list[int], views: tuple[str, ...], seed: int, workers: Workers
) -> Solution:
    """Fit mixtures for each of `ks`, and take the most classes that are reproducible and distinct.

    If no k passes both tests, the result is the most reproducible k, and is not `supported`.
    """
    terms = TermModel.fit(patients.X, patients.scaler, views == (TRAJECTORY,), seed)
    imputed = terms.impute_for_fit(patients.X, N_VOTERS, derive_seed(seed, 1))
    expected = imputed[0]
    imputations = imputed[1:]

    # Vote. Each voter screens its starts on another imputation.
    fold = np.random.default_rng(seed).permutation(len(patients)) % N_VOTERS
    tasks = [
        partial(_vote, np.roll(imputations[:, fold != i], i, axis=0), ks[-1], derive_seed(seed, i))
        for i in range(N_VOTERS)
    ]
    by_voter = list(run_tasks(tasks, workers, "Fitting mixtures"))
    voters = {k: [of_voter[k] for of_voter in by_voter] for k in ks}

    # Cluster, and test.
    components = Components(imputations)
    tests = [partial(_cluster, voters[k], components, imputed, fold, seed) for k in ks]
    results = dict(zip(ks, run_tasks(tests, workers, "Testing classes"), strict=True))
    mixtures = {k: mixture for k, (mixture, _) in results.items()}
    _, one_class = fit_from_labels(components, np.zeros(len(patients), int), 1)
    rows = [_Statistics(1, one_class), *(statistics for _, statistics in results.values())]
    by_k = pd.DataFrame(rows).set_index("k")
    by_k["bic"] = [bic(value, k, components) for k, value in by_k["log_likelihood"].items()]
    # A flat continuum can look like two classes, but one more shows the patients between them.
    next_is_continuum = by_k.pop("continuum").shift(-1, fill_value=False)
    by_k["confirmed"] = by_k.pop("margin") >= np.where(next_is_continuum, DECISIVE_MARGIN, 1)

    supported = bool(by_k["confirmed"].any())
    k = int(by_k.index[by_k["confirmed"]].max() if supported else by_k["min_jaccard"].idxmax())
    evidence = Evidence(CLASSES, k, supported, Source(views, TERMS), len(patients), N_VOTERS, by_k)
    as_voters = {k: _as_voter(voters[k]) for k in ks}
    grouping = LatentClasses(nearest_allowed(k, ks), terms, mixtures, as_voters)
    return Solution(grouping, evidence, mixtures[k].scores(expected).argmax(axis=1))


def _vote(imputations: np.ndarray, max_k: int, seed: int) -> dict[int, Mixture]:
    return dict(enumerate(grow_mixtures(imputations, max_k, seed), start=2))


def _as_voter(mixtures: list[Mixture]) -> Voter:
    """A mixture's rule is linear, as that of K-means is, so mixtures vote in the same way."""
    weights = np.stack([mixture.weights for mixture in mixtures], axis=1)
    return Voter(weights, np.stack([mixture.offsets for mixture in mixtures]))


def _cluster(
    voters: list[Mixture], components: Components, imputed: np.ndarray, fold: np.ndarray, seed: int
) -> tuple[Mixture, _Statistics]:
    """The final mixture at one k, which starts from the voters' consensus, and its statistics."""
    k = len(voters[0].offsets)
    expected = imputed[0]
    votes = _as_voter(voters).predict(expected)
    consensus = consensus_kmeans(votes, k, derive_seed(seed, k))
    mixture, log_likelihood = fit_from_labels(components, consensus, k)
    posterior = softmax(mixture.scores(imputed[1:]), axis=2).mean(axis=0)

    # A voter whose search missed the classes cannot test them, so only the others do.
    jaccards = []
    reproducing = []
    for i, voter in enumerate(voters):
        order = matching_groups(consensus, votes[:, i], k)
        scores = voter.reordered(order).scores(expected)
        jaccards.append(jaccard_indices(consensus, scores.argmax(axis=1), k).min())
        if jaccards[-1] >= MIN_JACCARD:
            reproducing.append(HeldOutScores(scores[fold != i], scores[fold == i]))

    statistics = _Statistics(
        k,
        log_likelihood,
        smallest_share=np.bincount(posterior.argmax(axis=1), minlength=k).min() / len(fold),
        entropy=1 - entr(posterior).sum(axis=1).mean() / np.log(k),
        min_jaccard=float(np.median(jaccards)),
    )
    is_testable = (
        statistics.min_jaccard >= MIN_JACCARD and statistics.smallest_share >= MIN_GROUP_SHARE
    )
    if is_testable and (pairs := pair_evidence(reproducing)):
        statistics.min_statistic = np.min([pair.statistic for pair in pairs.values()])
        statistics.margin = np.min([pair.statistic / _threshold(pair) for pair in pairs.values()])
        statistics.continuum = _is_continuum(pairs, k)
    return mixture, statistics


def _threshold(pair: PairEvidence) -> float:
    return max(MIN_STATISTIC, MIN_STATISTIC_PER_PATIENT * pair.n_patients)


def _is_continuum(pairs: dict[tuple[int, int], PairEvidence], k: int) -> bool:
    """Whether the pairs that one distribution fits better than two link all k classes."""
    is_linked = np.zeros((k, k), bool)
    for (a, b), pair in pairs.items():
        is_linked[a, b] = pair.statistic < 0
    n_sets, _ = connected_components(is_linked, directed=False)
    return n_sets == 1
