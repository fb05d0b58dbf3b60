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
        None,
        "a Python file that defines load_dataset(path) (default: read a plain pickle)",
        metavar="FILE",
    )
    model: str | None = parameter(
        None,
        "a Python file that defines build_model(...) (default: the Bi-LSTM autoencoder)",
        metavar="FILE",
    )


@dataclass(frozen=True, kw_only=True)
class DataFiles(Settings):
    """The dataset. Later steps reuse the values that step 01 was given"""

    input_path: str = parameter(
        "dataset", "the folder that holds the files below", metavar="FOLDER"
    )
    filename_data: str = parameter(
        "data.pkl", "the file that holds (X, y) for all patients", metavar="NAME"
    )
    filename_train: str = parameter(
        "datatrain.pkl", "an optional file of the training patients", metavar="NAME"
    )
    filename_valid: str = parameter(
        "datavalid.pkl", "an optional file of the validation patients", metavar="NAME"
    )
    filename_test: str = parameter(
        "datatest.pkl", "an optional file of the test patients", metavar="NAME"
    )
    split_seed: int = parameter(
        0,
        "the random seed of the 70/10/20 split that is drawn if none is given",
        low=0,
        high=MAX_SEED,
    )
    outcome_type: str | None = parameter(
        None,
        "the kind of outcome; with 'none', the groups are derived without y, which is still "
        "reported (default: from data.json, or else from the shape of y)",
        choices=OUTCOME_TYPES,
    )
