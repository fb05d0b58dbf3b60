"""What the two shortcuts for long series do to accuracy: patches, and fewer updates over time."""

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from benchmarks import trajectory_cohorts
from benchmarks.measure import held_out, show
from subpheno import Subphenotyper
from subpheno.assignment.table import labels_of

KINDS = ("trend", "timing", "order", "swing", "rare", "pace", "coupled", "dip")
N_PATIENTS = 1_000
N_STEPS = 96
HIDDEN_DIMS = range(13, 21)  # eight networks, to keep it short
ADDED_NOISE = 0.2  # on the log scale, since so many steps would make every kind easy
SEED = 7


def run() -> None:
    tasks = [delayed(_ari)(kind, size) for kind in KINDS for size in (None, 1)]
    scores = np.reshape(Parallel(-1)(tasks), (-1, 2))
    for kind, (patched, unpatched) in zip(KINDS, scores, strict=True):
        show(f"{kind}: ARI", f"{patched:.2f}", f"--patch_size 1: {unpatched:.2f}")
    patched, unpatched = scores.mean(axis=0)
    show(
        "mean ARI",
        f"{patched:.2f}",
        f"--patch_size 1: {unpatched:.2f}",
        "no lower",
        patched >= unpatched,
    )
    for kind in ("trend", "order"):
        _show_updates(kind)


def _fit(
    kind: str, patch_size: int | None, labels_only: bool
) -> tuple[Subphenotyper, np.ndarray, np.ndarray]:
    """The networks' model of the development patients, and the test patients' X and truth."""
    X, y, truth = trajectory_cohorts.cohort(kind, N_PATIENTS, SEED, N_STEPS)
    X = X * np.random.default_rng(SEED).lognormal(0, ADDED_NOISE, X.shape)
    test = held_out(y)
    model = Subphenotyper(
        hidden_dims=HIDDEN_DIMS,
        k_max=6,
        training={"patch_size": patch_size},
        voting={"mixtures": 0},
        n_jobs=1,
    )
    return model.fit(X[~test], y[~test], labels_only=labels_only), X[test], truth[test]


def _ari(kind: str, patch_size: int | None) -> float:
    model, X, truth = _fit(kind, patch_size, labels_only=True)
    return adjusted_rand_score(truth, model.predict(X))


def _show_updates(kind: str) -> None:
    """The agreement with the final group at every third step, beside a fresh prediction there."""
    model, X, _ = _fit(kind, None, labels_only=False)

    def groups_over_time(n_steps: int) -> np.ndarray:
        return labels_of(model.over_time(X[:, :n_steps])["subphenotype"]).reshape(len(X), -1)

    steps = np.arange(3, N_STEPS, 3)
    repeated = groups_over_time(N_STEPS)[:, steps - 1]
    fresh = np.column_stack([groups_over_time(int(step))[:, -1] for step in steps])
    final = model.predict(X)[:, None]
    show(
        f"{kind}: mean agreement with the final group over time",
        f"{np.mean(repeated == final):.3f}",
        f"an update at every step: {np.mean(fresh == final):.3f}",
    )
