"""Draw a step's figures in parallel, and save each beside its numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd

from subpheno.figures.style import render
from subpheno.schema.settings import Workers
from subpheno.steps.parallel import run_tasks
from subpheno.store.outputs import SYNTHETIC, Outputs


@dataclass(frozen=True)
class Drawing:
    """`plot(numbers, **options)` is the figure, so the CSV saved with it is all that it shows."""

    name: str
    plot: Callable[..., Any]
    numbers: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)


def draw(outputs: Outputs, drawings: list[Drawing], workers: Workers) -> dict[str, bytes]:
    """Returns each PNG by name."""
    stamp, pngs = SYNTHETIC if outputs.synthetic else "", {}
    tasks = [partial(render, partial(d.plot, d.numbers, **d.options), stamp) for d in drawings]
    pictures = run_tasks(tasks, len(tasks), workers, "Drawing")
    for drawing, (png, pdf) in zip(drawings, pictures, strict=True):
        outputs.figure(drawing.name, png, pdf, drawing.numbers)
        pngs[drawing.name] = png
    return pngs
