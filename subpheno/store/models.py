"""The frozen model: a fitted estimator as JSON and plain arrays, with no patient rows."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.arrays import as_series, cohort_without_codes, cohort_without_padding
from subpheno.assignment.confidence import Certainty
from subpheno.assignment.reference import Reference, align, differences
from subpheno.cohort.sources.definitions import built_in_labs
from subpheno.data import Cohort, Description
from subpheno.errors import InputError, errors_about
from subpheno.estimator import Subphenotyper
from subpheno.method.consensus import Consensus, Partition
from subpheno.method.ensemble import Ensemble
from subpheno.method.votes import Voter
from subpheno.outcomes import pack_outcome, unpack_outcome
from subpheno.settings import Edits
from subpheno.store.code import read_network
from subpheno.store.files import (
    FORMAT,
    check_format,
    digest,
    read_json,
    read_npz,
    section,
    versions,
    write_json,
    write_npz,
)
from subpheno.store.members import pack_member, unpack_member, unpack_scaler

log = logging.getLogger(__name__)
SAVED = (
    "n_clusters",
    "k_min",
    "k_max",
    "outcome_type",
    "training",
    "voting",
    "zeros",
    "random_state",
)


@dataclass(frozen=True)
class FrozenModel:
    """Gives new patients the subphenotypes of a finished study, once their labs are checked.

        model = FrozenModel.load("results/model")
        groups = model.predict(X, features=["creatinine", "bun", ...], bin_hours=6)

    Faults raise `subpheno.InputError`.
    """

    estimator: Subphenotyper
    description: Description  # the `features`, `units` and `bin_hours` that it expects, if known
    id: str
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)  # the study's, in aggregate

    @classmethod
    def of(cls, estimator: Subphenotyper, described: Description, id: str = "") -> "FrozenModel":
        features = len(estimator.ensemble_.scaler.mean)
        for name, listed in (("features", described.features), ("units", described.units)):
            if len(listed) not in (0, features):
                raise InputError(f"{len(listed)} {name} were given, but the model has {features}.")
        shared = replace(described, settings={}, attrition=[], counts={}, provenance={})
        id = id or digest(
            *(partition.pull for partition in estimator.consensus_.partitions.values())
        )
        return cls(estimator, replace(shared, zeros=estimator.zeros_), id)

    @classmethod
    def load(
        cls, folder: str | Path, model_file: str | Path | None = None, cuda: int = 0
    ) -> "FrozenModel":
        """Nothing in `folder` is run. A model made with an edited `model.py` needs `model_file`.

        With `cuda=1` a GPU encodes the patients. It rounds differently, which can move one who lies
        on the very border of two groups.
        """
        model = cls.read(folder)
        estimator = model.estimator
        if model_file and model.needs_model_file:
            estimator.network = read_network(Edits(model=str(model_file)))
        estimator.ensemble_ = replace(estimator.ensemble_, network=estimator.network, cuda=cuda)
        with errors_about(folder):
            estimator.ensemble_.check(estimator.steps_, estimator.consensus_.voting)
        return model

    @classmethod
    def read(cls, folder: str | Path) -> "FrozenModel":
        """As it was saved, with its networks unchecked."""
        path, content, arrays = _read(Path(folder))
        try:
            with errors_about(path):
                description = Description(**content["description"])
            model = cls(
                _unpack(content, arrays, description),
                description,
                content["id"],
                _frame(content.get("covariates", {})),
            )
            sizes = {len(description.features), len(description.units)} - {0}
            if sizes - {len(model.estimator.ensemble_.scaler.mean)} or model.estimator.steps_ < 1:
                raise ValueError("its features or steps are not those of arrays.npz")
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}: incomplete or edited ({error!r}). Copy it again.") from None
        model.estimator.zeros_ = description.zeros
        return model

    def save(self, folder: str | Path) -> None:
        model, folder = self.estimator, Path(folder)
        write_npz(folder / "arrays.npz", _pack(model))
        needs = "subpheno, and the edited model.py that made it"
        names = self.description.features * self.k or model.profile_["feature"]
        content = {
            "format": FORMAT,
            "needs": needs if self.needs_model_file else "subpheno alone",
            "id": self.id,
            "k": self.k,
            "ks": list(model.consensus_.partitions),
            "steps": model.steps_,
            "hidden_dims": [member.hidden_dim for member in model.ensemble_.members],
            "parameters": {name: getattr(model, name) for name in SAVED},
            "description": asdict(self.description),
            "out_of_bag": model.out_of_bag_,
            "outcome": pack_outcome(model.outcome_),
            "groups": model.groups_.to_dict("list"),
            "profile": model.profile_.assign(feature=names).to_dict("list"),
            "covariates": self.covariates.to_dict("list"),
            "arrays": digest(folder / "arrays.npz"),
            "versions": versions(),
        }
        write_json(folder / "model.json", content)

    @property
    def k(self) -> int:
        return self.estimator.n_clusters_

    @property
    def supervised(self) -> bool:
        """Whether an outcome took part in making the groups, and so orders them."""
        return self.estimator.outcome_.present and self.estimator.outcome_type != "none"

    @property
    def needs_model_file(self) -> bool:
        return not all(member.built_in for member in self.estimator.ensemble_.members)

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
        return self.estimator.assign(self._given(X, features, units, bin_hours, accept_shift).X)

    def over_time(
        self,
        X: Any,
        features: Sequence[str] = (),
        units: Sequence[str] = (),
        bin_hours: float | None = None,
        accept_shift: Sequence[str] = (),
    ) -> pd.DataFrame:
        """A row a patient and time step: `id` (the row of X), `hours`, and from what was known by
        then the likeliest final `subphenotype` and its probability, `confidence`.

        X is as in `predict`, and may stop early. With no known bin width, `hours` counts steps.
        """
        X = as_series(X)
        bin_hours = bin_hours or (
            self.description.bin_hours if X.shape[1] < self.estimator.steps_ else None
        )
        return self.follow(self._given(X, features, units, bin_hours, accept_shift), X.shape[1])

    def follow(self, cohort: Cohort, steps: int) -> pd.DataFrame:
        """`over_time`, for the first `steps` of a cohort that conforms."""
        table, about = self.estimator.over_time(cohort.X[:, :steps]), self.description
        hours = table.pop("step") * (about.bin_hours or cohort.description.bin_hours or 1)
        table.insert(1, "hours", hours.clip(upper=about.window_hours if about.bin_hours else None))
        return table

    def conform(self, cohort: Cohort, accept_shift: Sequence[str]) -> tuple[Cohort, list[str]]:
        """Check a cohort and lay it out as the model's. Also returns notes on what that took."""
        cohort, notes = self.lay_out(cohort, self.estimator.steps_)
        reference, scaler = self.estimator.reference_, self.estimator.ensemble_.scaler
        return cohort, notes + differences(cohort, reference, scaler, accept_shift)

    def lay_out(self, cohort: Cohort, steps: int) -> tuple[Cohort, list[str]]:
        """With the model's features and units, and so many time steps."""
        used, reference = self.estimator.ensemble_.scaler.informative, self.estimator.reference_
        cohort = cohort_without_padding(
            cohort, "values" if self.description.zeros == "values" else None
        )
        labs = built_in_labs() if cohort.description.units else {}
        cohort, notes = align(cohort, self.description, steps, used, reference.rare, labs)
        return cohort_without_codes(cohort, reference.limits), notes

    def _given(
        self,
        X: Any,
        features: Sequence[str],
        units: Sequence[str],
        bin_hours: float | None,
        accept_shift: Sequence[str],
    ) -> Cohort:
        X = as_series(X)
        for name, listed in (("features", features), ("units", units)):
            if len(listed) not in (0, X.shape[2]):
                raise InputError(f"{len(listed)} {name} were given, but X is {X.shape}.")
        description = Description(features=list(features), units=list(units), bin_hours=bin_hours)
        cohort, notes = self.conform(Cohort(X, None, pd.DataFrame(), description), accept_shift)
        for note in notes:
            log.warning(note)
        return cohort


