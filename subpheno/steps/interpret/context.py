"""What every part of the report is computed from, and where its files go."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from subpheno.preprocess import patient_means
from subpheno.report.page import Block, Lacking
from subpheno.report.words import lab_names
from subpheno.schema.data import Cohort, sample
from subpheno.schema.settings import InterpretSettings
from subpheno.statistics.labs import contrasts
from subpheno.steps.drawing import Drawing
from subpheno.store.outputs import Outputs
from subpheno.store.results import Clustering

MAX_DESCRIBED = 50_000  # patients behind the descriptive tables: more are sampled


@dataclass(frozen=True)
class Captioned:
    """A figure that is still to be drawn, in its place on the page."""

    drawing: Drawing
    caption: str


Part = list[Block | Captioned]


@dataclass(frozen=True)
class Context:
    clustering: Clustering
    settings: InterpretSettings
    outputs: Outputs

    @cached_property
    def cohort(self) -> Cohort:
        cohort = self.clustering.study.cohort
        return replace(
            cohort, description=replace(cohort.description, features=lab_names(cohort.features))
        )

    @property
    def k(self) -> int:
        return self.clustering.k

    @cached_property
    def rows(self) -> np.ndarray:
        """The patients who are described."""
        return sample(np.flatnonzero(self.cohort.measured), MAX_DESCRIBED, self.settings.seed)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.clustering.labels[self.rows]

    @cached_property
    def means(self) -> np.ndarray:
        return patient_means(self.cohort.X[self.rows])

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        return contrasts(self.means, self.labels, self.k, self.cohort.features)

    @cached_property
    def judged(self) -> np.ndarray:
        """The patients whose outcomes are shown."""
        everyone = self.settings.outcomes_from == "all"
        return np.flatnonzero(self.cohort.measured) if everyone else self.clustering.study.test

    @property
    def whose(self) -> str:
        return (
            "test patients"
            if self.settings.outcomes_from == "test"
            else "all patients, training patients included"
        )

    @cached_property
    def with_units(self) -> dict[str, str]:
        pairs = zip(self.cohort.features, self.cohort.units, strict=True)
        return {name: f"{name} ({unit})" if unit else name for name, unit in pairs}

    def lacking(self, analysis: str, columns: str) -> Lacking:
        return Lacking(f"{analysis}: not shown. To unlock it, add {columns} to data.csv.")
