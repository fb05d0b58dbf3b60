"""Ribbons between categories, for alluvial plots."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from subpheno.figures.style import label_colour

NODE = 0.14  # half the width of a column's bar


def alluvial(
    axes: Axes, moves: list[pd.DataFrame], colours: list[dict[str, str]], named: bool = False
) -> None:
    """`moves[i]` has `from`, `to` and `patients`, between columns i and i + 1.

    `colours[i]` lists column i's categories from the bottom up.
    """
    total = moves[0]["patients"].sum()
    sizes = [m.groupby("from")["patients"].sum() for m in moves]
    sizes.append(moves[-1].groupby("to")["patients"].sum())
    floors = []
    for x, (size, palette) in enumerate(zip(sizes, colours, strict=True)):
        share = (size.reindex(list(palette)).dropna() / total).loc[lambda s: s > 0]
        gap = 0.1 / max(len(share) - 1, 1)
        floor = (share + gap).cumsum() - share - gap
        floors.append(floor)
        axes.bar(x, share, 2 * NODE, floor, color=[palette[name] for name in share.index], zorder=2)
        for name in share.index[share > 0.03] if named else ():
            axes.text(
                x,
                floor[name] + share[name] / 2,
                name,
                ha="center",
                va="center",
                size=6.5,
                c=label_colour(palette[name]),
            )
    along = np.linspace(0, 1, 24)
    ease = along**2 * (3 - 2 * along)
    for x, table in enumerate(moves):
        left, right = floors[x].to_dict(), floors[x + 1].to_dict()
        ribbons = table.loc[table["patients"] > 0, ["from", "to", "patients"]].to_numpy()
        for source, target, patients in sorted(
            ribbons, key=lambda r: (floors[x][r[0]], floors[x + 1][r[1]])
        ):
            base, height = left[source] + (right[target] - left[source]) * ease, patients / total
            axes.fill_between(
                x + NODE + along * (1 - 2 * NODE),
                base,
                base + height,
                color=colours[x][source],
                alpha=0.4,
                lw=0,
            )
            left[source] += height
            right[target] += height
    axes.set(yticks=[], ylim=(0, 1.11))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
