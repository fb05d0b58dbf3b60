"""The look and the marks that all figures share, and turning a figure into files."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from fontTools.ttLib import TTFont
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from subpheno.data import SYNTHETIC, group_name
from subpheno.parallel import run_tasks
from subpheno.report import Drawing
from subpheno.settings import Workers
from subpheno.store.files import replacing
from subpheno.store.results import Outputs
from subpheno.words import NOT_ESTIMABLE

WIDTH = 7.2  # inches: two columns of a journal page
BLUE, RED, GREY, INK = "#2166ac", "#b2182b", "#8c8c8c", "#222222"
MAX_LABS = 32  # in one figure
MARKERS = "osD^vP<X>h*p"
# Blue to red without passing through white, so that middle groups show on paper.
RISK = LinearSegmentedColormap.from_list(
    "risk", ["#20358c", "#3579bd", "#6fb7d1", "#ddb22f", "#e98a35", "#d4502c", "#990d26"]
)
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10,
    "figure.labelsize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.hinting": "no_hinting",  # so that text is as wide in both files as it was laid out
    "pdf.fonttype": 42,  # journals ask for TrueType
    "text.parse_math": False,  # a $ in a user's name stays a $
}
NODE = 0.14  # half the width of a column's bar


def group_palette(k: int) -> dict[str, str]:
    """By name. From blue to red, as groups with an outcome are numbered by rising risk."""
    return {group_name(i): to_hex(RISK(share)) for i, share in enumerate(np.linspace(0, 1, k))}


def label_colour(background: Any) -> str:
    """Dark or light, whichever reads on `background`."""
    return INK if np.dot(to_rgb(background), (0.3, 0.59, 0.11)) > 0.55 else "white"


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def percent(share: float, _: object) -> str:
    """A tick's label."""
    return f"{100 * share:.4g}%"


