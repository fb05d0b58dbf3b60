"""The look that all figures share, and turning one into PNG and PDF bytes."""

import io
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from subpheno.schema.data import group_name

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


def group_palette(k: int) -> dict[str, str]:
    """By name. Groups are numbered by rising risk, so their colours run from blue to red."""
    return {group_name(i): to_hex(RISK(share)) for i, share in enumerate(np.linspace(0, 1, k))}


def label_colour(background: Any) -> str:
    """Dark or light, whichever reads on `background`."""
    return INK if np.dot(to_rgb(background), (0.3, 0.59, 0.11)) > 0.55 else "white"


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def shorten(name: object, width: int = 28) -> str:
    """A user's name for something, cut so that it cannot crowd out the plot."""
    text = " ".join(str(name).split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


def wrap(text: str, width: int = 90) -> str:
    return textwrap.fill(text, width)


def render(plot: Callable[[], Figure], stamp: str = "") -> tuple[bytes, bytes]:
    """Draw in the shared style, with `stamp` under the figure. Returns PNG and PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with mpl.rc_context(STYLE), warnings.catch_warnings():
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
