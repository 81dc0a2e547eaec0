"""Fonts for users' text. Matplotlib falls back only to the fonts that it is given, so they are found here."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

_FONT = "DejaVu Sans"


def font_families(text: str) -> list[str]:
    return [_FONT, *sorted({_family_for(char) or _FONT for char in text} - {_FONT})]


def escape_missing_glyphs(text: str) -> str:
    """Matplotlib would draw the same empty square for each, so different names would look alike."""
    return "".join(char if _family_for(char) else ascii(char)[1:-1] for char in text)


def text_width(text: str, style: Mapping[str, Any]) -> float:
    """The width of one line in inches. That of a very long one is estimated from its start."""
    start, families = text[:200], font_families(text)
    weight = style.get("weight", "normal") if len(families) == 1 else "normal"
    font = font_manager.FontProperties(family=families, weight=weight, size=style["size"])
    points = text_to_path.get_text_width_height_descent(start, font, ismath=False)[0]
    return points / 72 * len(text) / max(1, len(start))


@lru_cache(maxsize=4096)
def _family_for(char: str) -> str | None:
    if char.isascii() or ord(char) in _characters_of(_FONT):
        return _FONT
    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if font.style == "normal" and font.weight in (400, "normal")}
    for name in sorted(names, key=lambda name: ("Sans" not in name, name)):
        # "Last Resort" claims every character, and draws a placeholder.
        if "lastresort" not in name.replace(" ", "").lower() and ord(char) in _characters_of(name):
            return name
    return None


@cache
def _characters_of(family: str) -> frozenset[int]:
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError, ValueError):
        return frozenset()
