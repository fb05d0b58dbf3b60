"""The frozen model, for use from Python and by step 05."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.consensus.groups import assign_all
from subpheno.consensus.votes import gather
from subpheno.schema.data import Cohort, Description
from subpheno.schema.errors import InputError, about
from subpheno.schema.settings import Edits, Workers
from subpheno.steps.parallel import run_tasks
from subpheno.store.arrays import as_series
from subpheno.store.code import UserFunction, read_builder
from subpheno.store.cohorts import unpadded
from subpheno.store.models import Frozen, read_model
from subpheno.training.encode import encode, encoder_of
from subpheno.validation.alignment import align

log = logging.getLogger(__name__)
BLOCK = 20_000  # patients a task


class FrozenModel:
    """Gives new patients the subphenotypes of a finished study.

        model = FrozenModel.load("results/model")
        groups = model.predict(X, features=["creatinine", "bun", ...], bin_hours=6)

    Faults raise `subpheno.InputError`.
    """

    def __init__(self, frozen: Frozen, build: UserFunction | None = None) -> None:
        self.frozen, self._build = frozen, build

    @classmethod
    def load(cls, folder: str | Path, model_file: str | Path | None = None) -> "FrozenModel":
        """Nothing in `folder` is run. A model made with an edited `model.py` needs `model_file`."""
        frozen = read_model(Path(folder))
        needed = model_file and frozen.needs_model_file
        build = read_builder(Edits(model=str(model_file))) if needed else None
        with about(folder):
            for member in frozen.members:
                encoder_of(member, (frozen.steps, len(frozen.scaler.mean)), build)
        return cls(frozen, build)

    @property
    def k(self) -> int:
        return self.frozen.k

    @property
    def description(self) -> Description:
        """The `features`, `units` and `bin_hours` that the model expects, where they are known."""
        return self.frozen.description

    def predict(
        self,
        X: Any,
        features: Sequence[str] = (),
        units: Sequence[str] = (),
        bin_hours: float | None = None,
        accept_shift: Sequence[str] = (),
    ) -> pd.DataFrame:
        """A row a patient: `subphenotype` ("S1", ...), `confidence`, and the group at every k.

        X is [patients, time steps, features] in clinical units, with NaN where unmeasured. Without
        `features` its order must be the model's. A patient with no measurement gets no group.
        `accept_shift` names labs that look like other units but are not.
        """
        X = as_series(X)
        for name, listed in (("features", features), ("units", units)):
            if len(listed) not in (0, X.shape[2]):
                raise InputError(f"{len(listed)} {name} were given, but X is {X.shape}.")
        description = Description(features=list(features), units=list(units), bin_hours=bin_hours)
        cohort, notes = self.conform(Cohort(X, None, pd.DataFrame(), description), accept_shift)
        for note in notes:
            log.warning(note)
        return self.assign(cohort, None)

    def conform(self, cohort: Cohort, accept_shift: Sequence[str]) -> tuple[Cohort, list[str]]:
        """Check a cohort and lay it out as the model's. Also returns notes on what that took."""
        model = self.frozen
        cohort = unpadded(cohort, "values" if self.description.zeros == "values" else None)
        cohort, notes = align(cohort, self.description, model.steps, model.scaler.informative)
        accepted = {name.casefold() for name in accept_shift}
        suspects = [
            f"{cohort.features[f]} has a median of {median:.3g} against the model's "
            f"{model.reference.quantiles[1, f]:.3g} {cohort.units[f]}".strip()
            for f, median in model.reference.suspects(cohort.X, model.scaler).items()
            if cohort.features[f].casefold() not in accepted
        ]
        if suspects:
            raise InputError(
                f"{'; '.join(suspects)}. That suggests other units, or features in another order. "
                "Convert the values or, if they are right, name the lab in --accept_shift."
            )
        return cohort, notes

    def assign(self, cohort: Cohort, workers: Workers | None) -> pd.DataFrame:
        """As `predict`, for a cohort from `conform`."""
        starts = range(0, len(cohort.X), BLOCK)
        tasks = (partial(self._assign_block, cohort.X[i : i + BLOCK]) for i in starts)
        if workers is None or (len(starts) == 1 and not workers.scheduler):
            return pd.concat([task() for task in tasks], ignore_index=True)
        return pd.concat(run_tasks(tasks, len(starts), workers, "Assigning"), ignore_index=True)

    def _assign_block(self, X: np.ndarray) -> pd.DataFrame:
        model = self.frozen
        inputs = model.scaler.transform(X)
        pairs = zip(model.members, model.voters, strict=True)
        votes = gather([voter.cast(encode(member, inputs, self._build)) for member, voter in pairs])
        return assign_all(model.consensus, votes, ~np.isnan(X).all(axis=(1, 2)), model.k)
