"""The default steps 01 and 02 against `--preset paper` on PhysioNet 2012, in one run.

The paper's epochs are all alike, so their time is extrapolated from two short trainings.
"""

from pathlib import Path

from benchmarks.measure import show, study, subpheno
from subpheno.settings.fitting import PAPER_TRAINING

SHORT = 2  # epochs
LONGER = 32


def run(data: Path) -> None:
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", data / "physionet2012")
        ours = sum(subpheno(folder, step).seconds for step in ("represent", "cluster"))
        short, longer = (
            subpheno(folder, "represent", "--preset", "paper", "--epoch", n).seconds
            for n in (SHORT, LONGER)
        )
        paper = short + (longer - short) * (PAPER_TRAINING["epoch"] - SHORT) / (LONGER - SHORT)
        paper += subpheno(folder, "cluster", "--preset", "paper").seconds
    show(
        "steps 01 and 02",
        f"{ours:.1f} s; {paper / ours:.0f}x",
        f"--preset paper: about {paper:,.0f} s",
        "25x",
        paper >= 25 * ours,
    )
