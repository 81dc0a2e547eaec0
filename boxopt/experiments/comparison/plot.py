"""Best loss and bound over time: a panel for each solver and formulation, and a colour for each start."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from boxopt.display import numbers
from boxopt.display.wording import solver_name
from boxopt.experiments.comparison.findings import decimals_of
from boxopt.experiments.comparison.rows import EXACT, FAST, POLISHED, Comparison, Group, Row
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
    text_width,
)

Style = dict[str, Any]

_MAX_COLUMNS = 3
_PANEL_SIZES = {1: (6.6, 3.0), 2: (4.2, 3.0), 3: (3.3, 2.3)}
_INDENT, _GAP, _KEY_WIDTH, _MARK_WIDTH = 0.5, 0.15, 0.28, 0.16
_EARLIEST_SECONDS = 0.001
_MAX_HEADROOM = 2
# Runs often share a loss, so each start is thinner than the one beneath it.
_STARTS: dict[str, Style] = {
    "none": {"color": AMBER, "linewidth": 3.4, "markersize": 9, "zorder": 3},
    "fast": {"color": CRIMSON, "linewidth": 2.2, "markersize": 7, "zorder": 4},
    "polished": {"color": BLUE, "linewidth": 1.2, "markersize": 5, "zorder": 5},
}
_LEVELS: dict[str, Style] = {
    FAST: {"color": MUTED, "linewidth": 1.0, "linestyle": (0, (7, 2, 1, 2)), "zorder": 2},
    POLISHED: {"color": INK, "linewidth": 1.1, "linestyle": (0, (1, 2)), "zorder": 2},
    "optimum": {"color": "#cfe8d5", "linewidth": 6, "zorder": 1, "solid_capstyle": "butt"},
}
_BOUND: Style = {"linestyle": (0, (2.5, 1.5))}


class _Level(NamedTuple):
    label: str
    loss: float | None
    style: Style


def comparison_figure(comparison: Comparison) -> Figure:
    n_columns = min(_MAX_COLUMNS, max(1, *(len(_panels(group)) for group in comparison.groups)))
    width, height = _PANEL_SIZES[n_columns]
    step = _INDENT + width + _GAP
    sheet = Sheet(n_columns * step + 2 * MARGIN)
    room = sheet.width - 2 * MARGIN
    title = (
        f"Best loss and bound over time, with at most {numbers.counted(comparison.max_boxes, 'box', 'boxes')}"
    )
    top = sheet.write(title, MARGIN, MARGIN * 0.7, room, size=LARGE, bold=True)
    top = _write_keys(sheet, _run_keys(comparison), top + 0.06)
    span = _time_span(comparison)
    for group in comparison.groups:
        if group.formulation is not None:
            heading = f"By the objective and constraints of {group.formulation}"
            top = sheet.write(heading, MARGIN, top + 0.2, room, size=NORMAL + 1.5, bold=True)
        levels, panels = _levels(group), list(_panels(group).items())
        top = _write_keys(sheet, [(level.label, level.style) for level in levels], top + 0.02)
        for first in range(0, len(panels), n_columns):
            top += 0.12
            for column, (name, rows) in enumerate(panels[first : first + n_columns]):
                left = MARGIN + column * step + _INDENT
                below = sheet.write(name, left, top, width, bold=True, most_lines=1)
                axes = sheet.add_axes(left, below + 0.03, width, height)
                _draw_panel(axes, rows, levels, span, _loss_span(group))
                if column == 0:
                    sheet.write("↑ Loss", MARGIN, top, _INDENT, size=SMALL, colour=MUTED)
            top = below + height + 0.42
    return sheet.finish(sheet.write(_caption(comparison), MARGIN, top + 0.08, room, size=SMALL, colour=MUTED))


def _panels(group: Group) -> dict[str, list[Row]]:
    panels: dict[str, list[Row]] = {}
    for row in group.rows:
        if row.method == EXACT and row.has_run:
            name = ", ".join(filter(None, [solver_name(row.solver or ""), row.formulation]))
            panels.setdefault(name, []).append(row)
    return panels


def _levels(group: Group) -> list[_Level]:
    decimals, levels = decimals_of(group), []
    for method in (FAST, POLISHED):
        row = group.heuristic(method)
        if row.allowed_loss is not None:
            levels.append(
                _Level(f"{row.name} {numbers.amount(row.loss, decimals)}", row.loss, _LEVELS[method])
            )
        elif row.has_run:
            levels.append(_Level(f"{row.name}: not allowed, so not drawn", None, {}))
    if group.optimum is None:
        is_infeasible = any(row.status == "infeasible" for row in group.rows)
        return [*levels, _Level("Proved infeasible" if is_infeasible else "No optimum was proved", None, {})]
    label = f"Proved optimum {numbers.amount(group.optimum, decimals)}"
    return [*levels, _Level(label, group.optimum, _LEVELS["optimum"])]


def _run_keys(comparison: Comparison) -> list[tuple[str, Style]]:
    used = {row.warm_start for row in comparison.rows if row.has_run}
    neutral = {"color": INK, "linewidth": 1.2}
    dot = {"color": INK, "linestyle": "none", "markersize": 6}
    return [
        *((f"Start: {start}", style) for start, style in _STARTS.items() if start in used),
        ("Best loss", neutral),
        ("Loss bound", neutral | _BOUND),
        ("Proof", dot | _ending(is_proved=True)),
        ("Stopped", dot | _ending(is_proved=False)),
    ]


def _ending(*, is_proved: bool) -> Style:
    return {"marker": "o"} if is_proved else {"marker": "s", "markerfacecolor": "white"}


def _write_keys(sheet: Sheet, keys: Sequence[tuple[str, Style]], top: float) -> float:
    left, height = MARGIN, line_height(NORMAL)
    for label, style in keys:
        indent = _MARK_WIDTH if "marker" in style else _KEY_WIDTH + 0.06 if style else 0.0
        width = indent + text_width(label, NORMAL) + 0.05
        if left + width > sheet.width - MARGIN:
            left, top = MARGIN, top + height
        if style:
            across = [left + _MARK_WIDTH / 3] if "marker" in style else [left, left + _KEY_WIDTH]
            line = Line2D(across, [-top - height / 2] * len(across), transform=sheet.from_top, **style)
            line.set_solid_capstyle("butt")
            sheet.figure.add_artist(line)
        sheet.write(label, left + indent, top, width)
        left += width + 0.1
    return top + height


def _time_span(comparison: Comparison) -> tuple[float, float]:
    """From just before the first model to just after the last run, and at least a factor of ten."""
    rows = [row for row in comparison.rows if row.method == EXACT and row.has_run]
    last = max([10 * _EARLIEST_SECONDS, *(row.seconds or 0.0 for row in rows)])
    first = min(
        [last, *(point.seconds for row in rows for point in row.trajectory if point.loss is not None)]
    )
    return max(_EARLIEST_SECONDS, min(first / 1.5, last / 10)), last * 1.25


def _loss_span(group: Group) -> tuple[float, float]:
    """Room for the heuristics and for where the runs ended, unless one far worse would flatten the rest."""
    losses = [row.allowed_loss for row in group.rows if row.allowed_loss is not None]
    bounds = [row.loss_bound for row in group.rows if row.loss_bound is not None]
    low, high = min([0.0, *losses, *bounds]), max([*losses, *bounds], default=0.0)
    levels = [level.loss for level in _levels(group) if level.loss is not None]
    if levels and max(levels) > low:
        ceiling = low + _MAX_HEADROOM * (max(levels) - low)
        high = max(each for each in (*losses, *bounds) if each <= ceiling)
    extent = high - low or 1.0
    return low - 0.04 * extent, high + 0.3 * extent


def _draw_panel(
    axes: Axes,
    rows: Sequence[Row],
    levels: Sequence[_Level],
    times: tuple[float, float],
    losses: tuple[float, float],
) -> None:
    axes.set(xscale="log", axisbelow=True)
    axes.minorticks_off()
    small = lettering("", SMALL, MUTED)
    powers = range(math.floor(math.log10(times[0])), math.ceil(math.log10(times[1])) + 1)
    multiples = (1, 2, 5) if times[1] < 100 * times[0] else (1, 3) if times[1] < 1000 * times[0] else (1,)
    ticks = [
        tick for power in powers for each in multiples if times[0] <= (tick := each * 10.0**power) <= times[1]
    ]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks], **small)
    ticks = [tick for tick in MaxNLocator(6).tick_values(*losses) if losses[0] <= tick <= losses[1]]
    axes.set_yticks(ticks, [f"{tick:z,.6g}" for tick in ticks], **small)
    axes.set(xlim=times, ylim=losses)
    axes.set_xlabel("Seconds (log scale)", labelpad=2, **small)
    for level in levels:
        if level.loss is not None:
            axes.axhline(level.loss, **level.style)
    for row in rows:
        _draw_run(axes, row, times[0])
    remarks = [
        f"Start {row.warm_start}: " + ("no model" if row.loss is None else f"ended at {row.loss:,.4g} ↑")
        for row in rows
        if row.loss is None or row.loss > losses[1]
    ]
    if remarks:
        axes.text(0.02, 0.98, "\n".join(remarks), transform=axes.transAxes, va="top", zorder=10, **small)


def _draw_run(axes: Axes, row: Row, earliest: float) -> None:
    style = _STARTS[row.warm_start or "none"]
    end = max(earliest, row.time_to_proof or row.seconds or 0.0)
    for figure, dashes in (("loss", {}), ("loss_bound", _BOUND | {"linewidth": style["linewidth"] * 0.7})):
        known = [
            (min(end, max(earliest, point.seconds)), value)
            for point in row.trajectory
            if (value := getattr(point, figure)) is not None
        ]
        if known:
            seconds, values = zip(*known, (end, known[-1][1]), strict=True)
            axes.plot(seconds, values, drawstyle="steps-post", solid_capstyle="butt", **(style | dashes))
    if row.loss is not None:
        mark = style | _ending(is_proved=row.status == "optimal") | {"zorder": style["zorder"] + len(_STARTS)}
        axes.plot([end], [row.loss], linestyle="none", **mark)


def _caption(comparison: Comparison) -> str:
    caption = (
        "Lower is better. A run's clock covers making its own start, building the model and solving. "
        "Early losses may lie above the scale."
    )
    if n_absent := sum(row.method == EXACT and not row.has_run for row in comparison.rows):
        caption += f" Not drawn: {numbers.counted(n_absent, 'run')} skipped or failed."
    return caption
