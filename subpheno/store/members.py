"""`representations/` and `runs/`.

A member is three files: `rep_<n>.npz` (weights), `rep_<n>.json` (its record) and `rep_<n>.pkl`.
The pickle is written last and removed first, so one without a record is never our half-done work:
it came from other software.
"""

import re
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from subpheno.data import SYNTHETIC
from subpheno.errors import InputError
from subpheno.method.ensemble import Ensemble, History, Member, Network, Role, roles
from subpheno.method.preprocess import LEVEL, Scaler
from subpheno.settings import Training
from subpheno.store.files import (
    FORMAT,
    check_format,
    digest,
    lock,
    read_json,
    read_npz,
    replacing,
    section,
    versions,
    write_bytes,
    write_json,
    write_npz,
)
from subpheno.store.pickles import Refused, read_pickle, write_pickle
from subpheno.study import Study

REPRESENTATIONS = Path("representations")
PLAN = REPRESENTATIONS / "planned.json"  # the members that step 01 has yet to finish
REPLACED = REPRESENTATIONS / "replaced"


@dataclass(frozen=True)
class MemberFiles:
    """A representation on disk. It has a record unless other software made it."""

    n: int
    path: Path
    record: dict[str, Any] | None

    @property
    def view(self) -> str:
        return (self.record or {}).get("role", [LEVEL])[0]

    @cached_property
    def digest(self) -> str:
        return digest(self.path)

    @property
    def intact(self) -> bool:
        """Whether the files are the ones that the record describes."""
        weights = self.path.with_suffix(".npz")
        return (
            self.record is not None
            and weights.exists()
            and self.record.get("files") == [self.digest, digest(weights)]
        )

    def representation(self, study: Study) -> np.ndarray:
        n_patients = len(study)
        try:
            content = read_pickle(self.path)
            rows = np.asarray(content, None if self.record else float)
        except Refused as error:
            raise InputError(f"{error.cause} Save it as a plain NumPy array.") from None
        except (ValueError, TypeError):
            rows = np.empty(0)
        rows = rows.squeeze(axis=1) if rows.ndim == 3 and rows.shape[1] == 1 else rows
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.ndim != 2 or len(rows) != n_patients or not rows.size:
            raise InputError(
                f"{self.path}: its shape is {rows.shape}, but it must be an array with a row for "
                f"each of the dataset's {n_patients:,} patients. Make it again or move it away."
            )
        if self.record is None:
            rows = np.where(study.cohort.measured[:, None], rows, 0)
            if not (fine := (abs(rows) < 1e18).all(axis=1)).all():
                raise InputError(f"{self.path}: row {fine.argmin()} is not finite. Make it again.")
        return rows


class Representations(Mapping[int, np.ndarray]):
    """By hidden dimension. Each is read when it is asked for, so that few are in memory at once."""

    def __init__(self, found: list[MemberFiles], study: Study) -> None:
        self.files, self.study = {files.n: files for files in found}, study

    def __getitem__(self, n: int) -> np.ndarray:
        return self.files[n].representation(self.study)

    def __iter__(self) -> Iterator[int]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def read_ensemble(found: list[MemberFiles], network: Network | None = None) -> Ensemble | None:
    """None if other software made every representation."""
    saved = [read_npz(files.path.with_suffix(".npz")) for files in found if files.record]
    if not saved:
        return None
    return Ensemble(unpack_scaler(saved[0]), list(map(unpack_member, saved)), network)


def shared_record(found: list[MemberFiles]) -> dict[str, Any]:
    """What step 01 was told, which `check_members` holds to be the same for all."""
    return next((files.record for files in found if files.record), {})


def pack_member(member: Member) -> dict[str, Any]:
    named = {"stock" if key == "built_in" else key: part for key, part in asdict(member).items()}
    return {key: part for key, part in named.items() if part is not None}


def unpack_scaler(arrays: dict[str, np.ndarray]) -> Scaler:
    """Format 1 has no course view, and so no `swing`."""
    saved = section(arrays, "scaler")
    return Scaler(**{"swing": np.full(len(saved["mean"]), np.inf)} | saved)


def unpack_member(arrays: dict[str, np.ndarray]) -> Member:
    plain = {key: arrays[key].item() for key in ("hidden_dim", "n_layers", "dropout")}
    plain |= {"built_in": arrays["stock"].item(), "view": str(arrays.get("view", LEVEL))}
    return Member(
        **plain,
        weights=section(arrays, "weights"),
        risk=arrays["risk"],
        probe=arrays["probe"],
        seen=arrays.get("seen"),
    )


def find_members() -> list[MemberFiles]:
    found = []
    for path in REPRESENTATIONS.glob("rep_*.pkl"):
        if match := re.fullmatch(r"rep_(\d+)", path.stem):
            sidecar = path.with_suffix(".json")
            record = read_json(sidecar) if sidecar.exists() else None
            if record is not None:
                check_format(sidecar, record)
            found.append(MemberFiles(int(match[1]), path, record))
    return sorted(found, key=lambda files: files.n)


