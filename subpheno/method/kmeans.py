"""K-means. Step 02 runs it thousands of times on few points, where scikit-learn's checks and
seeding take longer than the clustering: `best_of` is for that, and `kmeans` for all else."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

TOLERANCE, MOST_ROUNDS = 1e-3, 300  # a run stops when its centres move less, in mean variances


def kmeans(points: np.ndarray, k: int, seed: int, **options: Any) -> Any:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # repeated points
        return KMeans(k, random_state=seed, **{"init": spread_out} | options).fit(points)


def best_of(points: np.ndarray, k: int, starts: int, seed: int) -> np.ndarray:
    """[k, d] the centres of the best of several runs."""
    rng = np.random.default_rng(seed)
    runs = [lloyd(points, spread_out(points, k, rng)) for _ in range(starts)]
    return max(runs, key=lambda run: run[1])[0]


def lloyd(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, float]:
    """The centres that these settle on, and a number that is higher the closer they fit."""
    lifted = np.column_stack([points, np.ones(len(points), points.dtype)])
    columns = np.ascontiguousarray(lifted.T)
    still = TOLERANCE * columns[:-1].var(axis=1).mean()
    for _ in range(MOST_ROUNDS):
        scores = np.column_stack([centres, -np.square(centres).sum(axis=1) / 2]) @ columns  # [k, N]
        best = scores.max(axis=0)
        sums = (scores == best).astype(points.dtype) @ lifted
        before, sizes = centres, sums[:, -1:]
        centres = np.where(sizes > 0, sums[:, :-1] / sizes.clip(1), before)
        if np.square(centres - before).sum() <= still:
            break
    return centres, float(best.sum(dtype=float))


def spread_out(points: np.ndarray, k: int, random_state: Any) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    lengths, chosen = np.einsum("nd,nd->n", points, points), [random_state.choice(len(points))]

    def distances(rows: Any) -> np.ndarray:
        return (lengths[rows, None] - 2 * points[rows] @ points.T + lengths).clip(0)

    nearest = distances(chosen)[0]
    for draws in random_state.random((k - 1, 2 + int(np.log(k)))):
        total = nearest.cumsum(dtype=float)
        tried = np.searchsorted(total, draws * total[-1])
        closer = np.minimum(distances(tried), nearest)
        chosen.append(tried[best := closer.sum(axis=1).argmin()])
        nearest = closer[best]
    return points[chosen]


def centres_of(points: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    return np.eye(k)[labels].T @ points / np.bincount(labels, minlength=k).clip(1)[:, None]
