"""The style and the plot elements that all figures share, and the rendering of figures to files."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from subpheno.data import SYNTHETIC, group_names
from subpheno.disclosure import without_small_counts
from subpheno.parallel import run_tasks
from subpheno.parameters import Workers
from subpheno.report import Drawing
from subpheno.report.fonts import base_font, fallback_fonts
from subpheno.store.results import Outputs
from subpheno.words import NOT_ESTIMABLE

WIDTH = 7.2  # inches: two columns of a journal page
DPI = 300
BLUE = "#2166ac"
RED = "#b2182b"
GREY = "#8c8c8c"
INK = "#222222"
MAX_PLOTTED_FEATURES = 32  # features in one figure
MARKERS = "osD^vP<X>h*p"
BAR_HALF_WIDTH = 0.14  # in an alluvial diagram, whose columns are 1 apart
# These colours imply no order. The first seven are Okabe and Ito's, which colour-blind readers can
# tell apart, and the others are Paul Tol's. Each group also has a marker of its own.
GROUP_COLOURS = (
    "#0072b2 #e69f00 #009e73 #cc79a7 #56b4e9 #d55e00 #332288 #999933 #882255 #777777 "
    "#44aa99 #aa4499 #117733 #ddcc77 #6699cc #661100 #88ccee #ee8866 #bbcc33 #222222"
)
_GROUP_NAMES: ContextVar[dict[str, str]] = ContextVar("the names that the user gave the groups")
RC_PARAMS: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10,
    "figure.labelsize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.hinting": "no_hinting",  # Text is then as wide in both files as it was laid out.
    "pdf.fonttype": 42,  # Journals ask for TrueType.
    "text.parse_math": False,  # A $ in a name that the user chose stays a $.
}


# Colours, text and layout.


def group_palette(k: int) -> dict[str, str]:
    """Map each group's name to its colour."""
    return dict(zip(group_names(k), cycle(GROUP_COLOURS.split())))


def group_label(group: str, stacked: bool = False) -> str:
    """Return a group's number with the name that the user gave it, in the figure being drawn."""
    name = _GROUP_NAMES.get({}).get(group)
    if name is None:
        return group
    return f"{group}\n{shorten(name, 14)}" if stacked else f"{group} {shorten(name)}"


def group_styles(k: int) -> list[tuple[str, str, str]]:
    """Return each group's name, colour and marker."""
    markers = cycle(MARKERS)
    return [(name, colour, next(markers)) for name, colour in group_palette(k).items()]


def _text_colour(background: Any) -> str:
    """Choose dark or light text, whichever is legible on `background`."""
    luminance = np.dot(to_rgb(background), (0.3, 0.59, 0.11))
    return INK if luminance > 0.55 else "white"


def percent(share: float, _: object) -> str:
    """Format an axis tick as a percentage."""
    return f"{100 * share:.4g}%"


