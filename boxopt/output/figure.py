"""The style, layout and fonts that all figures share.

Styles are set on each artist, not through rcParams, which belong to the caller and to every thread.
"""

from __future__ import annotations

import io
import textwrap
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from matplotlib import font_manager, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from boxopt.runtime.files import PathLike, atomic_write
from boxopt.runtime.text import printable

_FONT = "DejaVu Sans"


def _font_families(text: str) -> list[str]:
    return [_FONT, *sorted({_family_for(char) or _FONT for char in text} - {_FONT})]


def _escape_missing_glyphs(text: str) -> str:
    """Matplotlib would draw the same empty square for each, so different names would look alike."""
    return "".join(char if _family_for(char) else ascii(char)[1:-1] for char in text)


def text_width(text: str, style: Mapping[str, Any]) -> float:
    """The width of one line in inches. That of a very long one is estimated from its start."""
    text = _escape_missing_glyphs(text)
    start, families = text[:200], _font_families(text)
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


Style = dict[str, Any]

INK, MUTED, LIGHT_GREY = "#1f2933", "#5b6673", "#c3cad2"
BLUE, CRIMSON, AMBER, GREY = "#0067a9", "#b3123f", "#eda11c", "#aeb6bf"
TITLE: Style = {"size": 12, "color": INK, "weight": "bold"}
BOLD: Style = {"size": 9, "color": INK, "weight": "bold"}
BODY: Style = {"size": 9, "color": INK}
NOTE: Style = {"size": 8, "color": MUTED}
PADDING = 0.1
DPI = 160