def shorten(name: object, width: int = 28) -> str:
    """A user's name for something, cut so that it cannot crowd out the plot."""
    text = " ".join(str(name).split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def wrap(text: str, width: int = 90) -> str:
    return textwrap.fill(text, width)


@cache
def _font() -> str:
    """DejaVu Sans less its layout tables: to embed those is a third of the time of a figure."""
    name = f"subpheno-{mpl.__version__}"
    if not (path := Path(mpl.get_cachedir(), f"{name}.ttf")).exists():
        font = TTFont(Path(mpl.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
        for table in {"GSUB", "GPOS", "GDEF", "MATH"} & set(font.keys()):
            del font[table]
        with replacing(path) as partial_path:
            font.save(partial_path)
    fontManager.ttflist.append(FontEntry(str(path), name=name, weight=400, size="scalable"))
    return name


def render(plot: Callable[[], Figure], stamp: str = "") -> tuple[bytes, bytes]:
    """Draw in the shared style, with `stamp` under the figure. Returns PNG and PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with mpl.rc_context(STYLE | {"font.family": _font()}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        figure = plot()
        layout: Any = figure.get_layout_engine()
        layout.execute(figure)
        figure.set_layout_engine("none")  # laid out once for both files
        options: dict[str, Any] = {"dpi": 300}
        if stamp:  # on a strip added below, where nothing else can be
            width, height = figure.get_size_inches()
            figure.text(0.995, -0.14 / height, stamp, ha="right", color=RED, size=7.5)
            options["bbox_inches"] = Bbox.from_extents(0, -0.2, width, height)
            for legend in figure.legends:  # or it would follow the edge down
                legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3}, **options)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None}, **options)
    return png.getvalue(), pdf.getvalue()


def intervals(
    axes: Axes,
    names: Iterable[str],
    values: pd.DataFrame,
    colours: Sequence[str],
    note: str = NOT_ESTIMABLE,
) -> None:
    """A dot and a bar for each row of estimate, low and high, from the top down."""
    for row, ((value, low, high), colour) in enumerate(
        zip(values.to_numpy(float), colours, strict=True)
    ):
        if np.isfinite([value, low, high]).all():
            axes.plot([low, high], [row, row], c=colour, lw=1.6)
            axes.plot(value, row, "o", c=colour, ms=5)
        else:
            axes.text(
                0.02,
                row,
                note,
                c=GREY,
                size=7.5,
                va="center",
                transform=axes.get_yaxis_transform(),
            )
    axes.set_yticks(range(len(values)), list(names))
    axes.set_ylim(len(values) - 0.5, -0.5)


def heat_map(
    axes: Axes,
    table: pd.DataFrame,
    colours: str,
    low: float,
    high: float,
    form: str,
    across: int = 0,
) -> AxesImage:
    """Every cell shows its number too, for print and for colour-blind readers."""
    values, scale = table.to_numpy(float), colormaps[colours]
    image = axes.imshow(
        values, cmap=scale, vmin=low, vmax=high, aspect="auto", interpolation="none"
    )
    across = across or table.shape[1]  # cells in the width of the figure
    size = 7.5 if across <= 12 else 6.5 if across <= 16 else 5
    for (row, column), value in np.ndenumerate(values):
        known = np.isfinite(value)
        colour = label_colour(scale((value - low) / (high - low))) if known else GREY
        axes.text(
            column,
            row,
            form.format(value) if known else "n/e",
            ha="center",
            va="center",
            c=colour,
            size=size,
        )
    axes.set_xticks(range(table.shape[1]), [shorten(name) for name in table.columns], size=size + 1)
    axes.set_yticks(range(len(table)), [shorten(name) for name in table.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def panels(n: int, row_height: float, most_columns: int = 4) -> tuple[Figure, list[Axes]]:
    """A figure with n small plots, and room for a title and a legend."""
    rows = -(-n // most_columns)
    columns = -(-n // rows)
    figure = new_figure(0.9 + rows * (row_height if rows > 1 else 1.5 * row_height))
    grid = [figure.add_subplot(rows, columns, i + 1) for i in range(n)]
    for axes in grid:
        axes.tick_params(labelsize=7)
        axes.locator_params("y", nbins=4)
    return figure, grid


def group_legend(figure: Figure, k: int, line: str = "") -> None:
    """Groups differ by marker as well as by colour."""
    handles = [
        Line2D([], [], marker=marker, ms=5, ls=line, c=colour, label=name)
        for name, colour, marker in group_styles(k)
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(k, 10),
        handletextpad=0.3,
        columnspacing=1,
    )


def group_styles(k: int) -> list[tuple[str, str, str]]:
    """Each group's name, colour and marker."""
    return [(*group, marker) for group, marker in zip(group_palette(k).items(), cycle(MARKERS))]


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
    outlines, fills = [], []
    for x, table in enumerate(moves):
        left, right = floors[x].to_dict(), floors[x + 1].to_dict()
        ribbons = table.loc[table["patients"] > 0, ["from", "to", "patients"]].to_numpy()
        for source, target, patients in sorted(
            ribbons, key=lambda r: (floors[x][r[0]], floors[x + 1][r[1]])
        ):
            base, height = left[source] + (right[target] - left[source]) * ease, patients / total
            edge = np.c_[x + NODE + along * (1 - 2 * NODE), base]
            outlines.append(np.r_[edge, edge[::-1] + np.array([0, height])])
            fills.append(colours[x][source])
            left[source] += height
            right[target] += height
    axes.add_collection(PolyCollection(outlines, facecolors=fills, alpha=0.4, lw=0))
    axes.set(yticks=[], ylim=(0, 1.11))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def start_drawing(
    outputs: Outputs, drawings: list[Drawing], workers: Workers
) -> Callable[[], None]:
    """Returns the function that waits for the figures and saves them."""
    stamp = SYNTHETIC if outputs.synthetic else ""
    tasks = [partial(render, partial(d.plot, d.numbers, **d.options), stamp) for d in drawings]
    pictures = run_tasks(tasks, len(tasks), workers, "Drawing")

    def save() -> None:
        for d, files in zip(drawings, pictures, strict=True):
            outputs.figure(d.name, *files, d.numbers if d.summary is None else d.summary)

    return save


def draw(outputs: Outputs, drawings: list[Drawing], workers: Workers) -> None:
    start_drawing(outputs, drawings, workers)()