def shorten(name: object, width: int = 28) -> str:
    """Cut a name that the user chose to `width` characters, so that it cannot crowd out a plot."""
    text = " ".join(str(name).split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def wrap(text: str, width: int = 90) -> str:
    """Break text into lines of at most `width` characters."""
    return textwrap.fill(text, width)


def new_figure(height: float, width: float = WIDTH) -> Figure:
    """Make an empty figure of this size in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def panels(n: int, row_height: float, max_columns: int = 4) -> tuple[Figure, list[Axes]]:
    """Make a figure with a grid of `n` small plots, and room for a title and a legend."""
    n_rows = math.ceil(n / max_columns)
    n_columns = math.ceil(n / n_rows)
    if n_rows == 1:
        row_height = 1.5 * row_height
    figure = new_figure(0.9 + n_rows * row_height)
    grid = [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n)]
    for axes in grid:
        axes.tick_params(labelsize=7)
        axes.locator_params("y", nbins=4)
    return figure, grid


def group_legend(figure: Figure, k: int, line: str = "") -> None:
    """Add a legend of the groups' colours and markers below a figure, in the line style given."""
    handles = [
        Line2D([], [], marker=marker, ms=5, ls=line, c=colour, label=group_label(name))
        for name, colour, marker in group_styles(k)
    ]
    figure.legend(
        handles=handles,
        loc="outside lower center",
        ncols=min(k, 3 if _GROUP_NAMES.get({}) else 10),
        handletextpad=0.3,
        columnspacing=1,
    )


# Kinds of plot.


def draw_intervals(
    axes: Axes,
    names: Iterable[str],
    values: pd.DataFrame,
    colours: Sequence[str],
    note: str = NOT_ESTIMABLE,
) -> None:
    """Draw a forest plot, from the top down.

    Parameters
    ----------
    axes : Axes
    names, colours : sequence of str
        The label and the colour of each row.
    values : DataFrame
        Three columns: the estimate, and its lower and upper limits.
    note : str
        What to write in a row that lacks any of the three.
    """
    rows = zip(values.to_numpy(float), colours, strict=True)
    for y, ((estimate, low, high), colour) in enumerate(rows):
        if np.isfinite([estimate, low, high]).all():
            axes.plot([low, high], [y, y], c=colour, lw=1.6)
            axes.plot(estimate, y, "o", c=colour, ms=5)
        else:
            transform = axes.get_yaxis_transform()
            axes.text(0.02, y, note, c=GREY, size=7.5, va="center", transform=transform)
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
    """Draw a heat map in which every cell shows its number, for print and colour-blind readers.

    Parameters
    ----------
    axes : Axes
    table : DataFrame
        The values. Its index and columns label the axes.
    colours : str
        The name of a matplotlib colour map.
    low, high : float
        The values at the two ends of the colour map.
    form : str
        The template of a cell's text, such as "{:.0f}".
    across : int, optional
        The number of cells across the whole figure, which sets the font size. By default it is the
        number of columns.
    """
    values = table.to_numpy(float)
    colourmap = colormaps[colours]
    image = axes.imshow(
        values, cmap=colourmap, vmin=low, vmax=high, aspect="auto", interpolation="none"
    )
    font_size = _cell_font_size(across or table.shape[1])
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value):
            text = form.format(value)
            colour = _text_colour(colourmap((value - low) / (high - low)))
        else:
            text = "n/e"
            colour = GREY
        axes.text(column, row, text, ha="center", va="center", c=colour, size=font_size)
    column_names = [shorten(name) for name in table.columns]
    axes.set_xticks(range(table.shape[1]), column_names, size=font_size + 1)
    axes.set_yticks(range(len(table)), [shorten(name) for name in table.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image


def _cell_font_size(cells_across: int) -> float:
    """Choose a font size at which this many numbers fit across a figure."""
    if cells_across <= 12:
        return 7.5
    if cells_across <= 16:
        return 6.5
    return 5


def alluvial(
    axes: Axes, moves: list[pd.DataFrame], colours: list[dict[str, str]], named: bool = False
) -> None:
    """Draw an alluvial diagram: columns of stacked bars, joined by ribbons of patients.

    Parameters
    ----------
    axes : Axes
    moves : list of DataFrame
        `moves[i]` has the `patients` who go `from` a category of column i `to` one of column i + 1.
    colours : list of dict
        `colours[i]` maps the categories of column i to their colours, from the bottom up.
    named : bool, default False
        Whether to write the categories' names on the bars that are tall enough.
    """
    # Where counts are rounded, the patients who reach a bar may not equal those who leave it.
    leaving = [table.groupby("from")["patients"].sum() for table in moves]
    arriving = [table.groupby("to")["patients"].sum() for table in moves]
    pairs = zip([*leaving, arriving[-1]], [leaving[0], *arriving], strict=True)
    column_sizes = [pd.concat(pair, axis="columns").max(axis="columns") for pair in pairs]
    total = max(sizes.sum() for sizes in column_sizes)
    bottoms = []
    for x, (sizes, palette) in enumerate(zip(column_sizes, colours, strict=True)):
        shares = sizes.reindex(list(palette)).dropna() / total
        bottoms.append(_stacked_bars(axes, x, shares[shares > 0], palette, named))

    outlines = []
    fills = []
    for x, table in enumerate(moves):
        for source, outline in _ribbons(table, total, x, bottoms[x], bottoms[x + 1]):
            outlines.append(outline)
            fills.append(colours[x][source])
    axes.add_collection(PolyCollection(outlines, facecolors=fills, alpha=0.4, lw=0))
    axes.set(yticks=[], ylim=(0, 1.11))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _stacked_bars(
    axes: Axes, x: int, shares: pd.Series, palette: dict[str, str], named: bool
) -> pd.Series:
    """Draw one column of an alluvial diagram, and return the bottom of each category's bar."""
    gap = 0.1 / max(len(shares) - 1, 1)
    bottoms = (shares + gap).cumsum() - shares - gap
    fills = [palette[name] for name in shares.index]
    axes.bar(x, shares, width=2 * BAR_HALF_WIDTH, bottom=bottoms, color=fills, zorder=2)
    if named:
        for name in shares.index[shares > 0.03]:
            middle = bottoms[name] + shares[name] / 2
            colour = _text_colour(palette[name])
            axes.text(x, middle, name, ha="center", va="center", size=6.5, c=colour)
    return bottoms


def _ribbons(
    moves: pd.DataFrame, total: float, x: int, left_bottoms: pd.Series, right_bottoms: pd.Series
) -> list[tuple[str, np.ndarray]]:
    """Return the source category and the outline of each ribbon from column `x` to the next."""
    progress = np.linspace(0, 1, 24)
    smoothstep = progress**2 * (3 - 2 * progress)
    xs = x + BAR_HALF_WIDTH + progress * (1 - 2 * BAR_HALF_WIDTH)
    flows = moves.loc[moves["patients"] > 0, ["from", "to", "patients"]].to_numpy()
    bottom_up = sorted(flows, key=lambda flow: (left_bottoms[flow[0]], right_bottoms[flow[1]]))

    # These hold the height at which the next ribbon meets each bar.
    left = left_bottoms.to_dict()
    right = right_bottoms.to_dict()
    ribbons = []
    for source, target, patients in bottom_up:
        height = patients / total
        ys = left[source] + (right[target] - left[source]) * smoothstep
        lower_edge = np.column_stack([xs, ys])
        upper_edge = np.column_stack([xs, ys + height])
        ribbons.append((source, np.concatenate([lower_edge, upper_edge[::-1]])))
        left[source] += height
        right[target] += height
    return ribbons


# Rendering.


def render(plot: Callable[[], Figure], stamp: str = "") -> tuple[bytes, bytes]:
    """Call `plot` in the shared style, write `stamp` below, and return the PNG and the PDF."""
    png = io.BytesIO()
    pdf = io.BytesIO()
    with mpl.rc_context(RC_PARAMS | {"font.family": base_font()}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # No font has it, so it is a box.
        figure = _laid_out(plot())
        text = "".join(artist.get_text() for artist in figure.findobj(Text))
        if fallbacks := fallback_fonts(text):
            mpl.rcParams["font.family"] = [base_font(), *fallbacks]
            figure = _laid_out(plot())
        options: dict[str, Any] = {"dpi": DPI}
        if stamp:
            options["bbox_inches"] = _add_stamp(figure, stamp)
        figure.savefig(png, format="png", pil_kwargs={"compress_level": 3}, **options)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None}, **options)
    return png.getvalue(), pdf.getvalue()


def _laid_out(figure: Figure) -> Figure:
    """Fix a figure's layout, so that one layout serves both files."""
    layout_engine: Any = figure.get_layout_engine()
    layout_engine.execute(figure)
    figure.set_layout_engine("none")
    return figure


def _plot(drawing: Drawing, names: dict[str, str]) -> Figure:
    """Draw a figure from its shareable numbers, with the user's names for the groups."""
    token = _GROUP_NAMES.set(names)
    try:
        return drawing.plot(without_small_counts(drawing.numbers), **drawing.options)
    finally:
        _GROUP_NAMES.reset(token)


def _add_stamp(figure: Figure, stamp: str) -> Bbox:
    """Write on a new strip below a figure, where nothing can overlap, and return the new bounds."""
    width, height = figure.get_size_inches()
    figure.text(0.995, -0.14 / height, stamp, ha="right", color=RED, size=7.5)
    for legend in figure.legends:  # A legend would otherwise move down with the edge.
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    return Bbox.from_extents(0, -0.2, width, height)


def start_drawing(
    outputs: Outputs, drawings: list[Drawing], workers: Workers, names: dict[str, str] | None = None
) -> Callable[[], None]:
    """Start rendering figures, and return the function that waits for them and saves them."""
    stamp = SYNTHETIC if outputs.synthetic else ""
    tasks = [partial(render, partial(_plot, drawing, names or {}), stamp) for drawing in drawings]
    rendered = run_tasks(tasks, workers, "Drawing")

    def save() -> None:
        for drawing, (png, pdf) in zip(drawings, rendered, strict=True):
            numbers = drawing.numbers if drawing.summary is None else drawing.summary
            outputs.figure(drawing.name, png, pdf, numbers)

    return save


def draw(
    outputs: Outputs, drawings: list[Drawing], workers: Workers, names: dict[str, str] | None = None
) -> None:
    """Render figures, and save each with its numbers."""
    save = start_drawing(outputs, drawings, workers, names)
    save()
