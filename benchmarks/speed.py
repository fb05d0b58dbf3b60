"""The default steps against `--preset paper` on PhysioNet 2012, in one run."""

import os
from pathlib import Path

from benchmarks.measure import show, study, subpheno

TIMED = (8, 6, 10, 4, 12, 7, 9, 5, 11, 3)  # the paper's members, most typical in cost first


def run(data: Path) -> None:
    with study() as folder:
        show("step 00", subpheno(folder, "cohort", "physionet2012", data / "physionet2012"))
        one, two = subpheno(folder, "represent"), subpheno(folder, "cluster")
        both = one.seconds + two.seconds
        show("step 01", one)
        show("step 02", two)
        three, four = subpheno(folder, "validate"), subpheno(folder, "interpret")
        show(
            "step 03",
            three,
            f"steps 01 and 02: {both:.1f} s",
            "5 times that or less",
            three.seconds <= 5 * both,
        )
        show("step 04", four, f"step 01: {one.seconds:.1f} s", "less", four.seconds < one.seconds)

        # One paper member a core is trained in full, and the time scaled to all ten. The paper's
        # step 02 is left out, and start-up counted once: both favour the paper.
        timed = TIMED[: min(os.cpu_count() or 1, len(TIMED))]
        paper = ["represent", "--preset", "paper", "--hidden_dims", *timed]
        start_up = subpheno(folder, *paper, "--pre_epoch", 0, "--epoch", 1).seconds
        seconds = start_up + (subpheno(folder, *paper).seconds - start_up) * len(TIMED) / len(timed)
        baseline = (
            f"--preset paper: {seconds:,.0f} s, from {len(timed)} of its {len(TIMED)} members"
        )
        show(
            "steps 01 and 02",
            f"{both:.1f} s, {seconds / both:.1f} times faster",
            baseline,
            "25 times",
            seconds >= 25 * both,
        )