def check_members(found: list[MemberFiles], study: Study) -> None:
    """Members with a record must be whole, of this study and of one recipe."""
    recipes = {}
    for files in found:
        if files.record is None:
            continue
        if files.record["study"] != study.id:
            raise InputError(
                f"{files.path} was made from another dataset or split. Run "
                "01_get_representations.sh again."
            )
        if not files.intact:
            raise InputError(
                f"{files.path} or its weights changed after training. Run step 01 again or, if "
                f"other software wrote it, delete {files.path.with_suffix('.json')}."
            )
        recipes[files.record["recipe_id"]] = files.path.name
    if len(recipes) > 1:
        raise InputError(
            f"{REPRESENTATIONS}/ mixes settings: {' and '.join(recipes.values())} were trained "
            "differently. Run 01_get_representations.sh again with the settings that you want."
        )


def make_room(recipe_id: str, hidden_dims: list[int]) -> list[int]:
    """Move members of another dataset or recipe to `replaced/`, and return which they were."""
    with lock(REPRESENTATIONS):
        found = find_members()
        for files in found:
            if files.record is None and files.n in hidden_dims:
                raise InputError(
                    f"{files.path} came from other software and would be overwritten. Move it "
                    "away, or leave it out of --hidden_dims."
                )
        ours = [(files, files.record) for files in found if files.record]
        if any(record["recipe_id"] != recipe_id for _, record in ours):
            shutil.rmtree(REPLACED, ignore_errors=True)
        plan = read_json(PLAN) if PLAN.exists() else {}
        planned = plan.get("hidden_dims", []) if plan.get("recipe_id") == recipe_id else []
        write_json(PLAN, {"recipe_id": recipe_id, "hidden_dims": sorted({*planned, *hidden_dims})})
        moved = []
        for files, record in ours:
            if record["recipe_id"] != recipe_id or (files.n in hidden_dims and not files.intact):
                REPLACED.mkdir(exist_ok=True)
                for suffix in (".pkl", ".json", ".npz"):
                    if (path := files.path.with_suffix(suffix)).exists():
                        path.replace(REPLACED / path.name)
                _remove_run(Path(record["log_path"]), files.n)
                moved.append(files.n)
    return moved


def still_to_train(hidden_dims: list[int], recipe: Training) -> dict[int, Role]:
    """The members that are missing, or whose role the whole set now needs to be another."""
    with lock(REPRESENTATIONS):
        done = {files.n: files.record.get("role") for files in find_members() if files.record}
        cast = roles([*done, *hidden_dims], recipe)
        todo = {n: role for n, role in cast.items() if done.get(n) != list(role)}
        if not todo and PLAN.exists() and set(read_json(PLAN)["hidden_dims"]) <= set(done):
            PLAN.unlink()
    return todo


def check_finished() -> None:
    if PLAN.exists():
        dims = " ".join(map(str, read_json(PLAN)["hidden_dims"]))
        raise InputError(
            "step 01 did not finish, so the ensemble is incomplete. Run it again, with "
            f"--hidden_dims {dims} and the same other flags. To go on with the members as they "
            f"are, delete {PLAN}."
        )


def write_member(
    member: Member, scaler: Scaler, representation: np.ndarray, record: dict[str, Any]
) -> None:
    path = REPRESENTATIONS / f"rep_{member.hidden_dim}.pkl"
    with lock(REPRESENTATIONS):
        path.unlink(missing_ok=True)
        write_npz(path.with_suffix(".npz"), pack_member(member) | {"scaler": asdict(scaler)})
        with replacing(path) as partial:
            write_pickle(partial, representation)
            files = [digest(partial), digest(path.with_suffix(".npz"))]
            content = {"format": FORMAT} | record | {"files": files, "versions": versions()}
            write_json(path.with_suffix(".json"), content)


def write_run(folder: Path, n: int, history: History, synthetic: bool) -> None:
    """A TensorBoard run and a text log."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    with (
        replacing(folder / f"rep_{n}" / "events.out.tfevents.0") as partial,
        partial.open("wb") as file,
    ):
        writer = RecordWriter(file)
        writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        for row in history:
            values = [
                Summary.Value(tag=tag, simple_value=row[tag]) for tag in row if tag != "epoch"
            ]
            event = Event(wall_time=time.time(), step=row["epoch"], summary=Summary(value=values))
            writer.write(event.SerializeToString())
    table = pd.DataFrame(history)
    title = f"Hidden dimension {n}." + (f" {SYNTHETIC}." if synthetic else "")
    text = f"{title}\n{table.to_string(index=False, float_format='%.4f')}\n"
    write_bytes(folder / f"rep_{n}.log", text.encode())


def _remove_run(folder: Path, n: int) -> None:
    (folder / f"rep_{n}" / "events.out.tfevents.0").unlink(missing_ok=True)
    (folder / f"rep_{n}.log").unlink(missing_ok=True)
