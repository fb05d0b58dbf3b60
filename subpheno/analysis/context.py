"""What the analyses of step 04 share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import Cohort
from subpheno.outcomes.base import Comparison, Outcome
from subpheno.parallel import within_memory
from subpheno.report import Part
from subpheno.sampling import MAX_DESCRIBED, MAX_EVALUATED, interval, resampling_weights, sample
from subpheno.settings import InterpretSettings, Workers
from subpheno.store.clustering import Clustering
from subpheno.store.results import Outputs
from subpheno.summaries import binary_features, patient_means, trajectory_summaries
from subpheno.words import readable_names


@dataclass(frozen=True)
class Outcomes:
    """The patients whose outcomes are shown, in the study or in another cohort."""

    outcome: Outcome
    labels: np.ndarray
    k: int
    table: pd.DataFrame  # their rows of data.csv
    patient: np.ndarray

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return self.outcome.comparisons(self.labels, self.patient)


@dataclass(frozen=True)
class Context:
    clustering: Clustering
    findings: dict[str, Any] | None  # of step 03
    settings: InterpretSettings
    outputs: Outputs
    methods: list[str] = field(default_factory=list)  # a sentence for each analysis that ran
    locked: list[str] = field(default_factory=list)  # analyses that more data would allow

    def needs(self, analysis: str, columns: str) -> Part:
        self.locked.append(f"{analysis}: add {columns} to data.csv.")
        return []

    @cached_property
    def cohort(self) -> Cohort:
        cohort = self.clustering.study.cohort
        return replace(
            cohort,
            description=replace(cohort.description, features=readable_names(cohort.features)),
        )

    @property
    def k(self) -> int:
        return self.clustering.k

    @property
    def workers(self) -> Workers:
        return within_memory(self.settings.workers, len(self.cohort.X))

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
    def flags(self) -> np.ndarray:
        """[F] the features that are yes or no."""
        X = self.cohort.X[self.rows]
        return (
            binary_features(X) & (np.fmin.reduce(X, (0, 1)) == 0) & (np.fmax.reduce(X, (0, 1)) == 1)
        )

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """[patients, labs] of each aspect of the course, in the labs' units."""
        return trajectory_summaries(self.cohort.X[self.rows])

    @property
    def everyone(self) -> bool:
        """Whether every patient's outcome is shown, or test patients' alone."""
        asked = self.settings.outcomes_from
        return asked == "all" if asked else self.clustering.out_of_bag

    @cached_property
    def judged(self) -> np.ndarray:
        """The patients whose outcomes are shown."""
        return np.flatnonzero(self.cohort.measured) if self.everyone else self.clustering.study.test

    @cached_property
    def outcomes(self) -> Outcomes:
        rows, study = self.judged, self.clustering.study
        table, labels = self.cohort.table.iloc[rows], self.clustering.labels[rows]
        return Outcomes(study.outcome[rows], labels, self.k, table, study.cohort.patient[rows])

    @cached_property
    def discrimination(self) -> pd.DataFrame:
        """How well the groups rank outcomes: in test patients, and in all if theirs are shown.

        Development patients give the order of the groups, so only the first is free of optimism.
        """
        study, labels, found = self.clustering.study, self.clustering.labels, []
        scores = study.outcome[study.development].group_scores(labels[study.development], self.k)
        for whose, rows in ({"test patients": study.test} | {self.whose: self.judged}).items():
            rows = sample(rows, MAX_EVALUATED, self.settings.seed)
            weights = resampling_weights(study.cohort.unit[rows], self.settings.seed)
            found.append(
                (
                    whose,
                    *interval(
                        study.outcome[rows].weighted_concordance(scores[labels[rows]], weights)
                    ),
                )
            )
        return pd.DataFrame(found, columns=["patients", study.outcome.key, "low", "high"])

    @property
    def whose(self) -> str:
        if not self.everyone:
            return "test patients"
        return "all patients" + ", training patients included" * (not self.clustering.out_of_bag)

    @cached_property
    def with_units(self) -> dict[str, str]:
        pairs = zip(self.cohort.features, self.cohort.units, strict=True)
        return {name: f"{name} ({unit})" if unit else name for name, unit in pairs}
