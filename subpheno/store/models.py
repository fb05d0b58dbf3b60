"""The frozen model: a finished study's groups, ready to be given to other patients."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from subpheno.arrays import cohort_without_codes, cohort_without_padding
from subpheno.assignment.alignment import align, feature_key
from subpheno.assignment.reference import check_values
from subpheno.checks import check_new_series
from subpheno.cohort.baseline import baseline_values, with_baseline_features
from subpheno.cohort.sources.definitions import built_in_labs
from subpheno.data import Cohort, Description, group_names
from subpheno.disclosure import without_small_counts
from subpheno.errors import InputError, errors_about
from subpheno.estimator import Subphenotyper
from subpheno.frames import column_names
from subpheno.method.consensus import Consensus
from subpheno.method.latent import LatentClasses
from subpheno.settings.files import Edits
from subpheno.store.code import read_network
from subpheno.store.files import (
    FORMAT,
    check_format,
    digest,
    read_json,
    read_npz,
    versions,
    write_json,
    write_npz,
)
from subpheno.store.model_files import pack_arrays, pack_content, unpack_estimator, unpack_table
from subpheno.store.provenance import same_preprocessing
from subpheno.store.upgrade import upgrade_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FrozenModel:
    """Gives new patients the subphenotypes of a finished study, once their data are checked.

    Get one with `FrozenModel.load`. Faults in the input raise `subpheno.InputError`.

    Attributes
    ----------
    estimator : Subphenotyper
        The fitted estimator, without anything that describes a single patient.
    description : Description
        The `features`, `units` and `bin_hours` that it expects, as far as they are known.
    id : str
        A hash that identifies the model.
    covariates : DataFrame
        The study's covariates, in aggregate.
    stores_settings : bool
        Whether the estimator has the settings that it was fitted with. Format 1 had none.

    Examples
    --------
    >>> model = FrozenModel.load("results/model")  # doctest: +SKIP
    >>> model.predict(X, features=["creatinine", "bun"], bin_hours=6)  # doctest: +SKIP
    """

    estimator: Subphenotyper
    description: Description
    id: str
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    stores_settings: bool = True

    @classmethod
    def of(cls, estimator: Subphenotyper, description: Description, id: str = "") -> "FrozenModel":
        """Freeze a fitted estimator. Of the `description`, only what new data must fit is kept."""
        n_features = estimator.n_features_in_
        for name, listed in (("features", description.features), ("units", description.units)):
            if len(listed) not in (0, n_features):
                raise InputError(
                    f"{len(listed)} {name} were given, but the model has {n_features}."
                )
        display_names = {
            name: shown
            for name, shown in description.display_names.items()
            if name in description.features
        }
        shared = replace(
            description,
            zeros=estimator.zeros_,
            missing_codes={},
            display_names=display_names,
            settings={},
            attrition=[],
            counts={},
            provenance={},
        )
        return cls(estimator, shared, id or digest(estimator.labels_, estimator.profile_))

    @classmethod
    def load(
        cls, folder: str | Path, model_file: str | Path | None = None, cuda: int = 0
    ) -> "FrozenModel":
        """Open a frozen model. Nothing in its folder is run.

        Parameters
        ----------
        folder : str or Path
            It holds `model.json` and `arrays.npz`.
        model_file : str, Path or None, default=None
            The edited `model.py` that made the networks, if `model.json` says that it needs one.
        cuda : {0, 1}, default=0
            Whether a GPU may encode the patients. It rounds differently, which can move a patient
            who lies on the very border of two groups.

        Returns
        -------
        model : FrozenModel
        """
        model = cls.read(folder)
        estimator = model.estimator
        if model_file and model.needs_model_file:
            estimator.network = read_network(Edits(model=str(model_file)))
        estimator.ensemble_ = replace(estimator.ensemble_, network=estimator.network, cuda=cuda)
        if isinstance(estimator.consensus_, Consensus):
            with errors_about(folder):
                voting_members = estimator.consensus_.voting_members
                estimator.ensemble_.check_network(estimator.n_steps_, voting_members)
        return model

    @classmethod
    def read(cls, folder: str | Path) -> "FrozenModel":
        """The model as it was saved, without a check of its networks."""
        path = Path(folder, "model.json")
        if not path.is_file():
            raise InputError(
                f"{folder}: no frozen model there. Run 02_consensus_clustering.py, or copy a "
                "colleague's model folder to that place."
            )
        content = read_json(path)
        check_format(path, content)
        if digest(Path(folder, "arrays.npz")) != content.get("arrays"):
            raise InputError(
                f"{folder}: arrays.npz is damaged or from another model. Copy it again."
            )
        arrays = read_npz(Path(folder, "arrays.npz"))
        try:
            content, arrays = upgrade_model(content, arrays)
            description = Description(**content["description"])
            estimator = unpack_estimator(content, arrays, description)
            covariates = unpack_table(content["covariates"])
            model = cls(
                estimator, description, content["id"], covariates, content["stores_settings"]
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: incomplete or edited ({error!r}). Copy it again.") from None
        if not same_preprocessing(content["preprocessing_probe"], estimator.ensemble_.scaler):
            raise InputError(
                f"{folder} was made with other preprocessing code, so it would misread new "
                f"patients. Use subpheno {content['versions']['subpheno']} without any edits, or "
                "fit the model again."
            )
        return model

    def save(self, folder: str | Path) -> None:
        """Write `model.json` and `arrays.npz` to `folder`."""
        arrays_path = Path(folder, "arrays.npz")
        write_npz(arrays_path, pack_arrays(self.estimator))
        needs = "subpheno alone"
        if self.needs_model_file:
            needs = "subpheno, and the edited model.py that made it"
        content = {
            "format": FORMAT,
            "needs": needs,
            "id": self.id,
            **pack_content(self.estimator, self.description),
            "stores_settings": self.stores_settings,
            "covariates": without_small_counts(self.covariates).to_dict("list"),
            "arrays": digest(arrays_path),
            "versions": versions(),
        }
        write_json(Path(folder, "model.json"), content)

    @property
    def k(self) -> int:
        """The number of groups."""
        return self.estimator.n_clusters_

    @property
    def supervised(self) -> bool:
        """Whether the study's outcome was given to the method, and so orders the groups."""
        return self.estimator.outcome_.present and self.estimator.outcome_type != "none"

    @property
    def from_mixtures(self) -> bool:
        """Whether mixtures made the groups, and not the networks."""
        return isinstance(self.estimator.consensus_, LatentClasses)

    @property
    def needs_model_file(self) -> bool:
        """Whether the networks that place patients come from an edited `model.py`."""
        if self.from_mixtures:
            return False
        return not all(member.built_in for member in self.estimator.ensemble_.members)

    def predict(
        self,
        X: Any,
        features: Sequence[str] = (),
        units: Sequence[str] = (),
        bin_hours: float | None = None,
        accept_shift: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Give new patients their groups.

        Parameters
        ----------
        X : array-like of shape (n_patients, n_steps, n_features)
            In clinical units, with NaN where nothing was measured.
        features : sequence of str, default=()
            The names of X's features, by which they are matched with the model's. Data frames
            name their own. Without names, the order must be the model's.
        units : sequence of str, default=()
            The unit of each feature. Other units than the model's are converted.
        bin_hours : float or None, default=None
            The width of a time step, which must be the model's.
        accept_shift : sequence of str, default=()
            Features whose values look like other units, but are not.

        Returns
        -------
        table : DataFrame
            A row for each patient, with `subphenotype` ("S1", "S2" and so on), `confidence`, and
            the group at every k. A patient with no measurement gets no group.
        """
        cohort = self._as_cohort(X, features, units, bin_hours)
        return self.estimator.assign(self._conform_and_log(cohort, accept_shift).X)

    def predict_proba(
        self,
        X: Any,
        features: Sequence[str] = (),
        units: Sequence[str] = (),
        bin_hours: float | None = None,
        accept_shift: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Give each patient's probability of each group. The parameters are those of `predict`.

        Returns
        -------
        table : DataFrame
            A row for each patient, and a column for each group: "S1", "S2" and so on.
        """
        cohort = self._conform_and_log(self._as_cohort(X, features, units, bin_hours), accept_shift)
        return pd.DataFrame(self.estimator.predict_proba(cohort.X), columns=group_names(self.k))

    def over_time(
        self,
        X: Any,
        features: Sequence[str] = (),
        units: Sequence[str] = (),
        bin_hours: float | None = None,
        accept_shift: Sequence[str] = (),
    ) -> pd.DataFrame:
        """Give each patient's likeliest final group after every time step, from earlier values.

        The parameters are those of `predict`, and X may stop before the end of the window.

        Returns
        -------
        table : DataFrame
            A row for each patient and time step, with `id` (the row of X), `hours`,
            `subphenotype`, and its probability, `confidence`. Where the width of a time step is
            unknown, `hours` counts steps.
        """
        cohort = self._as_cohort(X, features, units, bin_hours)
        n_steps = cohort.X.shape[1]
        if not bin_hours and n_steps < self.estimator.n_steps_:  # it stops early, as it may
            description = replace(cohort.description, bin_hours=self.description.bin_hours)
            cohort = replace(cohort, description=description)
        return self.follow(self._conform_and_log(cohort, accept_shift), n_steps)

    def follow(self, cohort: Cohort, n_steps: int) -> pd.DataFrame:
        """`over_time`, for the first `n_steps` of a cohort that `conform` has returned."""
        table = self.estimator.over_time(cohort.X[:, :n_steps])
        hours = table.pop("step") * (
            self.description.bin_hours or cohort.description.bin_hours or 1
        )
        if self.description.bin_hours:
            hours = hours.clip(upper=self.description.window_hours)
        table.insert(1, "hours", hours)
        return table

    def conform(self, cohort: Cohort, accept_shift: Sequence[str]) -> tuple[Cohort, list[str]]:
        """Check a cohort and lay it out as the model's. Also returns notes on what that took."""
        cohort, notes = self.lay_out(cohort, self.estimator.n_steps_)
        scaler = self.estimator.ensemble_.scaler
        return cohort, notes + check_values(cohort, self.estimator.reference_, scaler, accept_shift)

    def lay_out(self, cohort: Cohort, n_steps: int) -> tuple[Cohort, list[str]]:
        """The cohort with the model's features and units, and with `n_steps` time steps."""
        used = self.estimator.ensemble_.scaler.informative
        reference = self.estimator.reference_
        zeros = "values" if self.description.zeros == "values" else None
        cohort = cohort_without_padding(cohort, zeros)
        cohort = _with_covariate_features(cohort, self.description)
        labs = built_in_labs() if cohort.description.units else {}
        cohort, notes = align(cohort, self.description, n_steps, used, reference.rare, labs)
        return cohort_without_codes(cohort, self.estimator.missing_codes_), notes

    def _as_cohort(
        self, X: Any, features: Sequence[str], units: Sequence[str], bin_hours: float | None
    ) -> Cohort:
        columns = column_names(X)
        names = list(features) or columns
        # `features` that list a frame's own columns set their order. Other names rename them.
        order = names if set(names) == set(columns) else columns
        series = check_new_series(X, self.estimator.n_steps_, order)
        for name, listed in (("features", names), ("units", units)):
            if len(listed) not in (0, series.shape[2]):
                raise InputError(f"{len(listed)} {name} were given, but X is {series.shape}.")
        description = Description(features=names, units=list(units), bin_hours=bin_hours)
        return Cohort(series, None, pd.DataFrame(), description)

    def _conform_and_log(self, cohort: Cohort, accept_shift: Sequence[str]) -> Cohort:
        cohort, notes = self.conform(cohort, accept_shift)
        for note in notes:
            log.warning(note)
        return cohort


def _with_covariate_features(cohort: Cohort, model: Description) -> Cohort:
    """Add the model's baseline features that a cohort has only among its covariates."""
    if not model.baseline_features:
        return cohort
    names = cohort.description.features
    measurements = [name for name in model.features if name not in model.baseline_features]
    if not names and cohort.X.shape[2] == len(measurements):
        names = measurements
    if not names:
        return cohort
    present = set(map(feature_key, names))
    added = {}
    for name in model.baseline_features:
        values = baseline_values(cohort.table, name)
        if values is not None and feature_key(name) not in present:
            added[name] = values
    units = [*cohort.units, *[""] * len(added)] if cohort.description.units else []
    description = replace(cohort.description, features=[*names, *added], units=units)
    X = with_baseline_features(cohort.X, list(added.values()))
    return replace(cohort, X=X, description=description)
