"""`representations/`: the members of the ensemble.

A member is three files: `rep_<n>.npz` has its weights, `rep_<n>.json` its record, and `rep_<n>.pkl`
its representation of every patient. The pickle is written last and removed first. So a pickle
without a record is never half-finished work of step 01: it came from other software.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subpheno.errors import InputError
from subpheno.method.ensemble import Ensemble
from subpheno.method.members import Member, MemberConfig, Network
from subpheno.method.preprocess import Scaler
from subpheno.parameters import LEVEL
from subpheno.store.files import (
    FORMAT,
    atomic_path,
    check_format,
    digest,
    lock,
    read_json,
    read_npz,
    section,
    versions,
    write_json,
    write_npz,
)
from subpheno.store.pickles import UnsafePickleError, read_pickle, write_pickle
from subpheno.store.provenance import changed_inputs, same_preprocessing, study_inputs
from subpheno.store.upgrade import upgrade_member_arrays, upgrade_member_record
from subpheno.study import Study
from subpheno.words import listing

REPRESENTATIONS = Path("representations")


@dataclass(frozen=True)
class MemberFiles:
    """A representation on disk. It has a record unless other software made it."""

    hidden_dim: int
    path: Path
    record: dict[str, Any] | None

    @property
    def view(self) -> str:
        return self.record["view"] if self.record else LEVEL

    @property
    def config(self) -> MemberConfig | None:
        if self.record is None:
            return None
        return MemberConfig(self.hidden_dim, self.view, self.record["repeat"], self.record["fold"])

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    @property
    def intact(self) -> bool:
        """Whether the files are the ones that the record describes."""
        weights = self.path.with_suffix(".npz")
        if self.record is None or not weights.exists():
            return False
        return self.record.get("files") == [self.digest, digest(weights)]

    def representation(self, study: Study) -> np.ndarray:
        """[N, d] a row for each of the study's patients."""
        try:
            content = read_pickle(self.path)
        except UnsafePickleError as error:
            raise InputError(f"{error.cause} Save it as a plain NumPy array.") from None
        try:
            rows = np.asarray(content, None if self.record else float)
        except (ValueError, TypeError):
            rows = np.empty(0)
        if rows.ndim == 3 and rows.shape[1] == 1:
            rows = rows[:, 0]
        elif rows.ndim == 1:
            rows = rows[:, None]
        if rows.ndim != 2 or len(rows) != len(study) or rows.size == 0:
            raise InputError(
                f"{self.path}: its shape is {rows.shape}, but it must be an array with a row for "
                f"each of the dataset's {len(study):,} patients. Make it again or move it away."
            )
        if self.record is None:
            rows = np.where(study.cohort.measured[:, None], rows, 0)
            finite = (abs(rows) < 1e18).all(axis=1)
            if not finite.all():
                raise InputError(
                    f"{self.path}: row {finite.argmin()} is not finite. Make it again."
                )
        return rows


class Representations(Mapping[int, np.ndarray]):
    """By hidden dimension. Each is read when it is asked for, so that few are in memory at once."""

    def __init__(self, members: list[MemberFiles], study: Study) -> None:
        self.members = {files.hidden_dim: files for files in members}
        self.study = study

    def __getitem__(self, hidden_dim: int) -> np.ndarray:
        return self.members[hidden_dim].representation(self.study)

    def __iter__(self) -> Iterator[int]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


def find_members() -> list[MemberFiles]:
    """The study's representations, by rising hidden dimension."""
    members = []
    for path in REPRESENTATIONS.glob("rep_*.pkl"):
        if match := re.fullmatch(r"rep_(\d+)", path.stem):
            members.append(
                MemberFiles(int(match[1]), path, _read_record(path.with_suffix(".json")))
            )
    return sorted(members, key=lambda files: files.hidden_dim)


def read_ensemble(
    members: list[MemberFiles], network: Network | None = None, check: bool = True
) -> Ensemble | None:
    """The networks of `members`, or None if other software made every representation.

    With `check`, networks whose preprocessing has changed since their training are refused.
    """
    saved = [
        upgrade_member_arrays(read_npz(files.path.with_suffix(".npz")), files.record["format"])
        for files in members
        if files.record
    ]
    if not saved:
        return None
    scaler = Scaler(**section(saved[0], "scaler"))
    if check and not same_preprocessing(shared_record(members)["preprocessing_probe"], scaler):
        raise InputError(
            f"{REPRESENTATIONS}/ was made with other preprocessing code, so its networks would "
            "misread new patients. Run 01_get_representations.sh again."
        )
    return Ensemble(scaler, [unpack_member(arrays) for arrays in saved], network)


def read_scaler(members: list[MemberFiles]) -> Scaler | None:
    """The preprocessing of the members, unless other software made them all."""
    ensemble = read_ensemble([files for files in members if files.record][:1], check=False)
    return ensemble.scaler if ensemble else None


def shared_record(members: list[MemberFiles]) -> dict[str, Any]:
    """What step 01 was told, which `check_members` ensures is the same for all."""
    return next((files.record for files in members if files.record), {})


def check_members(members: list[MemberFiles], study: Study) -> None:
    """Members with a record must be intact, of this study, and trained with the same settings."""
    by_recipe = {}
    inputs = study_inputs(study)
    for files in members:
        if files.record is None:
            continue
        if changed := changed_inputs(files.record, inputs):
            raise InputError(
                f"{files.path} was made from another dataset or split: there has been a change in "
                f"{listing(changed)}. Run 01_get_representations.sh again."
            )
        if not files.intact:
            raise InputError(
                f"{files.path} or its weights changed after training. Run step 01 again or, if "
                f"other software wrote it, delete {files.path.with_suffix('.json')}."
            )
        by_recipe[files.record["recipe_id"]] = files.path.name
    if len(by_recipe) > 1:
        raise InputError(
            f"{REPRESENTATIONS}/ mixes settings: {' and '.join(by_recipe.values())} were trained "
            "differently. Run 01_get_representations.sh again with the settings that you want."
        )


def write_member(
    member: Member, scaler: Scaler, representation: np.ndarray, record: dict[str, Any]
) -> None:
    """Write a member's three files."""
    path = REPRESENTATIONS / f"rep_{member.hidden_dim}.pkl"
    with lock(REPRESENTATIONS):
        path.unlink(missing_ok=True)
        write_npz(path.with_suffix(".npz"), pack_member(member) | {"scaler": asdict(scaler)})
        with atomic_path(path) as partial:
            write_pickle(partial, representation)
            hashes = [digest(partial), digest(path.with_suffix(".npz"))]
            content = {"format": FORMAT} | record | {"files": hashes, "versions": versions()}
            write_json(path.with_suffix(".json"), content)


def pack_member(member: Member) -> dict[str, Any]:
    """A member's fields, for `write_npz`."""
    return {name: value for name, value in asdict(member).items() if value is not None}


def unpack_member(arrays: dict[str, np.ndarray]) -> Member:
    """The inverse of `pack_member`."""
    scalars = ("hidden_dim", "view", "n_layers", "dropout", "patch_size", "built_in")
    return Member(
        **{name: arrays[name].item() for name in scalars},
        weights=section(arrays, "weights"),
        risk_direction=arrays["risk_direction"],
        probe_output=arrays["probe_output"],
        in_bag=arrays.get("in_bag"),
    )


def _read_record(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    record = read_json(path)
    check_format(path, record)
    return upgrade_member_record(record)
