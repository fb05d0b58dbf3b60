"""The flags of steps 01 and 02, which fit the method."""

from dataclasses import dataclass
from typing import Any

from subpheno.parameters import (
    DEFAULT_HIDDEN_DIMS,
    DEFAULT_K_MAX,
    DEFAULT_K_MIN,
    GROUP_KINDS,
    MAX_HIDDEN_DIM,
    MAX_K,
    Training,
    Voting,
    Workers,
    parameter,
)
from subpheno.settings.base import Settings
from subpheno.settings.files import DataFiles, Edits

PAPER_TRAINING: dict[str, Any] = {
    "hidden_dims": list(range(3, 13)),
    "n_layers": 2,
    "pre_epoch": 1,
    "epoch": 300,
    "epoch_patients": 10**9,
    "batch_size": 32,
    "lr": 1e-4,
    "schedule": "constant",
    "weight_decay": 0.0,
    "lambda_AE": 1.0,
    "lambda_outcome": 10.0,
    "keep_epoch": "best",
    "views": "level",
    "patch_size": 1,
    "out_of_bag": 0,
}
PAPER_VOTING = {"votes": 1, "scale": "raw", "mixtures": 0}
PRESET_HELP = "use the published hyperparameters, except where a flag is given (default: none)"


@dataclass(frozen=True, kw_only=True)
class RepresentSettings(Settings):
    """Step 01: the networks"""

    hidden_dims: tuple[int, ...] = parameter(
        DEFAULT_HIDDEN_DIMS,
        "the hidden dimensions, for each of which one network is trained; a later call can add "
        "more",
        low=1,
        high=MAX_HIDDEN_DIM,
    )
    preset: str | None = parameter(None, PRESET_HELP, choices=("paper",))
    input_dim: int | None = parameter(
        None,
        "the expected number of features, which is checked against the data (default: not checked)",
        low=1,
    )
    accept_feature: tuple[str, ...] = parameter(
        (),
        "features that predict the outcome almost perfectly, but were truly known in the window",
        metavar="NAME",
    )
    log_path: str = parameter(
        "runs", "the folder for TensorBoard runs and text logs", metavar="FOLDER"
    )
    cuda: int = parameter(
        1, "1 trains on the GPUs, if there are any; 0 uses the CPU", choices=(0, 1)
    )
    files: DataFiles = DataFiles()
    training: Training = Training()
    workers: Workers = Workers()
    edits: Edits = Edits()

    paper = PAPER_TRAINING


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Settings):
    """Step 02: the consensus"""

    k_min: int = parameter(DEFAULT_K_MIN, "the smallest number of groups to fit", low=2, high=MAX_K)
    k_max: int = parameter(DEFAULT_K_MAX, "the largest number of groups to fit", low=2, high=MAX_K)
    k: int | None = parameter(
        None,
        "the number of groups to report (default: the largest that is reproducible)",
        low=2,
        high=MAX_K,
    )
    groups: str = parameter(
        "auto",
        "'classes' reports a latent class model, and 'strata' the networks' division of a "
        "continuum; 'auto' reports clusters or classes if the data confirm them, and otherwise "
        "strata",
        choices=GROUP_KINDS,
    )
    preset: str | None = parameter(None, PRESET_HELP, choices=("paper",))
    save_matrix: bool = parameter(
        False,
        "for every k, also draw the consensus matrix, and write the similarity of every pair of "
        "patients to m_<k>.pkl",
    )
    voting: Voting = Voting()
    files: DataFiles = DataFiles()
    workers: Workers = Workers()
    edits: Edits = Edits()

    paper = PAPER_VOTING
