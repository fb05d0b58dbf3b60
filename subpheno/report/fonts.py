"""The fonts of figures: DejaVu Sans, and installed fonts for the scripts that it lacks."""

from functools import cache
from pathlib import Path

import matplotlib as mpl
from fontTools.ttLib import TTFont
from matplotlib.font_manager import (
    FontEntry,
    FontProperties,
    findfont,
    findSystemFonts,
    fontManager,
    get_font,
)

from subpheno.store.files import atomic_path


@cache
def base_font() -> str:
    """Register a copy of DejaVu Sans without its layout tables, and return its name.

    Embedding those tables takes a third of the time that a figure needs.
    """
    name = f"subpheno-{mpl.__version__}"
    path = Path(mpl.get_cachedir(), f"{name}.ttf")
    if not path.exists():
        font = TTFont(Path(mpl.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
        for table in {"GSUB", "GPOS", "GDEF", "MATH"} & set(font.keys()):
            del font[table]
        with atomic_path(path) as partial_path:
            font.save(partial_path)
    fontManager.ttflist.append(FontEntry(str(path), name=name, weight=400, size="scalable"))
    return name


def fallback_fonts(text: str) -> list[str]:
    """Return the names of installed fonts that have the characters which `base_font` lacks."""
    base = findfont(FontProperties(family=[base_font()]))
    missing = {ord(character) for character in text if character.isprintable()} - _characters(base)
    names = []
    for path in _installed_fonts() if missing else ():
        if covered := missing & _characters(path):
            fontManager.addfont(path)  # It may be newer than matplotlib's list of fonts.
            names.append(get_font(path).family_name)
            missing -= covered
            if not missing:
                break
    return names


@cache
def _installed_fonts() -> list[str]:
    """List the system's font files, with sans-serif and regular ones first."""
    paths = sorted(findSystemFonts())
    return sorted(paths, key=lambda path: ("sans" not in path.lower(), "bold" in path.lower()))


def _characters(path: str) -> set[int]:
    try:
        font = get_font(path)
    except (RuntimeError, OSError):  # FreeType cannot scale some fonts, such as those of emoji.
        return set()
    return set(font.get_charmap())
