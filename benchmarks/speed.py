"""The default steps against `--preset paper` on PhysioNet 2012, in one run."""

from pathlib import Path

from benchmarks.measure import show, study, subpheno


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

        paper = [subpheno(folder, step, "--preset", "paper") for step in ("represent", "cluster")]
        seconds = sum(cost.seconds for cost in paper)
        show(
            "steps 01 and 02",
            f"{both:.1f} s, {seconds / both:.1f} times faster",
            f"--preset paper: {seconds:,.0f} s",
            "25 times",
            seconds >= 25 * both,
        )
