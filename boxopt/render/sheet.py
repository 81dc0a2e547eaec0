"""A figure laid out in inches from its top left corner, on which any text stays text."""

from __future__ import annotations

import io
from functools import cache, lru_cache
from typing import Any

from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path
from matplotlib.transforms import ScaledTranslation

from boxopt.conditions import printable
from boxopt.runtime.files import PathLike, atomic_write

INK, MUTED, RULE = "#1f2933", "#5b6673", "#c3cad2"
BLUE, CRIMSON, AMBER, GREY = "#0067a9", "#b3123f", "#eda11c", "#aeb6bf"
SMALL, NORMAL, LARGE = 8.0, 9.0, 12.0
MARGIN = 0.2
DPI = 160

_FONT = "DejaVu Sans"
_LINE_SPACING = 1.4
_POINTS_PER_INCH = 72


class Picture(Figure):
    """A notebook shows a plain Figure only once pyplot has been set up."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return picture_bytes(self, "png"), {"width": round(self.get_figwidth() * 96)}


def picture_bytes(figure: Figure, file_format: str) -> bytes:
    """The same figure always gives the same bytes."""
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "boxopt", "savefig.bbox": "standard", "savefig.transparent": False}):
        figure.savefig(file, format=file_format, dpi=DPI, facecolor="white", metadata=undated)
    return file.getvalue()


def save_picture(figure: Figure, path: PathLike, file_format: str) -> None:
    content = picture_bytes(figure, file_format)
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


class Sheet:
    """Its height is known only at the end, so everything hangs from the top edge."""

    def __init__(self, width: float) -> None:
        self.width = width
        self.figure = Picture(figsize=(width, 1), facecolor="white")
        self.figure.set_layout_engine("none")
        self.lacks_glyphs = False
        self._frames: list[tuple[Axes, float, float, float, float]] = []
        top_edge = ScaledTranslation(0, 1, self.figure.transFigure)  # type: ignore[arg-type]
        self.from_top = self.figure.dpi_scale_trans + top_edge

    def write(
        self,
        text: str,
        left: float,
        top: float,
        width: float,
        *,
        size: float = NORMAL,
        colour: str = INK,
        bold: bool = False,
        most_lines: int = 12,
    ) -> float:
        """Write a wrapped paragraph, and return where it ends. A line break in `text` is kept."""
        for part in text.split("\n"):
            for line in wrapped(self.drawable(part), width, size, bold=bold, most_lines=most_lines):
                top += line_height(size)
                baseline = -top + 0.3 * line_height(size)
                style = lettering(line, size, colour, bold=bold)
                self.figure.text(left, baseline, line, transform=self.from_top, **style)
        return top

    def drawable(self, text: str) -> str:
        spelled = drawable(text)
        self.lacks_glyphs |= spelled != printable(text)
        return spelled

    def add_axes(self, left: float, top: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((0, 0, 1, 1), facecolor="white", label=str(len(self._frames)))
        axes.grid(False)
        axes.minorticks_off()
        axes.tick_params(color=RULE, length=3, pad=2, direction="out", top=False, right=False)
        for side, spine in axes.spines.items():
            spine.set(color=RULE, linewidth=0.8, visible=side in ("left", "bottom"))
        self._frames.append((axes, left, top, width, height))
        return axes

    def finish(self, bottom: float) -> Figure:
        if self.lacks_glyphs:
            note = "Characters that no installed font has are written as escapes."
            bottom = self.write(note, MARGIN, bottom, self.width - 2 * MARGIN, size=SMALL, colour=MUTED)
        total = bottom + MARGIN * 0.7
        self.figure.set_size_inches(self.width, total)
        for axes, left, top, width, height in self._frames:
            axes.set_position(
                (left / self.width, 1 - (top + height) / total, width / self.width, height / total)
            )
        return self.figure


def lettering(text: str, size: float, colour: str = INK, *, bold: bool = False) -> dict[str, Any]:
    """Matplotlib's text properties, with no reading of `$x$` as mathematics."""
    families = [_FONT, *sorted({_family_for(char) or _FONT for char in text} - {_FONT})]
    weight = "bold" if bold and len(families) == 1 else "normal"
    return {
        "family": families,
        "size": size,
        "weight": weight,
        "color": colour,
        "parse_math": False,
        "usetex": False,
    }


def drawable(text: str) -> str:
    """An escape in place of the empty square that a font would draw: names must stay distinct."""
    return "".join(char if _family_for(char) else ascii(char)[1:-1] for char in printable(text))


def line_height(size: float) -> float:
    return size * _LINE_SPACING / _POINTS_PER_INCH


def text_width(text: str, size: float, *, bold: bool = False) -> float:
    return sum(_advance(char, bold) for char in text) * size / _POINTS_PER_INCH


def shortened(text: str, width: float, size: float, *, bold: bool = False) -> str:
    """Cut from the middle, since long names tend to differ at their ends."""
    kept = min(len(text), 400)
    short = text
    while kept > 1 and text_width(short, size, bold=bold) > width:
        kept -= 1
        short = f"{text[: kept - kept // 2]}…{text[len(text) - kept // 2 :]}"
    return short


def wrapped(text: str, width: float, size: float, *, bold: bool = False, most_lines: int = 12) -> list[str]:
    lines: list[str] = []
    while len(lines) < most_lines - 1 and text_width(text, size, bold=bold) > width:
        end = 1
        while text_width(text[: end + 1], size, bold=bold) <= width:
            end += 1
        space = text.rfind(" ", end // 3, end + 1)
        end = space if space > 0 else end
        lines.append(text[:end])
        text = text[end:].lstrip()
    return [*lines, shortened(text, width, size, bold=bold)]


@lru_cache(maxsize=4096)
def _advance(char: str, bold: bool) -> float:
    """The width of a character, in font sizes."""
    style = lettering(char, 100, bold=bold)
    font = font_manager.FontProperties(family=style["family"], weight=style["weight"], size=100)
    with_char, without = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{char}|", "||")
    )
    return (with_char - without) / 100


@lru_cache(maxsize=4096)
def _family_for(char: str) -> str | None:
    if char.isascii() or ord(char) in _characters_of(_FONT):
        return _FONT
    return next((family for family in _other_families() if ord(char) in _characters_of(family)), None)


@cache
def _other_families() -> list[str]:
    fonts = font_manager.fontManager.ttflist
    # "Last Resort" claims every character, and draws a placeholder.
    names = {font.name for font in fonts if font.style == "normal" and font.weight in (400, "normal")}
    return sorted(
        (name for name in names if "lastresort" not in name.replace(" ", "").lower()),
        key=lambda name: ("Sans" not in name, name),
    )


@cache
def _characters_of(family: str) -> frozenset[int]:
    try:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError, ValueError):
        return frozenset()
