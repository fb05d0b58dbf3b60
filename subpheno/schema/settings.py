"""The flags of steps 01 to 05."""

from dataclasses import dataclass

from subpheno.schema.flags import Settings, flag

MAX_SEED = 2**32 - 1


@dataclass(frozen=True, kw_only=True)
class Workers(Settings):
    """Where the work runs. Results do not depend on it"""

    n_jobs: int = flag(-1, "processes on this machine; -1 is one a core", low=-1, high=1024)
    scheduler: str | None = flag(
        None, "hand the work to this Dask scheduler (default: work here)", metavar="ADDRESS"
    )
