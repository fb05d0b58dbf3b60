"""Seeded cohorts whose groups differ in the trajectory of their labs, and hardly in their level.

A patient's own baseline varies more than anything else, labs are skewed, and 30% of cells are
unmeasured. The outcome's rate rises from 8% to 45% over the groups.
"""

import numpy as np

KINDS = {  # how many groups
    "trend": 4,  # flat, rising, falling, rise and fall
    "timing": 3,  # no peak, or a short peak in one of two organs, at any time
    "order": 2,  # one organ peaks before the other, or after it
    "swing": 2,  # steady or oscillating, in any phase
    "few": 3,  # 4 of 40 labs carry the groups
    "rare": 3,  # one group is 3% of patients
}
FURTHER_KINDS = {
    "pace": 2,  # swings of one size, slow or quick
    "coupled": 2,  # two organs swing together, or against each other
    "step": 3,  # a lasting jump comes early, late or never
    "dip": 2,  # a short peak or a short trough, at any time
    "both": 4,  # a high or a low level of one organ, with a rise or a fall of another
}


def cohort(
    kind: str, n: int = 2000, seed: int = 0, steps: int = 16
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, y and each patient's true group."""
    rng = np.random.default_rng(seed)
    k = (KINDS | FURTHER_KINDS)[kind]
    labs = 40 if kind == "few" else 12
    group = rng.choice(k, n, p=[0.62, 0.35, 0.03] if kind == "rare" else None)
    loadings = rng.normal(0, 1, (3, labs))
    loadings /= np.linalg.norm(loadings, axis=0)
    baseline = 0.7 * rng.normal(size=(n, 3)) @ loadings + 0.5 * rng.normal(size=(n, labs))
    x = baseline[:, None] + rng.normal(0, 0.3, (n, steps, labs))
    for (first, last), trajectory in _trajectories(kind, group[:, None], steps, rng).items():
        x[:, :, first:last] += trajectory[:, :, None]
    x = np.exp(x / 3) * rng.uniform(1, 100, labs)
    x[rng.random(x.shape) < 0.3] = np.nan
    y = rng.random(n) < np.linspace(0.08, 0.45, k)[group]
    return x.astype(np.float32), y.astype(int), group


def _trajectories(
    kind: str, g: np.ndarray, steps: int, rng: np.random.Generator
) -> dict[tuple[int, int], np.ndarray]:
    """By a range of labs: the [patients, steps] that is added to them."""
    t = np.linspace(0, 1, steps)
    onset = rng.uniform(0.1, 0.9, g.shape)

    def peak(at: np.ndarray) -> np.ndarray:
        return 2.5 * np.exp(-(((t - at) / 0.1) ** 2))

    def wave(cycles: np.ndarray | int) -> np.ndarray:
        return np.sin(2 * np.pi * (cycles * t + onset))

    match kind:
        case "trend":
            shapes = np.array([0 * t, 2 * t - 1, 1 - 2 * t, 1 - 4 * abs(t - 0.5)])
            return {(0, 3): 0.8 * shapes[g[:, 0]]}
        case "timing":
            return {(0, 3): (g == 1) * peak(onset), (3, 6): (g == 2) * peak(onset)}
        case "order":
            first = rng.uniform(0.1, 0.6, g.shape)
            return {(0, 3): peak(first + 0.3 * g), (3, 6): peak(first + 0.3 * (1 - g))}
        case "swing":
            return {(0, 4): g * wave(3)}
        case "few":
            return {(f, f + 1): (g == 1 + f // 2) * 3 * (-1) ** f * t for f in range(4)}
        case "rare":
            return {(0, 4): (g == 1) * 2.5 * t, (4, 8): (g == 2) * 3.5 * t}
        case "pace":
            return {(0, 4): wave(2 + 3 * g)}
        case "coupled":
            return {(0, 3): wave(2), (3, 6): (2 * g - 1) * wave(2)}
        case "step":
            return {(0, 3): 1.5 * (g > 0) * (t > 0.5 * g - 0.35 + 0.2 * onset)}
        case "dip":
            return {(0, 4): (2 * g - 1) * peak(onset)}
    return {(0, 3): 4.0 * (g // 2) + 0 * t, (3, 6): (2 * (g % 2) - 1) * (2 * t - 1)}
