"""The flow of patients from the source's records to each group."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from subpheno.analysis.context import Context
from subpheno.data import Description, group_name
from subpheno.disclosure import is_small, pooled_exclusions
from subpheno.patients import SMALL_CELL
from subpheno.report import Drawing, Part, Picture, Table
from subpheno.report.style import INK, group_label, group_palette, new_figure, shorten, wrap
from subpheno.study import Study
from subpheno.words import readable, sentence_case, with_readable

BOX_STYLE = {"boxstyle": "square,pad=0.5", "fc": "white", "ec": INK, "lw": 0.8}


def flow_table(study: Study, labels: np.ndarray, k: int) -> pd.DataFrame:
    """Return the `stage`, `name` and number of `patients` of each box in the flow diagram."""
    steps = pooled_exclusions(study.cohort.description.attrition)
    if not steps:
        steps = [{"step": "In the dataset", "remaining": len(study)}]

    rows = [("source", steps[0]["step"], steps[0]["remaining"])]
    for step in steps[1:]:
        if step["excluded"]:
            rows.append(("excluded", step["step"], step["excluded"]))
    n_unmeasured = int((labels < 0).sum())
    if n_unmeasured:
        rows.append(("excluded", "No measurement", n_unmeasured))
    rows.append(("studied", "Included", len(study) - n_unmeasured))
    rows.append(("split", "Development set", len(study.development)))
    rows.append(("split", "Test set", len(study.test)))
    for label in range(k):
        rows.append(("group", group_name(label), int((labels == label).sum())))
    return pd.DataFrame(rows, columns=["stage", "name", "patients"])


def flow_part(context: Context) -> Part:
    """Return the flow diagram for the report."""
    table = flow_table(context.clustering.study, context.clustering.labels, context.k)
    caption = (
        "The groups were derived from the development set, and the test set was assigned to them."
    )
    return [Picture.of(Drawing("flow", plot_flow, table), "Flow of patients", caption)]


def attrition_part(context: Context) -> Part:
    """Return the tables of the exclusions and of the counts made while reading the source."""
    description = context.cohort.description
    if not description.attrition:
        return []
    steps = pooled_exclusions(description.attrition)
    context.outputs.table("tables/attrition.csv", pd.DataFrame(steps))
    blocks: Part = [_exclusions_table(steps, description)]
    features = context.clustering.study.cohort.features
    rows = [
        (sentence_case(with_readable(_without_names(reason), features)), _format_count(count))
        for reason, count in description.counts.items()
        if not is_small(count)
    ]
    if rows:
        cells = pd.DataFrame(rows, columns=["", "Number"])
        caption = f"Counts below {SMALL_CELL} are not listed. Step 00 prints them all."
        blocks.append(
            Table(cells, "Values that were changed or left out in reading the source", caption)
        )
    return blocks


def _without_names(reason: str) -> str:
    """Drop the list of codes or of small counts that ends some reasons in `Description.counts`."""
    return re.sub(r": .*|(?<=dropped) \(.*| \(see --.*", "", reason)


def _exclusions_table(steps: list[dict[str, Any]], description: Description) -> Table:
    """Tabulate how many patients each step excluded, and how many remained after it."""
    source, *exclusions = steps
    rows = [(source["step"], "", _format_count(source["remaining"]))]
    for step in exclusions:
        excluded = _format_count(step["excluded"])
        remaining = _format_count(step["remaining"])
        rows.append((step["step"], excluded, remaining))
    cells = pd.DataFrame(rows, columns=["", "Excluded", "Remaining"])

    settings = description.settings
    turned_off = ["all"] if settings.get("all_stays") else settings.get("keep")
    caption = ""
    if turned_off:
        caption = f"These exclusions were not applied: {', '.join(map(readable, turned_off))}."
    return Table(cells, "Exclusions in the order in which they were applied", caption)


def _format_count(value: Any) -> str:
    """Format an integer with thousands separators, and anything else as it is."""
    return f"{value:,}" if isinstance(value, int) else str(value)


def plot_flow(table: pd.DataFrame) -> Figure:
    """Draw `flow_table` as boxes and arrows. The y axis counts lines of text from the top."""
    [source] = _boxes(table, "source")
    [studied] = _boxes(table, "studied")
    exclusions = "\n".join(
        wrap(f"{name}: {count}", 48) for name, count in _boxes(table, "excluded")
    )

    trunk_x = 0.5
    studied_y = 4.5
    if exclusions:  # Their box needs room beside the first arrow.
        trunk_x = 0.3
        studied_y += exclusions.count("\n") + 3

    figure = new_figure(0.155 * (studied_y + 13), 6)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(studied_y + 11, -2))
    axes.axis("off")

    _draw_box(axes, trunk_x, 0, source)
    _draw_box(axes, trunk_x, studied_y, studied)
    _draw_arrow(axes, (trunk_x, 0), (trunk_x, studied_y - 1.4))
    if exclusions:
        halfway = studied_y / 2
        axes.text(0.43, halfway, f"Excluded\n{exclusions}", va="center", size=8, bbox=BOX_STYLE)
        _draw_arrow(axes, (trunk_x, halfway), (0.418, halfway))
    _draw_splits_and_groups(axes, table, trunk_x, studied_y)
    return figure


def _draw_splits_and_groups(
    axes: Axes, table: pd.DataFrame, trunk_x: float, studied_y: float
) -> None:
    """Draw the two splits, the horizontal bar that joins them, and the groups below it."""
    split_xs = (trunk_x - 0.15, trunk_x + 0.15)
    split_y = studied_y + 4.5
    bar_y = studied_y + 6.6
    for x, split in zip(split_xs, _boxes(table, "split"), strict=True):
        _draw_box(axes, x, split_y, split)
        _draw_arrow(axes, (trunk_x, studied_y + 1.3), (x, studied_y + 3.1))
        axes.plot([x, x], [split_y, bar_y], c=INK, lw=0.8)

    groups = _boxes(table, "group")
    k = len(groups)
    row_width = 2 * trunk_x if k <= 4 else 1  # A few groups are centred under the trunk.
    group_xs = (np.arange(k) + 0.5) / k * row_width
    bar_left = min(group_xs[0], split_xs[0])
    bar_right = max(group_xs[-1], split_xs[1])
    axes.plot([bar_left, bar_right], [bar_y, bar_y], c=INK, lw=0.8)

    font_size = 8.5 if k <= 9 else 5
    for x, group, colour in zip(group_xs, groups, group_palette(k).values(), strict=True):
        name, count = group
        label = shorten(group_label(name), 70 // max(k, 4))
        _draw_box(axes, x, studied_y + 9.2, (label, count), colour, font_size)
        _draw_arrow(axes, (x, bar_y), (x, studied_y + 7.8))


def _boxes(table: pd.DataFrame, stage: str) -> list[tuple[str, str]]:
    """Return the name and the formatted count of each box at one stage of the flow."""
    rows = table[table["stage"] == stage]
    return [(str(row.name), _format_count(row.patients)) for row in rows.itertuples()]


def _draw_box(
    axes: Axes, x: float, y: float, box: tuple[str, str], colour: str = INK, font_size: float = 8.5
) -> None:
    """Draw a name above its count, in a frame of the given colour."""
    name, count = box
    text = f"{shorten(name, 40)}\n{count}"
    frame = BOX_STYLE | {"ec": colour}
    axes.text(x, y, text, ha="center", va="center", size=font_size, bbox=frame)


def _draw_arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    """Draw a straight arrow between two points."""
    arrow = FancyArrowPatch(
        start, end, color=INK, arrowstyle="-|>", mutation_scale=8, lw=0.8, shrinkA=0, shrinkB=0
    )
    axes.add_patch(arrow)