def _read(folder: Path) -> tuple[Path, dict[str, Any], dict[str, np.ndarray]]:
    path = folder / "model.json"
    if not path.is_file():
        raise InputError(
            f"{folder}: no frozen model there. Run 02_consensus_clustering.py, or copy a "
            "colleague's model folder to that place."
        )
    content = read_json(path)
    check_format(path, content)
    if digest(folder / "arrays.npz") != content.get("arrays"):
        raise InputError(f"{folder}: arrays.npz is damaged or from another model. Copy it again.")
    return path, content, read_npz(folder / "arrays.npz")


def _pack(model: Subphenotyper) -> dict[str, Any]:
    encoders = [
        replace(
            m,
            weights={key: w for key, w in m.weights.items() if key.startswith("encoder.")},
            seen=None,
        )
        for m in model.ensemble_.members
    ]
    return {
        "scaler": asdict(model.ensemble_.scaler),
        "reference": {key: a for key, a in asdict(model.reference_).items() if a is not None},
        "member": dict(enumerate(map(pack_member, encoders))),
        "certainty": asdict(model.certainty_) if model.certainty_ else {},
        "partition": {k: asdict(partition) for k, partition in model.consensus_.partitions.items()},
    }


def _unpack(
    content: dict[str, Any], arrays: dict[str, np.ndarray], about: Description
) -> Subphenotyper:
    dims, ks = content["hidden_dims"], content["ks"]
    given = {name: value for name, value in content.get("parameters", {}).items() if name in SAVED}
    model = Subphenotyper(hidden_dims=dims, n_jobs=1, **given)
    members = [unpack_member(section(arrays, f"member/{i}")) for i in range(len(dims))]
    read = _partition_of_format_1 if content["format"] == 1 else _partition
    partitions = {k: read(arrays, k, dims) for k in ks}
    model.n_clusters_, model.steps_ = ks[ks.index(content["k"])], int(content["steps"])
    model.ensemble_ = Ensemble(unpack_scaler(arrays), members)
    model.consensus_ = Consensus(model.n_clusters_, partitions)
    model.out_of_bag_ = content.get("out_of_bag", False)
    model.outcome_ = unpack_outcome(content.get("outcome", {}), about)
    model.certainty_ = _certainty(section(arrays, "certainty"), ks)
    model.reference_ = Reference(**section(arrays, "reference"))
    model.groups_, model.profile_ = _frame(content["groups"]), _frame(content["profile"])
    return model


