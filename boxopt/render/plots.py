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
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from boxopt.boxes import Boxes
from boxopt.conditions import Condition
from boxopt.display import numbers
from boxopt.display.wording import rules_heading
from boxopt.errors import InputError
from boxopt.features import Flags
from boxopt.render.charts import MARKERS, Chart, ChartDrawer
from boxopt.render.scene import Outcome, Scene
from boxopt.render.sheet import LARGE, MARGIN, MUTED, NORMAL, SMALL, Sheet, drawable, line_height, text_width

_MAX_PANELS = 12
_MAX_STRIPS = 8
_MAX_RULE_LINES = 14
_PANEL_WIDTH, _LONE_PANEL_WIDTH, _GAP = 3.7, 6.6, 0.35
_STRIP_HEIGHT, _LONE_STRIP_HEIGHT = 0.55, 2.0
_HOLLOW_NOTE = "Hollow marks are rows that another box flags."


@dataclass(frozen=True)
class Panel:
    """The boxes at some positions: one main chart, then a strip for each condition that it leaves out."""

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
        Unknown to pyplot. Save it with ``savefig``, or leave it last in a notebook cell.
    """
    if not isinstance(boxes, Boxes):
        raise InputError(
            f"plot needs Boxes, such as result.boxes or an estimator's boxes_, not {type(boxes).__name__}"
        )
    return scene_figure(Scene.from_table(boxes, X, y))


def scene_figure(scene: Scene) -> Figure:
    panels = plan_panels(scene)
    n_columns = 2 if len(panels) == 4 else min(3, len(panels))
    width = _LONE_PANEL_WIDTH if n_columns == 1 else _PANEL_WIDTH
    text_room = n_columns * (width + _GAP) - _GAP
    sheet = Sheet(text_room + 2 * MARGIN)
    drawer = ChartDrawer(scene, sheet)
    top = sheet.write(rules_heading(scene.boxes), MARGIN, MARGIN * 0.7, text_room, size=LARGE, bold=True)
    top = _write_legend(scene, sheet, top + 0.04)
    for first in range(0, len(panels), n_columns):
        row = {
            MARGIN + at * (width + _GAP): each for at, each in enumerate(panels[first : first + n_columns])
        }
        top = max(_write_rules(scene, sheet, panel, left, top + 0.16, width) for left, panel in row.items())
        top = max(_draw_charts(sheet, drawer, panel, left, top + 0.08, width) for left, panel in row.items())
    notes = [*scene_notes(scene, panels), *_drawing_notes(drawer)]
    if notes:
        top = sheet.write(" ".join(notes), MARGIN, top + 0.08, text_room, size=SMALL, colour=MUTED)
    return sheet.finish(top)


def panel_figure(scene: Scene, panel: Panel) -> Figure:
    """One panel with no legend, narrow enough to read on a phone."""
    sheet = Sheet(_PANEL_WIDTH + 2 * MARGIN)
    drawer = ChartDrawer(scene, sheet)
    top = _write_rules(scene, sheet, panel, MARGIN, MARGIN / 2, _PANEL_WIDTH)
    top = _draw_charts(sheet, drawer, panel, MARGIN, top + 0.08, _PANEL_WIDTH)
    for note in _drawing_notes(drawer):
        top = sheet.write(note, MARGIN, top, _PANEL_WIDTH, size=SMALL, colour=MUTED)
    return sheet.finish(top)


def plan_panels(scene: Scene) -> list[Panel]:
    if len(scene.columns) > 2:
        return [_box_panel(scene, position) for position in range(min(scene.boxes.n_boxes, _MAX_PANELS))]
    boxes = tuple(range(scene.boxes.n_boxes))
    if not scene.columns:
        return [Panel(boxes, ())]
    remark = (
        "" if scene.boxes.used_features else "No rule names a feature, so the first in the table are shown."
    )
    return [
        Panel(boxes, (Chart(_across_and_up(scene, list(scene.columns)), boxes, scene.weights > 0, remark),))
    ]


def legend_entries(scene: Scene) -> dict[Outcome, str]:
    """Counts cover every row, drawn or not."""
    totals = scene.totals()
    has_labels = scene.is_labelled.any()
    entries = {}
    for outcome, mark in MARKERS.items():
        needs_label = outcome < Outcome.FLAGGED
        if totals[outcome] or needs_label == has_labels:
            name = mark.name + (", no label" if has_labels and not needs_label else "")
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


def _drawing_notes(drawer: ChartDrawer) -> list[str]:
    spread = "Rows that share a labelled value are spread out to be seen."
    return [_HOLLOW_NOTE] * drawer.has_hollow_marks + [spread] * drawer.has_jitter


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
    charts = [Chart(_across_and_up(scene, [each.feature for each in main]), (position,), rows, remark)]
    charts += [Chart((each.feature,), (position,), passing_all_but([each])) for each in rest[:_MAX_STRIPS]]
    remark = "A strip has only the rows that meet the box's other conditions." if rest else ""
    if len(rest) > _MAX_STRIPS:
        remark += f" The {len(rest) - _MAX_STRIPS} that keep out the fewest rows have no strip."
    return Panel((position,), tuple(charts), remark)


def _across_and_up(scene: Scene, features: list[int]) -> tuple[int, ...]:
    """Levels read best down the side, and dates along the bottom."""
    order = {"date": 0, "number": 1, "category": 2}
    return tuple(sorted(features, key=lambda index: (order[scene.boxes.features[index].kind], index)))


def _write_legend(scene: Scene, sheet: Sheet, top: float) -> float:
    left = MARGIN
    for outcome, text in legend_entries(scene).items():
        mark, width = MARKERS[outcome], text_width(text, NORMAL) + 0.17
        if left + width > sheet.width - MARGIN:
            left, top = MARGIN, top + line_height(NORMAL)
        sheet.figure.add_artist(
            Line2D(
                [left + 0.06],
                [-top - line_height(NORMAL) * 0.45],
                marker=mark.marker,
                markersize=1.45 * math.sqrt(mark.area + 2),
                markerfacecolor=mark.colour,
                markeredgewidth=0,
                transform=sheet.from_top,
            )
        )
        sheet.write(text, left + 0.17, top, width)
        left += width + 0.22
    return top + line_height(NORMAL)


def _write_rules(scene: Scene, sheet: Sheet, panel: Panel, left: float, top: float, width: float) -> float:
    for position in panel.boxes[:_MAX_PANELS]:
        name = f"Box {position + 1}"
        indent = text_width(name, NORMAL, bold=True) + 0.1
        sheet.write(name, left, top, width, bold=True)
        top = sheet.write(box_summary(scene, position), left + indent, top, width - indent, colour=MUTED)
        for line in _rule_lines(scene.boxes, position, width):
            top = sheet.write(line, left, top, width, most_lines=3)
        top += 0.04
    if len(panel.boxes) > _MAX_PANELS:
        top = sheet.write(f"… and {len(panel.boxes) - _MAX_PANELS} more", left, top, width, colour=MUTED)
    return top


def _rule_lines(boxes: Boxes, position: int, width: float) -> list[str]:
    """Lines break between conditions where they can."""
    first, *rest = [each.describe(boxes.features[each.feature]) for each in boxes.boxes[position]] or [
        "always"
    ]
    lines = [first]
    for n_written, condition in enumerate(rest):
        joined = f"{lines[-1]} and {condition}"
        if text_width(drawable(joined), NORMAL) <= width:
            lines[-1] = joined
        elif len(lines) < _MAX_RULE_LINES:
            lines.append(f"and {condition}")
        else:
            return [*lines, f"and {len(rest) - n_written} more"]
    return lines


def _draw_charts(
    sheet: Sheet, drawer: ChartDrawer, panel: Panel, left: float, top: float, width: float
) -> float:
    for position, chart in enumerate(panel.charts):
        if position:
            top = drawer.draw(chart, left, top + 0.1, width, _STRIP_HEIGHT)
        else:
            is_low = len(chart.features) == 1 and width > _PANEL_WIDTH
            height = _LONE_STRIP_HEIGHT if is_low else min(4.2, 0.78 * width)
            top = drawer.draw(chart, left, top, width, height)
    return sheet.write(panel.remark, left, top, width, size=SMALL, colour=MUTED) if panel.remark else top
