"""What step 02 settles before it starts."""

from dataclasses import asdict

from subpheno.schema.data import Study
from subpheno.schema.errors import InputError
from subpheno.schema.settings import ClusterSettings, DataFiles
from subpheno.store.members import Stored

MAX_MATRIX = 16_000  # patients: 1 GB for each k
MAX_COLUMNS = 8_000  # votes times k: the side of a matrix that is decomposed


def data_files(stored: list[Stored], given: DataFiles) -> DataFiles:
    """What step 01 was told, except where this call says otherwise."""
    recorded: dict[str, object] = next((s.record["data_files"] for s in stored if s.record), {})
    typed = {
        name: value for name, value in asdict(given).items() if value != getattr(DataFiles(), name)
    }
    return DataFiles.from_flags(recorded | typed)


def range_of_k(settings: ClusterSettings, study: Study, n_members: int) -> list[int]:
    if settings.k_min > settings.k_max:
        raise InputError(f"--k_min is {settings.k_min}, above --k_max, which is {settings.k_max}.")
    ends = [settings.k_min, settings.k_max, settings.k or settings.k_min]
    if len(study.development) < 2 * max(ends):
        raise InputError(
            f"too few patients for k = {max(ends)}: {len(study.development)} development patients "
            f"allow --k_max {len(study.development) // 2} at most."
        )
    if n_members * settings.voting.votes * max(ends) > MAX_COLUMNS:
        raise InputError(
            f"{n_members} members x {settings.voting.votes} votes x k = {max(ends)} is over the "
            f"limit of {MAX_COLUMNS:,}. Lower --votes or --k_max."
        )
    if settings.save_matrix and len(study.y) > MAX_MATRIX:
        raise InputError(
            f"--save_matrix would take {4e-9 * len(study.y) ** 2:,.1f} GB for each k, and its "
            f"limit is {MAX_MATRIX:,} patients. Leave it out: nothing else needs the matrix."
        )
    return list(range(min(ends), max(ends) + 1))
