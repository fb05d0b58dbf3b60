"""Step 06 on an event table of 20,000 codes, at a tenth of the size and in full."""

from pathlib import Path

import duckdb
import pandas as pd

from benchmarks.measure import released, show, show_ratio, study, subpheno
from subpheno.cohort.sources import demo

SIZES = (10_000, 100_000)
COMMAND = ("windows", "events.csv", "--stays", "stays.csv", "--target", "heart_failure")


def run() -> None:
    with released() as root:
        _compare(root)


def _compare(release: Path) -> None:
    planted = {*demo.SIGNS["heart_failure"], demo.MARKERS["heart_failure"]}
    seconds = []
    for n in SIZES:
        with study() as folder:
            events = _write(folder, n)
            theirs = subpheno(folder, *COMMAND, root=release)
            cost = subpheno(folder, *COMMAND)
            best = pd.read_csv(folder / "results/windows/features.csv")["code"][: len(planted)]
        seconds.append(cost.seconds)
        growth = seconds[-1] / seconds[0]
        found = f"{cost}; {len(planted & set(best))} of {len(planted)} planted codes on top"
        baseline = f"{growth:.1f} times the time at {SIZES[0]:,}" if n > SIZES[0] else ""
        show(
            f"{n:,} patients, {events:,} events",
            found,
            baseline,
            "under 4 GB, linear",
            cost.gigabytes < 4 and growth <= 1.2 * n / SIZES[0],
        )
        show_ratio(f"{n:,} patients, beside the release", cost, theirs)


def _write(folder: Path, n: int) -> int:
    records = demo.read_histories(n, seed=0)
    events = records.events
    table = {
        "patient": pd.Categorical.from_codes(events.stay, records.stays["id"]),
        "time": pd.to_datetime(events.time.astype(int) * 3600, unit="s", origin="2010-01-01"),
        "code": pd.Categorical.from_codes(events.code, events.codes),
        "value": events.value,
    }
    duckdb.from_df(pd.DataFrame(table)).write_csv(str(folder / "events.csv"))
    records.stays.drop(columns="id").to_csv(folder / "stays.csv", index=False)
    return len(events)