class PlotFigure(Figure):
    """A figure of a given width, whose height `finish` fits to its content. Lengths are in inches."""

    def __init__(self, width: float, row_heights: Sequence[float], n_columns: int = 1) -> None:
        super().__init__(figsize=(width, 1), dpi=100, facecolor="white")
        self.set_layout_engine("none")
        self._row_heights = row_heights
        self._grid = self.add_gridspec(len(row_heights), n_columns, height_ratios=row_heights)
        # Font hinting makes drawn text a few percent wider than it measures.
        self._text_width = 0.95 * (width - 2 * PADDING)
        self._has_escapes = False

    def add_chart(self, row: int = 0, column: int = 0, *, grid: bool = False) -> Axes:
        axes = self.add_subplot(self._grid[row, column], facecolor="white", axisbelow=True)
        axes.minorticks_off()
        axes.grid(False)
        if grid:
            axes.grid(color="#eceff2", linewidth=0.6)
        axes.tick_params(which="both", color=LIGHT_GREY, length=3, pad=2, labelsize=8, labelcolor=MUTED)
        axes.spines[:].set(color=LIGHT_GREY, linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        return axes

    def add_title(self, title: str, legend: Mapping[str, Style] | None = None) -> None:
        title = self.wrap(title, self._text_width, TITLE)
        if not legend:
            self.suptitle(title, x=PADDING / self.get_figwidth(), ha="left", **TITLE)
            return
        # Constrained layout would put a suptitle and an outside legend in the same place.
        fits = sum(text_width(label, BODY) + 0.45 for label in legend) <= self._text_width
        n_columns = len(legend) if fits else (len(legend) + 1) // 2
        drawn = add_legend(
            self, list(legend.items()), BODY, title=title, loc="outside upper left", ncols=n_columns
        )
        drawn.get_title().set(**TITLE)

    def wrap(self, text: str, width: float, style: Style = BODY, max_lines: int = 12) -> str:
        """Prepare users' text for drawing. Long text loses its middle, since names differ at the end.

        Matplotlib's own wrapping breaks only at the figure's edge, and never within a word.
        """
        escaped = _escape_missing_glyphs(printable(text))
        self._has_escapes |= escaped != printable(text)
        if text_width(escaped, style) <= width:
            return escaped
        n_chars = max(3, int(len(escaped) * width / text_width(escaped, style)))
        while True:
            lines = textwrap.wrap(escaped, n_chars, break_on_hyphens=False)
            if len(lines) > max_lines:
                half = (n_chars - 1) // 2
                lines[max_lines - 1 :] = [f"{lines[max_lines - 1][:half]}…{escaped[-half:]}"]
            if n_chars == 3 or all(text_width(line, style) <= width for line in lines):
                return "\n".join(lines)
            n_chars = max(3, int(0.95 * n_chars))

    def finish(self, *notes: str) -> PlotFigure:
        """Add the footnotes, and lay the figure out so that each row of charts has its height."""
        if self._has_escapes:
            notes += ("Characters that no installed font has are written as escapes.",)
        if footnote := self.wrap(" ".join(filter(None, notes)), self._text_width, NOTE):
            self.supxlabel(footnote, x=PADDING / self.get_figwidth(), ha="left", **NOTE)
        texts = self.findobj(Text)
        for text in texts:
            families = _font_families(text.get_text())
            text.set(family=families, parse_math=False, usetex=False)
            if "\n" in text.get_text():
                text.set_linespacing(1.3)
            if len(families) > 1:
                text.set_fontweight("normal")  # A fallback font may have no bold face.

        # Start too tall, see how much room the charts get, and remove the excess.
        engine = ConstrainedLayoutEngine(h_pad=PADDING, w_pad=PADDING, hspace=0, wspace=0)
        heights, n_breaks = self._row_heights, sum(text.get_text().count("\n") for text in texts)
        self.set_figheight(6 + sum(heights) + 2 * len(heights) + 0.2 * n_breaks)
        engine.execute(self)
        stretch = self.axes[0].bbox.height / self.dpi / heights[0]
        self.set_figheight(round(self.get_figheight() - (stretch - 1) * sum(heights), 2))
        engine.execute(self)
        for axes in self.axes:
            # The solver's last digits vary from run to run, and would change the bytes of an SVG file.
            axes.set_position(Bbox(axes.get_position().get_points().round(5)))
            axes.set_in_layout(True)
            _hide_overlapping_labels(axes.xaxis, gap=6)
            _hide_overlapping_labels(axes.yaxis, gap=0)
        return self

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """A notebook shows a plain Figure only once pyplot has been set up."""
        return picture_bytes(self, "png"), {"width": round(self.get_figwidth() * 96)}


def add_legend(
    parent: Axes | Figure, entries: Sequence[tuple[str, Style]], style: Style, **options: Any
) -> Legend:
    """Each entry is a label, and the properties of its line or marker."""
    handles = [Line2D([], [], **properties) for _, properties in entries]
    has_lines = any(handle.get_linestyle() != "None" for handle in handles)
    spacing: Style = {"handlelength": 2.2 if has_lines else 1, "handletextpad": 0.5, "columnspacing": 1.2}
    look: Style = {"frameon": False, "alignment": "left", "fontsize": style["size"], "labelcolor": INK}
    return parent.legend(handles, [label for label, _ in entries], **spacing | look | options)


def set_log_xaxis(axes: Axes, low: float, high: float, suffix: str = "") -> None:
    axes.set(xscale="log", xlim=(low, high))
    multiples = (1, 2, 5) if high < 100 * low else (1, 3) if high < 1000 * low else (1,)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=10))
    axes.xaxis.set_major_formatter("{x:,g}" + suffix)
    axes.minorticks_off()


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


def _hide_overlapping_labels(axis: Axis, gap: float) -> None:
    """Hide each major tick whose label is within `gap` pixels of a minor tick's or an earlier one's."""
    shown = [label.get_window_extent() for label in axis.get_minorticklabels()]
    for label, tick in zip(axis.get_majorticklabels(), axis.get_major_ticks(), strict=True):
        if label.get_window_extent().padded(gap).count_overlaps(shown):
            tick.set_visible(False)
            label.set_visible(False)
        else:
            shown.append(label.get_window_extent())
