"""Who was studied? From the source's records to each group."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from subpheno.analysis.context import Context
from subpheno.data import group_name
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.report.style import INK, group_palette, new_figure, shorten, wrap
from subpheno.study import Study
from subpheno.words import readable, sentence_case, with_readable

BOX = {"boxstyle": "square,pad=0.5", "fc": "white", "ec": INK, "lw": 0.8}


def flow(study: Study, labels: np.ndarray, k: int) -> pd.DataFrame:
    """A row a box: its `stage`, `name` and `patients`."""
    steps = study.cohort.description.attrition or [
        {"step": "In the dataset", "remaining": len(study)}
    ]
    rows = [("source", steps[0]["step"], steps[0]["remaining"])]
    rows += [("excluded", step["step"], step["excluded"]) for step in steps[1:] if step["excluded"]]
    if empty := int((labels < 0).sum()):
        rows.append(("excluded", "No measurement", empty))
    rows.append(("studied", "Studied", len(study) - empty))
    rows += [("split", "Development", len(study.development)), ("split", "Test", len(study.test))]
    rows += [("group", group_name(g), int((labels == g).sum())) for g in range(k)]
    return pd.DataFrame(rows, columns=["stage", "name", "patients"])


def flow_part(context: Context) -> Part:
    table = flow(context.clustering.study, context.clustering.labels, context.k)
    caption = (
        "The groups were made from development patients, and test patients were assigned to them."
    )
    return [Picture.of(Drawing("flow", plot_flow, table), "Flow of patients", caption)]


def attrition_part(context: Context) -> Part:
    about = context.cohort.description
    if not about.attrition:
        return []
    context.outputs.table("tables/attrition.csv", pd.DataFrame(about.attrition))
    steps = [
        (step["step"], _count(step["excluded"]) if i else "", _count(step["remaining"]))
        for i, step in enumerate(about.attrition)
    ]
    kept = ["all"] if about.settings.get("all_stays") else about.settings.get("keep")
    caption = f"Exclusions that were turned off: {', '.join(map(readable, kept))}." if kept else ""
    names = context.clustering.study.cohort.features
    counts = [
        (sentence_case(with_readable(reason, names)), _count(n))
        for reason, n in about.counts.items()
    ]
    tables: Part = [
        Table(
            pd.DataFrame(steps, columns=["", "Excluded", "Remaining"]),
            "Exclusions, in order",
            caption,
        ),
        Table(
            pd.DataFrame(counts, columns=["", "Number"]),
            "What was counted while reading the source",
        ),
    ]
    return tables[: 1 + bool(counts)]


def _count(value: Any) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)


def plot_flow(table: pd.DataFrame) -> Figure:
    """Heights are in lines of text, from the top."""
    stages = {
        stage: [(str(row.name), _count(row.patients)) for row in rows.itertuples()]
        for stage, rows in table.groupby("stage", sort=False)
    }
    lost = "\n".join(wrap(f"{name}: {n}", 48) for name, n in stages.get("excluded", []))
    studied = 4.5 + bool(lost) * (lost.count("\n") + 3)
    figure = new_figure(0.155 * (studied + 13), 6)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(studied + 11, -2))
    axes.axis("off")

    def box(x: float, y: float, name: str, n: str, colour: str = INK) -> None:
        size = 8.5 if len(stages["group"]) <= 9 or colour == INK else 5
        text = f"{shorten(name, 40)}\n{n}"
        axes.text(x, y, text, ha="center", va="center", size=size, bbox=BOX | {"ec": colour})

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        style: Any = {
            "arrowstyle": "-|>",
            "mutation_scale": 8,
            "lw": 0.8,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        axes.add_patch(FancyArrowPatch(start, end, color=INK, **style))

    middle = 0.3 if lost else 0.5
    box(middle, 0, *stages["source"][0])
    box(middle, studied, *stages["studied"][0])
    arrow((middle, 0), (middle, studied - 1.4))
    if lost:
        axes.text(0.43, studied / 2, f"Excluded\n{lost}", va="center", size=8, bbox=BOX)
        arrow((middle, studied / 2), (0.418, studied / 2))
    for x, split in zip((middle - 0.15, middle + 0.15), stages["split"], strict=True):
        box(x, studied + 4.5, *split)
        arrow((middle, studied + 1.3), (x, studied + 3.1))
        axes.plot([x, x], [studied + 4.5, studied + 6.6], c=INK, lw=0.8)
    k = len(stages["group"])
    places = (np.arange(k) + 0.5) / k * min(1, 2 * middle if k <= 4 else 1)
    axes.plot(
        [min(places[0], middle - 0.15), max(places[-1], middle + 0.15)],
        [studied + 6.6] * 2,
        c=INK,
        lw=0.8,
    )
    for x, group, colour in zip(places, stages["group"], group_palette(k).values(), strict=True):
        box(x, studied + 9.2, *group, colour)
        arrow((x, studied + 6.6), (x, studied + 7.8))
    return figure
