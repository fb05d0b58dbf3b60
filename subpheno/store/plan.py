"""Which members step 01 has yet to train, when calls may be repeated, interrupted or concurrent."""

import shutil
from pathlib import Path

from subpheno.errors import InputError
from subpheno.method.members import MemberConfig, member_configs
from subpheno.parameters import Training
from subpheno.store.files import lock, read_json, write_json
from subpheno.store.members import REPRESENTATIONS, find_members
from subpheno.store.runs import remove_run

PLAN = REPRESENTATIONS / "planned.json"  # it exists until every planned member is finished
REPLACED = REPRESENTATIONS / "replaced"


def start_plan(recipe_id: str, hidden_dims: list[int]) -> list[int]:
    """Add `hidden_dims` to the plan, and move members of other data or settings to `replaced/`.

    Returns the hidden dimensions that were moved.
    """
    with lock(REPRESENTATIONS):
        members = find_members()
        for files in members:
            if files.record is None and files.hidden_dim in hidden_dims:
                raise InputError(
                    f"{files.path} came from other software and would be overwritten. Move it "
                    "away, or leave it out of --hidden_dims."
                )
        if any(files.record and files.record["recipe_id"] != recipe_id for files in members):
            shutil.rmtree(REPLACED, ignore_errors=True)

        planned = set(hidden_dims)
        if PLAN.exists() and read_json(PLAN).get("recipe_id") == recipe_id:
            planned.update(_planned())
        write_json(PLAN, {"recipe_id": recipe_id, "hidden_dims": sorted(planned)})

        moved = []
        for files in members:
            if files.record is None:
                continue
            is_damaged = files.hidden_dim in hidden_dims and not files.intact
            if files.record["recipe_id"] != recipe_id or is_damaged:
                _move_to_replaced(files.path)
                remove_run(Path(files.record["log_path"]), files.hidden_dim)
                moved.append(files.hidden_dim)
    return moved


def still_to_train(hidden_dims: list[int], training: Training) -> list[MemberConfig]:
    """The members that are missing, or that the whole set now needs with another view or fold."""
    with lock(REPRESENTATIONS):
        finished = {files.hidden_dim: files.config for files in find_members() if files.record}
        configs = member_configs([*finished, *hidden_dims], training)
        remaining = [config for config in configs if finished.get(config.hidden_dim) != config]
        if not remaining and PLAN.exists() and set(_planned()) <= set(finished):
            PLAN.unlink()
    return remaining


def check_finished() -> None:
    """Refuse to go on from a step 01 that was interrupted."""
    if PLAN.exists():
        raise InputError(
            "step 01 did not finish, so the ensemble is incomplete. Run it again, with "
            f"--hidden_dims {' '.join(map(str, _planned()))} and the same other flags. To go on "
            f"with the networks as they are, delete {PLAN}."
        )


def _planned() -> list[int]:
    return read_json(PLAN)["hidden_dims"]


def _move_to_replaced(pickle_path: Path) -> None:
    REPLACED.mkdir(exist_ok=True)
    for suffix in (".pkl", ".json", ".npz"):
        path = pickle_path.with_suffix(suffix)
        if path.exists():
            path.replace(REPLACED / path.name)
