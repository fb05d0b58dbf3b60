"""What each result depends on, and the one test of whether it is still current.

Every record has `depends_on`, which maps each of its inputs, in words, to a hash. The functions
below list those inputs for each step, and `changed_inputs` compares them with a record's.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.data import Description
from subpheno.method.preprocess import Scaler
from subpheno.parameters import VIEWS
from subpheno.store.code import normalised_source
from subpheno.store.files import digest
from subpheno.study import Study

Inputs = dict[str, str]

DATA = "the measurements, outcomes or split"
PATIENTS = "the grouping of stays by patient"
CODES = "the missing-value codes"
NAMES = "the names and units of the features"
COVARIATES = "the covariates"
SETTINGS = "the settings"
MEMBERS = "the representations"
GROUPS = "the groups"
MODEL = "the frozen model"
NEW_COHORT = "the cohort's files"
TRAINING_CODE = "the code that trains the networks"
CLUSTERING_CODE = "the code that finds the groups"

PACKAGE = Path(__file__).parent.parent
TRAINING_MODULES = ("preprocess", "members", "train", "stacked", "ensemble", "encode")
N_PROBE_STEPS = 4


def changed_inputs(record: dict[str, Any], current: Inputs) -> list[str]:
    """List the inputs that differ from a record's. With none, the result is current.

    An input that the record does not list is one that it does not depend on, or one that an
    earlier version did not record.
    """
    recorded = record["depends_on"]
    return [name for name, value in current.items() if recorded.get(name, value) != value]


def study_inputs(study: Study) -> Inputs:
    """Hash all that any fit takes from a study."""
    cohort = study.cohort
    codes = [cohort.description.missing_codes[name] for name in cohort.features]
    return {
        DATA: study.id,
        PATIENTS: digest(cohort.patient, cohort.unit),
        CODES: digest(codes),
    }


def name_inputs(description: Description) -> Inputs:
    """Hash the names under which a frozen model knows its features."""
    return {NAMES: digest(description.features, description.units, description.bin_hours)}


def dataset_inputs(path: Path) -> Inputs:
    """Hash the three files of a dataset. If they have been moved away, nothing can be said."""
    if not path.exists():
        return {}
    files = [path, path.with_suffix(".csv"), path.with_suffix(".json")]
    return {NEW_COHORT: digest(*(file for file in files if file.exists()))}


@cache
def training_code() -> Inputs:
    """Hash the code of step 01, ignoring comments and layout. `networks.py` has its own hash."""
    files = [PACKAGE / "method" / f"{name}.py" for name in TRAINING_MODULES]
    files.append(PACKAGE / "summaries.py")
    return {TRAINING_CODE: digest([normalised_source(file.read_bytes()) for file in files])}


@cache
def clustering_code() -> Inputs:
    """Hash the code of step 02."""
    files = [*PACKAGE.glob("method/*.py"), *PACKAGE.glob("assignment/*.py")]
    files += [
        PACKAGE / f"{name}.py" for name in ("estimator", "learners", "partitions", "summaries")
    ]
    return {CLUSTERING_CODE: digest(*sorted(files))}


def preprocessing_probe(scaler: Scaler) -> list[float]:
    """Summarise what the preprocessing makes of a few artificial patients with gaps and outliers.

    It is saved with trained networks, to show later whether they would still get the same inputs.
    """
    n_features = len(scaler.mean)
    z = 3 * np.sin(np.arange(4 * N_PROBE_STEPS * n_features) ** 2).reshape(4, N_PROBE_STEPS, -1)
    z[0] *= 4
    scaled = scaler.mean + z * np.where(scaler.informative, scaler.scale, 1)
    X = np.where(scaler.logged, np.exp(scaled.clip(max=30)), scaled).astype(np.float32)
    X[1, ::2] = np.nan
    X[2, :, ::2] = np.nan
    weights = np.cos(np.arange(X[0].size))
    views = [scaler.transform(X, view).reshape(len(X), -1) for view in VIEWS]
    return (np.concatenate(views) @ weights).round(4).tolist()


def same_preprocessing(saved_probe: list[float] | None, scaler: Scaler) -> bool:
    """Whether the preprocessing still gives a saved probe. Earlier versions saved none."""
    return saved_probe is None or np.allclose(saved_probe, preprocessing_probe(scaler), atol=0.01)
