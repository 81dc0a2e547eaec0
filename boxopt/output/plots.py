"""The boxes over the data.

Projecting a box of three features on two would put rows inside it that it does not hold. So each chart
shows only the rows that meet the conditions that it leaves out: a mark is in the shading if, and only if,
its row is in the box.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boxopt.boxes import Boxes
from boxopt.conditions import Condition, describe_box
from boxopt.errors import InputError
from boxopt.features import Flags
from boxopt.output.charts import MARKERS, Chart, ChartDrawer, Outcome, Scene
from boxopt.output.figure import BODY, BOLD, NOTE, PlotFigure, Style, escape_missing_glyphs, text_width
from boxopt.output.wording import rules_heading
from boxopt.runtime import text as numbers

_MAX_PANELS = 12
_MAX_STRIPS = 8
_MAX_RULE_LINES = 14
# In inches.
_PANEL_WIDTH, _SINGLE_PANEL_WIDTH, _GAP = 3.7, 6.8, 0.4
_STRIP_HEIGHT, _SINGLE_STRIP_HEIGHT = 0.55, 2.0


@dataclass(frozen=True)
class Panel:
    """The charts of one or more boxes: a main chart, then a strip for each condition that it leaves out."""

    boxes: tuple[int, ...]
    charts: tuple[Chart, ...]
    remark: str = ""


def plot(boxes: Boxes, X: Any, y: Any = None) -> Figure:
    """Draw the boxes over the rows of `X`, on the features that the rules use.

    Parameters
    ----------
    boxes : Boxes
        Such as ``result.boxes``, or an estimator's ``boxes_``.
    X : DataFrame or array of shape (n_rows, n_features)
        As for `Boxes.predict`.
    y : array of shape (n_rows,), optional
        The labels, to mark positives caught, misses and false alarms. Some may be missing.

    Returns
    -------
    matplotlib.figure.Figure
        It is not registered with pyplot. Save it with ``savefig``, or leave it last in a notebook cell.

    Raises
    ------
    InputError
        If `X` has no rows or lacks a column that the rules use, or `y` does not fit `X` or the model.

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
    legend = {text: _legend_marker(outcome) for outcome, text in legend_entries(scene).items()}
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
    remark = (
        "" if scene.boxes.used_features else "No rule names a feature, so the first in the table are shown."
    )
    return [Panel(boxes, (Chart(_axis_order(scene, list(scene.columns)), boxes, scene.weights > 0, remark),))]


def legend_entries(scene: Scene) -> dict[Outcome, str]:
    """Counts cover every row, drawn or not."""
    totals = scene.totals()
    has_labels = scene.is_labelled.any()
    entries = {}
    for outcome, marker in MARKERS.items():
        needs_label = outcome < Outcome.FLAGGED
        if totals[outcome] or needs_label == has_labels:
            name = marker.name + (", no label" if has_labels and not needs_label else "")
            entries[outcome] = f"{name}: {numbers.count(totals[outcome])}"
    return entries


def scene_notes(scene: Scene, panels: Sequence[Panel]) -> list[str]:
    notes = ["Counts are sums of row weights; a mark is one row."] if scene.is_weighted else []
    if len(scene.columns) > 2 and scene.boxes.n_boxes > _MAX_PANELS:
        notes.append(f"Only the first {_MAX_PANELS} of the {scene.boxes.n_boxes} boxes are drawn.")
    charts = [chart.rows for panel in panels for chart in panel.charts]
    if charts and (hidden := scene.totals(~np.any(charts, axis=0))[Outcome.MISSED]):
        notes.append(f"Too far from every box to be in a chart: {numbers.counted(hidden, 'miss', 'misses')}.")
    return notes


def box_summary(scene: Scene, position: int) -> str:
    totals = scene.totals(scene.inside[position])
    if not scene.is_labelled.any():
        return f"flags {numbers.counted(totals[Outcome.FLAGGED], 'row')}"
    alarms = numbers.counted(totals[Outcome.FALSE_ALARM], "false alarm")
    return f"{numbers.count(totals[Outcome.CAUGHT])} caught, {alarms}"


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
    remark = "A strip has only the rows that meet the box's other conditions." if rest else ""
    if len(rest) > _MAX_STRIPS:
        remark += f" The {len(rest) - _MAX_STRIPS} that keep out the fewest rows have no strip."
    return Panel((position,), tuple(charts), remark)


def _axis_order(scene: Scene, features: list[int]) -> tuple[int, ...]:
    """Levels read best down the side, and dates along the bottom."""
    order = {"date": 0, "number": 1, "category": 2}
    return tuple(sorted(features, key=lambda index: (order[scene.boxes.features[index].kind], index)))


def _legend_marker(outcome: Outcome) -> Style:
    marker = MARKERS[outcome]
    size = 1.45 * math.sqrt(marker.area + 2)
    return {"marker": marker.symbol, "color": marker.colour, "ms": size, "mew": 0, "linestyle": "none"}


def _draw_panels(
    scene: Scene, panels: Sequence[Panel], n_columns: int, width: float
) -> tuple[PlotFigure, list[str]]:
    """The unfinished figure, and the footnotes that its charts need."""
    heights: list[float] = []
    first_rows = []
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
        _add_heading(main, _heading(scene, figure, panel, width))
        if not panel.charts:
            main.set(xticks=[], yticks=[], frame_on=False)
        for offset, chart in enumerate(panel.charts):
            axes = figure.add_chart(row_index + offset, column) if offset else main
            remarks = drawer.draw(axes, chart, width, heights[row_index + offset])
            remarks += [panel.remark] * (chart is panel.charts[-1])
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


def _heading(scene: Scene, figure: PlotFigure, panel: Panel, width: float) -> list[tuple[str, Style]]:
    paragraphs = []
    for position in panel.boxes[:_MAX_PANELS]:
        rule = [figure.wrap(line, width, max_lines=3) for line in _rule_lines(scene.boxes, position, width)]
        summary = figure.wrap(f"Box {position + 1}: {box_summary(scene, position)}", width, BOLD)
        paragraphs += [(summary, BOLD), ("\n".join(rule), BODY)]
    if len(panel.boxes) > _MAX_PANELS:
        paragraphs.append((f"… and {len(panel.boxes) - _MAX_PANELS} more", NOTE))
    return paragraphs


def _add_heading(axes: Axes, paragraphs: Sequence[tuple[str, Style]]) -> None:
    """Stack the paragraphs above the chart, flush with its y label. An axes title has only one style."""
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
        if text_width(escape_missing_glyphs(joined), BODY) <= width:
            lines[-1] = joined
        elif len(lines) < _MAX_RULE_LINES:
            lines.append(f"and {condition}")
        else:
            return [*lines, f"and {len(conditions) - n_written} more"]
    return lines
