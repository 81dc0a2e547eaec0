"""A report's plots."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle, takewhile
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from PIL import Image

from boxopt.experiments.report.document import Picture
from boxopt.render.sheet import (
    AMBER,
    BLUE,
    CRIMSON,
    INK,
    LARGE,
    MARGIN,
    MUTED,
    NORMAL,
    SMALL,
    Sheet,
    lettering,
    line_height,
    picture_bytes,
    text_width,
)

_WIDTH, _INDENT, _GUTTER = 8.0, 0.42, 0.2
_ROOM = _WIDTH - 2 * MARGIN
_FAINT = "#e2e6ea"
_COLOURS = (BLUE, CRIMSON, AMBER, "#1a9970", "#7a4fb5", INK, "#4fb3d9")
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1.2)))
_MARKERS = "os^DvP"
_MAX_LINES, _PANELS_ACROSS = 6, 3
_PALETTE_SIZE = 256


def profiles(ratios: pd.DataFrame, facets: Mapping[Any, str], measure: str, caption: str) -> Picture:
    """`ratios` has a column for each competitor. If they are many, those of one facet share a panel."""
    title = f"Performance profile: {measure}"
    panels = _panels(list(ratios.columns), facets)
    sheet, top = _sheet(title, caption + " Grey lines are the other panels'." * (len(panels) > 1))
    finite = ratios.to_numpy()[np.isfinite(ratios.to_numpy())]
    end = max(2.0, float(finite.max())) ** 1.06
    across = min(len(panels), 2 if len(panels) == 4 else _PANELS_ACROSS)
    width, height = (_ROOM + _GUTTER) / across - _GUTTER, {1: 3.0, 2: 2.1}.get(across, 1.45)
    curves = {name: _steps(ratios[name].dropna().to_numpy(), end) for name in ratios}
    looks_by_name = _line_looks(panels)
    for first in range(0, len(panels), across):
        row = {MARGIN + at * (width + _GUTTER): names for at, names in enumerate(panels[first:][:across])}
        shared = {left: _shared_start(names) for left, names in row.items()}
        top = 0.05 + max(
            sheet.write(text.rstrip(", "), left, top, width, size=SMALL, bold=True, most_lines=3)
            if text
            else top
            for left, text in shared.items()
        )
        bottoms = []
        for left, names in row.items():
            axes = sheet.add_axes(left + _INDENT, top, width - _INDENT, height)
            _log_axis(axes, 1 / end**0.02, end, most_ticks=10 if across == 1 else 5, suffix="×")
            _ticks(axes.yaxis, [0, 0.25, 0.5, 0.75, 1], ["0%", "", "50%", "", "100%"])
            axes.set_ylim(-0.03, 1.03)
            for name in (name for name in curves if name not in names):
                axes.plot(*curves[name], drawstyle="steps-post", color=_FAINT, linewidth=0.8)
            looks = {}
            for name in names:
                look = looks_by_name[name]
                axes.plot(*curves[name], drawstyle="steps-post", **look)
                label, n_runs = name.removeprefix(shared[left]), ratios[name].count()
                looks[label if n_runs == len(ratios) else f"{label} ({n_runs}/{len(ratios)} runs)"] = look
            bottoms.append(_legend(sheet, looks, left + 0.1, top + height + 0.24, width - 0.1))
        top = max(bottoms) + 0.18
    return _picture(sheet, top - 0.18, f"profile {measure}", title)


def accuracy_by_size(accuracy: pd.DataFrame, conditions: pd.DataFrame, section: str) -> Picture:
    """Both have a row for each data set, and a column for each competitor."""
    title = "Balanced accuracy against conditions"
    caption = "Large marks are means over the data sets, and small ones are data sets. Up and left is better."
    sheet, top = _sheet(title, caption)
    axes = sheet.add_axes(MARGIN + _INDENT, top, 5.0, 3.4)
    # A model may have no conditions, so the axis is linear below 1.
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    end = max(2.0, conditions.to_numpy().max()) * 1.2
    marks = [0, *_round_numbers(1, end, 10)]
    _ticks(axes.xaxis, marks, [f"{mark:,g}" for mark in marks])
    axes.minorticks_off()
    axes.set_xlim(-0.15 if conditions.to_numpy().min() < 1 else 0.85, end)
    looks = {}
    for name, colour, marker in zip(accuracy, cycle(_COLOURS), cycle(_MARKERS)):
        look: dict[str, Any] = {"color": colour, "marker": marker, "linestyle": "none"}
        axes.plot(conditions[name], accuracy[name], markersize=3.5, markeredgewidth=0, alpha=0.4, **look)
        mean = conditions[name].mean(), accuracy[name].mean()
        axes.plot(*mean, markersize=9, markeredgecolor="white", zorder=3, **look)
        looks[str(name)] = look
    low, high = axes.get_ylim()
    levels = [float(level) for level in axes.get_yticks() if low <= level <= min(high, 1)]
    _ticks(axes.yaxis, levels, [f"{level:.3g}" for level in levels])
    left = MARGIN + _INDENT + 5.15
    bottom = max(
        _legend(sheet, looks, left, top, _WIDTH - MARGIN - left),
        _x_title(sheet, "Conditions", 5.0, top + 3.4),
    )
    return _picture(sheet, bottom, f"{section} size", title)


def rank_by_imbalance(
    ratios: pd.Series, ranks: pd.Series, n_competitors: int, title: str, caption: str, section: str
) -> Picture:
    sheet, top = _sheet(title, caption)
    axes = sheet.add_axes(MARGIN + _INDENT, top, _ROOM - _INDENT, 2.6)
    _log_axis(axes, ratios.min() / 1.5, ratios.max() * 1.5, most_ticks=10)
    places = range(1, n_competitors + 1, math.ceil(n_competitors / 12))
    _ticks(axes.yaxis, places, [str(place) for place in places])
    axes.set_ylim(n_competitors + 0.5, 0.5)
    axes.scatter(ratios, ranks, s=36, color=BLUE, edgecolors="white", linewidths=0.6, zorder=3)
    bottom = _x_title(sheet, "Negatives per positive", _ROOM - _INDENT, top + 2.6)
    return _picture(sheet, bottom, f"{section} ranks", title)


def _panels(names: list[str], facets: Mapping[Any, str]) -> list[list[str]]:
    if len(names) <= _MAX_LINES:
        return [names]
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(facets[name], []).append(name)
    sizeable = [group for group in groups.values() if len(group) > 1]
    singles = [group[0] for group in groups.values() if len(group) == 1]
    return [
        part.tolist()
        for group in filter(None, [*sizeable, singles])
        for part in np.array_split(np.array(group, dtype=object), math.ceil(len(group) / _MAX_LINES))
    ]


def _line_looks(panels: list[list[str]]) -> dict[str, dict[str, Any]]:
    """A legend's label has the same look in every panel, while there are colours enough."""
    labels = {name: name.removeprefix(_shared_start(names)) for names in panels for name in names}
    distinct = list(dict.fromkeys(labels.values()))
    looks = {}
    for names in panels:
        for place, name in enumerate(names):
            at = distinct.index(labels[name]) if len(distinct) <= len(_COLOURS) else place
            looks[name] = {"color": _COLOURS[at], "linestyle": _DASHES[at % len(_DASHES)], "linewidth": 1.6}
    return looks


