"""The data, from a source's events to the cohort that steps 01 to 05 work on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

SPLITS = ("train", "valid", "test")
NO_GROUP = -1  # the label of a patient with no measurement
MAX_CELLS = 500_000_000  # patients x time steps x features: 2 GB as 32-bit floats


def group_name(label: int) -> str:
    """
    >>> group_name(0), group_name(NO_GROUP)
    ('S1', '')
    """
    return "" if label == NO_GROUP else f"S{label + 1}"


@dataclass(frozen=True)
class Events:
    """What happened to whom and when, as columns sorted by stay and then by time."""

    stay: np.ndarray  # [E] integer: a row of the stays table
    time: np.ndarray  # [E] float64: hours from that stay's time zero
    code: np.ndarray  # [E] integer: a position in `codes`
    value: np.ndarray  # [E] float64: NaN where the event has no number
    codes: tuple[str, ...]

    def take(self, rows: np.ndarray) -> "Events":
        """The events that a mask or an index picks."""
        return Events(
            self.stay[rows], self.time[rows], self.code[rows], self.value[rows], self.codes
        )

    def sorted(self) -> "Events":
        """The same events in the order that every routine relies on."""
        return self.take(np.lexsort((self.time, self.stay)))


@dataclass(frozen=True)
class Description:
    """What `data.json` says about a dataset. Every field is optional."""

    features: list[str] = field(default_factory=list)
    units: list[str] = field(default_factory=list)
    outcome: str = "death"  # a noun, as in "relative risk of death"
    bin_hours: float | None = None
    source: str = ""
    severity: str = ""  # the name of the score in the `severity` column
    synthetic: bool = False
    matched: bool = False  # cases with matched controls: outcome rates are not absolute risks
    settings: dict[str, Any] = field(default_factory=dict)
    attrition: list[dict[str, Any]] = field(default_factory=list)  # step, excluded, remaining
    counts: dict[str, int] = field(default_factory=dict)  # rows dropped or changed, by reason
    provenance: dict[str, Any] = field(default_factory=dict)  # input hash and library versions


@dataclass(frozen=True)
class Records:
    """What every source reduces to: stays and events.

    `stays` has a row a stay. It always has `id`, `patient` and `outcome` (1, 0 or NaN), and any
    columns of `data.csv` that the source knows. Where the source has a true calendar, `origin` is
    the date of each stay's time zero.
    """

    stays: pd.DataFrame
    events: Events
    description: Description  # source, outcome, severity, synthetic and counts
    units: dict[str, str] = field(default_factory=dict)  # by code


@dataclass(frozen=True)
class Cohort:
    """Patients as arrays: the contents of `data.pkl`, `data.csv` and `data.json`."""

    X: np.ndarray  # [N, T, F] float32 in clinical units, NaN where unmeasured
    y: np.ndarray | None  # [N] of 0 and 1; only patients to be assigned may lack it
    table: pd.DataFrame  # [N] rows: `id`, then any covariates
    description: Description = field(default_factory=Description)

    @property
    def features(self) -> list[str]:
        return self.description.features or [f"feature {i + 1}" for i in range(self.X.shape[2])]

    @property
    def units(self) -> list[str]:
        return self.description.units or [""] * self.X.shape[2]

    @cached_property
    def measured(self) -> np.ndarray:
        """[N] whether the patient has any value at all."""
        return ~np.isnan(self.X).all(axis=(1, 2))
