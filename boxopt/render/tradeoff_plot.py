"""Recall against precision, for choosing among models."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxopt.display import numbers
from boxopt.render.sheet import BLUE, LARGE, MARGIN, MUTED, NORMAL, SMALL, Sheet, lettering, text_width

_WIDTH, _HEIGHT, _INDENT = 6.2, 4.2, 0.45
_LOW, _HIGH = -0.04, 1.07
_LABEL_HEIGHT = 0.15

Area = tuple[float, float, float, float]
"""Centre, then half the width and half the height, in inches."""


class Point(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def recall(self) -> float | None: ...
    @property
    def precision(self) -> float | None: ...
    @property
    def n_conditions(self) -> int: ...
    @property
    def n_boxes(self) -> int: ...


def tradeoff_figure(points: Sequence[Point], caption: str = "") -> Figure:
    """`caption` says whether the figures are from training or held-out rows."""
    room = _INDENT + _WIDTH
    sheet = Sheet(room + 2 * MARGIN)
    top = sheet.write("Recall against precision", MARGIN, MARGIN * 0.7, room, size=LARGE, bold=True)
    if caption:
        top = sheet.write(caption, MARGIN, top, room, colour=MUTED)
    top = sheet.write("↑ Precision: the share of flagged rows that are positive", MARGIN, top + 0.12, room)
    axes = sheet.add_axes(MARGIN + _INDENT, top + 0.04, _WIDTH, _HEIGHT)
    shares = [step / 5 for step in range(6)]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(shares, [f"{share:.0%}" for share in shares], **lettering("", SMALL, MUTED))
    axes.set(xlim=(_LOW, _HIGH), ylim=(_LOW, _HIGH), axisbelow=True)
    axes.grid(color="#e8ebee", linewidth=0.6)
    _draw_points(axes, [point for point in points if _spot(point)])
    title = "Recall: the share of positives caught →"
    top = sheet.write(title, MARGIN + room - text_width(title, NORMAL), top + _HEIGHT + 0.27, room)
    notes = ["#N is the model's row in the table. A larger dot has more conditions."]
    if absent := [f"#{point.number}" for point in points if not _spot(point)]:
        notes.append(f"Not drawn, since flagging nothing has no precision: {', '.join(absent)}.")
    return sheet.finish(sheet.write(" ".join(notes), MARGIN, top + 0.06, room, size=SMALL, colour=MUTED))


def _spot(point: Point) -> tuple[float, float] | None:
    return None if point.recall is None or point.precision is None else (point.recall, point.precision)


def _draw_points(axes: Axes, points: Sequence[Point]) -> None:
    spots = [spot for point in points if (spot := _spot(point))]
    most = max([8, *(point.n_conditions for point in points)])
    sizes = [25 + 200 * point.n_conditions / most for point in points]
    x, y = [spot[0] for spot in spots], [spot[1] for spot in spots]
    axes.scatter(x, y, s=sizes, color=BLUE, edgecolors="white", linewidths=0.8, alpha=0.85, zorder=3)
    dots: list[Area] = [
        (_inches(across, _WIDTH), _inches(up, _HEIGHT), math.sqrt(size) / 144, math.sqrt(size) / 144)
        for (across, up), size in zip(spots, sizes, strict=True)
    ]
    taken = list(dots)
    for point, spot, dot in zip(points, spots, dots, strict=True):
        size = f"{numbers.counted(point.n_boxes, 'box', 'boxes')}, {point.n_conditions} cond."
        label = f"#{point.number}  {size}" if len(points) <= 14 else f"#{point.number}"
        places = list(_places_around(dot, text_width(label, SMALL) / 2 + 0.04))
        place = next((each for each in places if not any(_overlap(each, area) for area in taken)), places[0])
        taken.append(place)
        is_beside = abs(place[1] - dot[1]) < 0.01 and abs(place[0] - dot[0]) < place[2] + dot[2] + 0.05
        leader = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.6, "shrinkA": 0, "shrinkB": dot[2] * 72}
        axes.annotate(
            label,
            spot,
            ((place[0] - dot[0]) * 72, (place[1] - dot[1]) * 72),
            textcoords="offset points",
            ha="center",
            va="center",
            bbox={"boxstyle": "square,pad=0.1", "facecolor": "none", "linewidth": 0},
            arrowprops=None if is_beside else leader,
            **lettering(label, SMALL),
        )


def _inches(share: float, length: float) -> float:
    return (share - _LOW) / (_HIGH - _LOW) * length


def _places_around(dot: Area, half_width: float) -> Iterator[Area]:
    """Within the axes, nearest first."""
    half_height = _LABEL_HEIGHT / 2
    for ring in range(40):
        for degrees in (0, 180, 45, 225, 90, 270, 135, 315, 20, 200, 160, 340):
            across, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            reach = dot[2] + 0.01 + 0.1 * ring
            x = dot[0] + across * reach + (math.copysign(half_width, across) if abs(across) > 0.1 else 0)
            y = dot[1] + up * reach + (math.copysign(half_height, up) if abs(up) > 0.1 else 0)
            if half_width <= x <= _WIDTH - half_width and half_height <= y <= _HEIGHT - half_height:
                yield x, y, half_width, half_height


def _overlap(one: Area, other: Area) -> bool:
    return abs(one[0] - other[0]) < one[2] + other[2] and abs(one[1] - other[1]) < one[3] + other[3]
