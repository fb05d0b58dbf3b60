"""The flags of steps 01 to 05."""

from dataclasses import MISSING, dataclass
from typing import Any

from subpheno.schema.flags import Settings, flag

MAX_SEED = 2**32 - 1
MAX_K = 20


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    """Where the work runs. Results do not depend on it"""

    n_jobs: int = flag(
        -1, "processes here; -1 is one a core, or fewer for a large cohort", low=-1, high=1024
    )
    scheduler: str | None = flag(
        None, "hand the work to this Dask scheduler (default: work here)", metavar="ADDRESS"
    )


@dataclass(frozen=True, kw_only=True)
class Edits(Settings):
    """Your own code. The numbered scripts use the utils.py and model.py beside them"""

    loader: str | None = flag(
        None, "defines load_dataset(path) (default: read a plain pickle)", metavar="FILE"
    )
    model: str | None = flag(
        None, "defines build_model(...) (default: the Bi-LSTM autoencoder)", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class DataFiles(Settings):
    """The dataset. Later steps remember what step 01 was told"""

    input_path: str = flag("dataset", "the folder of the files below", metavar="FOLDER")
    filename_data: str = flag("data.pkl", "all patients, as (X, y)", metavar="NAME")
    filename_train: str = flag("datatrain.pkl", "a ready-made split, if there", metavar="NAME")
    filename_valid: str = flag("datavalid.pkl", "likewise", metavar="NAME")
    filename_test: str = flag("datatest.pkl", "likewise", metavar="NAME")
    split_seed: int = flag(0, "draws a 70/10/20 split if none is given", low=0, high=MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    """The recipe of every member"""

    n_layers: int = flag(1, "LSTM layers", low=1, high=16)
    dropout: float = flag(0.0, "share of the encoder's inputs dropped", low=0, high=0.95)
    pre_epoch: int = flag(0, "autoencoder-only epochs, which come first", low=0, high=100_000)
    epoch: int | None = flag(
        None,
        "supervised epochs (default: enough for 200 updates, and at least 5)",
        low=1,
        high=100_000,
    )
    epoch_patients: int = flag(10_000, "an epoch draws at most this many patients", low=100)
    batch_size: int = flag(128, "patients an update", low=1)
    lr: float = flag(0.02, "the learning rate, or its peak", low=1e-12, high=10)
    schedule: str = flag("one_cycle", "of the learning rate", choices=("one_cycle", "constant"))
    weight_decay: float = flag(1.0, "AdamW's", low=0)
    lambda_AE: float = flag(1.0, "weight of the reconstruction loss", low=0)
    lambda_outcome: float = flag(1.0, "weight of the outcome loss", low=0)
    keep_epoch: str = flag(
        "last", "or the one with the lowest validation outcome loss", choices=("last", "best")
    )
    seed: int = flag(0, "each member derives its own from it", low=0, high=MAX_SEED)


PAPER_TRAINING = {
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
}
PAPER_VOTING = {"votes": 1, "scale": "raw"}
PRESET = "the published hyperparameters, where no flag says otherwise (default: none)"


@dataclass(frozen=True, kw_only=True)
class RepresentSettings(Settings):
    """Step 01: the networks"""

    hidden_dims: tuple[int, ...] = flag(
        tuple(range(5, 37)), "one network each; further calls add members", low=1, high=512
    )
    preset: str | None = flag(None, PRESET, choices=("paper",))
    input_dim: int | None = flag(
        None, "only checked against the data (default: not checked)", low=1
    )
    log_path: str = flag("runs", "for TensorBoard runs and text logs", metavar="FOLDER")
    cuda: int = flag(1, "1: the GPUs, if there are any; 0: the CPU", choices=(0, 1))
    files: DataFiles = DataFiles()
    training: Training = Training()
    workers: Workers = Workers()
    edits: Edits = Edits()

    @classmethod
    def from_flags(cls, given: dict[str, Any]) -> Any:
        return super().from_flags((PAPER_TRAINING if given.get("preset") else {}) | given)


@dataclass(frozen=True, kw_only=True)
class Voting(Settings):
    """K-means on each representation"""

    votes: int = flag(2, "K-means runs on each representation", low=1, high=50)
    scale: str = flag(
        "common",
        "measure distance in the labs that it predicts, or as it is",
        choices=("common", "raw"),
    )
    risk_weight: float = flag(
        0.375, "of log-odds on the common scale: more trades labs for prognosis", low=0
    )
    seed: int = flag(0, "of the K-means starts", low=0, high=MAX_SEED)


@dataclass(frozen=True, kw_only=True)
class ClusterSettings(Settings):
    """Step 02: the consensus"""

    k_min: int = flag(2, "the fewest groups to try", low=2, high=MAX_K)
    k_max: int = flag(9, "the most groups to try", low=2, high=MAX_K)
    k: int | None = flag(
        None, "the number of groups (default: chosen by stability)", low=2, high=MAX_K
    )
    preset: str | None = flag(None, PRESET, choices=("paper",))
    save_matrix: bool = flag(False, "also write m_<k>.pkl, the patient-by-patient matrix")
    voting: Voting = Voting()
    files: DataFiles = DataFiles()
    workers: Workers = Workers()
    edits: Edits = Edits()

    @classmethod
    def from_flags(cls, given: dict[str, Any]) -> Any:
        return super().from_flags((PAPER_VOTING if given.get("preset") else {}) | given)


@dataclass(frozen=True, kw_only=True)
class ValidateSettings(Settings):
    """Step 03: validation"""

    resamples: int = flag(
        4, "whole retrainings on resampled patients; 0 skips them", low=0, high=1000
    )
    seed: int = flag(0, "of the resamples, baselines and intervals", low=0, high=MAX_SEED)
    cuda: int = flag(1, "1: the GPUs, if there are any; 0: the CPU", choices=(0, 1))
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class InterpretSettings(Settings):
    """Step 04: the report"""

    outcomes_from: str = flag(
        "test",
        "whose outcomes to show; 'all' includes those that trained the model",
        choices=("test", "all"),
    )
    seed: int = flag(0, "of the random forest and the samples", low=0, high=MAX_SEED)
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class AssignSettings(Settings):
    file: str = flag(MISSING, "a .pkl of new patients, with or without outcomes", positional=True)
    model_path: str = flag("results/model", "the frozen model", metavar="FOLDER")
    accept_shift: tuple[str, ...] = flag(
        (), "labs that truly differ this much, in the same units", metavar="LAB"
    )
    workers: Workers = Workers()
    edits: Edits = Edits()


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    file: str | None = flag(
        None, "your (X, y) (default: dataset/data.pkl, or else the demo)", positional=True
    )
    represent: RepresentSettings = RepresentSettings()
    cluster: ClusterSettings = ClusterSettings()
    validate: ValidateSettings = ValidateSettings()
    interpret: InterpretSettings = InterpretSettings()