def _certainty(saved: dict[str, np.ndarray], ks: list[int]) -> Certainty | None:
    if not saved:
        return None
    by_k = ({k: saved[f"{part}/{k}"] for k in ks} for part in ("forecast", "early", "final"))
    return Certainty(saved["usual"], saved["knots"], *by_k)


def _partition(arrays: dict[str, np.ndarray], k: int, dims: list[int]) -> Partition:
    saved = section(arrays, f"partition/{k}")
    order = dict.fromkeys(int(key.split("/")[0]) for key in section(saved, "voters"))
    voters = {n: Voter(**section(saved, f"voters/{n}")) for n in order}
    if not set(voters) <= set(dims):
        raise KeyError("hidden_dims")
    return Partition(voters, saved["share"], saved["pull"], saved["group"])


def _partition_of_format_1(arrays: dict[str, np.ndarray], k: int, dims: list[int]) -> Partition:
    voters = {
        n: Voter.of(arrays[f"voter/{i}/scale"], arrays[f"voter/{i}/centres/{k}"])
        for i, n in enumerate(dims)
    }
    return Partition(voters, **section(arrays, f"consensus/{k}"), group=np.arange(k))


def _frame(columns: dict[str, list]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series(
                cells, dtype=str if name in ("group", "feature", "variable", "level") else float
            )
            for name, cells in columns.items()
        }
    )
