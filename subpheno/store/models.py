"""`results/model/`: JSON and plain arrays, with a format version and no patient rows."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from subpheno.consensus.groups import Consensus
from subpheno.consensus.votes import Voter
from subpheno.preprocess import Scaler
from subpheno.schema.data import Description
from subpheno.schema.errors import InputError, about
from subpheno.schema.members import Member
from subpheno.store.files import (
    digest,
    read_json,
    read_npz,
    section,
    versions,
    write_json,
    write_npz,
)
from subpheno.store.members import unpack_member
from subpheno.validation.reference import Reference

FORMAT = 1


@dataclass(frozen=True)
class Frozen:
    """All that it takes to assign a patient, and aggregates to compare a new cohort with."""

    id: str
    k: int
    steps: int
    description: Description
    scaler: Scaler
    reference: Reference
    members: list[Member]  # encoder weights only
    voters: list[Voter]
    consensus: dict[int, Consensus]
    groups: pd.DataFrame  # at k: each group's share, and its test patients' outcomes
    profile: pd.DataFrame  # at k: each group's median of each lab

    @property
    def needs_model_file(self) -> bool:
        return not all(member.stock for member in self.members)


def write_model(folder: Path, model: Frozen) -> None:
    arrays = {
        "scaler": asdict(model.scaler),
        "reference": asdict(model.reference),
        "member": dict(enumerate(map(asdict, model.members))),
        "voter": dict(enumerate(map(asdict, model.voters))),
        "consensus": {k: asdict(consensus) for k, consensus in model.consensus.items()},
    }
    write_npz(folder / "arrays.npz", arrays)
    needs = (
        "subpheno, and the edited model.py that made it"
        if model.needs_model_file
        else "subpheno alone"
    )
    content = {
        "format": FORMAT,
        "needs": needs,
        "id": model.id,
        "k": model.k,
        "ks": list(model.consensus),
        "steps": model.steps,
        "hidden_dims": [member.hidden_dim for member in model.members],
        "description": asdict(model.description),
        "groups": model.groups.to_dict("list"),
        "profile": model.profile.to_dict("list"),
        "arrays": digest(folder / "arrays.npz"),
        "versions": versions(),
    }
    write_json(folder / "model.json", content)


def read_model(folder: Path) -> Frozen:
    path = folder / "model.json"
    if not path.is_file():
        raise InputError(
            f"{folder}: no frozen model there. Run 02_consensus_clustering.py, or copy a "
            "colleague's model folder to that place."
        )
    content = read_json(path)
    if content.get("format") != FORMAT:
        raise InputError(
            f"{path}: format {content.get('format')!r}, but this version reads format {FORMAT}. "
            "Upgrade subpheno."
        )
    if digest(folder / "arrays.npz") != content.get("arrays"):
        raise InputError(f"{folder}: arrays.npz is damaged or from another model. Copy it again.")
    arrays = read_npz(folder / "arrays.npz")
    try:
        with about(path):
            description = Description(**content["description"])
        members, ks = range(len(content["hidden_dims"])), content["ks"]
        return Frozen(
            id=content["id"],
            k=ks[ks.index(content["k"])],
            steps=int(content["steps"]),
            description=description,
            scaler=Scaler(**section(arrays, "scaler")),
            reference=Reference(**section(arrays, "reference")),
            members=[unpack_member(section(arrays, f"member/{i}")) for i in members],
            voters=[
                Voter(arrays[f"voter/{i}/scale"], {k: arrays[f"voter/{i}/centres/{k}"] for k in ks})
                for i in members
            ],
            consensus={k: Consensus(**section(arrays, f"consensus/{k}")) for k in ks},
            groups=_frame(content["groups"]),
            profile=_frame(content["profile"]),
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: incomplete or edited ({error!r}). Copy it again.") from None


def _frame(columns: dict[str, list]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: pd.Series(cells, dtype=str if name in ("group", "feature") else float)
            for name, cells in columns.items()
        }
    )
