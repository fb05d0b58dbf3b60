"""The flags that name a study's dataset and the user's own code."""

from dataclasses import dataclass

from subpheno.parameters import (
    MAX_SEED,
    OUTCOME_TYPES,
    parameter,
)
from subpheno.settings.base import Settings


@dataclass(frozen=True, kw_only=True)
class Edits(Settings):
    """Your own code. The numbered scripts use the utils.py and model.py beside them"""

    loader: str | None = parameter(
        None, "defines load_dataset(path) (default: read a plain pickle)", metavar="FILE"
    )
    model: str | None = parameter(
        None, "defines build_model(...) (default: the Bi-LSTM autoencoder)", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class DataFiles(Settings):
    """The dataset. Later steps remember what step 01 was told"""

    input_path: str = parameter("dataset", "the folder of the files below", metavar="FOLDER")
    filename_data: str = parameter("data.pkl", "all patients, as (X, y)", metavar="NAME")
    filename_train: str = parameter("datatrain.pkl", "a ready-made split, if there", metavar="NAME")
    filename_valid: str = parameter("datavalid.pkl", "likewise", metavar="NAME")
    filename_test: str = parameter("datatest.pkl", "likewise", metavar="NAME")
    split_seed: int = parameter(0, "draws a 70/10/20 split if none is given", low=0, high=MAX_SEED)
    outcome_type: str | None = parameter(
        None,
        "none trains without y, and still reports it (default: as y's shape or data.json says)",
        choices=OUTCOME_TYPES,
    )