def _shared_start(names: Sequence[str]) -> str:
    """The leading settings that all the names have, with the comma after them."""
    settings = zip(*(name.split(", ")[:-1] for name in names), strict=False)
    return "".join(f"{each[0]}, " for each in takewhile(lambda each: len(set(each)) == 1, settings))


def _steps(ratios: np.ndarray, end: float) -> tuple[np.ndarray, np.ndarray]:
    factors = np.unique([1, *ratios[np.isfinite(ratios)], end])
    return factors, np.searchsorted(np.sort(ratios), factors, side="right") / max(1, len(ratios))


def _sheet(title: str, caption: str) -> tuple[Sheet, float]:
    sheet = Sheet(_WIDTH)
    top = sheet.write(title, MARGIN, MARGIN * 0.7, _ROOM, size=LARGE, bold=True, most_lines=2)
    return sheet, sheet.write(caption, MARGIN, top, _ROOM, size=SMALL, colour=MUTED) + 0.14


def _round_numbers(low: float, high: float, most: int) -> list[float]:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        marks = [
            step * 10.0**power for power in powers for step in steps if low <= step * 10.0**power <= high
        ]
        if len(marks) <= most:
            break
    return marks


def _log_axis(axes: Axes, low: float, high: float, *, most_ticks: int, suffix: str = "") -> None:
    axes.set_xscale("log")
    marks = _round_numbers(low, high, most_ticks)
    _ticks(axes.xaxis, marks, [f"{mark:,g}{suffix}" for mark in marks])
    axes.minorticks_off()
    axes.set_xlim(low, high)


def _ticks(axis: Axis, positions: Sequence[float], labels: Sequence[str]) -> None:
    axis.set_ticks(positions, labels, **lettering("", SMALL, MUTED))
    axis.grid(color="#f0f2f4", linewidth=0.6)


def _x_title(sheet: Sheet, title: str, width: float, axes_bottom: float) -> float:
    left = MARGIN + _INDENT + width - text_width(f"{title} →", NORMAL)
    return sheet.write(f"{title} →", left, axes_bottom + 0.22, width)


def _legend(
    sheet: Sheet, looks: Mapping[str, dict[str, Any]], left: float, top: float, width: float
) -> float:
    for label, look in looks.items():
        middle = -top - line_height(SMALL) / 2
        xs = [left + 0.12] if "marker" in look else [left, left + 0.26]
        sheet.figure.add_artist(Line2D(xs, [middle] * len(xs), transform=sheet.from_top, **look))
        top = sheet.write(sheet.drawable(label), left + 0.32, top, width - 0.32, size=SMALL, most_lines=3)
    return top


def _picture(sheet: Sheet, bottom: float, name: str, description: str) -> Picture:
    """With a palette the file is half the size, which matters where reports are committed."""
    with Image.open(io.BytesIO(picture_bytes(sheet.finish(bottom), "png"))) as image:
        reduced = image.convert("RGB").quantize(_PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)
    file = io.BytesIO()
    reduced.save(file, "png")
    return Picture(name, description, file.getvalue())
