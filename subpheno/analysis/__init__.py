"""One module a question, each with its statistic, its figure and its caption.

A module's `..._part` is its part of the report, computed from the `Context` below.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.data import Cohort
from subpheno.method.preprocess import course_summaries, patient_means
from subpheno.report import Block, Note, Picture
from subpheno.report.style import Drawing
from subpheno.report.words import lab_names
from subpheno.sampling import MAX_DESCRIBED, sample
from subpheno.settings import InterpretSettings
from subpheno.store.results import Clustering, Outputs, read_figure


@dataclass(frozen=True)
class Captioned:
    """A figure that is still to be drawn, in its place on the page."""

    drawing: Drawing
    caption: str


Part = list[Block | Captioned]


@dataclass(frozen=True)
class Context:
    clustering: Clustering
    findings: dict[str, Any] | None  # of step 03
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
    def patient(self) -> np.ndarray:
        return self.cohort.patient[self.rows]

    @cached_property
    def means(self) -> np.ndarray:
        return patient_means(self.cohort.X[self.rows])

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """[patients, labs] of each aspect of the course, in the labs' units."""
        return course_summaries(self.cohort.X[self.rows])

    @property
    def everyone(self) -> bool:
        """Whether every patient's outcome is shown, or test patients' alone."""
        asked = self.settings.outcomes_from
        return asked == "all" if asked else self.clustering.out_of_bag

    @cached_property
    def judged(self) -> np.ndarray:
        """The patients whose outcomes are shown."""
        return np.flatnonzero(self.cohort.measured) if self.everyone else self.clustering.study.test

    @property
    def whose(self) -> str:
        if not self.everyone:
            return "test patients"
        return "all patients" + ", training patients included" * (not self.clustering.out_of_bag)

    @cached_property
    def with_units(self) -> dict[str, str]:
        pairs = zip(self.cohort.features, self.cohort.units, strict=True)
        return {name: f"{name} ({unit})" if unit else name for name, unit in pairs}

    def needs(self, analysis: str, columns: str) -> Note:
        return Note(f"{analysis}: not shown. To unlock it, add {columns} to data.csv.")


def saved_pictures(folder: Path, captions: dict[str, str]) -> list[Picture]:
    """The figures that an earlier step drew, where it did."""
    found = {name: read_figure(folder, name) for name in captions}
    return [Picture(png, captions[name]) for name, png in found.items() if png]
