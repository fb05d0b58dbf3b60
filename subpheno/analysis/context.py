"""The data and the derived values that the analyses of step 04 share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import Cohort, group_names
from subpheno.descriptive import MAX_ORDINAL_LEVELS
from subpheno.errors import InputError
from subpheno.outcome_wording import time_origin
from subpheno.outcomes.base import Comparison, Outcome
from subpheno.parallel import within_memory
from subpheno.parameters import Workers
from subpheno.sampling import (
    MAX_DESCRIBED,
    MAX_EVALUATED,
    bootstrap_interval,
    bootstrap_weights,
    sample,
)
from subpheno.settings.analysis import InterpretSettings
from subpheno.store.clustering import Clustering
from subpheno.store.results import Outputs
from subpheno.summaries import (
    binary_features,
    feature_ranges,
    patient_means,
    trajectory_summaries,
    varying_features,
)
from subpheno.words import format_count

SIGNIFICANT_P = 0.05  # A difference in outcome is possible if its p value is below this.
CONVINCING_P = 0.01  # It is firm if its p value is below this, and in between it is borderline.


@dataclass(frozen=True)
class Outcomes:
    """The patients whose outcomes are reported, in the study or in another cohort.

    Attributes
    ----------
    outcome : Outcome
        The outcome of each row.
    labels : ndarray of shape (n_rows,)
        The group of each row.
    k : int
        The number of groups.
    table : DataFrame
        The matching rows of data.csv.
    patient : ndarray of shape (n_rows,)
        The patient to whom each row belongs. One patient can have several rows.
    is_test : ndarray of bool or None
        The test patients, if the other patients' labels came from networks that learnt outcomes.
    """

    outcome: Outcome
    labels: np.ndarray
    k: int
    table: pd.DataFrame
    patient: np.ndarray
    is_test: np.ndarray | None = None

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """The test that the groups differ in outcome, followed by any checks of its model.

        No patient is labelled by a network that saw their own outcome, but each is labelled by
        networks that saw the others'. That makes a test on all patients slightly liberal, so a
        borderline result is decided in the test patients, whose outcomes no network saw.
        """
        test, *checks = self.comparisons_in_all_rows
        rows = self.is_test
        if rows is not None and CONVINCING_P <= test.p < SIGNIFICANT_P:
            test = self.outcome[rows].comparisons(self.labels[rows], self.patient[rows])[0]
            test = test._replace(test=f"{test.test} in the test patients")
        return [test, *checks]

    @cached_property
    def comparisons_in_all_rows(self) -> list[Comparison]:
        """The `comparisons` before any borderline result is decided."""
        return self.outcome.comparisons(self.labels, self.patient)


@dataclass(frozen=True)
class Context:
    """The inputs of step 04, with the derived values that more than one analysis needs.

    Descriptive analyses use the patients in `rows`. Analyses of the outcome use those in
    `outcome_rows`.

    Attributes
    ----------
    clustering : Clustering
        The study and its groups, from step 02.
    findings : dict or None
        The results of step 03, or None if it has not been run.
    settings : InterpretSettings
        The options of this step.
    outputs : Outputs
        The destination of tables and figures.
    methods : list of str
        Text for the methods section. Each analysis that runs adds its own.
    skipped_analyses : list of str
        A sentence for each analysis that more columns in data.csv would allow.
    """

    clustering: Clustering
    findings: dict[str, Any] | None
    settings: InterpretSettings
    outputs: Outputs
    methods: list[str] = field(default_factory=list)
    skipped_analyses: list[str] = field(default_factory=list)

    def record_skipped(self, analysis: str, missing_columns: str) -> None:
        """Note for the report that an analysis needs columns that data.csv lacks."""
        self.skipped_analyses.append(f"{analysis} would need {missing_columns}.")

    @cached_property
    def cohort(self) -> Cohort:
        """The study's cohort under its display names, without features too rare to describe."""
        cohort = self.clustering.study.cohort
        kept = varying_features(cohort.X[self.rows], self.patient)
        if not kept.any():
            kept[:] = True
        description = replace(
            cohort.description,
            features=list(compress(cohort.display_features, kept)),
            units=list(compress(cohort.units, kept)),
        )
        return replace(
            cohort, X=cohort.X if kept.all() else cohort.X[:, :, kept], description=description
        )

    @cached_property
    def baseline_features(self) -> list[str]:
        """The display names of the features that were made from covariates."""
        cohort = self.clustering.study.cohort
        is_covariate = np.isin(cohort.features, cohort.description.baseline_features)
        return list(compress(cohort.display_features, is_covariate))

    @property
    def is_baseline(self) -> bool:
        """Whether each patient has one set of measurements, and so no trajectory."""
        return self.cohort.X.shape[1] == 1

    @property
    def has_window(self) -> bool:
        """Whether the measurements span a period, from whose end follow-up counts."""
        return not self.is_baseline or bool(self.cohort.window_hours)

    @property
    def time_origin(self) -> str:
        """The moment from which the times of a survival outcome count."""
        origin = time_origin(self.cohort)
        if not self.settings.trial.randomised or "treatment" not in self.cohort.table:
            return origin
        if not self.has_window:
            return f"{origin}, which is taken to be the time of randomisation"
        if self.settings.trial.treated_after_window:
            return origin
        return f"{origin}, and not from randomisation"

    @cached_property
    def group_names(self) -> dict[str, str]:
        """The names that the user gave the groups, by "S1", "S2" and so on."""
        names = self.settings.group_names
        if names and len(names) != self.k:
            raise InputError(
                f"--group_names has {format_count(len(names), 'name')}, but there are {self.k} "
                "groups. Give one for each, starting with S1, and put quotes around a name that "
                "has spaces."
            )
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"--group_names has {repeated[0]!r} more than once. Give each group its own name."
            )
        return dict(zip(group_names(self.k), names, strict=False))

    def named(self, group: str) -> str:
        """Return a group's number with its name, as in "S2 (hyperinflammatory)", if it has one."""
        return f"{group} ({self.group_names[group]})" if self.group_names else group

    @cached_property
    def names_with_units(self) -> dict[str, str]:
        """A mapping from each feature's name to that name followed by its unit, if it has one."""
        pairs = zip(self.cohort.features, self.cohort.units, strict=True)
        return {name: f"{name} ({unit})" if unit else name for name, unit in pairs}

    @property
    def k(self) -> int:
        """The number of groups."""
        return self.clustering.k

    @property
    def workers(self) -> Workers:
        """The requested workers, limited to as many as fit in memory."""
        return within_memory(self.settings.workers, len(self.cohort.X))

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows that are described: all that have a measurement, or a sample of them."""
        measured = self.clustering.study.cohort.measured
        return sample(np.flatnonzero(measured), MAX_DESCRIBED, self.settings.seed)

    @cached_property
    def labels(self) -> np.ndarray:
        """The group of each described row."""
        return self.clustering.labels[self.rows]

    @cached_property
    def patient(self) -> np.ndarray:
        """The patient to whom each described row belongs."""
        return self.clustering.study.cohort.patient[self.rows]

    @cached_property
    def means(self) -> np.ndarray:
        """The mean over time of each described row, of shape (n_rows, n_features)."""
        return patient_means(self.cohort.X[self.rows])

    @cached_property
    def summaries(self) -> dict[str, np.ndarray]:
        """Trajectory summaries in the features' units, each of shape (n_rows, n_features)."""
        return trajectory_summaries(self.cohort.X[self.rows])

    @cached_property
    def is_indicator(self) -> np.ndarray:
        """Whether each feature is a 0-or-1 indicator, of shape (n_features,)."""
        X = self.cohort.X[self.rows]
        lowest, highest = feature_ranges(X)
        return binary_features(X) & (lowest == 0) & (highest == 1)

    @cached_property
    def is_ordinal(self) -> np.ndarray:
        """Whether each feature takes only a few values, of shape (n_features,)."""
        X = self.cohort.X[self.rows]
        n_values = [pd.Series(X[:, :, f].ravel()).nunique() for f in range(X.shape[2])]
        return self.is_indicator | (np.array(n_values) <= MAX_ORDINAL_LEVELS)

    def blurred(self, scores: pd.Series, features: pd.Series) -> pd.Series:
        """Round groups' mean scores, coarsely where they would reveal the counts of few values."""
        is_ordinal = features.isin(list(compress(self.cohort.features, self.is_ordinal)))
        return scores.round(1).where(is_ordinal, scores.round(4))

    @property
    def reports_all_outcomes(self) -> bool:
        """Whether outcomes are reported for all patients, rather than for test patients only."""
        if self.settings.outcomes_from:
            return self.settings.outcomes_from == "all"
        return self.clustering.out_of_bag

    @cached_property
    def outcome_rows(self) -> np.ndarray:
        """The rows whose outcomes are reported."""
        if self.reports_all_outcomes:
            return np.flatnonzero(self.clustering.study.cohort.measured)
        return self.clustering.study.test

    @property
    def outcome_population(self) -> str:
        """The words that name the patients of `outcome_rows` in titles and tables."""
        if not self.reports_all_outcomes:
            return "test patients"
        if self.clustering.out_of_bag:
            return "all patients"
        return "all patients, training patients included"

    @cached_property
    def outcomes(self) -> Outcomes:
        """The outcomes, groups and covariates of `outcome_rows`."""
        study = self.clustering.study
        rows = self.outcome_rows
        learnt_outcomes = study.supervision.present and not self.clustering.from_mixtures
        is_cross_fitted = self.reports_all_outcomes and self.clustering.out_of_bag
        needs_confirmation = learnt_outcomes and is_cross_fitted
        return Outcomes(
            outcome=study.outcome[rows],
            labels=self.clustering.labels[rows],
            k=self.k,
            table=self.cohort.table.iloc[rows],
            patient=study.cohort.patient[rows],
            is_test=study.split[rows] == "test" if needs_confirmation else None,
        )

    @cached_property
    def discrimination(self) -> pd.DataFrame:
        """The concordance between group and outcome, with its 95% bootstrap interval.

        The first row is for test patients. A second row is for all patients, if their outcomes are
        reported. The groups are ordered by the outcomes of development patients, so only the first
        row is free of optimism.
        """
        study = self.clustering.study
        labels = self.clustering.labels
        seed = self.settings.seed
        development = study.development
        group_scores = study.outcome[development].risk_ranks(labels[development], self.k)

        populations = [("test patients", study.test)]
        if self.reports_all_outcomes:
            populations.append((self.outcome_population, self.outcome_rows))

        records = []
        for population, population_rows in populations:
            rows = sample(population_rows, MAX_EVALUATED, seed)
            weights = bootstrap_weights(study.cohort.unit[rows], seed)
            scores = group_scores[labels[rows]]
            concordances = study.outcome[rows].weighted_concordance(scores, weights)
            records.append((population, *bootstrap_interval(concordances)))
        return pd.DataFrame(records, columns=["patients", study.outcome.key, "low", "high"])
