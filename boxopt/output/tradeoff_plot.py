"""Recall against precision, or accuracy against size, for choosing among models."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

from boxopt.output.figure import BLUE, BODY, INK, MUTED, PlotFigure
from boxopt.runtime import text as numbers

if TYPE_CHECKING:
    from boxopt.tradeoff import TradeoffPoint

_MAX_DESCRIBED = 14
_ANGLES = (0, 180, 45, 225, 90, 270, 135, 315, 20, 200, 160, 340)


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
    figure = PlotFigure(7.0, [4.2])
    figure.add_title("Recall against precision")
    axes = figure.add_chart(grid=True)
    axes.set(xlim=(-0.04, 1.07), ylim=(-0.04, 1.07))
    axes.set_title(figure.wrap(caption, 6), loc="left", size=9, color=MUTED)
    axes.set_xlabel("Recall: the share of positives caught", **BODY)
    axes.set_ylabel("Precision: the share of flagged rows that are positive", **BODY)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    drawn = [(p, (p.recall, p.precision)) for p in points if p.recall is not None and p.precision is not None]
    max_conditions = max([8, *(point.n_conditions for point, _ in drawn)])
    labels = []
    for point, xy in drawn:
        diameter = math.sqrt(25 + 200 * point.n_conditions / max_conditions)
        axes.plot(*xy, "o", ms=diameter, color=BLUE, mec="white", mew=0.8, alpha=0.85)
        size = f"  {numbers.counted(point.n_boxes, 'box', 'boxes')}, {point.n_conditions} cond."
        text = f"#{point.number}{size if len(drawn) <= _MAX_DESCRIBED else ''}"
        leader = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.6, "shrinkA": 0, "shrinkB": diameter / 2}
        frame = {"boxstyle": "square,pad=0.1", "facecolor": "none", "linewidth": 0}
        label = axes.annotate(text, xy, (0, 0), textcoords="offset points", arrowprops=leader, bbox=frame)
        label.set(size=8, color=INK, ha="center", va="center", in_layout=False)
        labels.append(label)
    absent = ", ".join(f"#{each.number}" for each in points if None in (each.recall, each.precision))
    figure.finish(
        "#N is the model's row in the table. A larger dot has more conditions.",
        absent and f"Not drawn, since flagging nothing has no precision: {absent}.",
    )
    _place_labels(axes, labels, 72 / figure.dpi)
    return figure


def size_figure(points: Sequence[TradeoffPoint], caption: str = "") -> Figure:
    figure = PlotFigure(7.0, [4.2])
    figure.add_title("Accuracy against size")
    axes = figure.add_chart(grid=True)
    axes.set_title(figure.wrap(caption, 6), loc="left", size=9, color=MUTED)
    axes.set_xlabel("Conditions", **BODY)
    axes.set_ylabel("Balanced accuracy", **BODY)
    axes.yaxis.set_major_formatter("{x:.1%}")
    places = [(point.n_conditions, point.score.balanced_accuracy or 0.0) for point in points]
    axes.set_xticks([size for size, _ in places])
    axes.margins(0.1)
    axes.plot(*np.transpose(places), color=BLUE, linewidth=1)
    for point, xy in zip(points, places, strict=True):
        axes.plot(*xy, "o", ms=8, color=BLUE, mfc=BLUE if point.proved else "white")
        axes.annotate(f"#{point.number}", xy, (0, 8), textcoords="offset points", size=8, ha="center")
    figure.finish("#N is the model's row in the table. A filled dot is proved to be the best of its size.")
    return figure


def _place_labels(axes: Axes, labels: Sequence[Annotation], points_per_pixel: float) -> None:
    """Move each label to the nearest free place. Matplotlib has nothing that keeps labels apart."""
    dots = [line.get_window_extent() for line in axes.lines]
    taken = list(dots)
    for label, dot in zip(labels, dots, strict=True):
        places = [
            place
            for place in _places_around(dot, Text.get_window_extent(label).padded(2))
            if all(axes.bbox.contains(*corner) for corner in place.get_points())
        ]
        place = next((each for each in places if not each.count_overlaps(taken)), places[0])
        taken.append(place)
        label.xyann = (place.get_points() - dot.get_points()).mean(axis=0) * points_per_pixel


def _places_around(dot: Bbox, label: Bbox) -> Iterator[Bbox]:
    """Rectangles of the label's size, in pixels, nearest to the dot first."""
    centre, half = dot.get_points().mean(axis=0), np.array(label.size) / 2
    for gap, angle in product(range(1, 400, 10), np.radians(_ANGLES)):
        direction = np.array([np.cos(angle), np.sin(angle)]).round(9)
        middle = centre + direction * (dot.width / 2 + gap) + np.sign(direction) * half
        yield Bbox([middle - half, middle + half])
