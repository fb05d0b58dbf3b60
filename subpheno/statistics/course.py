"""KDIGO stage by day, with death and discharge as states."""

import itertools

import numpy as np
import pandas as pd

from subpheno.schema.data import group_name

STATES = ("Discharged", "No AKI", "Stage 1", "Stage 2", "Stage 3", "Not staged", "Died")


def daily_moves(table: pd.DataFrame, y: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """How many of a group's `patients` go `from` one state on a `day` `to` another on the next.

    A patient has died or been discharged from the first day that starts after they did. Days run as
    far as any stage is recorded.
    """
    recorded = [
        d for d in range(1, 8) if f"kdigo_day{d}" in table and table[f"kdigo_day{d}"].notna().any()
    ]
    if len(recorded) < 2:
        return pd.DataFrame()
    days = range(recorded[0], recorded[-1] + 1)
    known = table.reindex(columns=["hospital_days", *(f"kdigo_day{day}" for day in days)])
    states = {}
    for day in days:
        state = (known[f"kdigo_day{day}"] + 1).fillna(STATES.index("Not staged")).to_numpy(int)
        gone = (known["hospital_days"] <= day - 1).to_numpy()
        states[day] = np.array(STATES)[
            np.where(gone, np.where(y == 1, STATES.index("Died"), 0), state)
        ]
    moves = pd.concat(
        pd.DataFrame({"group": labels, "day": day, "from": states[day], "to": states[following]})
        for day, following in itertools.pairwise(days)
    )
    counts = moves.groupby(list(moves)).size().rename("patients").reset_index()
    return counts.assign(group=counts["group"].map(group_name))
