"""Drawing rows and boxes on one feature (a strip) or two (a plane)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from boxopt.conditions import Condition, threshold_text
from boxopt.features import Flags, Floats
from boxopt.render import sheet as style
from boxopt.render.scales import Scale, Stretch, Tick
from boxopt.render.scene import Outcome, Scene
from boxopt.render.sheet import INK, MUTED, NORMAL, RULE, SMALL, Sheet, lettering, line_height, text_width

Rows = NDArray[np.intp]

_BOX_FILL = "#dcebf7"
_WIDEST_LEVEL = 1.3
_LANE_LABELS = 0.68
# Thinning needs a remark, which is not worth making for a few rows.
_THINNING_SLACK = 1.5
_MIN_OVERPLOTTED = 20
_DENSE_POINTS = 1000
_SHUFFLED_LAYERS = 5


@dataclass(frozen=True)
class MarkerStyle:
    """Shape and lightness tell the outcomes apart without their colours."""

    name: str
    marker: str
    colour: str
    area: float
    zorder: int
    max_drawn: int

    @property
    def is_dot(self) -> bool:
        return self.area < 10


MARKERS = {
    Outcome.CAUGHT: MarkerStyle("Positives caught", "o", style.BLUE, 20, 3, 1500),
    Outcome.MISSED: MarkerStyle("Missed", "X", style.CRIMSON, 36, 5, 1500),
    Outcome.FALSE_ALARM: MarkerStyle("False alarms", "^", style.AMBER, 24, 3, 5000),
    Outcome.TRUE_NEGATIVE: MarkerStyle("True negatives", "o", style.GREY, 5, 2, 10_000),
    Outcome.FLAGGED: MarkerStyle("Flagged", "D", "#5e3c99", 12, 3, 3000),
    Outcome.NOT_FLAGGED: MarkerStyle("Not flagged", "s", "#93a29a", 4, 2, 10_000),
}


@dataclass(frozen=True)
class Chart:
    """`rows` on one or two features, under the boxes at these positions."""

    features: tuple[int, ...]
    boxes: tuple[int, ...]
    rows: Flags
    remark: str = ""


class ChartDrawer:
    """Draws charts of one scene, and remembers what a reader must be told about them."""

    def __init__(self, scene: Scene, sheet: Sheet) -> None:
        self._scene, self._sheet = scene, sheet
        self._random = np.random.default_rng(0)
        self.has_hollow_marks = self.has_jitter = False

    def draw(self, chart: Chart, left: float, top: float, width: float, height: float) -> float:
        """Draw the chart and its remarks, and return where they end."""
        scales = [self._scale(feature, chart) for feature in chart.features]
        self.has_jitter |= any(scale.slots for scale in scales)
        drawn, thinning = self._sample(chart)
        if len(scales) == 2:
            bottom = self._plane(chart, scales, drawn, left, top, width, height)
        else:
            bottom = self._strip(chart, scales[0], drawn, left, top, width, height)
        for remark in filter(None, (chart.remark, thinning, self._overplotting_note(chart, scales))):
            bottom = self._sheet.write(remark, left, bottom, width, size=SMALL, colour=MUTED, most_lines=4)
        return bottom

    def _plane(
        self,
        chart: Chart,
        scales: list[Scale],
        rows: Rows,
        left: float,
        top: float,
        width: float,
        height: float,
    ) -> float:
        across, up = scales
        bottom = top + height
        title = up.title if up.feature.kind == "category" else f"↑ {up.title}"
        top = self._sheet.write(title, left, top, width, most_lines=2) + 0.04
        height = bottom - top
        ticks = self._fitting(up, height, is_upright=True)
        indent = 0.1 + max([0.3, *(text_width(tick.label, SMALL, bold=True) for tick in ticks)])
        axes = self._sheet.add_axes(left + indent, top, width - indent, height)
        _set_ticks(axes.yaxis, ticks)
        for divider in up.dividers():
            axes.axhline(divider, color=RULE, linewidth=0.5, zorder=1)
        x, y = (self._scene.columns[feature][rows] for feature in chart.features)
        # Side by side in a slot, so that the rare class does not paint over the common one.
        spread_x = self._jitter_by_class(rows) if up.is_continuous else self._random.random(len(rows))
        self._scatter(
            axes,
            chart,
            rows,
            across.place(x, spread_x),
            up.place(y, self._jitter_by_class(rows)),
            width * height,
        )
        for position in chart.boxes:
            sides = [
                scale.stretches(self._condition(position, at))
                for scale, at in zip(scales, chart.features, strict=True)
            ]
            _draw_box(axes, list(product(*sides)), position + 1 if len(chart.boxes) > 1 else None)
        return self._bottom_axis(axes, across, left + indent, top + height, width - indent)

    def _strip(
        self, chart: Chart, scale: Scale, rows: Rows, left: float, top: float, width: float, height: float
    ) -> float:
        is_labelled = self._scene.is_labelled
        indent = _LANE_LABELS if is_labelled.any() else 0.1
        axes = self._sheet.add_axes(left + indent, top, width - indent, height)
        lanes = [Tick(0.3, "negatives"), Tick(0.83, "positives")] if is_labelled.any() else []
        y = self._jitter_by_class(rows)
        if is_labelled.any() and not is_labelled.all():
            y = np.where(is_labelled[rows], 0.3 + 0.7 * y, 0.22 * y)
            lanes = [Tick(0.15, "no label"), Tick(0.5, "negatives"), Tick(0.86, "positives")]
        _set_ticks(axes.yaxis, lanes)
        axes.tick_params(axis="y", length=0)
        x = scale.place(self._scene.columns[chart.features[0]][rows], self._random.random(len(rows)))
        self._scatter(axes, chart, rows, x, 0.07 + 0.86 * y, width * height)
        for position in chart.boxes:
            stretches = scale.stretches(self._condition(position, chart.features[0]))
            number = position + 1 if len(chart.boxes) > 1 else None
            _draw_box(axes, [(stretch, Stretch()) for stretch in stretches], number)
        return self._bottom_axis(axes, scale, left + indent, top + height, width - indent)

    def _bottom_axis(self, axes: Axes, scale: Scale, left: float, top: float, width: float) -> float:
        axes.set(xlim=(0, 1), ylim=(0, 1))
        for divider in scale.dividers():
            axes.axvline(divider, color=RULE, linewidth=0.5, zorder=1)
        ticks = self._fitting(scale, width, is_upright=False)
        depth = line_height(SMALL)
        if not scale.is_continuous:
            room = width / len(ticks) - 0.04
            broken = [_broken(tick, room) for tick in ticks]
            if all(broken):
                ticks = [
                    replace(tick, label="\n".join(lines)) for tick, lines in zip(ticks, broken, strict=True)
                ]
                depth *= max(map(len, broken))
            else:
                axes.tick_params(axis="x", labelrotation=90)
                depth = 0.03 + max(text_width(tick.label, SMALL, bold=tick.is_in_rule) for tick in ticks)
        _set_ticks(axes.xaxis, ticks)
        top += 0.05 + depth
        title = self._sheet.drawable(scale.title if scale.feature.kind == "category" else f"{scale.title} →")
        indent = max(0, width - text_width(title, NORMAL) - 0.02)
        return self._sheet.write(title, left + indent, top, width, most_lines=2)

    def _fitting(self, scale: Scale, length: float, *, is_upright: bool) -> list[Tick]:
        """Every slot's tick, and as many of the line's as have room."""

        def half_extent(tick: Tick) -> float:
            size = (
                line_height(SMALL)
                if is_upright
                else text_width(tick.label, SMALL, bold=tick.is_in_rule) + 0.08
            )
            return size / 2 / length

        widest = max(_WIDEST_LEVEL, 0 if is_upright else length / max(1, len(scale.slots)) - 0.1)
        ticks = [
            Tick(
                tick.position,
                style.shortened(self._sheet.drawable(tick.label), widest, SMALL),
                tick.is_in_rule,
            )
            for tick in scale.slot_ticks()
        ]
        for tick in scale.line_ticks():
            reach = half_extent(tick)
            sticks_out = not is_upright and tick.position + reach > 1 + style.MARGIN / length
            if not sticks_out and all(
                abs(tick.position - each.position) >= reach + half_extent(each) for each in ticks
            ):
                ticks.append(tick)
        return ticks

    def _scatter(self, axes: Axes, chart: Chart, rows: Rows, x: Floats, y: Floats, room: float) -> None:
        outcomes = self._scene.outcomes[rows]
        is_elsewhere = self._flagged_elsewhere(chart)[rows]
        self.has_hollow_marks |= bool(is_elsewhere.any())
        n_large = np.count_nonzero(
            np.isin(outcomes, [each for each, mark in MARKERS.items() if not mark.is_dot])
        )
        shrink = float(np.clip(np.sqrt(25 * room / max(1, int(n_large))), 0.35, 1.2))
        # Catches and false alarms take turns on top: either one always there would skew the look of a box.
        takes_turns = np.isin(outcomes, (Outcome.CAUGHT, Outcome.FALSE_ALARM)) & ~is_elsewhere
        turns = np.where(takes_turns, self._random.integers(_SHUFFLED_LAYERS, size=len(rows)), 0)
        for turn, outcome, is_hollow in product(range(_SHUFFLED_LAYERS), reversed(MARKERS), (True, False)):
            chosen = (outcomes == outcome) & (is_elsewhere == is_hollow) & (turns == turn)
            if chosen.any():
                look = _scatter_style(
                    MARKERS[outcome], shrink, is_hollow, is_dense=int(chosen.sum()) > _DENSE_POINTS
                )
                axes.scatter(x[chosen], y[chosen], **look)

    def _flagged_elsewhere(self, chart: Chart) -> Flags:
        inside = self._scene.inside
        return np.asarray(inside.any(axis=0) & ~inside[list(chart.boxes)].any(axis=0))

    def _sample(self, chart: Chart) -> tuple[Rows, str]:
        is_elsewhere = self._flagged_elsewhere(chart)
        parts, thinned = [], []
        for (outcome, mark), is_hollow in product(MARKERS.items(), (False, True)):
            rows = np.flatnonzero(
                chart.rows & (self._scene.outcomes == outcome) & (is_elsewhere == is_hollow)
            )
            if len(rows) > mark.max_drawn * _THINNING_SLACK:
                name = mark.name.lower() + (" of other boxes" if is_hollow else "")
                thinned.append(f"{mark.max_drawn:,} of {len(rows):,} {name}")
                rows = self._random.choice(rows, mark.max_drawn, replace=False)
            parts.append(rows)
        return np.concatenate(parts), f"Thinned at random to {'; '.join(thinned)}." if thinned else ""

    def _overplotting_note(self, chart: Chart, scales: list[Scale]) -> str:
        """Many rows on one spot look like one row, so they are pointed out."""
        if not all(scale.is_continuous for scale in scales):
            return ""
        values = pd.DataFrame({at: self._scene.columns[at][chart.rows] for at in chart.features})
        counts = values[np.isfinite(values).all(axis=1)].value_counts()
        if counts.empty or counts.iloc[0] < max(_MIN_OVERPLOTTED, len(values) / 5):
            return ""
        where = " and ".join(
            f"{scale.feature.name} is {threshold_text(scale.feature, float(value))}"
            for scale, value in zip(scales, counts.index[0], strict=True)
        )
        return f"{counts.iloc[0]:,} rows are piled where {where}."

    def _jitter_by_class(self, rows: Rows) -> Floats:
        """Random shares, with the positives above the negatives."""
        shares = self._random.random(len(rows))
        by_class = np.where(self._scene.is_positive[rows], 0.72 + 0.28 * shares, 0.6 * shares)
        return np.where(self._scene.is_labelled[rows], by_class, shares)

    def _condition(self, box: int, feature: int) -> Condition | None:
        return next((each for each in self._scene.boxes.boxes[box] if each.feature == feature), None)

    def _scale(self, feature: int, chart: Chart) -> Scale:
        conditions = [each for box in chart.boxes if (each := self._condition(box, feature))]
        return Scale(
            self._scene.boxes.features[feature], self._scene.columns[feature][chart.rows], conditions
        )


def _scatter_style(mark: MarkerStyle, shrink: float, is_hollow: bool, *, is_dense: bool) -> dict[str, Any]:
    look = {"marker": mark.marker, "rasterized": is_dense, "label": mark.name, "zorder": mark.zorder}
    if is_hollow:
        # Other boxes' false alarms lie under the true negatives, which they would otherwise hide.
        zorder = 1.5 if mark is MARKERS[Outcome.FALSE_ALARM] else 2.5
        edge = {"facecolors": "none", "edgecolors": mark.colour, "linewidths": 0.5, "alpha": 0.6}
        return look | edge | {"s": mark.area * shrink * 0.6, "zorder": zorder}
    if mark.is_dot:
        area, alpha = (mark.area * 0.7, 0.55) if is_dense else (mark.area * 1.8, 1)
        return look | {"s": area, "alpha": alpha, "facecolors": mark.colour, "linewidths": 0}
    edge = {"edgecolors": "white", "linewidths": 0.3 * shrink}
    return look | edge | {"s": mark.area * shrink, "facecolors": mark.colour}


def _broken(tick: Tick, room: float) -> list[str]:
    """The label on up to three lines, broken between words; nothing if it cannot fit so."""
    lines = style.wrapped(tick.label, room, SMALL, bold=tick.is_in_rule, most_lines=3)
    return lines if " ".join(lines) == tick.label else []


def _set_ticks(axis: Axis, ticks: Sequence[Tick]) -> None:
    axis.set_ticks([tick.position for tick in ticks], [tick.label for tick in ticks])
    for tick, label in zip(ticks, axis.get_ticklabels(), strict=True):
        label.set(**lettering(tick.label, SMALL, INK if tick.is_in_rule else MUTED, bold=tick.is_in_rule))


def _draw_box(axes: Axes, parts: Sequence[tuple[Stretch, ...]], number: int | None) -> None:
    """A face is a line. An open side has none: the shading just runs to the edge."""
    for x, y in parts:
        size = (x.end - x.start, y.end - y.start)
        axes.add_patch(Rectangle((x.start, y.start), *size, facecolor=_BOX_FILL, linewidth=0, zorder=0.5))
        faces = [
            ((x.start, x.start), (y.start, y.end), x.has_start_face),
            ((x.end, x.end), (y.start, y.end), x.has_end_face),
            ((x.start, x.end), (y.start, y.start), y.has_start_face),
            ((x.start, x.end), (y.end, y.end), y.has_end_face),
        ]
        for xs, ys, is_closed in faces:
            if is_closed:
                axes.plot(xs, ys, color=INK, linewidth=1.1, zorder=4.5, solid_capstyle="projecting")
    if parts and number is not None:
        x, y = parts[0]
        corner = [x.start, y.end]
        while any(np.allclose(text.xy, corner, atol=0.04) for text in axes.texts):  # type: ignore[attr-defined]
            corner[1] -= 0.08
        axes.annotate(
            str(number),
            (corner[0], corner[1]),
            (3.5, -3.5),
            textcoords="offset points",
            va="top",
            bbox={"boxstyle": "square,pad=0.3", "facecolor": INK, "linewidth": 0},
            zorder=6,
            **lettering("", SMALL, "white", bold=True),
        )
