"""The default steps 01 and 02 against `--preset paper` on PhysioNet 2012, in one run."""

from pathlib import Path

from benchmarks.measure import show, study, subpheno


def run(data: Path) -> None:
    with study() as folder:
        subpheno(folder, "cohort", "physionet2012", data / "physionet2012")
        ours, paper = (
            sum(subpheno(folder, step, *flags).seconds for step in ("represent", "cluster"))
            for flags in ((), ("--preset", "paper"))
        )
    found = f"{ours:.1f} s; {paper / ours:.1f}x"
    show("steps 01 and 02", found, f"--preset paper: {paper:,.0f} s", "25x", paper >= 25 * ours)
