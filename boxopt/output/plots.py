"""Figures of the boxes over the data, and of the models of a sweep.

Projecting a box of three features on two would put rows inside it that it does not hold. So each chart
shows only the rows that meet the conditions that it leaves out: a mark is in the shading if, and only if,
its row is in the box.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import Bbox

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, describe_box
from boxopt.errors import InputError
from boxopt.features import Flags
from boxopt.output.charts import FLAGGED, MARKERS, MISSED, Chart, ChartDrawer, Marker, Scene
from boxopt.output.figure import BLUE, BODY, BOLD, INK, MUTED, NOTE, PlotFigure, Style, text_width
from boxopt.output.wording import rules_heading, training_title
from boxopt.runtime import text as numbers

if TYPE_CHECKING:
    from boxopt.tradeoff import TradeoffPoint
    from boxopt.validation.figures import TierPerformance


_MAX_PANELS = 12
_MAX_STRIPS = 8
_MAX_RULE_LINES = 14
# In inches.
_PANEL_WIDTH, _SINGLE_PANEL_WIDTH, _GAP = 3.7, 6.8, 0.4
_STRIP_HEIGHT, _SINGLE_STRIP_HEIGHT = 0.55, 2.0


class Panel(NamedTuple):
    """The charts of one or more boxes: a main chart, then a strip for each condition that it leaves out."""

    boxes: tuple[int, ...]
    charts: tuple[Chart, ...]


def plot(boxes: Boxes, X: Any, y: Any = None) -> Figure:
    """Draw the boxes over the rows of `X`, on the features that the rules use.

    The figure is not registered with pyplot. Save it with ``savefig``, or leave it last in a notebook cell.

    Parameters
    ----------
    boxes : Boxes
        Such as ``result.boxes``, or an estimator's ``boxes_``.
    X : DataFrame or array of shape (n_rows, n_features)
        As for `Boxes.predict`.
    y : array of shape (n_rows,), optional
        The labels, to mark positives caught, misses and false alarms. Some may be missing.

    Examples
    --------
    >>> import pandas as pd
    >>> from boxopt import Interval, Problem, plot
    >>> X, y = pd.DataFrame({"torque": [40, 50, 70]}), ["ok", "ok", "fault"]
    >>> boxes = Problem(X, y).make_boxes([[Interval(0, lower=65)]])
    >>> figure = plot(boxes, X, y)
    >>> figure.axes[0].get_xlabel()
    'torque'
    >>> figure.savefig("rules.png")
    """
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"plot needs Boxes, such as result.boxes or an estimator's boxes_, not {type(boxes).__name__}"
        )
    return scene_figure(Scene.from_table(boxes, X, y))


def scene_figure(scene: Scene) -> Figure:
    panels = plan_panels(scene)
    n_columns = 2 if len(panels) == 4 else min(3, len(panels))
    width = _SINGLE_PANEL_WIDTH if n_columns == 1 else _PANEL_WIDTH
    figure, notes = _draw_panels(scene, panels, n_columns, width)
    legend = {text: _legend_style(marker) for text, marker in legend_entries(scene).items()}
    figure.add_title(rules_heading(scene.boxes), legend)
    return figure.finish(*scene_notes(scene, panels), *notes)


def panel_figure(scene: Scene, panel: Panel) -> Figure:
    """One panel with no legend, narrow enough to read on a phone."""
    figure, notes = _draw_panels(scene, [panel], 1, _PANEL_WIDTH)
    return figure.finish(*notes)


def plan_panels(scene: Scene) -> list[Panel]:
    if len(scene.columns) > 2:
        return [_box_panel(scene, position) for position in range(min(scene.boxes.n_boxes, _MAX_PANELS))]
    boxes = tuple(range(scene.boxes.n_boxes))
    if not scene.columns:
        return [Panel(boxes, ())]
    remark = "No rule names a feature, so the first in the table are shown." * (not scene.boxes.used_features)
    return [Panel(boxes, (Chart(_axis_order(scene, list(scene.columns)), boxes, scene.weights > 0, remark),))]


def legend_entries(scene: Scene) -> dict[str, Marker]:
    """Counts cover every row, drawn or not."""
    totals, has_labels, entries = scene.totals(), scene.is_labelled.any(), {}
    for outcome, marker in enumerate(MARKERS):
        needs_label = outcome < FLAGGED
        if totals[outcome] or needs_label == has_labels:
            name = marker.name + (", no label" if has_labels and not needs_label else "")
            entries[f"{name}: {numbers.count(totals[outcome])}"] = marker
    return entries


def scene_notes(scene: Scene, panels: Sequence[Panel]) -> list[str]:
    notes = ["Counts are sums of row weights; a mark is one row."] if (scene.weights != 1).any() else []
    if len(scene.columns) > 2 and scene.boxes.n_boxes > _MAX_PANELS:
        notes.append(f"Only the first {_MAX_PANELS} of the {scene.boxes.n_boxes} boxes are drawn.")
    charts = [chart.rows for panel in panels for chart in panel.charts]
    if charts and (hidden := scene.totals(~np.any(charts, axis=0))[MISSED]):
        notes.append(f"Too far from every box to be in a chart: {numbers.counted(hidden, 'miss', 'misses')}.")
    return notes


def box_summary(scene: Scene, position: int) -> str:
    caught, _, alarms, _, flagged, _ = scene.totals(scene.inside[position])
    if not scene.is_labelled.any():
        return f"flags {numbers.counted(flagged, 'row')}"
    return f"{numbers.count(caught)} caught, {numbers.counted(alarms, 'false alarm')}"


def _box_panel(scene: Scene, position: int) -> Panel:
    box, features = scene.boxes.boxes[position], scene.boxes.features
    if not box:
        return Panel((position,), ())
    fails = {each: ~each.holds(features[each.feature], scene.columns[each.feature]) for each in box}
    n_failed = sum((failed.astype(np.int32) for failed in fails.values()), np.zeros(scene.n_rows, np.int32))

    def passing_all_but(shown: Sequence[Condition]) -> Flags:
        return (n_failed == sum(fails[each].astype(np.int32) for each in shown)) & (scene.weights > 0)

    # The conditions that alone keep out the most rows say the most about the box.
    ranked = sorted(box, key=lambda each: -np.count_nonzero(fails[each] & (n_failed == 1)))
    main, rest = ranked[:2], ranked[2:]
    rows, remark = passing_all_but(main), ""
    if rest:
        others = rest[0].describe(features[rest[0].feature])
        which = f"where {others}" if len(rest) == 1 else f"that meet the other {len(rest)} conditions"
        remark = f"Only the {numbers.counted(int(rows.sum()), 'row')} {which}."
    charts = [Chart(_axis_order(scene, [each.feature for each in main]), (position,), rows, remark)]
    charts += [Chart((each.feature,), (position,), passing_all_but([each])) for each in rest[:_MAX_STRIPS]]
    if rest:
        remark = "A strip has only the rows that meet the box's other conditions."
        if len(rest) > _MAX_STRIPS:
            remark += f" The {len(rest) - _MAX_STRIPS} that keep out the fewest rows have no strip."
        charts[-1] = charts[-1]._replace(remark=remark)
    return Panel((position,), tuple(charts))


def _axis_order(scene: Scene, features: list[int]) -> tuple[int, ...]:
    """Levels read best down the side, and dates along the bottom."""
    order = {"date": 0, "number": 1, "category": 2}
    return tuple(sorted(features, key=lambda index: (order[scene.boxes.features[index].kind], index)))


def _legend_style(marker: Marker) -> Style:
    size = 1.45 * math.sqrt(marker.area + 2)
    return {"marker": marker.symbol, "color": marker.colour, "ms": size, "mew": 0, "linestyle": "none"}


def _draw_panels(
    scene: Scene, panels: Sequence[Panel], n_columns: int, width: float
) -> tuple[PlotFigure, list[str]]:
    """The unfinished figure, and the footnotes that its charts need."""
    heights, first_rows = list[float](), []
    for first in range(0, len(panels), n_columns):
        row = panels[first : first + n_columns]
        first_rows.append(len(heights))
        heights.append(max(_main_height(panel, width) for panel in row))
        heights += [_STRIP_HEIGHT] * (max(len(panel.charts) for panel in row) - 1)
    figure = PlotFigure(n_columns * (width + _GAP), heights, n_columns)
    drawer = ChartDrawer(scene, figure)
    for index, panel in enumerate(panels):
        row_index, column = first_rows[index // n_columns], index % n_columns
        main = figure.add_chart(row_index, column)
        _add_heading(figure, main, scene, panel, width)
        if not panel.charts:
            main.set(xticks=[], yticks=[], frame_on=False)
        for offset, chart in enumerate(panel.charts):
            axes = figure.add_chart(row_index + offset, column) if offset else main
            remarks = drawer.draw(axes, chart, width, heights[row_index + offset])
            text = "\n".join(figure.wrap(remark, width, NOTE, max_lines=4) for remark in remarks if remark)
            corner = (axes.yaxis.label, axes.xaxis.label)
            axes.annotate(text, (0, 0), (0, -3), corner, "offset points", va="top", **NOTE)
    figure.align_ylabels()
    notes = ["Hollow marks are rows that another box flags."] * drawer.has_hollow_marks
    return figure, notes + ["Rows that share a labelled value are spread out to be seen."] * drawer.has_jitter


def _main_height(panel: Panel, width: float) -> float:
    if not panel.charts:
        return _STRIP_HEIGHT
    is_wide_strip = len(panel.charts[0].features) == 1 and width > _PANEL_WIDTH
    return _SINGLE_STRIP_HEIGHT if is_wide_strip else min(4.2, 0.75 * width)


def _add_heading(figure: PlotFigure, axes: Axes, scene: Scene, panel: Panel, width: float) -> None:
    """Stack the paragraphs above the chart, flush with its y label. An axes title has only one style."""
    paragraphs = []
    for position in panel.boxes[:_MAX_PANELS]:
        rule = [figure.wrap(line, width, max_lines=3) for line in _rule_lines(scene.boxes, position, width)]
        tier = f" (tier {tiers.of_box[position]})" if (tiers := scene.boxes.tiers) else ""
        summary = figure.wrap(f"Box {position + 1}{tier}: {box_summary(scene, position)}", width, BOLD)
        paragraphs += [(summary, BOLD), ("\n".join(rule), BODY)]
    if len(panel.boxes) > _MAX_PANELS:
        paragraphs.append((f"… and {len(panel.boxes) - _MAX_PANELS} more", NOTE))
    below: Any = "axes fraction"
    for text, style in reversed(paragraphs):
        offset = (0, 1 if style is BOLD else 6)
        corner = (axes.yaxis.label, below)
        below = axes.annotate(text, (0, 1), offset, corner, "offset points", va="bottom", **style)


def _rule_lines(boxes: Boxes, position: int, width: float) -> list[str]:
    """The rule, with line breaks between conditions where they can be."""
    conditions = describe_box(boxes.features, boxes.boxes[position])
    lines = conditions[:1]
    for n_written, condition in enumerate(conditions[1:], start=1):
        joined = f"{lines[-1]} and {condition}"
        if text_width(joined, BODY) <= width:
            lines[-1] = joined
        elif len(lines) < _MAX_RULE_LINES:
            lines.append(f"and {condition}")
        else:
            return [*lines, f"and {len(conditions) - n_written} more"]
    return lines


_MAX_DESCRIBED = 14
_DIRECTIONS = np.array([(1, 0), (-1, 0), (0.7, 0.7), (-0.7, -0.7), (0, 1), (0, -1), (-0.7, 0.7), (0.7, -0.7)])
_ROW_NOTE = "#N is the model's row in the table."


def tradeoff_figure(points: Sequence[TradeoffPoint]) -> Figure:
    y_label = "Precision: the share of flagged rows that are positive"
    figure, axes = _sweep_chart("Recall against precision", "Recall: the share of positives caught", y_label)
    axes.set(xlim=(-0.04, 1.07), ylim=(-0.04, 1.07))
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.set_major_formatter("{x:.0%}")
    drawn = [(p, (p.recall, p.precision)) for p in points if p.recall is not None and p.precision is not None]
    max_conditions = max([8, *(point.n_conditions for point, _ in drawn)])
    for point, xy in drawn:
        diameter = math.sqrt(25 + 200 * point.n_conditions / max_conditions)
        axes.plot(*xy, "o", ms=diameter, color=BLUE, mec="white", mew=0.8, alpha=0.85)
        size = f"  {numbers.counted(point.n_boxes, 'box', 'boxes')}, {point.n_conditions} cond."
        text = f"#{point.number}{size if len(drawn) <= _MAX_DESCRIBED else ''}"
        leader = {"arrowstyle": "-", "color": MUTED, "linewidth": 0.6, "shrinkA": 0, "shrinkB": diameter / 2}
        frame = {"boxstyle": "square,pad=0.1", "facecolor": "none", "linewidth": 0}
        label = axes.annotate(text, xy, (0, 0), textcoords="offset points", arrowprops=leader, bbox=frame)
        label.set(size=8, color=INK, ha="center", va="center", in_layout=False)
    absent = ", ".join(f"#{each.number}" for each in points if None in (each.recall, each.precision))
    not_drawn = absent and f"Not drawn, since flagging nothing has no precision: {absent}."
    figure.finish(_ROW_NOTE, "A larger dot has more conditions.", not_drawn)
    _place_labels(axes, 72 / figure.dpi)
    return figure


def size_figure(points: Sequence[TradeoffPoint]) -> Figure:
    figure, axes = _sweep_chart("Accuracy against size", "Conditions", "Balanced accuracy")
    axes.yaxis.set_major_formatter("{x:.1%}")
    places = [(point.n_conditions, point.score.balanced_accuracy or 0.0) for point in points]
    axes.set_xticks([size for size, _ in places])
    axes.margins(0.1)
    axes.plot(*np.transpose(places), color=BLUE, linewidth=1)
    for point, xy in zip(points, places, strict=True):
        axes.plot(*xy, "o", ms=8, color=BLUE, mfc=BLUE if point.proved else "white")
        axes.annotate(f"#{point.number}", xy, (0, 8), textcoords="offset points", size=8, ha="center")
    return figure.finish(_ROW_NOTE, "A filled dot is proved to be the best of its size.")


def tiers_figure(tiers: Sequence[TierPerformance], rows: str) -> Figure:
    """Within a tier the rows are in no order, so straight lines join the marks."""
    labels = "Share of the rows flagged", "Recall: the share of positives caught"
    figure, axes = _sweep_chart("Recall against the share flagged", *labels, rows)
    ends = [
        (each.down_to.share_flagged.value, each.down_to.recall and each.down_to.recall.value)
        for each in tiers
    ]
    marks = np.nan_to_num(np.array(ends, dtype=float))
    axes.set(xlim=(0, min(1.02, 1.3 * marks[-1, 0] + 0.01)), ylim=(0, 1.04))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axline((0, 0), (1, 1), color=MUTED, linewidth=0.8, linestyle="--")
    axes.plot(*np.transpose([(0, 0), *marks, (1, 1)]), color=BLUE, linewidth=1.2)
    for each, xy in zip(tiers, marks, strict=True):
        axes.plot(*xy, "o", ms=7, color=BLUE, mec="white")
        text = f"Tier {each.tier}: {numbers.percent(each.precision and each.precision.value)}"
        axes.annotate(text, xy, (7, -9), textcoords="offset points", size=8, color=INK, va="center")
    return figure.finish("A mark is the end of a tier, with its rate.", "The dashed line is chance.")


def _sweep_chart(title: str, x_label: str, y_label: str, rows: str = "") -> tuple[PlotFigure, Axes]:
    figure = PlotFigure(7.0, [4.2])
    figure.add_title(title)
    axes = figure.add_chart(grid=True)
    axes.set_title(rows or training_title(), loc="left", size=9, color=MUTED)
    axes.set_xlabel(x_label, **BODY)
    axes.set_ylabel(y_label, **BODY)
    return figure, axes


def _place_labels(axes: Axes, points_per_pixel: float) -> None:
    """Move each dot's label to the nearest free place. Matplotlib has nothing that keeps labels apart."""
    dots = [line.get_window_extent() for line in axes.lines]
    taken = list(dots)
    for label, dot in zip(axes.texts, dots, strict=True):
        centre, half = dot.get_points().mean(axis=0), np.divide(Text.get_window_extent(label).size, 2) + 2
        for gap, direction in product(range(1, 400, 10), _DIRECTIONS):
            offset = direction * (dot.width / 2 + gap) + np.sign(direction) * half
            place = Bbox([centre + offset - half, centre + offset + half])
            if not place.count_overlaps(taken) and all(axes.bbox.contains(*xy) for xy in place.get_points()):
                break
        taken.append(place)
        label.set_position(offset * points_per_pixel)
